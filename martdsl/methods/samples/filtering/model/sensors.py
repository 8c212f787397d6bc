"""How likely a reading is, given the state."""

from collections.abc import Callable
from math import lgamma, log, pi
from typing import Any, NamedTuple

import numpy as np

from martdsl.backend import Array
from martdsl.problem.domain import Domain
from martdsl.problem.place import Place
from martdsl.symbolic.outline import Floats, Observation, Sensor

TURNS = (-2, -1, 1, 2)  # the further images of a wrapped reading; the next has under 1e-17 of the weight
HARMONICS = (1, 2, 3, 4)  # of its Fourier series, which takes over once the noise spans `WIDE` of the period
WIDE = 0.25
ANSCOMBE = 3 / 8  # added to a count, it makes the variance of the root 1/4
SECANT = 3**0.5  # standard deviations: differences this wide give a cubic's mean slope under a Gaussian
LOG_IMPOSSIBLE = -1e200  # stands for the logarithm of 0


class Reading(NamedTuple):
    """All the sensors side by side."""

    values: Array  # (m,): 0 where missing; the slope of a continuous signal
    weights: Array  # (m,): 1, or 0 where missing; for a continuous signal the time that this stands for
    shares: Array  # (m,): 1 or 0 again; for a continuous signal that time over the time between its rows
    inputs: Array  # (C,)
    constant: Array  # (): the part of the log-likelihood that does not depend on the state


def reading_of(observation: Observation, values: Floats, inputs: Floats) -> Reading:
    """At an instant. NaN is missing."""
    seen = ~np.isnan(values)
    values = np.where(seen, values, 0.0)
    factorials = sum(lgamma(count + 1) for count in values[observation.entries("counts")])
    return Reading(values, seen * 1.0, seen * 1.0, inputs, np.asarray(-factorials, float))


def signal_of(slopes: Floats, spans: Floats, duration: float, inputs: Floats) -> Reading:
    """A stretch of continuous signals that rise at these slopes between rows `spans` apart. NaN is missing."""
    seen = ~np.isnan(slopes)
    spans = np.where(seen, spans, 1.0)
    shares = seen * duration / spans
    return Reading(
        np.where(seen, slopes, 0.0), seen * duration, shares, inputs, np.asarray(-shares @ np.log(spans) / 2)
    )


class Generated:
    """Calls a filter's generated functions on states with any leading axes."""

    def __init__(self, place: Place) -> None:
        assert place.outline.observation is not None
        self.place, self.xp, self.domain = place, place.xp, Domain(place)
        self.observation, self.dimension = place.outline.observation, place.outline.dimension
        self.periodic = bool(self.domain.periodic.any())

    def call(self, function: Callable[..., Array], states: Array, time: Array, inputs: Array, *more: Array) -> Array:
        xp = self.xp
        rows = xp.reshape(states, (-1, self.dimension))
        more = tuple(xp.reshape(part, (-1, part.shape[-1])) for part in more)
        result = self.on_rows(function, rows, time, inputs, *more)
        return xp.reshape(result, (*states.shape[:-1], *result.shape[1:]))

    def on_rows(self, function: Callable[..., Array], rows: Array, time: Array, inputs: Array, *more: Array) -> Array:
        xp = self.xp
        if self.periodic:
            rows = self.domain.moved(rows, 0.0)
        if xp is np:  # each coordinate in one run of memory, which is how the generated code reads them
            points = np.empty((len(rows), self.dimension + 1), order="F")
            points[:, :-1], points[:, -1] = rows, time
        else:
            points = xp.concat([rows, time * xp.ones_like(rows[:, :1])], axis=1)
        held = [xp.broadcast_to(inputs, (rows.shape[0], inputs.shape[0]))] if inputs.shape[0] else []
        result = function(points, *more, *held)
        return np.asfortranarray(result) if xp is np and result.ndim == 2 else result


def summed(xp: Any, entries: Array, reading: Reading) -> Array:
    """The log-likelihoods of whole readings."""
    return entries @ xp.ones(entries.shape[-1]) + reading.constant


