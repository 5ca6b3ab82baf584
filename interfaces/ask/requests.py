"""What the page and the API share: a bounded body, and the status for each refusal."""

import logging
from http import HTTPStatus

from starlette.requests import ClientDisconnect, Request

from stateledger.engine import Error, Refused
from stateledger.eventstore.telemetry import log
from stateledger.eventstore.values import bad_value, over_limit
from stateledger.services.ask.remote import MAX_BODY_BYTES

_BODY_LIMIT = "request size"
_STATUSES = {
    "bad_token": HTTPStatus.UNAUTHORIZED,
    "unknown_instance": HTTPStatus.NOT_FOUND,
    "erased": HTTPStatus.GONE,
    "held": HTTPStatus.SERVICE_UNAVAILABLE,
    **dict.fromkeys(["bad_template", "bad_answers"], HTTPStatus.UNPROCESSABLE_ENTITY),
    **dict.fromkeys(
        ["conflict", "already_exists", "not_pending", "still_pending"], HTTPStatus.CONFLICT
    ),
}


def check_length(request: Request) -> None:
    # The HTTP parser has made sure that this is a number, of 20 digits at most.
    if int(request.headers.get("content-length", 0)) > MAX_BODY_BYTES:
        raise _too_large()


async def read_body(request: Request) -> bytes:
    body = bytearray()
    try:
        async for chunk in request.stream():
            body += chunk
            if len(body) > MAX_BODY_BYTES:
                raise _too_large()
    except ClientDisconnect:
        raise bad_value("the request", "it was cut short") from None
    return bytes(body)


def status_of(error: Error) -> HTTPStatus:
    """Logs what the operator must mend, as the visitor is not told."""
    if not isinstance(error, Refused):
        log(logging.ERROR, "ledger_unavailable", code=error.code, reason=error.message)
        return HTTPStatus.SERVICE_UNAVAILABLE
    if error.details.get("limit") == _BODY_LIMIT:
        return HTTPStatus.REQUEST_ENTITY_TOO_LARGE
    return _STATUSES.get(error.code, HTTPStatus.BAD_REQUEST)


def _too_large() -> Refused:
    return over_limit(_BODY_LIMIT, "a request's body may hold 1 MiB at most")
