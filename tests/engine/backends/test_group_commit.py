"""Threads on one handle share commits, and none pays for what happens to another."""

import io
import itertools
import os
import signal
import sys
import threading
import time
from concurrent.futures import Future
from functools import partial
from pathlib import Path

import pytest

from polling import until
from stateledger.engine import Ledger, Unavailable
from stateledger.engine.backends import group_commit
from stateledger.engine.ledger.ledger import submitter_of
from stateledger.engine.store.draft import Draft
from stateledger.eventstore import environment
from support import COUNTER, python, size

pytestmark = pytest.mark.postgres_too


class Gate:
    """A clock at which a commit can be held, with the write lock and with those it has gathered."""

    def __init__(self):
        self.passes = threading.Semaphore(0)
        self.arrivals = threading.Semaphore(0)
        self.left_to_hold = 0

    def __call__(self):
        if self.left_to_hold:
            self.left_to_hold -= 1
            self.arrivals.release()
            assert self.passes.acquire(timeout=120)
        return time.time_ns() // 1000


class Crowd:
    def __init__(self, ledger, gate):
        self.ledger, self.gate = ledger, gate
        self.line = submitter_of(ledger).handover._line._line

    def hold(self, commits=1):
        """Until `go`, the front of the line is in a commit of its own."""
        self.gate.left_to_hold = commits
        self.holder = on_thread(self.ledger.fire, "counter", "held", "add")
        assert self.gate.arrivals.acquire(timeout=120)

    def join(self, call, *arguments):
        before = len(self.line)
        future = on_thread(call, *arguments)
        until(lambda: len(self.line) > before)
        return future

    def add(self, data=None):
        return self.join(self.ledger.fire, "counter", "c", "add", data)

    def go(self):
        self.gate.passes.release()
        self.holder.result(120)

    def commits(self, after):
        """How many records each has, from the held one on."""
        with self.ledger.snapshot() as snapshot:
            ends = [event.seq for event in snapshot.events(after - 1) if not event.more]
        return [end - start for start, end in itertools.pairwise([after - 1, *ends])]

    @property
    def count(self):
        return self.ledger.get("counter", "c").context["n"]


def on_thread(call, *arguments):
    def run():
        try:
            future.set_result(call(*arguments))
        except BaseException as error:
            future.set_exception(error)

    future = Future()
    threading.Thread(target=run, daemon=True).start()
    return future


def counts(futures):
    return [future.result(120).context["n"] for future in futures]


@pytest.fixture
def crowd(store, tmp_path, monkeypatch):
    monkeypatch.setattr(group_commit, "_LONGEST_IN_LINE_S", 120)
    monkeypatch.setattr(group_commit, "_GRACE_S", 120)
    with store(tmp_path / "ledger", clock=(gate := Gate()), lock_timeout_s=1200) as ledger:
        ledger.declare(COUNTER)
        for id in ("held", "c"):
            ledger.start("counter", id)
        yield Crowd(ledger, gate)
        assert not submitter_of(ledger).handover._line._line
        assert ledger.verify().ok


def test_those_who_waited_share_the_next_commit_in_order_and_on_no_new_thread(crowd):
    start = size(crowd.ledger)
    crowd.hold()
    secrets = ["small", io.BytesIO(b"L" * 70_000), "", "last"]
    adds = [crowd.add({"secret": secret}) for secret in secrets]
    crowd.go()
    assert counts(adds) == [1, 2, 3, 4]
    assert crowd.commits(start) == [1, 4]
    with crowd.ledger.snapshot() as snapshot:
        assert snapshot.content(adds[1].result().seq, "secret") == b"L" * 70_000
        assert snapshot.content(adds[3].result().seq, "secret") == b"last"
    assert not [each for each in threading.enumerate() if each.name == "stateledger-writer"]


def test_claims_of_once_share_a_commit(crowd):
    crowd.ledger.once("first", int)
    start = size(crowd.ledger)
    crowd.hold()
    calls = [crowd.join(crowd.ledger.once, key, str.upper, key) for key in "abc"]
    crowd.go()
    assert [call.result(120) for call in calls] == list("ABC")
    assert crowd.commits(start)[:2] == [1, 3]


def test_a_refusal_and_a_conflict_are_their_callers_alone(crowd):
    ledger, is_decided, may_commit = crowd.ledger, threading.Event(), threading.Event()

    def batch():
        with ledger.batch():
            ledger.start("counter", "never")
            ledger.fire("counter", "c", "add")
            is_decided.set()
            assert may_commit.wait(120)

    stale = on_thread(batch)
    assert is_decided.wait(120)
    start = size(ledger)
    crowd.hold()
    bad, first = crowd.add({"colour": "red"}), crowd.add()
    may_commit.set()
    until(lambda: len(crowd.line) == 4)
    second = crowd.add()
    crowd.go()
    assert counts([first, second]) == [1, 2]
    assert (bad.exception(120).code, stale.exception(120).code) == ("bad_payload", "conflict")
    assert crowd.commits(start) == [1, 2]


@pytest.mark.parametrize("place", [0, 1])
def test_a_command_that_breaks_the_commit_fails_only_its_caller(crowd, monkeypatch, place):
    def run(draft, command, run=Draft.run):
        assert command.data.get("value") != "poison"
        return run(draft, command)

    monkeypatch.setattr(Draft, "run", run)
    crowd.hold()
    adds = [crowd.add({"value": "poison" if each == place else 1}) for each in range(3)]
    crowd.go()
    assert isinstance(adds.pop(place).exception(120), AssertionError)
    assert sorted(counts(adds)) == [1, 2]


