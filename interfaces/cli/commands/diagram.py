import click

from stateledger.engine import Error, Machine
from stateledger.machines import shipped, shipped_names

from ..settings import Settings, subcommand


@subcommand("diagram")
@click.argument("machine")
@click.option("--version", type=int, help="The machine's version.  [default: the highest]")
def command(settings: Settings, machine: str, version: int | None) -> None:
    """Print a machine as a Mermaid state diagram.

    MACHINE is a declared machine, a built-in one, or a .toml or .json file.
    """
    found = Machine.load(machine) if "." in machine else _by_name(settings, machine, version)
    diagram = found.diagram()
    result = {"name": found.name, "version": found.version, "mermaid": diagram}
    settings.print(result, diagram.rstrip("\n"))


def _by_name(settings: Settings, name: str, version: int | None) -> Machine:
    try:
        with settings.open(readonly=True) as ledger, ledger.snapshot() as snapshot:
            return snapshot.machine(name, version)
    except Error as error:
        is_absent = error.code in ("no_ledger", "unknown_machine")
        if is_absent and version is None and name in shipped_names():
            return shipped(name)
        raise
