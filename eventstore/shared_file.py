"""A data file as this process has it open, for all of its threads and handles.

LMDB allows one open of a file in a process, can't resize or close under a live transaction,
and can't be carried across a fork. So there is one `SharedFile` for each file, every
transaction is listed, and each of those acts waits for a moment when none is live.

Ctrl-C can raise an exception between any two steps. So a `Use` exists before anything is taken
for it, and `end` gives back whatever it has, however often it is called.
"""

import logging  # noqa: F401  Its fork hook takes a lock that a commit may need, so it must be older.
import os
import sys
import threading
import time
from collections.abc import Callable, Collection, Sequence
from io import FileIO
from pathlib import Path
from typing import Any

import lmdb

from .errors import Unavailable
from .lock_notes import LockNotes
from .mapping import Mapping
from .opening import MustWait, create_files, open_tables
from .placement import Place, lock_removed, overwritten
from .plain_reads import DATA_FILE
from .transaction import Transaction
from .write_lock import Turn, WriteLock

QUIET_TIMEOUT_S = 30.0
FORK_PATIENCE_S = 2.0
"""A fork waits for a snapshot of the program's own until that is this old."""
_PAUSE_S = 0.001
# A dead reader's snapshot keeps every later commit from reusing pages.
_COMMITS_BETWEEN_READER_CHECKS = 16

_files: dict[tuple[int, int], "SharedFile"] = {}
# Guards `_files` and the state of each. Nothing sleeps while it holds this.
_lock = threading.RLock()
_forking_threads: set[int] = set()
# What a forked child must never close or collect: that would free its parent's reader slots.
_abandoned: list[object] = []


class Use(Turn):
    """One transaction, from before it begins."""

    __slots__ = ("began_at", "is_write", "raw")

    def __init__(self, timeout_s: float, *, is_write: bool) -> None:
        Turn.__init__(self, timeout_s)
        self.is_write = is_write
        self.began_at = 0.0
        self.raw: Any = None