def test_a_rotation_has_its_commit_to_itself(crowd):
    start = size(crowd.ledger)
    crowd.hold()
    before, rotation = [crowd.add(), crowd.add()], crowd.join(crowd.ledger.rotate_key)
    after = [crowd.add(), crowd.add()]
    crowd.go()
    assert counts(before + after) == [1, 2, 3, 4] and rotation.result(120)
    assert crowd.commits(start) == [1, 2, 1, 2]


def test_a_leader_that_dies_at_any_moment_leaves_each_follower_a_true_answer(crowd, backend):
    files = (str(Path(group_commit.__file__).parent), environment.__file__)

    def lead(calls_left):
        def die(frame, event, argument):
            nonlocal calls_left
            if event in ("call", "c_return") and frame.f_code.co_filename.startswith(files):
                calls_left -= is_in_line.is_set()
                if calls_left < 0:
                    raise SystemExit

        sys.setprofile(die)
        return crowd.ledger.fire("counter", "held", "add")

    for moment in itertools.count(0, 1 if backend == "embedded" else 5):
        before, is_in_line = crowd.count, threading.Event()
        crowd.hold()
        leader, adds = crowd.join(lead, moment), [crowd.add(), crowd.add()]
        is_in_line.set()
        crowd.go()
        if failures := [error for each in adds if (error := each.exception(120))]:
            assert backend == "shared"
            assert [error.code for error in failures] == ["outcome_unknown"] * 2
        else:
            assert sorted(counts(adds)) == [before + 1, before + 2] and crowd.count == before + 2
        if leader.exception(120) is None:
            break
        assert isinstance(leader.exception(), SystemExit)
    assert moment > 50


@pytest.mark.skipif(sys.platform == "win32", reason="needs signals")
@pytest.mark.parametrize("is_gathered", [False, True])
def test_after_ctrl_c_a_waiting_command_is_committed_already_or_never(crowd, is_gathered):
    def interrupt():
        until(lambda: len(crowd.line) == 3)
        last = crowd.add()
        if is_gathered:
            crowd.go()
            assert crowd.gate.arrivals.acquire(timeout=120)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGUSR1)
        until(lambda: raised)
        if is_gathered:
            crowd.gate.passes.release()
        return last

    def ctrl_c(*_):
        raised.append(True)
        raise KeyboardInterrupt

    raised, handler = [], signal.signal(signal.SIGUSR1, ctrl_c)
    crowd.hold(commits=1 + is_gathered)
    first, last = crowd.add(), on_thread(interrupt)
    with pytest.raises(KeyboardInterrupt):
        crowd.ledger.fire("counter", "c", "add")
    signal.signal(signal.SIGUSR1, handler)
    if is_gathered:
        assert crowd.count == 3
    else:
        crowd.go()
    assert counts([first, last.result(120)]) == [1, 2 + is_gathered]


def test_each_thread_behind_a_stuck_commit_gets_busy_and_has_written_nothing(store, tmp_path):
    with store(tmp_path / "ledger", clock=(gate := Gate()), lock_timeout_s=0.2) as ledger:
        ledger.declare(COUNTER)
        for id in ("held", "c"):
            ledger.start("counter", id)
        crowd = Crowd(ledger, gate)
        crowd.hold()
        adds = [on_thread(ledger.fire, "counter", "c", "add") for _ in range(6)]
        errors = [each.exception(120) for each in adds]
        crowd.go()
        assert all(isinstance(error, Unavailable) and error.code == "busy" for error in errors)
        assert crowd.count == 0


def test_a_command_from_inside_a_commit_is_refused_and_does_not_wait_for_itself(tmp_path):
    def clock():
        if calls:
            with pytest.raises(Unavailable, match="in the middle of another write"):
                calls.pop()()
        return time.time_ns() // 1000

    calls = []
    with Ledger.create(tmp_path / "ledger", clock=clock, lock_timeout_s=float("inf")) as ledger:
        ledger.declare(COUNTER)
        calls.append(partial(ledger.start, "counter", "inner"))
        ledger.start("counter", "outer")
        assert not calls and [each.id for each in ledger.instances("counter")] == ["outer"]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="this system can't fork")
@pytest.mark.parametrize("library", ["threading", pytest.param("gevent", marks=pytest.mark.slow)])
def test_a_child_forked_among_busy_writers_commits_only_its_own(ledger, library):
    script = """
import sys
if sys.argv[2] == "gevent":
    from gevent import monkey
    monkey.patch_all()
import os, signal, threading, time
from stateledger.engine import Ledger

ledger = Ledger.open(sys.argv[1])
ledger.start("counter", "c")
def add():
    for _ in range(10):
        ledger.fire("counter", "c", "add")
        time.sleep(0)
threads = [threading.Thread(target=add) for _ in range(6)]
for each in threads:
    each.start()
if sys.argv[2] == "gevent":  # A child would go on with every greenlet.
    [each.join() for each in threads]
for _ in range(3):
    if os.fork() == 0:
        signal.alarm(100)
        ledger.fire("counter", "c", "add")
        os._exit(0)
    assert os.wait()[1] == 0
[each.join() for each in threads]
"""
    with python(script, ledger.path, library) as process:
        assert process.wait(120) == 0
    assert ledger.get("counter", "c").context["n"] == 63
