"""Densities with gains known from a fine grid, and the slides' method as a baseline. Nothing here uses martdsl."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse, stats
from scipy.sparse import linalg

Floats = NDArray[np.float64]
Formula = Callable[..., Any]


@dataclass(frozen=True)
class Factor:
    """One or two coordinates with their density and their term of h."""

    density: Formula
    h: Formula
    box: tuple[tuple[float, float], ...]

    @cached_property
    def _grid(self) -> tuple[Floats, Floats, Floats, Floats]:
        """Cell centres, their masses, the gain at them by finite volumes, and the cell's sides."""
        cells = 4000 if len(self.box) == 1 else 300
        sides = np.array([(high - low) / cells for low, high in self.box])
        axes = [low + side * (np.arange(cells) + 0.5) for (low, _), side in zip(self.box, sides, strict=True)]
        mesh = np.meshgrid(*axes, indexing="ij")
        mass = np.maximum(self.density(*mesh).ravel(), 1e-14)
        mass /= mass.sum()
        step = sparse.eye(cells - 1, cells, 1) - sparse.eye(cells - 1, cells)
        operator = sparse.diags(1e-9 * mass)
        for axis, side in enumerate(sides):
            across = reduce(sparse.kron, [step if k == axis else sparse.eye(cells) for k in range(len(sides))])
            operator += across.T @ sparse.diags(np.exp(abs(across) @ np.log(mass) / 2) / side**2) @ across
        h = self.h(*mesh).ravel()
        phi = linalg.spsolve(operator.tocsc(), mass * (h - mass @ h)).reshape(mesh[0].shape)
        gain = [np.gradient(phi, side, axis=axis).ravel() for axis, side in enumerate(sides)]
        return np.column_stack([m.ravel() for m in mesh]), mass, np.column_stack(gain), sides

    def draw(self, count: int, rng: np.random.Generator) -> tuple[Floats, Floats, Floats]:
        centres, mass, gain, sides = self._grid
        cells = rng.choice(len(mass), count, p=mass)
        points = centres[cells] + sides * rng.uniform(-0.5, 0.5, (count, len(sides)))
        return points, self.h(*points.T), gain[cells]


def line(density: Formula, low: float, high: float, h: Formula = lambda x: x) -> Factor:
    return Factor(density, h, ((low, high),))


def mixture(weights: list[float], means: list[float], variance: float) -> Factor:
    deviation = variance**0.5
    laws = stats.norm(means, deviation)
    return line(lambda x: laws.pdf(x[:, None]) @ weights, min(means) - 7 * deviation, max(means) + 7 * deviation)


def bystanders(deviations: Floats) -> list[Factor]:
    return [line(stats.norm(0, s).pdf, -7 * s, 7 * s, np.zeros_like) for s in deviations]


BIMODAL = mixture([0.5, 0.5], [-2.5, 2.5], 1)
GAMMA = line(stats.gamma(4).pdf, 0, 30)
WELL = line(lambda x: np.exp(-2 * (x * x - 1) ** 2), -2.2, 2.2)
RING = Factor(lambda x, y: np.exp(-((np.hypot(x, y) - 2) ** 2) / 0.18), lambda x, y: x, ((-4, 4), (-4, 4)))
BANANA = Factor(lambda x, y: np.exp(-x * x / 2 - 2 * (y - x * x / 2) ** 2), lambda x, y: x, ((-5, 5), (-3, 14)))
SHEARED = Factor(lambda x, y: np.exp(-2 * (x * x - 1) ** 2 - (y - x) ** 2), lambda x, y: y, ((-2.2, 2.2), (-6, 6)))

CASES = {
    "I: normal": [mixture([1], [0], 1)],
    "II: uniform": [line(np.ones_like, -np.pi, np.pi, np.cos)],
    "III: bimodal": [BIMODAL],
    "IV: trimodal": [mixture([0.2, 0.5, 0.3], [-1, 0, 1], 0.25)],
    **{f"modes at ±1, variance {v}": [mixture([0.5, 0.5], [-1, 1], v)] for v in (0.1, 0.2, 0.4, 0.8)},
    "gamma": [GAMMA],
    "quartic double well": [WELL],
    "ring": [RING],
    "banana": [BANANA],
    "sheared double well": [SHEARED],
    "ring, d = 5": [RING, *bystanders(np.array([0.5, 1, 2]))],
    "five gammas, d = 5": [GAMMA] * 5,
    "banana, d = 6": [BANANA, *bystanders(np.ones(4))],
    "normal, quadratic h, d = 8": [line(stats.norm(0, s).pdf, -7 * s, 7 * s, np.square) for s in np.linspace(1, 2, 8)],
    "bimodal, badly scaled, d = 10": [BIMODAL, *bystanders(np.geomspace(0.1, 10, 9))],
}


