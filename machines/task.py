"""A task: work that was delegated under a mandate, and is accepted only on evidence.

Every command about a task is one trigger of this machine, and reaches the task's mandates,
dispatches, observations, incidents and monitor as follow-ups, which is the only way to them.
So the task's revision counts its changes, and its guards can span them all.

Every trigger takes `extra`: a JSON object of whatever else the caller sent. It is private, as
nobody has said what it holds.
"""

from typing import Any

from stateledger.engine import Machine

from ._fields import (
    DISPATCH_KIND,
    EXECUTION,
    INCIDENT,
    MANDATE,
    MONITORING,
    OBSERVATION,
    PROMPT,
    RECEIPTS,
    RESOLUTIONS,
    TEXTS,
    VERIFICATION,
    copied,
)

WAITING = ["waiting_human", "waiting_external"]
ACTIVE = ["queued", "running", *WAITING, "ready"]
LIVE = [*ACTIVE, "failed"]
FINISHED = ["accepted", "stopped"]

EXTRA = {"extra": "private?"}
BRIEF = {
    "objective": "text",
    "owner_thread_id": "text",
    "owner_host_id": "text",
    "acceptance": TEXTS,
}

# For a mandate or an incident. `seq` makes it unique, and 48 characters take 192 bytes at most.
NEW_ID = "id[:48] + '@' + str(seq)"
LAST_INCIDENT = "get('incident', ctx.incident)"
MONITOR = "get('monitor', id)"
THREAD_OF_RECEIPT = "{'host_id': data.receipt.host_id, 'thread_id': data.receipt.thread_id}"

BOUND = {"execution_bound": "ctx.execution is not None"}
NOTHING_UNRESOLVED = {"no_unresolved_dispatch": "ctx.unresolved_dispatch is None"}
NO_OPEN_INCIDENT = {"no_open_incident": f"ctx.incident is None or {LAST_INCIDENT}.state != 'open'"}
THE_OPEN_INCIDENT = {
    "is_the_open_incident": f"ctx.incident is not None and {LAST_INCIDENT}.state == 'open'"
    f" and data.incident_id == {LAST_INCIDENT}.ctx.incident_id"
}


def start(machine: str, id: str, data: dict[str, str], **more: str) -> dict[str, Any]:
    return {"start": machine, "version": 1, "id": id, "data": data, **more}


def fire(target: str, id: str, data: dict[str, str], **more: str) -> dict[str, Any]:
    return {"fire": target, "id": id, "data": data, **more}


def step(trigger: str, source: list[str], data: dict[str, Any], **more: Any) -> dict[str, Any]:
    return {"trigger": trigger, "source": source, "dest": "=", "data": data | EXTRA, **more}


def move(trigger: str, source: list[str], dest: str, **more: Any) -> dict[str, Any]:
    return step(trigger, source, {"reason": "text"} | more.pop("data", {}), dest=dest, **more)


def mark(state: str, require: dict[str, str], set: dict[str, str]) -> dict[str, Any]:
    return step(
        f"dispatch-{state}",
        LIVE,
        {"dispatch_id": "text", "receipt": RECEIPTS[state]},
        require={"is_the_unresolved_dispatch": "data.dispatch_id == ctx.unresolved_dispatch"}
        | require,
        set=set,
        then=[fire(f"dispatch.{state}", "data.dispatch_id", copied("receipt"))],
    )


def resolve(resolution: str) -> dict[str, Any]:
    return step(
        f"incident-{resolution}",
        LIVE,
        {"incident_id": "text", **RESOLUTIONS[resolution]},
        require=THE_OPEN_INCIDENT | NOTHING_UNRESOLVED,
        then=[fire(f"incident.{resolution}", "ctx.incident", copied(*RESOLUTIONS[resolution]))],
    )


def monitor(status: str, source: list[str], require: dict[str, str]) -> dict[str, Any]:
    return step(
        f"monitor-{status}",
        source,
        MONITORING[status],
        require=require,
        then=[
            start("monitor", "id", {}, when=f"{MONITOR} is None"),
            fire(f"monitor.{status}", "id", copied(*MONITORING[status])),
        ],
    )


def same_thread(fields: str) -> str:
    return " and ".join(
        f"{fields}.{key} == ctx.execution.{key}" for key in ("host_id", "thread_id")
    )


START_MANDATE = start(
    "mandate", "ctx.mandate", {"task_id": "id", "version": "ctx.mandate_version"} | copied(*MANDATE)
)

