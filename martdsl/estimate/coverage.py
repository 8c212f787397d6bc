"""The part of an unbounded domain in which a solution is known."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from martdsl.problem.domain import Domain
from martdsl.problem.problem import Problem
from martdsl.symbolic.outline import Floats

SLABS = 6  # of time
TIME_SLACK = 1e-9  # of the horizon
MARGIN = 1.15, 0.1  # the factor on the farthest point's radius, and what is added to it


class Coverage(NamedTuple):
    """A box, less its far corners. With time, the radius is set anew in each of a few slabs."""

    lower: Floats
    upper: Floats
    times: Floats  # between the slabs
    centres: Floats  # (slabs, unbounded axes)
    lengths: Floats
    radii: Floats

    @staticmethod
    def of(problem: Problem, points: Floats, lower: Floats, upper: Floats) -> "Coverage":
        lower, upper = lower.copy(), upper.copy()
        times = np.zeros(0)
        if time := problem.outline.time:
            slack = TIME_SLACK * (time.end - time.start)
            lower[-1], upper[-1] = time.start - slack, time.end + slack
            if not problem.bounded:
                far = points[:, -1].min() - slack if time.data_at_end else points[:, -1].max() + slack
                (lower if time.data_at_end else upper)[-1] = far
                times = np.quantile(points[:, -1], np.arange(1, SLABS) / SLABS)
        slab = np.searchsorted(times, points[:, -1])
        space = points[:, np.flatnonzero(~problem.domain.finite)]
        groups = [space[slab == k] if np.sum(slab == k) > 1 else space for k in range(len(times) + 1)]
        centres = np.array([group.mean(axis=0) for group in groups])
        lengths = np.array([group.std(axis=0) for group in groups]) + 1e-300
        radii = [np.linalg.norm((g - c) / s, axis=1).max() for g, c, s in zip(groups, centres, lengths, strict=True)]
        return Coverage(lower, upper, times, centres, lengths, MARGIN[0] * np.array(radii) + MARGIN[1])

    @staticmethod
    def everywhere(problem: Problem, points: Floats) -> "Coverage":
        far = np.full(problem.dimension, np.inf)
        return Coverage.of(problem, points, -far, far)._replace(radii=np.full(1, np.inf))

    def holds(self, domain: Domain, x: Floats) -> NDArray[np.bool_]:
        slab = np.searchsorted(self.times, x[:, -1])
        space = x[:, np.flatnonzero(~domain.finite)]
        radius = np.linalg.norm((space - self.centres[slab]) / self.lengths[slab], axis=1)
        return np.asarray(np.all((self.lower <= x) & (x <= self.upper), axis=1) & (radius <= self.radii[slab]))
