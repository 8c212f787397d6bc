"""A bound on what the parts of a problem that no path met could do to its answer.

Each is taken as a source of its full height, weighted by the chance that a path meets it. That chance is the feature's
volume under a normal law fitted to the typical points. Where the equation is not linear in the gradient, paths would be
steered to it, and the weight is Cole and Hopf's exponential one.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from martdsl.estimate import reports
from martdsl.estimate.approximation import Approximation
from martdsl.estimate.evidence import Estimator, Evidence
from martdsl.estimate.tally import Measured, summed
from martdsl.estimate.verdict import ORDER_ONE
from martdsl.problem.coefficients import data_time
from martdsl.problem.conditions import MIXED
from martdsl.problem.faces import boundary_points
from martdsl.problem.landmarks import HiddenFeature
from martdsl.problem.problem import Problem
from martdsl.symbolic.outline import Floats

SAFETY = 3  # a normal law fitted to a uniform one is a third of it at the ends
HALF_HEIGHT = 2 * np.sqrt(2 * np.log(2))  # a Gaussian's full width there, in standard deviations
RIDGE = 4  # spreads: a feature that is wider than this along an axis is met all along it
BESIDE = 1.5  # widths from a feature's centre, where the formula is as it would be without it
LOOKED_AT = 256  # typical points
RARE_SHARE = 0.02  # of the boundary: paths meet a smaller patch too seldom for their own scatter to show it


@dataclass(frozen=True)
class Unexplored:
    """Wraps an estimator, and adds the bound to all that it gives."""

    inner: Estimator
    hidden: Sequence[HiddenFeature]
    rng: np.random.Generator

    @staticmethod
    def applies(problem: Problem) -> bool:
        return True

    def estimates(self) -> Iterator[Evidence]:
        size = None
        for evidence in self.inner.estimates():
            if size is None:
                size = sum(_effect(evidence.answer, feature) for feature in self.hidden)
                size = float(np.nan_to_num(size + _of_patches(evidence.answer, self.rng), nan=np.inf, posinf=np.inf))
            yield _widened(evidence, size) if size else evidence


def _widened(evidence: Evidence, size: float) -> Evidence:
    """By an error of this size in the field."""
    answer, problem = evidence.answer, evidence.answer.problem
    values = answer.trial.values(answer.typical[:LOOKED_AT])
    relative = size / (1.0 if problem.form == "log" else np.sqrt(np.mean(values**2)) + 1e-300)
    outputs, length = reports.at_points(answer), problem.scales.length
    sizes = reports.Uncertainty(size, size / length, size / length.min() ** 2)
    moved = reports.sensitivity(answer, outputs, dict.fromkeys(outputs, sizes))
    for report in problem.outline.reports:
        if report.uses_integrals:
            moved[report.name] = moved[report.name] + 2 * relative * np.abs(evidence.measured[report.name].value)
    if eigenvalue := problem.outline.eigenvalue:
        moved[eigenvalue.name] = relative / problem.scales.time / np.mean(problem.mass(answer.typical[:LOOKED_AT]))
    measured = {
        name: Measured(value, terms and summed(terms, {"unexplored": moved.get(name, size)}))
        for name, (value, terms) in evidence.measured.items()
    }
    if relative >= ORDER_ONE:
        obstacle = "the file has a narrow or distant feature that the paths do not reach"
        return evidence._replace(measured=measured, solution_error=np.inf, obstacle=obstacle)
    return evidence._replace(measured=measured, solution_error=evidence.solution_error + float(relative))


def _effect(answer: Approximation, feature: HiddenFeature) -> float:
    problem, trial, x = answer.problem, answer.trial, answer.typical
    time, size = problem.outline.time, problem.dimension
    if feature.in_data and time:
        x = x[np.argsort(np.abs(x[:, -1] - data_time(time)[0]))[: max(len(x) // 8, 2 * size)]]
    narrow = feature.widths < RIDGE * x.std(axis=0)
    narrow[size:] &= not feature.in_data
    centre = np.where(narrow | (np.arange(len(narrow)) >= size), feature.centre, x.mean(axis=0))
    beside = np.diag(BESIDE * feature.widths)[narrow]
    points = np.concatenate([centre[None], centre + beside, centre - beside])
    local = trial.linearise(x[:LOOKED_AT])
    u = np.sqrt(np.mean(local.value**2)) + np.zeros(len(points))
    du = np.sqrt(np.mean(local.gradient**2, axis=0)) + 0 * points
    if feature.in_data:
        height = _own_height(problem.module.time_data(points)[:, 0])
    else:
        lifetime = time.end - time.start if time else problem.scales.time * (1 if problem.ergodic else SAFETY)
        height = _own_height(trial.lower_order(points, u, du))
        growth = _own_height(problem.module.potential(points, u, du))
        if answer.reaches(centre[None])[0]:  # training was shown it, and may have mended it
            mended = min(1.0, np.max(np.abs(trial.linearise(points).residual)) / (abs(height) + 1e-300))
            height, growth = mended * height, mended * growth
        kinetic = np.sum((local.metric.diagonal().mean(axis=0) / feature.widths[:size] ** 2)[narrow[:size]])
        if growth > kinetic:  # it may hold a state of its own
            return math.inf
        height *= lifetime
    log_chance = min(np.log(SAFETY) + _log_chance(answer, x, centre, feature.widths, narrow), 0)
    if (exponent := _steering(answer, x[:LOOKED_AT])) * height > 1:
        return float(np.logaddexp(0, log_chance + exponent * height) / abs(exponent))
    return float(abs(height) * np.exp(log_chance))


def _own_height(values: Floats) -> float:
    """At the centre, which comes first, over the lowest or highest point beside it."""
    rises = np.nan_to_num(values[0] - values[1:])
    return float(rises[np.argmax(np.abs(rises))]) if len(rises) else 0.0


def _log_chance(answer: Approximation, x: Floats, centre: Floats, widths: Floats, narrow: Floats) -> float:
    """A half-line is read by its logarithm, in which a price's law is normal."""
    domain, size = answer.problem.domain, answer.problem.dimension
    x, centre, widths = x.copy(), centre.copy(), widths.copy()
    for axis in np.flatnonzero(np.isfinite(domain.lower) & ~domain.finite & (centre[:size] > domain.lower)):
        widths[axis] /= centre[axis] - domain.lower[axis]
        x[:, axis], centre[axis] = np.log(x[:, axis] - domain.lower[axis]), np.log(centre[axis] - domain.lower[axis])
    spreads = widths[narrow] / HALF_HEIGHT
    covariance = np.atleast_2d(np.cov(x[:, narrow], rowvar=False)) + np.diag(spreads**2)
    offset = (centre - x.mean(axis=0))[narrow]
    distance = offset @ np.linalg.solve(covariance, offset)
    return float(np.sum(np.log(spreads)) - (np.linalg.slogdet(covariance)[1] + distance) / 2)


