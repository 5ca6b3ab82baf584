"""An interaction: one questionnaire put to a person, and its one outcome.

The record holds the hashes of two tokens, and neither token. One is in the answer URL, and the
other fetches the result over the API. The key holder takes `answer` once it has hashed the token
that it was shown, so no caller can. The only other way to an answer is the controller's.

An answer is refused from the moment of expiry, whether or not the timer has fired.
"""

from typing import Any

from stateledger.engine import Machine

from ._fields import copied
from .repository import IS_LIVE

MAX_EXPIRY_S = 604_800
OUTCOMES = ["answered", "expired", "cancelled"]

HASH = {"type": "str", "min": 64, "max": 64}
KEPT: dict[str, Any] = {
    "topic": {"type": "text", "max": 100},
    "created_via": {"enum": ["ledger", "api"]},
    "answer_token_hash": HASH,
    "result_token_hash": HASH,
}

LIVE = {"ledger_is_live": IS_LIVE}
NOT_EXPIRED = {"not_expired": "now < ctx.expires_at_us"}
FOR_TASK = "ctx.task_id is not None"


def tell_inquiry(trigger: str, **data: str) -> dict[str, Any]:
    fields = {"interaction_id": "id", **data}
    return {"fire": f"inquiry.{trigger}", "id": "ctx.task_id", "when": FOR_TASK, "data": fields}


def answer(
    trigger: str, by: str, via: str, data: dict[str, Any], require: dict[str, str]
) -> dict[str, Any]:
    return {
        "trigger": trigger,
        "source": "pending",
        "dest": "answered",
        "by": by,
        "data": {"answers": "private"} | data,
        "require": LIVE | NOT_EXPIRED | require,
        "set": {"outcome": "'answered'", "answered_via": f"'{via}'", "answered_seq": "seq"},
        "then": [tell_inquiry("answered")],
    }


MACHINE = Machine(
    name="interaction",
    version=1,
    description=__doc__,
    states=["pending", *OUTCOMES, "consumed"],
    initial="pending",
    final=["consumed"],
    context=KEPT
    | {
        "task_id": "str | null",
        "created_by": "str",
        "created_seq": "int",
        "expires_at_us": "int",
        "outcome": {"enum": OUTCOMES, "nullable": True},
        "answered_via": {"enum": ["url", "controller"], "nullable": True},
        "answered_seq": "int | null",
    },
    create={
        "data": KEPT
        | {
            "template": "private",
            "expires_in_s": {"type": "int", "min": 1, "max": MAX_EXPIRY_S},
            "task_id": "text?",
        },
        "require": LIVE,
        "set": copied(*KEPT, "task_id")
        | {
            "created_by": "actor",
            "created_seq": "seq",
            "expires_at_us": "now + data.expires_in_s * 1000000",
        },
        "then": [
            {
                "start": "inquiry",
                "version": 1,
                "id": "ctx.task_id",
                "when": f"{FOR_TASK} and get('inquiry', ctx.task_id) is None",
            },
            tell_inquiry("asked", expires_at_us="ctx.expires_at_us"),
        ],
    },
    transitions=[
        answer(
            "answer",
            by="system",
            via="url",
            data={"token_hash": HASH},
            require={"holds_the_url": "data.token_hash == ctx.answer_token_hash"},
        ),
        answer("answer-as-controller", by="controller", via="controller", data={}, require={}),
        {
            "trigger": "expire",
            "source": "pending",
            "dest": "expired",
            "due": "ctx.expires_at_us",
            "set": {"outcome": "'expired'"},
        },
        {
            "trigger": "cancel",
            "source": "pending",
            "dest": "cancelled",
            "require": NOT_EXPIRED,
            "set": {"outcome": "'cancelled'"},
            "then": [tell_inquiry("cancelled")],
        },
        {"trigger": "consume", "source": OUTCOMES, "dest": "consumed"},
    ],
)
