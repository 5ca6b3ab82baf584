"""A conversation: jobs that follow one another with one provider, in one workspace.

One job writes to it at a time. Only a job's own steps claim and release it, in their commits, so
no claim can exist without its job.
"""

from stateledger.engine import Machine

from ._fields import copied

_PLACE = {"workspace": "text", "provider": "text"}

MACHINE = Machine(
    name="conversation",
    version=1,
    description=__doc__,
    states=["idle", "busy"],
    initial="idle",
    context=_PLACE | {"job": "str | null", "last_answered": "str | null"},
    create={"only_from": ["job.create"], "data": _PLACE, "set": copied(*_PLACE)},
    transitions=[
        {
            "trigger": "claim",
            "source": "*",
            "dest": "busy",
            "only_from": ["job.create"],
            "data": _PLACE,
            "require": {
                "same_workspace": "data.workspace == ctx.workspace",
                "same_provider": "data.provider == ctx.provider",
                "one_writer": "ctx.job is None",
            },
            "set": {"job": "cause.id"},
        },
        {
            "trigger": "release",
            "source": "busy",
            "dest": "idle",
            "only_from": ["job.deliver", "job.fail", "job.abandon"],
            "require": {"own_claim": "cause.id == ctx.job"},
            "set": {
                "job": "None",
                "last_answered": "ctx.job if cause.trigger == 'deliver' else ctx.last_answered",
            },
        },
    ],
)
