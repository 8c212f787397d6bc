"""Many paths: their time grids, how long they go on, and the walkers that follow a stationary law."""

from collections.abc import Callable
from copy import copy
from functools import partial
from math import ceil
from typing import NamedTuple, Self

import numpy as np

from martdsl.numerics.trees import map_arrays, stacked
from martdsl.paths import ends
from martdsl.paths.importance import Tilt
from martdsl.paths.runner import Runner
from martdsl.paths.stepper import Paths, Stretch, starting_paths, takes_metropolis_steps
from martdsl.paths.stiffness import drift_rate
from martdsl.problem.coefficients import data_time
from martdsl.problem.domain import FAR
from martdsl.problem.problem import Problem
from martdsl.problem.trial import Trial
from martdsl.symbolic.outline import Floats, Indices

type Clock = Callable[[Floats], tuple[Floats, Floats]]  # from a count of steps to the time and its rate

STRETCH = 16  # steps between looks at the paths
KEPT_LOOKS = 16
PROBED = 96  # points at which a drift's stiffness is measured
STIFF_STEP = 0.4  # the longest step, in units of the time in which the drift changes
MOST_REFINEMENT = 8

# The trusted box reaches beyond its points by shares of their range: more in many dimensions, where some axis is
# always extreme, and more where a path that leaves is lost rather than held.
MARGIN = 0.1
LOST_MARGIN = 1.7

# Paths that are killed. Times are in the problem's unit.
FIRST_STEP = 0.004  # short, to see the start's neighbourhood
LONGEST_STEP = 0.2
GROWTH = 0.04  # of the step, from one to the next
MOST_STEPS = 224
SPENT = 0.005  # the share of the weight, or of the noise, below which what is left of the paths does not matter

# Paths that run to the time of the data. Their steps shrink there as a power, by how rough the data are.
USUAL_STRETCHES = 6
MOST_STRETCHES = 40
SCOUTING_STRETCHES = 32
ROUGH_POWER = 1.6
RIPPLED_POWER = 2.8  # smooth data that a field does not follow have ripples that die at once

# Paths that live for ever.
ERGODIC_STEP = 0.03  # of the fastest relaxation time
RELAXATIONS = 4.5  # of the slowest, that a run lasts; its discount leaves exp(-4.5), about 1%, at its end
ERGODIC_STEPS = 64, 160  # the fewest and the most
REFUSED_SHARE = 0.1  # of Metropolis steps, which their length is tuned to
STEP_CHANGE = 0.2, 3.0  # the bounds on that ratio at one look, and the power that damps it
STEP_DAMPING = 0.6
MOST_STEP_SCALE = 8.0
MOST_COVARIED = 50  # axes whose whole covariance gives the relaxation times
USUAL_WORST = 0.9  # the quantile, over the axes, of the drift's rate


class Totals(NamedTuple):
    end: Floats
    discounted: Floats  # (n, 2): the residual and the mass, integrated with the Feynman-Kac weight
    plain: Floats
    payoff: Floats  # the same estimate of u as the field's value plus the residual's sum, made without the field
    alive: Floats  # (n, 2): the weight at the end, and that times |u|
    escaped: Floats  # the same where the paths left the trusted box


