"""The nodes that SymPy's scalar algebra lacks. Each simplifies itself as far as its own arguments allow."""

import math
import operator
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any, ClassVar

import sympy
from sympy import S

from martdsl.symbolic.algebra.leaves import Array, Expr, Index, affine, fresh, is_number, limits, number

RELATIONS = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "==": operator.eq,
    "!=": operator.ne,
}


class Node(sympy.Expr):  # type: ignore[misc]
    is_commutative = True
    is_real = True
    is_number = False

    def __new__(cls, *args: Expr) -> Any:
        args = tuple(map(S, args))
        simpler = cls.simplified(*args)
        return sympy.Expr.__new__(cls, *args) if simpler is None else simpler

    @classmethod
    def simplified(cls, *args: Expr) -> Expr:
        return None

    def _sympystr(self, printer: Any) -> str:
        """Else SymPy would take this for its own class of the same name."""
        return f"{type(self).__name__}({', '.join(map(printer.doprint, self.args))})"


class Entry(Node):
    """`Entry(array, *positions)`, counted from 1. A scalar array is its own entry."""

    @classmethod
    def simplified(cls, *args: Expr) -> Expr:
        return args[0] if len(args) == 1 else None


def entry_parts(expr: Expr) -> tuple[Array, tuple[Expr, ...]]:
    """The array and the positions of an `Entry` or of a scalar `Array`."""
    return (expr.args[0], expr.args[1:]) if isinstance(expr, Entry) else (expr, ())


class Indicator(Node):
    """1 or 0. Where it is 0, so is a product with it, even if the other factors are undefined there."""

    is_nonnegative = True

    def _eval_power(self, exponent: Expr) -> Expr:
        return self if exponent.is_positive else None


class Delta(Indicator):
    """`Delta(i - j)`: the integer argument is 0."""

    @classmethod
    def simplified(cls, *args: Expr) -> Expr:
        (difference,) = args
        least, greatest = limits(difference)
        if least > 0 or greatest < 0:
            return S.Zero
        if is_number(difference):
            return S.One
        return cls(-difference) if difference.could_extract_minus_sign() else None

    @property
    def condition(self) -> Expr:
        return sympy.Eq(self.args[0], 0, evaluate=False)


class Step(Indicator):
    """`Step(j - i)`: the integer argument is 0 or more."""

    @classmethod
    def simplified(cls, *args: Expr) -> Expr:
        least, greatest = limits(args[0])
        return S.One if least >= 0 else S.Zero if greatest < 0 else None

    @property
    def condition(self) -> Expr:
        return sympy.Ge(self.args[0], 0, evaluate=False)


class Mask(Indicator):
    """`Mask(condition)`: a SymPy relation, or their `And` or `Or`, holds."""

    @classmethod
    def simplified(cls, *args: Expr) -> Expr:
        (condition,) = args
        if condition in (S.true, S.false):
            return S.One if condition else S.Zero
        if isinstance(condition, sympy.Not):
            return cls(negate(condition.args[0]))
        if isinstance(condition, sympy.And):
            parts = [cls(part) for part in condition.args]
            return None if all(isinstance(part, Mask) for part in parts) else sympy.Mul(*parts)
        if isinstance(condition, sympy.Or):
            return S.One if any(cls(part) == 1 for part in condition.args) else None
        if is_number(condition):
            return S(int(RELATIONS[condition.rel_op](number(condition.lhs), number(condition.rhs))))
        difference = condition.lhs - condition.rhs
        if affine(difference) is None:
            return None
        if condition.rel_op in ("==", "!="):
            equal = Delta(difference)
            return equal if condition.rel_op == "==" else 1 - equal if equal.is_Number else None
        return Step((difference if ">" in condition.rel_op else -difference) - int("=" not in condition.rel_op))

    @property
    def condition(self) -> Expr:
        return self.args[0]


def negate(condition: Expr) -> Expr:
    return sympy.Not(condition).to_nnf(simplify=False) if isinstance(condition, sympy.And | sympy.Or) else ~condition


class Pieces(Node):
    """`Pieces(position, first, end, second, end, ..., last)`: the first piece whose end the position does not pass."""

    @classmethod
    def simplified(cls, *args: Expr) -> Expr:
        position, (least, greatest) = args[0], limits(args[0])
        kept: list[Expr] = []
        for piece, end in cls._flattened(position, args[1:], S.Infinity):
            if number(end) >= least:
                kept = [*kept[:-1], end] if kept and kept[-2] == piece else [*kept, piece, end]
                least = number(end) + 1
            if number(end) >= greatest:
                break
        return kept[0] if len(kept) == 2 else None if tuple(kept[:-1]) == args[1:] else cls(position, *kept[:-1])

    @classmethod
    def _flattened(cls, position: Expr, args: Sequence[Expr], last: Expr) -> Iterator[tuple[Expr, Expr]]:
        for piece, end in zip(args[::2], (*args[1::2], last), strict=True):
            if isinstance(piece, Pieces) and piece.args[0] == position:
                yield from cls._flattened(position, piece.args[1:], min(end, last, key=number))
            else:
                yield piece, min(end, last, key=number)

    @property
    def pieces(self) -> tuple[Expr, ...]:
        return tuple(self.args[1::2])

    @property
    def ends(self) -> tuple[Expr, ...]:
        return tuple(self.args[2::2])

    def with_pieces(self, pieces: Sequence[Expr]) -> Expr:
        args = list(self.args)
        args[1::2] = pieces
        return Pieces(*args)


