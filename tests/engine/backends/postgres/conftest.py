"""Hosts that share a ledger: each is a directory of its own, and all use a throwaway server."""

import shutil
from contextlib import contextmanager

import pytest

import postgres
from stateledger.engine import Ledger, Unavailable, verify
from support import COUNTER, REVIEW

KEY_FILE = "private/signing.key"


class Cluster:
    """`first` published the ledger: genesis, two machines, and the counter `c` as record 3."""

    def __init__(self, server, directory):
        from stateledger.services import shared

        self.server, self.directory, self.shared = server, directory, shared
        self._handles = []
        with Ledger.create(directory / "first") as ledger:
            ledger.declare(REVIEW)
            ledger.declare(COUNTER)
            ledger.start("counter", "c")
            self.key, self.origin = ledger.key, ledger.origin
        self.publish(ledger)
        self.first = self.open(ledger.path)

    def publish(self, host):
        return self.shared.publish(host.path, dsn_env="LEDGER_DSN")

    def join(self, name, *, writer=True, dsn_env="LEDGER_DSN", **options):
        self.shared.join(self.directory / name, dsn_env=dsn_env, trust=self.key)
        host = self.open(self.directory / name, **options)
        if writer:
            self.hand_key(self.first, host)
        return host

    def open(self, path, **options):
        self._handles.append(Ledger.open(path, **options))
        return self._handles[-1]

    def hand_key(self, giver, taker):
        shutil.copy(giver.path / KEY_FILE, taker.path / KEY_FILE)

    def sql(self, statement, *parameters):
        """MINE stands for the condition that picks this ledger's rows."""
        return self.server.sql(statement.replace("MINE", f"ledger = '{self.origin}'"), *parameters)

    def count(self, host):
        return host.get("counter", "c").context["n"]

    def local_count(self, host):
        with Ledger.open(host.path, local=True) as local:
            return self.count(local)

    def agree(self, *hosts):
        """They end with one root, which verifies, and the database holds just that."""
        roots = {self.shared.check(host.path).root for host in hosts}
        for host in hosts:
            report = verify(host.path, trust=self.key)
            assert (report.error, {report.root}) == (None, roots)

    @contextmanager
    def unavailable(self, code, *words):
        with pytest.raises(Unavailable) as caught:
            yield caught
        assert caught.value.code == code, caught.value
        assert [word for word in words if word not in caught.value.message] == [], caught.value

    def close(self):
        for handle in self._handles:
            handle.close()


@pytest.fixture
def cluster_on(tmp_path, monkeypatch):
    made = []

    def make(server, dsn=None):
        monkeypatch.setenv("LEDGER_DSN", dsn or server.dsn())
        # Whatever a connection string leaves out still leads to the throwaway server.
        monkeypatch.setenv("PGHOST", str(server.home))
        monkeypatch.setenv("PGPORT", str(postgres.PORT))
        made.append(Cluster(server, tmp_path))
        return made[-1]

    yield make
    for each in made:
        each.close()


@pytest.fixture
def cluster(cluster_on, server):
    return cluster_on(server)


@pytest.fixture
def proxy(server, monkeypatch):
    """For hosts that join with `dsn_env="PROXY_DSN"`."""
    with postgres.Proxy(server) as proxy:
        monkeypatch.setenv("PROXY_DSN", proxy.dsn)
        yield proxy


@pytest.fixture
def impatient(server, monkeypatch):
    """Gives up on a server that is away after one try."""
    monkeypatch.setattr("stateledger.engine.backends.postgres.pool.RECONNECT_S", 0)
    monkeypatch.setattr("stateledger.engine.backends.postgres.replica.SETTLE_S", 0)