class Ensemble:
    def __init__(self, problem: Problem, points: Floats, count: int, chunk: int, rng: np.random.Generator) -> None:
        """`count` paths in all, and `chunk` at a time."""
        self.problem, self.count, self.chunk, self.rng = problem, count, chunk, rng
        self.metropolis = takes_metropolis_steps(problem)
        self.walkers = rng.choice(points, count)
        self.visited: list[Floats] = []  # where the paths stood at the last looks
        self.lower = np.full(points.shape[1], -FAR)
        self.upper = np.full(points.shape[1], FAR)
        self.discount = 0.0  # an extra rate of killing, for paths that would outlive a run
        self.refinement = 1.0
        self.step_scale = 1.0  # of Metropolis steps
        self.stiffness = 0.0
        self.step = 0.0  # the longest of the last run
        self.fast = self.slow = 1 / problem.scales.time  # rates of relaxation
        self.tilt: Tilt | None = None  # of the paths from the points of the reports
        self.pulse: Callable[[], None] = lambda: None  # called between stretches
        self.stretches = 0.0  # walked so far, in units of all the paths

    def fork(self, rng: np.random.Generator) -> Self:
        """A copy that goes its own way. No array of an ensemble is ever changed in place."""
        forked = copy(self)
        forked.rng = rng
        return forked

    def refine(self) -> None:
        self.refinement = min(2 * self.refinement, MOST_REFINEMENT)

    def trust(self, points: Floats, log_spreads: Floats | None = None) -> None:
        """Keeps the paths, along unbounded axes, near the box that holds these points.

        An axis that is read by its logarithm has a positive entry in `log_spreads`, and a margin that is a factor.
        """
        domain = self.problem.domain
        axes = np.flatnonzero(~domain.finite)
        low, high = points.min(axis=0), points.max(axis=0)
        margin = MARGIN * (high - low)[axes] * (np.log(max(len(axes), 1)) + LOST_MARGIN * (not self.problem.ergodic))
        self.lower, self.upper = self.lower.copy(), self.upper.copy()
        self.lower[axes], self.upper[axes] = low[axes] - margin, high[axes] + margin
        if log_spreads is not None and len(axes := np.flatnonzero(log_spreads)):
            wall = domain.lower[axes]
            factor = np.exp(log_spreads[axes] * (1 + np.log(len(axes))))
            self.lower[axes] = wall + (low[axes] - wall) / factor
            self.upper[axes] = wall + (high[axes] - wall) * factor

    def measure_stiffness(self, trial: Trial, points: Floats) -> float:
        x, problem = self.rng.choice(points, PROBED), self.problem
        self.stiffness = drift_rate(lambda y: trial.linearise(y).drift, problem.domain, x, problem.length, self.rng)
        return self.stiffness

    def overstepped(self, trial: Trial) -> bool:
        """Whether the last run's steps were too long for the drift that it met. The next run's will be shorter."""
        return self.measure_stiffness(trial, np.concatenate(self.visited[-4:])) * self.step > 1

    def stir(self, runner: Runner, stretches: int = 1) -> None:
        """Moves the walkers on, and adapts their step."""
        for _ in range(stretches):
            self._measure_relaxation(runner.trial)
            paths = self._go(runner, self.walkers, None, partial(_even, self._ergodic_step()), lambda steps, _: True)
            self.walkers = paths.site.x
            if self.metropolis:
                change = np.clip(REFUSED_SHARE / (np.mean(paths.refused) / STRETCH + 1e-3), *STEP_CHANGE)
                self.step_scale = min(self.step_scale * float(change**STEP_DAMPING), MOST_STEP_SCALE)

    def escaping(self, trial: Trial) -> float:
        """How fast the walkers spread along unbounded axes, beyond chance: 0 if stationary, 1 as with no drift."""
        domain, scales, x = self.problem.domain, self.problem.scales, self.walkers[:1024]
        unbounded = ~domain.finite & ~np.isfinite(domain.lower) & ~np.isfinite(domain.upper)
        if not unbounded.any():
            return 0.0
        local = trial.linearise(x)
        weights = unbounded / scales.length**2
        spreading = np.mean(np.sum(local.metric.diagonal() * weights, axis=1))
        growth = 1 + np.sum((x - scales.centre) * local.drift * weights, axis=1) / spreading
        return float(np.mean(growth) - 3 * np.std(growth) / np.sqrt(len(x)))

    def _measure_relaxation(self, trial: Trial) -> None:
        """The fastest and slowest rates at which the walkers forget, were their law normal."""
        x = self.walkers[:256]
        local = trial.linearise(x)
        a = (local.metric.diagonal() + 0 * x).mean(axis=0)
        # An axis without noise forgets as fast as the drift carries the walkers across their spread.
        a = np.where(a > 0, a, np.sqrt(np.mean(local.drift**2, axis=0)) * self.walkers.std(axis=0)) + 1e-300
        scaled = (self.walkers - self.walkers.mean(axis=0)) / np.sqrt(a)
        spreads = np.linalg.eigvalsh(scaled.T @ scaled / len(scaled)) if len(a) <= MOST_COVARIED else scaled.var(axis=0)
        drifting = np.quantile(2 * np.median(local.drift**2, axis=0) / a, USUAL_WORST)
        self.fast = float(max(1 / spreads.min(), drifting))
        self.slow = float(1 / spreads.max())
        if not 0 < self.slow < 2 * self.fast < np.inf:
            raise np.linalg.LinAlgError("the walkers have no finite covariance")

    def _ergodic_step(self) -> float:
        return ERGODIC_STEP * self.step_scale / self.fast / self.refinement

    def run(
        self,
        runner: Runner,
        starts: Floats,
        partner: Indices | None = None,
        coarse: bool = False,
        aim: Floats | None = None,
    ) -> Totals:
        """`coarse` doubles the step, to measure its bias. `aim` is that of `ends.Ends`."""
        stride = 1 + coarse
        if self.problem.outline.time:
            paths = self._timed(runner, starts, partner, stride, aim)
        else:
            paths = (self._ergodic if self.problem.ergodic else self._killed)(runner, starts, partner, stride)
        alive = np.column_stack([paths.weight, paths.weight * np.abs(paths.site.value)])
        sums = paths.discounted[:, :2], paths.plain[:, :2], paths.discounted[:, 2]
        return Totals(paths.site.x, *sums, alive, paths.escaped)

    def towards_data(self, runner: Runner, starts: Floats, shares: Floats) -> Floats:
        """Where paths stand after these shares of their time. The steps are long: they only say where to look."""
        horizon = shares * self.time_left(starts)
        count = STRETCH * int(np.clip(ceil(horizon.max() * self.stiffness / STRETCH), 1, SCOUTING_STRETCHES)) - 2

        def clock(steps: Floats) -> tuple[Floats, Floats]:
            return horizon * np.minimum(steps / count, 1), 0 * steps

        aim = self._free_aim(horizon)
        return np.asarray(self._go(runner, starts, None, clock, lambda steps, _: steps > count, aim).site.x)

    def _free_aim(self, horizon: Floats) -> Floats:
        return ends.free(self.rng.standard_normal((len(horizon), self.problem.dimension)), horizon).aim

    def time_left(self, starts: Floats) -> Floats:
        assert self.problem.outline.time is not None
        return np.abs(starts[:, -1] - data_time(self.problem.outline.time)[0])

    def _timed(self, runner: Runner, starts: Floats, partner: Indices | None, stride: int, aim: Floats | None) -> Paths:
        """Runs to the time of the data, and adds the mismatch there."""
        problem, horizon = self.problem, self.time_left(starts)
        usual = np.clip(ceil(horizon.max() / problem.scales.time / (2 * STRETCH * LONGEST_STEP)), 1, USUAL_STRETCHES)
        stiff = min(ceil(horizon.max() * self.stiffness / (2 * STRETCH * STIFF_STEP)), MOST_STRETCHES)
        count = int(2 * STRETCH * max(usual, stiff) * self.refinement / stride) - 2
        self.step = float(horizon.max() / count)
        power = ROUGH_POWER
        if not problem.boundary.has_soft and problem.outline.smooth_time_data:
            power = 1.0 if problem.boundary.exact_in_time else RIPPLED_POWER

        def clock(steps: Floats) -> tuple[Floats, Floats]:
            left = np.maximum(1 - steps / count, 0)
            return horizon * (1 - left**power), horizon * power / count * left ** (power - 1) * (left > 0)

        aim = self._free_aim(horizon) if aim is None else aim
        paths = self._go(runner, starts, partner, clock, lambda steps, _: steps > count, aim)
        data = problem.module.time_data(paths.site.x)[:, 0]
        final = np.column_stack([data - paths.site.value, np.zeros(len(data)), data])
        gained = np.where(paths.weight[:, None] > 0, paths.weight[:, None] * final, 0.0)
        return paths._replace(discounted=paths.discounted + gained, weight=0 * paths.weight)

    def _ergodic(self, runner: Runner, starts: Floats, partner: Indices | None, stride: int) -> Paths:
        """The discount ends the sums; what it cuts off is slow, and is left to `estimate/ritz.py`."""
        dt = self._ergodic_step()
        wanted = np.clip(RELAXATIONS / (self.slow * dt), ERGODIC_STEPS[0], ERGODIC_STEPS[1] * self.refinement)
        count = 2 * STRETCH * ceil(wanted / (2 * STRETCH))
        self.discount = RELAXATIONS / (count * dt)
        return self._go(runner, starts, partner, partial(_even, dt * stride), lambda steps, _: steps * stride >= count)

    def _killed(self, runner: Runner, starts: Floats, partner: Indices | None, stride: int) -> Paths:
        """The steps grow from short ones to a limit."""
        unit = min(self.problem.scales.time, 1 / self.discount if self.discount else np.inf)
        unit = min(unit, STIFF_STEP / LONGEST_STEP / (self.stiffness + 1e-300))
        pace = stride / self.refinement
        ratio = FIRST_STEP / LONGEST_STEP
        self.step = LONGEST_STEP * unit * pace

        def clock(steps: Floats) -> tuple[Floats, Floats]:
            grown = ratio * np.exp(GROWTH * pace * steps)
            rate = LONGEST_STEP * unit * pace * grown / (1 - ratio + grown)
            return LONGEST_STEP * unit / GROWTH * np.log(1 - ratio + grown), rate

        def finished(steps: int, paths: Paths) -> bool:
            left = np.mean(paths.weight)
            if not self.problem.bounded:
                noise = np.std(paths.discounted[:, 0]) / np.sqrt(self.count)
                left = max(left, SPENT * np.mean(paths.weight * np.abs(paths.site.value)) / (noise + 1e-300))
            elif not self.discount and steps * pace >= MOST_STEPS / 2 and left > 1 / 2:
                return True  # they would outlive the run, which is then made again with a discount
            return not left > SPENT or steps * pace >= MOST_STEPS

        return self._go(runner, starts, partner, clock, finished)

    def _go(
        self,
        runner: Runner,
        starts: Floats,
        partner: Indices | None,
        clock: Clock,
        finished: Callable[[int, Paths], bool],
        aim: Floats | None = None,
    ) -> Paths:
        """A random phase of each path's grid makes its sums unbiased in time."""
        count, steps = len(starts), 0
        partner = np.arange(count) if partner is None else partner
        phase = self.rng.random(count)[partner]
        chunks = [np.minimum(np.arange(first, first + self.chunk), count - 1) for first in range(0, count, self.chunk)]
        runner.begin([self._starting(starts[rows], None if aim is None else aim[rows]) for rows in chunks])
        while True:
            self.pulse()
            marks = np.arange(steps - 2, steps + STRETCH - 1)[:, None] + phase
            times, rates = clock(np.maximum(marks, 0))
            dt = np.diff(times, axis=0)
            quadrature = (rates * (marks >= 0))[1:]
            stretches = [self._stretch(dt[:, rows], quadrature[:, rows], partner[rows] - rows[0]) for rows in chunks]
            whole = stacked(runner.advance([(stretch, int(self.rng.integers(2**31))) for stretch in stretches]))
            paths: Paths = map_arrays(lambda part: part[:count], whole)
            self.visited = [*self.visited[1 - KEPT_LOOKS :], paths.site.x]
            steps += STRETCH
            self.stretches += count / self.count
            if finished(steps, paths):
                return paths

    def prepare(self, runner: Runner) -> None:
        """Lets the backend compile the paths while other work goes on."""
        x = np.resize(self.walkers, (self.chunk, self.walkers.shape[1]))
        steps = np.zeros((STRETCH, self.chunk))
        paths = self._starting(x, x if self.problem.outline.time else None)
        runner.prepare(paths, self._stretch(steps, steps, np.arange(self.chunk)))

    def _starting(self, x: Floats, aim: Floats | None) -> Paths:
        return starting_paths(self.problem, x, self.metropolis)._replace(aim=aim)

    def _stretch(self, dt: Floats, quadrature: Floats, partner: Indices) -> Stretch:
        return Stretch(dt, quadrature, partner, np.float64(self.discount), self.lower, self.upper)


def _even(dt: float, steps: Floats) -> tuple[Floats, Floats]:
    return dt * steps, dt + 0 * steps
