"""What the tests of tiles and mirrors share."""

import time
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

from stateledger.engine import Ledger
from stateledger.eventstore.keys import WITNESS_KEY
from stateledger.eventstore.merkle import leaf_hash, perfect_root
from stateledger.eventstore.notes import Checkpoint
from stateledger.eventstore.signing import Signer, cosign
from stateledger.eventstore.tiles import ENTRIES, WIDTH, bundle_of, tile_path
from stateledger.eventstore.witness_keeping import keep_witnessed
from support import size


def grow(ledger, to, value=None):
    with ledger.batch():
        due = to - size(ledger)
        if ledger.find("counter", "c") is None:
            ledger.start("counter", "c")
            due -= 1
        for _ in range(due):
            ledger.fire("counter", "c", "add", {"value": value})


def files_of(path):
    found = (each for each in path.rglob("*") if each.is_file())
    return {each.relative_to(path).as_posix(): each.read_bytes() for each in found}


def head_of(path):
    with Ledger.open(path) as ledger:
        return ledger.checkpoint()


def tiles_of_export(export, path):
    """As a keeper who does not use our writer would make them. It takes two levels."""
    records = (export / "events.jsonl").read_bytes().splitlines()
    files, roots = {"checkpoint": (export / "checkpoint").read_bytes()}, []
    for index in range(-(-len(records) // WIDTH)):
        some = records[index * WIDTH :][:WIDTH]
        leaves = list(map(leaf_hash, some))
        files[tile_path(ENTRIES, index, len(some))] = bundle_of(some)
        files[tile_path(0, index, len(some))] = b"".join(leaves)
        roots += [perfect_root(leaves)] if len(some) == WIDTH else []
    if roots:
        files[tile_path(1, 0, len(roots))] = b"".join(roots)
    for name, content in files.items():
        (path / name).parent.mkdir(parents=True, exist_ok=True)
        (path / name).write_bytes(content)
    return path


class Cosigner:
    """A witness whose clock the test sets."""

    def __init__(self, name="w"):
        self._signer = Signer(name, kind=WITNESS_KEY)
        self.key = str(self._signer.verifier)

    def cosign(self, ledger, head=None, ago_s=0):
        head = head or ledger.checkpoint()
        line = cosign(self._signer, Checkpoint.parse(head).note.text, int(time.time()) - ago_s)
        keep_witnessed(ledger.path, Checkpoint.parse(head + line))
        return line


class _Handler(SimpleHTTPRequestHandler):
    def do_GET(self):
        self.server.asked.append(self.path)
        try:
            if not self.server.fault(self):
                super().do_GET()
        except ConnectionError:
            pass

    def send(self, body, status=200, **headers):
        """`body` is bytes or many. With no length, the reply ends where the connection does."""
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        for chunk in [body] if isinstance(body, bytes) else body:
            self.wfile.write(chunk)
            self.server.sent += len(chunk)
        return True

    def log_message(self, *arguments):
        pass


class FileServer(ThreadingHTTPServer):
    """Serves a directory. `fault` sees each request first, and says if it has answered."""

    def __init__(self, path):
        super().__init__(("127.0.0.1", 0), partial(_Handler, directory=path))
        self.asked, self.sent, self.fault = [], 0, lambda request: False
