"""A shared ledger beside `eventsourcing`, both on one throwaway PostgreSQL that syncs."""

import os
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, closing
from itertools import count
from pathlib import Path

from measure import Comparison, alternately
from rival import RivalAccounts
from workload import Accounts

from stateledger.engine import Ledger, verify
from stateledger.services.shared import join, publish

sys.path.append(str(Path(__file__).parent.parent / "tests"))
import postgres

RIVAL, OURS = "eventsourcing", "stateledger"
DSN_ENV = "BENCH_DSN"
# For each line that it reads, it makes that many deposits, in accounts that all writers share.
WRITER = """
import sys
from itertools import cycle
from workload import DEPOSIT
from stateledger.engine import Ledger
accounts = cycle(range(500))
with Ledger.open(sys.argv[1]) as ledger:
    for line in sys.stdin:
        for _ in range(int(line)):
            ledger.fire("account", f"account-{next(accounts)}", "deposit", DEPOSIT)
        print(flush=True)
"""


def run(scratch: Path) -> Iterator[Comparison]:
    # On disk, as /tmp may not be, and within reach of the server's user, as `scratch` may not be.
    with postgres.Server("/var/tmp", durable=True) as server:
        os.environ[DSN_ENV] = server.dsn()
        yield from beside_eventsourcing(scratch, server)
        yield from contending(scratch)


def beside_eventsourcing(scratch: Path, server: postgres.Server) -> Iterator[Comparison]:
    ours = shared_accounts(scratch / "ours")
    rival = RivalAccounts(on_postgres(server), 500)
    with ours.ledger, closing(rival.application):
        slow, fast = alternately(
            lambda: rival.commands(100), lambda: ours.commands(100), rounds=25, each=100
        )
        yield Comparison("one command a commit", (RIVAL, slow), (OURS, fast), least=1)

        slow, fast = alternately(
            lambda: rival.batch(100), lambda: ours.batch(100), rounds=300, each=100
        )
        yield Comparison("100 commands a commit", (RIVAL, slow), (OURS, fast), least=2)

        key, numbers, size = ours.ledger.key, count(), ours.ledger.verify().size

        def verify_ours() -> None:
            assert verify(scratch / "ours", trust=key).ok

        def join_anew() -> None:
            assert join(scratch / f"new-{next(numbers)}", dsn_env=DSN_ENV, trust=key).size == size

        verified, joined = alternately(verify_ours, join_anew, rounds=5, each=size)
        yield Comparison("a new replica", ("verifying", verified), ("joining", joined), least=0.3)


def contending(scratch: Path) -> Iterator[Comparison]:
    """Each writer is a process with a replica: alone, with three others, or on one of 4 shards."""
    hosts = [scratch / f"host-{number}" for number in range(4)]
    shards = [scratch / f"shard-{number}" for number in range(4)]
    for path in shards:
        shared_accounts(path).ledger.close()
    with shared_accounts(hosts[0]).ledger as first:
        for path in hosts[1:]:
            join(path, dsn_env=DSN_ENV, trust=first.key)
            shutil.copy(hosts[0] / "private" / "signing.key", path / "private")
    with ExitStack() as stack:
        writers = [stack.enter_context(_writer(path)) for path in hosts + shards]
        _deposit(writers, 10)
        one, four, sharded = alternately(
            lambda: _deposit(writers[-1:], 1200),
            lambda: _deposit(writers[:4], 300),
            lambda: _deposit(writers[4:], 300),
            rounds=5,
            each=1200,
        )
    yield Comparison("four writers on one ledger", ("one", one), ("four", four), least=0.8)
    yield Comparison("four writers on four ledgers", ("one", one), ("four", sharded))


def shared_accounts(path: Path) -> Accounts:
    accounts = Accounts(path, 500)
    accounts.ledger.close()
    publish(path, dsn_env=DSN_ENV)
    accounts.ledger = Ledger.open(path)
    return accounts


def on_postgres(server: postgres.Server) -> dict[str, str]:
    return {
        "PERSISTENCE_MODULE": "eventsourcing.postgres",
        "POSTGRES_DBNAME": "postgres",
        "POSTGRES_HOST": str(server.home),
        "POSTGRES_PORT": str(postgres.PORT),
        "POSTGRES_USER": "owner",
        "POSTGRES_PASSWORD": postgres.PASSWORD,
    }


def _writer(path: Path) -> subprocess.Popen[str]:
    command, pipe = [sys.executable, "-c", WRITER, str(path)], subprocess.PIPE
    return subprocess.Popen(command, cwd=Path(__file__).parent, stdin=pipe, stdout=pipe, text=True)


def _deposit(writers: list[subprocess.Popen[str]], each: int) -> None:
    for writer in writers:
        print(each, file=writer.stdin, flush=True)
    for writer in writers:
        assert writer.stdout and writer.stdout.readline(), "a writer died"