MACHINE = Machine(
    name="task",
    version=1,
    description=__doc__,
    states=[*LIVE, *FINISHED, "deleted"],
    initial="queued",
    final=["deleted"],
    context=BRIEF
    | {
        "project_id": {"type": "json", "default": None},
        "execution": EXECUTION,
        "mandate_version": {"type": "int", "default": 1},
        "mandate": "str",
        "superseded_mandate": "str?",
        "unresolved_dispatch": "str | null",
        "last_observation_id": "str?",
        "cursor": "str | null?",
        "incident": "str | null",
        "archive_id": "str?",
        "extra_seq": "int | null",
    },
    create={
        "data": BRIEF
        | {"project_id": "json?", "execution": EXECUTION | {"optional": True}}
        | MANDATE
        | EXTRA,
        "require": {"id_not_blank": "not blank(id)"},
        "set": copied(*BRIEF, "project_id", "execution")
        | {"mandate": NEW_ID, "extra_seq": "seq if has(data.extra) else None"},
        "then": [START_MANDATE],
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
            data=VERIFICATION,
            require=NOTHING_UNRESOLVED
            | NO_OPEN_INCIDENT
            | {"observed": "has(ctx.last_observation_id)"},
        ),
        move(
            "stop",
            LIVE,
            "stopped",
            by="controller",
            data={"stop_authorization_source": "text", "execution_stop_evidence": "text"},
            require=NOTHING_UNRESOLVED,
        ),
        step(
            "mandate-revise",
            LIVE,
            MANDATE,
            by="controller",
            require=NOTHING_UNRESOLVED,
            set={
                "mandate_version": "ctx.mandate_version + 1",
                "mandate": NEW_ID,
                "superseded_mandate": "ctx.mandate",
            },
            then=[fire("mandate.supersede", "ctx.superseded_mandate", {}), START_MANDATE],
        ),
        step(
            "dispatch-prepare",
            ACTIVE,
            {
                "dispatch_id": "text",
                "kind": DISPATCH_KIND,
                "prompt": PROMPT,
                "authorization_source": "text",
            },
            require=NOTHING_UNRESOLVED
            | {"kind_fits_binding": "(data.kind == 'create_thread') == (ctx.execution is None)"},
            set={"unresolved_dispatch": "data.dispatch_id"},
            then=[
                start(
                    "dispatch",
                    "data.dispatch_id",
                    copied("kind", "prompt", "authorization_source")
                    | {
                        "task_id": "id",
                        "mandate_version": "ctx.mandate_version",
                        "target": "ctx.execution",
                    },
                )
            ],
        ),
        mark(
            "sent",
            require={"same_thread": f"ctx.execution is None or ({same_thread('data.receipt')})"},
            set={"execution": THREAD_OF_RECEIPT},
        ),
        mark("uncertain", require={}, set={}),
        mark("observed", require=BOUND, set={"unresolved_dispatch": "None"}),
        mark("cancelled", require={}, set={"unresolved_dispatch": "None"}),
        step(
            "observation-record",
            [*LIVE, *FINISHED],
            {"observation_id": "text", **OBSERVATION},
            require=BOUND | {"same_thread": same_thread("data")},
            set={"last_observation_id": "data.observation_id", **copied("cursor")},
            then=[
                start(
                    "observation", "data.observation_id", {"task_id": "id", **copied(*OBSERVATION)}
                )
            ],
        ),
        step(
            "incident-record",
            LIVE,
            INCIDENT,
            require=NO_OPEN_INCIDENT
            | {
                "new_incident_id": "ctx.incident is None"
                f" or data.incident_id != {LAST_INCIDENT}.ctx.incident_id"
            },
            set={"incident": NEW_ID},
            then=[start("incident", "ctx.incident", {"task_id": "id", **copied(*INCIDENT)})],
        ),
        step(
            "correction-link",
            LIVE,
            # The incident checks the last two, and only if another correction is being replaced.
            {
                "incident_id": "text",
                "dispatch_id": "text",
                "replacement_reason": "json?",
                "replacement_evidence": "json?",
            },
            require=THE_OPEN_INCIDENT,
            then=[
                fire(
                    "incident.replace",
                    "ctx.incident",
                    copied("dispatch_id", "replacement_reason", "replacement_evidence"),
                    when=f"{LAST_INCIDENT}.ctx.correction_dispatch_id"
                    " not in [None, data.dispatch_id]",
                ),
                fire("incident.link", "ctx.incident", copied("dispatch_id")),
            ],
        ),
        *map(resolve, RESOLUTIONS),
        monitor("watching", LIVE, require=BOUND | NO_OPEN_INCIDENT),
        monitor("waiting_decision", LIVE, require={}),
        monitor("stopped", [*LIVE, *FINISHED], require={}),
        # A finished task has no unresolved dispatch: finishing needs none, and none can follow.
        move(
            "delete",
            FINISHED,
            "deleted",
            by="controller",
            data={
                "authorization_source": "text",
                "execution_stop_evidence": "json?",
                "archive_id": "text",
            },
            require=NO_OPEN_INCIDENT
            | {
                "monitor_stopped": f"{MONITOR} is None or {MONITOR}.state == 'stopped'",
                "execution_stop_evidence": "ctx.execution is None"
                " or (has(data.execution_stop_evidence) and data.execution_stop_evidence"
                " and not blank(data.execution_stop_evidence))",
            },
            set=copied("archive_id"),
            then=[
                start(
                    "archive",
                    "data.archive_id",
                    {"task_id": "id", "deleted_revision": "revision - 1", "deleted_seq": "seq"},
                )
            ],
        ),
    ],
)
