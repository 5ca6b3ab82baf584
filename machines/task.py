"""A task: work that was delegated under a mandate, and is accepted only on evidence.

Every command about a task is a trigger of this machine, and reaches the task's dispatches and
observations as a follow-up. So the task's revision counts its changes, and its context can hold
the rules that span them, such as the one dispatch that is unresolved.
"""

from typing import Any

from stateledger.engine import Machine

from ._fields import DISPATCH_KIND, EXECUTION, OBSERVATION, PROMPT, RECEIPTS, TEXTS, copied

WAITING = ["waiting_human", "waiting_external"]
ACTIVE = ["queued", "running", *WAITING, "ready"]
LIVE = [*ACTIVE, "failed"]
FINISHED = ["accepted", "stopped"]

MANDATE = {"allowed": TEXTS, "forbidden": TEXTS, "authorization_source": "text"}
NOTHING_UNRESOLVED = {"no_unresolved_dispatch": "ctx.unresolved_dispatch is None"}
THREAD_OF_RECEIPT = "{'host_id': data.receipt.host_id, 'thread_id': data.receipt.thread_id}"
BOUND = {"execution_bound": "ctx.execution is not None"}


def move(trigger: str, source: list[str], dest: str, **more: Any) -> dict[str, Any]:
    data = {"reason": "text"} | more.pop("data", {})
    return {"trigger": trigger, "source": source, "dest": dest, "data": data, **more}


def mark(state: str, require: dict[str, str], set: dict[str, str]) -> dict[str, Any]:
    return {
        "trigger": f"dispatch-{state}",
        "source": LIVE,
        "dest": "=",
        "data": {"dispatch_id": "text", "receipt": RECEIPTS[state]},
        "require": {"is_the_unresolved_dispatch": "data.dispatch_id == ctx.unresolved_dispatch"}
        | require,
        "set": set,
        "then": [
            {"fire": f"dispatch.{state}", "id": "data.dispatch_id", "data": copied("receipt")}
        ],
    }


def same_thread(fields: str) -> str:
    return " and ".join(
        f"{fields}.{key} == ctx.execution.{key}" for key in ("host_id", "thread_id")
    )


MACHINE = Machine(
    name="task",
    version=1,
    description=__doc__,
    states=[*LIVE, *FINISHED],
    initial="queued",
    context={
        "objective": "text",
        "owner_thread_id": "text",
        "owner_host_id": "text",
        "acceptance": TEXTS,
        "project_id": "str | null",
        "execution": EXECUTION,
        "mandate_version": {"type": "int", "default": 1},
        "unresolved_dispatch": "str | null",
        "last_observation_id": "str?",
        "cursor": "str | null?",
    },
    create={
        "data": {
            "objective": "text",
            "owner_thread_id": "text",
            "owner_host_id": "text",
            "acceptance": TEXTS,
            "project_id": "str | null?",
            "execution": EXECUTION | {"optional": True},
            **MANDATE,
        },
        "require": {"id_not_blank": "not blank(id)"},
        "set": copied(
            "objective", "owner_thread_id", "owner_host_id", "acceptance", "project_id", "execution"
        ),
    },
    transitions=[
        move("run", ["queued", *WAITING, "ready", "failed"], "running"),
        move("wait-for-human", ["queued", "running", "ready"], "waiting_human"),
        move("wait-for-external", ["queued", "running"], "waiting_external"),
        move("report", ["running"], "ready"),
        move("fail", ACTIVE, "failed"),
        move(
            "accept",
            ["ready"],
            "accepted",
            by="controller",
            data={"verified_by": "text", "verification_evidence": TEXTS},
            require=NOTHING_UNRESOLVED | {"observed": "has(ctx.last_observation_id)"},
        ),
        move(
            "stop",
            LIVE,
            "stopped",
            by="controller",
            data={"stop_authorization_source": "text", "execution_stop_evidence": "text"},
            require=NOTHING_UNRESOLVED,
        ),
        {
            "trigger": "mandate-revise",
            "source": LIVE,
            "dest": "=",
            "by": "controller",
            "data": MANDATE,
            "require": NOTHING_UNRESOLVED,
            "set": {"mandate_version": "ctx.mandate_version + 1"},
        },
        {
            "trigger": "dispatch-prepare",
            "source": ACTIVE,
            "dest": "=",
            "data": {
                "dispatch_id": "text",
                "kind": DISPATCH_KIND,
                "prompt": PROMPT,
                "authorization_source": "text",
            },
            "require": NOTHING_UNRESOLVED
            | {"kind_fits_binding": "(data.kind == 'create_thread') == (ctx.execution is None)"},
            "set": {"unresolved_dispatch": "data.dispatch_id"},
            "then": [
                {
                    "start": "dispatch",
                    "id": "data.dispatch_id",
                    "data": copied("kind", "prompt", "authorization_source")
                    | {
                        "task_id": "id",
                        "mandate_version": "ctx.mandate_version",
                        "target": "ctx.execution",
                    },
                }
            ],
        },
        mark(
            "sent",
            require={"same_thread": f"ctx.execution is None or ({same_thread('data.receipt')})"},
            set={"execution": THREAD_OF_RECEIPT},
        ),
        mark("uncertain", require={}, set={}),
        mark("observed", require=BOUND, set={"unresolved_dispatch": "None"}),
        mark("cancelled", require={}, set={"unresolved_dispatch": "None"}),
        {
            "trigger": "observation-record",
            "source": [*LIVE, *FINISHED],
            "dest": "=",
            "data": {"observation_id": "text", **OBSERVATION},
            "require": BOUND | {"same_thread": same_thread("data")},
            "set": {"last_observation_id": "data.observation_id", **copied("cursor")},
            "then": [
                {
                    "start": "observation",
                    "id": "data.observation_id",
                    "data": {"task_id": "id", **copied(*OBSERVATION)},
                }
            ],
        },
    ],
)
