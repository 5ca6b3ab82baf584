"""What every request passes first, and what every response carries."""

import hmac
import re

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import PlainTextResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
)
_HEADERS = {
    "content-security-policy": _POLICY,
    "x-content-type-options": "nosniff",
    "referrer-policy": "no-referrer",
    "cross-origin-resource-policy": "same-origin",
    "cross-origin-opener-policy": "same-origin",
    "cache-control": "no-store",
}
# Any port, so that it can be reached through a forwarded one.
_LOOPBACK = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:[0-9]{1,5})?", re.IGNORECASE)


class Gate:
    """The token begins every path. A cookie would also be sent to every other local port."""

    def __init__(self, app: ASGIApp, token: str) -> None:
        self._app = app
        self._token = token.encode()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        await (self._refusal(scope) or self._app)(scope, receive, with_headers)

    def _refusal(self, scope: Scope) -> Response | None:
        # A page elsewhere can point its own name at this machine, but can't change its Host.
        if not _LOOPBACK.fullmatch(Headers(scope=scope).get("host", "")):
            return PlainTextResponse("The console answers only as 127.0.0.1 or localhost.\n", 400)
        given = scope["path"].removeprefix("/").partition("/")[0]
        if not hmac.compare_digest(given.encode(errors="replace"), self._token):
            advice = "Open the address that `stateledger serve` printed: each run has a new token."
            return PlainTextResponse(f"This address lacks the console's token.\n{advice}\n", 403)
        if scope["method"] not in ("GET", "HEAD"):
            return PlainTextResponse("The console only reads.\n", 405, {"allow": "GET, HEAD"})
        return None
