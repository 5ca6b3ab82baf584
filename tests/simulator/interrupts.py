"""Ctrl-C in a worker, at any point of the product's code.

A worker spends most of its time stopped at the gate, so a plain SIGINT would nearly always strike
there. This lets the code run on for a random number of the points at which Python handles signals:
the start of a function, and the return from one that is written in C.
"""

import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from random import Random
from types import FrameType

from signal_points import can_signal_come

ARM = signal.SIGUSR2


class Interrupter:
    """Once `ARM` has arrived, `KeyboardInterrupt` follows soon, in this step or in a later one."""

    def __init__(self) -> None:
        self._pid = os.getpid()
        self._is_armed = self._is_in_step = False
        self._points_left = 0
        signal.signal(ARM, self._arm)
        # The gate makes writes wait. A real disk's writes never fail with EINTR.
        signal.siginterrupt(ARM, False)

    @contextmanager
    def step(self, random: Random) -> Iterator[None]:
        self._points_left = random.randrange(random.choice((3, 30, 300, 1000)))
        self._is_in_step = True
        if self._is_armed:
            sys.setprofile(self._count_down)
        try:
            yield
        finally:
            self._is_in_step = False
            sys.setprofile(None)

    def disarm(self) -> None:
        self._is_armed = False

    def _arm(self, number: int, frame: FrameType | None) -> None:
        self._is_armed = True
        if self._is_in_step:
            sys.setprofile(self._count_down)

    def _count_down(self, frame: FrameType, event: str, argument: object) -> None:
        if os.getpid() != self._pid:
            sys.setprofile(None)
        elif can_signal_come(frame, event) and _is_the_products(frame):
            self._points_left -= 1
            if self._points_left < 0:
                self.disarm()
                raise KeyboardInterrupt  # That also ends the profiling.


def _is_the_products(frame: FrameType) -> bool:
    """Its own code, or what enters and leaves its `with` blocks."""
    while frame.f_globals.get("__name__") == "contextlib" and frame.f_back:
        generator = getattr(frame.f_locals.get("self"), "gen", None)
        frame = getattr(generator, "gi_frame", None) or frame.f_back
    return str(frame.f_globals.get("__name__")).startswith("stateledger.")
