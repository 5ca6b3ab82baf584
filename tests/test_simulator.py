"""A short run of the crash simulator, and proof that its checks can fail."""

import os
import re
import subprocess
import sys
import tempfile
from collections import Counter
from datetime import UTC, datetime
from pathlib import Path
from types import SimpleNamespace

import pytest

from support import ROOT

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(sys.platform != "linux", reason="the simulator needs Linux"),
]
UNSUPPORTED = 3


def simulate(arguments, status, **environment):
    done = subprocess.run(
        [sys.executable, "-m", "simulator", "--seed", "1", *arguments],
        cwd=ROOT / "tests",
        env=os.environ | environment,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=900,
    )
    if done.returncode == UNSUPPORTED:
        pytest.skip(done.stdout.splitlines()[-1])
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout


@pytest.fixture
def scratch():
    """Unlike `tmp_path`, it can be reached by the user that PostgreSQL runs as."""
    with tempfile.TemporaryDirectory() as path:
        os.chmod(path, 0o755)
        yield Path(path)


def counts(output, title):
    rows = output.partition(f"\n| {title} |")[2].partition("\n\n")[0]
    return {name: int(count) for name, count in re.findall(r"^\| (.+?) \| (\d+)", rows, re.M)}


def test_every_machine_is_driven_through_faults_and_every_check_holds():
    output = simulate(["--faults", "20", "--jobs", "2"], 0)
    assert sum(counts(output, "kind").values()) == 20
    machines = {path.stem for path in (ROOT / "machines").glob("[!_]*.py")}
    assert {"task", "inquiry"} <= machines <= set(counts(output, "machine"))
    assert output.endswith("Every check held after every fault.\n")


@pytest.mark.parametrize(("theme", "kind"), [("workers", "kill -9"), ("fleet", "vanished host")])
def test_actions_outlive_their_workers(theme, kind):
    output = simulate(["--faults", "5", "--theme", theme, "--kind", kind], 0)
    assert {"order", "action", "fan_out"} <= set(counts(output, "machine"))


def test_a_full_disk_is_injected_where_no_tmpfs_may_be_mounted():
    output = simulate(
        ["--faults", "5", "--theme", "upkeep", "--kind", "full disk", "--no-mount"], 0
    )
    assert counts(output, "kind") == {"full disk": 5}
    assert "ENOSPC was injected" in output


def test_power_cuts_are_left_out_with_a_reason_where_nothing_may_be_mounted():
    output = simulate(["--faults", "1", "--theme", "effects", "--no-mount"], 0)
    assert "No round ran on ext4: a power cut needs ext4 on a loop device" in output


@pytest.mark.parametrize("seed", range(3))
def test_a_run_of_100_000_has_thousands_of_power_cuts_and_every_theme(seed):
    from simulator.drivers import THEMES
    from simulator.plan import FAULTS_A_ROUND, Plan

    plan, expected = Plan(seed, 100_000), Counter()
    settings = plan.settings()
    for number in range(plan.faults // FAULTS_A_ROUND):
        _, (theme, _, kinds), faults = plan.assign(number, settings)
        expected[theme] += faults
        for kind in kinds:
            expected[kind.name] += faults * kind.weight / sum(each.weight for each in kinds)
    assert expected["power cut"] > 3000
    assert min(expected[theme] for theme in THEMES) > 300


def test_a_run_ends_at_its_time_limit_and_tells_what_it_did():
    output = simulate(["--faults", "100000", "--theme", "effects", "--minutes", "0.1"], 0)
    assert "--minutes ended the run, of which 100,000 faults were asked" in output
    assert f"\n{sum(counts(output, 'kind').values())} faults struck in " in output


def test_a_run_goes_on_after_a_failed_round_and_keeps_the_files_of_each(scratch):
    arguments = ["--faults", "2000", "--max-failures", "2", "--plant", "ignored-error"]
    output = simulate([*arguments, "--kind", "EIO", "--jobs", "2"], 1, TMPDIR=str(scratch))
    kept = re.findall(r"\) failed: .+\. Files: (.+)", output)
    assert len(kept) == 2 and sorted(map(Path, kept)) == sorted(scratch.iterdir())


def test_a_run_until_one_check_fails_goes_on_past_the_failures_of_others(scratch):
    arguments = ["--faults", "2000", "--max-failures", "2", "--until", "every action ends"]
    arguments += ["--plant", "ignored-error", "--kind", "EIO"]
    output = simulate(arguments, 1, TMPDIR=str(scratch))
    assert "\n--max-failures ended the run" in output and "\n2 of " in output


@pytest.mark.parametrize(
    ("plant", "kind", "check"),
    [
        ("early-ack", "kill -9", "nothing acknowledged is lost"),
        ("blind-retry", "kill -9", "no outside action ran twice"),
        ("blind-denial", "kill -9", "no outside action ran twice"),
        ("undead-worker", "kill -9", "every action ends"),
        ("early-stamp", "kill -9", "views equal a rebuild"),
        ("ignored-error", "EIO", "the ledger verifies"),
        ("orphan-batch", "Ctrl-C", "nothing acknowledged is lost"),
        ("endless-wait", "suspension", "no wait is endless"),
        ("stale-handle", "replaced directory", "nothing acknowledged is lost"),
        ("hidden-row", "flipped bit", "the ledger verifies"),
        ("no-sync", "power cut", "the ledger verifies"),
        ("unlogged-commit", "PostgreSQL restart", "nothing acknowledged is lost"),
        ("visible-commit", "PostgreSQL failover", "nothing acknowledged is lost"),
    ],
)
def test_a_planted_bug_is_caught_by_its_check(plant, kind, check, scratch):
    # A bug can have several symptoms, and the scheduler decides which of them comes first.
    arguments = ["--faults", "2000", "--max-failures", "10", "--until", check]
    output = simulate([*arguments, "--plant", plant, "--kind", kind], 1, TMPDIR=str(scratch))
    assert f"\nFAILED: {check}\n" in output and "\n--until ended the run" in output
    (kept,) = re.findall(rf"\) failed: {check}\. Files: (.+)", output)
    assert Path(kept, "disk", "ledger", "data.mdb").exists()


def test_a_schedule_may_skip_only_what_a_jump_of_the_clock_put_beyond_its_catching_up():
    from simulator.drivers.schedules import check_years

    def check(*steps):
        events = [
            SimpleNamespace(
                trigger=trigger,
                data={"moment": int(datetime(year, 1, 1, tzinfo=UTC).timestamp()) * 10**6},
                at=f"{now}-06-01T00:00:00.000000Z",
            )
            for trigger, year, now in [("skip", 2022, 2026), ("start", 2023, 2026), *steps]
        ]
        check_years("yearly", events)

    check(("start", 2024, 2026))
    check(("skip", 2024, 2028), ("start", 2025, 2028))
    for trigger, year in [("skip", 2024), ("start", 2023), ("start", 2025), ("refuse", 2024)]:
        with pytest.raises(AssertionError, match=f"{trigger} of {year} after 2023"):
            check((trigger, year, 2027))
