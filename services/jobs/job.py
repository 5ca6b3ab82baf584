"""One recorded job, and what this host keeps for it."""

import json
import subprocess
import sys
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from stateledger.engine import Instance, Ledger, Refused
from stateledger.engine.host.local_files import Lock, copies_of, known_host, local_file
from stateledger.engine.ledger.ledger import submitter_of
from stateledger.machines.job import ANSWERED, FAILED

from ..owners import Owner
from .detached import hand_over
from .expiry import Expiries
from .provider import Observation, Provider, Request
from .registry import make_provider
from .results import Results, remove

JOB = "job"


class Job:
    def __init__(self, ledger: Ledger, instance: Instance) -> None:
        self.ledger = ledger
        self.instance = instance
        self.id = instance.id
        self.home = copies_of(ledger.path, JOB, self.id)
        self.results = Results(self.home)
        self.lock = Lock(local_file(ledger.path, "job-locks", self.id))
        """Held by whoever is at work on the job, usually its supervisor."""

    @property
    def state(self) -> str:
        return self.instance.state

    def __getitem__(self, field: str) -> Any:
        return self.instance.context[field]

    @property
    def owner(self) -> Owner | None:
        owner = self.instance.context.get("owner")
        return (owner["machine"], owner["id"]) if owner else None

    def refresh(self) -> None:
        self.instance = self.ledger.get(JOB, self.id)

    def fire(self, trigger: str, **data: Any) -> None:
        """Refused as `conflict` if the job has moved since it was read. None is left out."""
        given = {name: value for name, value in data.items() if value is not None}
        revision = self.instance.revision
        self.instance = self.ledger.fire(JOB, self.id, trigger, given, expected_revision=revision)

    def now_us(self) -> int:
        return submitter_of(self.ledger).now()

    @property
    def is_here(self) -> bool:
        """Another host's locks and processes can't be seen, so nothing is concluded of its jobs."""
        return bool(self["host"] == known_host(self.ledger.path))

    @cached_property
    def settings(self) -> dict[str, Any]:
        return dict(json.loads(self.ledger.content(self["prompt_seq"], "settings")))

    @cached_property
    def provider(self) -> Provider:
        return make_provider(self.settings["provider"])

    @cached_property
    def request(self) -> Request:
        return Request(
            id=self.id,
            directory=self.home / "work",
            working_directory=Path(self.settings["directory"]),
            workspace=self["workspace"],
            conversation=self["conversation"],
            prompt=self.prompt,
            history=self._history,
            conversation_directory=conversation_directory(self.ledger, self["conversation"]),
        )

    def prompt(self) -> bytes:
        return self.ledger.content(self["prompt_seq"], "prompt")

    def observe(self) -> Observation:
        provider, request = self.provider, self.request
        try:
            return provider.observe(request)
        except Exception as error:
            return Observation("unknown", raised(error))

    def keep_files(self) -> int:
        """From now, for as long as the job asked. Gives the time at which they expire."""
        expires_us: int = self.now_us() + self["keep_ms"] * 1000
        Expiries(self.ledger.path).set(self.id, expires_us)
        return expires_us

    def clean_up(self) -> bool:
        """Whether the provider is known to hold nothing more for the job."""
        work = self.home / "work"
        if work.exists():
            try:
                if self.state == "abandoned":
                    self.provider.cancel(self.request)
                self.provider.release(self.request)
                remove(self.home if self.state == "abandoned" else work)
            except Exception:
                return False
        return True

    def supervise(self, *, may_send: bool, timeout_s: float = 0) -> bool:
        """Start a supervisor, unless the job has one."""
        order = json.dumps([str(self.ledger.path), self.id, self.ledger.actor, may_send])
        command = [sys.executable, "-P", "-m", f"{__package__}.supervisor", order]
        nowhere = subprocess.DEVNULL
        with self.lock:
            if is_free := self.lock.acquire(timeout_s):
                hand_over(self.lock, command, stdin=nowhere, stdout=nowhere, stderr=nowhere)
            return is_free

    def _history(self) -> list[tuple[bytes, bytes]]:
        turns, id = [], self["previous"]
        while id is not None:
            earlier = Job(self.ledger, self.ledger.get(JOB, id))
            with suppress(Refused):
                answer = self.ledger.content(earlier["answer_seq"], "answer")
                turns.append((earlier.prompt(), answer))
            id = earlier["previous"]
        return turns[::-1]


def conversation_directory(ledger: Ledger, id: str) -> Path:
    return copies_of(ledger.path, "conversation", id)


def sweep(ledger: Ledger) -> None:
    """Remove expired files, but never those of a job whose answer is not yet in the ledger."""

    def remove_files(id: str) -> bool:
        with suppress(Refused):
            job = Job(ledger, ledger.get(JOB, id))
            if job.state in ANSWERED + FAILED and not job.lock.is_held():
                job.clean_up()
                remove(job.home)
                return True
        return False

    Expiries(ledger.path).sweep(submitter_of(ledger).now(), remove_files)


def raised(error: BaseException) -> str:
    """For the record. Never the exception's text, which may hold a secret."""
    reason = error.strerror if isinstance(error, OSError) else getattr(error, "code", None)
    return f"raised {type(error).__name__}" + (f": {reason}" if isinstance(reason, str) else "")
