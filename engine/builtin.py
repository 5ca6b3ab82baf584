"""Declaring a built-in machine on first use. Its name is not reserved, so it may be taken."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

from stateledger.eventstore.errors import Refused

from .commands import declare
from .instance import Instance
from .machine import Machine
from .system import CATALOG

if TYPE_CHECKING:
    from .ledger import Ledger


def ensure_declared(ledger: "Ledger", machines: Iterable[Machine]) -> None:
    """In any role: the record is `system`'s, as the caller did not choose these rules."""
    missing = [each for each in machines if not is_declared(each, ledger.find(CATALOG, each.name))]
    for machine in missing:
        declare(ledger, machine, "system")


def is_declared(machine: Machine, entry: Instance | None) -> bool:
    """`entry` is the catalog's instance for the name. Refuses if it means something else."""
    if entry is None:
        return False
    if any(each["digest"] != machine.digest for each in entry.context["versions"].values()):
        problem = f'this ledger declares a "{machine.name}" machine that is not the built-in one'
        raise Refused("name_taken", f"{problem}; use another ledger", machine=machine.name)
    return True
