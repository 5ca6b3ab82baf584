"""Keep views: apart from the log, caught up when they are read, and never on a write's path."""

from __future__ import annotations

import logging
import os
import re
import shutil
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import lmdb
import msgspec

from stateledger.engine import Error, Event, Refused, Snapshot, Unavailable
from stateledger.engine.store.snapshot import reader_of
from stateledger.eventstore.blocks import surely_ended
from stateledger.eventstore.environment import Environment
from stateledger.eventstore.plain_reads import DATA_FILE
from stateledger.eventstore.records import encode
from stateledger.eventstore.tables import Overlay, Tables, WritableTables
from stateledger.eventstore.telemetry import log
from stateledger.eventstore.transaction import Transaction
from stateledger.eventstore.values import show
from stateledger.eventstore.write_lock import lock_timeout

from .rows import ROWS, Projection, Rows

if TYPE_CHECKING:
    from stateledger.engine import Ledger

VIEWS = "views"
SQL_VIEW = "_sql"
"""The directory of the SQL tables. No projection can have this name."""
STAMP = "stamp"
TABLES = (ROWS, STAMP)
_STAMP_KEY = b"stamp"
_NAME = re.compile(r"[a-z][a-z0-9_-]{0,63}")
_RECORDS_A_READ = 250
# A read that is cut off loses no more work than this.
_RECORDS_A_COMMIT = 2000
_COMMIT_EVERY_S = 0.5
# For another reader's commit. That reader may be suspended, and this one can fold in memory.
_MOST_WAIT_S = 5.0


class Stamp(msgspec.Struct):
    name: str
    version: Any
    seq: int
    """Of the last record that was folded; -1 before the first."""
    hash: str
    """Of record `seq`: after a restore, the same `seq` may be another record."""

    def fits(self, snapshot: Snapshot) -> bool:
        return 0 <= self.seq < snapshot.size and _hash(snapshot, self.seq) == self.hash


class View(NamedTuple):
    """A projection's rows, and the ledger at the very moment that they reflect."""

    rows: Rows
    """What the projection has made of the events."""
    snapshot: Snapshot
    """The ledger as of the last event that was folded."""


@surely_ended
def read_view(ledger: Ledger, projection: Projection, *, at: int | None = None) -> Iterator[View]:
    """Never stale. Where the view can't be stored, it is caught up in memory.

    With `at`, the rows are those just after that record, folded in memory from the beginning.
    """
    if at is not None:
        with ledger.snapshot() as snapshot:
            reader_of(snapshot).check_seq(at)
        past = Overlay()
        _fold(projection, _events(ledger, after=-1, last=at), past)
        with ledger.snapshot() as snapshot:
            yield View(Rows(past), snapshot)
        return
    with ExitStack() as view_read, ExitStack() as ledger_read:
        stored = None
        with _or_in_memory(projection):
            stored = _stored_view(ledger, projection, view_read)
        snapshot = ledger_read.enter_context(ledger.snapshot())
        seq, last = _seq_reached(stored, projection, snapshot), snapshot.size - 1
        tables = Overlay(stored if seq >= 0 else None)
        if last - seq > _RECORDS_A_READ:
            ledger_read.close()
            _fold(projection, _events(ledger, after=seq, last=last), tables)
            seq, snapshot = last, ledger_read.enter_context(ledger.snapshot())
        _fold(projection, snapshot.events(seq), tables)
        yield View(Rows(tables), snapshot)


def drop_views(ledger_path: Path, name: str = "") -> None:
    """All, or the one named. Each is made again from the log when it is next read."""
    # Moved aside first, so that a crash leaves no half of one.
    with suppress(FileNotFoundError):
        (ledger_path / VIEWS / name).rename(ledger_path / f".{VIEWS}.{os.urandom(6).hex()}")
    for dropped in ledger_path.glob(f".{VIEWS}.*"):
        with suppress(FileNotFoundError):
            is_tree = dropped.is_dir() and not dropped.is_symlink()
            shutil.rmtree(dropped) if is_tree else dropped.unlink()


def view_path(ledger_path: Path, projection: Projection) -> Path:
    if not _NAME.fullmatch(projection.name):
        rule = "a small letter, then up to 63 small letters, digits, _ or -"
        raise Refused("bad_value", f"a view's name is {rule}, not {show(projection.name)}")
    return ledger_path / VIEWS / projection.name


def version_directory(projection: Projection) -> str:
    """Where a view lies if another version of it came first, and so has its `view_path`."""
    return f"{projection.name}.v{projection.version}"


def stamp_of(tables: Tables, projection: Projection) -> Stamp | None:
    """None unless this version of this projection made the rows."""
    try:
        stamp = msgspec.json.decode(tables.get(STAMP, _STAMP_KEY) or b"", type=Stamp)
    except (msgspec.DecodeError, UnicodeDecodeError):
        return None
    return stamp if (stamp.name, stamp.version) == (projection.name, projection.version) else None


