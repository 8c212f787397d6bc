"""Training paths that run to the time of the data or to a Dirichlet face, and then start again."""

from typing import NamedTuple

import numpy as np

from martdsl.backend import Array, Backend, Key
from martdsl.methods.martingale.wide.ansatz import WideAnsatz
from martdsl.methods.martingale.wide.training import (
    ASTRAY,
    RIM,
    softened,
    stabilised,
    through_equation,
    usual_size,
)
from martdsl.paths.coupled import HeunStepper
from martdsl.paths.linearised import ChartJet

STEPS = 20  # of a typical training path, unless the drift is stiff; they only say where to look
MOST_STEPS = 200
HEAT = 1.1  # the training paths' noise over the true one, so that they cover the tails of the check's
HOT, HOT_SHARE = 1.8, 0.25  # some of a control's paths have this much noise, and so try the far side of barriers
METASTABLE = 10.0  # time scales of the drift in the horizon, from which it may hold paths behind a barrier
EDGE = 3.0  # a mismatch at a path's end weighs as a residual this many times as large, over a path's duration


class Running(NamedTuple):
    y: Array
    ends: Array  # where some of the lanes last ended, if the function is not built to be right there


class EndingLanes:
    def __init__(self, backend: Backend, ansatz: WideAnsatz, count: int, repelling: bool) -> None:
        self._repelling = repelling
        self.backend, self.operator, self.plan, self.count = backend, ansatz.operator, ansatz.plan, count
        self.stepper = HeunStepper(self.operator, ansatz, self.plan.speed)
        self.ansatz, self._starts = ansatz, backend.asarray(self.plan.starts)
        self._stiffness = backend.asarray(np.asarray(self.plan.stiffness))
        self._linear = bool(self.operator.outline.equation and self.operator.outline.equation.linear)
        self._entries = float(np.sqrt(self.operator.dimension))
        steered = not self._linear and self.plan.stiffness * self.plan.duration > METASTABLE
        hot = (np.arange(count) >= count * (1 - HOT_SHARE)) & steered
        self._heat = backend.asarray(np.where(hot, HOT, HEAT)[:, None])
        self._on_walls = self.operator.absorbing and not ansatz.meets_walls
        self._at_data = bool(self.operator.time) and not self.plan.holds_data
        self.ends = count // 2 * (self._on_walls or self._at_data)
        dt = self.plan.duration / np.clip(self.plan.duration * self.plan.stiffness, STEPS, MOST_STEPS)
        numbers = dt, self.plan.duration, self.plan.scale, np.sqrt(dt) * self.plan.speed[0].max()
        self._dt, self._duration, self._scale, self._stride = (backend.asarray(np.asarray(n)) for n in numbers)

    def start(self, visited: Array, ends: Array, rng: np.random.Generator) -> Running:
        """In NumPy, from a survey's paths."""
        return Running(rng.choice(visited, self.count), rng.choice(ends, self.ends))

    def rows(self, state: Running) -> Array:
        return self.backend.xp.concat([state.y, state.ends])

    def turn(self, state: Running, jet: ChartJet, key: Key) -> tuple[Running, ChartJet, Array]:
        backend, xp, operator, plan, y = self.backend, self.backend.xp, self.operator, self.plan, state.y
        keys, time = backend.split(key, 2), operator.time
        noise, uniform = (
            backend.normal(keys[0], (self.count, operator.dimension)),
            backend.uniform(keys[1], (4, self.count)),
        )
        local = operator.linearise(y, ChartJet(*(part[: self.count] for part in jet)))
        if self._repelling:
            local = stabilised(
                self.ansatz, y, local, 0 * self._dt, self._stiffness + 1 / (operator.time_left(y) + self._dt)
            )
        dt, weight = self._dt * (0.5 + uniform[0]), 1.0
        if time:
            left = operator.time_left(y)
            pace = 0.3 + xp.sqrt(xp.clip(left / self._duration, 0.0, 1.0))
            # Where the data have a kink, the residual grows without bound towards them.
            dt, weight = xp.minimum(dt * pace, left), pace if self._at_data else xp.sqrt(pace)
        if operator.absorbing:  # a residual counts by the time that a path spends near it, which is short by a wall
            near = operator.domain.clearance(y) / self._stride
            weight = weight * xp.tanh(near + 0.05)
        weight = weight / (1 + (self.ansatz.distance(y) / RIM) ** 8)
        residuals = local.residual * weight
        if self.ends:
            residuals = xp.concat(
                [residuals, EDGE / self._duration * self._mismatch(state.ends, jet.value[self.count :, 0])]
            )
        residuals = xp.where(xp.isfinite(residuals), residuals, 0.0)
        pulls = softened(xp, residuals)[:, None]
        sign = 0 if time is None else 1 if time.data_at_end else -1
        local = local._replace(drift=xp.where(xp.isfinite(local.drift), local.drift, 0.0))
        slopes = through_equation(xp, (pulls[: self.count, 0] * weight)[:, None], local, sign)
        if self.ends:
            at_ends = [
                -EDGE / self._duration * pulls[self.count :],
                *(xp.zeros_like(p[self.count :]) for p in jet[1:]),
            ]
            slopes = ChartJet(*(xp.concat(parts) for parts in zip(slopes, at_ends, strict=True)))

        shock = self._heat * operator.shock(y, noise) * xp.sqrt(dt)[:, None]
        moved = operator.moved(y, self.stepper.capped(local.drift, dt) + shock, dt)
        ended = operator.time_left(moved) < 1e-9 * self._duration if time else xp.zeros_like(dt) > 0
        end, noted = moved, ended & self._at_data
        if operator.absorbing:
            touches = self.stepper.touches(y, moved, dt)
            stopped = uniform[1] > xp.prod(1 - touches, axis=1)
            end = xp.where(stopped[:, None], self.stepper.exit_point(y, moved, dt, touches, uniform[2]), moved)
            ended, noted = ended | stopped, xp.where(stopped, stopped & self._on_walls, noted)
        astray = ~(self.ansatz.distance(moved) < ASTRAY)
        fresh = xp.take(self._starts, xp.astype(uniform[3] * len(plan.starts), xp.int32), axis=0)
        ends = xp.where((noted & ~astray)[: self.ends, None], end[: self.ends], state.ends)
        # A control's policy feels the weights' noise in full, so its steps are less bold.
        size = usual_size(xp, residuals) * self._duration / self._scale / (1 if self._linear else self._entries)
        return Running(xp.where((ended | astray)[:, None], fresh, moved), ends), slopes, size

    def _mismatch(self, ends: Array, value: Array) -> Array:
        operator = self.operator
        if not self._on_walls:
            return operator.final_data(ends) - value
        on_wall = self.stepper.wall_mismatch(ends, value)
        if not self._at_data:
            return on_wall
        at_data = operator.time_left(ends) < 1e-9 * self._duration
        return self.backend.xp.where(at_data, operator.final_data(ends) - value, on_wall)
