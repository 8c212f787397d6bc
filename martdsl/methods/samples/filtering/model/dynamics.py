"""Steps of the state's equation: exact where it is linear, and else by Runge and Kutta's rule."""

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from martdsl.backend import Array
from martdsl.methods.samples.filtering.model.sensors import Generated
from martdsl.problem.place import Place
from martdsl.symbolic.outline import Floats

TAYLOR_TERMS = 9  # at a norm of `TAYLOR_NORM` they reach rounding
TAYLOR_NORM = 0.04
MOST_PIECES = 4096  # of one transition whose coefficients change with time
PIECES_IN_SPAN = 256  # at least, so that a short pulse is met
SETTLED = 1e-7  # the change, in standard deviations, at which its pieces are short enough


class Transition(NamedTuple):
    """The state goes to `matrix @ x + shift`, plus normal noise."""

    matrix: Array
    shift: Array
    covariance: Array
    root: Array  # of the covariance


class Dynamics(Generated):
    def __init__(self, place: Place) -> None:
        super().__init__(place)
        self.noise_size = place.outline.noise_size
        self.exact = self.observation.linear_dynamics and not self.domain.has_faces and not self.periodic
        self.order = 2 if self.observation.additive_noise and not self.domain.has_faces else 1  # of weak convergence

    def drift(self, states: Array, time: Array, inputs: Array) -> Array:
        """Here and in `shock` and `step` the states are rows."""
        return self.on_rows(self.place.module.state_drift, self.confined(states), time, inputs)

    def shock(self, states: Array, time: Array, inputs: Array, noise: Array) -> Array:
        return self.on_rows(self.place.module.state_shock, self.confined(states), time, inputs, noise)

    def step(self, states: Array, time: Array, length: Array, inputs: Array, noise: Array) -> tuple[Array, Array]:
        """The classical fourth-order step, with the noise as a steady push that is set in advance, as Itô's is.

        `noise` is the Brownian motion's increment. The push comes second.
        """
        middle = time + length / 2
        first = self.drift(states, time, inputs)
        ahead = states + length / 2 * first
        push = self.shock(ahead, middle, inputs, noise)
        half = push / 2
        second = self.drift(ahead + half, middle, inputs)
        pushed = states + half
        third = self.drift(pushed + length / 2 * second, middle, inputs)
        pushed = pushed + half
        fourth = self.drift(pushed + length * third, time + length, inputs)
        return self.confined(pushed + length / 6 * (first + fourth + 2 * (second + third))), push

    def confined(self, states: Array) -> Array:
        """Mirrored in any wall that they have crossed. Periodic coordinates are left as they are."""
        if not self.domain.has_faces:
            return states
        xp, domain = self.xp, self.domain
        rows = xp.reshape(states, (-1, states.shape[-1]))
        space, carried = rows[:, : self.dimension], rows[:, self.dimension :]
        for factor in (2, 1):
            faces = domain.faces(xp.concat([space, xp.zeros_like(space[:, :1])], axis=1))
            space = space + factor * domain.along_normals(faces, xp.clip(faces.gaps, None, 0.0))
        return xp.reshape(xp.concat([space, carried], axis=1), states.shape)


