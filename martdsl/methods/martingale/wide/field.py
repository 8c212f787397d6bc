"""The trained function in NumPy, within the region that its paths covered."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from martdsl.codegen.program import Program
from martdsl.errors import MartError
from martdsl.methods.martingale.wide.ansatz import WideAnsatz
from martdsl.methods.martingale.wide.plan import WidePlan
from martdsl.paths.linearised import ChartOperator
from martdsl.problem.place import on_host
from martdsl.results import Derivatives, Outcome
from martdsl.symbolic.outline import Floats

TAG = "wide"
VERSION = 1
BLOCK = 2048  # points that go through the network together
NUDGE = 1e-5  # of an axis's length: the step of the differences that give the Hessian
SLABS = 6  # of time, in each of which the covered region is an ellipsoid
MARGIN = 1.15


@dataclass(frozen=True, eq=False)
class WideField:
    ansatz: WideAnsatz  # on the host, in float64
    weights: Mapping[str, Floats]
    typical: Floats  # in the chart
    # `mixing` (outputs, modes) and `shift` normalise the function; `eigenvalue` and `integrals` go to the reports.
    numbers: Mapping[str, Floats] = field(default_factory=dict)

    @staticmethod
    def restored(program: Program, outcome: Outcome) -> "WideField":
        if outcome.notes[TAG]["version"] > VERSION:
            raise MartError("this run was made by a later martdsl", remedy="upgrade martdsl, or solve again")
        plan = WidePlan.restored(outcome.arrays, outcome.notes[TAG])

        def named(prefix: str) -> dict[str, Floats]:
            return {
                k.removeprefix(prefix): np.array(v, float) for k, v in outcome.arrays.items() if k.startswith(prefix)
            }

        ansatz = WideAnsatz(ChartOperator(on_host(program), plan.chart, plan.logarithm), plan, "float64")
        return WideField(ansatz, named("weights."), outcome.arrays["typical"], named("numbers."))

    def saved(self) -> tuple[dict[str, NDArray[Any]], dict[str, Any]]:
        arrays, notes = self.ansatz.plan.saved()
        arrays |= {f"weights.{name}": np.ascontiguousarray(part) for name, part in self.weights.items()}
        arrays |= {f"numbers.{name}": np.array(part, float, ndmin=1) for name, part in self.numbers.items()}
        return arrays | {"typical": self.typical}, {TAG: {"version": VERSION, **notes}}

    def unknown(self, x: Floats) -> tuple[Floats, Floats]:
        """The value (n, k) and the gradient, also beyond the covered region, where a path may stray."""
        operator, plan = self.ansatz.operator, self.ansatz.plan
        with np.errstate(all="ignore"):
            y = plan.chart.coordinates(x)
            jets = [self.ansatz.jet(dict(self.weights), y[k : k + BLOCK])[:2] for k in range(0, len(y), BLOCK)]
            value, gradient = (np.concatenate(parts) for parts in zip(*jets, strict=True))
            gradient = gradient / operator.stretch(x)[:, None]
            if plan.logarithm:
                ground, slope = np.exp(value[:, :1] + self.numbers.get("shift", 0.0)), gradient[:, :1].copy()
                value[:, 0], gradient[:, 0] = 1.0, 0.0
                value, gradient = ground * value, ground[..., None] * (gradient + value[..., None] * slope)
        if (mixing := self.numbers.get("mixing")) is not None:
            value, gradient = value @ mixing, mixing.T @ gradient
        return value, gradient

    def at(self, points: Floats, order: int) -> Derivatives:
        operator = self.ansatz.operator
        self._require_known(points)
        value, gradient = self.unknown(points)
        hessian = self._hessian(points) if order > 1 else None
        if operator.outline.eigenvalue:  # an eigenfunction has decayed beyond its walkers
            near = self._near(points, 2.0)
            value, gradient = np.where(near[:, None], value, 0.0), np.where(near[:, None, None], gradient, 0.0)
            hessian = None if hessian is None else np.where(near[:, None, None, None], hessian, 0.0)
        if operator.time and not self.ansatz.plan.holds_data:
            value = np.where(operator.time_left(points)[:, None] > 0, value, operator.module.time_data(points))
        modes = slice(None) if operator.outline.eigenvalue and operator.outline.eigenvalue.modes else 0
        return Derivatives(
            value[:, modes], gradient[:, modes] if order else None, None if hessian is None else hessian[:, modes]
        )

    def _hessian(self, x: Floats) -> Floats:
        operator, rows = self.ansatz.operator, []
        size = operator.dimension
        lengths = np.where(
            operator.domain.periodic, operator.domain.upper - operator.domain.lower, self.ansatz.plan.frame.length
        )
        for axis in range(size):
            step = NUDGE * lengths[axis] * operator.stretch(x) * np.eye(x.shape[1])[axis]
            change = self.unknown(x + step)[1] - self.unknown(x - step)[1]
            rows.append(change[..., :size] / (2 * step[:, axis, None, None]))
        hessian = np.stack(rows, axis=2)
        return np.asarray(hessian + hessian.swapaxes(2, 3)) / 2

    def covers(self, points: Floats) -> NDArray[np.bool_]:
        return self._inside(points) & (self._near(points, MARGIN) | bool(self.ansatz.operator.outline.eigenvalue))

    def _inside(self, x: Floats) -> NDArray[np.bool_]:
        return np.asarray(
            self.ansatz.operator.domain.clearance(x) >= -1e-6 * self.ansatz.plan.frame.length.min().clip(max=1)
        )

    def _near(self, x: Floats, margin: float) -> NDArray[np.bool_]:
        """Within an ellipsoid about the typical points of that time."""
        operator, typical = self.ansatz.operator, self.typical
        y, open_ = (
            self.ansatz.plan.chart.coordinates(x),
            np.flatnonzero(~operator.domain.finite | bool(operator.outline.eigenvalue) & ~operator.domain.periodic),
        )
        near, slabs, own = np.zeros(len(y), bool), np.zeros(len(y), int), np.zeros(len(typical), int)
        if operator.time:
            marks = np.quantile(typical[:, -1], np.arange(1, SLABS) / SLABS)
            slabs, own = np.searchsorted(marks, y[:, -1]), np.searchsorted(marks, typical[:, -1])
        for slab in np.unique(slabs):
            cloud = (typical[own == slab] if np.sum(own == slab) > 1 else typical)[:, open_]
            centre, length = cloud.mean(axis=0), cloud.std(axis=0) + 1e-300
            radius = np.linalg.norm((cloud - centre) / length, axis=1).max(initial=0)
            near[slabs == slab] = (
                np.linalg.norm((y[slabs == slab][:, open_] - centre) / length, axis=1) <= margin * radius
            )
        if operator.time:
            left = operator.time_left(y) / self.ansatz.plan.duration
            near &= (left > -1e-9) & (left < 1 + 1e-9)
        return near

    def _require_known(self, points: Floats) -> None:
        if not np.all(inside := self._inside(points)):
            raise MartError(f"point {np.argmin(inside) + 1} is outside the domain")
        if not np.all(covered := self.covers(points)):
            raise MartError(
                f"point {np.argmin(covered) + 1} is far outside the region that the paths cover",
                remedy="solve again with a `start` or a `report` there",
            )

    def controls(self, x: Floats) -> Floats:
        value, gradient = self.unknown(x)
        return np.asarray(self.ansatz.operator.module.best(x, value[:, 0], gradient[:, 0]))

    def control(self, points: Floats) -> Floats:
        self._require_known(points)
        return self.controls(points)

    def typical_points(self, count: int, seed: int) -> Floats:
        operator = self.ansatz.operator
        chosen = np.random.default_rng(seed).choice(self.typical, count, replace=count > len(self.typical))
        return np.asarray(operator.domain.moved(operator.points(chosen), 0.0))

    def constants(self) -> tuple[Floats | None, Floats | None]:
        eigenvalue, own = self.numbers.get("eigenvalue"), self.ansatz.operator.outline.eigenvalue
        several = own and own.modes
        return eigenvalue if several or eigenvalue is None else eigenvalue.reshape(()), self.numbers.get("integrals")
