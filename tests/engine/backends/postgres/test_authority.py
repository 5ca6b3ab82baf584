"""The authority service's host asks the database nothing, and still reads nothing stale."""

from contextlib import contextmanager

import pytest

from polling import until
from support import python

SERVICE = """
import sys
from pathlib import Path
from stateledger.engine.backends.postgres import pool, replica
from stateledger.eventstore.environment import Environment
from stateledger.services.authority import lifecycle, seal
seal.COST, pool.RECONNECT_S, replica.SETTLE_S = 4, 0, 0
path, write = Path(sys.argv[1]), Environment.write

def write_unless_full(environment, work):
    def failing(tables):
        work(tables)
        raise OSError(28, "No space left on device")
    return write(environment, failing if path.with_name("full").exists() else work)

Environment.write = write_unless_full
lifecycle.serve(path, "secret-1", "token-1", "ann", lambda _: print(flush=True))
"""


@pytest.fixture
def agent(cluster, proxy, monkeypatch):
    host = cluster.join("served", dsn_env="PROXY_DSN")
    with python(SERVICE, host.path) as service:
        try:
            assert service.stdout.readline()
            monkeypatch.delenv("PROXY_DSN")
            monkeypatch.setattr("stateledger.engine.backends.postgres.backend._SERVICE_WAIT_S", 100)
            yield cluster.open(host.path, role="agent")
        finally:
            service.kill()


@contextmanager
def no_waiting(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("stateledger.engine.backends.postgres.backend._SERVICE_WAIT_S", 0)
        yield


@pytest.mark.parametrize("key", [None, "k"])
def test_a_read_after_an_unknown_outcome_tells_the_truth(cluster, proxy, agent, monkeypatch, key):
    def cut(message):
        proxy.is_down = b'"prev"' in message
        return "unanswered" if proxy.is_down else None

    proxy.fate = cut
    with no_waiting(monkeypatch):
        with cluster.unavailable("outcome_unknown"):
            agent.fire("counter", "c", "add", idempotency_key=key)
        until(lambda: cluster.count(cluster.first) == 1)
        with cluster.unavailable("database_unreachable", "yet to catch up"):
            cluster.count(agent)
    proxy.fate, proxy.is_down = lambda message: None, False
    assert cluster.count(agent) == 1
    assert agent.fire("counter", "c", "add").context["n"] == 2


def test_a_commit_that_the_replica_could_not_keep_is_not_read_past(cluster, agent, monkeypatch):
    full = agent.path.with_name("full")
    full.touch()
    assert agent.fire("counter", "c", "add").context["n"] == 1
    with no_waiting(monkeypatch), cluster.unavailable("database_unreachable", "yet to catch up"):
        cluster.count(agent)
    full.unlink()
    assert cluster.count(agent) == 1
    assert agent.fire("counter", "c", "add").context["n"] == 2
