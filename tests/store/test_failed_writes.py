"""Failures that the crash simulator has found, each made to happen on every run."""

import os
import sys
from contextlib import contextmanager, suppress

import pytest

from stateledger.engine import Ledger, Unavailable
from stateledger.projections import read_view
from stateledger.projections.tasks import TaskProjection
from support import copy_of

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