class SharedFile:
    def __init__(self, path: Path, tables: Sequence[str]) -> None:
        self.path = path
        self.tables = tables
        self.writable = False
        self.mapping: Mapping | None = None
        # While it is open, no new file can be given this one's inode.
        self._pin = None if sys.platform == "win32" else FileIO(path / DATA_FILE)
        self.place = Place(path)
        self._notes = LockNotes(_lock)
        self._write_lock = WriteLock(path, self._notes, before_opening=self.check_in_place)
        # For each, the tables whose keys may be out of order for as long as it is a user.
        self._users: dict[object, Collection[str]] = {}
        self._live: set[Use] = set()
        self._pauses: set[object] = set()
        self._least_bytes = 0
        self._refusal: Unavailable | None = None
        self._is_inherited = False

    @classmethod
    def join(
        cls,
        user: object,
        path: Path,
        tables: Sequence[str],
        *,
        create: bool,
        in_any_order: Collection[str],
    ) -> "SharedFile":
        while True:
            with _lock:
                if create and not (path / DATA_FILE).exists():
                    create_files(path, tables)
                if (file := _files.get(Place(path).identity) or _holder_of_lock_file(path)) is None:
                    file = cls(path, tables)
                    _files[file.place.identity] = file
                try:
                    file.check_in_step()
                except Unavailable as refusal:
                    if file._is_inherited:
                        raise
                    file._refusal = refusal
                else:
                    file._users[user] = in_any_order
                    return file
            # It was opened under another name, or with another lock file, and must make way.
            file.unmap()
            file._drop_if_unused()

    @staticmethod
    def is_open(path: Path) -> bool:
        return Place(path).identity in _files

    def leave(self, user: object) -> None:
        self._users.pop(user, None)
        self._drop_if_unused()

    def check_in_place(self) -> None:
        if self._refusal is not None:
            raise Unavailable(self._refusal.code, self._refusal.message)
        self.place.check()
        if (mapping := self.mapping) is not None and mapping.has_lost_lock_file():
            raise self.retire(lock_removed(self.path))

    def check_in_step(self) -> None:
        """Also asks LMDB, as a writer does for itself once it has the lock."""
        self.check_in_place()  # Outside the lock, for which all other threads would queue.
        with _lock:
            if self.mapping and self.mapping.handles is not None and self.mapping.is_out_of_step():
                raise self.retire(overwritten(self.path))

    def retire(self, refusal: Unavailable) -> Unavailable:
        """Refuse all further use. The files are let go, so that they can be opened afresh."""
        self._refusal = Unavailable(refusal.code, refusal.message)
        self._drop_if_unused()
        return refusal

    def get(
        self, table: str, key: bytes, otherwise: Callable[[str, bytes], bytes | None]
    ) -> bytes | None:
        """A read so brief that it is not listed. `otherwise` reads in a transaction that is."""
        with _lock:
            mapping = self.mapping
            if mapping and mapping.handles and not (mapping.is_lockless or self._refusal):
                try:
                    with mapping.env.begin() as raw:
                        return raw.get(key, None, mapping.handles[table])  # type: ignore[no-any-return]
                except lmdb.Error:
                    pass
        return otherwise(table, key)

    def begin(self, use: Use) -> Transaction:
        """The caller must `end` the use, even if this fails."""
        while True:
            try:
                if (transaction := self._try_to_begin(use)) is not None:
                    return transaction
            except MustWait as obstacle:
                if time.monotonic() - use.asked_at >= min(use.timeout_s, obstacle.limit_s):
                    raise Unavailable(obstacle.code, obstacle.message) from None
                time.sleep(_PAUSE_S)
            except (lmdb.MapResizedError, lmdb.PanicError, lmdb.BadRslotError):
                # The file has outgrown the map, a commit's last write failed, or this process
                # was taken for dead. The file is whole, but this open of it is of no more use.
                self.end(use)
                self.unmap()

    def end(self, use: Use) -> None:
        if self._is_inherited:
            _abandoned.append(use)
            return
        if use.raw is not None:
            use.raw.abort()
            use.raw = None
        self._give_back_lock(use)
        self._live.discard(use)
        if not self._users or self._refusal:
            self._drop_if_unused()

    def is_overtaken(self, use: Use) -> bool:
        """Unseen by writers, a lockless snapshot keeps its pages only until their second commit."""
        mapping = self.mapping
        if mapping is None or not mapping.is_lockless or use.raw is None:
            return False
        return bool(mapping.newest_commit() > use.raw.id() + 1)

    def unmap(self, *, least_bytes: int = 0, writable: bool = False) -> None:
        """Close it once no transaction is live. The next one opens it again, as is asked here."""
        pause, deadline = object(), time.monotonic() + QUIET_TIMEOUT_S
        try:
            self._pauses.add(pause)
            while True:
                with _lock:
                    if self._is_inherited:
                        raise _forked(self.path)
                    if not self._live:
                        self._close()
                        self._least_bytes = max(self._least_bytes, least_bytes)
                        self.writable |= writable
                        return
                if self.is_used_by(threading.get_ident()) or time.monotonic() > deadline:
                    problem = "must be reopened, to write or to grow, while a snapshot is open"
                    raise Unavailable("busy", f"{self.path} {problem}; close it and try again")
                time.sleep(_PAUSE_S)
        finally:
            self._pauses.discard(pause)

    def _try_to_begin(self, use: Use) -> Transaction | None:
        if use.is_write and not use.is_held and self.mapping is not None:
            self._write_lock.take(use)
        if (mapping := self._admit(use)) is None:
            return None
        assert mapping.handles is not None
        if not use.is_write:
            self._give_back_lock(use)
            try:
                use.raw = mapping.env.begin()
            except lmdb.ReadersFullError:
                mapping.env.reader_check()
                use.raw = mapping.env.begin()
            return Transaction(use.raw, mapping.handles)
        use.raw = mapping.env.begin(write=True)
        number = use.raw.id()
        if number != mapping.newest_commit() + 1:
            raise self.retire(overwritten(self.path))
        if number % _COMMITS_BETWEEN_READER_CHECKS == 0:
            mapping.env.reader_check()
        return Transaction(use.raw, mapping.handles)

    def _admit(self, use: Use) -> Mapping | None:
        """List the use as live, or else do what has to come first."""
        with _lock:
            is_paused = bool(self._pauses or _forking_threads) and self._must_pause(use.thread)
            if not is_paused:
                if use.is_write or self._refusal:
                    self.check_in_place()
                mapping = self.mapping if self.mapping and self.mapping.is_open else self._map()
                # LMDB takes its write lock to open a table for writing, too.
                needs_lock = use.is_write or (self.writable and mapping.handles is None)
                if use.is_held or not needs_lock:
                    if needs_lock:
                        mapping.enter_as_writer()
                    if mapping.handles is None:
                        mapping.handles = open_tables(mapping.env, self.path, self.tables)
                    use.began_at = time.monotonic()
                    self._live.add(use)
                    return mapping
        if is_paused:
            self._give_back_lock(use)  # A transaction that is being waited for may need it.
            time.sleep(_PAUSE_S)
            use.asked_at = time.monotonic()
        else:
            self._write_lock.take(use)
        return None

    def _must_pause(self, thread: int) -> bool:
        """A thread that is in a transaction goes on, as the pause waits for it to finish."""
        if self._pauses:
            return not self.is_used_by(thread)
        return thread not in _forking_threads and not any(
            file.is_used_by(thread) for file in _files.values()
        )

    def is_used_by(self, thread: int) -> bool:
        return any(use.thread == thread for use in self._live.copy())

    def _give_back_lock(self, use: Use) -> None:
        if use.is_held and (mapping := self.mapping) is not None:
            mapping.leave_as_writer()
        if self._write_lock.is_wanted:
            self._write_lock.give_back(use)

    def _map(self) -> Mapping:
        self._close()
        self.check_in_place()
        self.mapping = mapping = Mapping(self.path, self._notes)
        mapping.open(
            len(self.tables),
            writable=self.writable,
            least_bytes=self._least_bytes,
            in_any_order={table for each in self._users.copy().values() for table in each},
        )
        self.check_in_place()  # Else the two files might be of two directories.
        return mapping

    def _close(self) -> None:
        if self.mapping is not None:
            self.mapping.close()
            self.mapping = None

    def _drop_if_unused(self) -> None:
        with _lock:
            if self._live or self._is_inherited or (self._users and not self._refusal):
                return
            self._refusal = self._refusal or Unavailable("closed", f"{self.path} has been closed")
            self._close()
            if _files.get(self.place.identity) is self:
                del _files[self.place.identity]
            if not self._write_lock.is_wanted:
                self._write_lock.close()
            if self._pin is not None:
                self._pin.close()

    def is_worth_a_forks_wait(self) -> bool:
        """Whether it will soon be idle, as commits and the library's own reads are brief."""
        if self._is_inherited or not self._live or self.is_used_by(threading.get_ident()):
            return False
        own = {each.ident for each in threading.enumerate() if each.name.startswith("stateledger")}
        return all(
            time.monotonic() - use.began_at
            < (QUIET_TIMEOUT_S if use.is_write or use.thread in own else FORK_PATIENCE_S)
            for use in self._live.copy()
        )

    def before_fork(self) -> None:
        """An idle one is closed, so that parent and child both reopen one of their own."""
        if not (self._live or self._is_inherited):
            self._close()

    def after_fork_in_child(self) -> None:
        self._write_lock.close()
        self._pauses.clear()
        if self.mapping is not None:
            _abandoned.extend([self.mapping, *self._live])
            self._is_inherited, self._refusal = True, _forked(self.path)


