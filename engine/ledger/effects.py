"""Outside actions, at most once: to call one, to settle or close one, and to list the unsettled."""

import logging
from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec import UNSET

from stateledger.eventstore.errors import Refused
from stateledger.eventstore.telemetry import log
from stateledger.eventstore.values import check_id, check_type, show, storable_copy

from ..model.instance import Instance
from .effect_records import EFFECT, EffectRecords, verdict
from .findings import NothingHappened as NothingHappened
from .findings import checked_finding
from .once import Call, Once
from .once import Uncertain as Uncertain
from .steps import take
from .submitter import Submitter

# Outlasts another caller's brief look at the lock.
_GLANCE_S = 0.25
_LISTED = ("action", "attempt", "host")


class Unsettled(msgspec.Struct):
    key: str
    status: str
    """`running` here, claimed `elsewhere`, or `uncertain`."""
    action: str
    attempt: int
    host: str
    since: str


class Effects:
    def __init__(self, submitter: Submitter) -> None:
        self._submitter = submitter
        self._records = EffectRecords(submitter)

    def once(self, call: Call) -> Any:
        once = self.prepare(call)
        with once.lock:
            return take(once.steps())

    def prepare(self, call: Call) -> Once:
        return Once(self._records, call)

    def resolve(
        self, key: str, *, happened: bool, result: Any, evidence: str, host_is_gone: bool
    ) -> Instance:
        given = {} if result is UNSET else {"result": result}
        finding = checked_finding({"happened": happened, "evidence": evidence, **given})
        self._check_request("resolve", key, host_is_gone)
        trigger, data = verdict(finding)
        if happened:
            return self._records.fire(key, trigger, data)
        return self._end_attempt(key, trigger, data, host_is_gone=host_is_gone)

    def close(self, key: str, *, reason: str, host_is_gone: bool) -> Instance:
        data = {"reason": storable_copy(reason, "reason")}
        self._check_request("close_effect", key, host_is_gone)
        return self._end_attempt(key, "close", data, host_is_gone=host_is_gone)

    def get(self, key: str) -> Instance:
        check_id(key, "key")
        if (effect := self._records.find(key)) is None:
            message = f"there is no effect with the key {show(key)}"
            raise Refused("unknown_instance", message, machine=EFFECT, id=key)
        return effect

    def unsettled(self) -> Iterator[Unsettled]:
        records = self._records
        for state in ("uncertain", "claimed") if records.is_declared() else ():
            with self._submitter.read() as reader:
                effects = reader.instances(EFFECT, state=state)
            for effect in effects:
                if records.is_elsewhere(effect):
                    status = "elsewhere"
                elif state == "claimed" and records.lock(effect.id).is_held():
                    status = "running"
                elif records.get(effect.id).revision == effect.revision:
                    status = "uncertain"
                else:
                    continue
                action, attempt, host = map(effect.context.__getitem__, _LISTED)
                yield Unsettled(effect.id, status, action, attempt, host, effect.entered_at[0])

    def _check_request(self, what: str, key: str, host_is_gone: bool) -> None:
        check_type(host_is_gone, bool, "host_is_gone")
        self._submitter.refuse_in_batch(what)
        self.get(key)

    def _end_attempt(
        self, key: str, trigger: str, data: dict[str, Any], *, host_is_gone: bool
    ) -> Instance:
        """Deny or close, unless its claimant may still be at work."""
        self._submitter.check_in_place()
        records = self._records
        with records.lock(key) as lock:
            is_free = lock.acquire(_GLANCE_S)
            effect = records.get(key)
            host, is_elsewhere = effect.context["host"], records.is_elsewhere(effect)
            if not is_free or (is_elsewhere and not host_is_gone):
                message = f"effect {show(key)} may yet happen: {records.holder(effect)}"
                raise Refused("running", message, key=key, host=host)
            if is_elsewhere:
                ended = records.fire_migrated(effect, trigger, data | {"gone_host": host})
                log(logging.WARNING, "effect_claim_overridden", id=key, host=host)
                return ended
            if trigger == "close":
                return records.fire_migrated(effect, trigger, data)
            return records.fire(key, trigger, data, effect.revision)
