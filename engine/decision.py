"""The one pure function that decides a command. Writing and verifying both call it."""

from typing import Any, Protocol

import msgspec

from stateledger.eventstore.errors import Refused
from stateledger.eventstore.records import Event, encode, format_time, parse_time
from stateledger.eventstore.values import (
    MAX_CONTEXT_BYTES,
    MAX_INT,
    check_id,
    clean,
    join_path,
    printable,
    show,
)

from .definition import CREATE, RANKS
from .fields import Mismatch
from .instance import Instance, advance
from .port import Command
from .program import Assignments, Call, Move, Program
from .refusals import follow_up_refused, no_transition, refusal, unknown_instance
from .rules import MAX_WORK, Rule, RuleError, Scope, charge, describe_failure, explain

MAX_STEPS = 256
_RULE_FAILURES = (RuleError, KeyError, TypeError)
_CONTAINERS = (list, dict)


class World(Protocol):
    """What a decision may read."""

    def instance(self, machine: str, id: str) -> Instance | None: ...

    def program(self, machine: str, version: int | None) -> Program:
        """None asks for the highest version. Raises `Refused` if it is not declared."""


class Step(msgspec.Struct, gc=False):
    event: Event
    """Its `prev` and `more` are left for the commit to fill in."""
    before: Instance | None
    after: Instance
    program: Program
    move: Move


class _Stop(Exception):
    """Why a command can't go on, before the command's name and state are added."""

    def __init__(self, code: str, reason: str, **details: Any) -> None:
        self.code, self.reason, self.details = code, reason, details


def decide(world: World, command: Command, seq: int, at: str) -> list[Step]:
    """The command's step and those of its follow-ups, in order. `world` is left as it was."""
    run = _Run(world, seq, at, MAX_WORK, [], {})
    run.take(command, None, None)
    return run.steps


def timers_of(program: Program, instance: Instance) -> list[tuple[int, str]]:
    """The due time and trigger of each timer that is running for `instance`."""
    moves = program.timers.get(instance.state)
    if not moves:
        return []
    run = _Run(_NO_WORLD, 0, "", MAX_WORK, [], {})
    dues = ((_due_us(move, instance, run), move.declared.trigger) for move in moves)
    return sorted({(due, trigger) for due, trigger in dues if due is not None})


