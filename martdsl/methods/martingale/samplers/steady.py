"""Problems with one unknown function: boundary-value and Poisson problems, and principal eigenfunctions."""

from collections.abc import Callable

import numpy as np

from martdsl.estimate.approximation import Approximation
from martdsl.estimate.basis import slopes, values
from martdsl.estimate.coverage import Coverage
from martdsl.estimate.evidence import Estimator, Evidence
from martdsl.estimate.feynman_kac import FeynmanKac
from martdsl.estimate.ritz import Rule, energy_directions, ritz
from martdsl.estimate.unexplored import Unexplored
from martdsl.methods.martingale.ansatz.envelope import Tilt, Wells
from martdsl.methods.martingale.ansatz.piece import find
from martdsl.methods.martingale.ansatz.values import PowerUtility
from martdsl.methods.martingale.model import Model
from martdsl.methods.martingale.samplers import batches
from martdsl.methods.martingale.samplers.region import Region
from martdsl.methods.martingale.training.optimiser import Batch
from martdsl.methods.martingale.training.sharing import Jobs
from martdsl.methods.martingale.training.sizing import FEWEST_ROWS, path_counts
from martdsl.paths.ensemble import Ensemble
from martdsl.paths.runner import Runner
from martdsl.symbolic.outline import Floats

REMEMBERED_ROUNDS = 6  # whose points count as trained on
SETTLING_STRETCHES = 4  # of the walkers, before a check
STIRRING_ROUNDS = 4  # between moves of walkers whose law does not depend on the network
TAIL_ROUNDS = 9  # that walkers take to reach the tails, where a rare large residual would escape a check
TAIL_CAUTION = 30  # by which the target is lower until then
RESIDUAL_PER_ERROR = 10  # the residual at which an error is first expected to be within the tolerance, over it
RESIDUAL_PER_LEVEL = 25
LEAST_LEVEL = 0.1  # in the problem's units: a smaller eigenvalue is likely to be zero
STRAYING_FLOOR = 0.5  # of the tolerance: above it, training follows the paths that left

# Pseudo-time. Its steps are short where the residual is large, and in the first rounds.
FIRST_CAUTION = 0.7
RESTART_CAUTION = 3  # the factor on it, after a solution that grows at infinity
CAUTIOUS_ROUNDS = 7  # times the caution, for a problem whose paths live for ever
SMALL_RESIDUAL = 0.1
RELAXING = 0.1  # of the inverse step, each round
PIN = 1e6  # the inverse step of a row that holds a free constant
OFF_UNSTABLE = 0.3  # of the unit of u
GUESS_STEPS = np.minimum(0.1 * 1.3 ** np.arange(16), 1)  # damped Newton steps for a guess's two constants

# Points in the tails of a stationary law. A fall is that of the logarithm of its density.
TAIL_STRETCH = 1.2  # over the root of the dimension
DEEPEST_FALLS = 14, 30  # of a stretched walker, and of a point that fills the trusted box
WEIGHTED_FALL = 20, 5  # up to which a point's weight falls, and the fall over which it does so by e
TYPICAL_WEIGHT = 0.3  # of the survey's points beside the walkers
STEEP = 4  # times the usual potential: from there large terms must cancel, and a residual does less harm


