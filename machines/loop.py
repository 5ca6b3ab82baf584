"""A loop: plan, execute, check, and plan again until the check passes or the rounds run out.

Each step is a job whose id follows from the loop's, such as `loop/ID/2/check`, and the loop moves
only once that job has ended. A pass needs an answer from the checker. The task, the plans and the
verdicts are private; their counts and outcomes are not.
"""

from typing import Any

from stateledger.engine import Machine

from ._fields import PROMPT, copied
from .job import ANSWERED, FAILED

MAX_STEPS = 100
OPEN = ["planning", "executing", "checking"]


def job_is(name: str, states: list[str]) -> dict[str, str]:
    job = f"get('job', 'loop/' + id + '/' + str(ctx.round) + '/' + {name})"
    return {"job_ended": f"{job} is not None and {job}.state in {states}"}


def rejections(source: str, name: str) -> list[dict[str, Any]]:
    step = {"trigger": "reject", "source": source, "data": {"verdict": "private"}}
    ended = job_is(name, ANSWERED + FAILED)
    return [
        step
        | {
            "dest": "planning",
            "require": ended | {"rounds_left": "ctx.round < ctx.max_rounds"},
            "set": {"round": "ctx.round + 1", "step": 0, "steps": 0},
        },
        step | {"dest": "failed", "require": ended},
    ]


_STEP = "'step-' + str(ctx.step)"
_LIMITS = {"max_rounds": {"type": "int", "min": 1}, "given_criteria": {"type": "int", "min": 0}}

MACHINE = Machine(
    name="loop",
    version=1,
    description=__doc__,
    states=[*OPEN, "passed", "failed", "aborted"],
    initial="planning",
    final=["passed", "failed", "aborted"],
    context=_LIMITS | dict.fromkeys(["task_seq", "round", "step", "steps"], "int"),
    create={
        "data": _LIMITS | {"task": PROMPT, "criteria": "private"},
        "set": copied(*_LIMITS) | {"task_seq": "seq", "round": 1, "step": 0, "steps": 0},
    },
    transitions=[
        {
            "trigger": "plan",
            "source": "planning",
            "dest": "executing",
            "data": {
                "plan": "private",
                "steps": {"type": "int", "min": 1, "max": MAX_STEPS},
                "given_criteria": "int",
            },
            "require": job_is("'plan'", ANSWERED)
            | {"criteria_kept": "data.given_criteria == ctx.given_criteria"},
            "set": copied("steps") | {"step": 1},
        },
        {
            "trigger": "execute",
            "source": "executing",
            "dest": "=",
            "require": job_is(_STEP, ANSWERED) | {"steps_left": "ctx.step < ctx.steps"},
            "set": {"step": "ctx.step + 1"},
        },
        {
            "trigger": "execute",
            "source": "executing",
            "dest": "checking",
            "require": job_is(_STEP, ANSWERED + FAILED),
        },
        {
            "trigger": "pass",
            "source": "checking",
            "dest": "passed",
            "data": {"verdict": "private"},
            "require": job_is("'check'", ANSWERED),
        },
        *rejections("planning", "'plan'"),
        *rejections("checking", "'check'"),
        {"trigger": "abort", "source": OPEN, "dest": "aborted"},
    ],
)
