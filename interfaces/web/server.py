"""Listen on loopback until interrupted."""

import signal
import socket
from contextlib import suppress

from starlette.types import ASGIApp

from stateledger.engine import Unavailable

from .. import listening

HOST = "127.0.0.1"
USUAL_PORT = 8642


def listen(port: int | None) -> socket.socket:
    """With no port given: the usual one, or any that is free if that is taken."""
    if port is None:
        with suppress(Unavailable):
            return listening.listen(HOST, USUAL_PORT)
    return listening.listen(HOST, port or 0)


def unwind_on_signals() -> None:
    """As on Ctrl-C, so that an export's private copy is removed."""
    for name in ("SIGTERM", "SIGHUP"):
        number = getattr(signal, name, None)
        if number and signal.getsignal(number) == signal.SIG_DFL:
            signal.signal(number, signal.default_int_handler)


def run(app: ASGIApp, listener: socket.socket) -> None:
    listening.run(listening.configure(app), listener)