class _Run(msgspec.Struct, gc=False):
    world: World
    seq: int
    at: str
    work_left: int
    steps: list[Step]
    changed: dict[tuple[str, str], Instance]

    def instance(self, machine: str, id: str) -> Instance | None:
        return self.changed.get((machine, id)) or self.world.instance(machine, id)

    def take(self, command: Command, cause: Event | None, call: Call | None) -> None:
        before = self.instance(command.machine, command.id)
        starts = command.op == "start"
        if before is None:
            program = self.world.program(command.machine, command.version if starts else None)
            check_id(command.id)
            if not starts:
                raise unknown_instance(command.machine, command.id)
        else:
            program = self.world.program(command.machine, before.version)
        try:
            step, scope = self._step(command, before, program, cause, call)
            self.steps.append(step)
            if step.move.calls:
                self._follow_up(step, scope, command, program)
        except _Stop as stop:
            raise refusal(
                stop.code, command, before, program, stop.reason, **stop.details
            ) from None

    def _step(
        self,
        command: Command,
        before: Instance | None,
        program: Program,
        cause: Event | None,
        call: Call | None,
    ) -> tuple[Step, Scope]:
        seq, version, data = self.seq + len(self.steps), None, command.data
        state, revision, prior = (
            (before.state, before.revision, before.seq) if before else (None, 0, None)
        )
        expected = command.expected_revision
        if expected is not None and expected != revision:
            reason = f"expected revision {expected}, but it is at {revision}; read it again"
            raise _Stop("conflict", reason)
        if before is None:
            moves, context = [program.create], msgspec.json.decode(program.defaults)
        elif command.op == "fire":
            context = before.context
            moves = program.moves[before.state].get(command.trigger) or []
            if not moves:
                raise no_transition(command, before, program)
        elif command.op == "migrate":
            program = self.world.program(command.machine, command.version)
            moves, context = [_migration(program, before)], before.context
        else:
            raise _Stop("already_exists", "an instance with this id already exists")

        scope = Scope(
            self, data, context, state, command.id, revision, seq,
            command.actor, command.role, _cause_fields(cause) if cause else None, self.at,
        )  # fmt: skip
        move = self._choose(moves, scope, before, cause, call)
        changes = _evaluate_all(move.assignments, scope, "set") if move.assignments else {}
        dest = move.dest or state or ""
        if before is None or command.op == "migrate":
            version = program.version
            if before is not None:
                dest = program.migrations[before.version][0][before.state]
                carried = {name: context[name] for name in program.context if name in context}
                context = msgspec.json.decode(program.defaults) | carried
            changes = context | changes
        event = Event(
            seq, "", self.at, command.machine, command.id, revision + 1, command.trigger,
            state, dest, command.actor, command.role, data, changes, version, prior,
            cause.seq if cause else None, move.dest is not None and dest == state,
            command.idempotency_key,
        )  # fmt: skip
        after = advance(before, event)
        if changes or version:
            _check_context(program, after.context, changes, whole=version is not None)
        if program.timers:
            self._check_timers(program, after, move)
        return Step(event, before, after, program, move), scope

    def _choose(
        self,
        moves: list[Move],
        scope: Scope,
        before: Instance | None,
        cause: Event | None,
        call: Call | None,
    ) -> Move:
        """The first transition that fits the cause and the payload, and whose guards hold."""
        unfit: list[_Stop] = []
        failed: list[tuple[str, Rule]] = []
        for move in moves:
            self.work_left -= move.work
            if self.work_left < 0:
                raise _Stop("limit", "the command needs too much work", limit="rule work")
            try:
                if move.only_from:
                    _check_cause(move, cause)
                if move.is_timer and before is not None:
                    self._check_due(move, before)
                move.check_data(scope.data)
                if call is not None:
                    _check_handed_on(move, call, scope.data)
            except Mismatch as mismatch:
                path = mismatch.path("data")
                unfit.append(_Stop("bad_payload", f"{path}: {mismatch}", path=path))
                continue
            except _Stop as stop:
                unfit.append(stop)
                continue
            for guard in move.guards:
                if not _evaluate(guard[1], scope, guard[0]):
                    failed.append(guard)
                    break
            else:
                if move.rank > RANKS[scope.role]:
                    reason = f"it takes the role {move.declared.by}, and the caller is {scope.role}"
                    raise _Stop("forbidden", reason, role=move.declared.by)
                return move
        raise _guards_failed(failed, scope) if failed else unfit[0]

    def _check_due(self, move: Move, instance: Instance) -> None:
        due_us = _due_us(move, instance, self)
        if due_us is None:
            raise _Stop("not_due", "its timer is not set")
        if parse_time(self.at) < due_us:
            when = format_time(min(due_us, _LAST_TIME_US))
            raise _Stop("not_due", f"its timer is not due until {when}, and it is {self.at}")

    def _check_timers(self, program: Program, after: Instance, taken: Move) -> None:
        """Each due rule must give a time now, while the command can still be refused."""
        for move in program.timers.get(after.state, ()):
            due_us = _due_us(move, after, self)
            if move is taken and due_us is not None and due_us <= parse_time(self.at):
                raise _Stop("rule_error", "the timer would fire for ever: move or clear its time")

    def _follow_up(self, step: Step, scope: Scope, command: Command, program: Program) -> None:
        after = step.after
        self.changed[after.machine, after.id] = after
        scope.ctx, scope.state, scope.revision = after.context, after.state, after.revision
        for call in step.move.calls:
            if call.when is not None and not _evaluate(call.when, scope, "then.when"):
                continue
            if len(self.steps) >= MAX_STEPS:
                reason = f"a command may take {MAX_STEPS} steps at most (limit: follow-ups)"
                raise _Stop("limit", reason, limit="follow-ups")
            target, id = call.declared, _evaluate(call.id, scope, "then.id")
            data = _evaluate_all(call.data, scope, "then.data")
            follow_up = Command(
                "fire" if target.trigger else "start", target.machine, id,
                target.trigger or CREATE, data, command.actor, command.role, target.version,
            )  # fmt: skip
            first = len(self.steps)
            try:
                check_id(id)
                self.take(follow_up, step.event, call)
            except Refused as inner:
                raise follow_up_refused(command, step.before, program, inner) from None
            if not self.steps[first].move.calls:
                self.changed[target.machine, id] = self.steps[first].after


