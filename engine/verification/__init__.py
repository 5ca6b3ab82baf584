"""Replay from genesis, and every check that stands on it."""

from .report import Check as Check
from .report import Progress as Progress
from .report import Replayed as Replayed
from .report import Report as Report
from .run import verify as verify
