"""Where the solution is a power of the distance: a corner of the cuts, or a junction of two conditions."""

import numpy as np

from martdsl.methods.martingale.ansatz.algebra import Affine, Columns, Sum
from martdsl.methods.martingale.ansatz.walls import Corner, polar
from martdsl.methods.martingale.draft import Draft

MOST_JUNCTIONS = 4
MEETS = 0.05  # of a face's usual distance from the boundary's points: a nearer point lies at its edge


def propose(draft: Draft) -> Draft | None:
    problem, inner = draft.problem, draft.levels.corners
    pairs = _junctions(draft)
    junctions = [Corner.of(draft.levels[exact], draft.levels[soft]) for exact, soft in pairs]
    if not inner and not junctions:
        return None
    gated = bool(problem.boundary.exact[-len(problem.domain.cuts) :].all())
    features = [polar(Columns((c.first, c.second)), c.distance, gated) for c in inner]
    features += [polar(Sum((c.first, Affine(c.second, -1.0))), c.distance, True) for c in junctions]
    dirichlet = [k for k, line in enumerate(problem.outline.boundaries) if line.dirichlet]
    jumps = [
        c.distance for c, pair in zip(junctions, pairs, strict=True) if problem.boundary.line[pair[1]] in dirichlet
    ]
    corners = tuple(corner.distance for corner in (*inner, *junctions))
    return draft.with_feature("corners", *features).but(corners=corners, jumps=tuple(jumps))


def _junctions(draft: Draft) -> list[tuple[int, int]]:
    """Each face that is built in, with each that it meets and that is not."""
    problem, edge = draft.problem, draft.region.edge
    if edge is None or problem.form == "log":
        return []
    gaps = np.abs(problem.domain.faces(edge.x).gaps)
    near = gaps < MEETS * np.quantile(gaps, 0.9, axis=0)
    pairs = [
        (int(exact), int(soft))
        for soft in np.flatnonzero(problem.boundary.soft[: draft.levels.smooth_faces] & problem.boundary.exact.any())
        for exact in np.flatnonzero(problem.boundary.exact & near[edge.face == soft].any(axis=0))
    ]
    return pairs if len(pairs) <= MOST_JUNCTIONS else []
