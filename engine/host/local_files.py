"""What one host keeps beside a ledger and can't derive from the log: its name and its locks."""

import os
import shutil
import sys
import time
from contextlib import suppress
from hashlib import sha256
from io import FileIO
from pathlib import Path
from typing import Self

from stateledger.eventstore.blocks import Block, watched
from stateledger.eventstore.file_locks import try_lock, unlock
from stateledger.eventstore.files import cannot_write, sync_directory, write_atomically
from stateledger.eventstore.values import printable

LOCAL = "local"


def local_file(ledger_path: Path, kind: str, name: str) -> Path:
    """Named by a hash: a user's name may hold anything, and some file systems fold case."""
    return ledger_path / f"{LOCAL}/{kind}/{sha256(name.encode()).hexdigest()}"


def copies_of(ledger_path: Path, machine: str, id: str) -> Path:
    """Where a service keeps working copies of an instance's private content, until erasure."""
    return local_file(ledger_path, "copies", f"{machine}\0{id}")


def remove_copies(ledger_path: Path, machine: str, id: str) -> None:
    copies = copies_of(ledger_path, machine, id)
    try:
        while copies.exists():
            with suppress(FileNotFoundError):  # Another process is removing them too.
                shutil.rmtree(copies)
                sync_directory(copies.parent)
    except OSError as error:
        raise cannot_write(copies, error) from None


class Lock(Block):
    """An OS lock on a file. It excludes threads and processes alike, and ends with its holder.

    A `with` block does not acquire it, but releases it at its end, wherever Ctrl-C strikes.
    """

    _status: os.stat_result

    def __init__(self, path: Path, *, keep_file: bool = False) -> None:
        self.file: FileIO | None = None
        self._path = path
        self._keep_file = keep_file
        self._pid = os.getpid()

    def acquire(self, timeout_s: float = 0) -> bool:
        deadline = time.monotonic() + timeout_s
        try:
            while not self._try():
                if time.monotonic() >= deadline:
                    return False
                time.sleep(0.005)
        except OSError as error:
            raise cannot_write(self._path.parent, error) from None
        return True

    def release(self) -> None:
        file, self.file = self.file, None
        if file is None:
            return
        # Not `with`: since Python 3.14, Ctrl-C can come between its entering and its block.
        try:
            if os.getpid() != self._pid:
                return  # A forked child shares the lock, and would free it under its parent.
            # If the directory was replaced, the name may be that of another's lock by now.
            if sys.platform != "win32" and self._is_named():
                self._remove()
            unlock(file.fileno())
        finally:
            file.close()
        if sys.platform == "win32":
            self._remove()  # Fails, as it should, while anyone has the file open.

    def __enter__(self) -> Self:
        self._watch()
        return self

    @watched
    def __exit__(self, *exception: object) -> None:
        self.release()
        self._unwatch()

    def _abandon(self) -> None:
        self.release()

    def is_held(self) -> bool:
        """By anyone. It writes nothing, so a reader may ask."""
        with suppress(FileNotFoundError), FileIO(self._path) as file:
            if not try_lock(file.fileno()):
                return True
            unlock(file.fileno())
        return False

    def _try(self) -> bool:
        while self.file is None:
            try:
                file = FileIO(os.open(self._path, os.O_RDWR | os.O_CREAT, 0o666), "r+")
            except FileNotFoundError:
                self._path.parent.parent.mkdir(exist_ok=True)
                self._path.parent.mkdir(exist_ok=True)
                continue
            try:
                if not try_lock(file.fileno()):
                    return False
                # The last holder may have removed the file between our opening and locking it.
                self._status = os.fstat(file.fileno())
                if self._is_named():
                    self.file = file
            finally:
                if self.file is None:
                    file.close()
        return True

    def _is_named(self) -> bool:
        try:
            return os.path.samestat(self._status, os.stat(self._path))
        except OSError:
            return False

    def _remove(self) -> None:
        if not self._keep_file:
            with suppress(OSError):
                os.unlink(self._path)


def known_host(ledger_path: Path) -> str | None:
    try:
        return (ledger_path / LOCAL / "host").read_text("utf-8", "replace").strip() or None
    except FileNotFoundError:
        return None


def this_host(ledger_path: Path) -> str:
    """Names the directory, as all who share it share its locks.

    The machine's name alone would not do: a container gets a new one at each start.
    """
    import platform

    try:
        with Lock(local_file(ledger_path, "locks", "")) as lock:
            while (host := known_host(ledger_path)) is None:
                if lock.acquire(1) and known_host(ledger_path) is None:
                    name = f"{printable(platform.node())}-{os.urandom(4).hex()}\n"
                    write_atomically(ledger_path / LOCAL / "host", name.encode())
                    sync_directory(ledger_path)
            return host
    except OSError as error:
        raise cannot_write(ledger_path / LOCAL, error) from None
