"""Where the noise shrinks with the distance from a wall, as a price's does, the logarithm is the natural axis."""

from dataclasses import replace

import numpy as np

from martdsl.methods.martingale.ansatz.chart import LogAxes
from martdsl.methods.martingale.draft import Draft

CLOSER = 0.01  # of the distance from the wall
SHRUNK = 1e-3  # of the variance there: 1e-4 for a price, and 1e-2 for a square root
TRIED = 64  # points


def propose(draft: Draft) -> Draft | None:
    problem, domain, x = draft.problem, draft.problem.domain, draft.typical
    half_line = np.isfinite(domain.lower) & ~domain.finite
    steady = not problem.outline.time and problem.form == "direct" and problem.equation.linear
    pole = np.minimum(domain.lower, 0) if steady else domain.lower  # a barrier may stand above a price's zero
    gaps = np.where(half_line, x[:, : domain.dimension] - pole, 1.0)
    closer = x[:TRIED].copy()
    closer[:, : domain.dimension] -= (1 - CLOSER) * gaps[:TRIED] * half_line
    far, near = (np.mean(problem.metric(y).diagonal() + 0 * gaps[:TRIED], axis=0) for y in (x[:TRIED], closer))
    chosen = half_line & (near < SHRUNK * far)
    chosen[list(draft.stocks)] = True
    if not chosen.any():
        return None
    logs, axis = np.log(gaps), None if draft.region.symmetry == "permutation" or draft.axes_alike else 0
    depth = np.where(chosen, domain.lower - pole, 0.0)
    axes = LogAxes(chosen, logs.mean(axis=axis) + 0 * depth, np.where(chosen, logs.std(axis=axis), 1.0), depth)
    draft = draft.but(chart=replace(draft.chart, log_axes=axes))
    if not depth.any():
        return draft
    # The far tail has inflated the lengths, and the file's expressions grow too fast in it.
    length, layers = (
        np.where(depth > 0, np.minimum(old, 2 * depth), old) for old in (problem.length, draft.layer_lengths)
    )
    return draft.but(problem=problem.rescaled(length=length), layer_lengths=layers, expressions=False)
