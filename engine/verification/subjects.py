"""The two things that can be verified, an export and a ledger, behind one face."""

import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing
from pathlib import Path

from stateledger.eventstore.content import ContentStore, Reference
from stateledger.eventstore.environment import Environment
from stateledger.eventstore.errors import Invalid
from stateledger.eventstore.exports import Export
from stateledger.eventstore.integrity import DATA_FILE, structure_fault
from stateledger.eventstore.log import Log

from ..acts import erased_by
from ..decision import Step
from ..directory import open_environment, require_ledger
from .cache_check import CacheCheck, repeated_key
from .content_check import ContentCheck


class Subject:
    """What is verified: an export, as here, or a ledger."""

    caches: CacheCheck | None = None

    def __init__(self, export: Export, stack: ExitStack) -> None:
        self.checkpoint = export.checkpoint()
        self.records: Iterator[bytes] = export.records()
        self.contents = ContentCheck(export.stored if export.has_content else None)
        # On disk, so that memory does not grow with the number of events.
        self._keys = stack.enter_context(closing(sqlite3.connect("")))
        self._keys.execute("CREATE TABLE used (key BLOB PRIMARY KEY) WITHOUT ROWID")

    def check_history(self, step: Step) -> None:
        if (key := step.event.idempotency_key) is not None:
            try:
                self._keys.execute("INSERT INTO used VALUES (?)", (key.encode(),))
            except self._keys.IntegrityError:
                raise repeated_key(key, step.event.seq) from None

    def erased_since(self, reference: Reference) -> bool:
        return False


class _LedgerSubject(Subject):
    caches: CacheCheck

    def __init__(self, environment: Environment, stack: ExitStack) -> None:
        self._environment = environment
        self._tables = stack.enter_context(environment.read())
        self._store = ContentStore(environment.path)
        log = Log(self._tables)
        self.checkpoint = log.checkpoint()
        self.records = log.records()
        self.caches = CacheCheck(self._tables)
        self.contents = ContentCheck(self._stored)

    def check_history(self, step: Step) -> None:
        self.caches.history(step)

    def erased_since(self, reference: Reference) -> bool:
        with self._environment.read() as now:
            later = Log(now).events(self.checkpoint.size)
            return any(reference in erased_by(event) for event in later)

    def _stored(self, reference: Reference) -> Iterable[bytes]:
        entry = self.caches.content(reference)
        return () if entry.erased else self._store.stored(reference, entry)


def open_subject(path: Path, stack: ExitStack) -> Subject:
    if not (path / DATA_FILE).exists() and Export.is_at(path):
        return Subject(Export(path), stack)
    require_ledger(path)
    if not Environment.is_open(path) and (fault := structure_fault(path)):
        raise Invalid("damaged", fault)
    environment = open_environment(path, readonly=True)
    stack.callback(environment.release)
    return _LedgerSubject(environment, stack)
