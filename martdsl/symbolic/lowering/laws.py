"""`normal` and `uniform`: as densities, and as mixtures that can be drawn from."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import sympy

from martdsl.errors import MartError
from martdsl.symbolic.algebra import linalg
from martdsl.symbolic.algebra.calculus import partial
from martdsl.symbolic.algebra.constants import constant
from martdsl.symbolic.algebra.indexing import all_of, compare, reduce_entries
from martdsl.symbolic.algebra.leaves import Array, Expr, Index, whole
from martdsl.symbolic.algebra.nodes import Mask
from martdsl.symbolic.algebra.tensor import Tensor
from martdsl.symbolic.lowering.placeholders import closed, loop_indices
from martdsl.symbolic.outline import Floats, Law, Normal, Uniform


@dataclass(frozen=True)
class Component:
    """A normal law's mean and its deviations or Cholesky factor; or a uniform law's bounds."""

    normal: bool
    first: Tensor
    second: Tensor

    @property
    def indices(self) -> list[Index]:
        return loop_indices(self.first, self.second)


def normal(mean: Tensor, spread: Tensor, is_covariance: bool, size: Expr) -> Component:
    if is_covariance and spread.rank == 2:
        if spread.sizes != (whole(size),) * 2:
            raise MartError(f"the covariance is {spread.describe()}", remedy=f"its sides must be {whole(size)} long")
        factor = linalg.cholesky(spread)
        return Component(True, _per_coordinate(mean, size), linalg.diagonal_of(factor) or factor)
    if spread.rank == 2:
        raise MartError("a standard deviation cannot be a matrix", remedy="write normal(mean, cov=C)")
    if spread.is_constant and not (closed(spread, loop_indices(spread)).evaluate() > 0).all():
        what = "variance" if is_covariance else "standard deviation"
        raise MartError(f"a {what} must be positive", remedy="give a number greater than 0")
    deviation = spread.map(sympy.sqrt) if is_covariance else spread
    return Component(True, _per_coordinate(mean, size), _per_coordinate(deviation, size))


def uniform(lower: Tensor, upper: Tensor, size: Expr) -> Component:
    width = _per_coordinate(upper, size) - _per_coordinate(lower, size)
    if width.is_constant:
        widths = closed(width, loop_indices(width)).evaluate()
        if not ((widths > 0) & (widths < np.inf)).all():
            raise MartError("a uniform law needs finite bounds, the lower one first", remedy="write uniform(lo, hi)")
    return Component(False, _per_coordinate(lower, size), _per_coordinate(upper, size))


def _per_coordinate(parameter: Tensor, size: Expr) -> Tensor:
    if parameter.sizes not in ((), (whole(size),)):
        remedy = f"give a scalar, or a vector of length {whole(size)}"
        raise MartError(f"a law in {whole(size)} dimensions cannot take {parameter.describe()}", remedy=remedy)
    return linalg.filled(1, size) * parameter


def density(component: Component, point: Tensor) -> Tensor:
    """A normal density is one exponential, so that its logarithm is at hand."""
    first, second = component.first, component.second
    if not component.normal:
        inside = all_of(compare(">=", point, first), compare("<=", point, second)).map(Mask)
        return reduce_entries("prod", inside / (second - first))
    full = second.rank == 2
    standard = linalg.inv(second) @ (point - first) if full else (point - first) / second
    log_scale = reduce_entries("sum", (linalg.diag(second) if full else second).map(sympy.log))
    log_scale += point.shape[0] * sympy.log(2 * sympy.pi) / 2
    if log_scale.is_constant and log_scale.is_closed:
        log_scale = constant("log_normaliser", log_scale)  # or SymPy would take it out of the exponential
    return Tensor.of(sympy.exp((-linalg.dot(standard, standard) / 2 - log_scale).body))


def mixture(total: Tensor, components: Mapping[Array, Component]) -> tuple[Law, float] | None:
    """The law and its mass, if `total` is a weighted sum of these placeholders."""
    used = {array: component for array, component in components.items() if total.depends_on(array)}
    if total.shape or not used or not total.substitute(dict.fromkeys(used, 0)).is_zero:
        return None
    weights: list[Floats] = []
    parts: list[Normal | Uniform] = []
    for array, component in used.items():
        weight = partial(total, array)
        if not (weight.is_constant and component.first.is_constant and component.second.is_constant):
            return None
        weights.append(weight.evaluate().ravel())
        firsts, seconds = (
            closed(parameter, component.indices).evaluate().reshape(-1, *parameter.sizes)
            for parameter in (component.first, component.second)
        )
        parts += map(Normal if component.normal else Uniform, firsts, seconds)
    shares = np.concatenate(weights)
    if not ((shares >= 0).all() and 0 < shares.sum() < np.inf):
        return None
    kept = tuple(part for part, share in zip(parts, shares, strict=True) if share)
    return Law(shares[shares > 0] / shares.sum(), kept), float(shares.sum())
