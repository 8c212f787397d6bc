"""Where a problem's own formulas jump, kink or blow up, as level functions that a mesh or a sampler can follow."""

import math
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import combinations, product

import sympy
from sympy import Mul, S
from sympy.core.relational import Relational

from martdsl.symbolic.algebra import nodes
from martdsl.symbolic.algebra.calculus import Space
from martdsl.symbolic.algebra.constants import data
from martdsl.symbolic.algebra.leaves import Expr, arrays_in, free_indices, is_constant, is_number, number, whole
from martdsl.symbolic.algebra.opaque import Digamma, Interpolated, LogGamma, Zeta
from martdsl.symbolic.algebra.sums import reindex, rewrite, subexpressions
from martdsl.symbolic.algebra.tensor import Tensor
from martdsl.symbolic.structure.ranges import Ranges, bounds

_MOST_BRANCHES = 256  # past this a level is kept whole: it has the same zeros, but it is not smooth
_MOST_PERIODS = 128  # past this one sine stands for all the jumps of a remainder

_JUMPS = (nodes.Mask, nodes.Sign, nodes.Modulo, nodes.Floor)
_EXTREMES = (nodes.Larger, nodes.Smaller, nodes.Least, nodes.Greatest)
_MAGNITUDES = (nodes.Magnitude, sympy.Abs)
_PIECEWISE = (*_JUMPS, *_EXTREMES, *_MAGNITUDES)


def find_switches(values: Sequence[Tensor], levels: Sequence[Tensor], space: Space, ranges: Ranges) -> list[Tensor]:
    """Smooth columns whose zeros hold every jump and kink of the `values`, and every zero of the `levels`."""
    search = _Switches(space, ranges)
    for tensor in levels:
        for entry in _entries(tensor.body):
            search.add_zeros(entry)
    for tensor in values:
        search.visit(tensor.body, kinks=True)
    return [*map(Tensor.of, search.found), *(level - data("knots", knots) for level, knots in search.grids)]


def find_poles(values: Sequence[Tensor], space: Space, ranges: Ranges) -> list[Tensor]:
    """Scalars that are zero where one of the `values` is singular or has a cusp."""
    found: dict[Expr, None] = {}
    seen: set[Expr] = set()

    def visit(node: Expr) -> None:
        if node in seen or not _moves(node, space):
            return
        seen.add(node)
        if isinstance(node, nodes.Indicator):
            return
        if (argument := _singular_at(node)) is not None:
            for entry in _entries(argument):
                for factor in _factors(entry, space):
                    low, high = bounds(factor, ranges)
                    if low <= 0 <= high:
                        found[factor] = None
        for part in [node.opened()[1]] if isinstance(node, nodes.Binder) else node.args:
            visit(part)

    for tensor in values:
        visit(tensor.body)
    return [Tensor.of(pole) for pole in found]


def _singular_at(node: Expr) -> Expr:
    if node.is_Pow:
        polynomial = is_number(node.exp) and number(node.exp) >= 0 and number(node.exp).is_integer()
        return None if polynomial else node.base
    match node:
        case sympy.log() | LogGamma() | Digamma() | Zeta():
            return node.args[-1]
        case sympy.tan():
            return sympy.cos(node.args[0])
        case sympy.cot():
            return sympy.sin(node.args[0])
        case sympy.asin() | sympy.acos():
            return (1 - node.args[0]) * (1 + node.args[0])
        case nodes.Angle():
            return node.args[0] ** 2 + node.args[1] ** 2
        case nodes.Inverse() | nodes.Cholesky():
            return nodes.Determinant(node.args[0])
    return None


