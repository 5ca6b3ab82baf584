"""Starting, stopping, resuming and recovering a session.

At every step, the key that signed the head is in the key file or in the seal. A key is put in
its new place before it leaves the old one, and the head says which place counts.
"""

import logging
import os
import socket
import stat
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from functools import partial
from pathlib import Path
from typing import Literal

import msgspec
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey

from stateledger.engine.backends.authority import protocol
from stateledger.engine.backends.authority.client import Session, read_session
from stateledger.engine.backends.authority.service import NoService
from stateledger.engine.backends.authority.session import (
    LOOPBACK,
    SessionFiles,
)
from stateledger.engine.backends.handover import open_backend
from stateledger.engine.backends.postgres.keys import ReplicaKeys
from stateledger.engine.directory.finding import require_ledger
from stateledger.engine.directory.opening import refuse_mirror
from stateledger.engine.host.clock import system_clock
from stateledger.engine.host.local_files import Lock
from stateledger.engine.host.replica_marks import is_replica
from stateledger.eventstore.errors import Invalid, Refused, Unavailable
from stateledger.eventstore.files import sync_directory, write_atomically
from stateledger.eventstore.keyfile import KeyFile
from stateledger.eventstore.notes import Checkpoint
from stateledger.eventstore.records import encode, format_time
from stateledger.eventstore.signing import Signer
from stateledger.eventstore.telemetry import log

from .keys import SealedKeys, signer_among
from .peer import Identity
from .seal import Seal, unseal
from .server import Server
from .session_records import record_resume, record_seal, record_start, record_step, record_stop
from .writer import Writer

_BACKLOG = 1024
# Outlasts a look at the lock by `status`, or by a client.
_LOCK_TIMEOUT_S = 1.0


class Status(msgspec.Struct):
    state: Literal["stopped", "active", "sealed", "crashed"]
    pid: int | None = None
    started_at: str | None = None


def status(path: Path) -> Status:
    with closing(open_backend(path, system_clock, readonly=True, local=True)) as backend:
        service = backend.service
        # Asked on both sides, as a service may start or stop between the two questions.
        was_alive = service.files.is_alive()
        if not service.has_key():
            return Status("stopped")
        session = read_session(service.files)
        state: Literal["active", "crashed"]
        state = "active" if was_alive or service.files.is_alive() else "crashed"
        if state == "crashed" and service.files.sealed_mark.exists():
            return Status("sealed")
        return Status(state, session.pid, session.started_at) if session else Status(state)


def serve(
    path: Path,
    secret: str,
    token: str,
    actor: str,
    ready: Callable[[Status], None],
    *,
    resume: bool = False,
) -> None:
    """Take the key off the disk or out of the seal, and serve until the controller stops it.

    A session that was stopped sealed goes on under its key; with `resume`, so does a crashed one.
    """
    files = _files_of(path)
    refuse_mirror(path)
    with Lock(files.lock, keep_file=True) as lock, ExitStack() as stack:
        _become_sole_holder(files, lock)
        first: Callable[[Checkpoint], Signer] = _key_file(files).signer_of
        if is_resumed := _is_served(files):
            if not (resume or files.sealed_mark.exists()):
                raise files.crashed()
            first = partial(_sealed_signer, unseal(files.seal, secret))
        seal, is_shared = Seal(files.seal, secret), is_replica(files.ledger)
        keys = SealedKeys(first, seal, is_shared=is_shared)
        writer = Writer(files.ledger, keys)
        stack.callback(writer.release)
        identity = Identity(files.ledger_identity(), X25519PrivateKey.generate(), token)
        listener, port = _listen(files)
        stack.enter_context(listener)
        session = Session(os.getpid(), format_time(system_clock()), port)
        try:
            write_atomically(files.session, encode(session))
            writer.commit(partial(record_resume if is_resumed else record_start, identity, actor))
        except BaseException:
            # A shared ledger's commit may still land, and the seal has its only key.
            may_land = is_shared and files.seal.exists()
            if not (is_resumed or may_land or _is_served(files)):
                _clear(files)
            raise
        files.sealed_mark.unlink(missing_ok=True)
        _remove_key_files(files)

        def stop(actor: str, sealed: bool) -> None:
            if sealed:
                keys.write_seal()  # It may have been removed, and is about to be the only copy.
                writer.commit(partial(record_seal, actor))
                _mark_sealed(files)
            else:
                writer.commit(partial(record_stop, actor))
                _put_key_back(files, keys.current)
            listener.close()
            lock.release()

        log(logging.INFO, "authority_started", pid=session.pid)
        ready(Status("active", session.pid, session.started_at))
        if not Server(listener, identity, writer, stop, partial(_tend, files, writer, keys)).run():
            raise Unavailable("no_ledger", f"{files.ledger} was moved or removed")
        log(logging.INFO, "authority_stopped")


def stop(path: Path, token: str, actor: str, *, sealed: bool = False) -> None:
    with (
        closing(
            open_backend(path, system_clock, readonly=True, local=True, token=token)
        ) as backend,
        suppress(NoService),
    ):
        if backend.service.has_key():
            backend.service.ask((protocol.SealSession if sealed else protocol.StopSession)(actor))
            return
    raise Refused("not_active", f"no authority service is running for {path}")


