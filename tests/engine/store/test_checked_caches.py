"""A bit changes on disk, under an open handle. Nothing may be signed or destroyed by it."""

import random
import shutil
from contextlib import contextmanager, suppress

import pytest

from stateledger.engine import Error, Ledger, Machine, Refused, Unavailable, verify
from stateledger.engine.directory import caches
from stateledger.engine.store.snapshot import reader_of
from stateledger.engine.testing import FakeClock
from stateledger.eventstore.records import encode, seq_key
from stateledger.services.audit import rebuild
from stateledger.services.backup import backup
from support import COUNTER, ROOT, copy_of, raw_table, size

ALARM = Machine(
    name="alarm",
    states=["set", "rung"],
    initial="set",
    transitions=[
        {"trigger": "ring", "source": "set", "dest": "rung", "after": "1d"},
        {"trigger": "rinf", "source": "set", "dest": "rung"},
    ],
)
LARGE = "large" * 20_000


def flip(path, text, at, mask=1):
    """In each copy of `text`, as only LMDB knows which of them is in use."""
    with open(path / "data.mdb", "r+b", buffering=0) as file:
        data, found = file.read(), -1
        assert text in data
        while (found := data.find(text, found + 1)) >= 0:
            place = found + at % len(text)
            file.seek(place)
            file.write(bytes([data[place] ^ mask]))


@contextmanager
def flipped(path, text, at, mask=1):
    flip(path, text, at, mask)
    yield
    changed = bytearray(text)
    changed[at] ^= mask
    flip(path, bytes(changed), at, mask)


def row(ledger, table, key):
    """The bytes of a row as they lie: its key, and then its value."""
    with ledger.snapshot() as snapshot:
        return b"".join(next(reader_of(snapshot).tables.scan(table, key)))


@contextmanager
def damaged(*words):
    with pytest.raises(Unavailable) as caught:
        yield
    assert caught.value.code == "damaged", caught.value
    assert all(word in caught.value.message for word in (*words, "rebuild"))


def in_batch(ledger, command, *arguments, **options):
    with ledger.batch():
        return command(*arguments, **options)


@pytest.fixture
def counters(ledger):
    with ledger.batch():
        for id in ("a1", "a2", "a4", "a5", "a6"):
            ledger.start("counter", id, idempotency_key=f"key-{id}")
        for _ in range(4):
            ledger.fire("counter", "a4", "add")
    ledger.start("review", "last", {"author": "ann"})
    return ledger


@pytest.mark.every_backend
def test_a_changed_value_is_never_signed(counters, backend):
    flip(counters.path, b'"context":{"n":4', -1, 2)
    with damaged("instances"):
        counters.find("counter", "a4")
    with damaged():
        counters.instances("counter")
    with damaged():
        in_batch(counters, counters.fire, "counter", "a4", "add")
    if backend != "authority":  # The service decides from its memory.
        with damaged():
            counters.fire("counter", "a4", "add")
        rebuild(counters.path)
    assert counters.fire("counter", "a4", "add").context["n"] == 5
    assert counters.verify().error is None


@pytest.mark.every_backend
def test_a_changed_key_does_not_let_an_instance_start_twice(counters):
    before = size(counters)
    for mask in (1, 4, 32, 64):
        with flipped(counters.path, b"counter\0a2{", -2, mask):
            with damaged():
                counters.find("counter", "a2")
            with damaged():
                in_batch(counters, counters.start, "counter", "a2")
            with pytest.raises(Error):
                counters.start("counter", "a2")
    assert size(counters) == before


@pytest.mark.postgres_too
@pytest.mark.parametrize("mask", [0x20, 0x10], ids=["lower", "higher"])
@pytest.mark.parametrize("changed", "aeimo")
@pytest.mark.parametrize("table", [caches.INSTANCES, caches.IDEMPOTENCY])
def test_a_row_is_not_written_where_a_changed_key_leads(store, tmp_path, table, changed, mask):
    """It would lie where a later search misses it, or finds its old self."""
    ids, chance = "acegikmo", random.Random(changed)
    with store(tmp_path / "ledger") as ledger:
        ledger.declare(COUNTER)
        with ledger.batch():
            for id in ids:
                ledger.start("counter", id, idempotency_key=id)
        key = changed.encode() if table == caches.IDEMPOTENCY else f"counter\0{changed}".encode()
        flip(ledger.path, row(ledger, table, key), len(key) - 1, mask)
        for _ in range(60):
            with suppress(Error), ledger.batch():
                for _ in range(3):
                    id, new = chance.choice(ids), chance.choice("bdfhjln") + chance.choice("123")
                    with suppress(Refused):
                        if table == caches.IDEMPOTENCY:
                            ledger.fire("counter", id, "add", idempotency_key=new)
                        elif chance.random() < 0.5:
                            ledger.fire("counter", id, "add")
                        else:
                            ledger.start("counter", new)
        rebuild(ledger.path)
        assert ledger.verify().ok


