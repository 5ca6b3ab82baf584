"""A monitor: what is known of the scheduled check on a task, whose id it shares.

It records what a scheduler said, and starts or stops nothing itself. The command that starts a
monitor also gives it a status, so `new` is never seen.
"""

from stateledger.engine import Machine

from ._fields import MONITORING, TEXTS, copied

MACHINE = Machine(
    name="monitor",
    version=1,
    description=__doc__,
    states=["new", *MONITORING],
    initial="new",
    context={
        "automation_id": "json?",
        "reason": "text?",
        "evidence": TEXTS | {"optional": True},
        "recorded_us": "int?",
    },
    create={"only_from": [f"task.monitor-{status}" for status in MONITORING]},
    transitions=[
        {
            "trigger": status,
            "source": "*",
            "dest": status,
            "only_from": [f"task.monitor-{status}"],
            "data": fields,
            "set": copied("reason", "evidence")
            | {
                "automation_id": "data.automation_id if has(data.automation_id) else None",
                "recorded_us": "now",
            },
        }
        for status, fields in MONITORING.items()
    ],
)
