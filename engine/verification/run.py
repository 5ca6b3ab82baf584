"""Verify a ledger or an export from genesis, with no private key and no code of its writer's."""

import logging
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from pathlib import Path

from stateledger.eventstore.errors import Invalid, Unavailable
from stateledger.eventstore.keys import to_base64
from stateledger.eventstore.merkle import EMPTY_ROOT
from stateledger.eventstore.records import Event
from stateledger.eventstore.telemetry import log as log_event
from stateledger.eventstore.text import StrPath

from ..acts import erased_by
from ..caches import SNAPSHOT_EVERY
from ..instance import Instance
from ..machine import Machine
from ..system import CATALOG, DECLARATIONS
from .policy import Policy
from .replay import Replay
from .report import Check, Progress, Replayed, Report, reporting
from .subjects import Subject, open_subject

# What only a higher layer can check. `stateledger.services.audit` brings these.
_HIGHER_TOPICS = ("views", "shipped definitions")


def verify(
    path: StrPath,
    *,
    trust: str | None = None,
    since: str | None = None,
    rules: Iterable[Machine] | None = None,
    checks: Sequence[Check] = (),
    progress: Progress | None = None,
) -> Report:
    """Read one snapshot, write nothing, and report the first fault or that there is none.

    `trust` is the verifier key that the ledger must stand under. `since` is the text of an
    earlier checkpoint that it must extend. With `rules`, any other definition fails.
    """
    policy = Policy(trust, since, rules)
    report = Report()
    try:
        with ExitStack() as stack:
            _Verification(open_subject(Path(path), stack), policy, checks, report).run(progress)
    except Invalid as fault:
        _fail(report, fault)
    except Unavailable as error:
        if error.code != "damaged":
            raise
        _fail(report, Invalid("damaged", error.message.partition(". `stateledger")[0]))
    except OSError as error:
        raise Unavailable("storage", f"can't read {error.filename}: {error.strerror}") from None
    log_event(
        logging.INFO, "verified", ok=report.ok, size=report.size, code=report.code, seq=report.seq
    )
    return report


def _fail(report: Report, fault: Invalid) -> None:
    report.ok, report.root, report.checked = False, None, []
    report.seq, report.code, report.details = fault.seq, fault.code, fault.details
    report.error = fault.message if fault.seq is None else f"record {fault.seq}: {fault.message}"
    if fault.seq is not None:
        report.size = fault.seq


class _Verification:
    def __init__(
        self, subject: Subject, policy: Policy, checks: Sequence[Check], report: Report
    ) -> None:
        self.subject = subject
        self.policy = policy
        self.checks = checks
        self.report = report
        self.replay = Replay(subject.checkpoint, subject.caches.nodes if subject.caches else None)

    def run(self, progress: Progress | None) -> None:
        subject, policy, report, replay = self.subject, self.policy, self.report, self.replay
        root_then = self._replay(reporting(subject.records, subject.checkpoint.size, progress))
        report.size = replay.frontier().size
        replay.check_head()
        report.checked += ["the hash chain and the signed head", "every step against its rules"]
        policy.check_trust(report)
        policy.check_since(report, root_then)
        if policy.pinned is not None:
            report.checked.append("that every definition is pinned")
        subject.contents.finish(report, subject.erased_since)
        if subject.caches is not None:
            subject.caches.finish(replay.world)
            report.checked.append("every cache against the replay")
        for check in self.checks:
            check.finish(report)
        given = {check.topic for check in self.checks}
        report.not_checked += (topic for topic in _HIGHER_TOPICS if topic not in given)
        if any(each.status == "not pinned" for each in report.definitions):
            report.not_checked.append("that the rules are the right ones: not pinned (--rules)")
        report.ok, report.root = True, to_base64(subject.checkpoint.root)

    def _replay(self, records: Iterable[bytes]) -> bytes | None:
        """Returns the root at the size of the kept checkpoint."""
        subject, kept = self.subject, self.policy.since
        kept_seq = kept.size - 1 if kept else -2
        root_then = EMPTY_ROOT if kept_seq == -1 else None
        observers: dict[str, list[Callable[..., None]]] = {}
        for step in self.replay.run(records):
            event = step.event
            if event.cause is None:
                command_seq = event.seq
            if step.move.private:
                subject.contents.observe(step, command_seq)
            if event.idempotency_key is not None or not event.revision % SNAPSHOT_EVERY:
                subject.check_history(step)
            if event.seq == kept_seq:
                root_then = self.replay.frontier().root()
            if (wanting := observers.get(event.machine)) is None:
                wanting = observers[event.machine] = self._observers(event.machine)
            if wanting:
                for observe in wanting:
                    observe(event, step.after)
        return root_then

    def _observers(self, machine: str) -> list[Callable[..., None]]:
        own: list[Callable[..., None]] = []
        if machine in DECLARATIONS:
            own.append(self._declared if machine == CATALOG else self._own_act)
        wanting = (
            each for each in self.checks if each.machines is None or machine in each.machines
        )
        return own + [check.observe for check in wanting]

    def _declared(self, event: Event, instance: Instance) -> None:
        replayed = Replayed(event.id, event.data["version"], event.data["digest"], event.seq)
        self.report.definitions.append(replayed)
        if self.policy.pinned is not None:
            if replayed.digest not in self.policy.pinned:
                what = f"{replayed.name} version {replayed.version} (digest {replayed.digest[:12]})"
                raise Invalid("not_pinned", f"it declares {what}, which is not pinned", event.seq)
            replayed.status = "pinned"

    def _own_act(self, event: Event, instance: Instance) -> None:
        self.report.origin = instance.context["origin"]
        if "key" in event.set:
            self.report.keys.append(event.set["key"])
        self.subject.contents.erasure(event)
        if self.subject.caches is not None:
            for reference in erased_by(event):
                self.subject.caches.erasure(reference)
