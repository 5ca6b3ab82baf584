"""An observation: what was read back from where a task's work runs, with its evidence.

It never changes. One that cites a dispatch confirms that the dispatch arrived.
"""

from stateledger.engine import Machine

from ._fields import OBSERVATION, copied

CITED = "get('dispatch', data.dispatch_id)"

MACHINE = Machine(
    name="observation",
    version=1,
    description=__doc__,
    states=["recorded"],
    initial="recorded",
    final=["recorded"],
    context={"task_id": "text", "dispatch_id": "str | null", "recorded_seq": "int"},
    create={
        "only_from": ["task.observation-record"],
        "data": {"task_id": "text", **OBSERVATION},
        "require": {
            "cites_own_dispatch": "not has(data.dispatch_id) or not data.dispatch_id"
            f" or ({CITED} is not None and {CITED}.ctx.task_id == data.task_id)"
        },
        "set": copied("task_id", "dispatch_id") | {"recorded_seq": "seq"},
    },
)
