import click

from stateledger.engine import Ledger
from stateledger.eventstore.values import printable

from ..settings import Settings, subcommand


@subcommand("init", writes=True)
@click.option("--origin", metavar="NAME", help="Its name in checkpoints.  [default: a random one]")
def command(settings: Settings, origin: str | None) -> None:
    """Create a ledger and its signing key.

    No other command creates one. The directory must be empty or absent.
    """
    with Ledger.create(settings.path, origin=origin, actor=settings.actor) as ledger:
        result = {"origin": ledger.origin, "key": ledger.key, "path": str(ledger.path)}
    settings.print(
        result,
        f"Created a ledger in {printable(str(settings.path))}. Give auditors its verifier key:\n"
        f"{result['key']}",
    )
