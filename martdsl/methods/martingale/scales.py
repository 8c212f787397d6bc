"""The units of time and of the unknown, taken from the problem so that SI units need no care."""

from dataclasses import replace

import numpy as np

from martdsl.methods.martingale.design import Design
from martdsl.methods.martingale.increments import flat_metric
from martdsl.methods.martingale.pilot import data_time
from martdsl.methods.martingale.region import Region
from martdsl.numerics.jets import generated
from martdsl.problem.conditions import SLACK, condition, lines_at
from martdsl.problem.landmarks import find_landmarks
from martdsl.problem.place import Place
from martdsl.problem.sampling.points import Surface
from martdsl.symbolic.outline import Floats


def with_units(host: Place, region: Region, design: Design, x: Floats) -> Design:
    """The size of u follows from the data: boundary values, fluxes over a length, and the source over a time."""
    module, size, edge = host.module, host.outline.dimension, region.edge
    length, offset, sizes = design.length[:size], 0.0, []
    if edge and design.form == "direct":
        lines, u = lines_at(host, edge.x, SLACK * length.min()), np.zeros(len(edge.x))
        for _ in range(30):  # Newton's method, since a condition may be nonlinear
            found = condition(host, edge.x, u, 0 * edge.x, edge.normal, lines, flat_metric(host, edge.x, 1.0))
            firm = np.abs(found.by_value) > 0.01 * np.linalg.norm(found.by_gradient / length, axis=1)
            u = u - np.where(firm, found.residual / np.where(firm, found.by_value, 1.0), 0.0)
            if host.outline.equation and host.outline.equation.linear:
                break
        if firm.any():
            offset = float(np.mean(u[firm]))
            sizes.append(float(np.std(u[firm])))
        sizes.append(_boundary_miss(host, edge, 0 * u + offset, length))
    state = x, np.full(len(x), offset), np.zeros_like(x)
    metric = flat_metric(host, x, offset)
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


def with_time_units(host: Place, region: Region, design: Design, x: Floats) -> Design:
    """The size of what the network must add to the data, or of the data themselves if it must learn them."""
    module, outline, size, domain = host.module, host.outline, host.outline.dimension, region.domain
    assert outline.time is not None
    length, horizon = design.length[:size], outline.time.end - outline.time.start
    built_in = (
        outline.smooth_time_data
        and not find_landmarks(host, domain, "time_data", region.typical, length).singular_inside[0]
    )
    values = module.time_data(x)[:, 0]
    metric = flat_metric(host, x, float(np.mean(values)))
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
        extremum=0 if domain.periodic.any() else extremum,
    )


def _spread(values: Floats) -> float:
    """A standard deviation that heavy tails do not inflate."""
    return float(np.ptp(np.quantile(values, [0.16, 0.84])) / 2)


def _extremum(x: Floats, slopes: Floats) -> int:
    """Data that follow one coordinate at a time, always the least or always the greatest."""
    single, size = np.count_nonzero(slopes, axis=1) == 1, slopes.shape[1]
    followed = np.argmax(np.abs(slopes[single]), axis=1)
    if np.mean(single) > 0.05 and np.bincount(followed).max() < 0.98 * len(followed):
        for sign in (-1, 1):
            if np.mean(followed == np.argmax(sign * x[single, :size], axis=1)) > 0.9:
                return sign
    return 0


def _boundary_miss(host: Place, edge: Surface, u: Floats, length: Floats) -> float:
    """How much a flat u must change to meet the boundary conditions."""
    lines = lines_at(host, edge.x, SLACK * length.min())
    found = condition(host, edge.x, u, 0 * edge.x, edge.normal, lines, flat_metric(host, edge.x, 1.0))
    stiffness = np.abs(found.by_value) + np.linalg.norm(found.by_gradient / length, axis=1) / 3
    return _rms(found.residual / stiffness)


def _rms(values: Floats) -> float:
    values = values[np.isfinite(values)]
    return float(np.sqrt(np.mean(values**2))) if len(values) else 0.0
