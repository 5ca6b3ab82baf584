"""A ledger's directory: opening it, never creating it."""

import os
from pathlib import Path

from stateledger.eventstore.environment import Environment
from stateledger.eventstore.errors import Unavailable
from stateledger.eventstore.log import EVENTS, Log
from stateledger.eventstore.plain_reads import DATA_FILE

from ..model.versions import check_format
from .caches import CACHES, TABLES
from .finding import is_mirror, require_ledger


def open_environment(
    path: Path, *, readonly: bool, lock_timeout_s: float | None = None, to_rebuild: bool = False
) -> Environment:
    require_ledger(path)
    writable = not readonly and os.access(path / DATA_FILE, os.W_OK)
    return Environment.acquire(
        path,
        TABLES,
        writable=writable,
        lock_timeout_s=lock_timeout_s,
        in_any_order=CACHES if to_rebuild else (),
    )


def open_checked(
    path: Path, *, readonly: bool, lock_timeout_s: float | None = None, to_rebuild: bool = False
) -> Environment:
    environment = open_environment(
        path, readonly=readonly, lock_timeout_s=lock_timeout_s, to_rebuild=to_rebuild
    )
    try:
        with environment.read() as tables:
            check_format(Log(tables).record(0))
        environment.follow(EVENTS)
    except BaseException:
        environment.release()
        raise
    return environment


def read_only(path: Path, why: str) -> Unavailable:
    return Unavailable("read_only", f"the ledger in {path} {why}")


def refuse_mirror(path: Path) -> None:
    """Even with the key: a record of its own would split the history."""
    if is_mirror(path):
        advice = "write to the ledger that it follows, or try things out on a `stateledger fork`"
        raise read_only(path, f"is a mirror, which takes no writes; {advice}")
