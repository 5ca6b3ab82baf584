import os

import pytest

from stateledger.engine import Ledger, Machine
from stateledger.engine.system import CATALOG


@pytest.fixture(autouse=True)
def _own_vault(tmp_path, monkeypatch):
    (tmp_path / "vault.key").write_bytes(os.urandom(32))
    monkeypatch.setenv("STATELEDGER_VAULT_KEY_FILE", str(tmp_path / "vault.key"))
    monkeypatch.setenv("STATELEDGER_VAULT_DIR", str(tmp_path / "vault"))


class Office:
    """A ledger with one `case`, whose one working state has the `do` under test."""

    def __init__(self, ledger):
        self.ledger = ledger

    def start(self, do, secret="", **working):
        fields = ", ".join(f"'{name}': data.{name}" for name in do.get("result", ()))
        keep = {"set": {"got": f"{{{fields}}}"}}
        machine = Machine(
            name="case",
            context={"got": {"type": "json", "default": None}},
            create={"data": {"secret": "private"}},
            states={
                "open": {"on": {"hold": "held"}},
                "open.working": {
                    "do": {"idempotent": True} | do,
                    "done": {"dest": "done"} | keep,
                    "failed": {"dest": "failed", "set": {"got": "data.reason"}},
                    **working,
                },
                "open.last": {"history": "deep"},
                **({"open.unsure": {}} if "uncertain" in working else {}),
                "held": {"on": {"resume": "open.last"}},
                "done": {"final": True},
                "failed": {"final": True},
            },
        )
        self.ledger.declare(machine)
        self.ledger.start("case", "1", {"secret": secret})

    @property
    def case(self):
        return self.ledger.get("case", "1")

    @property
    def action(self):
        (action,) = self.ledger.instances("action")
        return action

    def ended(self):
        case = self.ledger.wait("case", "1", ["done", "failed"], timeout_s=100)
        return case.state, case.context["got"]

    def public_record(self):
        names = ("case", "action", "job", "interaction")
        declared = [name for name in names if self.ledger.find(CATALOG, name)]
        instances = [each for name in declared for each in self.ledger.instances(name)]
        return repr([(each, self.ledger.history(each.machine, each.id)) for each in instances])


@pytest.fixture
def office(tmp_path):
    with Ledger.create(tmp_path / "ledger") as ledger:
        yield Office(ledger)
        assert ledger.verify().ok
