"""What holds on one host holds across hosts."""

import asyncio
import io
import os
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from polling import until
from stateledger.engine import AsyncLedger, Machine, Uncertain
from stateledger.engine.ledger.effects import Effects
from stateledger.engine.ledger.ledger import submitter_of
from stateledger.engine.testing import FakeClock
from stateledger.services.authority import lifecycle
from stateledger.services.jobs import Jobs
from stateledger.services.jobs.detached import Detached
from support import cli_json, python, refused, size

ALARM = Machine(
    name="alarm",
    states=["set", "rung"],
    initial="set",
    transitions=[{"trigger": "ring", "source": "set", "dest": "rung", "after": "1h"}],
)


@pytest.fixture
def a(cluster):
    return cluster.first


@pytest.fixture
def b(cluster):
    return cluster.join("b")


def together(*calls):
    with ThreadPoolExecutor(len(calls)) as pool:
        return [future.result() for future in [pool.submit(call) for call in calls]]


def holds(host, secret):
    return any(secret in file.read_bytes() for file in host.path.rglob("*") if file.is_file())


def test_a_mirror_follows_and_cannot_write(cluster, a):
    mirror = cluster.join("mirror", writer=False)
    a.fire("counter", "c", "add", {"secret": "s"})
    with cluster.unavailable("no_key", "read-only mirror"):
        mirror.fire("counter", "c", "add")
    assert mirror.content(4, "secret") == b"s"
    assert a.fire("counter", "c", "add").revision == 3
    cluster.agree(a, mirror)


def test_every_read_sees_what_was_acknowledged_unless_it_is_local(cluster, a, b, tmp_path):
    def in_batch():
        with b.batch():
            return b.get("counter", "c").seq

    for last_seq in (
        lambda: b.get("counter", "c").seq,
        lambda: b.find("counter", "c").seq,
        lambda: b.history("counter", "c")[-1].seq,
        lambda: b.instances("counter")[0].seq,
        lambda: int(b.checkpoint().split("\n")[1]) - 1,
        lambda: b.verify().size - 1,
        lambda: b.export(tmp_path / "export") - 1,
        lambda: list(b.subscribe(timeout_s=0))[-1].seq,
        in_batch,
    ):
        added = a.fire("counter", "c", "add")
        assert cluster.local_count(b) == added.context["n"] - 1
        assert last_seq() == added.seq
    with cluster.unavailable("read_only"):
        cluster.open(b.path, local=True).fire("counter", "c", "add")


def test_a_host_that_is_behind_decides_on_the_newest_head(cluster, a, b):
    a.start("review", "pr", {"author": "ann"})
    assert b.fire("review", "pr", "submit", expected_revision=1).state == "review"
    with refused("no_transition", '"review"'):
        a.fire("review", "pr", "submit")
    a.fire("counter", "c", "add")
    with refused("conflict"):
        b.fire("counter", "c", "add", expected_revision=1)
    a.fire("review", "pr", "approve", {"reviewer": "bob"})
    assert b.fire("counter", "c", "add", expected_revision=2).revision == 3
    cluster.agree(a, b)


def test_a_batch_conflicts_only_over_what_it_read(cluster, a, b):
    with b.batch():
        b.fire("counter", "c", "add", {"secret": io.BytesIO(b"x" * 100_000)})
        a.start("counter", "other")
    assert a.content(5, "secret") == b"x" * 100_000
    with refused("conflict"), b.batch():
        b.fire("counter", "c", "add")
        a.fire("counter", "c", "add")
    assert cluster.count(b) == 2
    cluster.agree(a, b)


def test_the_writer_that_has_waited_longest_is_served_first(cluster, a, monkeypatch):
    from stateledger.engine.backends.postgres import database, link

    for name in ("TURN_MS", "QUEUE_MS", "SILENCE_S"):
        monkeypatch.setattr(link, name, 100_000)
    hosts = [cluster.join(name) for name in "bcd"]
    holder = link.Link("LEDGER_DSN")
    database.Database(cluster.origin).page(holder, 0, take_turn=True)
    waiting = "SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND NOT granted"
    with ThreadPoolExecutor(3) as pool:
        futures = []
        for host in hosts:
            futures.append(pool.submit(host.fire, "counter", "c", "add"))
            until(lambda: cluster.sql(waiting) == [(len(futures),)])
        holder.close()
        revisions = [future.result().revision for future in futures]
    assert revisions[0] == 2 and sorted(revisions) == [2, 3, 4]