class Sensors(Generated):
    def __call__(self, states: Array, time: Array, reading: Reading) -> tuple[Array, Array]:
        """The innovations (filters, n, m), in units of the noise, and the log-likelihoods (filters, n)."""
        innovations, entries = self.by_entry(states, time, reading)
        return innovations, summed(self.xp, entries, reading)

    def by_entry(self, states: Array, time: Array, reading: Reading) -> tuple[Array, Array]:
        """The innovations, and each one's part of the log-likelihood."""
        found, start = [], 0
        for sensor in self.observation.sensors:
            own = slice(start, start + sensor.size)
            part = Reading(reading.values[own], reading.weights[own], reading.shares[own], *reading[3:])
            found.append(self._read(sensor, states[..., : self.dimension], time, part))
            start = own.stop
        if len(found) == 1:
            return found[0]
        return self.xp.concat([part[0] for part in found], axis=-1), self.xp.concat(
            [part[1] for part in found], axis=-1
        )

    def function(self, name: str, sensor: Sensor) -> Callable[..., Array]:
        function: Callable[..., Array] = getattr(self.place.module, f"observation_{name}{sensor.suffix}")
        return function

    def linearised(self, means: Array, spreads: Array, time: Array, reading: Reading) -> tuple[Array, Array, Array]:
        """At means (filters, D): the innovations, their slopes (filters, m, D) across the spreads, and the log."""
        xp, size = self.xp, means.shape[-1]
        reach = SECANT * spreads + 1e-9 * xp.abs(means) + 1e-150
        steps = reach[:, None] * xp.eye(size)
        points = means[:, None] + xp.concat([steps, -steps, xp.zeros_like(steps[:, :1])], axis=1)
        innovations, logs = self(points, time, reading)
        slopes = (innovations[:, :size] - innovations[:, size:-1]).mT / (2 * reach[:, None])
        return innovations[:, -1], xp.where(xp.isfinite(slopes), slopes, 0.0), logs[:, -1]

    def _read(self, sensor: Sensor, states: Array, time: Array, reading: Reading) -> tuple[Array, Array]:
        xp, (values, weights, shares, inputs, _) = self.xp, reading
        means = self.call(self.function("mean", sensor), states, time, inputs)
        if sensor.kind == "counts":
            logs = xp.where(values > 0, values * xp.log(xp.where(values > 0, means, 1.0)), 0.0) - means
            logs = xp.where(means < 0, xp.nan, xp.clip(logs, min=LOG_IMPOSSIBLE))
            innovations = 2 * weights * (xp.sqrt(values + ANSCOMBE) - xp.sqrt(means + ANSCOMBE))
            return innovations, xp.where(weights > 0, logs, 0.0)
        misses, where = values - means, states[:1, :1] if sensor.even_noise else states
        if sensor.correlated:
            seen = xp.sign(weights)
            covariance = self.call(self.function("covariance", sensor), where, time, inputs)
            root = xp.linalg.cholesky(covariance * seen * seen[:, None] + (1 - seen) * xp.eye(sensor.size))
            misses = misses * xp.sqrt(weights)
            if sensor.even_noise:
                white = misses @ xp.linalg.inv(root[0, 0]).T
            else:
                white = xp.linalg.solve(root, misses[..., None])[..., 0]
            deviations = xp.linalg.diagonal(root)
        else:
            deviations = xp.sqrt(self.call(self.function("variance", sensor), where, time, inputs))
            if sensor.period:
                misses = misses - sensor.period * xp.round(misses / sensor.period)
            white = misses * (xp.sqrt(weights) / deviations)
        logs = -0.5 * white * white - (xp.log(deviations) + log(2 * pi) / 2) * shares
        if sensor.period:
            logs = logs + self._further_turns(misses / sensor.period, deviations / sensor.period) * weights
        return white, logs

    def _further_turns(self, misses: Array, deviations: Array) -> Array:
        """The logarithm of the wrapped normal density over its nearest image. The period is 1."""
        xp = self.xp
        images = sum(xp.exp(-turn * (2 * misses + turn) / (2 * deviations**2)) for turn in TURNS)
        waves = sum(2 * xp.exp(-2 * (pi * k * deviations) ** 2) * xp.cos(2 * pi * k * misses) for k in HARMONICS)
        series = xp.log(xp.abs(1 + waves) * deviations * (2 * pi) ** 0.5) + (misses / deviations) ** 2 / 2
        return xp.where(deviations < WIDE, xp.log1p(images), series)
