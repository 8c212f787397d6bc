"""Periodic sides. Each circle is cut open where samples are rarest, and the weak form ties the two ends together."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from martdsl.symbolic.outline import Floats

ARCS = 32  # a cut lies in the middle of one, whose samples stand for the seam
THICKNESS = 1e-3  # a seam conducts like a layer of this share of the period
MOST_TIES = 1000


class Seams(NamedTuple):
    """A coordinate runs from its cut over one period. The period is 0 where it is not periodic."""

    cuts: Floats
    periods: Floats

    def wrapped(self, points: Floats) -> Floats:
        periodic = self.periods > 0
        if not periodic.any():
            return points
        return np.where(periodic, self.cuts + (points - self.cuts) % np.where(periodic, self.periods, 1), points)

    def stiffness(self, functions: Callable[[Floats], Floats], points: Floats) -> Floats | float:
        """The mean over the samples of what a jump across the seams adds to the Dirichlet energy."""
        total: Floats | float = 0.0
        for axis in np.flatnonzero(self.periods):
            cut, period = self.cuts[axis], self.periods[axis]
            near = np.abs((points[:, axis] - cut) / period - 0.5) > 0.5 - 0.5 / ARCS
            if near.any():
                ends = np.array([points[near][:MOST_TIES]] * 2)
                ends[0, :, axis], ends[1, :, axis] = cut, cut + period
                jumps = functions(ends[1]) - functions(ends[0])
                total = total + near.mean() * ARCS / (THICKNESS * period**2) * jumps.T @ jumps / len(jumps)
        return total


NO_SEAMS = Seams(np.zeros(1), np.zeros(1))


def cut_where_rarest(points: Floats, sides: Seams) -> Seams:
    """`sides` are the domain's own."""
    cuts = sides.cuts.copy()
    for axis in np.flatnonzero(sides.periods):
        arcs = ((points[:, axis] - cuts[axis]) / sides.periods[axis] * ARCS).astype(int) % ARCS
        counts = np.bincount(arcs, minlength=ARCS)
        cuts[axis] += sides.periods[axis] * (np.argmin(counts + np.roll(counts, 1) + np.roll(counts, -1)) + 0.5) / ARCS
    return Seams(cuts, sides.periods)
