import json
import subprocess
import sys
import threading
import time

import pytest

from polling import until
from stateledger.engine import Ledger, Machine, verify
from stateledger.engine.ledger.ledger import submitter_of
from stateledger.engine.testing import FakeClock, temporary_ledger
from support import Forger, cli, cli_json, python, refused, size

pytestmark = pytest.mark.postgres_too

DOOR = Machine(
    name="door",
    states=["open", "shut", "locked"],
    initial="open",
    context={"blocked": {"type": "bool", "default": False}, "lock_at": "int | null"},
    transitions=[
        {
            "trigger": "swing",
            "source": "open",
            "dest": "shut",
            "after": "30m",
            "require": {"free": "not ctx.blocked and get('door', 'wedge') is None"},
        },
        {"trigger": "lock", "source": "shut", "dest": "locked", "due": "ctx.lock_at"},
        {
            "trigger": "set",
            "source": "*",
            "dest": "=",
            "data": {"blocked": "bool?", "lock_at": "int?"},
            "set": {"blocked": "data.blocked", "lock_at": "data.lock_at"},
        },
        ["push", "open", "shut"],
        ["hold", "open", "open"],
    ],
)
LONG_AGO = "2020-01-01T00:00:00Z"


@pytest.fixture
def clock():
    return FakeClock(LONG_AGO)


@pytest.fixture
def doors(store, tmp_path, clock):
    with store(tmp_path / "doors", clock=clock) as ledger:
        ledger.declare(DOOR)
        ledger.start("door", "a")
        yield ledger


def fired(ledger):
    return [(instance.id, instance.state) for instance in ledger.tick()]


def test_a_timer_fires_when_due_and_once(doors, clock):
    clock.advance(1800 - 1e-6)
    assert fired(doors) == []
    clock.advance(1e-6)
    with refused("forbidden"):
        doors.fire("door", "a", "swing")
    with doors.batch(), refused("in_batch"):
        doors.tick()
    assert (fired(doors), fired(doors)) == ([("a", "shut")], [])
    assert doors.history("door", "a")[-1].role == "system"
    assert doors.verify().ok


def test_leaving_cancels_reentering_restarts_and_staying_does_neither(doors, clock):
    for id in "bc":
        doors.start("door", id)
    clock.advance("20m")
    for id, trigger in zip("abc", ("push", "hold", "set"), strict=True):
        doors.fire("door", id, trigger)
    clock.advance("10m")
    assert fired(doors) == [("c", "shut")]
    clock.advance("20m")
    assert fired(doors) == [("b", "shut")]


def test_one_tick_follows_a_chain_after_downtime(doors, clock):
    doors.fire("door", "a", "set", {"lock_at": clock() + 5})
    clock.advance("9d")
    assert fired(doors) == [("a", "shut"), ("a", "locked")]


def test_a_refused_timer_waits_until_its_instance_changes(doors, clock, caplog):
    doors.fire("door", "a", "set", {"blocked": True})
    doors.start("door", "b")
    clock.advance("1h")
    assert fired(doors) == [("b", "shut")]
    with Ledger.open(doors.path, clock=clock) as other:
        assert fired(other) == []
    assert caplog.text.count("timer_refused") == 1
    doors.fire("door", "a", "set", {"blocked": False})
    assert fired(doors) == [("a", "shut")]


def waiter(**timer):
    move = {"trigger": "go", "source": "on", "dest": "off", "after": "1d", **timer}
    return Machine(name="waiter", states=["on", "off"], initial="on", transitions=[move])


GATE = Machine(
    name="gate", states=["shut", "open"], initial="shut", transitions=[["open", "shut", "open"]]
)
TOMORROW_NOON_US = FakeClock("2020-01-02T12:00:00Z")()
OBSTACLES = {
    "another instance": (
        {"require": {"free": "get('door', 'a').state == 'shut'"}},
        lambda ledger, clock: ledger.fire("door", "a", "push"),
    ),
    "a follow-up's target": (
        {"then": [{"fire": "door.push", "id": "'b'"}]},
        lambda ledger, clock: ledger.start("door", "b"),
    ),
    "a machine": (
        {"then": [{"start": "gate", "id": "'g'"}]},
        lambda ledger, clock: ledger.declare(GATE),
    ),
    "the time": (
        {"require": {"late": f"now >= {TOMORROW_NOON_US}"}},
        lambda ledger, clock: clock.advance("12h"),
    ),
}


@pytest.mark.parametrize("obstacle", OBSTACLES)
def test_a_refused_timer_fires_once_what_it_read_has_changed(doors, clock, caplog, obstacle):
    timer, clear = OBSTACLES[obstacle]
    doors.fire("door", "a", "set", {"blocked": True})
    doors.declare(waiter(**timer))
    doors.start("waiter", "w")
    clock.advance("1d")
    assert (fired(doors), fired(doors)) == ([], [])
    assert caplog.text.count("machine='waiter'") == 1
    clear(doors, clock)
    assert fired(doors) == [("w", "off")]


