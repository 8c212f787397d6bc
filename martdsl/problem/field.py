"""Any function that is offered as a solution: a network, a mesh function, a guess, or a test's exact answer."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from martdsl.backend import Array
from martdsl.numerics.jets import Calculus, Jet
from martdsl.numerics.metric import Metric
from martdsl.results import Derivatives
from martdsl.symbolic.outline import Floats


class Field(Protocol):
    """K components, each continuously differentiable: a kink would hide a source from the residual."""

    def jet(self, x: Array, metric: Metric) -> Jet: ...

    def hessian(self, x: Array) -> Array:
        """(n, K, D, D), in space."""

    def covers(self, x: Array) -> Array:
        """(n,): where the function is known."""


@dataclass(frozen=True)
class GivenField:
    """A field on the host, from a function such as the `at` of a restored run."""

    at: Callable[[Floats, int], Derivatives]
    known: Callable[[Floats], Array] | None = None

    def jet(self, x: Floats, metric: Metric) -> Jet:
        value, gradient, hessian = self._with_components(x)
        if metric.full:
            return Jet(value, gradient, np.sum(metric.diffusion[:, None] * hessian, axis=(2, 3)) / 2)
        return Jet(value, gradient, np.sum(metric.diagonal()[:, None] * np.linalg.diagonal(hessian), axis=2))

    def hessian(self, x: Floats) -> Array:
        return self._with_components(x)[2]

    def covers(self, x: Floats) -> Array:
        return self.known(x) if self.known else np.ones(len(x), bool)

    def _with_components(self, x: Floats) -> list[Floats]:
        """Zero where the function is not known."""
        known = self.covers(x)
        found = self.at(x[known], 2)
        parts = []
        for part in map(np.asarray, found):
            part = part[:, None] if found.value.ndim == 1 else part
            parts.append(np.zeros((len(x), *part.shape[1:])))
            parts[-1][known] = part
        return parts


@dataclass(frozen=True)
class LogarithmOf:
    """Of the size of a field that keeps its sign, as a ground state does."""

    field: Field

    def jet(self, x: Floats, metric: Metric) -> Jet:
        jet = self.field.jet(x, metric)
        return Calculus(metric).chain(jet, np.log(np.abs(jet.value)), 1 / jet.value, -1 / jet.value**2)

    def hessian(self, x: Floats) -> Array:
        hessian = self.field.hessian(x)
        value, gradient, _ = self.field.jet(x, Metric(np, np.ones(1), hessian.shape[-1]))
        slope = gradient / value[..., None]
        return hessian / value[..., None, None] - slope[..., None] * slope[..., None, :]

    def covers(self, x: Floats) -> Array:
        return self.field.covers(x)
