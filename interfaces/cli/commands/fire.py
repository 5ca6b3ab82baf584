import click

from ..inputs import payload_options, read_payload
from ..near_names import suggesting
from ..output import describe_instance
from ..settings import Settings, subcommand


@subcommand("fire", writes=True)
@click.argument("machine")
@click.argument("id")
@click.argument("trigger")
@payload_options
@click.option("--expected-revision", type=int, metavar="N", help="Refuse unless it is at this one.")
def command(
    settings: Settings,
    machine: str,
    id: str,
    trigger: str,
    data: str | None,
    input_file: str | None,
    private: tuple[str, ...],
    idempotency_key: str | None,
    expected_revision: int | None,
) -> None:
    """Take a transition, or say why it is refused.

    \b
    stateledger fire review pr-1 approve --data '{"reviewer": "bob"}'
    """
    with (
        read_payload(data, input_file, private) as payload,
        settings.open() as ledger,
        suggesting(ledger, machine, id),
    ):
        instance = ledger.fire(
            machine,
            id,
            trigger,
            payload,
            expected_revision=expected_revision,
            idempotency_key=idempotency_key,
        )
    settings.print(instance, describe_instance(instance))
