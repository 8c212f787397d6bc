"""The coordinates in which the network reads x."""

from math import pi

import numpy as np

from martdsl.backend import Array
from martdsl.methods.martingale.ansatz.bank import Angles, Coordinates
from martdsl.methods.martingale.ansatz.piece import Node
from martdsl.problem.coefficients import data_time
from martdsl.problem.place import Place
from martdsl.problem.problem import Problem

NEAREST_GAP = 1e-12  # spreads from the pole of a logarithm


class LogAxes(Node, tag="log-axes/1"):
    """Axes that are read by the logarithm of the distance from a pole, at or below their wall."""

    chosen: Array
    mean: Array  # of that logarithm
    spread: Array
    depth: Array  # of the pole


class Chart(Node, tag="chart/1"):
    degree: int  # of the powers of a coordinate that go before its harmonics
    log_axes: LogAxes | None = None
    velocity: Array | None = None  # of a frame that moves with the paths


class Frame:
    """A chart in one place."""

    def __init__(self, problem: Problem, chart: Chart) -> None:
        self.problem, self.chart = problem, chart
        domain, xp, put = problem.domain, problem.xp, problem.place.put
        self.centre = problem.placed.centre[: problem.dimension]
        self.length = problem.placed_length
        half_turns = np.where(domain.finite, pi * problem.length / (domain.upper - domain.lower), 0.0)
        self.angles = Angles(xp, put, half_turns * (1 + domain.periodic), domain.periodic, chart.degree)
        self.open_angles = Angles(xp, put, np.zeros(1), np.zeros(1))

    def moved(self, x: Array) -> Array:
        return x if self.chart.velocity is None else carried_to_data(self.problem.place, self.chart.velocity, x)

    def coordinates(self, space: Array) -> Coordinates:
        xp, logs = self.problem.xp, self.chart.log_axes
        affine = Coordinates((space - self.centre) / self.length, 1 / self.length[None])
        if logs is None:
            return affine
        gap = xp.where(logs.chosen, space - self.problem.domain.floor + logs.depth, 1.0)
        gap = xp.maximum(gap, NEAREST_GAP * self.length)
        return Coordinates(
            xp.where(logs.chosen, (xp.log(gap) - logs.mean) / logs.spread, affine.y),
            xp.where(logs.chosen, 1 / (gap * logs.spread), affine.slope),
            xp.where(logs.chosen, -1 / (gap**2 * logs.spread), 0.0),
        )


def carried_to_data(place: Place, velocity: Array, x: Array) -> Array:
    """Where a point that moves at this velocity stands at the time of the data."""
    assert place.outline.time is not None
    left = data_time(place.outline.time)[0] - x[:, -1:]
    return place.xp.concat([x[:, :-1] + left * velocity, x[:, -1:]], axis=1)
