"""A worker in this process: its ways to run, timeouts, and what it does when it can't write."""

import asyncio
import io
import shutil
import threading

import pytest

from polling import until
from postgres import Proxy
from stateledger.engine import AsyncLedger, Ledger, Machine, Unavailable, Worker
from stateledger.engine.ledger import doorbell
from stateledger.engine.ledger.ledger import submitter_of
from stateledger.engine.testing import FakeClock
from stateledger.services.backup import resume
from stateledger.services.debugging.forking import fork
from stateledger.services.shared import join
from support import size

on_postgres = pytest.mark.parametrize("backend", ["shared"])


def order(name="order", **do):
    return Machine(
        name=name,
        states={
            "charging": {"do": {"action": "charge", "result": "int"} | do, "done": "paid"},
            "paid": {"final": True},
        },
    )


def start(ledger, machine=None, ids="1"):
    machine = machine or order()
    ledger.declare(machine)
    for id in ids:
        ledger.start(machine.name, id)


def worker_of(ledger, handler, **options):
    worker = Worker(ledger, **options)
    worker.action("charge")(handler)
    return worker


def states(ledger, machine="action"):
    return [each.state for each in ledger.instances(machine)]


class Gate:
    """A handler that waits until it is let go."""

    def __init__(self, result=7):
        self.calls, self.open, self._result = [], threading.Event(), result

    def __call__(self, attempt):
        self.calls.append(attempt)
        self.open.wait(100)
        return self._result


@pytest.mark.every_backend
def test_async_handlers_run_side_by_side(empty):
    start(empty, ids="123")
    together = asyncio.Barrier(3)

    async def charge(attempt):
        return await asyncio.wait_for(together.wait(), 100)

    worker_of(empty, charge).run(until_idle=True)
    assert states(empty, "order") == ["paid"] * 3


@pytest.mark.every_backend
def test_run_async_uses_the_callers_loop_and_finishes_when_cancelled(empty):
    start(empty, ids="12")

    async def main():
        loop, began, may_end = asyncio.get_running_loop(), asyncio.Event(), asyncio.Event()

        async def charge(attempt):
            began.set()
            await may_end.wait()
            return int(asyncio.get_running_loop() is loop)

        async with await AsyncLedger.open(empty.path) as ledger:
            running = asyncio.create_task(worker_of(ledger, charge, concurrency=1).run_async())
            await began.wait()
            running.cancel()
            await asyncio.sleep(0.05)
            assert not running.done()
            may_end.set()
            with pytest.raises(asyncio.CancelledError):
                await running

    asyncio.run(main())
    assert states(empty) == ["succeeded.taken", "requested"]
    assert empty.instances("action")[0].context["result"] == 1


@pytest.mark.every_backend
def test_a_worker_takes_only_its_own_actions_and_fires_timers(empty):
    lapse = {"dest": "over", "due": "0"}
    with worker_of(empty, lambda attempt: 7).running():
        start(empty, order("parcel", action="charge.ship"))
        start(empty, Machine(name="offer", states={"open": {"on": {"lapse": lapse}}, "over": {}}))
        start(empty)
        until(lambda: states(empty, "order") + states(empty, "offer") == ["paid", "over"])
    (waiting,) = empty.instances("action", state="requested")
    assert (waiting.context["name"], waiting.revision) == ("charge.ship", 1)


def test_a_plain_handler_past_its_timeout_frees_its_place_and_its_result_is_still_taken(tmp_path):
    gate = Gate()
    with Ledger.create(tmp_path / "ledger", clock=(clock := FakeClock())) as ledger:
        start(ledger, order(timeout="1m", retry={"attempts": 3}), ids="12")
        with worker_of(ledger, gate, concurrency=1).running():
            until(lambda: gate.calls)
            assert states(ledger) == ["running", "requested"]
            clock.advance(60)
            until(lambda: states(ledger) == ["uncertain", "running"])
            gate.open.set()
        assert (states(ledger, "order"), len(gate.calls)) == (["paid", "paid"], 2)


@pytest.mark.parametrize(("idempotent", "state"), [(False, "uncertain"), (True, "succeeded.taken")])
def test_an_async_handler_is_cancelled_at_its_timeout(tmp_path, idempotent, state):
    cancelled = []

    async def charge(attempt):
        try:
            return 7 if cancelled else await asyncio.Event().wait()
        except asyncio.CancelledError:
            cancelled.append(attempt.number)
            raise

    # The ledger's clock stands still, so a slow machine can't use up the time before the call.
    with Ledger.create(tmp_path / "ledger", clock=FakeClock()) as ledger:
        retry = {"attempts": 2, "backoff": "0s"}
        start(ledger, order(timeout="50ms", idempotent=idempotent, retry=retry))
        worker_of(ledger, charge).run(until_idle=True)
        assert (states(ledger), cancelled) == ([state], [1])


