"""Remake a ledger's caches from its records."""

import logging
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from pathlib import Path
from typing import cast

from stateledger.eventstore import content
from stateledger.eventstore.commitments import Reference
from stateledger.eventstore.content import ContentStore, Entry
from stateledger.eventstore.environment import Environment
from stateledger.eventstore.log import Log
from stateledger.eventstore.long_reads import records_between
from stateledger.eventstore.notes import Checkpoint
from stateledger.eventstore.records import key_seq
from stateledger.eventstore.scratch import ScratchTables, needing_room
from stateledger.eventstore.telemetry import log as log_event
from stateledger.eventstore.text import StrPath
from stateledger.eventstore.transaction import Transaction

from ..decision.step import Step
from ..directory import caches
from ..directory.opening import open_checked, read_only
from ..verification.owners import Owners
from ..verification.replay import Replay
from ..verification.report import Progress, reporting
from ..verification.used_keys import UsedKeys
from ..verification.worlds import BoundedWorld
from .cache_writer import ContentIndex, store_steps

_STEPS_AT_ONCE = 512
_FEW_RECORDS = 1000
# A writer may be as fast as the replay, so in the end it has to wait.
_ROUNDS_WITHOUT_LOCK = 5


def rebuild_caches(path: StrPath, *, progress: Progress | None = None) -> int:
    """Remake every cache by replay, and return the ledger's size.

    Writers wait only for the last few records, and for the one commit that puts the caches right.
    It needs no key. If the log does not verify, it raises `Invalid` and changes nothing.
    """
    environment = open_checked(Path(path), readonly=False, to_rebuild=True)
    try:
        if not environment.writable:
            raise read_only(environment.path, "can't be written by this user")
        with replayed_caches(environment, progress) as fresh:
            if environment.lacks_tables:
                environment.create_missing_tables()
            size = environment.write(partial(_install, fresh, ContentStore(environment.path)))
    finally:
        environment.release()
    log_event(logging.INFO, "rebuilt", size=size)
    return size


class FreshCaches:
    """The caches that the records give, made apart from the ledger."""

    def __init__(self, checkpoint: Checkpoint, stack: ExitStack) -> None:
        self.tables = stack.enter_context(closing(ScratchTables()))
        self._writable = tables = cast(Transaction, self.tables)
        owners = stack.enter_context(closing(Owners()))
        self._indexes = UsedKeys(self.tables), owners, ContentIndex(tables, 0)
        self.replay = Replay(checkpoint, Log(tables).store_nodes, world=BoundedWorld(self.tables))

    def add(self, records: Iterable[bytes]) -> None:
        """They must end at the replay's checkpoint."""
        part: list[Step] = []
        for step in self.replay.run(records):
            if len(part) >= _STEPS_AT_ONCE and step.event.cause is None:
                self._store(part)
            part.append(step)
        self._store(part)
        self.replay.check_head()

    def copy_fence(self, tables: Transaction) -> None:
        if Log(self._writable).is_fenced:
            Log(tables).fence()

    def _store(self, steps: list[Step]) -> None:
        store_steps(self._writable, self.replay.world, steps, *self._indexes)
        steps.clear()


@contextmanager
def replayed_caches(environment: Environment, progress: Progress | None) -> Iterator[FreshCaches]:
    """Replays with no lock, up to the ledger's head or close behind it."""
    checkpoint, size = _head(environment)
    with ExitStack() as stack, needing_room():
        fresh = FreshCaches(checkpoint, stack)
        fresh.add(reporting(records_between(environment, 0, size), size, progress))
        for _ in range(_ROUNDS_WITHOUT_LOCK):
            checkpoint, size = _head(environment)
            if size - fresh.replay.checkpoint.size <= _FEW_RECORDS:
                break
            fresh.add(records_between(environment, fresh.replay.extend(checkpoint), size))
        yield fresh


def _head(environment: Environment) -> tuple[Checkpoint, int]:
    with environment.read() as tables:
        return Log(tables).checkpoint(), Log(tables).size


def _install(fresh: FreshCaches, contents: ContentStore, tables: Transaction) -> int:
    log = Log(tables)
    fresh.add(log.records(fresh.replay.extend(log.checkpoint())))
    for table in caches.CACHES:
        _mend(tables, fresh.tables, table)
    fresh.copy_fence(tables)
    contents.wipe(tables, _erased(fresh.tables))
    return log.size


def _mend(tables: Transaction, fresh: ScratchTables, table: str) -> None:
    """LMDB holds in memory what a commit changes, so rows that are right are left alone."""
    stored = tables.scan(table)
    for key, value in fresh.scan(table):
        found = tables.get(table, key)
        if found is None or next(stored, (None,))[0] != key:
            break
        if found != value:
            tables.put(table, key, value)
    else:
        if next(stored, None) is None and tables.count(table) == fresh.count(table):
            return
    # Where keys are wrong, the tree that holds them may be too.
    tables.clear(table)
    tables.append(table, fresh.scan(table))


def _erased(fresh: ScratchTables) -> Iterator[Reference]:
    for key, raw in fresh.scan(content.TABLE):
        if (entry := Entry.decode(raw)).erased:
            yield Reference(key_seq(key[:8]), key[8:].hex(), entry.size)
