"""kill -9 at every step. A hook, loaded as `sitecustomize`, kills the process that it is in."""

import subprocess
import sys

import pytest

from interrupting import each_moment_in
from polling import until
from stateledger.engine import Ledger
from stateledger.engine.host import local_files
from stateledger.engine.ledger.ledger import submitter_of
from stateledger.engine.model.command import Command
from stateledger.services.jobs import Jobs
from stateledger.services.jobs import job as job_module
from stateledger.services.jobs.intake import record_job
from support import refused

HOOK = """
import os, signal, sys
who, step = os.environ["DIE"].split()
if any(who in word for word in sys.orig_argv[1:4]) and not os.path.exists(os.environ["DIED"]):
    from stateledger.engine import Ledger
    from stateledger.services.jobs.job import Job
    from stateledger.services.jobs.process import ProcessProvider
    from stateledger.services.jobs.results import Results

    def die():
        open(os.environ["DIED"], "w").close()
        os.kill(os.getpid(), signal.SIGKILL)

    def after(owner, name, applies=lambda *given: True):
        real = getattr(owner, name)
        def wrapped(*given, **more):
            result = real(*given, **more)
            return die() if applies(*given) else result
        setattr(owner, name, wrapped)

    after(Job, "fire", lambda job, trigger: trigger == step)
    after(Ledger, "start", lambda *given: step == "create")
    after(Job, "supervise", lambda *given: step == "supervise")
    after(ProcessProvider, "send", lambda *given: step == "send")
    after(Results, "publish", lambda *given: step == "files")
"""
UNSENT = {"create": "prepared", "stage": "uncertain_input", "staged": "input_staged"}
UNSENT["submit"] = "prepared"
STEPS = [("cli", step) for step in ("create", "supervise")] + [
    ("supervisor", step)
    for step in [
        "stage",
        "staged",
        "submit",
        "send",
        "progress",
        "finish",
        "materialize",
        "files",
        "publish",
    ]
]


@pytest.fixture
def doom(tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text(HOOK)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.setenv("DIED", str(tmp_path / "died"))

    def doom(who, step):
        monkeypatch.setenv("DIE", f"{who} {step}")
        return tmp_path / "died"

    return doom


def run_cli(*words):
    command = [sys.executable, "-m", "stateledger.interfaces.cli", "job", *words]
    return subprocess.run(command, input=b"hello", capture_output=True, timeout=100)


@pytest.mark.slow
@pytest.mark.parametrize(("who", "step"), STEPS)
def test_a_kill_never_makes_a_second_run(bench, doom, who, step):
    died, script = doom(who, step), f"{bench.gate}; cat"
    if who == "cli":
        run_cli("start", "--id", "j", "--", "sh", "-c", f"echo >> runs; {script}")
    else:
        bench.start(script)
    if step == "progress":
        until(died.exists)
    bench.open_gate()
    until(died.exists)
    status = bench.wait()
    if step in UNSENT:
        assert (status.state, status.prompt_committed, bench.runs()) == (UNSENT[step], False, 0)
        assert "start it again" in status.advice
    else:
        assert (status.state, status.prompt_committed, bench.runs()) == ("ready", True, 1)
    bench.start(script)
    result = bench.answer()
    assert (result.text, result.exit_status, bench.runs()) == ("hello", 0, 1)


def test_a_caller_killed_while_it_takes_the_result(bench, doom):
    doom("cli", "deliver")
    bench.start("cat")
    bench.wait()
    assert run_cli("result", "j").returncode == -9
    assert bench.jobs.status("j").state == "delivered"
    assert bench.jobs.ack("j").state == "completed"
    assert bench.jobs.result("j").text == "hello"


def test_a_stream_outlives_its_supervisor(bench, doom, server):
    died = doom("supervisor", "progress")
    server.script = [200, "half", None, " and half", *server.done]
    Jobs(bench.ledger, {"chat": {"type": "http", **server.options}}).start("hello", id="j")
    until(died.exists)
    server.gate.set()
    assert (bench.answer().text, len(server.requests)) == ("half and half", 1)


def test_a_jobs_whole_life_under_the_authority_service(bench, authority_of, tmp_path):
    path = tmp_path / "guarded"
    Ledger.create(path).close()
    authority = authority_of(path)
    guarded = type(bench)(authority.start().agent(), bench.directory)
    guarded.start("cat", "x" * 100_000)
    result = guarded.answer()
    assert (result.state, result.size) == ("completed", 100_000)
    assert {event.role for event in guarded.ledger.history("job", "j")} == {"agent"}
    authority.controller().erase("job", "j", reason="asked")
    assert not guarded.job().home.exists()


def recorded(bench):
    entry = {"type": "process", "command": ["sh", "-c", "echo >> runs"]}
    record_job(
        bench.ledger,
        "j",
        prompt=b"hello",
        provider_name="sh",
        entry=entry,
        directory=bench.directory,
    )
    return bench.job()


def test_another_hosts_job_is_never_taken_for_crashed(bench):
    job = recorded(bench)
    for trigger in ("stage", "staged", "submit"):
        job.fire(trigger)
    host = bench.ledger.path / "local" / "host"
    own = host.read_text()
    host.write_text("another")
    assert bench.start("true").state == bench.jobs.status("j").state == "submitting"
    assert not job.lock.is_held()
    # At home, but with no files to prove anything by.
    host.write_text(own)
    assert bench.wait().state == bench.start("true").state == "uncertain_submission"
    assert bench.runs() == 0


def test_a_restored_ledger_sends_nothing(bench):
    job = recorded(bench)
    job.fire("stage")
    job.fire("staged")
    submitter_of(bench.ledger).run(
        Command("fire", "_ledger", "self", "restore", {}, "ann", "controller")
    )
    with refused("guard_failed", "live"):
        job.fire("submit")
    for id in ("j", "new"):
        with refused("held", "resume"):
            bench.start("true", id=id)
    assert bench.runs() == 0


def test_no_interrupt_leaves_a_job_looking_supervised(bench, monkeypatch):
    bench.start("cat")
    bench.answer()
    job = bench.job()
    until(lambda: not job.lock.is_held())
    monkeypatch.setattr(job_module, "hand_over", lambda *arguments, **options: None)
    for interrupt in each_moment_in(job_module, local_files):
        with interrupt.armed():
            job.supervise(may_send=False)
        assert not job.lock.is_held()
