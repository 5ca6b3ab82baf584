"""Replay records: the chain, each step against the recorded rules, and the signed head."""

from collections.abc import Callable, Iterable, Iterator
from hashlib import sha256
from itertools import chain, islice
from typing import Any

import msgspec

from stateledger.eventstore.errors import Invalid, Refused, Unavailable
from stateledger.eventstore.keys import Verifier
from stateledger.eventstore.log import BLOCK, LOWEST_STORED_LEVEL
from stateledger.eventstore.merkle import Frontier, leaf_hash, perfect_root
from stateledger.eventstore.notes import Checkpoint
from stateledger.eventstore.records import (
    NO_PREVIOUS,
    Event,
    canonical,
    decode_event,
    encode,
    is_time,
)
from stateledger.eventstore.text import parse_json
from stateledger.eventstore.values import MAX_RECORD_BYTES, check_id, printable, show

from ..acts import FORK, check_act
from ..catalog import Declared, find_program
from ..decision import Step, decide
from ..definition import CREATE, MIGRATE, RANKS
from ..directory import check_format
from ..instance import Instance
from ..port import Command
from ..program import Program
from ..refusals import name_of
from ..system import CATALOG, DECLARATIONS, LEDGER, LEDGER_ID

OnNodes = Callable[[int, list[bytes]], None]
"""Is given a size, and the stored nodes that the tree completed on reaching it."""

_UNREADABLE = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)


class MemoryWorld:
    """Every instance, in memory: replay trusts no cache."""

    def __init__(self) -> None:
        self.instances: dict[tuple[str, str], Instance] = {}
        self._recorded: dict[str, Any] = {}
        self._programs: dict[tuple[str, int | None], Program] = {}

    def instance(self, machine: str, id: str) -> Instance | None:
        return self.instances.get((machine, id))

    def program(self, machine: str, version: int | None) -> Program:
        program = self._programs.get((machine, version))
        if program is None:
            program = find_program(self.instance, self._recorded_definition, machine, version)
            self._programs[machine, version] = program
        return program

    def note_declaration(self, event: Event) -> None:
        self._recorded[event.data["digest"]] = event.data["definition"]
        self._programs.pop((event.id, None), None)

    def _recorded_definition(self, declared: Declared) -> Any:
        return self._recorded[declared.digest]


