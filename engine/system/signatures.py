"""What an actor signs, and the check of it. specs/signing.md is the normative description.

`decide` asks only that a signed transition's command has a signature. Writing and verifying both
call `check_signature` first, since it needs a record's hash, which no rule can see.
"""

import json
import re
from typing import Any, Protocol

from stateledger.eventstore.errors import damaged
from stateledger.eventstore.sshsig import Signature, fingerprint
from stateledger.eventstore.values import show

from ..decision.evaluation import Obstacle
from ..decision.refusals import refusal
from ..decision.world import World
from ..model.command import Command
from ..model.instance import Instance
from . import CATALOG, LEDGER, LEDGER_ID, SYSTEM_MACHINES
from .programs import declared
from .shipped import SHIPPED

SIGNER = "signer"
SIGNER_DIGESTS = frozenset(digest for digest, name in SHIPPED.items() if name == SIGNER)
"""Of that machine's released versions. Under other rules, a revoked key might come back."""

# Characters that a terminal hides or acts on. JSON itself escapes those below U+0020.
_UNSEEN = re.compile(
    "[\x7f-\x9f\xad\u061c\u180e\u200b-\u200f\u2028-\u202e\u2060-\u206f\ufeff\U000e0000-\U000e007f]"
)
_quoted = json.encoder.encode_basestring
# What `json.dumps(ensure_ascii=False, sort_keys=True)` would build anew for every statement.
_json_parts = json.encoder.c_make_encoder(  # type: ignore[attr-defined]
    None, json.JSONEncoder().default, _quoted, None, ": ", ", ", True, False, True
)


class Hashed(World, Protocol):
    def hash_of(self, seq: int) -> str:
        """In hex. It is never asked of a record before the signer machine's declaration."""


def anchor_of(world: World, command: Command, before: Instance | None) -> int:
    """The `seq` of the record whose hash ties a signature to one history."""
    if before is None:
        entry = world.instance(CATALOG, command.machine)
        last = declared(entry, command.machine, command.version).seq
    else:
        last = before.seq
    # So that a verifier need keep no hash of a ledger in which nobody can sign.
    signers = world.instance(CATALOG, SIGNER)
    if signers is None or signers.seq <= last:
        return last
    return max(last, min(int(each["seq"]) for each in signers.context["versions"].values()))


def statement_of(world: Hashed, command: Command, before: Instance | None) -> str:
    """`command` has its payload as a record holds it, and `before` is its instance."""
    own = world.instance(LEDGER, LEDGER_ID)
    if own is None:
        raise damaged("the instances index lacks the ledger's own row")
    ledger: dict[str, Any] = own.context
    version = before.version if before else world.program(command.machine, command.version).version
    anchor = anchor_of(world, command, before)
    # Two forks of one ledger may take the same origin, and share the records before them.
    fork = f"fork key: {_quoted(ledger['key'])}\n" if "ancestors" in ledger else ""
    text = (
        "stateledger signed step v1\n"
        f"origin: {_quoted(ledger['origin'])}\n{fork}"
        f"machine: {_quoted(command.machine)}\n"
        f"version: {version}\n"
        f"id: {_quoted(command.id)}\n"
        f"state: {_quoted(before.state) if before else 'null'}\n"
        f"revision: {before.revision if before else 0}\n"
        f"trigger: {_quoted(command.trigger)}\n"
        f"actor: {_quoted(command.actor)}\n"
        f"data: {''.join(_json_parts(command.data, 0))}\n"
        f"after record: {anchor}\n"
        f"with hash: {world.hash_of(anchor)}\n"
    )
    if text.isascii() and "\x7f" not in text:
        return text
    return _UNSEEN.sub(lambda found: json.dumps(found[0])[1:-1], text)


def is_misaimed(command: Command, before: Instance | None) -> bool:
    """Then `decide` refuses it whatever its signature, and says why."""
    is_stale = command.expected_revision not in (None, before.revision if before else 0)
    return is_stale or (before is None) != (command.op == "start")


def check_signature(world: Hashed, command: Command) -> None:
    """Raises `Refused` unless the command's actor signed this very step, with an enrolled key."""
    before = world.instance(command.machine, command.id)
    if is_misaimed(command, before):
        return
    try:
        if command.op == "migrate" or command.machine in SYSTEM_MACHINES:
            raise Obstacle("bad_signature", "a migration or a ledger's own act takes no signature")
        if (signature := Signature.recorded_as(command.signature or "")) is None:
            problem = "its signature is no Ed25519 SSH signature in the namespace stateledger"
            raise Obstacle("bad_signature", problem)
        _check_enrolled(world, signature.key, command.actor)
        if not signature.covers(statement_of(world, command, before).encode()):
            problem = "the signature is not for this step: the step, its payload or its history"
            raise Obstacle("bad_signature", f"{problem} differs from what was signed")
    except Obstacle as obstacle:
        program = world.program(command.machine, before.version if before else command.version)
        raise refusal(obstacle, command, before, program) from None


def _check_enrolled(world: World, key: str, actor: str) -> None:
    code, enrolled = "unknown_signer", world.instance(SIGNER, key)
    if enrolled is None:
        problem = f"is not enrolled; the controller enrols a key for {show(actor)} with signer add"
    elif (
        declared(world.instance(CATALOG, SIGNER), SIGNER, enrolled.version).digest
        not in SIGNER_DIGESTS
    ):
        problem = f'is enrolled by a "{SIGNER}" machine that is not the built-in one'
    elif enrolled.state != "enrolled":
        code, problem = "revoked_key", f"was revoked by record {enrolled.seq}"
    elif enrolled.context["name"] != actor:
        problem = f"is enrolled for {show(enrolled.context['name'])}, not for {show(actor)}"
    else:
        return
    raise Obstacle(code, f"the signature's key, {fingerprint(key)}, {problem}")
