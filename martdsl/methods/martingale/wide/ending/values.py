"""Problems whose paths end, at the time of the data or on a Dirichlet face, and whose reports are at points."""

from functools import cached_property
from typing import Any

import numpy as np

from martdsl.estimate import Verdict, Zero, from_terms, judge, sign_change
from martdsl.estimate.corrected import GROUPS, ErrorTerms, PointTally, Stencil, extrapolated
from martdsl.methods.martingale.wide.ending.lanes import EndingLanes, Running
from martdsl.methods.martingale.wide.ending.nonlinearity import Nonlinearity, nonlinearity
from martdsl.methods.martingale.wide.ending.survey import Survey
from martdsl.methods.martingale.wide.field import WideField
from martdsl.methods.martingale.wide.network import Layers
from martdsl.methods.martingale.wide.task import Context, PathCheck
from martdsl.paths.coupled import FENCE, HeunStepper
from martdsl.paths.linearised import ChartOperator
from martdsl.paths.sobol import SobolEnds
from martdsl.paths.sums import CoupledRunner, Sums
from martdsl.symbolic.outline import Floats, Quantity

STEPS = 16  # of a path at first, unless the drift is stiff or no coefficient varies
MOST_STEPS = 4096
PLAIN_COST = 0.15  # of a step without the network
MOST_PLAIN_PATHS = 2e5
DIFFERENCE = 0.1  # of the distance that the noise covers: the step of a derivative by differences
PROBES = 64  # points at which the function's own error is measured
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
        self.runners, self.steps = {}, {}
        fenced = bool(outline.time and (self.plan.logarithm or context.program.facts.cole_hopf))
        for guided in (False, True):
            operator = (
                self.ansatz.operator
                if guided
                else ChartOperator(self.ansatz.operator.place, self.plan.chart, False, backend.cholesky)
            )
            stepper = HeunStepper(operator, self.ansatz if guided else None, self.plan.speed, guided and fenced)
            self.runners[guided] = CoupledRunner(backend, stepper, context.checking_lanes, context.pulse)
            steps = 2 * int(np.ceil(max(STEPS, 2 * self.plan.duration * self.plan.stiffness) / 2))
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
        return self.ansatz.initial(rng), self.lanes.start(self.survey.visited, self.survey.ends, fresh, rng)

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


