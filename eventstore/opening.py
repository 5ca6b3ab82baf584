"""Create and open LMDB's files safely, and say what its errors mean."""

import errno
import math
import os
import sys
import time
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from io import FileIO
from pathlib import Path
from typing import Any

import lmdb

from .errors import Unavailable, damaged
from .file_locks import try_lock
from .integrity import opening_fault, structure_fault
from .plain_reads import DATA_FILE
from .transaction import Handles

# Address space, not disk: the file is sparse, except on Windows.
MAP_BYTES = 1 << 36 if sys.maxsize > 1 << 32 and sys.platform != "win32" else 1 << 26
MAX_READERS = 1024
OPEN_TIMEOUT_S = 30.0
SLOT_BYTES = 64
LOCK_FILE = "lock.mdb"
SHARED_FILE = "shared.json"
"""Marks a replica, whose commits are durable elsewhere first."""
# The 0.9 engine's file format, whatever a later lmdb makes its default.
_ENGINE = 0
# Long enough for another container's command to end, and short if that container is a server.
_NAMESAKE_WAIT_S = 2.0


class MustWait(Unavailable):
    """An obstacle that may pass. It is reported once it has stayed for `limit_s`."""

    def __init__(self, code: str, message: str, limit_s: float = math.inf) -> None:
        super().__init__(code, message)
        self.limit_s = limit_s


def create_files(path: Path, tables: Sequence[str]) -> None:
    _reserve_lock_file(path)
    with lmdb.open(str(path), max_dbs=len(tables), lib_version=_ENGINE) as env:
        for table in tables:
            env.open_db(table.encode())


def sole_opener(path: Path, *, wait: bool = True) -> FileIO:
    """The data file, locked until it is closed, so that nobody else opens LMDB meanwhile.

    LMDB's first opener resets the lock file, and then notes the newest commit in it. If it died
    in between, a second that was waiting would trust that file, and write over acknowledged
    commits. Kept waiting out here, the second becomes the first.
    """
    deadline = time.monotonic() + (OPEN_TIMEOUT_S if wait else 0)
    file = FileIO(path / DATA_FILE)
    try:
        while sys.platform != "win32" and not try_lock(file.fileno()):
            if time.monotonic() >= deadline:
                problem = "another process keeps it locked. If it is suspended, resume it or end it"
                raise MustWait("busy", f"can't open {path / DATA_FILE}: {problem}", OPEN_TIMEOUT_S)
            time.sleep(0.001)
        return file
    except BaseException:
        file.close()
        raise


def map_file(
    path: Path,
    table_count: int,
    writable: bool,
    least_bytes: int = 0,
    in_any_order: Collection[str] = (),
) -> Any:
    with sole_opener(path, wait=False):
        if (path / DATA_FILE).stat().st_size == 0:
            raise damaged(f"{path / DATA_FILE} is empty")  # LMDB would start a new one in it.
        if fault := opening_fault(path, in_any_order):
            raise damaged(fault)
        return _map_file(path, table_count, writable, least_bytes)


def _map_file(path: Path, table_count: int, writable: bool, least_bytes: int) -> Any:
    file_bytes = (path / DATA_FILE).stat().st_size
    lock_file = path / LOCK_FILE
    lock = writable or os.access(lock_file if lock_file.exists() else path, os.W_OK)
    if lock:
        _reserve_lock_file(path)
    # Windows extends the file to the map's size, so there the file has its room to grow already.
    room_bytes = file_bytes if sys.platform == "win32" else 2 * file_bytes
    map_bytes = max(MAP_BYTES, room_bytes, least_bytes)
    while True:
        try:
            return lmdb.open(
                str(path),
                map_size=map_bytes,
                max_dbs=table_count,
                max_readers=MAX_READERS,
                create=False,
                readonly=not writable,
                lock=lock,
                # A power cut may then undo the last commit, but can't corrupt the file.
                metasync=not (path / SHARED_FILE).exists(),
            )
        except lmdb.MemoryError:
            if map_bytes < 1 << 20 or map_bytes == least_bytes:
                raise
            map_bytes = max(map_bytes // 16, least_bytes)
        except lmdb.Error as error:
            if os.strerror(errno.EAGAIN) in str(error):
                raise _same_pid(path) from None
            raise


def _same_pid(path: Path) -> MustWait:
    problem = f"a process in another container has it open, and its id is {os.getpid()} too"
    why = "LMDB tells readers apart by that id"
    advice = "Run the containers in one PID namespace, or give each a replica of a shared ledger"
    return MustWait("same_pid", f"can't open {path}: {problem}. {why}. {advice}", _NAMESAKE_WAIT_S)


def lock_file_bytes() -> int:
    return SLOT_BYTES * (MAX_READERS + 2)  # A slot for each, after a header of two.


def _reserve_lock_file(path: Path) -> None:
    """LMDB would map a sparse one, and on a full disk its first touch would be a SIGBUS."""
    if sys.platform == "win32" or (path / LOCK_FILE).exists():
        return
    draft = path / f".lock.mdb.{os.urandom(6).hex()}"
    try:
        with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, 0o644)) as file:
            file.write(bytes(lock_file_bytes()))
        with suppress(OSError):  # Another process was first, or the file system has no links.
            os.link(draft, path / LOCK_FILE)
    finally:
        draft.unlink(missing_ok=True)


def open_tables(env: Any, path: Path, tables: Sequence[str]) -> Handles:
    # Touching a page past the end of a truncated file would end the process with SIGBUS.
    with suppress(lmdb.Error):
        env.reader_check()
    used_bytes = (env.info()["last_pgno"] + 1) * env.stat()["psize"]
    if (path / DATA_FILE).stat().st_size < used_bytes and (fault := structure_fault(path)):
        raise damaged(fault)
    # `sole_opener` can't prevent this on Windows, or if the first opener was another program.
    with env.begin() as raw:
        if raw.id() == 0 < env.info()["last_txnid"]:
            raise Unavailable("busy", f"a process died while it was opening {path}; try again")
    handles = Handles()
    for table in tables:
        with suppress(lmdb.NotFoundError):
            handles[table] = env.open_db(table.encode(), create=False)
    return handles


@contextmanager
def translated(path: Path) -> Iterator[None]:
    try:
        yield
    except (lmdb.Error, OSError) as error:
        raise unavailable(path, error) from None


def unavailable(path: Path, error: Exception) -> Unavailable:
    broken = (
        lmdb.CorruptedError,
        lmdb.InvalidError,
        lmdb.PageNotFoundError,
        lmdb.IncompatibleError,
    )
    if isinstance(error, (*broken, lmdb.VersionMismatchError)):
        return damaged(f"{path / DATA_FILE} can't be read ({error})")
    # LMDB reports a short write, which is how a full disk first shows, as EIO.
    full = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EIO)
    if any(os.strerror(code) in str(error) for code in full):
        problem = f"{error}. Is the disk full? Every earlier commit is safe"
        return Unavailable("write_failed", f"can't write to {path}: {problem}")
    return Unavailable("storage", f"can't use {path}: {str(error).removeprefix(f'{path}: ')}")