class Replay:
    """Raises `Invalid` at the first bad record."""

    def __init__(self, checkpoint: Checkpoint, on_nodes: OnNodes | None = None) -> None:
        self.checkpoint = checkpoint
        self.world = MemoryWorld()
        self._on_nodes = on_nodes
        self._blocks = Frontier()
        self._leaves: list[bytes] = []
        self._is_in_commit = False

    def frontier(self, less: int = 0) -> Frontier:
        """The tree over the records so far, or over all but the last if `less` is 1."""
        frontier = self._blocks.copy()
        for leaf in self._leaves[: len(self._leaves) - less]:
            frontier.push(leaf)
        return frontier

    def run(self, records: Iterable[bytes]) -> Iterator[Step]:
        """Yields each legal step. This loop is an audit's whole cost, so it is kept flat."""
        world, leaves, records = self.world, self._leaves, self._of_known_format(iter(records))
        instances = world.instances
        due: list[Step] = []  # The follow-ups still to come, last first.
        at, actor, last_hash, more = "", None, NO_PREVIOUS, False
        for seq, record in enumerate(records):
            try:
                if len(record) > MAX_RECORD_BYTES:
                    raise msgspec.DecodeError("it is over 1 MiB (limit: record size)")
                event = decode_event(record)
            except _UNREADABLE as error:
                raise _unreadable(seq, error) from None
            if event.prev != last_hash or event.seq != seq:
                raise self._out_of_place(event, seq, record, records)
            if event.at != at:
                _check_time(event, at)
                at = event.at
            if due:
                step = due.pop()
            else:
                if event.actor != actor or event.role not in RANKS:
                    _check_caller(event)
                    actor = event.actor
                due = self._decide(event)
                step = due.pop()
            expected = step.event
            expected.prev = last_hash
            expected.more = event.more
            # Equal bytes settle it; bytes that another encoder wrote get a closer look.
            if encode(expected) != record:
                _compare(expected, event, record)
            if due and not event.more:
                raise _missing_follow_up(due[-1].event)
            if event.machine in DECLARATIONS:
                self._check_own_act(step, more)
            more = event.more
            instances[event.machine, event.id] = step.after
            if len(leaves) == BLOCK:
                self._close_block()
            leaves.append(leaf := sha256(b"\x00" + record).digest())
            last_hash = leaf.hex()
            yield step
        self._is_in_commit = more
        if len(leaves) == BLOCK:
            self._close_block()
        if due and self.frontier().size >= self.checkpoint.size:
            raise _missing_follow_up(due[-1].event)

    def _of_known_format(self, records: Iterator[bytes]) -> Iterator[bytes]:
        """A newer format is believed only of a genesis that the next record or the root names."""
        first = list(islice(records, 1))
        try:
            for genesis in first:
                check_format(genesis)
        except Unavailable as newer:
            leaf = leaf_hash(first[0])
            if leaf == self.checkpoint.root or leaf.hex().encode() in next(records, b""):
                raise
            problem = f"it was changed, unless {newer.message}"
            raise Invalid("broken_chain", problem, 0) from None
        return chain(first, records)

    def _close_block(self) -> None:
        nodes = self._blocks.push(perfect_root(self._leaves), LOWEST_STORED_LEVEL)
        self._leaves.clear()
        if self._on_nodes is not None:
            self._on_nodes(self._blocks.size, nodes)

    def check_head(self) -> None:
        """The checkpoint must sign exactly these records, with the key that is current."""
        checkpoint, frontier = self.checkpoint, self.frontier()
        size = frontier.size
        own = self.world.instance(LEDGER, LEDGER_ID)
        if own is None:
            raise Invalid("bad_sequence", "there are no records, not even a genesis", 0)
        origin = own.context["origin"]
        if checkpoint.origin != origin:
            problem = f"is for {show(checkpoint.origin)}, and the records are of {show(origin)}"
            raise Invalid("bad_checkpoint", f"the checkpoint {problem}")
        if size != checkpoint.size:
            what = "the tail was cut" if size < checkpoint.size else "the tail is not signed"
            problem = f"there are {size} records, and the checkpoint signs {checkpoint.size}"
            raise Invalid("bad_size", f"{what}: {problem}", min(size, checkpoint.size))
        if not checkpoint.note.is_signed_by(Verifier.parse(own.context["key"])):
            raise Invalid(
                "bad_signature", "the checkpoint is not signed by the ledger's current key"
            )
        if frontier.root() != checkpoint.root:
            problem = "the last record was changed, or earlier ones were and the chain was remade"
            raise Invalid("bad_root", f"the records are not those signed: {problem}", size - 1)
        if self._is_in_commit:
            raise Invalid("cut_commit", "the last commit is cut short", size - 1)

    def _decide(self, event: Event) -> list[Step]:
        """The steps of the command that `event` claims to be, last first."""
        if event.cause is not None:
            problem = f"it claims to follow from record {event.cause}, which asks for no such step"
            raise Invalid("illegal_step", problem, event.seq, refusal="no_cause")
        try:
            if event.idempotency_key is not None:
                check_id(event.idempotency_key, "idempotency_key")
            steps = decide(self.world, command_of(event), event.seq, event.at)
        except Refused as refused:
            raise _illegal(refused, event) from None
        steps.reverse()
        return steps

    def _check_own_act(self, step: Step, is_in_commit: bool) -> None:
        if is_in_commit and (step.event.machine, step.event.trigger) == (LEDGER, FORK):
            raise Invalid("cut_commit", "it forks in the middle of a commit", step.event.seq)
        try:
            check_act(step)
        except Refused as refused:
            raise _illegal(refused, step.event) from None
        if step.event.machine == CATALOG:
            self.world.note_declaration(step.event)

    def _out_of_place(
        self, event: Event, seq: int, record: bytes, rest: Iterator[bytes]
    ) -> Invalid:
        """One broken link blames the record before it; two blame the record between them."""
        if event.seq != seq:
            problem = f"the record in its place says that it is {event.seq}"
            return Invalid("bad_sequence", f"it is missing or out of order: {problem}", seq)
        leaf = leaf_hash(record)
        try:
            following = next(rest, None)
            if following is not None:
                is_intact = decode_event(following).prev == leaf.hex()
            else:
                # The last record's link onward is the signed root, with the leaf that it claims.
                frontier = self.frontier(less=1)
                frontier.push(bytes.fromhex(event.prev))
                frontier.push(leaf)
                is_intact = frontier.root() == self.checkpoint.root
        except (*_UNREADABLE, ValueError, Invalid):
            is_intact = False
        if is_intact and event.seq > 0:
            problem = f"it was changed: its hash is not the one that record {event.seq} links to"
            return Invalid("broken_chain", problem, event.seq - 1)
        return Invalid("broken_chain", "its link to the record before it is wrong", event.seq)


