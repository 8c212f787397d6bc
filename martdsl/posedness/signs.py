"""A diffusion, or an eigenvalue's weight, that is negative somewhere, however small the place."""

from collections.abc import Callable
from itertools import combinations
from typing import Any

import numpy as np

from martdsl.codegen.program import Program
from martdsl.errors import MartError, UnsupportedError
from martdsl.numerics.intervals import enclose
from martdsl.numerics.outliers import find_outliers
from martdsl.posedness.region import Extent
from martdsl.symbolic.outline import Floats

_BUDGET = 20_000  # enclosures, about 10 ms: a diffusion that touches 0 spends them all
_LARGEST_MATRIX = 10  # dimensions of a full diffusion whose minors are searched
_MOST_DIMENSIONS = 50  # a search costs their cube
_REACH = np.arcsinh(1e12)  # an unbounded side is searched in the inverse sinh of the distance, which evens out scales
_ROUNDING = 1e-9  # relative
_INWARDS = 1e-6  # of the way to the middle


def check_signs(program: Program) -> None:
    outline, equation, extent = program.outline, program.outline.equation, Extent(program)
    assert equation is not None
    if not program.facts.has_formula("diffusion", "mass") and extent.unbounded.any():  # it may not reach that far
        return
    most = _LARGEST_MATRIX if equation.diffusion == "full" else _MOST_DIMENSIONS
    if not (equation.constant_diffusion or equation.quasilinear) and outline.dimension <= most:
        diffusion = extent.coefficient("diffusion")
        if (point := _negative_at(lambda x: _minors(diffusion(x)), extent)) is not None:
            raise MartError(
                f"the equation is not elliptic near {extent.shown(point)}: the diffusion is negative there",
                equation.span,
                "the coefficients of the second derivatives must be semi-definite on the whole domain; "
                "correct them, or leave that part out of the domain",
            )
    varies = program.facts.depends_on_position("mass") and outline.dimension <= _MOST_DIMENSIONS
    if (
        outline.eigenvalue
        and varies
        and (point := _negative_at(lambda x: program.host.mass(x)[:, None], extent)) is not None
    ):
        message = f"the weight of the eigenvalue changes its sign near {extent.shown(point)}"
        raise UnsupportedError(message, equation.span, "it may vanish in part, but must keep one sign")


def _minors(diffusion: Any) -> Any:
    """Columns that are not negative where the diffusion is semi-definite. Up to three dimensions the converse holds."""
    if diffusion.ndim < 3:
        return diffusion.reshape(len(diffusion), -1)
    size, raised = diffusion.shape[1], 1 + _ROUNDING
    columns = [diffusion[:, i, i] for i in range(size)]
    columns += [raised * columns[i] * columns[j] - diffusion[:, i, j] ** 2 for i, j in combinations(range(size), 2)]
    if size == 3:
        columns.append(np.sum(diffusion[:, 0] * np.cross(diffusion[:, 1], diffusion[:, 2]), axis=1))
    return np.stack(columns, axis=1)


def _negative_at(function: Callable[[Any], Any], extent: Extent) -> Floats | None:
    """A point of the domain around which a column is negative beyond all rounding."""

    def unfolded(y: Any) -> Any:
        return np.where(extent.unbounded, extent.anchor + np.sinh(y), y)

    def shortfall(x: Any) -> Any:
        return np.where(extent.contains(x)[:, None], np.minimum(function(x), 0.0), 0.0)

    lower, upper = (
        np.where(extent.unbounded, np.where(np.isfinite(side), 0, np.sign(side) * _REACH), side)[None]
        for side in (extent.lower, extent.upper)
    )
    if regime := extent.outline.regime:
        lower, upper = (np.repeat(side, len(regime.rates), axis=0) for side in (lower, upper))
        lower[:, regime.column] = upper[:, regime.column] = np.arange(len(regime.rates)) + 1
    free = lower[0] < upper[0]
    points = unfolded(find_outliers(lambda y: shortfall(unfolded(y)), lower, upper, 0.0, 0.0, _BUDGET)[0])
    if not len(points):
        return None
    # The deepest point of a well is often on a side, where it is only just in the domain.
    points = np.concatenate([points, points + _INWARDS * (unfolded((lower + upper)[:1] / 2) - points) * free])
    radii = _ROUNDING * np.abs(points) * free
    certain = (enclose(shortfall, points - radii, points + radii)[1] < 0).any(axis=1)
    return points[np.argmax(certain)] if certain.any() else None
