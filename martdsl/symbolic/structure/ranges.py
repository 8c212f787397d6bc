"""Bounds that an expression keeps all over the domain, at a cost that does not grow with the dimension.

They decide which features a network has, so making them tighter would change the meaning of saved runs. For bounds over
many boxes, run the generated code on `numerics.intervals`.
"""

import math
from collections.abc import Mapping, Sequence
from functools import reduce

import numpy as np
import sympy

from martdsl.numerics import intervals
from martdsl.symbolic.algebra import nodes
from martdsl.symbolic.algebra.calculus import Space
from martdsl.symbolic.algebra.evaluate import evaluate_over
from martdsl.symbolic.algebra.leaves import Array, Expr, free_indices, is_constant, is_number, number, whole
from martdsl.symbolic.algebra.opaque import Interpolated, NormalCdf
from martdsl.symbolic.outline import Factor, Time

Bounds = tuple[float, float]
Ranges = Mapping[Array, Bounds]  # of all the entries of each array; one that is left out is unbounded
_LINE = (-math.inf, math.inf)
_RISING = {
    sympy.exp: np.exp,
    sympy.log: lambda value: np.log(max(value, 0)),
    sympy.sinh: np.sinh,
    sympy.tanh: np.tanh,
    sympy.atan: np.arctan,
    sympy.erf: math.erf,
    nodes.Sign: np.sign,
    nodes.Floor: np.floor,
    NormalCdf: NormalCdf.evaluate,
    nodes.Larger: max,
    nodes.Smaller: min,
    nodes.LogAddExp: np.logaddexp,
    nodes.Logistic: lambda value: 1 / (1 + np.exp(-value)),
}


def ranges_of(space: Space, factors: Sequence[Factor], time: Time | None = None, interior: bool = False) -> Ranges:
    """With `interior`, the sides are left out, so that a price in [0, inf] is positive."""
    ranges = {}
    for array, factor in zip(space.variables, factors, strict=True):
        low, high = float(factor.lower.min()), float(factor.upper.max())
        margin = 1e-9 * min(high - low, 1) if interior else 0
        if interior and math.isfinite(low):
            high = min(high, low + 1e9 * max(abs(low), 1))  # so that its reciprocal is positive too
        ranges[array] = low + margin, high - margin
    if space.time is not None and time is not None:
        ranges[space.time] = time.start, time.end
    return ranges


def bounds(expr: Expr, ranges: Ranges) -> Bounds:
    known: dict[Expr, Bounds] = {}

    def visit(node: Expr) -> Bounds:
        if node not in known:
            if is_constant(node):
                values = evaluate_over(node, sorted(free_indices(node), key=str))
                low, high = values.min(initial=math.inf), values.max(initial=-math.inf)
            elif isinstance(node, Array | nodes.Entry):
                low, high = ranges.get(nodes.entry_parts(node)[0], _LINE)
            elif isinstance(node, nodes.Indicator):
                low, high = 0, 1
            elif isinstance(node, nodes.Reduction):
                low, high = _reduced(node, visit(node.opened()[1]))
            elif isinstance(node, nodes.Lookup):
                low, high = _LINE
            else:
                low, high = _combined(node, [visit(arg) for arg in node.args])
            known[node] = _LINE if math.isnan(low) or math.isnan(high) else (float(low), float(high))
        return known[node]

    with np.errstate(all="ignore"):
        return visit(expr)


def _reduced(node: Expr, term: Bounds) -> Bounds:
    if isinstance(node, nodes.Sum):
        return _times(term, (whole(node.size), whole(node.size)))
    if isinstance(node, nodes.Product):
        return _power(term, whole(node.size)) if term[0] >= 0 else _LINE
    return term


def _combined(node: Expr, parts: list[Bounds]) -> Bounds:
    if node.is_Add:
        return sum(part[0] for part in parts), sum(part[1] for part in parts)
    if node.is_Mul:
        return reduce(_times, parts)
    if node.is_Pow:
        return _power(parts[0], number(node.exp)) if is_number(node.exp) else (0, math.inf)
    if isinstance(node, Interpolated):
        enclosure = node.evaluate(*(intervals.Interval(*np.array(part, float)) for part in parts))
        return float(enclosure.low), float(enclosure.high)
    if isinstance(node, nodes.Pieces):
        return min(part[0] for part in parts[1::2]), max(part[1] for part in parts[1::2])
    if rising := _RISING.get(type(node)):
        return rising(*(part[0] for part in parts)), rising(*(part[1] for part in parts))
    if isinstance(node, nodes.Magnitude | sympy.Abs):
        return _magnitude(parts[0])
    if isinstance(node, sympy.cosh):
        return np.cosh(_magnitude(parts[0])[0]), np.cosh(_magnitude(parts[0])[1])
    return (-1, 1) if isinstance(node, sympy.sin | sympy.cos) else _LINE


def _times(left: Bounds, right: Bounds) -> Bounds:
    corners = [a * b if a and b else 0 for a in left for b in right]
    return min(corners), max(corners)


def _magnitude(interval: Bounds) -> Bounds:
    return max(interval[0], -interval[1], 0), max(-interval[0], interval[1])


def _power(base: Bounds, exponent: float) -> Bounds:
    if exponent % 2 == 0:
        base = _magnitude(base)
    elif exponent % 1:
        base = max(base[0], 0), base[1]
    elif exponent < 0 and base[0] < 0 <= base[1]:
        return _LINE
    ends = np.power(np.array(base, float), exponent)
    return ends.min(), ends.max()
