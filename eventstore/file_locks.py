"""An exclusive lock on an open file, which the system lifts when its holder ends.

Windows locks one `byte`, which nobody else can then read. Other systems lock the whole file.
"""

import os
import sys
from collections.abc import Iterator
from pathlib import Path

from .blocks import surely_ended
from .errors import Unavailable

if sys.platform == "win32":
    import msvcrt
    from contextlib import suppress

    def try_lock(descriptor: int, byte: int = 0) -> bool:
        os.lseek(descriptor, byte, os.SEEK_SET)
        try:
            msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)
        except PermissionError:
            return False
        return True

    def unlock(descriptor: int, byte: int = 0) -> None:
        """Does nothing if it is not locked."""
        os.lseek(descriptor, byte, os.SEEK_SET)
        with suppress(PermissionError):
            msvcrt.locking(descriptor, msvcrt.LK_UNLCK, 1)

else:
    import fcntl

    def try_lock(descriptor: int, byte: int = 0) -> bool:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        return True

    def unlock(descriptor: int, byte: int = 0) -> None:
        """Does nothing if it is not locked. Closing is not enough: a child may share the file."""
        fcntl.flock(descriptor, fcntl.LOCK_UN)


@surely_ended
def sole_user(directory: Path, doing: str) -> Iterator[None]:
    """Raises `busy` if another process holds the directory. `doing` says what that one does."""
    if sys.platform == "win32":  # There, a directory can't be opened.
        descriptor = os.open(directory / ".lock", os.O_RDWR | os.O_CREAT)
    else:
        descriptor = os.open(directory, os.O_RDONLY)
    try:
        if not try_lock(descriptor):
            raise Unavailable("busy", f"another process is {doing}; let it go on, or end it first")
        try:
            yield
        finally:
            unlock(descriptor)
    finally:
        os.close(descriptor)
