"""The log in LMDB: records, their Merkle tree, and the signed checkpoint of the newest head."""

from base64 import b64encode
from binascii import hexlify
from collections.abc import Iterator, Sequence
from itertools import chain, islice, pairwise

import msgspec

from .errors import Invalid, Unavailable, damaged
from .hashing import BLOCK, LOWEST_STORED_LEVEL
from .head import Head
from .merkle import Frontier, leaf_hash, perfect_root
from .notes import Checkpoint
from .records import Event, decode_event, key_seq, parse_time, seq_key
from .transaction import Transaction
from .values import counted

EVENTS = "events"
HEAD = "head"
TREE = "tree"
CHECKPOINT_KEY = b"checkpoint"
# Release 0.1.0 takes this for a malformed signature, quotes it, and refuses to write.
_FENCE = b"needs stateledger 0.2.0 or later\n"


def note_in(row: bytes | None) -> bytes | None:
    """The signed checkpoint that the head's row holds."""
    return (row or b"").removesuffix(_FENCE) or None


class Log:
    """The log as one transaction sees it."""

    __slots__ = ("tables",)

    def __init__(self, tables: Transaction) -> None:
        self.tables = tables

    @property
    def size(self) -> int:
        return self.tables.count(EVENTS)

    def note(self) -> bytes | None:
        return note_in(self.tables.get(HEAD, CHECKPOINT_KEY))

    def checkpoint(self) -> Checkpoint:
        note = self.note()
        if note is None:
            raise Invalid("bad_checkpoint", "the ledger has no checkpoint")
        return Checkpoint.parse(note.decode(errors="replace"), "the ledger's checkpoint")

    def record(self, seq: int) -> bytes:
        record = self.tables.get(EVENTS, seq_key(seq))
        if record is None:
            raise damaged(f"record {seq} is missing")
        return record

    def records(self, start: int = 0) -> Iterator[bytes]:
        """In order. A row under the wrong key is out of place, whatever it says of itself."""
        return chain.from_iterable(self._stretches(start))

    def _stretches(self, start: int) -> Iterator[Sequence[bytes]]:
        # Read in stretches, which keeps the work for each record inside C.
        cursor = self.tables.raw.cursor(self.tables.handles[EVENTS])
        if not (cursor.set_range(seq_key(start)) if start else cursor.first()):
            return
        rows, length = chain.from_iterable(cursor.iternext()), 2
        while stretch := list(islice(rows, 2 * length)):
            keys, records = stretch[::2], stretch[1::2]
            due = list(map(seq_key, range(start, start + len(keys))))
            if keys != due:
                good = next(index for index, key in enumerate(keys) if key != due[index])
                yield records[:good]
                problem = f"it is missing: the next record is stored as {key_seq(keys[good])}"
                raise Invalid("bad_sequence", problem, start + good)
            yield records
            self.tables.raw.id()  # Fails clearly if the snapshot has ended meanwhile.
            start, length = start + length, min(2 * length, 32)

    def event(self, seq: int) -> Event:
        return _decode(self.record(seq), seq)

    def events(self, start: int = 0) -> Iterator[Event]:
        try:
            for seq, record in enumerate(self.records(start), start):
                yield _decode(record, seq)
        except Invalid as error:
            raise damaged(f"record {error.seq} is missing") from None

    def signed(self) -> "Log":
        return SignedLog(self.tables)

    def last_time_us(self) -> int:
        seq = self.size - 1
        try:
            return parse_time(self.event(seq).at)
        except (ValueError, TypeError):
            raise damaged(f"the time of record {seq} can't be read") from None

    def subtree(self, end: int, level: int) -> bytes:
        if level >= LOWEST_STORED_LEVEL:
            node = self.tables.get(TREE, node_key(end, level))
            if node is None:
                raise damaged(f"the {TREE} index lacks a node")
            return node
        return perfect_root([leaf_hash(self.record(seq)) for seq in range(end - (1 << level), end)])

    def checked_head(self, checkpoint: Checkpoint) -> Head:
        """The head, once it is shown to be the one that `checkpoint` describes."""
        size = self.size
        if size and size == checkpoint.size:
            # The last leaf is hashed afresh, as the next record links to it.
            frontier = Frontier.of(size - 1, self.subtree)
            last = leaf_hash(self.record(size - 1))
            frontier.push(last)
            if frontier.root() == checkpoint.root:
                return Head(frontier, last.hex(), parse_time(self.event(size - 1).at), self.note())
        problem = (
            "its records do not hash to the root in its checkpoint"
            if size == checkpoint.size
            else f"it has {counted(size, 'record')}, and its checkpoint is of {checkpoint.size:,}"
        )
        raise Unavailable(
            "bad_head", f"the ledger was changed: {problem}; run `stateledger verify`"
        )

    def append(self, frontier: Frontier, records: Sequence[bytes], leaves: list[bytes]) -> None:
        keys = map(seq_key, range(frontier.size, frontier.size + len(records)))
        self.tables.append(EVENTS, zip(keys, records, strict=True))
        done = 0
        while done < len(leaves):
            is_whole_block = not frontier.size % BLOCK and len(leaves) - done >= BLOCK
            level = LOWEST_STORED_LEVEL if is_whole_block else 0
            node = perfect_root(leaves[done : done + BLOCK]) if level else leaves[done]
            if nodes := frontier.push(node, level)[LOWEST_STORED_LEVEL - level :]:
                self.store_nodes(frontier.size, nodes)
            done += 1 << level

    def store_nodes(self, size: int, nodes: Sequence[bytes]) -> None:
        """`nodes` are those that the tree completed on reaching `size`, from the lowest stored."""
        by_level = enumerate(nodes, LOWEST_STORED_LEVEL)
        self.tables.append(TREE, ((node_key(size, level), node) for level, node in by_level))

    def set_note(self, note: bytes) -> None:
        self.tables.put(HEAD, CHECKPOINT_KEY, note + _FENCE if self.is_fenced else note)

    @property
    def is_fenced(self) -> bool:
        return (self.tables.get(HEAD, CHECKPOINT_KEY) or b"").endswith(_FENCE)

    def fence(self) -> None:
        """Keep the writers of release 0.1.0 out from now on, even those that are running."""
        self.tables.put(HEAD, CHECKPOINT_KEY, (self.note() or b"") + _FENCE)


