"""The tables that are derived from the log, and how a step changes them.

Writing and `rebuild` fill them through this module, and verification compares them with it.
An instance's history needs no index: each record names the one before it.
"""

from collections.abc import Iterator

from stateledger.eventstore import content, log
from stateledger.eventstore.content import Reference
from stateledger.eventstore.records import Event, encode, seq_key
from stateledger.eventstore.tables import WritableTables

from .acts import erased_by
from .decision import Step, World
from .instance import Instance
from .timing import timers_of

INSTANCES = "instances"
STATES = "states"
TIMERS = "timers"
SNAPSHOTS = "snapshots"
IDEMPOTENCY = "idempotency"

CACHES = (INSTANCES, STATES, TIMERS, SNAPSHOTS, IDEMPOTENCY, log.TREE, content.TABLE)
TABLES = (log.EVENTS, log.HEAD, *CACHES)
SNAPSHOT_EVERY = 64


# Only an id may hold a NUL, and it comes last or after its length, so no two keys collide.
def instance_key(machine: str, id: str) -> bytes:
    return "\0".join((machine, id)).encode("utf-8", "surrogatepass")


def state_key(machine: str, state: str, id: str) -> bytes:
    return f"{machine}\0{state}\0{id}".encode()


def timer_key(due_us: int, machine: str, trigger: str, id: str) -> bytes:
    return seq_key(due_us) + f"{machine}\0{trigger}\0{id}".encode()


def snapshot_prefix(machine: str, id: str) -> bytes:
    encoded = id.encode()
    return f"{machine}\0".encode() + len(encoded).to_bytes(2, "big") + encoded


def lookup_rows(world: World, instance: Instance) -> Iterator[tuple[str, bytes]]:
    """The table and key of each row, all empty, by which `instance` is found."""
    machine, id = instance.machine, instance.id
    yield STATES, state_key(machine, instance.state, id)
    program = world.program(machine, instance.version)
    if program.timers:
        for due_us, trigger in timers_of(program, instance):
            yield TIMERS, timer_key(due_us, machine, trigger, id)


def history_rows(step: Step) -> Iterator[tuple[str, bytes, bytes]]:
    """The rows that a step adds for good."""
    event = step.event
    if event.revision % SNAPSHOT_EVERY == 0:
        key = snapshot_prefix(event.machine, event.id) + seq_key(event.seq)
        yield SNAPSHOTS, key, encode(step.after)
    if event.idempotency_key is not None:
        yield IDEMPOTENCY, event.idempotency_key.encode(), seq_key(event.seq)


def references(step: Step, command_seq: int) -> list[Reference]:
    """The private content that a step names, in the order that it is stored."""
    data = step.event.data
    return sorted(
        {Reference(command_seq, **data[name]) for name in step.move.private & data.keys()}
    )


def store_instance(
    tables: WritableTables, world: World, before: Instance | None, after: Instance
) -> None:
    tables.put(INSTANCES, instance_key(after.machine, after.id), encode(after))
    if before and before.version == after.version:
        program = world.program(after.machine, after.version)
        if not program.timers:
            if before.state != after.state:
                tables.delete(STATES, state_key(after.machine, before.state, after.id))
                tables.put(STATES, state_key(after.machine, after.state, after.id), b"")
            return
    old = set(lookup_rows(world, before)) if before else set()
    new = set(lookup_rows(world, after))
    for table, key in old - new:
        tables.delete(table, key)
    for table, key in new - old:
        tables.put(table, key, b"")


def mark_erased(tables: WritableTables, event: Event) -> None:
    for reference in erased_by(event):
        if entry := content.entry_of(tables, reference):
            tables.put(content.TABLE, reference.key, entry._replace(erased=True).encode())
