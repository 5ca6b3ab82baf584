from typing import Any

import click

from stateledger.engine import Ledger

from ..inputs import read_fields
from ..settings import Settings, Subcommand, subcommand


class _AlwaysJson(Subcommand):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        # Before parsing, so that a usage error is JSON too.
        ctx.obj.as_json = True
        return super().parse_args(ctx, args)


@subcommand("coordinator", writes=True)
@click.argument("name", metavar="COMMAND")
@click.option("--input", "input_file", metavar="FILE", help="The command's JSON file, or -.")
@click.option("--data", metavar="JSON", help="The same, as text. Keep prompts out of arguments.")
def _command(settings: Settings, name: str, data: str | None, input_file: str | None) -> None:
    """Run a task coordinator command; always prints JSON.

    \b
    Tasks:       task-create, task-list, task-show, task-transition, mandate-revise
    Sending:     dispatch-prepare, dispatch-mark, observation-record
    Recovery:    incident-record, correction-link, incident-resolve, monitor-record
    Deleting:    task-delete, archive-show
    The ledger:  init

    \b
    echo '{"task_id": "fix-login"}' | stateledger coordinator task-show --input -
    """
    from stateledger.services.coordinator import Coordinator, only_reads

    result: Any
    fields = read_fields(data, input_file)
    if name == "init":
        with Ledger.create(settings.path, actor=settings.actor) as ledger:
            result = {"schema_version": 1, "origin": ledger.origin, "key": ledger.key}
    else:
        with settings.open(readonly=only_reads(name)) as ledger:
            result = Coordinator(ledger).run(name, fields)
    settings.print(result, "")


command = _AlwaysJson(
    "coordinator", callback=_command.callback, params=_command.params, help=_command.help
)