def test_a_changed_branch_does_not_let_an_instance_start_twice(ledger):
    ids = [f"{number}0" for number in range(100, 300)]
    with ledger.batch():
        for id in ids:
            ledger.start("counter", id)
    # A branch holds the first key of a leaf, and no value after it.
    data = (ledger.path / "data.mdb").read_bytes()
    id = next(id for id in ids if data.count(b"counter\0" + id.encode()) > 1)
    key = b"counter\0" + id.encode()
    flip(ledger.path, key, -1)
    flip(ledger.path, key[:-1] + b"1{", -2)
    with damaged("instances"):
        ledger.start("counter", id)
    with damaged("instances"):
        in_batch(ledger, ledger.start, "counter", id)


@pytest.mark.every_backend
@pytest.mark.parametrize("at", [5, -1], ids=["key", "value"])
def test_a_changed_idempotency_row_does_not_let_a_command_run_twice(counters, backend, at):
    before = size(counters)
    flip(counters.path, row(counters, "idempotency", b"key-a2"), at)
    with damaged("idempotency"):
        in_batch(counters, counters.start, "counter", "b", idempotency_key="key-a2")
    with pytest.raises(Error) as caught:
        counters.start("counter", "b", idempotency_key="key-a2")
    assert caught.value.code == ("conflict" if backend == "authority" else "damaged")
    assert size(counters) == before


@pytest.mark.postgres_too
def test_an_action_does_not_run_again_because_its_row_is_hidden(ledger):
    runs = []
    ledger.once("pay-1", lambda: runs.append(1))
    flip(ledger.path, b"\0pay-1{", -2, 2)
    with damaged():
        ledger.once("pay-1", lambda: runs.append(2))
    assert runs == [1]


def test_a_changed_catalog_or_definition_is_not_decided_by(ledger, monkeypatch):
    with ledger.batch():  # Else the check of the head would hash the definition's record too.
        for number in range(20):
            ledger.start("counter", str(number))
    monkeypatch.setattr("stateledger.engine.system.programs._compiled", {})
    flip(ledger.path, b"ctx.n + 1", -1, 2)
    with Ledger.open(ledger.path) as other, damaged("record"):
        other.start("counter", "c")
    flip(ledger.path, row(ledger, "instances", b"_machine\0review"), 45)
    with damaged("instances"):
        ledger.start("review", "pr", {"author": "ann"})


def test_a_list_by_state_neither_skips_nor_invents(counters):
    for at in (0, 9, -1):
        flip(counters.path, b"counter\0open\0a6", at)
        with damaged("states"):
            counters.instances("counter", state="open")
        rebuild(counters.path)
    assert len(counters.instances("counter", state="open")) == 5


@pytest.mark.parametrize("at", [0, 7, -3, -1], ids=["far later", "a moment", "trigger", "id"])
def test_a_changed_timer_is_neither_fired_nor_forgotten(tmp_path, at):
    clock = FakeClock()
    with Ledger.create(tmp_path / "ledger", clock=clock) as ledger:
        ledger.declare(ALARM)
        ledger.start("alarm", "a")
        flip(ledger.path, row(ledger, "timers", b""), at)
        clock.advance("2d")
        with damaged("timers"):
            ledger.tick()
        rebuild(ledger.path)
        ledger.tick()
        assert ledger.history("alarm", "a")[-1].trigger == "ring"


def test_a_changed_saved_state_is_not_a_first_answer(ledger):
    with ledger.batch():
        ledger.start("counter", "c")
        for number in range(70):
            ledger.fire("counter", "c", "add", idempotency_key=f"k{number}")
    flip(ledger.path, b'"context":{"n":63', -1)
    with damaged("snapshots"):
        ledger.fire("counter", "c", "add", idempotency_key="k62")


def test_a_changed_tree_node_is_not_signed(ledger):
    with ledger.batch():
        for number in range(20):
            ledger.start("counter", str(number))
    flip(ledger.path, row(ledger, "tree", b""), -1)
    with Ledger.open(ledger.path) as other:
        with pytest.raises(Unavailable, match="do not hash to the root in its checkpoint"):
            other.start("counter", "c")
        rebuild(ledger.path)
        other.start("counter", "c")
        assert other.verify().error is None


@pytest.mark.parametrize("id", ["a4", "last"])
def test_a_changed_record_is_neither_delivered_nor_backed_up(counters, tmp_path, id):
    path = copy_of(counters, tmp_path / "copy")
    flip(path, f'"id":"{id}","revision":1,"trigger":"create"'.encode(), -2)
    with Ledger.open(path) as copy:
        with damaged("record"), copy.snapshot() as snapshot:
            list(snapshot.events())
        with damaged("record"):
            copy.history("review" if id == "last" else "counter", id)
        with damaged("record"):
            backup(copy, tmp_path / "backup", with_key=False)


@pytest.fixture
def secrets(ledger):
    """The record of each piece, in the order that they lie."""
    pieces = {"kept": "one", "large": LARGE, "gone": "two", "last": "three"}
    with ledger.batch():
        for id in pieces:
            ledger.start("counter", id)
    return {id: ledger.fire("counter", id, "add", {"secret": pieces[id]}).seq for id in pieces}


