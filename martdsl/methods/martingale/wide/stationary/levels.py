"""Eigenvalues: the ground state by its logarithm, and the excited states as the slow modes of its diffusion."""

from typing import Any

import numpy as np

from martdsl.estimate import Verdict, from_terms, judge
from martdsl.estimate.corrected import grouped_noise
from martdsl.estimate.projected import Correlations, Snapshot
from martdsl.methods.martingale.wide.ansatz import WideAnsatz
from martdsl.methods.martingale.wide.field import WideField
from martdsl.methods.martingale.wide.framing import SIZE, STARTS, find_chart, frame_of, stiffness_of
from martdsl.methods.martingale.wide.network import Layers
from martdsl.methods.martingale.wide.plan import NOTHING, Declined, WidePlan
from martdsl.methods.martingale.wide.stationary.integration import Integration, degrees_of, unit_square
from martdsl.methods.martingale.wide.stationary.walkers import EndlessLanes, Walking
from martdsl.methods.martingale.wide.stationary.well import GaussianWell, carried_levels, excitations, find_well
from martdsl.methods.martingale.wide.task import Context, PathCheck
from martdsl.paths.coupled import HeunStepper
from martdsl.paths.linearised import ChartOperator
from martdsl.paths.sums import CoupledRunner
from martdsl.problem.place import on_host
from martdsl.symbolic.outline import Floats

STRIDE = 0.3  # of the fastest time scale: the check's first fine step
SCALE = 0.2  # of the network, for each root of the dimension
MOST_HALVINGS = 5
SETTLING = 2.5  # of the slowest time scale: how long the walkers run before they count
LONGEST_LAG = 1.5  # of that time
MOST_RECORDS = 32  # in the longest lag
GAP_TRUST = 0.7  # the slowest linear mode's rate bounds the gap from above; this share of it is taken as the gap
ADDITIVE = 0.85  # a level that the span lacks is taken to lie above this share of the sum of its modes' energies
OBSERVING_COST = 0.3  # of a step, for each state


def plan_levels(context: Context) -> tuple[WidePlan, GaussianWell]:
    place, rng = on_host(context.program), context.rng
    outline = place.outline
    assert outline.eigenvalue is not None
    levels, size = outline.eigenvalue.modes or 1, outline.dimension
    chart = find_chart(place, rng.standard_normal((4, size)), rng)
    operator = ChartOperator(place, chart, True)
    periodic, well = operator.domain.periodic, find_well(operator, levels, rng)
    starts = well.sample(operator, STARTS, rng)
    if np.ptp(place.module.mass(starts)) > 0 or (levels > 1 and periodic.any()):
        raise Declined
    degrees_of(operator, starts[:16])
    assert chart.root is not None
    frame, noise = frame_of(operator, starts, False), np.sqrt(np.sum(chart.root**2, axis=0))
    rates = list(well.rates)
    if periodic.any():
        turn = 2 * np.pi / (operator.domain.upper - operator.domain.lower)[periodic]
        rates += [*(noise[periodic] * turn) ** 2 / 2, _periodic_rate(operator, starts[:32], rng)]
    quanta = carried_levels(well.rates, levels) if levels > 1 else NOTHING
    network = SIZE._replace(degrees=1, outputs=1 + len(quanta), width=SIZE.width + 2 * len(quanta))
    speed, modes = np.stack([noise, 0 * noise]), np.linalg.pinv(well.spread)
    plan = WidePlan(
        chart,
        frame,
        network,
        True,
        0.0,
        SCALE * size**0.5 * (1 + 2 * periodic.any()),
        speed,
        1 / float(min(rates)),
        float(max(rates)),
        starts,
        False,
        NOTHING,
        modes,
        quanta,
    )
    return plan, well


def _periodic_rate(operator: ChartOperator, y: Floats, rng: np.random.Generator) -> float:
    """The highest frequency of small swings, from the potential's curvature along the noise."""
    assert operator.chart.root is not None
    root = operator.chart.root
    steps = 1e-4 * root / np.linalg.norm(root)

    def force(y: Floats) -> Floats:
        moved = (y[:, None] + np.concatenate([steps, -steps])).reshape(-1, y.shape[1])
        up, down = np.split(
            operator.module.potential(moved, np.ones(len(moved)), 0 * moved).reshape(len(y), -1), 2, axis=1
        )
        return np.asarray((up - down) @ root * np.linalg.norm(root) / 2e-4)

    return float(np.sqrt(stiffness_of(force, y, np.sqrt(np.sum(root**2, axis=0)) / np.linalg.norm(root), rng)))