@pytest.mark.every_backend
def test_a_refused_timer_is_retried_and_takes_no_lock_until_it_can_fire(empty, monkeypatch):
    empty.declare(GATE)
    empty.declare(waiter(after="1ms", require={"free": "get('gate', 'g') is not None"}))
    empty.start("waiter", "w")
    time.sleep(0.002)
    assert fired(empty) == []
    with monkeypatch.context() as patch:
        patch.setattr(submitter_of(empty), "submit_each", None)
        assert fired(empty) == []
    empty.start("gate", "g")
    assert fired(empty) == [("w", "off")]


def test_the_runner_tries_a_refused_timer_again_with_no_new_commit(doors, clock, caplog):
    doors.fire("door", "a", "push")
    doors.declare(waiter(**OBSTACLES["the time"][0]))
    doors.start("waiter", "w")
    clock.advance("1d")
    with doors.run_timers():
        until(lambda: "timer_refused" in caplog.text)
        clock.advance("12h")
        doors.wait("waiter", "w", "off", timeout_s=30)


def test_a_refused_timer_rests_until_a_later_one_of_its_trigger_is_due(doors, clock, monkeypatch):
    go = {"trigger": "go", "source": "on", "dest": "off", "after": "1h"}
    never = {"require": {"free": "get('door', 'z') is not None"}}
    moves = [go | never, go | {"after": "2h"}]
    doors.declare(Machine(name="waiter", states=["on", "off"], initial="on", transitions=moves))
    doors.fire("door", "a", "push")
    doors.start("waiter", "w")
    clock.advance("1h")
    assert (fired(doors), fired(doors)) == ([], [])
    doors.start("waiter", "unrelated")
    with monkeypatch.context() as patch:
        patch.setattr("stateledger.engine.ledger.timers.rehearse", None)
        assert fired(doors) == []
    clock.advance("1h")
    assert fired(doors) == [("w", "off")]


def test_a_timer_that_another_frees_fires_in_the_same_tick(doors, clock):
    doors.declare(waiter(after="1m", **OBSTACLES["another instance"][0]))
    doors.start("waiter", "w")
    clock.advance("1h")
    assert fired(doors) == [("a", "shut"), ("w", "off")]


OFFER = Machine(
    name="offer",
    states=["open", "expired"],
    initial="open",
    create={"data": {"until": "int"}, "set": {"until": "data.until"}},
    transitions=[{"trigger": "expire", "source": "open", "dest": "expired", "due": "ctx.until"}],
)
HOUR_US = 3_600_000_000


@pytest.mark.parametrize("hours_ahead", [2, 87_600])
def test_after_a_fast_clock_each_timer_waits_for_its_real_time(doors, clock, hours_ahead):
    def offer(id, until):
        return {"start": "offer", "id": repr(id), "data": {"until": until}}

    shop = Machine(
        name="shop",
        states=["open", "shut"],
        initial="open",
        create={
            "data": {"until": "int"},
            "set": {"until": "now + 60000000"},
            "then": [offer("handed now", "ctx.until")],
        },
        transitions=[
            {"trigger": "shut", "source": "open", "dest": "shut", "due": "ctx.until"},
            {
                "trigger": "offer",
                "source": "*",
                "dest": "=",
                "data": {"until": "int"},
                "then": [offer("handed on", "data.until")],
            },
        ],
    )
    doors.declare(OFFER)
    doors.declare(shop)
    until_us = clock() + 3 * HOUR_US
    doors.start("offer", "before", {"until": until_us})
    clock.now_us += hours_ahead * HOUR_US
    doors.start("offer", "during", {"until": until_us})
    clock.now_us -= hours_ahead * HOUR_US
    doors.start("offer", "after", {"until": until_us})
    doors.start("door", "b")
    doors.start("shop", "s", {"until": 0})
    doors.fire("shop", "s", "offer", {"until": until_us})

    def fired_after(time):
        clock.advance(time)
        return {instance.id for instance in doors.tick()}

    assert fired_after("59s") == set()
    assert fired_after("1s") == {"s", "handed now"}
    assert fired_after("28m") == set()
    assert fired_after("1m") == {"a"}
    assert fired_after("4m") == {"b"}
    assert fired_after("2h25m") == set()
    assert fired_after("1m") == {"before", "during", "after", "handed on"}
    assert doors.verify().ok


