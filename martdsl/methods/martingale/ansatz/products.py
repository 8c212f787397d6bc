"""Products of one polynomial or harmonic along each axis. In few dimensions they take the bank's place for modes."""

from collections.abc import Callable
from math import pi
from typing import NamedTuple

from martdsl.backend import Array
from martdsl.methods.martingale.ansatz.bank import Angles, LinearTerms
from martdsl.methods.martingale.ansatz.piece import Node, Points
from martdsl.numerics.jets import Jet
from martdsl.numerics.metric import Metric
from martdsl.problem.problem import Problem


class Terms(NamedTuple):
    """The products at a batch of points, as (terms, n)."""

    value: Array
    slopes: list[Array]  # along each axis
    curvature: Array
    metric: Metric

    def combine(self, weights: Array, width: int) -> Jet:
        gradient = self.metric.xp.stack([slope.T @ weights for slope in self.slopes], axis=2)
        return Jet(self.value.T @ weights, gradient, self.curvature.T @ weights)

    def tested(self, by_value: Array, by_gradient: Array, by_curvature: Array) -> Array:
        rows = by_value * self.value + by_curvature * self.curvature
        for axis, slope in enumerate(self.slopes):
            rows += by_gradient[:, axis] * slope
        return rows.T


class Products(Node, tag="products/1"):
    orders: Array  # (terms, D)
    tops: tuple[int, ...]  # the highest order along each axis
    steps: Array  # (D, degree, 2): the polynomials' recurrence
    ranges: Array  # (D, 2)

    def bind(self, problem: Problem, angles: Angles) -> tuple[int, int, Callable[[Points], LinearTerms]]:
        """As for `Harmonics`."""
        return self.orders.shape[0], 0, self._terms

    def _terms(self, at: Points) -> Terms:
        metric = at.metric
        diagonal = metric.diagonal() + 0 * at.x
        value, slopes, curvature = None, list[Array](), None
        for axis in range(metric.space):
            f, slope, bend = self._along(at, axis)
            f, slope, bend = (part[self.orders[:, axis]] for part in (f, slope, bend * diagonal[:, axis]))
            if value is None:
                value, slopes, curvature = f, [slope], bend
                continue
            curvature = curvature * f + value * bend
            for earlier in range(axis * metric.full):
                curvature += metric.diffusion[:, earlier, axis] * slopes[earlier] * slope
            value, slopes = value * f, [*(earlier * f for earlier in slopes), value * slope]
        return Terms(value, slopes, curvature, metric)

    def _along(self, at: Points, axis: int) -> list[Array]:
        """Each order's function with two derivatives, as (orders, n)."""
        xp, domain, x = at.xp, at.problem.domain, at.x[:, axis]
        low, high = self.ranges[axis]
        rows = [(0 * x + 1, 0 * x, 0 * x)]
        if domain.periodic[axis]:
            for order in range(self.tops[axis]):
                rate = 2 * pi * (order // 2 + 1) / (high - low)
                phase = rate * (x - low) + order % 2 * pi / 2
                rows.append((xp.sin(phase), rate * xp.cos(phase), -(rate**2) * xp.sin(phase)))
        else:
            x = x if domain.finite[axis] else xp.minimum(xp.maximum(x, low), high)  # beyond, the envelope is nothing
            before, back = rows[0], 0.0
            for mean, size in self.steps[axis, : self.tops[axis]]:
                (f, slope, bend), offset = rows[-1], x - mean
                raised = offset * f, offset * slope + f, offset * bend + 2 * slope
                f, slope, bend = ((new - back * old) / size for new, old in zip(raised, before, strict=True))
                before, back = rows[-1], size
                rows.append((f, slope, bend))
        return [xp.stack(part) for part in zip(*rows, strict=True)]
