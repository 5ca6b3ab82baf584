"""This host's LMDB, as a backend reads it and as a committer builds on it."""

from collections.abc import Iterator
from contextlib import suppress

from stateledger.eventstore.blocks import surely_ended
from stateledger.eventstore.commitments import Reference
from stateledger.eventstore.content import ContentStore, pack_end
from stateledger.eventstore.environment import Environment
from stateledger.eventstore.errors import Invalid, Unavailable
from stateledger.eventstore.head import Head
from stateledger.eventstore.log import CHECKPOINT_KEY, HEAD, Log, note_in
from stateledger.eventstore.notes import Checkpoint
from stateledger.eventstore.transaction import Transaction
from stateledger.eventstore.values import counted

from ..directory import caches
from ..host.clock import Clock, LedgerTime
from ..model.instance import Instance, decode_instance
from ..store.checked_caches import CheckedCaches
from ..store.draft import Draft, Source
from ..store.port import handle_closed
from ..store.reader import Reader
from .committer import head_checkpoint


class LocalCopy:
    """Reads what the file holds now. It owns the environment, until `close`."""

    def __init__(self, environment: Environment, clock: Clock, contents: ContentStore) -> None:
        self.environment = environment
        self.contents = contents
        self.time = LedgerTime(clock, environment.path / "clock")
        self._is_closed = False
        self._last_time: tuple[bytes | None, int] = None, 0

    def find(self, machine: str, id: str) -> Instance | None:
        self.check_open()
        key = caches.instance_key(machine, id)
        row = self.environment.get(caches.INSTANCES, key)
        if row is None:
            return None  # A commit that rests on this confirms it.
        if caches.has_checksum(key, row):
            return decode_instance(row)
        with self.read() as reader:
            return reader.find(machine, id)

    @surely_ended
    def read(self) -> Iterator[Reader]:
        self.check_open()
        with self.environment.read() as tables:
            yield Reader(tables, self.contents)

    def head(self) -> bytes | None:
        self.check_open()
        return note_in(self.environment.get(HEAD, CHECKPOINT_KEY))

    def now(self) -> int:
        # Whoever watches for timers asks many times a second, and mostly of the same head.
        head, last_us = self._last_time
        if head is None or head != self.head():
            with self.read() as reader:
                head, last_us = reader.log.note(), reader.log.last_time_us()
            self._last_time = head, last_us
        return self.time.now(last_us)

    def close(self) -> None:
        if not self._is_closed:
            self._is_closed = True
            self.environment.release()

    def check_open(self) -> None:
        if self._is_closed:
            raise handle_closed()


class CachedState:
    """A committer's `State` that reads the caches, once the head above them has been checked."""

    def __init__(self, contents: ContentStore) -> None:
        self._contents = contents

    def is_at(self, log: Log, last: Head | None) -> bool:
        if last is None:
            return False
        size = last.frontier.size
        if last.note == log.note() and size == log.size:
            return True
        if (signed := head_checkpoint(log).size) < size:
            problem = f"had {counted(size, 'record')} and now has {signed}"
            raise Unavailable("bad_head", f"the ledger was rolled back: it {problem}")
        return False

    def adopt(self, log: Log, checkpoint: Checkpoint) -> Head:
        head = log.checked_head(checkpoint)
        CheckedCaches(log).check_newest()
        return head

    def source(self, tables: Transaction) -> Source:
        return Reader(tables, self._contents)

    def pack_end(self, tables: Transaction, remembered: int | None = None) -> int:
        with suppress(Invalid):
            if remembered is not None and remembered == pack_end(tables):
                return remembered
        return Reader(tables, self._contents).pack_end()

    def wipe(self, tables: Transaction, erased: list[Reference]) -> None:
        Reader(tables, self._contents).wipe(erased)

    def advance(self, draft: Draft, head: Head) -> None:
        """The commit has changed the caches already."""
