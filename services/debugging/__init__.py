"""Ask a ledger how, why and what if. Nothing here writes to it or causes an outside action."""

from .changes import Change, HistoryEntry, context_change, history
from .explaining import Explanation, why
from .moments import instance_at, seq_at

__all__ = [
    "Change",
    "Explanation",
    "HistoryEntry",
    "context_change",
    "history",
    "instance_at",
    "seq_at",
    "why",
]
