"""A view: the paths of the trusted tree that one workspace may read and write.

The controller asks for it, and the key holder opens it once the paths have passed the path policy.
Its grant never changes. `applied` lists its changesets that became trusted, oldest first.
"""

from stateledger.engine import Machine

from ._fields import copied
from .repository import OBJECT_ID, THE_REPOSITORY

GRANT = {"workspace": "text", "read": "list[str]", "write": "list[str]"}

MACHINE = Machine(
    name="view",
    version=1,
    description=__doc__,
    states=["requested", "active", "revoked"],
    initial="requested",
    context=GRANT
    | {"created_seq": "int", "base": "str | null", "applied": {"type": "list[str]", "default": []}},
    create={
        "by": "controller",
        "data": GRANT,
        "require": {
            "is_tracked": f"{THE_REPOSITORY} is not None",
            "grants_a_path": "len(data.read) + len(data.write) > 0",
        },
        "set": copied(*GRANT) | {"created_seq": "seq"},
    },
    transitions=[
        {
            "trigger": "open",
            "source": "requested",
            "dest": "active",
            "by": "system",
            "data": {"base": OBJECT_ID},
            "require": {"base_is_trusted": f"data.base == {THE_REPOSITORY}.ctx.head"},
            "set": copied("base"),
        },
        {
            "trigger": "revoke",
            "source": ["requested", "active"],
            "dest": "revoked",
            "by": "controller",
        },
        {
            "trigger": "note-applied",
            "description": "An apply that began before the view was revoked still ends.",
            "source": ["active", "revoked"],
            "dest": "=",
            "by": "system",
            "only_from": ["changeset.finish"],
            "set": {"applied": "ctx.applied + [cause.id]"},
        },
    ],
)
