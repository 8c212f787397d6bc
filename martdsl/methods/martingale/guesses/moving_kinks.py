"""A flat kink of the data that the drift carries further than the noise blurs it is given as a function of time."""

from dataclasses import replace

import numpy as np

from martdsl.methods.martingale.ansatz.algebra import Affine
from martdsl.methods.martingale.ansatz.coordinates import AffineBasis
from martdsl.methods.martingale.ansatz.piece import find
from martdsl.methods.martingale.ansatz.time import ELAPSED, BlurredKinks, MovingLevels
from martdsl.methods.martingale.draft import Draft
from martdsl.methods.martingale.samplers.batches import towards_level
from martdsl.methods.martingale.samplers.pilot import PATHS, walk
from martdsl.problem.problem import Problem
from martdsl.symbolic.outline import Floats

MOST_AXES = 20
TIME_POWERS = 3
EARLIEST = 1e-3  # of the horizon, added to the time so that the fit's weights are finite
LATE = 0.2  # of the horizon, from which the blur is measured
CARRIED = 0.5  # blurs: a kink that moves less stands still, and a fit that misses by more is no use
INTEGRATED_POWER = 1.5  # of the time, as which integrated noise blurs a kink
INTEGRATED_ONSET = 1e-2  # a fitted flow is too rough for a sharper start
NEWTON_STEPS = 8
FLAT = 1e-6  # the most by which a plane's unit normal may vary


def propose(draft: Draft) -> Draft | None:
    problem, size, x = draft.problem, draft.problem.dimension, draft.typical[:PATHS]
    kinks = find(draft.offered("kinks"), BlurredKinks)
    if kinks is None or problem.bounded or size > MOST_AXES:
        return None
    still, shaken = (walk(problem.place, problem.domain, x, None, draft.rng, noise)[-1] for noise in (0.0, 1.0))
    if (plane := _plane(problem, shaken)) is None:
        return None
    now, carried, spread = (np.column_stack([np.ones(len(y)), y[:, :size]]) @ plane for y in (x, still, shaken))
    at, basis = draft.at(x), AffineBasis()
    normals = plane[1:].T + 0 * x[:, :1, None]
    if not at.metric.inner(normals, normals).any(axis=0).all():
        kinks = replace(kinks, power=INTEGRATED_POWER, onset=INTEGRATED_ONSET)
    elapsed = at(ELAPSED).value
    blur = (elapsed + EARLIEST) ** kinks.power
    widths = np.sqrt(np.mean(((spread - carried) / blur)[elapsed[:, 0] + EARLIEST > LATE] ** 2, axis=0))
    if not np.all(widths > 0) or np.all(np.sqrt(np.mean((carried - now) ** 2, axis=0)) < CARRIED * widths):
        return None
    terms = np.concatenate([at(basis).value * elapsed**k for k in range(1, TIME_POWERS + 1)], axis=1) / blur
    flow = np.linalg.lstsq(terms, (carried - now) / blur, rcond=1e-6)[0]
    if np.any(np.std(terms @ flow - (carried - now) / blur, axis=0) > CARRIED * widths):
        return None
    first = np.concatenate([plane[:1] + problem.scales.centre[:size] @ plane[1:], problem.length[:, None] * plane[1:]])
    flow = np.concatenate([np.pad(first, ((0, size), (0, 0))), flow]).reshape(TIME_POWERS + 1, 2 * size + 1, -1)
    levels = Affine(MovingLevels(basis, flow), 1 / widths)
    return draft.without("kinks").with_feature("kinks", replace(kinks, levels=levels))


def _plane(problem: Problem, x: Floats) -> Floats | None:
    """(D + 1, J): affine functions that vanish where the kinks do, if there are such."""
    module, size, length, planes = problem.module, problem.dimension, problem.length, []
    for kink in range(module.kinks(x[:1]).shape[1]):
        y = x[np.argsort(np.abs(module.kinks(x)[:, kink]))[: len(x) // 4]]
        for _ in range(NEWTON_STEPS):
            slope = module.kinks_gradient(y)[:, kink, :size]
            y[:, :size] += towards_level(module.kinks(y)[:, kink], slope, length)
        normal = slope * length / np.linalg.norm(slope * length, axis=1, keepdims=True)
        if not np.all(np.ptp(normal, axis=0) < FLAT):
            return None
        planes.append(np.append(-y[0, :size] @ slope[0], slope[0]))
    return np.column_stack(planes)
