"""Wait for what another thread or process does. The simulator and the benchmarks load this too."""

import time


def until(condition):
    """Return what `condition` gives, once that is true."""
    deadline = time.monotonic() + 200
    while not (found := condition()):
        assert time.monotonic() < deadline, "it never came about"
        time.sleep(0.005)
    return found
