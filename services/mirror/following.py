"""One pass of a mirror: read the source's head, prove that it extends ours, and replay the rest."""

import logging
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from functools import partial

import msgspec

from stateledger.engine import Invalid, Unavailable
from stateledger.engine.backends.committer import head_checkpoint
from stateledger.engine.backends.replicating import Intake, ends_commit, is_signed, lineage
from stateledger.engine.store.reader import Reader
from stateledger.engine.verification.report import Progress, Witnessed
from stateledger.eventstore.blocks import surely_ended
from stateledger.eventstore.content import ContentStore
from stateledger.eventstore.exports import CHECKPOINT_FILE
from stateledger.eventstore.keys import Verifier, to_base64
from stateledger.eventstore.merkle import leaf_hash
from stateledger.eventstore.notes import Checkpoint
from stateledger.eventstore.records import NO_PREVIOUS
from stateledger.eventstore.telemetry import log as log_event
from stateledger.eventstore.tiles import WIDTH, TiledTree, read_hashes
from stateledger.eventstore.transaction import Transaction
from stateledger.eventstore.values import counted, show
from stateledger.eventstore.watchdog import may_stop

from .cosignatures import Cosignatures
from .directory import MirrorDirectory
from .heads import is_keepers, is_signed_by_any, read_head, without_cosignatures
from .sources import FAULTS, Source
from .terms import Contradicted, Terms, Unmet, Verdict, root_at

FIRST_COPY_BYTES_A_COMMIT = 8 << 20


class Mirrored(msgspec.Struct):
    """A mirror after one pass."""

    origin: str
    size: int
    """The number of records that it holds."""
    root: str
    added: int
    """The number of records that this pass replayed."""
    source_size: int
    """How many records the source's checkpoint signs: under `size` if a cache gave it."""
    witnesses: list[Witnessed]
    """The cosignatures of the witnesses that were demanded."""
    unwitnessed: int | None
    """The number of records past the last head that a quorum cosigned, if one was demanded."""


