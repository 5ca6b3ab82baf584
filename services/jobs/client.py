"""`Jobs`: what a caller can ask. Of all these calls, only `start` can cause a send."""

import builtins
import os
from collections.abc import Callable
from contextlib import suppress

import msgspec

from stateledger.engine import Ledger, Refused, Unavailable
from stateledger.engine.decision.refusals import unknown_instance
from stateledger.engine.declaration.builtin import is_declared
from stateledger.engine.host.waiting import Deadline
from stateledger.engine.ledger.ledger import submitter_of
from stateledger.engine.model.wording import unknown
from stateledger.engine.store.conflicts import retry_on_conflict
from stateledger.engine.store.holding import is_live
from stateledger.engine.system import CATALOG
from stateledger.eventstore.text import StrPath
from stateledger.eventstore.values import bad_value, check_id, show
from stateledger.machines.job import ANSWERED, FAILED, MACHINE, STAGING

from ..owners import Owner
from .endings import ending_of, reason_in
from .intake import DEFAULT_SPANS_MS, checked_prompt, held, record_job, working_directory
from .job import JOB, Job, sweep
from .registry import Configured
from .results import Manifest, Result, inline_text, remove
from .status import Status, status_of

_INTERRUPTIBLE = ("uploading", "staging_input")
# Outlasts another caller's brief look at the lock.
_GLANCE_S = 0.25
_CLAIM_S, _RECEIPT_S, _LOCK_S = 30, 2, 30
# Between a job's record and its supervisor's start, another caller would take it for stranded.
_STRANDED_S = 2
_MOST_REVIVALS = 5
_LEFT_BEHIND = "it stayed with the original ledger, and never moves in this copy; cancel it here"


