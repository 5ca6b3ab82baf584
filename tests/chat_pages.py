"""Chat pages on loopback for the browser provider: two real ones, and one of the tests' own."""

import json
import os
import shutil
import signal
import socket
import struct
import subprocess
import threading
import zlib
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from polling import until

PAGES = Path(__file__).parent / "services" / "browser" / "pages"
OWN_SITE = str(PAGES / "own.toml")
# Chainlit needs another version of the MCP SDK than ours, so the real pages have their own venv.
VENV = Path(os.environ.get("CHAT_PAGES_VENV") or Path(__file__).parents[1] / "build" / "chat-pages")
_OFFLINE = "--disable-gpu --disable-quic '--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1'"


class Chromium:
    """Options for a browser that can reach only loopback, and the means to kill it."""

    def __init__(self, directory):
        names = ("chromium", "chromium-browser", "google-chrome")
        self.real = next(filter(None, map(shutil.which, names)), None)
        self.profile, self.program = directory / "profile", directory / "chromium"
        self._pids = directory / "pids"
        script = f'#!/bin/sh\necho $$ >> "{self._pids}"\nexec "{self.real}" {_OFFLINE} "$@"\n'
        self.program.write_text(script)
        self.program.chmod(0o755)
        self.options = {"browser": str(self.program), "profile": str(self.profile)}
        self.options["headless"] = True

    def starts(self):
        return self._pids.read_text().split() if self._pids.exists() else []

    def kill(self):
        from stateledger.services.jobs.keeper import birth_of

        for pid in map(int, self.starts()):
            with suppress(ProcessLookupError):
                os.killpg(pid, signal.SIGKILL)
            until(lambda: birth_of(pid) is None)  # noqa: B023
        self._pids.unlink(missing_ok=True)


class RealPage:
    def __init__(self, site, url, file, server):
        self.options = {"site": site, "url": url}
        self.kill = server.kill
        self._file = file

    def prompts(self):
        return list(map(json.loads, self._file.read_text().split("\n")[:-1]))


@contextmanager
def real_page(site, directory):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    (directory / "prompts").touch()
    command = [VENV / "bin" / "python", PAGES / "gradio_page.py", port]
    if site == "chainlit":
        command = [VENV / "bin" / "chainlit", "run", PAGES / "chainlit_page.py", "--headless"]
        command += ["--host", "127.0.0.1", "--port", port]
    environment = {key: os.environ[key] for key in ("PATH", "HOME") if key in os.environ} | {
        "PROMPTS": str(directory / "prompts"),
        "GRADIO_ANALYTICS_ENABLED": "False",
        "GRADIO_TEMP_DIR": str(directory / "uploads"),
        "HF_HUB_OFFLINE": "1",
        "PYTHONDONTWRITEBYTECODE": "1",
    }
    with (
        open(directory / "log", "w") as log,
        subprocess.Popen(
            list(map(str, command)), cwd=directory, env=environment, stdout=log, stderr=log
        ) as server,
    ):

        def is_up():
            assert server.poll() is None, (directory / "log").read_text()
            with socket.socket() as client:
                return client.connect_ex(("127.0.0.1", port)) == 0

        try:
            until(is_up)
            url = f"http://127.0.0.1:{port}/" + ("files/" if site == "gradio" else "")
            yield RealPage(site, url, directory / "prompts", server)
        finally:
            server.kill()


def png(width, height):
    def chunk(kind, body):
        return (
            struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))
        )

    header = struct.pack(">IIBBBBB", width, height, 8, 0, 0, 0, 0)
    rows = zlib.compress((b"\0" + b"\x80" * width) * height)
    return (
        b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", rows) + chunk(b"IEND", b"")
    )


ORIGINAL = png(400, 300)
_ERROR = '<p>Half</p><div class="error">{} <button class="retry">Retry</button></div>'
_IMAGES = """<p>Two:</p>
<figure><img src="/small.png?token=secret" alt="a cat">
<a class="save" href="/original.png" download></a></figure>
<figure><button><img src="/small.png" alt="a dog"></button></figure>"""
_LOGIN = """<form id="login"><input type="password"></form>
<script>login.onsubmit = () => { document.cookie = "user=ann"; location.reload(); return false }
</script>"""


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        page = self.server
        page.visits.append(self.path)
        if ".png" in self.path:
            self._say(ORIGINAL if "original" in self.path else png(40, 30), "image/png")
        elif target := page.redirects.get(self.path):
            self._say(b"", status=302, Location=target)
        elif page.quirks.get("login") and "user=ann" not in self.headers.get("Cookie", ""):
            self._say(_LOGIN.encode())
        else:
            html = (PAGES / "own.html").read_text().replace("QUIRKS", json.dumps(page.quirks))
            self._say(html.encode())

    def do_POST(self):
        page, body = self.server, json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        reply = {}
        if self.path == "/send":
            page.messages.append(body)
            reply["conversation"] = body.get("conversation") or os.urandom(4).hex()
            page.conversations.setdefault(reply["conversation"], []).append(body["text"])
        elif self.path == "/history":
            reply = page.conversations[body["conversation"]]
        elif self.path == "/answer":
            reply = page.answer(page.conversations[body["conversation"]], body["index"])
        else:
            page.events.append(self.path)
        self._say(json.dumps(reply).encode(), "application/json")

    def _say(self, body, kind="text/html; charset=utf-8", status=200, **headers):
        self.send_response(status)
        for name, value in {"Content-Type": kind, "Content-Length": len(body), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *arguments):
        pass


class OwnPage(ThreadingHTTPServer):
    """It has what the real pages lack. `quirks` are read by `own.html` as it loads."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.quirks, self.redirects, self.conversations = {}, {}, {}
        self.messages, self.events, self.visits = [], [], []
        self.html, self.is_held = None, False
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.options = {"site": OWN_SITE, "url": self.url, "scope": "persistent"}
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def __exit__(self, *arguments):
        self.shutdown()
        self.server_close()

    def handle_error(self, *arguments):
        """A page that is closed leaves its requests half read."""

    def prompts(self):
        return self.messages

    def answer(self, turns, index):
        word, is_retried = turns[index].split()[0], "/retry" in self.events
        html = self.html or {
            "flaky": "<p>Whole</p>" if is_retried else _ERROR.format("Something went wrong."),
            "broken": _ERROR.format("Something went wrong."),
            "limited": _ERROR.format("You have reached your usage limit."),
            "draw": _IMAGES,
        }.get(word, f"<p>Answer {index + 1}</p>")
        return {"html": html, "is_done": not self.is_held}