class Magnitude(Node):
    """`abs` of a real number. SymPy's own reaches for complex parts."""

    is_nonnegative = True

    @classmethod
    def simplified(cls, *args: Expr) -> Expr:
        (value,) = args
        return value if value.is_nonnegative else -value if value.is_nonpositive else None

    def _eval_power(self, exponent: Expr) -> Expr:
        return self.args[0] ** exponent if exponent.is_even else None


class Sign(Node):
    @classmethod
    def simplified(cls, *args: Expr) -> Expr:
        return sympy.sign(args[0]) if args[0].is_comparable else None


class Larger(Node):
    @classmethod
    def simplified(cls, *args: Expr) -> Expr:
        return max(args) if all(arg.is_comparable for arg in args) else args[0] if args[0] == args[1] else None


class Smaller(Node):
    @classmethod
    def simplified(cls, *args: Expr) -> Expr:
        return min(args) if all(arg.is_comparable for arg in args) else args[0] if args[0] == args[1] else None


class Modulo(Node):
    """The remainder, with the divisor's sign."""

    @classmethod
    def simplified(cls, *args: Expr) -> Expr:
        return (args[0] % args[1] if args[1] else S.NaN) if all(arg.is_Number for arg in args) else None

    def _eval_is_integer(self) -> bool | None:
        return all(arg.is_integer for arg in self.args) or None

    def _eval_evalf(self, precision: int) -> Expr:
        return Modulo(*(arg.evalf(17) for arg in self.args)) if is_number(self) and not self.free_symbols else None


class Floor(Node):
    @classmethod
    def simplified(cls, *args: Expr) -> Expr:
        (value,) = args
        return value if value.is_integer else sympy.floor(value) if value.is_comparable else None

    def _eval_is_integer(self) -> bool:
        return True


JUMPS = (Indicator, Sign, Modulo, Floor)


class Angle(Node):
    """`atan2(y, x)`."""

    @classmethod
    def simplified(cls, *args: Expr) -> Expr:
        return (sympy.atan2(*args) if any(args) else S.Zero) if all(arg.is_comparable for arg in args) else None


class LogAddExp(Node):
    """`log(exp(a) + exp(b))`, without the overflow."""

    @classmethod
    def simplified(cls, *args: Expr) -> Expr:
        return sympy.log(sum(map(sympy.exp, args))) if all(arg.is_comparable for arg in args) else None


class Logistic(Node):
    """`1 / (1 + exp(-z))`: a component's share of a mixture."""

    is_positive = True

    @classmethod
    def simplified(cls, *args: Expr) -> Expr:
        return 1 / (1 + sympy.exp(-args[0])) if args[0].is_comparable else None


class Binder(Node):
    """`Binder(index, body)`. The index is named by how deeply binders nest in the body, so equal ones compare equal.

    Make one with `over`, and look inside with `opened`: these two keep an index from being captured.
    """

    binds = True

    @classmethod
    def over(cls, index: Index, body: Expr) -> Expr:
        bound = Index(f"i{_depth(body) + 1}", index.size)
        return cls(bound, body.xreplace({index: bound}))

    def opened(self) -> tuple[Index, Expr]:
        index = fresh(self.size)
        return index, self.at(index)

    def at(self, position: Expr) -> Expr:
        return self.body.xreplace({self.args[0]: position})

    @property
    def size(self) -> Expr:
        return self.args[0].size

    @property
    def body(self) -> Expr:
        return self.args[1]

    @property
    def free_symbols(self) -> set[Expr]:
        return set(self.body.free_symbols) - {self.args[0]}


@lru_cache(maxsize=1 << 16)
def _depth(expr: Expr) -> int:
    inner = max(map(_depth, expr.args), default=0)
    return max(inner, int(expr.args[0].name[1:])) if isinstance(expr, Binder) else inner


class Reduction(Binder):
    neutral: ClassVar[float]

    def _eval_is_extended_nonnegative(self) -> bool | None:
        return self.body.is_extended_nonnegative or None


class Sum(Reduction):
    neutral = 0


class Product(Reduction):
    neutral = 1


class Least(Reduction):
    neutral = math.inf


class Greatest(Reduction):
    neutral = -math.inf


class Table(Binder):
    """A whole vector, or with a `Table` for its body a whole matrix, as the first argument of a `Lookup`."""


def opened_tables(body: Expr) -> tuple[list[Index], Expr]:
    """The indices of nested tables, outermost first, and the entry inside them."""
    indices: list[Index] = []
    while isinstance(body, Table):
        index, body = body.opened()
        indices.append(index)
    return indices, body


class Lookup(Node):
    """`Lookup(table, *positions)`: an entry of a function of a whole table."""


class Others(Lookup):
    """The product of all entries but one: the derivative of a product, also where a factor is 0."""


class Inverse(Lookup):
    pass


class Cholesky(Lookup):
    pass


class Determinant(Lookup):
    pass
