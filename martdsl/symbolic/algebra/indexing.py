"""Entries, slices, comprehensions, reductions and conditions: all that involves an index or a mask."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np
import sympy
from sympy import S

from martdsl.errors import MartError
from martdsl.symbolic.algebra import nodes
from martdsl.symbolic.algebra.evaluate import Values, evaluate_over
from martdsl.symbolic.algebra.leaves import (
    INFINITY,
    Expr,
    Index,
    extremes,
    free_indices,
    fresh,
    is_constant,
    is_number,
    limits,
    whole,
)
from martdsl.symbolic.algebra.nodes import Mask, negate
from martdsl.symbolic.algebra.sums import bind
from martdsl.symbolic.algebra.tensor import Operand, Tensor, entrywise

TRUE = Tensor((), S.true)
REDUCTIONS = {"sum": nodes.Sum, "mean": nodes.Sum, "prod": nodes.Product, "min": nodes.Least, "max": nodes.Greatest}


def compare(relation: str, left: Operand, right: Operand) -> Tensor:
    """`relation` is one of < <= > >= = == !=."""
    return entrywise(lambda a, b: sympy.Rel(a, b, "==" if relation == "=" else relation), left, right)


def all_of(*conditions: Tensor) -> Tensor:
    return entrywise(sympy.And, TRUE, *conditions)


def any_of(*conditions: Tensor) -> Tensor:
    return entrywise(sympy.Or, S.false, *conditions)


def opposite(condition: Tensor) -> Tensor:
    return condition.map(negate)


def conditional(condition: Tensor, then: Operand, otherwise: Operand) -> Tensor:
    """`then if condition else otherwise`."""

    def choose(test: Expr, first: Expr, second: Expr) -> Expr:
        first, second = (value.xreplace({S.Infinity: INFINITY, -S.Infinity: -INFINITY}) for value in (first, second))
        return first if first == second else Mask(test) * first + Mask(negate(test)) * second

    return entrywise(choose, condition, then, otherwise)


def _values(expr: Expr, given: Tensor) -> Values:
    """All that an integer expression takes where the constant parts of `given` hold."""
    known = sympy.And(*(part for part in sympy.And.make_args(given.body) if is_constant(part)))
    indices = sorted(free_indices(expr) | free_indices(known), key=str)
    return np.asarray(evaluate_over(expr, indices)[evaluate_over(known, indices)])


def integer(value: Operand, role: str = "an index", given: Tensor = TRUE) -> Expr:
    """The expression of a constant whole scalar, such as a size. `role` names it in the error."""
    tensor = Tensor.of(value)
    if tensor.shape or not tensor.is_constant:
        raise MartError(f"{role} must be a constant whole number", remedy="use numbers, `param`s and loop variables")
    if extremes(tensor.body) is not None:
        return tensor.body
    values = _values(tensor.body, given)
    if (wrong := ~(np.isfinite(values) & np.isclose(values, np.rint(values), rtol=0, atol=1e-9))).any():
        raise MartError(f"{role} must be a whole number (an integer), not {values[wrong][0]:g}", remedy="round it")
    return tensor.body if free_indices(tensor.body) or not values.size else S(round(values.item(0)))


def _check_range(position: Expr, size: Expr, given: Tensor) -> None:
    least, greatest = limits(position)
    if least < 1 or greatest > whole(size):
        values = _values(position, given)
        if (outside := (values < 0.5) | (values > whole(size) + 0.5)).any():
            message = f"index {values[outside][0]:.0f} is out of range"
            raise MartError(message, remedy=f"indices start at 1, and this one ends at {whole(size)}")


def take(tensor: Tensor, *selectors: "Operand | tuple[Operand, Operand]", given: Tensor = TRUE) -> Tensor:
    """`tensor[i, first..last]`: a pair is a slice with both its ends. Axes left out are kept.

    `given` is what the enclosing loops and conditionals assure, so that `x[i+1] if i < d else 0` is in range.
    """
    if len(selectors) > tensor.rank:
        raise MartError(f"too many indices for {tensor.describe()}", remedy="give one for each axis")
    positions, kept = [], []
    for selector, size in zip(selectors, tensor.shape, strict=False):
        if isinstance(selector, tuple):
            first, last = (integer(end, given=given) for end in selector)
            length = sympy.expand(last - first + 1)
            if not is_number(length) or whole(length) < 1:
                raise MartError("a slice must have a fixed length of at least 1", remedy="use sum(... for j in a..b)")
            kept.append(fresh(length))
            positions.append(kept[-1] + first - 1)
        else:
            positions.append(integer(selector, given=given))
        _check_range(positions[-1], size, given)
    rest = [fresh(size) for size in tensor.shape[len(selectors) :]]
    return Tensor.over([*kept, *rest], tensor.at(*positions, *rest))


@dataclass(frozen=True)
class Loop:
    """`for NAME in first..last`. Bind NAME to `value`, and add `condition` to what `take` is given in the body."""

    index: Index
    value: Tensor
    condition: Tensor  # true, unless the length depends on an outer loop: then the range is a rectangle and a mask

    @staticmethod
    def over(first: Operand, last: Operand, given: Tensor = TRUE) -> "Loop":
        start, end = (integer(bound, "the end of a range", given) for bound in (first, last))
        if is_number(length := sympy.expand(end - start + 1)):
            index = fresh(length if whole(length) > 0 else 0)
            return Loop(index, Tensor.of(index + start - 1), TRUE if whole(length) > 0 else opposite(TRUE))
        least = (extremes(start) or [S(round(_values(start, given).min(initial=2**31)))])[0]
        greatest = (extremes(end) or [S(round(_values(end, given).max(initial=-(2**31))))])[-1]
        widest = Loop.over(least, greatest)
        within = all_of(compare(">=", widest.value, start), compare("<=", widest.value, end))
        return Loop(widest.index, widest.value, all_of(widest.condition, within))


def comprehension(item: Tensor, loop: Loop) -> Tensor:
    """`[item for ...]`."""
    if Mask(loop.condition.body) != 1:
        raise MartError("a list must have a fixed length of at least 1", remedy="check the ends of its range")
    rest = [fresh(size) for size in item.shape]
    return Tensor.over([loop.index, *rest], item.at(*rest))


def reduce_loops(name: str, item: Tensor, loops: Sequence[Loop], condition: Tensor = TRUE) -> Tensor:
    """`name(item for ... for ... if condition)`, for a name in `REDUCTIONS`. The item may have any shape."""
    kind, kept = REDUCTIONS[name], all_of(condition, *(loop.condition for loop in loops))
    if name in ("mean", "min", "max") and Mask(kept.body) == 0:
        raise MartError(f"{name} of an empty range", remedy="check the ends of the range")
    masked = conditional(kept, item, kind.neutral)
    result = masked.map(lambda body: reduce(lambda inner, loop: bind(kind, loop.index, inner), reversed(loops), body))
    return result / reduce_loops("sum", Tensor.of(1), loops, condition) if name == "mean" else result


def reduce_entries(name: str, tensor: Tensor) -> Tensor:
    """`name(tensor)` over all its entries."""
    loops = [Loop.over(1, size) for size in tensor.shape]
    return reduce_loops(name, Tensor.of(tensor.at(*(loop.index for loop in loops))), loops)
