"""Data that do not meet a boundary condition start a layer at that face, which spreads with time."""

import numpy as np

from martdsl.methods.martingale.ansatz.algebra import Affine, Columns
from martdsl.methods.martingale.ansatz.time import BoundaryLayers
from martdsl.methods.martingale.draft import Draft

MOST_FACES = 24
ONSET = 1e-6


def propose(draft: Draft) -> Draft | None:
    problem, edge, time = draft.problem, draft.region.edge, draft.problem.outline.time
    faces = np.flatnonzero(problem.boundary.soft)
    if time is None or edge is None or not 0 < len(faces) <= MOST_FACES or faces[-1] >= draft.levels.smooth_faces:
        return None
    across = problem.metric(edge.x).across(edge.normal) / np.sum((edge.normal * problem.length) ** 2, axis=1)
    widths = np.sqrt([2 * (time.end - time.start) * across[edge.face == face].mean() for face in faces])
    if not np.all(widths > 0):
        return None
    layers = BoundaryLayers(Affine(Columns(tuple(draft.levels[face] for face in faces)), -1 / widths), 0.5, ONSET)
    return draft.with_feature("layers", layers).but(time_gates=(*draft.time_gates, layers))
