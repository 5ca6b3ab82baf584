"""Move the trusted ref in step with the ledger.

A move locks the ref at its old place, records the new commit as pending, moves the ref, and
records that. Whatever a crash leaves undone, `finish_move` does.
"""

from __future__ import annotations

import logging
import shlex
from collections.abc import Callable
from typing import TYPE_CHECKING, TypeVar

from stateledger.engine import Refused, Unavailable
from stateledger.engine.host.local_files import Lock
from stateledger.engine.store.holding import is_live, refuse_if_held
from stateledger.eventstore.telemetry import log
from stateledger.eventstore.values import printable
from stateledger.eventstore.write_lock import TIMEOUT_VARIABLE, lock_timeout
from stateledger.machines.repository import ID

from ..key_holder import record_finding
from .git import REF, Git
from .records import Repository, find_repository, open_git

if TYPE_CHECKING:
    from stateledger.engine import Ledger

T = TypeVar("T")


def in_turn(ledger: Ledger, work: Callable[[], T]) -> T:
    """One thread of one process at a time, so a pending move that is found has lost its mover."""
    from stateledger.engine.ledger.ledger import submitter_of  # An audit loads no writer.

    path = ledger.path / "private" / "git.lock"
    timeout_s = lock_timeout(submitter_of(ledger).lock_timeout_s)
    path.touch(0o600)
    with Lock(path, keep_file=True) as lock:
        if not lock.acquire(timeout_s):
            problem = f"waited {timeout_s:g} s for another command on the repository to end"
            advice = (
                "If it is suspended, resume or end it. "
                f"To wait longer, set {TIMEOUT_VARIABLE} or lock_timeout_s"
            )
            raise Unavailable("busy", f"{ledger.path} is busy: {problem}. {advice}")
        return work()


def finish_move(ledger: Ledger) -> None:
    """Call it `in_turn`. A restored ledger moves no ref until it is resumed."""
    found = find_repository(ledger)
    if found is None or found.pending is None or not is_live(ledger):
        return
    head, pending = found.head, found.pending
    with open_git(found) as git:
        if git.trusted() != pending:
            require_ref(git, head)
            if head is not None and not _has_commit(git, pending):
                record_finding(ledger, "repository", ID, "abandon")
                log(logging.WARNING, "apply_abandoned", lost_commit=pending)
                return
            with git.moving_ref(head, pending):
                log(logging.INFO, "finishing_move", commit=pending)
        else:
            git.sync_ref()  # Its mover may have died just before doing so.
    record_finding(ledger, "repository", ID, "settle")


def require_live(ledger: Ledger) -> None:
    refuse_if_held(ledger, "moves no ref")


def require_ref(git: Git, expected: str | None) -> None:
    found = git.trusted()
    if found == expected:
        return
    if expected is None:
        problem = f"{REF} already exists, at {printable(found or '')}: another ledger may track"
        advice = f"If none does: {_git_command(git)} update-ref --no-deref -d {REF}"
        raise Refused("ref_exists", f"{problem} this repository. {advice}", found=found)
    raise Refused("ref_moved", ref_fault(git, found, expected), found=found, expected=expected)


def ref_fault(git: Git, found: str | None, expected: str, advice: str = "") -> str:
    where = "is missing" if found is None else f"points to {printable(found)}"
    repair = f"{_git_command(git)} update-ref --no-deref {REF} {expected}"
    advice = advice or f". To put it back: {repair}"
    return f"{REF} {where}, and should point to {expected}{advice}"


def describe_unfinished(repository: Repository) -> str | None:
    if repository.pending is None:
        return None
    id = repository.changeset_id
    act, again = ("the apply", f"changeset apply {id}") if id else ("tracking", "repo track PATH")
    return f"{act} of {repository.pending} is unfinished; `stateledger {again}` finishes it"


def _git_command(git: Git) -> str:
    return f"git --git-dir {printable(shlex.quote(git.git_dir))}"


def _has_commit(git: Git, id: str) -> bool:
    """`git gc` prunes a commit that no ref has reached."""
    try:
        git.read("commit", id)
    except Unavailable as error:
        if error.code not in ("bad_object", "shallow_clone"):
            raise
        return False
    return True
