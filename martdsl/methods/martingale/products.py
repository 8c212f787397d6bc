"""Products of one polynomial or harmonic along each axis. In few dimensions they take the bank's place for modes."""

from math import pi
from typing import NamedTuple

from martdsl.backend import Array
from martdsl.methods.martingale.design import Design
from martdsl.numerics.jets import Jet
from martdsl.numerics.metric import Metric
from martdsl.problem.domain import Domain
from martdsl.problem.place import Place


class Terms(NamedTuple):
    """The products at a batch of points, as (terms, n). It stands in for `bank.Additive`."""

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


class Products:
    def __init__(self, place: Place, domain: Domain, design: Design) -> None:
        self.xp, self.domain, self.design = place.xp, domain, design
        self.orders = [place.put(column) for column in design.product_orders.T]

    def at(self, x: Array, metric: Metric) -> Terms:
        diagonal = metric.diagonal() + 0 * x
        value, slopes, curvature = None, list[Array](), None
        for axis, orders in enumerate(self.orders):
            f, slope, bend = self._along(axis, x[:, axis])
            f, slope, bend = f[orders], slope[orders], (bend * diagonal[:, axis])[orders]
            if value is None:
                value, slopes, curvature = f, [slope], bend
                continue
            curvature = curvature * f + value * bend
            for earlier in range(axis * metric.full):
                curvature += metric.diffusion[:, earlier, axis] * slopes[earlier] * slope
            value, slopes = value * f, [*(earlier * f for earlier in slopes), value * slope]
        return Terms(value, slopes, curvature, metric)

    def _along(self, axis: int, x: Array) -> list[Array]:
        """Each order's function with two derivatives, as (orders, n)."""
        xp, design = self.xp, self.design
        (low, high), top = design.product_ranges[axis].tolist(), int(design.product_orders[:, axis].max())
        rows = [(0 * x + 1, 0 * x, 0 * x)]
        if self.domain.periodic[axis]:
            for order in range(top):
                rate = 2 * pi * (order // 2 + 1) / (high - low)
                phase = rate * (x - low) + order % 2 * pi / 2
                rows.append((xp.sin(phase), rate * xp.cos(phase), -(rate**2) * xp.sin(phase)))
        else:
            x = x if self.domain.finite[axis] else xp.clip(x, low, high)  # beyond, the envelope is nothing
            before, back = rows[0], 0.0
            for mean, size in design.product_steps[axis, :top].tolist():
                (f, slope, bend), offset = rows[-1], x - mean
                raised = offset * f, offset * slope + f, offset * bend + 2 * slope
                f, slope, bend = ((new - back * old) / size for new, old in zip(raised, before, strict=True))
                before, back = rows[-1], size
                rows.append((f, slope, bend))
        return [xp.stack(part) for part in zip(*rows, strict=True)]
