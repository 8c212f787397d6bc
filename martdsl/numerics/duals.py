"""Derivatives, in NumPy, of a function that is written against the array API: forward mode, by dual numbers."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from martdsl.numerics.wrapped import COMPOSED, REARRANGING, Wrapped


def differentiated(function: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """For a function that takes each row (n, K) by itself. Its result gains a last axis of length K."""

    def derivative(rows: Any) -> Any:
        count, size = rows.shape
        result = function(Dual(np.repeat(rows, size, axis=0), np.tile(np.eye(size), (count, 1))))
        slopes = _split(result)[1]
        return np.moveaxis(slopes.reshape(count, size, *slopes.shape[1:]), 1, -1)

    return derivative


class Dual(Wrapped):
    """Values and their derivatives along one direction. Both may be duals in turn, for higher derivatives."""

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **options: Any) -> Any:
        name = ufunc.__name__
        if name in COMPOSED:
            return COMPOSED[name](*operands, **options)
        if method != "__call__" or options or not (name in _SLOPES or name in _FLAT or name == "matmul"):
            return NotImplemented
        if name == "matmul":
            return _multilinear(ufunc, *operands)
        values = [_value(operand) for operand in operands]
        result = ufunc(*values)
        if name in _FLAT:
            return result
        terms = zip(_SLOPES[name], operands, strict=True)
        slope = sum(rule(result, *values) * part.parts[1] for rule, part in terms if isinstance(part, Dual))
        return Dual(result, np.broadcast_to(slope, result.shape))

    def __array_function__(self, function: Any, types: Any, arguments: Any, options: Any) -> Any:
        name = function.__name__
        if name in COMPOSED:
            return COMPOSED[name](*arguments, **options)
        first, *rest = arguments
        if name in REARRANGING or name == "diff":
            parts = zip(*map(_split, first), strict=True) if isinstance(first, list | tuple) else _split(first)
            return Dual(*(function(part, *rest, **options) for part in parts))
        if name == "where":
            return Dual(*(function(first, *pair) for pair in zip(*map(_split, rest), strict=True)))
        if name == "einsum":
            return _multilinear(partial(function, first, **options), *rest)
        if name in ("dot", "tensordot"):
            return _multilinear(lambda left, right: function(left, right, *rest[1:], **options), first, rest[0])
        if name in ("min", "max"):
            attains = first.parts[0] == function(first.parts[0], *rest, **options | {"keepdims": True})
            return np.sum(np.where(attains, first, 0.0), *rest, **options) / np.sum(attains, *rest, **options)
        return NotImplemented


def _value(operand: Any) -> Any:
    return operand.parts[0] if isinstance(operand, Dual) else operand


def _split(operand: Any) -> tuple[Any, Any]:
    return operand.parts if isinstance(operand, Dual) else (operand, np.zeros(getattr(operand, "shape", ())))


def _multilinear(function: Callable[..., Any], *operands: Any) -> Dual:
    values = [_value(operand) for operand in operands]
    moving = [(place, operand.parts[1]) for place, operand in enumerate(operands) if isinstance(operand, Dual)]
    return Dual(function(*values), sum(function(*values[:at], slope, *values[at + 1 :]) for at, slope in moving))


def _power_by_base(_: Any, base: Any, exponent: Any) -> Any:
    lowered = exponent - 1 if isinstance(exponent, Wrapped) else np.where(exponent == 0, 1, exponent - 1.0)
    return exponent * base**lowered


# They are constant wherever they have a derivative.
_FLAT = {"less", "less_equal", "greater", "greater_equal", "equal", "not_equal", "sign", "floor", "ceil", "isfinite"}
# For each operand, the derivative by it as a function of the result y and the operands.
_SLOPES: dict[str, tuple[Callable[..., Any], ...]] = {
    "add": (lambda y, a, b: 1, lambda y, a, b: 1),
    "subtract": (lambda y, a, b: 1, lambda y, a, b: -1),
    "multiply": (lambda y, a, b: b, lambda y, a, b: a),
    "divide": (lambda y, a, b: 1 / b, lambda y, a, b: -y / b),
    "remainder": (lambda y, a, b: 1, lambda y, a, b: -np.floor(a / b)),
    "power": (_power_by_base, lambda y, a, b: y * np.log(a)),
    "maximum": (lambda y, a, b: a >= b, lambda y, a, b: a < b),
    "minimum": (lambda y, a, b: a <= b, lambda y, a, b: a > b),
    "arctan2": (lambda y, a, b: b / (a * a + b * b), lambda y, a, b: -a / (a * a + b * b)),
    "logaddexp": (lambda y, a, b: np.exp(a - y), lambda y, a, b: np.exp(b - y)),
    "positive": (lambda y, x: 1,),
    "negative": (lambda y, x: -1,),
    "absolute": (lambda y, x: np.sign(x),),
    "square": (lambda y, x: 2 * x,),
    "reciprocal": (lambda y, x: -y * y,),
    "sqrt": (lambda y, x: 0.5 / y,),
    "exp": (lambda y, x: y,),
    "expm1": (lambda y, x: y + 1,),
    "log": (lambda y, x: 1 / x,),
    "log1p": (lambda y, x: 1 / (1 + x),),
    "log2": (lambda y, x: 1 / (x * np.log(2)),),
    "log10": (lambda y, x: 1 / (x * np.log(10)),),
    "sin": (lambda y, x: np.cos(x),),
    "cos": (lambda y, x: -np.sin(x),),
    "tan": (lambda y, x: 1 + y * y,),
    "sinh": (lambda y, x: np.cosh(x),),
    "cosh": (lambda y, x: np.sinh(x),),
    "tanh": (lambda y, x: 1 - y * y,),
    "arcsin": (lambda y, x: (1 - x * x) ** -0.5,),
    "arccos": (lambda y, x: -((1 - x * x) ** -0.5),),
    "arctan": (lambda y, x: 1 / (1 + x * x),),
    "arcsinh": (lambda y, x: (x * x + 1) ** -0.5,),
    "arccosh": (lambda y, x: (x * x - 1) ** -0.5,),
    "arctanh": (lambda y, x: 1 / (1 - x * x),),
    "erf": (lambda y, x: 2 / np.sqrt(np.pi) * np.exp(-x * x),),
    "erfc": (lambda y, x: -2 / np.sqrt(np.pi) * np.exp(-x * x),),
}
