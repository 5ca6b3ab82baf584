"""Ctrl-C at each moment at which Python can deliver it to the handle's own code."""

import asyncio
import concurrent.futures
import contextlib
import io
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest

import interrupting
from polling import until
from stateledger.engine import AsyncLedger, Machine, Refused, Uncertain, Worker
from stateledger.engine.host.local_files import Lock, local_file
from stateledger.engine.ledger import batch
from stateledger.engine.ledger.effects import Effects
from stateledger.engine.ledger.ledger import submitter_of
from stateledger.engine.work.calls import Calls
from stateledger.eventstore import blocks, shared_file
from support import size

ENGINE = Path(batch.__file__).parent.parent
HANDLE = (
    blocks.__file__,
    *(
        str(ENGINE / each)
        for each in ("ledger", "host", "store/draft", "backends/authority/client")
    ),
)


def each_moment(files=HANDLE):
    return interrupting.each_moment(files)


def committed(ledger, id):
    with ledger.snapshot() as snapshot:
        return snapshot.get("counter", id).context["n"]


@pytest.fixture
def counters(ledger):
    for id in ("work", "after"):
        ledger.start("counter", id)
    return ledger


# A generator that is closed starts again for a moment, and no signal can be raised from there.
pytestmark = pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")


@pytest.mark.every_backend
def test_no_command_joins_an_abandoned_batch(counters):
    for interrupt in each_moment():
        with interrupt.armed(), counters.batch():
            counters.fire("counter", "work", "add")
            with counters.batch():
                counters.fire("counter", "work", "add")
        answer = counters.fire("counter", "after", "add")
        assert (answer.id, answer.context["n"]) == ("after", committed(counters, "after"))
        assert committed(counters, "work") % 2 == 0
    assert counters.verify().ok


def test_a_batch_that_carries_on_holds_no_half_of_a_command_or_of_a_part(counters):
    add = {"fire": "counter.add", "id": "'work'"}
    counters.declare(Machine(name="pair", states=["s"], initial="s", create={"then": [add, add]}))
    for number, interrupt in enumerate(each_moment()):
        with counters.batch():
            with interrupt.armed():
                counters.start("pair", f"{number}")
                with counters.batch():
                    counters.fire("counter", "work", "add")
                    counters.fire("counter", "work", "add")
            counters.fire("counter", "after", "add")
        assert committed(counters, "work") % 2 == 0
        assert committed(counters, "after") == number + 1
    assert counters.verify().ok


def test_no_command_joins_an_abandoned_async_batch(counters):
    async def main():
        async with AsyncLedger.open(counters.path) as ledger:
            for interrupt in each_moment(str(ENGINE / "ledger" / "async_batch")):
                try:
                    with interrupt.armed():
                        async with ledger.batch():
                            await ledger.fire("counter", "work", "add")
                            async with ledger.batch():
                                await ledger.fire("counter", "work", "add")
                except Refused as refused:
                    # The batch before was interrupted as it went out, and has landed since.
                    assert refused.code == "conflict"
                answer = await ledger.fire("counter", "after", "add")
                assert answer.context["n"] == committed(counters, "after")
                assert committed(counters, "work") % 2 == 0

    asyncio.run(main())


def test_a_batch_runs_no_finalizer_in_which_python_would_swallow_an_interrupt(counters):
    files = set()
    sys.setprofile(lambda frame, *_: files.add(Path(frame.f_code.co_filename).name))
    try:
        with counters.batch():
            counters.fire("counter", "work", "add")
    finally:
        sys.setprofile(None)
    assert "batch.py" in files
    assert not files & {"weakref.py", "_weakrefset.py"}


def test_a_batch_may_be_a_decorator_or_on_an_exit_stack(counters):
    @counters.batch()
    def add_twice():
        counters.fire("counter", "work", "add")
        counters.fire("counter", "work", "add")
        return committed(counters, "work")

    assert (add_twice(), add_twice()) == (0, 2)
    with ExitStack() as stack:
        stack.enter_context(block := counters.batch())
        assert hasattr(block, "__exit__")
        assert add_twice() == committed(counters, "work") == 4
    assert committed(counters, "work") == 6


@pytest.mark.every_backend
def test_once_leaves_no_lock_and_never_calls_twice(ledger):
    ledger.once("first", int)
    effects = Effects(submitter_of(ledger))
    modules = ("ledger/effect", "ledger/once", "ledger/steps", "host/local_files")
    files = tuple(str(ENGINE / each) for each in modules)
    for number, interrupt in enumerate(each_moment(files)):
        calls = []
        with interrupt.armed():
            ledger.once(f"{number}", calls.append, 1)
        assert "running" not in [each.status for each in effects.unsettled()]
        with suppress(Uncertain):
            ledger.once(f"{number}", calls.append, 1, timeout_s=0)
        assert len(calls) <= 1


def test_a_consumer_is_free_after_its_block_and_loses_no_event(counters):
    for number, interrupt in enumerate(each_moment()):
        seen, start = [], size(counters) - 3
        with counters.subscribe(consumer=f"{number}", after=start, timeout_s=0) as events:
            with interrupt.armed():
                seen += [next(events).seq]
            seen += [event.seq for event in events]
        assert seen == [start + 1, start + 2]
    for interrupt in each_moment():
        with (
            interrupt.armed(at_once=False),
            counters.subscribe(consumer="me", timeout_s=0) as events,
        ):
            interrupt.begin()
            next(events, None)
        counters.subscribe(consumer="me").close()


