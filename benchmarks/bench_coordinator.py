"""What the coordinator's commands cost with 100,000 tasks, against their cost with 1,000."""

import io
from collections.abc import Callable, Iterator
from contextlib import redirect_stdout, suppress
from itertools import cycle
from pathlib import Path

from measure import Comparison, alternately

from stateledger.engine import Ledger
from stateledger.interfaces.cli import main
from stateledger.machines import declare_shipped
from stateledger.services.coordinator import Coordinator

THREAD = {"host_id": "local", "thread_id": "worker"}
TASK = {
    "objective": "Fix the flaky login test",
    "owner_host_id": "local",
    "owner_thread_id": "main",
    "execution": THREAD,
    "acceptance": ["It passes"],
    "allowed": ["Edit tests/"],
    "forbidden": ["Deploy"],
    "authorization_source": "a request",
}
SEEN = THREAD | {"turn_id": "u1", "summary": "working", "evidence": ["message 41"]}


def workloads(ledger: Ledger, count: int) -> dict[str, Callable[[], object]]:
    declare_shipped(ledger, "task")
    for first in range(0, count, 1000):
        with ledger.batch():
            for number in range(first, first + 1000):
                ledger.start("task", f"task-{number:06}", TASK)
    run = Coordinator(ledger).run
    ids = cycle(f"task-{number:06}" for number in range(0, count, count // 1000))

    def mutate() -> None:
        task = ledger.get("task", next(ids))
        run("observation-record", SEEN | {"task_id": task.id, "expected_revision": task.revision})

    def first_page() -> None:
        with redirect_stdout(io.StringIO()) as output, suppress(SystemExit):
            main(["tasks", "--ledger", str(ledger.path)])
        assert "task-000099" in output.getvalue()

    first_page()  # The first read builds the view, and later ones only catch it up.
    return {
        "task-show": lambda: run("task-show", {"task_id": next(ids)}),
        "a mutation": mutate,
        "the first page of `stateledger tasks`": first_page,
    }


def run(scratch: Path) -> Iterator[Comparison]:
    with Ledger.create(scratch / "large") as large, Ledger.create(scratch / "small") as small:
        many, few = workloads(large, 100_000), workloads(small, 1_000)
        for work in many:
            first, second = alternately(many[work], few[work], rounds=200)
            yield Comparison(work, ("100,000 tasks", first), ("1,000 tasks", second), most=1.5)
