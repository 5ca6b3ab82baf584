"""Damage to the file's own structure: it is named, and a rebuild loses nothing."""

import random
import shutil
import struct
import subprocess
from contextlib import contextmanager

import pytest

from stateledger.engine import Error, Invalid, Ledger, Unavailable, verify
from stateledger.engine.directory.opening import open_environment
from stateledger.engine.store.mending import DAMAGED_FILE
from stateledger.engine.store.snapshot import reader_of
from stateledger.eventstore import integrity
from stateledger.services import shared
from stateledger.services.audit import rebuild
from stateledger.services.backup import backup
from stateledger.services.mirror import export_tiles, mirror
from support import COUNTER, python

PAGE = 4096
COMMIT_NUMBER, MAIN_TOP = 144, 128


class Sound:
    """A closed ledger, and copies of it with one change."""

    def __init__(self, path):
        self.path = path / "sound"
        with Ledger.create(self.path) as ledger:
            ledger.declare(COUNTER)
            with ledger.batch():
                for number in range(40):
                    ledger.start("counter", f"c{number}", idempotency_key=f"k{number}")
            for _ in range(4):
                ledger.fire("counter", "c7", "add", {"secret": "hush"})
            self.checkpoint = ledger.checkpoint()
        self.data = (self.path / "data.mdb").read_bytes()
        if len(self.data) % PAGE or struct.unpack_from("=I", self.data, 40) != (PAGE,):
            pytest.skip("this system has another page size")
        self.older, self.newer = sorted((0, PAGE), key=lambda at: self.number(at + COMMIT_NUMBER))

    def number(self, at):
        return struct.unpack_from("=Q", self.data, at)[0]

    def with_bytes(self, at, new):
        copy = self.path.with_name("copy")
        shutil.rmtree(copy, ignore_errors=True)
        shutil.copytree(self.path, copy)
        (copy / "data.mdb").write_bytes(self.data[:at] + new + self.data[at + len(new) :])
        return copy

    def flipped(self, at, mask):
        return self.with_bytes(at, bytes([self.data[at] ^ mask]))

    def check_mended(self, path):
        rebuild(path)
        assert verify(path).error is None
        with Ledger.open(path) as ledger:
            assert ledger.checkpoint() == self.checkpoint


@pytest.fixture(scope="module")
def sound(tmp_path_factory):
    return Sound(tmp_path_factory.mktemp("mending"))


@pytest.fixture
def as_if_large(monkeypatch):
    monkeypatch.setattr(integrity, "WALKED_BYTES", 0)


def head_or_code(path):
    try:
        with Ledger.open(path) as ledger:
            return ledger.checkpoint()
    except Unavailable as error:
        return error.code


