"""The built-in functions of the language that need no domain, by name."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial, reduce

import sympy

from martdsl.errors import MartError
from martdsl.symbolic.algebra import linalg, nodes
from martdsl.symbolic.algebra.indexing import reduce_entries
from martdsl.symbolic.algebra.leaves import Expr
from martdsl.symbolic.algebra.opaque import LogGamma, NormalCdf
from martdsl.symbolic.algebra.sums import total
from martdsl.symbolic.algebra.tensor import Tensor, entrywise, stack


@dataclass(frozen=True)
class Builtin:
    apply: Callable[..., Tensor]
    fewest: int = 1  # arguments
    most: int | None = 1


def _extreme(name: str, pairwise: type, *operands: Tensor) -> Tensor:
    return reduce_entries(name, operands[0]) if len(operands) == 1 else reduce(partial(entrywise, pairwise), operands)


def clip(value: Tensor, lower: Tensor, upper: Tensor) -> Tensor:
    def clipped(entry: Expr, least: Expr, greatest: Expr) -> Expr:
        entry = entry if least == -sympy.oo else nodes.Larger(entry, least)
        return entry if greatest == sympy.oo else nodes.Smaller(entry, greatest)

    return entrywise(clipped, value, lower, upper)


def cross(left: Tensor, right: Tensor) -> Tensor:
    """Of two vectors in the plane it is a scalar."""
    if left.sizes != right.sizes or left.sizes not in ((2,), (3,)):
        message = f"`cross` needs two vectors of length 3, or of length 2, not {left.describe()} and {right.describe()}"
        raise MartError(message, remedy="use `outer` or `*` for other products")
    pairs = ((2, 3), (3, 1), (1, 2)) if left.sizes == (3,) else ((1, 2),)
    minors = [left.at(i) * right.at(j) - left.at(j) * right.at(i) for i, j in pairs]
    return stack(minors) if len(minors) > 1 else Tensor.of(minors[0])


_SMOOTH = ("exp", "log", "sqrt", "sin", "cos", "tan", "asin", "acos", "atan", "sinh", "cosh", "tanh", "erf", "erfc")

CONSTANTS = {"pi": Tensor.of(sympy.pi), "e": Tensor.of(sympy.E), "inf": Tensor.of(sympy.oo)}
FUNCTIONS: dict[str, Builtin] = {
    **{name: Builtin(partial(entrywise, getattr(sympy, name))) for name in _SMOOTH},
    **{name: Builtin(partial(reduce_entries, name)) for name in ("sum", "prod", "mean")},
    **{name: Builtin(getattr(linalg, name)) for name in ("norm", "trace", "transpose", "diag", "eye")},
    **{name: Builtin(getattr(linalg, name)) for name in ("inv", "det", "cholesky")},
    "sech": Builtin(partial(entrywise, lambda entry: 1 / sympy.cosh(entry))),
    "coth": Builtin(partial(entrywise, lambda entry: 1 / sympy.tanh(entry))),
    "log10": Builtin(partial(entrywise, lambda entry: sympy.log(entry) / sympy.log(10))),
    "abs": Builtin(partial(entrywise, nodes.Magnitude)),
    "sign": Builtin(partial(entrywise, nodes.Sign)),
    "floor": Builtin(partial(entrywise, nodes.Floor)),
    "ceil": Builtin(partial(entrywise, lambda entry: -nodes.Floor(-entry))),
    "ncdf": Builtin(partial(entrywise, NormalCdf)),
    "lgamma": Builtin(partial(entrywise, LogGamma)),
    "cross": Builtin(cross, 2, 2),
    "atan2": Builtin(partial(entrywise, nodes.Angle), 2, 2),
    "mod": Builtin(partial(entrywise, nodes.Modulo), 2, 2),
    "clip": Builtin(clip, 3, 3),
    "min": Builtin(partial(_extreme, "min", nodes.Smaller), 1, None),
    "max": Builtin(partial(_extreme, "max", nodes.Larger), 1, None),
    "dot": Builtin(linalg.dot, 2, 2),
    "outer": Builtin(linalg.outer, 2, 2),
    "ones": Builtin(partial(linalg.filled, 1), 1, 2),
    "zeros": Builtin(partial(linalg.filled, 0), 1, 2),
}


def log_of(density: Tensor) -> Tensor:
    """The logarithm, taken through products, powers and mixtures so that nothing overflows."""
    return density.map(_logarithm)


def _logarithm(expr: Expr) -> Expr:
    if isinstance(expr, sympy.exp):
        return expr.args[0]
    if expr.is_Pow and expr.base.is_positive:
        return expr.exp * _logarithm(expr.base)
    if expr.is_Mul:
        positive, rest = sympy.sift(expr.args, _is_nonnegative, binary=True)
        return sympy.Add(*map(_logarithm, positive)) + sympy.log(sympy.Mul(*rest))
    if expr.is_Add and expr.has(sympy.exp) and all(map(_is_nonnegative, expr.args)):
        return reduce(nodes.LogAddExp, map(_logarithm, expr.args))
    if isinstance(expr, nodes.Product) and _is_nonnegative(expr.body):
        index, body = expr.opened()
        return total(index, _logarithm(body))
    return sympy.log(expr)


def _is_nonnegative(expr: Expr) -> bool:
    if expr.is_Mul or expr.is_Add:
        return all(map(_is_nonnegative, expr.args))
    if expr.is_Pow and not expr.exp.is_integer:
        return True
    return isinstance(expr, sympy.exp) or bool(expr.is_extended_nonnegative)
