"""Declare state machines, run them on a signed ledger, and verify it from genesis."""

from stateledger.eventstore.errors import Error, Invalid, Refused, Unavailable
from stateledger.eventstore.records import Event

from .instance import Instance
from .ledger import Ledger
from .machine import Machine
from .snapshot import Snapshot
from .structs import Private
from .verification import Check, Report, verify

__all__ = [
    "Check",
    "Error",
    "Event",
    "Instance",
    "Invalid",
    "Ledger",
    "Machine",
    "Private",
    "Refused",
    "Report",
    "Snapshot",
    "Unavailable",
    "verify",
]
