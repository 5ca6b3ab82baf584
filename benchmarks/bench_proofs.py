"""A proof's cost must grow with the logarithm of the ledger's size."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from measure import Comparison, alternately
from workload import Accounts

from stateledger.engine import Ledger
from stateledger.services.proofs import prove, prove_consistency

SIZES = (1_000_000, 10_000)
PROOFS = 100


def run(scratch: Path) -> Iterator[Comparison]:
    ledgers = [Accounts(scratch / str(size), 1000, size).ledger for size in SIZES]
    yield _compare("proof of a record", prove, ledgers)
    yield _compare("consistency proof", prove_consistency, ledgers)
    for ledger in ledgers:
        for _ in range(3):
            ledger.rotate_key()
    yield _compare("proof of a record, after three rotations", prove, ledgers)
    for ledger in ledgers:
        ledger.close()


def _compare(work: str, make, ledgers: list[Ledger]) -> Comparison:
    def spread(ledger: Ledger, size: int) -> None:
        for place in range(1, size, size // PROOFS + 1):
            make(ledger, place)

    sides = [partial(spread, *each) for each in zip(ledgers, SIZES, strict=True)]
    large, small = alternately(*sides, rounds=31, each=PROOFS)
    return Comparison(work, ("1,000,000 events", large), ("10,000 events", small), most=2)
