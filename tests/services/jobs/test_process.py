"""Jobs on real commands, from Python and from the command line."""

import hashlib
import json
import os
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from polling import until
from stateledger.services.jobs.keeper import birth_of
from support import cli, cli_json, files_holding, need, refused, size


def test_the_command_lines_whole_way(bench):
    start = ["job", "start", "--id", "j", "--", "sh", "-c", f"echo >> runs; {bench.gate}; cat"]
    assert cli_json(*start, input="secret question")["prompt_committed"]
    bench.reach("running")
    status = cli_json("job", "status", "j")
    assert [status[k] for k in ("state", "prompt_committed", "next_poll_ms")] == [
        "running",
        True,
        3000,
    ]
    assert bench.start("other", "secret question").state == "running"
    with refused("conflict"):
        bench.start("cat", "another")
    with refused("not_ready"):
        bench.jobs.result("j")
    with refused("not_delivered"):
        bench.jobs.ack("j")
    assert cli_json("job", "wait", "j", "--timeout-s", 0, status=1)["code"] == "timeout"
    bench.open_gate()
    assert cli_json("job", "wait", "j")["state"] == "ready"
    result = cli_json("job", "result", "j")
    digest = hashlib.sha256(b"secret question").hexdigest()
    assert (result["text"], result["size"], result["sha256"]) == ("secret question", 15, digest)
    assert cli("job", "result", "j").stdout == Path(result["path"]).read_text() == result["text"]
    assert cli_json("job", "ack", "j")["state"] == "completed"
    assert [job["id"] for job in cli_json("job", "list")["jobs"]] == ["j"]
    assert bench.runs() == 1
    records = (bench.ledger.path / "data.mdb").read_bytes()
    assert b"secret question" not in records and digest.encode() not in records


@pytest.mark.slow
def test_awkward_sizes_and_bytes(bench):
    long = "漢字🙂\r\n" * 22_500
    bench.start("cat", long, id="long")
    bench.start("echo ignored", b"x" * (30 << 20), id="unread")
    bench.start(r"printf 'a\377\000b'", id="binary")
    bench.start("true", id="silent")
    result = bench.answer("long")
    assert (result.text, result.size) == (None, 270_000)
    assert Path(result.path).read_bytes() == long.encode()
    assert bench.answer("unread").text == "ignored\n"
    result = bench.answer("binary")
    assert (result.text, Path(result.path).read_bytes()) == ("a\ufffd\0b", b"a\xff\0b")
    assert bench.answer("silent").text == ""


def test_a_failure_keeps_its_output_and_exit_status(bench):
    bench.start("echo half; echo why >&2; exit 3")
    status = bench.wait()
    assert (status.state, status.exit_status, status.next_poll_ms) == ("provider_error", 3, None)
    with refused("provider_error", "exit status 3") as caught:
        bench.jobs.result("j")
    found = caught.value.details
    assert found["text"] == "half\n"
    assert Path(found["attachments"]["stderr"]["path"]).read_text() == "why\n"
    assert (bench.start("true").state, bench.runs()) == ("provider_error", 1)


@pytest.mark.slow
def test_a_command_that_cannot_be_executed_was_not_sent(bench):
    (bench.directory / "tool").write_text("#!/nowhere/at/all\n")
    (bench.directory / "tool").chmod(0o755)
    cli_json("job", "start", "--id", "j", "--", "./tool", input="hello")
    status = bench.wait()
    assert (status.state, status.prompt_committed) == ("provider_error", False)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "prompt", "code"),
    [
        ([], "hello", "usage"),
        (["--", "no-such-command"], "hello", "command_not_found"),
        (["--", "cat"], " \n", "bad_value"),
        (["--", "cat"], 32 << 20, "limit"),
        (["--provider", "nobody"], "hello", "unknown_provider"),
        (["--provider", "http"], "hello", "bad_provider"),
    ],
)
def test_bad_input_records_nothing(bench, arguments, prompt, code):
    prompt = prompt if isinstance(prompt, str) else b"x" * (prompt + 1)
    failure = cli_json("job", "start", *arguments, input=prompt, status=1 + (code == "usage"))
    assert (failure["code"], size(bench.ledger)) == (code, 1)


def test_many_callers_make_one_run(bench):
    with ThreadPoolExecutor(6) as pool:
        assert {status.id for status in pool.map(bench.start, ["cat"] * 6)} == {"j"}
    assert (bench.answer().text, bench.runs()) == ("hello", 1)


