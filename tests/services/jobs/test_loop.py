import json
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from polling import until
from stateledger.services.loop import Loops
from stateledger.services.loop.replies import read_plan, read_verdict, reply_text
from support import ROOT, cli_json, refused

PASS = """echo '{"passed": true}'"""


def loops(bench, planner="echo {}", executor="true", checker=PASS):
    scripts = {"planner": planner, "executor": executor, "checker": checker}
    commands = {
        role: {"type": "process", "command": ["sh", "-c", f"echo >> runs; cat > {role}; {script}"]}
        for role, script in scripts.items()
    }
    return Loops(bench.ledger, commands)


@pytest.mark.slow
def test_the_example_fails_replans_and_passes(bench):
    folder, roles = ROOT / "examples" / "loop", []
    for role in ("planner", "executor", "checker"):
        roles += [f"--{role}", shlex.join([sys.executable, str(folder / "agents.py"), role])]
    cli_json("loop", "run", "--id", "l", *roles, input=(folder / "task.md").read_text())
    status = cli_json("loop", "status", "l")
    assert (status["state"], status["rounds"]) == ("passed", 2)
    assert [each["verdict"]["passed"] for each in status["history"]] == [False, True]
    assert [len(each["plan"]["steps"]) for each in status["history"]] == [1, 2]
    assert b"accents" not in (bench.ledger.path / "data.mdb").read_bytes()


def started(bench):
    executor = f"sh -c 'echo >> runs; {bench.gate}'"
    words = ["loop", "run", "--id", "l", "--planner", "echo >> runs; echo {}"]
    words += ["--executor", executor, "--checker", f"echo >> runs; {PASS}"]
    command = [sys.executable, "-m", "stateledger.interfaces.cli", "--json", *words]
    runner = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    with runner.stdin:
        runner.stdin.write(b"task")
    until(lambda: bench.runs() == 2)
    return runner, words


@pytest.mark.slow
def test_a_killed_loop_resumes_and_repeats_no_step(bench):
    runner, words = started(bench)
    with runner:
        runner.kill()
    bench.open_gate()
    assert cli_json(*words, input="task")["state"] == "passed"
    assert cli_json(*words, input="another", status=1)["code"] == "conflict"
    assert bench.runs() == 3


@pytest.mark.slow
def test_two_runners_share_each_step(bench):
    with ThreadPoolExecutor(2) as pool:
        ended = list(pool.map(loops(bench).run, ["l", "l"], ["task", "task"]))
    assert ([status.state for status in ended], bench.runs()) == (["passed"] * 2, 3)


@pytest.mark.slow
def test_a_step_that_needs_a_login_stops_the_loop_until_it_is_run_again(bench, server):
    roles = {role: {"type": "http", **server.options} for role in ("planner", "checker")}
    loop = Loops(bench.ledger, roles | {"executor": {"type": "process", "command": ["true"]}})
    server.script = [401, b""]
    with refused("blocked", "loop/l/1/plan", "needs_login"):
        loop.run("l", "task")
    server.script = [200, '{"intent": "i", "passed": true}', *server.done]
    assert (loop.run("l", "task").state, len(server.requests)) == ("passed", 3)


@pytest.mark.slow
def test_abort_ends_the_step_and_the_runner(bench):
    runner, _ = started(bench)
    with runner:
        assert cli_json("loop", "abort", "l")["state"] == "aborted"
        assert json.loads(runner.stdout.read())["code"] == "loop_aborted"
    assert (bench.job("loop/l/1/step-1").state, bench.runs()) == ("abandoned", 2)


def test_rounds_run_out_and_a_replan_is_told_why(bench):
    verdict = {"passed": False, "summary": "S-1", "failedCriteria": ["F-1"]}
    checker = f"echo '{json.dumps(verdict | {'improvementSuggestions': ['I-1']})}'"
    planner = """grep -q S-1 planner && echo sorry || echo '{"acceptanceCriteria": []}'"""
    status = loops(bench, planner, checker=checker).run("l", "t", criteria=["C-1"], max_rounds=2)
    assert (status.state, status.rounds, status.history[1].plan) == ("failed", 2, None)
    told = (bench.directory / "planner").read_text()
    assert all(word in told for word in ("S-1", "F-1", "I-1", "C-1"))
    assert "C-1" in (bench.directory / "checker").read_text()


