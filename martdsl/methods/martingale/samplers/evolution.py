"""Parabolic problems, and control over a finite horizon: time is one more input, and paths run towards the data."""

import numpy as np

from martdsl.methods.martingale.ansatz.piece import find
from martdsl.methods.martingale.ansatz.time import BlurredKinks
from martdsl.methods.martingale.model import Model
from martdsl.methods.martingale.samplers import batches
from martdsl.methods.martingale.samplers.pilot import broadened, origins
from martdsl.methods.martingale.samplers.region import Region, report_points
from martdsl.methods.martingale.samplers.steady import SteadySampler
from martdsl.methods.martingale.training.optimiser import Batch
from martdsl.paths.reflection import euler_move
from martdsl.problem.coefficients import data_time
from martdsl.symbolic.outline import Floats

DATA_SHARE = 5  # one row in this many holds the data, if they are not built in
DATA_WEIGHT = 2.0
LARGE_DATA = 3, 0.8  # a multiple of this quantile of the data's size, beyond which the residual may grow with them
CALM_AFTER = 0.15  # of the horizon: just after rough data, the residual is large for too short a time to matter
RESIDUAL_PER_ERROR = 15
LEAST_SIZE = 0.3  # of u, in its unit, that the first target reckons with

# Paths that the solution steers.
EAGER_ROUNDS = 4  # in which they are drawn anew each time
FOLLOWING_ROUNDS = 3  # between later draws
STIFF = 30  # the horizon over the time in which the drift draws paths together
PILOT_SHARES = 4, 64  # one point in so many is the pilot's; stiff paths keep far from those
STIFF_ROUNDS = 5
STRETCHES = -0.3, 1.0  # of a point's offset from the mean path, over the root of the dimension
STRETCHED_FALL = 10  # of the square of that offset, over which its weight falls by e
LEAST_WEIGHT = 0.05

# Points in the blur round a kink.
BLUR_DECADES = -4, -0.7  # of their time from the data
BLUR_BREADTH = 1.5
FARTHEST_MOVE = 3  # spreads
NEWTON_STEPS = 4


