"""What the console and the answer server share: a socket, and uvicorn on it."""

import errno
import os
import socket
import ssl
from contextlib import suppress

import uvicorn
from starlette.types import ASGIApp

from stateledger.engine import Refused, Unavailable
from stateledger.eventstore.values import printable


def listen(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host, port), family=family)
    except (OSError, TypeError) as error:
        number = getattr(error, "errno", None) or 0
        why = os.strerror(number) if number > 0 else "there is no such host"
        why = "it is in use" if number == errno.EADDRINUSE else why
        problem = f"can't listen on {printable(host)}, port {port}: {why}"
        advice = "choose another, or --port 0 for any"
        raise Unavailable("port_unavailable", f"{problem}; {advice}", port=port) from None


def configure(
    app: ASGIApp, cert_file: str | None = None, key_file: str | None = None
) -> uvicorn.Config:
    # No access log: every address holds a token.
    config = uvicorn.Config(
        app,
        http="h11",
        log_config=None,
        access_log=False,
        lifespan="off",
        ws="none",
        proxy_headers=False,
        server_header=False,
        timeout_graceful_shutdown=5,
        ssl_certfile=cert_file,
        ssl_keyfile=key_file,
    )
    try:
        config.load()
    except OSError as error:
        is_unfit = isinstance(error, ssl.SSLError)
        unfit = "give a certificate and its key in PEM, as UTF-8 with no blank line inside"
        why = unfit if is_unfit else error.strerror
        if _is_encrypted(key_file or cert_file):  # Which error that gives varies with OpenSSL.
            why = "the key is encrypted, and its pass phrase was not typed at a terminal"
        raise Refused("bad_file", f"--cert-file and --key-file: {why}", file=cert_file) from None
    return config


def _is_encrypted(key_file: str | None) -> bool:
    with suppress(OSError), open(key_file or "", "rb") as file:
        return b"ENCRYPTED" in file.read(1 << 16)
    return False


def run(config: uvicorn.Config, listener: socket.socket) -> None:
    with suppress(KeyboardInterrupt):
        uvicorn.Server(config).run([listener])
