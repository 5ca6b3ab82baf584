"""Replay records: the chain, each step against the recorded rules, and the signed head."""

from collections.abc import Iterable, Iterator
from hashlib import sha256
from typing import Any, NoReturn

import msgspec

from stateledger.eventstore.errors import Invalid, Refused
from stateledger.eventstore.keys import Verifier
from stateledger.eventstore.merkle import Frontier, leaf_hash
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

from ..acts import check_act
from ..catalog import Declared, find_program
from ..decision import Step, decide
from ..definition import CREATE, MIGRATE, RANKS
from ..directory import check_format
from ..instance import Instance
from ..port import Command
from ..program import Program
from ..refusals import name_of
from ..system import CATALOG, DECLARATIONS, LEDGER, LEDGER_ID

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

    def __init__(self, checkpoint: Checkpoint, world: MemoryWorld | None = None) -> None:
        self.checkpoint = checkpoint
        self.world = world or MemoryWorld()
        self.frontier = Frontier()
        self.last_hash = NO_PREVIOUS
        self.last: Event | None = None
        self._before_last_two = Frontier()

    def run(self, records: Iterable[bytes]) -> Iterator[tuple[Step, list[bytes]]]:
        """Yields each legal step, with the tree nodes that its record completes."""
        world, push, records = self.world, self.frontier.push, iter(records)
        instances = world.instances
        due: list[Step] = []  # The follow-ups still to come, last first.
        at, actor = self.last.at if self.last else "", None
        next_to_last = self.checkpoint.size - 2
        for seq, record in enumerate(records, self.frontier.size):
            try:
                if len(record) > MAX_RECORD_BYTES:
                    raise msgspec.DecodeError("it is over 1 MiB (limit: record size)")
                event = decode_event(record)
            except _UNREADABLE as error:
                self._fail_unreadable(record, seq, error)
            if event.seq != seq:
                problem = f"the record in this place says that it is {event.seq}"
                raise Invalid(
                    "bad_sequence", f"a record is missing or out of order: {problem}", seq
                )
            if event.prev != self.last_hash:
                raise self._broken_link(event, record, records)
            if event.at != at:
                _check_time(event, at)
                at = event.at
            if not due:
                if event.actor != actor or event.role not in RANKS:
                    _check_caller(event)
                    actor = event.actor
                due = self._decide(event, record)
            step = due.pop()
            expected = step.event
            expected.prev, expected.more = event.prev, event.more
            # Equal bytes settle it; bytes that another encoder wrote get a closer look.
            if encode(expected) != record:
                _compare(expected, event, record)
            if due and not event.more:
                raise _missing_follow_up(due[-1].event)
            if event.machine in DECLARATIONS:
                self._check_own_act(step)
            instances[event.machine, event.id] = step.after
            leaf = sha256(b"\x00" + record).digest()
            self.last_hash, self.last = leaf.hex(), expected
            if seq == next_to_last:
                self._before_last_two = self.frontier.copy()
            yield step, push(leaf)
        if due and self.frontier.size >= self.checkpoint.size:
            raise _missing_follow_up(due[-1].event)

    def check_head(self) -> None:
        """The checkpoint must sign exactly these records, with the key that is current."""
        checkpoint, size = self.checkpoint, self.frontier.size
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
        if self.frontier.root() != checkpoint.root:
            problem = "the last record was changed, or earlier ones were and the chain was remade"
            raise Invalid("bad_root", f"the records are not those signed: {problem}", size - 1)
        if self.last is not None and self.last.more:
            raise Invalid("cut_commit", "the last commit is cut short", size - 1)

    def _decide(self, event: Event, record: bytes) -> list[Step]:
        if event.cause is not None:
            problem = f"it claims to follow from record {event.cause}, which asks for no such step"
            raise Invalid("illegal_step", problem, event.seq, refusal="no_cause")
        op: Any = "fire"
        trigger = event.trigger
        if event.source is None:
            op, trigger = "start", CREATE
        elif event.version is not None:
            op, trigger = "migrate", MIGRATE
        command = Command(
            op, event.machine, event.id, trigger, event.data, event.actor, event.role,
            event.version, None, event.idempotency_key,
        )  # fmt: skip
        try:
            if event.seq == 0:
                check_format(record)
            if event.idempotency_key is not None:
                check_id(event.idempotency_key, "idempotency_key")
            steps = decide(self.world, command, event.seq, event.at)
        except Refused as refused:
            raise _illegal(refused, event) from None
        steps.reverse()
        return steps

    def _check_own_act(self, step: Step) -> None:
        try:
            check_act(step)
        except Refused as refused:
            raise _illegal(refused, step.event) from None
        if step.event.machine == CATALOG:
            self.world.note_declaration(step.event)

    def _fail_unreadable(self, record: bytes, seq: int, error: Exception) -> NoReturn:
        if seq == 0:
            check_format(record)
        raise Invalid("bad_record", f"it is not a valid record: {printable(str(error))}", seq)

    def _broken_link(self, event: Event, record: bytes, rest: Iterator[bytes]) -> Invalid:
        """One broken link blames the record before it; two blame the record between them."""
        leaf = leaf_hash(record)
        try:
            following = next(rest, None)
            if following is not None:
                is_intact = decode_event(following).prev == leaf.hex()
            else:
                # The last record's link onward is the signed root, with the leaf that it claims.
                frontier = self._before_last_two
                frontier.push(bytes.fromhex(event.prev))
                frontier.push(leaf)
                is_intact = frontier.root() == self.checkpoint.root
        except (*_UNREADABLE, ValueError, Invalid):
            is_intact = False
        if is_intact and event.seq > 0:
            problem = f"it was changed: its hash is not the one that record {event.seq} links to"
            return Invalid("broken_chain", problem, event.seq - 1)
        return Invalid("broken_chain", "its link to the record before it is wrong", event.seq)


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
