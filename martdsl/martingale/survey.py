"""Settles the design of the network from the problem: its scales, what is built in, and which features it is fed."""

from dataclasses import replace

import numpy as np

from martdsl.codegen.program import Program
from martdsl.martingale.boundaries import SLACK, UNREACHED, assign_faces, condition, lines_at
from martdsl.martingale.design import Design, Form
from martdsl.martingale.inputs import MOST_COORDINATES, Reader
from martdsl.martingale.jets import Calculus, generated
from martdsl.martingale.landmarks import find_landmarks
from martdsl.martingale.pilot import data_time
from martdsl.martingale.region import Region
from martdsl.martingale.symmetry import candidates, same, symmetric_point
from martdsl.process.metric import Metric
from martdsl.process.place import Place, on_host
from martdsl.process.sampling import Surface
from martdsl.symbolic.outline import Floats

MOST_REDUCTIONS = 14
MOST_JUNCTIONS, MOST_LAYERS = 4, 24


def survey(program: Program, region: Region, form: Form, rng: np.random.Generator) -> Design:
    """Asked for the log form, it falls back on `modes` if a Dirichlet condition cannot be built in."""
    host, domain, typical = on_host(program), region.domain, region.typical[:2048]
    centre, length = _frame(region)
    design = Design(form, region.symmetry, centre, length, 1.0)
    if domain.cuts:
        design = replace(design, cut_slopes=np.linalg.norm(host.module.cuts_gradient(typical), axis=2).mean(axis=0))
    design = _with_faces(host, region, design)
    design = _with_envelope(region, _with_junctions(host, region, design))
    points = typical if program.outline.time and not region.bounded else region.spread_out(len(typical), rng)
    design = (_with_time_units if program.outline.time else _with_units)(host, region, design, points)
    if design.extremum:  # the blurred extremum needs all the coordinates on one scale
        size = domain.dimension
        centre[:size], length[:size] = centre[:size].mean(), length[:size].mean()
    design = _with_channels(
        host, _with_log_axes(host, region, _with_layers(host, region, _with_kinks(host, design, typical))), typical
    )
    return _with_features(host, region, design, points, rng)


def _metric(host: Place, x: Floats, level: float = 0.0) -> Metric:
    return Metric(np, host.module.diffusion(x, np.full(len(x), level), np.zeros_like(x)), host.outline.dimension)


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


def _with_faces(host: Place, region: Region, design: Design) -> Design:
    """Builds in the Dirichlet line that covers most whole faces, with the lines that have the same data."""
    domain, edge, lines = region.domain, region.edge, host.outline.boundaries
    length, face_line = design.length[: domain.dimension], np.full(len(domain.present), UNREACHED)
    if edge is None:
        return replace(design, face_line=face_line, built_in=face_line >= 0)
    usual = np.mean(_metric(host, region.typical[:512], 1.0).diagonal() / length**2)
    across = _metric(host, edge.x, 1.0).inner(edge.normal[:, None], edge.normal[:, None])[:, 0]
    face_line = assign_faces(host, domain, edge, across / (usual * np.sum((edge.normal * length) ** 2, axis=1)), length)
    whole = face_line.copy()
    if domain.cuts and not _smooth_cuts(host, region, length):
        whole[-len(domain.cuts) :] = UNREACHED
    dirichlet = [k for k, line in enumerate(lines) if line.dirichlet and k in whole and not host.outline.time]
    if design.form != "direct":
        built_in = np.isin(whole, dirichlet)
        on_soft = lines_at(host, edge.x[~built_in[edge.face]], SLACK * length.min()).any(axis=0)
        fits = not any(line.dirichlet and soft for line, soft in zip(lines, on_soft, strict=False))
        return replace(design, face_line=face_line, built_in=built_in, form=design.form if fits else "modes")
    singular = find_landmarks(host, domain, "boundary_data", region.typical, length).singular
    usable = [k for k in dirichlet if lines[k].has_data and not singular[k]]
    if not usable:
        return replace(design, face_line=face_line, built_in=np.zeros(len(whole), bool))
    chosen, data = max(usable, key=lambda k: np.sum(whole == k)), host.module.boundary_data(region.typical[:64])
    equal = [k for k in usable if np.array_equal(data[:, k], data[:, chosen])]
    return replace(design, face_line=face_line, built_in=np.isin(whole, equal), lift_line=chosen)


