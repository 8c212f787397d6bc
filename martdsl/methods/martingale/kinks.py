"""Where the kinks and jumps of the data go with time, how fast they blur, and training points inside that blur."""

from dataclasses import replace

import numpy as np

from martdsl.methods.martingale.design import Design
from martdsl.methods.martingale.increments import flat_metric
from martdsl.methods.martingale.inputs import Reader
from martdsl.methods.martingale.pilot import LANES, data_time, walk
from martdsl.methods.martingale.region import Region
from martdsl.numerics.jets import Calculus
from martdsl.problem.place import Place
from martdsl.symbolic.outline import Floats

MOST_CARRIED_AXES = 20
ONSETS = {0.5: 1e-12, 1.5: 1e-2}  # for each power of the blur. A fitted flow is too rough for a sharper start.
FLOW_POWERS = 3  # of the time from the data


def with_kinks(host: Place, region: Region, design: Design, rng: np.random.Generator) -> Design:
    time, x = host.outline.time, region.typical[:2048]
    if not hasattr(host.module, "kinks"):
        return design
    if time is None or design.lift_time_data:
        return replace(design, kink_widths=2 * host.module.kinks(x).std(axis=0) + 1e-300)
    slopes, levels = host.module.kinks_gradient(x), np.abs(host.module.kinks(x))
    near = levels <= np.quantile(levels, 0.1, axis=0)
    rates = np.mean(flat_metric(host, x, design.offset).inner(slopes, slopes), axis=0, where=near)
    widths = np.sqrt(2 * rates * (time.end - time.start))
    # Without noise across it, a sharp feature that stood still would hide a source in a layer too thin to sample.
    widths = np.where(widths > 1e-3 * levels.mean(axis=0), widths, levels.mean(axis=0))
    design = replace(design, kink_widths=widths, kink_onset=ONSETS[0.5])
    free = not region.bounded and region.domain.dimension <= MOST_CARRIED_AXES
    return _carried(host, region, design, rng) if free else design


def _carried(host: Place, region: Region, design: Design, rng: np.random.Generator) -> Design:
    """A flat kink that the drift carries further than the noise blurs it is given as a function of time."""
    size, x, reader = region.domain.dimension, region.typical[:LANES], Reader(host, design)
    still, shaken = (walk(host, region.domain, x, None, rng, noise)[-1] for noise in (0.0, 1.0))
    plane = _plane(host, shaken, design.length[:size])
    if plane is None:
        return design
    now, carried, spread = (np.column_stack([np.ones(len(y)), y[:, :size]]) @ plane for y in (x, still, shaken))
    elapsed, metric = reader.gates.elapsed(x).value + 1e-3, flat_metric(host, x, design.offset)
    normals = plane[1:].T + 0 * x[:, :1, None]
    power = 0.5 if metric.inner(normals, normals).any(axis=0).all() else 1.5  # integrated noise blurs more slowly
    widths = np.sqrt(np.mean(((spread - carried) / elapsed**power)[elapsed[:, 0] > 0.2] ** 2, axis=0))
    if not np.all(widths > 0) or np.all(np.sqrt(np.mean((carried - now) ** 2, axis=0)) < 0.5 * widths):
        return design
    basis = reader.flow_basis(x, Calculus(metric)).value
    terms = np.concatenate([basis * (elapsed - 1e-3) ** k for k in range(1, FLOW_POWERS + 1)], axis=1) / elapsed**power
    flow = np.linalg.lstsq(terms, (carried - now) / elapsed**power, rcond=1e-6)[0]
    if np.any(np.std(terms @ flow - (carried - now) / elapsed**power, axis=0) > 0.5 * widths):
        return design
    first = np.concatenate([plane[:1] + design.centre[:size] @ plane[1:], design.length[:size, None] * plane[1:]])
    flow = np.concatenate([np.pad(first, ((0, size), (0, 0))), flow]).reshape(FLOW_POWERS + 1, 2 * size + 1, -1)
    return replace(design, kink_flow=flow, kink_widths=widths, kink_power=power, kink_onset=ONSETS[power])


def _plane(host: Place, x: Floats, length: Floats) -> Floats | None:
    """(D + 1, J): affine functions that vanish where the kinks do, if there are such."""
    planes, size = [], len(length)
    for kink in range(host.module.kinks(x[:1]).shape[1]):
        y = x[np.argsort(np.abs(host.module.kinks(x)[:, kink]))[: len(x) // 4]]
        for _ in range(8):
            slope = host.module.kinks_gradient(y)[:, kink, :size]
            y[:, :size] -= _newton_step(host.module.kinks(y)[:, kink], slope, length)
        normal = slope * length / np.linalg.norm(slope * length, axis=1, keepdims=True)
        if not np.all(np.ptp(normal, axis=0) < 1e-6):
            return None
        planes.append(np.append(-y[0, :size] @ slope[0], slope[0]))
    return np.column_stack(planes)


def _newton_step(level: Floats, slope: Floats, length: Floats) -> Floats:
    return np.asarray(level[:, None] * slope * length**2 / np.sum((slope * length) ** 2, axis=1, keepdims=True))


def in_layers(reader: Reader, x: Floats, rng: np.random.Generator) -> tuple[Floats, Floats]:
    """Moves late points into the blur round a kink, at times ever nearer to the data; with their weights."""
    design, domain, time = reader.design, reader.domain, reader.place.outline.time
    assert time is not None
    (near, far), length, rows = data_time(time), design.length[: domain.dimension], np.arange(len(x))
    elapsed, kink = 10 ** rng.uniform(-4, -0.7, len(x)), rng.integers(len(design.kink_widths), size=len(x))
    moved = np.column_stack([x[:, :-1], near + (far - near) * elapsed])
    target = 1.5 * rng.standard_normal(len(x)) * (elapsed + design.kink_onset) ** design.kink_power
    for _ in range(4):
        level, slope, _ = reader.kink_levels(moved, Calculus(flat_metric(reader.place, moved, design.offset)))
        moved[:, :-1] -= _newton_step(level[rows, kink] - target, slope[rows, kink, :-1], length)
    usable = (np.linalg.norm((moved - x)[:, :-1] / length, axis=1) < 3) & (domain.clearance(moved) > 0)
    return np.where(usable[:, None], moved, x), np.where(usable, np.minimum(3 * elapsed**0.5, 1), 1.0)
