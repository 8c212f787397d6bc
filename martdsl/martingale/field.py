"""The solved unknown as a function: the network, normalised, within the region that it was trained on."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from martdsl.codegen.program import Program
from martdsl.errors import MartError
from martdsl.martingale.design import Design
from martdsl.martingale.model import Model
from martdsl.martingale.network import Size
from martdsl.process.quantities import Gauge
from martdsl.process.sampling import uniform
from martdsl.results import Derivatives, Outcome
from martdsl.symbolic.outline import Floats


@dataclass(frozen=True, eq=False)
class Reach:
    """The part of an unbounded domain that training covered: a box, less its far corners."""

    lower: Floats
    upper: Floats
    radius: float

    @staticmethod
    def of(model: Model, points: Floats, lower: Floats, upper: Floats) -> "Reach":
        return Reach(lower.copy(), upper.copy(), 1.15 * float(_radius(model, points).max()) + 0.1)

    def holds(self, model: Model, x: Floats) -> NDArray[np.bool_]:
        return np.asarray(np.all((self.lower <= x) & (x <= self.upper), axis=1) & (_radius(model, x) <= self.radius))


def _radius(model: Model, x: Floats) -> Floats:
    columns = np.flatnonzero(~model.domain.finite)
    return np.asarray(np.linalg.norm((x - model.design.centre)[:, columns] / model.design.length[columns], axis=1))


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
        model = self.model
        outside = model.domain.clearance(points) < -1e-6 * model.design.length[: model.domain.dimension].min()
        if outside.any():
            raise MartError(f"point {np.argmax(outside) + 1} is outside the domain")
        if model.design.form == "direct" and not np.all(held := self.reach.holds(model, points)):
            raise MartError(
                f"point {np.argmin(held) + 1} is far outside the region that the paths cover",
                remedy="solve again with a `start` or a `report` there",
            )
        with np.errstate(all="ignore"):
            return self.gauge.apply(self.unknown(points, model.outputs(self.theta, points, order)))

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
            "reach.lower": self.reach.lower,
            "reach.upper": self.reach.upper,
            "typical": self.typical[: max(256, 2**16 // self.typical.shape[1])][:2048],
            "scale": self.gauge.scale,
            "eigenvalue": self.eigenvalue,
            "integrals": self.integrals,
        }
        arrays |= {name: np.array(value, float, ndmin=1) for name, value in own.items() if value is not None}
        numbers = {"radius": self.reach.radius, "level": self.level, "shift": self.gauge.shift}
        return arrays, {"design": design, "size": list(self.model.size), **{k: float(v) for k, v in numbers.items()}}

    @staticmethod
    def restored(program: Program, outcome: Outcome, precision: str = "float64") -> "Solved":
        arrays: Mapping[str, Any] = outcome.arrays
        notes, eigenvalue = outcome.notes, arrays.get("eigenvalue")
        several = program.outline.eigenvalue and program.outline.eigenvalue.modes
        return Solved(
            Model(program, Design.joined(arrays, notes["design"]), Size(*notes["size"]), precision),
            np.array(arrays["weights"]),
            Reach(arrays["reach.lower"], arrays["reach.upper"], notes["radius"]),
            arrays["typical"],
            notes["level"],
            Gauge(arrays["scale"], notes["shift"]),
            eigenvalue if several or eigenvalue is None else eigenvalue.reshape(()),
            arrays.get("integrals"),
        )
