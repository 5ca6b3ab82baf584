import click

from ..evidence import print_signed
from ..inputs import SEQ
from ..settings import Settings, subcommand


@subcommand("prove")
@click.argument("seq", type=SEQ, required=False)
@click.option("--witnessed", is_flag=True, help="Prove it under a head that witnesses cosigned.")
@click.option("--from", "old_size", type=SEQ, metavar="SIZE", help="The older of two sizes.")
@click.option("--to", "size", type=SEQ, metavar="SIZE", help="The newer.  [default: the head's]")
def command(
    settings: Settings, seq: int | None, witnessed: bool, old_size: int | None, size: int | None
) -> None:
    """Print a proof that anyone can check without the ledger.

    With SEQ, it proves that record, and carries it. With --from, it proves that the ledger only
    grew between two sizes. A checkpoint's size is its second line.
    """
    from stateledger.services.proofs import prove, prove_consistency

    is_of_record = seq is not None and old_size is None and size is None
    if not is_of_record and (old_size is None or seq is not None or witnessed):
        raise click.UsageError("give SEQ [--witnessed], or else --from SIZE [--to SIZE]")
    with settings.open(readonly=True) as ledger:
        if seq is not None:
            proof = prove(ledger, seq, witnessed=witnessed)
        else:
            proof = prove_consistency(ledger, old_size or 0, size)
    if settings.as_json:
        settings.print({"proof": proof}, "")
    else:
        print_signed(proof)
