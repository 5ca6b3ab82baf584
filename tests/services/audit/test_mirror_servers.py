"""A mirror against servers that fail, and servers that lie."""

import gzip
import random
import threading
import time
from collections import Counter
from itertools import count, repeat

import pytest

from polling import until
from stateledger.engine import Error, Unavailable, verify
from stateledger.eventstore.merkle import leaf_hash, perfect_root
from stateledger.eventstore.signing import Signer, sign_checkpoint
from stateledger.eventstore.tiles import bundle_of
from stateledger.services.mirror import export_tiles, heads, mirror, sources, watch_mirror
from tiled import Cosigner, FileServer, grow, head_of


class Site:
    """A mirror at 200 records, and a server that has 600."""

    def __init__(self, ledger, path, serve):
        self.ledger, self.tiles, self.path = ledger, path / "tiles", path / "mirror"
        self.server = FileServer(self.tiles)
        self.url, self.witness = serve(self.server), Cosigner()
        self.publish(100)
        self.oldest = self.file("/checkpoint")
        self.publish(200)
        self.sync()
        self.own = ledger.checkpoint()
        grow(ledger, 201, value="large" * 10_000)
        self.witness.cosign(ledger)
        self.publish(600)

    def publish(self, size):
        grow(self.ledger, size)
        export_tiles(self.ledger, self.tiles)

    def file(self, name):
        file = self.tiles / name.lstrip("/")
        return file.read_bytes() if file.exists() else b""

    def sync(self, **options):
        return mirror(self.url, self.path, trust=self.ledger.key, **options)

    def fails_and_recovers(self, **options):
        with pytest.raises(Error) as caught:
            self.sync(**options)
        assert head_of(self.path) == self.own and verify(self.path).ok
        self.server.fault = lambda request: False
        assert self.sync().size == 600
        return caught.value


@pytest.fixture
def site(ledger, tmp_path, serve, monkeypatch):
    monkeypatch.setattr(sources, "PAUSES_S", (0, 0, 0))
    return Site(ledger, tmp_path, serve)


def flipped(body):
    return body[:-20] + bytes([body[-20] ^ 1]) + body[-19:]


