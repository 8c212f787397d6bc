"""Sums, products, powers and masks, as array code. `lower` adds all that has an index of its own."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import reduce

import sympy
from sympy import Add, Mul, S

from martdsl.codegen.axes import Arranger, Value, common_axes
from martdsl.codegen.graph import VAGUE_HINTS, Binding, Code, Graph, hint_from
from martdsl.codegen.literals import is_python_integer
from martdsl.symbolic.algebra.leaves import Expr, free_indices, is_constant, is_number
from martdsl.symbolic.algebra.nodes import Delta, Mask, Step, negate
from martdsl.symbolic.algebra.sums import breaks, position_in, reindex, split_indicators, stretches
from martdsl.symbolic.display.terms import as_fraction, common_factors, divides, is_subtracted, sides, tidy_factors

_MOST_BY_SQUARING = 64
_NOUNS = {"+": "total", "-": "total", "*": "product", "/": "ratio", "**": "power", "%": "remainder"}


class Arithmetic(ABC):
    def __init__(self, graph: Graph) -> None:
        self.graph, self.arranger = graph, Arranger(graph, self.integer)

    @abstractmethod
    def value(self, expr: Expr) -> Value: ...

    def integer(self, expr: Expr) -> Code:
        code = self.value(S(expr)).code
        return code if is_python_integer(S(expr)) else self.graph.code("round({0})", code)

    def number(self, value: float) -> Value:
        return Value(self.graph.literal(value), python=True)

    def binary(self, left: Value, symbol: str, right: Value, hint: str = "") -> Value:
        axes = common_axes([left, right])
        hint = hint or _hint(left, symbol, right)
        first, second = (self.arranger.aligned(side, axes) for side in (left, right))
        code = self.graph.binary(first, symbol, second, costly=len(axes) > 1, hint=hint)
        return Value(code, axes, left.python and right.python)

    def call(self, name: str, *operands: Value, hint: str | None = None) -> Value:
        axes = common_axes(operands)
        return Value(self.graph.call(name, *(self.arranger.aligned(item, axes) for item in operands), hint=hint), axes)

    def negative(self, value: Value) -> Value:
        return Value(self.graph.negative(value.code), value.axes, value.python)

    def where(self, condition: Expr, then: Value, otherwise: Value, hint: str = "chosen") -> Value:
        then = self.arranger.array(then) if otherwise.python else then
        return self.call("where", self.value(condition), then, otherwise, hint=hint)

    def power(self, base: Expr, exponent: Expr) -> Value:
        if exponent.is_Number and exponent < 0:
            return self.product(base**exponent)
        value = self.value(base)
        if exponent == S.Half:
            if value.python:
                return Value(self.graph.code("math.sqrt({0})", value.code), python=True)
            hint = value.code.hint
            return self.call("sqrt", value, hint=hint.removesuffix("_squared") if hint.startswith("norm") else None)
        if exponent.is_Integer and 3 < exponent <= _MOST_BY_SQUARING and free_indices(base) and not value.code.constant:
            # An eager framework's general power is many times slower than these few products.
            if exponent % 2:
                return self.binary(self.power(base, exponent - 1), "*", value, "power")
            return self.binary(self.power(base, exponent // 2), "**", self.number(2), "power")
        hint = hint_from("", value.code, "squared") if exponent == 2 else ""
        return self.binary(value, "**", self.value(exponent), hint)

    def terms(self, expr: Expr) -> Value:
        if factors := common_factors(expr.args):
            return self._factors(factors)
        chosen, terms = self._alternatives(expr.args)
        constants, varying = sympy.sift(terms, is_constant, binary=True)
        if varying and constants:
            terms = [*varying, Add(*constants)]  # one operation on the arrays, and one constant to hoist
        terms.sort(key=lambda term: (-len(free_indices(term)), is_constant(term), term.is_Number, is_subtracted(term)))
        if not chosen:
            first = next((term for term in terms if not is_subtracted(term)), terms[0])
            chosen.append(self.value(terms.pop(terms.index(first))))
        result = reduce(lambda left, right: self.binary(left, "+", right), chosen)
        for term in terms:
            symbol, size = ("-", -term) if is_subtracted(term) else ("+", term)
            result = self.binary(result, symbol, self.value(size))
        return result

    def _alternatives(self, terms: Sequence[Expr]) -> tuple[list[Value], list[Expr]]:
        """One `where` for each pair of opposite masks, and the terms that are left."""
        chosen, rest = [], list(terms)
        for mask in [factor for term in terms for factor in Mul.make_args(term) if isinstance(factor, Mask)]:
            pair = mask, Mask(negate(mask.condition))
            branches = [[term for term in rest if side in Mul.make_args(term)] for side in pair]
            if all(branches) and not set(branches[0]) & set(branches[1]):
                rest = [term for term in rest if term not in branches[0] + branches[1]]
                then, otherwise = (
                    self.value(Add(*(Mul(*(f for f in Mul.make_args(term) if f != side)) for term in branch)))
                    for side, branch in zip(pair, branches, strict=True)
                )
                chosen.append(self.where(mask.condition, then, otherwise))
        return chosen, rest

    def product(self, expr: Expr) -> Value:
        indicators, rest = split_indicators(expr)
        if not indicators:
            return self._factors(Mul.make_args(expr))
        if (padded := self._stretch(expr, indicators)) is not None:
            return padded
        condition = sympy.And(*(indicator.condition for indicator in indicators), evaluate=False)
        if rest.is_Rational:
            ones = self.call("to_float", self.value(condition), hint="indicator")
            return ones if rest == 1 else self.binary(self.value(rest), "*", ones)
        return self.where(condition, self.value(rest), self.number(0.0))

    def _stretch(self, expr: Expr, indicators: list[Expr]) -> Value | None:
        """A product that is 0 but on one stretch of an axis is computed on that stretch alone."""
        for index in sorted(free_indices(expr), key=str):
            edges = Mul(*(f for f in indicators if isinstance(f, Step | Delta) and free_indices(f) == {index}))
            parts = stretches(index, breaks(index, edges, (Step, Delta)))
            live = [(part, start) for part, start in parts if reindex(edges, {index: position_in(part, start)}) != 0]
            if len(parts) > 1 and len(live) == 1:
                part, start = live[0]
                inside = self.value(reindex(expr, {index: position_in(part, start)}))
                return self.arranger.padded(inside, part, index, start)
        return None

    def _factors(self, factors: Sequence[Expr]) -> Value:
        """From the smallest arrays to the largest, so that only the last products are of full size."""
        weight, symbolic = tidy_factors(factors)
        above = [self.value(factor) for factor in symbolic if not divides(factor)]
        below = [self.value(factor.base**-factor.exp) for factor in symbolic if divides(factor)]
        top, bottom = as_fraction(weight)
        below += [self.number(bottom)] if bottom != 1 else []
        above, below = (sorted(side, key=_size) for side in (above, below))
        if abs(top) != 1 or not above:
            above.insert(0, self.number(top))
        elif top < 0:
            above[0] = self.negative(above[0])
        result, rest = above[0], above[1:]
        if below:
            divisor = reduce(lambda left, right: self.binary(left, "*", right), below)
            while rest and (result.python or _size(rest[0]) <= _size(divisor)):
                result = self.binary(result, "*", rest.pop(0))
            result = self.binary(result, "/", divisor)
        return reduce(lambda left, right: self.binary(left, "*", right), rest, result)

    def condition(self, expr: Expr) -> Value:
        if expr in (S.true, S.false):
            return Value(self.graph.literal(bool(expr)), python=True)
        if is_number(expr):
            return self.condition(S(Mask(expr) == 1))
        if isinstance(expr, sympy.Not):
            inner = self.value(expr.args[0])
            return Value(self.graph.code("~{0}", inner.code, needs=[Binding.ATOM], binding=Binding.SIGN), inner.axes)
        if not expr.is_Relational:
            symbol = "&" if isinstance(expr, sympy.And) else "|"
            return reduce(lambda left, right: self.binary(left, symbol, right), map(self.value, expr.args))
        left, right = sides(expr)
        return self.binary(self.value(left), expr.rel_op, self.value(right))


def _hint(left: Value, symbol: str, right: Value) -> str:
    subjects = [side.code for side in (left, right) if not side.python]
    if len(subjects) == 1 and subjects[0].hint not in VAGUE_HINTS and symbol in ("+", "-", "*"):
        return hint_from("scaled" if symbol == "*" else "shifted", subjects[0])
    if symbol == "-" and len(subjects) == 2 and left.code.hint not in VAGUE_HINTS:
        return hint_from("", left.code, "difference") if left.code.hint == right.code.hint else "difference"
    return _NOUNS.get(symbol, "holds")


def _size(value: Value) -> tuple[bool, bool, int]:
    return not value.python, not value.code.constant, len(value.axes)
