"""How often a jump comes at a point, and where it leads. Points are rows of the generated functions."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from martdsl.errors import UnsupportedError
from martdsl.methods.elements.jumps.sizes import Panels, gauss, product_rule
from martdsl.methods.elements.operators import Operator
from martdsl.symbolic.outline import Floats, Indices

SECANTS = 8  # for the size at which a target crosses a line
TYPICAL_TAIL = 1e-3  # of the law: what lies beyond sets no length of the first mesh
COVERED_TAILS = (1e-6, 0.05, 0.05)  # the first mesh holds three jumps in a row, of sizes that are so rare
MOST_ENTRIES = 3  # of a vector J


class Outcomes(NamedTuple):
    """Of one jump from each of some points, in the order of those."""

    start: Indices
    target: Floats
    chance: Floats


class Process:
    def __init__(self, operator: Operator, place: int) -> None:
        self.operator, self.jump, facts = operator, operator.outline.jumps[place], operator.program.facts
        if operator.outline.has("system") or operator.outline.has("nonlinear-eigenvalue"):
            raise UnsupportedError("a mesh takes no `jump` in a system or a nonlinear eigenproblem", self.jump.span)
        if self.jump.size > 1 and (self.jump.law is None or self.jump.size > MOST_ENTRIES):
            message = (
                f"on a mesh, a `jump` of vector size needs a normal or uniform law of up to {MOST_ENTRIES} entries"
            )
            raise UnsupportedError(message, self.jump.span)
        self._rate, self._target = (getattr(operator.host, f"jump_{part}_{place}") for part in ("rate", "target"))
        self.rate_varies, self.target_varies = (
            facts.depends_on_time(f"jump_{part}_{place}") for part in ("rate", "target")
        )
        self._panels = (
            Panels(self.jump, getattr(operator.host, f"jump_log_density_{place}")) if self.jump.size == 1 else None
        )

    def _controls(self, rows: Floats) -> list[Floats]:
        """Any will do, since none enters the jump."""
        return [] if (rest := self.operator.rest) is None else [np.broadcast_to(rest, (len(rows), len(rest)))]

    def rate(self, rows: Floats) -> Floats:
        return np.asarray(self._rate(rows, *self._controls(rows)))

    def target(self, rows: Floats, sizes: Floats) -> Floats:
        return np.asarray(self._target(rows, sizes, *self._controls(rows))[:, : self.operator.dimension])

    def _from_each(self, rows: Floats, sizes: Floats) -> Floats:
        """(rows, sizes, D)"""
        targets = self.target(np.repeat(rows, len(sizes), axis=0), np.tile(sizes, (len(rows), 1)))
        return targets.reshape(len(rows), len(sizes), -1)

    def _rule(self, count: int, tail: float) -> tuple[Floats, Floats]:
        """Sizes that serve every point, and their probabilities."""
        if self._panels:
            edges = self._panels.edges(tail)
            sizes, chances = (each.ravel() for each in self._panels.nodes(edges[:-1], edges[1:], gauss(count)))
            likely = np.minimum(np.cumsum(chances), np.cumsum(chances[::-1])[::-1]) > tail
            return sizes[likely, None], chances[likely]
        if self.jump.law is None or not self.jump.size:
            return np.zeros((1, 0)), np.ones(1)
        sizes, chances = product_rule(self.jump.law, self.jump.size, count)
        return sizes[chances > tail * chances.max()], chances[chances > tail * chances.max()]

    def moments(self, rows: Floats, axis: int) -> tuple[Floats, Floats]:
        """The coefficients of u'' and u' in the diffusion that resembles the jumps along an axis."""
        sizes, chances = self._rule(3, TYPICAL_TAIL)
        change, rate = self._from_each(rows, sizes)[..., axis] - rows[:, axis, None], self.rate(rows)
        return rate * (change**2 @ chances) / 2, rate * (change @ chances)

    def reach(self, points: Floats, axis: int) -> Floats:
        """The least and the greatest coordinate that a few jumps from these points of space lead to."""
        operator = self.operator
        for tail in COVERED_TAILS:
            rows = np.vstack([operator.rows(operator.timed(points, time)) for time in self._times()])
            targets = self._from_each(rows, self._rule(5, tail)[0]).reshape(-1, operator.dimension)
            points = np.vstack([points, targets[np.isfinite(targets).all(axis=1)]])
            points = points[[points[:, axis].argmin(), points[:, axis].argmax()]]
        return points[:, axis]

    def _times(self) -> Floats:
        time = self.operator.outline.time
        return (
            np.linspace(time.start, time.end, 5) if time and self.target_varies else np.array([time.end if time else 0])
        )

    def outcomes(self, rows: Floats, lines: list[Floats], order: int) -> Outcomes:
        """For a function that is a polynomial of this order between the lines along each axis.

        The nodes and the tails both grow with the order, so that two orders also differ by the quadrature's error.
        """
        tail = 1e-3**order if len(lines) == 1 else 0.03**order
        if self._panels:
            start, low, high = self._pieces(rows, lines, self._panels.edges(tail))
            sizes, chances = self._panels.nodes(low, high, gauss(order // 2 + 2))
            start, sizes, chances = np.repeat(start, sizes.shape[1]), sizes.reshape(-1, 1), chances.ravel()
        else:
            sizes, chances = self._rule(min(order + max(map(len, lines)) // 2, 100), 0.03**order)
            start = np.repeat(np.arange(len(rows)), len(sizes))
            sizes, chances = np.tile(sizes, (len(rows), 1)), np.tile(chances, len(rows))
        start, sizes, chances = (each[chances > 0] for each in (start, sizes, chances))
        return Outcomes(start, self.target(rows[start], sizes), chances / np.bincount(start, chances)[start])

    def _pieces(self, rows: Floats, lines: list[Floats], edges: Floats) -> tuple[Indices, Floats, Floats]:
        """Each row's panels, cut where its target crosses a line: the function has a kink there, or a step."""
        targets = self._from_each(rows, edges[:, None])
        starts, cuts = [np.repeat(np.arange(len(rows)), len(edges))], [np.tile(edges, len(rows))]
        for axis, own in enumerate(lines):
            places = np.searchsorted(own, targets[..., axis])
            counts = np.abs(np.diff(places)).ravel()
            crossing = np.repeat(np.arange(len(counts)), counts)
            row, panel = np.divmod(crossing, len(edges) - 1)
            first = np.minimum(places[row, panel], places[row, panel + 1])
            line = own[first + np.arange(len(row)) - (np.cumsum(counts) - counts)[crossing]]
            misses = (targets[row, panel + side, axis] - line for side in (0, 1))
            starts.append(row)
            cuts.append(self._crossings(rows[row], axis, line, edges[panel], edges[panel + 1], *misses))
        start, cut = np.concatenate(starts), np.concatenate(cuts)
        ranks = np.lexsort((cut, start))
        start, cut = start[ranks], cut[ranks]
        kept = np.diff(start) == 0
        return start[1:][kept], cut[:-1][kept], cut[1:][kept]

    def _crossings(
        self, rows: Floats, axis: int, line: Floats, old: Floats, new: Floats, old_miss: Floats, miss: Floats
    ) -> Floats:
        """By the Illinois method, from sizes on either side."""
        for _ in range(SECANTS if len(rows) else 0):
            trial = new + (old - new) * np.nan_to_num(miss / (miss - old_miss), nan=0.5).clip(0, 1)
            found = self.target(rows, trial[:, None])[:, axis] - line
            if np.all(np.abs(found) <= 1e-12 * (np.abs(line) + np.abs(rows[:, axis]))):
                return np.asarray(trial)
            crossed = found * miss < 0
            old, old_miss, new, miss = np.where(crossed, new, old), np.where(crossed, miss, old_miss / 2), trial, found
        return new


@lru_cache(maxsize=1)
def processes_of(operator: Operator) -> tuple[Process, ...]:
    return tuple(Process(operator, place) for place in range(len(operator.outline.jumps)))
