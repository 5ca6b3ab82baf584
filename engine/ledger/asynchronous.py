"""`AsyncLedger`: a `Ledger` whose work is done off the event loop, in shared commits."""

import asyncio
from collections.abc import AsyncIterator, Callable, Coroutine, Generator, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, asynccontextmanager, suppress
from contextvars import copy_context
from functools import partial, wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, Self, TypeVar
from weakref import WeakSet

from stateledger.eventstore.errors import Refused

from ..backends.group_commit import Waiting
from ..declaration.callables import check_callable
from ..declaration.python_values import Id, Name, Payload, as_text
from ..host.forks import renew_after_fork
from ..host.waiting import Deadline
from ..model.command import CallerRole, CommandKind
from ..model.copies import detached
from ..model.definition import CREATE
from ..model.instance import Instance
from ..store.port import Outcome, Request, handle_closed
from ..store.snapshot import Snapshot
from . import arguments
from .arguments import Arguments
from .async_batch import AsyncBatchBlock, Lanes
from .async_subscription import AsyncSubscription
from .bridge import Bridge
from .commit_watcher import CommitWatcher
from .effects import Effects
from .ledger import Ledger, submitter_of
from .once import Call, ExceptionTypes
from .preloading import preload
from .signing import SignWith, run_signed
from .state_watch import StateWatch
from .submitter import log_refusal
from .subscriptions import Cursor

if TYPE_CHECKING:
    from .instruments import Span, Telemetry

P = ParamSpec("P")
T = TypeVar("T")

# Threads are made as needed. Each plain action that is running takes one.
_MOST_THREADS = 4096

_Pending = tuple[Request, "asyncio.Future[Outcome]"]


def _off_loop(
    method: Callable[Concatenate[Ledger, P], T],
) -> Callable[Concatenate["AsyncLedger", P], Coroutine[Any, Any, T]]:
    @wraps(method)
    async def call(self: "AsyncLedger", /, *args: P.args, **kwargs: P.kwargs) -> T:
        return await self._in_thread(partial(method, self._ledger, *args, **kwargs))

    return call


def _opener(make: Callable[P, Ledger]) -> "staticmethod[P, _Opening]":
    @wraps(make)
    def begin(*args: P.args, **kwargs: P.kwargs) -> "_Opening":
        return _Opening(partial(make, *args, **kwargs))

    return staticmethod(begin)