_NO_WORLD: Any = None
_LAST_TIME_US = parse_time("9999-12-31T23:59:59.999999Z")


def _cause_fields(cause: Event) -> dict[str, Any]:
    return {"machine": cause.machine, "id": cause.id, "trigger": cause.trigger, "seq": cause.seq}


def _check_cause(move: Move, cause: Event | None) -> None:
    if cause is None or f"{cause.machine}.{cause.trigger}" not in move.only_from:
        causes = printable(" or ".join(move.declared.only_from))
        raise _Stop("wrong_cause", f"it can only follow from {causes}")


def _check_handed_on(move: Move, call: Call, data: dict[str, Any]) -> None:
    """Else a rule could make up a commitment, or read one through a public field."""
    for name in sorted(move.private ^ call.handed_on):
        if name in data:
            raise Mismatch("private content goes from a private field to a private field", name)


def _migration(program: Program, instance: Instance) -> Move:
    states, move = program.migrations.get(instance.version, ({}, None))
    if move is None or instance.state not in states:
        origin = f"version {instance.version}" + (" in this state" if move else "")
        raise _Stop("no_migration", f"version {program.version} has no migration from {origin}")
    return move


def _due_us(move: Move, instance: Instance, run: _Run) -> int | None:
    declared = move.declared
    if move.due is None:
        entered_at = instance.entered_at[-1 if declared.level is None else declared.level]
        return min(parse_time(entered_at) + (declared.after_us or 0), MAX_INT)
    scope = Scope(run, {}, instance.context, instance.state, instance.id, 0, 0, "", "", None, "")
    due = _evaluate(move.due, scope, "due")
    if due is not None and type(due) is not int:
        raise _Stop("rule_error", f"due: must give microseconds or None, not {show(due)}")
    return due if due is None else max(due, 0)


def _evaluate(rule: Rule, scope: Scope, name: str) -> Any:
    try:
        return rule.evaluate(scope)
    except _RULE_FAILURES as error:
        raise _rule_failed(rule, name, error, scope) from None


def _evaluate_all(assignments: Assignments, scope: Scope, place: str) -> dict[str, Any]:
    values, nested = {}, False
    for name, rule in assignments:
        if rule.data_field is not None and rule.data_field not in scope.data:
            continue
        try:
            values[name] = value = rule.evaluate(scope)
            if type(value) in _CONTAINERS:
                nested = True
                charge(scope, value)
            elif type(value) is str and len(value) > 256:
                charge(scope, value)
        except _RULE_FAILURES as error:
            raise _rule_failed(rule, join_path(place, [name]), error, scope) from None
    return clean(values, place) if nested else values


def _rule_failed(rule: Rule, name: str, error: Exception, scope: Scope) -> _Stop:
    reason = f"{printable(name)}: {_one_line(rule)}   (error: {describe_failure(error)})"
    if scope.run.work_left < 0:
        return _Stop("limit", reason, limit="rule work", rule=rule.text)
    return _Stop("rule_error", reason, rule=rule.text)


def _guards_failed(failed: list[tuple[str, Rule]], scope: Scope) -> _Stop:
    shown = [(name, rule, explain(rule, scope)) for name, rule in failed[:8]]
    lines = (f"{printable(name)}: {_one_line(rule)}   ({values})" for name, rule, values in shown)
    name, rule, values = shown[0]
    return _Stop("guard_failed", "\n".join(lines), guard=name, rule=rule.text, values=values)


def _one_line(rule: Rule) -> str:
    return printable(" ".join(line.strip() for line in rule.text.strip().splitlines()))


def _check_context(
    program: Program, context: dict[str, Any], changes: dict[str, Any], whole: bool
) -> None:
    name = None
    try:
        if whole:
            program.check_context(context)
        else:
            for name, value in changes.items():
                program.field_checks[name](value)
    except Mismatch as mismatch:
        path = mismatch.path("ctx" if name is None else join_path("ctx", [name]))
        raise _Stop("bad_context", f"{path}: {mismatch}", path=path) from None
    if len(encode(context)) > MAX_CONTEXT_BYTES:
        reason = "the context would be larger than 1 MiB (limit: context size)"
        raise _Stop("limit", reason, limit="context size")
