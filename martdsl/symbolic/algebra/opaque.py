"""Nodes for functions that have no formula. Each function is a class of its own, as in SymPy."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from itertools import accumulate
from typing import Any, ClassVar

import numpy as np
import scipy
import sympy

from martdsl.errors import MartError
from martdsl.numerics.duals import differentiated
from martdsl.numerics.splines import Spline
from martdsl.symbolic.algebra.leaves import Expr
from martdsl.symbolic.algebra.nodes import Lookup, Node

type Sizes = tuple[int, ...]

_KEPT_CLASSES = 1024  # of each kind; one file needs a few


class Special(Node):
    """A function that `scipy.special` has under the name `routine`."""

    routine: ClassVar[str]

    @classmethod
    def evaluate(cls, *values: Any) -> Any:
        return getattr(scipy.special, cls.routine)(*values)

    @classmethod
    def simplified(cls, *args: Expr) -> Expr:
        return sympy.Float(cls.evaluate(*map(float, args)), 17) if all(arg.is_comparable for arg in args) else None


class NormalCdf(Special):
    """SymPy would turn `erfc(-x)` into `2 - erfc(x)`, which loses the lower tail."""

    routine = "ndtr"
    label = "ncdf"
    is_nonnegative = True

    def fdiff(self, place: int) -> Expr:
        return sympy.exp(-(self.args[0] ** 2) / 2) / sympy.sqrt(2 * sympy.pi)


class LogGamma(Special):
    routine = "gammaln"
    label = "lgamma"

    def fdiff(self, place: int) -> Expr:
        return Digamma(*self.args)


class Digamma(Special):
    routine = "digamma"

    def fdiff(self, place: int) -> Expr:
        return Zeta(2, *self.args)


class Zeta(Special):
    """Hurwitz's, for the higher derivatives of `LogGamma`."""

    routine = "zeta"

    def fdiff(self, place: int) -> Expr:
        return -self.args[0] * Zeta(self.args[0] + 1, self.args[1])


class Interpolated(Node):
    """A spline, or its derivative of these `orders`, with an argument for each of its axes."""

    spline: ClassVar[Spline]
    orders: ClassVar[Sizes]
    sources: ClassVar[tuple[Expr, ...]]  # the constants that it was fitted to

    @staticmethod
    @lru_cache(_KEPT_CLASSES)
    def of(spline: Spline, orders: Sizes, sources: tuple[Expr, ...]) -> Any:
        marks = "′" * orders[0] if len(orders) == 1 else "".join(f"_{axis + 1}" * n for axis, n in enumerate(orders))
        members = {"spline": spline, "orders": orders, "sources": sources, "label": f"interp{marks}"}
        # SymPy sorts by the name of the class, so each spline needs its own.
        return type(f"Interpolated{spline.digest}{marks}", (Interpolated,), members)

    @classmethod
    def evaluate(cls, *points: Any) -> Any:
        return cls.spline(cls.orders, *points)

    @classmethod
    def simplified(cls, *args: Expr) -> Expr:
        if max(cls.orders) > cls.spline.degree:
            return sympy.S.Zero
        # At an exact number it stays, so that the parameters of its table are seen to matter.
        known = all(arg.is_comparable for arg in args) and any(arg.has(sympy.Float) for arg in args)
        return sympy.Float(float(cls.evaluate(*map(float, args))), 17) if known else None

    def _eval_evalf(self, precision: int) -> Expr:
        return None if self.free_symbols else sympy.Float(float(self.evaluate(*map(float, self.args))), 17)

    def fdiff(self, place: int) -> Expr:
        orders = tuple(order + (axis == place - 1) for axis, order in enumerate(self.orders))
        return self.of(self.spline, orders, self.sources)(*self.args)

    def continuous_derivatives(self, ranges: Sequence[tuple[float, float]]) -> int:
        """How many it has while its arguments stay in these ranges; negative if it jumps itself."""
        return min(
            (self.spline.degree - 1 if knots[0] <= low and high <= knots[-1] else 0) - order
            for (low, high), knots, order in zip(ranges, self.spline.knots, self.orders, strict=True)
        )


class Supplied(Lookup):
    """`Supplied(arguments, *positions)`: the user's function, of a table that holds its arguments side by side.

    The first positions pick an entry of its result, and each further one a derivative.
    """

    label: ClassVar[str]
    function: ClassVar[Callable[..., Any]]
    columns: ClassVar[tuple[int | slice, ...]]  # of each argument in the table
    result: ClassVar[Sizes]

    @staticmethod
    def of(label: str, function: Callable[..., Any], shapes: tuple[Sizes, ...], result: Sizes) -> Any:
        return _supplied_class(label, _ByIdentity(function), shapes, result)

    @property
    def order(self) -> int:
        """Of the derivative."""
        return len(self.args) - 1 - len(self.result)

    @classmethod
    def evaluate(cls, order: int, rows: Any) -> Any:
        """The derivative of this order, at rows (n, K)."""
        function: Callable[[Any], Any] = cls._of_rows
        for _ in range(order):
            function = differentiated(function)
        try:
            return np.asarray(function(rows), float)
        except Exception as failure:
            what = "could not be differentiated" if order else "failed"
            remedy = "write it against the array API, for arguments with a row for each point"
            raise MartError(f"`{cls.label}` {what}: {type(failure).__name__}: {failure}", remedy=remedy) from failure

    @classmethod
    def _of_rows(cls, rows: Any) -> Any:
        return cls.function(*(rows[:, column] for column in cls.columns))


class _ByIdentity:
    """A callable object need not be hashable."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function

    def __hash__(self) -> int:
        return id(self.function)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _ByIdentity) and other.function is self.function


@lru_cache(_KEPT_CLASSES)
def _supplied_class(label: str, held: _ByIdentity, shapes: tuple[Sizes, ...], result: Sizes) -> Any:
    starts = accumulate((shape[0] if shape else 1 for shape in shapes), initial=0)
    columns = tuple(slice(at, at + shape[0]) if shape else at for shape, at in zip(shapes, starts, strict=False))
    members = {"label": label, "function": staticmethod(held.function), "columns": columns, "result": result}
    return type(f"Supplied{label}{shapes}", (Supplied,), members)
