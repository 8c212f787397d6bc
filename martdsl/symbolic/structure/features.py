"""Picks the network's inputs from the problem's own expressions."""

from collections.abc import Iterator, Sequence
from itertools import chain

import numpy as np
import sympy
from sympy import Mul
from sympy.core.relational import Relational

from martdsl.symbolic.algebra import nodes
from martdsl.symbolic.algebra.calculus import Space
from martdsl.symbolic.algebra.constants import data
from martdsl.symbolic.algebra.leaves import Expr, arrays_in, free_indices, is_constant
from martdsl.symbolic.algebra.linalg import dot
from martdsl.symbolic.algebra.sums import rewrite, subexpressions, total
from martdsl.symbolic.algebra.tensor import Tensor
from martdsl.symbolic.outline import Factor, Time
from martdsl.symbolic.structure.ranges import Ranges, bounds, ranges_of
from martdsl.symbolic.structure.smoothness import is_smooth, is_wide_norm

MAX_FEATURES = 12
MAX_CHANNELS = 4
MAX_KINKS = 3
_MAX_NODES = 200  # a larger candidate would cost more to differentiate than it is likely to give
_SOFTNESS = (6, 16)  # the powers of the means that stand in for a minimum; higher ones overflow in the curvature


def pick_features(
    expressions: Sequence[Tensor], space: Space, factors: Sequence[Factor], time: Time | None = None
) -> list[Tensor]:
    """Scalar functions of the point, the most useful first. None has a kink on a surface, or breaks a period.

    `expressions` are the equation, the data, costs, cuts and log-density, in any shape and with the unknown in them.
    """
    ranges = ranges_of(space, factors, time, interior=True)
    bodies = [tensor.body for tensor in expressions]
    parts = [node for node in _values(bodies) if not free_indices(node) and _is_spatial(node, space)]
    under_root = [node.base for node in parts if _is_odd_root(node) and is_wide_norm(node.base)]
    reductions = [node for node in subexpressions(*bodies) if isinstance(node, nodes.Reduction)]
    reductions = [node for node in reductions if not free_indices(node) and _is_spatial(node, space)]
    candidates = chain(
        map(sympy.sqrt, under_root),
        _distances(space, factors),
        (node for node in reductions if node not in under_root),
        (_with_cusps(node) for node in reductions if node not in under_root),
        chain.from_iterable(_softened(node, ranges) for node in reductions),
        (node for node in parts if not (node.is_Add or node.is_Mul or _is_affine(node) or node in under_root)),
        (term for term in _products(bodies, space) if not _is_affine(term)),
    )
    chosen: list[Tensor] = []
    for candidate in dict.fromkeys(candidates):
        feature = Tensor.of(candidate)
        if len(chosen) == MAX_FEATURES:
            break
        if sum(1 for _ in subexpressions(candidate)) <= _MAX_NODES and is_smooth(feature, ranges, norms=True):
            chosen += [feature] if _is_periodic(feature, space, factors) else []
    return chosen


def pick_channels(expressions: Sequence[Tensor], space: Space, factors: Sequence[Factor]) -> tuple[Tensor, ...]:
    """The affine vectors, other than the variables, whose entries the problem passes through a function and sums."""
    periodic = [array for array, factor in zip(space.variables, factors, strict=True) if factor.shape == "periodic"]
    found: list[Tensor] = []
    for reduction in subexpressions(*(tensor.body for tensor in expressions)):
        if not isinstance(reduction, nodes.Reduction):
            continue
        index, body = reduction.opened()
        for node in subexpressions(body):
            for inner in () if node.is_Add or node.is_Mul or isinstance(node, nodes.Binder) else node.args:
                if free_indices(inner) == {index} and _is_spatial(inner, space) and _mixes_entries(inner):
                    channel = Tensor.over([index], _normalised(inner))
                    found += [] if channel.depends_on(*periodic) else [channel]
    return tuple(dict.fromkeys(found))[:MAX_CHANNELS]


def pick_kinks(expressions: Sequence[Tensor], space: Space, factors: Sequence[Factor]) -> list[Tensor]:
    """Smooth functions of the point that change sign where the problem has a kink or a jump."""
    ranges, found = ranges_of(space, factors, None, interior=True), []
    for node in subexpressions(*(tensor.body for tensor in expressions)):
        if isinstance(node, nodes.Larger | nodes.Smaller | Relational):
            found.append(node.args[0] - node.args[1])
        elif isinstance(node, nodes.Magnitude | nodes.Sign):
            found.append(node.args[0])
    for level in list(found):  # abs(a) = 1 is a = 1 and a = -1
        for inner in (node for node in subexpressions(level) if isinstance(node, nodes.Magnitude)):
            found[:0] = [level.xreplace({inner: sign * inner.args[0]}) for sign in (1, -1)]
    levels = [_normalised(level) for level in found if not free_indices(level) and _is_spatial(level, space)]
    kinks = map(Tensor.of, dict.fromkeys(levels))
    return [k for k in kinks if is_smooth(k, ranges, norms=True) and _is_periodic(k, space, factors)][:MAX_KINKS]


