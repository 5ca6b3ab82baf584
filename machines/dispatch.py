"""A dispatch: one message to whoever does a task's work, recorded before it is sent.

Nothing leads back to `prepared`, so a dispatch is sent once at most. After a crash, `prepared`
may mean that it went out; only a receipt or an observation settles that.
"""

from typing import Any

from stateledger.engine import Machine

from ._fields import DISPATCH_KIND, EXECUTION, PROMPT, RECEIPTS, copied

FIELDS = {
    "task_id": "text",
    "mandate_version": "int",
    "kind": DISPATCH_KIND,
    "authorization_source": "text",
    "target": EXECUTION,
}
TASK = "get('task', ctx.task_id)"
CITED = "get('observation', data.receipt.observation_id)"


def mark(state: str, source: list[str], **require: str) -> dict[str, Any]:
    return {
        "trigger": state,
        "source": source,
        "dest": state,
        "only_from": [f"task.dispatch-{state}"],
        "data": {"receipt": RECEIPTS[state]},
        "require": {
            "own_task": "cause.id == ctx.task_id",
            "current_mandate": f"ctx.mandate_version == {TASK}.ctx.mandate_version",
            **require,
        },
        "set": copied("receipt"),
    }


MACHINE = Machine(
    name="dispatch",
    version=1,
    description=__doc__,
    states=["prepared", "sent", "uncertain", "observed", "cancelled"],
    initial="prepared",
    final=["observed", "cancelled"],
    context=FIELDS | {"prepared_seq": "int", "receipt": "json?"},
    create={
        "only_from": ["task.dispatch-prepare"],
        "data": FIELDS | {"prompt": PROMPT},
        "set": copied(*FIELDS) | {"prepared_seq": "seq"},
    },
    transitions=[
        mark("sent", ["prepared", "uncertain"]),
        mark("uncertain", ["prepared", "sent"]),
        mark(
            "observed",
            ["sent", "uncertain"],
            observation_exists=f"{CITED} is not None",
            observation_cites_it=f"{CITED}.ctx.dispatch_id == id",
        ),
        mark("cancelled", ["prepared", "uncertain"]),
    ],
)
