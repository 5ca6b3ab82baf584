"""The same accounts in the `eventsourcing` package, with its default durability."""

from collections.abc import Mapping
from pathlib import Path

from eventsourcing.application import Application
from eventsourcing.domain import Aggregate, event
from workload import DEPOSIT, schedule


class Account(Aggregate):
    def __init__(self, owner: str) -> None:
        self.owner = owner
        self.balance = 0
        self.state = "open"

    @event("Deposited")
    def deposit(self, amount: int, note: str) -> None:
        assert self.state == "open" and amount > 0 and self.balance + amount < 10e9
        self.balance += amount

    @event("Frozen")
    def freeze(self) -> None:
        assert self.state == "open"
        self.state = "frozen"

    @event("Thawed")
    def thaw(self) -> None:
        assert self.state == "frozen"
        self.state = "open"


def on_sqlite(path: Path) -> dict[str, str]:
    return {"PERSISTENCE_MODULE": "eventsourcing.sqlite", "SQLITE_DBNAME": str(path)}


class RivalAccounts:
    def __init__(self, settings: Mapping[str, str], accounts: int) -> None:
        self.application = Application(env=dict(settings))
        self._held = [Account("ann") for _ in range(accounts)]
        self._schedule = schedule(accounts)
        self.application.save(*self._held)

    def commands(self, size: int) -> None:
        """Get, change and save, one at a time."""
        for _ in range(size):
            number, trigger = next(self._schedule)
            self._held[number] = account = self.application.repository.get(self._held[number].id)
            _change(account, trigger)
            self.application.save(account)

    def batch(self, size: int) -> None:
        """One save of aggregates that are already in memory: its best case, with no get."""
        changed = {}
        for _ in range(size):
            number, trigger = next(self._schedule)
            changed[number] = self._held[number]
            _change(changed[number], trigger)
        self.application.save(*changed.values())

    def replay(self) -> None:
        for account in self._held:
            self.application.repository.get(account.id)


def _change(account: Account, trigger: str) -> None:
    getattr(account, trigger)(**DEPOSIT if trigger == "deposit" else {})
