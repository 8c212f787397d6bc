"""The parameters of greatest likelihood, by Newton's method on differences that are wide enough to see past noise.

The axes are rescaled at each step until a unit along any of them is one standard error of the estimate.
"""

from dataclasses import replace
from itertools import combinations
from typing import NamedTuple

import numpy as np

from martdsl.codegen.program import Program
from martdsl.errors import MartError
from martdsl.estimate import OUT_OF_TIME, Limit, from_terms
from martdsl.methods.samples.deadline import Deadline
from martdsl.methods.samples.filtering.tracking import (
    COLLAPSED,
    SECONDS_OF_WORK,
    WANTED_RATIO,
    most_particles,
    particle_count,
    route,
    solve_filter,
)
from martdsl.methods.samples.filtering.trials import MOST_UNEVENNESS, Trial
from martdsl.methods.samples.folds import enclosing, jackknife_error, verdict_on
from martdsl.results import Estimate, Listener, Outcome, Progress, Settings
from martdsl.symbolic.outline import Floats

NORMAL_95 = 1.96
MOST_STEPS = 40
LONGEST_STEP = 8.0  # in units of the axes
SCAN = (1 / 16, 1 / 6, 0.4, 0.7, 1.4, 2.5, 6, 16)  # multiples of each parameter, at which a higher maximum is sought
NO_MAXIMUM = Limit(
    "no maximum of the likelihood was found: it may lie on the edge of what the file allows, or be flat along a "
    "combination of the parameters",
    "fit fewer parameters, or start them elsewhere",
)


class Likelihood:
    def __init__(self, program: Program, settings: Settings, deadline: Deadline) -> None:
        assert program.outline.fit is not None
        self.program, self.settings, self.deadline = program, settings, deadline
        self.shapes = {name: np.shape(program.outline.parameters[name]) for name in program.outline.fit.parameters}
        self.start = np.concatenate([np.ravel(program.outline.parameters[name]) for name in self.shapes]).astype(float)
        self.count, self.exact, self.work = particle_count(program.outline, settings), settings.method == "kalman", 0
        self.radius = 0.1 if self.exact else 1.0  # of the differences
        self.noise = 1e-9 if self.exact else 1.0  # two likelihoods that differ by less may be the same

    def named(self, flat: Floats) -> dict[str, Floats]:
        parts = np.split(flat, np.cumsum([np.prod(shape, dtype=int) for shape in self.shapes.values()])[:-1])
        return {name: part.reshape(shape) for (name, shape), part in zip(self.shapes.items(), parts, strict=True)}

    def trial(self, point: Floats, checked: bool = False) -> Trial | None:
        """None where the file or the filter does not allow these values, or if time has run out."""
        try:
            program = self.program.with_parameters(self.named(point))
            assert program.outline.observation is not None
            if self.exact and not program.outline.observation.linear_gaussian:
                return None
            trial = Trial(program, self.settings, route(program, self.settings)[1], self.count)
            trial.checked &= checked
            trial.run(self.deadline.passed, checked)
        except MartError:
            return None
        self.work += trial.work
        return trial if trial.finished else None

    def __call__(self, point: Floats) -> float:
        trial = None if self.deadline.passed() else self.trial(point)
        return float(trial.answer.latest.loglikelihoods[-1, 0]) if trial else -np.inf


class Peak(NamedTuple):
    point: Floats
    axes: Floats  # as columns: `axes @ axes.T` is the estimate's covariance
    height: float
    found: bool


def solve_fit(program: Program, settings: Settings, listener: Listener) -> Outcome:
    """The track and the reports are those at the fitted values."""
    deadline = Deadline(0.8 * settings.max_time)
    with np.errstate(all="ignore"):
        likelihood = Likelihood(program, settings, deadline)
        Trial(program, settings, route(program, settings)[1], likelihood.count).run(
            deadline.passed, checked=False
        )  # for its faults
        listener(Progress("maximising the likelihood"))
        peak = _climb(likelihood, likelihood.start)
        peak = _highest(likelihood, peak)
        results, shifts = _estimates(likelihood, peak)
    fitted = program.with_parameters({name: results[name].value for name in likelihood.shapes})
    left = deadline.seconds_left + 0.2 * settings.max_time
    outcome = solve_filter(fitted, replace(settings, max_time=left), listener, None)
    spreads = [f"{name}_spread" for name in likelihood.shapes]
    judged = {name: result for name, result in results.items() if name not in spreads}
    verdict = verdict_on(program.outline, settings.tol, judged, {}, 0.0)
    for name, result in outcome.results.items():
        terms = {**result.budget, "fit": shifts.get(name, np.inf)}
        results[name] = result if result.error is None else from_terms(result.value, terms)
    limit = (
        OUT_OF_TIME if deadline.cut_work_short or verdict.excess < np.inf else COLLAPSED if peak.found else NO_MAXIMUM
    )
    status = outcome.status if verdict.converged else "unconverged"
    return replace(outcome, status=status, results=results, warnings=(*verdict.warnings(limit), *outcome.warnings))


