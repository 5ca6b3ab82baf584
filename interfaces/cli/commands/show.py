import click

from ..output import describe_instance
from ..settings import Settings, subcommand


@subcommand("show")
@click.argument("machine")
@click.argument("id")
@click.option("--at", metavar="SEQ|TIME", help="As it was just after this record, or at this time.")
def command(settings: Settings, machine: str, id: str, at: str | None) -> None:
    """Show an instance, now or in the past."""
    from stateledger.services.debugging import instance_at

    with settings.open(readonly=True) as ledger, ledger.snapshot() as snapshot:
        instance = instance_at(snapshot, machine, id, at)
    settings.print(instance, describe_instance(instance))
