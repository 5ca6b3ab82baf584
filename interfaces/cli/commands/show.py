import click

from ..output import describe_instance
from ..settings import Settings, subcommand


@subcommand("show")
@click.argument("machine")
@click.argument("id")
@click.option("--at", type=int, metavar="SEQ", help="As it was just after this record.")
def command(settings: Settings, machine: str, id: str, at: int | None) -> None:
    """Show an instance, now or in the past."""
    with settings.open(readonly=True) as ledger:
        instance = ledger.get(machine, id, at=at)
    settings.print(instance, describe_instance(instance))