class LevelsTask:
    def __init__(self, context: Context, plan: WidePlan, well: GaussianWell) -> None:
        self.context, self.plan, self.well = context, plan, well
        self.ansatz, self.host = context.ansatzes(plan)
        backend, eigenvalue = context.program.backend, context.program.outline.eigenvalue
        assert eigenvalue is not None
        self.eigenvalue, self.count = eigenvalue, eigenvalue.modes or 1
        self.unit = eigenvalue.sign / float(
            context.program.host.mass(plan.starts[:1])[0]
        )  # of an energy, as an eigenvalue
        self.lanes = EndlessLanes(backend, self.ansatz, context.training_lanes)
        ground = WideAnsatz(
            self.ansatz.operator, plan._replace(size=plan.size._replace(outputs=1), quanta=NOTHING), context.precision
        )
        self.runner = CoupledRunner(
            backend, HeunStepper(ground.operator, ground, plan.speed), context.checking_lanes // 2, context.pulse
        )
        self.observe, self.value, self.halvings = backend.compile(self._observe), backend.compile(ground.value), 0

    def _observe(self, weights: Layers, y: Any) -> tuple[Any, Any]:
        xp, jet = self.ansatz.xp, self.ansatz.jet(weights, y)
        local = self.ansatz.operator.linearise(y, jet)
        images = jet.curvature[:, 1:] / 2 + xp.sum(jet.gradient[:, 1:] * local.drift[:, None], axis=2)
        states = xp.concat([xp.ones_like(y[:, :1]), jet.value[:, 1:]], axis=1)
        return states, -local.residual[:, None] * states - xp.concat([xp.zeros_like(y[:, :1]), images], axis=1)

    def begin(self, fresh: bool) -> tuple[dict[str, Floats], Walking]:
        return self.ansatz.initial(self.context.rng), self.lanes.start(fresh)

    def ground(self, weights: Layers) -> Layers:
        """The weights of the first output alone, which steers the paths."""
        first = {"last": np.s_[:, :1], "bank": np.s_[:1], "square": np.s_[:, :1], "linear": np.s_[:, :1]}
        return {name: part[first[name]] if name in first and self.count > 1 else part for name, part in weights.items()}

    def prepare(self, weights: Layers) -> None:
        self.runner.prepare(self.ground(weights), False)

    def field(self, weights: Layers, lanes: Walking) -> WideField:
        walkers = np.array(self.context.program.backend.to_numpy(lanes.y)[:2048])
        field = WideField(self.host, self.context.fetched(weights), walkers)
        numbers = {"mixing": np.eye(self.plan.size.outputs, self.count), "shift": np.asarray(unit_square(field))}
        return WideField(self.host, field.weights, walkers, numbers)

    def checks(self, weights: Layers, lanes: Walking) -> list[PathCheck]:
        return [LevelsCheck(self, weights, self.field(weights, lanes))]


