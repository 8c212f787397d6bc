"""Functions in which an error's slowest modes are sought. A network offers its own last layer."""

from collections.abc import Callable
from typing import Protocol

import numpy as np

from martdsl.numerics.jets import Calculus, Functional, Jet
from martdsl.problem.operators import Linearised
from martdsl.problem.trial import Trial
from martdsl.symbolic.outline import Floats

type Tested = Callable[[Functional], Floats]  # a functional of each member of the basis, as (n, members)

RIDGES = 96
RIDGE_SLOPE = 0.7  # per spread: gentle, since the slowest modes are the smoothest


class Basis(Protocol):
    def __call__(self, x: Floats) -> tuple[Linearised, Tested]:
        """Both at once, since a network finds them in one pass."""


def values(local: Linearised, tested: Tested) -> Floats:
    zero = np.zeros(len(local.value))
    return tested(Functional(zero + 1, 0 * local.gradient, zero))


def slopes(tested: Tested, along: Floats) -> Floats:
    zero = np.zeros(len(along))
    return tested(Functional(zero, along, zero))


class RidgeBasis:
    """For any field: its own components, a constant, and random tanh ridges. A periodic axis is read as an angle."""

    def __init__(self, trial: Trial, rng: np.random.Generator) -> None:
        self.trial, self.problem = trial, trial.problem
        size = self.problem.dimension
        self.weights = rng.normal(0, RIDGE_SLOPE / np.sqrt(size), (2, size, RIDGES))
        self.biases = rng.normal(size=RIDGES)

    def __call__(self, x: Floats) -> tuple[Linearised, Tested]:
        local = self.trial.linearise(x)
        calculus = Calculus(local.metric)
        inner = self._ridge_inputs(x, calculus)
        step = np.tanh(inner.value)
        ridges = calculus.chain(inner, step, 1 - step**2, -2 * step * (1 - step**2))
        members = [inner.columns(slice(1)).affine(0.0, 1.0), ridges]
        if self.problem.form == "modes":  # these must vanish where the modes do
            members = [local.jet, calculus.times(ridges, local.jet.columns(slice(1)))]
        value, gradient, curvature = calculus.join(members)

        def tested(functional: Functional) -> Floats:
            by_slope = (gradient @ functional.by_gradient[:, :, None])[..., 0]
            return np.asarray(
                functional.by_value[:, None] * value + by_slope + functional.by_curvature[:, None] * curvature
            )

        return local, tested

    def _ridge_inputs(self, x: Floats, calculus: Calculus) -> Jet:
        domain, (first, second) = self.problem.domain, self.weights
        offset, turning = x - self.problem.scales.centre, domain.periodic
        rate = np.where(turning, 2 * np.pi / (domain.upper - domain.lower), 1 / self.problem.length)
        y = offset * rate
        along = np.where(turning, np.sin(y), y), np.where(turning, np.cos(y), 1.0), -np.sin(y) * turning
        round_ = np.cos(y) * turning, -np.sin(y) * turning, -np.cos(y) * turning
        gradient = (along[1] * rate)[:, None] * first.T + (round_[1] * rate)[:, None] * second.T
        a = calculus.metric.diagonal() * rate**2
        curvature = (a * along[2]) @ first + (a * round_[2]) @ second
        return Jet(along[0] @ first + round_[0] @ second + self.biases, gradient, curvature)