def _climb(likelihood: Likelihood, point: Floats) -> Peak:
    size, radius = len(point), likelihood.radius
    axes, height = np.diag(np.where(point == 0, 0.1, 0.2 * np.abs(point))), likelihood(point)
    for _ in range(MOST_STEPS):
        heights = np.array([likelihood(point + radius * axes @ offset) for offset in _stencil(size)])
        if likelihood.deadline.passed():
            break
        if not np.isfinite(heights).all():
            along = np.isfinite(heights[: 2 * size]).reshape(2, size).all(axis=0)
            axes = axes * np.where(along & ~along.all(), 1, 0.3)
            continue
        slope, curvature = _quadratic(height, heights, radius)
        sizes, turn = np.linalg.eigh(curvature)
        step = turn @ (slope @ turn / np.maximum(np.abs(sizes), 1e-6 if likelihood.exact else 0.25))
        scaled = bool(np.all((sizes > 0.4) & (sizes < 2.5)))
        step *= min(1, LONGEST_STEP / (np.linalg.norm(step) + 1e-300))
        done = scaled and np.linalg.norm(step) < (0.01 if likelihood.exact else 0.7)
        for shrink in (1, 0.3, 0.1, 0.02):
            if (tried := likelihood(point + shrink * axes @ step)) > height - likelihood.noise:
                point, height = point + shrink * axes @ step, tried
                break
        axes = axes @ turn * np.clip(np.abs(sizes) ** -0.5, 0.1, 3)
        if done:
            return Peak(point, axes, height, True)
    return Peak(point, axes, height, False)


def _highest(likelihood: Likelihood, peak: Peak) -> Peak:
    """Climbs again from any place along the parameters' own axes that is higher, as a frequency's alias may be."""
    units = np.eye(len(peak.point))
    for _ in range(3):
        points = [peak.point * (1 + (factor - 1) * unit) for unit in units for factor in SCAN]
        heights = [likelihood(point) for point in points]
        if not max(heights) > peak.height + likelihood.noise:
            break
        peak = _climb(likelihood, points[int(np.argmax(heights))])
    return peak


def _stencil(size: int) -> Floats:
    """Forwards along each axis, backwards along each, and then the same along the sum of each pair."""
    units = np.eye(size)
    pairs = np.reshape([first + second for first, second in combinations(units, 2)], (-1, size))
    return np.vstack([units, -units, pairs, -pairs])


def _quadratic(height: float, heights: Floats, radius: float) -> tuple[Floats, Floats]:
    """The gradient, and the Hessian's negative, from the heights at the centre and on the stencil."""
    size = round((np.sqrt(1 + 4 * len(heights)) - 1) / 2)
    ahead, behind = heights[: 2 * size].reshape(2, size)
    own, pairs = 2 * height - ahead - behind, 2 * height - heights[2 * size :].reshape(2, -1).sum(axis=0)
    curvature, (rows, columns) = np.diag(own), np.triu_indices(size, 1)
    curvature[rows, columns] = curvature[columns, rows] = (pairs - own[rows] - own[columns]) / 2
    return (ahead - behind) / (2 * radius), curvature / radius**2


def _estimates(likelihood: Likelihood, peak: Peak) -> tuple[dict[str, Estimate], dict[str, Floats]]:
    """The parameters and their spreads, and how much their errors could shift each report.

    Particles are added until the error is small beside the spread, or within the tolerance.
    """
    settings, unknown = likelihood.settings, np.full(len(peak.point), np.inf)
    found = Maximum(peak.point, {"search": unknown}, np.nan * unknown, unknown, {})
    for _ in range(6 if peak.found else 0):
        before = likelihood.work
        if not (polished := _polish(likelihood, found.point, peak.axes)):
            break
        found = polished
        allowed = settings.tol * np.abs(found.point) if settings.tol else WANTED_RATIO * found.spread
        excess = float(np.max(sum(found.terms.values()) / allowed))
        most = most_particles(likelihood.program.outline, settings) / likelihood.count
        affordable = np.inf if settings.tol else (SECONDS_OF_WORK - likelihood.work) / (likelihood.work - before + 1)
        growth = min(max(1.3 * excess**2, 2), 30, most, affordable)
        if excess <= 1 or ((growth < 1.5 or "particles" in settings.options) and not likelihood.exact):
            break
        if likelihood.exact:
            likelihood.radius /= 4
        else:
            likelihood.count = int(likelihood.count * growth)
    named, results = likelihood.named, {}
    for name, value in named(found.point).items():
        results[name] = from_terms(value, {term: named(size)[name] for term, size in found.terms.items()})
        if np.isfinite(found.spread).all():
            results[f"{name}_spread"] = from_terms(
                named(found.spread)[name], {"curvature": named(found.spread_error)[name]}
            )
    return results, found.shifts


