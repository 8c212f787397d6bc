"""Runs of paths: their time grids, how long they go on, and the walkers that follow a stationary law."""

from collections.abc import Callable
from functools import partial
from math import ceil
from typing import NamedTuple

import numpy as np

from martdsl.methods.martingale.model import Model
from martdsl.methods.martingale.pilot import data_time
from martdsl.methods.martingale.sharing import Jobs
from martdsl.methods.martingale.sizing import lane_counts
from martdsl.methods.martingale.walk import Course, Lanes, Site
from martdsl.numerics.trees import map_arrays, stacked
from martdsl.paths import ends
from martdsl.paths.importance import Tilt
from martdsl.paths.stiffness import drift_rate
from martdsl.problem.domain import FAR
from martdsl.symbolic.outline import Floats, Indices

STRETCH = 16  # steps between looks at the paths
FIRST_STEP, LONGEST_STEP, GROWTH = 0.004, 0.2, 0.04  # in units of the design's time
MOST_STEPS, MOST_STRETCHES = 224, 40
STIFF_STEP = 0.4  # the longest step, in units of the time in which the drift changes


class Totals(NamedTuple):
    end: Floats
    discounted: Floats  # (n, 2): the residual and the mass, integrated with the Feynman-Kac weight
    plain: Floats
    payoff: Floats  # the same estimate of u as the network's value plus the residual's sum, made without the network
    alive: Floats  # (n, 2): the weight at the end, and that times |u|
    escaped: Floats  # the same where the paths left the trusted box


def _even(dt: float, steps: Floats) -> tuple[Floats, Floats]:
    return dt * steps, dt + 0 * steps


