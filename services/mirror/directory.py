"""A mirror's directory: claiming it, its first copy, and the evidence of a stop."""

import os
import shutil
from collections.abc import Iterator
from contextlib import suppress
from itertools import count
from pathlib import Path

import msgspec

from stateledger.engine import Refused
from stateledger.engine.directory.caches import TABLES
from stateledger.engine.directory.finding import MIRROR_FILE, STOPPED_FILE, is_mirror
from stateledger.engine.directory.opening import open_checked, read_only
from stateledger.eventstore.blocks import surely_ended
from stateledger.eventstore.environment import Environment
from stateledger.eventstore.exports import CONTENT_LEFT_OUT
from stateledger.eventstore.file_locks import sole_user
from stateledger.eventstore.files import (
    cannot_write,
    hide_from_git,
    sync_directory,
    sync_file,
    write_atomically,
)
from stateledger.eventstore.plain_reads import DATA_FILE
from stateledger.eventstore.records import encode

_WORK = "mirroring"
"""Holds the lock, the first copy, and the files that the pass under way has fetched."""


class Place(msgspec.Struct):
    """How far earlier passes have come. To lose it costs only time."""

    cosigned: int = 0
    """How many of the source's cosigned checkpoints were read."""
    last: str = ""
    """The last that was read, by which another source's list is told from that one."""
    signers: tuple[int, str] | None = None
    """How many records were held to a signers file, and a digest of them and of that file."""


class MirrorDirectory:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.stop_file = path / STOPPED_FILE
        self._stage = path / _WORK / "first"
        self._fetched = path / _WORK / "fetched"
        self._environment: Environment | None = None

    @property
    def is_first_copy(self) -> bool:
        return not (self.path / DATA_FILE).exists()

    @property
    def environment(self) -> Environment:
        """The mirror's, or else that of its first copy, which nobody else sees."""
        if self._environment is None:
            if self.is_first_copy:
                shutil.rmtree(self._stage, ignore_errors=True)
                self._stage.mkdir()
                opened = Environment.acquire(self._stage, TABLES, writable=True, create=True)
            else:
                opened = open_checked(self.path, readonly=False)
            self._environment = opened
        if not self._environment.writable:
            raise read_only(self.path, "can't be written by this user")
        return self._environment

    def release(self) -> None:
        """A first copy that is not in place by now is begun again."""
        if self._environment is not None:
            self._environment.release()
            self._environment = None

    def put_in_place(self) -> None:
        self.release()
        hide_from_git(self.path)
        write_atomically(self.path / CONTENT_LEFT_OUT, b"")
        os.replace(self._stage / DATA_FILE, self.path / DATA_FILE)
        sync_directory(self.path)
        shutil.rmtree(self._stage)

    def read_place(self) -> Place:
        with suppress(msgspec.DecodeError, UnicodeDecodeError):
            return msgspec.json.decode((self.path / MIRROR_FILE).read_bytes(), type=Place)
        return Place()

    def change_place(self, **changes: object) -> None:
        old = self.read_place()
        if (new := msgspec.structs.replace(old, **changes)) != old:
            write_atomically(self.path / MIRROR_FILE, encode(new) + b"\n")

    def note_fetched(self, name: str, content: bytes) -> None:
        """A source that is caught out may not show the same files twice."""
        (self._fetched / name).parent.mkdir(parents=True, exist_ok=True)
        (self._fetched / name).write_bytes(content)

    def forget_fetched(self) -> None:
        shutil.rmtree(self._fetched, ignore_errors=True)

    def stop(self, finding: str) -> Path:
        """Keep what was fetched as evidence, and say where."""
        folders = (self.path / "evidence" / str(number) for number in count(1))
        evidence = next(each for each in folders if not each.exists())
        self.note_fetched("finding", f"{finding}\n".encode())
        for each in self._fetched.rglob("*"):
            if each.is_dir():
                sync_directory(each)
            else:
                with open(each, "ab") as file:
                    sync_file(file)
        evidence.parent.mkdir(exist_ok=True)
        os.replace(self._fetched, evidence)
        sync_directory(evidence)
        sync_directory(evidence.parent)
        where = evidence.relative_to(self.path).as_posix()
        write_atomically(self.stop_file, f"{finding} (the evidence is in {where})\n".encode())
        return evidence


@surely_ended
def claimed(path: Path) -> Iterator[MirrorDirectory]:
    """`path` is a mirror, or is empty or absent. It is left so if no copy and no stop comes."""
    existed, directory = path.exists(), MirrorDirectory(path)
    if existed and not is_mirror(path) and (not path.is_dir() or any(path.iterdir())):
        advice = "give --ledger an empty directory"
        raise Refused("not_empty", f"{path} already exists and is not a mirror; {advice}")
    try:
        path.mkdir(parents=True, exist_ok=True)
        if not is_mirror(path):
            (path / MIRROR_FILE).touch()
            sync_directory(path)
            sync_directory(path.absolute().parent)
        (path / _WORK).mkdir(exist_ok=True)
        with sole_user(path / _WORK, f"keeping the mirror in {path}"):
            try:
                directory.forget_fetched()
                yield directory
            finally:
                directory.release()
                _tidy(directory, existed)
    except OSError as error:
        raise cannot_write(path, error) from None


def _tidy(directory: MirrorDirectory, existed: bool) -> None:
    path = directory.path
    for each in (path / _WORK).glob("[!.]*"):
        shutil.rmtree(each)
    if set(os.listdir(path)) == {MIRROR_FILE, _WORK}:
        with suppress(OSError):  # Windows keeps the lock's file while it is open.
            (path / _WORK).rmdir()
            (path / MIRROR_FILE).unlink()
            if not existed:
                path.rmdir()
