import click

from stateledger.eventstore.values import counted, printable

from ..settings import Settings, subcommand


@subcommand("backup")
@click.argument("directory", metavar="DIR")
@click.option(
    "--with-key/--without-key", default=None, help="Whether the signing key goes along. Required."
)
def command(settings: Settings, directory: str, with_key: bool | None) -> None:
    """Copy the ledger while writers go on.

    Private content goes along. DIR must be empty or absent.
    Whoever has a backup with the key can sign as the ledger.
    """
    from stateledger.services.backup import backup

    if with_key is None:
        raise click.UsageError(
            "say whether the signing key goes along: --with-key or --without-key"
        )
    with settings.open(readonly=True) as ledger:
        size = backup(ledger, directory, with_key=with_key)
    key = "with" if with_key else "without"
    text = f"Backed up {counted(size, 'record')} to {printable(directory)}, {key} the signing key."
    settings.print({"size": size, "path": directory, "with_key": with_key}, text)
