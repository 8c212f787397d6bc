"""Rewriting that leaves the mathematics alone and serves the code: guards, and the order of nested sums."""

import sympy
from sympy import Mul, S

from martdsl.symbolic.algebra.leaves import Expr, Index, arrays_in, free_indices, is_constant
from martdsl.symbolic.algebra.nodes import Angle, Indicator, Mask, Modulo, Node, Sum
from martdsl.symbolic.algebra.sums import rewrite, split_indicators, subexpressions

_SAFE_ARGUMENT = {
    **dict.fromkeys((sympy.log, sympy.cot, sympy.Pow, Angle), S.One),
    **dict.fromkeys((sympy.asin, sympy.acos, sympy.exp, sympy.sinh, sympy.cosh), S.Zero),
}


class Guard(Node):
    """`Guard(condition, value, safe)`: the value where the condition holds, else a harmless number."""


def guarded(expr: Expr) -> Expr:
    """Keeps the unused side of each mask finite: `where` hides its NaN from the value, but not from the gradient."""

    def rule(node: Expr) -> Expr:
        indicators, rest = split_indicators(node) if node.is_Mul else ([], node)
        for indicator in indicators:
            # A stretch of one axis is cut out and padded, so its unused side is never computed.
            if isinstance(indicator, Mask) or len(free_indices(indicator)) > 1:
                rest = _guarded_by(indicator, rest)
        return Mul(*indicators, rest) if indicators else None

    return rewrite(expr, rule) if any(isinstance(node, Indicator) for node in subexpressions(expr)) else expr


def _guarded_by(indicator: Expr, expr: Expr) -> Expr:
    computed_anyway = set(subexpressions(indicator))

    def rule(node: Expr) -> Expr:
        if node in computed_anyway or not (type(node) in _SAFE_ARGUMENT or isinstance(node, Modulo)):
            return None
        if node.is_Pow and node.exp.is_integer and node.exp.is_positive:
            return None
        place = int(isinstance(node, Modulo))
        args = list(node.args)
        if not free_indices(indicator) <= free_indices(args[place]):
            return None
        if is_constant(args[place]) and not (is_constant(indicator) and free_indices(indicator)):
            return None
        args[place] = Guard(indicator.condition, args[place], _SAFE_ARGUMENT.get(type(node), S.One))
        return node.func(*args)

    return rewrite(expr, rule, lambda node: node not in computed_anyway and not isinstance(node, Indicator))


def outermost(total: Expr) -> tuple[Index, Expr]:
    """Opens a sum, with the sums nested in it reordered so that what they leave is small, or constant."""
    index, body = total.opened()
    indices, factors, pending = [index], [], list(Mul.make_args(body))
    if split_indicators(body)[0]:
        return index, body
    while pending:
        factor = pending.pop(0)
        if isinstance(factor, Sum) and not is_constant(factor) and not split_indicators(factor.body)[0]:
            inner, inside = factor.opened()
            indices.insert(0, inner)
            pending += Mul.make_args(inside)
        else:
            factors.append(factor)
    while len(indices) > 1:
        first = min(indices, key=lambda candidate: _cost(candidate, factors))
        indices.remove(first)
        involved, factors = sympy.sift(factors, lambda factor, first=first: first in free_indices(factor), binary=True)
        factors.append(Sum.over(first, Mul(*involved)))
    return indices[0], Mul(*factors)


def _cost(index: Index, factors: list[Expr]) -> float:
    """The number of axes left by summing over this index. It ignores the sizes, so that code is the same at any."""
    involved = [factor for factor in factors if index in free_indices(factor)]
    rank = len(frozenset[Index]().union(*map(free_indices, involved))) - 1
    varying = [array for factor in involved for array in arrays_in(factor) if array.varies != "never"]
    if not varying and rank <= 2:
        return 0
    return rank + (0.5 if all(array.shared for array in varying) else 1)