class LinearDynamics(Dynamics):
    """On the host."""

    def __init__(self, place: Place) -> None:
        super().__init__(place)
        assert place.outline.time is not None
        self._span = place.outline.time.end - place.outline.time.start
        self._steady = lru_cache(maxsize=256)(self._steady_transition)

    def transition(self, start: float, duration: float, inputs: Floats) -> tuple[Transition, float]:
        """With its error in standard deviations, which is 0 unless the coefficients change with time."""
        if not self.observation.timed or not duration:
            return self._steady(float(f"{duration:.13g}"), tuple(inputs)), 0.0
        pieces = int(np.ceil(PIECES_IN_SPAN * duration / self._span))
        coarse = self._in_pieces(start, duration, inputs, pieces)
        while True:
            pieces *= 2
            fine = self._in_pieces(start, duration, inputs, pieces)
            matrix, shift, covariance = (np.abs(a - b) for a, b in zip(fine, coarse, strict=True))
            spread = np.sqrt(np.diag(fine[2])) + 1e-3 * np.abs(fine[1]) + 1e-150
            changes = matrix / (np.abs(fine[0]).max() + 1e-150), shift / spread, covariance / np.outer(spread, spread)
            change = max(float(part.max()) for part in changes)
            if change < SETTLED or pieces * self.dimension >= MOST_PIECES:
                return Transition(*fine, root_of(np, fine[2])), change
            coarse = fine

    def rate(self, time: float, inputs: Floats) -> float:
        """Of the fastest mode."""
        return float(np.abs(np.linalg.eigvals(self._coefficients(np.array([time]), inputs)[0][0])).max())

    def _steady_transition(self, duration: float, inputs: tuple[float, ...]) -> Transition:
        assert self.place.outline.time is not None
        parts = self._in_pieces(self.place.outline.time.start, duration, np.array(inputs), 1)
        return Transition(*parts, root_of(np, parts[2]))

    def _coefficients(self, times: Floats, inputs: Floats) -> tuple[Floats, Floats, Floats]:
        """A, b and Q at each time, where the drift is `A x + b` and the noise's covariance grows by Q."""
        size, count = self.dimension, len(times)
        offset = self.drift(np.zeros((count, size)), times, inputs)[:, None]
        unit = 1 + np.abs(offset).max()  # so that a large b does not round A away
        drifts = self.drift(np.tile(unit * np.eye(size), (count, 1)), np.repeat(times, size), inputs)
        noises = np.tile(np.eye(self.noise_size), (count, 1))
        shocks = self.shock(np.zeros((len(noises), size)), np.repeat(times, self.noise_size), inputs, noises)
        shocks = shocks.reshape(count, self.noise_size, size)
        return (drifts.reshape(count, size, size) - offset).mT / unit, offset.mT, shocks.mT @ shocks

    def _in_pieces(self, start: float, duration: float, inputs: Floats, count: int) -> tuple[Floats, Floats, Floats]:
        """With the coefficients of each piece's middle: Taylor's series for a sliver of it, doubled to its length."""
        slopes, offset, spreading = self._coefficients(start + duration * (np.arange(count) + 0.5) / count, inputs)
        norm = np.abs(slopes).sum(axis=2).max() * duration / count
        doublings = int(np.ceil(np.log2(np.clip(np.nan_to_num(norm / TAYLOR_NORM), 1, 1e100))))
        sliver = duration / count / 2.0**doublings
        terms = sliver * slopes, sliver * offset, sliver * spreading
        total = (np.eye(self.dimension) + terms[0], *terms[1:])
        for power in range(2, TAYLOR_TERMS + 1):
            matrix, shift, covariance = (sliver / power * slopes @ term for term in terms)
            terms = matrix, shift, covariance + covariance.mT
            total = total[0] + terms[0], total[1] + terms[1], total[2] + terms[2]
        for _ in range(doublings):
            total = _composed(total, total)
        while (count := len(total[0])) > 1:
            even = count - count % 2
            paired = _composed([part[:even:2] for part in total], [part[1:even:2] for part in total])
            matrix, shift, covariance = (np.concatenate([a, b[even:]]) for a, b in zip(paired, total, strict=True))
            total = matrix, shift, covariance
        return total[0][0], total[1][0, :, 0], total[2][0]


def _composed(first: Any, then: Any) -> tuple[Floats, Floats, Floats]:
    return then[0] @ first[0], then[0] @ first[1] + then[1], then[0] @ first[2] @ then[0].mT + then[2]


def root_of(xp: Any, covariance: Array) -> Array:
    """R with `R @ R.mT = covariance`, which may be singular, or indefinite by a little."""
    spread = xp.sqrt(xp.clip(xp.linalg.diagonal(covariance), min=1e-300))
    correlation = covariance / spread[..., None] / spread[..., None, :]
    sizes, axes = xp.linalg.eigh(xp.where(xp.isfinite(correlation), correlation, 0.0))
    return spread[..., None] * axes * xp.sqrt(xp.clip(sizes, min=0.0))[..., None, :]


def padded(xp: Any, block: Array, width: int) -> Array:
    """A square matrix with zeros for the carried columns."""
    return (
        block if block.shape[-1] == width else xp.eye(width, block.shape[-1]) @ block @ xp.eye(block.shape[-1], width)
    )
