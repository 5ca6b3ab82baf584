"""Workers that race to catch up with the same schedules."""

from collections.abc import Iterable
from datetime import UTC, datetime
from random import Random

from stateledger.engine import Event, Worker

from ..scene import Recorded
from .base import Driver
from .notes import NOTE

_MOST = 4
_SINCE_YEAR = 2000


def check_years(name: str, steps: Iterable[Event]) -> None:
    """Each year starts in turn, unless `_MOST` later ones are due, as after a jump of the clock."""
    settled = _SINCE_YEAR
    for step in (each for each in steps if "moment" in each.data):
        year = datetime.fromtimestamp(step.data["moment"] // 10**6, UTC).year
        if step.trigger == "skip":
            is_right = settled < year <= int(step.at[:4]) - _MOST
        else:
            is_right = step.trigger == "start" and year == settled + 1
        assert is_right, f"{name} had a {step.trigger} of {year} after {settled}, at {step.at}"
        settled = year


class Schedules(Driver):
    most_steps = 3

    def step(self, random: Random, token: str) -> None:
        self._catch_up(f"yearly-{max(len(self._names()) - random.choice((0, 0, 1)), 0)}")

    def finish(self, random: Random, token: str) -> None:
        for name in (*self._names(), "yearly-last"):
            assert len(self._catch_up(name)) >= _MOST, f"{name} has not caught up"

    def _names(self) -> list[str]:
        if self.ledger.find("_machine", "schedule") is None:
            return []
        return [each.id for each in self.ledger.instances("schedule")]

    def _catch_up(self, name: str) -> list[str]:
        worker = Worker(self.ledger)
        worker.schedule(
            name,
            NOTE,
            cron="0 0 1 1 *",
            overlap="allow",
            missed="all",
            max_catch_up=_MOST,
            since=datetime(_SINCE_YEAR, 6, 1, tzinfo=UTC),
        )
        worker.run(until_idle=True)
        steps = list(self.ledger.history("schedule", name))
        check_years(name, steps)
        labels = [each.data["label"] for each in steps if each.trigger == "start"]
        for label in labels:
            self.ack(Recorded(NOTE, f"{name}/{label}", "create"))
        return labels
