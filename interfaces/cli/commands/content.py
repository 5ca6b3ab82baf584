import sys

import click

from stateledger.eventstore.keys import to_base64

from ..output import say, write_bytes
from ..settings import Settings, subcommand


@subcommand("content")
@click.argument("seq", type=int)
@click.argument("field")
def command(settings: Settings, seq: int, field: str) -> None:
    """Print a private field of a record.

    Piped or redirected, it is the very bytes that were stored.
    """
    with settings.open(readonly=True) as ledger, ledger.snapshot() as snapshot:
        chunks = snapshot.stream_content(seq, field)
        if settings.as_json:
            body = b"".join(chunks)
            settings.print({"size": len(body), "base64": to_base64(body)}, "")
        elif sys.stdout.isatty():
            say(b"".join(chunks).decode(errors="replace"))
        else:
            write_bytes(chunks)
