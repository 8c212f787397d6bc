"""Interval arithmetic that runs NumPy code as it is, to bound a generated function over whole boxes.

Bounds are not rounded outwards, so they hold to rounding error. They cover the points at which the function has a
value: the root of [-1, 4] is [0, 2].
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial, reduce
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from martdsl.numerics.wrapped import COMPOSED, REARRANGING, Wrapped

type Floats = NDArray[np.float64]
type Ends = tuple[NDArray[Any], NDArray[Any]]
type Operation = tuple[str, Sequence[Any], Interval]  # an operation's name, its operands and its result

_steps: ContextVar[list[Operation] | None] = ContextVar("steps", default=None)
_LEAST_GAMMA = 1.4616321449683623  # where the gamma function is least


def enclose(function: Callable[[Any], Any], lower: ArrayLike, upper: ArrayLike) -> tuple[Floats, Floats]:
    """Bounds on each entry of `function(x)` for x in each box. Boxes are rows, and may have infinite sides.

    For a condition the bounds are 0 or 1: whether it must hold, and whether it can.
    """
    with np.errstate(all="ignore"):
        low, high = ends_of(function(Interval(np.asarray(lower, float), np.asarray(upper, float))))
    return np.where(np.isnan(low), -np.inf, low), np.where(np.isnan(high), np.inf, high)


class Interval(Wrapped):
    """An array of which each entry is known only to lie between two ends. An end that is NaN is unknown."""

    def __init__(self, low: NDArray[Any], high: NDArray[Any]) -> None:
        self.low, self.high = self.parts = low, high

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **options: Any) -> Any:
        return self._apply(_UFUNCS, ufunc, operands, options) if method == "__call__" else NotImplemented

    def __array_function__(self, function: Any, types: Any, arguments: Any, options: Any) -> Any:
        return self._apply(_FUNCTIONS, function, arguments, options)

    def _apply(self, rules: Mapping[str, Callable[..., Ends]], function: Any, arguments: Any, options: Any) -> Any:
        if rule := rules.get(name := function.__name__):
            result = Interval(*rule(function, *arguments, **options))
        elif name in COMPOSED:
            result = COMPOSED[name](*arguments, **options)
        else:
            return NotImplemented
        if (steps := _steps.get()) is not None:
            steps.append((name, arguments, result))
        return result

    def __array__(self, *_: Any, **__: Any) -> Any:
        """A position that is certain, such as a regime's, may index a plain array."""
        return self.low if self.dtype.kind == "i" and np.array_equal(*self.parts) else super().__array__()

    def round(self) -> Interval:
        return self._map(np.round)

    def clip(self, least: int, greatest: int) -> Interval:
        return self._map(lambda end: end.clip(least, greatest))


@contextmanager
def recorded() -> Iterator[list[Operation]]:
    """Collects the operations on intervals that are done inside."""
    steps: list[Operation] = []
    token = _steps.set(steps)
    try:
        yield steps
    finally:
        _steps.reset(token)


