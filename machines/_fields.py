"""Field types that several built-in machines share."""

from typing import Any

TEXTS: dict[str, Any] = {"type": "list[text]", "min": 1}
"""One or more texts, none of them blank."""

THREAD = {"host_id": "text", "thread_id": "text"}
EXECUTION: dict[str, Any] = {"fields": THREAD, "nullable": True}
"""Where a task's work runs, or null until that is known."""

PROMPT = {"type": "private", "blank": False, "min": 1}
DISPATCH_KIND = {"enum": ["create_thread", "send_message"]}

RECEIPTS = {
    "sent": {"fields": THREAD | {"tool_result": "json?"}},
    "uncertain": {"fields": {"reason": "text"}},
    "observed": {"fields": {"observation_id": "text"}},
    "cancelled": {"fields": {"reconciliation": "text"}},
}
"""The evidence that moves a dispatch into each state."""

OBSERVATION: dict[str, Any] = THREAD | {
    "turn_id": "text",
    "summary": "text",
    "evidence": TEXTS,
    "cursor": "str | null?",
    "dispatch_id": "str | null?",
}


def copied(*names: str) -> dict[str, str]:
    """Rules that pass these payload fields on as they are."""
    return {name: f"data.{name}" for name in names}
