"""A trial function as an answer: normalised, and known within a region. Every estimator takes one."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from martdsl.codegen.program import Program
from martdsl.errors import MartError
from martdsl.estimate.coverage import Coverage
from martdsl.estimate.necessary import given_values
from martdsl.paths.policy import simulate
from martdsl.problem.conditions import SLACK
from martdsl.problem.problem import Problem
from martdsl.problem.quantities import Gauge
from martdsl.problem.sampling.points import uniform
from martdsl.problem.trial import Trial
from martdsl.results import Derivatives
from martdsl.symbolic.outline import Floats

LEAST_DRAWN = 1024  # uniform points: a small cut domain is found by stages, which need a population


@dataclass(frozen=True, eq=False)
class Approximation:
    program: Program
    trial: Trial
    coverage: Coverage
    typical: Floats
    level: float = 0.0  # in the log form, what is taken from log(u) so that u is of a fair size
    gauge: Gauge = field(default_factory=Gauge)
    eigenvalue: Floats | None = None
    integrals: Floats | None = None
    policy: Callable[[Floats], Floats] | None = None  # if it is not the best one for this value function

    @property
    def problem(self) -> Problem:
        return self.trial.problem

    @property
    def has_gauge(self) -> bool:
        return self.problem.form != "direct" or self.problem.free_constant

    def reaches(self, x: Floats) -> NDArray[np.bool_]:
        return np.asarray(self.coverage.holds(self.problem.domain, x) & self.trial.field.covers(x))

    def unknown(self, x: Floats, outputs: Derivatives) -> Derivatives:
        """From the field's outputs to u, before the gauge. An eigenfunction has decayed beyond its coverage."""
        value, gradient, hessian = outputs
        if self.problem.form == "log":
            value = np.where(self.reaches(x)[:, None], np.exp(value - self.level), 0.0)
            if hessian is not None and gradient is not None:
                hessian = value[..., None, None] * (hessian + gradient[..., None] * gradient[..., None, :])
            gradient = None if gradient is None else value[..., None] * gradient
        eigenvalue = self.problem.outline.eigenvalue
        modes = slice(eigenvalue.modes) if eigenvalue and eigenvalue.modes else 0
        gradient, hessian = (None if part is None else part[:, modes] for part in (gradient, hessian))
        return Derivatives(value[:, modes], gradient, hessian)

    def at(self, points: Floats, order: int) -> Derivatives:
        self._require_known(points)
        with np.errstate(all="ignore"):
            found = self.gauge.apply(self.unknown(points, self.trial.outputs(points, order)))
            if self.has_gauge:
                return found
            given = given_values(self.problem, points, found.value)
        return found._replace(value=np.where(np.isnan(given), found.value, given))

    def covers(self, points: Floats) -> NDArray[np.bool_]:
        inside = self._inside(points)
        return inside & self.reaches(points) if self.problem.form == "direct" else inside

    def control(self, points: Floats) -> Floats:
        self._require_known(points)
        return self.controls(points)

    def controls(self, x: Floats) -> Floats:
        """Also beyond the coverage, where a path may stray."""
        with np.errstate(all="ignore"):
            return self.best_control(x, self.trial.outputs(x, 1 + self.problem.steers_noise))

    def best_control(self, x: Floats, outputs: Derivatives) -> Floats:
        return np.asarray(self.policy(x) if self.policy else self.problem.module.best(x, *self.unknown(x, outputs)))

    def simulate(self, start: Floats, count: int, seed: int, steps: int) -> tuple[Floats, Floats, Floats, Floats]:
        time = self.problem.outline.time
        self._require_known(np.append(start[: self.problem.dimension], [time.start] if time else [])[None])
        with np.errstate(all="ignore"):
            return simulate(self.problem, self.controls, self.trial.values, start, count, seed, steps)

    def typical_points(self, count: int, seed: int) -> Floats:
        outline, rng = self.problem.outline, np.random.default_rng(seed)
        if self.problem.bounded and outline.density is None and not outline.time:
            return uniform(self.problem.domain, max(count, LEAST_DRAWN), rng, outline.factors[0].span)[:count]
        return rng.choice(self.typical, count, replace=count > len(self.typical))

    def constants(self) -> tuple[Floats | None, Floats | None]:
        return self.eigenvalue, self.integrals

    def _inside(self, points: Floats) -> NDArray[np.bool_]:
        return np.asarray(~(self.problem.domain.clearance(points) < -SLACK * self.problem.length.min()))

    def _require_known(self, points: Floats) -> None:
        if not np.all(inside := self._inside(points)):
            raise MartError(f"point {np.argmin(inside) + 1} is outside the domain")
        if not np.all(known := self.covers(points)):
            raise MartError(
                f"point {np.argmin(known) + 1} is far outside the region that the paths cover",
                remedy="solve again with a `start` or a `report` there",
            )