def command_of(event: Event) -> Command:
    """The command that a record with no cause stands for."""
    command = Command(
        "fire", event.machine, event.id, event.trigger, event.data, event.actor, event.role,
        event.version, None, event.idempotency_key,
    )  # fmt: skip
    if event.source is None:
        command.op, command.trigger = "start", CREATE
    elif event.version is not None:
        command.op, command.trigger = "migrate", MIGRATE
    return command


def _unreadable(seq: int, error: Exception) -> Invalid:
    return Invalid("bad_record", f"it is not a valid record: {printable(str(error))}", seq)


def _check_time(event: Event, last_at: str) -> None:
    if not is_time(event.at):
        raise Invalid("bad_record", f"{show(event.at)} is not a time in the format", event.seq)
    if event.at < last_at:
        raise Invalid("bad_time", f"its time is before the last record's, {last_at}", event.seq)


def _check_caller(event: Event) -> None:
    if event.role not in RANKS:
        raise Invalid("bad_record", f"{show(event.role)} is not a role", event.seq)
    try:
        check_id(event.actor, "actor")
    except Refused as refused:
        raise Invalid("bad_record", refused.message, event.seq) from None


def _illegal(refused: Refused, event: Event) -> Invalid:
    details = {key: refused.details[key] for key in ("guard", "rule") if key in refused.details}
    message = f"the recorded rules forbid it: {refused.message}"
    return Invalid("illegal_step", message, event.seq, refusal=refused.code, **details)


def _missing_follow_up(missing: Event) -> Invalid:
    step = f"{show(missing.trigger)} on {name_of(missing.machine, missing.id)}"
    message = f"its follow-up is missing: the rules call for {step} in the same commit"
    return Invalid("illegal_step", message, missing.cause, refusal="missing_follow_up")


def _compare(expected: Event, event: Event, record: bytes) -> None:
    try:
        parse_json(record.decode(), "the record")
    except Refused as refused:
        raise Invalid("bad_record", refused.message, event.seq) from None
    if b"\n" in record or b"\r" in record:
        raise Invalid("bad_record", "it holds a line break, so it can't be exported", event.seq)
    if expected.cause is not None and event.cause is None:
        raise _missing_follow_up(expected)
    for name in Event.__struct_fields__:
        due, found = getattr(expected, name), getattr(event, name)
        if canonical(due) != canonical(found):
            problem = f"its {name} is {show(found)}, where the recorded rules give {show(due)}"
            raise Invalid("illegal_step", problem, event.seq, refusal="wrong_outcome", field=name)
