"""Which conditions the ansatz meets for any weights. Data that are not smooth would hide a source from the residual."""

from dataclasses import replace

import numpy as np

from martdsl.methods.martingale.ansatz.algebra import Affine, Generated
from martdsl.methods.martingale.ansatz.piece import Piece
from martdsl.methods.martingale.ansatz.walls import Levels
from martdsl.methods.martingale.samplers.region import Region
from martdsl.numerics.jets import generated
from martdsl.problem.coefficients import data_time, flat_metric
from martdsl.problem.conditions import UNREACHED
from martdsl.problem.landmarks import Landmarks, find_landmarks
from martdsl.problem.posing import vanishing_on
from martdsl.problem.problem import Problem
from martdsl.problem.units import spread
from martdsl.symbolic.outline import Floats

LINES = 32  # between typical points, along which a cut's slope is followed
MARKS = 257
COARSER = 8
KINKED = 0.7  # of the slope's largest change at the coarser spacing, if it stays at the finer
RIPPLED = 10  # the data's curvature over the horizon, as a multiple of their spread


def smooth_cuts(problem: Problem, region: Region) -> Piece | None:
    """The level functions of the domain's `where`, in spreads, unless one has a kink or a pole."""
    domain, module = problem.domain, problem.module
    if not domain.cuts or _landmarks(problem, region, "cuts").singular.any():
        return None
    starts, ends = region.typical[:LINES, None], region.typical[LINES : 2 * LINES, None]
    x = np.reshape(starts + np.linspace(0, 1, MARKS)[:, None] * (ends - starts), (LINES * MARKS, -1))
    slopes = module.cuts_gradient(x).reshape(LINES, MARKS, -1)
    fine, coarse = (np.abs(np.diff(slopes[:, ::stride], axis=1)).max(axis=(1, 2)) for stride in (1, COARSER))
    inside = (domain.clearance(x) > 0).reshape(LINES, -1).all(axis=1)
    if np.any(inside & (fine > KINKED * coarse) & (fine > 1e-9 * np.abs(slopes).max())):
        return None
    steepness = np.linalg.norm(module.cuts_gradient(region.surveyed), axis=2).mean(axis=0)
    return Affine(Generated("cuts"), 1 / (steepness * problem.length.min()))


def exact_faces(problem: Problem, region: Region, levels: Levels) -> tuple[Problem, int | None]:
    """Builds in the Dirichlet line that covers most whole faces, with the lines that have the same data.

    Also gives that line, if it has data to be added to the network.
    """
    lines, boundary = problem.outline.boundaries, problem.boundary
    whole = np.where(np.arange(len(boundary.line)) < levels.smooth_faces, boundary.line, UNREACHED)
    dirichlet = [k for k, line in enumerate(lines) if line.dirichlet and k in whole and not problem.outline.time]
    if problem.form != "direct":
        return vanishing_on(problem, np.isin(whole, dirichlet), region.edge), None
    if not dirichlet:
        return problem, None
    singular = _landmarks(problem, region, "boundary_data").singular
    if not (usable := [k for k in dirichlet if lines[k].has_data and not singular[k]]):
        return problem, None
    chosen = max(usable, key=lambda k: np.sum(whole == k))
    data = problem.module.boundary_data(region.typical[:64])
    equal = [k for k in usable if np.array_equal(data[:, k], data[:, chosen])]
    return replace(problem, boundary=replace(boundary, exact=np.isin(whole, equal))), chosen


def follows_time_data(problem: Problem, region: Region, x: Floats) -> bool:
    """Ripples that die at once are better left to the paths than cancelled by the network."""
    time = problem.outline.time
    assert time is not None
    if not problem.outline.smooth_time_data or _landmarks(problem, region, "time_data").singular_inside[0]:
        return False
    level = float(np.mean(problem.module.time_data(x)))
    data = generated(problem.module, "time_data", x, flat_metric(problem.place, x, level))
    last = np.argsort(np.abs(x[:, -1] - data_time(time)[0]))[: len(x) // 8]
    rippled = spread(data.curvature[last]) * (time.end - time.start) > RIPPLED * spread(data.value[last]) > 0
    return bool(problem.domain.finite.any() or not rippled)


def _landmarks(problem: Problem, region: Region, name: str) -> Landmarks:
    return find_landmarks(problem.place, problem.domain, name, region.typical, problem.length)
