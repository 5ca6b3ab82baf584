"""Lay a machine out in layers, top to bottom. It knows no instance, so the picture holds still.

States lie on even rows and triggers' labels on odd ones. Arrows that reach one state under one
label share a lane, so "from anywhere to failed" costs one line's width, however many states.
"""

from collections import defaultdict
from dataclasses import dataclass, field
from functools import lru_cache
from graphlib import TopologicalSorter
from itertools import pairwise
from typing import NamedTuple

from rich.cells import cell_len, set_cell_size

from stateledger.engine import Machine
from stateledger.engine.definition import STAY, Definition
from stateledger.eventstore.values import printable

MOST_STATES = 100
MOST_ARROWS = 600
BOX_HEIGHT = 30
_LABEL_HEIGHT = 16
_ROW_PITCH = 46
_GAP = 14
_MARGIN = 12
_START_HEIGHT = 26
_SWEEPS = 12
_ROUNDS = 80

Pair = tuple[str, str]


@dataclass(eq=False)
class Spot:
    """A state's box, a label, or with no text a place where a lane crosses a row."""

    row: int
    text: str = ""
    width: float = 0
    height: float = 0
    x: float = 0
    above: list["Spot"] = field(default_factory=list)
    below: list["Spot"] = field(default_factory=list)

    @property
    def y(self) -> float:
        return _MARGIN + _START_HEIGHT + BOX_HEIGHT / 2 + self.row * _ROW_PITCH


class Lane(NamedTuple):
    label: Spot
    triggers: tuple[str, ...]
    dest: str
    paths: dict[str, str]
    """SVG path data, by source."""


class Layout(NamedTuple):
    width: int
    height: int
    boxes: dict[str, Spot]
    lanes: list[Lane]
    stays: dict[str, list[str]]
    """The triggers that end in the state where they began."""


@lru_cache(maxsize=64)
def lay_out(machine: Machine) -> Layout | None:
    """None if a picture would be too large to read."""
    definition = machine._definition
    arrows, stays = _arrows(definition)
    if len(definition.states) > MOST_STATES or len(arrows) > MOST_ARROWS:
        return None
    boxes = {}
    for state, depth in _depths(definition, arrows).items():
        text = _fitted(state, 30)
        width = max(cell_len(text) * 7.9 + 24 + 16 * (state in stays), 64)
        boxes[state] = Spot(2 * depth, text, width, BOX_HEIGHT)
    routes = _routes(arrows, boxes)
    rows: list[list[Spot]] = [[] for _ in range(max(box.row for box in boxes.values()) + 1)]
    for spot in dict.fromkeys([*boxes.values(), *(s for r in routes.values() for s in r)]):
        rows[spot.row].append(spot)
    width = _place(_untangled(rows))
    lanes: dict[Spot, Lane] = {}
    for (source, dest), route in routes.items():
        lane = lanes.setdefault(route[-2], Lane(route[-2], arrows[source, dest], dest, {}))
        lane.paths[source] = _path(route)
    height = round(rows[-1][0].y + BOX_HEIGHT / 2 + _MARGIN)
    return Layout(width, height, boxes, list(lanes.values()), stays)


def _arrows(definition: Definition) -> tuple[dict[Pair, tuple[str, ...]], dict[str, list[str]]]:
    triggers: dict[Pair, dict[str, None]] = defaultdict(dict)
    for transition in definition.transitions:
        for source in transition.source:
            dest = source if transition.dest == STAY else transition.dest
            triggers[source, dest][transition.trigger] = None
    arrows = {pair: tuple(names) for pair, names in triggers.items() if pair[0] != pair[1]}
    return arrows, {pair[0]: list(names) for pair, names in triggers.items() if pair[0] == pair[1]}


