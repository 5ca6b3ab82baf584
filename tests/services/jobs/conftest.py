import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from polling import until
from stateledger.engine import Ledger
from stateledger.services.jobs import Jobs
from stateledger.services.jobs.detached import Detached
from stateledger.services.jobs.job import Job


class Bench:
    """A ledger in the role agent, and a directory in which commands count their runs."""

    def __init__(self, ledger, directory):
        self.ledger, self.directory, self.jobs = ledger, directory, Jobs(ledger)

    def start(self, script, prompt="hello", id="j", **terms):
        command = ["sh", "-c", f"echo >> runs; {script}"]
        jobs = Jobs(self.ledger, {"sh": {"type": "process", "command": command}})
        return jobs.start(prompt, id=id, **terms)

    def wait(self, id="j"):
        return self.jobs.wait(id, timeout_s=100)

    def answer(self, id="j"):
        assert self.wait(id).state == "ready"
        return self.jobs.result(id)

    def runs(self):
        file = self.directory / "runs"
        return file.read_text().count("\n") if file.exists() else 0

    def job(self, id="j"):
        return Job(self.ledger, self.ledger.get("job", id))

    def triggers(self, id="j"):
        return [event.trigger for event in self.ledger.history("job", id)]

    def reach(self, state, id="j"):
        until(lambda: self.jobs.status(id).state == state)

    gate = "while [ ! -e open ]; do sleep 0.05; done"

    def open_gate(self):
        (self.directory / "open").touch()


@pytest.fixture
def bench(empty, tmp_path, monkeypatch):
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    monkeypatch.setenv("STATELEDGER", str(empty.path))
    for name in ("STATELEDGER_PROVIDERS", "OPENAI_API_KEY"):
        monkeypatch.delenv(name, raising=False)
    with Ledger.open(empty.path, role="agent") as ledger:
        bench = Bench(ledger, tmp_path / "work")
        yield bench
        bench.open_gate()
        for work in empty.path.glob("local/copies/*/work"):
            Detached(work).end()
    assert empty.verify().ok


class ChatHandler(BaseHTTPRequestHandler):
    """Plays its server's `script`: a status first, then bytes, texts, and pauses as None."""

    protocol_version = "HTTP/1.1"

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append((self.path, self.headers["Authorization"], body))
        self.close_connection = True
        for act in self.server.script:
            if act is None:
                self.server.gate.wait(100)
            elif isinstance(act, int):
                self.send_response(act)
                self.send_header("Transfer-Encoding", "chunked")
                self.end_headers()
            else:
                if isinstance(act, str):
                    chunk = {"choices": [{"index": 0, "delta": {"content": act}}]}
                    text = json.dumps(chunk, ensure_ascii=not act.isprintable() and len(act) < 2)
                    act = f"data: {text}\r\n\r\n".encode()
                self.wfile.write(b"%x\r\n%s\r\n" % (len(act), act))

    def log_message(self, *arguments):
        pass


@pytest.fixture
def server():
    with ThreadingHTTPServer(("127.0.0.1", 0), ChatHandler) as server:
        server.requests, server.gate = [], threading.Event()
        server.done = [b"data: [DONE]\n\n", b""]
        server.script = [200, "Hi", *server.done]
        url = f"http://127.0.0.1:{server.server_port}/v1"
        server.options = {"url": url, "model": "small"}
        server.handle_error = lambda *arguments: None
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        yield server
        server.gate.set()
        server.shutdown()
