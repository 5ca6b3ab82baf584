"""Find a ledger's records in a file whose structure is damaged, by following no pointer in it.

Records and checkpoints are text that can be recognised, and a record names the one before it by
its hash. The file also holds old copies of both, so the newest signed checkpoint decides.
"""

import json
import mmap
import re
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import msgspec

from stateledger.eventstore.errors import Invalid
from stateledger.eventstore.keys import Verifier
from stateledger.eventstore.merkle import Frontier, leaf_hash
from stateledger.eventstore.notes import Checkpoint
from stateledger.eventstore.records import NO_PREVIOUS, decode_event
from stateledger.eventstore.values import MAX_RECORD_BYTES

from ..system import LEDGER

_RECORD = re.compile(rb'\{"seq":\d{1,18},"prev":"')
# Without its first line, whose start can't be told from what lies before it.
_CHECKPOINT = re.compile(rb"\n\d+\n[\w+/]{43}=\n\n\xe2\x80\x94 ([!-~]+) [\w+/]{91}=\n")
_read_json = json.JSONDecoder().raw_decode


@contextmanager
def salvaged(data_file: Path) -> Iterator[tuple[Iterator[bytes], str]]:
    """The records in order, and their checkpoint. Raises `Invalid` sooner than lose a commit."""
    with (
        open(data_file, "rb") as file,
        mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data,
        closing(sqlite3.connect("")) as found,  # On disk, so that memory stays small.
    ):
        salvage = _Salvage(data, found)
        note = salvage.choose()
        yield salvage.records(), note


class _Salvage:
    def __init__(self, data: mmap.mmap, found: sqlite3.Connection) -> None:
        self._data = data
        self._found = found
        self._keys: set[str] = set()
        found.execute("CREATE TABLE found (hash PRIMARY KEY, seq, prev, start, end) WITHOUT ROWID")
        found.execute("CREATE TABLE chain (seq INTEGER PRIMARY KEY, start, end)")
        found.executemany("INSERT OR IGNORE INTO found VALUES (?, ?, ?, ?, ?)", self._scan())

    def choose(self) -> str:
        """Put in order the records that the newest checkpoint signs, and give its text."""
        signed = dict(self._signed_checkpoints())
        if not signed:
            raise Invalid("bad_checkpoint", "no signed checkpoint is left in the file")
        note = max(signed, key=lambda text: signed[text].size)
        size = signed[note].size
        fault = _lost(size - 1)
        for (last,) in self._ask("SELECT hash FROM found WHERE seq = ?", size - 1):
            if (lost := self._follow(last, size)) is not None:
                fault = _lost(lost)
            elif self._fits(list(signed.values())):
                if self._ask("SELECT 1 FROM found WHERE prev = ? LIMIT 1", last):
                    raise Invalid("bad_checkpoint", "no checkpoint that signs it is left", size)
                return note
            elif self._fits([signed[note]]):
                problem = "a failed commit left a checkpoint that can't be told from the newest"
                fault = Invalid("bad_checkpoint", f"{problem}; restore a backup")
        raise fault

    def records(self) -> Iterator[bytes]:
        places = self._found.execute("SELECT start, end FROM chain ORDER BY seq")
        return (self._data[start:end] for start, end in places)

    def _scan(self) -> Iterator[tuple[str, int, str, int, int]]:
        for start in (match.start() for match in _RECORD.finditer(self._data)):
            with suppress(ValueError, RecursionError, msgspec.DecodeError):
                record = self._json_at(start)
                event = decode_event(record)
                if event.machine == LEDGER and isinstance(key := event.data.get("key"), str):
                    self._keys.add(key)
                yield leaf_hash(record).hex(), event.seq, event.prev, start, start + len(record)

    def _json_at(self, start: int) -> bytes:
        for window in (1 << 10, 1 << 14, MAX_RECORD_BYTES):
            text = self._data[start : start + window]
            with suppress(ValueError):
                return text[: _read_json(text.decode("latin-1"))[1]]
        raise ValueError("not a record")

    def _signed_checkpoints(self) -> Iterator[tuple[str, Checkpoint]]:
        keys = []
        for key in self._keys:
            with suppress(Invalid):
                keys.append(Verifier.parse(key))
        for note in {(match[1] + match[0]).decode() for match in _CHECKPOINT.finditer(self._data)}:
            with suppress(Invalid):
                checkpoint = Checkpoint.parse(note, "a checkpoint")
                if any(map(checkpoint.note.is_signed_by, keys)):
                    yield note, checkpoint

    def _follow(self, due: str, size: int) -> int | None:
        """From the last record back to the first. Gives the seq of one that is not there."""
        for seq in reversed(range(size)):
            rows = self._ask("SELECT prev, start, end FROM found WHERE hash = ?", due)
            if not rows:
                return seq
            due, *place = rows[0]
            self._found.execute("INSERT OR REPLACE INTO chain VALUES (?, ?, ?)", (seq, *place))
        return None if due == NO_PREVIOUS else 0

    def _fits(self, checkpoints: list[Checkpoint]) -> bool:
        """Whether the chain is the newest commit's, and not that of one that failed.

        A commit that failed can leave its checkpoint in the file, but nothing is built on it.
        So one that disagrees is ruled out if the chain goes on from another that is no shorter.
        That other one did not fail, since `more` marks each record of a commit but the last.
        """
        frontier, roots = Frontier(), {each.size: b"" for each in checkpoints}
        for record in self.records():
            frontier.push(leaf_hash(record))
            if frontier.size in roots:
                roots[frontier.size] = frontier.root()
        agreeing = [each.size for each in checkpoints if roots[each.size] == each.root]
        built_on = max((size for size in agreeing if size < frontier.size), default=0)
        return all(roots[each.size] == each.root or each.size <= built_on for each in checkpoints)

    def _ask(self, query: str, value: object) -> list[sqlite3.Row]:
        return self._found.execute(query, (value,)).fetchall()


def _lost(seq: int) -> Invalid:
    problem = "it, or the record after it, is damaged or lost; restore a backup"
    return Invalid("broken_chain", problem, seq)
