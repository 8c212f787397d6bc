"""A table of readings as the stops that a filter makes."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from martdsl.symbolic.outline import Floats, Observation


class Record(NamedTuple):
    """Rows in order of time."""

    times: Floats
    values: Floats  # (rows, m); NaN is missing
    inputs: Floats  # (rows, C): each holds until the next row
    truth: Floats | None = None  # of a simulated track, at the same times


class Stop(NamedTuple):
    time: float
    inputs: Floats  # on the way here
    slopes: Floats | None  # of the continuous signals on the way here; NaN for other entries, and None if all are
    spans: Floats  # the time between the two rows that give each slope
    rows: list[tuple[Floats, Floats]]  # the readings at this instant, each with its inputs


def stops_of(observation: Observation, record: Record, marks: Iterable[float]) -> list[Stop]:
    """At the marks, and at each row between the first and the last of them."""
    fixed = np.unique(list(marks))
    nearest = fixed[np.searchsorted((fixed[1:] + fixed[:-1]) / 2, record.times)]
    times = np.where(np.abs(record.times - nearest) <= 1e-9 * (fixed[-1] - fixed[0]), nearest, record.times)
    stops = np.union1d(fixed, times[(times > fixed[0]) & (times < fixed[-1])])
    continuous = observation.entries("continuous")
    slopes, spans = np.full((2, len(stops), observation.size), np.nan)
    for entry in np.flatnonzero(continuous):
        seen = ~np.isnan(record.values[:, entry])
        gaps, rises = (
            np.pad(np.diff(part[seen]), 1, constant_values=np.nan) for part in (times, record.values[:, entry])
        )
        places = np.searchsorted(times[seen], stops[1:])
        slopes[1:, entry], spans[1:, entry] = rises[places] / gaps[places], gaps[places]
    instants = np.where(continuous, np.nan, record.values)
    read, followed = ~np.isnan(instants).all(axis=1), ~np.isnan(slopes).all(axis=1)
    firsts, ends = np.searchsorted(times, stops), np.searchsorted(times, stops, "right")
    return [
        Stop(
            float(stops[index]),
            record.inputs[max(first - 1, 0)],
            slopes[index] if followed[index] else None,
            spans[index],
            [(instants[row], record.inputs[row]) for row in range(first, end) if read[row]],
        )
        for index, (first, end) in enumerate(zip(firsts, ends, strict=True))
    ]
