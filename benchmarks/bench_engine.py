"""Writing and verifying, beside `eventsourcing` on SQLite, and as a ledger grows."""

import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from measure import Comparison, alternately
from rival import RivalAccounts, on_sqlite
from workload import Accounts

from stateledger.engine import verify

RIVAL, OURS = "eventsourcing", "stateledger"
# Anonymous memory alone: the pages of the mapped file are the system's to take back.
HEAP = """
import sys
from stateledger.engine import verify
sizes = []
def sample(done, total):
    sizes.append(int(open("/proc/self/status").read().split("RssAnon:")[1].split()[0]) * 1024)
assert verify(sys.argv[1], progress=sample).ok
print(max(sizes))
"""


def run(scratch: Path) -> Iterator[Comparison]:
    yield from beside_eventsourcing(scratch)
    yield from as_it_grows(scratch)


def beside_eventsourcing(scratch: Path) -> Iterator[Comparison]:
    ours = Accounts(scratch / "ours", 500)
    rival = RivalAccounts(on_sqlite(scratch / "rival.db"), 500)

    # Histories grow from 1 event to 9, which is what the rival's get has to read.
    slow, fast = alternately(
        lambda: rival.commands(100), lambda: ours.commands(100), rounds=40, each=100
    )
    yield Comparison("one command a commit", (RIVAL, slow), (OURS, fast), least=1.25)

    slow, fast = alternately(
        lambda: rival.batch(100), lambda: ours.batch(100), rounds=455, each=100
    )
    yield Comparison("100 commands a commit", (RIVAL, slow), (OURS, fast), least=2)

    def verify_ours() -> None:
        assert verify(scratch / "ours", trust=key).ok

    key = ours.ledger.key
    slow, fast = alternately(rival.replay, verify_ours, rounds=5, each=50_000)
    yield Comparison("verifying an open ledger", (RIVAL, slow), (OURS, fast), least=3)

    # A file that is not open yet has its structure checked before it is mapped.
    ours.ledger.close()
    slow, fast = alternately(rival.replay, verify_ours, rounds=5, each=50_000)
    yield Comparison("verifying a file at rest", (RIVAL, slow), (OURS, fast), least=3)


def as_it_grows(scratch: Path) -> Iterator[Comparison]:
    small = Accounts(scratch / "small", 1000, events=10_000)
    large = Accounts(scratch / "large", 1000, events=1_000_000)
    at_large, at_small = alternately(
        lambda: large.commands(50), lambda: small.commands(50), rounds=40, each=50
    )
    yield Comparison("a command", ("1,000,000 events", at_large), ("10,000", at_small), most=1.5)

    show = [Path(sys.executable).with_name("stateledger"), "show", "account", "account-1"]
    show += ["--ledger", scratch / "large"]
    imports = [sys.executable, "-c", "import click, lmdb, msgspec"]
    shown, imported = alternately(lambda: _output(show), lambda: _output(imports), rounds=15)
    sides = ("show", shown / 1000), ("its imports", imported / 1000)
    yield Comparison("start-up", *sides, unit="ms", most=3)

    heaps = [
        int(_output([sys.executable, "-c", HEAP, scratch / name])) / 1e6
        for name in ("large", "small")
    ]
    sides = ("1,000,000 events", heaps[0]), ("10,000", heaps[1])
    yield Comparison("verification's heap, 1,000 instances", *sides, unit="MB", most=1.5)


def _output(command: list[str | Path] | list[str]) -> bytes:
    return subprocess.run(command, check=True, capture_output=True).stdout
