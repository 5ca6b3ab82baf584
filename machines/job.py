"""A job: one prompt, handed to a provider at most once, and its answer.

`submit` is committed before the send, and sets `committed`: the prompt may have gone out. Only
`not_sent`, which records a proof, clears that, and never once the provider was seen at work.
A stall or a deadline decides nothing. `ready` takes the provider's proof that it has finished, or
two matching observations two seconds apart, and then a published answer.
"""

from typing import Any

from stateledger.engine import Machine

from ._fields import PROMPT, copied

MAX_PROMPT_BYTES = 32 << 20
QUIET_US = 2_000_000

STAGING = ["prepared", "uploading", "staging_input", "input_staged"]
UNCERTAIN = ["uncertain_upload", "uncertain_input", "uncertain_submission"]
BLOCKED = ["needs_login", "provider_unavailable"]
"""Before or after the send: `committed` tells which."""
ANSWERING = ["running", "stalled", "quiescent_unverified"]
ANSWERED = ["ready", "delivered", "completed"]
FAILED = ["provider_error", "abandoned"]

_UNPROVEN = ["submitting", "uncertain_submission"]
_WATCHED = [*ANSWERING, "deadline_exceeded", "finalizing", *BLOCKED]
_PUBLISHING = ["materializing", "delivery_blocked"]
_OPEN = [*STAGING, *UNCERTAIN, "submitting", *_WATCHED, *_PUBLISHING]

_SPAN_MS = {"type": "int", "min": 1, "max": 10**12}
_NOTE = {"type": "text", "max": 200}
_FLAG = {"type": "bool", "default": False}
_PLACE = {"workspace": "text", "provider": "text"}
_TERMS: dict[str, Any] = _PLACE | {"conversation": "text", "host": "text"}
_TERMS |= dict.fromkeys(["deadline_ms", "stall_ms", "keep_ms"], _SPAN_MS)
_ERROR = {"error": _NOTE}
_SIGNATURE = {"signature": _NOTE}
_ENDING = {"size": {"type": "int?", "min": 0}, "exit_status": "int?"}

_LIVE = {"live": "get('_ledger', 'self').state == 'live'"}
_UNSENT = {"unsent": "not ctx.committed"}
_SENT = {"sent": "ctx.committed"}
_SEEN = {"accepted": True, "error": "None"}
_RELEASE = {
    "fire": "conversation.release",
    "id": "ctx.conversation",
    "when": "get('conversation', ctx.conversation).ctx.job == id",
}


def step(trigger: str, source: str | list[str], dest: str, **more: Any) -> dict[str, Any]:
    return {"trigger": trigger, "source": source, "dest": dest, **more}


def setback(trigger: str, source: str | list[str], dest: str, **more: Any) -> dict[str, Any]:
    return step(trigger, source, dest, data=_ERROR, set=copied("error"), **more)


_BEFORE_THE_SEND = [
    step("upload", "prepared", "uploading", require=_LIVE),
    step("uploaded", ["uploading", "uncertain_upload"], "prepared", set={"uploaded": True}),
    step("not_uploaded", "uncertain_upload", "prepared", data={"proof": _NOTE}),
    step("stage", "prepared", "staging_input", require=_LIVE),
    step("staged", "staging_input", "input_staged"),
    setback("doubt", "uploading", "uncertain_upload"),
    setback("doubt", "staging_input", "uncertain_input"),
    step(
        "resume",
        ["uncertain_input", "input_staged", *BLOCKED],
        "prepared",
        require=_UNSENT,
        set={"error": "None"},
    ),
]

_THE_SEND = [
    step(
        "submit",
        "input_staged",
        "submitting",
        require=_LIVE | _UNSENT,
        set={
            "committed": True,
            "attempt": "ctx.attempt + 1",
            "deadline": "now + ctx.deadline_ms * 1000",
            "error": "None",
        },
    ),
    step(
        "not_sent",
        _UNPROVEN,
        "prepared",
        data={"attempt": "int", "proof": _NOTE},
        require={"this_attempt": "data.attempt == ctx.attempt", "unseen": "not ctx.accepted"},
        set={"committed": False, "deadline": "None", "error": "None"},
    ),
    setback("doubt", ["submitting", *_WATCHED], "uncertain_submission", require=_SENT),
]

