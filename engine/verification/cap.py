"""The auditor's cap on time and memory. Reaching it says nothing about the ledger.

Counted work bounds the rules of one command, but not a whole ledger, nor all that one record can
cost: checking its payload, compiling its definition, hashing its content. So a thread watches
the clock and the memory, and interrupts the audit wherever it is, as Ctrl-C would. The replay
pays nothing for this, and no slow path can be overlooked.
"""

import mmap
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from stateledger.eventstore.errors import Unavailable
from stateledger.eventstore.values import bad_value

TIMEOUT_S = 1800
MAX_MEMORY_MIB = 4096
_LOOK_EVERY_S = 0.05


class _Reached(BaseException):
    """Not an `Exception`, so that no check mistakes it for a fault in the ledger."""


class Cap:
    """None lifts either cap. Memory is what the process gains while the audit runs."""

    def __init__(self, timeout_s: float | None, max_memory_mib: int | None) -> None:
        for name, value in (("timeout_s", timeout_s), ("max_memory_mib", max_memory_mib)):
            if value is not None and not (type(value) in (int, float) and value > 0):
                raise bad_value(name, "must be a number above 0, or None for no cap")
        self._timeout_s = timeout_s
        self._max_memory_mib = max_memory_mib
        self._reached: Unavailable | None = None

    def run(self, audit: Callable[[], None]) -> None:
        """Raises `Unavailable` with the code `unfinished` if `audit` does not end within it."""
        running = threading.Lock()
        running.acquire()
        start = (threading.get_ident(), running, time.monotonic(), _memory_mib())
        watcher = threading.Thread(target=self._watch, args=start, name="audit cap", daemon=True)
        try:
            try:
                watcher.start()
                return audit()
            finally:
                running.release()
                # An interruption that was already on its way arrives here, not in the caller.
                watcher.join()
        except _Reached:
            pass
        except MemoryError:
            self._reached = _unfinished("memory", "ran out of memory", "use a larger machine")
        # Outside the handler, whose traceback would keep all that the audit held.
        assert self._reached is not None
        raise self._reached

    def _watch(self, thread: int, running: threading.Lock, start_s: float, start_mib: int) -> None:
        wait_s = _LOOK_EVERY_S
        while not running.acquire(timeout=wait_s):
            self._reached = self._reached or self._look(start_s, start_mib)
            if self._reached is not None:
                _interrupt(thread)
                # Python drops an exception that arrives in a finalizer, so it is sent again.
                wait_s = 1

    def _look(self, start_s: float, start_mib: int) -> Unavailable | None:
        if self._timeout_s is not None and time.monotonic() - start_s > self._timeout_s:
            reached = f"reached its cap of {self._timeout_s:g} s"
            return _unfinished("time", reached, "raise --timeout-s (in Python, timeout_s)")
        if self._max_memory_mib is not None and _memory_mib() - start_mib > self._max_memory_mib:
            reached = f"reached its cap of {self._max_memory_mib} MiB of memory"
            return _unfinished(
                "memory", reached, "raise --max-memory-mib (in Python, max_memory_mib)"
            )
        return None


def _unfinished(cap: str, reached: str, advice: str) -> Unavailable:
    verdict = "so the ledger has neither passed nor failed"
    message = f"the verification did not finish: it {reached}, {verdict}. To go further, {advice}"
    return Unavailable("unfinished", message, cap=cap)


def _interrupt(thread: int) -> None:
    import ctypes

    ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(thread), ctypes.py_object(_Reached))


def _memory_mib() -> int:
    """On Linux it leaves out mapped files, such as the ledger's own. On Windows it is unknown."""
    with suppress(OSError), open("/proc/self/statm", "rb") as file:
        _, resident, of_files, *_ = map(int, file.read().split())
        return (resident - of_files) * mmap.PAGESIZE >> 20
    if sys.platform == "win32":
        return 0
    import resource

    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak >> (20 if sys.platform == "darwin" else 10)
