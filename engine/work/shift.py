"""One run of a worker. A single thread decides, so a turn's outcomes and claims share a commit."""

import asyncio
import math
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import TYPE_CHECKING

from stateledger.eventstore.errors import Refused, Unavailable
from stateledger.eventstore.telemetry import LOGGER

from ..declaration.builtin import is_declared
from ..declaration.do import ACTION
from ..host.local_files import this_host
from ..host.replica_marks import is_replica
from ..host.waiting import OUTAGES, POLL_S, RETRY_S
from ..ledger import action_machine
from ..ledger.arguments import discard_staged
from ..ledger.doorbell import Doorbell
from ..ledger.preloading import preload
from ..ledger.submitter import Submitter
from ..ledger.timers import TimerWatch
from ..model.instance import Instance
from ..store.holding import is_live
from ..store.port import Request
from ..store.reader import Reader
from ..system import CATALOG
from .attempt import Handler
from .backlog import oldest_first
from .calls import Calls
from .claimants import announce, worker_lock
from .claims import Claim
from .docket import Docket, Errand
from .reconciling import Reconciler
from .watching import Watcher

if TYPE_CHECKING:
    from .scheduler import Scheduler

_SWEEP_S = 1.0
_PASSING = (
    *OUTAGES,
    "outcome_unknown",
    "unproven_answer",
    "write_failed",
    "storage",
    "content_changed",
    "authority_crashed",
    "authority_sealed",
    "authority_stopped",
    "authority_unreachable",
)
"""Waiting mends these. Any other failure ends the run."""
_DOUBTFUL = ("database_refused", "service_failed")
"""These may never pass, so they are waited out only for the sake of an outcome."""


