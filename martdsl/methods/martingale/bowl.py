"""A quadratic function of the state whose coefficients are Chebyshev series in time."""

from math import log1p
from typing import NamedTuple

from martdsl.backend import Array
from martdsl.numerics.jets import Jet
from martdsl.numerics.metric import Metric
from martdsl.symbolic.outline import Time


class Bowl(NamedTuple):
    """`z . P z / 2`, where z is 1 followed by `x - centre`."""

    terms: Array  # (K, D + 1, D + 1): P's series in the logarithm of `quickest` plus the time to the data
    centre: Array
    quickest: float  # the time in which the optimal drift changes

    def jet(self, x: Array, metric: Metric, time: Time | None) -> Jet:
        xp, (count, size, _) = metric.xp, self.terms.shape
        z = xp.concat([xp.ones_like(x[:, :1]), x[:, : size - 1] - self.centre], axis=1)
        slopes = xp.reshape(z @ xp.reshape(self.terms, (-1, size)).T, (-1, count, size))
        values, bends = xp.sum(slopes * z[:, None], axis=2) / 2, self.terms[:, 1:, 1:]
        if metric.full:
            traces = xp.reshape(metric.diffusion, (-1, (size - 1) ** 2)) @ xp.reshape(bends, (count, -1)).T / 2
        else:
            traces = (metric.diagonal() + xp.zeros_like(z[:1, 1:])) @ xp.linalg.diagonal(bends).T
        if time is None:
            return Jet(values, slopes[..., 1:], traces + xp.zeros_like(values))
        left, span = xp.abs(time.end - x[:, -1:]), log1p((time.end - time.start) / self.quickest)
        angle = xp.acos(xp.clip(2 * xp.log1p(left / self.quickest) / span - 1, 1e-14 - 1, 1 - 1e-14))
        degrees = xp.arange(count, dtype=x.dtype)
        series = xp.cos(degrees * angle)
        rates = -2 * degrees * xp.sin(degrees * angle) / (xp.sin(angle) * span * (self.quickest + left))
        value, by_time, curvature = (
            xp.sum(part, axis=1, keepdims=True) for part in (series * values, rates * values, series * traces)
        )
        gradient = xp.concat([xp.sum(series[..., None] * slopes[..., 1:], axis=1), by_time], axis=1)
        return Jet(value, gradient[:, None], curvature)
