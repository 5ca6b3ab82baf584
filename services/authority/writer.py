"""The service's own backend: it extends no head but the last that it made."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, TypeVar

from stateledger.engine.backends.committer import Commit, Committer, KeyHolder, LocalTransactions
from stateledger.engine.decision.refusals import name_of
from stateledger.engine.decision.step import Step
from stateledger.engine.directory.opening import open_checked
from stateledger.engine.host.clock import LedgerTime, system_clock
from stateledger.engine.host.replica_marks import BEHIND_FILE, is_replica
from stateledger.engine.model.copies import detached
from stateledger.engine.model.instance import Instance
from stateledger.engine.store.port import Outcome, Reads, Request
from stateledger.engine.store.reader import Reader
from stateledger.engine.system.acts import ERASE, erased_by
from stateledger.eventstore.blocks import surely_ended
from stateledger.eventstore.commitments import Reference
from stateledger.eventstore.content import Content, ContentStore
from stateledger.eventstore.errors import Error, Unavailable, damaged
from stateledger.eventstore.log import CHECKPOINT_KEY, HEAD, note_in

from .memory import Memory, MemoryState
from .memory_reader import MemoryReader

if TYPE_CHECKING:
    from stateledger.engine.backends.postgres.replica import Replica

T = TypeVar("T")


class Writer:
    """Its first commit replays the ledger, under the write lock, so that nothing slips between."""

    def __init__(self, path: Path, keys: KeyHolder) -> None:
        self.environment = environment = open_checked(path, readonly=False)
        self._contents = ContentStore(environment.path)
        self._time = LedgerTime(system_clock, None)
        self._lock = threading.RLock()
        self._replica: Replica | None = None
        self._behind_file = environment.path / BEHIND_FILE
        self._is_behind = self._behind_file.exists()
        if is_replica(environment.path):
            from stateledger.engine.backends.postgres import replica

            self._replica = replica.Replica(environment)
        self._state = MemoryState(self._contents, is_shared=self._replica is not None)
        self._committer = Committer(
            environment,
            self._time,
            state=self._state,
            keys=keys,
            transactions=self._replica or LocalTransactions(environment),
        )

    @property
    def memory(self) -> Memory:
        return self._state.memory

    def submit(self, requests: Sequence[Request]) -> list[Outcome]:
        for request in requests:
            if request.is_own_act and request.commands[0].trigger == ERASE:
                request.check = self._check_erasure
        return self._in_turn(partial(self._committer.submit, requests))

    def commit(self, fill: Callable[[Commit], T]) -> T:
        return self._in_turn(partial(self._committer.commit, fill))

    def catch_up(self) -> None:
        """One try, if its replica may lack its last commit."""
        if self._is_behind:
            with suppress(Error):
                self.commit(lambda commit: None)

    def find(self, machine: str, id: str) -> Instance | None:
        found = self.memory.find(machine, id)
        return found and detached(found)

    @surely_ended
    def read(self) -> Iterator[Reader]:
        with self.environment.read() as tables:
            yield MemoryReader(tables, self._contents, self.environment, self.memory)

    def caught_up(self) -> Reads:
        return self

    def head(self) -> bytes | None:
        return self.memory.head.note

    def stage(self, stream: IO[Any], path: str) -> Content:
        self.environment.check_in_place()
        return self._contents.stage(stream, path)

    def fetch(self, seq: int, commitment: str, offset: int) -> bytes:
        """A chunk of a piece's salt and content. The client checks the whole."""
        is_name = seq >= 0 and len(commitment) == 64 and not commitment.strip("0123456789abcdef")
        entry = self.memory.entry(Reference(seq, commitment, 0)) if is_name else None
        if entry is None or entry.erased or offset < 0:
            return b""
        reference = Reference(seq, commitment, entry.size)
        return next(self._contents.stored(reference, entry, offset), b"")

    def now(self) -> int:
        return self._time.now(self.memory.head.last_us)

    def close(self) -> None:
        """An operation's handle does not own the service's backend."""

    def release(self) -> None:
        if self._replica is not None:
            self._replica.close()
        self.environment.release()

    def _in_turn(self, commit: Callable[[], T]) -> T:
        """One thread at a time, as memory follows a commit only after LMDB's lock is let go."""
        with self._lock:
            try:
                result = commit()
            except Unavailable as error:
                if error.code == "outcome_unknown":
                    self._say_behind(True)
                elif error.code == "no_ledger":
                    # The caller has a ledger open, but not the one that this service extends.
                    problem = "the ledger was changed: its file was replaced or moved"
                    refusal = "the authority service extends no other head"
                    raise Unavailable("bad_head", f"{problem}; {refusal}") from None
                raise
            if self._replica is not None:
                self._say_behind(note_in(self.environment.get(HEAD, CHECKPOINT_KEY)) != self.head())
            return result

    def _say_behind(self, is_behind: bool) -> None:
        """Readers on this host ask no database, so they must be told when to wait."""
        if is_behind != self._is_behind:
            self._is_behind = is_behind
            with suppress(OSError):
                if is_behind:
                    self._behind_file.touch()
                else:
                    self._behind_file.unlink()

    def _check_erasure(self, steps: list[Step]) -> None:
        """The caller listed the content from the caches. It must be all, and nothing else."""
        listed: dict[tuple[str, str], list[Reference]] = {}
        for event in (step.event for step in steps):
            listed.setdefault((event.data["machine"], event.data["id"]), []).extend(
                erased_by(event)
            )
        erased: set[Reference] = set()
        for owner, pieces in listed.items():
            # A piece that was handed on is listed once, for the first instance that has it.
            if sorted(pieces) != sorted(self.memory.content_of(*owner) - erased):
                raise damaged(f"the erasure does not list the content that {name_of(*owner)} has")
            erased.update(pieces)