def _with_junctions(host: Place, region: Region, design: Design) -> Design:
    """Finds where a built-in face meets one with another condition, which makes the solution singular."""
    edge, soft = region.edge, np.flatnonzero((design.face_line != UNREACHED) & ~design.built_in)
    if edge is None or design.form == "log" or not design.built_in.any() or not len(soft):
        return design
    gaps = region.domain.faces(edge.x).gaps
    near = np.abs(gaps) < 0.05 * np.quantile(np.abs(gaps), 0.9, axis=0)
    pairs = [
        (hard, face) for face in soft for hard in np.flatnonzero(design.built_in & near[edge.face == face].any(axis=0))
    ]
    if not 0 < len(pairs) <= MOST_JUNCTIONS:
        return design
    lines = [design.face_line[face] for _, face in pairs]
    jumps = [0 <= line < len(host.outline.boundaries) and host.outline.boundaries[line].dirichlet for line in lines]
    return replace(design, junctions=np.array(pairs), jumps=np.array(jumps))


def _smooth_cuts(host: Place, region: Region, length: Floats) -> bool:
    """A gate with a kink would hide a source on it. Along a line, a kink's jump does not shrink with the spacing."""
    if find_landmarks(host, region.domain, "cuts", region.typical, length).singular.any():
        return False
    starts, ends = region.typical[:32, None], region.typical[32:64, None]
    x = starts + np.linspace(0, 1, 257)[:, None] * (ends - starts)
    slopes = host.module.cuts_gradient(x.reshape(-1, x.shape[2])).reshape(32, 257, -1)
    fine, coarse = (np.abs(np.diff(slopes[:, ::stride], axis=1)).max(axis=(1, 2)) for stride in (1, 8))
    inside = (region.domain.clearance(x.reshape(-1, x.shape[2])) > 0).reshape(32, -1).all(axis=1)
    return not np.any(inside & (fine > 0.7 * coarse) & (fine > 1e-9 * np.abs(slopes).max()))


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
        tilt_slope=slope,
        tilt_stiffness=compact(tilt[None]),
    )


def _with_units(host: Place, region: Region, design: Design, x: Floats) -> Design:
    """The size of u follows from the data: boundary values, fluxes over a length, and the source over a time."""
    module, size, edge = host.module, host.outline.dimension, region.edge
    length, offset, sizes = design.length[:size], 0.0, []
    if edge and design.form == "direct":
        lines, u = lines_at(host, edge.x, SLACK * length.min()), np.zeros(len(edge.x))
        for _ in range(30):  # Newton's method, since a condition may be nonlinear
            found = condition(host, edge.x, u, 0 * edge.x, edge.normal, lines, _metric(host, edge.x, 1.0))
            firm = np.abs(found.by_value) > 0.01 * np.linalg.norm(found.by_gradient / length, axis=1)
            u = u - np.where(firm, found.residual / np.where(firm, found.by_value, 1.0), 0.0)
            if host.outline.equation and host.outline.equation.linear:
                break
        if firm.any():
            offset = float(np.mean(u[firm]))
            sizes.append(float(np.std(u[firm])))
        sizes.append(_boundary_miss(host, edge, 0 * u + offset, length))
    state = x, np.full(len(x), offset), np.zeros_like(x)
    metric = _metric(host, x, offset)
    rate = np.mean(np.sum(metric.diagonal() / length**2, axis=1)) / max(1.0, size**0.5 / 2)
    if design.form != "direct":
        return replace(design, time_unit=float(1 / rate))
    rate += np.median(
        np.abs(module.potential(*state)) + np.linalg.norm(module.drift(*state)[:, :size] / length, axis=1) / 3
    )
    source = module.lower_order(*state)
    if design.lift_line >= 0:
        data = generated(module, "boundary_data", x, metric).columns(design.lift_line)
        source, offset = data.curvature + module.lower_order(x, data.value, data.gradient), 0.0
    unit = max([*sizes, _rms(source) / rate]) or abs(offset) or 1.0
    return replace(design, time_unit=float(1 / rate), offset=offset, unit=float(unit))


