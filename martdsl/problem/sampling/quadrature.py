"""Integrals over a domain: scrambled Sobol points, bent by one histogram an axis towards where the integrand is."""

__lazy_modules__ = ["scipy.special", "scipy.stats"]

from collections.abc import Callable
from math import lgamma, log, pi

import numpy as np
from scipy.special import ndtri
from scipy.stats import qmc

from martdsl.problem.domain import Domain
from martdsl.symbolic.outline import Floats

BINS = 256
TAIL = 0.7  # scale of the logistic law on a whitened unbounded axis
HALF_LINE_TAIL = 1.5  # of the exponential law on a half-line, over the points' mean depth
BASE_SHARE = 0.3  # of the points, over all the axes, that keep the base law
QUANTILES = 25
LOGIT_REACH = 9  # how far along each axis the integrand is looked at, in the base law's logit
LINE_POINTS = 2**14  # on all the lines together
MOST_LINES = 400
DEEPEST = -40  # the logarithm of a height that counts as none


class Quadrature:
    """Unbounded coordinates are whitened by the points' covariance; each ball takes one more axis, for its radius."""

    def __init__(self, domain: Domain, points: Floats, scores: Floats | None = None) -> None:
        """`scores`, the gradients of the integrand's logarithm at the points, whiten a Gaussian exactly."""
        self.domain, self.open = domain, ~domain.finite
        self.half_line = self.open & (np.isfinite(domain.lower) ^ np.isfinite(domain.upper))
        self.free = self.open & ~self.half_line
        self.wall = np.where(np.isfinite(domain.lower), domain.lower, domain.upper)[self.half_line]
        self.depth = np.mean(points[:, self.half_line] - self.wall, axis=0)
        self.mean = points[:, self.free].mean(axis=0)
        spread = points[:, self.free] - self.mean
        covariance = spread.T @ spread / len(points)
        if scores is not None and self.free.any():
            size, slopes = np.sqrt(np.diag(covariance)), scores[:, self.free]
            stiffness = -np.linalg.solve(covariance, spread.T @ slopes / len(points)) * size * size[:, None]
            stiffness = (stiffness + stiffness.T) / 2
            if np.all(np.isfinite(stiffness)) and np.linalg.eigvalsh(stiffness)[0] > 0:
                covariance = np.linalg.inv(stiffness) * size * size[:, None]
                self.mean = self.mean + covariance @ slopes.mean(axis=0)
        self.root = np.linalg.cholesky(covariance + 1e-6 * np.diag(np.diag(covariance)))
        self.edges = np.tile(np.linspace(0, 1, BINS + 1), (domain.dimension + len(domain.balls), 1))

    def adapt(self, points: Floats) -> "Quadrature":
        """Fits the histograms to the points, and keeps a share of the base law for the tails."""
        cube = self._to_cube(points)
        levels = np.linspace(0, 1, QUANTILES)[1:-1]
        for axis in np.flatnonzero(~np.isnan(cube[0])):
            knots = np.quantile(cube[:, axis], levels, method="inverted_cdf")
            self._bend(int(axis), np.concatenate([[0], knots, [1]]), np.concatenate([[0], levels, [1]]))
        return self

    def fit(self, points: Floats, log_integrand: Callable[[Floats], Floats]) -> "Quadrature":
        """Fits each histogram to the integrand along lines through typical points, which is exact for a product."""
        cube = self._to_cube(points)
        axes, marks = (
            np.flatnonzero(~np.isnan(cube[0])),
            LOGIT_REACH * np.sinh(np.linspace(-2, 2, QUANTILES)) / np.sinh(2),
        )
        bases = np.nan_to_num(cube[: max(1, min(MOST_LINES, LINE_POINTS // (len(axes) * len(marks))))], nan=0.6)
        for ball in self.domain.balls:
            offsets = points[: len(bases), ball.columns] - ball.centre
            bases[:, ball.columns] = 0.5 + 1e-3 * offsets / ball.radius
        lines = np.tile(np.clip(bases, 1e-9, 1 - 1e-9)[None, :, None], (len(axes), 1, len(marks), 1))
        lines[np.arange(len(axes)), :, :, axes] = _logistic(marks)
        x, log_weights = self._from_cube(lines.reshape(-1, cube.shape[1]))
        heights = np.nan_to_num(log_weights + log_integrand(x), nan=-np.inf, neginf=-np.inf)
        heights = np.where(self.domain.clearance(x) > 0, heights, -np.inf).reshape(lines.shape[:3])
        heights = np.maximum(np.nan_to_num(heights - heights.max(axis=2, keepdims=True), nan=DEEPEST), DEEPEST)
        fine = np.linspace(-LOGIT_REACH, LOGIT_REACH, 4 * BINS + 1)
        knots = np.concatenate([[0], _logistic((fine[1:] + fine[:-1]) / 2), [1]])
        for axis, slices in zip(axes, heights, strict=True):
            masses = np.exp([np.interp(fine, marks, heights) for heights in slices]) * np.diff(knots)
            mass = np.mean(masses / masses.sum(axis=1, keepdims=True), axis=0)
            self._bend(int(axis), knots, np.append(0, np.cumsum(mass)))
        return self

    def _bend(self, axis: int, knots: Floats, cumulative: Floats) -> None:
        share = BASE_SHARE / (1 + len(self.edges))
        self.edges[axis] = np.interp(np.linspace(0, 1, BINS + 1), (1 - share) * cumulative + share * knots, knots)

    def draw(self, count: int, rng: np.random.Generator) -> tuple[Floats, Floats]:
        """Points and the logarithms of their weights; those outside the cuts are dropped."""
        position = sobol(count, len(self.edges), rng) * BINS
        cell, axes = position.astype(int), np.arange(len(self.edges))
        widths = np.diff(self.edges)[axes, cell]
        cube = np.clip(self.edges[axes, cell] + widths * (position - cell), 1e-15, 1 - 1e-15)
        points, log_weights = self._from_cube(cube)
        log_weights += np.log(BINS * widths).sum(axis=1) - log(count)
        inside = self.domain.clearance(points) > 0
        return points[inside], log_weights[inside]

    def _from_cube(self, cube: Floats) -> tuple[Floats, Floats]:
        domain, axes = self.domain, cube[:, : self.domain.dimension]
        points, boxed = np.empty_like(axes), domain.finite.copy()
        for index, ball in enumerate(domain.balls):
            size, direction = len(ball.centre), ndtri(axes[:, ball.columns])
            radius = ball.radius * cube[:, domain.dimension + index, None] ** (1 / size)
            points[:, ball.columns] = ball.centre + radius * direction / np.linalg.norm(direction, axis=1)[:, None]
            boxed[ball.columns] = False
        sides = (domain.upper - domain.lower)[boxed]
        points[:, boxed] = domain.lower[boxed] + sides * axes[:, boxed]
        free, half = axes[:, self.free], axes[:, self.half_line]
        points[:, self.free] = self.mean + TAIL * np.log(free / (1 - free)) @ self.root.T
        points[:, self.half_line] = self.wall - HALF_LINE_TAIL * self.depth * np.log1p(-half)
        scales = np.concatenate([sides, TAIL * np.diag(self.root), HALF_LINE_TAIL * np.abs(self.depth)])
        volume = np.log(scales).sum() + sum(_log_volume(len(ball.centre), ball.radius) for ball in domain.balls)
        return points, volume - np.log(free * (1 - free)).sum(axis=1) - np.log1p(-half).sum(axis=1)

    def _to_cube(self, points: Floats) -> Floats:
        """NaN marks the axes of a ball's direction, which stay uniform."""
        domain = self.domain
        axes = (points - domain.lower) / (domain.upper - domain.lower)
        whitened = np.linalg.solve(self.root, (points[:, self.free] - self.mean).T).T
        axes[:, self.free] = _logistic(whitened / TAIL)
        axes[:, self.half_line] = -np.expm1(-(points[:, self.half_line] - self.wall) / (HALF_LINE_TAIL * self.depth))
        radii = []
        for ball in domain.balls:
            axes[:, ball.columns] = np.nan
            radii.append(
                (np.linalg.norm(points[:, ball.columns] - ball.centre, axis=1) / ball.radius) ** len(ball.centre)
            )
        return np.column_stack([axes, *radii]).clip(0, 1).astype(float)


def sobol(count: int, dimension: int, rng: np.random.Generator) -> Floats:
    if dimension == 1:  # scrambled Sobol points are then one in each stratum, and the import is slow
        return (rng.permutation(count) + rng.random(count))[:, None] / count
    return np.asarray(qmc.Sobol(dimension, rng=rng).random_base2((count - 1).bit_length())[:count])


def effective_count(weights: Floats) -> float:
    return float(weights.sum() ** 2 / np.sum(weights**2))


def _logistic(values: Floats) -> Floats:
    return np.asarray(1 / (1 + np.exp(-values)))


def _log_volume(dimension: int, radius: float) -> float:
    return dimension * log(pi * radius**2) / 2 - lgamma(dimension / 2 + 1)
