"""How a bound state decays: log(u) is about `Wells + Tilt`. `guesses/wells.py` finds them."""

from martdsl.backend import Array
from martdsl.methods.martingale.ansatz.algebra import Affine, Power
from martdsl.methods.martingale.ansatz.piece import Piece, Points
from martdsl.numerics.jets import Jet


class Wells(Piece, tag="wells/1"):
    """The logarithm of a sum of Gaussians."""

    centres: Array  # (W, D)
    stiffness: Array  # (W, D, D), or (W, D) if diagonal

    def jet(self, at: Points) -> Jet:
        wells = [_quadratic(at, self.centres[k], self.stiffness[k]) for k in range(self.centres.shape[0])]
        return wells[0] if len(wells) == 1 else at.calculus.log_sum_exp(at.calculus.join(wells))


class Tilt(Piece, tag="tilt/1"):
    """What a drift adds: a quadratic about the problem's centre."""

    slope: Array
    stiffness: Array

    def jet(self, at: Points) -> Jet:
        value, gradient, curvature = _quadratic(at, at.frame.centre, self.stiffness)
        return Jet(value + ((at.space - at.frame.centre) @ self.slope)[:, None], gradient + self.slope, curvature)


class Tails(Piece, tag="tails/1"):
    """Logarithms of exponential tails, each slower than the last, for modes in a shallow potential."""

    radius: Piece
    rates: Array

    def jet(self, at: Points) -> Jet:
        return at(self.radius).affine(-self.rates)


def radius_of(wells: Wells) -> Piece:
    """Grows like the distance from the wells, in standard deviations, and is smooth at their centres."""
    return Power(Affine(wells, -4.0, 8.0), 0.5)


def _quadratic(at: Points, centre: Array, stiffness: Array) -> Jet:
    xp, metric = at.xp, at.metric
    offset = at.space - centre
    force = offset @ stiffness if stiffness.ndim == 2 else offset * stiffness
    if metric.full and stiffness.ndim == 2:
        trace = xp.sum(metric.diffusion * stiffness, axis=(1, 2)) / 2
    else:
        trace = xp.sum(
            metric.diagonal() * (xp.linalg.diagonal(stiffness) if stiffness.ndim == 2 else stiffness), axis=1
        )
    value = -xp.sum(offset * force, axis=1, keepdims=True) / 2
    return Jet(value, -force[:, None], xp.zeros_like(value) - trace[:, None])
