"""The http provider, against a server on loopback that misbehaves."""

import socket

import pytest

from stateledger.services.jobs import Jobs
from stateledger.services.jobs.chat import ChatProvider
from support import files_holding, refused


def ask(bench, options, prompt="hello", id="j", **terms):
    Jobs(bench.ledger, {"chat": {"type": "http", **options}}).start(prompt, id=id, **terms)


def test_a_streamed_conversation(bench, server, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "key-123")
    server.script = [200, b": ping\n\n", "你\u2028好", "\ud83d", "\ude42", *server.done]
    ask(bench, server.options, session="s")
    assert bench.answer().text == "你\u2028好🙂"
    ask(bench, server.options, "more", "k", session="s")
    bench.wait("k")
    route, authorization, body = server.requests[1]
    assert (route, authorization) == ("/v1/chat/completions", "Bearer key-123")
    assert (body["model"], body["stream"]) == ("small", True)
    assert [message["content"] for message in body["messages"]] == ["hello", "你\u2028好🙂", "more"]
    assert files_holding(bench.ledger, "key-123") == []


@pytest.mark.slow
@pytest.mark.parametrize(
    ("script", "state", "error"),
    [
        ([500, b"oops", b""], "provider_error", "http_500"),
        ([200, "half"], "provider_error", "stream_cut"),
        ([200, "half", b""], "provider_error", "stream_cut"),
        ([200, b'data: {"error": {"message": "no"}}\n\n', b""], "provider_error", "server_error"),
        ([], "uncertain_submission", "connection_lost"),
        ([None], "uncertain_submission", "timeout"),
        ([200, "half", None], "uncertain_submission", "timeout"),
    ],
)
def test_what_may_have_arrived_is_never_sent_again(bench, server, script, state, error):
    server.script = script
    options = server.options | {"timeout_s": 1 if None in script else 100}
    ask(bench, options)
    status = bench.wait()
    assert (status.state, status.error, status.prompt_committed) == (state, error, True)
    ask(bench, options)
    assert (bench.wait().state, len(server.requests)) == (state, 1)


@pytest.mark.slow
@pytest.mark.parametrize(("code", "state"), [(401, "needs_login"), (429, "provider_unavailable")])
def test_a_rejection_is_sent_again_only_by_start(bench, server, code, state):
    good, server.script = server.script, [code, b"no", b""]
    ask(bench, server.options)
    status = bench.wait()
    assert (status.state, status.prompt_committed, len(server.requests)) == (state, False, 1)
    server.script = good
    ask(bench, server.options)
    assert (bench.answer().text, len(server.requests)) == ("Hi", 2)


@pytest.mark.slow
def test_a_refused_connection_is_not_sent(bench):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        ask(bench, {"url": f"http://127.0.0.1:{deaf.getsockname()[1]}", "model": "m"})
        status = bench.wait()
    assert (status.state, status.prompt_committed) == ("provider_unavailable", False)
    assert "not_sent" in bench.triggers()


def test_a_stalled_stream_may_go_on(bench, server):
    server.script = [200, "half", None, " and half", *server.done]
    ask(bench, server.options, stall_ms=1)
    bench.reach("stalled")
    server.gate.set()
    assert bench.answer().text == "half and half"


@pytest.mark.parametrize(
    "url",
    [
        "http://chat.invalid/v1",
        "http://127.0.0.1.invalid/v1",
        "https://ann:pw@chat.invalid",
        "chat.invalid",
    ],
)
def test_a_url_is_checked_without_a_connection(url):
    with refused("bad_url"):
        ChatProvider({"url": url, "model": "m"})
