import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from polling import until
from stateledger.engine import Ledger, Unavailable
from stateledger.eventstore.keys import Verifier, to_base64
from stateledger.eventstore.merkle import Frontier, leaf_hash
from stateledger.eventstore.notes import Checkpoint
from stateledger.eventstore.tiles import TiledTree, edge_of, tile_path
from stateledger.services.mirror import export_tiles
from stateledger.services.mirror.sources import open_source
from support import absent, cli, cli_json, copy_of, raw_table, refused, shared, size
from tiled import Cosigner, files_of, grow

# Where Debian's golang-golang-x-mod-dev puts its source.
GO_PATH = Path("/usr/share/gocode")


def tree_in(path):
    return TiledTree(open_source(path), Checkpoint.parse((path / "checkpoint").read_text()))


def test_paths_and_widths_are_those_of_the_specification():
    assert tile_path(2, 1234067) == "tile/2/x001/x234/067"
    assert tile_path("entries", 1000, 255) == "tile/entries/x001/000.p/255"
    assert list(edge_of(70_000)) == [(0, 273, 112), (1, 1, 17), (2, 0, 1)]
    assert list(edge_of(256)) == [(0, 1, 0), (1, 0, 1)]


def test_our_reader_takes_tesseras_log():
    log = shared("vectors", "tessera-log")
    key = Verifier.parse(json.loads((log / "keys.json").read_text())["vkey"])
    heads = [Checkpoint.parse((log / f"checkpoint.{n}").read_text()) for n in range(16)]
    tree, frontier = TiledTree(open_source(log), heads[-1]), Frontier()
    for head, record in zip(heads[1:], tree.records(), strict=True):
        frontier.push(leaf_hash(record))
        assert head.note.is_signed_by(key)
        assert head.root == frontier.root() == tree.root_at(head.size)


@pytest.mark.slow
def test_go_computes_our_root_from_our_tiles(ledger, tmp_path):
    if not (shutil.which("go") and (GO_PATH / "src/golang.org/x/mod/sumdb/tlog").is_dir()):
        absent("Go, or its sumdb/tlog, is not installed")
    program, tiles = tmp_path / "read_tiles", tmp_path / "tiles"
    build = ["go", "build", "-o", program, Path(__file__).with_name("read_tiles.go")]
    options = {"GO111MODULE": "off", "GOPATH": str(GO_PATH), "CGO_ENABLED": "0", "GOFLAGS": ""}
    subprocess.run(build, env={"GOCACHE": str(tmp_path / "go")} | os.environ | options, check=True)
    grow(ledger, 5, value="large" * 10_000)
    for due in (5, 255, 256, 257, 65_536, 66_001):
        grow(ledger, due)
        Cosigner().cosign(ledger)
        assert export_tiles(ledger, tiles) == due
        said = subprocess.run([program, tiles, ledger.key], stdout=subprocess.PIPE, check=True)
        root = to_base64(Checkpoint.parse(ledger.checkpoint()).root)
        assert said.stdout.decode().split() == [str(due), root]
    assert sum(1 for _ in tree_in(tiles).records()) == due


@pytest.mark.every_backend
def test_only_the_checkpoint_and_partial_tiles_change(ledger, tmp_path):
    tiles, before, witness = tmp_path / "tiles", {}, Cosigner()
    for due in (20, 21, 256, 300, 512, 1030):
        grow(ledger, due)
        witness.cosign(ledger)
        export_tiles(ledger, tiles)
        now = files_of(tiles)
        assert [name for name in before if now.get(name, before[name]) != before[name]] in (
            [],
            ["checkpoint"],
        )
        assert all(".p/" in name for name in before.keys() - now.keys())
        before = now
    export_tiles(ledger, tmp_path / "at once")
    assert files_of(tmp_path / "at once").items() <= now.items()
    assert [name for name in now if "entries" in name and ".p" in name] == ["tile/entries/004.p/6"]
    ledger.export(tmp_path / "plain")
    lines = (tmp_path / "plain" / "events.jsonl").read_bytes().splitlines()
    assert list(tree_in(tiles).records()) == lines


