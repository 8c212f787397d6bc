"""Frobenius's exponent at a wall where a coefficient has a pole, as a radial one does."""

import numpy as np

from martdsl.methods.martingale.draft import Draft
from martdsl.problem.coefficients import flat_metric
from martdsl.problem.faces import AT_THE_WALL

MOST_WALLS = 16
DIGITS = 5  # to which an exponent is known from so near the wall
SAME_EXPONENT = 1e-4  # along the wall


def propose(draft: Draft) -> Draft | None:
    problem, domain = draft.problem, draft.problem.domain
    if problem.form == "direct":
        return None
    exponents = np.zeros(domain.wall_count)
    for face in np.flatnonzero(problem.boundary.exact[: domain.wall_count])[:MOST_WALLS]:
        side, axis = divmod(int(face), domain.dimension)
        gap = AT_THE_WALL * problem.length[axis] * (1 - 2 * side)
        x = draft.typical[:8].copy()
        x[:, axis] = (domain.lower, domain.upper)[side][axis] + gap
        state = x, np.ones(len(x)), 0 * x
        a = (flat_metric(problem.place, x, 1.0).diagonal() + 0 * x)[:, axis]
        half = (1 - problem.module.drift(*state)[:, axis] * gap / a) / 2
        roots = half + np.sqrt(half**2 - problem.module.potential(*state) * gap**2 / a)
        exponents[face] = np.round(roots[0], DIGITS) - 1 if np.ptp(roots) < SAME_EXPONENT and roots[0] > 0 else 0.0
    return draft.but(exponents=exponents) if exponents.any() else None
