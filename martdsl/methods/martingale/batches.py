"""The points of a training round, and the weights that make their residuals comparable and free of units."""

from dataclasses import replace

import numpy as np

from martdsl.methods.martingale.model import Model
from martdsl.methods.martingale.optimiser import Batch, Edge
from martdsl.methods.martingale.region import Region
from martdsl.numerics.jets import Calculus, Jet
from martdsl.numerics.trees import stacked
from martdsl.problem.conditions import SLACK, UNREACHED, lines_at
from martdsl.problem.sampling.points import Surface, one_hot
from martdsl.symbolic.outline import Floats

EDGE_SHARE = 4  # one row in this many is on the boundary, if any of it is left to training
EDGE_WEIGHT = 4.0  # a mismatch on the boundary reaches further than a residual that changes sign


def with_corners(model: Model, region: Region, rng: np.random.Generator) -> Region:
    """Adds the corners to the anchors, and boundary points ever nearer to them to the edge."""

    def distances(x: Floats) -> list[Jet]:
        return [corner.distance for corner in model.host.network.reader.corners(x, Calculus(model.host.metric(x)))]

    anchors, edge = [region.anchors], region.edge
    for index, distance in enumerate(distances(region.typical[:2048])):
        x = region.typical[np.argsort(distance.value[:, 0])[: 2 * len(region.anchors)]]
        for _ in range(8):
            value, gradient, _ = distances(x)[index]
            x = x - value * gradient[:, 0] / np.sum(gradient**2, axis=2)
        anchors.append(x[model.domain.clearance(x) > -1e-3 * model.design.length.min()])
    if len(anchors) == 1 or edge is None or not len(corners := np.concatenate(anchors[1:])):
        return region
    rows = rng.choice(len(edge.x), len(edge.x) // 3)
    ends = rng.choice(corners, len(rows))
    x = ends + (edge.x[rows] - ends) * 10 ** rng.uniform(-3, 0, (len(rows), 1))
    x, normal = model.domain.projected(x, one_hot(edge.face[rows], len(model.domain.present)))
    found = np.abs(model.domain.clearance(x)) < 1e-7 * model.design.length.min()
    closer = Surface(x[found], normal[found], edge.face[rows][found], np.zeros(found.sum()))
    edge = stacked([edge, closer])
    return replace(region, anchors=np.concatenate(anchors), edge=edge)


def interior(model: Model, x: Floats, weights: Floats, mix: Floats | None = None) -> Batch:
    """Near a wall that kills, and near an inner corner, a residual does harm in proportion to the distance."""
    design, length = model.design, model.design.length[: model.domain.dimension].min()
    if design.built_in.any():
        gaps = model.domain.faces(x).gaps[:, design.built_in] / (0.3 * length)
        weights = weights / np.sqrt(1 + np.sum(gaps**-2, axis=1)) ** (1 if design.form == "log" else 0.7)
    if law := (gates := model.host.network.reader.gates).law:  # the value may span many orders of magnitude
        weights = weights * np.exp(-law.power * gates.log_stock(x, Calculus(model.host.metric(x))).value[:, 0])
    for _, _, distance in model.host.network.reader.corners(x, Calculus(model.host.metric(x))):
        weights = weights * np.minimum(distance.value[:, 0], 1) ** (1.5 if design.form == "log" else 0.6)
    return Batch(x, weights * design.time_unit / design.unit / np.sqrt(len(x)), np.zeros(len(x)), mix, None)


def boundary(model: Model, theta: Floats, region: Region, count: int, rng: np.random.Generator) -> Batch:
    design, host, edge = model.design, model.host, region.edge
    assert edge is not None
    rows = rng.choice(np.flatnonzero(((design.face_line != UNREACHED) & ~design.built_in)[edge.face]), count)
    x, normal, length = edge.x[rows], edge.normal[rows], design.length[: model.domain.dimension]
    lines, (value, gradient, _) = lines_at(host.place, x, SLACK * length.min()), model.outputs(theta, x, 1)
    assert gradient is not None
    found = host.boundary(x, value[:, 0], gradient[:, 0], normal, lines)
    stiffness = np.abs(found.by_value) + 2 * np.linalg.norm(found.by_gradient / length, axis=1)
    weights = np.where(stiffness > 0, EDGE_WEIGHT / (stiffness * design.unit * np.sqrt(count)), 0.0)
    for _, _, distance in host.network.reader.corners(x, Calculus(host.metric(x))):
        weights = weights * np.minimum(distance.value[:, 0], 1) ** np.where(np.any(found.by_gradient, axis=1), 0.5, 0)
    mix = np.eye(design.outputs)[np.arange(count) % design.outputs] if design.form == "modes" else None
    return Batch(x, weights, np.zeros(len(x)), mix, Edge(normal, lines, np.zeros(count)))


def pins(model: Model, x: Floats, target: Floats, weights: Floats, mix: Floats | None = None) -> Batch:
    """Rows that ask for `u = target`."""
    lines = np.zeros((len(x), len(model.program.outline.boundaries) + 1))
    return Batch(x, weights, np.zeros(len(x)), mix, Edge(np.zeros((len(x), model.domain.dimension)), lines, target))


def joined(batches: list[Batch]) -> Batch:
    """The first is the interior."""
    edges = [batch.edge for batch in batches if batch.edge]
    return stacked([batch._replace(edge=None) for batch in batches])._replace(edge=stacked(edges) if edges else None)
