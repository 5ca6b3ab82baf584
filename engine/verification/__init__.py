"""Replay from genesis, and every check that stands on it."""

from .report import Check, Progress, Replayed, Report
from .run import verify

__all__ = ["Check", "Progress", "Replayed", "Report", "verify"]
