"""Piecewise polynomials through a table, on a grid of one or more axes. They are constant beyond its ends."""

import hashlib
from collections.abc import Sequence
from functools import cached_property, reduce
from typing import Any, Self

import numpy as np
import scipy

from martdsl.numerics.intervals import Floats, Interval, ends_of


class Spline:
    """`coefficients` has the cells along each axis, and then each axis's rising powers of `x - knot`."""

    def __init__(self, knots: Sequence[Floats], coefficients: Floats) -> None:
        self.knots, self.coefficients = knots, coefficients
        self.degree: int = coefficients.shape[-1] - 1
        self._ranges: dict[tuple[int, ...], tuple[Floats, Floats]] = {}

    @classmethod
    def through(cls, knots: Sequence[Floats], table: Floats, degree: int) -> Self:
        """Linear, or cubic with not-a-knot ends. The knots rise."""
        for axis, places in enumerate(knots):
            if degree == 3:
                powers = scipy.interpolate.CubicSpline(places, table, axis=axis).c[::-1]
            else:
                values = np.moveaxis(table, axis, 0)
                powers = np.stack([values[:-1], (np.diff(values, axis=0).T / np.diff(places)).T])
            table = np.moveaxis(powers, (0, 1), (-1, axis))
        return cls(knots, np.ascontiguousarray(table))

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256(b"".join(part.tobytes() for part in (*self.knots, self.coefficients))).hexdigest()[:16]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Spline) and other.digest == self.digest

    def __hash__(self) -> int:
        return hash(self.digest)

    @cached_property
    def _polynomial(self) -> Any:
        count = len(self.knots)
        falling = np.flip(np.moveaxis(self.coefficients, range(-count, 0), range(count)), tuple(range(count)))
        return scipy.interpolate.NdPPoly(np.ascontiguousarray(falling), tuple(self.knots))

    def __call__(self, orders: tuple[int, ...], *points: Any) -> Any:
        """The derivative of these orders, at arrays or intervals."""
        if any(isinstance(point, Interval) for point in points):
            return self._enclosure(orders, np.broadcast_arrays(*(end for point in points for end in ends_of(point))))
        points = np.broadcast_arrays(*points)
        inner = [np.clip(point, places[0], places[-1]) for point, places in zip(points, self.knots, strict=True)]
        values = self._polynomial(np.stack(inner, axis=-1).reshape(-1, len(inner)), orders).reshape(points[0].shape)
        beyond = (point != within for point, within, order in zip(points, inner, orders, strict=True) if order)
        return np.where(reduce(np.logical_or, beyond, np.False_), 0.0, values)

    def _enclosure(self, orders: tuple[int, ...], ends: Sequence[Floats]) -> Interval:
        """The range over the cells that are touched, narrowed by the mean value theorem where that holds."""
        lower, upper = ends[::2], ends[1::2]
        low, high = self._over_cells(orders, lower, upper)
        sides = list(zip(lower, upper, self.knots, orders, strict=True))
        beyond = reduce(np.logical_or, (((a < k[0]) | (b > k[-1])) & (order > 0) for a, b, k, order in sides))
        if max(orders) < self.degree:
            sides = [(a.clip(k[0], k[-1]), b.clip(k[0], k[-1]), k, order) for a, b, k, order in sides]
            centre = self(orders, *((a + b) / 2 for a, b, _, _ in sides))
            radius = np.zeros_like(centre)
            for axis, (a, b, _, _) in enumerate(sides):
                steeper = tuple(order + (place == axis) for place, order in enumerate(orders))
                radius += np.abs(self._over_cells(steeper, lower, upper)).max(axis=0) * (b - a) / 2
            low, high = np.fmax(low, centre - radius), np.fmin(high, centre + radius)
        return Interval(np.where(beyond, np.minimum(low, 0), low), np.where(beyond, np.maximum(high, 0), high))

    def _over_cells(self, orders: tuple[int, ...], lower: Sequence[Floats], upper: Sequence[Floats]) -> Floats:
        """Two rows: the least and greatest that the derivative can be in the cells that each box touches."""
        least, greatest = self._cell_ranges(orders)
        ends = [
            np.searchsorted(places[1:-1], np.nan_to_num(end.ravel(), nan=unknown), side="right")
            for places, *pair in zip(self.knots, lower, upper, strict=True)
            for end, unknown in zip(pair, (-np.inf, np.inf), strict=True)
        ]
        distinct, which = np.unique(np.column_stack(ends), axis=0, return_inverse=True)
        blocks = [tuple(map(slice, row[::2], row[1::2] + 1)) for row in distinct]
        found = np.array([[least[block].min() for block in blocks], [greatest[block].max() for block in blocks]])
        return np.asarray(found[:, which].reshape(2, *lower[0].shape))

    def _cell_ranges(self, orders: tuple[int, ...]) -> tuple[Floats, Floats]:
        """Each power lies between 0 and its value at the cell's far end."""
        if orders not in self._ranges:
            terms, count = self.coefficients, len(self.knots)
            for axis, (places, order) in enumerate(zip(self.knots, orders, strict=True)):
                terms = np.polynomial.polynomial.polyder(terms, order, axis=count + axis)
                sizes = np.diff(places)[:, None] ** np.arange(terms.shape[count + axis])
                terms = terms * np.expand_dims(sizes, [at for at in range(2 * count) if at % count != axis])
            terms = terms.reshape(*terms.shape[:count], -1)
            level, rest = terms[..., 0], terms[..., 1:]
            self._ranges[orders] = level + rest.clip(max=0).sum(axis=-1), level + rest.clip(min=0).sum(axis=-1)
        return self._ranges[orders]
