import click

from ..inputs import SEQ, limit_option
from ..output import describe_move, describe_payload, more_after, paged, table, to_the_second
from ..settings import Settings, subcommand


@subcommand("history")
@click.argument("machine")
@click.argument("id")
@click.option("--after", type=SEQ, metavar="SEQ", help="Begin after this record.")
@limit_option
def command(settings: Settings, machine: str, id: str, after: int | None, limit: int) -> None:
    """Show an instance's events, oldest first."""
    with settings.open(readonly=True) as ledger:
        found = ledger.history(machine, id, after=-1 if after is None else after, limit=limit + 1)
    events, cursor = paged(found, limit, lambda event: event.seq)
    rows = (
        (
            event.seq,
            to_the_second(event.at),
            event.actor,
            event.trigger,
            describe_move(event.source, event.dest),
            describe_payload(event.data),
        )
        for event in events
    )
    text = table(("SEQ", "AT", "ACTOR", "TRIGGER", "STATE", "DATA"), rows)
    settings.print({"events": events, "next": cursor}, text + more_after(cursor))