def recover(path: Path, secret: str, actor: str) -> None:
    """Put the sealed key back on disk, on record. Nothing is touched until the seal has opened."""
    files = _files_of(path)
    if files.is_alive():
        raise _already_active(files)
    if not files.exist():
        raise Refused("not_crashed", f"there is nothing to recover: {path} has no sealed key")
    if not _is_served(files):
        raise Refused("not_crashed", f"there is nothing to recover: the key of {path} is on disk")
    sealed = files.seal.read_bytes() if files.seal.exists() else b""
    signers = unseal(files.seal, secret)
    with Lock(files.lock, keep_file=True) as lock:
        _become_sole_holder(files, lock)
        if not files.seal.exists() or files.seal.read_bytes() != sealed:
            raise Refused("not_crashed", f"the key of {path} has been recovered meanwhile")
        keys = SealedKeys(partial(_sealed_signer, signers), None, is_shared=False)
        try:
            writer = Writer(files.ledger, keys)
            try:
                writer.commit(partial(record_step, "recover", actor))
            finally:
                writer.release()
        except (Invalid, Refused, Unavailable) as error:
            if isinstance(error, Unavailable) and error.code not in ("damaged", "bad_head"):
                raise
            raise _set_key_aside(files, signers, error.message) from None
        _put_key_back(files, keys.current)
    log(logging.INFO, "authority_recovered")


def _files_of(path: Path) -> SessionFiles:
    require_ledger(path)
    return SessionFiles(path.resolve())


def _key_file(files: SessionFiles) -> KeyFile:
    return (ReplicaKeys if is_replica(files.ledger) else KeyFile)(files.ledger)


def _is_served(files: SessionFiles) -> bool:
    try:
        with closing(open_backend(files.ledger, system_clock, readonly=True)) as backend:
            return backend.service.has_key()
    except Unavailable:
        return files.exist()


def _become_sole_holder(files: SessionFiles, lock: Lock) -> None:
    if not lock.acquire(_LOCK_TIMEOUT_S):
        raise _already_active(files)


def _already_active(files: SessionFiles) -> Refused:
    return Refused("already_active", f"an authority service is running for {files.ledger}")


def _listen(files: SessionFiles) -> tuple[socket.socket, int | None]:
    files.socket.unlink(missing_ok=True)
    if hasattr(socket, "AF_UNIX"):
        listener = socket.socket(socket.AF_UNIX)
        try:
            with files.socket_address() as address:
                listener.bind(address)
            is_shared = files.ledger.stat().st_mode & stat.S_ISGID
            files.socket.chmod(0o660 if is_shared else 0o600)
            listener.listen(_BACKLOG)
            return listener, None
        except OSError as error:  # Some file systems can't hold a socket.
            log(logging.WARNING, "no_unix_socket", reason=error.strerror)
            listener.close()
    listener = socket.create_server((LOOPBACK, 0), backlog=_BACKLOG)
    return listener, listener.getsockname()[1]


def _tend(files: SessionFiles, writer: Writer, keys: SealedKeys) -> bool:
    """Without its seal, the key would end with this process."""
    if not os.path.exists(files.seal):
        log(logging.WARNING, "seal_missing")
        with suppress(OSError):
            keys.write_seal()
    writer.catch_up()
    return os.path.isdir(files.ledger)


def _sealed_signer(signers: list[Signer], head: Checkpoint) -> Signer:
    if (signer := signer_among(signers, head)) is None:
        raise Unavailable("bad_head", "its head is not signed by the sealed key")
    return signer


def _set_key_aside(files: SessionFiles, signers: list[Signer], problem: str) -> Unavailable:
    """No writer finds it there, but `restore` needs it to make a backup writable."""
    paths = [files.seal.with_name(f"recovered-{s.verifier.key_id.hex()}.key") for s in signers]
    for path, signer in zip(paths, signers, strict=True):
        write_atomically(path, f"{signer.reveal()}\n".encode(), private=True)
    advice = f"restore a backup with the key in {' or '.join(map(str, paths))}"
    return Unavailable("bad_head", f"nothing was signed for this ledger: {problem}\n  {advice}")


def _remove_key_files(files: SessionFiles) -> None:
    """With the drafts that a crash left, and keys that were set aside: all are retired now."""
    private = files.seal.parent
    for path in [*private.glob("*signing.key*"), *private.glob("*recovered-*.key*")]:
        path.unlink()
    sync_directory(private)


def _put_key_back(files: SessionFiles, signer: Signer) -> None:
    KeyFile(files.ledger).save(signer)
    _clear(files)


def _mark_sealed(files: SessionFiles) -> None:
    write_atomically(files.sealed_mark, b"")
    for path in (files.socket, files.session):
        path.unlink(missing_ok=True)


def _clear(files: SessionFiles) -> None:
    files.sealed_mark.unlink(missing_ok=True)
    for path in (*files.seal.parent.glob(f"*{files.seal.name}*"), files.socket, files.session):
        path.unlink(missing_ok=True)
    sync_directory(files.seal.parent)