KEY, PLACE, SIZE, MARK = 20, 47, 55, 56


@pytest.mark.every_backend
def test_a_changed_content_row_does_not_misdirect_an_erasure(ledger, secrets):
    text = row(ledger, "content", seq_key(secrets["gone"]))
    pack = ledger.path / "private" / "content" / "pack"
    before = size(ledger), pack.read_bytes()
    for at in (KEY, PLACE, SIZE, MARK):
        with flipped(ledger.path, text, at), damaged("content"):
            ledger.erase("counter", "gone", reason="asked")
    assert (size(ledger), pack.read_bytes()) == before


@pytest.mark.postgres_too
@pytest.mark.parametrize("at", [PLACE, SIZE], ids=["place", "size"])
def test_new_content_is_not_written_over_old(ledger, secrets, at):
    flip(ledger.path, row(ledger, "content", seq_key(secrets["last"])), at, 4)
    with damaged("content"):
        ledger.fire("counter", "kept", "add", {"secret": "new"})
    with suppress(Unavailable):
        ledger.erase("counter", "kept", reason="asked")
    rebuild(ledger.path)
    assert ledger.content(secrets["last"], "secret") == b"three"


@pytest.mark.postgres_too
@pytest.mark.parametrize("at", [KEY, MARK], ids=["key", "mark"])
def test_an_erasure_does_not_sweep_away_a_file_whose_row_changed(ledger, secrets, at):
    flip(ledger.path, row(ledger, "content", seq_key(secrets["large"])), at)
    with suppress(Unavailable):
        ledger.erase("counter", "last", reason="asked")
    rebuild(ledger.path)
    assert ledger.content(secrets["large"], "secret") == LARGE.encode()
    assert b"three" not in (ledger.path / "private" / "content" / "pack").read_bytes()


def test_new_content_is_not_written_over_a_piece_whose_row_is_lost(ledger, secrets, tmp_path):
    path = copy_of(ledger, tmp_path / "copy")
    with raw_table(path, "content") as rows:
        assert rows.last() and rows.delete()
    with Ledger.open(path) as copy, damaged("content"):
        copy.fire("counter", "kept", "add", {"secret": "new"})


def test_nothing_is_signed_for_a_ledger_whose_own_row_is_lost(reviews, bob, tmp_path):
    path = copy_of(reviews, tmp_path / "copy")
    with raw_table(path, "instances") as rows:
        assert rows.set_key(b"_ledger\0self") and rows.delete()
    with Ledger.open(path) as copy:
        with damaged("instances"):
            copy.fire("review", "pr", "approve", **bob.signing)
        rebuild(path)
        assert copy.fire("review", "pr", "approve", **bob.signing).state == "merged"


def test_a_piece_is_not_erased_twice_by_a_changed_mark(ledger, secrets):
    ledger.erase("counter", "gone", reason="asked")
    flip(ledger.path, row(ledger, "content", seq_key(secrets["gone"])), -1)
    with damaged("content"):
        ledger.erase("counter", "gone", reason="asked again")


def test_a_backup_does_not_leave_a_piece_out_by_a_changed_mark(ledger, secrets, tmp_path):
    flip(ledger.path, row(ledger, "content", seq_key(secrets["kept"])), -1)
    with damaged("content"):
        backup(ledger, tmp_path / "backup", with_key=False)


def test_a_changed_link_does_not_erase_another_instance(ledger, secrets):
    seq = ledger.fire("counter", "gone", "add").seq
    ledger.start("counter", "after")
    assert secrets["gone"] ^ 1 in secrets.values()
    flip(ledger.path, f'"prior":{secrets["gone"]}}}'.encode(), -2)
    with damaged(f"record {seq}"):
        ledger.erase("counter", "gone", reason="asked")


def test_rows_of_an_earlier_release_are_checked_against_their_records(tmp_path):
    path = shutil.copytree(ROOT / "tests" / "frozen" / "format-1" / "ledger", tmp_path / "old")
    with raw_table(path, "instances") as rows:
        stored = dict(rows)
    with Ledger.open(path) as ledger:
        for key, value in stored.items():
            name = key.decode().split("\0", 1)
            assert not caches.has_checksum(key, value)
            assert encode(ledger.get(*name)) == value
            flip(path, key + value, (key + value).rindex(b'"revision":') + 11)
            with damaged():
                ledger.get(*name)


def test_an_earlier_release_may_write_a_row_between_ours(tmp_path):
    with Ledger.create(tmp_path / "ledger") as ledger:
        ledger.declare(COUNTER)
        plain = encode(ledger.start("counter", "c"))
    with raw_table(ledger.path, "instances") as rows:
        rows.put(b"counter\0c", plain)
    assert verify(ledger.path).error is None
    with Ledger.open(ledger.path) as ledger:
        assert ledger.fire("counter", "c", "add").context["n"] == 1
        assert b'"crc":' in row(ledger, "instances", b"counter\0c")
