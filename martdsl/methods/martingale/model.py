"""One network of one size, on the host and on the device, with the compiled loops that use it."""

from collections.abc import Callable, Iterator
from functools import cached_property, partial
from typing import Any

import numpy as np

from martdsl.codegen.program import Program
from martdsl.methods.martingale.design import Design
from martdsl.methods.martingale.increments import Increments, log_weight
from martdsl.methods.martingale.network import Network, Size
from martdsl.methods.martingale.optimiser import Optimiser
from martdsl.methods.martingale.walk import Walker
from martdsl.numerics.trees import stacked
from martdsl.problem.conditions import UNREACHED
from martdsl.problem.place import on_device, on_host
from martdsl.results import Derivatives
from martdsl.symbolic.outline import Floats

WORTH_COMPILING = 2**18  # points


class Model:
    def __init__(self, program: Program, design: Design, size: Size, precision: str = "float64") -> None:
        self.program, self.design, self.size, self.precision = program, design, size, precision
        self.host = Increments(Network(on_host(program), design, size))
        self.domain = self.host.network.reader.domain
        differenced = self.host.equation.quasilinear or self.host.steers_noise  # the Hessian, that is
        self.rounding = 1e-6 if precision == "float32" else 1e-7 if differenced else 1e-11  # relative
        self.ergodic = design.form == "log" or design.free_constant
        self.soft_faces = bool(np.any((design.face_line != UNREACHED) & ~design.built_in))

    @cached_property
    def device(self) -> Increments:
        return Increments(Network(on_device(self.program), self.design, self.size, self.precision))

    @cached_property
    def optimiser(self) -> Optimiser:
        crew = self.program.crew
        return Optimiser(self.device, self.program.backend, crew.team if crew else None)

    @cached_property
    def walker(self) -> Walker:
        equation, diagonal = self.host.equation, self.host.metric(self.design.centre[None]).diagonal()
        invertible = (equation.diffusion != "full" or equation.constant_diffusion) and bool(np.all(diagonal > 0))
        adjusted = (
            self.ergodic and invertible and not self.soft_faces and equation.linear and not len(self.design.poles)
        )
        return Walker(self.device, self.program.backend, self.ergodic, adjusted)

    def spectrum(self, theta: Floats) -> Floats:
        return np.asarray(self.host.network.unpack(theta).spectrum / self.design.time_unit)

    def log_measure(self, theta: Floats, x: Floats) -> Floats:
        """Of the measure under which the linearised operator is symmetric, up to a constant."""
        measure = log_weight(self.host.place, x, self.design.centre, self.design.offset)
        return np.asarray(measure + 2 * self.outputs(theta, x, 0).value[:, 0] if self.design.form == "log" else measure)

    def from_wells(self, x: Floats) -> Floats:
        """Each point's offset, along the unbounded axes, from the nearest well."""
        centres = self.design.well_centres if len(self.design.well_centres) else self.design.centre[None]
        offsets = (x[:, None] - centres) * ~self.domain.finite
        return np.asarray(
            offsets[np.arange(len(x)), np.argmin(np.sum((offsets / self.design.length) ** 2, axis=2), axis=1)]
        )

    def origin(self) -> Floats:
        """From which the unbounded axes are stretched: the centre, or a half-line's wall."""
        lower, upper = self.domain.lower, self.domain.upper
        wall = np.where(np.isfinite(lower), lower, upper)
        return np.where(np.isfinite(lower) ^ np.isfinite(upper), wall, self.design.centre)

    def chunks(self, count: int, cost: int = 1) -> Iterator[slice]:
        """Batches that stay in the cache."""
        rows = max(8, min(2048, 2**17 // self.domain.dimension) // cost)
        return (slice(start, start + rows) for start in range(0, max(count, 1), rows))

    def outputs(self, theta: Floats, x: Floats, order: int) -> Derivatives:
        """What the network gives, with an axis for the modes: u, or log(u) in the log form."""
        function = (
            self._on_device(theta, order)
            if len(x) >= WORTH_COMPILING
            else partial(_jets, self.host, theta, order=order)
        )
        cost = 2 * self.domain.dimension if order > 1 else 1
        return stacked([Derivatives(*function(x[rows])) for rows in self.chunks(len(x), cost)])

    def _on_device(self, theta: Floats, order: int) -> Callable[[Floats], list[Any]]:
        backend, increments = self.program.backend, self.device
        compiled, weights = backend.compile(partial(_jets, increments, order=order)), backend.asarray(theta)
        return lambda x: [backend.to_numpy(part) for part in compiled(weights, backend.asarray(x))]


def _jets(increments: Increments, theta: Any, x: Any, order: int) -> list[Any]:
    parts = list(increments.jet(theta, x)[: min(max(order, 0), 1) + 1])
    return [*parts, increments.hessian(theta, x)] if order > 1 else parts
