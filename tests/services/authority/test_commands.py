"""Callers work as before, and the service decides from what it has itself authenticated."""

import asyncio
import io
import json
import os
import shutil
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from stateledger.engine import AsyncLedger, Machine, Unavailable, verify
from stateledger.engine.directory.caches import instance_row
from stateledger.engine.host.clock import system_clock
from stateledger.engine.ledger.declaring import declaration
from stateledger.engine.ledger.ledger import submitter_of
from stateledger.engine.model.command import Command
from stateledger.engine.model.instance import decode_instance
from stateledger.eventstore.records import parse_time, seq_key
from stateledger.machines import declare_shipped
from stateledger.services.audit import rebuild
from stateledger.services.authority import lifecycle
from stateledger.services.key_holder import perform
from support import raw_table, refused, size

_ALARM = {
    "name": "alarm",
    "states": ["set", "rung"],
    "initial": "set",
    "create": {"data": {"at": "int"}, "set": {"at": "data.at"}},
    "transitions": [
        {"trigger": "ring", "source": "set", "dest": "rung", "due": "ctx.at"},
        {"trigger": "find", "source": "set", "dest": "rung", "by": "system"},
    ],
}
ALARM = Machine(**_ALARM)
LATER_ALARM = Machine(**_ALARM, version=2, migrations=[{"from": 1}])


def unavailable(code, act, *arguments, **options):
    with pytest.raises(Unavailable) as caught:
        act(*arguments, **options)
    assert caught.value.code == code, caught.value


def test_a_handle_follows_the_key(stopped):
    early = stopped.agent()
    early.fire("counter", "c", "add")
    old_key = (stopped.path / "private" / "signing.key").read_bytes()
    stopped.start()
    (stopped.path / "private" / "signing.key").write_bytes(old_key)
    assert early.role == "agent"
    early.fire("counter", "c", "add")
    lifecycle.stop(stopped.path, stopped.token, "ann")
    early.fire("counter", "c", "add")
    roles = [event.role for event in early.history("counter", "c")]
    assert roles[1:] == ["controller", "agent", "controller"]
    assert early.verify().ok


@pytest.mark.slow
def test_writers_are_not_disturbed_by_starts_and_stops(stopped):
    ledger, is_done = stopped.agent(), False

    def write(_):
        done = 0
        while not is_done:
            done += bool(ledger.fire("counter", "c", "add"))
            time.sleep(0.001)
        return done

    with ThreadPoolExecutor() as threads:
        counts = threads.map(write, range(4))
        try:
            for _ in range(2):
                stopped.start().controller().rotate_key()
                lifecycle.stop(stopped.path, stopped.token, "ann")
        finally:
            is_done = True
        assert sum(counts) == ledger.get("counter", "c").context["n"]
    assert ledger.verify().ok


def test_the_service_sets_the_role_and_the_time(active):
    agent, controller = active.agent(clock=lambda: 4 * 10**15), active.controller()
    before_us = system_clock()
    seq = agent.fire("counter", "c", "add", {"secret": "hush"}).seq
    # A minute either way, as the system clock may be set meanwhile.
    at_us = parse_time(agent.history("counter", "c")[-1].at)
    assert before_us - 60_000_000 < at_us < system_clock() + 60_000_000
    controller.declare(ALARM)
    agent.start("alarm", "a", {"at": 3 * 10**15})
    assert agent.tick() == []
    controller.declare(LATER_ALARM)
    acts = [
        lambda ledger: ledger.declare(Machine(**_ALARM, version=3)),
        lambda ledger: ledger.migrate("alarm", "a", version=2),
        lambda ledger: ledger.rotate_key(),
        lambda ledger: ledger.erase("counter", "c", reason="asked"),
    ]
    submitter_of(agent).handover = None  # A client that does not hold itself back.
    for act in acts:
        with refused("forbidden"):
            act(agent)
        assert act(controller)
    with refused("erased"):
        agent.content(seq, "secret")
    assert not any(b"hush" in content for content in active.files().values())
    with refused("bad_token"):
        active.agent(controller_token="guess").fire("counter", "c", "add")
    assert agent.verify().ok