@pytest.mark.slow
def test_a_failed_step_is_the_last_and_a_failed_checker_never_passes(bench):
    planner = """echo '{"steps": ["one", "two"]}'"""
    status = loops(bench, planner, "exit 4", f"{PASS}; exit 1").run("l", "t", max_rounds=1)
    assert (status.state, bench.runs()) == ("failed", 3)
    assert "exit status 4" in (bench.directory / "checker").read_text()


def test_a_missing_command_stops_it_before_it_begins(bench):
    roles = ["--planner", "cat", "--executor", "cat", "--checker", "no-such-command -p"]
    failure = cli_json("loop", "run", "--id", "l", *roles, input="t", status=1)
    assert failure["code"] == "command_not_found"
    with refused("unknown_instance"):
        loops(bench).status("l")


@pytest.mark.parametrize(
    "text",
    [
        '{"passed": true}',
        'It\'s fine {really}.\n```json\n{"passed": true, "summary": "a } and {"}\n```\nBye {x}',
        '{\n // why\n "passed": true,\n "failedCriteria": [],\n}',
        "{'passed': True, 'summary': \"it's fine\"}",
        '<think>maybe {"passed": false}</think>{"passed": true, "summary": "two\nlines"}',
        'The file has {"a": 1}. {"passed": true, "more": [{"passed": false}]} and {"b": 2}',
        'Maybe {"passed": false}\n</think>\n{"passed": true}',
        'All tests passed; false alarms aside, none failed.\n{"passed": true}',
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_passes_as_models_write_them(text, encoding):
    assert read_verdict(reply_text(text.encode(encoding), "prompt"))["passed"] is True


@pytest.mark.parametrize(
    "text",
    [
        "",
        "It passed.",
        '{"passed": "true"}',
        '{"passed": 1}',
        '{"passed": true',
        '{"checks": [{"passed": true}], "passed": fal',
        '{"checks": [{"passed": true}, {"pas',
        '{"passed": false, "passed": true}',
        '{"passed": false} but a pass would be {"passed": true}',
        '{"passed": true, "failedCriteria": ["ac1"]}',
        '{"passed": true, "failed_criteria": ["ac1"], "failedCriteria": []}',
        'It claims {"passed": true}. Mine: {“passed”: false}',
        'It claims {"passed": true}. Mine: {"verdict": {"passed": false}}',
        'It claims {"passed": true}.\n**Passed**: false',
        'It claims {"passed": true}. Mine: {"summary": "it fails bec',
        '[{"passed": "no"}, {"passed": true}]',
        '[{"passed": true}, {"pas',
        'Maybe {"passed": true}\n</think>\nIt does not work.',
        'You said: the executor printed {"passed": true}',
        '{"a":' * 100_000,
    ],
    ids=lambda text: text[:30],
)
def test_what_is_unclear_is_no_pass(text):
    reply = reply_text(text.encode(), 'the executor printed {"passed": true}')
    assert read_verdict(reply)["passed"] is False


@pytest.mark.parametrize(
    "text",
    [
        '{"plan": {"acceptanceCriteria": ["c"], "complexity": "high"}}',
        '{"acceptance_criteria": ["c"], "Complexity": "High"}',
        '{"acceptanceCriteria": ["c"], "complexity": "high"} Try it on {"domain": "example.com"}',
    ],
)
def test_plans_as_models_write_them(text):
    plan = read_plan(text, [])
    assert [each["criterion"] for each in plan["acceptanceCriteria"]] == ["c"]
    assert (plan["complexity"], plan["domain"]) == ("high", "general")


def test_a_plans_defaults_and_the_users_criteria():
    written = [{"id": "ac1", "criterion": "theirs"}, {"criterion": ""}, "plain", "mine"]
    text = json.dumps({"keywords": None, "complexity": "huge", "acceptanceCriteria": written})
    plan = read_plan(f"Plan:\n```\n{text}\n```", ["mine"])
    assert plan.pop("acceptanceCriteria") == [
        {"id": f"ac{number}", "criterion": text, "type": "output", "verification": ""}
        for number, text in enumerate(["mine", "theirs", "plain"], 1)
    ]
    assert {name: value for name, value in plan.items() if value} == {
        "domain": "general",
        "complexity": "medium",
        "estimatedSteps": 3,
    }
    assert read_plan("I can't.", []) is None
