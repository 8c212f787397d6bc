"""Where the first mesh puts its lines along one axis, and how far an unbounded side must extend.

In the WKB approximation a disturbance fades by the exponential of the integral of a rate that the coefficients give.
Lines stand at set values of that integral, so they follow the problem's own lengths, in any units. It is only a start:
the spare layer shows whether the mesh reaches far enough.
"""

from bisect import bisect_left
from typing import NamedTuple

import numpy as np

from martdsl.methods.elements.mesh.grid import Mask
from martdsl.symbolic.outline import Floats

OFFSETS = np.geomspace(1e-16, 1e16, 32 * 32)  # from the anchors, where the coefficients are read
# By dimension: the fadings at which lines stand. A bound state's error fades twice as fast, so it takes two fifths.
FADINGS = {1: (0.7, 1.5, 2.5, 3.6, 5, 6.6, 8.5, 11, 14, 18, 23, 30), 2: (1.5, 4, 8, 14, 24), 3: (4, 20)}
BOUND_FADINGS = {1: (0.5, 1.5, 3, 5, 8, 12), 2: (1.2, 4, 9), 3: (7,)}
PHASE_PER_CELL = {1: 1.0, 2: 2.0, 3: 2.6}  # radians of an eigenfunction
MOST_GROWTH = 4  # of the distance, from one line to the next


class Lines(NamedTuple):
    below: Floats  # outwards
    core: Floats
    above: Floats


class Coefficients(NamedTuple):
    """Of `second * u'' + drift * u' + potential * u + eigenvalue * mass * u` along an axis, as (points, variants)."""

    second: Floats
    drift: Floats
    potential: Floats
    mass: Floats


def scan_points(anchors: Floats, lower: float, upper: float) -> Floats:
    low, high = anchors.min(), anchors.max()
    offsets = OFFSETS[max(abs(low), abs(high)) * 1e-9 < OFFSETS]
    walls = [end + way * offsets[::4] for end, way in ((lower, 1), (upper, -1)) if np.isfinite(end)]
    points = np.unique(np.concatenate([low - offsets, np.linspace(low, high, 200), high + offsets, *walls]))
    points = points[(lower < points) & (points < upper)]
    return points[np.append(True, np.diff(points) > 1e-11 * np.abs(points[1:]))]


def _integral(x: Floats, rate: Floats) -> Floats:
    rate = np.nan_to_num(rate, nan=1e100, posinf=1e100)
    return np.cumulative_sum(np.minimum(np.abs(np.diff(x)) * (rate[1:] + rate[:-1]) / 2, 1e3), include_initial=True)


def _outwards(x: Floats, rate: Floats, fadings: tuple[float, ...]) -> Floats:
    """Lines from x[0] on, for those of the fadings that are reached."""
    if len(x) < 2 or (faded := _integral(x, rate))[1] > fadings[0]:  # without noise, nothing spreads at all
        return x[:0]
    lines = np.interp([each for each in fadings if each < faded[-1]], faded, x)
    distances = list(np.abs(lines[:1] - x[0]))
    for distance in np.abs(lines[1:] - x[0]):
        steps = int(np.ceil(np.log(distance / distances[-1]) / np.log(MOST_GROWTH))) if distances[-1] else 1
        distances += list(np.geomspace(distances[-1] or distance, distance, max(steps, 1) + 1)[1:])
    return np.asarray(x[0] + np.sign(x[-1] - x[0]) * np.array(distances))