def _with_time_units(host: Place, region: Region, design: Design, x: Floats) -> Design:
    """The size of what the network must add to the data, or of the data themselves if it must learn them."""
    module, outline, size, domain = host.module, host.outline, host.outline.dimension, region.domain
    assert outline.time is not None
    length, horizon = design.length[:size], outline.time.end - outline.time.start
    built_in = (
        outline.smooth_time_data
        and not find_landmarks(host, domain, "time_data", region.typical, length).singular_inside[0]
    )
    values = module.time_data(x)[:, 0]
    metric = _metric(host, x, float(np.mean(values)))
    data = generated(module, "time_data", x, metric)
    state, extremum = (x, values, data.gradient[:, 0]), _extremum(x, data.gradient[:, 0, :size])
    last = np.argsort(np.abs(x[:, -1] - data_time(outline.time)[0]))[: len(x) // 8]
    if (
        built_in
        and not domain.finite.any()
        and _spread(data.curvature[last]) * horizon > 10 * _spread(values[last]) > 0
    ):
        built_in = False  # ripples that die at once are better left to the paths than cancelled by the network
    closed = np.sum(metric.diagonal() * domain.finite / length**2, axis=1)
    rate = 1 / horizon + np.mean(closed) / max(1.0, size**0.5 / 2) + np.median(np.abs(module.potential(*state)))
    change = np.abs(data.curvature[:, 0] * built_in + module.lower_order(*state)) / rate
    sizes = [float(np.quantile(change[np.isfinite(change)], 0.7)), _spread(values) or float(np.std(values))]
    sizes[0] = (
        min(sizes[0], 3 * sizes[1])
        if sizes[1] and not outline.control and not np.any(module.lower_order(x, 0 * values, 0 * x))
        else sizes[0]
    )
    if edge := region.edge:
        sizes.append(_boundary_miss(host, edge, module.time_data(edge.x)[:, 0], length))
    unit = max(sizes) or _rms(values) or 1.0
    offset = 0.0 if built_in else float(np.mean(values))
    return replace(
        design,
        time_unit=float(1 / rate),
        offset=offset,
        unit=float(unit),
        lift_time_data=bool(built_in),
        extremum=extremum,
    )


def _spread(values: Floats) -> float:
    """A standard deviation that heavy tails do not inflate."""
    return float(np.ptp(np.quantile(values, [0.16, 0.84])) / 2)


def _extremum(x: Floats, slopes: Floats) -> int:
    """Data that follow one coordinate at a time, always the least or always the greatest."""
    single, size = np.count_nonzero(slopes, axis=1) == 1, slopes.shape[1]
    if size > 1 and np.mean(single) > 0.05:
        for sign in (-1, 1):
            if np.mean(np.argmax(np.abs(slopes[single]), axis=1) == np.argmax(sign * x[single, :size], axis=1)) > 0.9:
                return sign
    return 0


def _boundary_miss(host: Place, edge: Surface, u: Floats, length: Floats) -> float:
    """How much a flat u must change to meet the boundary conditions."""
    lines = lines_at(host, edge.x, SLACK * length.min())
    found = condition(host, edge.x, u, 0 * edge.x, edge.normal, lines, _metric(host, edge.x, 1.0))
    stiffness = np.abs(found.by_value) + np.linalg.norm(found.by_gradient / length, axis=1) / 3
    return _rms(found.residual / stiffness)


def _rms(values: Floats) -> float:
    values = values[np.isfinite(values)]
    return float(np.sqrt(np.mean(values**2))) if len(values) else 0.0


def _with_kinks(host: Place, design: Design, x: Floats) -> Design:
    time = host.outline.time
    if time is None or design.lift_time_data or not hasattr(host.module, "kinks"):
        return design
    slopes, levels = host.module.kinks_gradient(x), np.abs(host.module.kinks(x))
    near = levels <= np.quantile(levels, 0.1, axis=0)
    rates = np.mean(_metric(host, x, design.offset).inner(slopes, slopes), axis=0, where=near)
    return replace(
        design, kink_widths=np.maximum(np.sqrt(2 * rates * (time.end - time.start)), 1e-3 * levels.mean(axis=0))
    )


def _with_layers(host: Place, region: Region, design: Design) -> Design:
    """Data that do not meet a boundary condition start a layer at that face."""
    time, edge, faces = host.outline.time, region.edge, np.flatnonzero(design.face_line != UNREACHED)
    if time is None or edge is None or not 0 < len(faces) <= MOST_LAYERS:
        return design
    across = _metric(host, edge.x, design.offset).inner(edge.normal[:, None], edge.normal[:, None])[:, 0]
    across = across / np.sum((edge.normal * design.length[: region.domain.dimension]) ** 2, axis=1)
    widths = np.sqrt([2 * (time.end - time.start) * across[edge.face == face].mean() for face in faces])
    return replace(design, layer_widths=widths) if np.all(widths > 0) else design


def _with_log_axes(host: Place, region: Region, design: Design) -> Design:
    """Where the noise shrinks with the distance from a wall, as a price's does, the logarithm is the natural axis."""
    domain, x = region.domain, region.typical[:2048]
    half_line = np.isfinite(domain.lower) & ~domain.finite
    gaps, closer = np.where(half_line, x[:, : domain.dimension] - domain.lower, 1.0), x[:64].copy()
    closer[:, : domain.dimension] -= 0.99 * gaps[:64] * half_line
    far, near = (np.mean(_metric(host, y, design.offset).diagonal() + 0 * gaps[:64], axis=0) for y in (x[:64], closer))
    chosen, logs = half_line & (near < 1e-3 * far), np.log(gaps)
    if not chosen.any():
        return design
    axis = None if design.symmetry == "permutation" or design.extremum else 0
    frame = np.broadcast_arrays(1.0 * chosen, logs.mean(axis=axis), np.where(chosen, logs.std(axis=axis), 1.0))
    return replace(design, log_frame=np.array(frame))


def _with_channels(host: Place, design: Design, x: Floats) -> Design:
    size = host.outline.dimension
    if not hasattr(host.module, "channels") or "rotation" in design.symmetry or size > 200:
        return design
    probes = design.centre + np.eye(size + 1, len(design.centre), -1) * design.length
    matrices, shifts = [], []
    for values, samples in list(zip(host.module.channels(probes), host.module.channels(x), strict=True))[:2]:
        spread = samples.std(axis=0).mean()
        matrix = (values[1:] - values[0]).T / design.length[:size] / spread
        if values.shape[1] > 2 and np.any(np.count_nonzero(matrix, axis=1) > 1):  # else the bank has it already
            matrices.append(matrix)
            shifts.append((values[0] - samples.mean()) / spread - matrix @ design.centre[:size])
    if not matrices:
        return design
    ends = np.cumsum([len(shift) for shift in shifts])
    return replace(
        design, channel_matrix=np.concatenate(matrices), channel_shift=np.concatenate(shifts), channel_ends=ends
    )


def _with_features(host: Place, region: Region, design: Design, x: Floats, rng: np.random.Generator) -> Design:
    size, calculus = host.outline.dimension, Calculus(_metric(host, x, design.offset))
    if gates := Reader(host, design).gates.gates(x, calculus):
        design = replace(design, gate_sizes=np.sqrt(np.mean(gates.value**2, axis=0)))
    reader = Reader(host, design)

    def offered(x: Floats) -> Floats:
        calculus = Calculus(_metric(host, x, design.offset))
        return np.asarray(reader.candidates(x, calculus, reader.gates.gates(x, calculus)).value)

    values = offered(x)
    mean, spread = values.mean(axis=0), values.std(axis=0)
    standard = (values - mean) / spread
    usable = (spread > 1e-9 * np.abs(mean)) & (np.abs(standard).max(axis=0) < 30)
    if hasattr(host.module, "features"):
        own = host.module.features(x)
        singular = find_landmarks(host, region.domain, "features", region.typical, design.length[:size]).singular
        usable &= [not any(np.array_equal(column, bad) for bad in own.T[singular]) for column in values.T]
    for turn in candidates(region.domain, rng).get(design.symmetry, []):
        turned = offered(design.centre + turn(x[:64] - design.centre))
        usable &= [same([a], [b]) for a, b in zip(values[:64].T, turned.T, strict=True)]
    most = (
        MOST_REDUCTIONS
        + 4 * hasattr(host.module, "kinks")
        + (size if design.symmetry == "none" and size <= MOST_COORDINATES else 0)
    )
    kept, basis = [], np.zeros((len(x), 0))
    for column in np.flatnonzero(usable):
        rest = standard[:, column] - basis @ (basis.T @ standard[:, column])
        if np.std(rest) > 1e-3 and len(kept) < most:
            kept.append(column)
            basis = np.column_stack([basis, rest / np.linalg.norm(rest)])
    return replace(design, kept=np.array(kept, int), feature_mean=mean[kept], feature_spread=spread[kept])
