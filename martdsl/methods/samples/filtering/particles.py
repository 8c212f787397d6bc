"""Independent particle filters that advance together: with feedback, or with weights as a check on it."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from martdsl.backend import Array
from martdsl.codegen.program import Program
from martdsl.errors import MartError, UnsupportedError
from martdsl.methods.samples.filtering.flow import spread_of, velocity_of
from martdsl.methods.samples.filtering.state_model import StateModel, structure_of
from martdsl.problem.place import on_device
from martdsl.problem.sampling.laws import draw
from martdsl.results import Settings
from martdsl.symbolic.outline import Floats, Outline

STEPS_IN_SPAN = 50  # at least
STRAIN = 0.1  # the most that a step may be of the dynamics' time scale
STRIDE = 0.3  # the most that a step of the flow may move the particles, in standard deviations
MOST_STEPS = 20_000  # for one interval or one reading
MOST_ENTRIES = 4_000_000  # of one filter's particles, or of its dense kernel


class Steps(NamedTuple):
    """Compiled once for each shape of the particles."""

    predict: Callable[..., tuple[Array, Array]]
    flow: Callable[..., tuple[Array, Array]]
    log_likelihood: Callable[..., Array]


def compile_steps(program: Program, method: str, settings: Settings) -> Steps:
    backend, place, structure = program.backend, on_device(program), structure_of(program)
    xp, model = place.xp, StateModel(place, structure.even_noise)
    velocity = velocity_of(place, "constant" if method == "graph" and structure.linear_gaussian else method, settings)

    def flow(
        particles: Array, time: Array, reading: Array, weight: Array, left: Array, stride: Array
    ) -> tuple[Array, Array]:
        """One of Heun's steps in λ, and its length."""
        first = velocity(particles, time, *model.innovations(particles, time, reading, weight))
        speeds = xp.abs(first) / spread_of(place, particles)
        speed = xp.maximum(xp.max(xp.mean(speeds**2, axis=1)) ** 0.5, xp.max(speeds) / 4)
        length = left / xp.ceil(left * speed / stride + 1e-9)
        guess = model.confined(particles + length * first)
        second = velocity(guess, time, *model.innovations(guess, time, reading, weight))
        return model.confined(particles + length * (first + second) / 2), length

    def log_likelihood(particles: Array, time: Array, reading: Array, weight: Array) -> Array:
        return model.innovations(particles, time, reading, weight)[1][..., 0]

    return Steps(backend.compile(model.step), backend.compile(flow), backend.compile(log_likelihood))


def particle_count(program: Program, settings: Settings) -> int:
    outline, dense = program.outline, settings.method == "diffusion-map"
    usual = 200 if dense else min(max(500, 20 * outline.dimension, prior_needs(outline)), 2000)
    count = int(settings.options.get("particles", usual))
    if count > most_particles(program, settings):
        message = f"{count:,} particles are too many: the limit here is {most_particles(program, settings):,}"
        raise MartError(message, remedy="lower `particles`")
    return count


def prior_needs(outline: Outline) -> int:
    """The particles that put two in the lightest part of the prior, which the readings may come to favour."""
    assert outline.start is not None
    weights = outline.start.weights
    return round(float(2 * weights.sum() / weights[weights > 0].min()))


