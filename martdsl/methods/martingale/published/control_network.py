"""The second network of `deepmartnet` for control: the feedback control itself (equation 3.12)."""

from dataclasses import dataclass

import numpy as np

from martdsl.backend import Array
from martdsl.problem.problem import Problem
from martdsl.symbolic.outline import Floats

WIDTH = 16


class ControlNetwork:
    """One tanh layer and a linear skip on the standardised state and time, projected onto the set of controls."""

    def __init__(self, problem: Problem) -> None:
        self.place = problem.place
        assert self.place.outline.control is not None
        self.centre, self.length = problem.placed.centre, problem.placed.length
        self.inputs = len(problem.scales.centre) + 1
        self.outputs = sum(len(factor.lower) for factor in self.place.outline.control.factors)

    def init(self, control: Floats, rng: np.random.Generator) -> Floats:
        """Gives the one control everywhere."""
        head = np.zeros((WIDTH + self.inputs, self.outputs))
        head[-1] = control
        return np.append(rng.normal(0, self.inputs**-0.5, self.inputs * WIDTH), head)

    def control(self, weights: Array, x: Array) -> Array:
        xp, split = self.place.xp, self.inputs * WIDTH
        y = xp.concat([(x - self.centre) / self.length, xp.ones_like(x[:, :1])], axis=1)
        hidden = xp.tanh(y @ weights[:split].reshape(self.inputs, WIDTH))
        return self.place.module.project(xp.concat([hidden, y], axis=1) @ weights[split:].reshape(-1, self.outputs))


@dataclass(frozen=True, eq=False)
class ControlLaw:
    """That network at its trained weights, on the host."""

    problem: Problem
    weights: Floats

    def __call__(self, x: Floats) -> Floats:
        return np.asarray(ControlNetwork(self.problem).control(self.weights, x))
