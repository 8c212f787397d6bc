"""Kalman's filter, which is exact for a linear Gaussian model. Its carried states make it a fixed-point smoother."""

__lazy_modules__ = ["scipy.special"]

from collections.abc import Mapping

import numpy as np
from scipy.special import ndtri

from martdsl.codegen.program import Program
from martdsl.methods.samples.filtering.engines.legs import Filter, Sample, Summary
from martdsl.methods.samples.filtering.model.dynamics import root_of
from martdsl.methods.samples.filtering.model.sensors import Reading
from martdsl.symbolic.outline import Floats, Normal

UNCORRELATED = 1e-13  # a carried state that is correlated less with the present one has nothing more to learn


class KalmanFilter(Filter):
    """`shape` is that of the samples over which reports are averaged."""

    def __init__(self, program: Program, shape: tuple[int, int], accuracy: float, seed: int) -> None:
        super().__init__(program, accuracy)
        assert program.outline.start is not None
        (prior,) = program.outline.start.components
        assert isinstance(prior, Normal)
        self.shape, self.seed, self.mean = shape, seed, np.array(prior.mean, float)
        self.covariance = np.diag(prior.spread**2.0) if prior.spread.ndim == 1 else prior.spread @ prior.spread.T
        self._summaries: list[Summary] = []
        self._standard: Floats | None = None

    def leg(self, time: float, inputs: Floats, reading: Reading | None, error: float = 0.0) -> None:
        size, evidence, step_error = self.dimension, 0.0, 0.0
        if time > self.time:
            (matrix, shift, noise, _), step_error = self.dynamics.transition(self.time, time - self.time, inputs)
            self.mean[:size] = matrix @ self.mean[:size] + shift
            self.covariance[:size] = matrix @ self.covariance[:size]
            self.covariance[:, :size] = self.covariance[:, :size] @ matrix.T
            self.covariance[:size, :size] += noise
            if not np.isfinite(self.covariance.sum() + self.mean.sum()):
                raise self.blown_up()
            self.time = time
        before = self.covariance.diagonal()[:size] + 1e-300
        if reading:
            innovation, slopes, log = self._linearised(reading)
            cross = slopes @ self.covariance[:size]
            total = cross[:, :size] @ slopes.T + np.eye(len(slopes))
            if not np.isfinite(log + total.sum()):
                raise self.lost()
            solved = np.linalg.solve(total, np.column_stack([cross, innovation]))
            gain, weighted = solved[:, :-1].T, solved[:, -1]
            evidence = log + ((innovation - weighted) @ innovation - np.linalg.slogdet(total)[1]) / 2
            kept = np.eye(len(gain))
            kept[:, :size] -= gain @ slopes
            self.mean = self.mean - gain @ innovation
            self.covariance = kept @ self.covariance @ kept.T + gain @ gain.T  # Joseph's form stays positive
        covariance, filters = self.covariance[:size, :size].copy(), self.shape[0]
        means, memory = np.tile(self.mean[:size], (filters, 1)), np.sqrt(np.abs(covariance.diagonal()) / before)
        evidences = np.full(filters, evidence)
        self._summaries.append(
            Summary(means, covariance, np.zeros(filters), evidences, 0.0, 0.0, 0.0, memory, step_error)
        )
        self.legs += 1

    def _linearised(self, reading: Reading) -> tuple[Floats, Floats, float]:
        """The sensors are linear, so differences may be as wide as keeps rounding small."""
        mean = self.mean[None, : self.dimension]
        reach = np.abs(mean) + np.sqrt(np.abs(self.covariance.diagonal()[: self.dimension])) + 1
        innovations, slopes, logs = self.sensors.linearised(mean, reach, self.time, reading)
        return innovations[0], slopes[0], float(logs[0])

    def information(self, reading: Reading) -> float:
        slopes, size = self._linearised(reading)[1], self.dimension
        return float(np.linalg.eigvalsh(slopes @ self.covariance[:size, :size] @ slopes.T)[-1])

    def summaries(self) -> list[Summary]:
        found, self._summaries = self._summaries, []
        return found

    def sample(self, slot: int = 0) -> Sample:
        columns = self.columns([slot])
        if self._standard is None:
            self._standard = _standard_sample(*self.shape, self.dimension, np.random.default_rng(self.seed))
        states = self.mean[columns] + self._standard @ root_of(np, self.covariance[np.ix_(columns, columns)]).T
        return Sample(states, np.full(states.shape[:2], 1 / states.shape[1]), np.zeros(len(states)))

    def forgotten(self, slot: int, memory: float) -> bool:
        own, spread = self.columns([slot]), np.sqrt(np.abs(self.covariance.diagonal()))
        bound = UNCORRELATED * np.outer(spread[own], spread[: self.dimension])
        return bool(np.all(np.abs(self.covariance[own, : self.dimension]) <= bound))

    def rearrange(self, slots: list[int]) -> None:
        columns = self.columns(slots)
        self.mean, self.covariance = self.mean[columns], self.covariance[np.ix_(columns, columns)]

    def to_arrays(self) -> dict[str, Floats]:
        clock = np.array([self.time, self.piece, self.legs])
        return {"mean": self.mean.copy(), "covariance": self.covariance.copy(), "clock": clock}

    def restore(self, arrays: Mapping[str, Floats]) -> None:
        self.mean, self.covariance = np.array(arrays["mean"]), np.array(arrays["covariance"])
        self.time, self.piece, legs = arrays["clock"].tolist()
        self.legs = int(legs)


def _standard_sample(filters: int, count: int, size: int, rng: np.random.Generator) -> Floats:
    """Latin hypercubes of mirrored pairs, whitened: every polynomial up to the third degree is averaged exactly."""
    half = max(count // 2, 2 * size)
    strata = rng.permuted(np.broadcast_to(np.arange(half)[:, None], (filters, half, size)), axis=1)
    points = ndtri((strata + rng.random(strata.shape)) / (2 * half)) * rng.choice([-1, 1], strata.shape)
    sizes, axes = np.linalg.eigh(points.mT @ points / half)
    points = points @ (axes / np.sqrt(sizes)[:, None]) @ axes.mT
    return np.concatenate([points, -points], axis=1)[:, : max(2 * half, count)]