def _depths(definition: Definition, arrows: dict[Pair, tuple[str, ...]]) -> dict[str, int]:
    """The longest way down to each state, leaving out the arrows that close a cycle."""
    onward = {
        source: [dest for dest in definition.states if (source, dest) in arrows]
        for source in definition.states
    }
    seen: set[str] = set()
    finished: list[str] = []

    def visit(state: str) -> None:
        if state not in seen:
            seen.add(state)
            for dest in onward[state]:
                visit(dest)
            finished.append(state)

    visit(definition.create.dest)
    order = finished[::-1]
    # Only a migration reaches the others. They go last, so that the first state stays on top.
    order += [state for state in definition.states if state not in seen]
    depths: dict[str, int] = {}
    for state in order:
        linked = (e for e in depths if (e, state) in arrows or (state, e) in arrows)
        depths[state] = max((depths[earlier] + 1 for earlier in linked), default=0)
    return depths


def _routes(arrows: dict[Pair, tuple[str, ...]], boxes: dict[str, Spot]) -> dict[Pair, list[Spot]]:
    """Each arrow's spots, one a row, from its source to its label and its destination."""
    shared: dict[tuple[str, tuple[str, ...], int], Spot] = {}
    routes = {}
    for (source, dest), triggers in arrows.items():
        first, last = boxes[source], boxes[dest]
        way = 1 if last.row > first.row else -1
        between = range(first.row + way, last.row, way)
        route = [first, *(shared.setdefault((dest, triggers, r), Spot(r)) for r in between), last]
        label = route[-2]
        label.text = _label(triggers)
        label.width, label.height = cell_len(label.text) * 6.7 + 8, _LABEL_HEIGHT
        for upper, lower in pairwise(route[::way]):
            if lower not in upper.below:
                upper.below.append(lower)
                lower.above.append(upper)
        routes[source, dest] = route
    return routes


def _label(triggers: tuple[str, ...]) -> str:
    whole = ", ".join(triggers)
    if len(triggers) == 1 or len(whole) <= 22:
        return _fitted(whole, 22)
    return f"{_fitted(triggers[0], 18)} +{len(triggers) - 1}"


def _fitted(name: str, cells: int) -> str:
    text = printable(name)
    return text if cell_len(text) <= cells else set_cell_size(text, cells - 1) + "…"


def _untangled(rows: list[list[Spot]]) -> list[list[Spot]]:
    """Sort each row by where its neighbours are, up and down, and keep the best order seen."""
    place = {spot: float(index) for row in rows for index, spot in enumerate(row)}
    best, fewest = rows, None
    for sweep in range(2 * _SWEEPS):
        is_down = sweep % 2 == 0
        for row in rows if is_down else rows[::-1]:
            pull = {}
            for spot in row:
                others = (spot.above if is_down else spot.below) or [spot]
                pull[spot] = sum(place[other] for other in others) / len(others)
            if sweep % 4 > 1:
                row.reverse()  # So that ties fall the other way.
            row.sort(key=pull.__getitem__)
            place.update((spot, index) for index, spot in enumerate(row))
        for row in rows:
            _swap_neighbours(row, place)
        crossings = sum(
            _crossings(left.below, right.below, place)
            for row in rows
            for index, left in enumerate(row)
            for right in row[index + 1 :]
        )
        if fewest is None or crossings < fewest:
            best, fewest = [row.copy() for row in rows], crossings
    return best


def _swap_neighbours(row: list[Spot], place: dict[Spot, float]) -> None:
    def cost(left: Spot, right: Spot) -> int:
        above = _crossings(left.above, right.above, place)
        return above + _crossings(left.below, right.below, place)

    for index in range(len(row) - 1):
        left, right = row[index : index + 2]
        if cost(right, left) < cost(left, right):
            row[index : index + 2] = right, left
            place[right], place[left] = index, index + 1


def _crossings(of_left: list[Spot], of_right: list[Spot], place: dict[Spot, float]) -> int:
    return sum(place[left] > place[right] for left in of_left for right in of_right)


