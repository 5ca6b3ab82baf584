"""What the commands for a Git repository share."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from stateledger.engine import Ledger

from .output import say
from .settings import Settings


@contextmanager
def reading(settings: Settings) -> Iterator[Ledger]:
    """A command that only reads can't finish an interrupted apply, so it reports one."""
    from stateledger.services.repository.records import tracked
    from stateledger.services.repository.trusted_ref import describe_unfinished

    with settings.open(readonly=True) as ledger:
        if unfinished := describe_unfinished(tracked(ledger)):
            say(f"Note: {unfinished}", file=sys.stderr)
        yield ledger
