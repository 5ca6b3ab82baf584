"""The `http` provider: an OpenAI-compatible chat endpoint.

The request is made by a detached process, so that the stream outlives the job's supervisor.
"""

import ipaddress
import os
import sys
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import urlsplit

import msgspec

from stateledger.engine import Refused
from stateledger.eventstore.extras import require_extra
from stateledger.eventstore.text import decode_text, encoding_of

from .detached import Detached
from .process import DetachedProvider
from .provider import Blocked, Observation, Request
from .registry import parse_options

_ROUTE = "/chat/completions"
_Text = Annotated[str, msgspec.Meta(min_length=1)]


class _Options(msgspec.Struct, forbid_unknown_fields=True):
    url: _Text
    model: _Text
    api_key_env: _Text = "OPENAI_API_KEY"
    timeout_s: Annotated[float, msgspec.Meta(gt=0, le=10**6)] = 600
    parameters: dict[str, Any] = {}


class ChatProvider(DetachedProvider):
    def __init__(self, options: Mapping[str, Any]) -> None:
        self._options = parse_options(options, _Options)
        self._url, self._is_local = _endpoint(self._options.url)

    def check(self, prompt: bytes, working_directory: Path) -> None:
        require_extra("http", "the http provider")
        decode_text(prompt, "the prompt")

    def stage(self, request: Request) -> None:
        key = os.environ.get(self._options.api_key_env, "").strip()
        if not (key.isascii() and key.isprintable()):
            raise Blocked("needs_login", "malformed_api_key")
        module = f"{__package__}.chat_exchange"
        command = [sys.executable, "-P", "-m", module, str(request.directory)]
        Detached(request.directory).stage(command, request.directory)

    def send(self, request: Request) -> None:
        messages = []
        for prompt, answer in request.history():
            messages += [_message("user", prompt), _message("assistant", answer)]
        messages.append(_message("user", request.prompt()))
        options = self._options
        order = {
            "url": self._url,
            "is_local": self._is_local,
            "api_key_env": options.api_key_env,
            "timeout_s": options.timeout_s,
            "body": options.parameters
            | {"model": options.model, "messages": messages, "stream": True},
        }
        # A file with no name: erasing an earlier job must leave no copy of its text here.
        with tempfile.TemporaryFile(dir=request.directory) as file:
            file.write(msgspec.json.encode(order))
            file.seek(0)
            Detached(request.directory).start(file, os.environ)

    def observe(self, request: Request) -> Observation:
        detached = Detached(request.directory)
        run = detached.look()
        if run is None:
            return Observation("unknown", "files_lost")
        noted, progress = detached.read("exchange"), str(run.output_bytes)
        if not noted and not run.is_alive:
            if run.failure or run.exit_status is not None:
                return Observation("not_sent", "client_failed", obstacle="provider_unavailable")
            return Observation("not_sent", "never_started")
        phase = noted.get("phase", "sending")
        if run.is_alive:
            return Observation("busy" if noted.get("is_accepted") else "sending", progress=progress)
        if phase in ("sending", "busy"):
            return Observation("failed" if phase == "busy" else "unknown", "client_died", progress)
        return Observation(phase, noted["code"], progress, noted.get("obstacle"))


def _message(role: str, text: bytes) -> dict[str, str]:
    return {"role": role, "content": text.decode(encoding_of(text), "replace")}


def _endpoint(url: str) -> tuple[str, bool]:
    """The whole URL, and whether it is on loopback. No error repeats it: it may hold a secret."""
    try:
        parts = urlsplit(url)
        is_usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        is_usable = False
    if not is_usable or not url.isprintable() or " " in url:
        raise Refused("bad_url", "the url must be one such as https://example.com/v1")
    if "@" in parts.netloc:
        raise Refused("bad_url", "the url can't hold a login; keys come from the environment")
    is_local = parts.hostname == "localhost"
    with suppress(ValueError):
        is_local = ipaddress.ip_address(parts.hostname or "").is_loopback
    if parts.scheme != "https" and not is_local:
        raise Refused("bad_url", "the url must be https, unless its host is on loopback")
    path = parts.path.rstrip("/").removesuffix(_ROUTE) + _ROUTE
    return parts._replace(path=path, fragment="").geturl(), is_local
