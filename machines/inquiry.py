"""An inquiry: the questionnaires that one task waits for. It has its task's id.

Asking makes the task wait for a human, and the answer that leaves none open makes it run again.
An expiry or a cancellation leaves the task waiting, as nobody has decided anything.
"""

from typing import Any

from stateledger.engine import Machine

OPEN = {"fields": {"interaction_id": "str", "expires_at_us": "int"}}
# By the time, not by the timer, which may not have fired.
OTHERS_OPEN = (
    "[each for each in ctx.open"
    " if each.interaction_id != data.interaction_id and now < each.expires_at_us]"
)
TASK_WAITS = "get('task', id).state == 'waiting_human'"


def step(trigger: str, causes: list[str], **more: Any) -> dict[str, Any]:
    return {
        "trigger": trigger,
        "source": "open",
        "dest": "=",
        "only_from": [f"interaction.{cause}" for cause in causes],
        "data": {"interaction_id": "str"},
        "set": {"open": OTHERS_OPEN},
    } | more


def move_task(trigger: str, when: str, happened: str) -> dict[str, Any]:
    reason = f"'questionnaire ' + data.interaction_id + ' was {happened}'"
    return {"fire": f"task.{trigger}", "id": "id", "when": when, "data": {"reason": reason}}


MACHINE = Machine(
    name="inquiry",
    version=1,
    description=__doc__,
    states=["open"],
    initial="open",
    context={"open": {"type": "list", "items": OPEN, "default": []}},
    create={
        "only_from": ["interaction.create"],
        "require": {"task_exists": "get('task', id) is not None"},
    },
    transitions=[
        step(
            "asked",
            ["create"],
            data=OPEN["fields"],
            set={
                "open": f"{OTHERS_OPEN} + [{{'interaction_id': data.interaction_id,"
                " 'expires_at_us': data.expires_at_us}]"
            },
            then=[move_task("wait-for-human", f"not {TASK_WAITS}", "asked")],
        ),
        step(
            "answered",
            ["answer", "answer-as-controller"],
            then=[move_task("run", f"len(ctx.open) == 0 and {TASK_WAITS}", "answered")],
        ),
        step("cancelled", ["cancel"]),
    ],
)