def test_a_cancelled_handler_is_not_tried_again_while_a_thread_of_its_own_may_act(tmp_path):
    calls, bank = [], threading.Event()

    async def charge(attempt):
        calls.append(attempt.number)
        await asyncio.to_thread(bank.wait, 60)

    def reconcile(attempt):
        bank.set()
        return False

    with Ledger.create(tmp_path / "ledger", clock=FakeClock()) as ledger:
        start(ledger, order(timeout="50ms", retry={"attempts": 2, "backoff": "0s"}))
        worker = Worker(ledger)
        worker.action("charge", reconcile=reconcile, settle_s=0)(charge)
        worker.run(until_idle=True)
        assert (calls, states(ledger)[0].partition(".")[0]) == ([1], "failed")


def test_a_held_ledger_starts_nothing(empty, tmp_path):
    start(empty)
    fork(empty, tmp_path / "fork")
    calls = []
    with Ledger.open(tmp_path / "fork") as held:
        worker, before = worker_of(held, lambda attempt: calls.append(attempt) or 7), size(held)
        worker.run(until_idle=True)
        assert (calls, size(held)) == ([], before)
        with worker.running():
            resume(held, reason="the original is gone")
            until(lambda: states(held, "order") == ["paid"])


@pytest.mark.parametrize("code", ["read_only", "no_key"])
def test_a_worker_that_can_never_write_ends_with_the_reason(tmp_path, code):
    path, gate = tmp_path / "ledger", Gate()
    with Ledger.create(path) as ledger:
        start(ledger)
    if code == "no_key":
        (path / "private" / "signing.key").unlink()
    with (
        pytest.raises(Unavailable) as caught,
        Ledger.open(path, readonly=code != "no_key") as ledger,
    ):
        worker_of(ledger, gate).run(until_idle=True)
    assert (caught.value.code, gate.calls) == (code, [])


@pytest.fixture
def proxy(server):
    with Proxy(server) as proxy:
        yield proxy


@pytest.fixture
def distant(empty, proxy, tmp_path, monkeypatch):
    """Another host, which reaches the database through `proxy`."""
    from stateledger.services.shared import join

    monkeypatch.setenv("PROXY_DSN", proxy.dsn)
    join(path := tmp_path / "distant", dsn_env="PROXY_DSN", trust=empty.key)
    shutil.copy(empty.path / "private" / "signing.key", path / "private")
    with Ledger.open(path, lock_timeout_s=0.3) as ledger:
        yield ledger


@on_postgres
def test_an_outcome_waits_out_an_outage_and_so_does_a_stop(empty, distant, proxy, caplog):
    start(empty, order(result={"label": "private"}))
    gate = Gate({"label": io.BytesIO(b"the label")})
    worker = worker_of(distant, gate)
    with worker.running():
        until(lambda: gate.calls)
        proxy.is_down, proxy.fate = True, lambda message: "unsent"
        gate.open.set()
        worker.stop()
        until(lambda: "the worker will try again" in caplog.text)
        assert states(empty) == ["running"]
        proxy.is_down, proxy.fate = False, lambda message: None
    (action,) = empty.instances("action")
    assert (action.state, len(gate.calls)) == ("succeeded.taken", 1)
    assert empty.content(action.context["result_seq"], "private_0") == b"the label"


@on_postgres
@pytest.mark.parametrize("trigger", [b'"claim"', b'"record"'])
@pytest.mark.parametrize("fate", ["unsent", "unanswered"])
def test_a_commit_whose_fate_is_unknown_leads_to_one_call(
    empty, distant, proxy, caplog, trigger, fate
):
    def cut(message):
        proxy.is_down |= trigger in message
        return fate if trigger in message else None

    start(empty, order(result={"label": "private"}))
    (gate := Gate({"label": io.BytesIO(b"the label")})).open.set()
    proxy.fate = cut
    with worker_of(distant, gate).running():
        until(lambda: "the worker will try again" in caplog.text)
        proxy.is_down, proxy.fate = False, lambda message: None
        until(lambda: states(empty) == ["succeeded.taken"])
    (action,) = empty.instances("action")
    assert len(gate.calls) == 1
    assert empty.content(action.context["result_seq"], "private_0") == b"the label"


def check_that_a_commit_ends_an_hours_wait(watched, writer, monkeypatch):
    for name in ("_SHORTEST_S", "_LONGEST_S"):
        monkeypatch.setattr(doorbell, name, 3600)
    submitter_of(watched).head()
    bell = doorbell.Doorbell(submitter_of(watched))
    waiting = threading.Thread(target=bell.await_news, args=[3600], daemon=True)
    waiting.start()
    waiting.join(0.05)
    assert waiting.is_alive()
    writer.declare(order())
    until(lambda: not waiting.is_alive())
    bell.close()


@pytest.mark.parametrize("backend", ["embedded", "authority", "shared"])
def test_a_commit_wakes_a_worker(empty, monkeypatch):
    check_that_a_commit_ends_an_hours_wait(empty, empty, monkeypatch)


@on_postgres
def test_another_hosts_commit_wakes_a_worker(empty, tmp_path, monkeypatch):
    join(tmp_path / "other", dsn_env="LEDGER_DSN", trust=empty.key)
    with Ledger.open(tmp_path / "other") as other:
        check_that_a_commit_ends_an_hours_wait(other, empty, monkeypatch)
