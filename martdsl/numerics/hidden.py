"""Finds narrow features by the steps of a formula, where the whole hides them: a dimple in the wall of a deep well."""

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy
from numpy.typing import ArrayLike

from martdsl.numerics.intervals import Floats, Interval, ends_of, recorded
from martdsl.numerics.outliers import distinct, find_outliers

_MARGIN = 4.0  # a step's feature is hidden if the samples saw under a fifth of its height
_MOST_SAMPLES = 2048
_WIDEST_STEP = 64  # entries for each point; a wider step is seen through what is made of it
_MOST_EXPONENTS = 32
_SKIRT = 6.0  # widths along an axis, within which a point is on the flank of a turned bump
_NUDGE = 1e-6  # of a side, for differences
_PEAKED = {
    *("exp", "divide", "reciprocal", "power", "where", "maximum", "minimum"),
    *("bitwise_and", "greater", "greater_equal", "less", "less_equal"),
}
_COMBINING = {"add", "subtract", "multiply", "prod"}  # two smooth steps make a slab


def find_hidden(
    function: Callable[[Any], Any], lower: ArrayLike, upper: ArrayLike, samples: Floats, budget: int = 30_000
) -> tuple[Floats, Floats]:
    """The bumps, wells, patches and mixture components that `function` has in one finite box and `samples` missed.

    Returns their centres and their full widths at half height, both (m, D). Unlike `find_outliers`, it finds a feature
    however small it is beside the rest of the function; whether that matters is for the caller to judge.
    """
    lower, upper, samples = np.asarray(lower, float), np.asarray(upper, float), samples[:_MOST_SAMPLES]
    steps = peaked_steps(function)
    with np.errstate(all="ignore"):
        found = _tops_of_exponents(_columns(function, _exponents), lower, upper, samples)
        if (seen := steps(samples)).size:
            low, high = np.fmin.reduce(seen)[None], np.fmax.reduce(seen)[None]
            points, widths = find_outliers(steps, lower, upper, low, high, budget, _MARGIN)
            # What merely grows towards a corner of the box is no feature.
            enclosed = (
                (points - widths / 4 > lower) & (points + widths / 4 < upper) & (2 * widths < upper - lower)
            ).any(1)
            found += zip(points[enclosed], widths[enclosed], strict=True)
    points, widths = np.reshape(found, (-1, 2, len(lower))).transpose(1, 0, 2)
    return distinct(points, widths, _SKIRT)


def peaked_steps(function: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """The function of points or intervals whose columns are those steps of the formula that can have a peak."""
    return _columns(function, _peaked_results)


def _peaked_results(name: str, operands: Any, result: Interval) -> list[Any]:
    if name == "power" and not isinstance(operands[1], Interval) and np.all(operands[1] > 0):
        return []
    return [result] if name in _PEAKED or (name in _COMBINING and result.ndim == 1) else []


def _exponents(name: str, operands: Any, result: Interval) -> list[Any]:
    return [part for part in operands if isinstance(part, Interval)] if name in ("exp", "logaddexp") else []


def _columns(function: Callable[[Any], Any], pick: Callable[..., list[Any]]) -> Callable[[Any], Any]:
    """The function of points or intervals whose columns are the values that `pick` takes from each step."""

    def columns(x: Any) -> Any:
        with recorded() as steps:
            function(Interval(*ends_of(x)))
        values = (value for step in steps for value in pick(*step) if value.shape[:1] == (len(x),))
        blocks = [value.reshape(len(x), -1) for value in values if value.low.size <= _WIDEST_STEP * len(x)]
        joined: Any = np.concatenate([Interval(*np.zeros((2, len(x), 0))), *blocks], axis=1)
        return joined if isinstance(x, Interval) else joined.low

    return columns


def _tops_of_exponents(
    exponents: Callable[[Floats], Floats], lower: Floats, upper: Floats, samples: Floats
) -> list[tuple[Floats, Floats]]:
    """An exponent can be climbed where its exponential is flat: also a turned one, which intervals bound badly."""
    seen, sides, size = np.nan_to_num(exponents(samples), nan=-np.inf), upper - lower, len(lower)
    nudges = _NUDGE * np.concatenate([np.zeros((1, size)), np.eye(size), -np.eye(size)])
    found = []
    for column in np.argsort(seen.max(axis=0))[:_MOST_EXPONENTS]:

        def around(shares: Floats, column: int = column) -> Floats:
            return exponents(lower + sides * (shares + nudges))[:, column]

        def descent(shares: Floats, around: Callable[[Floats], Floats] = around) -> tuple[float, Floats]:
            values = around(shares)
            return -values[0], (values[size + 1 :] - values[1 : size + 1]) / (2 * _NUDGE)

        start = np.nan_to_num((samples[seen[:, column].argmax()] - lower) / sides).clip(0, 1)
        options = {"maxiter": 200, "ftol": 1e-12, "maxcor": 30}
        top = scipy.optimize.minimize(
            descent, start, jac=True, method="L-BFGS-B", bounds=[(0, 1)] * size, options=options
        ).x
        values = around(top)
        bending = (2 * values[0] - values[1 : size + 1] - values[size + 1 :]) / _NUDGE**2
        shares = np.sqrt(8 * np.log(2) / np.maximum(bending, 8 * np.log(2)))
        if values[0] > seen[:, column].max() + np.log1p(_MARGIN) and ((shares < 0.5) & (top > 0) & (top < 1)).any():
            found.append((lower + sides * top, sides * shares))
    return found
