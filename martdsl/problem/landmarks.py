"""Points that random sampling would miss: where the problem's own features are extreme."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from martdsl.problem.domain import Domain
from martdsl.problem.place import Place
from martdsl.symbolic.outline import Floats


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
    best, step = sign * function(x)[rows, column], np.full(2 * count, 0.3)
    for _ in range(70):
        slope = gradient(x)[rows, column, :size] * length
        steepness = np.linalg.norm(slope, axis=1)
        trial = domain.moved(x, (sign * step / (steepness + 1e-300))[:, None] * slope * length)
        value = sign * function(trial)[rows, column]
        better = (value > best) & (domain.clearance(trial) > 0)
        x, best = np.where(better[:, None], trial, x), np.where(better, value, best)
        step = np.where(better, np.minimum(1.5 * step, 1e3), step / 3)
    usual = np.quantile(np.linalg.norm(gradient(points[:128])[:, :, :size] * length, axis=2), 0.9, axis=0)
    settled = step < 1e-3
    # A narrow bump is steep too, but not at its top.
    blown = settled & ~(steepness <= 100 * usual[column] + 10 * np.ptp(values, axis=0)[column])
    beside = [
        sign * function(domain.moved(x, side * length))[rows, column]
        for side in np.outer([1, -1], np.cos(np.arange(size)))
    ]
    peaked = best - np.maximum(*beside) > 1e-6 * np.ptp(values, axis=0)[column]  # not on a plateau
    inside, undefined = domain.clearance(x) > 1e-3 * length.min(), ~np.isfinite(values).all(axis=0)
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
