import os
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime, timedelta

import pytest

from polling import until
from stateledger.engine import Ledger, Machine, Worker
from stateledger.engine.testing import FakeClock, run_worker, temporary_ledger
from stateledger.eventstore.records import parse_time
from stateledger.services.backup import backup, restore, resume
from support import refused

QUICK = Machine(name="quick", states={"over": {"final": True}})
SLOW = Machine(
    name="slow",
    states=["open", "over"],
    initial="open",
    final=["over"],
    transitions=[{"trigger": "finish", "source": "open", "dest": "over"}],
)
REPORT = Machine(
    name="report",
    context={"at": "time", "until": "time"},
    create={
        "data": {"at": "time", "until": "time", "secret": "private?"},
        "only_from": ["schedule.start"],
        "require": {"live": "data.at < data.until"},
        "set": {"at": "data.at", "until": "data.until"},
    },
    states={"writing": {"do": {"action": "write"}, "done": "over"}, "over": {"final": True}},
)
HOURLY = "0 * * * *"


@contextmanager
def ledger_at(at="2030-01-01T00:00:00Z"):
    clock = FakeClock(at)
    with temporary_ledger(QUICK, SLOW, REPORT, clock=clock) as ledger:
        yield ledger, clock
        assert ledger.verify().ok


def work(ledger, machine="quick", data=None, cron=HOURLY, **settings):
    """Each call is a restart."""
    worker = Worker(ledger)
    worker.action("write")(lambda attempt: None)
    worker.schedule("s", machine, data, cron=cron, **settings)
    run_worker(worker)


def runs(ledger, machine="quick"):
    """The hour and minute of each, in UTC."""
    return [each.id[-6:-1] for each in ledger.instances(machine)]


def triggers(ledger):
    return [each.trigger for each in ledger.history("schedule", "s")]


def test_each_moment_starts_once_and_not_early_however_often_workers_restart():
    with ledger_at() as (ledger, clock):
        for wait, expected in [(0, []), (3599.999, []), (0.001, ["01:00"]), (1, ["01:00"])]:
            clock.advance(wait)
            work(ledger)
            assert runs(ledger) == expected
        assert ledger.instances("quick")[0].id == "s/2030-01-01T01:00Z"
        assert triggers(ledger) == ["create", "start", "done"]


