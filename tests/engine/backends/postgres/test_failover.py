"""A commit can be visible before the synchronous standby has it. Nobody acts on such a commit."""

from concurrent.futures import ThreadPoolExecutor

import pytest

import postgres
from polling import until
from support import size

BACKEND = "stateledger.engine.backends.postgres"


@pytest.fixture(scope="module")
def servers(new_server):
    with postgres.Pair() as pair:
        yield pair


@pytest.fixture
def pair(servers):
    if servers.standby is None:
        servers.add_standby()
    elif not servers.standby.is_running:
        servers.standby.start()
    return servers


@pytest.fixture
def cluster(cluster_on, pair):
    cluster = cluster_on(pair)
    cluster.first.once("declares the machine", int)
    return cluster


def cancel(pair):
    pair.sql("SELECT pg_cancel_backend(%s)", *pair.waiting())


def terminate(pair):
    pair.sql("SELECT pg_terminate_backend(%s)", *pair.waiting())


def restart(pair):
    pair.primary.stop(crash=True)
    pair.primary.start()


def await_second_wait(cluster, pair, running):
    """Whoever sees the commit must wait for the standby in turn, and not return."""
    until(lambda: running.done() or pair.waiting())
    assert not running.done(), running.result()


@pytest.fixture
def strand(cluster, pair, monkeypatch):
    """Leaves a write visible on the primary alone, with a writer that has given up on it."""

    def run(write):
        pair.standby.stop()
        with ThreadPoolExecutor() as threads, monkeypatch.context() as patch:
            patch.setattr(f"{BACKEND}.replica.SETTLE_S", 0)
            writing = threads.submit(write)
            while not writing.done():
                until(lambda: writing.done() or pair.waiting())
                for process in pair.waiting():
                    pair.sql("SELECT pg_cancel_backend(%s)", process)
            with cluster.unavailable("outcome_unknown"):
                writing.result()

    return run


@pytest.mark.parametrize("end_wait", [cancel, terminate, restart])
def test_an_action_runs_once_when_its_claim_s_wait_is_cut_short(
    cluster, pair, end_wait, monkeypatch
):
    monkeypatch.setattr(f"{BACKEND}.replica.SETTLE_S", 100)
    other, calls = cluster.join("other"), []
    pair.standby.stop()
    with ThreadPoolExecutor() as threads:
        paying = threads.submit(cluster.first.once, "pay", calls.append, "paid")
        first = until(pair.waiting)
        end_wait(pair)
        until(lambda: calls or set(pair.waiting()) - set(first))
        called_early = list(calls)
        pair.fail_over()
        paying.result()
    other.once("pay", calls.append, "paid")
    assert (called_early, calls) == ([], ["paid"])
    cluster.agree(cluster.first, other)


def add(host):
    return host.fire("counter", "c", "add", idempotency_key="k").context["n"]


@pytest.mark.parametrize("who", ["writer", "other"])
def test_a_retry_does_not_acknowledge_what_a_failover_undoes(cluster, pair, strand, who):
    other = cluster.join("other")
    strand(lambda: add(cluster.first))
    with ThreadPoolExecutor() as threads:
        retrying = threads.submit(add, cluster.first if who == "writer" else other)
        await_second_wait(cluster, pair, retrying)
        pair.fail_over()
        assert retrying.result() == 1
    assert cluster.count(cluster.first) == cluster.count(other) == 1
    cluster.agree(cluster.first, other)


@pytest.mark.parametrize(("ending", "count"), [("failover", 0), ("standby returns", 1)])
def test_a_reader_keeps_only_what_the_standby_has(cluster, pair, strand, ending, count):
    mirror = cluster.join("mirror", writer=False)
    strand(lambda: add(cluster.first))
    with ThreadPoolExecutor() as threads:
        reading = threads.submit(cluster.count, mirror)
        await_second_wait(cluster, pair, reading)
        pair.fail_over() if ending == "failover" else pair.standby.start()
        assert reading.result() == count
    cluster.agree(cluster.first, mirror)


def test_a_reader_gives_up_on_the_standby_and_leaves_no_session(cluster, pair, strand, monkeypatch):
    current = cluster.join("current", writer=False)
    pair.standby.stop()
    assert cluster.count(current) == 0
    strand(lambda: add(cluster.first))
    from stateledger.engine.backends.postgres import database, link

    ask = database._once_replicated

    def briefly(*arguments):
        monkeypatch.setattr(link, "SILENCE_S", 0.3)
        return ask(*arguments)

    monkeypatch.setattr(database, "_once_replicated", briefly)
    with cluster.unavailable("database_unreachable", "standby"):
        size(current)
    until(lambda: not pair.waiting())
    assert cluster.local_count(current) == 0


def test_a_rotation_that_a_failover_undoes_loses_no_key(cluster, pair, strand):
    strand(cluster.first.rotate_key)
    with ThreadPoolExecutor() as threads:
        adding = threads.submit(add, cluster.first)
        await_second_wait(cluster, pair, adding)
        pair.fail_over()
        assert adding.result() == 1
    assert cluster.first.key == cluster.key
    assert cluster.open(cluster.first.path).fire("counter", "c", "add").context["n"] == 2


def test_publishing_again_waits_for_the_standby(cluster, pair, strand, tmp_path):
    from stateledger.engine import Ledger

    with Ledger.create(tmp_path / "shard") as shard:
        pass
    strand(lambda: cluster.publish(shard))
    with ThreadPoolExecutor() as threads:
        publishing = threads.submit(cluster.publish, shard)
        await_second_wait(cluster, pair, publishing)
        pair.standby.start()
        assert publishing.result().size == 1


def test_a_mirror_needs_no_right_to_write_to_wait_for_the_standby(cluster, pair, monkeypatch):
    pair.sql(f"CREATE ROLE mirror LOGIN PASSWORD '{postgres.PASSWORD}' IN ROLE pg_read_all_data")
    pair.sql("ALTER ROLE mirror SET default_transaction_read_only = on")
    monkeypatch.setenv("MIRROR", pair.dsn(user="mirror"))
    mirror = cluster.join("mirror", writer=False, dsn_env="MIRROR")
    add(cluster.first)
    assert cluster.count(mirror) == 1
