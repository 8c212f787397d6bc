"""Drawing points inside a domain and on its boundary, on the host."""

from math import lgamma, log, pi
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from martdsl.errors import MartError, Span
from martdsl.problem.domain import Domain
from martdsl.symbolic.outline import Floats, Indices

LEAST_ACCEPTED = 0.05  # the share of the points inside the cuts, below which rejection is too slow
STAGE_POINTS = 1024
STAGE_QUANTILE = 0.75  # of the depth, to which each stage tightens the cuts
MOST_STAGES = 200, 40  # and so many more for each axis
SWEEPS = 12, 60  # at each stage, and at the last
RAY_MARKS = 12
BISECTIONS = 11  # a projection onto the face does the rest


class Surface(NamedTuple):
    x: Floats
    normal: Floats
    face: NDArray[np.intp]
    weight: Floats  # of the surface measure; 0 for a point that only adds coverage


def uniform_in_factors(domain: Domain, count: int, rng: np.random.Generator) -> Floats:
    """Ignores the cuts, and leaves unbounded coordinates at their wall or at 0."""
    rest = np.clip(0.0, domain.lower, domain.upper)
    lower, upper = (np.where(domain.finite, end, rest) for end in (domain.lower, domain.upper))
    points = rng.uniform(lower, upper, (count, domain.dimension))
    for ball in domain.balls:
        direction = unit_vectors(count, len(ball.centre), rng)
        points[:, ball.columns] = ball.centre + ball.radius * direction * rng.random((count, 1)) ** (
            1 / len(ball.centre)
        )
    return points


def unit_vectors(count: int, dimension: int, rng: np.random.Generator) -> Floats:
    vectors = rng.standard_normal((count, dimension))
    return np.asarray(vectors / np.linalg.norm(vectors, axis=1, keepdims=True))


def uniform(domain: Domain, count: int, rng: np.random.Generator, span: Span) -> Floats:
    """Uniform points of a bounded domain. Where rejection finds too few, the cuts are tightened by stages."""
    points = uniform_in_factors(domain, count, rng)
    if not domain.cuts:
        return points
    depth = _cut_depth(domain, points)
    if np.mean(depth > 0) > LEAST_ACCEPTED:
        kept = points[depth > 0]
        while len(kept) < count:
            points = uniform_in_factors(domain, count, rng)
            kept = np.concatenate([kept, points[_cut_depth(domain, points) > 0]])
        return kept[:count]
    points, depth, level = points[:STAGE_POINTS], depth[:STAGE_POINTS], -np.inf
    for _ in range(MOST_STAGES[0] + MOST_STAGES[1] * domain.dimension):
        previous, level = level, min(float(np.quantile(depth, STAGE_QUANTILE)), 0.0)
        if level <= previous or not np.any(depth > level) or level - previous < -1e-6 * level:
            break
        points = rng.choice(points[depth > level], count if level == 0 else len(points))
        points = _stir(domain, points, level, SWEEPS[level == 0], rng)
        if level == 0:
            return points
        depth = _cut_depth(domain, points)
    raise MartError("the domain is empty: no point satisfies its `where`", span, "check the condition against the set")


def _cut_depth(domain: Domain, points: Floats) -> Floats:
    return np.asarray(np.nan_to_num(domain.faces(points).gaps[:, -len(domain.cuts) :].min(axis=1), nan=-np.inf))


def _stir(domain: Domain, points: Floats, level: float, sweeps: int, rng: np.random.Generator) -> Floats:
    """Metropolis moves that keep the uniform law above a level of the cuts: along a few axes, or a difference."""
    count, dimension = points.shape
    for sweep in range(sweeps):
        step = (rng.permutation(points) - rng.permutation(points)) * 10 ** rng.uniform(-1, 0.3, (count, 1))
        step *= rng.random(points.shape) < 10 ** rng.uniform(0, 0.7) / dimension if sweep % 3 else 1 / dimension
        proposal = domain.moved(points, step)
        gaps = domain.faces(proposal).gaps
        allowed = np.all(gaps[:, : -len(domain.cuts)] > 0, axis=1) & np.all(
            gaps[:, -len(domain.cuts) :] > level, axis=1
        )
        points = np.where(allowed[:, None], proposal, points)
    return points