def bounded(function: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """For the user's function of rows, which may do what intervals cannot. Then nothing is known of its values."""

    def call(rows: Interval) -> Any:
        try:
            return function(rows)
        except Exception:  # it has run on plain arrays, so the fault is not its own
            shape = (len(rows), *np.shape(function(np.nan_to_num(rows.low[:1], neginf=0)))[1:])
            return Interval(np.full(shape, -np.inf), np.full(shape, np.inf))

    return lambda rows: call(rows) if isinstance(rows, Interval) else function(rows)


def ends_of(value: Any) -> Ends:
    return (value.low, value.high) if isinstance(value, Interval) else (np.asarray(value),) * 2


def _rising(function: Any, *operands: Any, **options: Any) -> Ends:
    """In every operand."""
    lows, highs = zip(*map(ends_of, operands), strict=True)
    return function(*lows, **options), function(*highs, **options)


def _falling(function: Any, operand: Any) -> Ends:
    return _rising(function, operand)[::-1]


def _within(least: float, greatest: float, rule: Callable[..., Ends]) -> Callable[..., Ends]:
    return lambda function, value: rule(function, Interval(*(np.clip(end, least, greatest) for end in ends_of(value))))


def _difference(function: Any, left: Any, right: Any) -> Ends:
    """Rising in the left operand, and falling in the right."""
    (a, b), (c, d) = ends_of(left), ends_of(right)
    return function(a, d), function(b, c)


def _valley(bottom: float, function: Any, value: Any) -> Ends:
    """Falling to this argument, and rising from it."""
    low, high = ends_of(value)
    return function(np.fmin(np.fmax(bottom, low), high)), np.maximum(function(low), function(high))


def _hull(corners: Sequence[NDArray[Any]]) -> Ends:
    return reduce(np.minimum, corners), reduce(np.maximum, corners)


def _multiply(_: Any, left: Any, right: Any) -> Ends:
    if left is right:
        return _valley(0, np.square, left)
    first, second = (ends_of(side)[: 1 + isinstance(side, Interval)] for side in (left, right))
    low, high = _hull([a * b for a in first for b in second])
    if np.isnan(low).any():  # an infinite end is never reached, so its product with 0 is 0
        return _hull([np.where((a == 0) | (b == 0), 0, a * b) for a in first for b in second])
    return low, high


def _reciprocal(value: Any) -> Any:
    if not isinstance(value, Interval):
        return np.divide(1.0, value)
    low, high = value.low, value.high
    return Interval(np.where((low > 0) | (high < 0) | ((low == 0) & (high > 0)), 1 / high, -np.inf),
                    np.where((low > 0) | (high < 0) | ((low < 0) & (high == 0)), 1 / low, np.inf))  # fmt: skip


def _power(_: Any, base: Any, exponent: Any) -> Ends:
    if isinstance(exponent, Interval):
        return ends_of(np.exp(exponent * np.log(base)))
    if np.ndim(exponent) == 0 and exponent == 2:
        return _valley(0, np.square, base)
    size = np.abs(exponent)
    even, fractional = size % 2 == 0, size % 1 != 0
    ends = [
        np.where(even, magnitude, np.where(fractional, np.maximum(end, 0), end)) ** size
        for end, magnitude in zip(ends_of(base), _valley(0, np.abs, base), strict=True)
    ]
    return _rising(partial(np.where, np.less(exponent, 0)), _reciprocal(Interval(*ends)), Interval(*ends))


def _holds_phase(value: Interval, phase: float, period: float) -> NDArray[np.bool_]:
    return np.asarray(~(np.ceil((value.low - phase) / period) > np.floor((value.high - phase) / period)))


def _wave(crest: float, function: Any, value: Interval) -> Ends:
    low, high = _hull(_rising(function, value))
    trough = crest + np.pi
    return (
        np.where(_holds_phase(value, trough, 2 * np.pi), -1.0, low),
        np.where(_holds_phase(value, crest, 2 * np.pi), 1.0, high),
    )


def _unless(broken: NDArray[np.bool_], ends: Ends, least: Any = -np.inf, greatest: Any = np.inf) -> Ends:
    return np.where(broken, least, ends[0]), np.where(broken, greatest, ends[1])


def _angle(function: Any, y: Any, x: Any) -> Ends:
    (below, above), (left, _) = ends_of(y), ends_of(x)
    corners = _hull([function(a, b) for a in ends_of(y) for b in ends_of(x)])
    return _unless((below <= 0) & (above >= 0) & (left <= 0), corners, -np.pi, np.pi)


def _remainder(_: Any, dividend: Any, divisor: Any) -> Ends:
    periods = np.floor(dividend / divisor)
    least, greatest = ends_of(divisor)
    wraps = periods.low != periods.high
    return _unless(wraps, ends_of(dividend - periods * divisor), np.minimum(least, 0), np.maximum(greatest, 0))


def _greater(function: Any, left: Any, right: Any) -> Ends:
    (a, b), (c, d) = ends_of(left), ends_of(right)
    return function(a, d), function(b, c) | np.isnan(b) | np.isnan(c)


def _equal(_: Any, left: Any, right: Any) -> Ends:
    return ends_of(np.greater_equal(left, right) & np.greater_equal(right, left))


def _contract(contraction: Callable[..., NDArray[Any]], *factors: Any) -> Ends:
    """A sum of products: exact if one factor is an interval, and by centres and radii otherwise."""
    ends = [ends_of(factor) for factor in factors]
    finite = [np.isfinite(low) & np.isfinite(high) for low, high in ends]
    ends = [_unless(~known, pair, 0, 0) for known, pair in zip(finite, ends, strict=True)]
    centres = [(low + high) / 2 for low, high in ends]
    radii = [(high - low) / 2 for low, high in ends]
    centre = contraction(*centres)
    radius = np.zeros_like(centre)
    sizes = [np.abs(part) for part in centres]
    unbounded: Any = False
    for place, factor in enumerate(factors):
        if isinstance(factor, Interval):
            radius += contraction(*sizes[:place], radii[place], *sizes[place + 1 :])
            sizes[place] = sizes[place] + radii[place]
    for place, known in enumerate(finite):
        if not known.all():
            live = [((size > 0) | ~other) * 1.0 for size, other in zip(sizes, finite, strict=True)]
            unbounded |= contraction(*live[:place], ~known * 1.0, *live[place + 1 :]) > 0
    return _unless(unbounded, (centre - radius, centre + radius))


def _einsum(function: Any, subscripts: str, *factors: Any) -> Ends:
    if len(factors) == 1:
        return _rising(partial(function, subscripts), *factors)
    return _contract(partial(function, subscripts), *factors)


def _where(_: Any, condition: Any, then: Any, otherwise: Any) -> Ends:
    (must, can), (a, b), (c, d) = ends_of(condition), ends_of(then), ends_of(otherwise)
    return (
        np.where(must, a, np.where(can, np.minimum(a, c), c)),
        np.where(must, b, np.where(can, np.maximum(b, d), d)),
    )


def _rearranged(function: Any, value: Any, *arguments: Any, **options: Any) -> Ends:
    """Rising in the first argument, which may be a list of arrays."""
    low, high = zip(*map(ends_of, value), strict=True) if isinstance(value, list | tuple) else ends_of(value)
    return function(low, *arguments, **options), function(high, *arguments, **options)


def _inverse(function: Any, matrix: Interval) -> Ends:
    """By Gauss-Jordan elimination without pivoting, which suits the positive definite matrices that occur."""
    identity = np.eye(matrix.shape[-1])
    rows: Any = np.concatenate([matrix, np.broadcast_to(identity, matrix.shape)], axis=-1)
    determinant: Any = 1.0
    for place, unit in enumerate(identity.astype(bool)):
        pivot = rows[..., place, place]
        row = (rows[..., place, :] / pivot[..., None])[..., None, :]
        rows = np.where(unit[:, None], row, rows - rows[..., :, place, None] * row)
        determinant = determinant * pivot
    return ends_of(determinant if function is np.linalg.det else rows[..., len(identity) :])


def _cholesky(_: Any, matrix: Any) -> Ends:
    columns, places = [], np.arange(matrix.shape[-1])
    for place in places:
        root = np.sqrt(matrix[..., place, place, None])
        column = np.where(places > place, matrix[..., place] / root, np.where(places == place, root, 0.0))
        matrix = matrix - column[..., :, None] * column[..., None, :]
        columns.append(column)
    return ends_of(np.stack(columns, axis=-1))


_RISING = "add positive exp expm1 arcsinh sinh tanh arctan erf ndtr expit sign floor ceil maximum minimum logaddexp"
_UFUNCS: dict[str, Callable[..., Ends]] = {
    **dict.fromkeys([*_RISING.split(), "bitwise_and", "bitwise_or", "logical_and", "logical_or"], _rising),
    **dict.fromkeys(["negative", "erfc", "invert", "logical_not"], _falling),
    **dict.fromkeys(["absolute", "square", "cosh"], partial(_valley, 0)),
    **dict.fromkeys(["sqrt", "log", "log2", "log10"], _within(0, np.inf, _rising)),
    **dict.fromkeys(["greater", "greater_equal"], _greater),
    "log1p": _within(-1, np.inf, _rising),
    "psi": lambda function, value: _unless(value.low <= 0, _rising(function, value)),
    "_zeta": lambda function, power, value: _unless(value.low <= 0, _falling(partial(function, power), value)),
    "arcsin": _within(-1, 1, _rising),
    "arccos": _within(-1, 1, _falling),
    "gammaln": lambda function, value: _unless(value.low < 0, _valley(_LEAST_GAMMA, function, value)),
    "subtract": _difference,
    "multiply": _multiply,
    "divide": lambda _, left, right: _multiply(None, left, _reciprocal(right)),
    "reciprocal": lambda _, value: ends_of(_reciprocal(value)),
    "power": _power,
    "sin": partial(_wave, np.pi / 2),
    "cos": partial(_wave, 0.0),
    "tan": lambda function, value: _unless(_holds_phase(value, np.pi / 2, np.pi), _rising(function, value)),
    "arctan2": _angle,
    "remainder": _remainder,
    "less": lambda _, left, right: _greater(np.greater, right, left),
    "less_equal": lambda _, left, right: _greater(np.greater_equal, right, left),
    "equal": _equal,
    "not_equal": lambda _, left, right: _falling(np.logical_not, Interval(*_equal(None, left, right))),
    "matmul": _contract,
}
_FUNCTIONS: dict[str, Callable[..., Ends]] = {
    **dict.fromkeys([*REARRANGING, "min", "max", "any", "all"], _rearranged),
    **dict.fromkeys(["inv", "det"], _inverse),
    "where": _where,
    "einsum": _einsum,
    "cholesky": _cholesky,
}
