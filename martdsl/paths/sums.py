"""Runs fine and coarse paths on the device to their ends, and differentiates their sums by their starts.

One step is compiled, and the host only queues it, so the count of steps can change without compiling again. The
derivative goes back through the same steps one at a time, and needs memory for the states alone.
"""

from collections.abc import Callable
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from martdsl.backend import Array, Backend, Key, compile_ahead
from martdsl.numerics.trees import map_arrays, stacked
from martdsl.paths.coupled import HeunStepper, Walk, pinned_noise, time_left
from martdsl.symbolic.outline import Floats

SWEEP = 3  # pairs of steps between two looks at which paths have ended
LIGHTEST = 1e-6  # a path with less weight has ended
MOST_SWEEPS = 1000  # of one path; one that is still running then has no sum


class Sums(NamedTuple):
    """The first axis holds the fine run and the coarse one."""

    totals: Floats  # (2, n)
    gradients: Floats | None  # (2, n, columns), by the start in the chart
    ends: Floats  # (n, columns), of the fine run
    reach: Floats  # (2, n), if the paths are fenced
    steps: int  # that were taken, counting each path's


class ByRun(NamedTuple):
    """Weights that differ between the runs."""

    fine: Any
    coarse: Any


class CoupledRunner:
    """`lanes` paths are stepped together. `pulse` is called often, and may raise."""

    def __init__(self, backend: Backend, stepper: HeunStepper, lanes: int, pulse: Callable[[], None]) -> None:
        self.backend, self.stepper, self.lanes, self._pulse = backend, stepper, lanes, pulse
        self._step, self._finish = backend.compile(stepper.step), backend.compile(stepper.finish)
        self._start, self._noises = backend.compile(stepper.start), backend.compile(self._draw)
        self._step_back, self._finish_back = backend.compile(self._before_step), backend.compile(self._before_finish)
        self._any_shape = backend.compile(_leaves) is _leaves  # nothing is compiled, so idle lanes can be dropped
        self._still = [backend.asarray(np.zeros(shape)) for shape in ((), (lanes, stepper.operator.dimension), lanes)]

    def prepare(self, weights: Any, gradient: bool) -> None:
        """Starts compiling, which can go on beside other work."""
        backend, operator = self.backend, self.stepper.operator
        walk = self._start(backend.asarray(np.zeros((self.lanes, operator.dimension + bool(operator.time)))))
        compile_ahead(self._step, weights, walk, *self._still)
        compile_ahead(self._noises, backend.key(0), self._still[1], backend.asarray(np.zeros(2)))
        if operator.time:
            compile_ahead(self._finish, weights, walk)
        if gradient:
            compile_ahead(self._step_back, weights, walk, tuple(self._still), walk)
            compile_ahead(self._finish_back, weights, walk)

    def _draw(self, key: Key, rest: Array, shares: Array) -> tuple[Array, ...]:
        """Without time, `rest` is not read, and the steps are equal."""
        backend, xp, keys = self.backend, self.backend.xp, self.backend.split(key, 2)
        fresh, uniform = backend.normal(keys[0], (2, *rest.shape)), backend.uniform(keys[1], rest.shape[:1])
        if self.stepper.operator.time:
            return *pinned_noise(xp, rest, shares, fresh), uniform
        return fresh[0], fresh[1], (fresh[0] + fresh[1]) / float(np.sqrt(2)), rest, uniform

    def _before_step(self, weights: Any, walk: Walk, move: tuple[Array, ...], after: Walk) -> Walk:
        before: Walk = self.backend.vjp(lambda walk: self.stepper.step(weights, walk, *move), walk)[1](after)
        return before

    def _before_finish(self, weights: Any, walk: Walk) -> Walk:
        totals, pull = self.backend.vjp(lambda walk: self.stepper.finish(weights, walk), walk)
        before: Walk = pull(self.backend.xp.ones_like(totals))
        return before

    def _moves(self, rest: Array, lengths: Floats, rng: np.random.Generator) -> tuple[list[Any], list[Any], Array]:
        """The arguments of two fine steps and of one coarse step, which have these three lengths."""
        put = self.backend.asarray
        first, second, both, rest, uniform = self._noises(
            self.backend.key(int(rng.integers(2**62))), rest, put(lengths[:2])
        )
        moves = [(put(length), noise, uniform) for length, noise in zip(lengths, (first, second, both), strict=True)]
        return moves[:2], moves[2:], rest

    def to_data(
        self, weights: Any, starts: Floats, ends: Floats, steps: int, gradient: bool, rng: np.random.Generator
    ) -> Sums:
        """From `starts` (2, lanes, columns), with Brownian motions that end at the standard normal `ends`."""
        backend, left = self.backend, time_left(steps, self.stepper.trial is not None)
        runs, rest = ([tuple(self._still)], [tuple(self._still)]), backend.asarray(ends)
        for k in range(0, steps, 2):
            lengths = 1 - left[[k + 1, k + 2, k + 2]] / left[[k, k + 1, k]]
            *moves, rest = self._moves(rest, lengths, rng)
            for run, more in zip(runs, moves, strict=True):
                run.extend(more)
        totals, gradients, last = [], [], []
        each = weights if isinstance(weights, ByRun) else (weights, weights)
        for start, run, own in zip(starts, runs, each, strict=True):
            walk, earlier = self._start(backend.asarray(start)), []
            for move in run:
                earlier += [walk] * gradient
                walk = self._step(own, walk, *move)
                self._pulse()
            totals.append(self._finish(own, walk))
            last.append(walk)
            if gradient:
                pulled = self._finish_back(own, walk)
                for move in reversed(run):
                    pulled = self._step_back(own, earlier.pop(), move, pulled)
                gradients.append(pulled.y)
        found = [
            np.stack([backend.to_numpy(part) for part in parts]) if parts else None for parts in (totals, gradients)
        ]
        assert found[0] is not None
        return Sums(
            found[0],
            found[1],
            backend.to_numpy(last[0].y),
            np.stack([backend.to_numpy(walk.reach) for walk in last]),
            self.lanes * (3 * steps // 2 + 2) * (1 + 3 * gradient),
        )

    def to_exit(self, weights: Any, starts: Floats, dt: float, rng: np.random.Generator) -> Sums:
        """From any number of `starts` (2, n, columns). A lane whose path has ended takes the next."""
        backend, count, steps = self.backend, starts.shape[1], 0
        totals, ends = np.full((2, count), np.nan), np.array(starts[0])
        held, ages, begun = np.full(self.lanes, -1), np.zeros(self.lanes, int), 0
        padded = np.resize(np.arange(count), -(-count // self.lanes) * self.lanes).reshape(-1, self.lanes)
        # Where all the paths start at one point, the equation is evaluated there once.
        blocks = padded[:1] if np.all(starts == starts[:, :1]) else padded
        waiting = [stacked([self._fetched(self.begin(weights, run[rows])[0]) for rows in blocks]) for run in starts]
        walks = [map_arrays(itemgetter(np.arange(self.lanes)), walk) for walk in waiting]
        while begun < count or np.any(held >= 0):
            free = np.flatnonzero(held < 0)[: count - begun]
            held[free], ages[free], begun = begun + np.arange(len(free)), 0, begun + len(free)
            for walk, new in zip(walks, waiting, strict=True):
                for part, first in zip(_leaves(walk), _leaves(new), strict=True):
                    part[free] = first[held[free] % len(first)]
            if self._any_shape and np.any(held < 0):
                rows = np.flatnonzero(held >= 0)
                held, ages, walks = held[rows], ages[rows], [map_arrays(itemgetter(rows), walk) for walk in walks]
            fine, coarse = (map_arrays(backend.asarray, walk) for walk in walks)
            walks = [self._fetched(walk) for walk in self.onward(weights, (fine, coarse), dt, SWEEP, rng)]
            ages, steps = ages + 1, steps + 3 * SWEEP * len(held)
            ended = (held >= 0) & ~(np.maximum(walks[0].weight, walks[1].weight) > LIGHTEST)
            totals[:, held[ended]], ends[held[ended]] = [walk.total[ended] for walk in walks], walks[0].y[ended]
            held[ended | (ages >= MOST_SWEEPS)] = -1
        return Sums(totals, None, ends, np.zeros((2, count)), steps)

    def _fetched(self, walk: Walk) -> Walk:
        fetched: Walk = map_arrays(lambda part: np.array(self.backend.to_numpy(part)), walk)
        return fetched

    def begin(self, weights: Any, starts: Floats) -> tuple[Walk, Walk]:
        walk = self._step(weights, self._start(self.backend.asarray(starts)), *self._still)
        return walk, walk

    def onward(
        self, weights: Any, walks: tuple[Walk, Walk], dt: float, pairs: int, rng: np.random.Generator
    ) -> tuple[Walk, Walk]:
        """So many pairs of fine steps of length `dt` later, in a problem without time."""
        fine, coarse = walks
        for _ in range(pairs):
            short, long, _ = self._moves(fine.local.drift, dt * np.array([1, 1, 2]), rng)
            fine = self._step(weights, self._step(weights, fine, *short[0]), *short[1])
            coarse = self._step(weights, coarse, *long[0])
            self._pulse()
        return fine, coarse


def _leaves(walk: Walk) -> list[Array]:
    return [walk.y, *walk.local, walk.weight, walk.total, walk.reach]
