"""Finding, starting and ending the browser, through the HTTP side of its debugging port."""

import json
import os
import re
import shutil
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import suppress
from http.client import HTTPConnection, HTTPException
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from stateledger.engine import Refused, Unavailable
from stateledger.engine.host.local_files import Lock
from stateledger.engine.host.waiting import Deadline
from stateledger.eventstore.blocks import surely_ended
from stateledger.eventstore.files import private_opener, write_atomically
from stateledger.eventstore.values import show
from stateledger.services.paths import configured_path
from stateledger.services.urls import is_loopback, parse_url

_PROGRAMS = (
    "chromium",
    "chromium-browser",
    "google-chrome",
    "google-chrome-stable",
    "microsoft-edge",
    "/Applications/Google Chrome.app/Contents/MacOS/Google Chrome",
    "/Applications/Chromium.app/Contents/MacOS/Chromium",
)
_FLAGS = (
    "--remote-debugging-port=0",
    "--no-first-run",
    "--no-default-browser-check",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    # An answer goes on arriving in a tab that nobody looks at.
    "--disable-background-timer-throttling",
    "--disable-backgrounding-occluded-windows",
    "--disable-renderer-backgrounding",
)
_ASK_S, _START_S = 20, 90


class Endpoint:
    """One run of a browser. Its address ends in an id that no other run has."""

    def __init__(self, address: str) -> None:
        self.address = address
        self.authority = urlsplit(address).netloc

    def version(self) -> dict[str, str] | None:
        """None once this run has ended. Raises `Unavailable` if there is no telling."""
        told = _ask(self.authority, "version")
        return told if _run_of(told) == urlsplit(self.address).path else None

    def pages(self) -> dict[str, str]:
        """Each open page's URL, by its id."""
        listed = _ask(self.authority, "list") if self.version() else None
        return {each["id"]: each["url"] for each in listed or [] if each["type"] == "page"}

    def close_page(self, id: str) -> None:
        deadline = Deadline(_ASK_S)
        while id in self.pages():
            _ask(self.authority, f"close/{id}")
            if not deadline.pause():
                raise Unavailable("no_browser", "the browser does not close the page")


class Named:
    """A browser that the user runs. It is never started or ended here."""

    def __init__(self, address: str, profile: Path) -> None:
        url = re.sub("^ws://", "http://", address if "://" in address else f"http://{address}")
        self._parts = parse_url(url, example="http://127.0.0.1:9222")
        if not is_loopback(url) or self._parts.scheme != "http":
            problem = "a debugging address must be plain HTTP on loopback, as it has no password"
            raise Refused("bad_provider", f"{problem}; reach another host through a tunnel")
        self.name = address
        self.profile = profile

    def running(self) -> Endpoint | None:
        run = _run_of(_ask(self._parts.netloc, "version"))
        if run is None or self._parts.path not in ("", "/", run):
            return None
        return Endpoint(f"ws://{self._parts.netloc}{run}")

    def start(self) -> Endpoint:
        if (endpoint := self.running()) is None:
            advice = "start it with --remote-debugging-port and a --user-data-dir"
            raise Unavailable("no_browser", f"no browser answers at {self.name}; {advice}")
        return endpoint

    def check(self) -> None:
        self.start()


class Own:
    """A browser in a profile of its own. A profile stays with the program that first opened it."""

    def __init__(self, program: str | None, profile: Path, *, is_headless: bool | None) -> None:
        self.profile = profile
        self._program = program
        self._is_headless = not has_screen() if is_headless is None else is_headless
        self._owner = profile / "stateledger-program"

    @property
    def name(self) -> str:
        owner = self._owner.read_text() if self._owner.exists() else None
        wanted = self._program or owner
        paths = [str(configured_path(wanted))] if wanted else _PROGRAMS
        if (found := next(filter(None, map(shutil.which, paths)), None)) is None:
            problem = f"the browser {show(wanted, 300)}" if wanted else "Chromium or Chrome"
            advice = "install it, or name a program or a debugging address in the option browser"
            raise Unavailable("no_browser", f"{problem} was not found; {advice}")
        found = os.path.abspath(found)
        if owner is not None and os.path.realpath(owner) != os.path.realpath(found):
            problem = f"the profile {self.profile} belongs to {owner}"
            raise Refused("wrong_browser", f"{problem}; give {found} a profile of its own")
        return found

    def check(self) -> None:
        _ = self.name

    def running(self) -> Endpoint | None:
        with suppress(FileNotFoundError, ValueError):
            port, run = (self.profile / "DevToolsActivePort").read_text().split()
            if (endpoint := Endpoint(f"ws://127.0.0.1:{int(port)}{run}")).version():
                return endpoint
        return None

    def start(self) -> Endpoint:
        with exclusively(self.profile, "start"):
            return self.running() or self._launch(self.name)

    def _launch(self, program: str) -> Endpoint:
        command = [program, f"--user-data-dir={self.profile}", *_FLAGS]
        command += ["--headless"] * self._is_headless
        command += ["--no-sandbox"] * (os.geteuid() == 0)  # It refuses to start as root otherwise.
        log = self.profile / "stateledger.log"
        with open(log, "wb", opener=private_opener) as output:
            child = subprocess.Popen(
                [*command, "about:blank"],
                cwd=self.profile,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        threading.Thread(target=child.wait, daemon=True).start()
        deadline, has_ended = Deadline(_START_S), False
        while (endpoint := self.running()) is None:
            if child.returncode is not None and not has_ended:
                # It may have left the profile to a browser whose starter was killed.
                deadline, has_ended = Deadline(5), True
            if not deadline.pause():
                child.kill()
                raise Unavailable("no_browser", f"the browser did not start; see {log}")
        write_atomically(self._owner, os.fsencode(program))
        return endpoint


Browser = Named | Own


def is_address(browser: str) -> bool:
    return bool(re.match(r"\w+://|[^/]*:\d+$", browser))


def has_screen() -> bool:
    return sys.platform == "darwin" or any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY")))


@surely_ended
def exclusively(directory: Path, purpose: str) -> Iterator[None]:
    directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    with Lock(directory / f"stateledger-{purpose}.lock") as lock:
        if not lock.acquire(2 * _START_S):
            raise Unavailable("busy", "another process is at work on the browser; try again")
        yield


def _ask(authority: str, what: str) -> Any:
    """None if nothing listens, or what does is no browser."""
    connection = HTTPConnection(authority, timeout=_ASK_S)
    try:
        connection.request("GET", f"/json/{what}")
        return json.load(connection.getresponse())
    except (ConnectionError, HTTPException, ValueError):
        return None
    except OSError:
        raise Unavailable("no_browser", f"the browser at {authority} does not answer") from None
    finally:
        connection.close()


def _run_of(version: Any) -> str | None:
    address = version.get("webSocketDebuggerUrl") if isinstance(version, dict) else None
    return urlsplit(address).path if isinstance(address, str) else None
