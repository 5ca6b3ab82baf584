"""Failures that the crash simulator has found, each made to happen on every run."""

import errno
import os
import signal
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from polling import until
from stateledger.engine import Ledger, Unavailable
from stateledger.eventstore import opening
from stateledger.projections import read_view
from stateledger.projections.tasks import TaskProjection
from stateledger.services.audit import audit, rebuild
from support import copy_of, python

fcntl = pytest.importorskip("fcntl")
pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs /proc and /dev/full")


@contextmanager
def failing_last_write(data_file):
    """LMDB ends a commit through a descriptor of its own, the one that syncs as it writes."""
    for descriptor in map(int, os.listdir("/proc/self/fd")):
        with suppress(OSError):
            is_synced = fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_DSYNC
            if is_synced and os.path.samestat(os.fstat(descriptor), data_file.stat()):
                break
    else:
        pytest.fail("LMDB has no such descriptor")
    real = os.dup(descriptor)
    with open("/dev/full", "wb") as full:
        os.dup2(full.fileno(), descriptor)
    try:
        yield
    finally:
        os.dup2(real, descriptor, inheritable=False)
        os.close(real)


@pytest.mark.parametrize("reads_first", [False, True])
def test_a_handle_outlives_a_commit_whose_last_write_fails(ledger, reads_first):
    ledger.start("counter", "c")
    with failing_last_write(ledger.path / "data.mdb"), pytest.raises(Unavailable) as caught:
        ledger.fire("counter", "c", "add", {"secret": "lost"})
    assert caught.value.code == "write_failed"
    if reads_first:
        assert ledger.find("counter", "c").context["n"] == 0
    assert ledger.fire("counter", "c", "add", {"secret": "kept"}).context["n"] == 1
    assert ledger.verify().error is None


def test_no_lock_file_has_a_hole_that_a_full_disk_could_not_fill(ledger, tmp_path):
    """Touching such a page of a mapped file ends the process with SIGBUS."""
    with read_view(ledger, TaskProjection()), Ledger.open(copy_of(ledger, tmp_path / "copy")):
        locks = [path.stat() for path in tmp_path.rglob("lock.mdb")]
    assert len(locks) == 3
    assert all(lock.st_blocks * 512 >= lock.st_size > 0 for lock in locks)


ADD = """
import sys
from stateledger.engine import Ledger, Unavailable
print(flush=True)
try:
    ledger = Ledger.open(sys.argv[1])
except Unavailable as error:
    print(error.code)
    ledger = Ledger.open(sys.argv[1])
print(ledger.fire("counter", "c", "add").context["n"])
"""
OTHER_PROGRAM = "import lmdb, sys; lmdb.open(sys.argv[1])"


@contextmanager
def stalled_writers(data_file):
    """Under a lease, opening the file to write blocks. Yields a way to ask if anyone has."""
    usual = signal.signal(signal.SIGIO, signal.SIG_IGN)
    try:
        with open(data_file, "rb") as file:
            try:
                fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_RDLCK)
            except OSError as error:
                pytest.skip(f"this file system gives no lease: {error}")
            yield lambda: fcntl.fcntl(file, fcntl.F_GETLEASE) == fcntl.F_UNLCK
    finally:
        signal.signal(signal.SIGIO, usual)


@pytest.mark.slow
@pytest.mark.parametrize("commits", [1, 2])  # LMDB has two heads, and writes them in turn.
@pytest.mark.parametrize("opener", [ADD, OTHER_PROGRAM], ids=["stateledger", "other"])
def test_a_process_killed_while_it_opens_the_ledger_does_not_mislead_the_next(
    ledger, tmp_path, commits, opener
):
    ledger.start("counter", "c")
    for _ in range(commits):
        ledger.fire("counter", "c", "add")
    path = copy_of(ledger, tmp_path / "copy")
    with stalled_writers(path / "data.mdb") as is_stalled, python(opener, path) as first:
        until(is_stalled)
        second = python(ADD, path)
        second.stdout.readline()
        until(lambda: ") S " in Path(f"/proc/{second.pid}/stat").read_text())
        first.kill()
    *refusals, count = second.communicate(timeout=60)[0].split()
    assert int(count) == commits + 1
    assert not refusals or (opener, refusals) == (OTHER_PROGRAM, ["busy"])
    assert audit(path).error is None
    with Ledger.open(path) as copy:
        assert copy.get("counter", "c").context["n"] == commits + 1


def test_a_process_that_never_ends_its_opening_is_named_as_the_cause(ledger, tmp_path, monkeypatch):
    monkeypatch.setattr(opening, "OPEN_TIMEOUT_S", 0.05)
    path = copy_of(ledger, tmp_path / "copy")
    with open(path / "data.mdb", "rb") as file, pytest.raises(Unavailable) as caught:
        fcntl.flock(file, fcntl.LOCK_EX)
        Ledger.open(path)
    assert caught.value.code == "busy"
    assert "another process" in caught.value.message
    Ledger.open(path).close()


@pytest.mark.parametrize("spared", ["data.mdb", "lock.mdb"])
def test_a_rebuild_that_is_cut_short_leaves_no_half_of_a_view(ledger, monkeypatch, spared):
    with read_view(ledger, TaskProjection()):
        pass
    unlink = os.unlink

    def fail(path, **options):
        if path == spared:
            for other in set(os.listdir(options["dir_fd"])) - {spared}:
                unlink(other, **options)
            raise OSError(errno.EIO, os.strerror(errno.EIO))
        unlink(path, **options)

    with monkeypatch.context() as patch, pytest.raises(Unavailable) as caught:
        patch.setattr(os, "unlink", fail)
        rebuild(ledger.path)
    assert caught.value.code == "write_failed"
    assert audit(ledger.path).error is None
    with read_view(ledger, TaskProjection()):
        pass
    rebuild(ledger.path)
    assert len(list(ledger.path.rglob("data.mdb"))) == 2
