"""A mandate: one version of what a task's worker may and may not do, and who said so.

It is never edited. A revision supersedes it and starts the next version.
"""

from stateledger.engine import Machine

from ._fields import MANDATE, copied

FIELDS = {"task_id": "text", "version": "int", **MANDATE}

MACHINE = Machine(
    name="mandate",
    version=1,
    description=__doc__,
    states=["current", "superseded"],
    initial="current",
    final=["superseded"],
    context=FIELDS,
    create={
        "only_from": ["task.create", "task.mandate-revise"],
        "data": FIELDS,
        "set": copied(*FIELDS),
    },
    transitions=[
        {
            "trigger": "supersede",
            "source": "current",
            "dest": "superseded",
            "only_from": ["task.mandate-revise"],
        }
    ],
)
