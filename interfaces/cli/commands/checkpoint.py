from stateledger.eventstore.keys import to_base64
from stateledger.eventstore.notes import Checkpoint

from ..evidence import print_signed
from ..settings import Settings, subcommand


@subcommand("checkpoint")
def command(settings: Settings) -> None:
    """Print the signed head.

    Keep it where the ledger's keeper can't change it. `verify --since` then exposes a rewrite
    or a rollback of anything that it covers.
    """
    with settings.open(readonly=True) as ledger:
        note = ledger.checkpoint()
    head = Checkpoint.parse(note, "the ledger's checkpoint")
    if settings.as_json:
        result = {"origin": head.origin, "size": head.size, "root": to_base64(head.root)}
        settings.print(result | {"checkpoint": note}, "")
    else:
        print_signed(note)