def most_particles(program: Program, settings: Settings) -> int:
    if settings.method == "diffusion-map":
        return int(MOST_ENTRIES**0.5)
    return max(2000, MOST_ENTRIES // (40 + 8 * program.outline.dimension))


class Filters:
    """Feedback particle filters. With a `fineness` below 1 all their steps are that much shorter."""

    def __init__(
        self, program: Program, steps: Steps, shape: tuple[int, int], rng: np.random.Generator, fineness: float = 1.0
    ) -> None:
        outline = program.outline
        assert outline.start is not None and outline.time is not None and outline.observation is not None
        self.backend, self.steps, self.rng, self.fineness = program.backend, steps, rng, fineness
        self.noise_shape, self.span = (*shape, outline.noise_size), outline.observation.span
        self.states = self.backend.asarray(draw(outline.start, shape[0] * shape[1], rng).reshape(*shape, -1))
        self.time = outline.time.start
        self.pace = self.longest = fineness * (outline.time.end - outline.time.start) / STEPS_IN_SPAN

    def weighted(self) -> tuple[Floats, Floats]:
        """The particles (filters, n, D) and their weights, which sum to 1 in each filter."""
        states = self.backend.to_numpy(self.states)
        return states, np.full(states.shape[:2], 1 / states.shape[1])

    def to_arrays(self) -> dict[str, Floats]:
        return {"states": np.array(self.backend.to_numpy(self.states)), "clock": np.array([self.time, self.pace])}

    def restore(self, arrays: Mapping[str, Floats]) -> None:
        self.states, (self.time, self.pace) = self.backend.asarray(arrays["states"]), arrays["clock"].tolist()

    def advance(self, time: float) -> None:
        """Moves by the dynamics alone. A step that is too long is taken again, shorter, with the same noise."""
        noise = None
        for _ in range(MOST_STEPS + int((time - self.time) / self.longest)):
            if time - self.time <= 1e-9 * self.longest:
                self.time = max(time, self.time)
                return
            noise = self.backend.asarray(self.rng.standard_normal(self.noise_shape)) if noise is None else noise
            duration = (time - self.time) / np.ceil((time - self.time) / self.pace - 1e-6)
            moved, strain = self.steps.predict(self.states, *self._put(self.time, duration), noise)
            excess = float(np.nan_to_num(self.backend.to_numpy(strain), nan=10.0, posinf=10.0)) / (
                STRAIN * self.fineness
            )
            self.pace = min(self.longest, 2 * self.pace, duration / min(excess + 1e-9, 10))
            if excess < 2:
                self.states, self.time, noise = moved, self.time + duration, None
            elif duration < 1e-12 * self.longest:
                break
        message = f"the dynamics blow up, are undefined or are too stiff to follow near time {self.time:g}"
        raise UnsupportedError(message, self.span, "check `dynamics`, and bound the domain where it is undefined")

    def read(self, time: float, reading: Floats) -> None:
        """A discrete observation."""
        self.advance(time)
        self.update(reading, 1.0)

    def follow(self, time: float, slope: Floats) -> None:
        """A continuous observation that rises at this rate until then. Each piece is one reading at its middle."""
        pieces = max(np.ceil((time - self.time) / min(self.pace, self.longest / 2) - 1e-6), np.ceil(1 / self.fineness))
        ends, duration = np.linspace(self.time, time, int(pieces) + 1, retstep=True)
        for end in ends[1:]:
            self.advance(end - duration / 2)
            self.update(slope, duration)
        self.advance(time)

    def update(self, reading: Floats, weight: float) -> None:
        left = 1.0
        for _ in range(MOST_STEPS):
            arguments = self._put(self.time, reading, weight, left, STRIDE * self.fineness)
            self.states, length = self.steps.flow(self.states, *arguments)
            left -= float(self.backend.to_numpy(length))
            if left < 1e-12:
                return
            if np.isnan(left):
                break
        raise self._lost()

    def _lost(self) -> MartError:
        message = f"the particles cannot take in the reading at time {self.time:g}"
        return MartError(message, self.span, "check that the observation is defined there, and the reading plausible")

    def _put(self, *values: float | Floats) -> list[Array]:
        return [self.backend.asarray(np.asarray(value, float)) for value in values]


class BootstrapFilters(Filters):
    """Gordon, Salmond and Smith's filter. It is noisier but has no gain to get wrong."""

    log_weights: Floats | float = 0.0
    fewest_effective = np.inf

    def to_arrays(self) -> dict[str, Floats]:
        own = {"log_weights": np.atleast_1d(self.log_weights), "effective": np.array([self.fewest_effective])}
        return super().to_arrays() | own

    def restore(self, arrays: Mapping[str, Floats]) -> None:
        super().restore(arrays)
        self.log_weights, self.fewest_effective = arrays["log_weights"], float(arrays["effective"][0])

    def weighted(self) -> tuple[Floats, Floats]:
        states, even = super().weighted()
        weights = even * np.exp(self.log_weights)
        return states, weights / weights.sum(axis=1, keepdims=True)

    def update(self, reading: Floats, weight: float) -> None:
        found = self.steps.log_likelihood(self.states, *self._put(self.time, reading, weight))
        logs = self.log_weights + self.backend.to_numpy(found)
        if np.isnan(logs).any():
            raise self._lost()
        self.log_weights = logs - logs.max(axis=1, keepdims=True)
        states, weights = self.weighted()
        effective, count = 1 / np.sum(weights**2, axis=1), weights.shape[1]
        self.fewest_effective = min(self.fewest_effective, float(np.median(effective)))
        if effective.mean() < count / 2:
            marks = (np.arange(count) + self.rng.random((len(states), 1))) / count
            rows = [np.searchsorted(np.cumsum(w)[:-1], mark) for w, mark in zip(weights, marks, strict=True)]
            self.states = self.backend.asarray(np.take_along_axis(states, np.array(rows)[..., None], axis=1))
            self.log_weights = 0.0


class OnlineFilter:
    """One feedback particle filter, given its observations as they come. It may run past the end of `time`."""

    def __init__(self, program: Program, settings: Settings) -> None:
        assert program.outline.observation is not None
        steps, shape = compile_steps(program, settings.method, settings), (1, particle_count(program, settings))
        self._filters = Filters(program, steps, shape, np.random.default_rng(settings.seed))
        self._observation, self._last = program.outline.observation, np.zeros(program.outline.observation.size)

    @property
    def time(self) -> float:
        return self._filters.time

    @property
    def particles(self) -> Floats:
        return np.array(self._filters.weighted()[0][0])

    @property
    def mean(self) -> Floats:
        return np.asarray(self.particles.mean(axis=0))

    @property
    def covariance(self) -> Floats:
        return np.atleast_2d(np.cov(self.particles, rowvar=False))

    def observe(self, time: float, value: ArrayLike) -> "OnlineFilter":
        """Takes a reading y, or the cumulative signal z. That starts from 0, unless it is given at the first time."""
        reading, size = np.array(value, float).ravel(), self._observation.size
        if len(reading) != size or not np.isfinite(reading).all():
            raise MartError(f"an observation must be {size} finite number{'s' * (size > 1)}, not {value!r}")
        if not self.time <= time < np.inf:
            raise MartError(f"the filter is at time {self.time:g}, and cannot go to {time:g}")
        with self._filters.backend.active():
            if not self._observation.continuous:
                self._filters.read(time, reading)
            elif time > self.time:
                self._filters.follow(time, (reading - self._last) / (time - self.time))
        self._last = reading
        return self