def test_system_is_only_for_due_timers_and_shipped_machines(active):
    agent, controller = active.agent(), active.controller()
    controller.declare(ALARM)
    agent.start("alarm", "due", {"at": 1})
    agent.start("alarm", "later", {"at": 10**17})
    lookalike = declaration(Machine(**_ALARM | {"name": "task"}), True, "eve", "system")
    for code, command in [
        ("forbidden", Command("fire", "alarm", "due", "find", {}, "eve", "system")),
        ("not_due", Command("fire", "alarm", "later", "ring", {}, "eve", "system")),
        ("forbidden", Command("fire", "authority", "session", "stop", {}, "eve", "system")),
        ("forbidden", Command("fire", "_ledger", "self", "rotate", {}, "eve", "system")),
        ("forbidden", Command("fire", "_ledger", "self", "restore", {}, "eve", "controller")),
        ("forbidden", Command("fire", "_ledger", "self", "rotate", {"key": "k"}, "e", "agent")),
        ("forbidden", lookalike),
        ("forbidden", Command("fire", "counter", "c", "add", {}, "eve", "root")),
        ("limit", Command("fire", "counter", "c", "add", {}, "", "agent")),
        ("bad_value", Command("start", "counter", "d", "add", {}, "eve", "agent")),
        ("bad_value", Command("fire", "counter", "c", "add", {"value": {1: 2}}, "e", "agent")),
    ]:
        before = size(agent)
        for caller in (agent, controller):
            with refused(code):
                submitter_of(caller).run(command)
        assert size(agent) == before
    assert [each.id for each in agent.tick()] == ["due"]
    assert declare_shipped(agent, "task")
    assert agent.verify().ok


def test_batches_retries_and_once_keep_their_meaning(stopped):
    retried = {"data": {"secret": "hush"}, "idempotency_key": "k"}
    first = stopped.agent().fire("counter", "c", "add", **retried)
    agent, other = stopped.start().agent(), stopped.agent()
    with refused("conflict"), agent.batch():
        agent.start("counter", "d")
        agent.fire("counter", "c", "add")
        other.fire("counter", "c", "add")
    assert agent.find("counter", "d") is None
    with agent.batch():
        agent.start("counter", "d")
        agent.fire("counter", "d", "add")
    assert [event.more for event in agent.history("counter", "d")] == [True, False]
    assert agent.fire("counter", "c", "add", **retried) == first
    with refused("conflict"):
        agent.fire("counter", "c", "add", {"secret": "other"}, idempotency_key="k")
    calls = []
    for caller in (agent, other):
        assert caller.once("mail", lambda to: calls.append(to) or {"id": 1}, "ann") == {"id": 1}
    assert calls == ["ann"]
    assert next(iter(other.subscribe(machine="effect", timeout_s=5))).id == "mail"
    assert agent.verify().ok


@pytest.mark.slow
def test_large_content_is_streamed_and_a_large_batch_is_refused_by_name(active):
    agent, body = active.agent(), os.urandom(70 << 20)
    for given, stored in [(io.BytesIO(body), body), ("é" * 2**21, "é".encode() * 2**21)]:
        seq = agent.fire("counter", "c", "add", {"secret": given}).seq
        assert agent.content(seq, "secret") == stored
    assert len(list(active.path.glob("private/content/*"))) == 2
    with refused("limit", "request size"), agent.batch():
        for _ in range(1100):
            agent.fire("counter", "c", "add", {"secret": body[:65536]})
    assert agent.verify().ok


def test_async_callers_and_threads_share_commits(active):
    async def fire_all():
        async with AsyncLedger.open(active.path, controller_token=active.token) as ledger:
            await asyncio.gather(*(ledger.fire("counter", "c", "add") for _ in range(50)))

    asyncio.run(fire_all())
    agent = active.agent()
    with ThreadPoolExecutor(16) as threads:
        list(threads.map(lambda _: agent.fire("counter", "c", "add"), range(320)))
    events = agent.history("counter", "c")[1:]
    assert [event.role for event in events] == ["controller"] * 50 + ["agent"] * 320
    assert any(event.more for event in events[50:])
    assert agent.verify().ok


_OPERATIONS = """
import sys, time, types
from stateledger.services import key_holder
def probe(ledger, arguments):
    while ledger.get("counter", "c").context["n"] < arguments["until"]:
        time.sleep(0.005)
    key_holder.record_finding(ledger, "alarm", "a", "find")
    return [ledger.role, ledger.actor, len(ledger.instances("counter", state="open"))]
sys.modules["probes"] = types.SimpleNamespace(OPERATIONS={"probe": probe})
key_holder.MODULES["test"] = "probes"
"""


