"""Problems whose paths end, at the time of the data or on a Dirichlet face, and whose reports are at points."""

from functools import cached_property

import numpy as np

from martdsl.methods.martingale.wide.ending.checking import MOST_STEPS, PointCheck
from martdsl.methods.martingale.wide.ending.lanes import EndingLanes, Running
from martdsl.methods.martingale.wide.ending.sensitivity import (
    VariedStepper,
    nudged_values,
)
from martdsl.methods.martingale.wide.ending.survey import Survey
from martdsl.methods.martingale.wide.field import WideField
from martdsl.methods.martingale.wide.network import Layers
from martdsl.methods.martingale.wide.task import Context, PathCheck
from martdsl.paths.coupled import HeunStepper
from martdsl.paths.linearised import ChartOperator
from martdsl.paths.sums import CoupledRunner
from martdsl.symbolic.outline import Floats, Quantity

STEPS = 16  # of a path at first, unless the drift is stiff or no coefficient varies
MOST_PLAIN_PATHS = 2e5
TYPICAL = 2048


class ValuesTask:
    def __init__(self, context: Context, survey: Survey) -> None:
        self.context, self.survey, self.plan = context, survey, survey.plan
        self.ansatz, self.host = context.ansatzes(self.plan)
        backend, outline = context.program.backend, context.program.outline
        self.lanes = EndingLanes(backend, self.ansatz, context.training_lanes, survey.repelling)
        self.reports: dict[bytes, list[Quantity]] = {}
        for report in outline.reports:
            point = self.host.operator.points(survey.anchors[:1])[0] if report.point is None else report.point
            self.reports.setdefault(point.tobytes(), []).append(report)
        self.order = 2 if self.plan.chart.root is not None and not self.host.operator.absorbing else 1
        self.runners, self.varied_runners, self.steps = {}, {}, {}
        self.nudged = {report.by: nudged_values(context.program, report.by) for report in outline.reports if report.by}
        fenced = bool(outline.time and (self.plan.logarithm or context.program.facts.cole_hopf))
        for guided in (False, True):
            operator = (
                self.ansatz.operator
                if guided
                else ChartOperator(self.ansatz.operator.place, self.plan.chart, False, backend.cholesky)
            )
            stepper = HeunStepper(operator, self.ansatz if guided else None, self.plan.speed, guided and fenced)
            self.runners[guided] = CoupledRunner(backend, stepper, context.checking_lanes, context.pulse)
            varied = VariedStepper(context.program, stepper, self.plan.speed)
            self.varied_runners[guided] = CoupledRunner(backend, varied, context.checking_lanes, context.pulse)
            steps = 2 * int(
                np.ceil(max(STEPS * (1 + survey.repelling), 2 * self.plan.duration * self.plan.stiffness) / 2)
            )
            self.steps[guided] = 2 if survey.exact_steps and not guided else min(steps, MOST_STEPS)
        assert outline.equation is not None
        self._rare = rare = len(survey.hidden.shifts) > 0  # then only the plain paths are sure to go there
        # Sobol points may do far better than this count of random ones, but paths that exit cannot use them.
        affordable = outline.time or (2 * survey.variation / context.tol) ** 2 < MOST_PLAIN_PATHS
        self._plain = (
            PointCheck(self, False)
            if outline.equation.linear and (rare or (affordable and not self.plan.logarithm))
            else None
        )

    def begin(self, fresh: bool) -> tuple[dict[str, Floats], Running]:
        rng = self.context.rng
        return self.ansatz.initial(rng), self.lanes.start(self.survey.visited, self.survey.ends, rng)

    def prepare(self, weights: Layers) -> None:
        gradient = self.survey.pathwise and any(
            r.order > 0 or r.uses_control for r in self.host.operator.outline.reports
        )
        self.runners[not self._plain].prepare(None if self._plain else weights, gradient)

    def field(self, weights: Layers, lanes: Running) -> WideField:
        running = self.context.program.backend.to_numpy(lanes.y)[:TYPICAL]
        return WideField(
            self.host,
            self.context.fetched(weights),
            np.concatenate([running, self.plan.starts[: len(running) // 2], self.survey.anchors[::16]]),
        )

    def checks(self, weights: Layers, lanes: Running) -> list[PathCheck]:
        """Plain paths need no network, so what they have shown is kept from one round to the next."""
        field = self.field(weights, lanes)
        checks = [
            *([self._plain] if self._plain and self.reports else []),
            *[PointCheck(self, True)] * (not (self._rare and self.reports)),
        ]
        for check in checks:
            check.adopt(weights, field)
        return list(checks)

    @cached_property
    def rotation(self) -> Floats:
        """The directions of the noise, by how much the data at the paths' ends change along them."""
        operator, ends = self.host.operator, self.survey.ends
        slopes = np.nan_to_num(
            operator.along_noise(ends, operator.jet("time_data", ends).gradient)[:, 0], posinf=0, neginf=0
        )
        return np.asarray(np.linalg.eigh(slopes.T @ slopes)[1].T[::-1])