def test_a_writer_loses_one_race_at_most_however_busy_the_others(cluster, a, b, monkeypatch):
    from stateledger.engine.backends.postgres.database import Database

    append, tries = Database.append, []

    def overtaken_if_possible(self, link, upload):
        if threading.current_thread() is threading.main_thread():
            tries.append(upload.after.size)
            if link.is_idle():
                together(lambda: a.fire("counter", "c", "add"))
        return append(self, link, upload)

    monkeypatch.setattr(Database, "append", overtaken_if_possible)
    assert b.fire("counter", "c", "add").revision == 3
    assert tries == [4, 5]


def test_a_writer_that_stalls_loses_its_turn(cluster, a, monkeypatch):
    from stateledger.engine.backends.postgres import database, link

    with monkeypatch.context() as patch:
        patch.setattr(link, "TURN_MS", 200)
        stalled = link.Link("LEDGER_DSN")
    database.Database(cluster.origin).page(stalled, 0, take_turn=True)
    assert a.fire("counter", "c", "add").revision == 2
    with pytest.raises(link.Lost):
        stalled.run(("COMMIT",))


def test_a_turn_that_does_not_come_is_busy_and_writes_nothing(cluster, a, monkeypatch):
    from stateledger.engine.backends.postgres import database, link

    monkeypatch.setattr(link, "TURN_MS", 100_000)
    monkeypatch.setattr(link, "QUEUE_MS", 50)
    holder = link.Link("LEDGER_DSN")
    database.Database(cluster.origin).page(holder, 0, take_turn=True)
    with cluster.unavailable("busy", "another writer"):
        a.fire("counter", "c", "add")
    assert cluster.count(a) == 0
    holder.close()


def test_after_a_rotation_the_others_refuse_until_they_have_the_key(cluster, a, b):
    b.fire("counter", "c", "add")
    key = a.rotate_key()
    for host in (b, cluster.open(b.path)):
        with cluster.unavailable("no_key", "rotated", "Copy the new key"):
            host.fire("counter", "c", "add")
    assert b.key == key
    cluster.hand_key(a, b)
    assert b.fire("counter", "c", "add").context["n"] == 2
    cluster.agree(a, b)


def test_under_the_authority_service_one_host_writes(cluster, a, b):
    script = """
import sys
from pathlib import Path
from stateledger.services.authority import lifecycle, seal
seal.COST = 4
lifecycle.serve(Path(sys.argv[1]), "secret-1", "token-1", "ann", lambda _: print(flush=True))
"""
    b.fire("counter", "c", "add")
    with python(script, a.path) as service:
        try:
            assert service.stdout.readline()
            with cluster.unavailable("no_key", "rotated"):
                b.fire("counter", "c", "add")
            words = "--ledger", a.path, "fire", "counter", "c", "add"
            assert cli_json(*words, env=os.environ | {"LEDGER_DSN": ""})["context"]["n"] == 2
            assert cluster.count(b) == 2
            lifecycle.stop(a.path, "token-1", "ann")
            assert service.wait() == 0
        finally:
            service.kill()
    cluster.hand_key(a, b)
    assert b.fire("counter", "c", "add").context["n"] == 3
    cluster.agree(a, b)


def test_an_idempotency_key_holds_across_hosts(cluster, a, b):
    def add(host, secret="s"):
        return host.fire("counter", "c", "add", {"secret": secret}, idempotency_key="k")

    first, second = together(lambda: add(a), lambda: add(b))
    a.fire("counter", "c", "add")
    assert first == second == add(cluster.join("c")) == add(b)
    with refused("conflict"):
        add(b, "another")
    assert cluster.count(b) == 2


