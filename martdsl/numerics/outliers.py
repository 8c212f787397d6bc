"""Branch and bound, for the narrow bumps, wells and pulses that a formula has and its samples missed."""

from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from martdsl.numerics.intervals import Floats, enclose

type Indices = NDArray[np.intp]

_SLABS = 8  # into which a box is sliced along each axis
_BATCH = 4096  # slabs in one call, which is about where NumPy's overhead stops mattering
_MOST_ROUNDS = 80
_SMALLEST = 1e-12  # of a side, as a share of the box that was given: rounding starts to matter
_NEGLIGIBLE = 1e-6  # of the range seen in all the boxes: a smaller excess is the tail of something else
_CLIMBS = 5  # line searches along all axes, to get from a point on a bump to its top
_MOST_POINTS = 1024  # that are climbed, times the dimension squared; but at least the next
_FEWEST_POINTS = 16
# A bump's fall is looked for at these shares of the box, and then at these shares of the first that is far enough.
_LADDERS = 16.0 ** -np.arange(10, -1, -1), 2.0 ** -np.arange(3.5, -0.5, -0.5)


def find_outliers(
    function: Callable[[Any], Any],
    lower: ArrayLike,
    upper: ArrayLike,
    low: ArrayLike,
    high: ArrayLike,
    budget: int = 100_000,
    margin: float = 1.0,
) -> tuple[Floats, Floats]:
    """Where `function` leaves the range [low, high] that samples saw, by more than `margin` times that range.

    `lower` and `upper` are finite boxes (n, D). The function's result, `low` and `high` are (n,) or (n, ...); it is
    called with any number of rows. `budget` is the most enclosures to spend. Returns the top of each bump or the bottom
    of each well, highest first, and its full width at half height along each axis, within its box. Both are (m, D).
    A long ridge gives several points. Each point is a true outlier, but one may be missed if the budget runs out.
    """
    with np.errstate(all="ignore"):
        search = _Search(
            function, np.atleast_2d(lower), np.atleast_2d(upper), np.asarray(low), np.asarray(high), margin
        )
        points, goals = search.run(budget)
        return search.describe(points, goals) if len(points) else (points, points.copy())


def distinct(points: Floats, widths: Floats, reach: float = 1.0) -> tuple[Floats, Floats]:
    """Without each point that lies within so many widths of an earlier one."""
    waiting, chosen = np.arange(len(points)), []
    while len(waiting):
        chosen.append(top := waiting[0])
        apart = np.abs(points[waiting] - points[top]) > reach * np.minimum(widths[top], widths[waiting])
        waiting = waiting[apart.any(axis=1)]
    return points[chosen], widths[chosen]


@dataclass(frozen=True)
class _Boxes:
    lower: Floats
    upper: Floats
    goal: Indices
    promise: Floats  # by how many margins the function may pass its threshold

    def __getitem__(self, rows: Any) -> Self:
        return type(self)(*(getattr(self, field.name)[rows] for field in fields(self)))

    def __add__(self, other: Self) -> Self:
        return type(self)(*(np.concatenate([getattr(self, f.name), getattr(other, f.name)]) for f in fields(self)))