def surface(domain: Domain, points: Floats, weights: Floats, length: Floats, rng: np.random.Generator) -> Surface:
    """Turns a rule for the volume into one for the boundary, by shooting a ray each way from every point.

    A line meets the surface in proportion to its area, and is drawn in proportion to its length inside.
    """
    count, dimension = len(points), domain.dimension
    direction = unit_vectors(count, dimension, rng) * length
    starts, directions = np.tile(points, (2, 1)), np.concatenate([direction, -direction])
    reach = 1.0
    travelled = _travel(domain, starts, directions, reach)
    hit = travelled < reach
    chord = np.minimum(travelled + np.roll(travelled, count), reach)[hit]
    ends = domain.moved(starts[hit], directions[hit] * travelled[hit, None])
    face = np.argmin(domain.faces(ends).gaps, axis=1)
    x, normal = domain.projected(ends, one_hot(face, len(domain.present)))
    mean_cosine = np.exp(lgamma(dimension / 2) - lgamma((dimension + 1) / 2) - log(pi) / 2)
    weight = np.tile(weights, 2)[hit] / (chord * mean_cosine * np.linalg.norm(normal * length, axis=1))
    return Surface(x, normal, face, weight)


def surface_rule(domain: Domain, points: Floats, weights: Floats, length: Floats, rng: np.random.Generator) -> Surface:
    """The same, with as little noise as the rule itself has. Without cuts, each point is carried onto two faces."""
    if domain.cuts:
        return surface(domain, points, weights, length, rng)
    present = np.flatnonzero(domain.present)
    copies = min(len(present), 2)
    blocks = np.arange(len(points)) * -(-len(present) // copies) // len(points)  # a block of Sobol points is even too
    padded: Indices = np.append(present, -1)
    face: Indices = np.concatenate([padded[copies * blocks + k] for k in range(copies)])
    points, weights = np.tile(points, (copies, 1))[face >= 0], np.tile(weights, copies)[face >= 0]
    face = face[face >= 0]
    # The weight is shared out along the line to the face, by a density that integrates to 1.
    sides = np.tile(domain.upper - domain.lower, 2)[: domain.wall_count]
    per_length = np.append(1 / sides, [len(ball.centre) / ball.radius for ball in domain.balls])[face]
    gap, depth = domain.faces(points).gaps[np.arange(len(face)), face], length[face % domain.dimension]
    per_length = np.where(per_length > 0, per_length, np.exp(-gap / depth) / depth)
    x, normal = domain.projected(points, one_hot(face, len(domain.present)))
    return Surface(x, normal, face, weights * per_length * len(blocks) / np.bincount(face)[face])


def _travel(domain: Domain, starts: Floats, directions: Floats, reach: float) -> Floats:
    """How far each ray goes before it leaves the domain, up to `reach`."""

    def inside(distance: Floats) -> NDArray[np.bool_]:
        return np.asarray(domain.clearance(domain.moved(starts, directions * distance[:, None])) > 0)

    marks = RAY_MARKS if domain.cuts else 1  # a cut domain need not be convex
    low, width, going = np.zeros(len(starts)), reach / marks, np.ones(len(starts), bool)
    for _ in range(marks):
        going &= inside(low + width)
        low += going * width
    for _ in range(BISECTIONS):
        width /= 2
        low += width * inside(low + width)
    return np.where(going, reach, low + width / 2)


def on_every_face(domain: Domain, points: Floats, length: Floats, rng: np.random.Generator) -> Surface:
    """The points projected onto faces taken in turn, which finds faces too small for rays to meet."""
    face = np.resize(rng.permutation(np.flatnonzero(domain.present)), len(points))
    chosen = one_hot(face, len(domain.present))
    for _ in range(4 if domain.cuts else 1):
        points, normal = domain.projected(points, chosen)
    gaps, slack = domain.faces(points).gaps, 1e-7 * length.min()
    found = (gaps.min(axis=1) > -slack) & (np.abs(np.sum(gaps * chosen, axis=1)) < slack)
    return Surface(points[found], normal[found], face[found], np.zeros(found.sum()))


def one_hot(indices: NDArray[np.intp], count: int) -> Floats:
    return np.asarray(indices[:, None] == np.arange(count), float)
