"""What tests share: a small machine, real processes, and a forger who holds the key."""

import json
import os
import shutil
import subprocess
import sys
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path

import lmdb
import pytest

from stateledger.engine import Machine, Refused
from stateledger.engine.store.snapshot import reader_of
from stateledger.eventstore.merkle import Frontier, leaf_hash
from stateledger.eventstore.signing import Signer, sign_checkpoint

ROOT = Path(__file__).parent.parent
REVIEW_FILE = ROOT / "examples" / "review.toml"
REVIEW = Machine.load(REVIEW_FILE)
COUNTER = Machine(
    name="counter",
    states=["open", "closed"],
    initial="open",
    final=["closed"],
    context={"n": {"type": "int", "default": 0}, "last": "json?"},
    transitions=[
        {
            "trigger": "add",
            "source": "open",
            "dest": "=",
            "data": {"value": "json?", "secret": "private?"},
            "set": {"n": "ctx.n + 1", "last": "data.value"},
        },
        {"trigger": "close", "source": "open", "dest": "closed"},
    ],
)


def absent(reason):
    """Skip a test for want of something. CI installs everything, so there the test fails."""
    pytest.fail(reason) if os.environ.get("CI") else pytest.skip(reason)


def need(*programs):
    for program in programs:
        if shutil.which(program) is None:
            absent(f"{program} is not installed")


def need_package(name):
    if find_spec(name) is None:
        absent(f"{name} is not installed: run `make install`")


def expect(subject):
    """Playwright's assertions. `make test` collects the browser's tests without having it."""
    from playwright.sync_api import expect

    return expect(subject)


def shared(*parts):
    """A path in the outside test data."""
    path = ROOT.parent.joinpath("shared", *parts)
    if not path.exists():
        absent(f"the outside test data is absent: {path}")
    return path


@contextmanager
def refused(code, *words):
    """Expect a refusal with this code, whose message holds each of `words`."""
    with pytest.raises(Refused) as caught:
        yield caught
    assert caught.value.code == code, caught.value
    for word in words:
        assert word in caught.value.message


def python(script, *arguments, **options):
    """Start a real process that runs `script`. Its standard output is a pipe of text."""
    command = [sys.executable, "-c", script, *map(str, arguments)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, text=True, **options)


def cli(*arguments, input=None, **options):
    """Run the real command, and make sure that it did not end in a traceback."""
    command = [sys.executable, "-m", "stateledger.interfaces.cli", *map(str, arguments)]
    stdin = input.encode() if isinstance(input, str) else input or b""
    done = subprocess.run(command, input=stdin, capture_output=True, timeout=120, **options)
    done.stdout, done.stderr = done.stdout.decode(), done.stderr.decode()
    assert "Traceback" not in done.stderr, done.stderr
    return done


def cli_json(*arguments, status=0, **options):
    """The result of a command that ends with status 0, else its whole line of JSON."""
    done = cli("--json", *arguments, **options)
    assert done.returncode == status, done.stdout + done.stderr
    (line,) = done.stdout.splitlines()
    answer = json.loads(line)
    assert answer["ok"] is (status == 0)
    return answer["result"] if status == 0 else answer


def size(ledger):
    with ledger.snapshot() as snapshot:
        return snapshot.size


def copy_of(ledger, path):
    shutil.copytree(ledger.path, path, ignore=shutil.ignore_patterns("lock.mdb"))
    return path


def files_holding(ledger, text):
    """In upper or lower case. A file may go meanwhile, as when a job's supervisor ends."""
    found = []
    for folder, _, names in os.walk(ledger.path):
        # Closing LMDB's lock file would drop this process's locks on it.
        for file in (Path(folder, name) for name in names if name != "lock.mdb"):
            with suppress(FileNotFoundError):
                if file.is_file() and text.lower().encode() in file.read_bytes().lower():
                    found.append(file)
    return found


@contextmanager
def raw_table(path, table):
    """A cursor that edits a table of a ledger that is not open, behind the ledger's back."""
    with lmdb.open(str(path), max_dbs=16, map_size=1 << 30) as environment:
        handle = environment.open_db(table.encode(), create=False)
        with environment.begin(write=True) as transaction:
            yield transaction.cursor(handle)


class Forger:
    """Holds the key. Edit `records`, and `export` writes them perfectly hashed and signed."""

    def __init__(self, ledger):
        self.signer = Signer.parse((ledger.path / "private" / "signing.key").read_text())
        with ledger.snapshot() as snapshot:
            self.records = [json.loads(record) for record in reader_of(snapshot).log.records()]

    def append(self, machine, id, trigger, dest, data=None, **fields):
        """Add a step whose bookkeeping follows from the instance's last record."""
        earlier = [r for r in self.records if (r["machine"], r["id"]) == (machine, id)]
        record = {key: self.records[-1][key] for key in ("seq", "prev", "at", "actor", "role")}
        record |= {"machine": machine, "id": id, "trigger": trigger, "dest": dest}
        record |= {"revision": len(earlier) + 1, "data": data or {}}
        if earlier:
            record |= {"source": earlier[-1]["dest"], "prior": earlier[-1]["seq"]}
        else:
            record |= {"source": None, "version": 1}
        self.records.append(record | {"seq": len(self.records)} | fields)
        return len(self.records) - 1

    def export(self, path, respell=lambda seq, record: record):
        frontier, last, lines = Frontier(), "0" * 64, []
        for seq, fields in enumerate(self.records):
            record = json.dumps(fields | {"prev": last}, separators=(",", ":")).encode()
            lines.append(respell(seq, record))
            last = frontier.push(leaf_hash(lines[-1]))[0].hex()
        path.mkdir()
        (path / "events.jsonl").write_bytes(b"".join(line + b"\n" for line in lines))
        note = sign_checkpoint(self.signer, frontier.size, frontier.root())
        (path / "checkpoint").write_bytes(note.encode())
        return path
