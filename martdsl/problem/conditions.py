"""Which condition holds on which face, found by trying the `where` of each line on points of the boundary."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from martdsl.backend import Array
from martdsl.errors import MartError
from martdsl.numerics.jets import widen
from martdsl.numerics.metric import Metric
from martdsl.problem.domain import Domain
from martdsl.problem.place import Place
from martdsl.problem.sampling.points import Surface
from martdsl.symbolic.outline import Floats, Outline

# A face has the index of its line, or one of these. Index L, one past the last line, is the zero flux of a density.
MIXED, UNREACHED = -1, -2
SLACK = 1e-6


class Condition(NamedTuple):
    """A boundary residual, and its derivatives by u and by grad(u)."""

    residual: Array
    by_value: Array
    by_gradient: Array


def lines_at(place: Place, x: Array, slack: float) -> Array:
    """(n, L + 1): marks the first line that holds at each boundary point, or the last column if none does."""
    xp, rest = place.xp, place.xp.ones_like(x[:, :1])
    if not place.outline.boundaries:
        return rest
    matches = xp.concat([xp.astype(place.module.boundary_selected(x, slack), x.dtype), rest], axis=1)
    return xp.where(xp.cumulative_sum(matches, axis=1) == 1, matches, 0.0)


def dirichlet_lines(outline: Outline) -> Floats:
    """(L + 1,), as in `lines_at`."""
    return np.array([*(line.dirichlet for line in outline.boundaries), False], float)


def condition(place: Place, x: Array, u: Array, du: Array, normal: Array, lines: Array, metric: Metric) -> Condition:
    xp, module, dimension = place.xp, place.module, metric.space
    conormal = metric.times(normal[:, None])[:, 0]
    conormal = lines[:, -1:] * conormal / (xp.sum(conormal * normal[:, :dimension], axis=1, keepdims=True) + 1e-300)
    no_flux = Condition(xp.sum(conormal * du[:, :dimension], axis=1), xp.zeros_like(u), conormal)
    if not place.outline.boundaries:
        return no_flux
    chosen, arguments = lines[:, :-1] > 0, (x, u, du, widen(xp, normal, x.shape[1]))
    slopes = module.boundary_by_gradient(*arguments)[:, :, :dimension]
    return Condition(
        no_flux.residual + xp.sum(xp.where(chosen, module.boundary_residual(*arguments), 0.0), axis=1),
        xp.sum(xp.where(chosen, module.boundary_by_value(*arguments), 0.0), axis=1),
        conormal + xp.sum(xp.where(chosen[:, :, None], slopes, 0.0), axis=1),
    )


def assign_faces(
    place: Place, domain: Domain, edge: Surface, crossed: NDArray[np.bool_], length: Floats
) -> NDArray[np.intp]:
    """`crossed` marks the points of `edge` that paths can reach and cross."""
    outline, slack = place.outline, SLACK * float(length.min())
    line = np.argmax(lines_at(place, edge.x, slack), axis=1)
    if outline.density is None:
        uncovered = line == len(outline.boundaries)
        if np.any(reachable := uncovered & crossed):
            point = np.round(edge.x[np.argmax(reachable), : domain.dimension] / length.min(), 3) * length.min()
            raise MartError(
                f"part of the boundary has no condition, for instance near {named(outline, point)}",
                outline.boundaries[-1].span if outline.boundaries else outline.factors[0].span,
                "add a `boundary` line without `where` to cover the rest",
            )
        line[uncovered] = UNREACHED
    if outline.boundaries:
        for unused in np.flatnonzero(~place.module.boundary_selected(edge.x, slack).any(axis=0)):
            raise MartError(
                "this line's `where` selects no part of the boundary, or too small a part to find",
                outline.boundaries[unused].span,
                "compare it with the domain; a single point cannot carry a condition",
            )
    face_line = np.full(len(domain.present), UNREACHED)
    for face in np.unique(edge.face):
        found = np.unique(line[edge.face == face])
        face_line[face] = found[0] if len(found) == 1 else MIXED
    return face_line


def repels(place: Place, domain: Domain, edge: Surface, length: Floats) -> NDArray[np.bool_]:
    """Feller's test: paths never reach a wall where the drift has a pole as strong as that of a polar radius."""
    gap = 1e-7 * length.min()
    x = domain.moved(edge.x, -gap * edge.normal)
    state, normal = (x, np.ones(len(x)), 0 * x), edge.normal[:, None]
    across = Metric(np, place.module.diffusion(*state), domain.dimension).inner(normal, normal)[:, 0]
    outward = np.sum(place.module.drift(*state)[:, : domain.dimension] * edge.normal, axis=1)
    return np.asarray((-gap * outward > 0.999 * across) & (edge.face < domain.wall_count))


def named(outline: Outline, point: Floats) -> str:
    parts = np.split(point + 0.0, np.cumsum([len(factor.lower) for factor in outline.factors])[:-1])
    return ", ".join(
        f"{factor.name} = {part[0]:.4g}" if factor.scalar else f"{factor.name} = {_listed(part)}"
        for factor, part in zip(outline.factors, parts, strict=True)
    )


def _listed(values: Floats) -> str:
    return "[" + ", ".join([f"{value:.4g}" for value in values[:6]] + ["..."] * (len(values) > 6)) + "]"
