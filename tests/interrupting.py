"""Ctrl-C at each moment at which Python can deliver it."""

import itertools
import sys
from contextlib import contextmanager

from signal_points import can_signal_come


class Interrupt:
    """Raises at the nth start of a function, or return from a built-in one, in certain files."""

    def __init__(self, number, files):
        self._left, self._files = number, files
        self.has_come = False
        self.caught = None

    def begin(self):
        sys.setprofile(self._count)

    @contextmanager
    def armed(self, at_once=True):
        if at_once:
            self.begin()
        try:
            yield
        except KeyboardInterrupt as interrupt:
            # A handler, or an interactive prompt, keeps every frame alive by the traceback.
            self.caught = interrupt
        finally:
            sys.setprofile(None)

    def _count(self, frame, event, argument):
        if frame.f_code.co_filename.startswith(self._files) and can_signal_come(frame, event):
            self._left -= 1
            if self._left < 0:
                self.has_come = True
                raise KeyboardInterrupt


def each_moment(files):
    for number in itertools.count():
        yield (interrupt := Interrupt(number, files))
        if not interrupt.has_come:
            assert number > 5
            return


def each_moment_in(*modules):
    return each_moment(tuple(module.__file__ for module in modules))