class SteadySampler:
    def __init__(self, model: Model, region: Region, rng: np.random.Generator) -> None:
        self.model, self.problem, self.region, self.rng = model, model.problem, region, rng
        self.pulse: Callable[[], None] = lambda: None
        self.ensemble = Ensemble(self.problem, region.typical, *path_counts(model), rng)
        self.ensemble.pulse = lambda: self.pulse()
        self.trained = [region.surveyed, region.anchors]
        self._trust()
        self.rounds = 0
        self.caution = FIRST_CAUTION
        self.outskirts: Floats | None = None  # where paths went, if too many left the region
        wells = find(model.ansatz, Wells)
        self.wells = wells.centres if wells else None

    def _trust(self, *more: Floats) -> None:
        logs = self.model.ansatz.chart.log_axes
        self.ensemble.trust(np.concatenate([*self.trained, *more]), logs.chosen * logs.spread if logs else None)

    def _remember(self, x: Floats, *more: Floats) -> None:
        self.trained = [*self.trained[1 - REMEMBERED_ROUNDS :], x]
        self._trust(*more, self.region.anchors)

    def _runner(self, theta: Floats) -> Runner:
        return Jobs(self.model).runner(theta)

    def init(self) -> Floats:
        problem, network, x = self.problem, self.model.host, self.region.typical[:FEWEST_ROWS]
        theta = network.init(self.rng)
        if problem.form == "log" and not problem.equation.self_adjoint:
            self._take_out_drift(theta)
        if find(self.model.ansatz, PowerUtility):
            self._scale_guess(theta, x)
        if problem.form == "direct" and not problem.outline.time and not problem.equation.linear:
            self._choose_branch(theta)
        if problem.ergodic:
            local = self.model.trial(theta).linearise(x)
            network.unpack(theta).spectrum[:] = -np.median(local.residual / local.mass) * problem.scales.time
        return theta

    def _scale_guess(self, theta: Floats, x: Floats) -> None:
        """Fits the gates' constants alone. With no boundary, the whole network could fit a solution that blows up."""
        weights = batches.interior(self.model, x, np.ones(len(x))).weights
        constants = self.model.host.unpack(theta).head[-1]
        for step in GUESS_STEPS:
            local, inputs, _ = self.model.host.linearise(theta, x)
            assert inputs.gates is not None
            value, gradient, curvature = inputs.gates
            rows = local.potential[:, None] * value + (gradient @ local.drift[:, :, None])[..., 0] + curvature
            rows = np.nan_to_num(rows * weights[:, None] * self.problem.scales.unit)
            constants -= step * np.linalg.lstsq(rows, np.nan_to_num(local.residual * weights))[0]

    def _take_out_drift(self, theta: Floats) -> None:
        """Starts log(u) at minus half the logarithm of the operator's weight, so that the first paths are confined."""
        problem, network, x = self.problem, self.model.host, self.region.surveyed
        slope = -problem.weight_slope(x) / 2
        slope[:, problem.boundary.poles % problem.dimension] = 0  # a polar radius has a weight, and u no pole
        if tilt := find(self.model.ansatz, Tilt):
            slope -= network.points(x)(tilt).gradient[:, 0]
        if np.mean(np.sum((slope * problem.length) ** 2, axis=1)) < 1e-12:
            return
        local, tested = self.model.basis(theta)(x)
        directions = list(energy_directions(local, self.rng))
        rows = np.concatenate([slopes(tested, along) for along in directions])
        self._fit_heads(theta, rows, np.concatenate([np.sum(slope * along, axis=1) for along in directions]))

    def _choose_branch(self, theta: Floats) -> None:
        """Starts from the file's `guess`. Without one, steps off an unstable start along its fastest growing mode."""
        problem, x = self.problem, self.region.surveyed
        local, tested = self.model.basis(theta)(x)
        rows = values(local, tested)
        if problem.outline.has("guess"):
            self._fit_heads(theta, rows, problem.module.guess(x) - local.value)
        elif problem.bounded and not problem.outline.control and local.potential.max() > 0:
            rule = Rule(x, np.full(len(x), 1 / len(x)), None)
            modes = ritz(self.model.trial(theta), self.model.basis(theta), [rule], self.rng)
            if modes.values[0] < 0:
                mode = rows @ modes.vectors[:, 0]
                self._fit_heads(theta, rows, OFF_UNSTABLE * problem.scales.unit * mode / mode[np.argmax(np.abs(mode))])

    def _fit_heads(self, theta: Floats, rows: Floats, wanted: Floats) -> None:
        gram, ends = rows.T @ rows, self.model.host.ends
        theta[ends[1] : ends[3]] = np.linalg.solve(
            gram + 1e-6 * np.mean(np.diag(gram)) * np.eye(len(gram)), wanted @ rows
        )

    def draw(self, theta: Floats, count: int) -> tuple[Floats, Batch]:
        model, problem, region, rng = self.model, self.problem, self.region, self.rng
        count *= 2 if problem.form == "log" and not region.bounded and count <= FEWEST_ROWS else 1  # for the tails
        on_edge = count // batches.EDGE_SHARE if problem.boundary.has_soft else 0
        x = region.spread_out(count - on_edge, rng)
        weights = np.ones(len(x))
        if problem.ergodic and (problem.form == "log" or not region.bounded):
            if self.rounds > 1 and (problem.form == "log" or self.rounds % STIRRING_ROUNDS == 0):
                theta = self._stirred(theta)
            x, weights = self._with_walkers(theta, x)
        if self.outskirts is not None:
            x[-len(x) // 3 :] = rng.choice(self.outskirts, len(x[-len(x) // 3 :]))
        self.rounds += 1
        self._remember(x, self.ensemble.walkers)
        edges = [batches.boundary(model, theta, region, on_edge, rng)] if on_edge else []
        inside = batches.interior(model, x, weights)._replace(inverse_step=self._inverse_step(theta, x))
        if problem.ergodic and inside.inverse_step.any():
            # A free constant times an uneven step could mimic any residual. One row of pseudo-time alone holds it.
            row = np.argmax(model.trial(theta).log_measure(x[-len(x) // 2 :])) + len(x) // 2
            inside.weights[row] = problem.scales.time / problem.scales.unit / PIN
            inside.inverse_step[row] = PIN / problem.scales.time
        return theta, batches.joined([inside, *edges])

    def _stirred(self, theta: Floats) -> Floats:
        """If the solution grows at infinity, training begins again, more slowly."""
        ensemble = self.ensemble
        ensemble.stir(self._runner(theta))
        if ensemble.escaping(self.model.trial(theta)) <= 1:
            return theta
        theta = self.init()
        self.rounds = 0
        self.caution *= RESTART_CAUTION
        ensemble.walkers, ensemble.visited = self.rng.choice(self.region.typical, ensemble.count), []
        return theta

    def _inverse_step(self, theta: Floats, x: Floats) -> Floats:
        """Where an equation has several solutions, short steps of its flow lead to the stable one."""
        problem, scales = self.problem, self.problem.scales
        settled = problem.ergodic and self.rounds > CAUTIOUS_ROUNDS * self.caution
        if settled or problem.outline.has("guess") or (problem.form == "direct" and problem.equation.linear):
            return np.zeros(len(x))
        residual = np.nan_to_num(np.abs(self.model.trial(theta).linearise(x).residual)) * scales.time / scales.unit
        early = RELAXING ** max(self.rounds - 2, 0)
        return np.asarray(self.caution * (np.maximum(residual - SMALL_RESIDUAL, 0) + early) / scales.time)

    def _with_walkers(self, theta: Floats, x: Floats) -> tuple[Floats, Floats]:
        """Most points follow the stationary law. Some are stretched into its tails, where they count for less."""
        problem, ensemble = self.problem, self.ensemble
        kept = len(x) // 2 if problem.bounded else len(x) // 8
        walkers = np.concatenate([ensemble.walkers, *ensemble.visited[-3:]])
        x[kept:] = self.rng.choice(walkers, len(x) - kept, replace=len(x) - kept > len(walkers))
        weights = np.ones(len(x))
        if not problem.bounded:
            third = slice(-len(x) // 3, None)
            x[third], weights[third] = self._in_tails(theta, x[third])
            weights[:kept] = TYPICAL_WEIGHT
        if problem.form == "log":
            steepness = np.abs(problem.module.potential(x, np.ones(len(x)), 0 * x))
            steepness = steepness + problem.metric(x).across(problem.weight_slope(x) / 2)
            weights /= 1 + steepness / (STEEP * (np.median(steepness[kept:]) + 1 / problem.scales.time))
        return x, weights

    def _in_tails(self, theta: Floats, near: Floats) -> tuple[Floats, Floats]:
        """A third go anywhere up to the trusted box, so that a walker meets no place where the network is wild."""
        problem, ensemble, rng = self.problem, self.ensemble, self.rng
        offsets = problem.from_nearest(self.wells, near)
        stretch = rng.random(len(near)) * TAIL_STRETCH / np.sqrt(np.sum(~problem.domain.finite))
        room = np.where(offsets > 0, ensemble.upper - near, ensemble.lower - near) / offsets
        room = np.min(np.where(offsets != 0, room, np.inf), axis=1).clip(0) * np.sqrt(rng.random(len(near)))
        filling = np.arange(len(near)) % 3 == 0
        far = near + np.where(filling, room, stretch)[:, None] * offsets
        fall = np.subtract(*np.split(self.model.trial(theta).log_measure(np.concatenate([near, far])), 2))
        usable = (problem.domain.clearance(far) > 0) & (fall < np.where(filling, DEEPEST_FALLS[1], DEEPEST_FALLS[0]))
        weights = np.exp(-np.clip(fall, 0, WEIGHTED_FALL[0]) / WEIGHTED_FALL[1])
        return np.where(usable[:, None], far, near), np.where(usable, weights, 1.0)

    def first_target(self, theta: Floats, tol: float) -> float:
        problem, target = self.problem, RESIDUAL_PER_ERROR * tol
        if problem.form == "log" and not problem.outline.reports:
            allowed = tol * max(abs(self.model.host.unpack(theta).spectrum[0, 0]), LEAST_LEVEL)
            target = float(min(RESIDUAL_PER_LEVEL * allowed, allowed**0.5))
        return (
            target / TAIL_CAUTION if problem.ergodic and not problem.bounded and self.rounds < TAIL_ROUNDS else target
        )

    def answer(self, theta: Floats) -> Approximation:
        ensemble = self.ensemble
        points = np.concatenate([*self.trained, ensemble.walkers, self.region.anchors])
        coverage = Coverage.of(self.problem, points, ensemble.lower, ensemble.upper)
        return Approximation(self.model.program, self.model.trial(theta), coverage, self._typical())

    def _typical(self) -> Floats:
        return self.ensemble.walkers if self.problem.form == "log" else self.region.typical

    def prepare(self, theta: Floats) -> None:
        self.ensemble.prepare(self._runner(theta))

    def estimator(self, theta: Floats) -> Estimator:
        runner = self._runner(theta)
        if self.problem.ergodic:
            self.ensemble.stir(runner, SETTLING_STRETCHES)
        rng = self.rng.spawn(1)[0]
        ensemble = self.ensemble.fork(rng)
        paths = FeynmanKac(self.answer(theta), self.model.basis(theta), ensemble, runner, rng, self.wells)
        return Unexplored(paths, self.region.hidden, rng)

    def heed(self, evidence: Evidence, floor: float) -> None:
        if floor > STRAYING_FLOOR and evidence.outskirts is not None:
            self.outskirts = evidence.outskirts

    def refine(self) -> None:
        self.ensemble.refine()
