"""The solved unknown as a function: the network, normalised, within the region that it was trained on."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from martdsl.codegen.program import Program
from martdsl.errors import MartError
from martdsl.methods.martingale.control_network import ControlNetwork
from martdsl.methods.martingale.design import Design
from martdsl.methods.martingale.model import Model
from martdsl.methods.martingale.network import Size
from martdsl.methods.martingale.policy import simulate
from martdsl.methods.martingale.reach import Reach
from martdsl.problem.quantities import Gauge
from martdsl.problem.sampling.points import uniform
from martdsl.results import Derivatives, Outcome
from martdsl.symbolic.outline import Floats


@dataclass(frozen=True, eq=False)
class Solved:
    model: Model
    theta: Floats
    reach: Reach
    typical: Floats
    level: float = 0.0  # in the log form, what is taken from log(u) so that u is of a fair size
    gauge: Gauge = field(default_factory=Gauge)
    eigenvalue: Floats | None = None
    integrals: Floats | None = None
    policy: Floats | None = None  # the weights of `deepmartnet`'s control network

    def unknown(self, x: Floats, outputs: Derivatives) -> Derivatives:
        """From the network's outputs to u, before the gauge. An eigenfunction has decayed beyond its reach."""
        form, eigenvalue = self.model.design.form, self.model.program.outline.eigenvalue
        value, gradient, hessian = outputs
        if form == "log":
            value = np.where(self.reach.holds(self.model, x)[:, None], np.exp(value - self.level), 0.0)
            if hessian is not None and gradient is not None:
                hessian = value[..., None, None] * (hessian + gradient[..., None] * gradient[..., None, :])
            gradient = None if gradient is None else value[..., None] * gradient
        modes = slice(eigenvalue.modes) if eigenvalue and eigenvalue.modes else 0
        gradient, hessian = (None if part is None else part[:, modes] for part in (gradient, hessian))
        return Derivatives(value[:, modes], gradient, hessian)

    def at(self, points: Floats, order: int) -> Derivatives:
        self._require_known(points)
        with np.errstate(all="ignore"):
            return self.gauge.apply(self.unknown(points, self.model.outputs(self.theta, points, order)))

    def control(self, points: Floats) -> Floats:
        self._require_known(points)
        return self.controls(points)

    def controls(self, x: Floats) -> Floats:
        """Also beyond the reach of training, where a path may stray."""
        with np.errstate(all="ignore"):
            return self.best_control(x, self.model.outputs(self.theta, x, 1 + self.model.host.steers_noise))[0]

    def best_control(self, x: Floats, outputs: Derivatives) -> tuple[Floats, ...]:
        """The last argument of a report, if the problem has a control."""
        if self.policy is not None:
            return (ControlNetwork(self.model.host).control(self.policy, x),)
        host = self.model.host.place
        return (host.module.best(x, *self.unknown(x, outputs)),) if host.outline.control else ()

    def simulate(self, start: Floats, count: int, seed: int, steps: int) -> tuple[Floats, Floats, Floats, Floats]:
        time = self.model.program.outline.time
        self._require_known(np.append(start[: self.model.domain.dimension], [time.start] if time else [])[None])
        with np.errstate(all="ignore"):
            return simulate(
                self.model,
                self.controls,
                lambda x: self.model.outputs(self.theta, x, 0).value[:, 0],
                start,
                count,
                seed,
                steps,
            )

    def covers(self, points: Floats) -> NDArray[np.bool_]:
        inside = self._inside(points)
        return inside & self.reach.holds(self.model, points) if self.model.design.form == "direct" else inside

    def _inside(self, points: Floats) -> NDArray[np.bool_]:
        model = self.model
        return ~(model.domain.clearance(points) < -1e-6 * model.design.length[: model.domain.dimension].min())

    def _require_known(self, points: Floats) -> None:
        model = self.model
        outside = ~self._inside(points)
        if outside.any():
            raise MartError(f"point {np.argmax(outside) + 1} is outside the domain")
        if model.design.form == "direct" and not np.all(held := self.reach.holds(model, points)):
            raise MartError(
                f"point {np.argmin(held) + 1} is far outside the region that the paths cover",
                remedy="solve again with a `start` or a `report` there",
            )

    def typical_points(self, count: int, seed: int) -> Floats:
        outline, rng = self.model.program.outline, np.random.default_rng(seed)
        if self.model.domain.finite.all() and outline.density is None and not outline.time:
            return uniform(self.model.domain, max(count, 1024), rng, outline.factors[0].span)[:count]
        return rng.choice(self.typical, count, replace=count > len(self.typical))

    def constants(self) -> tuple[Floats | None, Floats | None]:
        return self.eigenvalue, self.integrals

    def saved(self) -> tuple[dict[str, NDArray[Any]], dict[str, Any]]:
        arrays, design = self.model.design.split()
        own = {
            "weights": self.theta,
            **{f"reach.{name}": part for name, part in self.reach._asdict().items()},
            "policy": self.policy,
            "typical": self.typical[: max(256, 2**16 // self.typical.shape[1])][:2048],
            "scale": self.gauge.scale,
            "eigenvalue": self.eigenvalue,
            "integrals": self.integrals,
        }
        arrays |= {name: np.array(value, float, ndmin=1) for name, value in own.items() if value is not None}
        numbers = {"level": self.level, "shift": self.gauge.shift}
        return arrays, {"design": design, "size": list(self.model.size), **{k: float(v) for k, v in numbers.items()}}

    @staticmethod
    def restored(program: Program, outcome: Outcome, precision: str = "float64") -> "Solved":
        arrays: Mapping[str, Any] = outcome.arrays
        notes, eigenvalue = outcome.notes, arrays.get("eigenvalue")
        several = program.outline.eigenvalue and program.outline.eigenvalue.modes
        return Solved(
            Model(program, Design.joined(arrays, notes["design"]), Size(*notes["size"]), precision),
            np.array(arrays["weights"]),
            Reach(*(arrays[f"reach.{name}"] for name in Reach._fields)),
            arrays["typical"],
            notes["level"],
            Gauge(arrays["scale"], notes["shift"]),
            eigenvalue if several or eigenvalue is None else eigenvalue.reshape(()),
            arrays.get("integrals"),
            arrays.get("policy"),
        )
