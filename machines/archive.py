"""An archive: the receipt for a task's deletion, under the id by which the task can be read.

It holds no copy. The task's last state is still in the log, just before `deleted_seq`.
"""

from stateledger.engine import Machine

from ._fields import copied

FIELDS = {"task_id": "text", "deleted_revision": "int", "deleted_seq": "int"}

MACHINE = Machine(
    name="archive",
    version=1,
    description=__doc__,
    states=["kept"],
    initial="kept",
    final=["kept"],
    context=FIELDS,
    create={"only_from": ["task.delete"], "data": FIELDS, "set": copied(*FIELDS)},
)
