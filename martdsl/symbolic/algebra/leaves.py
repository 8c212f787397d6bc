"""The symbols that expressions are made of: parameters, indices and arrays."""

import math
from functools import lru_cache
from itertools import count
from typing import Any, Literal

import sympy
from numpy.typing import NDArray

from martdsl.errors import Span

type Expr = Any  # a SymPy expression or condition; SymPy has no annotations
type Shape = tuple[Expr, ...]
Varies = Literal["never", "by call", "by point"]

_serials = count()


class Leaf(sympy.Symbol):  # type: ignore[misc]
    """A symbol that equals no other, whatever its name."""

    serial: int
    span: Span | None

    @classmethod
    def create(cls, name: str, span: Span | None, **assumptions: bool) -> Any:
        leaf = sympy.Symbol.__xnew__(cls, name, **assumptions)
        leaf.serial, leaf.span = next(_serials), span
        return leaf

    def _hashable_content(self) -> tuple[object, ...]:
        return (self.name, self.serial)


class Param(Leaf):
    """A named scalar constant. Code is written with its name; shapes and signs are decided by its value."""

    value: float
    definition: Expr

    def __new__(cls, name: str, value: float, definition: Expr, span: Span | None = None, general: bool = False) -> Any:
        facts = {"integer": True} if definition.is_integer and not general else {"real": True}
        if value and not math.isnan(value):
            facts["positive" if value > 0 else "negative"] = True
        param = cls.create(name, span, **facts)
        param.value, param.definition = value, definition
        return param


INFINITY = Param("inf", math.inf, sympy.oo)  # stands in for `oo` under a mask, where SymPy would make 0 * oo NaN


class Array(Leaf):
    """A named scalar, vector or matrix: an argument of a generated function, or a constant."""

    shape: Shape
    varies: Varies
    values: NDArray[Any] | None = None  # a constant given as data
    definition: Any = None  # the Tensor that it names
    column: Expr = None  # a domain variable or time: how many columns of the points come before it
    follows_point: bool = False  # a function of the point without a formula, such as the unknown
    slope: "Array | None" = None  # the derivatives of such a function, along one more axis
    origin: "Array | None" = None  # the function whose slope this is
    shared: bool = False  # "by point", but one row may stand for all

    def __new__(cls, name: str, shape: Shape = (), varies: Varies = "by point", span: Span | None = None) -> Any:
        array = cls.create(name, span, real=True)
        array.shape, array.varies = tuple(map(sympy.S, shape)), varies
        return array


class Index(sympy.Symbol):  # type: ignore[misc]
    """An integer that runs from 1 to `size`."""

    size: Expr

    def __new__(cls, name: str, size: Expr) -> Any:
        index = sympy.Symbol.__xnew__(cls, name, integer=True, positive=True)
        index.size = sympy.S(size)
        return index

    def _hashable_content(self) -> tuple[object, ...]:
        return (self.name, self.size)


def fresh(size: Expr) -> Index:
    """An index that occurs nowhere yet. Names sort in the order of creation, so that generated code is repeatable."""
    index: Index = Index(f"k{next(_serials):012}", size)
    return index


@lru_cache(maxsize=1 << 16)
def free_indices(expr: Expr) -> frozenset[Index]:
    if isinstance(expr, Index):
        return frozenset([expr])
    inside = frozenset[Index]().union(*map(free_indices, expr.args))
    return inside - {expr.args[0]} if getattr(expr, "binds", False) else inside


@lru_cache(maxsize=1 << 16)
def arrays_in(expr: Expr) -> frozenset[Array]:
    return frozenset([expr]) if isinstance(expr, Array) else frozenset[Array]().union(*map(arrays_in, expr.args))


def is_constant(expr: Expr) -> bool:
    return all(array.varies == "never" for array in arrays_in(expr))


@lru_cache(maxsize=1 << 16)
def is_number(expr: Expr) -> bool:
    """Made of numbers and parameters alone."""
    return not isinstance(expr, Array | Index) and all(map(is_number, expr.args))


@lru_cache(maxsize=1 << 14)
def number(expr: Expr) -> float:
    """The value of an expression for which `is_number` holds; NaN if it is not real."""
    values = {param: sympy.Float(param.value, 17) for param in expr.atoms(Param) if not param.is_integer}
    values |= {param: sympy.Integer(round(param.value)) for param in expr.atoms(Param) if param.is_integer}
    try:
        return float(expr.xreplace(values))
    except (TypeError, ZeroDivisionError):
        return math.nan


def whole(expr: Expr) -> int:
    """The value of a size or of a constant position."""
    return round(number(sympy.S(expr)))


@lru_cache(maxsize=1 << 14)
def affine(expr: Expr) -> tuple[dict[Index, Expr], Expr] | None:
    """The coefficient of each index and the remainder, if all of them are whole numbers."""
    if arrays_in(expr):
        return None
    slopes: dict[Index, Expr] = {}
    remainder = sympy.S.Zero
    for term in sympy.Add.make_args(sympy.expand_mul(expr, deep=False)):
        factor, index = term.as_independent(*free_indices(term), as_Add=False) if free_indices(term) else (term, None)
        if not is_number(factor) or not (index is None or isinstance(index, Index)):
            return None
        if index is None:
            remainder += factor
        else:
            slopes[index] = slopes.get(index, 0) + factor
    return (slopes, remainder) if all(number(part).is_integer() for part in (*slopes.values(), remainder)) else None


def extremes(expr: Expr) -> tuple[Expr, Expr] | None:
    """The least and greatest value of an affine integer expression, as its indices run."""
    if (form := affine(expr)) is None:
        return None
    least = greatest = form[1]
    for index, slope in form[0].items():
        low, high = (1, index.size) if number(slope) > 0 else (index.size, 1)
        least, greatest = least + slope * low, greatest + slope * high
    return least, greatest


@lru_cache(maxsize=1 << 14)
def limits(expr: Expr) -> tuple[float, float]:
    """The values of `extremes`, or the whole line."""
    found = extremes(expr)
    return (whole(found[0]), whole(found[1])) if found else (-math.inf, math.inf)
