"""An instance page must cost the same however long the ledger, or the instance's own history."""

import asyncio
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from measure import Comparison, alternately
from workload import DEPOSIT, Accounts

from stateledger.interfaces.web.app import build_app
from stateledger.interfaces.web.served import Served

SIZES = (1_000_000, 10_000)
PAGES = 20


def run(scratch: Path) -> Iterator[Comparison]:
    sources = [Served(str(size), _filled(scratch / str(size), size)) for size in SIZES]
    app = build_app(sources, "token")
    with asyncio.Runner() as runner:

        def fetch(source: str, queries: list[str]) -> None:
            for query in queries:
                runner.run(_get(app, f"/token/{source}/instance", query))

        for work, id, is_past in (
            ("instance page", "usual", False),
            ("instance page, a tenth of all events its own", "busy", False),
            ("the same, at moments all through its history", "busy", True),
        ):
            sides = [partial(fetch, each.source, _queries(each, id, is_past)) for each in sources]
            times = alternately(*sides, rounds=15, each=PAGES)
            large, small = zip((f"{size:,} events" for size in SIZES), times, strict=True)
            yield Comparison(work, large, small, most=2)
    for served in sources:
        served.close()


def _filled(path: Path, size: int) -> Path:
    """`usual` has 100 events and `busy` a tenth of all, each spread through the ledger."""
    accounts = Accounts(path, 1000)
    with accounts.ledger as ledger:
        for id in ("usual", "busy"):
            ledger.start("account", id, {"owner": "ann"})
        for _ in range(100):
            with ledger.batch():
                ledger.fire("account", "usual", "deposit", DEPOSIT)
                for _ in range(size // 1000):
                    ledger.fire("account", "busy", "deposit", DEPOSIT)
                accounts.commands((size - 1000) // 100 - size // 1000 - 1)
    return path


def _queries(served: Served, id: str, is_past: bool) -> list[str]:
    query = f"machine=account&id={id}"
    if not is_past:
        return [query] * PAGES
    seqs = [event.seq for event in served.ledger().history("account", id)]
    return [f"{query}&at={seqs[page * len(seqs) // PAGES]}" for page in range(PAGES)]


async def _get(app, path: str, query: str) -> None:
    """The whole application, with no socket, whose fixed cost would flatter the ratio."""

    async def send(message: dict) -> None:
        if message.get("status", 200) != 200:
            raise RuntimeError(f"{path}?{query} answered {message['status']}")

    scope = {"type": "http", "method": "GET", "path": path, "query_string": query.encode()}
    await app(scope | {"headers": [(b"host", b"localhost")]}, None, send)
