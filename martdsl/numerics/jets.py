"""Functions carried together with their gradient and second-order term, so that nothing is differentiated twice."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from martdsl.backend import Array
from martdsl.numerics.metric import Metric


class Jet(NamedTuple):
    """k functions at n points."""

    value: Array  # (n, k)
    gradient: Array  # (n, k, columns of x)
    curvature: Array  # (n, k): a : hessian

    def columns(self, which: Any) -> "Jet":
        return Jet(self.value[:, which], self.gradient[:, which], self.curvature[:, which])

    def affine(self, factor: Any, shift: Any = 0.0) -> "Jet":
        """`factor * self + shift`, for constants or one constant a column."""
        slope = factor[..., None] if hasattr(factor, "ndim") else factor
        return Jet(self.value * factor + shift, self.gradient * slope, self.curvature * factor)

    def plus(self, other: "Jet") -> "Jet":
        return Jet(self.value + other.value, self.gradient + other.gradient, self.curvature + other.curvature)


class Functional(NamedTuple):
    """`by_value * u + by_gradient . grad(u) + by_curvature * a : hessian(u)` at each point."""

    by_value: Array
    by_gradient: Array
    by_curvature: Array


class Calculus(NamedTuple):
    """The chain and product rules under one metric."""

    metric: Metric

    def chain(self, jet: Jet, value: Array, slope: Array, bend: Array) -> Jet:
        """f(jet), given f and its two derivatives there."""
        curvature = slope * jet.curvature + bend * self.metric.inner(jet.gradient, jet.gradient)
        return Jet(value, slope[..., None] * jet.gradient, curvature)

    def times(self, left: Jet, right: Jet) -> Jet:
        gradient = left.value[..., None] * right.gradient + right.value[..., None] * left.gradient
        cross = 2 * self.metric.inner(left.gradient, right.gradient)
        return Jet(
            left.value * right.value, gradient, left.value * right.curvature + right.value * left.curvature + cross
        )

    def exp(self, jet: Jet) -> Jet:
        value = self.metric.xp.exp(jet.value)
        return self.chain(jet, value, value, value)

    def log(self, jet: Jet) -> Jet:
        return self.chain(jet, self.metric.xp.log(jet.value), 1 / jet.value, -1 / jet.value**2)

    def power(self, jet: Jet, exponent: float) -> Jet:
        value = jet.value**exponent
        slope = exponent * value / jet.value
        return self.chain(jet, value, slope, (exponent - 1) * slope / jet.value)

    def total(self, jet: Jet) -> Jet:
        return Jet(*(self.metric.xp.sum(part, axis=1, keepdims=True) for part in jet))

    def join(self, jets: Sequence[Jet]) -> Jet:
        return Jet(*(self.metric.xp.concat(parts, axis=1) for parts in zip(*jets, strict=True)))

    def log_sum_exp(self, jet: Jet) -> Jet:
        top = self.metric.xp.max(jet.value, axis=1, keepdims=True)
        return self.log(self.total(self.exp(jet.affine(1.0, -top)))).affine(1.0, top)

    def pooled(self, value: Array, slope: Array, bend: Array, width: int) -> Jet:
        """Sums over the coordinates of k functions of one coordinate each, all given as (n, k, D)."""
        xp = self.metric.xp
        curvature = xp.sum(bend * self.metric.diagonal()[:, None, :], axis=2)
        return Jet(xp.sum(value, axis=2), widen(xp, slope, width), curvature)


def widen(xp: Any, vectors: Array, width: int) -> Array:
    """Adds the zero for time, if there is a column for it."""
    return vectors if vectors.shape[-1] == width else xp.concat([vectors, xp.zeros_like(vectors[..., :1])], axis=-1)


def generated(module: Any, name: str, x: Array, metric: Metric) -> Jet:
    curvature = getattr(module, f"{name}_curvature")(x, metric.diffusion) / 2
    return Jet(getattr(module, name)(x), getattr(module, f"{name}_gradient")(x), curvature)
