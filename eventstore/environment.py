"""A handle on a directory's LMDB, which threads, other handles and forked children can share."""

import threading
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path
from time import monotonic
from typing import TypeVar

import lmdb

from .blocks import surely_ended
from .errors import Unavailable
from .opening import translated, unavailable
from .placement import Place, overwritten
from .shared_file import SharedFile, Use
from .transaction import Transaction
from .write_lock import lock_timeout

T = TypeVar("T")

# A write always checks that the file is in place. For a read, that would cost more than the read.
_READ_CHECK_INTERVAL_S = 0.01


class Environment:
    """Get one from `acquire`, and `release` it."""

    def __init__(
        self,
        path: Path,
        tables: Sequence[str],
        *,
        create: bool,
        lock_timeout_s: float | None,
        in_any_order: Collection[str],
    ) -> None:
        self.timeout_s = lock_timeout(lock_timeout_s)
        with translated(path.resolve()):
            self._file = SharedFile.join(
                self, path.resolve(), tables, create=create, in_any_order=in_any_order
            )
        self.path = self._file.path
        self._alias: Place | None = None
        self._log_table: str | None = None
        self._last_row: tuple[bytes, bytes] | None = None
        self._next_check_at = 0.0

    @classmethod
    def acquire(
        cls,
        path: Path,
        tables: Sequence[str],
        *,
        writable: bool,
        create: bool = False,
        lock_timeout_s: float | None = None,
        in_any_order: Collection[str] = (),
    ) -> "Environment":
        """`in_any_order` names tables that the caller will remake, so their keys may be wrong."""
        environment = cls(
            path, tables, create=create, lock_timeout_s=lock_timeout_s, in_any_order=in_any_order
        )
        try:
            if path.absolute() != environment.path:
                with translated(path):
                    environment._alias = Place(path.absolute())
            if writable and not environment.writable:
                environment._file.unmap(writable=True)
            with environment.read():
                return environment
        except BaseException:
            environment.release()
            raise

    @staticmethod
    def is_open(path: Path) -> bool:
        return SharedFile.is_open(path)

    @property
    def writable(self) -> bool:
        return self._file.writable

    def is_in_transaction(self) -> bool:
        """Whether this thread is."""
        return self._file.is_used_by(threading.get_ident())

    def release(self) -> None:
        self._file.leave(self)

    def follow(self, log_table: str) -> None:
        """That table only grows. A file that lacks its last known row is therefore another."""
        with self.read() as tables:
            self._log_table, self._last_row = log_table, tables.last(log_table)

    def check_in_place(self) -> None:
        """Refuse to go on if the ledger was moved, removed or replaced since it was opened."""
        if self._alias is not None:
            self._alias.check()
        self._file.check_in_step()
        self._check_last_row(partial(self._file.get, otherwise=self._get_in_transaction))
        self._next_check_at = monotonic() + _READ_CHECK_INTERVAL_S

    def check_names(self) -> None:
        """All that can change under the write lock: where the ledger's names lead."""
        if self._alias is not None:
            self._alias.check()
        self._file.check_in_place()

    def read(self) -> AbstractContextManager[Transaction]:
        if monotonic() >= self._next_check_at:
            self.check_in_place()
        return self._read()

    def get(self, table: str, key: bytes) -> bytes | None:
        if monotonic() >= self._next_check_at:
            self.check_in_place()
        return self._file.get(table, key, self._get_in_transaction)

    def write(self, work: Callable[[Transaction], T]) -> T:
        """Run `work` and commit, on this thread: LMDB's write lock belongs to a thread.

        `work` runs again if the map had to grow.
        """
        file = self._file
        while True:
            use = Use(self.timeout_s, is_write=True)
            try:
                try:
                    return self._commit(work, file.begin(use))
                except lmdb.MapFullError:
                    assert file.mapping is not None
                    full_bytes = file.mapping.env.info()["map_size"]
                finally:
                    file.end(use)
            except BaseException as error:
                file.end(use)  # The first call may be what was interrupted.
                if isinstance(error, lmdb.Error | OSError):
                    raise unavailable(self.path, error) from None
                raise
            file.unmap(least_bytes=2 * full_bytes)

    @property
    def lacks_tables(self) -> bool:
        with self.read() as tables:
            return len(tables.handles) < len(self._file.tables)

    def create_missing_tables(self) -> None:
        def create(tables: Transaction) -> None:
            assert self._file.mapping is not None
            for table in self._file.tables:
                self._file.mapping.env.open_db(table.encode(), txn=tables.raw)

        self.write(create)
        self._file.unmap()

    def _commit(self, work: Callable[[Transaction], T], tables: Transaction) -> T:
        if self._alias is not None:
            self._alias.check()
        self._check_last_row(tables.get)
        result = work(tables)
        last_row = tables.last(self._log_table) if self._log_table else None
        self.check_names()
        tables.raw.commit()
        self._last_row = last_row
        return result

    def _check_last_row(self, get: Callable[[str, bytes], bytes | None]) -> None:
        row = self._last_row
        if self._log_table and row and get(self._log_table, row[0]) != row[1]:
            raise overwritten(self.path)

    def _get_in_transaction(self, table: str, key: bytes) -> bytes | None:
        with self._read() as tables:
            return tables.get(table, key)

    @surely_ended
    def _read(self) -> Iterator[Transaction]:
        file, use = self._file, Use(self.timeout_s, is_write=False)
        transaction, is_overtaken = None, False
        try:
            try:
                transaction = file.begin(use)
                yield transaction
            finally:
                is_overtaken = file.is_overtaken(use)
                file.end(use)
        except BaseException as error:
            file.end(use)  # The first call may be what was interrupted.
            if isinstance(error, lmdb.Error if transaction else lmdb.Error | OSError):
                raise unavailable(self.path, error) from None
            raise
        finally:
            if transaction is not None:
                transaction.close()
            if is_overtaken:
                problem = "was written during the read, and this user can't lock it (lock.mdb)"
                raise Unavailable("busy", f"{self.path} {problem}; read a backup or an export")