def fading_lines(
    x: Floats, found: Coefficients, anchors: Floats, rate: float, localised: bool, dimension: int
) -> Lines:
    """`rate` stands for the end of time. A `localised` solution fades by itself, also where its influence does not."""
    second, loss = np.abs(found.second), rate + np.maximum(-found.potential, 0)
    root, fadings = np.sqrt(found.drift**2 + 4 * second * loss), FADINGS[dimension]

    def fading(way: int) -> Floats:
        outward = way * found.drift
        influence = np.where(outward > 0, 2 * loss / (root + outward), (root - outward) / (2 * second))
        own = (root + outward) / (2 * second) if localised else influence
        return np.asarray(np.fmin.reduce(np.fmax(influence, own), axis=1))

    low, high = anchors.min(), anchors.max()
    between, inner = x[(low < x) & (x < high)], x[:0]
    if len(between) > 1:
        faded = _integral(between, np.fmin(fading(1), fading(-1))[(low < x) & (x < high)])
        cells = int(
            np.clip(np.ceil(faded[-1] / fadings[0]), 1, 2 * len(fadings) if faded[-1] < 1e3 else len(fadings) // 2)
        )
        shares = faded / (faded[-1] or 1) + np.linspace(0, 0.2, len(between))
        inner = np.interp(np.linspace(0, shares[-1], cells + 1)[1:-1], shares, between)
    below, above = (
        _outwards(x[side][::way], fading(way)[side][::way], fadings) for side, way in ((x <= low, -1), (x >= high, 1))
    )
    return Lines(below, np.unique([low, *inner, high]), above)


def bound_lines(x: Floats, found: Coefficients, modes: int, dimension: int) -> Lines | None:
    """For bound states, round the range that Bohr and Sommerfeld's rule allows. None if nothing binds."""
    kept = ~np.isposinf(found.potential).any(axis=1)  # not the very bottom of a pole
    x, found = x[kept], Coefficients(*(each[kept] for each in found))
    second = np.abs(found.second[:, 0])
    tilt = found.drift[:, 0] / (2 * second)
    height = np.nan_to_num(tilt**2 + np.gradient(tilt, x) - found.potential.max(axis=1) / second, nan=1e200)
    inertia = np.nan_to_num(found.mass.max(axis=1) / second, posinf=0)
    if not np.any(inertia > 0):
        return None

    def phase(energy: float) -> float:
        return float(_integral(x, np.sqrt(np.maximum(energy * inertia - height, 0)))[-1])

    levels = np.unique((height / inertia)[inertia > 0])
    unit = abs(levels[-1]) + 1 / (inertia.max() * np.ptp(x) ** 2)
    levels = np.append(levels, levels[-1] + unit * 4.0 ** np.arange(12))
    for target in np.pi * (modes ** (1 / dimension) + 0.5) / 2.0 ** np.arange(6):  # a shallow well binds fewer
        energies = levels
        for _ in range(2):
            above = np.clip(bisect_left(energies, target, key=phase), 1, len(energies) - 1)
            energies = np.linspace(energies[above - 1], energies[above], 65)
        allowed = np.flatnonzero(energies[0] * inertia > height)
        if len(allowed) > 1 and phase(energies[0]) > target / 2 and np.abs(x[allowed]).max() < OFFSETS[-1] / 10:
            break
    else:
        return None
    cells = max(2, int(np.ceil(phase(energies[0]) / PHASE_PER_CELL[dimension])))
    rate = np.sqrt(np.maximum(height - energies[0] * inertia, 0))
    sides = slice(allowed[0], None, -1), slice(allowed[-1], None)
    below, above = (_outwards(x[side], rate[side], BOUND_FADINGS[dimension]) for side in sides)
    return Lines(below, np.linspace(x[allowed[0]], x[allowed[-1]], cells + 1), above)


def grows_at_walls(x: Floats, values: Floats, walls: Floats, slopes: bool) -> Mask:
    """Whether a function, or also its slope, grows without bound towards each end, be it only like a logarithm."""
    gaps = np.abs(x - walls[:, None])
    near, middle, further = (
        np.abs(np.log(gaps / (ratio * gaps.min(axis=1, keepdims=True)))).argmin(axis=1) for ratio in (1e2, 1e5, 1e8)
    )
    if slopes:
        inner, outer = (
            np.abs((values[a] - values[b]) / (x[a] - x[b])[:, None]) for a, b in ((near, middle), (middle, further))
        )
        return np.asarray(np.any(inner > 1.5 * outer, axis=1))
    return np.asarray(np.any(np.abs(values[near]) > 1.2 * np.abs(values[further]), axis=1))


def least_place(x: Floats, values: Floats) -> Floats:
    """Where a function has its least value; empty if that is at an end, or on a plateau."""
    values = np.where(np.isnan(values), np.inf, values)
    margin = values.min() + 1e-12 * abs(values.min())
    return x[[values.argmin()]] if min(values[0], values[-1]) > margin else x[:0]


def varying_range(x: Floats, values: Floats) -> Floats:
    """Where nearly all of a function's variation lies; empty if it is level, or goes on varying far out."""
    variation = np.cumulative_sum(
        np.nan_to_num(np.abs(np.diff(values, axis=0)).sum(axis=1), nan=0, posinf=0), include_initial=True
    )
    if not 1e-9 * np.nan_to_num(np.abs(values), posinf=0).max() < variation[-1] < np.inf:
        return x[:0]
    ends = np.interp(np.array([0.005, 0.995]) * variation[-1], variation, x)
    return np.asarray(ends if np.abs(ends).max() < OFFSETS[-1] * 1e-4 and np.isfinite(values).all() else x[:0])
