import signal

import pytest

from stateledger.engine import Ledger
from support import COUNTER, REVIEW

# A shell's background job ignores Ctrl-C, and so would the processes that tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True)
def _no_ambient_ledger(monkeypatch):
    monkeypatch.delenv("STATELEDGER", raising=False)


@pytest.fixture
def empty(tmp_path):
    """A new ledger that holds its genesis and nothing else."""
    with Ledger.create(tmp_path / "ledger") as ledger:
        yield ledger


@pytest.fixture
def ledger(empty):
    """A ledger that declares `review` and `counter`, as records 1 and 2."""
    with empty.batch():
        empty.declare(REVIEW)
        empty.declare(COUNTER)
    return empty
