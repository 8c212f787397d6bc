"""What the file's own expressions say a mesh must follow: planes, curved level sets, poles and narrow bumps."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from martdsl.methods.elements.mesh.grid import Mask
from martdsl.symbolic.outline import Floats, Indices

Function = Callable[[Floats], Floats]

SAMPLES = 512
SCAN = 2048  # points along an axis, between which a change of sign is sought


class Dependence(NamedTuple):
    samples: Floats
    axes: Mask  # (columns of the function, axes)


def dependence(function: Function, box: Floats) -> Dependence:
    """Which coordinates each column depends on, within the box."""
    rng = np.random.default_rng(0)
    samples, others = rng.uniform(*box, (2, SAMPLES, box.shape[1]))
    values, axes = function(samples[:32]), []
    for axis in range(box.shape[1]):
        moved = function(np.where(np.arange(box.shape[1]) == axis, others[:32], samples[:32]))
        axes.append(np.any(np.abs(moved - values) > 1e-11 * np.abs(values), axis=0))
    return Dependence(samples, np.transpose(axes))


def roots_along(function: Function, columns: Indices, base: Floats, axis: int, scan: Floats) -> Floats:
    """Where these columns change sign on the line through `base`, to rounding."""

    def at(positions: Floats) -> Floats:
        points = np.tile(base, (len(positions), 1))
        points[:, axis] = positions
        return function(points)[:, columns]

    if not len(columns):
        return scan[:0]
    values = at(scan)
    place, column = np.nonzero(np.sign(values[:-1]) * np.sign(values[1:]) < 0)
    low, high, shares = scan[place], scan[place + 1], np.linspace(0, 1, 65)
    for _ in range(9 if len(place) else 0):
        trials = low[:, None] + (high - low)[:, None] * shares
        trials[:, -1] = high
        signs = np.sign(at(trials.ravel()).reshape(*trials.shape, -1)[np.arange(len(low)), :, column])
        first = np.maximum(np.argmax(signs != signs[:, :1], axis=1), 1)
        low, high = trials[np.arange(len(low)), first - 1], trials[np.arange(len(low)), first]
    isolated = (values[1:-1] == 0) & (values[:-2] != 0) & (values[2:] != 0)
    roots = np.concatenate([high, scan[1:-1][isolated.any(axis=1)]])
    return np.where(np.abs(roots) < 1e-15 * np.abs(scan).max(), 0.0, roots)


def isolated_zeros(function: Function, column: int, found: Dependence, box: Floats) -> Floats | None:
    """The point, line or plane along the axes on which a column vanishes without a change of sign, by Newton's method."""
    axes, span = found.axes[column], np.ptp(box, axis=0)
    values = np.abs(function(found.samples)[:, column])
    points, step = found.samples[np.argsort(values)[:4]], np.full((4, 1), 1e-2)
    probes = np.vstack([np.zeros(len(axes)), np.diag(span), -np.diag(span)])
    for _ in range(60):
        around = np.abs(
            function((points[:, None] + 1e-3 * step[..., None] * probes).reshape(-1, len(axes)))[:, column]
        ).reshape(4, -1)
        slopes = np.subtract(*np.split(around[:, 1:], 2, axis=1)) / (2e-3 * step)
        move = np.nan_to_num(around[:, :1] * slopes / np.vecdot(slopes, slopes)[:, None])
        points, step = points - move * span, np.maximum(np.linalg.norm(move, axis=1, keepdims=True), 1e-13)
        if step.max() < 1e-11 or step.min() > 10:
            break
    if step.max() > 1e-8 or np.any(np.ptp(points, axis=0)[axes] > 1e-6 * span[axes]):
        return None
    return np.where(axes, np.where(np.abs(points[0]) < 1e-8 * span, 0.0, points[0]), np.nan)


def distinct(function: Function, columns: Indices, samples: Floats) -> Indices:
    """Leaves out the columns whose zero set an earlier one has too."""
    values, kept = function(samples), []
    for column in columns:
        own = values[:, column]
        above, below = samples[own > 0][:8], samples[own < 0][:8]
        above, below = above[: len(below)], below[: len(above)]
        for _ in range(50 if len(above) else 0):
            middle = (above + below) / 2
            positive = function(middle)[:, column, None] > 0
            above, below = np.where(positive, middle, above), np.where(positive, below, middle)
        there = function(above) if len(above) > 1 else None

        def repeats(other: int, own: Floats = own, there: Floats | None = there) -> bool:
            if there is None:
                return bool(np.allclose(np.abs(own), np.abs(values[:, other]), rtol=1e-12, equal_nan=True))
            same_signs = abs(np.nansum(np.sign(own) * np.sign(values[:, other]))) == np.isfinite(own).sum()
            return bool(same_signs and np.all(np.abs(there[:, other]) < 1e-11 * np.nanmax(np.abs(values[:, other]))))

        if not any(map(repeats, kept)):
            kept.append(column)
    return np.array(kept, np.intp)


def extent(holds: Callable[[Floats], Mask], centres: Floats, lower: Floats, upper: Floats) -> Floats | None:
    """(2, D): roughly the box round the points where a condition holds; infinite where they go on. None if none is met."""
    rng, size, count = np.random.default_rng(0), len(lower), 16 * SAMPLES
    offsets = rng.normal(size=(count, size)) * 10 ** rng.uniform(-14, 14, (count, 1))
    bounded = np.isfinite(upper - lower)
    points = np.where(
        bounded,
        rng.uniform(*np.where(bounded, [lower, upper], [[0], [1]]), (count, size)),
        rng.choice(centres, count) + offsets,
    )
    box = None
    for _ in range(4):
        points = points[np.all((lower <= points) & (points <= upper), axis=1)]
        if not len(points := points[holds(points)]):
            return box
        seen = points if box is None else np.vstack([points, box])
        box = np.array([seen.min(axis=0), seen.max(axis=0)])
        if np.abs(box).max() > 1e12:
            return np.where(np.abs(box) > 1e12, np.sign(box) * np.inf, box)
        margin = np.ptp(box, axis=0) / 2 + 1e-2 * np.abs(box).max()
        points = rng.uniform(box[0] - margin, box[1] + margin, (count // 2, size))
    return box
