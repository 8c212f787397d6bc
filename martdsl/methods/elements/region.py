"""Which points of space belong to the domain, and the level functions that a mesh follows."""

from itertools import pairwise

import numpy as np

from martdsl.methods.elements.mesh.grid import Mask
from martdsl.methods.elements.operators import Operator
from martdsl.symbolic import outline as outlines
from martdsl.symbolic.outline import Floats


class Region:
    def __init__(self, operator: Operator) -> None:
        self.operator = operator
        factors = [factor for factor in operator.outline.factors if factor.shape != "regime"]
        self.bounds = np.hstack([[factor.lower, factor.upper] for factor in factors]).astype(float)
        self.periodic = np.concatenate([[factor.shape == "periodic"] * len(factor.lower) for factor in factors])
        ends = pairwise(np.cumsum([0, *(len(factor.lower) for factor in factors)]))
        self.balls = [
            slice(*end)
            for factor, end in zip(factors, ends, strict=True)
            if factor.shape == "ball" and len(factor.lower) > 1
        ]

    def rows(self, x: Floats) -> Floats:
        """Points of space, or of space and time, as the generated functions take them, in the first regime."""
        operator = self.operator
        x = x if x.shape[1] > operator.dimension else operator.timed(x)
        return operator.rows(x)[:: operator.components] if operator.outline.regime else x

    def _depths(self, x: Floats) -> list[Floats]:
        return [
            np.ptp(self.bounds[:, ball.start]) / 2
            - np.linalg.norm(x[:, ball] - self.bounds[:, ball].mean(axis=0), axis=1)
            for ball in self.balls
        ]

    def levels(self, x: Floats) -> Floats:
        """Positive inside each ball, then the file's switches."""
        return np.column_stack([*self._depths(x), self.operator.host.switches(self.rows(x))])

    def holds(self, x: Floats) -> Mask:
        inside = np.all((self.bounds[0] <= x) & (x <= self.bounds[1]) | self.periodic, axis=1)
        for depth in self._depths(x):
            inside &= depth > 0
        if region := self.operator.outline.region:
            inside &= _holds(region, self.operator.host.cuts(self.rows(x)) > 0)
        return np.asarray(inside)

    def _around(self, x: Floats, gaps: Floats) -> tuple[Floats, Mask]:
        """The directions to the corners of a small box, and whether each point's corner is inside."""
        ways = 2.0 * np.indices((2,) * len(gaps)).reshape(len(gaps), -1).T - 1
        skew = gaps * (1 + 0.1 * np.arange(len(gaps)))  # so that no corner stays on a diagonal wall
        return ways, np.column_stack([self.holds(x + way * skew) for way in ways])

    def holds_nearly(self, x: Floats, gaps: Floats) -> Mask:
        inside = self.holds(x)
        inside[~inside] = self._around(x[~inside], gaps)[1].any(axis=1) if not inside.all() else []
        return inside

    def normals(self, x: Floats, gaps: Floats) -> Floats:
        """Roughly the outward normal of the points on the boundary, and 0 for the others. It is exact on the box."""
        ways, inside = self._around(x, gaps)
        normals = -(inside @ ways)
        return np.asarray(normals / np.maximum(np.linalg.norm(normals, axis=1, keepdims=True), 1e-300))

    def on_box(self, x: Floats, gaps: Floats) -> Mask:
        return np.asarray(np.any(np.abs(x[:, None] - self.bounds) <= gaps, axis=(1, 2)) & (not self.balls))


def _holds(region: outlines.Region | int, positive: Mask) -> Mask:
    if isinstance(region, int):
        return positive[:, region]
    parts = [_holds(part, positive) for part in region.parts]
    return np.asarray(np.all(parts, axis=0) if region.join == "and" else np.any(parts, axis=0))