class Shift:
    def __init__(
        self,
        submitter: Submitter,
        handlers: Mapping[str, Handler],
        *,
        concurrency: int,
        lease_us: int,
        loop: asyncio.AbstractEventLoop | None = None,
    ) -> None:
        preload()
        self._submitter = submitter
        self._handlers = dict(handlers)
        self._concurrency = concurrency
        # Where there is one host, its locks say more than a lease could.
        self._docket = Docket(
            submitter,
            self._handlers,
            lease_us=lease_us if is_replica(submitter.path) else None,
            begin=self._carry_out,
        )
        self._calls = Calls(loop)
        self._timers = TimerWatch(submitter)
        self._reconciler = Reconciler(submitter, self._handlers, self._calls)
        self._watcher = Watcher(submitter, self._handlers, self._calls)
        self._has_news = False
        self.scheduler: Scheduler | None = None
        self._asking: set[object] = set()
        self._outage: str | None = None
        self._pause_s = POLL_S
        self._doorbell = Doorbell(submitter)
        self._is_stopping = False
        self._is_declared = False
        self._is_live = True
        self._seen: tuple[bytes | None, int] | None = None
        self._sweep_at_s = -math.inf

    def stop(self) -> None:
        self._is_stopping = self._watcher.is_stopping = True
        self._doorbell.ring()

    def run(self, *, until_idle: bool, pass_time: Callable[[int], None] | None = None) -> None:
        """`pass_time` sets a fake clock to the next moment that is waited for."""
        self._submitter.refuse_in_batch("a worker")
        self._submitter.check_in_place()
        self._docket.host = this_host(self._submitter.path)
        lock = worker_lock(self._submitter.path, self._docket.worker)

        def end() -> None:
            self._calls.close()
            lock.release()
            self._doorbell.close()

        try:
            lock.acquire(math.inf)
            announce(lock, self._handlers)
            while not self._is_over(until_idle, pass_time):
                pass
            end()
        except BaseException:
            # A free lock would say that no handler of ours can still act.
            threading.Thread(target=end, name="action-ending", daemon=True).start()
            raise

    @property
    def _is_at_work(self) -> bool:
        return bool(self._docket.claims or self._asking)

    def _is_over(self, until_idle: bool, pass_time: Callable[[int], None] | None) -> bool:
        """Takes one turn, and waits if there was nothing to do."""
        was_at_work = self._is_at_work
        try:
            has_moved = self._turn()
            is_free = not (has_moved or was_at_work or self._is_at_work)
            if is_free and (self._is_stopping or (until_idle and self._is_idle(pass_time))):
                return True
        except Unavailable as error:
            self._sit_out(error)
            return self._is_stopping and not self._is_at_work
        self._outage, self._pause_s = None, POLL_S
        if not has_moved:
            self._doorbell.await_news(self._most_wait_s())
        return False

    def _sit_out(self, error: Unavailable) -> None:
        if not (error.code in _PASSING or (error.code in _DOUBTFUL and self._docket.claims)):
            raise error
        if error.code != self._outage:
            fields = {"event": "worker_held_up", "code": error.code}
            LOGGER.error("the worker will try again: %s", error, extra={"stateledger": fields})
        self._outage, self._seen, self._sweep_at_s = error.code, None, -math.inf
        self._doorbell.sleep(self._pause_s)
        self._pause_s = min(2 * self._pause_s, RETRY_S)

    def _most_wait_s(self) -> float:
        if self._is_at_work:
            return POLL_S  # A lease or a timeout may be short.
        moments = (self._timers.next_us, self._reconciler.next_us)
        now_us = self._submitter.now() if any(moments) else 0
        return min(((at - now_us) / 1e6 for at in moments if at and at > now_us), default=_SWEEP_S)

    def _turn(self) -> bool:
        """Returns whether it submitted or began anything."""
        head, now_us = self._submitter.head(), self._submitter.now()
        errands, has_moved = self._docket.tend(now_us), False
        busy = self._docket.count_busy(now_us) + len(self._asking)
        free = 0 if self._is_stopping else max(self._concurrency - busy, 0)
        is_sweep_due = time.monotonic() >= self._sweep_at_s
        is_due = any(
            at is not None and at <= now_us
            for at in (self._timers.next_us, self._reconciler.next_us)
        )
        if self._is_declared and self._is_live:
            self._watcher.look_if_due(self._announce)
        if self.scheduler and not self._is_stopping and self.scheduler.look(head, now_us):
            has_moved = is_due = True
        if not (errands or is_sweep_due or is_due or self._has_news or self._seen != (head, free)):
            return False
        has_moved |= bool(self._timers.look(self._submitter.read_local))
        self._seen, self._has_news = (head, free), False
        with self._submitter.read_local() as reader:
            if self._has_actions(reader):
                if is_sweep_due:
                    self._reconciler.refresh(reader)
                    errands += self._docket.sweep(reader)
                for action, question in self._reconciler.due(reader, now_us, free * self._is_live):
                    self._begin_asking(partial(self._reconciler.ask, action, question))
                    free, has_moved = free - 1, True
                errands += self._docket.claim(self._runnable(reader), free * self._is_live)
        if is_sweep_due:
            self._sweep_at_s = time.monotonic() + _SWEEP_S
        self._submit(errands)
        return has_moved or bool(errands)

    def _announce(self) -> None:
        self._has_news = True
        self._doorbell.ring()

    def _has_actions(self, reader: Reader) -> bool:
        if not self._is_declared:
            self._is_declared = is_declared(action_machine.MACHINE, reader.find(CATALOG, ACTION))
        self._is_live = is_live(reader)
        return self._is_declared

    def _is_idle(self, pass_time: Callable[[int], None] | None) -> bool:
        """By a fresh look, which also finds whoever has just died."""
        self._submitter.backend.caught_up()
        self._sweep_at_s = -math.inf
        self._has_news = self._is_live and self._watcher.look()
        if self._turn() or self._is_at_work:
            return False
        with self._submitter.read_local() as reader:
            retries, requests = (
                oldest_first(reader, s, self._handlers) for s in ("retrying", "requested")
            )
            # Another worker may have fired the timer since that turn.
            is_runnable = any(self._docket.is_claimable(reader.get(ACTION, id)) for id in requests)
            is_waiting = next(retries, None) is not None or self._reconciler.has_unasked
        moments = [at for at in (self._timers.next_us, self._reconciler.next_us) if at is not None]
        if pass_time and moments and is_waiting and self._is_live and not is_runnable:
            pass_time(min(moments))
            self._doorbell.ring()
        return not (self._is_live and (is_runnable or is_waiting))

    def _submit(self, errands: list[Errand]) -> None:
        if not errands:
            return
        if (telemetry := self._submitter.look_for_telemetry()) is not None:
            for command, _ in errands:
                command.trace = command.trace or telemetry.trace_of(ACTION, command.id)
        try:
            outcomes = self._submitter.submit_each([Request([each.command]) for each in errands])
        finally:
            discard_staged(each.command for each in errands)
        for errand, outcome in zip(errands, outcomes, strict=True):
            errand.then(outcome if isinstance(outcome, Refused) else outcome[0])

    def _runnable(self, reader: Reader) -> Iterator[Instance]:
        yield from self._watcher.ready(reader)
        for id in oldest_first(reader, "requested", self._handlers):
            yield reader.get(ACTION, id)

    def _carry_out(self, claim: Claim) -> None:
        def work() -> None:
            claim.carry_out(self._submitter, self._calls)
            self._doorbell.ring()

        self._calls.begin(work)

    def _begin_asking(self, ask: Callable[[], None]) -> None:
        def work() -> None:
            ask()
            self._asking.remove(ask)
            self._doorbell.ring()

        self._asking.add(ask)
        self._calls.begin(work)
