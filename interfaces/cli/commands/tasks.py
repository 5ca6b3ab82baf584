from typing import Any

import click

from stateledger.eventstore.values import printable
from stateledger.projections import list_tasks, show_task

from ..inputs import limit_option
from ..output import describe_move, more_after, paged, shortened, table, to_the_second
from ..settings import Settings, subcommand


@subcommand("tasks")
@click.argument("id", required=False)
@click.option("--state", help="Only tasks in this state.")
@click.option("--after", metavar="ID", help="Begin after this id.")
@limit_option
def command(
    settings: Settings, id: str | None, state: str | None, after: str | None, limit: int
) -> None:
    """List tasks, or show one with its dispatches and timeline."""
    if id is not None and (state, after) != (None, None):
        raise click.UsageError("--state and --after are for the list, not for one task")
    with settings.open(readonly=True) as ledger:
        if id is not None:
            task = show_task(ledger, id)
            settings.print(task, lambda: _describe(task))
            return
        found = list_tasks(ledger, state=state, after=after, limit=limit + 1)
    tasks, cursor = paged(found, limit, lambda task: task["id"])
    rows = (
        (
            t["id"],
            t["state"],
            t["revision"],
            to_the_second(t["updated_at"]),
            shortened(t["objective"]),
        )
        for t in tasks
    )
    text = (
        table(("ID", "STATE", "REVISION", "UPDATED", "OBJECTIVE"), rows) if tasks else "No tasks."
    )
    settings.print({"tasks": tasks, "next": cursor}, text + more_after(cursor))


def _describe(task: dict[str, Any]) -> str:
    dispatches = [
        ("dispatch", each["id"], each["state"], each["kind"], f"mandate {each['mandate_version']}")
        for each in task["dispatches"]
    ]
    timeline = (
        (
            each["seq"],
            to_the_second(each["at"]),
            each["actor"],
            each["trigger"],
            describe_move(each["source"], each["dest"]),
        )
        for each in task["timeline"]
    )
    title = f"task {task['id']}: {task['state']} (revision {task['revision']}), {task['objective']}"
    parts = [printable(title), table(None, dispatches, "  "), table(None, timeline, "  ")]
    return "\n".join(filter(None, parts))
