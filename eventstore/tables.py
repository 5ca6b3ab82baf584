"""Ordered tables of bytes: what every cache and view is made of."""

from collections.abc import Iterator
from heapq import merge
from itertools import groupby
from operator import itemgetter
from typing import Protocol


class Tables(Protocol):
    def get(self, table: str, key: bytes) -> bytes | None: ...

    def scan(
        self, table: str, prefix: bytes = b"", start: bytes = b""
    ) -> Iterator[tuple[bytes, bytes]]:
        """The rows whose keys begin with `prefix`, in order, from `start` on."""


class WritableTables(Tables, Protocol):
    def put(self, table: str, key: bytes, value: bytes) -> None: ...

    def delete(self, table: str, key: bytes) -> None: ...


class Overlay:
    """Changes held in memory over tables that are left as they are."""

    def __init__(self, base: Tables | None = None) -> None:
        self._base = base
        self._changes: dict[str, dict[bytes, bytes | None]] = {}

    def get(self, table: str, key: bytes) -> bytes | None:
        changes = self._changes.get(table, {})
        if key in changes or self._base is None:
            return changes.get(key)
        return self._base.get(table, key)

    def scan(
        self, table: str, prefix: bytes = b"", start: bytes = b""
    ) -> Iterator[tuple[bytes, bytes]]:
        changes = self._changes.get(table, {}).items()
        changed = sorted(row for row in changes if row[0].startswith(prefix) and row[0] >= start)
        stored = self._base.scan(table, prefix, start) if self._base else ()
        for key, rows in groupby(merge(changed, stored, key=itemgetter(0)), itemgetter(0)):
            value = next(rows)[1]
            if value is not None:
                yield key, value

    def put(self, table: str, key: bytes, value: bytes) -> None:
        self._changes.setdefault(table, {})[key] = value

    def delete(self, table: str, key: bytes) -> None:
        self._changes.setdefault(table, {})[key] = None
