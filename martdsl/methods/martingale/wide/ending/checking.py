"""Fresh paths from the points of the reports, and from typical points for the function's own error."""

from collections.abc import Sequence
from itertools import chain
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from martdsl.estimate import Verdict, Zero, from_terms, judge, sign_change
from martdsl.estimate.corrected import GROUPS, ErrorTerms, PointTally, Stencil, extrapolated
from martdsl.methods.martingale.wide.ansatz import WideAnsatz
from martdsl.methods.martingale.wide.ending.nonlinearity import Nonlinearity, nonlinearity
from martdsl.methods.martingale.wide.ending.sensitivity import (
    NUDGE,
    Varied,
    host_operator,
)
from martdsl.methods.martingale.wide.field import WideField
from martdsl.methods.martingale.wide.network import Layers
from martdsl.paths.coupled import FENCE
from martdsl.paths.linearised import ChartOperator
from martdsl.paths.sobol import SobolEnds
from martdsl.paths.sums import ByRun, Sums
from martdsl.symbolic.outline import Floats, Quantity

if TYPE_CHECKING:
    from martdsl.methods.martingale.wide.ending.values import ValuesTask

MOST_STEPS = 4096
PLAIN_COST = 0.15  # of a step without the network
DIFFERENCE = 0.1  # of the distance that the noise covers: the step of a derivative by differences
PROBES = 64  # points at which the function's own error is measured


class _Series(NamedTuple):
    """Paths from one stencil, at one value of the parameters in each run."""

    tally: PointTally
    weights: Any
    modules: list[Any]


class _Site(NamedTuple):
    own: _Series
    varied: dict[str, list[_Series]]  # above and below each entry of a parameter
    source: SobolEnds | None


