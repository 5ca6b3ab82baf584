"""One open of LMDB's two files, and what shows that they are still a pair."""

import os
from collections.abc import Collection
from contextlib import suppress
from io import FileIO
from pathlib import Path
from typing import TYPE_CHECKING, Any

import lmdb

from .lock_notes import LockNotes
from .opening import LOCK_FILE, MustWait, map_file
from .transaction import Handles

if TYPE_CHECKING:
    from .semaphore import WriterSemaphore


class Mapping:
    """It is made empty and filled in steps, so that `close` can undo an interrupted open."""

    def __init__(self, path: Path, notes: LockNotes) -> None:
        self._notes = notes
        self.env: Any = None
        self.handles: Handles | None = None
        self.is_open = False
        self.is_lockless = False
        self._path = path
        self._lock_name = os.fsencode(path / LOCK_FILE)
        # Kept open, as closing any descriptor of this file drops LMDB's locks on it.
        self._lock_file: FileIO | None = None
        self._lock_status: os.stat_result | None = None
        self._semaphore: WriterSemaphore | None = None

    def open(
        self, table_count: int, *, writable: bool, least_bytes: int, in_any_order: Collection[str]
    ) -> None:
        self.env = map_file(self._path, table_count, writable, least_bytes, in_any_order)
        if self._has_slots_of_a_namesake():
            self.env.close()  # Which frees every slot that bears this process's id.
            self.env = map_file(self._path, table_count, writable, least_bytes, in_any_order)
        self.is_lockless = not self.env.flags()["lock"]
        if not self.is_lockless:
            self._watch_lock_file(writable)
        self.is_open = True

    def _watch_lock_file(self, writable: bool) -> None:
        self._lock_file = file = FileIO(self._lock_name, "r+")
        self._lock_status = os.fstat(file.fileno())
        file.seek(8)
        has_semaphores = file.read(5) == b"/MDBr"  # The name of one, in place of a mutex.
        self._notes.attach(file)
        if writable and has_semaphores:
            from .semaphore import WriterSemaphore

            self._semaphore = WriterSemaphore(file.fileno(), self._notes)

    def close(self) -> None:
        self.handles, self.is_open = None, False
        semaphore, self._semaphore = self._semaphore, None
        if semaphore is not None:
            semaphore.unclaim()
            semaphore.close()
        self._notes.detach()
        if self.env is not None:
            self.env.close()
        if self._lock_file is not None:
            self._lock_file.close()

    def enter_as_writer(self) -> None:
        """Under the write lock, before anything that takes LMDB's."""
        self._notes.sign()
        if self._semaphore is not None and not self._semaphore.claim(self.newest_commit()):
            problem = "its write lock is held by an earlier release or another program"
            advice = "If that one was killed, close every process that has the ledger open"
            raise MustWait("busy", f"{self._path} is busy: {problem}. {advice}")

    def leave_as_writer(self) -> None:
        if self._semaphore is not None:
            self._semaphore.unclaim()

    def newest_commit(self) -> int:
        """By the data file. A transaction takes its number from the lock file."""
        return self.env.info()["last_txnid"]  # type: ignore[no-any-return]

    def has_lost_lock_file(self) -> bool:
        if (known := self._lock_status) is None:
            return False
        try:
            status = os.stat(self._lock_name)
        except OSError:
            return True
        return status.st_ino != known.st_ino or status.st_dev != known.st_dev

    def is_out_of_step(self) -> bool:
        """Whether the two files disagree by more than a commit in progress explains."""
        with suppress(lmdb.Error):
            before = self.newest_commit()
            with self.env.begin() as raw:
                number = raw.id()
            return bool(number != before and not before - 1 <= number <= self.newest_commit())
        return False

    def _has_slots_of_a_namesake(self) -> bool:
        """A restarted container has its old id, so LMDB takes its dead readers for live ones."""
        slots = map(str.split, self.env.readers().splitlines())
        return any(slot[0] == str(os.getpid()) and slot[-1] != "-" for slot in slots)