def draw_case(name: str, count: int, seed: int) -> tuple[Floats, Floats, Floats]:
    """Samples, h and the true gain. The factors are independent, and turned out of the axes when d > 2."""
    rng = np.random.default_rng(seed)
    parts, terms, gains = zip(*(factor.draw(count, rng) for factor in CASES[name]), strict=True)
    points, gain = np.hstack(parts), np.hstack(gains)
    size = points.shape[1]
    turn = np.linalg.qr(rng.normal(size=(size, size)))[0] if size > 2 else np.eye(size)
    return points @ turn, np.sum(terms, axis=0), gain @ turn


def relative_error(gain: Floats, truth: Floats) -> float:
    return float(np.linalg.norm(gain - truth) / np.linalg.norm(truth))


def dense_kernel(points: Floats, epsilon: float) -> Callable[[Floats], Floats]:
    """The whole N by N matrix, in float32, which halves the baseline's time and memory."""
    scaled = (points - points.mean(axis=0)) / np.sqrt(2 * epsilon)
    half, ones = -np.sum(scaled**2, axis=1) / 2, np.ones(len(points))
    kernel = np.column_stack([scaled, half, ones]).astype("f") @ np.column_stack([scaled, ones, half]).astype("f").T
    np.exp(np.maximum(kernel, -40, out=kernel), out=kernel)
    return lambda vector: (kernel @ vector.astype("f")).astype(float)


def binned_kernel(points: Floats, epsilon: float) -> Callable[[Floats], Floats]:
    """The same product for d <= 2, through cubic interpolation on a grid finer than the kernel."""
    side, count = np.sqrt(epsilon) / 3, len(points)
    place = (points - points.min(axis=0)) / side + 1
    shape = place.max(axis=0).astype(int) + 3
    cells, weights = np.zeros((count, 1), int), np.ones((count, 1))
    for column, size in zip(place.T, shape, strict=True):
        nodes = np.arange(-1, 3)
        lagrange = np.vander(column % 1, 4) @ np.linalg.inv(np.vander(nodes))
        cells = (size * cells[:, :, None] + (column.astype(int)[:, None] + nodes)[:, None]).reshape(count, -1)
        weights = (weights[:, :, None] * lagrange[:, None]).reshape(count, -1)
    spread = sparse.csr_array(
        (weights.ravel(), cells.ravel(), np.arange(count + 1) * cells.shape[1]), (count, shape.prod())
    )
    blurs = [np.exp(-((side * (np.arange(n) - np.arange(n)[:, None])) ** 2) / (4 * epsilon)) for n in shape]

    def product(vector: Floats) -> Floats:
        image = blurs[0] @ (vector @ spread).reshape(shape)
        return np.asarray(spread @ (image if len(shape) == 1 else image @ blurs[1]).ravel())

    return lambda v: product(v) if v.ndim == 1 else np.column_stack([product(column) for column in v.T])


def slides_gain(points: Floats, h: Floats, epsilon: float, kernel_of: Formula = dense_kernel) -> Floats:
    """Taghvaei and Mehta's procedure, mended as in docs/samples.md."""
    kernel, count = kernel_of(points, epsilon), len(points)
    scale = kernel(np.ones(count)) ** -0.5
    degree = scale * kernel(scale)
    source, outer = epsilon * (h - degree @ h / degree.sum()), scale / np.sqrt(degree)
    null = np.sqrt(degree / degree.sum())
    laplacian = linalg.LinearOperator(
        (count, count), lambda v: v - outer * kernel(outer * v) + null * (null @ v), dtype=float
    )
    pushed = linalg.cg(laplacian, np.sqrt(degree) * source, rtol=1e-4, maxiter=300)[0] / np.sqrt(degree) + source
    columns = np.column_stack([pushed, points, points * pushed[:, None]])
    means = (scale / degree)[:, None] * kernel(scale[:, None] * columns)
    mean_point, mean_product = np.hsplit(means[:, 1:], 2)
    return np.asarray((mean_product - mean_point * means[:, :1]) / (2 * epsilon))


def slides_errors(draws: list[tuple[Floats, Floats, Floats]]) -> dict[float, Floats]:
    """The error on each draw, for each epsilon tried: a whole ladder in one dimension, else downhill to the best."""
    dimension, variance = draws[0][0].shape[1], float(draws[0][0].var(axis=0).mean())
    kernel_of, ratio = (binned_kernel, 2**0.5) if dimension <= 2 else (dense_kernel, 2.0)
    errors: dict[int, Floats] = {}
    untried = list(range(-18, 16)) if dimension == 1 else [-8] if dimension == 2 else [-1]
    while untried:
        for level in untried:
            gains = [slides_gain(points, h, variance * ratio**level, kernel_of) for points, h, _ in draws]
            errors[level] = np.array([relative_error(gain, draw[2]) for gain, draw in zip(gains, draws, strict=True)])
        best = min(errors, key=lambda level: errors[level].mean())
        untried = [level for level in (best - 1, best + 1) if level not in errors and -19 < level < 16]
    return {variance * ratio**level: found for level, found in errors.items()}
