"""Where the first mesh puts its lines along one axis, and how far an unbounded side must extend.

In the WKB approximation a disturbance fades by the exponential of the integral of a rate that the coefficients give.
Lines stand at set values of that integral, so they follow the problem's own lengths, in any units. It is only a start:
the spare layer shows whether the mesh reaches far enough.
"""

from typing import NamedTuple

import numpy as np

from martdsl.symbolic.outline import Floats

OFFSETS = np.geomspace(1e-16, 1e16, 32 * 32)  # from the anchors, where the coefficients are read
# By dimension: the fadings at which lines stand. A bound state's error fades twice as fast, so it takes two fifths.
FADINGS = {1: (0.7, 1.5, 2.5, 3.6, 5, 6.6, 8.5, 11, 14, 18, 23, 30), 2: (1.5, 4, 8, 14, 24), 3: (4, 20)}
BOUND_FADINGS = {1: (0.5, 1.5, 3, 5, 8, 12), 2: (1.2, 4, 9), 3: (7,)}
PHASE_PER_CELL = {1: 1.0, 2: 2.0, 3: 2.6}  # radians of an eigenfunction
MOST_GROWTH = 4  # of the distance, from one line to the next
UNFADED = {1: (1, 3, 9, 27), 2: (0.6, 2, 6, 18), 3: (0.6, 2.5)}  # lines where nothing fades, in spans of the anchors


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
    faded = _integral(x, rate)
    lines = np.interp([each for each in fadings if each < faded[-1]], faded, x)
    distances = list(np.abs(lines[:1] - x[0]))
    for distance in np.abs(lines[1:] - x[0]):
        steps = int(np.ceil(np.log(distance / distances[-1]) / np.log(MOST_GROWTH))) if distances[-1] else 1
        distances += list(np.geomspace(distances[-1] or distance, distance, max(steps, 1) + 1)[1:])
    return np.asarray(x[0] + np.sign(x[-1] - x[0]) * np.array(distances))


def fading_lines(
    x: Floats, found: Coefficients, anchors: Floats, rate: float, localised: bool, dimension: int
) -> list[Floats]:
    """The lines below the anchors, between them and above them. `rate` stands for the end of time."""
    second = np.abs(found.second)
    loss = 4 * second * (rate + np.maximum(-found.potential, 0))
    root = np.sqrt(found.drift**2 + loss)

    def fading(way: int) -> Floats:
        outward = way * found.drift
        influence = np.where(
            outward > 0,
            2 * (rate + np.maximum(-found.potential, 0)) / (root + outward),
            (root - outward) / (2 * second),
        )
        return np.asarray((np.fmax(influence, (root + outward) / (2 * second)) if localised else influence).min(axis=1))

    below, above = x <= anchors.min(), x >= anchors.max()
    between = x[~below & ~above]
    if len(between) > 1:
        faded = _integral(between, np.minimum(fading(1), fading(-1))[~below & ~above])
        cells = int(np.clip(np.ceil(faded[-1] / FADINGS[dimension][0]), 1, 2 * len(FADINGS[dimension])))
        shares = faded / (faded[-1] or 1) + np.linspace(0, 0.2, len(between))
        between = np.interp(np.linspace(0, shares[-1], cells + 1)[1:-1], shares, between)
    sides = [
        _outwards(x[side][::way], fading(way)[side][::way], FADINGS[dimension]) if side.sum() > 1 else x[:0]
        for side, way in ((below, -1), (above, 1))
    ]
    return [sides[0], np.unique([anchors.min(), *between, anchors.max()]), sides[1]]


def bound_lines(x: Floats, found: Coefficients, modes: int, dimension: int) -> list[Floats] | None:
    """The same for bound states, about the range that Bohr and Sommerfeld's rule allows. None if nothing binds."""
    second, drift, potential, mass = (
        np.abs(found.second[:, 0]),
        found.drift[:, 0],
        found.potential.max(axis=1),
        found.mass.max(axis=1),
    )
    height = np.nan_to_num(
        (drift / (2 * second)) ** 2 + np.gradient(drift / (2 * second), x) - potential / second, nan=1e200
    )
    inertia = np.nan_to_num(mass / second, posinf=0)
    if not len(energies := np.unique((height / inertia)[inertia > 0])):
        return None
    target = np.pi * (modes ** (1 / dimension) + 0.5)
    for _ in range(6):  # a shallow well binds fewer

        def phase(energy: float) -> Floats:
            return _integral(x, np.sqrt(np.maximum(energy * inertia - height, 0)))

        energies = np.unique((height / inertia)[inertia > 0])
        energies = np.append(
            energies, energies[-1] + (abs(energies[-1]) + 1 / (inertia.max() * np.ptp(x) ** 2)) * 4.0 ** np.arange(12)
        )
        for _ in range(2):
            low, high = 0, len(energies) - 1
            while high - low > 1:
                middle = (low + high) // 2
                low, high = (middle, high) if phase(energies[middle])[-1] < target else (low, middle)
            energies = np.linspace(energies[low], energies[high], 65)
        allowed = np.flatnonzero(energies[0] * inertia > height)
        turned = phase(energies[0])
        if len(allowed) > 1 and turned[-1] > target / 2 and np.abs(x[allowed]).max() < OFFSETS[-1] / 10:
            break
        target /= 2
    else:
        return None
    first, last = allowed[0], allowed[-1]
    cells = max(2, int(np.ceil(turned[-1] / PHASE_PER_CELL[dimension])))
    core = np.linspace(x[first], x[last], cells + 1)
    rate = np.sqrt(np.maximum(height - energies[0] * inertia, 0))
    sides = [
        _outwards(x[side], rate[side], BOUND_FADINGS[dimension]) if len(x[side]) > 1 else x[:0]
        for side in (slice(first, None, -1), slice(last, None))
    ]
    return [sides[0], core, sides[1]]


def varying_range(x: Floats, values: Floats) -> Floats:
    """Where nearly all of a function's variation lies; empty if it is level, or goes on varying far out."""
    variation = np.cumulative_sum(
        np.nan_to_num(np.abs(np.diff(values, axis=0)).sum(axis=1), nan=0, posinf=0), include_initial=True
    )
    if not 1e-9 * np.nan_to_num(np.abs(values), posinf=0).max() < variation[-1] < np.inf:
        return x[:0]
    ends = np.interp(np.array([0.005, 0.995]) * variation[-1], variation, x)
    return np.asarray(ends if np.abs(ends).max() < OFFSETS[-1] * 1e-4 and np.isfinite(values).all() else x[:0])