def test_a_timer_fires_once_whichever_hosts_tick(cluster, a):
    clock = FakeClock("2100-01-01T00:00:00Z")
    hosts = [cluster.join(name, clock=clock) for name in "bcd"]
    a.declare(ALARM)
    for id in "123":
        a.start("alarm", id)
    fired = [each.id for ticked in together(*(host.tick for host in hosts)) for each in ticked]
    assert sorted(fired) == ["1", "2", "3"]
    cluster.agree(a, *hosts)


def test_once_calls_once_across_hosts(cluster, a, b):
    calls = []

    def send(key):
        calls.append(key)
        return len(calls)

    for key in "abcde":
        results = together(*(lambda h=h, k=key: h.once(k, send, k) for h in (a, b)))
        assert results == [len(calls)] * 2
    assert calls == list("abcde")


def test_another_host_s_claim_is_never_taken_for_crashed(cluster, a, b):
    def never():
        pytest.fail("it was called on the other host")

    def action():
        with refused("timeout", "holds its claim"):
            b.once("k", never, reconcile=never, timeout_s=0)
        with refused("running"):
            b.resolve("k", happened=False, evidence="a guess")
        assert [each.status for each in Effects(submitter_of(b)).unsettled()] == ["elsewhere"]
        return "sent"

    assert a.once("k", action) == b.once("k", never) == "sent"
    with pytest.raises(Uncertain):
        a.once("failed", lambda: 1 / 0)
    with pytest.raises(Uncertain):
        b.once("failed", never)


