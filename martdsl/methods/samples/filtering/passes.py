"""A filter on its way along a track, with all that it has recorded. A pass can stop and go on after any block."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from martdsl.codegen.program import Program
from martdsl.methods.samples.filtering.engines.legs import Filter, Sample, Summary
from martdsl.methods.samples.filtering.engines.updates import CREDIT_MEMORY
from martdsl.methods.samples.filtering.model.records import Stop
from martdsl.methods.samples.filtering.reports import Averages, averages_of, pools
from martdsl.symbolic.outline import Floats, Outline, Quantity

BLOCK = 16  # stops between two looks at the clock


class History(NamedTuple):
    """A row for each stop. Of a pool's rows, the first has all the filters, and each other leaves one out."""

    means: Floats  # (stops, pools, D)
    covariances: Floats  # (stops, D, D)
    credit: Floats  # (stops, filters)
    loglikelihoods: Floats  # (stops, pools): of the readings so far
    # These add up over the legs, and fade as the filter forgets.
    unevenness: Floats
    smoothing: Floats
    step_errors: Floats  # in standard deviations
    lasting_squares: Floats  # of the step errors, in the coordinate that forgets least
    linear_squares: Floats  # of the linear updates' biases

    @property
    def step_bias(self) -> Floats:
        return np.asarray(np.maximum(self.step_errors, np.sqrt(self.lasting_squares)))

    @property
    def linear_bias(self) -> Floats:
        """Twice the root of the sum, since each reading's bias has a sign of its own."""
        return np.asarray(2 * np.sqrt(self.linear_squares))


class Waiting(NamedTuple):
    """A report's posterior, whose smoothed twin is still being carried."""

    stop: int
    sample: Sample
    memory: float  # the share of a later reading's news that would still reach it


class Pass:
    def __init__(self, program: Program, filters: Filter, stops: list[Stop]) -> None:
        self.program, self.filters, self.stops = program, filters, stops
        measures, places = program.outline.integrals.measures, {stop.time: index for index, stop in enumerate(stops)}
        self.reported = {q.name: places[time_of(program.outline, q)] for q in program.outline.reports}
        self._wanted = set(self.reported.values())
        smoothing = (q for q in program.outline.reports if any(measures[column] == "smooth" for column in q.columns))
        self._smoothed = {self.reported[quantity.name] for quantity in smoothing}
        self.done = 0  # stops
        self.averages: dict[int, Averages] = {}  # by stop
        self._blocks: list[History] = []
        self._waiting: list[Waiting] = []

    @property
    def finished(self) -> bool:
        return self.done == len(self.stops)

    @property
    def history(self) -> History:
        self._blocks = [History(*map(np.concatenate, zip(*self._blocks, strict=True)))]
        return self._blocks[0]

    @property
    def latest(self) -> History:
        """The last block, at least."""
        return self._blocks[-1]

    def advance(self) -> None:
        """By a block of stops, or to the next report."""
        before, lasts = self.filters.legs, list[int]()
        while not self.finished and len(lasts) < BLOCK and not (lasts and self.done - 1 in self._wanted):
            self.filters.go(self.stops[self.done])
            lasts.append(self.filters.legs - before - 1)
            self.done += 1
        legs = Summary(*map(np.array, zip(*self.filters.summaries(), strict=True)))
        self._blocks.append(History(*(column[lasts] for column in self._history_of(legs))))
        faded = float(np.prod(legs.memory.max(axis=1)))
        self._waiting = [waiting._replace(memory=waiting.memory * faded) for waiting in self._waiting]
        self._report()

    def _history_of(self, legs: Summary) -> History:
        """A row for each leg."""
        credits = np.vstack([self.latest.credit[-1] if self._blocks else 0 * legs.credit[0], legs.credit[:-1]])
        top = legs.evidence.max(axis=1, keepdims=True)
        densities = (pools(CREDIT_MEMORY * credits) @ np.exp(legs.evidence - top)[..., None])[..., 0]
        loglikelihoods = np.cumsum(top + np.log(densities + 1e-300), axis=0)
        usual, longest = legs.memory.mean(axis=1), legs.memory.max(axis=1)
        sums = np.column_stack(
            [legs.unevenness, legs.smoothing, legs.step_error, legs.step_error**2, legs.linear_bias**2]
        )
        memories, carried = np.column_stack([usual, usual, usual, longest**2, usual]), np.zeros(5)
        if self._blocks:
            loglikelihoods += self.latest.loglikelihoods[-1]
            carried = np.array([column[-1] for column in self.latest[4:]])
        for row, memory in zip(sums, memories, strict=True):
            row += memory * carried
            carried = row
        return History(pools(legs.credit) @ legs.means, legs.covariance, legs.credit, loglikelihoods, *sums.T)

    def _report(self) -> None:
        """Takes the averages that are due, and has the filter carry the states that later readings still inform."""
        stop, filters, kept = self.done - 1, self.filters, [0]
        waiting, self._waiting = self._waiting, []
        for slot, one in enumerate(waiting, 1):
            if self.finished or filters.forgotten(slot, one.memory):
                self._average(one.stop, one.sample, filters.sample(slot))
            else:
                self._waiting.append(one)
                kept.append(slot)
        if stop in self._smoothed and not self.finished:
            self._waiting.append(Waiting(stop, filters.sample(), 1.0))
            kept.append(0)
        elif stop in self._wanted:
            self._average(stop, sample := filters.sample(), sample)
        if kept != list(range(len(waiting) + 1)):
            filters.rearrange(kept)

    def _average(self, stop: int, filtered: Sample, smoothed: Sample) -> None:
        history = self.latest if stop == self.done - 1 else self.history
        loglikelihoods = history.loglikelihoods[stop - self.done]
        self.averages[stop] = averages_of(self.program, self.stops[stop].time, filtered, smoothed, loglikelihoods)

    def to_arrays(self, prefix: str) -> dict[str, Floats]:
        arrays = {f"filter.{name}": array for name, array in self.filters.to_arrays().items()} | self.history._asdict()
        arrays["averaged"] = np.array(list(self.averages), float)
        arrays["waiting"] = np.array([(waiting.stop, waiting.memory) for waiting in self._waiting]).reshape(-1, 2)
        kept = [(stop, averages._asdict()) for stop, averages in self.averages.items()]
        kept += [(waiting.stop, waiting.sample._asdict()) for waiting in self._waiting]
        arrays |= {f"{stop}.{name}": part for stop, parts in kept for name, part in parts.items()}
        return {prefix + name: array for name, array in arrays.items()}

    def restore(self, arrays: Mapping[str, Floats], prefix: str) -> None:
        def parts(start: str, names: tuple[str, ...]) -> list[Floats]:
            return [arrays[f"{prefix}{start}{name}"] for name in names]

        own = prefix + "filter."
        self.filters.restore({name.removeprefix(own): array for name, array in arrays.items() if name.startswith(own)})
        self._blocks = [History(*parts("", History._fields))]
        self.done = len(self.latest.means)
        averaged, waiting = parts("", ("averaged", "waiting"))
        self.averages = {int(stop): Averages(*parts(f"{int(stop)}.", Averages._fields)) for stop in averaged}
        self._waiting = [
            Waiting(int(stop), Sample(*parts(f"{int(stop)}.", Sample._fields)), memory) for stop, memory in waiting
        ]


def time_of(outline: Outline, quantity: Quantity) -> float:
    assert outline.time is not None
    return outline.time.end if quantity.point is None else float(quantity.point[-1])
