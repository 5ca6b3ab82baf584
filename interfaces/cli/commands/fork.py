from shlex import quote

import click

from stateledger.eventstore.values import counted, printable

from ..output import progress_bar
from ..settings import Settings, subcommand


@subcommand("fork", writes=True)
@click.argument("directory", metavar="DIR")
@click.option("--at", metavar="SEQ|TIME", help="The last record to take.  [default: the newest]")
@click.option("--origin", metavar="NAME", help="The fork's name.  [default: a random one]")
def command(settings: Settings, directory: str, at: str | None, origin: str | None) -> None:
    """Make a writable copy of a past moment, to experiment in.

    It has its own key and origin. Effects, jobs and Git applies are off in it until `resume`.
    """
    from stateledger.services.debugging import fork

    with settings.open(readonly=True) as ledger, progress_bar("Forking") as progress:
        forked = fork(ledger, directory, at=at, origin=origin, progress=progress)
    lines = [
        f"Forked {forked.parent} at record {forked.at} into {directory}",
        f"Its verifier key: {forked.key}",
    ]
    if forked.erased:
        lines.append(
            f"Erased on record, as gone: {counted(forked.erased, 'piece')} of private content."
        )
    resume = f"stateledger resume --ledger {quote(directory)} --reason TEXT"
    lines.append(f"Effects, jobs and Git applies are off in it until `{resume}`.")
    settings.print(forked, "\n".join(map(printable, lines)))