_THE_ANSWER = [
    step(
        "progress",
        [*_UNPROVEN, *_WATCHED],
        "running",
        data=_SIGNATURE,
        require=_SENT,
        set=_SEEN | copied("signature") | {"observed_at": "now"},
    ),
    step(
        "stall",
        "running",
        "stalled",
        require={"no_progress": "now - ctx.observed_at >= ctx.stall_ms * 1000"},
    ),
    step("overrun", ANSWERING, "deadline_exceeded", require={"due": "now >= ctx.deadline"}),
    *(
        step(
            "extend",
            source,
            dest,
            data={"deadline_ms": _SPAN_MS},
            set=copied("deadline_ms")
            | {"deadline": "now + data.deadline_ms * 1000 if ctx.committed else None"},
        )
        for source, dest in (
            (["deadline_exceeded"], "running"),
            ([*STAGING, *UNCERTAIN, "submitting", *ANSWERING, *BLOCKED], "="),
        )
    ),
    step(
        "regenerate",
        [*ANSWERING, "deadline_exceeded"],
        "running",
        data=_ERROR,
        require=_LIVE | {"able": "ctx.can_regenerate", "once": "not ctx.regenerated"},
        set={"regenerated": True, "observed_at": "now"},
    ),
    step(
        "quiet",
        [*ANSWERING, "deadline_exceeded"],
        "quiescent_unverified",
        data=_SIGNATURE,
        set=copied("signature") | {"observed_at": "now"},
    ),
    step(
        "settle",
        "quiescent_unverified",
        "finalizing",
        data=_SIGNATURE,
        require={
            "matches": "data.signature == ctx.signature",
            "two_seconds_apart": f"now - ctx.observed_at >= {QUIET_US}",
        },
    ),
    step(
        "finish",
        [*_UNPROVEN, *ANSWERING, "deadline_exceeded", *BLOCKED],
        "finalizing",
        data=_SIGNATURE | {"proof": _NOTE},
        require=_SENT,
        set=_SEEN | copied("signature", "proof"),
    ),
    step(
        "materialize",
        ["finalizing", "delivery_blocked"],
        "materializing",
        data=_SIGNATURE,
        require={"unchanged": "data.signature == ctx.signature"},
    ),
    setback("block", "materializing", "delivery_blocked"),
    step(
        "publish",
        "materializing",
        "ready",
        data=_ENDING | {"answer": "private"},
        set=copied(*_ENDING) | {"answer_seq": "seq", "error": "None"},
    ),
    step("deliver", "ready", "delivered", then=[_RELEASE]),
    step("ack", "delivered", "completed"),
]

_SETBACKS = [
    *(setback(state, [*STAGING, *_WATCHED], state) for state in BLOCKED),
    step(
        "fail",
        _OPEN,
        "provider_error",
        data=_ERROR | _ENDING | {"answer": "private?"},
        set=copied("error", *_ENDING) | {"answer_seq": "seq if has(data.answer) else None"},
        then=[_RELEASE],
    ),
    step("abandon", [*_OPEN, "ready", "provider_error"], "abandoned", then=[_RELEASE]),
]

_CONVERSATION = "get('conversation', data.conversation)"

MACHINE = Machine(
    name="job",
    version=1,
    description=__doc__,
    states=[*_OPEN, *ANSWERED, *FAILED],
    initial="prepared",
    final=["completed", "abandoned"],
    context=_TERMS
    | dict.fromkeys(["can_regenerate", "regenerated", "uploaded", "committed", "accepted"], _FLAG)
    | dict.fromkeys(["previous", "signature", "proof", "error"], "str | null")
    | dict.fromkeys(["deadline", "observed_at", "answer_seq", "size", "exit_status"], "int | null")
    | {"prompt_seq": "int", "attempt": {"type": "int", "default": 0}},
    create={
        "data": _TERMS
        | {
            "can_regenerate": "bool",
            "prompt": PROMPT | {"max": MAX_PROMPT_BYTES},
            "settings": "private",
        },
        "require": _LIVE,
        "set": copied(*_TERMS, "can_regenerate")
        | {
            "prompt_seq": "seq",
            "previous": f"None if {_CONVERSATION} is None else {_CONVERSATION}.ctx.last_answered",
        },
        "then": [
            {
                "start": "conversation",
                "id": "ctx.conversation",
                "when": f"{_CONVERSATION} is None",
                "data": copied(*_PLACE),
            },
            {"fire": "conversation.claim", "id": "ctx.conversation", "data": copied(*_PLACE)},
        ],
    },
    transitions=[*_BEFORE_THE_SEND, *_THE_SEND, *_THE_ANSWER, *_SETBACKS],
)
