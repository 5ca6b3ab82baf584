from stateledger.machines import is_shipped, shipped_names

from ..output import shortened, table
from ..settings import Settings, subcommand


@subcommand("machines")
def command(settings: Settings) -> None:
    """List the machines that the ledger declares."""
    with settings.open(readonly=True) as ledger, ledger.snapshot() as snapshot:
        machines = snapshot.machines()
    result = [
        {
            "name": machine.name,
            "version": machine.version,
            "digest": machine.digest,
            "shipped": is_shipped(machine.name, machine.digest),
            "states": machine.states,
        }
        for machine in machines
    ]
    rows = ((m.name, m.version, m.digest[:16], shortened(", ".join(m.states))) for m in machines)
    nothing = (
        "None is declared. Run `stateledger declare FILE`, or `stateledger declare --shipped NAME`"
        f"\nfor a built-in one: {', '.join(shipped_names())}."
    )
    text = table(("NAME", "VERSION", "DIGEST", "STATES"), rows) if machines else nothing
    settings.print({"machines": result}, text)
