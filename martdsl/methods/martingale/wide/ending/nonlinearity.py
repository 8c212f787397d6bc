"""How far an equation is from linear about a trial function, and so what a correction along paths leaves out."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from martdsl.methods.martingale.wide.ansatz import WideAnsatz
from martdsl.paths.linearised import ChartJet, ChartOperator
from martdsl.symbolic.outline import Floats

PROBE = 0.1  # of the solution's size: the error at which the second differences are taken
DIRECTIONS = 8


class Nonlinearity(NamedTuple):
    """The remainder is half the equation's second derivative at the error, summed along the paths."""

    curving: float  # the Hessian by the gradient is about this times the diffusion
    departure: float  # and departs from that by up to this
    by_value: float  # the second derivative by the unknown
    rate: float  # the size of the first

    def remainder(self, variance: float, mean_square: float, duration: float) -> float:
        """The sums' variance is the integral of the error's squared slope along the noise, by Itô's isometry."""
        discounted = abs(self.curving) * min(np.expm1(self.rate * duration), 1 + self.rate * duration)
        sizes = [(self.departure + discounted, variance), (self.by_value * duration, mean_square)]
        return sum(factor * size for factor, size in sizes if factor) / 2


def usual_curving(operator: ChartOperator, y: Floats) -> float:
    """The drift's answer to a unit slope of a flat function, over the diffusion's."""
    size = operator.dimension
    y, zeros = np.repeat(y, size, axis=0), np.zeros((size, 1))
    slopes = np.eye(size, y.shape[1])[:, None] / np.linalg.norm(operator.root(y)[0])
    up, down = (operator.linearise(y, ChartJet(zeros, sign * slopes, zeros)).drift for sign in (1, -1))
    return float(np.sum((up - down) * slopes[:, 0, :size]) / 2 / np.sum(operator.along_noise(y, slopes) ** 2))


def nonlinearity(host: WideAnsatz, weights: Mapping[str, Floats], y: Floats, rng: np.random.Generator) -> Nonlinearity:
    operator, plan, equation = host.operator, host.plan, host.operator.outline.equation
    assert equation is not None
    if equation.linear:
        return Nonlinearity(float(plan.logarithm), 0.0, 0.0, 0.0)
    jet, size = host.jet(dict(weights), y), operator.dimension
    local, ratios, mixed = operator.linearise(y, jet), [], []
    unit = PROBE * plan.scale / (plan.speed[0] * np.sqrt(plan.duration * size))
    for _ in range(DIRECTIONS):
        change = np.zeros_like(jet.gradient)
        change[:, 0, :size] = unit * rng.standard_normal((len(y), size))
        up, down = (operator.linearise(y, jet._replace(gradient=jet.gradient + sign * change)) for sign in (1, -1))
        turned, squares = (up.drift - down.drift) / 2, np.sum(operator.along_noise(y, change)[:, 0] ** 2, axis=1)
        curving = np.sum(turned * change[:, 0, :size]) / np.sum(squares)
        # What is not the diffusion's own image of the change, in the same units.
        rest = turned - curving * operator.shock(y, operator.along_noise(y, change)[:, 0])
        ratios.append((curving, np.sqrt(np.sum((rest / plan.speed[0]) ** 2) / np.sum(squares))))
        mixed.append(np.sqrt(np.mean((up.rate - down.rate) ** 2 / 4 / squares) * size))
    curving, departure = np.mean(ratios, axis=0)
    up, down = (operator.linearise(y, jet._replace(value=jet.value + sign * PROBE * plan.scale)) for sign in (1, -1))
    by_value = np.sqrt(np.mean((up.rate - down.rate) ** 2)) / (2 * PROBE * plan.scale)
    cross, root = float(np.mean(mixed)), np.sqrt(plan.duration)  # 2ab <= a^2/c + c b^2 shares the mixed term out
    exact = 1e-9 * abs(curving)
    curving = 0.0 if abs(curving) * plan.scale < 1e-9 else curving
    departure = 2 * departure * (departure > exact) + cross * root
    return Nonlinearity(
        float(curving), float(departure), float(by_value + cross / root), float(np.abs(local.rate).mean())
    )
