"""Streams as model servers really end them. Only a whole answer may pass for one."""

import json
import socket
import ssl
import threading
from http.server import ThreadingHTTPServer

import pytest

from certificates import write_certificate
from polling import until
from stateledger.engine import Ledger, Machine, Worker
from stateledger.services.actions import add_prompt_action
from stateledger.services.jobs import Jobs
from stateledger.services.jobs.chat_exchange import Exchange
from stateledger.services.jobs.endings import ending_of, reason_in
from stateledger.services.loop import Loops
from support import cli, cli_json, refused

DONE = b"data: [DONE]\n\n"
QUOTA = b'{"error": {"message": "You have no credit.", "code": "insufficient_quota"}}'


def event(**fields):
    return f"data: {json.dumps(fields)}\n\n".encode()


def finish(reason, **more):
    return event(choices=[{"delta": {}, "finish_reason": reason, **more}])


USAGE = event(choices=[], usage={"prompt_tokens": 12, "completion_tokens": 5})


@pytest.fixture
def exchange(tmp_path, capfd):
    """In this process, which costs far less than a job."""

    def run(url):
        order = {"url": url, "api_key_env": "TEST_KEY", "timeout_s": 100, "body": {}}
        Exchange(tmp_path, order).run()
        noted = json.loads((tmp_path / "exchange").read_text())
        return noted["phase"], noted["code"], reason_in(tmp_path), capfd.readouterr().out

    return run


def ask(bench, options, id="j"):
    Jobs(bench.ledger, {"chat": {"type": "http", **options}}).start("hello", id=id)
    return bench.wait(id)


@pytest.mark.parametrize(
    ("stream", "code", "reason"),
    [
        (["half", b'error: {"message": "it broke"}\n\n', DONE], "server_error", "it broke"),
        (["half", b"error: it broke"], "server_error", "it broke"),
        (["half", b"event: error\ndata: it broke\n\n", DONE], "server_error", "it broke"),
        (["half", event(object="error", message="it broke"), DONE], "server_error", "it broke"),
        (["half", finish("stop"), event(error="it broke")], "server_error", "it broke"),
        (["half", finish(None, error={"message": "it broke"}), DONE], "server_error", "it broke"),
        (["half", b"data: " + QUOTA + b"\n\n"], "quota_exhausted", "You have no credit."),
        (["half", finish("abort"), DONE], "finish_reason_abort", None),
        (["half", finish("Error: 5"), DONE], "finish_reason_error", None),
        (
            ["half", finish("insufficient_system_resource"), DONE],
            "finish_reason_insufficient_system_resource",
            None,
        ),
        ([DONE], "empty_answer", None),
        (["\n", finish("stop"), DONE], "empty_answer", None),
        ([finish("length"), DONE], "finish_reason_length", None),
        (["half", USAGE], "stream_cut", None),
    ],
)
def test_a_failure_is_no_answer(exchange, server, stream, code, reason):
    server.script = [200, *stream, b""]
    assert exchange(server.options["url"])[:3] == ("failed", code, reason)


@pytest.mark.parametrize(
    ("reason", "cut_short"),
    [
        ("stop", None),
        ("STOP", None),
        ("eos_token", None),
        (None, None),
        ("length", "length"),
        ("MAX_TOKENS", "max_tokens"),
        ("content_filter", "content_filter"),
        ("model_context_window_exceeded", "model_context_window_exceeded"),
        ("SAFETY", "safety"),
        ("normal", None),
        ("the prompt said 7", None),
        ("filtered, as the prompt said 7", "filter"),
    ],
)
def test_an_answer_says_whether_it_is_whole(exchange, server, reason, cut_short):
    server.script = [200, "Hi", finish(reason), USAGE, DONE, b""]
    phase, code, _, text = exchange(server.options["url"])
    ending = ending_of(code)
    assert (phase, text, ending.cut_short) == ("finished", "Hi", cut_short)
    assert (ending.usage.prompt_tokens, ending.usage.total_tokens) == (12, 17)


def test_parts_give_their_text_and_odd_counts_are_left_out(exchange, server):
    parts = [{"type": "thinking", "text": "hm"}, {"type": "text", "text": "Hi"}]
    usage = {"prompt_tokens": "many", "completion_tokens": None}
    said = event(choices=[{"delta": {"content": parts}}], usage=usage)
    server.script = [200, said, finish("stop").strip(), b""]
    assert exchange(server.options["url"]) == ("finished", "finish_reason_stop", None, "Hi")


def test_a_reason_is_short_and_holds_no_key(exchange, server, monkeypatch):
    monkeypatch.setenv("TEST_KEY", "key-123")
    server.script = [401, json.dumps({"error": "Bad key-123.\n" + "x" * 9000}).encode(), b""]
    reason = exchange(server.options["url"])[2]
    assert reason.startswith("Bad [key]. x") and len(reason) == 500