def _values(bodies: Sequence[Expr]) -> Iterator[Expr]:
    """The sub-expressions outside conditions. A norm that is only compared leaves no cusp in the solution."""
    seen, pending = set(), list(bodies)
    while pending:
        node = pending.pop(0)
        if node not in seen and isinstance(node, sympy.Expr) and not isinstance(node, nodes.Indicator):
            seen.add(node)
            if not isinstance(node, nodes.Table):
                yield node
            # The parts of a mixture say no more than its logarithm and its shares.
            pending += () if isinstance(node, nodes.LogAddExp | nodes.Logistic) else node.args


def _is_spatial(expr: Expr, space: Space) -> bool:
    varying = {array for array in arrays_in(expr) if array.varies != "never"}
    return varying <= set(space.columns) and not varying.isdisjoint(space.variables)


def _is_odd_root(expr: Expr) -> bool:
    return bool(expr.is_Pow and (2 * expr.exp).is_odd)


def _is_affine(expr: Expr) -> bool:
    if is_constant(expr) or expr.is_Symbol or isinstance(expr, nodes.Entry):
        return True
    if expr.is_Mul and sum(not is_constant(factor) for factor in expr.args) > 1:
        return False
    return (expr.is_Add or expr.is_Mul or isinstance(expr, nodes.Sum | nodes.Pieces)) and all(
        map(_is_affine, expr.args)
    )


def _mixes_entries(expr: Expr) -> bool:
    """Affine, and more than a shift and a scale of one variable's entries."""
    parts = [
        node for node in subexpressions(expr) if isinstance(node, nodes.Entry | nodes.Sum) and not is_constant(node)
    ]
    return len(parts) > 1 and _is_affine(expr)


def _normalised(expr: Expr) -> Expr:
    """The same for all numeric multiples."""
    core = expr.as_content_primitive()[1] if expr.is_Add else expr.as_coeff_Mul()[1]
    return -core if core.could_extract_minus_sign() else core


def _distances(space: Space, factors: Sequence[Factor]) -> Iterator[Expr]:
    for array, factor in zip(space.variables, factors, strict=True):
        if factor.shape == "ball":
            centre = (factor.lower + factor.upper) / 2
            uniform = (centre == centre[0]).all()
            offset = Tensor.of(array) - (float(centre[0]) if uniform else data(f"{array.name}_centre", centre))
            yield dot(offset, offset).body


def _with_cusps(reduction: Expr) -> Expr:
    """A sum of distances in place of a sum of their reciprocals, as in a Coulomb potential."""

    def rule(node: Expr) -> Expr:
        has_pole = _is_odd_root(node) and node.exp.is_negative and is_wide_norm(node.base)
        return sympy.sqrt(node.base) if has_pole else None

    return rewrite(reduction, rule)


def _softened(reduction: Expr, ranges: Ranges) -> Iterator[Expr]:
    """Smooth stand-ins for the least or greatest of positive terms, which need no scale."""
    if isinstance(reduction, nodes.Least | nodes.Greatest):
        index, body = reduction.opened()
        if bounds(body, ranges)[0] > 0:
            for softness in _SOFTNESS:
                power = sympy.Integer(softness if isinstance(reduction, nodes.Greatest) else -softness)
                yield sympy.log(total(index, body**power))


def _products(bodies: Sequence[Expr], space: Space) -> Iterator[Expr]:
    """The part of each product that depends on the point alone, such as the x*y of x*y*u."""
    for node in _values(bodies):
        if node.is_Mul:
            factors = [f for f in node.args if not free_indices(f) and _is_spatial(f, space)]
            if len(factors) > 1 and not any(factor.is_Add for factor in factors):
                yield Mul(*factors)


def _is_periodic(feature: Tensor, space: Space, factors: Sequence[Factor]) -> bool:
    """It repeats along each periodic side."""
    sides = {
        array: factor for array, factor in zip(space.variables, factors, strict=True) if factor.shape == "periodic"
    }
    if not feature.depends_on(*sides):
        return True
    random = np.random.default_rng(0)
    point = {array: random.uniform(0.1, 1, Tensor.of(array).sizes) for array in space.columns}
    here, there = dict(point), [dict(point) for _ in range(6)]
    for array, factor in sides.items():
        period = (factor.upper - factor.lower).reshape(point[array].shape)
        here[array] = factor.lower.reshape(period.shape) + period * point[array]
        for place, moved in enumerate(there):
            moved[array] = here[array] + period * (random.integers(0, 2, period.shape) if place else 1)
    return all(np.isclose(feature.evaluate(moved), feature.evaluate(here), rtol=1e-8, atol=0) for moved in there)
