"""Data that follow one coordinate at a time, always the least or always the greatest, as a best-of option's do."""

import numpy as np

from martdsl.methods.martingale.ansatz.time import SoftExtremum
from martdsl.methods.martingale.draft import Draft

BLURS = np.array([0.2, 0.45, 0.9])  # spreads, at the end of the horizon
ONSET = 1e-5
LEAST_SINGLE = 0.05  # the share of the points at which the data must follow a single coordinate
MOST_SAME = 0.98  # of those, that may follow the same one
LEAST_EXTREME = 0.9  # and that must follow the extreme one


def propose(draft: Draft) -> Draft | None:
    problem, x, size = draft.problem, draft.typical, draft.problem.dimension
    if not problem.outline.time or problem.domain.periodic.any():
        return None
    slopes = problem.module.time_data_gradient(x)[:, 0, :size]
    single = np.count_nonzero(slopes, axis=1) == 1
    followed = np.argmax(np.abs(slopes[single]), axis=1)
    if np.mean(single) <= LEAST_SINGLE or np.bincount(followed).max() >= MOST_SAME * len(followed):
        return None
    for sign in (-1, 1):
        if np.mean(followed == np.argmax(sign * x[single, :size], axis=1)) > LEAST_EXTREME:
            centre, length = problem.scales.centre.copy(), problem.scales.length.copy()
            centre[:size], length[:size] = centre[:size].mean(), length[:size].mean()
            alike = draft.but(problem=problem.rescaled(centre=centre, length=length), axes_alike=True)
            return alike.with_feature("data", SoftExtremum(sign, BLURS, ONSET))
    return None
