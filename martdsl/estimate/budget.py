"""An error as a sum of named terms, each with what would shrink it."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from martdsl.results import Estimate
from martdsl.symbolic.outline import Floats


class Term(NamedTuple):
    cause: str
    remedy: str = ""  # what the user can do, for a term that a longer solve leaves as it is


# A method may name further terms. They are taken to shrink with time.
TERMS = {
    "sampling": Term("the noise of the random sample"),
    "time step": Term("the bias of the time step"),
    "linearisation": Term("what the first-order correction leaves out"),
    "residual": Term("the residual that the function leaves in the equation"),
    "mesh": Term("the coarseness of the mesh"),
    "quadrature": Term("the error of the integration rule"),
    "truncation": Term("what lies beyond the region that was solved"),
    "unexplored": Term("a part of the problem that no path or sample reached", "widen that feature, or loosen --tol"),
    "stiffness": Term("a drift that jumps, or changes faster than the time step follows"),
    "slow modes": Term("the part of the error that outlives the paths"),
    "differences": Term("the error of a derivative that is corrected by differences, or not at all"),
    "eigenvalue": Term("the error of the eigenvalue"),
    "missed modes": Term("a lower mode that the basis may lack"),
    "uncorrected": Term("the distance from the corrected value"),
    "data": Term("the scatter of the data", "give more rows, or loosen --tol"),
    "search": Term("the distance from the best fit", "start from other values of the parameters"),
    "rounding": Term("rounding", "loosen --tol, or rescale the problem so that the result is no small difference"),
}


def term_named(name: str) -> Term:
    return TERMS.get(name, Term(f"the term '{name}'"))


def from_terms(value: float | Floats, terms: Mapping[str, float | Floats]) -> Estimate:
    """The error is the terms' sum. It is None if one is not finite, and the budget then shows which, as infinite."""
    shape = np.shape(value)
    sizes = {name: np.where(np.isnan(size), np.inf, np.abs(size)) + np.zeros(shape) for name, size in terms.items()}
    error = sum(sizes.values(), np.zeros(shape))
    budget = {name: _plain(size) for name, size in sizes.items() if size.any()}
    return Estimate(_plain(np.asarray(value)), _plain(error) if np.isfinite(error).all() else None, budget)


def largest_term(estimate: Estimate) -> str | None:
    return max(estimate.budget, key=lambda name: float(np.max(estimate.budget[name])), default=None)


def unseen_chance(trials: float) -> float:
    """The 95% upper bound on the chance of an event that none of these trials met: about 3 / trials."""
    return float(1 - 0.05 ** (1 / trials))


def _plain(array: Floats) -> float | Floats:
    return array if np.ndim(array) else float(array)
