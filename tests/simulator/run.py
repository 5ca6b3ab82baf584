"""A whole run: it hands out rounds to its lanes until enough faults have struck."""

import math
import os
import resource
import select
import sys
import time
from collections.abc import Iterator

from .lane import Lane
from .linux import Unsupported
from .plan import Plan
from .tally import Abilities, Tally
from .warming import warm_up


class Run:
    """It forks: give it a process to itself."""

    def __init__(self, plan: Plan) -> None:
        self.tally = Tally()
        self.abilities = Abilities(False, {})
        self.cut_short_by: str | None = None
        self._plan = plan
        self._lanes: list[Lane] = []
        self._rounds_begun = 0
        self._deadline_s = time.monotonic() + (plan.minutes or math.inf) * 60

    def rounds(self) -> Iterator[Tally]:
        """Each as it ends, and after it was added to `tally`."""
        warm_up()
        # A limit on file size would make Python cache half a module, and Git dump its core.
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        sys.dont_write_bytecode, os.environ["PYTHONDONTWRITEBYTECODE"] = True, "1"
        try:
            for number in range(self._plan.jobs):
                self._lanes.append(Lane(self._plan, number))
            while self._lanes:
                if option := self._option_that_stops():
                    self.cut_short_by = option
                    break
                yield from self._serve(select.select(self._lanes, [], [])[0][0])
        except KeyboardInterrupt:
            self.cut_short_by = "Ctrl-C"
        finally:
            while self._lanes:
                self._lanes.pop().end()

    def _option_that_stops(self) -> str | None:
        if any(failed.check == self._plan.until for failed in self.tally.failures):
            return "--until"
        return "--max-failures" if len(self.tally.failures) >= self._plan.max_failures else None

    def _serve(self, lane: Lane) -> Iterator[Tally]:
        answer = lane.hear()
        if isinstance(answer, Abilities):
            self.abilities = answer
        else:
            self.tally.add(answer)
            yield answer
        has_failed = isinstance(answer, Tally) and bool(answer.failures)
        if has_failed or not self._employ(lane):
            self._lanes.remove(lane)
            lane.end()
        if has_failed:  # A new one, as its disk may be full or its database down.
            self._lanes.append(Lane(self._plan, lane.number))

    def _employ(self, lane: Lane) -> bool:
        left_out = self.abilities.left_out
        settings = [each for each in self._plan.settings() if each.ground not in left_out]
        if not settings:
            raise Unsupported("; ".join(left_out.values()) or "that theme has no such fault")
        assigned = sum(each.assignment.faults for each in self._lanes if each.assignment)
        wanted = self._plan.faults - self.tally.faults.total() - assigned
        if wanted <= 0:
            return False
        if time.monotonic() >= self._deadline_s:
            self.cut_short_by = "--minutes"
            return False
        assignment = self._plan.assign(self._rounds_begun, settings)
        self._rounds_begun += 1
        lane.give(assignment._replace(faults=min(assignment.faults, wanted)))
        return True
