"""Suggest the machine or the id that a mistyped one was meant to be."""

from collections.abc import Iterator
from contextlib import contextmanager

from stateledger.engine import Ledger, Refused


@contextmanager
def suggesting(ledger: Ledger, machine: str, id: str) -> Iterator[None]:
    try:
        yield
    except Refused as refused:
        is_own = "follow_up" not in refused.details
        if not is_own or refused.code not in ("unknown_machine", "unknown_instance"):
            raise
        from stateledger.services.debugging.moments import with_near_names

        with ledger.snapshot() as snapshot:
            raise with_near_names(snapshot, refused, machine, id) from None
