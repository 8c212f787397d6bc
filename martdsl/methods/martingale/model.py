"""One ansatz for one problem, on the host and on the device, with the compiled loops that use it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from martdsl.backend import Array
from martdsl.codegen.program import Program
from martdsl.estimate.basis import Basis, Tested
from martdsl.methods.martingale.ansatz.network import Ansatz, Network, NetworkField
from martdsl.methods.martingale.training.optimiser import Optimiser
from martdsl.numerics.trees import stacked
from martdsl.paths.stepper import Stepper, takes_metropolis_steps
from martdsl.problem.operators import Linearised
from martdsl.problem.place import on_device
from martdsl.problem.problem import Problem
from martdsl.problem.trial import ROUNDING, Trial
from martdsl.results import Derivatives
from martdsl.symbolic.outline import Floats

WORTH_COMPILING = 2**18  # points
SINGLE_ROUNDING = 1e-6  # relative, as is `ROUNDING`
DIFFERENCED_ROUNDING = 1e-7  # where the equation reads a Hessian that is taken by differences


@dataclass(frozen=True, eq=False)
class Model:
    program: Program
    problem: Problem  # on the host
    ansatz: Ansatz
    precision: str = "float64"  # of the hidden layers
    special_cases: tuple[str, ...] = ()

    def with_ansatz(self, ansatz: Ansatz, *special_cases: str) -> "Model":
        return Model(self.program, self.problem, ansatz, self.precision, (*self.special_cases, *special_cases))

    @cached_property
    def host(self) -> Network:
        return Network(self.problem, self.ansatz)

    @cached_property
    def device(self) -> Network:
        return Network(self.problem.on(on_device(self.program)), self.ansatz, self.precision)

    @cached_property
    def optimiser(self) -> Optimiser:
        crew = self.program.crew
        return Optimiser(self.device, self.program.backend, crew.team if crew else None)

    @cached_property
    def stepper(self) -> Stepper:
        problem = self.device.problem
        return Stepper(problem, self.program.backend, self.device_trial, takes_metropolis_steps(self.problem))

    def device_trial(self, theta: Array) -> Trial:
        return Trial(self.device.problem, self.device.bind(theta), self.device.spectrum(theta))

    def trial(self, theta: Floats) -> "NetworkTrial":
        rounding = DIFFERENCED_ROUNDING if self.problem.varying_diffusion else ROUNDING
        rounding = SINGLE_ROUNDING if self.precision == "float32" else rounding
        return NetworkTrial(self.problem, self.host.bind(theta), self.host.spectrum(theta), rounding, model=self)

    def basis(self, theta: Floats) -> Basis:
        """The functions that the heads combine. With modes, those of the first."""

        def expanded(x: Floats) -> tuple[Linearised, Tested]:
            local, inputs, hidden = self.host.linearise(theta, x)
            return local, lambda functional: np.asarray(self.host.head_tangents(inputs, hidden, functional, None))

        return expanded

    def corners(self, x: Floats) -> list[Floats]:
        """The distance from each, in spreads."""
        return [self.host.points(x)(corner).value[:, 0] for corner in self.ansatz.corners]


@dataclass(frozen=True, eq=False, kw_only=True)
class NetworkTrial(Trial):
    model: Model

    @property
    def theta(self) -> Floats:
        assert isinstance(self.field, NetworkField)
        return np.asarray(self.field.theta)

    def outputs(self, x: Floats, order: int) -> Derivatives:
        if len(x) < WORTH_COMPILING:
            return super().outputs(x, order)
        backend, model = self.model.program.backend, self.model
        assert model.device  # made here, so that its arrays are not those of a trace

        @backend.compile
        def compiled(theta: Array, x: Array) -> list[Array]:
            return model.device_trial(theta).derivatives(x, order)

        theta = backend.asarray(self.theta)
        chunks = self.problem.chunks(len(x), 2 * self.problem.dimension if order > 1 else 1)
        return stacked([Derivatives(*map(backend.to_numpy, compiled(theta, backend.asarray(x[c])))) for c in chunks])