class Maximum(NamedTuple):
    point: Floats
    terms: dict[str, Floats]  # of its error
    spread: Floats
    spread_error: Floats
    shifts: dict[str, Floats]  # of the reports, from that error


def _polish(likelihood: Likelihood, point: Floats, axes: Floats) -> Maximum | None:
    """One Newton step from differences at two radii, which together cancel the cubic terms, in every pool."""
    stencil, trials = _stencil(len(point)), list[Trial]()
    for radius in likelihood.radius * np.array([1, 0.5, 0.25]):
        offsets = radius * np.vstack([0 * point, stencil, 2 * stencil])
        tried = [likelihood.trial(point + axes @ offset, checked=True) for offset in offsets]
        if len(trials := [trial for trial in tried if trial]) == len(tried):
            break
    else:
        return None

    def maxima(heights: Floats) -> tuple[Floats, Floats, Floats, Floats]:
        """By both radii and by the nearer alone: the step, and the spreads."""
        near, far = (
            _quadratic(heights[0], part, reach * radius)
            for part, reach in zip(np.split(heights[1:], 2), (1, 2), strict=True)
        )
        curvature = (4 * near[1] - far[1]) / 3 if likelihood.exact else far[1]
        spreads = [NORMAL_95 * np.sqrt(np.diag(axes @ np.linalg.pinv(part) @ axes.T)) for part in (curvature, near[1])]
        inverse = np.linalg.pinv(curvature)
        return inverse @ (4 * near[0] - far[0]) / 3, inverse @ near[0], spreads[0], spreads[1]

    def in_pools(heights: list[Floats]) -> list[Floats]:
        return [np.array(part) for part in zip(*map(maxima, np.transpose(heights)), strict=True)]

    steps, rough, spreads, rough_spreads = in_pools([trial.answer.latest.loglikelihoods[-1] for trial in trials])
    points, deviations, history = point + steps @ axes.T, spreads[0] / NORMAL_95, trials[0].answer.history
    cubic = np.linalg.norm(steps[0] - rough[0])  # what the third derivative did to a difference; the next order is less
    terms = {
        "sampling": jackknife_error(points[1:]),
        "differences": deviations * (cubic * radius / 2 + 3 * cubic * (np.linalg.norm(steps[0]) / radius) ** 2 + 1e-8),
        "time step": deviations * history.step_bias.mean() * len(history.means) ** 0.5 / 2,
        "linear update": deviations * history.linear_bias.mean(),
    }
    if any(trial.checked for trial in trials):
        checks = [(trial.check if trial.checked else trial.answer).latest.loglikelihoods[-1] for trial in trials]
        bound = enclosing(points[0], point + in_pools(checks)[0][1:] @ axes.T)
        terms["smoothing"] = np.maximum(bound - terms["sampling"], 0)
    if history.unevenness.max() > MOST_UNEVENNESS or not np.isfinite(points[0] + deviations).all():
        terms["collapse"] = np.full(len(point), np.inf)
    reach = np.abs(sum(terms.values()) / deviations).max()  # in units of the axes
    ahead, behind = np.array([trial.findings().results for trial in trials[1 : 1 + 2 * len(point)]]).reshape(2, -1)
    shifts = {
        name: reach
        / (2 * radius)
        * sum(np.abs(a[name].value - b[name].value) for a, b in zip(ahead, behind, strict=True))
        for name in ahead[0]
    }
    spread_error = (
        jackknife_error(spreads[1:])
        + np.abs(spreads[0] - rough_spreads[0])
        + spreads[0] * np.linalg.norm(steps[0]) * max(0.25, 6 * cubic / radius**2)
    )
    best = points[0] if np.isfinite(points[0]).all() and np.linalg.norm(steps[0]) < 2 else point
    if best is point:
        terms["search"] = np.full(len(point), np.inf)
    return Maximum(best, terms, spreads[0], spread_error, shifts)
