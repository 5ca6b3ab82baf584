"""A batch: commands tried against the ledger now, and submitted together later."""

from typing import Any

from stateledger.eventstore.records import format_time

from .catalog import Declared
from .draft import Draft
from .instance import Instance, detached
from .port import Backend, Command, Request
from .retries import FirstAnswer, first_answer


class Batch:
    """Each read takes a snapshot of its own, so nothing is held while the caller's code runs."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._reads: list[tuple[str, str, int]] = []
        self.commands: list[Command] = []
        self.is_open = True
        with backend.snapshot() as snapshot:
            size = snapshot.size
        self._draft = Draft(self, size, format_time(backend.now()))

    def run(self, command: Command) -> Instance:
        answer = self._draft.run(command)
        self.commands.append(command)
        return detached(answer)

    def find(self, machine: str, id: str) -> Instance | None:
        found = self._draft.instance(machine, id)
        return found and detached(found)

    def mark(self) -> tuple[int, int]:
        return len(self.commands), len(self._draft.steps)

    def roll_back(self, mark: tuple[int, int]) -> list[Command]:
        """Returns the commands that were dropped."""
        dropped, self.commands = self.commands[mark[0] :], self.commands[: mark[0]]
        self._draft.roll_back(mark[1])
        return dropped

    def request(self) -> Request:
        return Request(self.commands, self._reads)

    def instance(self, machine: str, id: str) -> Instance | None:
        with self._backend.snapshot() as snapshot:
            found = snapshot.find(machine, id)
        self._reads.append((machine, id, found.revision if found else 0))
        return found

    def recorded_definition(self, declared: Declared) -> Any:
        with self._backend.snapshot() as snapshot:
            return snapshot._recorded_definition(declared)

    def first_answer(self, key: str) -> FirstAnswer | None:
        with self._backend.snapshot() as snapshot:
            return first_answer(snapshot, key)
