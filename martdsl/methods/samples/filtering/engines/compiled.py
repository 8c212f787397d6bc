"""The particle filters as one compiled loop on a backend.

A loop that is compiled cannot adapt its steps. So a small filter goes ahead on the host and finds the legs, and the
loop takes them again, a block at a time, with nothing sent back to the host in between.
"""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from martdsl.backend import Array, Key
from martdsl.codegen.program import Program
from martdsl.methods.samples.filtering.engines.chance import Chance, DeviceChance, mirrored
from martdsl.methods.samples.filtering.engines.legs import Filter, Sample, Summary
from martdsl.methods.samples.filtering.engines.particles import Leg, ParticleFilter
from martdsl.methods.samples.filtering.engines.updates import Cloud, Forecast, Updates
from martdsl.methods.samples.filtering.model.dynamics import Transition
from martdsl.methods.samples.filtering.model.records import Stop
from martdsl.methods.samples.filtering.model.sensors import LOG_IMPOSSIBLE, Reading, reading_of
from martdsl.numerics.trees import map_arrays
from martdsl.problem.place import on_device
from martdsl.problem.sampling.laws import draw
from martdsl.results import Settings
from martdsl.symbolic.outline import Floats

SCOUTS = 2000  # particles of the filter that goes ahead, in all; or 20 for each dimension