def test_after_a_fast_clock_a_statechart_keeps_its_waits_and_its_deadline(doors, clock):
    computed = {"entry": {"set": {"t": "now + 60000000"}}}
    timer = {"on": {"end": {"due": "ctx.t", "dest": "off"}}}
    common = {"initial": "on", "context": {"t": {"type": "int", "default": clock() + HOUR_US}}}
    for name, on in (
        ("after", {"on": {"end": {"after": "1m", "dest": "off"}}}),
        ("computed", computed | timer),
        ("given", timer),
    ):
        states = {"on": on, "on.inner": {}, "off": {"final": True}}
        doors.declare(Machine(name=name, states=states, **common))
    clock.advance("100d")
    doors.fire("door", "a", "push")
    clock.advance(-100 * 86400)
    for name in ("after", "computed", "given"):
        doors.start(name, name)
    clock.advance("1m")
    assert fired(doors) == [("after", "off"), ("computed", "off")]
    clock.advance("59m")
    assert fired(doors) == [("given", "off")]


def test_a_clock_before_1970_does_not_break_the_index():
    with temporary_ledger(DOOR, clock=FakeClock("1960-01-01T00:00:00Z")) as ledger:
        ledger.start("door", "a")
        assert ledger.verify().ok


def test_timers_that_make_each_other_due_do_not_hang_a_tick():
    moves = [{"trigger": "go", "source": a, "dest": b, "due": "0"} for a, b in ("ab", "ba")]
    with temporary_ledger(
        Machine(name="m", states=["a", "b"], initial="a", transitions=moves)
    ) as it:
        it.start("m", "x")
        assert 0 < len(it.tick()) < 100


STEP = {"due": "ctx.t", "set": {"t": "ctx.t + 1"}}
CHILDREN = [{"start": "m", "id": f"str(seq) + '{each}'"} for each in "abcdefgh"]


@pytest.mark.parametrize("then", [[], CHILDREN], ids=["creeping", "multiplying"])
def test_a_tick_ends_and_spares_no_other_timer_when_timers_run_away(then, monkeypatch):
    monkeypatch.setattr("stateledger.engine.ledger.timers._MOST_FURTHER_COMMITS", 4)
    moves = [
        {"trigger": "go", "source": a, "dest": b, **STEP, "then": then} for a, b in ("ab", "ba")
    ]
    context = {"t": {"type": "int", "default": 1}}
    runaway = Machine(name="m", states=["a", "b"], initial="a", context=context, transitions=moves)
    with temporary_ledger(runaway, OFFER) as ledger:
        ledger.start("m", "x")
        ledger.start("offer", "o", {"until": 10**15})
        assert fired(ledger).count(("o", "expired")) == 1
        assert ledger.tick()


@pytest.mark.slow
def test_workers_restarted_past_the_deadline_fire_each_timer_once(doors):
    with doors.batch():
        for number in range(599):
            doors.start("door", f"\0é{number}")
    worker = """
import sys
from stateledger.engine import Ledger
with Ledger.open(sys.argv[1], role="agent") as ledger:
    print("ready", flush=True)
    input()
    print(len(ledger.tick()))
"""
    before = size(doors)
    workers = [python(worker, doors.path, stdin=subprocess.PIPE) for _ in range(3)]
    for each in workers:
        each.stdout.readline()
    for each in workers:
        print(file=each.stdin, flush=True)
    assert sum(int(each.communicate()[0]) for each in workers) == 600 == size(doors) - before
    assert doors.verify().ok


@pytest.mark.parametrize(("at", "ok"), [("00:29:59.999999", False), ("00:30:00.000000", True)])
def test_verification_fails_a_timer_that_fired_early(doors, tmp_path, at, ok):
    forger = Forger(doors)
    seq = forger.append("door", "a", "swing", "shut", role="system", at=f"2020-01-01T{at}Z")
    report = verify(forger.export(tmp_path / "forged"))
    assert report.ok is ok
    assert ok or (report.seq == seq and "not due" in report.error)


def test_the_runner_fires_in_the_background_and_ends_with_the_handle(doors, clock):
    threads = set(threading.enumerate())
    with Ledger.open(doors.path, clock=clock) as ledger:
        ledger.run_timers()
        clock.advance("30m")
        doors.wait("door", "a", "shut", timeout_s=30)
        doors.fire("door", "a", "set", {"lock_at": 0})
        doors.wait("door", "a", "locked", timeout_s=30)
    assert set(threading.enumerate()) <= threads


def test_the_command_ticks_and_watches(doors):
    assert cli("--ledger", doors.path, "tick").stdout == "door a: shut (revision 2)\n"
    assert cli_json("--ledger", doors.path, "tick") == {"fired": []}
    command = ["-m", "stateledger.interfaces.cli", "--ledger", doors.path, "--json", "tick"]
    with subprocess.Popen([sys.executable, *command, "--watch"], stdout=subprocess.PIPE) as watcher:
        try:
            doors.fire("door", "a", "set", {"lock_at": 0})
            assert json.loads(watcher.stdout.readline())["result"]["state"] == "locked"
        finally:
            watcher.kill()
