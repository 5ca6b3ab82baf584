"""What must hold after every fault. It runs in a process of its own, which no fault strikes."""

import shutil
from collections import Counter, defaultdict
from collections.abc import Iterable
from pathlib import Path

from stateledger.engine import Error, Event, Ledger, Refused, Snapshot, verify
from stateledger.projections import read_view
from stateledger.projections.builtin import BUILT_IN
from stateledger.projections.views import view_path
from stateledger.services.audit import audit

from .action_checks import admits_a_run, loose_ends
from .drivers.base import digest
from .drivers.notes import NOTE
from .scene import Ack, Acted, Copied, Erased, Failure, Idle, Recorded, Scene, Seen

LOST = "nothing acknowledged is lost"
TWICE = "no outside action ran twice"
VIEWS = "views equal a rebuild"
VERIFIES = "the ledger verifies"
WRITABLE = "work goes on"
ENDS = "every action ends"
WAITS = "no wait is endless"
CLEAN = "errors are clean"
CHECKS = LOST, TWICE, VIEWS, VERIFIES, WRITABLE, ENDS, WAITS, CLEAN

Records = Counter[tuple[str, str]]
"""How many there are of each machine and trigger."""


class Checker:
    """Of one ledger. Each check goes over all that was acknowledged since it was made."""

    def __init__(self, scene: Scene, key: str, hosts: int) -> None:
        self._replicas = [scene.host(number) for number in range(hosts)]
        self._scene = scene
        self._key = key
        self._acks: list[Ack] = []
        self._in_copies: Records = Counter()

    def __call__(self, acks: list[Ack]) -> Records | Failure:
        self._acks += acks
        try:
            self._check_copies([ack for ack in acks if isinstance(ack, Copied)])
            # Before the ledger is read: a supervisor may still be at work.
            runs = self._runs()
            for replica in self._replicas:
                _check_replica(replica)
            self._verify()
            with Ledger.open(self._scene.ledger, readonly=True) as ledger:
                with ledger.snapshot() as snapshot:
                    events = list(snapshot.events())
                    self._check_acks(snapshot, events, runs)
                    _check_tokens(events)
                    _check_world(snapshot, runs)
                    if any(isinstance(ack, Idle) for ack in acks):
                        for problem in loose_ends(snapshot, self._scene):
                            raise Failure(ENDS, problem)
                _check_views(ledger)
        except Failure as failure:
            return failure
        return self._in_copies + _count(events)

    def _runs(self) -> Counter[str]:
        world = self._scene.world
        return Counter(str(run.parent.relative_to(world)) for run in world.rglob("run-*"))

    def _verify(self) -> None:
        heads = [ack.checkpoint for ack in self._acks if isinstance(ack, Seen)]
        since = max(heads, key=lambda note: int(note.split("\n")[1]), default=None)
        report = audit(self._scene.ledger, trust=self._key, since=since)
        if report.ok:
            return
        check = VIEWS if report.code == "bad_cache" else VERIFIES
        if audit(self._scene.ledger, trust=self._key).ok:
            check = LOST
        raise Failure(check, f"{report.code}: {report.error}")

    def _check_acks(self, snapshot: Snapshot, events: list[Event], runs: Counter[str]) -> None:
        histories, erased, secrets = defaultdict(list), set(), set()
        for event in events:
            histories[event.machine, event.id].append(event)
            if (event.machine, event.trigger) == ("_ledger", "erase"):
                erased |= {piece["seq"] for piece in event.data["content"]}
        for ack in self._acks:
            if isinstance(ack, Recorded):
                history = histories[ack.machine, ack.id]
                if not any(_fulfils(snapshot, event, ack, erased) for event in history):
                    raise Failure(LOST, f"the ledger does not hold {ack}")
            elif isinstance(ack, Acted) and not runs[ack.key]:
                raise Failure(LOST, f"{ack.key} was reported as done, and never ran")
            elif isinstance(ack, Erased):
                secrets.update(ack.secrets)
        homes = (self._replicas or [self._scene.ledger]) if secrets else []
        for path in (path for home in homes for path in home.rglob("*")):
            stored = _bytes_of(path)
            if left := [secret for secret in secrets if secret in stored]:
                raise Failure(LOST, f"{left[0]!r} was erased, and is still in {path}")

    def _check_copies(self, acks: list[Copied]) -> None:
        """One that was cut short is either no ledger yet, or a whole one."""
        least_sizes = {path.parent: 0 for path in self._scene.copies.glob("*/data.mdb")}
        for path, least_size in (least_sizes | dict(acks)).items():
            report = verify(path)
            if not report.ok:
                raise Failure(VERIFIES, f"the copy {path}: {report.code}: {report.error}")
            if report.size < least_size:
                raise Failure(LOST, f"the copy {path} has {report.size} of {least_size} records")
            with Ledger.open(path, readonly=True) as copy:
                acts = copy.history("_ledger", "self")
            own = [each for each in acts if each.trigger in ("restore", "fork", "resume")]
            if not own:
                raise Failure(TWICE, f"the copy {path} was never held, so it could act again")
            self._in_copies += _count(own)
        shutil.rmtree(self._scene.copies, ignore_errors=True)


