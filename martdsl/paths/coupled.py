"""Weak steps of second order that sum a residual along paths, in a fine and a coarse run with the same noise.

A step is Heun's, with the drift at the predicted point kept for the next one, so it evaluates the trial function
once. It is of second order where the noise is constant in the chart, and of first order otherwise. A Dirichlet face
takes from a path's weight the chance that the Brownian bridge between the step's ends has touched it.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import numpy as np

from martdsl.backend import Array
from martdsl.paths.linearised import ChartJet, ChartOperator, Coefficients
from martdsl.symbolic.outline import Floats

STEEPEST = 4.0  # the drift's step is capped near this many times the noise's, so that no path overflows
GRADING = 0.7  # steps shrink by this share towards the data, where a solution changes fastest
FENCE = 7.0  # deviations, beyond which a trial function that steers the paths may drive them to infinity
FACE_SLACK = 1e-3  # of a step's noise: how near a point must be to a face to be on it


class Guide(Protocol):
    """A function with weights. The paths correct its first column."""

    meets_walls: bool  # it takes the Dirichlet data exactly
    meets_data: bool  # and the initial or terminal data

    def jet(self, weights: Any, y: Array) -> ChartJet: ...

    def value(self, weights: Any, y: Array) -> Array: ...

    def distance(self, y: Array) -> Array:
        """How far the points are from those that the function was made for, in deviations."""


class Walk(NamedTuple):
    y: Array
    local: Coefficients  # at the predicted point
    weight: Array  # the discount, times the chance of having survived
    total: Array  # the weighted sum of the residual, and of the mismatch on faces
    reach: Array  # the greatest distance so far; at `FENCE` the sum stops


class HeunStepper:
    """Without a trial function the sums are those of Feynman and Kac. `speed` is the noise's and drift's usual one."""

    def __init__(self, operator: ChartOperator, trial: Guide | None, speed: Floats, fenced: bool = False) -> None:
        self.operator, self.trial, self.xp, self.fenced = operator, trial, operator.xp, fenced
        self._noise, self._drift = (operator.place.put(part) for part in speed)

    def start(self, y: Array) -> Walk:
        """A step of length zero must follow, which evaluates the equation."""
        zero = self.xp.zeros_like(y[:, 0])
        return Walk(
            y, Coefficients(zero, self.xp.zeros_like(y[:, : self.operator.dimension]), zero), zero + 1, zero, zero
        )

    def capped(self, drift: Array, dt: Array) -> Array:
        """The drift's step. The cap is so flat near zero that it leaves the order as it is."""
        xp = self.xp
        square = xp.mean((drift / (self._noise + self._drift * xp.sqrt(dt + 1e-300)[:, None])) ** 2, axis=1) * dt
        return drift * (dt / xp.sqrt(xp.sqrt(xp.sqrt(1 + (square / STEEPEST**2) ** 4))))[:, None]

    def step(self, weights: Any, walk: Walk, length: Array, noise: Array, uniform: Array | None = None) -> Walk:
        """`length` is a share of the time that is left, or a duration where there is no time. `noise` is standard."""
        xp, operator = self.xp, self.operator
        scale = operator.time_left(walk.y) if operator.time else xp.ones_like(walk.total)
        dt = scale * length
        shock = operator.shock(walk.y, noise) * (xp.sqrt(scale) * xp.sqrt(length))[:, None]
        push = self.capped(walk.local.drift, dt)
        guess = operator.moved(walk.y, push + shock, dt)
        if operator.absorbing:
            guess = operator.domain.pushed_inside(guess)
        jet = self.trial.jet(weights, guess) if self.trial else None
        local = operator.linearise(guess, jet)
        y = operator.moved(walk.y, (push + self.capped(local.drift, dt)) / 2 + shock, dt)
        if self.trial and not operator.absorbing:  # the file's own drift is cheap, and this doubles the stable step
            local = local._replace(drift=operator.linearise(y, jet).drift)
        weight = walk.weight * xp.exp((walk.local.rate + local.rate) * dt / 2)
        total = walk.total
        if operator.absorbing:
            touches = self.touches(walk.y, y, dt)
            survival = xp.prod(1 - touches, axis=1)
            if not (self.trial and self.trial.meets_walls):
                exit_ = self.exit_point(walk.y, y, dt, touches, uniform)
                value = self.trial.value(weights, exit_)[:, 0] if self.trial else xp.zeros_like(weight)
                lost = (walk.weight + weight) / 2 * (1 - survival)
                total = total + xp.where(lost > 0, lost * self.wall_mismatch(exit_, value), 0.0)
            weight = weight * survival
            y = operator.moved(walk.y, xp.where((weight > 0)[:, None], (y - walk.y)[:, : operator.dimension], 0.0), dt)
            local = local._replace(residual=xp.where(weight > 0, local.residual, 0.0))
        total = total + (walk.weight * walk.local.residual + weight * local.residual) * dt / 2
        if not self.fenced:
            return Walk(y, local, weight, total, walk.reach)
        assert self.trial is not None
        reach = xp.maximum(walk.reach, self.trial.distance(y))
        free = reach < FENCE
        y = xp.where(free[:, None], y, operator.moved(walk.y, xp.zeros_like(shock), dt))
        local = Coefficients(*(xp.where(free[:, None] if part.ndim > 1 else free, part, 0.0) for part in local))
        return Walk(y, local, xp.where(free, weight, 0.0), xp.where(free, total, walk.total), reach)

    def finish(self, weights: Any, walk: Walk) -> Array:
        """The whole sum of a path that has come to the time of the data."""
        if self.trial and self.trial.meets_data:
            return walk.total
        value = self.trial.value(weights, walk.y)[:, 0] if self.trial else 0.0
        return walk.total + walk.weight * (self.operator.final_data(walk.y) - value)

    def touches(self, start: Array, end: Array, dt: Array) -> Array:
        """(n, faces): the chance that the bridge touches each."""
        xp, operator = self.xp, self.operator
        before, after = operator.domain.faces(start), operator.domain.faces(end)
        across = xp.sum(operator.root(start) ** 2, axis=1)
        walls = [xp.broadcast_to(across, (start.shape[0], operator.dimension))] * 2 * bool(operator.domain.wall_count)
        variance = xp.concat([*walls, xp.sum(operator.along_noise(start, before.curved) ** 2, axis=2)], axis=1)
        product = xp.clip(before.gaps, 1e-30, 1e30) * xp.clip(after.gaps, 0.0, 1e30)
        return xp.exp(-xp.clip(2 * product / (variance * dt[:, None] + 1e-200), None, 80.0))

    def exit_point(self, start: Array, end: Array, dt: Array, touches: Array, uniform: Array) -> Array:
        """On a face drawn by its chance, near where the step's chord comes closest."""
        xp, domain = self.xp, self.operator.domain
        running = xp.cumulative_sum(touches, axis=1)
        passed = xp.astype(running > uniform[:, None] * running[:, -1:], start.dtype)
        chosen = xp.concat([passed[:, :1], passed[:, 1:] - passed[:, :-1]], axis=1)
        before, after = (xp.abs(xp.sum(chosen * domain.faces(y).gaps, axis=1)) for y in (start, end))
        share = before / (before + after + 1e-300)
        chord = (end - start)[:, : domain.dimension]
        return domain.projected(self.operator.moved(start, share[:, None] * chord, share * dt), chosen)[0]

    def wall_mismatch(self, y: Array, value: Array) -> Array:
        """The Dirichlet data less the value, at points of the boundary."""
        xp, module, nothing = self.xp, self.operator.module, self.xp.zeros_like(y)
        matches = xp.astype(module.boundary_selected(y, FACE_SLACK * xp.min(self._noise)), y.dtype)
        first = (xp.cumulative_sum(matches, axis=1) == 1) & (matches > 0)
        gap = -module.boundary_residual(y, value, nothing, nothing) / module.boundary_by_value(
            y, value, nothing, nothing
        )
        return xp.sum(xp.where(first, gap, 0.0), axis=1)