def _steering(answer: Approximation, x: Floats) -> float:
    """γ, were the equation's nonlinearity `γ grad(u) . a grad(u)`."""
    problem, trial = answer.problem, answer.trial
    if problem.equation.linear:
        return 0.0
    local = trial.linearise(x)
    step = np.random.default_rng(0).standard_normal(x.shape) * problem.scales.unit / problem.scales.length
    step[:, problem.dimension :] = 0
    low, middle, high = (trial.lower_order(x, local.value, local.gradient + side * step) for side in (-1, 0, 1))
    return float(np.sum(low - 2 * middle + high) / np.sum(2 * local.metric.across(step)))


def _of_patches(answer: Approximation, rng: np.random.Generator) -> float:
    """A `boundary` line that holds on a small part of a face: its largest miss, times a bound on that part's share."""
    problem, trial = answer.problem, answer.trial
    if problem.form != "direct" or not np.any(problem.boundary.line == MIXED):
        return 0.0
    edge = boundary_points(problem.domain, answer.typical, rng)
    assert edge is not None
    lines, jet = problem.lines_at(edge.x), trial.jet(edge.x)
    robin = trial.operator.boundary(edge.x, jet.value[:, 0], jet.gradient[:, 0], edge.normal, lines)
    robin_terms = robin.as_robin(np, edge.normal)
    misses = np.abs(robin_terms.gap) + np.abs(robin_terms.source) * problem.length.max()
    total = 0.0
    for on_line in lines.T[:-1] > 0:
        count = int(on_line.sum())
        if count < RARE_SHARE * len(misses):
            share = (count + 2 * np.sqrt(count) + 3) / len(misses)  # Poisson's upper bound
            total += SAFETY * share * (misses[on_line].max() if count else np.inf)
    return total
