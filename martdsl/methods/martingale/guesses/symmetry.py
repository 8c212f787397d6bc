"""Symmetries of the problem, found by trying them. A unique solution shares them, so the network may too."""

from collections.abc import Callable
from typing import Literal

import numpy as np

from martdsl.numerics.metric import Metric
from martdsl.problem.conditions import SLACK, condition, lines_at
from martdsl.problem.domain import Domain
from martdsl.problem.place import Place
from martdsl.problem.problem import Scales
from martdsl.problem.sampling.points import Surface, unit_vectors
from martdsl.symbolic.outline import Floats

Map = Callable[[Floats], Floats]
type Symmetry = Literal["none", "permutation", "rotation", "joint rotation"]

MOST_PARTICLES = 5  # that turn together: their dot products are the network's features
FEW_AXES = 3  # up to which the network does better with the coordinates than with sums over them


def pivot(domain: Domain) -> Floats:
    """The point that rotations keep."""
    return np.where(domain.finite, domain.lower / 2 + domain.upper / 2, 0.0)


def candidates(domain: Domain, rng: np.random.Generator) -> dict[Symmetry, list[Map]]:
    """Random members of each group that the domain's factors allow, the largest group first. They act on vectors."""
    size, blocks = domain.dimension, len(domain.columns)
    found: dict[Symmetry, list[Map]] = {}

    def in_space(function: Map) -> Map:
        return lambda vectors: np.concatenate([function(vectors[:, :size]), vectors[:, size:]], axis=1)

    def reflection(copies: int) -> Map:
        axis = unit_vectors(1, size // copies, rng)[0]

        def reflected(vectors: Floats) -> Floats:
            parts = vectors.reshape(len(vectors), copies, -1)
            return np.reshape(parts - 2 * (parts @ axis)[..., None] * axis, vectors.shape)

        return in_space(reflected)

    def shuffle(order: Floats) -> Map:
        return in_space(lambda vectors: vectors[:, order.astype(int)])

    if not domain.wall_count and not domain.periodic.any():
        if size > 1 and (blocks == 1 or not domain.balls):
            found["rotation"] = [reflection(1), reflection(1)]
        if (
            1 < blocks <= MOST_PARTICLES
            and size > blocks
            and all(c.stop - c.start == size // blocks for c in domain.columns)
        ):
            found["joint rotation"] = [reflection(blocks), reflection(blocks)]
    alike = all(np.all(values == values[0]) for values in (domain.lower, domain.upper, domain.periodic))
    if size > FEW_AXES and alike:
        order = np.arange(size, dtype=float)
        found["permutation"] = [shuffle(np.roll(order, 1)), shuffle(np.append([1.0, 0.0], order[2:]))]
    return found


def find_symmetry(place: Place, domain: Domain, x: Floats, edge: Surface | None, rng: np.random.Generator) -> Symmetry:
    assert place.outline.equation is not None
    if place.outline.equation.diffusion == "full":
        return "none"
    module, size = place.module, domain.dimension
    centre, length = np.append(pivot(domain), np.zeros(x.shape[1] - size)), float(np.median(x[:, :size].std(axis=0)))

    def signature(turn: Map, x: Floats, du: Floats, normal: Floats | None) -> list[Floats]:
        x, du, u = centre + turn(x - centre), turn(du), np.cos(np.arange(len(x)))
        metric = Metric(np, module.diffusion(x, u, du), size)
        if normal is not None:
            lines = lines_at(place, x, SLACK * length)
            states = (u, du), (0 * u, 0 * du)
            residuals = [condition(place, x, *state, turn(normal), lines, metric).residual for state in states]
            return [*residuals, domain.clearance(x) + length]
        # With no state, the source is not drowned by the other terms.
        values = [module.lower_order(x, u, du), module.lower_order(x, 0 * u, 0 * du), domain.clearance(x)]
        values += [getattr(module, name)(x) for name in ("mass", "time_data") if hasattr(module, name)]
        return [*values, metric.across(du)]

    trials = [(x, None), *([(edge.x, edge.normal)] if edge else [])]
    for symmetry, turns in candidates(domain, rng).items():
        holds = True
        for points, normal in trials:
            du = rng.standard_normal(points.shape) / length
            plain = signature(lambda vectors: vectors, points, du, normal)
            holds = holds and all(same(plain, signature(turn, points, du, normal)) for turn in turns)
        if holds:
            return symmetry
    return "none"


def same(first: list[Floats], second: list[Floats]) -> bool:
    for a, b in zip(first, second, strict=True):
        usual = np.median(np.abs(np.nan_to_num(a)))
        if not np.allclose(a, b, rtol=1e-8, atol=1e-10 * usual, equal_nan=True):
            return False
    return True


def symmetric_point(x: Floats, symmetry: Symmetry, domain: Domain) -> Floats:
    """The nearest points that the symmetry keeps."""
    if symmetry == "none":
        return x
    return np.zeros_like(x) + (x.mean(axis=-1, keepdims=True) if symmetry == "permutation" else pivot(domain))


def symmetric_matrix(matrix: Floats, symmetry: Symmetry, domain: Domain) -> Floats:
    """The nearest matrix that the symmetry keeps."""
    size = len(matrix)
    if symmetry == "none":
        return matrix
    if symmetry == "permutation":
        coupling = (matrix.sum() - np.trace(matrix)) / (size * (size - 1))
        return np.asarray(coupling + np.eye(size) * (np.trace(matrix) / size - coupling))
    blocks = len(domain.columns) if symmetry == "joint rotation" else 1
    traces = np.trace(matrix.reshape(blocks, size // blocks, blocks, -1), axis1=1, axis2=3)
    return np.kron(traces * blocks / size, np.eye(size // blocks))


def symmetric_scales(scales: Scales, symmetry: Symmetry, domain: Domain) -> Scales:
    centre, length, space = scales.centre.copy(), scales.length.copy(), slice(0, domain.dimension)
    centre[space] = symmetric_point(centre[space], symmetry, domain)
    for columns in {"none": [], "joint rotation": domain.columns}.get(symmetry, [space]):
        length[columns] = length[columns].mean()
    return Scales(centre, length)