class CompiledFilter(Filter):
    """`block` legs run in one call. A block that `summaries` cuts short is padded with empty legs."""

    def __init__(
        self,
        program: Program,
        settings: Settings,
        shape: tuple[int, int],
        accuracy: float,
        stream: int,
        caution: float,
        block: int,
    ) -> None:
        super().__init__(program, accuracy)
        assert program.outline.start is not None
        self.backend, self.block, self.seed = program.backend, block, (settings.seed, stream)
        scouts = (1, min(max(SCOUTS, 20 * self.dimension), shape[0] * shape[1]))
        self.scout = ParticleFilter(program, Settings("hybrid", seed=settings.seed), scouts, accuracy, stream)
        self.scout.taken = []
        place, reached = on_device(program), self.scout.updates.reached
        self.updates = Updates(place, settings.method, settings, reached, caution)
        # A compiled branch costs both of its sides, so blocks that the scout took by weights alone have none.
        plain = Updates(place, "bootstrap", settings, reached) if settings.method == "hybrid" else self.updates
        self._plain, self._full = (self.backend.compile(partial(self._legs, one)) for one in (plain, self.updates))
        states = draw(program.outline.start, shape[0] * shape[1], self.scout.chance.rng).reshape(*shape, -1)
        cloud = Cloud(self.dynamics.confined(states), np.full(shape, 1 / shape[1]), np.zeros(shape[0]))
        self.cloud: Cloud = map_arrays(self.backend.asarray, cloud)
        self.steps = 0  # of every leg, once the first block has shown how many are usual
        self.blocks = 0
        missing, inputs = np.full(self.observation.size, np.nan), np.zeros(len(self.observation.input_names))
        self._nothing = reading_of(self.observation, missing, inputs)

    def go(self, stop: Stop) -> None:
        self.scout.go(stop)
        self.time, self.legs = self.scout.time, self.scout.legs
        self.work = (
            self.scout.work * self.cloud.weights.shape[0] * self.cloud.weights.shape[1] // self.scout.cloud.weights.size
        )

    def leg(self, time: float, inputs: Floats, reading: Reading | None, error: float = 0.0) -> None:
        self.scout.leg(time, inputs, reading, error)

    def information(self, reading: Reading) -> float:
        return self.scout.information(reading)

    def summaries(self) -> list[Summary]:
        legs, self.scout.taken = self.scout.taken or [], []
        self.scout.summaries()
        if not legs:
            return []
        self.steps = self.steps or max(int(np.quantile([leg.steps for leg in legs], 0.75)), 1)
        parts = [self._parts(leg) for leg in legs]
        rows = [row for own in parts for row in own]
        rows += [self._row(legs[-1]._replace(start=self.time, duration=0.0, reading=None))] * (-len(rows) % self.block)
        found, run = [], self._full if self.scout.updates.proposals else self._plain
        self.scout.updates.proposals = 0
        for block in np.split(np.array(rows), len(rows) // self.block):
            self.blocks += 1
            key = self.backend.key(int(np.random.SeedSequence([*self.seed, self.blocks]).generate_state(1)[0]))
            self.cloud, summaries = run(self.cloud, self.backend.asarray(block), key)
            found.append(summaries)
        columns = [
            np.concatenate([self.backend.to_numpy(part) for part in column]) for column in zip(*found, strict=True)
        ]
        if not (np.isfinite(columns[1]).all() and columns[3].max(axis=1).min() > LOG_IMPOSSIBLE / 2):
            raise self.blown_up()
        lasts = np.cumsum([len(own) for own in parts]) - 1
        return [
            Summary(*(column[last] for column in columns))._replace(step_error=leg.step_error)
            for leg, last in zip(legs, lasts, strict=True)
        ]

    def _parts(self, leg: Leg) -> list[Floats]:
        """As legs of the usual number of steps, of which the last has the reading."""
        count = max(-(-leg.steps // self.steps), 1)
        duration = leg.duration / count
        parts = [
            leg._replace(start=leg.start + part * duration, duration=duration, reading=None) for part in range(count)
        ]
        return [self._row(part) for part in (*parts[:-1], parts[-1]._replace(reading=leg.reading))]

    def _row(self, leg: Leg) -> Floats:
        return np.concatenate([np.ravel(field) for field in self._fields(leg)])

    def _fields(self, leg: Leg) -> list[Any]:
        fields = [leg.start, leg.duration, leg.inputs, *(leg.reading or self._nothing._replace(inputs=leg.inputs))]
        if self.dynamics.exact:
            fields += (
                leg.transition if leg.duration and leg.transition else self.dynamics.transition(0, 0, leg.inputs)[0]
            )
        return fields

    def _legs(self, updates: Updates, cloud: Cloud, rows: Array, key: Key) -> tuple[Cloud, Summary]:
        """What is compiled."""
        backend, xp, size = self.backend, self.backend.xp, self.dimension
        blank = Leg(0.0, 0.0, self._nothing.inputs, None, 0, None, 0.0)
        shapes = [np.shape(field) for field in self._fields(blank)]
        ends = np.cumsum([np.prod(shape, dtype=int) for shape in shapes]).tolist()

        def take(state: tuple[Cloud, Summary, Array], key: Key) -> tuple[Cloud, Summary, Array]:
            cloud, summaries, rows = state
            fields = [xp.reshape(rows[0, a:b], shape) for a, b, shape in zip([0, *ends], ends, shapes, strict=False)]
            (start, duration, inputs), reading, chance = fields[:3], Reading(*fields[3:8]), DeviceChance(backend, key)
            cloud, resampled = updates.renewed(cloud, chance)
            if self.dynamics.exact:
                forecast = updates.linear_move(cloud, resampled, Transition(*fields[8:]), chance)
            else:
                states, injected = self._steps(cloud.states[..., :size], start, duration, inputs, chance)
                forecast = Forecast(cloud._replace(states=updates.with_carried(states, cloud)), resampled, injected)
            cloud, summary = updates.absorb(forecast, start + duration, reading, chance)
            shifted = (xp.concat([old[1:], new[None]]) for old, new in zip(summaries, summary, strict=True))
            return cloud, Summary(*shifted), xp.roll(rows, -1, axis=0)

        filters = cloud.credit.shape[0]
        sizes = (filters, size), (size, size), (filters,), (filters,), (), (), (), (size,), ()
        summaries = Summary(*(xp.zeros((self.block, *shape)) for shape in sizes))
        return backend.scan(take, (cloud, summaries, rows), backend.split(key, self.block))[:2]

    def _steps(
        self, states: Array, start: Array, duration: Array, inputs: Array, chance: Chance
    ) -> tuple[Array, Array]:
        xp, dynamics, length = self.backend.xp, self.updates.dynamics, duration / self.steps
        shape = (*states.shape[:2], dynamics.noise_size)

        def step(state: tuple[Array, Array, Array], chance: Chance) -> tuple[Array, Array, Array]:
            states, time, injected = state
            noise = xp.reshape(mirrored(chance, shape), (-1, dynamics.noise_size)) * xp.sqrt(length)
            states, push = dynamics.step(states, time, length, inputs, noise)
            return states, time + length, injected + xp.mean(push[: shape[1]] ** 2, axis=0)

        rows = xp.reshape(states, (-1, self.dimension))
        rows, _, injected = chance.repeat(step, (rows, start, xp.zeros(self.dimension)), self.steps)
        return xp.reshape(rows, states.shape), injected

    def sample(self, slot: int = 0) -> Sample:
        states, weights, credit = map_arrays(self.backend.to_numpy, self.cloud)
        return Sample(states[..., self.columns([slot])], weights, credit)

    def rearrange(self, slots: list[int]) -> None:
        columns = self.backend.asarray(np.array(self.columns(slots)))
        self.cloud = self.cloud._replace(states=self.backend.xp.take(self.cloud.states, columns, axis=2))

    def to_arrays(self) -> dict[str, Floats]:
        cloud = {name: np.array(self.backend.to_numpy(part)) for name, part in self.cloud._asdict().items()}
        scout = {f"scout.{name}": array for name, array in self.scout.to_arrays().items()}
        return cloud | scout | {"loop": np.array([self.steps, self.blocks], float)}

    def restore(self, arrays: Mapping[str, Floats]) -> None:
        self.scout.restore({name.removeprefix("scout."): a for name, a in arrays.items() if name.startswith("scout.")})
        self.cloud = Cloud(*(self.backend.asarray(arrays[name]) for name in Cloud._fields))
        self.steps, self.blocks = map(int, arrays["loop"])
        self.time, self.legs = self.scout.time, self.scout.legs
