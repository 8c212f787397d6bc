"""Which condition holds on which face, found by trying the `where` of each line on points of the boundary."""

import numpy as np
from numpy.typing import NDArray

from martdsl.errors import MartError
from martdsl.numerics.jets import widen
from martdsl.numerics.trees import stacked
from martdsl.problem.coefficients import flat_metric
from martdsl.problem.conditions import MIXED, SLACK, UNREACHED, Boundary, lines_at
from martdsl.problem.domain import Domain
from martdsl.problem.place import Place
from martdsl.problem.sampling.points import Surface, on_every_face, surface
from martdsl.symbolic.outline import Floats, Indices, Outline

LEAST_RAYS = 1024
MORE_RAYS = 64  # rounds of them, in search of a `boundary` line that the first did not meet
RAY_LENGTH = 1.5  # spreads: a longer ray would mostly meet faces that the typical points never near
NO_NOISE = 1e-9  # of the usual variance: with less across a face, paths do not cross it
AT_THE_WALL = 1e-7  # spreads: near enough for a coefficient's pole to outweigh the rest of it
POLAR_STRENGTH = 0.999  # of the pole of a polar radius in the plane, which is the weakest that repels
ROOT_GAPS = np.array([[1e-3], [1e-5]])  # spreads from a wall, at which the variances are compared
ROOT_RATIO = 3e-3  # between their ratio for a variance like the distance (1e-2) and like its square (1e-4)
SHOWN_ENTRIES = 6  # of a point in a message


def boundary_points(domain: Domain, typical: Floats, rng: np.random.Generator) -> Surface | None:
    """Where rays from typical points leave the domain, and some points of every face and of every line."""
    if not domain.has_faces:
        return None
    length = typical[:, : domain.dimension].std(axis=0)
    some = typical[: max(LEAST_RAYS, len(typical) // 4)]
    rays = surface(domain, some, np.ones(len(some)), RAY_LENGTH * length, rng)
    starts = np.resize(typical, (max(len(some) // 2, 2 * len(domain.present)), typical.shape[1]))
    edge = stacked([rays, on_every_face(domain, starts, length, rng)])
    for _ in range(MORE_RAYS if len(edge.x) and hasattr(domain.module, "boundary_selected") else 0):
        missing = ~domain.module.boundary_selected(edge.x, SLACK * length.min()).any(axis=0)
        if not missing.any():
            break
        rays = surface(domain, some, np.zeros(len(some)), RAY_LENGTH * length, rng)
        found = domain.module.boundary_selected(rays.x, SLACK * length.min())[:, missing].any(axis=1)
        edge = stacked([edge, Surface(*(part[found] for part in rays))])
    return edge if len(edge.x) else None


def classify_faces(host: Place, domain: Domain, typical: Floats, edge: Surface | None, length: Floats) -> Boundary:
    """Refuses a boundary that paths reach and no line covers. No face is taken as met exactly."""
    inexact = np.zeros(len(domain.present), bool)
    if edge is None:
        return Boundary(np.full(len(inexact), UNREACHED), inexact, np.zeros(0, int), np.zeros(0, int))
    usual = np.mean(flat_metric(host, typical[:512], 1.0).diagonal() / length**2)
    across = flat_metric(host, edge.x, 1.0).across(edge.normal)
    noisy = across > NO_NOISE * usual * np.sum((edge.normal * length) ** 2, axis=1)
    repelled = noisy & _repels(host, domain, edge, length)
    line = _assign_lines(host, domain, edge, noisy & ~repelled, length)
    poles = _poles(host, edge, line, repelled)
    line[poles] = UNREACHED
    roots = _roots(host, domain, typical[0], line == UNREACHED, length)
    return Boundary(line, inexact, poles, np.setdiff1d(roots, poles))


def _assign_lines(host: Place, domain: Domain, edge: Surface, crossed: NDArray[np.bool_], length: Floats) -> Indices:
    """`crossed` marks the points of `edge` that paths can reach and cross."""
    outline = host.outline
    slack = SLACK * float(length.min())
    line = np.argmax(lines_at(host, edge.x, slack), axis=1)
    if outline.density is None:
        uncovered = line == len(outline.boundaries)
        if np.any(reachable := uncovered & crossed):
            point = np.round(edge.x[np.argmax(reachable), : domain.dimension] / length.min(), 3) * length.min()
            raise MartError(
                f"part of the boundary has no condition, for instance near {named_point(outline, point)}",
                outline.boundaries[-1].span if outline.boundaries else outline.factors[0].span,
                "add a `boundary` line without `where` to cover the rest",
            )
        line[uncovered] = UNREACHED
    if outline.boundaries:
        for unused in np.flatnonzero(~host.module.boundary_selected(edge.x, slack).any(axis=0)):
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


def _repels(host: Place, domain: Domain, edge: Surface, length: Floats) -> NDArray[np.bool_]:
    """Feller's test: paths never reach a wall where the drift has a pole as strong as that of a polar radius."""
    gap = AT_THE_WALL * length.min()
    x = domain.moved(edge.x, -gap * edge.normal)
    outward = np.sum(host.module.drift(x, np.ones(len(x)), 0 * x)[:, : domain.dimension] * edge.normal, axis=1)
    across = flat_metric(host, x, 1.0).across(edge.normal)
    return np.asarray((-gap * outward > POLAR_STRENGTH * across) & (edge.face < domain.wall_count))


def _poles(host: Place, edge: Surface, face_line: Indices, repelled: NDArray[np.bool_]) -> Indices:
    """The polar axes with no condition, or with a homogeneous one on the slope, which only says that u is regular."""
    lines = host.outline.boundaries
    idle = [UNREACHED]
    if lines and repelled.any():
        x = edge.x[repelled]
        normal = widen(np, edge.normal[repelled], x.shape[1])
        sources = host.module.boundary_residual(x, np.zeros(len(x)), 0 * x, normal)
        idle += [k for k, line in enumerate(lines) if not line.dirichlet and not sources[:, k].any()]
    return np.intersect1d(edge.face[repelled], np.flatnonzero(np.isin(face_line, idle)))


def _roots(host: Place, domain: Domain, point: Floats, bare: NDArray[np.bool_], length: Floats) -> Indices:
    """The walls without a condition towards which the variance falls no faster than the distance."""
    found = []
    for sign, wall in ((1, domain.lower), (-1, domain.upper)):
        x = np.tile(point, (2, 1))
        gaps = sign * length * ROOT_GAPS
        x[:, : domain.dimension] = np.where(np.isfinite(wall), wall + gaps, x[:, : domain.dimension])
        far, near = flat_metric(host, x, 1.0).diagonal() + 0 * gaps
        found.append(near > ROOT_RATIO * far)
    walls = slice(domain.wall_count)
    return np.flatnonzero(np.concatenate(found)[walls] & (bare & domain.present)[walls])


def named_point(outline: Outline, point: Floats) -> str:
    """In the file's own names, for a message."""
    parts = np.split(point[: outline.dimension] + 0.0, np.cumsum([len(f.lower) for f in outline.factors])[:-1])
    return ", ".join(
        f"{factor.name} = {part[0]:.4g}" if factor.scalar else f"{factor.name} = {_listed(part)}"
        for factor, part in zip(outline.factors, parts, strict=True)
    )


def _listed(values: Floats) -> str:
    shown = [f"{value:.4g}" for value in values[:SHOWN_ENTRIES]]
    return "[" + ", ".join(shown + ["..."] * (len(values) > SHOWN_ENTRIES)) + "]"
