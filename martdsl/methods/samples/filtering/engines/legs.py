"""What every filter does. A leg is a move by the dynamics, and then a reading."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from math import inf
from typing import NamedTuple

import numpy as np

from martdsl.backend import Array
from martdsl.codegen.program import Program
from martdsl.errors import MartError, UnsupportedError
from martdsl.methods.samples.filtering.model.dynamics import LinearDynamics
from martdsl.methods.samples.filtering.model.records import Stop
from martdsl.methods.samples.filtering.model.sensors import Reading, Sensors, reading_of, signal_of
from martdsl.problem.place import on_host
from martdsl.symbolic.outline import Floats

PIECES_IN_SPAN = 100  # of a continuous signal, at least
MOST_PIECES = 2000  # between two of its rows


class Summary(NamedTuple):
    """Of one leg."""

    means: Array  # (filters, D)
    covariance: Array  # (D, D), pooled
    credit: Array  # (filters,): each filter's log-weight in the pool, from its recent evidence
    evidence: Array  # (filters,): the log density of the reading
    unevenness: Array  # (): the reading's weights' relative variance, over the count; near 1 if one particle has all
    smoothing: Array  # (): the share of the forecast's variance that was replaced by Gaussian kernels
    linear_bias: Array  # (): what a linear update shifted, in standard deviations
    memory: Array  # (D,): what is left of an earlier error in each mean, in standard deviations
    step_error: Array  # (): what this leg's steps add to it


class Sample(NamedTuple):
    """A posterior, on the host."""

    states: Floats  # (filters, n, D)
    weights: Floats  # (filters, n): they sum to 1 in each filter
    credit: Floats  # (filters,)


class Filter(ABC):
    """Its steps may shift the means by about `accuracy` standard deviations.

    For smoothing, it can carry copies of the state as further columns, which later readings go on to inform.
    """

    def __init__(self, program: Program, accuracy: float) -> None:
        outline, place = program.outline, on_host(program)
        assert outline.time is not None and outline.observation is not None
        self.dynamics, self.sensors = LinearDynamics(place), Sensors(place)
        self.observation, self.dimension, self.accuracy = outline.observation, outline.dimension, accuracy
        self.time, self.span = outline.time.start, outline.time.end - outline.time.start
        self.piece = self.span / PIECES_IN_SPAN / 16
        self.splits = 1  # of each piece of a continuous signal
        self.legs = 0
        self.work = 0  # the numbers of the state that have been computed

    @abstractmethod
    def leg(self, time: float, inputs: Floats, reading: Reading | None, error: float = 0.0) -> None:
        """Moves to that time under these inputs, and takes the reading in. `error` is added to the step's."""

    @abstractmethod
    def information(self, reading: Reading) -> float:
        """The largest variance of the innovations, in any direction."""

    @abstractmethod
    def summaries(self) -> list[Summary]:
        """Of the legs since the last call."""

    @abstractmethod
    def sample(self, slot: int = 0) -> Sample:
        """Of the present state, or of a carried one."""

    @abstractmethod
    def rearrange(self, slots: list[int]) -> None:
        """Keeps these blocks of D columns. Slot 0 is the present state."""

    @abstractmethod
    def to_arrays(self) -> dict[str, Floats]: ...

    @abstractmethod
    def restore(self, arrays: Mapping[str, Floats]) -> None: ...

    def forgotten(self, slot: int, memory: float) -> bool:
        """Whether later readings can no longer inform that carried state, of which the legs have left `memory`."""
        return memory < self.accuracy / 30

    def longest_piece(self, inputs: Floats) -> float:
        if self.dynamics.exact:
            return float((8 * self.accuracy) ** 0.5 / (self.dynamics.rate(self.time, inputs) + 1e-300))
        return inf

    def go(self, stop: Stop) -> None:
        if stop.slopes is not None:
            self._follow(stop.time, stop.inputs, stop.slopes, stop.spans)
        for values, inputs in stop.rows:
            self.leg(stop.time, stop.inputs, reading_of(self.observation, values, inputs))
        if stop.slopes is None and not stop.rows:
            self.leg(stop.time, stop.inputs, None)

    def _follow(self, time: float, inputs: Floats, slopes: Floats, spans: Floats) -> None:
        """Continuous signals, by the trapezoidal rule: half of each piece is read at its start and half at its end.

        A piece that brings the information i shifts the steady posterior by about i²/8.
        """
        shortest, longest = (
            (time - self.time) / MOST_PIECES,
            min(self.span / PIECES_IN_SPAN, self.longest_piece(inputs)),
        )
        while self.time < time:
            rate = self.information(signal_of(slopes, spans, 1.0, inputs))
            self.piece = min(2 * self.piece, longest, (8 * self.accuracy) ** 0.5 / (rate + 1e-300))
            pieces = np.ceil((time - self.time) / max(self.piece, shortest) - 1e-9)
            stop = time if pieces <= 1 else self.time + (time - self.time) / pieces
            ends, length = np.linspace(self.time, stop, self.splits + 1, retstep=True)
            half = signal_of(slopes, spans, length / 2, inputs)
            for end in ends[1:]:
                self.leg(self.time, inputs, half)
                self.leg(float(end), inputs, half, min(rate * length, 2) ** 3 / 8)

    def blown_up(self) -> UnsupportedError:
        message = f"the dynamics blow up, are undefined or are too stiff to follow near time {self.time:g}"
        remedy = "check `dynamics`, and bound the domain where it is undefined"
        return UnsupportedError(message, self.observation.span, remedy)

    def lost(self) -> MartError:
        message = f"the filter cannot take in the reading at time {self.time:g}"
        remedy = "check that the observation is defined there, and the reading plausible"
        return MartError(message, self.observation.span, remedy)

    def columns(self, slots: list[int]) -> list[int]:
        return [slot * self.dimension + column for slot in slots for column in range(self.dimension)]
