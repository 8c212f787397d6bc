"""Settles the design of the network from the problem: its scales, what is built in, and its features."""

from dataclasses import replace

import numpy as np

from martdsl.codegen.program import Program
from martdsl.methods.martingale.design import Design, Form
from martdsl.methods.martingale.faces import smooth_cuts, with_faces, with_junctions
from martdsl.methods.martingale.features import with_axes, with_channels, with_features, with_layers, with_log_axes
from martdsl.methods.martingale.increments import flat_metric
from martdsl.methods.martingale.inputs import in_frame
from martdsl.methods.martingale.kinks import with_kinks
from martdsl.methods.martingale.region import Region
from martdsl.methods.martingale.scales import with_time_units, with_units
from martdsl.methods.martingale.symmetry import symmetric_point
from martdsl.problem.place import Place, on_host
from martdsl.symbolic.outline import Floats


def survey(program: Program, region: Region, form: Form, rng: np.random.Generator) -> Design:
    """Asked for the log form, it falls back on `modes` if a Dirichlet condition cannot be built in."""
    host, domain = on_host(program), region.domain
    if len(velocity := _velocity(host, region)):
        region = replace(region, typical=in_frame(host, velocity, region.typical))
    typical = region.typical[:2048]
    centre, length = _frame(region)
    roomy, layers = any(factor.roomy for factor in program.outline.factors), length[: domain.dimension].copy()
    if form == "direct":  # on a long, thin domain the solution reaches its level within the thickness
        speeds = np.sqrt(np.mean(flat_metric(host, typical, 1.0).diagonal(), axis=0))
        layers = np.fmin(layers, np.where(speeds > 0, 1.5 * speeds * np.min(layers / speeds), np.inf))
    design = Design(form, region.symmetry, centre, length, 1.0, layer_lengths=layers, roomy=roomy)
    if domain.cuts and smooth_cuts(host, region, length[: domain.dimension]):
        design = replace(design, cut_slopes=np.linalg.norm(host.module.cuts_gradient(typical), axis=2).mean(axis=0))
    design = with_faces(host, region, design)
    design = _with_envelope(region, with_junctions(host, region, design))
    points = typical if program.outline.time and not region.bounded else region.spread_out(len(typical), rng)
    design = (with_time_units if program.outline.time else with_units)(host, region, design, points)
    design = _with_guess(region, design, bool(program.outline.time))
    if design.extremum:  # the blurred extremum needs all the coordinates on one scale
        size = domain.dimension
        centre[:size], length[:size] = centre[:size].mean(), length[:size].mean()
    design = with_kinks(host, region, with_log_axes(host, region, design), rng)
    design = with_channels(host, with_layers(host, region, design), typical)
    return replace(with_features(host, region, with_axes(host, design, typical), points, rng), velocity=velocity)


def _velocity(host: Place, region: Region) -> Floats:
    """Where the drift carries smooth data further than the noise spreads them, the network moves with the paths."""
    outline, x = host.outline, region.typical
    assert outline.equation is not None
    if not (outline.time and outline.smooth_time_data and outline.equation.linear) or region.domain.has_faces:
        return np.zeros(0)
    velocity = np.polyfit(x[:, -1], x[:, :-1], 1)[0] * ~region.domain.finite
    spread = in_frame(host, velocity, x)[:, :-1].std(axis=0)
    velocity *= np.abs(velocity) * (outline.time.end - outline.time.start) > 3 * spread
    return velocity if velocity.any() and region.symmetry == "none" else np.zeros(0)


def _frame(region: Region) -> tuple[Floats, Floats]:
    domain, size = region.domain, region.domain.dimension
    centre, length = region.typical.mean(axis=0), region.typical.std(axis=0)
    if not domain.cuts:
        centre[:size] = np.where(domain.finite, domain.lower / 2 + domain.upper / 2, centre[:size])
    centre[:size] = symmetric_point(centre[:size], region.symmetry, domain)
    alike = [ball.columns for ball in domain.balls]
    alike += {"none": [], "joint rotation": domain.columns}.get(region.symmetry, [slice(0, size)])
    for columns in alike:
        length[columns] = length[columns].mean()
    return centre, length


def _with_guess(region: Region, design: Design, timed: bool) -> Design:
    """Of a control problem's value. With time it is added to the final data, and so must vanish there."""
    pilot = region.pilot
    if pilot and (law := pilot.law):
        return replace(design, power_law=np.array(law), offset=0.0, unit=abs(law.slope), time_unit=0.5 / law.rate)
    if not pilot or not pilot.bowl or (timed and not design.lift_time_data):
        return design
    terms, centre, quickest = pilot.bowl
    if timed:
        terms = np.concatenate([terms[:1] - np.polynomial.chebyshev.chebval(-1, terms), terms[1:]])
    return replace(design, bowl_terms=terms, bowl_centre=centre, bowl_time=float(quickest))


def _with_envelope(region: Region, design: Design) -> Design:
    if region.tilt is None:
        return design
    size, unbounded = region.domain.dimension, ~region.domain.finite
    centres, stiffness = np.zeros((len(region.wells), size)), np.zeros((len(region.wells), size, size))
    for k, well in enumerate(region.wells):
        centres[k, unbounded], stiffness[k][np.ix_(unbounded, unbounded)] = well.centre, well.stiffness()
    slope, tilt = region.tilt
    slope = slope - tilt @ (design.centre - region.typical.mean(axis=0))

    def compact(matrices: Floats) -> Floats:
        diagonals = np.diagonal(matrices, axis1=1, axis2=2)
        scale = np.sqrt(np.abs(diagonals[:, :, None] * diagonals[:, None]))
        return diagonals.copy() if np.all(np.abs(matrices) * (1 - np.eye(size)) <= 1e-12 * scale) else matrices

    return replace(
        design,
        well_centres=centres,
        well_stiffness=compact(stiffness),
        tails=min(3, max(1, 9 // int(unbounded.sum()))) * region.shallow,
        tilt_slope=slope,
        tilt_stiffness=compact(tilt[None]),
    )
