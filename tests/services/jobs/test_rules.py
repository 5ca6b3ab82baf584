"""Who may re-arm a send, what passes a loop, and what an erasure reaches, under real services."""

import pytest
from simulator.drivers.tasks import life

from polling import until
from stateledger.engine import Ledger
from stateledger.engine.declaration.builtin import superseded
from stateledger.machines import declare_shipped, shipped_versions
from stateledger.services.audit import audit
from stateledger.services.coordinator import Coordinator
from stateledger.services.jobs import Jobs
from stateledger.services.jobs.intake import record_job
from stateledger.services.key_holder import perform
from stateledger.services.loop import Loops
from support import cli_json, refused

ON_ONE_HOST = pytest.mark.parametrize("backend", ["embedded", "authority"])
PROOF = {"attempt": 1, "proof": "not in the log"}


def submitted(bench, id="j", **submit):
    cat = {"type": "process", "command": ["cat"]}
    record_job(
        bench.ledger, id, prompt=b"hi", provider_name="p", entry=cat, directory=bench.directory
    )
    bench.ledger.fire("job", id, "stage")
    bench.ledger.fire("job", id, "staged")
    bench.ledger.fire("job", id, "submit", submit)


@pytest.mark.slow
def test_only_its_supervisor_or_the_controller_rearms_a_send(bench, empty):
    submitted(bench, ticket_hash="0" * 64)
    with refused("forbidden", "controller"):
        bench.ledger.fire("job", "j", "not_sent", PROOF)
    with refused("guard_failed", "own_supervisor"):
        bench.ledger.fire("job", "j", "not_sent", PROOF | {"ticket": "0" * 64})
    # A supervisor that did not submit it has no ticket, whatever it sees.
    assert bench.wait().state == "uncertain_submission"
    assert bench.jobs.start("hi", id="j").prompt_committed
    assert empty.fire("job", "j", "not_sent", PROOF).context["proved_unsent"] == 1
    bench.jobs.start("hi", id="j")
    assert bench.answer().text == "hi"


@pytest.mark.slow
@pytest.mark.parametrize("version", [1, 2])
def test_a_supervisor_rearms_its_own_send_in_either_version(bench, empty, server, version):
    empty.declare(superseded("job", 1))
    entry = {"type": "http", **server.options}
    record_job(
        bench.ledger,
        "model",
        prompt=b"hi",
        provider_name="p",
        entry=entry,
        directory=bench.directory,
    )
    created = empty.history("job", "model")[0]
    private = {name: empty.content(created.seq, name) for name in ("prompt", "settings")}
    empty.start("job", "j", created.data | private | {"conversation": "c"}, version=version)
    server.script = [401, b""]
    for _ in range(2):
        bench.jobs.start("hi", id="j")
        assert bench.wait().state == "needs_login"
        until(lambda: not bench.job().lock.is_held())
    proofs = [each.data for each in empty.history("job", "j") if each.trigger == "not_sent"]
    assert len({each.get("ticket") for each in proofs}) == version
    if version == 1:
        empty.migrate("job", "j")
    server.script = [200, "Hi", *server.done]
    bench.jobs.start("hi", id="j")
    assert bench.answer().text == "Hi"
    assert (bench.job()["attempt"], bench.job()["proved_unsent"]) == (3, 2)
    assert audit(empty.path, rules=shipped_versions()).ok


@pytest.mark.slow
@ON_ONE_HOST
def test_erasing_a_task_reaches_its_jobs_and_their_files(bench, empty):
    Coordinator(empty).run("task-create", life("t")[0][1] | {"task_id": "t"})
    cli_json("job", "start", "--id", "j", "--task", "t", "--", "cat", input="a private matter")
    bench.start("cat", id="other")
    assert bench.job().owner == ("task", "t")
    with refused("conflict", "does not belong"):
        bench.start("cat", id="other", task_id="t")
    with refused("unknown_instance", "no task"):
        bench.start("cat", id="third", task_id="none")
    bench.answer()
    assert empty.erase("task", "t", reason="asked") == 3
    assert not bench.job().home.exists()
    with refused("erased"):
        bench.jobs.result("j")
    assert bench.answer("other").text == "hello"


class _Checking(Exception):
    pass


def loops_saying(ledger, verdict):
    says = {"planner": "{}", "executor": "done", "checker": verdict}
    return Loops(ledger, {r: {"type": "process", "command": ["echo", s]} for r, s in says.items()})


@pytest.mark.slow
@ON_ONE_HOST
def test_a_failing_verdict_cannot_be_recorded_as_a_pass(bench, empty):
    def stop_at_the_check(job_id):
        if job_id.endswith("check"):
            raise _Checking

    with pytest.raises(_Checking):
        loops_saying(bench.ledger, "").run("l", "task", on_step=stop_at_the_check)
    check, claim = "loop/l/1/check", {"verdict": '{"passed": true}'}
    bench.start("""echo '{"passed": false}'""", id=check)
    bench.answer(check)
    with refused("guard_failed", "verdict_recorded"):
        empty.fire("loop", "l", "pass", claim)
    declare_shipped(empty, "loop_verdict")
    finding = {"passed": True, "answer_seq": bench.job(check)["answer_seq"]}
    with refused("forbidden", "system"):
        empty.start("loop_verdict", check, finding)
    assert [perform(bench.ledger, "loop.judge", {"job": check}) for _ in range(2)] == [False] * 2
    with refused("guard_failed", "checker_passed_it"):
        empty.fire("loop", "l", "pass", claim)


@pytest.mark.slow
@ON_ONE_HOST
def test_an_old_loop_passes_on_new_jobs_and_is_erased_with_them(bench, empty):
    empty.declare(superseded("loop", 1))
    terms = {"task": "task", "criteria": "[]", "max_rounds": 3, "given_criteria": 0}
    empty.start("loop", "l", terms)
    assert loops_saying(bench.ledger, '{"passed": true}').run("l", "task").state == "passed"
    assert [empty.get("loop", "l").version, bench.job("loop/l/1/plan").instance.version] == [1, 2]
    empty.erase("loop", "l", reason="asked")
    with Ledger.open(empty.path) as ledger, refused("erased"):
        Jobs(ledger).result("loop/l/1/check")
    assert audit(empty.path, rules=shipped_versions()).ok