def time_left(steps: int, graded: bool) -> Floats:
    """The share of the horizon that is left before each step, and after the last."""
    done = np.linspace(0, 1, steps + 1)
    return (1 - done) * (1 - GRADING * graded * done)


def pinned_noise(xp: Any, rest: Array, shares: Array, fresh: Array) -> tuple[Array, Array, Array, Array]:
    """Standard noise for two fine steps and the coarse one that spans them, from a bridge to a given end.

    `rest` is the displacement that is left, over the root of the time that is left; it comes back updated.
    `shares` (2,) are the steps' shares of that time, and `fresh` is (2, n, D) standard noise.
    """
    noises = []
    for k in range(2):
        take, keep = xp.sqrt(shares[k]), xp.sqrt(1 - shares[k])
        noises.append(take * rest + keep * fresh[k])
        rest = keep * rest - take * fresh[k]
    first, second = shares[0], (1 - shares[0]) * shares[1]
    both = (xp.sqrt(first) * noises[0] + xp.sqrt(second) * noises[1]) / xp.sqrt(first + second)
    return noises[0], noises[1], both, rest


def host_paths(
    stepper: HeunStepper,
    y: Floats,
    lengths: Floats,
    noise: Callable[[int], Floats],
    rng: np.random.Generator,
) -> list[Walk]:
    """The walks after each step, in NumPy and without a trial function's weights: for surveys."""
    walk, walks = stepper.start(y), []
    for k, length in enumerate([0.0, *lengths]):
        walk = stepper.step(None, walk, np.asarray(length), noise(max(k - 1, 0)), rng.random(len(y)))
        walks.append(walk)
    return walks
