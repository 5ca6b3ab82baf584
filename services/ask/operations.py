"""What the key holder does itself: it hashes the token that it is shown."""

from typing import Any

from stateledger.engine import Ledger
from stateledger.eventstore.values import bad_value

from ..key_holder import Operation
from . import records


def _answer(ledger: Ledger, arguments: dict[str, Any]) -> None:
    id, token = arguments.get("id"), arguments.get("token")
    if type(id) is not str or type(token) is not str:
        raise bad_value("arguments", "need an id and a token, both strings")
    records.unlock(ledger, id, "answer", token)
    records.answer(ledger, id, arguments.get("submission"), token)


OPERATIONS: dict[str, Operation] = {"answer": _answer}
