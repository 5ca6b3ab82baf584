"""The order service leaves no money and no stock behind, wherever an order is called off."""

import threading
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module
from itertools import product
from types import SimpleNamespace

import pytest
from fastapi.testclient import TestClient

from polling import until
from stateledger.engine import Failed, Ledger, Machine, NothingHappened, Refused
from stateledger.engine.testing import FakeClock, run_actions, run_worker, temporary_ledger
from support import ROOT

HOME = ROOT / "examples" / "order_service"
ORDER = Machine.load(HOME / "order.toml")
LAMP = {"customer": "c-1", "item": "lamp", "cents": 5000}
RESULTS = {"charge": {"receipt": "r-1"}, "reserve": {"reservation": "s-1"}}
UNDOING = {"charge": "refund", "reserve": "release"}
THE_REST = {"refund": None, "release": None, "email": None}


@pytest.fixture
def example(monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(HOME)
    return SimpleNamespace(
        outside=import_module("outside").Outside(tmp_path / "outside.sqlite"),
        order_worker=import_module("handlers").order_worker,
        create_app=import_module("app").create_app,
    )


@pytest.fixture
def client(example, tmp_path):
    Ledger.create(tmp_path / "ledger").close()
    with TestClient(example.create_app(tmp_path / "ledger", example.outside)) as client:
        yield client
        assert client.get("/unsettled").json() == []
    with Ledger.open(tmp_path / "ledger") as ledger:
        assert ledger.verify().ok


@pytest.fixture
def clock():
    return FakeClock()


@pytest.fixture
def orders(clock):
    with temporary_ledger(ORDER, clock=clock) as ledger:
        yield ledger
        assert ledger.verify().ok


def reaches(client, id, state):
    until(lambda: client.get(f"/orders/{id}").json()["states"] == [state])


def kept(outside):
    """How many charges, reservations and emails stand."""
    tables = ("charges WHERE NOT refunded", "reservations WHERE NOT released", "emails")
    return [len(outside.sql(f"SELECT * FROM {table}")) for table in tables]


def names(attempts):
    return sorted(attempt.id.partition("/")[0] for attempt in attempts)


def test_the_rules_fit_in_a_hundred_lines():
    assert len((HOME / "order.toml").read_text().splitlines()) <= 100


def test_an_order_that_is_placed_twice_is_approved_held_resumed_and_filled_once(client, example):
    for _ in range(2):
        assert client.put("/orders/1", json=LAMP | {"cents": 200_000}).status_code == 200
    assert client.post("/orders/1/hold").json()["states"] == ["held"]
    assert client.post("/orders/1/approve").status_code == 409
    assert client.post("/orders/1/resume").json()["states"] == ["open.approval"]
    assert kept(example.outside) == [0, 0, 0]
    client.post("/orders/1/approve")
    reaches(client, 1, "complete")
    assert kept(example.outside) == [1, 1, 1]
    assert client.post("/orders/1/cancel").status_code == 409


def test_a_declined_card_releases_the_stock_and_no_stock_refunds_the_card(client, example):
    client.put("/orders/1", json=LAMP | {"cents": 900_000})
    client.post("/orders/1/approve")
    client.put("/orders/2", json=LAMP | {"item": "harp"})
    for id, why in ((1, "the card was declined"), (2, "the item is out of stock")):
        reaches(client, id, "cancelled")
        assert client.get(f"/orders/{id}").json()["called_off"] == why
    assert example.outside.sql("SELECT refunded FROM charges") == [(1,)]
    assert example.outside.sql("SELECT released FROM reservations") == [(1,)]
    assert kept(example.outside) == [0, 0, 0]


def test_bad_requests_are_refused(client):
    assert client.put("/orders/1", json=LAMP | {"cents": 0}).status_code == 422
    assert client.get("/orders/1").status_code == 404
    assert client.post("/orders/1/done").status_code == 422


@pytest.mark.parametrize("triggers", [["cancel"], ["hold", "cancel"], ["hold", "resume"], []])
@pytest.mark.parametrize("first", RESULTS)
def test_whatever_was_taken_is_used_or_given_back(orders, first, triggers):
    """Each side says yes or no, and the triggers come before, during or after the first's call."""
    (second,) = RESULTS.keys() - {first}

    def intervene(at):
        for trigger in triggers if at == moment else ():
            # An order that is called off already can't be held.
            if trigger == "cancel" or not orders.get("order", id).context["called_off"]:
                orders.fire("order", id, trigger)

    def answer(name):
        def handler(attempt):
            intervene(f"during {name}")
            if name not in granted:
                raise Failed("no")
            return RESULTS[name]

        return {name: handler}

    moments = ("before", f"during {first}", "between", f"during {second}")
    answers = ([], [first], [second], [first, second])
    for id, (moment, granted) in enumerate(product(moments, answers)):
        id = str(id)
        orders.start("order", id, LAMP)
        intervene("before")
        calls = run_actions(orders, answer(first))
        intervene("between")
        calls += run_actions(orders, answer(second) | THE_REST)
        is_filled = len(granted) == 2 and "cancel" not in triggers
        expected = ["email"] if is_filled else [UNDOING[name] for name in granted]
        assert names(calls) == sorted([first, second, *expected]), (moment, granted)
        assert orders.get("order", id).state == ("complete" if is_filled else "cancelled")
    assert {each.state for each in orders.instances("action")} == {
        "succeeded.taken",
        "failed.taken",
    }


def test_both_answers_that_come_during_a_hold_are_undone_by_a_cancellation(orders):
    both_began, held = threading.Barrier(3), threading.Event()

    def work(name):
        def handler(attempt):
            both_began.wait(100)
            held.wait(100)
            return RESULTS[name]

        run_actions(orders, {name: handler})

    orders.start("order", "1", LAMP)
    with ThreadPoolExecutor() as threads:
        working = threads.map(work, RESULTS)
        both_began.wait(100)
        orders.fire("order", "1", "hold")
        held.set()
        list(working)
    assert len(orders.instances("action", state="succeeded.untaken")) == 2
    orders.fire("order", "1", "cancel")
    assert names(run_actions(orders, RESULTS | THE_REST)) == ["refund", "release"]
    assert orders.get("order", "1").state == "cancelled"


def test_a_cancelled_order_waits_for_an_uncertain_charge(orders, example, clock):
    def charge_and_lose_the_answer(attempt):
        example.outside.sql("INSERT INTO charges VALUES (NULL, ?, 'c-1', 5000, 0)", attempt.key)
        raise ConnectionResetError

    orders.start("order", "1", LAMP)
    run_actions(orders, {"charge": charge_and_lose_the_answer})
    assert "open.securing.payment.charging" in orders.fire("order", "1", "cancel").states
    run_worker(example.order_worker(orders, example.outside), clock=clock)
    assert example.outside.sql("SELECT refunded FROM charges") == [(1,)]
    assert kept(example.outside) == [0, 0, 0]
    assert orders.get("order", "1").state == "cancelled"


def test_a_bank_that_stays_busy_releases_the_stock(orders, clock):
    orders.start("order", "1", LAMP)
    calls = run_actions(orders, RESULTS | THE_REST | {"charge": NothingHappened}, clock=clock)
    assert names(calls) == ["charge"] * 8 + ["release", "reserve"]
    assert orders.get("order", "1").state == "cancelled"


def test_a_refused_refund_keeps_the_order_open_until_a_person_confirms_it(orders):
    orders.start("order", "1", LAMP)
    run_actions(orders, RESULTS | {"reserve": Failed, "refund": Failed("the card is closed")})
    assert "undoing.payment.refunding" in orders.get("order", "1").states
    (refund,) = orders.instances("action", state="failed.untaken")
    orders.fire("action", refund.id, "confirm", {"evidence": "sent by bank transfer"})
    assert orders.get("order", "1").state == "cancelled"


def test_an_email_that_may_have_gone_is_not_sent_again(orders, clock):
    orders.start("order", "1", LAMP)
    calls = run_actions(orders, RESULTS | {"email": ConnectionResetError}, clock=clock)
    assert names(calls) == ["charge", "email", "reserve"]
    assert orders.get("order", "1").state == "complete"
    assert len(orders.instances("action", state="uncertain")) == 1


def test_an_order_that_is_not_approved_takes_nothing(orders, clock):
    for id in "123":
        orders.start("order", id, LAMP | {"cents": 200_000})
    with pytest.raises(Refused, match="controller"):
        orders.fire("order", "1", "approve", role="agent")
    orders.fire("order", "2", "cancel")
    orders.fire("order", "3", "hold")
    orders.fire("order", "3", "cancel")
    clock.now_us += 3 * 86_400 * 10**6
    assert run_actions(orders, RESULTS) == []
    assert [order.state for order in orders.instances("order")] == ["cancelled"] * 3