def _holder_of_lock_file(path: Path) -> SharedFile | None:
    """One whose data file alone was replaced."""
    for file in _files.values():
        if file.path == path and file.mapping and not file.mapping.has_lost_lock_file():
            return file
    return None


def _forked(path: Path) -> Unavailable:
    problem = "was in use when this process was forked, so the child can't use it"
    advice = "fork outside any snapshot, or use the spawn start method"
    return Unavailable("process_forked", f"{path} {problem}; {advice}")


def _before_fork() -> None:
    """Under `_lock`."""
    while any(file.is_worth_a_forks_wait() for file in list(_files.values())):
        _forking_threads.add(threading.get_ident())  # Each time, as another's fork clears it.
        try:
            _lock.release()
            time.sleep(_PAUSE_S / 10)
        finally:
            _lock.acquire()
    for file in list(_files.values()):
        file.before_fork()


def _after_fork_in_child() -> None:
    for file in _files.values():
        file.after_fork_in_child()


if sys.platform != "win32":
    os.register_at_fork(before=_before_fork, after_in_child=_after_fork_in_child)
    # Built-in methods, as Ctrl-C could stop a function of ours and leave every thread waiting.
    os.register_at_fork(
        after_in_parent=_forking_threads.clear, after_in_child=_forking_threads.clear
    )
    os.register_at_fork(
        before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
    )
