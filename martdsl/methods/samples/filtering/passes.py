"""Filters on their way along a track, with all that they have recorded. A pass can stop and go on at any reading."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from martdsl.codegen.program import Program
from martdsl.methods.samples.filtering.particles import Filters
from martdsl.methods.samples.gain.weak_form import FOLDS
from martdsl.problem.domain import Domain
from martdsl.problem.place import on_host
from martdsl.problem.quantities import Nodes, evaluate, integrate
from martdsl.results import Derivatives
from martdsl.symbolic.outline import Floats, Outline, Quantity


class Readings(NamedTuple):
    times: Floats
    values: Floats
    truth: Floats | None = None  # of a simulated track, at the same times and at the start


class Pass:
    """It stops at the start, at each reading, at each report and at the end."""

    def __init__(self, program: Program, filters: Filters, readings: Readings) -> None:
        outline = program.outline
        assert outline.time is not None and outline.observation is not None
        self.program, self.filters, self.continuous = program, filters, outline.observation.continuous
        start, end = outline.time.start, outline.time.end
        marks = np.unique([start, end, *(_time_of(outline, quantity) for quantity in outline.reports)])
        nearest = marks[np.abs(readings.times[:, None] - marks).argmin(axis=1)]
        times = np.where(np.abs(readings.times - nearest) <= 1e-9 * (end - start), nearest, readings.times)
        self.stops = np.union1d(marks, times[(times > start) & (times < end)])
        self._readings = Readings(times, readings.values)
        if self.continuous:
            self._readings = Readings(self.stops, between(self.stops, times, readings.values))
        self._domain = Domain(on_host(program))
        self.means: list[Floats] = []
        self.covariances: list[Floats] = []
        self.reports: dict[str, Floats] = {}  # pooled, then with each filter left out

    @property
    def finished(self) -> bool:
        return len(self.means) == len(self.stops)

    def step(self) -> None:
        """To the next stop."""
        index, (times, values, _) = len(self.means), self._readings
        stop = float(self.stops[index])
        if not self.continuous:
            self.filters.advance(stop)
            for reading in values[np.searchsorted(times, stop) : np.searchsorted(times, stop, "right")]:
                self.filters.update(reading, 1.0)
        elif index:
            self.filters.follow(stop, (values[index] - values[index - 1]) / (stop - times[index - 1]))
        self._record(stop)

    def to_arrays(self, prefix: str) -> dict[str, Floats]:
        arrays = {"means": np.array(self.means), "covariances": np.array(self.covariances), **self.filters.to_arrays()}
        arrays |= {f"report.{name}": rows for name, rows in self.reports.items()}
        return {prefix + name: array for name, array in arrays.items()}

    def restore(self, arrays: Mapping[str, Floats], prefix: str) -> None:
        own = {name.removeprefix(prefix): array for name, array in arrays.items() if name.startswith(prefix)}
        self.means, self.covariances = list(own["means"]), list(own["covariances"])
        self.reports = {name.removeprefix("report."): rows for name, rows in own.items() if name.startswith("report.")}
        self.filters.restore(own)

    def _record(self, now: float) -> None:
        outline, (states, weights) = self.program.outline, self.filters.weighted()
        rows, masses = self._domain.moved(states.reshape(-1, states.shape[-1]), 0.0), weights.ravel() / FOLDS
        self.means.append(masses @ rows)
        offsets = rows - self.means[-1]
        self.covariances.append((offsets.T * masses) @ offsets)
        for quantity in outline.reports:
            if _time_of(outline, quantity) == now:
                timed = np.insert(rows, rows.shape[1], now, 1)
                self.reports[quantity.name] = _report(self.program, quantity, timed, weights)


def between(times: Floats, known: Floats, values: Floats) -> Floats:
    return np.column_stack([np.interp(times, known, column) for column in values.T])


def _report(program: Program, quantity: Quantity, rows: Floats, weights: Floats) -> Floats:
    """The replicates are NaN where every particle gives the same, and only states farther out would not."""
    timed = replace(quantity, point=np.append(np.zeros(rows.shape[1] - 1), rows[0, -1]))

    def value(states: Floats, kept: Floats) -> Floats:
        mass = (kept[:, None] * weights).ravel() / kept.sum()
        integrals = integrate(program, Nodes(states, Derivatives(states[:, 0]), 0 * mass, mass))
        return np.asarray(evaluate(program, timed, None, None, integrals))

    values = np.array([value(rows, kept) for kept in np.vstack([np.ones(FOLDS), 1 - np.eye(FOLDS)])])
    rounding = 1e-10 * np.abs(values[0])
    if np.any(same := np.ptp(values, axis=0) <= rounding):
        with np.errstate(all="ignore"):
            farther = value(rows + 9 * (rows - rows[0]), np.ones(FOLDS))
        values[1:] = np.where(same & (np.abs(farther - values[0]) > rounding), np.nan, values[1:])
    return values


def _time_of(outline: Outline, quantity: Quantity) -> float:
    assert outline.time is not None
    return outline.time.end if quantity.point is None else float(quantity.point[-1])
