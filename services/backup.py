"""Back a ledger up, and restore one. A backup is an export with content, and perhaps the key."""

import logging
import os
import shutil
from collections.abc import Iterable
from itertools import islice
from pathlib import Path

import msgspec

from stateledger.engine import Invalid, Ledger, Refused, Unavailable, upkeep, verify
from stateledger.engine.acts import RESTORE, RESUME
from stateledger.engine.caches import TABLES
from stateledger.engine.port import Command
from stateledger.engine.system import LEDGER, LEDGER_ID
from stateledger.engine.verification import Progress
from stateledger.engine.verification.subjects import is_export
from stateledger.eventstore import files
from stateledger.eventstore.content import ContentStore, Entry, Reference
from stateledger.eventstore.environment import Environment
from stateledger.eventstore.exports import CONTENT_LEFT_OUT, Export, write_content
from stateledger.eventstore.integrity import DATA_FILE
from stateledger.eventstore.keyfile import KeyFile
from stateledger.eventstore.keys import Signer, to_base64
from stateledger.eventstore.log import EVENTS, Log
from stateledger.eventstore.notes import Checkpoint
from stateledger.eventstore.records import seq_key
from stateledger.eventstore.telemetry import log
from stateledger.eventstore.text import StrPath, read_text
from stateledger.eventstore.witnessed import WITNESSED, copy_witnessed

__all__ = ["Restored", "backup", "restore", "resume"]

_ATTEMPTS = 10
_RECORDS_A_COMMIT = 20_000
_STAGE = "restoring"


class Restored(msgspec.Struct):
    origin: str
    size: int
    """The number of records that were restored, without those that the restore added."""
    writable: bool
    content_missing: int
    """Pieces of private content that the export left out. A writable restore erased them."""
    not_checked: list[str]


def backup(ledger: Ledger, path: StrPath, *, with_key: bool) -> int:
    """Copy one moment of the ledger into an empty directory, and return its size.

    It takes no lock. If a rotation or an erasure overtakes it, it starts again.
    """
    for _ in range(_ATTEMPTS):
        with ledger.snapshot() as snapshot:
            head = snapshot._log.checkpoint()
            try:
                signer = KeyFile(ledger.path).peek(head) if with_key else None
                if signer or not with_key:
                    return upkeep.export(snapshot, Path(path), True, signer)
                failure = Unavailable("no_key", "the ledger's key file did not sign its head")
            except Unavailable as error:
                if error.code != "content_changed":
                    raise
                failure = error
        if ledger.get(LEDGER, LEDGER_ID).seq < head.size:
            raise failure
    raise Unavailable("busy", "erasures or rotations keep overtaking the backup; try again")


