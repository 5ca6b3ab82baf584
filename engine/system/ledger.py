"""The ledger itself: its genesis, its key, its erasures, its restores and its forks."""

from typing import Any

_CONTENT = {"fields": {"seq": "int", "commitment": "str", "size": "int"}}
_ANCESTORS = "(ctx.ancestors if has(ctx.ancestors) else []) + [ctx.origin]"

DECLARATION: dict[str, Any] = {
    "name": "_ledger",
    "description": (
        "The ledger's own life. Its one instance, `self`, is created by record 0. "
        "Outside actions are allowed only while it is `live`."
    ),
    "states": ["live", "held"],
    "initial": "live",
    "context": {"origin": "str", "key": "str", "ancestors": "list[str]?"},
    "create": {
        "by": "controller",
        "data": {"format": "int", "origin": "text", "key": "text"},
        "require": {"first": "seq == 0 and id == 'self'", "known_format": "data.format == 1"},
        "set": {"origin": "data.origin", "key": "data.key"},
    },
    "transitions": [
        {
            "trigger": "rotate",
            "source": "*",
            "dest": "=",
            "by": "controller",
            "data": {"key": "text", "signature": "text"},
            "require": {"new_key": "data.key != ctx.key"},
            "set": {"key": "data.key"},
        },
        {
            "trigger": "erase",
            "source": "*",
            "dest": "=",
            "by": "controller",
            "data": {
                "machine": "str",
                "id": "str",
                "reason": "text",
                "content": {"type": "list", "items": _CONTENT, "min": 1},
            },
            "require": {
                "instance_exists": "get(data.machine, data.id) is not None",
                "content_is_past": "all(0 < item.seq < seq for item in data.content)",
            },
        },
        # A restored ledger may have forgotten what was already sent.
        {"trigger": "restore", "source": "*", "dest": "held", "by": "controller"},
        # No old key signs this: a fork is a new root of trust, and can't pass for its parent.
        {
            "trigger": "fork",
            "source": "*",
            "dest": "held",
            "by": "controller",
            "data": {"origin": "text", "key": "text", "parent": "text", "parent_key": "text"},
            "require": {
                "names_parent": "data.parent == ctx.origin and data.parent_key == ctx.key",
                "new_origin": f"data.origin not in {_ANCESTORS}",
            },
            "set": {"origin": "data.origin", "key": "data.key", "ancestors": _ANCESTORS},
        },
        {
            "trigger": "resume",
            "source": "held",
            "dest": "live",
            "by": "controller",
            "data": {"reason": "text"},
        },
    ],
}
