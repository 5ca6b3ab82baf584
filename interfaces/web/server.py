"""Listen on loopback until interrupted."""

import errno
import signal
import socket
from contextlib import suppress

import uvicorn
from starlette.types import ASGIApp

from stateledger.engine import Unavailable

HOST = "127.0.0.1"
USUAL_PORT = 8642


def listen(port: int | None) -> socket.socket:
    """With no port given: the usual one, or any that is free if that is taken."""
    try:
        return socket.create_server((HOST, USUAL_PORT if port is None else port))
    except OSError as error:
        if port is None:
            return listen(0)
        why = "it is in use" if error.errno == errno.EADDRINUSE else error.strerror
        problem = f"can't listen on port {port}: {why}; choose another, or --port 0 for any"
        raise Unavailable("port_unavailable", problem, port=port) from None


def unwind_on_signals() -> None:
    """As on Ctrl-C, so that an export's private copy is removed."""
    for name in ("SIGTERM", "SIGHUP"):
        number = getattr(signal, name, None)
        if number and signal.getsignal(number) == signal.SIG_DFL:
            signal.signal(number, signal.default_int_handler)


def run(app: ASGIApp, listener: socket.socket) -> None:
    # No access log: every address holds the token.
    config = uvicorn.Config(
        app,
        log_config=None,
        access_log=False,
        lifespan="off",
        ws="none",
        proxy_headers=False,
        server_header=False,
        timeout_graceful_shutdown=5,
    )
    with suppress(KeyboardInterrupt):
        uvicorn.Server(config).run([listener])
