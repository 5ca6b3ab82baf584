"""Check an LMDB file's structure without mapping it: a corrupt map can crash its reader."""

import re
import struct
import sys
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from .plain_reads import DATA_FILE
from .roots import root_fault

WALKED_BYTES = 1 << 20
"""A file of up to this size is walked whole each time that it is opened."""
_META_BYTES = 2 * 65536
# The releases whose walker the tests have compared with `_quick_walk`; others walk unaided.
_COMPARED = ("3.0.0",)
_PAGE_HEADER_BYTES = 16
_IDENTITY = struct.Struct("<Q2xH")
"""A page's number and flags."""
_BOUNDS = struct.Struct("<12xHH")
# A row's size, its flags and its key's size, in 8 bytes. The key follows, and then the value.
_NODE_HEADER = struct.Struct("<IHH")
_OFFSET = struct.Struct("<H")


def opening_fault(path: Path, in_any_order: Collection[str]) -> str | None:
    """What can be found out before each opening, at little cost: all, if the file is small."""
    is_small = (path / DATA_FILE).stat().st_size <= WALKED_BYTES
    if is_small and (fault := structure_fault(path, in_any_order=in_any_order)):
        return fault
    before = _meta_pages(path)
    if (fault := root_fault(path)) and _meta_pages(path) == before:
        return _corrupt(path, fault)
    return None


def structure_fault(path: Path, *, in_any_order: Collection[str] = ()) -> str | None:
    """The first fault in the file, if it is at rest. A live writer makes the walk meaningless.

    `in_any_order` names tables in which keys that are out of order are no fault.
    """
    import lmdb
    from lmdb.verify import verify

    if not (path / DATA_FILE).is_file():
        return f"{path / DATA_FILE} is not a regular file"
    is_compared = lmdb.__version__ in _COMPARED and sys.byteorder == "little"
    walk: Any = _quick_walk if is_compared else verify
    before = _meta_pages(path)
    try:
        faults = walk(str(path))
    except OSError:
        raise
    except Exception as error:  # The walker's input is hostile, so any failure is a finding.
        faults = [str(error) or type(error).__name__]
    tables = "|".join(in_any_order)
    faults = (
        [each for each in faults if not re.search(rf"\b({tables})\b.* out of order", each)]
        if tables
        else faults
    )
    if not faults or _meta_pages(path) != before:
        return None
    return _corrupt(path, faults[0])


def _corrupt(path: Path, fault: str) -> str:
    return f"{path / DATA_FILE} is truncated or corrupt ({fault})"


def _meta_pages(path: Path) -> bytes:
    with open(path / DATA_FILE, "rb") as file:
        return file.read(_META_BYTES)


def _quick_walk(path: str) -> Any:
    """`lmdb.verify`, except that a page of plain, sound rows is checked in one tight loop.

    It also checks that a branch's keys divide its children. Else a search would miss a row that
    a walk finds.
    """
    from lmdb import verify

    floors: dict[int, bytes] = {}
    misplaced: list[str] = []

    class Walker(verify._Verifier):
        def _walk_branch(self, ctx: dict[str, Any], pgno: int, buf: bytes, depth: int) -> None:
            if self.hdrsz == _PAGE_HEADER_BYTES and not ctx["is_free"]:
                with suppress(struct.error):
                    floors.update(_floors(buf, floors.pop(pgno, None)))
            super()._walk_branch(ctx, pgno, buf, depth)  # type: ignore[no-untyped-call]

        def _walk_page(self, ctx: dict[str, Any], pgno: int, depth: int) -> None:
            keys = self._plain_keys(ctx, pgno)
            last_key, floor = ctx["last_key"] or b"", floors.get(pgno)
            if keys and last_key < (keys[0] if floor is None else floor) <= keys[0]:
                floors.pop(pgno, None)
                self.live[pgno] = 1
                ctx["maxdepth"], ctx["last_key"] = max(ctx["maxdepth"], depth), keys[-1]
                ctx["leaf"] += 1
                ctx["entries"] += len(keys)
            else:
                super()._walk_page(ctx, pgno, depth)  # type: ignore[no-untyped-call]

        def _plain_keys(self, ctx: dict[str, Any], pgno: int) -> list[bytes]:
            """None unless it is a leaf of an ordinary table, and sound as far as it alone shows."""
            is_plain = ctx["key_cmp"] is verify._cmp_lexical and not ctx["is_free"]
            is_new = verify.NUM_METAS <= pgno < self.next_pgno and not self.live[pgno]
            if self.errors or not (is_plain and is_new and self.hdrsz == _PAGE_HEADER_BYTES):
                return []
            page = self.read_page(pgno)  # type: ignore[no-untyped-call]
            is_leaf = page and _IDENTITY.unpack_from(page) == (pgno, verify.P_LEAF)
            return _sound_keys(page) if is_leaf else []

        def _walk_leaf(self, ctx: dict[str, Any], pgno: int, buf: bytes) -> None:
            floor, last_key = floors.pop(pgno, None), ctx["last_key"] or b""
            super()._walk_leaf(ctx, pgno, buf)  # type: ignore[no-untyped-call]
            if floor is not None and not self.errors:
                first_key = _node(buf, _OFFSET.unpack_from(buf, _PAGE_HEADER_BYTES)[0])[1]
                if not last_key < floor <= first_key:
                    misplaced.append(f"{ctx['name']} DB: page {pgno} is out of order for a search")

    file = Path(path, DATA_FILE)
    with open(file, "rb", buffering=1 << 16) as data:
        return Walker(data, file.stat().st_size).verify() or misplaced  # type: ignore[no-untyped-call]


def _floors(branch: bytes, own: bytes | None) -> Iterator[tuple[int, bytes]]:
    """Each child's page, and the least key that a search looks for there."""
    lower, _ = _BOUNDS.unpack_from(branch)
    for index, (offset,) in enumerate(_OFFSET.iter_unpack(branch[_PAGE_HEADER_BYTES:lower])):
        child, key = _node(branch, offset)
        if (floor := key if index else own) is not None:
            yield child, floor


def _node(page: bytes, offset: int) -> tuple[int, bytes]:
    """The page that it points to, if it is in a branch, and its key."""
    low, high, key_size = _NODE_HEADER.unpack_from(page, offset)
    start = offset + _NODE_HEADER.size
    return low | high << 32, page[start : start + key_size]


def _sound_keys(page: bytes) -> list[bytes]:
    """The keys of a leaf whose rows are inline, in bounds and in order; else none."""
    lower, upper = _BOUNDS.unpack_from(page)
    end, keys, last = len(page), [], b""
    if lower % 2 or not _PAGE_HEADER_BYTES < lower <= upper <= end:
        return []
    header = _NODE_HEADER.unpack_from
    try:
        for at in memoryview(page)[_PAGE_HEADER_BYTES:lower].cast("H"):
            size, flags, key_size = header(page, at)
            key_end = at + 8 + key_size
            key = page[at + 8 : key_end]
            if flags or at < upper or key_end + size > end or key <= last:
                return []
            keys.append(last := key)
    except struct.error:
        return []
    return keys
