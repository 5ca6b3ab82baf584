"""Order the spots in each row of a layered drawing, and give each its place."""

from dataclasses import dataclass, field
from graphlib import TopologicalSorter
from itertools import pairwise

BOX_HEIGHT = 30
ROW_PITCH = 44
MARGIN = 24
_GAP = 14
_SWEEPS = 12
_ROUNDS = 80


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
        return MARGIN + self.row * ROW_PITCH


def arrange(rows: list[list[Spot]]) -> int:
    """Give each spot its `x`, and return the whole width."""
    return _place(_untangled(rows))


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
    """Columns are drawn toward what they are linked to, and pushed apart where they touch."""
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
        spot.x = round(x[top] - edge + MARGIN)
    return round(max(spot.x + spot.width / 2 for spot in column) + MARGIN)


def _columns(rows: list[list[Spot]]) -> dict[Spot, Spot]:
    """For each spot, the top of the column that it shares an `x` with. No two columns cross.

    Lanes choose first, which keeps long arrows straight. A state joins only a lone arrow's.
    """
    place = {spot: index for row in rows for index, spot in enumerate(row)}
    column = {spot: spot for spot in place}
    for row in rows:
        links = [(upper, lower) for upper in row for lower in upper.below]
        lanes = [link for link in links if BOX_HEIGHT not in (link[0].height, link[1].height)]
        lone = [(upper, lower) for upper, lower in links if len(upper.below + lower.above) == 2]
        straight: list[tuple[Spot, Spot]] = []
        for upper, lower in lanes + lone:
            if all((place[upper] - place[u]) * (place[lower] - place[v]) > 0 for u, v in straight):
                straight.append((upper, lower))
                column[lower] = column[upper]
    return column