class PointCheck:
    """With `guided`, the paths correct the network; without, they give the whole value."""

    def __init__(self, task: "ValuesTask", guided: bool) -> None:
        self.task, self.guided, self.cost = task, guided, 0.0
        self._rng, self._runner = task.context.rng, task.runners[guided]
        self._operator = (
            task.host.operator if guided else ChartOperator(task.host.operator.place, task.plan.chart, False)
        )
        self._best = -np.inf  # the data that the paths have reached, times the equation's curving
        self._sites: dict[bytes, _Site] = {}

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
        self._sites, self.cost = {}, 0.0
        return True

    def _site(self, point: Floats, reports: list[Quantity]) -> _Site:
        task, operator, size = self.task, self._operator, self._operator.dimension
        y = task.plan.chart.coordinates(point[None])
        left = float(operator.time_left(y)[0]) if operator.time else task.plan.duration
        widths = DIFFERENCE * task.plan.speed[0] * np.sqrt(left)
        if operator.absorbing:
            widths = np.minimum(widths, operator.domain.clearance(y)[0] / 2.5)
        widths = widths * operator.stretch(point[None])[0, :size]

        def series(reports: list[Quantity], operators: Sequence[ChartOperator], weights: Any) -> _Series:
            order = max(max(report.order, report.uses_control) for report in reports)
            stencil = Stencil.about(point, order, task.survey.pathwise, widths)
            values, gradients = np.zeros(stencil.points.shape[:2]), np.zeros(stencil.points.shape)
            for run, own in enumerate(operators if self.guided else ()):
                host = WideAnsatz(own, task.plan, "float64")
                jet = host.jet(dict(self._field.weights), task.plan.chart.coordinates(stencil.points[run]))
                values[run], gradients[run] = jet.value[:, 0], jet.gradient[:, 0]
            tally = PointTally(operator, stencil, (values, gradients), self._bending.curving)
            return _Series(tally, weights, [own.module for own in operators])

        program = task.context.program
        varied: dict[str, list[_Series]] = {}
        for name in dict.fromkeys(report.by for report in reports if report.by):
            varied[name] = []
            for pair in task.nudged[name]:
                operators = [host_operator(program, operator, values, y[0]) for values in pair]
                put = program.backend.asarray
                weights = (
                    Varied(
                        self._weights,
                        {key: put(value) for key, value in values.items()},
                        None if own.chart.root is None else put(own.chart.root),
                    )
                    for values, own in zip(pair, operators, strict=True)
                )
                varied[name].append(
                    series([report for report in reports if report.by == name], operators, ByRun(*weights))
                )
        return _Site(series(reports, [operator] * 2, self._weights), varied, self._ends(task.survey.hidden.shifts))

    def _ends(self, shifts: Floats) -> SobolEnds | None:
        if not self._operator.time:
            return None
        return SobolEnds(GROUPS, self.task.rotation, shifts, int(self._rng.integers(2**62)))

    def _sums(self, weights: Any, starts: Floats, ends: Floats | None, gradient: bool, seed: int) -> Sums:
        """The same seed gives the same noise, so that differences between starts are smooth."""
        rng, steps = np.random.default_rng(seed), self.task.steps[self.guided]
        if ends is None:
            return self._runner.to_exit(weights, starts, self.task.plan.duration / steps, rng)
        runner = self.task.varied_runners[self.guided] if isinstance(weights, ByRun) else self._runner
        return runner.to_data(weights, starts, ends, steps, gradient, rng)

    def extend(self) -> None:
        lanes = self._runner.lanes
        if not self.task.reports:
            self.cost += self._measure_function()
        for name, reports in self.task.reports.items():
            if name not in self._sites:
                self._sites[name] = self._site(np.frombuffer(name), reports)
            site = self._sites[name]
            more = int(np.clip(site.own.tally.count // (4 * lanes), 1, 64))
            # Paths that exit go in one large batch, since the last few of a batch keep all the lanes waiting.
            for _ in range(more if site.source else 1):
                ends, chances = (
                    site.source.draw(lanes // GROUPS) if site.source else (None, np.ones(lanes * (3 + 3 * more)))
                )
                seed = int(self._rng.integers(2**62))
                for series in (site.own, *chain(*site.varied.values())):
                    self._add(series, ends, chances, seed)

    def _add(self, series: _Series, ends: Floats | None, chances: Floats, seed: int) -> None:
        tally, chart = series.tally, self.task.plan.chart
        for index in range(tally.stencil.points.shape[1]):
            starts = np.repeat(chart.coordinates(tally.stencil.points[:, index])[:, None], len(chances), axis=1)
            sums = self._sums(series.weights, starts, ends, tally.stencil.pathwise, seed)
            tally.add(index, sums, chances)
            self.cost += sums.steps * (1 if self.guided else PLAIN_COST)
            if np.isfinite(self.task.survey.hidden.prize):
                self._best = max(self._best, np.quantile(tally.curving * self._operator.final_data(sums.ends), 0.99))

    def _by_parameter(
        self, site: _Site, report: Quantity, value: Floats, terms: ErrorTerms
    ) -> tuple[Floats, ErrorTerms]:
        """The derivative of a report that has this value. The terms that more paths leave keep their relative size."""
        entries = np.asarray(self._operator.outline.parameters[report.by], float)
        readings = np.stack(
            [series.tally.readings(report, series.modules) for series in site.varied[report.by]], axis=-1
        )
        slopes = (readings[..., ::2] - readings[..., 1::2]) / (2 * NUDGE * np.abs(entries).ravel())
        slopes = slopes.reshape(*slopes.shape[:-1], *entries.shape)
        slope, own = extrapolated(slopes[0], slopes[1] / 2, self.task.order)
        relative = {
            name: np.max(size) / (np.abs(value).max() + 1e-300) for name, size in terms.items() if name not in own
        }
        lost = 0.0 if np.isfinite(terms["sampling"]).all() else np.inf
        return slope, own | {name: size * (np.abs(slope) + 1e-300) + lost for name, size in relative.items()}

    def _measure_function(self) -> float:
        """The root mean square error over typical points, at the top of its 95% interval. Returns the cost."""
        field, lanes, operator = self._field, self._runner.lanes, self._operator
        distances = self.task.host.distance(field.typical)
        probes = self._rng.choice(field.typical[distances <= np.quantile(distances, 0.95)], PROBES)
        values = field.unknown(operator.points(probes))[0][:, 0]
        source = self._ends(self.task.survey.hidden.shifts[: 0 if self.guided else None])
        weights: list[Floats] = []
        starts, runs = np.stack([np.tile(probes, (lanes // PROBES, 1))] * 2), []
        for _ in range(1 if self.guided or not source else max(1, 8192 // lanes)):
            ends, own = source.draw(lanes // GROUPS) if source else (None, np.ones(lanes))
            order = self._rng.permutation(lanes)
            ends, weights = None if ends is None else ends[order], [*weights, own[order]]
            runs.append(self._sums(self._weights, starts, ends, False, int(self._rng.integers(2**62))))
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
        extras: list[str] = []
        for name, site in self._sites.items():
            tally = site.own.tally
            allowances: ErrorTerms = {"rounding": np.asarray(task.context.rounding * task.plan.scale * self.guided)}
            allowances["linearisation"] = np.asarray(
                self._bending.remainder(tally.variance, tally.mean_square, task.plan.duration)
            )
            # No path has met anything, or the policy has not found a reward that the data hold.
            if (not self.guided and tally.mean_square == 0) or self._best < task.survey.hidden.prize:
                allowances["unexplored"] = np.asarray(np.inf)
            found = tally.reports(task.reports[name], task.order, allowances)
            for report in task.reports[name]:
                value, terms = (
                    self._by_parameter(site, report, *found[report.name]) if report.by else found[report.name]
                )
                results[report.name] = from_terms(
                    value, terms | {"rounding": terms["rounding"] + 1e-12 * np.abs(value)}
                )
            if outline.control and not extras:
                extras.append("policy_reward" if outline.control.maximise else "policy_cost")
                value, terms = extrapolated(tally.policy_value[0], tally.policy_value[1], task.order)
                results[extras[0]] = from_terms(value, terms)
        for report in outline.reports:
            zeros[report.name] = self._zero(report)
        within = {report.name: report.tol for report in outline.reports}
        return judge(
            results,
            task.context.tol,
            within=within,
            zeros=zeros,
            solution_error=self._solution_error,
            extras=extras,
            unconditional=() if self.guided else results,
        )

    def _zero(self, report: Quantity) -> Zero | None:
        """Whether the network gives the report both signs about its point."""
        if report.point is None or report.order not in (0, 1) or report.uses_control or self._operator.logarithm:
            return None
        if report.by or (report.order == 0 and not self.task.survey.changes_sign):  # the network's noise is no evidence
            return None
        operator, x = self._operator, self._operator.points(self._field.typical[-256:])
        value, gradient = self._field.unknown(x)
        control = [None] * bool(operator.outline.control)
        return sign_change(
            getattr(operator.module, report.function)(x, value[:, 0], gradient[:, 0], None, None, None, *control)
        )
