"""Independent particle filters that advance together on NumPy, with steps that adapt."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from martdsl.codegen.program import Program
from martdsl.methods.samples.filtering.engines.chance import HostChance
from martdsl.methods.samples.filtering.engines.legs import Filter, Sample, Summary
from martdsl.methods.samples.filtering.engines.updates import Cloud, Forecast, Updates
from martdsl.methods.samples.filtering.model.dynamics import Transition
from martdsl.methods.samples.filtering.model.sensors import LOG_IMPOSSIBLE, Reading
from martdsl.problem.place import on_host
from martdsl.problem.sampling.laws import draw
from martdsl.results import Settings
from martdsl.symbolic.outline import Floats

MOST_PAIRS = 16  # of steps in one leg; a longer move is several legs
MOST_LEGS = 5000  # for one move
STEPS_IN_SPAN = 100  # at least, if the model changes with time, so that a short pulse is met
CHUNK = (
    12_000  # numbers that go through a leg together: they stay in the cache, and are allocated without a system call
)
FEWEST_PROBES = 128  # the particles that take each pair of steps again as one: half of every sixteenth chunk
MOST_STRAYING = 0.2  # standard deviations between the two; beyond that the steps are near instability
LEAST_FORGETTING = 0.02  # so that a state that nothing renews does not demand exact steps


class Leg(NamedTuple):
    """As it was taken, for a compiled loop to take again."""

    start: float
    duration: float
    inputs: Floats
    reading: Reading | None
    steps: int
    transition: Transition | None
    step_error: float


class ParticleFilter(Filter):
    def __init__(
        self,
        program: Program,
        settings: Settings,
        shape: tuple[int, int],
        accuracy: float,
        stream: int = 0,
        caution: float = 1.0,
    ) -> None:
        super().__init__(program, accuracy)
        assert program.outline.start is not None
        self.chance = HostChance(settings.seed, stream)
        states = draw(program.outline.start, shape[0] * shape[1], self.chance.rng).reshape(*shape, -1)
        self.cloud = Cloud(self.dynamics.confined(states), np.full(shape, 1 / shape[1]), np.zeros(shape[0]))
        self.updates = Updates(on_host(program), settings.method, settings, self._reached(), caution)
        self.longest = self.span / (STEPS_IN_SPAN if self.observation.timed else 1)
        self.pace = self.span / STEPS_IN_SPAN  # the length of a step
        self.forgetting = 0.3  # the share of an error that one leg wipes out, lately
        self.taken: list[Leg] | None = None  # set by whoever wants them
        self._summaries: list[Summary] = []

    def _reached(self) -> NDArray[np.bool_]:
        """The coordinates in which two paths from one point part."""
        rng, states = np.random.default_rng(0), np.tile(self.cloud.states[0, :8], (2, 1))
        inputs, length = np.ones(len(self.observation.input_names)), self.span * 1e-4
        for _ in range(3):
            noise = length**0.5 * rng.standard_normal((len(states), self.dynamics.noise_size))
            states = self.dynamics.step(states, self.time, length, inputs, noise)[0]
        return np.asarray(np.any(np.not_equal(*np.split(states, 2)), axis=0))

    def leg(self, time: float, inputs: Floats, reading: Reading | None, error: float = 0.0) -> None:
        for _ in range(MOST_LEGS):
            start = self.time
            forecast, steps, transition, step_error = self._move(time, inputs)
            arrived = self.time == time
            self.cloud, summary = self.updates.absorb(forecast, self.time, reading if arrived else None, self.chance)
            if not (np.isfinite(summary.covariance.sum()) and summary.evidence.max() > LOG_IMPOSSIBLE / 2):
                raise self.lost() if reading and arrived else self.blown_up()
            step_error += error * arrived
            self._summaries.append(summary._replace(step_error=step_error))
            self.forgetting += (1 - summary.memory.mean() - self.forgetting) / 4
            self.work += self.cloud.states.size * (4 * steps + (4 if summary.smoothing == 0 else 12))
            self.legs += 1
            if self.taken is not None:
                own = reading if arrived else None
                self.taken.append(Leg(start, self.time - start, inputs, own, steps, transition, step_error))
            if arrived:
                return
        raise self.blown_up()

    def _move(self, time: float, inputs: Floats) -> tuple[Forecast, int, Transition | None, float]:
        """Towards that time: the forecast, the steps or the transition that gave it, and their error."""
        cloud, resampled = self.updates.renewed(self.cloud, self.chance)
        if time == self.time:
            return Forecast(cloud, resampled, np.zeros(self.dimension)), 0, None, 0.0
        if self.dynamics.exact:
            transition, error = self.dynamics.transition(self.time, time - self.time, inputs)
            if not np.isfinite(transition.matrix.sum() + transition.covariance.sum()):
                raise self.blown_up()
            self.time = time
            return self.updates.linear_move(cloud, resampled, transition, self.chance), 0, transition, error
        allowed = self.accuracy * max(self.forgetting, LEAST_FORGETTING)
        while self.pace > 1e-13 * self.span:
            pairs = int(np.ceil((time - self.time) / (2 * self.pace) - 1e-6)) or 1
            length = (time - self.time) / (2 * pairs)
            states, injected, error, straying = self._steps(cloud, min(pairs, MOST_PAIRS), length, inputs)
            excess = max((error / allowed) ** (1 / (2 * self.dynamics.order)), straying / MOST_STRAYING)
            # An easy leg that is shorter than the pace says nothing against it.
            self.pace = min(length / np.clip(excess / 0.85, 0.1, 4), max(1.5 * length, self.pace), self.longest)
            if excess < 1.4:
                self.time = time if pairs <= MOST_PAIRS else self.time + 2 * MOST_PAIRS * length
                moved = cloud._replace(states=self.updates.with_carried(states, cloud))
                return Forecast(moved, resampled, injected), 2 * min(pairs, MOST_PAIRS), None, error
        raise self.blown_up()

    def _steps(self, cloud: Cloud, pairs: int, length: float, inputs: Floats) -> tuple[Floats, Floats, float, float]:
        """The states, the variance injected, the bias of their moments, and how far the coarse paths strayed.

        The last two are in standard deviations. The coarse paths have the same noise, so few of them are needed.
        """
        filters, count = cloud.weights.shape
        # Neighbours, which resampling makes copies of one particle, go to two halves that get opposite noise.
        even = (
            np.pad(cloud.states[..., : self.dimension], ((0, 0), (0, count % 2), (0, 0)), "edge")
            if count % 2
            else cloud.states[..., : self.dimension]
        )
        twins = even.reshape(-1, 2, self.dimension)
        moved, chunks = np.empty_like(twins), -(-twins.size // max(CHUNK, 2 * FEWEST_PROBES * self.dimension))
        probed = []
        for chunk in range(chunks):  # each has particles of every filter
            first = np.asfortranarray(np.concatenate([twins[chunk::chunks, 0], twins[chunk::chunks, 1]]))
            fine, coarse, injected = self._path(first, pairs, length, inputs, probe=chunk % 16 == 0)
            moved[chunk::chunks, 0], moved[chunk::chunks, 1] = np.split(fine, 2)
            if len(coarse):
                probed.append((first[: len(coarse)], fine[: len(coarse)], coarse, injected))
        states, injected = moved.reshape(filters, -1, self.dimension)[:, :count], probed[0][3]
        first, fine, coarse = (np.concatenate([parts[place] for parts in probed]) for place in range(3))
        if not np.isfinite(moved.sum() + coarse.sum()):
            return states, injected, np.inf, np.inf
        offsets = fine - fine.mean(axis=0)
        floor = 1e-3 * np.abs(fine - first).mean(axis=0) + 1e-12 * np.abs(fine[0]) + 1e-150
        spread = np.sqrt(np.mean(offsets**2, axis=0)) + floor
        gaps = (coarse - fine) / spread
        shifts = np.hstack([gaps, gaps * offsets / spread])  # of the means and of the deviations
        clear = np.abs(shifts.mean(axis=0)) - 2.5 * shifts.std(axis=0) / len(shifts) ** 0.5
        error = max(float(clear.max()), 0.0) / (2**self.dynamics.order - 1)
        return states, injected, error, float(np.sqrt(np.mean(gaps**2, axis=0).max()))

    def _path(
        self, states: Floats, pairs: int, length: float, inputs: Floats, probe: bool
    ) -> tuple[Floats, Floats, Floats]:
        """Where these rows go; where their first half does by steps twice as long; and the variance injected."""
        dynamics, half, injected = self.dynamics, len(states) // 2, np.zeros(self.dimension)
        coarse = states[: half if probe else 0]
        for now in self.time + 2 * length * np.arange(pairs):
            draws = self.chance.normal((2, dynamics.noise_size, half)) * length**0.5
            early, late = np.concatenate([draws, -draws], axis=2).mT
            states = dynamics.step(states, now, length, inputs, early)[0]
            states = dynamics.step(states, now + length, length, inputs, late)[0]
            if probe:
                coarse, push = dynamics.step(coarse, now, 2 * length, inputs, (draws[0] + draws[1]).T)
                injected += np.vecdot(push, push, axis=0) / half
        return states, coarse, injected

    def longest_piece(self, inputs: Floats) -> float:
        return super().longest_piece(inputs) if self.dynamics.exact else 2 * self.pace

    def information(self, reading: Reading) -> float:
        states = self.cloud.states[:, : max(FEWEST_PROBES, 4 * self.observation.size)]
        innovations = self.sensors(states, self.time, reading)[0].reshape(-1, self.observation.size)
        if not np.isfinite(innovations).all():
            raise self.lost()
        offsets = innovations - innovations.mean(axis=0)
        return float(np.linalg.eigvalsh(offsets.T @ offsets / len(offsets))[-1])

    def summaries(self) -> list[Summary]:
        found, self._summaries = self._summaries, []
        return found

    def sample(self, slot: int = 0) -> Sample:
        return Sample(self.cloud.states[..., self.columns([slot])], *self.cloud[1:])

    def rearrange(self, slots: list[int]) -> None:
        self.cloud = self.cloud._replace(states=self.cloud.states[..., self.columns(slots)])

    def to_arrays(self) -> dict[str, Floats]:
        clock = np.array([self.time, self.piece, self.pace, self.forgetting, self.legs, self.work])
        state = self.chance.rng.bit_generator.state
        generator = np.array([state["state"]["state"] >> shift & 0xFFFFFFFF for shift in (0, 32, 64, 96)], float)
        return {**self.cloud._asdict(), "clock": clock, "generator": generator}

    def restore(self, arrays: Mapping[str, Floats]) -> None:
        self.cloud = Cloud(*(arrays[name] for name in Cloud._fields))
        self.time, self.piece, self.pace, self.forgetting, legs, work = arrays["clock"].tolist()
        self.legs, self.work = int(legs), int(work)
        state = dict(self.chance.rng.bit_generator.state)
        position = sum(int(part) << 32 * place for place, part in enumerate(arrays["generator"]))
        self.chance.rng.bit_generator.state = state | {"state": state["state"] | {"state": position}}