@pytest.mark.parametrize(
    ("name", "value"),
    [("HTTPS_PROXY", "ftp://ann:pw@127.0.0.1:{}"), ("all_proxy", "http://127.0.0.1:{}x")],
)
def test_a_proxy_that_cannot_be_used_is_named(exchange, monkeypatch, name, value):
    for each in ("https_proxy", "all_proxy", "no_proxy"):
        monkeypatch.delenv(each, raising=False)
        monkeypatch.delenv(each.upper(), raising=False)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        monkeypatch.setenv(name, value.format(port := deaf.getsockname()[1]))
        phase, code, reason, _ = exchange("https://chat.invalid/v1")
        assert (phase, code) == ("not_sent", f"bad_setting: {name}")
        assert reason.startswith(name) and "pw" not in reason
        monkeypatch.setenv(name, f"http://127.0.0.1:{port}")
        assert f"through the proxy in {name}" in exchange("https://chat.invalid/v1")[2]


def test_a_certificate_on_loopback(bench, server, exchange, monkeypatch):
    cert, key = write_certificate(bench.directory)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(cert, key)
    with ThreadingHTTPServer(("127.0.0.1", 0), server.RequestHandlerClass) as secure:
        secure.socket = context.wrap_socket(secure.socket, server_side=True)
        secure.requests, secure.script = [], server.script
        threading.Thread(target=secure.serve_forever, args=[0.02], daemon=True).start()
        url = f"https://127.0.0.1:{secure.server_port}/v1"
        try:
            assert "is not trusted" in exchange(url)[2]
            monkeypatch.setenv("SSL_CERT_FILE", "absent.pem")
            assert exchange(url)[:2] == ("not_sent", "bad_setting: SSL_CERT_FILE")
            monkeypatch.setenv("SSL_CERT_FILE", cert.name)
            assert ask(bench, {"url": url, "model": "m"}).state == "ready"
        finally:
            secure.shutdown()


@pytest.mark.slow
def test_a_cut_answer_says_so_in_its_status_and_result(bench, server):
    server.script = [200, "half", finish("length"), USAGE, *server.done]
    assert ask(bench, server.options).cut_short == "length"
    printed = cli("job", "result", "j")
    assert (printed.stdout, "cut short (length)" in printed.stderr) == ("half", True)
    result = cli_json("job", "result", "j")
    assert (result["finished_by"], result["cut_short"]) == ("finish_reason_length", "length")
    assert result["usage"] == {"prompt_tokens": 12, "completion_tokens": 5, "total_tokens": 17}


def test_an_exhausted_quota_shows_the_servers_words_and_advises_no_retry(bench, server):
    server.script = [429, QUOTA, b""]
    status = ask(bench, server.options)
    assert (status.state, status.error) == ("provider_unavailable", "quota_exhausted")
    assert status.reason == "You have no credit." and "again" not in status.advice
    assert b"no credit" not in (bench.ledger.path / "data.mdb").read_bytes()


@pytest.mark.slow
def test_a_request_has_no_field_that_the_user_did_not_ask_for(bench, server):
    server.script = [400, b'{"detail": "unknown field: stream_options"}', b""]
    asked = {"stream_options": {"include_usage": True}}
    ask(bench, server.options | {"parameters": asked})
    with refused("provider_error", "unknown field"):
        bench.jobs.result("j")
    ask(bench, server.options, "k")
    first, second = (request[2] for request in server.requests)
    assert set(second) == {"model", "messages", "stream"}
    assert first == second | asked


def test_the_first_releases_word_for_an_odd_finish_reason_is_no_cut():
    """It recorded `STOP` so."""
    assert ending_of("finish_reason_other").cut_short is None


@pytest.mark.slow
@pytest.mark.parametrize("role", ["planner", "checker"])
def test_a_loop_takes_no_cut_reply_as_whole(bench, server, role):
    reply = '{"intent": "i", "passed": true}'
    server.script = [200, reply, finish("length"), *server.done]
    echo = {"type": "process", "command": ["echo", reply]}
    roles = dict.fromkeys(["planner", "executor", "checker"], echo)
    roles[role] = {"type": "http", **server.options}
    status = Loops(bench.ledger, roles).run("l", "task", max_rounds=1)
    assert status.state == "failed"
    assert f"The {role}'s reply was cut short (length)." in status.history[0].verdict["summary"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("script", "why", "requests"),
    [
        ([200, "half", finish("content_filter"), DONE, b""], "cut short (content_filter)", 1),
        ([429, QUOTA, b""], "quota_exhausted", 1),
        ([429, b"Slow down.", b""], "http_429", 2),
    ],
)
def test_the_prompt_action_asks_a_slow_server_no_more_than_it_may(
    bench, server, script, why, requests
):
    server.script = [None, *script]
    do = {"action": "prompt", "input": {"prompt": "'hello'"}, "result": {"answer": "str"}}
    failed = {"dest": "ended", "set": {"why": "data.reason"}}
    asking = {"do": do | {"retry": {"attempts": 2}}, "done": "answered", "failed": failed}
    states = {"asking": asking, "answered": {"final": True}, "ended": {"final": True}}
    with Ledger.open(bench.ledger.path) as ledger:
        ledger.declare(Machine(name="case", states=states))
        ledger.start("case", "1")
        worker = Worker(ledger)
        add_prompt_action(worker, {"chat": {"type": "http", **server.options}})
        with worker.running():
            until(lambda: list(ledger.instances("action", state="pending")))
            server.gate.set()
            until(lambda: ledger.get("case", "1").state != "asking")
        assert why in ledger.get("case", "1").context["why"]
    assert len(server.requests) == requests
