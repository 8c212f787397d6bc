"""Steps near the walls where Euler's would be biased for any step: a polar axis, and a variance that ends at zero."""

import numpy as np

from martdsl.backend import Array
from martdsl.problem.problem import Problem
from martdsl.symbolic.outline import Indices

ONE_HIDDEN = 1.5  # hidden dimensions: below this there is one, whose noise is drawn exactly
ANDERSEN_SWITCH = 1.5  # the variance over the squared mean above which his exponential step is taken


class Walls:
    def __init__(self, problem: Problem) -> None:
        self.place, self.domain, boundary = problem.place, problem.domain, problem.boundary
        self.poles = self._by_side(boundary.poles)
        self.roots = self._by_side(boundary.roots)
        self.untouched = np.isin(np.arange(len(self.domain.present)), [*boundary.poles, *boundary.roots])

    def _by_side(self, walls: Indices) -> list[Array]:
        """Marks the axes of the lower walls, and those of the upper ones."""
        marked = np.isin(np.arange(self.domain.wall_count), walls)
        return [self.place.put(side) for side in np.split(marked, 2)] if len(walls) else []

    def radial(self, x: Array, move: Array, drift: Array, shock: Array, variance: Array, hidden: Array) -> Array:
        """A Bessel step: the drift away from the axis is noise in hidden dimensions, exactly for one or two.

        `drift` and `variance` are those of the whole step, and `hidden` is two arrays of standard noise.
        """
        xp, pair = self.place.xp, (hidden[0] ** 2 + hidden[1] ** 2) / 2
        for sign, wall, poles in zip((1, -1), (self.domain.floor, self.domain.ceiling), self.poles, strict=True):
            gap = xp.where(poles, sign * (x - wall), 0.0)
            count = 2 * sign * drift * gap / variance
            square = xp.where(
                count < ONE_HIDDEN, hidden[0] ** 2, 1 + xp.sqrt(2 / xp.clip(count, 2.0, None)) * (pair - 1)
            )
            distance = xp.sqrt(xp.abs((gap + sign * shock) ** 2 + count * square * variance))
            move = xp.where(poles & (count > 0), sign * (distance - gap), move)
        return move

    def rooted(self, x: Array, move: Array, drift: Array, shock: Array, variance: Array) -> Array:
        """Keeps the step's mean and variance without crossing the nearer wall, on which a path may come to rest.

        This is the quadratic-exponential step of Andersen, "Efficient simulation of the Heston stochastic
        volatility model".
        """
        xp, below, above = self.place.xp, x - self.domain.floor, self.domain.ceiling - x
        low = self.roots[0] & ((below < above) | ~self.roots[1])
        sign, gap = xp.where(low, 1.0, -1.0), xp.where(low, below, above)
        mean, noise = gap + sign * drift, sign * shock / xp.sqrt(variance)
        spread = variance / mean**2
        offset = xp.sqrt(xp.abs(2 / spread - 1 + 2 / spread * xp.sqrt(xp.abs(1 - spread / 2))))
        moving, tail = 2 / (spread + 1), (1 - self.place.erf(noise / 2**0.5)) / 2
        exponential = xp.log(xp.clip(moving / (tail + 1e-16), 1.0, None)) / moving
        share = xp.where(spread < ANDERSEN_SWITCH, (offset + noise) ** 2 / (1 + offset**2), exponential)
        return xp.where((low | self.roots[1]) & (mean > 0) & (variance > 0), sign * (mean * share - gap), move)