def apply(projection: Projection, event: Event, rows: Rows) -> None:
    try:
        projection.apply(event, rows)
    except lmdb.Error:
        raise  # The store's trouble, not the projection's: its map may have to grow.
    except Exception as error:
        problem = f"the view {projection.name} failed at record {event.seq}: {error!r}"
        raise Error("view_failed", f"{problem}. The ledger itself is unharmed") from error


@contextmanager
def _or_in_memory(projection: Projection) -> Iterator[None]:
    try:
        yield
    except (Unavailable, OSError) as error:
        log(logging.INFO, "view_in_memory", view=projection.name, reason=str(error))


def _stored_view(ledger: Ledger, projection: Projection, stack: ExitStack) -> Transaction:
    """As far as it can be caught up. `rebuild` may drop its directory at any moment."""
    environment = _open_own(ledger, projection, stack)
    with environment.read() as tables, ledger.snapshot() as snapshot:
        seq, last = _seq_reached(tables, projection, snapshot), snapshot.size - 1
    if seq < last and environment.writable:
        with _or_in_memory(projection):
            while environment.write(partial(_advance, ledger, projection, last)):
                pass
    return stack.enter_context(environment.read())


def wait_for_others_s(ledger: Ledger) -> float:
    from stateledger.engine.ledger.ledger import submitter_of  # An audit loads no writer.

    return min(lock_timeout(submitter_of(ledger).lock_timeout_s), _MOST_WAIT_S)


def _open_own(ledger: Ledger, projection: Projection, stack: ExitStack) -> Environment:
    """No version writes over another's rows, so old and new code can run side by side."""
    wait_s = wait_for_others_s(ledger)
    path = view_path(ledger.path, projection)
    beside = path.parent / version_directory(projection)
    if not beside.exists():
        first = _open(path, projection, stack, wait_s)
        with first.read() as tables:
            if stamp_of(tables, projection):
                return first
    return _open(beside, projection, stack, wait_s)


def _open(path: Path, projection: Projection, stack: ExitStack, wait_s: float) -> Environment:
    if not path.exists():
        _create(path, projection)
    environment = Environment.acquire(
        path,
        TABLES,
        writable=os.access(path / DATA_FILE, os.W_OK),
        lock_timeout_s=wait_s,
    )
    stack.callback(environment.release)
    return environment


def _create(path: Path, projection: Projection) -> None:
    """Made aside and renamed, so that no reader sees half of one, or one that has no owner."""
    draft = path.with_name(f".{path.name}.{os.urandom(6).hex()}")
    draft.mkdir(parents=True)
    try:
        environment = Environment.acquire(draft, TABLES, writable=True, create=True)
        try:
            environment.write(lambda tables: _stamp(tables, projection, seq=-1, hash=""))
        finally:
            environment.release()
        with suppress(OSError):  # Another reader was first.
            draft.rename(path)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def _advance(ledger: Ledger, projection: Projection, last: int, tables: Transaction) -> bool:
    """Fold one commit's worth of the records up to `last`, and say whether any are left."""
    if stamp_of(tables, projection) is None:
        return False  # A release that keeps one version of a view has taken the directory over.
    with ledger.snapshot() as snapshot:
        seq = _seq_reached(tables, projection, snapshot)
    if seq < 0:
        tables.clear(ROWS)
    deadline = time.monotonic() + _COMMIT_EVERY_S

    def until_deadline(events: Iterable[Event]) -> Iterator[Event]:
        nonlocal seq
        for event in events:
            seq = event.seq
            yield event
            if time.monotonic() > deadline:
                return

    events = _events(ledger, after=seq, last=min(last, seq + _RECORDS_A_COMMIT))
    _fold(projection, until_deadline(events), tables)
    with ledger.snapshot() as snapshot:
        _stamp(tables, projection, seq=seq, hash=_hash(snapshot, seq))
    return seq < last


def _stamp(tables: WritableTables, projection: Projection, *, seq: int, hash: str) -> None:
    tables.put(STAMP, _STAMP_KEY, encode(Stamp(projection.name, projection.version, seq, hash)))


def _events(ledger: Ledger, *, after: int, last: int) -> Iterator[Event]:
    """In short reads: while one is open, LMDB reuses no page, and each commit grows the file."""
    for start in range(after, last, _RECORDS_A_READ):
        with ledger.snapshot() as snapshot:
            events = list(islice(snapshot.events(start), min(_RECORDS_A_READ, last - start)))
        yield from events


def _seq_reached(tables: Tables | None, projection: Projection, snapshot: Snapshot) -> int:
    stamp = tables and stamp_of(tables, projection)
    return stamp.seq if stamp and stamp.fits(snapshot) else -1


def _fold(projection: Projection, events: Iterable[Event], tables: WritableTables) -> None:
    rows, machines = Rows(tables), projection.machines
    for event in events:
        if machines is None or event.machine in machines:
            apply(projection, event, rows)


def _hash(snapshot: Snapshot, seq: int) -> str:
    return reader_of(snapshot).hash_of(seq)
