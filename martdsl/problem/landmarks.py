"""Points that random sampling would miss: where the problem's own features are extreme, or hide."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from martdsl.codegen.program import Program
from martdsl.numerics.hidden import find_hidden
from martdsl.problem.coefficients import data_time
from martdsl.problem.domain import Domain
from martdsl.problem.place import Place
from martdsl.symbolic.outline import Floats

CLIMBS = 70
FIRST_STEP = 0.3  # spreads; it grows after a gain, and shrinks after a loss
STEP_FACTORS = 1.5, 1 / 3
LONGEST_STEP = 1e3
SETTLED = 1e-3  # the step of a climb that has ended, and the distance from a face at which it is inside
BLOWN = 100, 10  # times the usual slope, and the range: a steeper end is a pole
SEARCH_REACH = 5  # ranges of the typical points, beyond them: some 30 standard deviations
MOST_SEARCHED_AXES = 200


class Landmarks(NamedTuple):
    points: Floats
    singular: NDArray[np.bool_]  # for each function, whether it has a seam, or a pole in the domain or on its boundary
    singular_inside: NDArray[np.bool_]


def find_landmarks(place: Place, domain: Domain, name: str, points: Floats, length: Floats) -> Landmarks:
    """Climbs and descends each column of a generated function from its most extreme samples."""
    if not hasattr(place.module, name):
        return Landmarks(points[:0], np.zeros(0, bool), np.zeros(0, bool))
    function, gradient = getattr(place.module, name), getattr(place.module, f"{name}_gradient")
    points, size = points[:1024], domain.dimension
    values = function(points)
    count = values.shape[1]
    column, sign, rows = np.tile(np.arange(count), 2), np.repeat([-1.0, 1.0], count), np.arange(2 * count)
    x = points[np.argmax(np.nan_to_num(sign * values[:, column], nan=-np.inf), axis=0)]
    best, step = sign * function(x)[rows, column], np.full(2 * count, FIRST_STEP)
    for _ in range(CLIMBS):
        slope = gradient(x)[rows, column, :size] * length
        steepness = np.linalg.norm(slope, axis=1)
        trial = domain.moved(x, (sign * step / (steepness + 1e-300))[:, None] * slope * length)
        value = sign * function(trial)[rows, column]
        better = (value > best) & (domain.clearance(trial) > 0)
        x, best = np.where(better[:, None], trial, x), np.where(better, value, best)
        step = np.where(better, np.minimum(STEP_FACTORS[0] * step, LONGEST_STEP), STEP_FACTORS[1] * step)
    usual = np.quantile(np.linalg.norm(gradient(points[:128])[:, :, :size] * length, axis=2), 0.9, axis=0)
    settled = step < SETTLED
    # A narrow bump is steep too, but not at its top.
    blown = settled & ~(steepness <= BLOWN[0] * usual[column] + BLOWN[1] * np.ptp(values, axis=0)[column])
    beside = [
        sign * function(domain.moved(x, side * length))[rows, column]
        for side in np.outer([1, -1], np.cos(np.arange(size)))
    ]
    peaked = best - np.maximum(*beside) > 1e-6 * np.ptp(values, axis=0)[column]  # not on a plateau
    inside, undefined = domain.clearance(x) > SETTLED * length.min(), ~np.isfinite(values).all(axis=0)
    undefined |= _has_seam(function, gradient, domain, points[:64], length)
    finite = np.abs(best) < 1e100  # else the climb ended by overflowing on its way to infinity
    singular = (flags.reshape(2, -1).any(axis=0) | undefined for flags in (blown, blown & inside & finite))
    return Landmarks(x[settled & peaked & inside], *singular)


def _has_seam(function: Any, gradient: Any, domain: Domain, points: Floats, length: Floats) -> NDArray[np.bool_]:
    """Whether each column, or its gradient, differs between the two ends of a periodic side."""
    axes, ends = np.flatnonzero(domain.periodic), [points.copy(), points.copy()]
    if len(axes):
        rows, axis = np.arange(len(points)), np.resize(axes, len(points))
        ends[0][rows, axis], ends[1][rows, axis] = domain.lower[axis], domain.upper[axis]
    low, high = (np.dstack([function(x), gradient(x)[:, :, : domain.dimension] * length]) for x in ends)
    return np.asarray(np.abs(high - low).max(axis=(0, 2)) > 1e-8 * np.abs(function(points)).max(axis=0))


class HiddenFeature(NamedTuple):
    """A bump, well or patch that the file states and that typical points missed."""

    centre: Floats
    widths: Floats  # at half height
    in_data: bool  # of the initial or terminal data; else of the equation


def hidden_features(program: Program, domain: Domain, typical: Floats) -> list[HiddenFeature]:
    """By interval arithmetic on the file's own formulas, over a box far wider than the points."""
    outline, module, size = program.outline, program.host, domain.dimension
    if size > MOST_SEARCHED_AXES or not program.facts.has_formula("lower_order", "time_data"):
        return []
    reach = SEARCH_REACH * np.ptp(typical[:, :size], axis=0)
    lower = np.maximum(domain.lower, typical[:, :size].min(axis=0) - reach)
    upper = np.minimum(domain.upper, typical[:, :size].max(axis=0) + reach)
    if time := outline.time:
        lower, upper = np.append(lower, time.start), np.append(upper, time.end)
    controls = [np.clip(1.0, f.lower, f.upper) for f in outline.control.factors] if outline.control else []

    def terms(x: Any) -> Any:
        control = [np.tile(np.concatenate(controls), (len(x), 1))] if controls else []
        return module.lower_order(x, np.ones(len(x)), np.ones(x.shape), *control)

    found = []
    if program.facts.degree("lower_order") > 2:
        centres, widths = find_hidden(terms, lower, upper, typical)
        found += [HiddenFeature(centre, width, False) for centre, width in zip(centres, widths, strict=True)]
    if time and program.facts.degree("time_data") > 2:
        centres, widths = find_hidden(module.time_data, lower, upper, typical)
        centres[:, -1] = data_time(time)[0]
        found += [HiddenFeature(centre, width, True) for centre, width in zip(centres, widths, strict=True)]
    return [feature for feature in found if _overlaps(domain, feature)]


def _overlaps(domain: Domain, feature: HiddenFeature) -> bool:
    return bool(domain.clearance(feature.centre[None])[0] > -np.linalg.norm(feature.widths[: domain.dimension]))
