"""Processes that outlive whoever started them."""

import json
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO, Any, NamedTuple

from stateledger.engine.host.local_files import Lock
from stateledger.engine.host.waiting import Deadline
from stateledger.eventstore.files import private_opener

from . import keeper
from .provider import Answer

_GRACE_S = 3
_MARK = "STATELEDGER_JOB_DIRECTORY"


def hand_over(lock: Lock, command: Sequence[str], **options: Any) -> None:
    """Start a process that inherits a held lock, so that it is never free in between."""
    assert lock.file is not None
    with lock.file as file:
        lock.file = None
        arguments = [*command, str(file.fileno())]
        child = subprocess.Popen(
            arguments, pass_fds=[file.fileno()], start_new_session=True, **options
        )
    threading.Thread(target=child.wait, daemon=True).start()


class Run(NamedTuple):
    is_alive: bool
    has_started: bool
    exit_status: int | None
    failure: str | None
    """Why the command could not be started."""
    output_bytes: int


class Detached:
    """One command under a keeper, known only by the files in its directory."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._lock = Lock(directory / "keeper.lock", keep_file=True)

    def stage(self, command: Sequence[str], cwd: Path) -> None:
        with open(self._directory / "order", "w", opener=private_opener) as file:
            json.dump({"command": command, "cwd": str(cwd)}, file)

    def start(self, input: IO[bytes], environment: Mapping[str, str]) -> None:
        """Its streams are files, so it never waits for a reader, and nobody waits for it."""
        directory = self._directory
        with (
            self._lock,
            open(directory / "stdout", "xb", opener=private_opener) as stdout,
            open(directory / "stderr", "xb", opener=private_opener) as stderr,
        ):
            if not self._lock.acquire(5):
                raise TimeoutError
            hand_over(
                self._lock,
                [sys.executable, "-P", keeper.__file__, str(directory)],
                stdin=input,
                stdout=stdout,
                stderr=stderr,
                env={**environment, _MARK: str(directory)},
            )

    def look(self) -> Run | None:
        """None if the directory was removed: then its lack of files proves nothing."""
        # Liveness first: what is read after a death is all that there will ever be.
        is_kept = self._lock.is_held()
        started, ended = self.read("started"), self.read("ended")
        is_alive = not ended and (is_kept or _is_same(started))
        output_bytes = 0
        with suppress(FileNotFoundError):
            output_bytes = (self._directory / "stdout").stat().st_size
        if not (self._directory / "order").exists():
            return None
        exit_status, failure = ended.get("exit_status"), ended.get("failure")
        # Until its keeper says that it runs, the command may yet fail to be executed.
        is_starting = is_kept and not ended and not (self._directory / "running").exists()
        return Run(is_alive, bool(started) and not is_starting, exit_status, failure, output_bytes)

    def read(self, name: str) -> dict[str, Any]:
        try:
            return dict(json.loads((self._directory / name).read_bytes()))
        except FileNotFoundError:
            return {}

    def answer(self) -> Answer:
        stderr = self._directory / "stderr"
        said = {"stderr": stderr} if stderr.stat().st_size else {}
        return Answer(self._directory / "stdout", said)

    def end(self) -> None:
        """End the command's whole process group: politely, and then not."""
        starting = Deadline(30)
        while self._lock.is_held() and not self.read("started") and starting.pause():
            pass
        started = self.read("started")
        if not (_is_same(started) or (started and self._has_survivors(started["pid"]))):
            return
        grace = Deadline(_GRACE_S)
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(started["pid"], signal.SIGTERM)
            while grace.pause():
                os.killpg(started["pid"], 0)
            os.killpg(started["pid"], signal.SIGKILL)
        with self._lock:
            self._lock.acquire(_GRACE_S)  # Waits for its keeper.

    def _has_survivors(self, group: int) -> bool:
        """With its leader gone, a group is known for ours by its members' environment."""
        mark = os.fsencode(f"{_MARK}={self._directory}")
        for process in Path("/proc").glob("[0-9]*"):
            with suppress(OSError):
                is_member = os.getpgid(int(process.name)) == group
                if is_member and mark in (process / "environ").read_bytes().split(b"\0"):
                    return True
        return False


def _is_same(started: Mapping[str, Any]) -> bool:
    return bool(started) and keeper.birth_of(started["pid"]) == started["birth"]
