"""`Actions`: see a ledger's actions, and settle those that no worker can."""

from collections.abc import Iterator
from itertools import islice
from typing import Any

from stateledger.eventstore.blocks import surely_ended
from stateledger.eventstore.errors import Refused
from stateledger.eventstore.values import bad_value, check_type, show, storable_copy

from ..declaration.do import ACTION, FAN_OUT
from ..host.quantities import check_count
from ..ledger.ledger import Ledger, submitter_of
from ..model.instance import Instance
from ..model.wording import unknown
from ..store.snapshot import reader_of
from .claimants import whereabouts
from .overview import UNFINISHED, ActionSummary, Overview
from .results import result_fields


class Actions:
    """The actions of one ledger. Settling takes the controller's role, and `offer` takes none."""

    def __init__(self, ledger: Ledger) -> None:
        check_type(ledger, Ledger, "ledger")
        self._ledger = ledger
        self._submitter = submitter_of(ledger)

    def unfinished(
        self,
        *,
        status: str | None = None,
        handler: str | None = None,
        attention: bool = False,
        after: str | None = None,
        limit: int | None = None,
    ) -> list[ActionSummary]:
        """By handler and then by age. `attention` keeps the uncertain and the untaken ones."""
        if status is not None and status not in UNFINISHED:
            raise bad_value("status", unknown("status", status, UNFINISHED))
        if limit is not None:
            check_count(limit, "limit")
        for name, text in (("handler", handler), ("after", after)):
            if text is not None:
                _check_text(text, name)
        with self._overview() as overview:
            found = overview.unfinished(
                status=status, handler=handler, attention=attention, after=after
            )
            return list(islice(found, limit))

    def get(self, id: str) -> ActionSummary:
        """Any action, fan-out or child machine, finished or not."""
        with self._overview() as overview:
            return overview.summary(overview.instance(id))

    def result(self, id: str) -> Any:
        """What it gave, whether or not its owner took that. A private field is bytes."""
        with self._overview() as overview:
            return overview.result(overview.instance(id))

    def resolve(
        self,
        id: str,
        *,
        happened: bool,
        evidence: str,
        result: Any = None,
        host_is_gone: bool = False,
    ) -> ActionSummary:
        """Say whether an uncertain action happened, or correct a result that was not taken.

        One that did not happen is tried again only if it has attempts left, and its worker is known
        to have ended or `host_is_gone`. Otherwise it fails.
        """
        check_type(happened, bool, "happened")
        check_type(host_is_gone, bool, "host_is_gone")
        if not happened and result is not None:
            raise bad_value("result", "an action that did not happen has none")
        action = self._single(id)
        if happened:
            if result is None and action.state.startswith("succeeded."):
                raise bad_value("result", "is needed, as this action is known to have happened")
            data = {"evidence": evidence} | result_fields(action, result)
            return self._fire(action, "confirm", data)
        claimant = whereabouts(self._submitter.path, action)
        if claimant == "here" and action.state in ("running", "uncertain"):
            problem = (
                f"action {show(id)} may yet happen: worker {action.context['worker']} is at work on"
                " this host. Wait for its outcome, or end that process"
            )
            raise Refused("running", problem, id=id)
        data = {"evidence": evidence, "fenced": host_is_gone or claimant == "ended"}
        return self._fire(self._uncertain(action, host_is_gone=host_is_gone), "deny", data)

    def give_up(self, id: str, *, reason: str) -> ActionSummary:
        """Fail an uncertain or a pending action. It is never tried again."""
        action = self._single(id)
        action = action if action.state == "pending" else self._uncertain(action)
        return self._fire(action, "give_up", {"reason": reason})

    def offer(self, id: str) -> ActionSummary:
        """Put an untaken outcome to its owner again, as after the owner's rules were fixed."""
        return self._fire(self._untaken(id), "offer", {})

    def dismiss(self, id: str, *, reason: str) -> ActionSummary:
        """Say that an untaken outcome has been dealt with. Its owner does not move."""
        return self._fire(self._untaken(id), "dismiss", {"reason": reason})

    @surely_ended
    def _overview(self) -> Iterator[Overview]:
        with self._ledger.snapshot() as snapshot:
            yield Overview(reader_of(snapshot), self._submitter.path, self._submitter.now())

    def _instance(self, id: str) -> Instance:
        with self._overview() as overview:
            found = overview.instance(id)
        if found.machine not in (ACTION, FAN_OUT):
            problem = f"{show(id)} is a child machine, which can't be settled; move its owner on"
            raise Refused("no_transition", problem, id=id)
        return found

    def _single(self, id: str) -> Instance:
        action = self._instance(id)
        if action.machine != ACTION:
            problem = f"{show(id)} is a fan-out; name one of its actions, such as {id}.000000"
            raise Refused("no_transition", problem, id=id)
        return action

    def _untaken(self, id: str) -> Instance:
        action = self._instance(id)
        if not action.state.endswith(".untaken"):
            raise self._is_not("untaken", id)
        return action

    def _uncertain(self, action: Instance, *, host_is_gone: bool = False) -> Instance:
        """If its worker is lost and no other worker has recorded that, this does."""
        if action.state == "running":
            if not host_is_gone and self.get(action.id).status == "running":
                problem = (
                    f"action {show(action.id)} is running on host {show(action.context['host'])},"
                    " so it may yet happen. Wait for its outcome, or say that the host is gone"
                )
                raise Refused("running", problem, id=action.id)
            action = self._record_loss(action)
        if action.state != "uncertain":
            raise self._is_not("uncertain", action.id)
        return action

    def _record_loss(self, action: Instance) -> Instance:
        is_known = whereabouts(self._submitter.path, action) == "ended"
        data = {"attempt": action.context["attempt"], "is_known": is_known}
        try:
            return self._ledger.fire(ACTION, action.id, "worker_lost", data)
        except Refused:
            # Its timer, which fires first, or a worker may have recorded it.
            later = self._instance(action.id)
            if later.state == "running" or later.context["attempt"] != data["attempt"]:
                raise
            return later

    def _is_not(self, status: str, id: str) -> Refused:
        problem = f"action {show(id)} is {self.get(id).status}, and not {status}"
        return Refused("no_transition", problem, id=id)

    def _fire(self, action: Instance, trigger: str, data: dict[str, Any]) -> ActionSummary:
        """Only if it has not moved: a finding about one attempt says nothing of the next."""
        self._ledger.fire(
            action.machine, action.id, trigger, data, expected_revision=action.revision
        )
        return self.get(action.id)


def _check_text(text: str, name: str) -> None:
    check_type(text, str, name)
    storable_copy(text, name)
