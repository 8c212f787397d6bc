"""A trial function: a field, together with the equation that it is meant to solve."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from martdsl.backend import Array
from martdsl.numerics.jets import Jet
from martdsl.numerics.trees import stacked
from martdsl.problem.field import Field
from martdsl.problem.operators import Linearised, Operator, State, operator_of
from martdsl.problem.problem import Problem
from martdsl.results import Derivatives
from martdsl.symbolic.outline import Floats

ROUNDING = 1e-11  # relative: what float64 leaves of a second derivative that is a sum of many terms


@dataclass(frozen=True, eq=False)
class Trial:
    problem: Problem
    field: Field  # in the problem's form, so log(u) for a ground state
    spectrum: Array  # (K, K); see `operator_of`
    rounding: float = ROUNDING

    @cached_property
    def operator(self) -> Operator:
        return operator_of(self.problem, self.spectrum)

    def jet(self, x: Array) -> Jet:
        return self.field.jet(x, self.problem.metric(x))

    def linearise(self, x: Array, mode: Array | None = None) -> Linearised:
        return self.operator.linearise(self.field, x, mode)

    def lower_order(self, x: Array, value: Array, gradient: Array) -> Array:
        """Of another function that has this one's Hessian."""
        state = State(self.field, x, value, gradient, self.problem.metric(x), value[:, None])
        return self.operator.lower_order(self.operator.settled(state))

    def derivatives(self, x: Array, order: int) -> list[Array]:
        value, gradient, _ = self.jet(x)
        return [value, gradient, self.field.hessian(x)] if order > 1 else [value, gradient][: max(order, 0) + 1]

    def outputs(self, x: Floats, order: int) -> Derivatives:
        """The same on the host, for any number of points. Each has an axis for the components."""
        cost = 2 * self.problem.dimension if order > 1 else 1
        return stacked([Derivatives(*self.derivatives(x[rows], order)) for rows in self.problem.chunks(len(x), cost)])

    def values(self, x: Floats) -> Floats:
        """Of the first component."""
        return self.outputs(x, 0).value[:, 0]

    def log_measure(self, x: Floats) -> Floats:
        """Of the measure under which the linearised operator is symmetric, up to a constant."""
        measure = self.problem.log_weight(x)
        return np.asarray(measure + 2 * self.values(x) if self.problem.form == "log" else measure)