class PointCheck:
    """With `guided`, the paths correct the network; without, they give the whole value."""

    def __init__(self, task: ValuesTask, guided: bool) -> None:
        self.task, self.guided, self.cost = task, guided, 0.0
        self._rng, self._runner = task.context.rng, task.runners[guided]
        self._operator = (
            task.host.operator if guided else ChartOperator(task.host.operator.place, task.plan.chart, False)
        )
        self._best = -np.inf  # the data that the paths have reached, times the equation's curving
        self._tallies: dict[bytes, tuple[PointTally, SobolEnds | None]] = {}

    def adopt(self, weights: Layers, field: WideField) -> None:
        self._weights, self._field = weights if self.guided else None, field
        self._solution_error: float | None = None
        self._bending = Nonlinearity(0.0, 0.0, 0.0, 0.0)
        if self.guided:
            self._bending = nonlinearity(self.task.host, field.weights, field.typical[:256], self._rng)

    def field(self) -> WideField:
        return self._field

    def refine(self) -> bool:
        if self.task.steps[self.guided] >= MOST_STEPS:
            return False
        self.task.steps[self.guided] *= 2
        self._tallies, self.cost = {}, 0.0
        return True

    def _tally(self, point: Floats, reports: list[Quantity]) -> tuple[PointTally, SobolEnds | None]:
        operator, plan, size = self._operator, self.task.plan, self._operator.dimension
        y = plan.chart.coordinates(point[None])
        left = float(operator.time_left(y)[0]) if operator.time else plan.duration
        widths = DIFFERENCE * plan.speed[0] * np.sqrt(left)
        if operator.absorbing:
            widths = np.minimum(widths, operator.domain.clearance(y)[0] / 2.5)
        widths = np.append(widths * operator.stretch(point[None])[0, :size], [])
        order = max(max(report.order, report.uses_control) for report in reports)
        stencil = Stencil.about(point, order, self.task.survey.pathwise, widths)
        starts = plan.chart.coordinates(stencil.points.reshape(-1, len(point)))
        trial: Any = np.zeros(len(starts)), np.zeros(starts.shape)
        if self.guided:
            trial = [part[:, 0] for part in self.task.host.jet(dict(self._field.weights), starts)[:2]]
        trial = trial[0].reshape(2, -1), trial[1].reshape(stencil.points.shape)
        return PointTally(operator, stencil, trial, self._bending.curving), self._ends(self.task.survey.hidden.shifts)

    def _ends(self, shifts: Floats) -> SobolEnds | None:
        if not self._operator.time:
            return None
        return SobolEnds(GROUPS, self.task.rotation, shifts, int(self._rng.integers(2**62)))

    def _sums(self, starts: Floats, ends: Floats | None, gradient: bool, seed: int) -> Sums:
        """The same seed gives the same noise, so that differences between starts are smooth."""
        rng, steps = np.random.default_rng(seed), self.task.steps[self.guided]
        if ends is None:
            return self._runner.to_exit(self._weights, starts, self.task.plan.duration / steps, rng)
        return self._runner.to_data(self._weights, starts, ends, steps, gradient, rng)

    def extend(self) -> None:
        lanes, chart = self._runner.lanes, self.task.plan.chart
        if not self.task.reports:
            self.cost += self._measure_function()
        for name, reports in self.task.reports.items():
            if name not in self._tallies:
                self._tallies[name] = self._tally(np.frombuffer(name), reports)
            tally, source = self._tallies[name]
            more = int(np.clip(tally.count // (4 * lanes), 1, 64))
            # Paths that exit go in one large batch, since the last few of a batch keep all the lanes waiting.
            for _ in range(more if source else 1):
                count = lanes * (1 if source else 4 + 2 * more)
                ends, weights = source.draw(lanes // GROUPS) if source else (None, np.ones(count))
                seed = int(self._rng.integers(2**62))
                for index in range(tally.stencil.points.shape[1]):
                    starts = np.repeat(chart.coordinates(tally.stencil.points[:, index])[:, None], count, axis=1)
                    sums = self._sums(starts, ends, tally.stencil.pathwise, seed)
                    tally.add(index, sums, weights)
                    if np.isfinite(self.task.survey.hidden.prize):
                        self._best = max(
                            self._best, np.quantile(tally.curving * self._operator.final_data(sums.ends), 0.99)
                        )
                    self.cost += sums.steps * (1 if self.guided else PLAIN_COST)

    def _measure_function(self) -> float:
        """The root mean square error over typical points, at the top of its 95% interval. Returns the cost."""
        field, lanes, operator = self._field, self._runner.lanes, self._operator
        distances = self.task.host.distance(field.typical)
        probes = self._rng.choice(field.typical[distances <= np.quantile(distances, 0.95)], PROBES)
        values = field.unknown(operator.points(probes))[0][:, 0]
        source, weights = self._ends(self.task.survey.hidden.shifts[: 0 if self.guided else None]), []
        starts, runs = np.stack([np.tile(probes, (lanes // PROBES, 1))] * 2), []
        for _ in range(max(1, 2048 // lanes) if self.guided else max(1, 8192 // lanes)):
            ends, own = source.draw(lanes // GROUPS) if source else (None, np.ones(lanes))
            order = self._rng.permutation(lanes)
            ends, weights = None if ends is None else ends[order], [*weights, own[order]]
            runs.append(self._sums(starts, ends, False, int(self._rng.integers(2**62))))
        errors = np.concatenate([run.totals[0].reshape(-1, PROBES) for run in runs])
        errors = errors * np.reshape(weights, errors.shape) - (0 if self.guided else values)
        if curving := self._bending.curving:
            usual = np.median(errors, axis=0)
            reach = np.concatenate([run.reach[0].reshape(-1, PROBES) for run in runs])
            tilts = np.where(reach < FENCE, np.exp(curving * (errors - usual)), 0.0) + 1e-300
            errors = usual + np.log(tilts.mean(axis=0)) / curving + (tilts / tilts.mean(axis=0) - 1) / curving
        squares = errors.mean(axis=0) ** 2 - errors.var(axis=0, ddof=1) / len(errors)
        size = 1.0 if operator.logarithm else np.mean((values + errors.mean(axis=0)) ** 2)
        square = max(squares.mean(), 0) + 2 * squares.std() / np.sqrt(PROBES)
        self._solution_error = float(np.nan_to_num(np.sqrt(square / size), nan=np.inf, posinf=np.inf))
        return sum(run.steps for run in runs) * (1 if self.guided else PLAIN_COST)

    def verdict(self) -> Verdict:
        task, results, outline = self.task, {}, self._operator.outline
        if self._solution_error is None:
            self._measure_function()
        zeros: dict[str, Zero | None] = {}
        extras = []
        for name, (tally, _) in self._tallies.items():
            allowances: ErrorTerms = {"rounding": np.asarray(task.context.rounding * task.plan.scale * self.guided)}
            allowances["linearisation"] = np.asarray(
                self._bending.remainder(tally.variance, tally.mean_square, task.plan.duration)
            )
            # No path has met anything, or the policy has not found a reward that the data hold.
            if (not self.guided and tally.mean_square == 0) or self._best < task.survey.hidden.prize:
                allowances["unexplored"] = np.asarray(np.inf)
            for report, (value, terms) in tally.reports(task.reports[name], task.order, allowances).items():
                results[report] = from_terms(value, terms | {"rounding": terms["rounding"] + 1e-12 * np.abs(value)})
            if outline.control and not extras:
                extras.append("policy_reward" if outline.control.maximise else "policy_cost")
                value, terms = extrapolated(*tally.policy_value, task.order)
                results[extras[0]] = from_terms(value, terms)
        for report in outline.reports:
            zeros[report.name] = self._zero(report)
        within = {report.name: report.tol for report in outline.reports}
        return judge(
            results, task.context.tol, within=within, zeros=zeros, solution_error=self._solution_error, extras=extras
        )

    def _zero(self, report: Quantity) -> Zero | None:
        """Whether the network gives the report both signs about its point."""
        if report.point is None or report.order not in (0, 1) or report.uses_control or self._operator.logarithm:
            return None
        operator, x = self._operator, self._operator.points(self._field.typical[-256:])
        value, gradient = self._field.unknown(x)
        control = [None] * bool(operator.outline.control)
        return sign_change(
            getattr(operator.module, report.function)(x, value[:, 0], gradient[:, 0], None, None, None, *control)
        )
