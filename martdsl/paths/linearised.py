"""An equation about a trial function: its residual, and the process whose paths carry that residual to the error.

Paths live in a chart, where an axis whose noise is in proportion to it is read by its logarithm. Noise that is
constant there can be stepped to second order, and a geometric Brownian motion exactly.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from martdsl.backend import Array
from martdsl.problem.domain import Domain
from martdsl.problem.place import Place
from martdsl.symbolic.outline import Floats

JITTER = 1e-10  # of a covariance's diagonal, so that a singular one has a Cholesky factor


class ChartJet(NamedTuple):
    """k functions at n points of the chart."""

    value: Array  # (n, k)
    gradient: Array  # (n, k, columns), with time last
    curvature: Array  # (n, k): diffusion : hessian


class Coefficients(NamedTuple):
    """The error e of the trial function solves `de/dt + drift . grad e + curvature / 2 + rate * e = -residual`."""

    residual: Array  # (n,)
    drift: Array  # (n, D)
    rate: Array  # (n,)


class PathChart(NamedTuple):
    logarithmic: NDArray[np.bool_]  # (D,)
    root: Floats | None  # (D, D), with a row for each direction of the noise; None if the noise varies

    def coordinates(self, x: Floats) -> Floats:
        y, axes = np.array(x, float), np.flatnonzero(self.logarithmic)
        y[:, axes] = np.log(np.maximum(y[:, axes], np.finfo(float).tiny))
        return y


class ChartOperator:
    """With `logarithm`, the equation is linear and homogeneous, and the trial function stands for log(u)."""

    def __init__(
        self,
        place: Place,
        chart: PathChart,
        logarithm: bool,
        cholesky: Callable[[Array], Array] = np.linalg.cholesky,
        root: Array | None = None,
    ) -> None:
        """A `root` on the device takes the place of the chart's."""
        self.place, self.chart, self.logarithm, self._cholesky = place, chart, logarithm, cholesky
        self.xp, self.module, self.outline = place.xp, place.module, place.outline
        self.domain = Domain(place)
        self.dimension = place.outline.dimension
        self.time = place.outline.time
        self.absorbing = bool(self.outline.boundaries) and not self.outline.eigenvalue
        self._logarithmic = place.put(np.append(chart.logarithmic, [False] * bool(self.time)).astype(bool))
        self._root = None if chart.root is None else place.put(chart.root[None]) if root is None else root[None]
        # The inverse of the diffusion, where that is constant.
        self.precision = None if chart.root is None else place.put(np.linalg.pinv(chart.root.T @ chart.root))
        self._identity = place.put(np.eye(self.dimension))

    def points(self, y: Array) -> Array:
        """The user's coordinates."""
        xp = self.xp
        if not self.chart.logarithmic.any():
            return y
        return xp.where(self._logarithmic, xp.exp(xp.where(self._logarithmic, y, 0.0)), y)

    def stretch(self, x: Array) -> Array:
        """The derivative of each of the user's coordinates by the chart's."""
        return self.xp.where(self._logarithmic, x, 1.0) if self.chart.logarithmic.any() else self.xp.ones_like(x[:1])

    def time_left(self, y: Array) -> Array:
        """Until the data."""
        assert self.time is not None
        return self.time.end - y[:, -1] if self.time.data_at_end else y[:, -1] - self.time.start

    def moved(self, y: Array, step: Array, dt: Array) -> Array:
        """After a step in space, and `dt` nearer to the data. Periodic axes are not wrapped."""
        space = y[:, : self.dimension] + step
        if self.time is None:
            return space
        return self.xp.concat([space, y[:, -1:] + (dt if self.time.data_at_end else -dt)[:, None]], axis=1)

    def diffusion(self, x: Array) -> Array:
        return self.module.diffusion(x, self.xp.zeros_like(x[:, 0]), self.xp.zeros_like(x))

    def root(self, y: Array) -> Array:
        """(n or 1, D, D): the directions of the noise in the chart, one a row."""
        if self._root is not None:
            return self._root
        xp, x = self.xp, self.points(y)
        diffusion = self.diffusion(x)
        if diffusion.ndim == 3:
            jitter = (JITTER * xp.linalg.diagonal(diffusion) + 1e-300)[:, None] * self._identity
            root = xp.matrix_transpose(self._cholesky(diffusion + jitter))
        else:
            root = xp.sqrt(xp.abs(xp.reshape(diffusion, (diffusion.shape[0], 1, -1)))) * self._identity
        return root / self.stretch(x)[:, None, : self.dimension]

    def shock(self, y: Array, noise: Array) -> Array:
        return (
            noise @ self._root[0] if self._root is not None else self.xp.sum(noise[:, :, None] * self.root(y), axis=1)
        )

    def along_noise(self, y: Array, vectors: Array) -> Array:
        """The products of the vectors (n, k, D) with each direction of the noise."""
        root = self.xp.matrix_transpose(self.root(y))
        return vectors[..., : self.dimension] @ (root[0] if root.shape[0] == 1 else root)

    def _ito(self, y: Array) -> Array:
        """What the chart takes from the drift."""
        return self.xp.where(self._logarithmic[: self.dimension], self.xp.sum(self.root(y) ** 2, axis=1) / 2, 0.0)

    def jet(self, name: str, y: Array) -> ChartJet:
        """Of one of the module's functions that come with their derivatives."""
        x = self.points(y)
        gradient = getattr(self.module, f"{name}_gradient")(x)
        curvature = getattr(self.module, f"{name}_curvature")(x, self.diffusion(x))
        if self.chart.logarithmic.any():
            gradient = gradient * self.stretch(x)[:, None]
            curvature = curvature + 2 * self.xp.sum(self._ito(y)[:, None] * gradient[..., : self.dimension], axis=2)
        return ChartJet(getattr(self.module, name)(x), gradient, curvature)

    def final_data(self, y: Array) -> Array:
        """What the trial function should be at the time of the data."""
        data = self.module.time_data(self.points(y))[:, 0]
        return self.xp.log(self.xp.clip(data, 1e-300, None)) if self.logarithm else data

    def linearise(self, y: Array, jet: ChartJet | None) -> Coefficients:
        """About the jet's first function, or about zero."""
        xp, size, x = self.xp, self.dimension, self.points(y)
        if jet is None:
            value, gradient, curvature = xp.zeros_like(y[:, 0]), xp.zeros_like(y), xp.zeros_like(y[:, 0])
        else:
            value, gradient, curvature = (part[:, 0] for part in jet)
        stretch = self.stretch(x)
        state = x, xp.ones_like(value) if self.logarithm else value, gradient / stretch
        if self.outline.control:
            state = *state, self.module.best(*state)  # type: ignore[assignment]
        residual = curvature / 2 + self.module.lower_order(*state)
        drift = (self.module.drift(*state) / stretch)[:, :size]
        if self.chart.logarithmic.any():
            residual = residual - xp.sum(self._ito(y) * gradient[:, :size], axis=1)
            drift = drift - self._ito(y)
        if not self.logarithm:
            return Coefficients(residual, drift, self.module.potential(*state))
        slopes = self.along_noise(y, gradient[:, None])[:, 0]
        return Coefficients(
            residual + xp.sum(slopes**2, axis=1) / 2, drift + self.shock(y, slopes), xp.zeros_like(value)
        )