class AsyncLedger:
    """The methods of `Ledger`, awaited. `create` and `open` suit both `await` and `async with`.

    Commands that wait at the same time share a commit, and one's refusal spoils no other.
    A command whose caller is cancelled is wholly done or not done.
    """

    def __init__(self, ledger: Ledger, key: str, origin: str) -> None:
        self._submitter = submitter_of(ledger)
        self._queue = self._submitter.share_commits()
        self._effects = Effects(self._submitter)
        self._ledger = ledger
        self._renew()
        renew_after_fork(self._renew)
        self.path: Path = ledger.path
        """The ledger's directory."""
        self.actor: str = ledger.actor
        """Who acts, where a call names nobody."""
        self.origin = origin
        self.key = key
        """The verifier key, as of opening or of this handle's last rotation."""

    def _renew(self) -> None:
        """What belongs to one process. A forked child has none of the threads or the tasks."""
        self._threads = ThreadPoolExecutor(_MOST_THREADS, "stateledger")
        # Apart, so that actions that read the ledger never wait for each other's threads.
        self._action_threads = ThreadPoolExecutor(_MOST_THREADS, "stateledger-action")
        self._bridges: WeakSet[Bridge] = WeakSet()
        self._lanes: Lanes = {}
        self._waiting: list[_Pending] = []
        self._commits = CommitWatcher(self._submitter, self._threads)
        self._closing: asyncio.Future[None] | None = None

    create = _opener(Ledger.create)
    open = _opener(Ledger.open)

    declare = _off_loop(Ledger.declare)
    get = _off_loop(Ledger.get)
    find = _off_loop(Ledger.find)
    history = _off_loop(Ledger.history)
    instances = _off_loop(Ledger.instances)
    content = _off_loop(Ledger.content)
    checkpoint = _off_loop(Ledger.checkpoint)
    verify = _off_loop(Ledger.verify)
    export = _off_loop(Ledger.export)
    erase = _off_loop(Ledger.erase)
    resolve = _off_loop(Ledger.resolve)
    close_effect = _off_loop(Ledger.close_effect)
    tick = _off_loop(Ledger.tick)
    migrate = _off_loop(Ledger.migrate)
    retire = _off_loop(Ledger.retire)
    statement = _off_loop(Ledger.statement)
    add_signer = _off_loop(Ledger.add_signer)
    revoke_signer = _off_loop(Ledger.revoke_signer)
    signers = _off_loop(Ledger.signers)

    @property
    def role(self) -> CallerRole:
        """The most that this handle may act as now."""
        return self._ledger.role

    async def close(self) -> None:
        """Waits for the commands and actions that are under way."""
        if self._closing is None:
            self._flush()
            self._commits.close()
            self._closing = asyncio.create_task(self._close())
        await asyncio.shield(self._closing)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    async def start(
        self,
        machine: Name,
        id: Id,
        data: Payload = None,
        *,
        version: int | None = None,
        idempotency_key: "Id | None" = None,
        actor: str | None = None,
        role: CallerRole | None = None,
        sign_with: SignWith | None = None,
        signature: str | bytes | None = None,
    ) -> Instance:
        """As `Ledger.start`."""
        return await self._run(
            "start",
            machine,
            id,
            CREATE,
            data,
            actor=actor,
            role=role,
            version=version,
            idempotency_key=idempotency_key,
            sign_with=sign_with,
            signature=signature,
        )

    async def fire(
        self,
        machine: Name,
        id: Id,
        trigger: Name,
        data: Payload = None,
        *,
        expected_revision: int | None = None,
        idempotency_key: "Id | None" = None,
        actor: str | None = None,
        role: CallerRole | None = None,
        sign_with: SignWith | None = None,
        signature: str | bytes | None = None,
    ) -> Instance:
        """As `Ledger.fire`."""
        return await self._run(
            "fire",
            machine,
            id,
            trigger,
            data,
            actor=actor,
            role=role,
            expected_revision=expected_revision,
            idempotency_key=idempotency_key,
            sign_with=sign_with,
            signature=signature,
        )

    def batch(self) -> AsyncBatchBlock:
        """Holds this task's commands alone: a task that it starts commits by itself."""
        return AsyncBatchBlock(self._submitter, self._lanes)

    @asynccontextmanager
    async def snapshot(self) -> AsyncIterator[Snapshot]:
        """The snapshot's own methods are plain calls, which read mapped memory."""

        def begin() -> tuple[AbstractContextManager[Snapshot], Snapshot]:
            # If the task is cancelled meanwhile, nothing keeps the block, and dropping it ends it.
            block = self._ledger.snapshot()
            return block, block.__enter__()

        block, snapshot = await self._in_thread(begin)
        try:
            yield snapshot
        finally:
            await asyncio.shield(asyncio.to_thread(block.__exit__, None, None, None))

    async def rotate_key(self) -> str:
        """As `Ledger.rotate_key`."""
        self.key = await self._in_thread(self._ledger.rotate_key)
        return self.key

    async def once(
        self,
        key: Id,
        action: Callable[[*Arguments], Any],
        *args: *Arguments,
        reconcile: Callable[[*Arguments], Any] | None = None,
        settle_s: float = 0,
        nothing_happened: ExceptionTypes = (),
        timeout_s: float | None = 60,
    ) -> Any:
        """As `Ledger.once`. An async function runs on this loop, and any other on a thread.

        Cancelling the caller cancels an async function, which leaves the effect uncertain.
        """
        check_callable(action, "action", may_be_async=True)
        if reconcile is not None:
            check_callable(reconcile, "reconcile", may_be_async=True)
        if self._closing is not None:
            raise handle_closed()
        if asyncio.current_task() in self._lanes:
            await self._in_thread(partial(self._submitter.refuse_in_batch, "once"))
        call = Call(
            key=as_text(key),
            action=action,
            args=args,
            reconcile=reconcile,
            settle_s=settle_s,
            nothing_happened=nothing_happened,
            deadline=Deadline(timeout_s),
        )
        once = self._effects.prepare(call)
        self._bridges.add(bridge := Bridge(once.steps(), once.lock, self._action_threads))
        return await bridge.run(call.deadline)

    @asynccontextmanager
    async def run_timers(self) -> AsyncIterator[None]:
        """Fire timers in the background until the block ends."""
        runner = self._ledger.run_timers()
        try:
            yield
        finally:
            await asyncio.shield(asyncio.to_thread(runner.stop))

    def subscribe(
        self,
        *,
        after: int = -1,
        machine: Name | None = None,
        consumer: str | None = None,
        timeout_s: float | None = None,
    ) -> AsyncSubscription:
        """As `Ledger.subscribe`, for `async for` and `async with`."""
        make = partial(Cursor, self._submitter, after, as_text(machine), consumer, timeout_s)
        return AsyncSubscription(make, self._in_thread, self._commits)

    async def wait(
        self,
        machine: Name,
        id: Id,
        states: Name | Iterable[Name],
        *,
        timeout_s: float | None = None,
    ) -> Instance:
        """As `Ledger.wait`."""
        deadline = Deadline(timeout_s)
        watch = await self._in_thread(partial(StateWatch, self._submitter, machine, id, states))
        while (found := await self._in_thread(watch.poll)) is None:
            if not deadline.left_s:
                raise watch.missed(deadline)
            await self._commits.past(watch.size, deadline, (as_text(machine), as_text(id)))
        return found

    async def _in_thread(self, work: Callable[[], T]) -> T:
        if self._closing is not None:
            raise handle_closed()
        loop = asyncio.get_running_loop()
        if lane := self._lanes.get(asyncio.current_task()):
            telemetry = self._submitter.telemetry
            return await loop.run_in_executor(lane, telemetry.carried(work) if telemetry else work)
        return await loop.run_in_executor(self._threads, copy_context().run, work)

    async def _run(
        self,
        op: CommandKind,
        machine: Name,
        id: Id,
        trigger: Name,
        data: Payload,
        *,
        sign_with: SignWith | None,
        signature: str | bytes | None,
        **options: Any,
    ) -> Instance:
        make = partial(self._submitter.command, op, machine, id, trigger, data, **options)
        if sign_with is not None or signature is not None:
            return await self._in_thread(
                lambda: run_signed(self._submitter, make(), sign_with, signature)
            )
        if asyncio.current_task() in self._lanes or arguments.needs_staging(data):
            return await self._in_thread(lambda: self._submitter.run(make()))
        request, loop = Request([make()]), asyncio.get_running_loop()
        future: asyncio.Future[Outcome] = loop.create_future()
        if not self._waiting:
            self._submitter.look_for_telemetry()
            loop.call_soon(self._flush)
        if (telemetry := self._submitter.telemetry) is not None:
            future.add_done_callback(partial(_end_spans, telemetry, telemetry.begin(request)))
        self._waiting.append((request, future))
        if isinstance(outcome := await future, Refused):
            log_refusal(outcome)
            raise outcome
        return detached(outcome[0])

    def _flush(self) -> None:
        """Hand over the commands of one turn of the loop, to be answered in one turn too."""
        waiting, self._waiting = [each for each in self._waiting if not each[1].done()], []
        loop = asyncio.get_running_loop()

        def deliver(outcomes: list[Outcome] | BaseException) -> None:
            with suppress(RuntimeError):  # The loop has closed.
                loop.call_soon_threadsafe(_answer, waiting, outcomes)

        if waiting:
            self._queue.enqueue(Waiting([request for request, _ in waiting], deliver))

    async def _close(self) -> None:
        ends = [asyncio.wrap_future(bridge.ended) for bridge in self._bridges]
        await asyncio.gather(*ends, return_exceptions=True)
        for close in (self._action_threads.shutdown, self._threads.shutdown, self._ledger.close):
            await asyncio.to_thread(close)


