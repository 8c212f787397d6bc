"""Scrambled Sobol points as the ends of Brownian motions, in independent groups that show their own error."""

__lazy_modules__ = ["scipy.special", "scipy.stats"]

import warnings

import numpy as np
import scipy.special
import scipy.stats

from martdsl.symbolic.outline import Floats

BITS = 30
PLAIN_SHARE = 0.5  # of a mixture with shifted parts, which bounds every weight by 2


class SobolEnds:
    """Standard normal points. The rows of `rotation` are the directions that matter, the most important first.

    With `shifts`, the points come from a mixture that also has a normal law about each, and carry weights.
    """

    def __init__(self, groups: int, rotation: Floats, shifts: Floats, seed: int) -> None:
        rng = np.random.default_rng(seed)
        columns = len(rotation) + bool(len(shifts))  # the first then picks the part of the mixture
        self._engines = [scipy.stats.qmc.Sobol(columns, bits=BITS, rng=child) for child in rng.spawn(groups)]
        self._rotation = rotation
        self._centres = np.concatenate([np.zeros((1, len(rotation))), shifts])

    def draw(self, each: int) -> tuple[Floats, Floats]:
        """The next points of each group, group after group, and their weights."""
        with warnings.catch_warnings(action="ignore"):  # SciPy would have the total stay a power of two
            cube = np.concatenate([engine.random(each) for engine in self._engines])
        points = scipy.special.ndtri(cube[:, -len(self._rotation) :] + 2.0 ** -(BITS + 1)) @ self._rotation
        if len(self._centres) == 1:
            return points, np.ones(len(points))
        count = len(self._centres) - 1
        shares = np.append(PLAIN_SHARE, np.full(count, (1 - PLAIN_SHARE) / count))
        points = points + self._centres[np.searchsorted(np.cumsum(shares)[:-1], cube[:, 0], side="right")]
        heights = points @ self._centres.T - np.sum(self._centres**2, axis=1) / 2
        return points, np.exp(-scipy.special.logsumexp(heights, b=shares, axis=1))
