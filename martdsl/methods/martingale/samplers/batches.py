"""The rows of a training round, and the weights that make their residuals comparable and free of units."""

from dataclasses import replace

import numpy as np

from martdsl.methods.martingale.ansatz.piece import find
from martdsl.methods.martingale.ansatz.values import PowerUtility
from martdsl.methods.martingale.model import Model
from martdsl.methods.martingale.samplers.region import Region
from martdsl.methods.martingale.training.optimiser import Batch, Edge
from martdsl.numerics.trees import stacked
from martdsl.problem.conditions import SLACK
from martdsl.problem.sampling.points import Surface, one_hot
from martdsl.symbolic.outline import Floats

EDGE_SHARE = 4  # one row in this many is on the boundary, if any of it is left to training
EDGE_WEIGHT = 4.0  # a mismatch on the boundary reaches further than a residual that changes sign

# Near a wall that kills, and near a corner, a residual does harm as a power of the distance: for u, and for log(u).
WALL_LAYER = 0.3  # spreads
WALL_POWERS = 0.7, 1.0
CORNER_POWERS = 0.6, 1.5
FLUX_POWER = 0.5  # the same for a condition on the slope, which is singular at a corner
CORNER_DECADES = 3  # over which boundary points near it
NEWTON_STEPS = 8


def with_corners(model: Model, region: Region, rng: np.random.Generator) -> Region:
    """Adds the corners to the anchors, and boundary points ever nearer to them to the edge."""
    domain, edge, shortest = model.problem.domain, region.edge, model.problem.scales.length.min()
    found = [region.anchors[:0]]
    for corner in model.ansatz.corners:
        distances = model.host.points(region.surveyed)(corner).value[:, 0]
        x = region.typical[np.argsort(distances)[: 2 * len(region.anchors)]]
        for _ in range(NEWTON_STEPS):
            value, gradient, _ = model.host.points(x)(corner)
            x = x + towards_level(value[:, 0], gradient[:, 0], np.ones(1))
        found.append(x[domain.clearance(x) > -(10.0**-CORNER_DECADES) * shortest])
    if edge is None or not len(corners := np.concatenate(found)):
        return region
    rows = rng.choice(len(edge.x), len(edge.x) // 3)
    ends = rng.choice(corners, len(rows))
    x = ends + (edge.x[rows] - ends) * 10 ** rng.uniform(-CORNER_DECADES, 0, (len(rows), 1))
    x, normal = domain.projected(x, one_hot(edge.face[rows], len(domain.present)))
    on_face = np.abs(domain.clearance(x)) < SLACK / 10 * shortest
    closer = Surface(x[on_face], normal[on_face], edge.face[rows][on_face], np.zeros(on_face.sum()))
    return replace(region, anchors=np.concatenate([region.anchors, corners]), edge=stacked([edge, closer]))


def towards_level(level: Floats, slope: Floats, length: Floats) -> Floats:
    """Newton's step to where a function is zero, the shortest in these units."""
    return np.asarray(-level[:, None] * slope * length**2 / np.sum((slope * length) ** 2, axis=1, keepdims=True))


def interior(model: Model, x: Floats, weights: Floats, mode: Floats | None = None) -> Batch:
    problem, exact, logarithmic = model.problem, model.problem.boundary.exact, model.problem.form == "log"
    if exact.any():
        gaps = problem.domain.faces(x).gaps[:, exact] / (WALL_LAYER * problem.length.min())
        weights = weights / np.sqrt(1 + np.sum(gaps**-2, axis=1)) ** WALL_POWERS[logarithmic]
    if law := find(model.ansatz, PowerUtility):  # the value may span many orders of magnitude
        weights = weights * np.exp(-law.power * model.host.points(x)(law.log_stock).value[:, 0])
    for distance in model.corners(x):
        weights = weights * np.minimum(distance, 1) ** CORNER_POWERS[logarithmic]
    return Batch(x, weights * problem.scales.time / problem.scales.unit / np.sqrt(len(x)), np.zeros(len(x)), mode, None)


def boundary(model: Model, theta: Floats, region: Region, count: int, rng: np.random.Generator) -> Batch:
    problem, trial, edge, modes = model.problem, model.trial(theta), region.edge, model.ansatz.outputs
    assert edge is not None
    rows = rng.choice(np.flatnonzero(problem.boundary.soft[edge.face]), count)
    x, normal = edge.x[rows], edge.normal[rows]
    lines = problem.lines_at(x)
    value, gradient, _ = trial.outputs(x, 1)
    assert gradient is not None
    found = trial.operator.boundary(x, value[:, 0], gradient[:, 0], normal, lines)
    stiffness = np.abs(found.by_value) + 2 * np.linalg.norm(found.by_gradient / problem.length, axis=1)
    weights = np.where(stiffness > 0, EDGE_WEIGHT / (stiffness * problem.scales.unit * np.sqrt(count)), 0.0)
    for distance in model.corners(x):
        weights = weights * np.minimum(distance, 1) ** (FLUX_POWER * np.any(found.by_gradient, axis=1))
    mode = np.eye(modes)[np.arange(count) % modes] if problem.form == "modes" else None
    return Batch(x, weights, np.zeros(len(x)), mode, Edge(normal, lines, np.zeros(count)))


def pins(model: Model, x: Floats, target: Floats, weights: Floats, mode: Floats | None = None) -> Batch:
    """Rows that ask for `u = target`."""
    lines = np.zeros((len(x), len(model.problem.outline.boundaries) + 1))
    return Batch(x, weights, np.zeros(len(x)), mode, Edge(np.zeros((len(x), model.problem.dimension)), lines, target))


def joined(batches: list[Batch]) -> Batch:
    """The first is the interior."""
    edges = [batch.edge for batch in batches if batch.edge]
    return stacked([batch._replace(edge=None) for batch in batches])._replace(edge=stacked(edges) if edges else None)
