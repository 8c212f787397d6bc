"""The part of an unbounded domain that training covered."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from martdsl.methods.martingale.model import Model
from martdsl.symbolic.outline import Floats

SLABS = 6


class Reach(NamedTuple):
    """A box, less its far corners. With time, the radius is set anew in each of a few slabs."""

    lower: Floats
    upper: Floats
    times: Floats  # between the slabs
    centres: Floats  # (slabs, unbounded axes)
    lengths: Floats
    radii: Floats

    @staticmethod
    def of(model: Model, points: Floats, lower: Floats, upper: Floats) -> "Reach":
        lower, upper, times = lower.copy(), upper.copy(), np.zeros(0)
        if time := model.program.outline.time:
            slack = 1e-9 * (time.end - time.start)
            lower[-1], upper[-1] = time.start - slack, time.end + slack
            if not model.domain.finite.all():
                far = points[:, -1].min() - slack if time.data_at_end else points[:, -1].max() + slack
                (lower if time.data_at_end else upper)[-1] = far
                times = np.quantile(points[:, -1], np.arange(1, SLABS) / SLABS)
        slab, space = np.searchsorted(times, points[:, -1]), points[:, np.flatnonzero(~model.domain.finite)]
        groups = [space[slab == k] if np.sum(slab == k) > 1 else space for k in range(len(times) + 1)]
        centres, lengths = (
            np.array([g.mean(axis=0) for g in groups]),
            np.array([g.std(axis=0) for g in groups]) + 1e-300,
        )
        radii = [np.linalg.norm((g - c) / s, axis=1).max() for g, c, s in zip(groups, centres, lengths, strict=True)]
        return Reach(lower, upper, times, centres, lengths, 1.15 * np.array(radii) + 0.1)

    def holds(self, model: Model, x: Floats) -> NDArray[np.bool_]:
        slab, space = np.searchsorted(self.times, x[:, -1]), x[:, np.flatnonzero(~model.domain.finite)]
        radius = np.linalg.norm((space - self.centres[slab]) / self.lengths[slab], axis=1)
        return np.asarray(np.all((self.lower <= x) & (x <= self.upper), axis=1) & (radius <= self.radii[slab]))