@pytest.mark.skipif(not os.path.isdir("/proc/self/fd"), reason="it counts open files")
def test_no_staged_file_outlives_the_interrupt(counters):
    def files():
        names = [each.name for each in (counters.path / "private").rglob("*")]
        return len(os.listdir("/proc/self/fd")), names

    counters.fire("counter", "work", "add", {"secret": io.BytesIO(bytes(70_000))})
    before = files()
    for interrupt in each_moment():
        with suppress(KeyError), interrupt.armed(), counters.batch():
            counters.fire("counter", "work", "add", {"secret": io.BytesIO(bytes(70_000))})
            raise KeyError
        interrupt.caught = None
        assert files() == before


@pytest.mark.every_backend
def test_no_snapshot_stays_open(counters):
    environment = submitter_of(counters).handover.own.local.environment
    for interrupt in each_moment((contextlib.__file__, blocks.__file__)):
        with interrupt.armed(at_once=False):
            interrupt.begin()
            counters.get("counter", "work")
            with counters.snapshot() as snapshot:
                snapshot.get("counter", "work")
            sys.setprofile(None)  # `armed` itself ends in contextlib.
        assert not environment.is_in_transaction()


def test_no_snapshot_stays_open_as_an_error_leaves_its_block(counters):
    environment = submitter_of(counters).handover.own.local.environment
    files = (contextlib.__file__, str(ENGINE), str(Path(blocks.__file__).parent))
    for interrupt in each_moment(files):
        with interrupt.armed(at_once=False):
            with suppress(Refused), counters.snapshot() as snapshot:
                interrupt.begin()
                snapshot.get("counter", "nobody")
            sys.setprofile(None)  # `armed` itself ends in contextlib.
        assert not environment.is_in_transaction()


def test_a_fork_leaves_the_ledger_free_for_other_threads(counters):
    with ThreadPoolExecutor(1) as other:
        for interrupt in each_moment(shared_file.__file__):
            interrupt.begin()
            try:
                if (pid := os.fork()) == 0:
                    os._exit(0)
            finally:
                sys.setprofile(None)
            os.waitpid(pid, 0)
            assert not shared_file._lock._is_owned() and not shared_file._forking_threads
            other.submit(counters.fire, "counter", "after", "add").result()


async def cancel_in(block, is_open, turns=0, gate=contextlib.nullcontext()):  # noqa: B008
    """As `asyncio.run` does on Ctrl-C. Returns the error, whose traceback keeps the frames."""

    async def stay():
        try:
            async with block:
                await asyncio.Event().wait()
        except asyncio.CancelledError as error:
            return error

    task = asyncio.create_task(stay())
    with gate:  # A thread that is done before the task waits for it would let the task enter.
        await asyncio.sleep(0)
    until(is_open)
    for _ in range(turns):
        await asyncio.sleep(0)
    task.cancel()
    return await task


@pytest.mark.parametrize("turns", range(5))
def test_a_cancelled_task_leaves_no_snapshot_open(counters, turns):
    reads = submitter_of(counters).handover.own.local.environment._file._live

    async def main():
        async with AsyncLedger.open(counters.path) as ledger:
            kept = await cancel_in(ledger.snapshot(), lambda: reads, turns)
            await asyncio.to_thread(until, lambda: not reads)
            assert kept.__traceback__

    asyncio.run(main())


def test_a_task_that_is_cancelled_as_it_subscribes_frees_the_consumer_and_may_try_again(counters):
    lock = Lock(local_file(counters.path, "consumers", "me"))

    async def main():
        async with AsyncLedger.open(counters.path) as ledger:
            events = ledger.subscribe(consumer="me", timeout_s=0)
            await cancel_in(events, lambda: events._cursor, gate=events._lock)
            until(lambda: not lock.is_held())
            async with events:
                assert lock.is_held()
                assert [event.seq async for event in events] == [*range(size(counters))]

    asyncio.run(main())


def test_an_async_subscription_that_is_closed_before_its_first_event_gives_none(counters):
    async def main():
        async with AsyncLedger.open(counters.path) as ledger:
            events = ledger.subscribe(consumer="me", timeout_s=0)
            await events.close()
            assert [event async for event in events] == []
            counters.subscribe(consumer="me").close()

    asyncio.run(main())


def await_no_worker(ledger):
    locks = local_file(ledger.path, "workers", "").parent
    until(lambda: not any(Lock(each).is_held() for each in locks.glob("*")))


def test_an_idle_worker_leaves_no_lock(ledger):
    modules = ("work/shift", "work/calls", "work/claimants", "host/local_files")
    for interrupt in each_moment(tuple(str(ENGINE / each) for each in modules)):
        with interrupt.armed():
            Worker(ledger).run(until_idle=True)
        await_no_worker(ledger)


def test_a_worker_leaves_no_lock_as_it_stops_its_event_loop(ledger, monkeypatch):
    states = {"doing": {"do": {"action": "nap"}, "done": "did"}, "did": {"final": True}}
    ledger.declare(Machine(name="nap", states=states))
    close, unbegun = Calls.close, []

    def interrupted_close(calls):
        if unbegun:
            unbegun.pop().begin()
        close(calls)

    monkeypatch.setattr(Calls, "close", interrupted_close)
    files = (str(ENGINE / "work"), concurrent.futures._base.__file__, *asyncio.__path__)
    if sys.version_info < (3, 14):  # Since then, Ctrl-C can wedge the thread pool's own lock.
        files += (concurrent.futures.thread.__file__,)
    for number, interrupt in enumerate(each_moment(files)):
        worker = Worker(ledger)
        worker.action("nap")(lambda attempt: asyncio.sleep(0))
        ledger.start("nap", f"{number}")
        unbegun.append(interrupt)
        with interrupt.armed(at_once=False):
            worker.run(until_idle=True)
        await_no_worker(ledger)