class _Search:
    """A goal is one side of one column in one box. With its sign, each is a search for a value above a threshold."""

    def __init__(
        self, function: Callable[[Any], Any], lower: Floats, upper: Floats, low: Floats, high: Floats, margin: float
    ) -> None:
        self.function = function
        least, greatest = (end.reshape(len(lower), -1) for end in enclose(function, lower, upper))
        low, high = (np.broadcast_to(e.reshape(len(e), -1) if e.ndim else e, least.shape) for e in (low, high))
        size = np.abs(np.nan_to_num([low, high], posinf=0, neginf=0)).max(axis=(0, 1))
        allowance = np.maximum(margin * (high - low), _NEGLIGIBLE * size) + np.finfo(float).tiny
        seen, bound = np.stack([high, -low]), np.stack([greatest, -least])
        side, box, self.column = goals = np.nonzero(bound > seen + allowance)
        self.sign = 1.0 - 2 * side
        self.seen, self.bound, self.allowance = seen[goals], bound[goals], allowance[box, self.column]
        self.threshold = self.seen + self.allowance
        self.lower, self.upper = lower[box].astype(float), upper[box].astype(float)

    def _own(self, results: Any, goal: Indices, shape: tuple[int, ...]) -> Floats:
        """Each goal's column, with its sign."""
        columns = np.reshape(results, (len(goal), np.prod(shape[1:], dtype=int), -1))
        return np.reshape(self.sign[goal, None] * columns[np.arange(len(goal)), :, self.column[goal]], shape)

    def values(self, points: Floats, goal: Indices) -> Floats:
        found = self._own(self.function(points.reshape(-1, points.shape[-1])), goal, points.shape[:-1])
        return np.where(np.isnan(found), -np.inf, found)

    def bounds(self, lower: Floats, upper: Floats, goal: Indices) -> tuple[Floats, Floats]:
        ends = enclose(self.function, *(side.reshape(-1, side.shape[-1]) for side in (lower, upper)))
        first, second = (self._own(end, goal, lower.shape[:-1]) for end in ends)
        return np.minimum(first, second), np.maximum(first, second)

    def run(self, budget: int) -> tuple[Floats, Indices]:
        """Points above their thresholds, and the goal of each."""
        goals = np.arange(len(self.sign))
        waiting = _Boxes(self.lower, self.upper, goals, (self.bound - self.threshold) / self.allowance)
        hits = [(self.lower[:0], goals[:0])]
        cost = _SLABS * self.lower.shape[1]
        for _ in range(_MOST_ROUNDS):
            count = min(max(_BATCH // cost, 1), budget // cost, len(waiting.goal))
            if not count:
                break
            order = _in_turns(waiting.goal, waiting.promise)
            children, points, goal = self._narrow(waiting[order[:count]])
            waiting = children + waiting[order[count:]]
            hits.append((points, goal))
            budget -= count * cost
        return np.concatenate([points for points, _ in hits]), np.concatenate([goal for _, goal in hits])

    def _narrow(self, boxes: _Boxes) -> tuple[_Boxes, Floats, Indices]:
        """Slices each box along every axis, and keeps the slabs that may hold an outlier. Also gives those met."""
        goal, rows, sides = boxes.goal, np.arange(len(boxes.goal)), boxes.upper - boxes.lower
        edges = boxes.lower[..., None] + sides[..., None] * np.linspace(0, 1, _SLABS + 1)
        middles, threshold = (edges[..., 1:] + edges[..., :-1]) / 2, self.threshold[goal, None, None]
        least, greatest = self.bounds(_lines(boxes.lower, edges[..., :-1]), _lines(boxes.upper, edges[..., 1:]), goal)
        kept = greatest > threshold

        tops = greatest == greatest.max(axis=2, keepdims=True)
        nearest_centre = np.argmax(tops * (_SLABS - np.abs(np.arange(_SLABS) - _SLABS / 2)), axis=2)
        probes = _lines(_picked(middles, nearest_centre), middles)
        values = self.values(probes, goal)
        best = values.reshape(len(goal), -1).argmax(axis=1)
        met = values > threshold
        hit = met.any(axis=(1, 2))

        first, last = kept.argmax(axis=2), _SLABS - kept[..., ::-1].argmax(axis=2)
        lower, upper = _picked(edges, first), _picked(edges, last)
        gaps = kept.sum(axis=2) < last - first
        filled = (2 * met.sum(axis=2) >= last - first).all(axis=1) & ~gaps.any(axis=1)
        shares = np.nan_to_num((upper - lower) / (self.upper - self.lower)[goal], nan=1)
        alive = kept.any(axis=2).all(axis=1) & ~filled & (shares.min(axis=1) > _SMALLEST)
        # A box that slicing has hardly narrowed is halved: at a gap, or where slicing tightens its bounds most.
        split = gaps.any(axis=1) | (2 * (last - first) > _SLABS).all(axis=1)
        spread = np.log(np.minimum(greatest - least, np.finfo(float).max / _SLABS).mean(axis=2).clip(1e-300))
        axis = np.argmax(np.where(sides > 0, 1e4 * gaps - spread + 1e-6 * shares, -np.inf), axis=1)
        gap = np.argmax(~kept[rows, axis] & (np.arange(_SLABS) > first[rows, axis, None]), axis=1)
        cut = np.where(gaps[rows, axis], middles[rows, axis, gap], (lower + upper)[rows, axis] / 2)
        across = split[:, None] & (np.arange(sides.shape[1]) == axis[:, None])

        excess, before = (greatest - threshold) / self.allowance[goal, None, None], middles[rows, axis] < cut[:, None]
        promise, along = excess.max(axis=2).min(axis=1), excess[rows, axis]
        promises = [
            np.minimum(promise, np.where(half | ~split[:, None], along, 0).max(1)) for half in (before, ~before)
        ]
        left = _Boxes(lower, np.where(across, cut[:, None], upper), goal, promises[0])
        right = _Boxes(np.where(across, cut[:, None], lower), upper, goal, promises[1])
        points = probes.reshape(len(goal), -1, sides.shape[1])[rows, best]
        return left[alive] + right[alive & split], points[hit], goal[hit]

    def describe(self, points: Floats, goal: Indices) -> tuple[Floats, Floats]:
        """One point and width for each bump that these points lie on."""
        heights = (self.values(points, goal) - self.seen[goal]) / self.allowance[goal]
        highest = _in_turns(goal, heights)[: max(_MOST_POINTS // points.shape[1] ** 2, _FEWEST_POINTS)]
        points, goal = points[highest], goal[highest]
        before, after = self._half_widths(points, goal)
        for _ in range(_CLIMBS):  # a peak with slow tails proves narrower each time that it is climbed
            reach = before + after
            for step in range(_CLIMBS):
                points = self._climb(points, goal, reach / 3**step)
            before, after = self._half_widths(points, goal)
            if (before + after >= reach / 2).all():
                break
        points, widths = self._centred(points, goal, (after - before) / 2), before + after
        heights = (self.values(points, goal) - self.seen[goal]) / self.allowance[goal]
        highest = np.argsort(-heights, kind="stable")
        return distinct(points[highest], widths[highest])

    def _climb(self, points: Floats, goal: Indices, reach: Floats) -> Floats:
        steps = np.array([0, -1, 1, -2, 2, -3, 3, -4, 4]) / 4  # 0 first, which wins a tie
        places = points[..., None] + reach[..., None] * steps
        places = places.clip(self.lower[goal, :, None], self.upper[goal, :, None])
        lines = _lines(points, places)
        best = self.values(lines, goal).argmax(axis=2)
        together = _picked(places, best)[:, None]
        alone = np.take_along_axis(lines, best[..., None, None], axis=2)[:, :, 0]
        choices = np.concatenate([together, (together + points[:, None]) / 2, alone], axis=1)
        return np.asarray(choices[np.arange(len(goal)), self.values(choices, goal).argmax(axis=1)])

    def _centred(self, points: Floats, goal: Indices, shift: Floats) -> Floats:
        """On a flat top, its middle."""
        return np.where(
            (self.values(points + shift, goal) >= self.values(points, goal))[:, None], points + shift, points
        )

    def _half_widths(self, points: Floats, goal: Indices) -> tuple[Floats, Floats]:
        """How far, backwards and forwards along each axis, the function stays above half its height."""
        lower, upper = self.lower[goal], self.upper[goal]
        half = ((self.values(points, goal) + self.seen[goal]) / 2)[:, None, None]
        found = []
        for direction, room in ((-1, points - lower), (1, upper - points)):
            reach = upper - lower
            for ladder in _LADDERS:
                distances = np.minimum(reach[..., None] * ladder, room[..., None])
                fallen = self.values(_lines(points, points[..., None] + direction * distances), goal) < half
                reach = np.where(fallen.any(axis=2), _picked(distances, fallen.argmax(axis=2)), room)
            found.append(np.where(fallen.any(axis=2), reach / 2**0.25, room))  # between two rungs
        return found[0], found[1]


def _in_turns(goal: Indices, merit: Floats) -> Indices:
    """An order in which each goal's best comes before any goal's second, so that no false alarm takes all."""
    order = np.lexsort((-merit, goal))
    rank = np.arange(len(goal)) - np.searchsorted(goal[order], goal[order])
    return order[np.lexsort((-merit[order], rank))]


def _lines(points: Floats, places: Floats) -> Floats:
    """(n, D, K, D): each of the points (n, D), moved along each axis in turn to each of its places (n, D, K)."""
    return np.where(np.eye(points.shape[1], dtype=bool)[:, None], places[..., None], points[:, None, None])


def _picked(values: Floats, places: Indices) -> Floats:
    return np.take_along_axis(values, places[..., None], axis=-1)[..., 0]
