"""Errors from ten independent parts, each left out in turn, and the status that they give."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from martdsl.estimate import Verdict, Zero, judge
from martdsl.results import Estimate
from martdsl.symbolic.outline import Floats, Outline

FOLDS = 10
STUDENT_95 = 2.262  # for FOLDS - 1 degrees of freedom


def thinned(rows: Floats, most: int) -> Floats:
    """Evenly spaced, so that each fold, which is a stretch of the rows, keeps its share."""
    return rows if len(rows) <= most else rows[np.arange(most) * len(rows) // most]


def pooled_means(values: Floats) -> Floats:
    """(1 + FOLDS, ...): over all the rows, and then without each fold."""
    starts = -(-np.arange(FOLDS) * len(values) // FOLDS)
    sums, counts = np.add.reduceat(values, starts), np.diff(starts, append=len(values))
    return np.vstack([sums.sum(axis=0) / len(values), (sums.sum(axis=0) - sums) / (len(values) - counts)[:, None]])


def jackknife_error(replicates: Floats) -> Floats:
    """The 95% half-width from estimates that each leave out one fold, along the first axis."""
    return np.asarray(STUDENT_95 * np.sqrt(FOLDS - 1) * replicates.std(axis=0))


def enclosing(value: Floats, replicates: Floats) -> Floats:
    """The half-width around `value` that reaches over the replicates' own interval, and so holds its bias too."""
    return np.asarray(np.abs(value - replicates.mean(axis=0)) + jackknife_error(replicates))


def verdict_on(
    outline: Outline,
    tol: float | None,
    results: Mapping[str, Estimate],
    zeros: Mapping[str, Zero | None],
    solution_error: float | None,
) -> Verdict:
    """These methods have no default tolerance: without one, a result needs only to have an error."""
    within = {quantity.name: quantity.tol for quantity in outline.reports}
    free = [name for name, result in results.items() if not (tol or within.get(name)) and result.error is not None]
    verdict = judge(results, tol or 1.0, within=within, zeros=zeros, solution_error=solution_error, extras=free)
    if tol or not verdict.converged:
        return verdict
    return replace(verdict, excesses={name: excess for name, excess in verdict.excesses.items() if name in results})
