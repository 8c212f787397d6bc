"""First guesses at a control problem's value function, to which the network adds the rest."""

from martdsl.backend import Array
from martdsl.methods.martingale.ansatz.piece import Piece, Points
from martdsl.numerics.jets import Jet
from martdsl.numerics.metric import Metric
from martdsl.symbolic.outline import Time

INSIDE = 1e-14  # of the ends of a Chebyshev series, where its angle has no derivative


class LqrValue(Piece, tag="lqr-value/1"):
    """`z . P z / 2`, where z is 1 followed by `x - centre`."""

    terms: Array  # (K, D + 1, D + 1): P's Chebyshev series in the logarithm of `response` plus the time to the data
    centre: Array
    response: Array  # (1,): the time in which the optimal drift changes

    def jet(self, at: Points) -> Jet:
        return self.evaluate(at.x, at.metric, at.problem.outline.time)

    def evaluate(self, x: Array, metric: Metric, time: Time | None) -> Jet:
        xp, (count, size, _) = metric.xp, self.terms.shape
        z = xp.concat([xp.ones_like(x[:, :1]), x[:, : size - 1] - self.centre], axis=1)
        slopes = xp.reshape(z @ xp.reshape(self.terms, (-1, size)).T, (-1, count, size))
        values = xp.sum(slopes * z[:, None], axis=2) / 2
        bends = self.terms[:, 1:, 1:]
        if metric.full:
            traces = xp.reshape(metric.diffusion, (-1, (size - 1) ** 2)) @ xp.reshape(bends, (count, -1)).T / 2
        else:
            traces = (metric.diagonal() + xp.zeros_like(z[:1, 1:])) @ xp.linalg.diagonal(bends).T
        if time is None:
            return Jet(values, slopes[..., 1:], traces + xp.zeros_like(values))
        left = xp.abs(time.end - x[:, -1:])
        span = xp.log1p((time.end - time.start) / self.response)
        angle = xp.acos(xp.clip(2 * xp.log1p(left / self.response) / span - 1, INSIDE - 1, 1 - INSIDE))
        degrees = xp.arange(count, dtype=x.dtype)
        series = xp.cos(degrees * angle)
        rates = -2 * degrees * xp.sin(degrees * angle) / (xp.sin(angle) * span * (self.response + left))
        value, by_time, curvature = (
            xp.sum(part, axis=1, keepdims=True) for part in (series * values, rates * values, series * traces)
        )
        gradient = xp.concat([xp.sum(series[..., None] * slopes[..., 1:], axis=1), by_time], axis=1)
        return Jet(value, gradient[:, None], curvature)


class PowerUtility(Piece, tag="power-utility/1"):
    """`(z^power - 1) / power`, given log(z)."""

    log_stock: Piece
    power: Array  # (1,)

    def jet(self, at: Points) -> Jet:
        logarithm = at(self.log_stock)
        rise = at.xp.expm1(self.power * logarithm.value)
        return at.calculus.chain(logarithm, rise / self.power, 1 + rise, self.power * (1 + rise))
