"""Stationary densities, learnt by their logarithm on the paths of their own process."""

import numpy as np

from martdsl.estimate import Verdict, from_terms, judge
from martdsl.methods.martingale.wide.field import WideField
from martdsl.methods.martingale.wide.framing import PATHS, SIZE, STARTS, find_chart, frame_of, stiffness_of
from martdsl.methods.martingale.wide.network import Layers
from martdsl.methods.martingale.wide.plan import NOTHING, Declined, WidePlan
from martdsl.methods.martingale.wide.stationary.integration import Integration, degrees_of, unit_square
from martdsl.methods.martingale.wide.stationary.walkers import EndlessLanes, Walking
from martdsl.methods.martingale.wide.task import Context, PathCheck
from martdsl.paths.coupled import HeunStepper
from martdsl.paths.linearised import ChartOperator
from martdsl.paths.sums import CoupledRunner
from martdsl.problem.place import on_host
from martdsl.symbolic.outline import Floats

SURVEY_STEPS = 200  # of each of the survey's stretches
MOST_STRETCHES = 12
FORGOTTEN = 1 / np.e  # the correlation that is left after the slowest time scale
STRIDE = 0.4  # of the fastest time scale: the check's first fine step
SCALE = 0.5  # of the network, for each root of the dimension
MOST_HALVINGS = 5


def plan_density(context: Context) -> WidePlan:
    """Runs the process from a wide start until it has forgotten that. A slow one is declined: no bar would hold."""
    place, rng, size = on_host(context.program), context.rng, context.program.outline.dimension
    chart = find_chart(place, rng.standard_normal((4, size)), rng)
    operator = ChartOperator(place, chart, True)
    if chart.root is None or operator.domain.has_faces:
        raise Declined
    noise = np.sqrt(np.sum(chart.root**2, axis=0))
    speed = np.stack([np.where(noise > 0, noise, noise.max()), 0 * noise])
    stepper, periodic = HeunStepper(operator, None, speed), operator.domain.periodic

    def drift(y: Floats) -> Floats:
        return -operator.linearise(y, None).drift

    y = 3 * rng.standard_normal((PATHS, size))
    y[:, periodic] = rng.uniform(
        operator.domain.lower[periodic], operator.domain.upper[periodic], (PATHS, periodic.sum())
    )
    turn = np.where(periodic, 2 * np.pi / (operator.domain.upper - operator.domain.lower), 0)
    for stretch in range(MOST_STRETCHES):
        stiffness = max(stiffness_of(drift, y[:64], speed[0], rng), np.max((turn * noise) ** 2))
        dt, track = np.full(PATHS, 0.3 / stiffness), [y]
        for _ in range(SURVEY_STEPS):
            track.append(
                y := y + stepper.capped(drift(y), dt) + operator.shock(y, rng.standard_normal(y.shape)) * np.sqrt(dt[0])
            )
        seen = np.concatenate(
            [np.where(periodic, np.cos(turn * np.array(track)), track), np.sin(turn * np.array(track))[..., periodic]],
            axis=2,
        )
        if not np.isfinite(seen).all():
            break
        steady = np.abs(np.log(seen[0].std(axis=0) / seen[-1].std(axis=0))).max() < 0.25
        if stretch and steady and (lag := _memory(seen)):
            starts = rng.choice(np.concatenate(track[::10]), STARTS)
            degrees_of(operator, starts[:16])
            frame = frame_of(operator, starts, False)
            _require_conserved(operator, starts[:16], frame.length)
            modes = np.zeros((size, (~periodic).sum()))
            if not periodic.all():  # the envelope is the square root of a Gaussian, so this one is narrower
                modes[~periodic] = (
                    np.sqrt(2) * np.linalg.inv(np.linalg.cholesky(np.atleast_2d(np.cov(starts[:, ~periodic].T)))).T
                )
            network = SIZE._replace(degrees=1, width=2 * SIZE.width)
            return WidePlan(
                chart,
                frame,
                network,
                True,
                0.0,
                SCALE * size**0.5,
                speed,
                float(lag * dt[0]),
                float(stiffness),
                starts,
                False,
                NOTHING,
                modes,
            )
    raise Declined


