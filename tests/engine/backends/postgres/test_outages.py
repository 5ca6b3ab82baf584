"""Whoever follows the log or waits for a state outlasts a server that is away."""

import asyncio
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import pytest

from stateledger.engine import AsyncLedger
from stateledger.engine.ledger import steps
from stateledger.services.jobs import Jobs
from stateledger.services.jobs.detached import Detached
from support import python

pytestmark = pytest.mark.usefixtures("impatient")

BACKLOG = 600
"""More than two pages."""


@pytest.fixture
def mirror(cluster, proxy, monkeypatch):
    monkeypatch.setattr("stateledger.engine.backends.postgres.following.LOOK_S", 0.05)
    with cluster.first.batch():
        cluster.first.start("review", "pr", {"author": "ann"})
        for _ in range(BACKLOG):
            cluster.first.fire("counter", "c", "add")
    return cluster.join("mirror", writer=False, dsn_env="PROXY_DSN")


@pytest.fixture
def refused(monkeypatch):
    """Released each time that a host fails to connect."""
    from stateledger.engine.backends.postgres.link import Link

    failures, connect = threading.Semaphore(0), Link.__init__

    def counting(link, variable):
        try:
            connect(link, variable)
        except Exception:
            failures.release()
            raise

    monkeypatch.setattr(Link, "__init__", counting)
    return failures


def cut_off(proxy):
    proxy.is_down, proxy.fate = True, lambda message: "unsent"


def submit_during_outage(cluster, proxy, refused):
    cluster.first.fire("review", "pr", "submit")
    for _ in range(3):
        assert refused.acquire(timeout=100)
    proxy.is_down, proxy.fate = False, lambda message: None


def test_a_subscriber_works_off_its_backlog_and_goes_on(cluster, proxy, mirror, refused):
    with mirror.subscribe(after=4, consumer="c", timeout_s=100) as events:
        cut_off(proxy)
        assert [next(events).seq for _ in range(BACKLOG)] == list(range(5, 5 + BACKLOG))
        with ThreadPoolExecutor() as threads:
            following = threads.submit(next, events)
            submit_during_outage(cluster, proxy, refused)
            assert following.result().trigger == "submit"


def test_so_does_an_async_one(cluster, proxy, mirror, refused):
    async def follow():
        async with (
            await AsyncLedger.open(mirror.path) as ledger,
            ledger.subscribe(after=4, timeout_s=100) as events,
        ):
            cut_off(proxy)
            assert [(await anext(events)).trigger for _ in range(BACKLOG)] == ["add"] * BACKLOG
            outage = asyncio.to_thread(submit_during_outage, cluster, proxy, refused)
            return (await asyncio.gather(anext(events), outage))[0]

    assert asyncio.run(follow()).trigger == "submit"


def wait_sync(mirror, timeout_s):
    return mirror.wait("review", "pr", "review", timeout_s=timeout_s)


def wait_async(mirror, timeout_s):
    async def wait():
        async with await AsyncLedger.open(mirror.path) as ledger:
            return await ledger.wait("review", "pr", "review", timeout_s=timeout_s)

    return asyncio.run(wait())


@pytest.fixture
def cut_once_waiting(proxy, monkeypatch):
    from stateledger.engine.ledger.state_watch import StateWatch

    is_cut, begin = threading.Event(), StateWatch.__init__

    def begin_and_cut(*arguments):
        begin(*arguments)
        cut_off(proxy)
        is_cut.set()

    monkeypatch.setattr(StateWatch, "__init__", begin_and_cut)
    return is_cut


@pytest.mark.parametrize("wait", [wait_sync, wait_async])
def test_a_wait_goes_on(cluster, proxy, mirror, refused, cut_once_waiting, wait):
    with ThreadPoolExecutor() as threads:
        waiting = threads.submit(wait, mirror, 100)
        assert cut_once_waiting.wait(100)
        submit_during_outage(cluster, proxy, refused)
        assert waiting.result().state == "review"


@pytest.mark.parametrize("wait", [wait_sync, wait_async])
def test_a_wait_that_ends_in_an_outage_says_so(cluster, mirror, cut_once_waiting, wait):
    with cluster.unavailable("database_unreachable"):
        wait(mirror, 0.1)