@pytest.mark.parametrize(
    ("day", "cron", "expected"),
    [
        # Berlin's clocks go from 02:00 to 03:00, and from 03:00 to 02:00, at 01:00 UTC.
        ("2030-03-30", "30 2 * * *", ["01:00"]),
        ("2030-03-30", "15,45 2,3 * * *", ["01:00", "01:15", "01:45"]),
        ("2030-03-30", "30 * * * *", ["23:30", "00:30", "01:30", "02:30"]),
        ("2030-10-26", "30 2 * * *", ["00:30"]),
        ("2030-10-26", "30 * * * *", ["23:30", "00:30", "01:30", "02:30"]),
    ],
)
@pytest.mark.parametrize("minutes", [20, 240])
def test_changes_of_daylight_saving(day, cron, expected, minutes):
    with ledger_at(f"{day}T23:00:00Z") as (ledger, clock):
        for _ in range(240 // minutes + 1):
            work(ledger, cron=cron, zone="Europe/Berlin", missed="all", overlap="allow")
            clock.advance(minutes * 60)
        assert runs(ledger) == expected


def test_a_schedule_made_in_the_repeated_hour_does_not_start_for_its_first_pass():
    with ledger_at("2030-10-27T01:10:00Z") as (ledger, clock):
        for _ in range(2):
            work(ledger, cron="30 2 * * *", zone="Europe/Berlin")
            clock.advance("1h")
        assert triggers(ledger) == ["create"]


@pytest.mark.parametrize(
    ("settings", "down", "expected"),
    [
        ({}, "5h30m", ["05:00"]),
        ({"missed": "skip"}, "5h1m", []),
        ({"missed": "skip"}, "5h59s", ["05:00"]),
        ({"missed": "all", "overlap": "wait", "max_catch_up": 2}, "5h30m", ["04:00", "05:00"]),
        ({"cron": "* * * * *"}, "36500d7m", ["00:07"]),
    ],
)
def test_missed_moments(settings, down, expected):
    with ledger_at() as (ledger, clock):
        work(ledger, **settings)
        clock.advance(down)
        work(ledger, **settings)
        assert runs(ledger) == expected
        skip = ledger.history("schedule", "s")[1]
        assert skip.trigger == "skip" and skip.data["reason"].startswith("missed since 2030-01-01")


@pytest.mark.parametrize(
    ("overlap", "meanwhile", "afterwards"),
    [("skip", [], []), ("wait", [], ["02:00"]), ("allow", ["02:00"], ["02:00"])],
)
def test_overlap(overlap, meanwhile, afterwards):
    with ledger_at() as (ledger, clock):
        work(ledger, "slow", overlap=overlap)
        for _ in range(2):
            clock.advance("1h")
            work(ledger, "slow", overlap=overlap)
        assert runs(ledger, "slow") == ["01:00", *meanwhile]
        ledger.fire("slow", "s/2030-01-01T01:00Z", "finish")
        work(ledger, "slow", overlap=overlap)
        assert runs(ledger, "slow") == ["01:00", *afterwards]
        assert ledger.get("schedule", "s").state == ("running" if afterwards else "idle")


def test_a_changed_expression_counts_from_the_change_and_other_changes_lose_nothing():
    with ledger_at() as (ledger, clock):
        work(ledger)
        clock.advance("1h40m")
        work(ledger, overlap="wait")
        work(ledger, cron="30 * * * *")
        clock.advance("50m")
        work(ledger, cron="30 * * * *")
        assert runs(ledger) == ["01:00", "02:30"]


def test_a_running_worker_follows_what_a_newer_one_has_recorded():
    with ledger_at() as (ledger, clock):
        old = Worker(ledger)
        old.schedule("s", "quick", cron=HOURLY)
        with old.running():
            until(lambda: ledger.find("_machine", "schedule") and ledger.find("schedule", "s"))
            work(ledger, cron="30 * * * *")
            clock.advance("1h10m")
            until(lambda: runs(ledger))
        assert (runs(ledger), triggers(ledger).count("change")) == (["00:30"], 1)


def test_a_start_that_is_refused_is_on_record_and_is_not_tried_again(caplog):
    data = {"until": datetime(2030, 1, 1, 1, 30, tzinfo=UTC)}
    with ledger_at() as (ledger, clock):
        for wait in (0, "1h", "1h", "1m"):
            clock.advance(wait)
            work(ledger, "report", data, moment_field="at")
        (report,) = ledger.instances("report")
        assert (report.state, report.context["at"]) == ("over", parse_time("2030-01-01T01:00:00Z"))
        assert triggers(ledger) == ["create", "start", "done", "refuse"]
        assert "data.at < data.until" in ledger.get("schedule", "s").context["refusal"]
        assert caplog.text.count("the run of 2030-01-01T02:00Z was refused") == 1


def test_a_held_ledger_starts_nothing(tmp_path):
    since = datetime.now(UTC) - timedelta(hours=2)
    with ledger_at("2020-01-01T00:00:00Z") as (ledger, _):
        work(ledger)
        backup(ledger, tmp_path / "backup", with_key=True)
    restore(tmp_path / "backup", tmp_path / "held", key_file=tmp_path / "backup" / "signing.key")
    with Ledger.open(tmp_path / "held") as held:
        work(held, since=since)
        assert triggers(held) == ["create"]
        with refused("guard_failed", "live"):
            held.fire("schedule", "s", "start", {"moment": since, "label": "x"})
        resume(held, reason="the original is gone")
        work(held)
        assert runs(held)


def test_the_rules_refuse_a_start_that_is_early_repeated_or_overlapping():
    with ledger_at() as (ledger, clock):
        work(ledger, "slow")
        clock.advance("1h")
        work(ledger, "slow")
        clock.advance("1h")
        for hour, guard in [(1, "once"), (3, "not_early"), (2, "may_overlap")]:
            moment = f"2030-01-01T0{hour}:00:00Z"
            with refused("guard_failed", guard):
                ledger.fire("schedule", "s", "start", {"moment": moment, "label": "x"})


@pytest.mark.slow
@pytest.mark.every_backend
def test_workers_in_several_processes_start_each_moment_once(empty):
    empty.declare(QUICK)
    program = """
import sys
from datetime import UTC, datetime
from stateledger.engine import Ledger, Worker
with Ledger.open(sys.argv[1], role="agent") as ledger:
    worker = Worker(ledger)
    assert "cronsim" not in sys.modules
    worker.schedule("s", "quick", cron="0 0 1 * *", zone="Asia/Tokyo", missed="all", overlap="wait",
                    max_catch_up=1000, since=datetime(2020, 1, 1, tzinfo=UTC))
    print(flush=True)
    sys.stdin.read()
    worker.run(until_idle=True)
"""
    command, pipe = [sys.executable, "-c", program, empty.path], subprocess.PIPE
    no_system_zones = os.environ | {"PYTHONTZPATH": ""}
    with ExitStack() as stack:
        workers = [
            stack.enter_context(
                subprocess.Popen(command, stdin=pipe, stdout=pipe, env=no_system_zones)
            )
            for _ in range(3)
        ]
        for each in workers:
            each.stdout.readline()
        for each in workers:
            each.stdin.close()
    assert [each.returncode for each in workers] == [0, 0, 0]
    months = [each.id[2:9] for each in empty.instances("quick")]
    assert len(months) > 48
    assert months == [f"{2020 + n // 12}-{n % 12 + 1:02}" for n in range(len(months))]
    assert triggers(empty) == ["create", *["start", "done"] * len(months)]
    assert empty.verify().ok


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"cron": "@daily"}, "five fields"),
        ({"cron": "* * * * * *"}, "five fields"),
        ({"cron": None}, "five fields"),
        ({"cron": "61 * * * *"}, "bad minute"),
        ({"cron": "0 0 30 2 *"}, "bad day"),
        ({"cron": "0 0 */31 2 1#5"}, "no day"),
        ({"zone": "Berlin"}, "time zone"),
        ({"zone": "Europe"}, "time zone"),
        ({"zone": "../x"}, "time zone"),
        ({"zone": None}, "time zone"),
        ({"overlap": "queue"}, "skip, wait, allow"),
        ({"missed": "all"}, '"wait" or "allow"'),
        ({"max_catch_up": 0}, "from 1 to"),
        ({"since": datetime(2030, 1, 1)}, "time zone"),
        ({"data": [1]}, "map of fields"),
        ({"machine": "report", "data": {"secret": "x"}}, "public record"),
        ({"machine": "report", "data": {"until": "soon"}}, "until"),
    ],
)
def test_bad_settings_are_refused_and_nothing_is_recorded(settings, words):
    with ledger_at() as (ledger, _):
        with refused("bad_value", words):
            work(ledger, **settings)
        assert ledger.find("_machine", "schedule") is None


def test_a_schedule_needs_a_name_of_its_own_and_a_machine_that_it_may_start():
    with ledger_at() as (ledger, _):
        with refused("unknown_machine", "quik"):
            work(ledger, "quik")
        with refused("guard_failed", "not_of_do"):
            work(ledger, "action")
        worker = Worker(ledger)
        worker.schedule("s", "quick", cron=HOURLY)
        with refused("already_exists", "schedule"):
            worker.schedule("s", "slow", cron=HOURLY)