def _memory(seen: Floats) -> int:
    """The steps after which no linear function remembers its start, or 0 if the track (steps, n, k) is too short."""
    flat = seen.reshape(-1, seen.shape[2])
    white = (seen - flat.mean(axis=0)) @ np.linalg.inv(np.linalg.cholesky(np.cov(flat.T))).T
    for lag in np.unique(np.geomspace(2, 0.75 * len(seen), 16).astype(int)):
        early, late = (part[::4].reshape(-1, seen.shape[2]) for part in (white[:-lag], white[lag:]))
        if np.linalg.norm(early.T @ late / len(early), 2) < FORGOTTEN:
            return int(lag)
    return 0


def _require_conserved(operator: ChartOperator, y: Floats, length: Floats) -> None:
    """The equation must be Fokker and Planck's: its potential is its drift's divergence."""
    steps = 1e-5 * np.diag(np.minimum(length, 1.0 + np.abs(y).max()))
    changes = [
        (operator.linearise(y + step, None).drift - operator.linearise(y - step, None).drift)[:, k] / (2 * step[k])
        for k, step in enumerate(steps)
    ]
    if not np.allclose(
        sum(changes), operator.linearise(y, None).residual, atol=1e-5 * np.abs(changes).sum(axis=0).max() + 1e-12
    ):
        raise Declined


class DensityTask:
    def __init__(self, context: Context, plan: WidePlan) -> None:
        self.context, self.plan, backend = context, plan, context.program.backend
        self.ansatz, self.host = context.ansatzes(plan)
        self.lanes = EndlessLanes(backend, self.ansatz, context.training_lanes)
        stepper = HeunStepper(self.ansatz.operator, self.ansatz, plan.speed, True)
        self.runner = CoupledRunner(backend, stepper, context.checking_lanes // 2, context.pulse)
        self.value, self.halvings = backend.compile(self.ansatz.value), 0

    def begin(self, fresh: bool) -> tuple[dict[str, Floats], Walking]:
        return self.ansatz.initial(self.context.rng), self.lanes.start(fresh)

    def prepare(self, weights: Layers) -> None:
        self.runner.prepare(weights, False)

    def field(self, weights: Layers, lanes: Walking) -> WideField:
        field = WideField(self.host, self.context.fetched(weights), self.plan.starts[:2048])
        return WideField(self.host, field.weights, field.typical, {"shift": np.asarray(unit_square(field))})

    def checks(self, weights: Layers, lanes: Walking) -> list[PathCheck]:
        return [DensityCheck(self, weights, self.field(weights, lanes))]


class DensityCheck:
    def __init__(self, task: DensityTask, weights: Layers, field: WideField) -> None:
        self.task, self._weights, self._field = task, weights, field
        self._begin()

    def _begin(self) -> None:
        task, self.cost = self.task, 0.0
        dt = STRIDE / task.plan.stiffness / 2**task.halvings
        timing = dt, int(np.ceil(task.plan.duration / (2 * dt)))
        self._integration = Integration(task.runner, task.value, self._weights, self._field, timing, task.context.rng)

    def refine(self) -> bool:
        if self.task.halvings == MOST_HALVINGS:
            return False
        self.task.halvings += 1
        self._begin()
        return True

    def extend(self) -> None:
        for _ in range(max(1, self._integration.batches // 3)):
            self._integration.extend(0.0, None)
        self.cost = self._integration.cost

    def verdict(self) -> Verdict:
        integration, reports = self._integration, self.task.host.operator.outline.reports
        found, numbers = integration.results(None)
        self._field = WideField(self._field.ansatz, self._field.weights, self._field.typical, numbers)
        results = {name: from_terms(value, terms) for name, (value, terms) in found.items()}
        within, zeros = {report.name: report.tol for report in reports}, integration.zeros(numbers["shift"])
        return judge(
            results, self.task.context.tol, within=within, zeros=zeros, solution_error=integration.solution_error
        )

    def field(self) -> WideField:
        return self._field