def once_sync(host, timeout_s):
    return host.once("k", pytest.fail, timeout_s=timeout_s)


def once_async(host, timeout_s):
    async def once():
        async with await AsyncLedger.open(host.path) as ledger:
            return await ledger.once("k", pytest.fail, timeout_s=timeout_s)

    return asyncio.run(once())


@pytest.fixture
def behind_a_claim(cluster, proxy, monkeypatch):
    """A host that is cut off when `once` has found another's claim."""
    from stateledger.engine.ledger.effect_records import EffectRecords

    cluster.first.once("first", int)
    cluster.first.start("effect", "k", {"action": "send", "host": "far", "arguments": "[]"})
    check = EffectRecords.check_arguments

    def check_and_cut(*arguments):
        check(*arguments)
        cut_off(proxy)

    monkeypatch.setattr(EffectRecords, "check_arguments", check_and_cut)
    monkeypatch.setattr("stateledger.engine.ledger.steps.RETRY_S", 0.01)
    return cluster.join("waiter", dsn_env="PROXY_DSN")


@pytest.mark.parametrize("once", [once_sync, once_async])
def test_once_goes_on_waiting_for_a_claimant(cluster, proxy, behind_a_claim, refused, once):
    with ThreadPoolExecutor() as threads:
        waiting = threads.submit(once, behind_a_claim, 100)
        for _ in range(3):
            assert refused.acquire(timeout=100)
        cluster.first.fire("effect", "k", "record", {"attempt": 1, "result": "7"})
        proxy.is_down, proxy.fate = False, lambda message: None
        assert waiting.result() == 7


def test_once_whose_wait_ends_in_an_outage_says_so(cluster, behind_a_claim, monkeypatch):
    def briefly(look, deadline, outlast=steps._outlast):
        """Counted from the call, a short limit could run out before any look has failed."""
        deadline.timeout_s = 0.1
        deadline.restart()
        return outlast(look, deadline)

    monkeypatch.setattr(steps, "_outlast", briefly)
    with cluster.unavailable("database_unreachable"):
        once_sync(behind_a_claim, 100)


def test_a_subscription_that_ends_in_an_outage_does_not_claim_to_have_caught_up(
    cluster, proxy, mirror
):
    seen = []
    with mirror.subscribe(after=4, timeout_s=0) as events:
        cut_off(proxy)
        with cluster.unavailable("database_unreachable"):
            seen.extend(events)
    assert len(seen) == BACKLOG


TAIL = """
import sys
from stateledger.engine.backends.postgres import pool
from stateledger.interfaces.cli import main
pool.RECONNECT_S = 0
sys.argv[1:] = ["tail", "-f", "-n", "1", "--ledger", sys.argv[1]]
main()
"""


def test_tail_goes_on(cluster, proxy, mirror):
    with python(TAIL, mirror.path, stderr=subprocess.STDOUT) as tail:
        try:
            assert "add" in tail.stdout.readline()
            cut_off(proxy)
            assert "database_unreachable" in tail.stdout.readline()
            cluster.first.fire("review", "pr", "submit")
            proxy.is_down, proxy.fate = False, lambda message: None
            assert "submit" in tail.stdout.readline()
        finally:
            tail.kill()


def test_a_wait_for_a_job_goes_on(cluster, proxy, tmp_path, monkeypatch):
    monkeypatch.setattr("stateledger.engine.host.waiting.RETRY_S", 0.01)
    monkeypatch.chdir(tmp_path)
    script = "while [ ! -e open ]; do sleep 0.05; done; cat"
    providers = {"sh": {"type": "process", "command": ["sh", "-c", script]}}
    far, trips = Jobs(cluster.join("far", dsn_env="PROXY_DSN"), providers), count()

    def cut_for_a_while(message):
        if (trip := next(trips)) == 40:
            (tmp_path / "open").touch()
        return "unsent" if 20 < trip < 50 else None

    try:
        Jobs(cluster.first, providers).start("hello", id="j")
        proxy.fate = cut_for_a_while
        assert far.wait("j", timeout_s=100).state == "ready"
    finally:
        for work in tmp_path.glob("*/local/copies/*/work"):
            Detached(work).end()
