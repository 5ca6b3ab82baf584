import asyncio
import shutil
import subprocess
import sys

import pytest

from polling import until
from stateledger.engine import AsyncLedger, Machine, Refused, Worker
from stateledger.services.actions import add_ask_action, add_prompt_action, private_result
from stateledger.services.ask import records
from stateledger.services.jobs import Jobs
from stateledger.services.jobs.job import Job
from support import ROOT, files_holding

PROMPT = {"action": "prompt", "input": {"prompt": "data.secret"}, "result": {"answer": "private"}}
# It ends by itself if the test is cut short.
GATED = "for n in $(seq 2000); do [ -e go ] && break; sleep 0.05; done; tr a-z A-Z"
DYING_WORKER = """
import os, sys
from stateledger.engine import Ledger, Worker
from stateledger.services.actions import add_prompt_action
from stateledger.services.jobs import Jobs
start = Jobs.start
Jobs.start = lambda *args, **options: (start(*args, **options), os._exit(9))
worker = Worker(Ledger.open(sys.argv[1]))
add_prompt_action(worker, {"sh": {"type": "process", "command": ["sh", "-c", "echo >> runs; cat"]}})
worker.run()
"""


@pytest.fixture(autouse=True)
def _in_own_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def worker_for(ledger, script, **options):
    worker = Worker(ledger, **options)
    command = ["sh", "-c", f"echo >> runs; {script}"]
    add_prompt_action(worker, {"sh": {"type": "process", "command": command}})
    return worker


def runs(tmp_path):
    return (tmp_path / "runs").read_text().count("\n") if (tmp_path / "runs").exists() else 0


def test_a_job_outlasts_its_worker_and_a_hold_and_stays_private(office, tmp_path):
    office.start(PROMPT, "whisper")
    worker_for(office.ledger, GATED).run(until_idle=True)
    office.ledger.fire("case", "1", "hold")
    worker_for(office.ledger, GATED).run(until_idle=True)
    assert office.action.state == "pending"
    office.ledger.fire("case", "1", "resume")
    (tmp_path / "go").touch()
    with worker_for(office.ledger, GATED).running():
        state, got = office.ended()
    assert (state, private_result(office.ledger, got["answer"])) == ("done", b"WHISPER")
    assert (runs(tmp_path), office.action.context["attempt"]) == (1, 1)
    assert [job.state for job in Jobs(office.ledger).list()] == ["completed"]
    assert "whisper" not in office.public_record().lower()
    office.ledger.erase("case", "1", reason="asked")
    assert files_holding(office.ledger, "whisper") == []


@pytest.mark.parametrize("is_idempotent", [True, False])
def test_a_worker_that_dies_starts_no_second_job(office, tmp_path, is_idempotent):
    office.start(PROMPT | {"idempotent": is_idempotent, "result": {"answer": "str"}}, "hello")
    command = [sys.executable, "-c", DYING_WORKER, office.ledger.path]
    assert subprocess.run(command, timeout=100).returncode == 9
    with worker_for(office.ledger, "echo another").running():
        assert office.ended() == ("done", {"answer": "hello"})
    assert runs(tmp_path) == 1


def test_a_job_that_fails_gives_failed_on_an_async_ledger_too(office, tmp_path):
    async def work():
        async with AsyncLedger.open(office.ledger.path) as ledger:
            with worker_for(ledger, "cat; exit 3").running():
                return await asyncio.to_thread(office.ended)

    office.start(PROMPT, "whisper")
    state, reason = asyncio.run(work())
    assert state == "failed" and reason.endswith("command_failed, exit status 3")
    assert runs(tmp_path) == 1 and "whisper" not in office.public_record()


@pytest.mark.slow
def test_a_job_whose_fate_is_unknown_gives_uncertain(office, tmp_path):
    office.start(PROMPT | {"retry": {"attempts": 2, "backoff": "1ms"}}, "hi", uncertain="unsure")
    with worker_for(office.ledger, GATED).running():
        until(lambda: runs(tmp_path) and office.action.state == "pending")
        (job,) = office.ledger.instances("job")
        shutil.rmtree(Job(office.ledger, job).request.directory)
        until(lambda: office.case.state == "open.unsure")
        (tmp_path / "go").touch()
    assert office.ledger.get("job", job.id).state == "uncertain_submission"
    assert (office.action.state, runs(tmp_path)) == ("uncertain", 1)


@pytest.mark.parametrize(
    ("given", "reason"),
    [
        ({"prompt": "7"}, "prompt must be text"),
        ({"prompt": "' '"}, "refused (bad_value)"),
        ({"prompt": "'hi'", "provider": "'other'"}, "refused (unknown_provider)"),
    ],
)
def test_bad_input_fails_and_sends_nothing(office, tmp_path, given, reason):
    office.start(PROMPT | {"input": given})
    worker_for(office.ledger, "cat").run(until_idle=True)
    state, got = office.ended()
    assert state == "failed" and reason in got and runs(tmp_path) == 0


@pytest.mark.parametrize("providers", [{}, ["sh"], {"sh": {"type": "process"}}])
def test_bad_providers_are_found_at_registration(office, providers):
    with pytest.raises(Refused, match="provider"):
        add_prompt_action(Worker(office.ledger), providers)


@pytest.mark.slow
def test_the_pipeline_runs_three_at_a_time_on_one_slot_and_shows_the_drafts(office, tmp_path):
    ledger, told = office.ledger, []
    ledger.declare(Machine.load(ROOT / "examples" / "agent_pipeline" / "pipeline.toml"))
    ledger.start("pipeline", "p", {"topics": list("abcd")})
    worker = worker_for(ledger, GATED, concurrency=1)
    add_ask_action(worker, notify=lambda asked, attempt: told.append(asked.interaction_id))
    worker.run(until_idle=True)
    assert [action.state for action in ledger.instances("action")] == ["pending"] * 3
    (tmp_path / "go").touch()
    with worker.running():
        until(lambda: told)
    (question,) = records.template_of(ledger, records.get(ledger, told[0]))["questions"]
    assert question["body"].split("\n\n") == [f"WRITE A RELEASE NOTE ON {each}" for each in "ABCD"]
    assert "WRITE" not in office.public_record() + repr(ledger.history("pipeline", "p"))
    ledger.fire("pipeline", "p", "cancel")
    worker.run(until_idle=True)
    assert (records.get(ledger, told[0]).context["outcome"], runs(tmp_path)) == ("cancelled", 4)
