"""Bad input on the service's socket, and bad answers to its client."""

import base64
import os
import random
import socket
import threading
from contextlib import ExitStack, closing

import pytest

from stateledger.engine import Unavailable
from stateledger.engine.backends.authority import client, protocol
from stateledger.engine.backends.authority.client import Connection
from stateledger.engine.backends.authority.protocol import (
    HEADER,
    Envelope,
    frame,
    pack,
    receive_frame,
)
from stateledger.engine.backends.authority.session import SessionFiles
from stateledger.engine.host.clock import system_clock
from stateledger.engine.model.command import Command
from stateledger.services.authority import lifecycle, peer

ADD = protocol.Submit(
    [protocol.Commands([Command("fire", "counter", "c", "add", {}, "ann", "controller")], [])]
)
# The service's deadlines pass only when the test says so: its clock is the size of a file.
STEERED = """
import os, types
from stateledger.services.authority import peer, server
peer.time = server.time = types.SimpleNamespace(monotonic=lambda: os.path.getsize({clock!r}))
server._SWEEP_S = 0.05
"""


def dial(service):
    return client._dial(SessionFiles(service.path))


def connect(service, token=None):
    key = base64.b64decode(service.agent().get("authority", "session").context["exchange_key"])
    return Connection(SessionFiles(service.path), key, token)


def signed(connection, call=ADD, nonce=5, age_us=0):
    body = pack(Envelope(nonce, system_clock() - age_us, call))
    return frame(connection._authenticator.request(body), body)


def reply(link):
    return protocol.unpack_answer(receive_frame(link, 1 << 20)[1])


def count(service):
    return service.agent().get("counter", "c").context["n"]


def test_a_request_counts_once_and_only_on_its_own_connection(active):
    first, second, third, fourth, fifth = (connect(active, active.token) for _ in range(5))
    request = signed(first)
    first.link.sendall(request + request)
    assert isinstance(reply(first.link), protocol.Outcomes)
    assert reply(first.link).code == "replayed"
    second.link.sendall(request)
    assert reply(second.link).code == "bad_token"
    third.link.sendall(signed(third).replace(b"ann", b"eve"))
    assert reply(third.link).code == "bad_token"
    fourth.link.sendall(signed(fourth, age_us=600_000_000))
    assert reply(fourth.link).code == "stale_request"
    fifth.link.sendall(frame(active.token.encode(), request[HEADER.size :]))
    assert reply(fifth.link).code == "bad_token"
    assert count(active) == 1


def test_without_the_token_nothing_but_an_agents_command_writes(active):
    connection, before = connect(active), active.files()
    assert connection.call(protocol.StopSession("eve")).code == "forbidden"
    assert connection.call(protocol.Ping()) == protocol.Result()
    assert connection.call(protocol.Fetch(1, "../signing.key", 0)).value == b""
    connection.link.sendall(signed(connection, {"type": "sign", "hash": bytes(32)}, nonce=9))
    assert reply(connection.link).code == "bad_request"
    assert active.files() == before
    assert lifecycle.status(active.path).state == "active"


def test_bad_connections_are_turned_away_while_others_are_served(stopped, tmp_path):
    def is_sent_off(connection):
        farewell = connection._authenticator.farewell(connection._last_mac)
        return receive_frame(connection.link, 0)[0] == farewell

    (clock := tmp_path / "clock").touch()
    service, generator = stopped.start(STEERED.format(clock=str(clock))), random.Random(6)
    agent = service.agent()
    with ExitStack() as stack:
        idle = [stack.enter_context(dial(service)) for _ in range(200)]
        half = connect(service)
        half.link.sendall(signed(half)[:-3])
        large = connect(service)
        large.link.sendall(HEADER.pack(protocol.MAX_REQUEST_BYTES + 1, bytes(32)))
        assert reply(large.link).code == "limit"
        for garbage in (generator.randbytes(500), frame(b"", generator.randbytes(90))):
            link = stack.enter_context(dial(service))
            link.sendall(garbage)
            assert reply(link).code == "bad_request"
        agent.fire("counter", "c", "add")
        quiet = connect(service)
        os.truncate(clock, int(peer.FRAME_TIMEOUT_S) + 1)
        assert {reply(link).code for link in idle} == {"timeout"}
        assert is_sent_off(half)
        os.truncate(clock, int(peer.FRAME_TIMEOUT_S + peer.IDLE_TIMEOUT_S) + 2)
        assert is_sent_off(quiet)
    # By now the service has also closed this handle's idle connection.
    assert agent.fire("counter", "c", "add").context["n"] == 2


def test_the_oldest_connections_make_room(stopped):
    service = stopped.start(
        "from stateledger.services.authority import server; server.MOST_CONNECTIONS = 8"
    )
    with ExitStack() as stack:
        idle = [stack.enter_context(dial(service)) for _ in range(30)]
        assert idle[0].recv(1) == b""
        assert service.agent().fire("counter", "c", "add").context["n"] == 1


class Relay:
    """Carries the client's frames to the service, and lets `meddle` change one answer."""

    def __init__(self, monkeypatch, meddle):
        self.seen, self._meddle, real = b"", meddle, client._dial

        def dial(files):
            near, far = socket.socketpair()
            threading.Thread(target=self._carry, args=(far, real(files)), daemon=True).start()
            return near

        monkeypatch.setattr(client, "_dial", dial)

    def _carry(self, far, service):
        with closing(far), closing(service):
            try:
                while True:
                    request = frame(*receive_frame(far, 1 << 20))
                    service.sendall(request)
                    answer = frame(*receive_frame(service, 1 << 20))
                    self.seen += request + answer
                    if b"submit" in request and self._meddle:
                        meddle, self._meddle = self._meddle, None
                        if not (answer := meddle(answer)):
                            return
                    far.sendall(answer)
            except OSError:
                pass


@pytest.mark.parametrize(
    ("meddle", "code"),
    [
        (lambda answer: None, "outcome_unknown"),
        (lambda answer: frame(b"", answer[HEADER.size :]), "unproven_answer"),
        (lambda answer: answer.replace(b"open", b"shut"), "unproven_answer"),
        (lambda answer: frame(b"", b""), "unproven_answer"),
    ],
    ids=["lost", "no proof", "changed", "false farewell"],
)
def test_a_lost_or_false_answer_is_no_success_and_doubles_nothing(
    active, monkeypatch, meddle, code
):
    relay, controller = Relay(monkeypatch, meddle), active.controller()
    with pytest.raises(Unavailable) as caught:
        controller.fire("counter", "c", "add")
    assert (caught.value.code, count(active)) == (code, 1)
    assert controller.fire("counter", "c", "add").context["n"] == 2
    assert b"counter" in relay.seen
    assert active.token.encode() not in relay.seen


def test_with_an_idempotency_key_a_lost_answer_is_asked_for_again(active, monkeypatch):
    Relay(monkeypatch, lambda answer: None)
    assert active.agent().fire("counter", "c", "add", idempotency_key="k").context["n"] == 1
    assert count(active) == 1