class Jobs:
    def __init__(
        self,
        ledger: Ledger,
        providers: Configured | None = None,
        *,
        revive: bool = True,
        owner: Owner | None = None,
    ) -> None:
        """`providers` maps each name that a caller may choose to a `type` and its options.

        With `revive=False`, asking about a job never replaces a supervisor that has died.
        `owner` is the machine and id of an instance that new jobs belong to, and are erased with.
        """
        self._ledger = ledger
        self._providers = providers or {}
        self._revives = revive
        self._owner = owner

    def start(
        self,
        prompt: str | bytes,
        *,
        provider: str | None = None,
        id: str | None = None,
        session: str | None = None,
        continues: str | None = None,
        task_id: str | None = None,
        workspace: StrPath | None = None,
        deadline_ms: int = DEFAULT_SPANS_MS["deadline_ms"],
        stall_ms: int = DEFAULT_SPANS_MS["stall_ms"],
        keep_ms: int = DEFAULT_SPANS_MS["keep_ms"],
    ) -> Status:
        """Submit, and return without the answer. Called again, it sends only what never went."""
        submitter_of(self._ledger).refuse_in_batch("starting a job")
        raw = checked_prompt(prompt)
        id = f"job-{os.urandom(6).hex()}" if id is None else id
        if session is not None and continues is not None:
            raise bad_value("session", "give a session or a job to continue, not both")
        if provider is not None and provider not in self._providers:
            raise Refused("unknown_provider", unknown("provider", provider, self._providers))
        owner = self._owner if task_id is None else ("task", task_id)
        if self._find(id) is None:
            earlier = None if continues is None else self._job(continues)
            if provider is None and earlier is not None:
                provider, entry = earlier["provider"], earlier.settings["provider"]
            else:
                provider = provider or self._only_provider()
                entry = self._providers[provider]
            spans_ms = {"deadline_ms": deadline_ms, "stall_ms": stall_ms, "keep_ms": keep_ms}
            try:
                record_job(
                    self._ledger,
                    id,
                    prompt=raw,
                    provider_name=provider,
                    entry=entry,
                    directory=working_directory(workspace),
                    session=session,
                    conversation=earlier["conversation"] if earlier else None,
                    spans_ms=spans_ms,
                    owner=owner,
                )
            except Refused as refused:
                if refused.code != "already_exists":
                    raise
        job = self._job(id)
        if task_id is not None and job.owner != owner:
            problem = f"job {show(id)} exists, and does not belong to the task {show(task_id)}"
            raise Refused("conflict", f"{problem}; give this one a new id", id=id, state=job.state)
        if _holds(job, raw):
            self._submit(job)
        sweep(self._ledger)
        return self.status(id)

    def status(self, id: str) -> Status:
        """How the job stands now."""
        job = self._job(id)
        self._revive(job)
        return self._status(job)

    def wait(self, id: str, *, timeout_s: float | None = None) -> Status:
        """Until waiting is no longer the thing to do. Raises `TimeoutError`; the job goes on."""
        deadline = Deadline(timeout_s)
        self._job(id)  # A database that never answered is not waited for.
        return deadline.outlast(lambda: self._wait(id, deadline))

    def _wait(self, id: str, deadline: Deadline) -> Status:
        job, revivals, stranded = self._job(id), 0, Deadline(_STRANDED_S)
        while True:
            revivals += self._revive(job)
            status, revision = self._status(job), job.instance.revision
            # A supervisor is at work on a job in doubt only if there is something new to see.
            is_in_doubt = job.state == "uncertain_submission" and revivals <= 1 and deadline.left_s
            if status.next_poll_ms is not None or (is_in_doubt and job.lock.is_held()):
                stranded.restart()
            elif job.state != "prepared" or not (stranded.left_s and deadline.left_s):
                return status
            if revivals > _MOST_REVIVALS:
                problem = f"the supervisor of job {show(id)} keeps dying; the job is left as it is"
                raise Unavailable("supervisor_failed", problem, id=id, state=job.state)
            if not deadline.pause():
                fate = "it goes on" if job.is_here else f"only host {show(status.host)} can move it"
                problem = f"job {show(id)} is still {job.state}; {fate}"
                raise deadline.missed(problem, **msgspec.structs.asdict(status))
            job.refresh()
            if job.instance.revision != revision:
                revivals = 0

    def result(self, id: str) -> Result:
        """The answer, as often as it is asked for. A failed job's refusal holds what there is."""
        job = self._job(id)
        if job.state == "delivery_blocked" and self._revives and job.is_here:
            self._publish_again(job)
        if job.state == "abandoned" or job["answer_seq"] is None:
            raise _no_answer(self.status(id))
        sweep(self._ledger)
        manifest = self._published(job)
        text = inline_text(manifest.body)
        self._move(job, "deliver", lambda: job.state == "ready")
        if job.state == "delivered":
            self._complete(job)
        body = manifest.body
        result = Result(
            id=id,
            state=job.state,
            text=text,
            path=body.path,
            size=body.size,
            sha256=body.sha256,
            exit_status=job["exit_status"],
            **msgspec.structs.asdict(ending_of(job["proof"])),
            attachments=manifest.attachments,
            expires_at=manifest.expires_at,
        )
        if job.state == "provider_error":
            files = "".join(f"\n  {k}: {v.path}" for k, v in manifest.attachments.items())
            ending = "" if result.exit_status is None else f", exit status {result.exit_status}"
            if reason := reason_in(job.home / "work"):
                ending += f": {reason}"
            message = f"job {show(id)} failed: {job['error']}{ending}\n  output: {body.path}{files}"
            raise Refused("provider_error", message, **msgspec.to_builtins(result))
        return result

    def ack(self, id: str) -> Status:
        """Try again the clean-up that `result` could not confirm."""
        job = self._job(id)
        if job.state not in ("delivered", "completed"):
            problem = f"job {show(id)} is {job.state}: its result has not been delivered"
            raise Refused("not_delivered", problem, id=id, state=job.state)
        self._complete(job)
        return self._status(job)

    def extend(self, id: str, deadline_ms: int) -> Status:
        """Set the deadline anew, counted from now."""
        self._move(self._job(id), "extend", lambda: True, deadline_ms=deadline_ms)
        return self.status(id)

    def cancel(self, id: str) -> Status:
        """Give the job up, and end its work. On another host, its supervisor does the ending."""
        job = self._job(id)
        self._move(job, "abandon", lambda: job.state != "abandoned")
        if job.is_here:
            with job.lock:
                # A supervisor that is sending just now ends the work itself, and then lets go.
                job.lock.acquire(_LOCK_S)
                is_ended = job.clean_up()
            if not is_ended:
                problem = f"job {show(id)} is abandoned, but its work may go on; cancel it again"
                raise Unavailable("cancel_unconfirmed", problem, id=id)
        return self._status(job)

    def list(
        self, *, state: str | None = None, after: str | None = None, limit: int | None = None
    ) -> builtins.list[Status]:
        """By id, as they are on record."""
        if not self._is_declared():
            return []
        found = self._ledger.instances(JOB, state=state, after=after, limit=limit)
        return [self._status(Job(self._ledger, each)) for each in found]

    def _is_declared(self) -> bool:
        return is_declared(MACHINE, self._ledger.find(CATALOG, JOB))

    def _find(self, id: str) -> Job | None:
        check_id(id)
        found = self._ledger.find(JOB, id) if self._is_declared() else None
        return None if found is None else Job(self._ledger, found)

    def _job(self, id: str) -> Job:
        if (job := self._find(id)) is None:
            raise unknown_instance(JOB, id)
        return job

    def _only_provider(self) -> str:
        if len(self._providers) != 1:
            known = ", ".join(self._providers) or "none"
            raise Refused("provider_needed", f"name a provider; configured: {known}")
        return next(iter(self._providers))

    def _status(self, job: Job) -> Status:
        is_stranded = job.state in STAGING and job.is_here and not job.lock.is_held()
        if is_stranded:
            job.refresh()  # Its supervisor may have finished since it was read.
        status = status_of(job, is_stranded=is_stranded and job.state in STAGING)
        if job.state not in ANSWERED + FAILED and not job.is_here and not is_live(self._ledger):
            status.next_poll_ms, status.advice = None, _LEFT_BEHIND
        return status

    def _submit(self, job: Job) -> None:
        if not job.is_here or job["accepted"] or job.state in FAILED:
            return
        if job.state == "uncertain_submission" and job.observe().phase != "not_sent":
            return
        if not job["committed"] and not is_live(self._ledger):
            raise held(job.id)
        attempt, is_launched = job["attempt"], False
        claim, receipt = Deadline(_CLAIM_S), Deadline(_RECEIPT_S)
        if job["committed"]:
            is_launched = job.supervise(may_send=True, timeout_s=_GLANCE_S)
            if not is_launched:
                return
        while claim.left_s and receipt.pause():
            is_supervised = job.lock.is_held()
            job.refresh()
            if job["accepted"] or job.state in FAILED:
                return
            if not is_launched and job["attempt"] == attempt:
                is_launched = job.supervise(may_send=True)
            elif not is_supervised:
                return
            if job["attempt"] == attempt and not job["committed"]:
                receipt.restart()

    def _revive(self, job: Job) -> bool:
        """Replace a supervisor that has died, by one that can't send."""
        if job.state in (*ANSWERED, *FAILED, "delivery_blocked") or not self._revives:
            return False
        if not (job["committed"] or job.state in _INTERRUPTIBLE) or not job.is_here:
            return False
        with suppress(Refused, Unavailable):  # It was erased, or this user may only read.
            if job.state == "uncertain_submission" and job.observe().phase == "unknown":
                return False
            return not job.lock.is_held() and job.supervise(may_send=False)
        return False

    def _move(self, job: Job, trigger: str, is_wanted: Callable[[], bool], **data: int) -> None:
        def attempt() -> None:
            job.refresh()
            if is_wanted():
                job.fire(trigger, **data)

        retry_on_conflict(attempt)

    def _complete(self, job: Job) -> None:
        if job.is_here and job.clean_up():
            self._move(job, "ack", lambda: job.state == "delivered")

    def _publish_again(self, job: Job) -> None:
        from .supervisor import Supervisor

        with job.lock:
            if job.lock.acquire(_LOCK_S):
                Supervisor(job, may_send=False).run()

    def _published(self, job: Job) -> Manifest:
        """From the ledger again, if the files have expired, were changed or lie on another host."""
        try:
            self._ledger.content(job["prompt_seq"], "settings")
        except Refused:
            remove(job.home)
            raise Refused("erased", f"job {show(job.id)} was erased", id=job.id) from None
        if manifest := job.results.checked():
            return manifest
        with job.lock:
            if not job.lock.acquire(_LOCK_S):
                raise Unavailable("busy", f"job {show(job.id)} is being published; ask again")
            expires_us = job.keep_files()
            with self._ledger.snapshot() as snapshot:
                answer = snapshot.stream_content(job["answer_seq"], "answer")
                return job.results.checked() or job.results.publish(answer, {}, expires_us)


def _holds(job: Job, prompt: bytes) -> bool:
    """False if its prompt was erased. Refuses if it is another."""
    try:
        recorded = job.prompt()
    except Refused:
        return False
    if recorded != prompt:
        problem = f"job {show(job.id)} exists, with another prompt; give this one a new id"
        raise Refused("conflict", problem, id=job.id, state=job.state)
    return True


def _no_answer(status: Status) -> Refused:
    why = f" ({status.error})" if status.error else ""
    advice = "" if status.state in FAILED else f"; {status.advice or 'wait for it'}"
    message = f"job {show(status.id)} has no result: it is {status.state}{why}{advice}"
    code = status.state if status.state in FAILED else "not_ready"
    return Refused(code, message, **msgspec.structs.asdict(status))
