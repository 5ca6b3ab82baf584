"""Idempotency keys: a command that is sent again gets its first answer."""

from typing import Any, NamedTuple

from stateledger.eventstore.content import SALT_BYTES, Content, commit_to
from stateledger.eventstore.errors import Refused
from stateledger.eventstore.records import Event, canonical, key_seq
from stateledger.eventstore.values import show

from .caches import IDEMPOTENCY
from .instance import Instance
from .port import Command
from .refusals import name_of
from .snapshot import Snapshot


class FirstAnswer(NamedTuple):
    event: Event
    instance: Instance
    salts: dict[str, bytes | None]
    """For each private field; None once it is erased."""


def first_answer(snapshot: Snapshot, key: str) -> FirstAnswer | None:
    found = snapshot._tables.get(IDEMPOTENCY, key.encode())
    if found is None:
        return None
    event = snapshot.event(key_seq(found))
    last = event.seq
    for later in snapshot.events(after=last):
        if later.cause is None:
            break
        last = later.seq
    salts: dict[str, bytes | None] = {}
    for name, reference in snapshot._references(event).items():
        entry = snapshot._entry(reference)
        stored = snapshot._contents.stored(reference, entry)
        salts[name] = None if entry.erased else next(stored, b"")[:SALT_BYTES]
    return FirstAnswer(event, snapshot.get(event.machine, event.id, at=last), salts)


def answer_again(first: FirstAnswer, command: Command) -> Instance:
    event = first.event
    op = "start" if event.source is None else "fire" if event.version is None else "migrate"
    if (op, event.machine, event.id, event.trigger) != (
        command.op, command.machine, command.id, command.trigger,
    ) or command.version not in (None, event.version):  # fmt: skip
        difference = f"for {show(event.trigger)} on {name_of(event.machine, event.id)}"
    elif field := _first_difference(first, command.data):
        difference = f"with another value of data.{field}"
    else:
        return first.instance
    message = f"the idempotency key {show(command.idempotency_key)} was used {difference}"
    raise Refused("conflict", f"{message} (record {event.seq})", seq=event.seq)


def _first_difference(first: FirstAnswer, data: dict[str, Any]) -> str | None:
    recorded = first.event.data
    for name in recorded | data:
        if name not in recorded or name not in data:
            return name
        if name in first.salts:
            if not _is_same_content(first.salts[name], recorded[name], data[name]):
                return name
        elif isinstance(data[name], Content) or canonical(data[name]) != canonical(recorded[name]):
            return name
    return None


def _is_same_content(salt: bytes | None, reference: dict[str, Any], given: Any) -> bool:
    if not isinstance(given, str | Content):
        return False
    chunks = [given.encode()] if isinstance(given, str) else given.chunks()
    return salt is None or commit_to(salt, chunks) == reference["commitment"]