def test_another_host_s_job_is_never_run_again(cluster, a, b, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    script = "echo >> runs; while [ ! -e open ]; do sleep 0.05; done; cat"
    providers = {"sh": {"type": "process", "command": ["sh", "-c", script]}}
    here, there = Jobs(a, providers), Jobs(b, providers)
    try:
        here.start("hello", id="j")
        until((tmp_path / "runs").exists)
        assert there.start("hello", id="j").host == here.status("j").host
        with refused("timeout", "only host"):
            there.wait("j", timeout_s=0.1)
        (tmp_path / "open").touch()
        assert there.wait("j", timeout_s=100).state == "ready"
        assert there.result("j").text == "hello"
    finally:
        for work in tmp_path.glob("*/local/copies/*/work"):
            Detached(work).end()
    assert (tmp_path / "runs").read_text() == "\n"
    a.erase("job", "j", reason="asked")
    size(b)
    assert not holds(b, b"hello")


@pytest.mark.parametrize("repeats", [1, 10_000], ids=["packed", "large"])
@pytest.mark.parametrize("next_act", ["read", "write"])
def test_an_erasure_reaches_the_database_and_every_replica(cluster, a, b, repeats, next_act):
    secret, asleep = b"ann-was-ill", cluster.join("asleep")
    a.start("counter", "kept")
    b.fire("counter", "c", "add", {"secret": secret * repeats})  # Its first try loses the race.
    a.fire("counter", "kept", "add", {"secret": "stays"})
    assert holds(a, secret) and holds(b, secret)
    assert a.erase("counter", "c", reason="asked") == 1
    assert cluster.sql("SELECT seq FROM stateledger.content WHERE MINE") == [(6,)]
    for host in (b, asleep, cluster.join("new")):
        size(host) if next_act == "read" else host.fire("counter", "kept", "add")
        assert not holds(host, secret) and not holds(a, secret)
        assert host.content(6, "secret") == b"stays"
    cluster.agree(a, b, asleep)


@pytest.mark.parametrize("dies", ["as it erases", "as it pulls"])
def test_an_erasure_is_finished_after_a_crash(cluster, a, b, dies):
    script = """
import os, sys
from stateledger.engine import Ledger
from stateledger.eventstore.content import ContentStore
ContentStore.wipe_by = lambda *given, **named: os._exit(9)
Ledger.open(sys.argv[1]).erase("counter", "c", reason="asked")
"""
    b.fire("counter", "c", "add", {"secret": "ann-was-ill"})
    if dies == "as it pulls":
        a.erase("counter", "c", reason="asked")
    with python(script, b.path) as process:
        assert process.wait() == 9
    a.fire("counter", "c", "add")
    assert holds(b, b"ann-was-ill")
    size(b)
    assert not holds(b, b"ann-was-ill")
    cluster.agree(a, b)


def test_a_reader_that_cannot_write_its_replica_never_reads_stale(cluster, a, b, monkeypatch):
    monkeypatch.setattr("stateledger.engine.backends.postgres.replica._FOLLOW_S", 0.05)
    environment = submitter_of(b).backend.own.local.environment
    monkeypatch.setattr(type(environment), "writable", property(lambda it: it is not environment))
    assert cluster.count(b) == 0
    a.fire("counter", "c", "add")
    with cluster.unavailable("read_only", "--local"):
        cluster.count(b)


def test_content_that_is_erased_during_a_pull_is_no_tampering(cluster, a, b, monkeypatch):
    from stateledger.engine.backends.postgres.database import Database

    a.fire("counter", "c", "add", {"secret": "s"})
    small_pieces = Database.small_pieces

    def erase_first(*given):
        a.erase("counter", "c", reason="asked")
        return small_pieces(*given)

    monkeypatch.setattr(Database, "small_pieces", erase_first)
    assert size(b) == 6
    cluster.agree(a, b)


@pytest.fixture
def follower(server, monkeypatch):
    """The module, which here looks unprompted only when a test lets it."""
    from stateledger.engine.backends.postgres import following

    monkeypatch.setattr(following, "LOOK_S", 1e9)
    return following


def is_woken(cluster, host, write):
    """Unlike a subscription that times out, this has no last look of its own."""
    before = submitter_of(host).head()
    write()
    return until(lambda: submitter_of(host).head() != before)


def test_a_subscriber_is_woken_by_a_notification(cluster, a, b, follower):
    with b.subscribe(after=3) as events:
        for seq in (4, 5):
            assert is_woken(cluster, b, lambda: a.fire("counter", "c", "add"))
            assert next(events).seq == seq


def test_an_idle_subscriber_asks_the_database_nothing(cluster, follower, proxy):
    host, asked = cluster.join("b", dsn_env="PROXY_DSN"), []
    with host.subscribe() as events:
        while events._cursor.fill():
            events._cursor.take()
        proxy.fate = asked.append
        assert not any(events._cursor.fill() for _ in range(20))
    assert asked == []


def test_a_subscriber_survives_a_missed_notification(cluster, a, b, follower, monkeypatch):
    monkeypatch.setattr(follower.Link, "was_notified", lambda link: False)
    before = submitter_of(b).head()
    a.fire("counter", "c", "add")
    assert submitter_of(b).head() == before
    monkeypatch.setattr(follower, "LOOK_S", 0.01)
    assert until(lambda: submitter_of(b).head() != before)


def test_a_subscriber_listens_again_after_its_connection_is_ended(cluster, a, b, follower):
    def write_unheard():
        cluster.sql(
            "SELECT pg_terminate_backend(pid, 100000) FROM pg_stat_activity"
            " WHERE application_name = 'stateledger'"
        )
        a.fire("counter", "c", "add")

    assert is_woken(cluster, b, write_unheard)
    assert is_woken(cluster, b, lambda: a.fire("counter", "c", "add"))


def test_asyncio_hosts_share_a_ledger(cluster, a, b):
    async def main():
        async with await AsyncLedger.open(a.path) as one, await AsyncLedger.open(b.path) as two:
            waiting = asyncio.create_task(two.wait("counter", "c", "closed", timeout_s=100))
            await asyncio.gather(*(h.fire("counter", "c", "add") for h in [one, two] * 20))
            await one.fire("counter", "c", "close")
            return (await waiting).context["n"]

    assert asyncio.run(main()) == 40


def test_a_forked_child_leaves_its_parent_s_connections_alone(cluster, a):
    a.fire("counter", "c", "add")
    if (pid := os.fork()) == 0:
        try:
            a.fire("counter", "c", "add")
            a.close()
        finally:
            os._exit(0)
    os.waitpid(pid, 0)
    assert a.fire("counter", "c", "add").context["n"] == 3
