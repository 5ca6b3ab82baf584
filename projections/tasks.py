"""The task view: tasks by state, and one task with its dispatches and timeline."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from typing import Any

from stateledger.engine import Event, Ledger, Refused
from stateledger.engine.builtin import is_declared
from stateledger.engine.errors import unknown
from stateledger.engine.refusals import unknown_instance
from stateledger.engine.system import CATALOG
from stateledger.machines import shipped

from .rows import Rows
from .views import View, read_view

_SUMMARY_FIELDS = ("objective", "project_id", "mandate_version", "unresolved_dispatch")


class TaskProjection:
    """Rows: `task, ID` is a summary; `state, STATE, ID` and `dispatch, ID, SEQ` hold ids."""

    name = "tasks"
    version = 1
    machines = ("task", "dispatch")

    def apply(self, event: Event, rows: Rows) -> None:
        if event.machine == "task":
            self._apply_to_task(event, rows)
        elif event.source is None:
            rows.put(("dispatch", event.data["task_id"], event.seq), event.id)

    def _apply_to_task(self, event: Event, rows: Rows) -> None:
        task = rows.get(("task", event.id), {"id": event.id, "observed_at": None})
        task |= {name: event.set[name] for name in _SUMMARY_FIELDS if name in event.set}
        task |= {"state": event.dest, "revision": event.revision, "updated_at": event.at}
        if event.trigger == "observation-record":
            task["observed_at"] = event.at
        rows.put(("task", event.id), task)
        if event.source != event.dest:
            rows.delete(("state", event.source or "", event.id))
            rows.put(("state", event.dest, event.id), event.id)


def list_tasks(
    ledger: Ledger, *, state: str | None = None, after: str | None = None, limit: int | None = None
) -> list[dict[str, Any]]:
    """Summaries, by id. For the next page, give the last id as `after`."""
    with _task_view(ledger) as (rows, _):
        if state is None:
            tasks = rows.scan(("task",), after=None if after is None else ("task", after))
        elif state in shipped("task").states:
            start = None if after is None else ("state", state, after)
            tasks = (rows.get(("task", id)) for id in rows.scan(("state", state), after=start))
        else:
            raise Refused("unknown_state", unknown("state", state, shipped("task").states))
        return list(islice(tasks, limit))


def show_task(ledger: Ledger, id: str) -> dict[str, Any]:
    """A task's summary, with its `dispatches` and its `timeline`, oldest first."""
    with _task_view(ledger) as (rows, snapshot):
        task: dict[str, Any] | None = rows.get(("task", id))
        if task is None:
            raise unknown_instance("task", id)
        dispatches = [snapshot.get("dispatch", each) for each in rows.scan(("dispatch", id))]
        return task | {
            "dispatches": [{"id": d.id, "state": d.state, **d.context} for d in dispatches],
            "timeline": [
                {name: getattr(event, name) for name in _TIMELINE_FIELDS}
                for event in snapshot.history("task", id)
            ],
        }


_TIMELINE_FIELDS = ("seq", "at", "trigger", "source", "dest", "actor", "data")


@contextmanager
def _task_view(ledger: Ledger) -> Iterator[View]:
    for name in TaskProjection.machines:
        is_declared(shipped(name), ledger.find(CATALOG, name))
    with read_view(ledger, TaskProjection()) as view:
        yield view
