import click

from stateledger.eventstore.values import counted, printable

from ..settings import Settings, subcommand


@subcommand("export")
@click.argument("directory", metavar="DIR")
@click.option("--content", is_flag=True, help="Include private content.")
def command(settings: Settings, directory: str, content: bool) -> None:
    """Write the records and the signed head as plain files.

    DIR must be empty or absent. The signing key is never exported.
    """
    with settings.open(readonly=True) as ledger:
        size = ledger.export(directory, content=content)
    private = "with" if content else "without"
    text = (
        f"Exported {counted(size, 'record')} to {printable(directory)}, {private} private content."
    )
    settings.print({"size": size, "path": directory, "content": content}, text)
