"""The declared machines: an instance for each name, and a record for each version."""

from typing import Any

_DATA = {"version": "int", "digest": "str", "definition": "json"}
_ENTRY = "{str(data.version): {'seq': seq, 'digest': data.digest}}"

DECLARATION: dict[str, Any] = {
    "name": "_machine",
    "description": "The declared machines. An instance's id is a machine's name.",
    "states": ["declared"],
    "initial": "declared",
    "context": {
        "latest": "int",
        "versions": {"type": "map", "items": {"fields": {"seq": "int", "digest": "str"}}},
    },
    "create": {
        "by": "controller",
        "data": _DATA,
        "require": {"after_genesis": "seq > 0"},
        "set": {"latest": "data.version", "versions": _ENTRY},
    },
    "transitions": [
        {
            "trigger": "declare",
            "source": "declared",
            "dest": "=",
            "by": "controller",
            "data": _DATA,
            "require": {"new_version": "not has(ctx.versions[str(data.version)])"},
            "set": {
                "latest": "max(ctx.latest, data.version)",
                "versions": f"ctx.versions | {_ENTRY}",
            },
        }
    ],
}