class Pass:
    def __init__(
        self,
        source: Source,
        directory: MirrorDirectory,
        terms: Terms,
        cosignatures: Cosignatures,
        progress: Progress | None,
    ) -> None:
        self._source = source
        self._directory = directory
        self._terms = terms
        self._cosignatures = cosignatures
        self._progress = progress
        self._own: Checkpoint | None = None
        self._keys = [terms.trust]
        self.result: Mirrored | None = None
        """Set if the mirror stands verified, even if it had to hold some records back."""

    def run(self) -> None:
        if not self._directory.is_first_copy:
            with self._reading() as reader:
                self._own = head_checkpoint(reader.log)
                reader.log.checked_head(self._own)  # Its own damage is not the source's fault.
                self._keys = list(map(Verifier.parse, lineage(reader).keys))
        head = self._source.insist(partial(read_head, self._source))
        self._check_whose(head)
        tree = TiledTree(self._source, head, self._directory.note_fetched)
        self._check_extends(tree)
        self._cosignatures.read(head)
        self._advance(tree)

    def judge_own(self) -> Verdict:
        with self._reading() as reader:
            return self._judge(reader)

    def _judge(self, reader: Reader) -> Verdict:
        return self._terms.judge(reader, self._cosignatures, self._directory.read_place())

    def _advance(self, tree: TiledTree) -> None:
        directory, own, head = self._directory, self._own, tree.checkpoint
        start = own.size if own else 0
        newest = own if own and start >= head.size else head
        target, held_back = self._terms.choose(newest, own, self._cosignatures)
        has_news = own is None or target.size > start
        if own and not has_news:
            target = own
        try:
            report, cosigned, signers = self._take(tree, target) if has_news else self.judge_own()
        except Unmet:
            raise
        except Contradicted as found:
            directory.note_fetched("contradicted.checkpoint", str(found.checkpoint).encode())
            raise self._stop(tree, found) from None
        except (Invalid, Unavailable) as fault:
            if isinstance(fault, Unavailable) and fault.code != "newer_format":
                raise
            self._require_keepers(tree, target, start)
            if target != head:
                directory.note_fetched("contradicted.checkpoint", str(target).encode())
            raise self._stop(tree, fault) if isinstance(fault, Invalid) else fault from None
        if directory.is_first_copy:
            directory.put_in_place()
        self._cosignatures.keep(cosigned, target.size, has_grown=has_news)
        if signers:
            directory.change_place(signers=signers)
        self.result = Mirrored(
            origin=target.origin,
            size=target.size,
            root=to_base64(target.root),
            added=target.size - start,
            source_size=head.size,
            witnesses=report.witnesses,
            unwitnessed=report.unwitnessed,
        )
        if held_back:
            raise held_back

    def _take(self, tree: TiledTree, target: Checkpoint) -> Verdict:
        directory, is_first_copy = self._directory, self._own is None
        if is_first_copy:  # An earlier pass may have begun it.
            with self._reading() as reader:
                size, root = reader.size, root_at(reader.log, reader.size)
            if size and (size >= target.size or tree.root_at(size) != root):
                directory.release()

        def take_some(tables: Transaction) -> Verdict | None:
            reader = self._reader(tables)
            intake = Intake(reader, is_first_copy=is_first_copy)
            records = self._records(tree, reader.size, target.size)
            intake.take(
                _some_commits(records) if is_first_copy else records,
                str(without_cosignatures(target)).encode(),
                may_end_early=is_first_copy,
            )
            return self._judge(reader) if is_signed(reader.log) else None

        while (verdict := directory.environment.write(take_some)) is None:
            pass
        return verdict

    def _records(self, tree: TiledTree, start: int, end: int) -> Iterator[bytes]:
        for seq, record in zip(range(start, end), tree.records(start), strict=False):
            if seq % WIDTH == 0:
                may_stop()
                if self._progress:
                    self._progress(seq, end)
            yield record
            # Replay will fail it, but reads ahead by bytes, which scraps would never add up to.
            if len(record) < len(NO_PREVIOUS):
                return

    def _check_whose(self, head: Checkpoint) -> None:
        """What can be told before any tile is fetched. A key that is unknown may be a new one."""
        has = f"{self._source.name} has the ledger {show(head.origin)}"
        if self._own and head.origin != self._own.origin:
            raise Unmet("other_ledger", f"{has}, and this mirror is of {show(self._own.origin)}")
        if head.origin != (name := self._terms.trust.name):
            raise Unmet("untrusted_key", f"{has}, and the trusted key is of {show(name)}")
        if any(map(head.note.signatures_of, self._keys)) and not is_signed_by_any(head, self._keys):
            raise self._not_signed()

    def _check_extends(self, tree: TiledTree) -> None:
        own, head = self._own, tree.checkpoint
        if own is None:
            return
        common = min(own.size, head.size)
        with self._reading() as reader:
            our_root = root_at(reader.log, common)
        if our_root != (head.root if common == head.size else tree.root_at(common)):
            raise self._rewritten(tree, common)
        if head.size <= own.size and not is_signed_by_any(head, self._keys):
            raise self._not_signed()
        if head.size < own.size and self._has_lost_tiles(head, own):
            problem = f"it has {counted(head.size, 'record')}, and this mirror has {own.size}"
            raise self._stop(tree, Invalid("rollback", f"the ledger was rolled back: {problem}"))

    def _rewritten(self, tree: TiledTree, common: int) -> Invalid:
        def differs(seq: int) -> bool:
            with self._reading() as reader:
                ours = root_at(reader.log, seq + 1)
            return tree.root_at(seq + 1) != ours

        seq = None
        try:
            seq = bisect_left(range(common), True, key=differs)
            next(tree.records(seq), None)  # For the evidence.
        except Unavailable as error:
            # Two signed checkpoints that disagree need no tiles.
            if error.code not in FAULTS or not is_signed_by_any(tree.checkpoint, self._keys):
                raise
        self._require_keepers(tree, tree.checkpoint, seq or 0)
        problem = "it does not have the records that this mirror verified"
        return self._stop(tree, Invalid("rewrite", f"the ledger was rewritten: {problem}", seq))

    def _has_lost_tiles(self, head: Checkpoint, own: Checkpoint) -> bool:
        """A cache can show an old checkpoint, but behind it our newest tile is still there."""
        index, last = divmod(own.size - 1, WIDTH)
        with self._reading() as reader:
            our_leaf = leaf_hash(reader.log.record(own.size - 1))

        def find_ours() -> None:
            try:
                if read_hashes(self._source, 0, index, last + 1)[last] != our_leaf:
                    raise Unavailable("tile_missing", "the tile has another record")
            except Unavailable:
                if read_head(self._source).size < own.size:
                    raise

        try:
            self._source.insist(find_ours)
        except Unavailable as error:
            if error.code != "tile_missing":
                raise
            # A source that lacks the old head's tiles too is just broken.
            TiledTree(self._source, head, self._directory.note_fetched).root_at(head.size)
            return True
        return False

    def _require_keepers(self, tree: TiledTree, checkpoint: Checkpoint, start: int) -> None:
        """Whoever runs a server can make up a history. That must not count against the ledger."""
        if not is_keepers(checkpoint, self._keys, tree.records(start)):
            raise self._not_signed()

    def _not_signed(self) -> Unmet:
        key = "a key of this ledger" if self._own else "the trusted key, or one that succeeds it"
        problem = f"the checkpoint at {self._source.name} is not signed by {key}"
        return Unmet("bad_signature", f"{problem}; nothing was taken from it")

    def _stop(self, tree: TiledTree, fault: Invalid) -> Invalid:
        directory = self._directory
        directory.note_fetched(CHECKPOINT_FILE, str(tree.checkpoint).encode())
        if self._own:
            directory.note_fetched("mirror.checkpoint", str(self._own).encode())
        where = "" if fault.seq is None else f"record {fault.seq}: "
        log_event(logging.INFO, "replica_stopped", code=fault.code, seq=fault.seq)
        evidence = directory.stop(f"{where}{fault.message}")
        kept = counted(self._own.size if self._own else 0, "record")
        message = f"{fault.message}\n  The mirror has stopped at {kept}. The evidence is in "
        details = fault.details | {"evidence": str(evidence)}
        return Invalid(fault.code, f"{message}{evidence}", fault.seq, **details)

    @surely_ended
    def _reading(self) -> Iterator[Reader]:
        with self._directory.environment.read() as tables:
            yield self._reader(tables)

    def _reader(self, tables: Transaction) -> Reader:
        return Reader(tables, ContentStore(self._directory.environment.path))


def _some_commits(records: Iterable[bytes]) -> Iterator[bytes]:
    size_bytes = 0
    for record in records:
        yield record
        size_bytes += len(record)
        if size_bytes >= FIRST_COPY_BYTES_A_COMMIT and ends_commit(record):
            return
