"""A view must cost about what Git's own export does, and an apply what it changes."""

import itertools
import subprocess
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

from measure import Comparison, alternately

from stateledger.engine import Ledger
from stateledger.services.repository import (
    apply_changeset,
    collect_changeset,
    create_view,
    track_repository,
)

ROUNDS = 7
FILES_PER_FOLDER = 100
_numbers = itertools.count()


def run(scratch: Path) -> Iterator[Comparison]:
    large, small = (_tracked(scratch / str(count), count) for count in (20_000, 200))

    def out() -> Path:
        path = scratch / f"out-{next(_numbers)}"
        path.mkdir()
        return path

    def archive() -> None:
        script = 'git -C "$0" archive HEAD src | tar -x -C "$1"'
        subprocess.run(["sh", "-c", script, scratch / "20000" / "repo", out()], check=True)

    def command() -> None:
        arguments = ["view", "create", "--ledger", large.path, "--write", "src", "--out", out()]
        program = [sys.executable, "-m", "stateledger.interfaces.cli"]
        subprocess.run([*program, *arguments], check=True, stdout=subprocess.DEVNULL)

    sides = (lambda: create_view(large, out(), write=["src"])), command, archive
    *ours, theirs = (us / 1000 for us in alternately(*sides, rounds=3))
    for name, ms in zip(("create_view", "the command"), ours, strict=True):
        yield Comparison(
            "a view of 20,000 files", (name, ms), ("git archive | tar", theirs), "ms", most=2
        )

    sides = (_applier(large, 20_000, out), _applier(small, 200, out))
    large_ms, small_ms = (us / 1000 for us in alternately(*sides, rounds=ROUNDS))
    yield Comparison(
        "applying ten files", ("of 20,000", large_ms), ("of 200", small_ms), "ms", most=2
    )
    large.close()
    small.close()


def _path(number: int) -> str:
    return f"src/package{number // FILES_PER_FOLDER}/module{number}.py"


def _tracked(place: Path, count: int) -> Ledger:
    stream = ["commit refs/heads/main\ncommitter B <b@example.com> 0 +0000\ndata 0\n"]
    for number in range(count):
        body = "".join(f"value_{number}_{line} = {number * line}\n" for line in range(50))
        stream.append(f"M 100644 inline {_path(number)}\ndata {len(body)}\n{body}\n")
    repository = place / "repo"
    subprocess.run(["git", "init", "-q", "-b", "main", repository], check=True)
    importer = ["git", "-C", repository, "fast-import", "--quiet"]
    subprocess.run(importer, input="".join(stream).encode(), check=True)
    ledger = Ledger.create(place / "ledger")
    track_repository(ledger, repository)
    return ledger


def _applier(ledger: Ledger, count: int, out: Callable[[], Path]) -> Callable[[], object]:
    """Each changeset's ten files are spread evenly over the whole tree."""
    waiting = []
    for turn in range(ROUNDS):
        paths = [_path(number + turn) for number in range(0, count, count // 10)]
        view = create_view(ledger, workspace := out(), write=paths)
        for path in paths:
            (workspace / path).write_text(f"changed = {next(_numbers)}\n")
        waiting.append(collect_changeset(ledger, view["view_id"])["changeset_id"])
    return lambda: apply_changeset(ledger, waiting.pop())
