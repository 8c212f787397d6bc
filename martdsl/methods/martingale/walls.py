"""Steps near the walls where Euler's would be biased for any step: a polar axis, and a variance that ends at zero."""

import numpy as np

from martdsl.backend import Array
from martdsl.methods.martingale.design import Design
from martdsl.problem.domain import Domain
from martdsl.problem.place import Place


class Walls:
    def __init__(self, place: Place, domain: Domain, design: Design) -> None:
        self.place, self.domain, faces = place, domain, np.arange(len(domain.present))
        self.poles, self.roots = (
            [place.put(side) for side in np.split(np.isin(faces, walls)[: domain.wall_count], 2)] if len(walls) else []
            for walls in (design.poles, design.roots)
        )
        self.untouched = np.isin(faces, [*design.poles, *design.roots])

    def radial(self, x: Array, move: Array, drift: Array, shock: Array, variance: Array, hidden: Array) -> Array:
        """A Bessel step: the drift away from the axis is noise in hidden dimensions, exactly for one or two.

        `drift` and `variance` are those of the whole step, and `hidden` is two arrays of standard noise.
        """
        xp, pair = self.place.xp, (hidden[0] ** 2 + hidden[1] ** 2) / 2
        for sign, wall, poles in zip((1, -1), (self.domain.floor, self.domain.ceiling), self.poles, strict=True):
            gap = xp.where(poles, sign * (x - wall), 0.0)
            count = 2 * sign * drift * gap / variance
            square = xp.where(count < 1.5, hidden[0] ** 2, 1 + xp.sqrt(2 / xp.clip(count, 2.0, None)) * (pair - 1))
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
        share = xp.where(spread < 1.5, (offset + noise) ** 2 / (1 + offset**2), exponential)
        return xp.where((low | self.roots[1]) & (mean > 0) & (variance > 0), sign * (mean * share - gap), move)
