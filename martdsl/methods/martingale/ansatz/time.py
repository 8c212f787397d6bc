"""Pieces in time: its powers, and kinks that blur as they leave the data."""

from math import pi

from martdsl.backend import Array
from martdsl.methods.martingale.ansatz.piece import Piece, Points
from martdsl.numerics.jets import Jet
from martdsl.problem.coefficients import data_time


class Elapsed(Piece, tag="elapsed/1"):
    """The distance in time from the data, as a share of the horizon."""

    def jet(self, at: Points) -> Jet:
        xp, time = at.xp, at.problem.outline.time
        assert time is not None
        near, far = data_time(time)
        value = (at.x[:, -1:] - near) / (far - near)
        gradient = xp.concat([xp.zeros_like(at.space), xp.ones_like(value) / (far - near)], axis=1)
        return Jet(value, gradient[:, None], xp.zeros_like(value))


ELAPSED = Elapsed()


class TimePowers(Piece, tag="time-powers/1"):
    first: int
    count: int

    def jet(self, at: Points) -> Jet:
        elapsed, calculus = at(ELAPSED), at.calculus
        value, zero = elapsed.value, elapsed.curvature
        powers = range(self.first, self.first + self.count)
        return calculus.join([calculus.chain(elapsed, value**k, k * value ** max(k - 1, 0), zero) for k in powers])


class Blurred(Piece):
    """`max(level, 0)` and its slope, blurred as by the heat equation. The blur is 1 at the end of the horizon."""

    levels: Piece
    power: float  # of the time, as which the blur grows
    onset: float  # the share of the horizon by which it starts early

    def ramps_and_steps(self, at: Points, levels: Jet) -> list[Jet]:
        calculus = at.calculus
        blur = calculus.power(at(ELAPSED).affine(1.0, self.onset), self.power)
        scaled = calculus.times(levels, calculus.power(blur, -1.0))
        z = scaled.value
        step = (1 + at.problem.place.erf(z / 2**0.5)) / 2
        bump = at.xp.exp(-(z**2) / 2) / (2 * pi) ** 0.5
        ramp = calculus.times(calculus.chain(scaled, z * step + bump, step, bump), blur)
        return [ramp, calculus.chain(scaled, step, bump, -z * bump)]


class BlurredKinks(Blurred, tag="blurred-kinks/1"):
    wider: float  # a second blur, over the first

    def jet(self, at: Points) -> Jet:
        levels = at(self.levels)
        wide = levels.affine(1 / self.wider)
        return at.calculus.join([*self.ramps_and_steps(at, levels), *self.ramps_and_steps(at, wide)])


class BoundaryLayers(Blurred, tag="boundary-layers/1"):
    """How a kink and a jump at the boundary spread inwards, summed over the faces."""

    def jet(self, at: Points) -> Jet:
        return at.calculus.join([at.calculus.total(jet) for jet in self.ramps_and_steps(at, at(self.levels))])


class MovingLevels(Piece, tag="moving-levels/1"):
    """Combinations of a basis, whose coefficients are polynomials in time."""

    basis: Piece
    coefficients: Array  # (powers, members of the basis, levels)

    def jet(self, at: Points) -> Jet:
        value, gradient, curvature = at(self.basis)
        *lower, level = (Jet(value @ term, term.T @ gradient, curvature @ term) for term in self.coefficients)
        for term in reversed(lower):
            level = term.plus(at.calculus.times(at(ELAPSED), level))
        return level


class SoftExtremum(Piece, tag="soft-extremum/1"):
    """The least or greatest coordinate, blurred by a few widths that grow like the root of the time."""

    sign: int
    widths: Array
    onset: float

    def jet(self, at: Points) -> Jet:
        xp, metric, elapsed = at.xp, at.metric, at(ELAPSED)
        y, slope, bend = at.frame.coordinates(at.space)
        time = elapsed.value + self.onset
        width = self.sign * self.widths * xp.sqrt(time)
        top = self.sign * xp.max(self.sign * y, axis=1, keepdims=True)
        shares = xp.exp((y - top)[:, None] / width[..., None])
        total = xp.sum(shares, axis=2)
        shares = shares / total[..., None]

        def mean(values: Array) -> Array:
            return (shares @ values[..., None])[..., 0]

        value = top + width * xp.log(total)
        gradient = shares * slope[:, None]
        curvature = (mean(metric.diagonal() * slope**2 + 0 * y) - metric.inner(gradient, gradient)) / width
        curvature = curvature if bend is None else curvature + mean(metric.diagonal() * bend)
        by_time = (value - mean(y)) / (2 * time) * elapsed.gradient[:, :, -1]
        return Jet(value, xp.concat([gradient, by_time[..., None]], axis=2), curvature)
