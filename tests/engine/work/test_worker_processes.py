"""Workers in real processes, which are killed, stopped and frozen."""

import json
import shutil
import signal
import subprocess
from collections import Counter
from contextlib import ExitStack

import pytest

from authority import Authority
from polling import until
from stateledger.engine import Ledger, Machine, Worker
from support import python

# Its handler says how far it has come, and at the order's `pause` waits for its input to end.
WORKER = """
import json, os, sys
from stateledger.engine import Ledger, Worker

path, world, options = sys.argv[1:]
worker = Worker(Ledger.open(path), **json.loads(options))

def reach(attempt, point):
    if attempt.input["pause"] == point:
        os.write(1, f"{point}\\n".encode())
        os.read(0, 1)

def charge(attempt):
    reach(attempt, "claimed")
    with open(world, "a") as file:
        file.write(attempt.owner_id + "\\n")
    reach(attempt, "acted")
    return {"receipt": attempt.owner_id}

worker.action("charge")(charge)
print("ready", flush=True)
worker.run()
"""


def order(name, **do):
    charge = {"action": "charge", "input": {"pause": "data.pause"}, "result": {"receipt": "text"}}
    retry = {"retry": {"attempts": 3, "backoff": "0s"}}
    return Machine(
        name=name,
        create={"data": {"pause": "str"}},
        states={
            "charging": {"do": charge | retry | do, "done": "paid", "failed": "refused"},
            "paid": {"final": True},
            "refused": {"final": True},
        },
    )


class Shop:
    """A ledger of orders, and the outside world in which they are charged."""

    def __init__(self, ledger, home, cleanup):
        self.ledger, self._home, self._cleanup = ledger, home, cleanup
        self._world = home / "world"
        self._world.touch()
        ledger.declare(order("order"))
        ledger.declare(order("safe_order", idempotent=True))

    def start(self, id, pause="", machine="order"):
        self.ledger.start(machine, id, {"pause": pause})

    def states(self, machine="order"):
        return {each.id: each.state for each in self.ledger.instances(machine)}

    def actions(self):
        return Counter(each.state for each in self.ledger.instances("action"))

    def charges(self):
        return Counter(self._world.read_text().split())

    def spawn(self, path=None, **options):
        arguments = path or self.ledger.path, self._world, json.dumps(options)
        process = self._cleanup.enter_context(python(WORKER, *arguments, stdin=subprocess.PIPE))
        self._cleanup.callback(process.kill)
        assert heard(process, 1) == ["ready"]
        return process

    def other_host(self):
        from stateledger.services.shared import join

        path = self._home / "other host"
        join(path, dsn_env="LEDGER_DSN", trust=self.ledger.key)
        shutil.copy(self.ledger.path / "private" / "signing.key", path / "private")
        return path

    def worker(self, ledger=None, *, reconciles=False):
        def charge(attempt):
            with self._world.open("a") as file:
                file.write(f"{attempt.owner_id}\n")
            return {"receipt": attempt.owner_id}

        def look(attempt):
            is_there = attempt.owner_id in self.charges()
            return is_there and {"happened": True, "result": {"receipt": attempt.owner_id}}

        worker = Worker(ledger or self.ledger)
        worker.action("charge", reconcile=look if reconciles else None, settle_s=0)(charge)
        return worker


def heard(process, count):
    return sorted(process.stdout.readline().strip() for _ in range(count))


@pytest.fixture
def shop(empty, tmp_path):
    with ExitStack() as cleanup:
        yield Shop(empty, tmp_path, cleanup)
    assert empty.verify().error is None


on_postgres = pytest.mark.parametrize("backend", ["shared"])


@pytest.mark.every_backend
def test_a_worker_is_killed_at_each_point_of_an_action(shop):
    for point in ("recorded", "acted", "claimed", "unclaimed"):
        shop.start(point, point)
        shop.start(f"safe-{point}", point, "safe_order")
    process = shop.spawn(concurrency=4)
    assert heard(process, 4) == ["acted", "acted", "claimed", "claimed"]
    until(lambda: shop.actions() == {"succeeded.taken": 2, "running": 4, "requested": 2})
    process.kill()
    process.wait()

    shop.worker().run(until_idle=True)
    assert set(shop.states("safe_order").values()) == {"paid"}
    assert shop.actions() == {"succeeded.taken": 6, "uncertain": 2}
    once = ["recorded", "acted", "unclaimed", "safe-recorded", "safe-claimed", "safe-unclaimed"]
    assert shop.charges() == dict.fromkeys(once, 1) | {"safe-acted": 2}

    shop.worker(reconciles=True).run(until_idle=True)
    assert set(shop.states().values()) == {"paid"}
    assert [shop.charges()[id] for id in shop.states()] == [1, 1, 1, 1]