class Checking:
    """What the checking process does. It is sent a `Checker` for each ledger, and then acks."""

    def __call__(self, order: Checker | list[Ack]) -> Records | Failure:
        if isinstance(order, Checker):
            self._checker = order
            return Counter()
        return self._checker(order)


def _check_replica(path: Path) -> None:
    """It catches up, and then holds exactly what the database does."""
    from stateledger.services import shared

    try:
        shared.check(path)
    except Error as error:
        check = LOST if error.code == "diverged" else VERIFIES
        raise Failure(check, f"{error.code}: {error.message}") from None


def _count(events: Iterable[Event]) -> Records:
    return Counter((event.machine, event.trigger) for event in events)


def _bytes_of(path: Path) -> bytes:
    # Closing a lock file would drop this process's locks on it.
    try:
        return path.read_bytes() if path.is_file() and path.name != "lock.mdb" else b""
    except FileNotFoundError:
        return b""


def _fulfils(snapshot: Snapshot, event: Event, ack: Recorded, erased: set[int]) -> bool:
    if ack.trigger not in (None, event.trigger) or ack.revision not in (None, event.revision):
        return False
    if any(event.data.get(field) != value for field, value in ack.data.items()):
        return False
    try:
        stored = {field: digest(snapshot.content(event.seq, field)) for field in ack.content}
    except Refused:
        return event.seq in erased
    return stored == ack.content


def _check_tokens(events: list[Event]) -> None:
    """A command is recorded once at most, and a batch whole or not at all."""
    added = (event for event in events if (event.machine, event.trigger) == (NOTE, "add"))
    tokens = Counter(event.data["token"] for event in added)
    for token, count in tokens.items():
        batch, _, half = token.partition("/")
        if count > 1:
            raise Failure(TWICE, f"the command {token} was recorded {count} times")
        if half and tokens[f"{batch}/first"] != tokens[f"{batch}/second"]:
            raise Failure(LOST, f"half of the batch {batch} is missing")


def _check_world(snapshot: Snapshot, runs: Counter[str]) -> None:
    for key, count in runs.items():
        if count > 1:
            raise Failure(TWICE, f"{key} ran {count} times")
        effect, job = snapshot.find("effect", key), snapshot.find("job", key)
        action = snapshot.find("action", key)
        if not (
            (effect and effect.state != "denied")
            or (job and job.context["committed"])
            or (action and admits_a_run(action))
        ):
            raise Failure(TWICE, f"{key} ran, and the ledger would let it run again")


def _check_views(ledger: Ledger) -> None:
    """`audit` has compared each as it was stored. This is what a reader gets."""
    for projection in BUILT_IN:
        if view_path(ledger.path, projection).exists():
            with read_view(ledger, projection) as view:
                rows, seq = list(view.rows.scan()), view.snapshot.size - 1
            with read_view(ledger, projection, at=seq) as rebuilt:
                if rows != list(rebuilt.rows.scan()):
                    raise Failure(VIEWS, f"the view {projection.name} differs at record {seq}")