class _Switches:
    def __init__(self, space: Space, ranges: Ranges) -> None:
        self.space, self.ranges = space, ranges
        self.found: dict[Expr, None] = {}
        self.grids: dict[tuple[Tensor, tuple[float, ...]], None] = {}  # a level, and the values where it switches
        self._seen: set[tuple[Expr, bool]] = set()

    def visit(self, node: Expr, kinks: bool) -> None:
        """A formula that is only compared leaves no kink, so there `kinks` is off and only its jumps count."""
        if (node, kinks) in self._seen or not _moves(node, self.space):
            return
        self._seen.add((node, kinks))
        if isinstance(node, Relational):
            self._add_all([node.lhs - node.rhs])
            return
        if isinstance(node, nodes.Sign):
            self._add_all(node.args)
            return
        if isinstance(node, nodes.Modulo | nodes.Floor):
            for entry in _entries(node):
                self._add_all(self._wraps(*_quotient(entry)) if isinstance(entry, type(node)) else ())
        elif isinstance(node, Interpolated):
            self._add_knots(node)
        elif isinstance(node, nodes.Angle):
            self._add_all(node.args[:1])
        elif kinks and isinstance(node, _MAGNITUDES):
            self._add_all(node.args)
        elif kinks and isinstance(node, _EXTREMES):
            self._add_all(first - second for first, second in combinations(_rivals(node), 2))
        for part in [node.opened()[1]] if isinstance(node, nodes.Binder) else node.args:
            self.visit(part, kinks)

    def _add_knots(self, node: Expr) -> None:
        """All those of a linear spline; of a cubic one the ends, beyond which it is constant."""
        for argument, knots in zip(node.args, node.spline.knots, strict=True):
            for entry in _entries(argument):
                places = tuple(knots if node.spline.degree == 1 else knots[[0, -1]])
                branches = (branch for branch in self._branches(_unrolled(entry)) if _is_spatial(branch, self.space))
                self.grids |= dict.fromkeys((Tensor.of(branch), places) for branch in branches)

    def _add_all(self, levels: Iterable[Expr]) -> None:
        for level in levels:
            for entry in _entries(level):
                self.add_zeros(entry)

    def add_zeros(self, level: Expr) -> None:
        self.visit(level, kinks=False)
        for factor in _factors(level, self.space):
            for branch in self._branches(_unrolled(factor)):
                self.found |= dict.fromkeys(_factors(branch, self.space))

    def _branches(self, level: Expr) -> list[Expr]:
        """Smooth formulas, of which the level equals one at each point."""
        smooth: dict[Expr, None] = {}
        pending = {level: None}
        while pending:
            if len(pending) + len(smooth) > _MOST_BRANCHES:
                return [level]
            branch, _ = pending.popitem()
            parts = (part for part in subexpressions(branch) if isinstance(part, _PIECEWISE))
            node = next((part for part in parts if not (is_constant(part) or free_indices(part))), None)
            if node is None:
                smooth[branch] = None
            elif (cases := self._cases(branch, node)) is None:
                return [level]
            else:
                pending |= dict.fromkeys(case for case in cases if not case.has(S.NaN, S.ComplexInfinity))
        return list(smooth)

    def _cases(self, level: Expr, node: Expr) -> list[Expr] | None:
        """The level, with each form that the node takes. None if there is no end to them."""
        forms: Sequence[Expr]
        if isinstance(node, nodes.Mask):
            opposite = nodes.Mask(nodes.negate(node.condition))
            return [rewrite(level, {node: S(holds), opposite: S(1 - holds)}.get) for holds in (0, 1)]
        if isinstance(node, nodes.Modulo):
            dividend, divisor = node.args
            if (periods := self._periods(dividend, divisor)) is None:
                rest, weight = level.xreplace({node: 0}), level.xreplace({node: 1}) - level.xreplace({node: 0})
                linear = sympy.expand_mul(level - rest - weight * node) == 0
                return [sympy.sin(sympy.pi * (dividend + rest / weight) / divisor)] if linear else None
            forms = [dividend - period * divisor for period in periods]
        elif isinstance(node, nodes.Floor):
            if (periods := self._periods(*_quotient(node))) is None:
                return None
            forms = [S(period) for period in periods]
        elif isinstance(node, nodes.Sign):
            forms = [S.One, S.NegativeOne]
        else:
            forms = [node.args[0], -node.args[0]] if isinstance(node, _MAGNITUDES) else _rivals(node)
        return [level.xreplace({node: form}) for form in forms]

    def _periods(self, dividend: Expr, divisor: Expr) -> range | None:
        low, high = bounds(dividend / divisor, self.ranges)
        return range(math.floor(low), math.floor(high) + 1) if high - low <= _MOST_PERIODS else None

    def _wraps(self, dividend: Expr, divisor: Expr) -> list[Expr]:
        if (periods := self._periods(dividend, divisor)) is None:
            return [sympy.sin(sympy.pi * dividend / divisor)]
        return [dividend - period * divisor for period in periods]


def _quotient(node: Expr) -> tuple[Expr, Expr]:
    """A floor or a remainder jumps where the first of these is a multiple of the second."""
    return node.args[0], node.args[1] if isinstance(node, nodes.Modulo) else S.One


def _rivals(extreme: Expr) -> Sequence[Expr]:
    if isinstance(extreme, nodes.Reduction):
        index, body = extreme.opened()
        return [reindex(body, {index: position}) for position in range(1, whole(index.size) + 1)]
    return tuple(extreme.args)


def _entries(expr: Expr) -> Iterator[Expr]:
    """At each position of its free indices."""
    indices = sorted(free_indices(expr), key=str)
    for positions in product(*(range(1, whole(index.size) + 1) for index in indices)):
        yield reindex(expr, dict(zip(indices, positions, strict=True))) if indices else expr


def _unrolled(expr: Expr) -> Expr:
    """With the reductions of piecewise terms written out, so that each term can take its own branch."""
    if not _is_piecewise(expr):
        return expr
    if isinstance(expr, nodes.Sum | nodes.Product):
        return (sympy.Add if isinstance(expr, nodes.Sum) else Mul)(*map(_unrolled, _rivals(expr)))
    return expr if isinstance(expr, nodes.Binder) else expr.func(*map(_unrolled, expr.args))


@lru_cache(maxsize=1 << 14)
def _is_piecewise(expr: Expr) -> bool:
    return not is_constant(expr) and (isinstance(expr, _PIECEWISE) or any(map(_is_piecewise, expr.args)))


def _factors(level: Expr, space: Space) -> Iterator[Expr]:
    """The factors that can vanish and that depend on the point alone, each without its number and its power."""
    for factor in Mul.make_args(level):
        if not _moves(factor, space) or factor.is_positive or factor.is_negative:
            continue
        if (factor.is_Pow and is_number(factor.exp)) or isinstance(factor, _MAGNITUDES):
            yield from _factors(factor.args[0], space)
        elif _is_spatial(factor, space):
            core = factor.as_content_primitive()[1] if factor.is_Add else factor
            leading = next(term for term in sympy.Add.make_args(core) if not is_constant(term))
            yield -core if leading.could_extract_minus_sign() else core


def _is_spatial(expr: Expr, space: Space) -> bool:
    return _moves(expr, space) and all(array.varies == "never" or array in space.columns for array in arrays_in(expr))


def _moves(expr: Expr, space: Space) -> bool:
    return not arrays_in(expr).isdisjoint(space.columns)
