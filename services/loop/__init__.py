"""The plan, execute, check loop. Every step is a job, so a loop resumes and repeats nothing."""

from .runner import Loops, Round, Status

__all__ = ["Loops", "Round", "Status"]