class SignedLog(Log):
    """For events that are acted on: each must have the hash that the log gives it."""

    __slots__ = ("_signed_last_leaf",)

    def __init__(self, tables: Transaction) -> None:
        super().__init__(tables)
        self._signed_last_leaf = b""

    def signed(self) -> Log:
        return self

    def event(self, seq: int) -> Event:
        record = self.record(seq)
        self._check_link(seq, record, self.tables.get(EVENTS, seq_key(seq + 1)))
        return _decode(record, seq)

    def records(self, start: int = 0) -> Iterator[bytes]:
        pairs = pairwise(chain(super().records(start), [b""]))
        for seq, (record, following) in enumerate(pairs, start):
            self._check_link(seq, record, following or None)
            yield record

    def _check_link(self, seq: int, record: bytes, following: bytes | None) -> None:
        leaf = leaf_hash(record)
        if following is None:
            if leaf == self._signed_last_leaf:
                return
            frontier = Frontier.of(seq, self.subtree)
            frontier.push(leaf)
            if b"\n%s\n" % b64encode(frontier.root()) not in (self.note() or b""):
                raise damaged(f"record {seq}, the tree and the checkpoint disagree")
            self._signed_last_leaf = leaf
        elif hexlify(leaf) not in following and leaf.hex() != _decode(following, seq + 1).prev:
            raise damaged(f"record {seq} does not have the hash that the next one gives it")


def node_key(end: int, level: int) -> bytes:
    """Sorts in the order that nodes are completed."""
    return seq_key(end) + bytes((level,))


def _decode(record: bytes, seq: int) -> Event:
    try:
        return decode_event(record)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        raise damaged(f"record {seq} can't be read") from None
