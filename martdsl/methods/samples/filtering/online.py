"""One filter that takes its readings as they come."""

__lazy_modules__ = ["pandas"]

from collections.abc import Mapping
from numbers import Real
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from martdsl.codegen.program import Program
from martdsl.errors import MartError
from martdsl.methods.samples.filtering.engines.kalman import KalmanFilter
from martdsl.methods.samples.filtering.engines.legs import Filter
from martdsl.methods.samples.filtering.engines.particles import ParticleFilter
from martdsl.methods.samples.filtering.engines.updates import FLOWS
from martdsl.methods.samples.filtering.model.records import Record, stops_of
from martdsl.methods.samples.filtering.tracking import particle_count
from martdsl.methods.samples.filtering.trials import STEP_SHARE
from martdsl.methods.samples.folds import FOLDS
from martdsl.results import Settings
from martdsl.symbolic.outline import Floats

LONGEST_GAP = 1000  # rows; after so many blanks, a continuous signal starts anew
KALMAN_ACCURACY = 1e-3  # of the pieces of a continuous signal


class OnlineFilter:
    """It may run past the end of `time`. Unless `particles` is given, it has as many as `solve` begins with in all."""

    def __init__(self, program: Program, settings: Settings) -> None:
        assert program.outline.observation is not None
        self._observation, self._seed = program.outline.observation, settings.seed
        count = particle_count(program.outline, settings)
        count *= 1 if "particles" in settings.options or settings.method in FLOWS else FOLDS
        with np.errstate(all="ignore"):
            self._filter: Filter = (
                KalmanFilter(program, (1, count), KALMAN_ACCURACY, settings.seed)
                if settings.method == "kalman"
                else ParticleFilter(program, settings, (1, count), STEP_SHARE / count**0.5)
            )
            self._filter.leg(self.time, np.zeros(len(self._observation.input_names)), None)
        self._latest, self._loglikelihood = self._filter.summaries()[-1], 0.0
        self._continuous = self._observation.entries("continuous")
        self._first_date: Any = None
        # The rows since every continuous signal was last known, and the filter as it was then.
        self._rows = [
            (self.time, np.where(self._continuous, 0.0, np.nan), np.full(len(self._observation.input_names), np.nan))
        ]
        self._before: tuple[dict[str, Floats], float] | None = None

    @property
    def time(self) -> float:
        return self._filter.time

    @property
    def mean(self) -> Floats:
        return np.array(self._filter.dynamics.domain.moved(self._latest.means, 0.0)[0])

    @property
    def covariance(self) -> Floats:
        return np.array(self._latest.covariance)

    @property
    def loglikelihood(self) -> float:
        """Of the readings so far."""
        return self._loglikelihood

    @property
    def particles(self) -> Floats:
        """Of equal weight."""
        (states,), (weights,), _ = self._filter.sample()
        rows = np.searchsorted(np.cumsum(weights)[:-1], (np.arange(len(weights)) + 0.5) / len(weights))
        return np.array(self._filter.dynamics.domain.moved(states[rows], 0.0))

    def observe(self, time: Any, value: ArrayLike | Mapping[str, ArrayLike] | None = None, /, **inputs: float) -> Self:
        """Takes a row: all the sensors side by side, or some by their names. NaN and None are missing.

        A continuous sensor gives its cumulative signal, which starts from 0 unless it is given at the first time.
        `inputs` are the `column`s, which hold until they are given again. A date counts in days from the first one.
        """
        row = self._days(time), self._values(value), self._inputs(inputs)
        if not self.time <= row[0] < np.inf:
            raise MartError(f"the filter is at time {self.time:g}, and cannot go to {row[0]:g}")
        last, self._rows[-1] = (
            self._rows[-1],
            (*self._rows[-1][:2], np.where(np.isnan(self._rows[-1][2]), row[2], self._rows[-1][2])),
        )
        blank = self._continuous & np.isnan(row[1])
        if row[0] == self.time:  # a signal has one value at a time
            self._rows[-1] = (last[0], np.where(self._continuous & ~blank, np.nan, last[1]), self._rows[-1][2])
        closes_gap = self._before is not None and bool((self._continuous & ~blank & np.isnan(last[1])).any())
        if blank.any() and self._before is None:
            self._before = self._filter.to_arrays(), self._loglikelihood
        if closes_gap and self._before:  # the signal is linear across the gap, so its rows are taken again
            self._filter.restore(self._before[0])
            self._loglikelihood = self._before[1]
        self._take([*(self._rows if closes_gap else self._rows[-1:]), row])
        self._rows.append(row)
        if not blank.any() or len(self._rows) > LONGEST_GAP:
            self._rows, self._before = [row], None
        return self

    def _take(self, rows: list[tuple[float, Floats, Floats]]) -> None:
        """The first row has been read already."""
        times, values, inputs = map(np.array, zip(*rows, strict=True))
        values[0, ~self._continuous] = np.nan
        stops = stops_of(self._observation, Record(times, values, inputs), (times[0], times[-1]))
        with np.errstate(all="ignore"):
            for stop in stops if stops[0].rows else stops[1:]:
                self._filter.go(stop)
        for summary in self._filter.summaries():
            self._latest, self._loglikelihood = summary, self._loglikelihood + float(summary.evidence[0])

    def _days(self, time: Any) -> float:
        if isinstance(time, Real):
            return float(time)
        date = pd.to_datetime(time, format="ISO8601", utc=True, errors="coerce")
        if not isinstance(date, pd.Timestamp):
            raise MartError(f"{time!r} is neither a number nor a date", remedy="write a date as 2024-01-31 13:45")
        self._first_date = self._first_date or date
        return float((date - self._first_date) / pd.Timedelta(days=1))

    def _values(self, value: ArrayLike | Mapping[str, ArrayLike] | None) -> Floats:
        sensors = self._observation.sensors
        if not isinstance(value, Mapping):
            values = _numbers(value, self._observation.size, "an observation")
        elif unknown := set(value) - {sensor.name for sensor in sensors}:
            names = ", ".join(sensor.name for sensor in sensors)
            raise MartError(f"there is no sensor named `{min(unknown)}`", remedy=f"the sensors are {names}")
        else:
            values = np.concatenate([_numbers(value.get(s.name), s.size, f"`{s.name}`") for s in sensors])
        if np.any(self._observation.entries("counts") & ((values < 0) | (values % 1 > 0))):
            raise MartError(f"a count must be a whole number from 0, not {value!r}")
        return values

    def _inputs(self, given: Mapping[str, float]) -> Floats:
        names = self._observation.input_names
        if unknown := set(given) - set(names):
            raise MartError(
                f"the model has no input `{min(unknown)}`", remedy=f"its inputs are: {', '.join(names) or 'none'}"
            )
        values = np.array([_numbers(given.get(name), 1, f"`{name}`")[0] for name in names])
        values = np.where(np.isnan(values), self._rows[-1][2], values)
        if np.isnan(values).any():
            name = names[int(np.isnan(values).argmax())]
            raise MartError(f"the input `{name}` has no value yet", remedy=f"call observe(time, value, {name}=...)")
        return values


def _numbers(value: ArrayLike | None, size: int, what: str) -> Floats:
    try:
        numbers = np.full(size, np.nan) if value is None else np.array(value, float).ravel()
    except (TypeError, ValueError):
        numbers = np.zeros(0)
    if len(numbers) != size or np.isinf(numbers).any():
        message = f"{what} must be {size} finite number{'s' * (size > 1)}, not {value!r}"
        raise MartError(message, remedy="give NaN or None for what is missing")
    return numbers