def test_a_stall_and_a_deadline_end_nothing(bench):
    bench.start(f"{bench.gate}; cat", stall_ms=1)
    bench.reach("stalled")
    bench.jobs.extend("j", 1)
    assert bench.wait().state == "deadline_exceeded"
    assert bench.jobs.extend("j", 10**6).state in ("running", "stalled")
    bench.open_gate()
    assert bench.answer().text == "hello"


@pytest.mark.slow
def test_cancel_ends_the_whole_group(bench):
    child = f"trap '' TERM; echo $$ > pid.new; mv pid.new pid; {bench.gate}"
    bench.start(f'sh -c "{child.replace("$", chr(92) + "$")}" & wait')
    until((bench.directory / "pid").exists)
    pid = int((bench.directory / "pid").read_text())
    assert birth_of(pid)
    assert cli_json("job", "cancel", "j")["state"] == "abandoned"
    until(lambda: birth_of(pid) is None)
    assert not bench.job().home.exists()
    assert bench.jobs.cancel("j").state == "abandoned"


def test_a_reused_pid_is_not_taken_for_the_command(bench):
    bench.start(f"echo $PPID > keeper; {bench.gate}")
    keeper, file = bench.directory / "keeper", bench.job().request.directory / "started"
    until(lambda: keeper.exists() and keeper.read_text())
    started = json.loads(file.read_text())
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, start_new_session=True) as stranger:
        birth = started["birth"] + "0"
        file.with_name("new").write_text(json.dumps({"pid": stranger.pid, "birth": birth}))
        file.with_name("new").replace(file)
        os.kill(int(keeper.read_text()), signal.SIGKILL)
        status = bench.wait()
        assert (status.state, status.error) == ("provider_error", "exit_status_lost")
        bench.jobs.cancel("j")
        assert stranger.poll() is None


@pytest.mark.slow
def test_a_session_has_one_writer_across_worktrees(bench, tmp_path):
    need("git")
    git = ["git", "-c", "user.name=a", "-c", "user.email=a@example.com"]
    for words in ("init -q", "commit -q --allow-empty -m a", "worktree add -q ../tree"):
        subprocess.run([*git, *words.split()], check=True)
    first = bench.start("echo $STATELEDGER_CONVERSATION", session="design")
    for terms in ({"session": "design", "workspace": tmp_path / "tree"}, {"continues": "j"}):
        with refused("conversation_busy", '"j"'):
            bench.start("cat", id="k", **terms)
    assert bench.answer().text.strip() == first.conversation
    with refused("wrong_workspace"):
        bench.start("cat", id="k", continues="j", workspace=tmp_path)
    elsewhere = bench.start("cat", id="far", session="design", workspace=tmp_path)
    assert elsewhere.conversation != first.conversation
    bench.jobs.start("more", id="k", continues="j", workspace=tmp_path / "tree")
    assert bench.answer("k").text.strip() == first.conversation


def test_published_files_expire_and_are_mended(bench):
    bench.start("cat", id="brief", keep_ms=1)
    bench.wait("brief")
    until(lambda: not bench.job("brief").lock.is_held())
    bench.start("cat")
    assert not bench.job("brief").home.exists()
    path = Path(bench.answer().path)
    path.write_text("jello")
    assert (bench.jobs.result("j").text, path.read_text()) == ("hello", "hello")
    assert bench.jobs.result("brief").text == "hello"


@pytest.mark.parametrize("is_cut_short", [False, True])
def test_erasure_leaves_no_copy(bench, empty, monkeypatch, is_cut_short):
    if is_cut_short:
        monkeypatch.setattr("stateledger.engine.ledger.erasing.remove_copies", lambda *owner: None)
    bench.start("tr a-z A-Z | tee /dev/fd/2", "a private matter\n" * 5000)
    bench.wait()
    assert files_holding(empty, "private matter")
    empty.erase("job", "j", reason="asked")
    assert files_holding(empty, "private matter") == []
    with refused("erased"):
        bench.jobs.result("j")
    assert (bench.start("cat", "another").state, bench.runs()) == ("ready", 1)


def test_a_child_that_prints_on_does_not_keep_the_job_from_finishing(bench):
    bench.start("echo done; while [ ! -e open ]; do echo tick; sleep 0.001; done &")
    assert bench.answer().exit_status == 0
    assert bench.triggers().count("finish") == 1
