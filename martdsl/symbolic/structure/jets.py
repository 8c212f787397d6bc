"""Functions of the point that are generated together with their derivatives."""

from collections.abc import Sequence
from itertools import product
from typing import Literal

import sympy

from martdsl.errors import Span
from martdsl.symbolic.algebra.calculus import Space, diff, side_by_side
from martdsl.symbolic.algebra.leaves import Array, Expr, fresh
from martdsl.symbolic.algebra.nodes import Entry, Larger
from martdsl.symbolic.algebra.sums import rewrite, total
from martdsl.symbolic.algebra.tensor import Tensor, as_row, concatenate, join
from martdsl.symbolic.module import Function, points
from martdsl.symbolic.structure.smoothness import TINY_SQUARE, is_sum_of_squares

DiffusionForm = Literal["scalar", "diagonal", "full"]


def with_derivatives(
    name: str, columns: Sequence[Tensor], space: Space, form: DiffusionForm, summary: str, span: Span | None = None
) -> tuple[Function, ...]:
    """NAME, NAME_gradient and NAME_curvature for these scalar columns, or vectors of them; nothing for none."""
    if not columns:
        return ()
    diffusion = Array("diffusion", (space.dimension,) * ("scalar", "diagonal", "full").index(form))
    diffusion.shared = True
    slopes = [space.gradient(column).map(_finite_at_cusps) for column in columns]
    gradients = concatenate([slope if slope.rank > 1 else as_row(slope) for slope in slopes])
    if space.time is not None:
        gradients = side_by_side([gradients, diff(join(columns), Tensor.of(space.time)).map(_finite_at_cusps)], 1)
    curvatures = join([_curvature(column, space, diffusion).map(_finite_at_cusps) for column in columns])
    curvatures = curvatures if diffusion.shape else curvatures * diffusion
    x = points(space)
    return (
        Function(name, (x,), join(columns), summary, span),
        Function(f"{name}_gradient", (x,), gradients, f"The gradient of each column of `{name}`."),
        Function(f"{name}_curvature", (x, diffusion), curvatures, f"diffusion : hessian, of each column of `{name}`."),
    )


def _curvature(function: Tensor, space: Space, diffusion: Array) -> Tensor:
    """Without a scalar diffusion, which multiplies all the columns at once."""
    if not diffusion.shape:
        return space.laplacian(function)

    def coordinate(array: Array) -> tuple[Expr, Tensor, Expr]:
        index = fresh(array.shape[0] if array.shape else 1)
        entry = Tensor.of(Entry(array, index) if array.shape else array)
        return index, entry, array.column + (index if array.shape else 1)

    result = sympy.S.Zero
    if len(diffusion.shape) == 1:
        for i, entry, column in map(coordinate, space.variables):
            result += total(i, Entry(diffusion, column) * diff(function, entry, entry).body)
        return Tensor(function.shape, result)
    for first, second in product(space.variables, repeat=2):
        (i, one, row), (j, other, column) = coordinate(first), coordinate(second)
        result += total(i, total(j, Entry(diffusion, row, column) * diff(function, one, other).body))
    return Tensor(function.shape, result)


def _finite_at_cusps(expr: Expr) -> Expr:
    """A path may start at the very centre of a norm: there its gradient is 0, not NaN."""

    def rule(node: Expr) -> Expr:
        if node.is_Pow and node.exp.is_negative and (2 * node.exp).is_odd and is_sum_of_squares(node.base):
            return Larger(node.base, TINY_SQUARE) ** node.exp
        return None

    return rewrite(expr, rule)
