"""The two things that can be verified, an export and a ledger, behind one face."""

import os
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing
from itertools import islice
from pathlib import Path

from stateledger.eventstore.content import ContentStore, Reference, matches
from stateledger.eventstore.environment import Environment
from stateledger.eventstore.errors import Invalid
from stateledger.eventstore.exports import CONTENT_LEFT_OUT, Export
from stateledger.eventstore.integrity import DATA_FILE, structure_fault
from stateledger.eventstore.keyfile import KeyFile
from stateledger.eventstore.log import EVENTS, Log
from stateledger.eventstore.records import seq_key
from stateledger.eventstore.witnessed import read_witnessed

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
        self.witnessed = read_witnessed(export.path)
        self.records: Iterator[bytes] = export.records()
        self.contents = ContentCheck(export.stored, not export.has_content)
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
        # Before the snapshot, so that none of these is newer than it.
        self.witnessed = read_witnessed(environment.path)
        self._tables = stack.enter_context(environment.read())
        self._store = ContentStore(environment.path)
        log = Log(self._tables)
        self.checkpoint = log.checkpoint()
        self.records = log.records()
        self.caches = CacheCheck(self._tables)
        marker = environment.path / CONTENT_LEFT_OUT
        has_key = os.path.exists(KeyFile(environment.path).path)
        is_left_out = not has_key and marker.is_file() and marker.read_bytes() == log.note()
        self.contents = ContentCheck(self._stored, is_left_out)

    def check_history(self, step: Step) -> None:
        self.caches.history(step)

    def erased_since(self, reference: Reference) -> bool:
        with self._environment.read() as now:
            later = Log(now).events(self.checkpoint.size)
            return any(reference in erased_by(event) for event in later)

    def _stored(self, reference: Reference) -> Iterable[bytes]:
        entry = self.caches.content(reference)
        stored = self._store.stored(reference, entry)
        if not entry.erased:
            return stored
        self.contents.lingering += matches(reference, stored)
        return ()


def is_export(path: Path) -> bool:
    return not (path / DATA_FILE).exists() and Export.is_at(path)


def records_around(path: Path, seq: int) -> dict[int, bytes]:
    """What lies at `seq` and on either side of it, unchecked, for showing a fault."""
    places = range(max(seq - 1, 0), seq + 2)
    if is_export(path):
        lines = islice(Export(path).records(), places.start, places.stop)
        return dict(zip(places, lines, strict=False))
    environment = open_environment(path, readonly=True)
    try:
        found = {place: environment.get(EVENTS, seq_key(place)) for place in places}
    finally:
        environment.release()
    return {place: record for place, record in found.items() if record is not None}


def open_subject(path: Path, stack: ExitStack) -> Subject:
    if is_export(path):
        return Subject(Export(path), stack)
    require_ledger(path)
    if not Environment.is_open(path) and (fault := structure_fault(path)):
        raise Invalid("damaged", fault)
    environment = open_environment(path, readonly=True)
    stack.callback(environment.release)
    return _LedgerSubject(environment, stack)