class Runs:
    def __init__(self, model: Model, points: Floats, rng: np.random.Generator) -> None:
        self.model, self.rng = model, rng
        self.lanes, self.chunk = lane_counts(model)
        self.walkers = rng.choice(points, self.lanes)
        self.visited: list[Floats] = []
        self.shift, self.refinement, self.boldness = 0.0, 1.0, 1.0
        self.lower, self.upper = np.full(points.shape[1], -FAR), np.full(points.shape[1], FAR)
        self.stiffness = self.step = 0.0
        self.tilt: Tilt | None = None  # of the paths from the points of the reports
        self.pulse: Callable[[], None] = lambda: None  # called between stretches
        self.stretches = 0.0  # walked so far, in units of all the lanes
        self.fast = self.slow = 1 / model.design.time_unit

    def trust(self, points: Floats) -> None:
        """Keeps the paths, along unbounded axes, within the box that holds these points."""
        unbounded = np.flatnonzero(~self.model.domain.finite)
        lower, upper = points[:, unbounded].min(axis=0), points[:, unbounded].max(axis=0)
        margin = 0.1 * (upper - lower) * (np.log(max(len(unbounded), 1)) + 1.7 * (not self.model.ergodic))
        self.lower[unbounded], self.upper[unbounded] = lower - margin, upper + margin
        if len(frame := self.model.design.log_frame):
            axes = np.flatnonzero(frame[0])
            wall, factor = self.model.domain.lower[axes], np.exp(frame[2, axes] * (1 + np.log(len(axes))))
            self.lower[axes] = wall + (points[:, axes].min(axis=0) - wall) / factor
            self.upper[axes] = wall + (points[:, axes].max(axis=0) - wall) * factor

    def measure_stiffness(self, theta: Floats, points: Floats) -> float:
        model, x = self.model, self.rng.choice(points, 96)
        length = model.design.length[: model.domain.dimension]
        self.stiffness = drift_rate(lambda y: model.host.local(theta, y).drift, model.domain, x, length, self.rng)
        return self.stiffness

    def overstepped(self, theta: Floats) -> bool:
        """Whether the last run's steps were too long for the drift that it met. The next run's will be shorter."""
        return self.measure_stiffness(theta, np.concatenate(self.visited[-4:])) * self.step > 1

    def stir(self, theta: Floats, stretches: int = 1) -> None:
        """Moves the walkers on, and adapts their step."""
        for _ in range(stretches):
            self._time_scales(theta)
            dt = self._ergodic_step()
            lanes = self._go(theta, self.walkers, None, partial(_even, dt), lambda steps, _: True)
            self.walkers = lanes.site.x
            if self.model.walker.adjusted:
                self.boldness *= float(np.clip(0.1 / (np.mean(lanes.refused) / STRETCH + 1e-3), 0.2, 3) ** 0.6)
                self.boldness = min(self.boldness, 8.0)

    def escaping(self, theta: Floats) -> float:
        """How fast the walkers spread along unbounded axes, beyond chance: 0 if stationary, 1 as with no drift."""
        model, x = self.model, self.walkers[:1024]
        unbounded = ~model.domain.finite & ~np.isfinite(model.domain.lower) & ~np.isfinite(model.domain.upper)
        if not unbounded.any():
            return 0.0
        local, weights = model.host.local(theta, x), unbounded / model.design.length**2
        spreading = np.mean(np.sum(local.inputs.metric.diagonal() * weights, axis=1))
        growth = 1 + np.sum((x - model.design.centre) * local.drift * weights, axis=1) / spreading
        return float(np.mean(growth) - 3 * np.std(growth) / np.sqrt(len(x)))

    def _time_scales(self, theta: Floats) -> None:
        """The fastest and slowest rates at which the walkers forget, were their law normal."""
        x = self.walkers[:256]
        local = self.model.host.local(theta, x)
        a = (local.inputs.metric.diagonal() + 0 * x).mean(axis=0) + 1e-300
        scaled = (self.walkers - self.walkers.mean(axis=0)) / np.sqrt(a)
        spreads = np.linalg.eigvalsh(scaled.T @ scaled / len(scaled)) if len(a) <= 50 else scaled.var(axis=0)
        pull = np.quantile(2 * np.median(local.drift**2, axis=0) / a, 0.9)
        self.fast, self.slow = float(max(1 / spreads.min(), pull)), float(1 / spreads.max())

    def _ergodic_step(self) -> float:
        return 0.03 * self.boldness / self.fast / self.refinement

    def run(
        self,
        theta: Floats,
        starts: Floats,
        partner: Indices | None = None,
        coarse: bool = False,
        aim: Floats | None = None,
    ) -> Totals:
        """`coarse` doubles the step, to measure its bias. `aim` is that of `ends.Ends`."""
        model, stride = self.model, 1 + coarse
        if model.program.outline.time:
            lanes = self._timed(theta, starts, partner, stride, aim)
        else:
            lanes = (self._ergodic if model.ergodic else self._killed)(theta, starts, partner, stride)
        alive = np.column_stack([lanes.weight, lanes.weight * np.abs(lanes.site.value)])
        sums = lanes.discounted[:, :2], lanes.plain[:, :2], lanes.discounted[:, 2]
        return Totals(lanes.site.x, *sums, alive, lanes.escaped)

    def towards_data(self, theta: Floats, starts: Floats, shares: Floats) -> Floats:
        """Where paths stand after these shares of their time. The steps are long: they only say where to look."""
        horizon = shares * self.time_left(starts)
        count = STRETCH * int(np.clip(ceil(horizon.max() * self.stiffness / STRETCH), 1, 32)) - 2

        aim = self._free_aim(horizon)

        def clock(s: Floats) -> tuple[Floats, Floats]:
            return horizon * np.minimum(s / count, 1), 0 * s

        return np.asarray(self._go(theta, starts, None, clock, lambda steps, _: steps > count, aim).site.x)

    def _free_aim(self, horizon: Floats) -> Floats:
        return ends.free(self.rng.standard_normal((len(horizon), self.model.domain.dimension)), horizon).aim

    def time_left(self, starts: Floats) -> Floats:
        assert self.model.program.outline.time is not None
        return np.abs(starts[:, -1] - data_time(self.model.program.outline.time)[0])

    def _timed(self, theta: Floats, starts: Floats, partner: Indices | None, stride: int, aim: Floats | None) -> Lanes:
        """Runs to the time of the data, in steps that shrink there if they are rough, and adds the mismatch."""
        design, horizon = self.model.design, self.time_left(starts)
        stretches = np.clip(ceil(horizon.max() / design.time_unit / (2 * STRETCH * LONGEST_STEP)), 1, 6)
        stretches = max(
            stretches, min(ceil(horizon.max() * self.stiffness / (2 * STRETCH * STIFF_STEP)), MOST_STRETCHES)
        )
        count = int(2 * STRETCH * stretches * self.refinement / stride) - 2
        self.step = float(horizon.max() / count)
        rippled = self.model.program.outline.smooth_time_data and not design.lift_time_data
        power = 1.6 if self.model.soft_faces else 1.0 if design.lift_time_data else 2.8 if rippled else 1.6

        def clock(s: Floats) -> tuple[Floats, Floats]:
            left = np.maximum(1 - s / count, 0)
            return horizon * (1 - left**power), horizon * power / count * left ** (power - 1) * (left > 0)

        aim = self._free_aim(horizon) if aim is None else aim
        lanes = self._go(theta, starts, partner, clock, lambda steps, _: steps > count, aim)
        data = self.model.program.host.time_data(lanes.site.x)[:, 0]
        final = np.column_stack([data - lanes.site.value, np.zeros(len(data)), data])
        gained = np.where(lanes.weight[:, None] > 0, lanes.weight[:, None] * final, 0.0)
        return lanes._replace(discounted=lanes.discounted + gained, weight=0 * lanes.weight)

    def _ergodic(self, theta: Floats, starts: Floats, partner: Indices | None, stride: int) -> Lanes:
        """The discount ends the sums; what it cuts off is slow, and is left to `galerkin.py`."""
        dt = self._ergodic_step()
        count = STRETCH * 2 * ceil(np.clip(4.5 / (self.slow * dt), 64, 160 * self.refinement) / (2 * STRETCH))
        self.shift, dt = 4.5 / (count * dt), dt * stride
        return self._go(theta, starts, partner, partial(_even, dt), lambda steps, _: steps * stride >= count)

    def _killed(self, theta: Floats, starts: Floats, partner: Indices | None, stride: int) -> Lanes:
        """The steps grow from short ones, which see the start's neighbourhood, to a limit."""
        unit = min(self.model.design.time_unit, 1 / self.shift if self.shift else np.inf)
        unit = min(unit, STIFF_STEP / LONGEST_STEP / (self.stiffness + 1e-300))
        self.step = LONGEST_STEP * unit * stride / self.refinement
        pace, ratio = stride / self.refinement, FIRST_STEP / LONGEST_STEP

        def clock(s: Floats) -> tuple[Floats, Floats]:
            grown = ratio * np.exp(GROWTH * pace * s)
            rate = LONGEST_STEP * unit * pace * grown / (1 - ratio + grown)
            return LONGEST_STEP * unit / GROWTH * np.log(1 - ratio + grown), rate

        def finished(steps: int, lanes: Lanes) -> bool:
            left = np.mean(lanes.weight)
            if not self.model.domain.finite.all():
                noise = np.std(lanes.discounted[:, 0]) / np.sqrt(self.lanes)
                left = max(left, 0.005 * np.mean(lanes.weight * np.abs(lanes.site.value)) / (noise + 1e-300))
            elif not self.shift and steps * pace >= MOST_STEPS / 2 and left > 0.5:
                return True  # they would outlive the run, which is then made again with a discount
            return not left > 0.005 or steps * pace >= MOST_STEPS

        return self._go(theta, starts, partner, clock, finished)

    def _go(
        self,
        theta: Floats,
        starts: Floats,
        partner: Indices | None,
        clock: Callable[[Floats], tuple[Floats, Floats]],
        finished: Callable[[int, Lanes], bool],
        aim: Floats | None = None,
    ) -> Lanes:
        """`clock` maps a count of steps to the time and its rate. A random phase makes the sums unbiased in time."""
        jobs, count = Jobs(self.model), len(starts)
        partner = np.arange(count) if partner is None else partner
        phase, limits, steps = self.rng.random(count)[partner], self._limits(), 0
        chunks = [np.minimum(np.arange(first, first + self.chunk), count - 1) for first in range(0, count, self.chunk)]
        fresh = (self._fresh(starts[rows])._replace(aim=None if aim is None else aim[rows]) for rows in chunks)
        jobs.begin(theta, list(fresh))
        while True:
            self.pulse()
            marks = np.arange(steps - 2, steps + STRETCH - 1)[:, None] + phase
            times, rates = clock(np.maximum(marks, 0))
            dt, dwell = np.diff(times, axis=0), (rates * (marks >= 0))[1:]
            courses = [Course(dt[:, rows], dwell[:, rows], partner[rows] - rows[0], *limits) for rows in chunks]
            whole = stacked(jobs.advance([(course, int(self.rng.integers(2**31))) for course in courses]))
            lanes: Lanes = map_arrays(lambda part: part[:count], whole)
            self.visited = [*self.visited[-15:], lanes.site.x]
            steps, self.stretches = steps + STRETCH, self.stretches + count / self.lanes
            if finished(steps, lanes):
                return lanes

    def prepare(self, theta: Floats) -> None:
        """Lets the backend compile the paths while the first rounds train."""
        x, steps = np.resize(self.walkers, (self.chunk, self.walkers.shape[1])), np.zeros((STRETCH, self.chunk))
        lanes = self._fresh(x)._replace(aim=x if self.model.program.outline.time else None)
        Jobs(self.model).prepare_paths(theta, lanes, Course(steps, steps, np.arange(self.chunk), *self._limits()))

    def _limits(self) -> tuple[np.float64, Floats, Floats]:
        return np.float64(self.shift), self.lower, self.upper

    def _fresh(self, x: Floats) -> Lanes:
        zero, sums = np.zeros(len(x)), np.zeros((len(x), 3))
        own_slope = np.zeros_like(x) if self.model.walker.uses_own_slope else zero
        site = Site(x, zero, sums, zero, np.zeros_like(x), self.model.host.metric(x).diffusion, own_slope)
        return Lanes(site, zero + 1, sums, sums, zero, sums[:, :2])
