"""The SQLite file's own bookkeeping: how far it has come, and which indexes were asked for."""

import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing
from hashlib import sha256
from pathlib import Path
from sqlite3 import Connection
from typing import NamedTuple

import msgspec

from stateledger.eventstore.blocks import surely_ended
from stateledger.eventstore.records import encode

from ..views import SQL_VIEW, VIEWS, Stamp
from .folding import create_own_tables
from .layout import create_table, listed, quoted

FILE = "ledger.sqlite"
VERSION = 1
"""Raise it whenever the tables or the fold change."""

_STAMP_TABLE = create_table(
    "_stamp", {"version": "INTEGER", "seq": "INTEGER", "hash": "TEXT", "schema": "TEXT"}
)
_INDEXES_TABLE = create_table("_indexes", {"table_name": "TEXT", "columns": "TEXT"})


class Index(NamedTuple):
    table: str
    columns: tuple[str, ...]

    @property
    def name(self) -> str:
        """No machine's name begins so."""
        return f"_{self.table}({', '.join(self.columns)})"


BY_INSTANCE = Index("events", ("machine", "id"))


def stored_file(ledger_path: Path) -> Path:
    return ledger_path / VIEWS / SQL_VIEW / FILE


def connect(file: Path | None, mode: str = "rw", *, wait_s: float = 5) -> Connection:
    """With no file, a temporary database, which the system removes however the process ends."""
    address = "" if file is None else f"{file.absolute().as_uri()}?mode={mode}"
    database = sqlite3.connect(
        address, timeout=wait_s, isolation_level=None, check_same_thread=False, uri=True
    )
    database.execute("PRAGMA trusted_schema = OFF")
    return database


@surely_ended
def transaction(database: Connection, kind: str = "") -> Iterator[None]:
    database.execute(f"BEGIN {kind}")
    with database:
        yield


def schema_of(database: Connection) -> list[tuple[str, str]]:
    """All that bears on a query's answer. Indexes and their statistics do not."""
    objects = """
        SELECT name, sql FROM sqlite_master
        WHERE type != 'index' AND NOT (type = 'table' AND name GLOB 'sqlite_stat[14]') ORDER BY 1
    """
    return database.execute(objects).fetchall()


def read_stamp(database: Connection) -> Stamp | None:
    """None unless this version made the tables."""
    if ("_stamp", _STAMP_TABLE) not in schema_of(database):
        return None
    match database.execute("SELECT version, seq, hash FROM _stamp LIMIT 2").fetchall():
        case [(version, int(seq), str(hash))] if version == VERSION:
            return Stamp("sql", VERSION, seq, hash)
    return None


def has_stamped_schema(database: Connection) -> bool:
    stamped = database.execute("SELECT schema FROM _stamp").fetchall()
    return stamped == [(_schema_digest(database),)]


def write_stamp(database: Connection, seq: int, hash: str) -> None:
    database.execute("DELETE FROM _stamp")
    row = (VERSION, seq, hash, _schema_digest(database))
    database.execute("INSERT INTO _stamp VALUES (?, ?, ?, ?)", row)


def reset(database: Connection) -> None:
    """Empty tables in place of whatever there is. The indexes that were asked for stay so."""
    indexes = wanted_indexes(database)
    objects = """
        SELECT type, name FROM sqlite_master
        WHERE type IN ('table', 'view') AND name NOT GLOB 'sqlite_*'
    """
    for kind, name in database.execute(objects).fetchall():
        database.execute(f"DROP {kind} IF EXISTS {quoted(name)}")
    database.execute(_STAMP_TABLE)
    database.execute(_INDEXES_TABLE)
    create_own_tables(database)
    want_indexes(database, indexes)


def wanted_indexes(database: Connection) -> list[Index]:
    if ("_indexes", _INDEXES_TABLE) not in schema_of(database):
        return []
    rows = database.execute("SELECT * FROM _indexes").fetchall()
    try:
        return msgspec.convert([(t, msgspec.json.decode(c)) for t, c in rows], list[Index])
    except (msgspec.MsgspecError, TypeError):
        return []


def indexes_wanted_in(file: Path) -> list[Index]:
    """As far as a file that may be damaged tells."""
    try:
        with closing(connect(file)) as database:
            return wanted_indexes(database)
    except sqlite3.Error:
        return []


def want_indexes(database: Connection, indexes: Iterable[Index]) -> None:
    database.execute("DELETE FROM _indexes")
    rows = [(each.table, encode(each.columns).decode()) for each in dict.fromkeys(indexes)]
    database.executemany("INSERT INTO _indexes VALUES (?, ?)", rows)


def make_indexes(database: Connection) -> None:
    """One may wait for its table, as after a ledger was restored to an earlier moment."""
    for index in (BY_INSTANCE, *wanted_indexes(database)):
        if index.columns and set(index.columns) <= set(columns_of(database, index.table)):
            on = f"{quoted(index.table)} ({listed(index.columns)})"
            database.execute(f"CREATE INDEX IF NOT EXISTS {quoted(index.name)} ON {on}")


def columns_of(database: Connection, table: str) -> list[str]:
    return [row[1] for row in database.execute(f"PRAGMA table_info({quoted(table)})")]


def table_names(database: Connection) -> list[str]:
    return [name for name, _ in schema_of(database)]


def _schema_digest(database: Connection) -> str:
    return sha256(encode(schema_of(database))).hexdigest()