FAULTS = {
    "404": lambda request, body: request.send(b"gone", 404),
    "500": lambda request, body: request.send(b"oops", 500),
    "hangs up": lambda request, body: True,
    "cut": lambda request, body: request.send(body[:-9], Content_Length=len(body)),
    "cut unannounced": lambda request, body: request.send(body[:-9]),
    "empty": lambda request, body: request.send(b""),
    "false gzip": lambda request, body: request.send(body, Content_Encoding="gzip"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_that_passes_is_outlasted(site, fault):
    tries = Counter()

    def at_first(request):
        tries[request.path] += 1
        body = site.file(request.path)
        return body and tries[request.path] == 1 and FAULTS[fault](request, body)

    site.server.fault = at_first
    assert site.sync().size == 600
    site.sync()  # A cosigned checkpoint that was said to be absent comes now.
    assert verify(site.path, witnesses=[site.witness.key]).ok


@pytest.mark.parametrize("name", ["checkpoint", "tile/1/", "tile/0/001", "entries/002", "large"])
@pytest.mark.parametrize("fault", ["404", "500", "cut unannounced", "flipped"])
def test_a_fault_that_stays_applies_nothing_and_stops_nothing(site, fault, name):
    act = FAULTS.get(fault, lambda request, body: request.send(flipped(body)))
    site.server.fault = lambda request: (
        name in request.path and (body := site.file(request.path)) and act(request, body)
    )
    assert site.fails_and_recovers().code in (*sources.FAULTS, "bad_signature")


def test_gzip_and_a_slow_server_are_fine(site):
    def packed(request):
        time.sleep(0.02)
        body = site.file(request.path)
        return body and request.send(gzip.compress(body), Content_Encoding="gzip")

    site.server.fault = packed
    assert site.sync().size == 600


def test_a_cached_checkpoint_is_no_rollback(site):
    site.server.fault = lambda request: request.path == "/checkpoint" and request.send(site.oldest)
    done = site.sync()
    assert (done.size, done.source_size, done.added) == (200, 100, 0)
    # Its partial tiles are gone by now, and a new mirror reads the full ones.
    assert mirror(site.url, site.path.with_name("new"), trust=site.ledger.key).size == 100
    site.server.fault = lambda request: (
        request.send(site.oldest) if request.path == "/checkpoint" else request.send(b"", 404)
    )
    assert site.fails_and_recovers().code == "tile_missing"


def test_watching_outlasts_every_kind_of_fault(site, monkeypatch):
    monkeypatch.setattr(sources, "PAUSES_S", (0,) * len(sources.PAUSES_S) * 2)
    rng, stop, sizes = random.Random(3), threading.Event(), []
    faults = [*FAULTS.values(), lambda request, body: request.send(flipped(body))]

    def at_random(request):
        body = site.file(request.path)
        if request.path == "/checkpoint" and rng.random() < 0.3:
            return request.send(site.oldest)
        return body and rng.random() < 0.4 and rng.choice(faults)(request, body)

    site.server.fault = at_random
    passes = watch_mirror(site.url, site.path, trust=site.ledger.key, interval_s=0.001, stop=stop)
    thread = threading.Thread(target=lambda: sizes.extend(each.size for each in passes))
    thread.start()
    try:
        for due in (600, 610, 900):
            site.publish(due)
            until(lambda: head_of(site.path) == site.ledger.checkpoint())
    finally:
        stop.set()
        thread.join()
    assert sizes[-3:] == [600, 610, 900] and verify(site.path).ok


@pytest.mark.parametrize("name", ["checkpoint", "tile/0", "entries", "large"])
@pytest.mark.parametrize("is_packed", [False, True])
def test_a_reply_without_end_gets_a_bounded_read(site, name, is_packed):
    bomb = gzip.compress(bytes(20 << 20), 1) if is_packed else b""

    def endless(request):
        if is_packed:
            return request.send(bomb, Content_Encoding="gzip")
        return request.send(repeat(bytes(1 << 16)))

    site.server.fault = lambda request: name in request.path and endless(request)
    assert "is longer than" in site.fails_and_recovers().message
    assert site.server.sent < 40 << 20


@pytest.mark.parametrize("kind", ["silent", "dripping", "dripping headers"])
def test_a_reply_that_takes_for_ever_is_given_up(site, monkeypatch, kind):
    over = threading.Event()
    drops = (b"x" for _ in iter(lambda: over.wait(0.01), True))
    site.server.fault = {
        "silent": lambda request: over.wait(),
        "dripping": lambda request: request.send(drops),
        "dripping headers": lambda request: list(map(request.wfile.write, drops)),
    }[kind]
    with monkeypatch.context() as patch, pytest.raises(Unavailable) as caught:
        patch.setattr(sources, "SILENCE_S", 0.2)
        patch.setattr(sources, "PAUSES_S", ())
        site.sync()
    over.set()
    assert caught.value.code == "source_unreachable"


def test_a_redirect_is_not_followed(site):
    site.server.fault = lambda request: request.send(b"", 302, Location=f"{site.url}/elsewhere")
    assert "follows no redirect" in site.fails_and_recovers().message
    assert "/elsewhere" not in site.server.asked


@pytest.mark.parametrize("record", [b"", b"{}" * 100])
def test_a_sound_tree_of_a_trillion_records_is_not_read_through(site, record):
    nodes = [leaf_hash(record)]
    for _ in range(5):
        nodes.append(perfect_root([nodes[-1]] * 256))
    head = sign_checkpoint(Signer(site.ledger.origin), 256**5, nodes[-1])

    def made_up(request):
        kind, *rest = request.path[1:].split("/")
        if kind != "tile":
            return kind == "checkpoint" and request.send(head.encode())
        if rest[0] == "entries":
            return request.send(bundle_of([record] * 256))
        return request.send(nodes[int(rest[0])] * (1 if ".p" in request.path else 256))

    site.server.fault, site.server.asked = made_up, []
    with pytest.raises(Error) as caught:
        mirror(site.url, site.path.with_name("new"), trust=site.ledger.key)
    assert caught.value.code == site.fails_and_recovers().code == "bad_signature"
    assert len(site.server.asked) < 200


def test_a_list_of_cosignatures_without_end_gets_a_bounded_read(site, monkeypatch):
    monkeypatch.setattr(heads, "_COSIGNED_BYTES_A_PASS", 5000)
    stranger = Signer(site.ledger.origin)
    notes = (sign_checkpoint(stranger, size, bytes(32)).encode() for size in count())
    site.server.fault = lambda request: "cosigned" in request.path and request.send(next(notes))
    assert site.sync().size == 600
    assert len(site.server.asked) < 100 and not (site.path / "witnessed").exists()
