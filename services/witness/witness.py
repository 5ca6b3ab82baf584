"""The witness itself: its key, the heads that it has cosigned, and what it agrees to."""

import logging
import os
import sqlite3
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing
from http import HTTPStatus
from http.server import ThreadingHTTPServer
from pathlib import Path

from stateledger.engine import Invalid, Unavailable
from stateledger.eventstore.blocks import surely_ended
from stateledger.eventstore.files import cannot_write, private_opener, sync_directory
from stateledger.eventstore.keys import LOG_KEY, WITNESS_KEY, Verifier, is_key_name
from stateledger.eventstore.merkle import EMPTY_ROOT
from stateledger.eventstore.notes import Checkpoint
from stateledger.eventstore.proof_files import ProofFile
from stateledger.eventstore.signing import Signer, cosign
from stateledger.eventstore.telemetry import log
from stateledger.eventstore.text import StrPath
from stateledger.eventstore.values import bad_value, show
from stateledger.services.proofs.checking import extends
from stateledger.services.proofs.rotations import KeyChain

from .server import Answer, WitnessServer

_LOCK_TIMEOUT_S = 30


class Witness:
    """Its key and its memory share one file, so the key can't outlive what it has promised."""

    def __init__(
        self,
        path: StrPath,
        trust: Iterable[str],
        *,
        name: str | None = None,
        origins: Mapping[str, str] | None = None,
    ) -> None:
        """`trust` has the verifier keys of the ledgers to witness. `name` names a new key.

        `origins` is for other logs, whose origin is not their key's name: it maps one to the other.
        """
        self._logs: dict[str, Verifier] = {}
        for key in (Verifier.given(each, LOG_KEY) for each in trust):
            if self._logs.setdefault(key.name, key) != key:
                raise bad_value(
                    "trust", f"give one key for {show(key.name)}; rotations are followed"
                )
        for origin, key_name in (origins or {}).items():
            if key_name not in self._logs:
                raise bad_value("origins", f"no trusted key is named {show(key_name)}")
            if self._logs.setdefault(origin, self._logs[key_name]).name != key_name:
                raise bad_value("origins", f"{show(origin)} already has another key")
        if name is not None and not is_key_name(name):
            raise bad_value("name", "must be printable ASCII, with no space and no +")
        self._file = Path(path) / "witness.sqlite"
        try:
            self._file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            if not self._file.exists():
                os.close(private_opener(str(self._file), os.O_WRONLY))
                sync_directory(self._file.parent)
        except OSError as error:
            raise cannot_write(self._file.parent, error) from None
        self._signer = self._own_key(name or f"witness/{os.urandom(8).hex()}")
        self.key: str = str(self._signer.verifier)
        """Its verifier key, for auditors."""
        if name not in (None, self._signer.verifier.name):
            raise bad_value("name", f"this witness is already {show(self._signer.verifier.name)}")

    def server(self, host: str = "127.0.0.1", port: int = 0) -> ThreadingHTTPServer:
        """Bound and listening; call its `serve_forever`."""
        try:
            return WitnessServer(self, host, port)
        except OSError as error:
            problem = f"can't listen on {show(host)}, port {port}: {error.strerror or error}"
            raise Unavailable("port_unavailable", problem) from None

    def add_checkpoint(self, body: bytes) -> Answer:
        """The status and body that answer a request. The new head is on disk before it returns."""
        try:
            request = ProofFile.parse(body.decode())
        except (Invalid, UnicodeDecodeError) as error:
            return HTTPStatus.BAD_REQUEST, f"{error}\n"
        head = request.checkpoint
        if request.is_inclusion or head is None:
            return HTTPStatus.BAD_REQUEST, "expected an old size, a proof and a checkpoint\n"
        if head.origin not in self._logs:
            return HTTPStatus.NOT_FOUND, "this witness does not know that origin\n"
        with self._transaction() as state:
            refusal = self._advance(state, request, head)
        status = refusal[0] if refusal else HTTPStatus.OK
        # A signed head that does not fit may be proof that its ledger was rewritten.
        level = logging.WARNING if status == HTTPStatus.UNPROCESSABLE_ENTITY else logging.INFO
        log(level, "witness_answered", origin=head.origin, size=head.size, status=int(status))
        return refusal or (status, cosign(self._signer, head.note.text, int(time.time())))

    def _advance(
        self, state: sqlite3.Connection, request: ProofFile, head: Checkpoint
    ) -> Answer | None:
        row = state.execute("SELECT size, root, keys FROM heads WHERE origin = ?", (head.origin,))
        size, root, followed = row.fetchone() or (0, EMPTY_ROOT, "")
        known, configured = followed.split(), str(self._logs[head.origin])
        if configured not in known:
            known.append(configured)
        try:
            chain = KeyChain(Verifier.parse(known[-1]), request.extra.splitlines())
            _, *brought = chain.check(head, "the checkpoint")
        except Invalid as error:
            return HTTPStatus.FORBIDDEN, f"{error}\n"
        if request.number > head.size:
            return HTTPStatus.BAD_REQUEST, "the old size is above the checkpoint's\n"
        if request.number != size:
            return HTTPStatus.CONFLICT, f"{size}\n"
        is_backdated = any(seq < size for seq, _ in brought)
        if is_backdated or not extends(size, root, head, request.hashes):
            return HTTPStatus.UNPROCESSABLE_ENTITY, "it does not extend the last cosigned head\n"
        keys = " ".join([*known, *(str(key) for _, key in brought)])
        state.execute(
            "REPLACE INTO heads VALUES (?, ?, ?, ?)", (head.origin, head.size, head.root, keys)
        )
        return None

    def _own_key(self, name: str) -> Signer:
        with self._transaction() as state:
            if not state.execute("SELECT 1 FROM sqlite_master").fetchone():
                state.execute("CREATE TABLE own (key TEXT)")
                state.execute("CREATE TABLE heads (origin TEXT PRIMARY KEY, size, root, keys)")
                signer = Signer(name, kind=WITNESS_KEY)
                state.execute("INSERT INTO own VALUES (?)", (signer.reveal(),))
            return Signer.parse(state.execute("SELECT key FROM own").fetchone()[0])

    @surely_ended
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        """One at a time, across threads and processes. A file that has gone is not made anew."""
        uri = f"{self._file.absolute().as_uri()}?mode=rw"
        try:
            with closing(
                sqlite3.connect(uri, timeout=_LOCK_TIMEOUT_S, isolation_level=None, uri=True)
            ) as state:
                state.execute("PRAGMA synchronous = EXTRA")
                # On macOS, a plain sync leaves the data in the drive's cache.
                state.execute("PRAGMA fullfsync = ON")
                state.execute("BEGIN IMMEDIATE")
                yield state
                state.execute("COMMIT")
        except (sqlite3.Error, OverflowError) as error:
            raise Unavailable("storage", f"can't use {self._file}: {error}") from None