@pytest.mark.every_backend
def test_workers_in_threads_and_processes_run_each_action_once(shop, backend):
    # Each process is held up in an action of its own, and so has surely taken a part.
    processes = []
    for id, path in {"a": None, "b": shop.other_host() if backend == "shared" else None}.items():
        shop.start(id, "acted")
        processes.append(shop.spawn(path, concurrency=1))
        heard(processes[-1], 1)
    with shop.worker().running(), shop.worker().running():
        for number in range(40):
            shop.start(str(number))
        for process in processes:
            process.stdin.close()
        until(lambda: shop.actions() == {"succeeded.taken": 42})
    assert shop.charges() == dict.fromkeys(shop.states(), 1)
    assert len({each.context["worker"] for each in shop.ledger.instances("action")}) >= 3


@pytest.mark.every_backend
def test_sigterm_finishes_what_has_begun_and_begins_no_more(shop):
    shop.start("begun", "claimed")
    shop.start("next")
    process = shop.spawn(concurrency=1)
    heard(process, 1)
    process.terminate()
    with pytest.raises(subprocess.TimeoutExpired):
        process.wait(0.3)
    process.stdin.close()
    assert process.wait(60) == 0
    assert shop.states() == {"begun": "paid", "next": "charging"}
    assert shop.actions() == {"succeeded.taken": 1, "requested": 1}


def test_a_false_report_of_a_lost_worker_doubles_nothing(shop):
    shop.start("1", "claimed")
    process = shop.spawn()
    heard(process, 1)
    (action,) = shop.ledger.instances("action")
    shop.ledger.fire("action", action.id, "worker_lost", {"attempt": 1, "is_known": True})
    shop.worker(reconciles=True).run(until_idle=True)
    process.stdin.close()
    until(lambda: shop.states() == {"1": "paid"} and process.poll() is None)
    assert shop.ledger.get("action", action.id).context["attempt"] == 1
    assert shop.charges() == {"1": 1}


@pytest.mark.parametrize("backend", ["authority"])
def test_any_worker_acts_and_only_a_controller_reconciles(shop, caplog):
    shop.start("1", "acted")
    process = shop.spawn()
    heard(process, 1)
    process.kill()
    process.wait()
    shop.start("2")
    with Ledger.open(shop.ledger.path) as agent:
        shop.worker(agent, reconciles=True).run(until_idle=True)
    assert shop.states() == {"1": "charging", "2": "paid"}
    assert "reconcile did not settle it" in caplog.text
    assert "controller" in caplog.text
    with Ledger.open(shop.ledger.path, controller_token=Authority.token) as controller:
        shop.worker(controller, reconciles=True).run(until_idle=True)
    assert (shop.states()["1"], shop.charges()) == ("paid", {"1": 1, "2": 1})


def leave_in_flight(shop):
    """Another host has claimed three actions, and has carried out two of them."""
    shop.start("acted", "acted")
    shop.start("claimed", "claimed")
    shop.start("safe", "acted", "safe_order")
    process = shop.spawn(shop.other_host(), lease_s=3)
    heard(process, 3)
    return process


@on_postgres
def test_the_actions_of_a_vanished_host_are_settled_when_its_lease_ends(shop):
    leave_in_flight(shop).kill()
    with shop.worker(reconciles=True).running():
        until(lambda: shop.actions() == {"succeeded.taken": 2, "failed.taken": 1})
    assert shop.states() == {"acted": "paid", "claimed": "refused"}
    assert shop.charges() == {"acted": 1, "safe": 2}
    for action in shop.ledger.instances("action"):
        assert "lease_ended" in [e.trigger for e in shop.ledger.history("action", action.id)]


@on_postgres
def test_the_late_results_of_a_frozen_host_are_recorded_and_nothing_is_doubled(shop):
    process = leave_in_flight(shop)
    process.send_signal(signal.SIGSTOP)
    with shop.worker(reconciles=True).running():
        until(lambda: shop.actions() == {"succeeded.taken": 2, "failed.taken": 1})
        process.stdin.close()
        process.send_signal(signal.SIGCONT)
        process.terminate()
        assert process.wait(60) == 0
    assert shop.charges() == {"acted": 1, "claimed": 1, "safe": 2}
    (late,) = shop.ledger.instances("action", state="succeeded.untaken")
    assert late.context["result"] == {"receipt": "claimed"}
    assert all(not each.context["open_tickets"] for each in shop.ledger.instances("action"))


@on_postgres
def test_a_live_host_keeps_its_lease(shop):
    shop.start("1", "acted")
    process = shop.spawn(shop.other_host(), lease_s=9)
    heard(process, 1)
    (action,) = shop.ledger.instances("action")
    until(lambda: shop.ledger.get("action", action.id).revision > action.revision)
    renewed = shop.ledger.get("action", action.id)
    assert renewed.state == "running"
    assert renewed.context["lease_end"] > action.context["lease_end"]
