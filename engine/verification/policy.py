"""What the auditor brings from outside: a key, a kept checkpoint, pinned rules."""

from collections.abc import Iterable

from stateledger.eventstore.errors import Invalid, Refused
from stateledger.eventstore.keys import Verifier
from stateledger.eventstore.notes import Checkpoint
from stateledger.eventstore.values import show

from ..machine import Machine
from .report import Report


class Policy:
    """A ledger can't choose its own."""

    def __init__(self, trust: str | None, since: str | None, rules: Iterable[Machine] | None):
        try:
            self.trust = None if trust is None else Verifier.parse(trust)
            self.since = None if since is None else Checkpoint.parse(since, "the kept checkpoint")
        except Invalid as error:
            raise Refused(error.code, error.message) from None
        self.pinned = None if rules is None else {machine.digest for machine in rules}

    def check_trust(self, report: Report) -> None:
        if self.trust is None:
            report.not_checked.append("whose ledger this is: key not pinned (--trust)")
        elif str(self.trust) in report.keys:
            report.checked.append("the trusted key")
        else:
            other = self.trust.name != report.origin
            why = (
                f"belongs to another ledger, {show(self.trust.name)}"
                if other
                else "never signed it"
            )
            raise Invalid("untrusted_key", f"the trusted key {why}; this one has {report.keys[0]}")

    def check_since(self, report: Report, root_then: bytes | None) -> None:
        kept = self.since
        if kept is None:
            report.not_checked.append("a rewrite or rollback by the key's holder (--since)")
            return
        if kept.origin != report.origin:
            problem = f"belongs to another ledger, {show(kept.origin)}"
            raise Invalid("other_ledger", f"the kept checkpoint {problem}")
        keys = [Verifier.parse(key) for key in report.keys]
        is_signed = any(kept.note.is_signed_by(key) for key in keys)
        # A rollback may have taken with it the rotation that brought the checkpoint's key.
        caveat = "" if is_signed else " (its key is none of this ledger's)"
        if not is_signed and any(kept.note.signatures_of(key) for key in keys):
            raise Invalid("bad_signature", "the kept checkpoint's signature is not valid")
        if kept.size > report.size:
            problem = (
                f"it has {report.size} records, and the kept checkpoint{caveat} has {kept.size}"
            )
            raise Invalid("rollback", f"the ledger was rolled back: {problem}")
        if kept.root != root_then:
            problem = f"its first {kept.size} records are not those of the kept checkpoint{caveat}"
            raise Invalid("rewrite", f"the ledger was rewritten: {problem}")
        if not is_signed:
            raise Invalid("bad_signature", "the kept checkpoint is signed by no key of this ledger")
        report.checked.append(f"that it extends the kept checkpoint of {kept.size} records")
