"""Cut connections, killed writers and a server that restarts: nothing is lost or doubled."""

import random
import shutil
import subprocess
import threading
from collections import Counter
from itertools import count

import pytest

import postgres
from polling import until
from stateledger.engine import Machine, Uncertain
from stateledger.engine.ledger.ledger import submitter_of
from support import cli_json, python, size


def cut_trip(proxy, number, fate):
    trips = count()
    proxy.fate = lambda message: fate if next(trips) == number else None


def cut_commit(proxy, fate, *, goes_down=False, meanwhile=lambda: None):
    def choose(message):
        if b'"prev"' not in message:
            return None
        proxy.fate, proxy.is_down = lambda message: None, goes_down
        meanwhile()
        return fate

    proxy.fate = choose


@pytest.fixture
def host(cluster, proxy):
    return cluster.join("far", dsn_env="PROXY_DSN")


@pytest.mark.parametrize("fate", ["unsent", "half", "unanswered"])
@pytest.mark.parametrize("data", [{}, {"secret": "s"}], ids=["plain", "content"])
@pytest.mark.parametrize("is_behind", [False, True], ids=["current", "behind"])
def test_a_write_lands_once_wherever_it_is_cut(cluster, proxy, host, fate, data, is_behind):
    expected = 0
    for trip in count():
        proxy.fate = lambda message: None
        size(host)
        if is_behind:
            cluster.first.fire("counter", "c", "add", data)
        cut_trip(proxy, trip, fate)
        expected += 1 + is_behind
        assert host.fire("counter", "c", "add", data).context["n"] == expected
        if len(proxy.cuts) == trip:
            break
    assert proxy.cuts
    proxy.fate = lambda message: None
    assert cluster.count(cluster.first) == expected
    cluster.agree(cluster.first, host)


def test_a_commit_that_arrives_after_its_retry_does_not_land_again(cluster, proxy, host):
    cut_commit(proxy, "late")
    assert host.fire("counter", "c", "add").context["n"] == 1
    proxy.deliver()
    assert (proxy.cuts, cluster.count(host)) == (["late"], 1)


def test_another_host_s_identical_commit_is_not_taken_for_one_s_own(cluster, proxy):
    options = {"clock": lambda: 4 * 10**15, "actor": "worker"}
    near, far = cluster.join("near", **options), cluster.join("far", dsn_env="PROXY_DSN", **options)
    cut_commit(proxy, "unsent", meanwhile=lambda: near.fire("counter", "c", "add"))
    assert far.fire("counter", "c", "add").context["n"] == 2


@pytest.mark.parametrize(("fate", "landed"), [("unsent", 0), ("unanswered", 1), ("late", 1)])
def test_an_outcome_that_cannot_be_learned_is_called_unknown(
    cluster, proxy, host, impatient, fate, landed
):
    def add():
        return host.fire("counter", "c", "add", idempotency_key="k")

    cut_commit(proxy, fate, goes_down=True)
    with cluster.unavailable("outcome_unknown", "idempotency key"):
        add()
    with cluster.unavailable("database_unreachable"):
        add()
    proxy.deliver()
    assert (cluster.local_count(host), cluster.count(cluster.first)) == (0, landed)
    proxy.is_down = False
    assert add().context["n"] == cluster.count(cluster.first) == 1


def test_a_rotation_of_unknown_outcome_loses_no_key(cluster, proxy, host, impatient):
    for fate in ("late", "unsent"):
        cut_commit(proxy, fate, goes_down=True)
        with cluster.unavailable("outcome_unknown"):
            host.rotate_key()
        proxy.is_down = False
    proxy.deliver()
    assert host.key != cluster.key
    assert host.fire("counter", "c", "add").revision == 2
    cluster.agree(cluster.first, host)


def test_a_claim_of_unknown_outcome_calls_nothing(cluster, proxy, host, impatient):
    calls = []
    host.once("declares the machine", int)
    size(host)
    trips = []

    def cut_second_trip_of_commit(message):
        if trips or b'"prev"' in message:
            trips.append(message)
        proxy.is_down = len(trips) == 2
        return "unanswered" if proxy.is_down else None

    proxy.fate = cut_second_trip_of_commit
    with cluster.unavailable("outcome_unknown"):
        host.once("k", calls.append, 1)
    proxy.fate, proxy.is_down = lambda message: None, False
    with pytest.raises(Uncertain):
        host.once("k", calls.append, 1)
    assert calls == []


def test_a_server_that_goes_silent_is_given_up_on(cluster, proxy, host, impatient, monkeypatch):
    size(host)
    monkeypatch.setattr("stateledger.engine.backends.postgres.link.SILENCE_S", 0.05)
    over = threading.Event()
    proxy.fate = lambda message: over.wait() and "unsent"
    with cluster.unavailable("database_unreachable", "silent"):
        size(host)
    over.set()


def test_a_commit_is_acknowledged_even_if_the_replica_cannot_keep_it(cluster, monkeypatch):
    host = cluster.first
    environment = submitter_of(host).backend.own.local.environment
    write = environment.write

    def fail_at_commit(work):
        def failing(tables):
            work(tables)
            raise OSError(28, "No space left on device")

        return write(failing)

    with monkeypatch.context() as patch:
        patch.setattr(environment, "write", fail_at_commit)
        assert host.fire("counter", "c", "add").context["n"] == 1
    assert cluster.local_count(host) == 0
    assert host.fire("counter", "c", "add").context["n"] == 2
    cluster.agree(host)


