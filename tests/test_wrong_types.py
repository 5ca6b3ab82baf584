"""An argument of the wrong type is refused by name. Above all, "no" is never taken for yes."""

import pytest

from stateledger.engine import Machine
from stateledger.services import debugging
from stateledger.services.ask.addresses import base_url
from stateledger.services.backup import backup, restore
from stateledger.services.proofs import check_proof, prove_consistency
from support import REVIEW, REVIEW_FILE, refused

CALLS = [
    ("with_key", lambda ledger, out: backup(ledger, out, with_key="no")),
    ("content", lambda ledger, out: ledger.export(out, content="no")),
    ("erase_missing", lambda ledger, out: restore(out, out, key_file=None, erase_missing="no")),
    ("allow_loopback_http", lambda *_: base_url("http://localhost", allow_loopback_http="no")),
    (
        "host_is_gone",
        lambda ledger, _: ledger.resolve("k", happened=False, evidence="e", host_is_gone="no"),
    ),
    ("after", lambda ledger, _: ledger.instances("review", after=3)),
    ("proof", lambda ledger, _: check_proof(b"proof", trust=ledger.key)),
    (
        "since",
        lambda ledger, out: check_proof(prove_consistency(ledger, 1), trust=ledger.key, since=out),
    ),
    ("snapshot", lambda ledger, _: debugging.why(ledger, 0)),
    ("snapshot", lambda ledger, _: debugging.find(ledger, "review", "True")),
    ("snapshot", lambda ledger, _: debugging.history(ledger, "review", "pr")),
    ("snapshot", lambda ledger, _: debugging.replay(ledger, REVIEW)),
    ("snapshot", lambda ledger, _: debugging.seq_at(ledger, 0)),
    ("ledger", lambda ledger, out: debugging.fork(ledger.path, out)),
    ("ledger", lambda ledger, _: debugging.why_would(ledger.path, "review", "pr", "submit")),
]


@pytest.mark.parametrize(("name", "call"), CALLS, ids=[name for name, _ in CALLS])
def test_it_is_refused_by_name(ledger, tmp_path, name, call):
    with refused("bad_value", f"{name}: must be"):
        call(ledger, tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_a_path_is_no_declaration():
    with refused("bad_declaration", "Machine.load"):
        Machine(str(REVIEW_FILE))
