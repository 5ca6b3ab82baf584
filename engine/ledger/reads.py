"""The half of `Ledger` that writes no record, and so needs no key."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from stateledger.eventstore.blocks import surely_ended
from stateledger.eventstore.records import Event
from stateledger.eventstore.text import StrPath
from stateledger.eventstore.values import check_type

from ..declaration.python_values import Id, Name, as_text
from ..host.waiting import Deadline
from ..model.instance import Instance
from ..store.export import export_ledger
from ..store.snapshot import Snapshot
from ..system import LEDGER, LEDGER_ID
from ..verification import Check, Progress, Report, verify
from ..verification.cap import MAX_MEMORY_MIB, TIMEOUT_S
from ..verification.policy import Pinned
from ..verification.timeline import MAX_SKEW_S
from .signers import Enrolment, list_signers
from .state_watch import StateWatch
from .submitter import Submitter
from .subscriptions import Cursor, Subscription


class LedgerReads:
    def __init__(self, submitter: Submitter) -> None:
        self._submitter = submitter
        self.path: Path = submitter.path
        """The ledger's directory."""

    @property
    def origin(self) -> str:
        return str(self.get(LEDGER, LEDGER_ID).context["origin"])

    @property
    def key(self) -> str:
        """The verifier key of the key that signs now."""
        return str(self.get(LEDGER, LEDGER_ID).context["key"])

    def signers(self) -> list[Enrolment]:
        """Every key that was ever enrolled, by name."""
        return list_signers(self._submitter)

    def subscribe(
        self,
        *,
        after: int = -1,
        machine: Name | None = None,
        consumer: str | None = None,
        timeout_s: float | None = None,
    ) -> Subscription:
        """Each event past `after`, then each new one, until none has come for `timeout_s`.

        A named consumer goes on from where it was; `after` is where it first begins.
        """
        return Subscription(Cursor(self._submitter, after, as_text(machine), consumer, timeout_s))

    def wait(
        self,
        machine: Name,
        id: Id,
        states: Name | Iterable[Name],
        *,
        timeout_s: float | None = None,
    ) -> Instance:
        """The instance, as soon as it is in one of `states`. Raises `TimeoutError`."""
        deadline = Deadline(timeout_s)
        return StateWatch(self._submitter, machine, id, states).wait(deadline)

    def get(self, machine: Name, id: Id, *, at: int | None = None) -> Instance:
        """The instance now, or as it was just after record `at`."""
        return self._submitter.get(as_text(machine), as_text(id), at=at)

    def find(self, machine: Name, id: Id) -> Instance | None:
        """Like `get`, but None if there is no such instance."""
        return self._submitter.find(as_text(machine), as_text(id))

    def history(
        self, machine: Name, id: Id, *, after: int = -1, limit: int | None = None
    ) -> list[Event]:
        """An instance's committed events with a `seq` past `after`, oldest first."""
        with self._submitter.read() as reader:
            return Snapshot(reader.signed()).history(machine, id, after=after, limit=limit)

    def instances(
        self,
        machine: Name,
        *,
        state: Name | None = None,
        after: "Id | None" = None,
        limit: int | None = None,
    ) -> list[Instance]:
        """Committed instances, by id. For the next page, give the last id as `after`."""
        with self._submitter.read() as reader:
            return Snapshot(reader).instances(machine, state=state, after=after, limit=limit)

    def content(self, seq: int, field: str) -> bytes:
        """What a private field of record `seq` held."""
        with self._submitter.read() as reader:
            return reader.content(seq, field)

    @surely_ended
    def snapshot(self) -> Iterator[Snapshot]:
        """For several reads of one moment, and for the reads that `Ledger` does not repeat."""
        with self._submitter.read() as reader:
            yield Snapshot(reader)

    def checkpoint(self) -> str:
        """The signed head. Kept elsewhere, it exposes any later rewrite of what it covers."""
        with self._submitter.read() as reader:
            return reader.checkpoint()

    def verify(
        self,
        *,
        trust: str | None = None,
        since: str | None = None,
        rules: Iterable[Pinned] | None = None,
        witnesses: Iterable[str] = (),
        quorum: int | None = None,
        max_unwitnessed: int | None = None,
        max_age_s: float | None = None,
        max_skew_s: float = MAX_SKEW_S,
        signers: StrPath | None = None,
        checks: Sequence[Check] = (),
        progress: Progress | None = None,
        timeout_s: float | None = TIMEOUT_S,
        max_memory_mib: int | None = MAX_MEMORY_MIB,
        fast_path: bool = True,
    ) -> Report:
        """Replay the ledger from genesis. See `stateledger.engine.verify`."""
        why_behind = self._submitter.why_behind()
        report = verify(
            self.path,
            trust=trust,
            since=since,
            rules=rules,
            witnesses=witnesses,
            quorum=quorum,
            max_unwitnessed=max_unwitnessed,
            max_age_s=max_age_s,
            max_skew_s=max_skew_s,
            signers=signers,
            checks=checks,
            progress=progress,
            timeout_s=timeout_s,
            max_memory_mib=max_memory_mib,
            fast_path=fast_path,
        )
        report.not_checked += why_behind
        return report

    def export(self, path: StrPath, *, content: bool = False) -> int:
        """Write the log as plain files, with private content only on request. Returns its size."""
        check_type(content, bool, "content")
        self.checkpoint()  # A replica catches up.
        return export_ledger(self.path, Path(path), with_content=content, with_key=False)