class EvolutionSampler(SteadySampler):
    def __init__(self, model: Model, region: Region, rng: np.random.Generator) -> None:
        super().__init__(model, region, rng)
        assert self.problem.outline.time is not None
        self.near, self.far = data_time(self.problem.outline.time)
        self.steered = not region.bounded and not self.problem.equation.linear and self._drift_follows_gradient()
        self.ensemble.tilt = region.pilot.tilt if region.pilot else None
        self.pool = region.typical
        self.stiff = False

    def _drift_follows_gradient(self) -> bool:
        scales, x, drift = self.problem.scales, self.region.typical[:64], self.problem.module.drift
        u = np.full(len(x), scales.offset + scales.unit)
        return not np.array_equal(drift(x, u, 0 * x), drift(x, 2 * u, scales.unit / scales.length + 0 * x))

    def draw(self, theta: Floats, count: int) -> tuple[Floats, Batch]:
        model, problem, region, rng = self.model, self.problem, self.region, self.rng
        if self.steered and self.rounds > 1 and (self.rounds < EAGER_ROUNDS or self.rounds % FOLLOWING_ROUNDS == 0):
            self._follow(theta)
        self.rounds += 1
        on_edge = count // batches.EDGE_SHARE if problem.boundary.has_soft else 0
        on_data = 0 if problem.boundary.exact_in_time else count // DATA_SHARE
        x, weights = self._inside(count - on_edge - on_data)
        if kinks := find(model.ansatz, BlurredKinks):
            late = rng.choice(self.pool, 4 * on_data)
            late = late[np.argsort(np.abs(late[:, -1] - self.near))[: on_data // 2]]
            x[-len(late) :], weights[-len(late) :] = self._in_blur(kinks, late)
        self._remember(x, self.pool[: len(region.surveyed)])
        if not region.bounded:
            heights = np.abs(problem.module.time_data(x)[:, 0] - problem.scales.offset)
            large = LARGE_DATA[0] * np.quantile(heights, LARGE_DATA[1]) + problem.scales.unit
            weights = weights / np.hypot(1, heights / large)
        inside = batches.interior(model, x, weights * self._calm(x))
        parts = [inside._replace(inverse_step=self._inverse_step(theta, x))]
        if on_edge:
            edge = batches.boundary(model, theta, region, on_edge, rng)
            edge.x[:, -1] = self._times(on_edge) if region.bounded else edge.x[:, -1]
            parts.append(edge._replace(weights=edge.weights * self._calm(edge.x)))
        if on_data:
            x, weights = self._at_data(theta, on_data)
            weights *= DATA_WEIGHT / (problem.scales.unit * np.sqrt(on_data))
            parts.append(batches.pins(model, x, problem.module.time_data(x)[:, 0], weights))
        return theta, batches.joined(parts)

    def _in_blur(self, kinks: BlurredKinks, x: Floats) -> tuple[Floats, Floats]:
        """Moves late points into the blur round a kink, at times ever nearer to the data; with their weights."""
        rng, length, rows, points = self.rng, self.problem.length, np.arange(len(x)), self.model.host.points
        elapsed = 10 ** rng.uniform(*BLUR_DECADES, len(x))
        kink = rng.integers(points(x[:1])(kinks.levels).value.shape[1], size=len(x))
        moved = np.column_stack([x[:, :-1], self.near + (self.far - self.near) * elapsed])
        target = BLUR_BREADTH * rng.standard_normal(len(x)) * (elapsed + kinks.onset) ** kinks.power
        for _ in range(NEWTON_STEPS):
            level, slope, _ = points(moved)(kinks.levels)
            moved[:, :-1] += batches.towards_level(level[rows, kink] - target, slope[rows, kink, :-1], length)
        usable = np.linalg.norm((moved - x)[:, :-1] / length, axis=1) < FARTHEST_MOVE
        usable &= self.problem.domain.clearance(moved) > 0
        return np.where(usable[:, None], moved, x), np.where(usable, np.minimum(3 * elapsed**0.5, 1), 1.0)

    def _at_data(self, theta: Floats, count: int) -> tuple[Floats, Floats]:
        """The latest points of the paths, carried over the time that is left."""
        domain = self.problem.domain
        x, weights = self._inside(count if self.region.bounded else 8 * count)
        left = np.abs(x[:, -1] - self.near)
        rows = np.argsort(left)[:count]
        x, weights = x[rows], weights[rows]
        if not self.region.bounded:
            local = self.model.trial(theta).linearise(x)
            noise = self.rng.standard_normal((count, domain.dimension))
            end = domain.moved(x, euler_move(local.metric, local.drift[:, :-1], left[rows], noise, np.linalg.cholesky))
            x = np.where(domain.clearance(end)[:, None] > 0, end, x)
        x[:, -1] = self.near
        return x, weights

    def _calm(self, x: Floats) -> Floats:
        if self.problem.boundary.exact_in_time and not self.problem.boundary.has_soft:
            return np.ones(len(x))
        elapsed = np.abs((x[:, -1] - self.near) / (self.far - self.near))
        return np.asarray(np.minimum(elapsed / CALM_AFTER + 1e-3, 1) ** 0.5)

    def _times(self, count: int) -> Floats:
        return np.asarray(self.near + (self.far - self.near) * self.rng.random(count) ** self.rng.choice([1, 2], count))

    def _inside(self, count: int) -> tuple[Floats, Floats]:
        region, rng = self.region, self.rng
        weights = np.ones(count)
        if region.bounded:
            x = region.spread_out(count, rng)
            x[:, -1] = self._times(count)
            return x, weights
        x = rng.choice(self.pool, count)
        unsteered = count // PILOT_SHARES[self.stiff and self.rounds > STIFF_ROUNDS]
        x[:unsteered] = rng.choice(region.typical, unsteered)
        x = rng.permutation(x)
        third = count // 3
        x[:third, :-1], weights[:third] = self._stretched(x, third)
        x[third : third + count // 8] = self._early(x[third : third + count // 8])
        return x, weights

    def _stretched(self, x: Floats, count: int) -> tuple[Floats, Floats]:
        """The first points, drawn in or out from the mean path. A half-line is stretched in its logarithm."""
        domain, unbounded = self.problem.domain, ~self.problem.domain.finite
        wall = np.where(np.isfinite(domain.lower) & unbounded, domain.lower, np.nan)
        space = np.where(np.isnan(wall), x[:, :-1], np.log(x[:, :-1] - wall))
        powers = np.vander((x[:, -1] - self.far) / (self.near - self.far), 3)
        offsets = (space - powers @ np.linalg.lstsq(powers, space)[0])[:count] * unbounded
        stretch = self.rng.uniform(*STRETCHES, (count, 1)) / np.sqrt(unbounded.sum())
        moved = space[:count] + stretch * offsets
        moved = np.where(np.isnan(wall), moved, wall + np.exp(moved))
        squares = np.sum((offsets / offsets.std(axis=0).clip(1e-300)) ** 2, axis=1)
        weights = np.exp(-squares * ((1 + stretch[:, 0]) ** 2 - 1) / STRETCHED_FALL)
        return np.where(domain.clearance(moved)[:, None] > 0, moved, x[:count, :-1]), np.clip(weights, LEAST_WEIGHT, 1)

    def _early(self, x: Floats) -> Floats:
        """Paths from one point have no breadth at first, where reports want the derivatives."""
        starts = self._origins(len(x))
        share = self.rng.random((len(x), 1)) / 2
        early = starts + np.column_stack([share * (x - starts)[:, :-1], share**4 * (x - starts)[:, -1:]])
        return np.where(self.problem.domain.clearance(early)[:, None] > 0, early, x)

    def _origins(self, count: int) -> Floats:
        program, domain, pilot = self.model.program, self.problem.domain, self.region.pilot
        starts = origins(program, domain, report_points(program), count, self.rng)
        return broadened(domain, starts, pilot.breadth if pilot else None, self.rng)

    def _follow(self, theta: Floats) -> None:
        """Takes the pool from the paths of the current solution, or policy."""
        ensemble, runner = self.ensemble, self._runner(theta)
        starts = self._origins(ensemble.count)
        stiffness = ensemble.measure_stiffness(runner.trial, np.concatenate([self.pool[:512], starts[:128]]))
        self.stiff |= stiffness * abs(self.far - self.near) > STIFF
        shares = self.rng.random(ensemble.count)
        if self.stiff:  # the solution leaves the data in a thin layer
            shares[::2] = 1 - shares[::2] ** 3
        ends = ensemble.towards_data(runner, starts, shares)
        self.pool = np.concatenate([ends, self.pool[: 2 * len(ends)]]) if self.pool is not self.region.typical else ends

    def first_target(self, theta: Floats, tol: float) -> float:
        size = np.sqrt(np.mean(self.model.trial(theta).values(self.pool[:256]) ** 2)) / self.problem.scales.unit
        return float(RESIDUAL_PER_ERROR * tol * max(size, LEAST_SIZE))

    def _typical(self) -> Floats:
        return self.pool
