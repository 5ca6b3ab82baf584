"""Verify stored views: each is compared with a fresh fold up to its own `seq`."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from itertools import zip_longest
from pathlib import Path

from stateledger.engine import Error, Event, Instance, Invalid, Ledger, Report, Unavailable
from stateledger.eventstore.environment import Environment
from stateledger.eventstore.integrity import structure_fault
from stateledger.eventstore.records import decode_event, encode
from stateledger.eventstore.tables import Overlay
from stateledger.eventstore.transaction import Transaction
from stateledger.eventstore.values import show

from .rows import ROWS, Projection, Rows
from .views import TABLES, VIEWS, Stamp, apply, stamp_of, view_path


class _StoredView:
    def __init__(self, projection: Projection, stored: Transaction, stamp: Stamp) -> None:
        self.projection = projection
        self.stored = stored
        self.stamp = stamp
        self.fresh = Overlay()
        self.failure: str | None = None

    def fold(self, event: Event) -> None:
        """A view's bug is no finding about the ledger."""
        if self.failure is None:
            try:
                apply(self.projection, event, Rows(self.fresh))
            except Error as error:
                self.failure = error.message


class ViewsCheck:
    topic = "views"

    def __init__(self, path: Path, projections: Sequence[Projection], stack: ExitStack) -> None:
        self._path = path
        self._views: list[_StoredView] = []
        self._unknown = {each.name for each in (path / VIEWS).glob("[!.]*")}
        self._faults: list[Invalid] = []
        for projection in projections:
            if projection.name in self._unknown:
                try:
                    self._open(projection, stack)
                except (Unavailable, OSError):
                    self._faults.append(_fault(projection.name, "can't be read"))
        wanted = [view.projection.machines for view in self._views]
        self.machines: Collection[str] | None = (
            None if None in wanted else {name for each in wanted for name in each or ()}
        )

    def observe(self, event: Event, instance: Instance) -> None:
        for view in self._views:
            machines = view.projection.machines
            if event.seq <= view.stamp.seq and (machines is None or event.machine in machines):
                # A copy: replay's own event shares its values with the state that is verified.
                view.fold(decode_event(encode(event)))

    def finish(self, report: Report) -> None:
        if self._faults:
            raise self._faults[0]
        for view in self._views:
            if view.failure is not None:
                self._unknown.discard(view.stamp.name)
                report.not_checked.append(view.failure)
                continue
            with Ledger.open(self._path, local=True) as ledger, ledger.snapshot() as snapshot:
                if not view.stamp.fits(snapshot):
                    continue
            pairs = zip_longest(view.stored.scan(ROWS), view.fresh.scan(ROWS))
            if any(stored != fresh for stored, fresh in pairs):
                raise _fault(view.stamp.name, f"differs from records 0 to {view.stamp.seq}")
            self._unknown.discard(view.stamp.name)
            report.checked.append(f"the view {view.stamp.name}, at record {view.stamp.seq}")
        for name in sorted(self._unknown):
            report.not_checked.append(f"the view {show(name)}: its stamp is unknown")

    def _open(self, projection: Projection, stack: ExitStack) -> None:
        path = view_path(self._path, projection)
        if not Environment.is_open(path) and (fault := structure_fault(path)):
            raise Unavailable("damaged", fault)
        environment = Environment.acquire(path, TABLES, writable=False)
        stack.callback(environment.release)
        stored = stack.enter_context(environment.read())
        if stamp := stamp_of(stored, projection):
            self._views.append(_StoredView(projection, stored, stamp))


@contextmanager
def views_check(path: Path, projections: Sequence[Projection]) -> Iterator[ViewsCheck]:
    """The check to give `verify`. It holds each view as it is now, until the block ends."""
    with ExitStack() as stack:
        yield ViewsCheck(path, projections, stack)


def _fault(name: str, problem: str) -> Invalid:
    message = f"the view {name} {problem}; `stateledger rebuild` remakes it from the records"
    return Invalid("bad_cache", message, index=name)