class LevelsCheck:
    def __init__(self, task: LevelsTask, weights: Layers, field: WideField) -> None:
        self.task, self._weights, self._field, self._rng = task, weights, field, task.context.rng
        self._ground = task.ground(weights)
        self._gap = GAP_TRUST * slowest_rate(task.host.operator, field.typical)
        self._begin()

    def _begin(self) -> None:
        task, self.cost = self.task, 0.0
        self._dt = STRIDE / task.plan.stiffness / 2**task.halvings
        pairs = LONGEST_LAG / self._gap / (2 * self._dt) / (1 if task.count == 1 else 2)
        self._between = max(int(np.ceil(pairs / MOST_RECORDS)), 1 if task.count == 1 else 2 ** (task.halvings + 1))
        lags = np.unique(np.ceil(np.linspace(0, 1, 6) ** 2 * pairs / self._between))
        self._correlations = Correlations(lags, 2 * self._dt * self._between, task.plan.size.outputs)
        self._integration: Integration | None = None
        self._numbers: dict[str, Floats] = {}
        outline = task.host.operator.outline
        if outline.normalization or any(report.order >= 0 or report.uses_integrals for report in outline.reports):
            timing = self._dt, int(np.ceil(GAP_TRUST / self._gap / (2 * self._dt)))
            self._integration = Integration(task.runner, task.value, self._ground, self._field, timing, self._rng)
        starts = self._rng.choice(self._field.typical, task.runner.lanes)
        self._walks = task.runner.begin(self._ground, starts)
        self._walk(int(np.ceil(SETTLING * GAP_TRUST / self._gap / (2 * self._dt))))

    def _walk(self, pairs: int) -> None:
        self._walks = self.task.runner.onward(self._ground, self._walks, self._dt, pairs, self._rng)

    def refine(self) -> bool:
        if self.task.halvings == MOST_HALVINGS:
            return False
        self.task.halvings += 1
        self._begin()
        return True

    def extend(self) -> None:
        task, correlations, fetch = self.task, self._correlations, self.task.context.program.backend.to_numpy
        lanes, longest, before = task.runner.lanes, int(correlations.lags[-1]), correlations.count
        while correlations.count < before + lanes * np.clip(before // (3 * lanes), max(longest, 8), 256):
            self._walk(self._between)
            if task.count > 1:
                seen = [[fetch(part) for part in task.observe(self._weights, walk.y)] for walk in self._walks]
            else:
                seen = [[np.ones((lanes, 1)), -fetch(walk.local.residual)[:, None]] for walk in self._walks]
            states, energies = (np.stack(parts) for parts in zip(*seen, strict=True))
            correlations.add(Snapshot(np.stack([fetch(walk.total) for walk in self._walks]), states, energies))
            self.cost += lanes * (
                3 * self._between + 2 * (task.count > 1) * (1 + OBSERVING_COST * task.plan.size.outputs)
            )
        if integration := self._integration:
            energy, spent = float(correlations.ritz().levels[0]), integration.cost
            for _ in range(max(1, integration.batches // 3)):
                integration.extend(-energy, np.asarray(task.unit * energy))
            self.cost += integration.cost - spent

    def _ceiling(self, levels: Floats) -> float:
        """Below this the span holds every level, if energies add about as those of oscillators do."""
        task, quanta = self.task, self.task.plan.quanta
        if task.count == 1:
            return float(levels[0] + self._gap)
        single, rates = quanta.sum(axis=1) == 1, task.well.rates.copy()
        rates[quanta[single].argmax(axis=1)] = self._correlations.own_energies()[single]
        if not np.all(rates > 0):
            return float(-np.inf)
        held = {tuple(row) for row in quanta}
        left_out = next(
            e for row, e in zip(*excitations(rates, len(quanta) + 1), strict=True) if tuple(row) not in held
        )
        return float(max(min(levels[-1], levels[0] + left_out), levels[0] + ADDITIVE * left_out))

    def _misses_a_well(self, energy: float) -> bool:
        """A well that the trial state has not learnt shows as a local energy far below the level."""
        host, others = self.task.host, self.task.well.others
        if not len(others):
            return False
        local = -host.operator.linearise(others, host.jet(dict(self._field.weights), others)).residual
        return not local.min() > energy - self.task.plan.stiffness / 2

    def verdict(self) -> Verdict:
        task, outline = self.task, self.task.host.operator.outline
        try:
            ritz = self._correlations.ritz()
            levels, left_out, terms, own_errors = self._correlations.levels(
                task.count, self._ceiling(ritz.levels), len(task.well.others) > 0
            )
        except np.linalg.LinAlgError:  # the walkers have run away
            return judge(
                {task.eigenvalue.name: from_terms(np.nan, {"time step": np.inf})},
                task.context.tol,
                solution_error=np.inf,
            )
        terms["rounding"] = task.context.rounding * (np.abs(levels) + task.plan.stiffness)
        terms["unexplored"] = np.where(self._misses_a_well(levels[0]), np.inf, 0 * levels)
        chosen = slice(None) if task.eigenvalue.modes else 0
        values, errors = task.unit * levels, {name: abs(task.unit) * size for name, size in terms.items()}
        results = {
            task.eigenvalue.name: from_terms(values[chosen], {name: size[chosen] for name, size in errors.items()})
        }
        self._numbers = {"eigenvalue": values, "mixing": ritz.vectors[:, : task.count]}
        zeros = {}
        if self._integration:
            found, numbers = self._integration.results(values[0])
            results |= {
                name: from_terms(value, own | {"unexplored": terms["unexplored"][0]})
                for name, (value, own) in found.items()
            }
            self._numbers, zeros = numbers | {"eigenvalue": values}, self._integration.zeros(numbers["shift"])
        for report in (report for report in outline.reports if report.order < 0 and not report.uses_integrals):

            def read(eigenvalues: Floats, function: str = report.function) -> Floats:
                x = self._field.typical[:1]
                return np.asarray(
                    getattr(task.host.operator.module, function)(x, None, None, None, eigenvalues[chosen], None)[0]
                )

            own = {"sampling": grouped_noise(np.array([read(task.unit * row) for row in left_out]))}
            for name, size in errors.items():
                own.setdefault(name, sum(np.abs(read(values + nudge) - read(values)) for nudge in np.diag(size)))
            results[report.name] = from_terms(read(values), own)
        within = {report.name: report.tol for report in outline.reports}
        return judge(
            results,
            task.context.tol,
            within=within,
            zeros=zeros,
            solution_error=float(np.nan_to_num(own_errors.max(), nan=np.inf, posinf=np.inf)),
        )

    def field(self) -> WideField:
        field = self._field
        return WideField(field.ansatz, field.weights, field.typical, {**field.numbers, **self._numbers})


def slowest_rate(operator: ChartOperator, y: Floats) -> float:
    """The least Rayleigh quotient of the walkers' diffusion over linear functions, and first harmonics."""
    periodic, size = operator.domain.periodic, operator.dimension
    turn = np.where(periodic, 2 * np.pi / (operator.domain.upper - operator.domain.lower), 1)
    values = np.column_stack([np.where(periodic, np.cos(turn * y), y), np.sin(turn * y)[:, periodic]])
    slopes = np.column_stack([np.where(periodic, -turn * np.sin(turn * y), 1), (turn * np.cos(turn * y))[:, periodic]])
    axes, roots = np.append(np.arange(size), np.flatnonzero(periodic)), operator.root(y)
    diffusion = np.mean(roots.swapaxes(1, 2) @ roots, axis=0)[np.ix_(axes, axes)]
    return float(
        1
        / np.linalg.eigvals(
            np.linalg.solve(diffusion * (slopes.T @ slopes) / (2 * len(y)), np.cov(values.T))
        ).real.max()
    )
