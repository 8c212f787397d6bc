"""An unbounded problem that a constant solves, and that does not say what happens far away."""

import numpy as np

from martdsl.codegen.program import Program
from martdsl.errors import MartError
from martdsl.posedness.region import Extent

_FAR = np.array([1e6, 1e9, 1e12])


def check_far_field(program: Program) -> None:
    outline, extent = program.outline, Extent(program)
    settled = outline.normalization or any(map(outline.has, ("infinity", "guess", "obstacle", "first-order")))
    if outline.kind != "boundary-value" or settled or not extent.unbounded.any():
        return
    if (constant := program.facts.constant_solution) is None or _comes_back(extent):
        return
    assert outline.equation is not None
    raise MartError(
        f"the constant {constant + 0:.6g} solves this problem, and no line says what the solution tends to far away",
        outline.equation.span,
        f"give that limit, as in: boundary {outline.unknown} = {0 if constant else 1} at infinity",
    )


def _comes_back(extent: Extent) -> bool:
    """Far out on a line the drift points inwards. No path escapes, so the constant is the one bounded solution."""
    if extent.outline.dimension > 1 or extent.outline.has("jump"):
        return False
    x = np.concatenate([np.sign(side) * _FAR for side in (extent.lower, extent.upper) if np.isinf(side[0])])
    return bool((extent.coefficient("drift")(x[:, None])[:, 0] * x < 0).all())
