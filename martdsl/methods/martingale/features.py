"""Fits the features on offer to the problem's scales, and picks those that the network is fed."""

from dataclasses import replace

import numpy as np

from martdsl.methods.martingale.design import Design
from martdsl.methods.martingale.increments import flat_metric
from martdsl.methods.martingale.inputs import Reader
from martdsl.methods.martingale.region import Region
from martdsl.methods.martingale.symmetry import candidates, same
from martdsl.numerics.jets import Calculus
from martdsl.problem.conditions import UNREACHED
from martdsl.problem.landmarks import find_landmarks
from martdsl.problem.place import Place
from martdsl.symbolic.outline import Floats

MOST_COORDINATES, MOST_REDUCTIONS = 12, 14
MOST_LAYERS = 24


def with_layers(host: Place, region: Region, design: Design) -> Design:
    """Data that do not meet a boundary condition start a layer at that face."""
    time, edge, faces = host.outline.time, region.edge, np.flatnonzero(design.face_line != UNREACHED)
    if (
        time is None
        or edge is None
        or not 0 < len(faces) <= MOST_LAYERS
        or faces[-1] >= design.smooth_faces(region.domain)
    ):
        return design
    across = flat_metric(host, edge.x, design.offset).inner(edge.normal[:, None], edge.normal[:, None])[:, 0]
    across = across / np.sum((edge.normal * design.length[: region.domain.dimension]) ** 2, axis=1)
    widths = np.sqrt([2 * (time.end - time.start) * across[edge.face == face].mean() for face in faces])
    return replace(design, layer_widths=widths) if np.all(widths > 0) else design


def with_log_axes(host: Place, region: Region, design: Design) -> Design:
    """Where the noise shrinks with the distance from a wall, as a price's does, the logarithm is the natural axis."""
    domain, x = region.domain, region.typical[:2048]
    half_line = np.isfinite(domain.lower) & ~domain.finite
    steady = (
        not host.outline.time and design.form == "direct" and host.outline.equation and host.outline.equation.linear
    )
    origin = np.minimum(domain.lower, 0) if steady else domain.lower  # a barrier may stand above a price's zero
    gaps, closer = np.where(half_line, x[:, : domain.dimension] - origin, 1.0), x[:64].copy()
    closer[:, : domain.dimension] -= 0.99 * gaps[:64] * half_line
    far, near = (
        np.mean(flat_metric(host, y, design.offset).diagonal() + 0 * gaps[:64], axis=0) for y in (x[:64], closer)
    )
    chosen, logs = half_line & (near < 1e-3 * far), np.log(gaps)
    chosen[design.power_law[:1].astype(int)] = True
    if not chosen.any():
        return design
    axis = None if design.symmetry == "permutation" or design.extremum else 0
    frame = np.broadcast_arrays(1.0 * chosen, logs.mean(axis=axis), np.where(chosen, logs.std(axis=axis), 1.0))
    depth = np.where(chosen, domain.lower - origin, 0.0)
    if depth.any():  # the far tail has inflated the lengths
        lengths = (
            np.where(depth > 0, np.minimum(old, 2 * depth), old) for old in (design.length, design.layer_lengths)
        )
        design = replace(design, length=next(lengths), layer_lengths=next(lengths))
    return replace(design, log_frame=np.array(frame), log_depth=depth)


def with_channels(host: Place, design: Design, x: Floats) -> Design:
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


def with_axes(host: Place, design: Design, x: Floats) -> Design:
    """In many dimensions the hidden layers see only the few coordinates, if any, that dominate the data."""
    size, x = host.outline.dimension, x[:32]
    if design.symmetry != "none" or size > 300:
        return design
    if size <= MOST_COORDINATES:
        return replace(design, axes=np.arange(size))
    moved = np.reshape(x + np.eye(size + 1, x.shape[1], -1)[:, None] * design.length / 2, (-1, x.shape[1]))
    state = moved, np.full(len(moved), design.offset if design.form == "direct" else 1.0), 0 * moved
    data = host.module.lower_order(*state) * design.time_unit + (
        host.module.time_data(moved)[:, 0] if host.outline.time else 0
    )
    changes = np.nan_to_num(np.mean((data.reshape(size + 1, -1)[1:] - data[: len(x)]) ** 2, axis=1))
    order = np.argsort(-changes)[: MOST_COORDINATES // 2]
    return replace(design, axes=np.sort(order[changes[order] > 10 * np.median(changes)]))


def with_features(host: Place, region: Region, design: Design, x: Floats, rng: np.random.Generator) -> Design:
    size, calculus = host.outline.dimension, Calculus(flat_metric(host, x, design.offset))
    if gates := Reader(host, design).gates.gates(x, calculus):
        design = replace(design, gate_sizes=np.sqrt(np.mean(gates.value**2, axis=0)))
    reader = Reader(host, design)

    def offered(x: Floats) -> Floats:
        calculus = Calculus(flat_metric(host, x, design.offset))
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
        + len(design.axes)
        + int(region.domain.periodic[design.axes].sum())
    )
    kept: list[int] = []
    basis = np.zeros((len(x), 0))
    for column in np.flatnonzero(usable):
        rest = standard[:, column] - basis @ (basis.T @ standard[:, column])
        if np.std(rest) > 1e-3 and len(kept) < most:
            kept.append(int(column))
            basis = np.column_stack([basis, rest / np.linalg.norm(rest)])
    return replace(design, kept=np.array(kept, int), feature_mean=mean[kept], feature_spread=spread[kept])
