"""Opening and explaining the past must not slow as a ledger grows, and a replay must be quick."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from measure import Comparison, alternately
from workload import ACCOUNT, DEPOSIT, Accounts

from stateledger.engine import Ledger, Machine
from stateledger.services.debugging import replay, why

SIZES = (1_000_000, 10_000)
SAMPLES = 200


def run(scratch: Path, sizes: tuple[int, int] = SIZES) -> Iterator[Comparison]:
    ledgers = [_ledger(scratch / str(size), size) for size in sizes]
    # The busy account has the last tenth of the events.
    for whose, part in (("any account", (0.2, 0.9)), ("one with a tenth of all events", (0.9, 1))):
        places = [_places(ledger, *part) for ledger in ledgers]
        for name, work in (("get(at=…)", _get), ("why", _why)):
            sides = [partial(work, *each) for each in zip(ledgers, places, strict=True)]
            times = alternately(*sides, rounds=15, each=SAMPLES)
            named = ((f"{size:,} events", time) for size, time in zip(sizes, times, strict=True))
            yield Comparison(f"{name}, {whose}", *named, most=2)
    yield _replay(ledgers[0], sizes[0])
    for ledger in ledgers:
        ledger.close()


def _ledger(path: Path, size: int) -> Ledger:
    """Accounts grow in number with the ledger, at about 900 events each."""
    ledger = Accounts(path, size // 1000, size - size // 10).ledger
    ledger.start("account", "busy", {"owner": "ann"})
    for left in range(size // 10 - 1, 0, -5000):
        with ledger.batch():
            for _ in range(min(left, 5000)):
                ledger.fire("account", "busy", "deposit", DEPOSIT)
    return ledger


def _places(ledger: Ledger, start: float, stop: float) -> list[tuple[str, int]]:
    with ledger.snapshot() as snapshot:
        first, length = snapshot.size * start, snapshot.size * (stop - start)
        seqs = (int(first + length * (n + 0.5) / SAMPLES) for n in range(SAMPLES))
        return [(snapshot.event(seq).id, seq) for seq in seqs]


def _get(ledger: Ledger, places: list[tuple[str, int]]) -> None:
    for id, seq in places:
        ledger.get("account", id, at=seq)


def _why(ledger: Ledger, places: list[tuple[str, int]]) -> None:
    for _, seq in places:
        with ledger.snapshot() as snapshot:
            why(snapshot, seq)


def _replay(ledger: Ledger, size: int) -> Comparison:
    """No instance diverges, so every command is decided again."""
    changed = Machine(
        name="account",
        version=2,
        states=ACCOUNT.states,
        initial="open",
        context={"owner": "str", "balance": {"type": "int", "default": 0}},
        create={"data": {"owner": "str"}, "set": {"owner": "data.owner"}},
        transitions=[
            {key: row[key] for key in ("trigger", "source", "dest", "data", "set") if key in row}
            | {"require": {g["name"]: g["rule"] for g in row.get("require", ())} | {"new": "True"}}
            for row in ACCOUNT.definition["transitions"]
        ],
    )

    def replayed() -> None:
        with ledger.snapshot() as snapshot:
            comparison = replay(snapshot, changed)
        assert comparison.commands == size - 2 and not comparison.divergences

    def verified() -> None:
        assert ledger.verify().ok

    first, second = alternately(replayed, verified, rounds=3, each=size)
    return Comparison("an event", ("replay --with", first), ("verify", second), most=2)
