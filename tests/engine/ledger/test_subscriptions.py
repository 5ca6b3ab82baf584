import json
import os
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from polling import until
from stateledger.engine import Ledger
from stateledger.engine.ledger import lulls
from stateledger.engine.ledger.ledger import submitter_of
from stateledger.engine.ledger.state_watch import StateWatch
from support import cli, cli_json, copy_of, python, refused, size

pytestmark = pytest.mark.postgres_too


def add(ledger, count, value=None):
    with ledger.batch():
        if not ledger.find("counter", "c"):
            ledger.start("counter", "c")
        for _ in range(count):
            ledger.fire("counter", "c", "add", {"value": value})


def seqs(ledger, **options):
    with ledger.subscribe(timeout_s=0, **options) as events:
        return [event.seq for event in events]


def test_it_catches_up_and_follows_another_process(ledger):
    add(ledger, 2)
    events = ledger.subscribe(after=3, machine="counter", timeout_s=60)
    assert [next(events).seq, next(events).seq] == [4, 5]
    ledger.start("review", "r", {"author": "ann"})
    with ThreadPoolExecutor() as pool:
        pool.submit(cli, "--ledger", ledger.path, "fire", "counter", "c", "close")
        assert next(events).trigger == "close"


@pytest.mark.slow
def test_a_pause_of_10000_writes_leaves_no_gap_in_bounded_memory(ledger):
    events = ledger.subscribe(timeout_s=0)
    assert next(events).seq == 0
    add(ledger, 10_000, "x" * 500)
    tracemalloc.start()
    try:
        for count, event in enumerate(events, 1):
            assert event.seq == count
        assert tracemalloc.get_traced_memory()[1] < 2_000_000
    finally:
        tracemalloc.stop()
    assert count == 10_003


def test_a_consumer_that_dies_half_way_resumes_at_the_event_in_hand(ledger):
    add(ledger, 600)
    consumer = """
import os, sys
from stateledger.engine import Ledger
for event in Ledger.open(sys.argv[1], readonly=True).subscribe(consumer="mailer"):
    if event.seq == 300:
        os.kill(os.getpid(), 9)
"""
    assert python(consumer, ledger.path).wait() == -9
    assert seqs(ledger, consumer="mailer", after=2) == list(range(300, 604))
    assert seqs(ledger, consumer="mailer") == []
    assert seqs(ledger, consumer="../Mailer", after=601) == [602, 603]
    assert ledger.verify().ok


def test_a_clean_exit_keeps_the_place_and_an_exception_does_not(ledger):
    with ledger.subscribe(consumer="c") as events:
        next(events)
        with refused("consumer_busy"):
            ledger.subscribe(consumer="c")
    with pytest.raises(KeyError), ledger.subscribe(consumer="c") as events:
        raise KeyError(next(events))
    assert seqs(ledger, consumer="c") == [1, 2]


@pytest.mark.embedded
def test_a_place_in_another_history_is_refused(ledger, tmp_path):
    with Ledger.open(copy_of(ledger, tmp_path / "older")) as older:
        add(ledger, 1)
        add(older, 5)
        seqs(ledger, consumer="c")
        (ledger.path / "local").rename(older.path / "local")
        with refused("lost_place"):
            seqs(older, consumer="c")


@pytest.mark.parametrize(
    ("options", "code"),
    [({"after": 3}, "unknown_seq"), ({"after": "1"}, "bad_value"), ({"consumer": ""}, "limit")],
)
def test_bad_subscriptions_are_refused_at_once(ledger, options, code):
    with refused(code):
        ledger.subscribe(**options)


@pytest.mark.parametrize("after", [None, "x", 1 << 64])
def test_reads_refuse_an_after_that_is_no_seq(ledger, after):
    with refused("bad_value"):
        ledger.history("_ledger", "self", after=after)
    with refused("bad_value"), ledger.snapshot() as snapshot:
        snapshot.events(after)


def test_wait(ledger):
    with refused("timeout", "does not exist"):
        ledger.wait("review", "r", "review", timeout_s=0.01)
    with refused("unknown_state", "merged"):
        ledger.wait("review", "r", ["merge"])
    with refused("unknown_machine"):
        ledger.wait("revue", "r", "draft")
    with refused("bad_value"):
        ledger.wait("review", "r", [])
    in_passing = StateWatch(submitter_of(ledger), "review", "r", "review")
    with ThreadPoolExecutor() as pool:
        waiter = pool.submit(ledger.wait, "review", "r", {"merged"}, timeout_s=60)
        with ledger.batch():
            ledger.start("review", "r", {"author": "ann"})
            ledger.fire("review", "r", "submit")
            ledger.fire("review", "r", "approve", {"reviewer": "bob"})
        assert waiter.result().revision == 3
    assert in_passing.poll().revision == 2
    with refused("finished", "merged"):
        ledger.wait("review", "r", "draft")


def test_tail_keeps_a_consumers_event_that_nobody_read(ledger):
    tail = ("--ledger", ledger.path, "tail", "--consumer", "mailer")
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer) as unread:
        command = [sys.executable, "-m", "stateledger.interfaces.cli", *tail]
        subprocess.run(command, stdout=unread, check=True)
    assert cli_json(*tail)["events"][0]["seq"] == 0


@pytest.mark.slow
def test_tail(ledger):
    add(ledger, 20, "\x1b[2J")
    ledger.start("review", "r", {"author": "ann"})
    tail = ("--ledger", ledger.path, "tail")
    text = cli(*tail).stdout
    assert (len(text.splitlines()), "\x1b" in text) == (10, False)
    events = cli_json(*tail, "-n", 2, "--machine", "counter")["events"]
    assert [event["seq"] for event in events] == [22, 23]
    assert cli_json(*tail, "--after", 99, status=1)["code"] == "unknown_seq"
    command = [sys.executable, "-m", "stateledger.interfaces.cli", *tail, "-f", "-n1", "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as follower:
        try:
            assert json.loads(follower.stdout.readline())["result"]["seq"] == 24
            ledger.fire("review", "r", "submit")
            assert json.loads(follower.stdout.readline())["result"]["trigger"] == "submit"
        finally:
            follower.kill()


def test_a_new_consumer_begins_with_the_last_few_if_it_asks(ledger):
    def seqs():
        tail = ("--ledger", ledger.path, "tail", "-n", 1, "--consumer", "late")
        return [event["seq"] for event in cli_json(*tail)["events"]]

    assert seqs() == [2]
    ledger.start("counter", "a"), ledger.start("counter", "b")
    assert seqs() == [3, 4]


@pytest.mark.skipif(sys.platform != "linux", reason="needs inotify")
@pytest.mark.every_backend
def test_idle_followers_share_four_doorbells_that_close_with_the_handle(
    ledger, reopen, monkeypatch
):
    def watches():
        links = map(os.path.realpath, Path("/proc/self/fd").iterdir())
        return sum(link.endswith("inotify") for link in links)

    monkeypatch.setattr(lulls, "_QUIET_AFTER_S", 0)
    ledger.start("counter", "c")
    before = watches()
    with reopen(ledger.path) as idle, ThreadPoolExecutor(6) as pool:
        events = [idle.subscribe(after=size(ledger) - 1, timeout_s=120) for _ in range(5)]
        woken = [pool.submit(next, each) for each in events]
        woken.append(pool.submit(idle.wait, "counter", "c", "closed", timeout_s=120))
        until(lambda: watches() >= before + 4)
        closed = ledger.fire("counter", "c", "close")
        assert [each.result().seq for each in woken] == [closed.seq] * 6
        assert watches() == before + 4
    assert watches() == before
