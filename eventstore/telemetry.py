"""Structured logging that stays silent, and costs nothing, in a host that has not asked for it."""

import logging
from functools import cache
from typing import Any

LOGGER = logging.getLogger("stateledger")


def log(level: int, event: str, **fields: Any) -> None:
    """Callers pass names and numbers only: a payload may hold a secret."""
    # Without a handler, `logging` would print warnings to standard error on its own.
    if LOGGER.isEnabledFor(level) and LOGGER.hasHandlers():
        _structured().log(level, event, **fields)


@cache
def _structured() -> Any:
    import structlog

    render = structlog.processors.KeyValueRenderer()

    def to_logging(logger: Any, method: str, fields: Any) -> dict[str, Any]:
        event = fields.pop("event")
        return {
            "msg": f"{event} {render(logger, method, fields)}",
            "extra": {"stateledger": {"event": event, **fields}},
        }

    # Wrapped, not configured: the host's own structlog set-up is left alone.
    return structlog.wrap_logger(
        LOGGER, processors=[to_logging], wrapper_class=structlog.stdlib.BoundLogger
    )
