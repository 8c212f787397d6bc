"""Composes the ansatz: the general pieces here and in `features.py`, and whatever the special cases propose."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from martdsl.codegen.program import Program
from martdsl.methods.martingale.ansatz.algebra import Affine, Column, Columns, Exp, Generated, Log, LogSumExp, Sum
from martdsl.methods.martingale.ansatz.chart import Chart
from martdsl.methods.martingale.ansatz.envelope import Tails, Tilt, Wells, radius_of
from martdsl.methods.martingale.ansatz.network import Ansatz
from martdsl.methods.martingale.ansatz.piece import Piece
from martdsl.methods.martingale.ansatz.time import TimePowers
from martdsl.methods.martingale.ansatz.walls import Levels, log_ground_state, log_layers
from martdsl.methods.martingale.built_in import exact_faces, follows_time_data, smooth_cuts
from martdsl.methods.martingale.draft import Draft
from martdsl.methods.martingale.features import chosen_features, with_kinks
from martdsl.methods.martingale.guesses import (
    boundary_layers,
    channels,
    corners,
    extremum,
    log_axes,
    lqr,
    moving_frame,
    moving_kinks,
    power_law,
    wall_exponents,
)
from martdsl.methods.martingale.guesses.symmetry import symmetric_scales
from martdsl.methods.martingale.samplers.region import Region
from martdsl.methods.martingale.training.sizing import SIZES, linear_part
from martdsl.problem.coefficients import flat_metric
from martdsl.problem.faces import classify_faces
from martdsl.problem.place import on_host
from martdsl.problem.posing import form_of, has_free_constant, scales_of
from martdsl.problem.problem import Problem
from martdsl.problem.units import with_evolution_units, with_steady_units
from martdsl.symbolic.outline import Floats

# Each gives a better draft, or None if it does not apply. A later one may build on an earlier.
SPECIAL_CASES: dict[str, Callable[[Draft], Draft | None]] = {
    "wall exponents": wall_exponents.propose,
    "corners": corners.propose,
    "power law": power_law.propose,
    "linear-quadratic value": lqr.propose,
    "extreme coordinate": extremum.propose,
    "logarithmic axes": log_axes.propose,
    "moving kinks": moving_kinks.propose,
    "boundary layers": boundary_layers.propose,
    "sums over channels": channels.propose,
}

# Products of walls at several scales add up to the smooth minimum that a box needs in high dimension.
LAYER_WIDTHS = np.array([1.6, 0.8, 0.4, 0.15])  # in units of a coordinate's spread
THICKNESSES = 1.5  # on a long, thin domain the solution reaches its level within so many of the least spread
TIME_POWERS = 4
QUARTIC_AXES = 50  # up to which log(u) of a bound state gets fourth powers, as a steep potential needs
FEW_AXES = 3  # up to which modes also get an envelope of twice the variance
MOST_TAILS = 3
TAIL_BUDGET = 9  # tails times unbounded axes
TAIL_SLOWING = 0.9  # the logarithm of the ratio of two tails' rates, times the root of the dimension


def plan(
    program: Program, region: Region, rng: np.random.Generator, special_cases: bool = True
) -> tuple[Problem, Ansatz, list[str]]:
    """Also gives the names of the special cases that were used."""
    velocity = moving_frame.velocity_of(on_host(program), region) if special_cases else None
    used = [*region.special_cases, *(["moving frame"] if velocity is not None else [])]
    if velocity is not None:
        region = moving_frame.in_frame(on_host(program), region, velocity)
    draft, points = _first_draft(program, region, velocity, rng)
    for name, propose in SPECIAL_CASES.items() if special_cases else ():
        if better := propose(draft):
            draft = better
            used.append(name)
    return draft.problem, _composed(draft, points), used


def _first_draft(
    program: Program, region: Region, velocity: Floats | None, rng: np.random.Generator
) -> tuple[Draft, Floats]:
    """With the points over which sizes are taken."""
    host, domain, outline = on_host(program), region.domain, program.outline
    scales = symmetric_scales(scales_of(domain, region.typical), region.symmetry, domain)
    length = scales.length[: domain.dimension]
    boundary = classify_faces(host, domain, region.typical, region.edge, length)
    problem = Problem(host, domain, scales, boundary, form_of(outline), has_free_constant(outline))
    levels = Levels(domain, smooth_cuts(problem, region))
    problem, line = exact_faces(problem, region, levels)
    points = region.surveyed if outline.time and not region.bounded else region.spread_out(len(region.surveyed), rng)
    lifts: tuple[Piece, ...] = () if line is None else (Column(Generated("boundary_data"), line),)
    if outline.time:
        exact = follows_time_data(problem, region, points)
        problem = with_evolution_units(
            replace(problem, boundary=replace(problem.boundary, exact_in_time=exact)), points, region.edge
        )
        lifts = (Generated("time_data"),) if exact else ()
    else:
        problem = with_steady_units(problem, points, region.edge, line)
    steep = problem.form == "log" and not region.bounded and domain.dimension <= QUARTIC_AXES and not region.shallow
    chart = Chart(4 if steep else 2, velocity=velocity)
    exponents = np.zeros(domain.wall_count)
    return with_kinks(
        Draft(problem, region, rng, chart, levels, _layer_lengths(problem, region), exponents, lifts=lifts)
    ), points


def _layer_lengths(problem: Problem, region: Region) -> Floats:
    if form_of(problem.outline) != "direct":
        return problem.length
    speeds = np.sqrt(np.mean(flat_metric(problem.place, region.surveyed, 1.0).diagonal(), axis=0))
    thickness = THICKNESSES * speeds * np.min(problem.length / speeds)
    return np.asarray(np.fmin(problem.length, np.where(speeds > 0, thickness, np.inf)))


def _composed(draft: Draft, points: Floats) -> Ansatz:
    problem, lifts, gates, gate_count = draft.problem, draft.lifts, None, 1
    envelope = _envelope(draft)
    if envelope:
        draft = draft.with_feature("envelope", envelope[0], radius_of(envelope[0]))
    if problem.form == "log":
        walls = log_ground_state(problem, draft.levels, draft.layer_lengths, draft.exponents, LAYER_WIDTHS[:1])
        lifts = (*lifts, *walls, *(envelope or ()))
    elif unscaled := _gates(draft, envelope):
        sizes = np.sqrt(np.mean(draft.at(points)(unscaled).value ** 2, axis=0))
        gates, gate_count = Affine(unscaled, 1 / sizes), len(sizes)
        if not (problem.outline.time or envelope or draft.log_gates):
            draft = draft.with_feature("gates", gates)
    features, feature_count = chosen_features(draft, points)
    linear = linear_part(problem, SIZES[0]) if draft.region.symmetry == "none" else None
    return Ansatz(
        chart=draft.chart,
        features=features,
        feature_count=feature_count,
        gates=gates,
        gate_count=gate_count,
        lift=Sum(lifts) if lifts else None,
        linear=linear,
        linear_gates=TIME_POWERS if problem.outline.time else 1,
        corners=draft.corners,
        outputs=1,
        width=SIZES[0].width,
    )


def _gates(draft: Draft, envelope: tuple[Wells, Tilt] | None) -> Piece | None:
    problem = draft.problem
    if problem.outline.time:
        return Columns((TimePowers(int(problem.boundary.exact_in_time), TIME_POWERS), *draft.time_gates))
    if draft.log_gates:
        return Exp(draft.log_gates)
    widths = LAYER_WIDTHS if problem.form == "direct" else LAYER_WIDTHS[:1]
    terms = log_layers(problem, draft.levels, draft.layer_lengths, draft.exponents, widths)
    if envelope:
        terms = [_decays(draft, envelope[0]), envelope[1], *terms]
    if not terms:
        return None
    exponent = Sum(tuple(terms))
    if not draft.jumps:
        return Exp(exponent)
    # One more gate tends to a function of the angle at each corner where the data jump.
    nearness = LogSumExp(Affine(Columns(tuple(map(Log, draft.jumps))), -1.0))
    return Exp(Columns((exponent, Sum((Column(exponent, 0), nearness)))))


def _decays(draft: Draft, wells: Wells) -> Piece:
    """Logarithms of the envelope and of wider ones, since higher modes reach further."""
    size = int(np.sum(~draft.problem.domain.finite))
    if not draft.region.shallow:
        return Columns((wells, Affine(wells, 0.5))) if size <= FEW_AXES else wells
    tails = np.arange(np.clip(TAIL_BUDGET // size, 1, MOST_TAILS))
    return Columns((wells, Tails(radius_of(wells), (size + 3) ** 0.5 / 2 * np.exp(-TAIL_SLOWING * tails / size**0.5))))


def _envelope(draft: Draft) -> tuple[Wells, Tilt] | None:
    region, problem = draft.region, draft.problem
    if region.tilt is None:
        return None
    size, unbounded = problem.dimension, ~problem.domain.finite
    centres = np.zeros((len(region.wells), size))
    stiffness = np.zeros((len(region.wells), size, size))
    for k, well in enumerate(region.wells):
        centres[k, unbounded], stiffness[k][np.ix_(unbounded, unbounded)] = well.centre, well.stiffness()
    slope, bend = region.tilt
    slope = slope - bend @ (problem.scales.centre - region.typical.mean(axis=0))
    return Wells(centres, _compact(stiffness)), Tilt(slope, _compact(bend[None])[0])


def _compact(matrices: Floats) -> Floats:
    """Their diagonals, if that is all they have."""
    diagonals = np.diagonal(matrices, axis1=1, axis2=2)
    scale = np.sqrt(np.abs(diagonals[:, :, None] * diagonals[:, None]))
    diagonal = np.all(np.abs(matrices) * (1 - np.eye(matrices.shape[1])) <= 1e-12 * scale)
    return diagonals.copy() if diagonal else matrices
