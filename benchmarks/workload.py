"""The work that the benchmarks share: accounts that take guarded deposits."""

from collections.abc import Iterator
from itertools import count
from pathlib import Path

from stateledger.engine import Ledger, Machine

ACCOUNT = Machine(
    name="account",
    states=["open", "frozen"],
    initial="open",
    context={"owner": "str", "balance": {"type": "int", "default": 0}},
    create={"data": {"owner": "str"}, "set": {"owner": "data.owner"}},
    transitions=[
        {
            "trigger": "deposit",
            "source": "open",
            "dest": "=",
            "data": {"amount": "int", "note": "str"},
            "require": {"positive": "data.amount > 0", "room": "ctx.balance + data.amount < 10e9"},
            "set": {"balance": "ctx.balance + data.amount"},
        },
        {"trigger": "freeze", "source": "open", "dest": "frozen"},
        {"trigger": "thaw", "source": "frozen", "dest": "open"},
    ],
)
DEPOSIT = {"amount": 5, "note": "a line of text, as most commands carry"}


def schedule(accounts: int) -> Iterator[tuple[int, str]]:
    """Accounts in turn, without end. Each gets two deposits, a freeze and a thaw, over and over."""
    for step in count():
        yield step % accounts, ("deposit", "deposit", "freeze", "thaw")[step // accounts % 4]


class Accounts:
    def __init__(self, path: Path, accounts: int, events: int = 0) -> None:
        """A new ledger with so many accounts, and `events` records in all if that is more."""
        self.ledger = Ledger.create(path)
        self.ledger.declare(ACCOUNT)
        self._schedule = schedule(accounts)
        with self.ledger.batch():
            for number in range(accounts):
                self.ledger.start("account", f"account-{number}", {"owner": "ann"})
        for size in range(accounts + 2, events, 5000):
            self.batch(min(5000, events - size))

    def command(self) -> None:
        number, trigger = next(self._schedule)
        data = DEPOSIT if trigger == "deposit" else None
        self.ledger.fire("account", f"account-{number}", trigger, data)

    def commands(self, size: int) -> None:
        for _ in range(size):
            self.command()

    def batch(self, size: int) -> None:
        with self.ledger.batch():
            self.commands(size)