def test_an_operation_runs_in_the_service_and_holds_nobody_up(stopped):
    agent = stopped.start(_OPERATIONS).agent(actor="eve")
    stopped.controller().declare(ALARM)
    agent.start("alarm", "a", {"at": 10**17})
    with refused("unknown_operation"):
        perform(agent, "os.system", {})
    stopped.close_handles()
    with raw_table(stopped.path, "states") as rows:
        rows.put(b"counter\0open\0ghost", b"")
    agent = stopped.agent(actor="eve")
    with ThreadPoolExecutor() as threads:
        probing = threads.submit(
            submitter_of(agent).handover.perform, "test.probe", {"until": 20}, "eve", "controller"
        )
        for _ in range(20):
            agent.fire("counter", "c", "add")
        assert probing.result(30) == ["agent", "eve", 1]
    assert agent.history("alarm", "a")[-1].role == "system"


def test_an_edited_cache_gets_nothing_signed(active, tmp_path):
    agent = active.agent()
    agent.start("review", "pr", {"author": "ann"})
    first = agent.fire("counter", "c", "add", {"secret": "first"}, idempotency_key="k")
    active.close_handles()
    with raw_table(active.path, "instances") as rows:
        edited = decode_instance(rows.get(b"review\0pr"))
        edited.state = "review"
        rows.put(b"review\0pr", instance_row(b"review\0pr", edited))
    for table in ("idempotency", "content"):
        with raw_table(active.path, table) as rows:
            assert rows.first() and rows.delete()
    controller = active.controller()
    assert controller.get("review", "pr").state == "review"
    with refused("no_transition", '"draft"'):
        controller.fire("review", "pr", "approve", {"reviewer": "bob"})
    assert controller.fire("counter", "c", "add", {"secret": "first"}, idempotency_key="k") == first
    controller.fire("counter", "c", "add", {"secret": "second"})
    lifecycle.stop(active.path, active.token, "ann")
    rebuild(active.path)
    assert controller.content(first.seq, "secret") == b"first"
    assert controller.verify().ok


def test_an_erasure_must_list_its_own_content(active):
    controller = active.controller()
    controller.start("counter", "d")
    seq = controller.fire("counter", "c", "add", {"secret": "hush"}).seq
    piece = controller.history("counter", "c")[-1].data["secret"] | {"seq": seq}
    data = {"machine": "counter", "id": "d", "reason": "asked", "content": [piece]}
    command = Command("fire", "_ledger", "self", "erase", data, "ann", "controller")
    unavailable("damaged", submitter_of(controller).run, command)
    assert controller.content(seq, "secret") == b"hush"


@pytest.mark.parametrize("change", ["appended", "overwritten", "replaced"])
def test_any_other_head_is_refused(active, tmp_path, change):
    data, older = active.path / "data.mdb", tmp_path / "older.mdb"
    shutil.copy(data, older)
    for _ in range(2):
        records = active.agent().fire("counter", "c", "add").seq + 1
    active.close_handles()
    if change == "appended":
        with raw_table(active.path, "events") as rows:
            rows.put(seq_key(records), rows.get(seq_key(records - 1)))
    elif change == "overwritten":
        shutil.copy(older, data)
    else:
        os.replace(older, data)
    before = data.read_bytes()
    # An overwritten file may be noticed as soon as it is opened.
    unavailable("bad_head", lambda: active.controller().fire("counter", "c", "add"))
    unavailable("bad_head", lifecycle.stop, active.path, active.token, "ann")
    assert data.read_bytes() == before
    assert not (active.path / "private" / "signing.key").exists()
    if change == "appended":
        active.kill()
        unavailable("bad_head", lifecycle.recover, active.path, active.secret, "ann")
        assert data.read_bytes() == before
        assert len(list(active.path.glob("private/recovered-*.key"))) == 1


def test_a_ledger_that_does_not_replay_gets_no_service(stopped):
    with raw_table(stopped.path, "events") as rows:
        rows.put(seq_key(1), rows.get(seq_key(1)).replace(b'"controller"', b'"system"', 1))
    assert json.loads(stopped.begin().stdout.readline())["code"] == "broken_chain"
    assert lifecycle.status(stopped.path).state == "stopped"
    assert verify(stopped.path).seq == 1