def restore(
    source: StrPath,
    path: StrPath,
    *,
    key_file: StrPath | None,
    erase_missing: bool = False,
    trust: str | None = None,
    since: str | None = None,
    witnesses: Iterable[str] = (),
    quorum: int | None = None,
    actor: str | None = None,
    progress: Progress | None = None,
) -> Restored:
    """Verify a backup or an export, then make a ledger of it in an empty directory.

    With `key_file` it is writable, records the restore, and holds outside actions until `resume`.
    Content that the export left out must then be erased on record, which `erase_missing` allows.
    """
    export, path = Export(Path(source)), Path(path)
    if not is_export(export.path):
        raise Unavailable("no_ledger", f"there is no backup or export in {export.path}")
    signer = None if key_file is None else Signer.parse(read_text(key_file))
    report = verify(
        source, trust=trust, since=since, witnesses=witnesses, quorum=quorum, progress=progress
    )
    if not report.ok:
        problem = f"{export.path} does not verify, so nothing was restored: {report.error}"
        raise Refused(report.code or "", problem, **report.details | {"seq": report.seq})
    if signer is not None and str(signer.verifier) != report.keys[-1]:
        why = "was retired" if str(signer.verifier) in report.keys else "did not sign this head"
        raise Refused("bad_key", f"the key in {key_file} {why}; {report.keys[-1]} is needed")
    head = export.checkpoint()
    if to_base64(head.root) != report.root:
        raise Invalid("bad_root", f"{export.path} changed after it was verified")
    # Built out of sight, so that a crash never leaves a ledger that is writable and not held.
    with files.new_directory(path, claim=_STAGE):
        stage = path / _STAGE
        missing = _fill(stage, export, head, progress)
        if signer is not None:
            if missing and not erase_missing:
                problem = f"the export leaves out private content ({len(missing)})"
                advice = "restore a backup, or pass --erase-missing to record it as erased"
                raise Refused("content_missing", f"{problem}; {advice}")
            _make_writable(stage, signer, missing, actor)
        elif missing:
            files.write_atomically(stage / CONTENT_LEFT_OUT, str(head).encode())
        for name in ("private", WITNESSED, CONTENT_LEFT_OUT, DATA_FILE):
            if (stage / name).exists():
                os.replace(stage / name, path / name)
                files.sync_directory(path)
        shutil.rmtree(stage)
    log(logging.INFO, "restored", size=head.size, writable=signer is not None)
    unchecked = [each for each in report.not_checked if each.endswith(("--trust)", "--since)"))]
    return Restored(head.origin, head.size, signer is not None, len(missing), unchecked)


def resume(ledger: Ledger, *, reason: str) -> None:
    """Turn outside actions on again, on record. Only a controller may."""
    upkeep.check_reason(reason)
    if ledger.get(LEDGER, LEDGER_ID).state == "live":
        raise Refused("not_held", "outside actions are already on")
    _record(ledger, RESUME, reason=reason)


def _record(ledger: Ledger, trigger: str, **data: str) -> None:
    ledger._refuse_in_batch(trigger)
    ledger._run(Command("fire", LEDGER, LEDGER_ID, trigger, data, ledger.actor, ledger.role))


def _fill(stage: Path, export: Export, head: Checkpoint, progress: Progress | None) -> list[int]:
    """Returns the `seq` of each piece of content that the export leaves out."""
    (stage / "private").mkdir(mode=0o700)
    copy_witnessed(export.path, stage, head.size)
    environment = Environment.acquire(stage, TABLES, writable=True, create=True)
    try:
        rows = ((seq_key(seq), record) for seq, record in enumerate(export.records()))
        while part := list(islice(rows, _RECORDS_A_COMMIT)):
            environment.write(lambda tables: tables.append(EVENTS, part))
        environment.write(lambda tables: Log(tables).set_note(str(head).encode()))
        upkeep.rebuild(stage, progress=progress)
        with environment.read() as tables:
            pieces = upkeep.pieces(tables)
            if not export.has_content:
                return [reference.seq for reference, _ in pieces]
            _place_content(ContentStore(stage), export, pieces)
            return []
    finally:
        environment.release()


def _place_content(
    store: ContentStore, export: Export, pieces: Iterable[tuple[Reference, Entry]]
) -> None:
    store.path.mkdir(mode=0o700)
    with open(store.pack, "wb", opener=files.private_opener) as pack:
        for reference, entry in pieces:
            stored = upkeep.checked(reference, export.stored(reference))
            if entry.packed:
                pack.seek(entry.offset)
                pack.writelines(stored)
            else:
                write_content(store.path / reference.commitment, stored)
        pack.flush()
        os.fsync(pack.fileno())
    files.sync_directory(store.path)
    files.sync_directory(store.path.parent)


def _make_writable(stage: Path, signer: Signer, missing: list[int], actor: str | None) -> None:
    KeyFile(stage).save(signer)
    with Ledger.open(stage, actor=actor) as ledger:
        _record(ledger, RESTORE)
        with ledger.snapshot() as snapshot:
            owners = {(event.machine, event.id): None for event in map(snapshot.event, missing)}
        for machine, id in owners:
            ledger.erase(machine, id, reason="left out of the export that was restored")