def test_cosignatures_go_along_and_private_content_does_not(ledger, tmp_path):
    tiles, witness = tmp_path / "tiles", Cosigner()
    early = ledger.checkpoint() + witness.cosign(ledger)
    ledger.start("counter", "c")
    ledger.fire("counter", "c", "add", {"secret": "hunter2"})
    export_tiles(ledger, tiles)
    assert (tiles / "checkpoint").read_text() == ledger.checkpoint()
    witness.cosign(ledger, ago_s=5)
    newest = witness.cosign(ledger)
    export_tiles(ledger, tiles)
    files = files_of(tiles)
    assert files["checkpoint"].decode() == ledger.checkpoint() + newest
    assert files["cosigned/000"].decode() == early
    assert sum(name.startswith("cosigned/") for name in files) == 3
    assert not any(b"hunter2" in each or b"PRIVATE" in each for each in files.values())


def test_a_record_that_is_too_large_for_a_bundle_has_a_file(ledger, tmp_path):
    grow(ledger, 5, value="x" * 32_000)
    grow(ledger, 6, value="x" * 33_000)  # It is in `data`, and again in `set`.
    export_tiles(ledger, tiles := tmp_path / "tiles")
    *_, fitting, large = tree_in(tiles).records()
    assert len(fitting) <= 0xFFFF < len(large)
    assert files_of(tiles / "large") == {leaf_hash(large).hex(): large}
    assert (tiles / "tile/entries/000.p/6").read_bytes().endswith(fitting + b"\0\0")


def test_tiles_of_another_history_are_left_alone(ledger, tmp_path):
    tiles = tmp_path / "tiles"
    with Ledger.open(copy_of(ledger, tmp_path / "twin")) as twin:
        grow(ledger, 6)
        export_tiles(ledger, tiles)
        before = files_of(tiles)
        with refused("rollback", "it has 3 records"):
            export_tiles(twin, tiles)
        grow(twin, 300, value="other")
        with refused("rewrite"):
            export_tiles(twin, tiles)
    with Ledger.create(tmp_path / "other") as other, refused("other_ledger"):
        export_tiles(other, tiles)
    assert files_of(tiles) == before
    ledger.export(tmp_path / "plain")
    for taken in (tmp_path / "plain", tmp_path, ledger.path, tiles / "checkpoint"):
        with refused("not_empty"):
            export_tiles(ledger, taken)


def test_a_changed_record_is_not_published(ledger, tmp_path):
    grow(ledger, 300, value="true")
    with raw_table(path := copy_of(ledger, tmp_path / "copy"), "events") as rows:
        key = (100).to_bytes(8, "big")
        rows.put(key, rows.get(key).replace(b'"true"', b'"fake"'))
    with Ledger.open(path) as changed, pytest.raises(Unavailable, match="damaged"):
        export_tiles(changed, tmp_path / "tiles")
    assert not (tmp_path / "tiles" / "checkpoint").exists()


@pytest.mark.slow
def test_a_kill_never_leaves_a_head_ahead_of_its_tiles(ledger, crashes, tmp_path):
    def extend(path):
        with Ledger.open(path) as copy:
            export_tiles(copy, path / "tiles")

    grow(ledger, 250)
    extend(ledger.path)
    grow(ledger, 259)
    grow(ledger, 260, value="large" * 10_000)
    Cosigner().cosign(ledger)
    export_tiles(ledger, tmp_path / "whole")
    sizes = set()
    for path in crashes(ledger, extend):
        tree = tree_in(path / "tiles")
        assert sum(1 for _ in tree.records()) == tree.checkpoint.size
        sizes.add(tree.checkpoint.size)
        extend(path)
        files = files_of(path / "tiles")
        assert files_of(tmp_path / "whole").items() <= files.items() and ".draft" not in files
    assert sizes == {250, 260}


@pytest.mark.postgres_too
def test_watching_follows_commits_and_cosignatures(ledger, tmp_path):
    tiles, place = tmp_path / "tiles", ("--ledger", ledger.path)
    command = [sys.executable, "-m", "stateledger.interfaces.cli", "--json", *place, "export"]
    with subprocess.Popen([*command, tiles, "--tiles", "--watch"], stdout=subprocess.PIPE) as watch:
        try:
            assert json.loads(watch.stdout.readline())["result"]["size"] == size(ledger)
            assert cli_json(*place, "export", tiles, "--tiles", status=3)["code"] == "busy"
            grow(ledger, 300)
            assert json.loads(watch.stdout.readline())["result"]["size"] == 300
            line = Cosigner().cosign(ledger)
            until(lambda: (tiles / "checkpoint").read_text().endswith(line))
        finally:
            watch.terminate()


def test_options_that_do_not_go_together(ledger, tmp_path):
    for options in (("--tiles", "--content"), ("--watch",)):
        assert cli("--ledger", ledger.path, "export", tmp_path / "t", *options).returncode == 2
    assert not (tmp_path / "t").exists()
