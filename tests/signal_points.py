"""Which of a profiler's events can stand in for a signal."""

import dis
from types import FrameType


def can_signal_come(frame: FrameType, event: str) -> bool:
    """None comes as an exception is thrown into a generator.

    If a profiler raises there, Python 3.11 ends the generator without running its `finally`.
    """
    if event == "call":
        return dis.opname[frame.f_code.co_code[frame.f_lasti]] != "YIELD_VALUE"
    return event == "c_return"
