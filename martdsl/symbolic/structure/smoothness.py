"""Whether an expression has a kink, a jump or a pole in the domain. In doubt, it has."""

import numpy as np
import sympy
from sympy import Add

from martdsl.symbolic.algebra import nodes
from martdsl.symbolic.algebra.calculus import partial
from martdsl.symbolic.algebra.leaves import Expr, arrays_in, free_indices, is_constant, is_number, number, whole
from martdsl.symbolic.algebra.opaque import Digamma, Interpolated, LogGamma, Supplied, Zeta
from martdsl.symbolic.algebra.sums import subexpressions
from martdsl.symbolic.algebra.tensor import Tensor
from martdsl.symbolic.structure.ranges import Ranges, bounds

TINY_SQUARE = sympy.Rational(1, 10**60)  # a floor under a squared norm that is divided by
_BROKEN = (
    *nodes.JUMPS,
    Supplied,
    nodes.Larger,
    nodes.Smaller,
    nodes.Least,
    nodes.Greatest,
    sympy.cot,
)


def is_smooth(tensor: Tensor, ranges: Ranges | None = None, norms: bool = False) -> bool:
    """Continuously differentiable within `ranges` (see `ranges.ranges_of`; by default everywhere).

    `norms` also admits the norm of two or more independent entries, whose kink is too thin for a diffusion to feel.
    """
    return all(is_constant(node) or _is_smooth_here(node, ranges or {}, norms) for node in subexpressions(tensor.body))


def is_continuous(tensor: Tensor, ranges: Ranges) -> bool:
    """Without jumps. It may have kinks and poles."""

    def may_jump(node: Expr) -> bool:
        if isinstance(node, Interpolated):
            return node.continuous_derivatives([bounds(arg, ranges) for arg in node.args]) < 0
        return isinstance(node, (*nodes.JUMPS, nodes.Angle, Supplied))

    return not any(may_jump(node) for node in subexpressions(tensor.body) if not is_constant(node))


def _is_smooth_here(node: Expr, ranges: Ranges, norms: bool) -> bool:
    def keeps_sign(expr: Expr) -> bool:
        low, high = bounds(expr, ranges)
        return low > 0 or high < 0 or bool(expr.is_positive)

    if isinstance(node, _BROKEN):
        return False
    if isinstance(node, sympy.log | nodes.Magnitude | sympy.Abs):
        return keeps_sign(node.args[0])
    if isinstance(node, Interpolated):
        return node.continuous_derivatives([bounds(arg, ranges) for arg in node.args]) > 0
    if isinstance(node, LogGamma | Digamma | Zeta):
        return bounds(node.args[-1], ranges)[0] > 0
    if isinstance(node, nodes.Angle):
        return keeps_sign(node.args[0]) or bounds(node.args[1], ranges)[0] > 0
    if isinstance(node, sympy.asin | sympy.acos | sympy.tan):
        return max(map(abs, bounds(node.args[0], ranges))) < (np.pi / 2 if isinstance(node, sympy.tan) else 1)
    if not node.is_Pow or is_constant(node.base):
        return True
    exponent = number(node.exp) if is_number(node.exp) else -1.0
    if exponent >= 1 or exponent == 0 or keeps_sign(node.base):
        return True
    return (exponent > 0.5 and is_sum_of_squares(node.base)) or (exponent == 0.5 and norms and is_wide_norm(node.base))


def is_sum_of_squares(expr: Expr) -> bool:
    if isinstance(expr, nodes.Sum):
        return is_sum_of_squares(expr.body)
    if expr.is_Add:
        return all(map(is_sum_of_squares, expr.args))
    if expr.is_Mul:
        varying = [factor for factor in expr.args if not is_constant(factor)]
        return bool(varying) and all(map(is_sum_of_squares, varying)) and not expr.could_extract_minus_sign()
    return bool(expr.is_Pow and expr.exp.is_even and expr.exp.is_positive)


def is_wide_norm(square: Expr) -> bool:
    """A sum of the squares of two or more independent entries."""
    if not is_sum_of_squares(square):
        return False
    if free_indices(square):
        return sum(whole(term.size) if isinstance(term, nodes.Sum) else 1 for term in Add.make_args(square)) > 1
    # The gradient stays in the span of the entries' gradients, so a few of them show whether that is a line.
    arrays = sorted((array for array in arrays_in(square) if array.varies != "never"), key=lambda array: array.serial)
    slopes, random = [partial(Tensor.of(square), array) for array in arrays], np.random.default_rng(0)
    points = [{array: random.uniform(0.1, 1, Tensor.of(array).sizes) for array in arrays} for _ in range(3)]
    gradients = np.array([np.concatenate([slope.evaluate(point).ravel() for slope in slopes]) for point in points])
    return bool(np.isfinite(gradients).all() and np.linalg.matrix_rank(gradients, rtol=1e-12) > 1)
