"""Smooth models of the samples along one line.

The gain is a flux divided by the density, so its error is that of the density where samples are rarest. A model that
fits carries what the crowded places know into the gaps.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from martdsl.methods.samples.folds import FOLDS
from martdsl.symbolic.outline import Floats

BINS = 160
MOST_COMPONENTS = 5
EM_STEPS = 150
WALL_HEIGHT = 0.25  # of the mean density: samples that end so abruptly end at a wall, and get a model that does too


class Marginal(NamedTuple):
    """Each model has a row for each fold, fitted without that fold."""

    grid: Floats  # (BINS,)
    source: Floats  # (F, BINS): the mean of h there
    models: list[Floats]  # (F, BINS): masses; only those that the samples do not refute


def fit_marginal(coordinate: Floats, source: Floats) -> Marginal:
    """The coordinate has mean 0 and variance 1."""
    low, width = coordinate.min(), np.ptp(coordinate)
    spare = max(round(BINS * 0.5 / (width + 1)), 1)  # bins on each side, so that the samples end where bins do
    side = width * (1 + 1e-12) / (BINS - 2 * spare)
    edges = low + side * (np.arange(BINS + 1) - spare)
    grid = edges[:-1] + side / 2
    folds = np.arange(len(coordinate)) * FOLDS // len(coordinate)
    cells = folds * BINS + spare + ((coordinate - low) / side).astype(int)
    sums = np.array([np.bincount(cells, w, FOLDS * BINS).reshape(FOLDS, BINS) for w in (None, coordinate, source)])
    counts, places, heights = sums.sum(axis=1, keepdims=True) - sums
    slope = source @ coordinate / len(source)
    curves = [
        slope * grid + np.interp(grid, place[n > 0] / n[n > 0], (height - slope * place)[n > 0] / n[n > 0])
        for n, place, height in zip(counts, places, heights, strict=True)
    ]
    whole, inner = np.asarray(sums[0].sum(axis=0), float), slice(spare, BINS - spare)
    models = [_best_mixture(grid, counts), _best_exponential(grid, counts, (2, 4, 6, 8))]
    if max(whole[inner][:4].mean(), whole[inner][-4:].mean()) > WALL_HEIGHT * whole[inner].mean():
        models.append(
            np.pad(_best_exponential(grid[inner], counts[:, inner], (0, 1, 2, 4, 6)), ((0, 0), (spare, spare)))
        )
    return Marginal(grid, np.array(curves), [model for model in models if _fits(model.mean(axis=0), whole)])


def _fits(masses: Floats, counts: Floats) -> bool:
    """Pearson's test, on runs of bins that each expect a few samples or more."""
    expected = masses * counts.sum()
    runs = np.unique((np.cumsum(expected) / max(5, counts.sum() / 60)).astype(int), return_inverse=True)[1]
    expected, found = np.bincount(runs, expected), np.bincount(runs, counts)
    return bool(np.sum((found - expected) ** 2 / (expected + 1)) < len(found) + 4 * np.sqrt(2 * len(found)))


def _best_mixture(grid: Floats, counts: Floats) -> Floats:
    """The Gaussian mixture, with one variance or several, that the Bayesian information criterion prefers."""
    sizes = np.repeat(np.arange(1, MOST_COMPONENTS + 1), 2)[1:]
    tied = np.arange(len(sizes)) % 2 == 1
    total = counts.sum(axis=0) / (FOLDS - 1)
    masses = _mixtures(grid, np.tile(total, (len(sizes), 1)), sizes, tied)
    best = np.argmin(np.where(tied, 2 * sizes, 3 * sizes - 1) * np.log(total.sum()) - 2 * np.log(masses) @ total)
    return _mixtures(grid, counts, np.full(FOLDS, sizes[best]), np.full(FOLDS, tied[best]))


def _mixtures(grid: Floats, counts: Floats, sizes: NDArray[np.integer], tied: NDArray[np.bool_]) -> Floats:
    """Expectation-maximisation on a batch of histograms."""
    shares = counts / counts.sum(axis=1, keepdims=True)
    powers, blur = np.vander(grid, 3, increasing=True), (grid[1] - grid[0]) ** 2 / 12
    slots = np.minimum((np.cumsum(shares, axis=1) - shares / 2) * sizes[:, None], sizes[:, None] - 1).astype(int)
    belonging = (slots[:, None] == np.arange(sizes.max())[:, None]).astype(float)
    for _ in range(EM_STEPS):
        weight, first, second = np.moveaxis((belonging * shares[:, None]) @ powers, -1, 0)[..., None]
        mean = first / (weight + 1e-300)
        scatter = second - first * mean
        variance = np.where(tied[:, None, None], scatter.sum(axis=1, keepdims=True), scatter / (weight + 1e-300))
        variance = np.maximum(variance, 4 * blur)
        parts = weight / np.sqrt(variance) * np.exp(-np.minimum((grid - mean) ** 2 / (2 * variance), 200))
        belonging = parts / parts.sum(axis=1, keepdims=True)
    variance = variance - blur  # Sheppard's correction for the bins
    masses = np.sum(weight / np.sqrt(variance) * np.exp(-np.minimum((grid - mean) ** 2 / (2 * variance), 200)), axis=1)
    return np.asarray(masses / masses.sum(axis=1, keepdims=True))


def _best_exponential(grid: Floats, counts: Floats, degrees: tuple[int, ...]) -> Floats:
    """The exponential of a polynomial, by Newton's method on the likelihood, with the degree by the same criterion."""
    scaled = (2 * grid - grid[0] - grid[-1]) / (grid[-1] - grid[0])
    fits = []
    for degree in degrees:
        design = np.polynomial.legendre.legvander(scaled, degree)
        logs = np.log(counts + 0.1)
        for _ in range(20):
            weighted = design.T * np.exp(logs)[:, None]
            normal = weighted @ design + 1e-9 * np.eye(degree + 1)
            target = weighted @ logs[..., None] + ((counts - np.exp(logs)) @ design)[..., None]
            logs = np.clip(np.linalg.solve(normal, target)[..., 0] @ design.T, -200, np.log(counts.max()) + 3)
        masses = np.exp(logs) / np.exp(logs).sum(axis=1, keepdims=True)
        fits.append((degree * np.log(counts[0].sum()) - 2 * np.sum(counts * np.log(masses)) / FOLDS, masses))
    return np.asarray(min(fits, key=lambda fit: fit[0])[1])
