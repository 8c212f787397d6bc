"""One-dimensional solvers from which the reference answers are built."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.integrate import solve_ivp
from scipy.interpolate import BarycentricInterpolator

Floats = NDArray[np.floating[Any]]


class Decay(NamedTuple):
    """A solution of du/dt = L u at one point, as a sum of exponentials in time."""

    rates: Floats
    amplitudes: Floats
    slope_amplitudes: Floats

    def at(self, times: Floats) -> tuple[Floats, Floats]:
        """Its value and its slope in space."""
        factors = np.exp(np.multiply.outer(times, self.rates))
        return (factors @ self.amplitudes).real, (factors @ self.slope_amplitudes).real


class Interval:
    """Collocation at Chebyshev points. A condition is a row that the values must be orthogonal to."""

    def __init__(self, low: float, high: float, size: int) -> None:
        self.x = low + (high - low) * (1 - np.cos(np.linspace(0, np.pi, size))) / 2
        self._weights = (-1.0) ** np.arange(size) * np.r_[0.5, np.ones(size - 2), 0.5]
        self.identity = np.eye(size)
        between = self._weights / self._weights[:, None] / (self.x[:, None] - self.x + self.identity)
        self.first = between - np.diag(between.sum(axis=1))
        self.second = self.first @ self.first

    def operator(self, diffusion: Any, drift: Any = 0.0, potential: Any = 0.0) -> Floats:
        """The matrix of diffusion u'' + drift u' + potential u."""
        return (self.second.T * diffusion + self.first.T * drift + self.identity * potential).T

    def at(self, point: float) -> Floats:
        """The row that interpolates."""
        return BarycentricInterpolator(self.x, self.identity, wi=self._weights)(point)

    def fixed(self, *ends: int) -> dict[int, Floats]:
        """Conditions that the values vanish at these ends, 0 or -1."""
        return {end: self.identity[end] for end in ends}

    def restrict(self, operator: Floats, conditions: dict[int, Floats]) -> tuple[Floats, Floats, NDArray[np.intp]]:
        """The operator on the free values, the map from those to all values, and their indices."""
        ends, rows = list(conditions), np.array(list(conditions.values()))
        free = np.delete(np.arange(len(self.x)), ends)
        extension = self.identity[:, free]
        extension[ends] = -np.linalg.solve(rows[:, ends], rows[:, free])
        return operator[free] @ extension, extension, free

    def levels(self, operator: Floats, conditions: dict[int, Floats]) -> Floats:
        return np.sort(np.linalg.eigvals(self.restrict(operator, conditions)[0]).real)

    def decay(self, operator: Floats, conditions: dict[int, Floats], point: float, initial: Any = 1.0) -> Decay:
        """From 1, it is the probability that the operator's diffusion has survived."""
        matrix, extension, free = self.restrict(operator, conditions)
        rates, modes = np.linalg.eig(matrix)
        parts = extension @ modes * np.linalg.solve(modes, np.broadcast_to(initial, self.x.shape)[free])
        return Decay(rates, self.at(point) @ parts, self.at(point) @ self.first @ parts)


def exit_time(axes: Sequence[Decay], size: int, discount: float = 0.0) -> tuple[float, Floats]:
    """The discounted mean exit time from a box whose coordinates move independently, and its gradient."""
    logs, step = np.linspace(-32, 6, 4 * size, retstep=True)
    times = np.exp(logs)
    survivals, slopes = np.array([axis.at(times) for axis in axes]).transpose(1, 0, 2)
    weights = step * times * np.exp(-discount * times)
    gradient = [slope * np.delete(survivals, i, axis=0).prod(axis=0) @ weights for i, slope in enumerate(slopes)]
    return survivals.prod(axis=0) @ weights, np.array(gradient)


def normal_nodes(size: int) -> tuple[Floats, Floats]:
    """The trapezoid rule for a standard normal, which converges geometrically."""
    nodes = np.linspace(-10, 10, size)
    weights = np.exp(-(nodes**2) / 2)
    return nodes, weights / weights.sum()


def march(
    rate: Callable[[Floats, Floats, Floats, Floats], Floats],
    initial: Callable[[Floats], Floats],
    span: tuple[float, float],
    duration: float,
    point: float,
    cells: int,
) -> float:
    """Solves du/dt = rate(x, u, u', u'') by central differences and Richardson's rule. `point` must be a node."""

    def on_grid(count: int) -> float:
        x, step = np.linspace(*span, count + 1, retstep=True)

        def change(_: float, u: Floats) -> Floats:
            curvature = np.pad(np.diff(u, 2) / step**2, 1, mode="edge")
            return rate(x, u, np.gradient(u, step, edge_order=2), curvature)

        final = solve_ivp(
            change, (0, duration), initial(x), "LSODA", [duration], rtol=1e-10, atol=1e-12, lband=2, uband=2
        )
        return float(np.interp(point, x, final.y[:, 0]))

    return (4 * on_grid(2 * cells) - on_grid(cells)) / 3
