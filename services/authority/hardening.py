"""Keep the process's memory from a core file, and from other processes of the same user."""

import ctypes
import os
import sys

from stateledger.eventstore.errors import Unavailable

_PR_SET_DUMPABLE = 4
_WANTED_DESCRIPTORS = 8192


def harden() -> None:
    """Call it before any secret is read."""
    if sys.platform == "win32":
        return
    import resource

    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    most = _WANTED_DESCRIPTORS if hard == resource.RLIM_INFINITY else hard
    if 0 <= soft < min(most, _WANTED_DESCRIPTORS):
        resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, _WANTED_DESCRIPTORS), hard))
    if sys.platform == "linux":
        off = [ctypes.c_ulong(0)] * 4
        if ctypes.CDLL(None, use_errno=True).prctl(_PR_SET_DUMPABLE, *off):
            problem = os.strerror(ctypes.get_errno())
            raise Unavailable("not_hardened", f"can't make this process not dumpable: {problem}")