def test_a_server_that_is_stopped_restarted_and_restored(cluster_on, new_server, impatient):
    with new_server() as server:
        cluster = cluster_on(server)
        writer, mirror = cluster.first, cluster.join("mirror", writer=False)
        events = mirror.subscribe(after=3, timeout_s=100)
        assert not events._cursor.fill()
        server.stop()
        shutil.copytree(server.data, server.home / "backup")
        with cluster.unavailable("database_unreachable"):
            writer.fire("counter", "c", "add")
        with cluster.unavailable("database_unreachable"):
            size(writer)
        assert not events._cursor.fill()
        assert cluster.local_count(writer) == 0

        server.start()
        writer.fire("counter", "c", "add")
        assert next(events).seq == 4

        server.restore(server.home / "backup")
        for host in (writer, mirror):
            with cluster.unavailable("diverged", "lost commits"):
                size(host)
        cluster.publish(mirror)
        cluster.agree(writer, mirror)
        assert cluster.count(writer) == 1


TICKER = """
import sys
from stateledger.engine.backends.postgres import pool
from stateledger.interfaces.cli import main
pool.RECONNECT_S = 0
sys.argv[1:] = ["tick", "--watch", "--ledger", sys.argv[1]]
main()
"""


def test_a_timer_worker_outlasts_a_server_that_is_away(cluster, proxy, host):
    ring = {"trigger": "ring", "source": "set", "dest": "rung", "due": "0"}
    alarm = Machine(name="alarm", states=["set", "rung"], initial="set", transitions=[ring])
    cluster.first.declare(alarm)
    proxy.is_down = True
    answer = cli_json("--ledger", host.path, "tick", "--watch", status=3)
    assert answer["code"] == "database_unreachable"
    proxy.is_down = False
    with python(TICKER, host.path, stderr=subprocess.STDOUT) as worker:
        try:
            cluster.first.start("alarm", "before")
            assert "before: rung" in worker.stdout.readline()
            proxy.is_down = True
            assert any("tick_failed" in line for line in worker.stdout)
            cluster.first.start("alarm", "after")
            proxy.is_down = False
            assert any("after: rung" in line for line in worker.stdout)
        finally:
            worker.kill()


# Each command has a name of its own and no idempotency key, so one that is repeated shows.
WORKER = """
import os, sys
from itertools import count
from stateledger.engine import Ledger, Unavailable
with Ledger.open(sys.argv[1]) as ledger:
    for number in count():
        name = f"{sys.argv[2]}-{number}"
        data = {"value": name} | ({} if number % 5 else {"secret": name})
        try:
            ledger.fire("counter", "cde"[number % 3], "add", data)
            outcome = "done"
        except Unavailable as error:
            outcome = error.code
        os.write(1, f"{name} {outcome}\\n".encode())
"""


class Worker:
    def __init__(self, host, name):
        self.process, self.outcomes = python(WORKER, host.path, name), {}
        self._reader = threading.Thread(target=self._read)
        self._reader.start()

    def done(self):
        assert self.process.poll() is None, "it met an error other than Unavailable"
        return list(self.outcomes.values()).count("done")

    def kill(self):
        self.process.kill()
        self.process.wait()
        self._reader.join()

    def _read(self):
        with self.process.stdout as lines:
            for name, outcome in map(str.split, lines):
                self.outcomes[name] = outcome


def test_four_writers_race_through_kills_cuts_and_crashes(cluster_on, new_server):
    rng = random.Random(11)
    with new_server() as server, postgres.Proxy(server) as proxy:
        cluster = cluster_on(server, proxy.dsn)
        hosts = [cluster.first, *map(cluster.join, "bcd")]
        for id in "de":
            cluster.first.start("counter", id)
        fates = ["unsent", "half", "unanswered", *[None] * 40]
        proxy.fate = lambda message: rng.choice(fates) if b'"prev"' in message else None
        running = [Worker(host, f"w{number}") for number, host in enumerate(hosts)]
        workers = list(running)

        def let_each_advance():
            marks = [worker.done() + 10 for worker in running]
            until(lambda: all(w.done() >= m for w, m in zip(running, marks, strict=True)))

        try:
            for number, host in enumerate(hosts):
                let_each_advance()
                running[number].kill()
                running[number] = Worker(host, f"w{len(workers)}")
                workers.append(running[number])
                if number % 2:
                    server.stop(crash=number == 1)
                    server.start()
            let_each_advance()
            until(lambda: len(set(proxy.cuts)) == 3)
        finally:
            for worker in running:
                worker.kill()
        proxy.fate = lambda message: None
        cluster.first.start("counter", "last")  # No commit that is still in flight can land now.

        cluster.agree(*hosts)
        with cluster.first.snapshot() as snapshot:
            recorded = Counter(e.data["value"] for e in snapshot.events() if e.trigger == "add")
        assert set(recorded.values()) == {1}
        answers = {"done": 1, "database_unreachable": 0, "busy": 0}
        for worker in workers:
            for name, outcome in worker.outcomes.items():
                assert outcome == "outcome_unknown" or recorded[name] == answers[outcome], name