def _end_spans(
    telemetry: "Telemetry", spans: "list[Span]", answered: "asyncio.Future[Outcome]"
) -> None:
    error = asyncio.CancelledError() if answered.cancelled() else answered.exception()
    telemetry.end(spans, error or answered.result())


def _answer(waiting: Sequence[_Pending], outcomes: list[Outcome] | BaseException) -> None:
    for index, (_, future) in enumerate(waiting):
        if future.done():
            continue
        if isinstance(outcomes, BaseException):
            future.set_exception(outcomes)
        else:
            future.set_result(outcomes[index])


class _Opening:
    def __init__(self, make: Callable[[], Ledger]) -> None:
        self._make = make

    def __await__(self) -> Generator[Any, None, AsyncLedger]:
        return self.__aenter__().__await__()

    async def __aenter__(self) -> AsyncLedger:
        opening = asyncio.get_running_loop().run_in_executor(None, self._open)
        try:
            self._opened = AsyncLedger(*await asyncio.shield(opening))
        except asyncio.CancelledError:
            opening.add_done_callback(_close_unwanted)
            raise
        return self._opened

    async def __aexit__(self, *exception: object) -> None:
        await self._opened.close()

    def _open(self) -> tuple[Ledger, str, str]:
        preload()
        ledger = self._make()
        return ledger, ledger.key, ledger.origin


def _close_unwanted(opening: "asyncio.Future[tuple[Ledger, str, str]]") -> None:
    if opening.exception() is None:
        opening.result()[0].close()
