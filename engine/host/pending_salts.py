"""The salts of a statement's private fields, kept from its making until its step is taken.

A statement shows commitments, so their salts must be settled first. They can't be derived from
anything lasting, or erased content could be guessed from the log.
"""

import os
from contextlib import suppress
from hashlib import sha256
from pathlib import Path

from stateledger.eventstore.files import cannot_write, write_atomically

from ..model.command import Command
from .local_files import LOCAL, Lock, copies_of, local_file


def find_seed(ledger_path: Path, command: Command) -> bytes | None:
    # Most ledgers have no copies at all, and this is asked for each signed step.
    if os.access(f"{ledger_path}/{LOCAL}/copies", os.F_OK):
        with suppress(OSError):
            return _file_of(ledger_path, command).read_bytes()
    return None


def keep_seed(ledger_path: Path, command: Command) -> bytes:
    """The same one each time, so that asking again spoils no statement that is out."""
    file = _file_of(ledger_path, command)
    try:
        with Lock(local_file(ledger_path, "locks", file.name)) as lock:
            while not file.exists():
                if lock.acquire(1) and not file.exists():
                    file.parent.mkdir(parents=True, exist_ok=True)
                    write_atomically(file, os.urandom(32), private=True)
            return file.read_bytes()
    except OSError as error:
        raise cannot_write(file.parent, error) from None


def forget_seed(ledger_path: Path, command: Command) -> None:
    with suppress(OSError):
        _file_of(ledger_path, command).unlink()


def _file_of(ledger_path: Path, command: Command) -> Path:
    """Among the instance's copies, so that erasing the instance removes it."""
    name = sha256(f"{command.trigger}\0{command.actor}".encode()).hexdigest()
    return copies_of(ledger_path, command.machine, command.id) / f"salts-{name}"
