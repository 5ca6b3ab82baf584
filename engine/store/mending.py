"""Mend all that lies outside a ledger's records: its caches, and the file's own structure."""

import logging
import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from stateledger.eventstore.environment import Environment
from stateledger.eventstore.errors import Error, Unavailable, damaged
from stateledger.eventstore.files import cannot_write, sync_directory
from stateledger.eventstore.integrity import structure_fault
from stateledger.eventstore.opening import sole_opener
from stateledger.eventstore.plain_reads import DATA_FILE
from stateledger.eventstore.telemetry import log

from ..directory.caches import CACHES
from ..directory.finding import require_ledger
from ..verification.report import Progress
from .rebuild import rebuild_caches
from .salvage import salvaged
from .staging import fill

DAMAGED_FILE = "data.mdb.damaged"
# What a wrong key, length or table name looks like, though every record is whole.
_MAY_BE_STRUCTURE = ("damaged", "bad_checkpoint", "bad_record", "bad_sequence", "bad_size")


def mend(path: Path, progress: Progress | None = None) -> int:
    """Like `rebuild_caches`, after moving the records to a new file if this one is unsound."""
    require_ledger(path)
    # A cache is emptied without a search, so others may keep the file open meanwhile.
    if structure_fault(path, in_any_order=CACHES):
        _move_to_new_file(path, progress)
        return rebuild_caches(path, progress=progress)
    try:
        return rebuild_caches(path, progress=progress)
    except Error as error:
        if error.code not in _MAY_BE_STRUCTURE:
            raise
        try:
            _move_to_new_file(path, progress)
        except Error as second:
            raise (second if (error.code, second.code) == ("damaged", "busy") else error) from None
    return rebuild_caches(path, progress=progress)


def _move_to_new_file(path: Path, progress: Progress | None) -> None:
    """Nothing changes unless the new file verifies. The old one is kept, as evidence."""
    data_file, stage = path / DATA_FILE, path / "mending"
    try:
        if not (status := data_file.stat()).st_size:
            raise damaged(f"{data_file} is empty")
        with _alone(path), salvaged(data_file) as (records, checkpoint):
            shutil.rmtree(stage, ignore_errors=True)
            stage.mkdir(mode=0o700)
            try:
                fill(stage, records, checkpoint, None, progress)
                shutil.copymode(data_file, stage / DATA_FILE)
                if sys.platform != "win32":
                    with suppress(PermissionError):
                        os.chown(stage / DATA_FILE, status.st_uid, status.st_gid)
                (path / DAMAGED_FILE).unlink(missing_ok=True)
                os.link(data_file, path / DAMAGED_FILE)
                os.replace(stage / DATA_FILE, data_file)
                sync_directory(path)
            finally:
                shutil.rmtree(stage, ignore_errors=True)
    except OSError as error:
        raise cannot_write(path, error) from None
    log(logging.WARNING, "file_replaced", damaged_file_kept_as=str(path / DAMAGED_FILE))


@contextmanager
def _alone(path: Path) -> Iterator[None]:
    """A process that had the old file open would go on with it, and its commits would be lost."""
    problem = "must be replaced, and is open; stop every process that uses the ledger"
    busy = Unavailable("busy", f"{path / DATA_FILE} {problem}, and rebuild again")
    if Environment.is_open(path):
        raise busy
    if sys.platform == "win32":  # It replaces no file that is open.
        yield
        return
    import fcntl

    with sole_opener(path):
        if (path / "lock.mdb").exists():
            with open(path / "lock.mdb", "r+b") as lock_file:
                try:  # LMDB holds this byte, shared, for as long as a process has the file open.
                    fcntl.lockf(lock_file, fcntl.LOCK_EX | fcntl.LOCK_NB, 1)
                except (BlockingIOError, PermissionError):
                    raise busy from None
        yield