@pytest.mark.usefixtures("as_if_large")
def test_no_bit_of_a_commit_number_undoes_a_commit(sound):
    for root in (sound.older, sound.newer):
        for bit in [*range(10), 63]:
            path = sound.flipped(root + COMMIT_NUMBER + bit // 8, 1 << bit % 8)
            assert head_or_code(path) in ("damaged", sound.checkpoint)


@pytest.mark.usefixtures("as_if_large")
@pytest.mark.parametrize("change", ["older ahead", "newer behind", "old tables"])
def test_a_root_that_looks_right_is_found_out_and_mended(sound, change, caplog):
    newest = sound.number(sound.newer + COMMIT_NUMBER)
    at, number = {
        "older ahead": (sound.older + COMMIT_NUMBER, newest + 1),
        "newer behind": (sound.newer + COMMIT_NUMBER, newest - 2),
        "old tables": (sound.newer + MAIN_TOP, sound.number(sound.older + MAIN_TOP)),
    }[change]
    path = sound.with_bytes(at, struct.pack("=Q", number))
    assert (head_or_code(path), verify(path).code) == ("damaged", "damaged")
    before = (path / "data.mdb").read_bytes()
    sound.check_mended(path)
    assert (path / DAMAGED_FILE).read_bytes() == before
    assert str(path / DAMAGED_FILE) in caplog.text


def test_a_rebuild_mends_any_bit_outside_the_records(sound):
    rng, found = random.Random(5), 0
    for _ in range(16):
        at = rng.randrange(len(sound.data) // PAGE) * PAGE + rng.randrange(18)
        path = sound.flipped(at, 1 << rng.randrange(8))
        found += not verify(path).ok
        sound.check_mended(path)
    assert found > 2


@pytest.mark.parametrize("text", [b"events", b"checkpoint", struct.pack(">Q", 45) + b'{"seq"'])
def test_a_rebuild_mends_a_changed_name_or_key(sound, text):
    path = sound.with_bytes(0, sound.data.replace(text, bytes([text[0] ^ 1]) + text[1:]))
    assert not verify(path).ok
    sound.check_mended(path)


@pytest.mark.usefixtures("as_if_large")
def test_a_backup_does_not_miss_rows_that_a_page_has_lost(sound, tmp_path):
    with Ledger.open(sound.with_bytes(0, b"")) as ledger, ledger.snapshot() as snapshot:
        last_row = b"".join(reader_of(snapshot).tables.last("content"))
    count_at = sound.data.index(last_row) // PAGE * PAGE + 12
    path = sound.with_bytes(count_at, bytes([sound.data[count_at] - 2]))
    with Ledger.open(path) as ledger, pytest.raises(Unavailable, match="entries"):
        backup(ledger, tmp_path / "backup", with_key=False)


def test_verification_finds_a_branch_that_leads_searches_astray(sound):
    branch_key = next(
        key
        for seq in range(5, 40)
        if (key := b"\0\0\0\0\x08\0" + struct.pack(">Q", seq)) in sound.data
        and key + b"{" != sound.data[sound.data.rindex(key) :][:15]
    )
    data = bytearray(sound.data)
    for at in range(len(data)):
        if data.startswith(branch_key, at) and data[at + 14] != ord("{"):
            data[at + 13] += 1
    path = sound.with_bytes(0, bytes(data))
    assert "out of order for a search" in verify(path).error
    sound.check_mended(path)


@pytest.mark.parametrize("lost", ["record", "last record", "checkpoint"])
def test_a_rebuild_never_settles_for_fewer_records(sound, lost):
    text = {
        "record": b'{"seq":20,',
        "last record": b'{"seq":45,',
        "checkpoint": sound.checkpoint.encode()[-20:],
    }[lost]
    data = bytearray(sound.data.replace(text, bytes(len(text))))
    data[sound.newer + MAIN_TOP + 2] ^= 1
    path = sound.with_bytes(0, bytes(data))
    with pytest.raises(Invalid):
        rebuild(path)
    assert (path / "data.mdb").read_bytes() == data
    assert not {DAMAGED_FILE, "mending"} & {each.name for each in path.iterdir()}


@pytest.mark.parametrize(
    ("stray_records", "is_mended"), [(1, True), (2, True), (3, False), (4, False)]
)
def test_a_failed_commit_is_ruled_out_once_later_ones_have_outgrown_it(
    sound, tmp_path, stray_records, is_mended
):
    failed, path = (shutil.copytree(sound.path, tmp_path / name) for name in ("failed", "real"))
    with Ledger.open(failed) as ledger:
        with ledger.batch():
            for _ in range(stray_records):
                ledger.fire("counter", "c1", "add")
        stray = ledger.checkpoint()
    with Ledger.open(path) as ledger:
        for _ in range(3):
            ledger.fire("counter", "c2", "add")
        newest = ledger.checkpoint()
    data = bytearray((path / "data.mdb").read_bytes())
    data += (failed / "data.mdb").read_bytes()
    for root in (0, PAGE):
        data[root + MAIN_TOP + 2] ^= 1
    assert stray.encode() in data
    (path / "data.mdb").write_bytes(data)
    if is_mended:
        rebuild(path)
        assert (head_or_code(path), verify(path).error) == (newest, None)
    else:
        with pytest.raises(Invalid, match="a failed commit left a checkpoint"):
            rebuild(path)
        assert (path / "data.mdb").read_bytes() == data


@contextmanager
def open_elsewhere(path):
    script = "import sys; from stateledger.engine import Ledger\n"
    script += "with Ledger.open(sys.argv[1]): print(flush=True); sys.stdin.read()"
    with python(script, path, stdin=subprocess.PIPE) as holder:
        holder.stdout.readline()
        yield


def test_a_small_file_whose_cache_is_out_of_order_is_mended_in_place(sound):
    path = sound.with_bytes(0, b"")
    with open_elsewhere(path):
        with open(path / "data.mdb", "r+b") as file:
            file.write(sound.data.replace(b"counter\0c20{", b"counter@c20{"))
        assert head_or_code(path) == "damaged"
        sound.check_mended(path)
    assert not (path / DAMAGED_FILE).exists()


@pytest.fixture(params=["mirror", pytest.param("replica", marks=pytest.mark.slow)])
def following(request, sound, tmp_path, monkeypatch):
    """A ledger, a directory that follows it, and what brings that up to date."""
    source, path = shutil.copytree(sound.path, tmp_path / "source"), tmp_path / "follower"
    if request.param == "replica":
        monkeypatch.setenv("LEDGER_DSN", request.getfixturevalue("server").dsn())
        shared.publish(source, dsn_env="LEDGER_DSN")
    with Ledger.open(source) as ledger:

        def catch_up():
            if request.param == "mirror":
                export_tiles(ledger, tmp_path / "tiles")
                mirror(tmp_path / "tiles", path, trust=ledger.key)
            elif path.exists():
                shared.check(path)
            else:
                shared.join(path, dsn_env="LEDGER_DSN", trust=ledger.key)

        catch_up()
        yield ledger, path, catch_up


@pytest.mark.parametrize(
    ("text", "changed", "is_moved"),
    [(b"counter\0c20{", b"counter@c20{", False), (b"events", b"dvents", True)],
    ids=["cache", "structure"],
)
def test_a_mended_follower_goes_on_following(following, text, changed, is_moved):
    ledger, path, catch_up = following
    data_file = path / "data.mdb"
    data_file.write_bytes(data_file.read_bytes().replace(text, changed))
    assert not verify(path).ok
    rebuild(path)
    assert (path / DAMAGED_FILE).exists() == is_moved
    ledger.fire("counter", "c20", "add")
    catch_up()
    assert (head_or_code(path), verify(path).error) == (ledger.checkpoint(), None)


def test_a_file_that_is_mapped_anew_after_a_rebuild_must_have_its_caches_in_order(sound):
    path = sound.with_bytes(0, b"")
    kept_open = open_environment(path, readonly=True)
    try:
        rebuild(path)
        data = (path / "data.mdb").read_bytes()
        with open(path / "data.mdb", "r+b") as file:
            file.write(data.replace(b"counter\0c20{", b"counter@c20{"))
        kept_open._file.unmap()  # As when the file has outgrown its map.
        assert head_or_code(path) == "damaged"
    finally:
        kept_open.release()


def test_a_file_that_another_process_has_open_is_not_replaced(sound):
    path = sound.with_bytes(0, b"")
    with open_elsewhere(path):
        sound_top = sound.data[sound.newer + MAIN_TOP + 2]
        with open(path / "data.mdb", "r+b") as file:
            file.seek(sound.newer + MAIN_TOP + 2)
            file.write(bytes([sound_top ^ 1]))
        with pytest.raises(Error, match="stop every process") as caught:
            rebuild(path)
    assert caught.value.code == "busy"
    sound.check_mended(path)


def test_a_command_that_faults_inside_lmdb_ends_with_a_verdict(sound):
    """The file is cut while it is mapped, which no check before the read can see."""
    script = """
import os, sys
from stateledger.engine.store.reader import Reader
from stateledger.interfaces.cli import main
get = Reader.find
Reader.find = lambda *given, **at: os.truncate(sys.argv[2] + "/data.mdb", 0) or get(*given, **at)
main()
"""
    process = python(
        script, "--ledger", sound.with_bytes(0, b""), "--json", "show", "counter", "c7"
    )
    assert '"code":"damaged"' in (output := process.communicate(timeout=60)[0])
    assert (process.returncode, "SIGBUS" in output) == (3, True)
