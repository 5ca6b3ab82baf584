"""A commit in the making: commands decided in order, over a ledger that is not yet changed."""

from typing import Any, Protocol

from msgspec.structs import replace

from stateledger.eventstore.content import Content
from stateledger.eventstore.errors import Refused
from stateledger.eventstore.merkle import leaf_hash
from stateledger.eventstore.records import encode
from stateledger.eventstore.values import MAX_RECORD_BYTES, join_path, over_limit

from .acts import check_act
from .catalog import Declared, find_program
from .decision import Step, decide
from .instance import Instance
from .port import Command, Request
from .program import Program
from .refusals import name_of, refusal
from .retries import FirstAnswer, answer_again, first_answer
from .snapshot import Snapshot
from .system import CATALOG, DECLARATIONS


class Source(Protocol):
    """The committed ledger under a draft."""

    def instance(self, machine: str, id: str) -> Instance | None: ...

    def recorded_definition(self, declared: Declared) -> Any: ...

    def first_answer(self, key: str) -> FirstAnswer | None: ...


class SnapshotSource:
    def __init__(self, snapshot: Snapshot) -> None:
        self.instance = snapshot.find
        self.recorded_definition = snapshot._recorded_definition
        self._snapshot = snapshot

    def first_answer(self, key: str) -> FirstAnswer | None:
        return first_answer(self._snapshot, key)


class Draft:
    def __init__(self, source: Source, seq: int, at: str) -> None:
        self.at = at
        self.steps: list[Step] = []
        self.contents: list[tuple[int, Content]] = []
        self.instances: dict[tuple[str, str], Instance | None] = {}
        """Each instance that was read or changed, as it is now."""
        self._source = source
        self._first_seq = seq
        self._answers: dict[str, FirstAnswer] = {}
        self._programs: dict[tuple[str, int | None], Program] = {}

    def instance(self, machine: str, id: str) -> Instance | None:
        key = machine, id
        if key not in self.instances:
            self.instances[key] = self._source.instance(machine, id)
        return self.instances[key]

    def program(self, machine: str, version: int | None) -> Program:
        program = self._programs.get((machine, version))
        if program is None:
            program = find_program(self.instance, self._recorded_definition, machine, version)
            self._programs[machine, version] = program
        return program

    def run(self, command: Command) -> Instance:
        """Decide one command. If it is refused, the draft is as it was."""
        key = command.idempotency_key
        if key is not None and (first := self._answers.get(key) or self._source.first_answer(key)):
            return answer_again(first, command)
        sealed, contents = self._seal(command)
        seq = self._first_seq + len(self.steps)
        steps = decide(self, sealed, seq, self.at)
        self._admit(steps)
        answer = steps[0].after
        for step in steps:
            after = step.after
            self.instances[after.machine, after.id] = after
            if after.id == answer.id and after.machine == answer.machine:
                answer = after
        self.steps += steps
        if contents:
            self.contents += ((seq, content) for content in set(contents.values()))
        if key is not None:
            salts: dict[str, bytes | None] = {name: each.salt for name, each in contents.items()}
            self._answers[key] = FirstAnswer(steps[0].event, answer, salts)
        if command.machine == CATALOG:
            self._programs.clear()
        return answer

    def roll_back(self, step_count: int) -> None:
        """Undo all but the first `step_count` steps."""
        for step in reversed(self.steps[step_count:]):
            self.instances[step.event.machine, step.event.id] = step.before
            self._answers.pop(step.event.idempotency_key or "", None)
        del self.steps[step_count:]
        self.contents = [each for each in self.contents if each[0] < self._first_seq + step_count]
        self._programs.clear()

    def _admit(self, steps: list[Step]) -> None:
        """A last chance to refuse a command, once its steps are known."""

    def _recorded_definition(self, declared: Declared) -> Any:
        for step in self.steps:
            if step.event.machine == CATALOG and step.event.data["digest"] == declared.digest:
                return step.event.data["definition"]
        return self._source.recorded_definition(declared)

    def _seal(self, command: Command) -> tuple[Command, dict[str, Content]]:
        """Put commitments in the place of private content."""
        if not command.data:
            return command, {}
        before = self.instance(command.machine, command.id)
        if command.op == "start":
            program, trigger = self.program(command.machine, command.version), None
        elif before is not None:
            program, trigger = self.program(command.machine, before.version), command.trigger
        else:
            return command, {}
        if trigger not in program.private:
            return command, {}
        private, contents = program.private[trigger], {}
        for name, value in command.data.items():
            if name not in private and type(value) is not Content:
                continue
            path = join_path("data", [name])
            if name in private and isinstance(value, str):
                value = Content.of(value.encode(), path)
            if name not in private:
                problem = "bytes and files can be given only for a private field"
            elif not isinstance(value, Content):
                problem = "is private, so it takes text, bytes or a file opened in binary mode"
            elif value.blank and not private[name].blank:
                problem = "must not be blank"
            else:
                contents[name] = value
                continue
            raise refusal("bad_payload", command, before, program, f"{path}: {problem}", path=path)
        if not contents:
            return command, {}
        commitments = {n: {"commitment": c.commitment, "size": c.size} for n, c in contents.items()}
        return replace(command, data=command.data | commitments), contents


class ChainedDraft(Draft):
    """A draft whose steps are also encoded and linked, ready to be appended."""

    def __init__(self, source: Source, seq: int, at: str, last_hash: str) -> None:
        super().__init__(source, seq, at)
        self.records: list[bytes] = []
        self.leaves: list[bytes] = []
        self._first_prev = last_hash

    def run_request(self, request: Request) -> list[Instance] | Refused:
        step_count = len(self.steps)
        try:
            for machine, id, revision in request.reads:
                found = self.instance(machine, id)
                if (found.revision if found else 0) != revision:
                    problem = f"{name_of(machine, id)} changed after the batch read it"
                    raise Refused("conflict", f"{problem}; run it again", machine=machine, id=id)
            return [self.run(command) for command in request.commands]
        except Refused as refused:
            self.roll_back(step_count)
            del self.records[step_count:], self.leaves[step_count:]
            return refused

    def close(self) -> None:
        """Mark the last record as the end of the commit."""
        last = self.steps[-1].event
        last.more = False
        self.records[-1] = encode(last)
        self.leaves[-1] = leaf_hash(self.records[-1])

    def _admit(self, steps: list[Step]) -> None:
        for step in steps:
            event = step.event
            event.prev = self.leaves[-1].hex() if self.leaves else self._first_prev
            event.more = True
            record = encode(event)
            if len(record) > MAX_RECORD_BYTES:
                problem = f"its record would be {len(record):,} bytes, which is over 1 MiB"
                advice = "large text belongs in a private field"
                where = name_of(event.machine, event.id)
                raise over_limit("record size", f"{where}: {problem}; {advice}")
            if event.machine in DECLARATIONS:
                check_act(step)
            self.records.append(record)
            self.leaves.append(leaf_hash(record))
