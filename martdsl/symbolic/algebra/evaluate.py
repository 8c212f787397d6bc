"""The values of expressions in NumPy, for the decisions that are made before any code is generated."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import lru_cache, reduce
from typing import Any

import numpy as np
import sympy
from numpy.typing import ArrayLike, NDArray

from martdsl.errors import MartError, UnsupportedError
from martdsl.symbolic.algebra import nodes
from martdsl.symbolic.algebra.leaves import Array, Expr, Index, free_indices, is_constant, is_number, number, whole
from martdsl.symbolic.algebra.opaque import Interpolated, Special, Supplied
from martdsl.symbolic.algebra.sums import split_indicators

type Values = NDArray[Any]
MAX_ENTRIES = 150_000_000
MAX_FACTORED_ENTRIES = 25_000_000  # of a matrix given to inv, det or cholesky
MAX_POINT_ENTRIES = 10_000_000  # of an array that has to be computed at every point

_ENTRYWISE: dict[type, Callable[..., Any]] = {
    sympy.Add: lambda *terms: reduce(np.add, terms),
    sympy.Pow: np.power,
    sympy.And: lambda *parts: reduce(np.logical_and, parts),
    sympy.Or: lambda *parts: reduce(np.logical_or, parts),
    sympy.Not: np.logical_not,
    sympy.Abs: np.abs,
    sympy.cot: lambda angle: 1 / np.tan(angle),
    sympy.erf: np.vectorize(math.erf, otypes=[float]),
    sympy.erfc: np.vectorize(math.erfc, otypes=[float]),
    nodes.Magnitude: np.abs,
    nodes.Sign: np.sign,
    nodes.Floor: np.floor,
    nodes.Larger: np.maximum,
    nodes.Smaller: np.minimum,
    nodes.Modulo: np.mod,
    nodes.Angle: np.arctan2,
    nodes.LogAddExp: np.logaddexp,
    nodes.Logistic: lambda value: 1 / (1 + np.exp(-value)),
}
_REDUCTIONS = {nodes.Sum: np.add, nodes.Product: np.multiply, nodes.Least: np.minimum, nodes.Greatest: np.maximum}


def evaluate_over(
    expr: Expr, indices: Sequence[Index], given: Mapping[Array, ArrayLike] | None = None, rows: Index | None = None
) -> Values:
    """An array with an axis for each index. `given` holds the value of each array that is not constant.

    If `rows` is one of the indices, each given value has one more, leading, axis that it runs over.
    """
    _check_size(set(indices) - {rows}, MAX_ENTRIES if rows is None else MAX_POINT_ENTRIES)
    with np.errstate(all="ignore"):
        values = _Frame(tuple(indices), given or {}, rows).value(expr)
    return np.array(np.broadcast_to(values, [max(whole(index.size), 0) for index in indices]))


def _check_size(indices: Iterable[Index], limit: int) -> None:
    if (entries := math.prod(whole(index.size) for index in indices)) > limit:
        raise UnsupportedError(
            f"an array of {entries:,} entries is too large: the limit is {limit:,}",
            remedy="lower the dimension, or state the problem with vectors",
        )


class _Frame:
    """Each index has an axis, counted from the last, so that the values of outer frames broadcast."""

    def __init__(self, indices: tuple[Index, ...], given: Mapping[Array, ArrayLike], rows: Index | None) -> None:
        self.indices, self.given, self.rows = indices, given, rows
        self.known: dict[Expr, Values] = {}

    def value(self, expr: Expr) -> Values:
        if expr not in self.known:
            self.known[expr] = np.asarray(self._compute(expr))
        return self.known[expr]

    def _compute(self, expr: Expr) -> Any:
        if expr in (sympy.true, sympy.false):
            return bool(expr)
        if isinstance(expr, Index):
            later = len(self.indices) - 1 - self.indices.index(expr)
            return np.arange(1.0, whole(expr.size) + 1).reshape(-1, *[1] * later)
        if isinstance(expr, Array | nodes.Entry):
            array, positions = nodes.entry_parts(expr)
            if self.rows is not None and array in self.given:
                return self._array(array)[self._places((self.rows, *positions), (self.rows.size, *array.shape))]
            return self._array(array)[self._places(positions, array.shape)]
        if not expr.args and is_number(expr):
            return number(expr)
        if isinstance(expr, nodes.Reduction | nodes.Lookup):
            return self._remembered(expr) if is_constant(expr) else self.bound(expr)
        if isinstance(expr, nodes.Indicator):
            return self.value(expr.condition) * 1.0
        if isinstance(expr, nodes.Pieces):
            reached = [self.value(expr.args[0]) <= whole(end) for end in expr.ends]
            return np.select(reached, [self.value(piece) for piece in expr.pieces[:-1]], self.value(expr.pieces[-1]))
        if expr.is_Mul:
            product = reduce(np.multiply, map(self.value, expr.args))
            return reduce(lambda rest, mask: np.where(self.value(mask), rest, 0), split_indicators(expr)[0], product)
        if isinstance(expr, Special | Interpolated):
            return expr.evaluate(*map(self.value, expr.args))
        function = nodes.RELATIONS[expr.rel_op] if expr.is_Relational else _ENTRYWISE.get(type(expr))
        return (function or getattr(np, type(expr).__name__))(*map(self.value, expr.args))

    def bound(self, expr: Expr) -> Values:
        return self._reduction(expr) if isinstance(expr, nodes.Reduction) else self._lookup(expr)

    def _remembered(self, expr: Expr) -> Values:
        """A constant matrix product or factor is worked out once, however many points it is needed at."""
        own = [index for index in self.indices if index in free_indices(expr)]
        renamed = tuple(Index(f"c{place}", index.size) for place, index in enumerate(own))
        values = _constant(expr.xreplace(dict(zip(own, renamed, strict=True))), renamed)
        return values[tuple(slice(None) if index in own else None for index in self.indices)]

    def _array(self, array: Array) -> Values:
        if array in self.given:
            return np.asarray(self.given[array], float)
        if array.values is None:
            raise MartError(f"this must be a constant, but it depends on {array.name}")
        return array.values

    def _places(self, positions: Sequence[Expr], shape: Sequence[Expr]) -> tuple[Values, ...]:
        """Only under a mask can a position be out of range, and there any entry will do."""
        return tuple(
            np.clip(np.nan_to_num(np.rint(self.value(position))), 1, whole(size)).astype(int) - 1
            for position, size in zip(positions, shape, strict=True)
        )

    def _full(self, values: Values, sizes: Sequence[Expr]) -> Values:
        """With every axis of this frame, and the leading ones at full length."""
        values = values.reshape((1,) * (len(self.indices) - values.ndim) + values.shape)
        return np.broadcast_to(values, (*map(whole, sizes), *values.shape[len(sizes) :]))

    def _reduction(self, expr: Expr) -> Values:
        index, body = expr.opened()
        inner = _Frame((index, *self.indices), self.given, self.rows)
        plain_product = body.is_Mul and not split_indicators(body)[0]
        if isinstance(expr, nodes.Sum) and plain_product and len(free_indices(body)) > 2:
            factors = [np.moveaxis(inner._full(inner.value(factor), [index.size]), 0, -1) for factor in body.args]
            return np.asarray(np.einsum(",".join(["...i"] * len(factors)) + "->...", *factors, optimize=True))
        _check_size(free_indices(body), MAX_ENTRIES if is_constant(body) else MAX_POINT_ENTRIES)
        return np.asarray(_REDUCTIONS[type(expr)].reduce(inner._full(inner.value(body), [index.size])))

    def _lookup(self, expr: Expr) -> Values:
        body, *positions = expr.args
        own, body = nodes.opened_tables(body)
        inner, sizes = _Frame((*own, *self.indices), self.given, self.rows), [index.size for index in own]
        _check_size(free_indices(body) | set(own), MAX_FACTORED_ENTRIES if is_constant(body) else MAX_POINT_ENTRIES)
        table = np.moveaxis(inner._full(inner.value(body), sizes), range(len(own)), range(-len(own), 0))
        outer = np.indices(table.shape[: -len(own)], sparse=True)
        if isinstance(expr, Supplied):
            values = expr.evaluate(expr.order, table.reshape(-1, table.shape[-1]))
            places = self._places(positions, values.shape[1:])
            return np.asarray(values.reshape((*table.shape[:-1], *values.shape[1:]))[(*outer, *places)])
        return np.asarray(_LOOKUPS[type(expr)](table)[(*outer, *self._places(positions, sizes[: len(positions)]))])


@lru_cache(maxsize=8)
def _constant(expr: Expr, indices: tuple[Index, ...]) -> Values:
    return np.broadcast_to(_Frame(indices, {}, None).bound(expr), [max(whole(index.size), 0) for index in indices])


def _others(factors: Values) -> Values:
    def before(values: Values) -> Values:
        return np.cumprod(np.concatenate([np.ones_like(values[..., :1]), values[..., :-1]], -1), -1)

    return np.asarray(before(factors) * before(factors[..., ::-1])[..., ::-1])


def _or_nan(function: Callable[[Values], Values]) -> Callable[[Values], Values]:
    def attempt(matrices: Values) -> Values:
        try:
            return function(matrices)
        except np.linalg.LinAlgError:
            return np.full(matrices.shape, np.nan)

    return attempt


_LOOKUPS: dict[type, Callable[[Values], Any]] = {
    nodes.Others: _others,
    nodes.Inverse: _or_nan(np.linalg.inv),
    nodes.Cholesky: _or_nan(np.linalg.cholesky),
    nodes.Determinant: lambda matrices: np.asarray(np.linalg.det(matrices)),
}
