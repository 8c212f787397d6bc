"""Runs of paths: their time grids, how long they go on, and the walkers that follow a stationary law."""

from collections.abc import Callable
from functools import partial
from math import ceil
from typing import NamedTuple

import numpy as np

from martdsl.martingale.model import Model
from martdsl.martingale.pilot import data_time
from martdsl.martingale.walk import Course, Lanes, Site
from martdsl.process.domain import FAR
from martdsl.process.place import map_arrays, stacked
from martdsl.symbolic.outline import Floats, Indices

STRETCH = 16  # steps between looks at the paths
FIRST_STEP, LONGEST_STEP, GROWTH = 0.004, 0.2, 0.04  # in units of the design's time
MOST_STEPS, MOST_STRETCHES = 224, 40
STIFF_STEP = 0.4  # the longest step, in units of the time in which the drift changes


class Totals(NamedTuple):
    end: Floats
    discounted: Floats  # (n, 2): the residual and the mass, integrated with the Feynman-Kac weight
    plain: Floats
    left: Floats  # the weight that was still alive at the end
    unseen: Floats  # weight times |u| where the paths left the trained region or were cut short


def _even(dt: float, steps: Floats) -> tuple[Floats, Floats]:
    return dt * steps, dt + 0 * steps


class Runs:
    def __init__(self, model: Model, points: Floats, rng: np.random.Generator) -> None:
        self.model, self.rng = model, rng
        self.lanes = 1536 * (16 if model.program.backend.device == "cuda" else 1)
        self.walkers = rng.choice(points, self.lanes)
        self.visited: list[Floats] = []
        self.shift, self.refinement, self.boldness = 0.0, 1.0, 1.0
        self.lower, self.upper = np.full(points.shape[1], -FAR), np.full(points.shape[1], FAR)
        self.stiffness = self.step = 0.0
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
        """The rate at which the drift draws neighbouring paths together or apart. Euler's steps must be shorter."""
        model, size = self.model, self.model.domain.dimension
        x = self.rng.choice(points, 256)
        step = 1e-3 * model.design.length[:size] * self.rng.standard_normal((len(x), size))
        here, there = (model.host.local(theta, y).drift[:, :size] for y in (x, model.domain.moved(x, step)))
        rates = np.linalg.norm((there - here) / model.design.length[:size], axis=1) / np.linalg.norm(
            step / model.design.length[:size], axis=1
        )
        self.stiffness = float(np.quantile(np.nan_to_num(rates), 0.9))
        return self.stiffness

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
        self, theta: Floats, starts: Floats, partner: Indices | None = None, coarse: bool = False, block: int = 1
    ) -> Totals:
        """`coarse` doubles the step, to measure its bias. Blocks of so many lanes are independent of each other."""
        parts, time = [], self.model.program.outline.time
        walk = partial(self._timed, block=block) if time else self._ergodic if self.model.ergodic else self._killed
        for first in range(0, len(starts), self.lanes):
            rows = np.minimum(np.arange(first, first + self.lanes), len(starts) - 1)
            partners = None if partner is None else partner[rows] - first
            lanes = walk(theta, starts[rows], partners, 1 + coarse)
            unseen = lanes.escaped + (0 if self.model.domain.finite.all() else lanes.weight * np.abs(lanes.site.value))
            totals = Totals(
                lanes.site.x, lanes.discounted, lanes.plain, lanes.weight, unseen * (not self.model.ergodic)
            )
            parts.append(Totals(*(part[: len(starts) - first] for part in totals)))
        return stacked(parts)

    def towards_data(self, theta: Floats, starts: Floats, shares: Floats) -> Floats:
        """Where paths stand after these shares of their time. The steps are long: they only say where to look."""
        horizon = shares * self._time_left(starts)
        count = STRETCH * int(np.clip(ceil(horizon.max() * self.stiffness / STRETCH), 1, 32)) - 2

        def clock(s: Floats) -> tuple[Floats, Floats]:
            return horizon * np.minimum(s / count, 1), 0 * s

        return np.asarray(
            self._go(theta, starts, None, clock, lambda steps, _: steps > count, self._aim(horizon)).site.x
        )

    def _aim(self, horizon: Floats, partner: Indices | None = None, block: int = 1) -> Floats:
        """Where each Brownian motion ends. A Latin hypercube in each block removes the noise of a sum over axes."""
        from scipy.special import ndtri

        size = self.model.domain.dimension
        partner = np.arange(len(horizon)) if partner is None else partner
        leads = (partner == np.arange(len(horizon))).reshape(-1, block, 1)
        ranks = np.argsort(np.argsort(np.where(leads, self.rng.random((len(leads), block, size)), 2), axis=1), axis=1)
        levels = (ranks + self.rng.random(ranks.shape)) / np.maximum(leads.sum(axis=1, keepdims=True), 1)
        return np.column_stack([np.sqrt(horizon)[:, None] * ndtri(levels.reshape(-1, size)[partner]), horizon])

    def _time_left(self, starts: Floats) -> Floats:
        assert self.model.program.outline.time is not None
        return np.abs(starts[:, -1] - data_time(self.model.program.outline.time)[0])

    def _timed(self, theta: Floats, starts: Floats, partner: Indices | None, stride: int, block: int) -> Lanes:
        """Runs to the time of the data, in steps that shrink there if they are rough, and adds the mismatch."""
        design, horizon = self.model.design, self._time_left(starts)
        stretches = np.clip(ceil(horizon.max() / design.time_unit / (2 * STRETCH * LONGEST_STEP)), 1, 6)
        stretches = max(
            stretches, min(ceil(horizon.max() * self.stiffness / (2 * STRETCH * STIFF_STEP)), MOST_STRETCHES)
        )
        count = int(2 * STRETCH * stretches * self.refinement / stride) - 2
        self.step = float(horizon.max() / count)
        power = 1.0 if design.lift_time_data and not self.model.soft_faces else 1.6

        def clock(s: Floats) -> tuple[Floats, Floats]:
            left = np.maximum(1 - s / count, 0)
            return horizon * (1 - left**power), horizon * power / count * left ** (power - 1) * (left > 0)

        aim = self._aim(horizon, partner, block)
        lanes = self._go(theta, starts, partner, clock, lambda steps, _: steps > count, aim)
        mismatch = self.model.program.host.time_data(lanes.site.x)[:, 0] - lanes.site.value
        gained = np.outer(np.where(lanes.weight > 0, lanes.weight * mismatch, 0.0), [1, 0])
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
        backend, count = self.model.program.backend, len(starts)
        partner = np.arange(count) if partner is None else partner
        phase = self.rng.random(count)[partner]
        fixed = map_arrays(backend.asarray, (partner, np.float64(self.shift), self.lower, self.upper))
        weights, on_device, steps = (
            backend.asarray(theta),
            map_arrays(backend.asarray, self._fresh(starts)._replace(aim=aim)),
            0,
        )
        while True:
            marks = np.arange(steps - 2, steps + STRETCH - 1)[:, None] + phase
            times, rates = clock(np.maximum(marks, 0))
            grid = map_arrays(backend.asarray, (np.diff(times, axis=0), (rates * (marks >= 0))[1:]))
            key = backend.key(int(self.rng.integers(2**31)))
            on_device = self.model.walker.advance(weights, on_device, Course(*grid, *fixed), key)
            lanes: Lanes = map_arrays(backend.to_numpy, on_device)
            self.visited = [*self.visited[-15:], lanes.site.x]
            steps += STRETCH
            if finished(steps, lanes):
                return lanes

    def _fresh(self, x: Floats) -> Lanes:
        zero, pair = np.zeros(len(x)), np.zeros((len(x), 2))
        own_slope = np.zeros_like(x) if self.model.walker.uses_own_slope else zero
        site = Site(x, zero, pair, zero, np.zeros_like(x), self.model.host.metric(x).diffusion, own_slope)
        return Lanes(site, zero + 1, pair, pair, zero, zero)