def _place(rows: list[list[Spot]]) -> int:
    """Give each spot its `x`, and return the whole width.

    Columns are drawn toward what they are linked to, and pushed apart where they would touch.
    """
    column = _columns(rows)
    x = dict.fromkeys(column.values(), 0.0)
    pulls: dict[Spot, list[Spot]] = {top: [] for top in x}
    for spot, top in column.items():
        pulls[top] += (column[each] for each in spot.above + spot.below if column[each] is not top)
    gaps: dict[Spot, dict[Spot, float]] = {top: {} for top in x}
    for left, right in (pair for row in rows for pair in pairwise(row)):
        lefts, gap = gaps[column[right]], (left.width + right.width) / 2 + _GAP
        lefts[column[left]] = max(gap, lefts.get(column[left], 0))
    order = TopologicalSorter(gaps).static_order()
    limits = [(left, right, gap) for right in order for left, gap in gaps[right].items()]
    for round_left in range(_ROUNDS, 0, -1):
        for top, others in pulls.items():
            wish = sum(x[other] for other in others) / len(others) if others else x[top]
            x[top] += (wish - x[top]) * round_left / _ROUNDS
        for left, right, gap in limits + limits[::-1]:
            overlap = max(x[left] + gap - x[right], 0)
            x[left], x[right] = x[left] - overlap / 2, x[right] + overlap / 2
    for left, right, gap in limits:
        x[right] = max(x[right], x[left] + gap)
    edge = min(x[top] - spot.width / 2 for spot, top in column.items())
    for spot, top in column.items():
        spot.x = round(x[top] - edge + _MARGIN)
    return round(max(spot.x + spot.width / 2 for spot in column) + _MARGIN)


def _columns(rows: list[list[Spot]]) -> dict[Spot, Spot]:
    """For each spot, the top of the column that it shares an `x` with. No two columns cross.

    Lanes choose first, which keeps long arrows straight; then each state takes its middle arrow.
    """
    place = {spot: index for row in rows for index, spot in enumerate(row)}

    def rank(link: tuple[Spot, Spot]) -> tuple[int, float]:
        upper, lower = link
        if BOX_HEIGHT not in (upper.height, lower.height):
            return 0, 0
        box, spot = link if upper.height == BOX_HEIGHT else link[::-1]
        side = box.below if box is upper else box.above
        middle = sum(place[each] for each in side) / len(side)
        return 1 if spot.text else 2, abs(place[spot] - middle)

    column = {spot: spot for spot in place}
    for row in rows:
        straight: list[tuple[Spot, Spot]] = []
        for upper, lower in sorted(((u, each) for u in row for each in u.below), key=rank):
            if all((place[upper] - place[u]) * (place[lower] - place[v]) > 0 for u, v in straight):
                straight.append((upper, lower))
                column[lower] = column[upper]
    return column


def _path(route: list[Spot]) -> str:
    first, *between, last = route
    way = 1 if last.row > first.row else -1
    x, y = _port(first, between[0]), first.y + way * BOX_HEIGHT / 2
    parts = [f"M{x:.0f} {y:.0f}"]
    # Straight through each row, so that it passes beside the row's boxes and never under one.
    stops = [(spot.x, spot.y, _LABEL_HEIGHT / 2 if spot.row % 2 else 13) for spot in between]
    stops = [(to_x, mid_y - way * half, mid_y + way * half) for to_x, mid_y, half in stops]
    tip_y = last.y - way * (BOX_HEIGHT / 2 + 1)
    for to_x, to_y, end_y in [*stops, (_port(last, between[-1]), tip_y - way * 6, tip_y)]:
        mid_y = (y + to_y) / 2
        parts.append(f"C{x:.0f} {mid_y:.0f} {to_x:.0f} {mid_y:.0f} {to_x:.0f} {to_y:.0f}")
        parts.append(f"V{end_y:.0f}")
        x, y = to_x, end_y
    return "".join(parts)


def _port(box: Spot, toward: Spot) -> float:
    """Where an arrow meets a box: as near to its lane as the box's other arrows allow."""
    side = sorted(box.below if toward.row > box.row else box.above, key=lambda spot: spot.x)
    reach = box.width / 2 - 10
    step = min(12, 2 * reach / len(side))
    x = box.x - reach - step
    for index, spot in enumerate(side[: side.index(toward) + 1]):
        x = min(max(spot.x, x + step), box.x + reach - step * (len(side) - 1 - index))
    return x
