"""What the file's own expressions say a mesh must follow: planes, curved level sets, poles and narrow bumps."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from martdsl.methods.elements.mesh.grid import Mask
from martdsl.numerics.hidden import peaked_steps
from martdsl.numerics.outliers import find_outliers
from martdsl.symbolic.outline import Floats, Indices

Function = Callable[[Floats], Floats]

SAMPLES = 512
SCAN = 2048  # points along an axis, between which a change of sign is sought
MISSED = 2.0  # a bump is missed if it passes what the samples saw in its cell by so many times their range
FAINT = 1e-3  # and by this share of the step's whole range, so that a bump's own skirt is none
NARROW = 1 / 8  # of a cell: the quadrature meets a wider one
ENCLOSURES = 6000
MOST_BUMPS = 24
UNEVEN = 24
MOST_EVENINGS = 8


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
    """The point, line or plane along the axes on which a column vanishes without a change of sign."""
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
    values = function(samples)
    kept: list[int] = []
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
    """(2, D): roughly the box round the points where a condition holds, infinite where they go on; or None."""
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


def narrow_features(functions: list[Callable[[Any], Any]], marks: list[Floats]) -> Iterator[tuple[Floats, Floats]]:
    """The tops and widths of bumps that the quadrature of this grid would miss. A width that is not narrow is NaN.

    Each step of each formula is bounded over each cell by intervals, so a bump is found however small it is.
    """
    size = len(marks)
    places = np.indices([len(axis) - 1 for axis in marks]).reshape(size, -1)
    low, high = (
        np.column_stack([axis[place + step] for axis, place in zip(marks, places, strict=True)]) for step in (0, 1)
    )
    corners = np.indices((2,) * size).reshape(size, -1).T * (1 - 2e-9) + 1e-9
    shares = np.vstack([corners, np.random.default_rng(0).random((6 * min(size, 2), size))])
    samples = (low[:, None] + shares * (high - low)[:, None]).reshape(-1, size)
    for steps in map(peaked_steps, functions):
        if not steps(samples[:2]).size:
            continue
        values = steps(samples).reshape(len(low), len(shares), -1)
        if not np.any(seen := np.isfinite(values).all(axis=(1, 2))):
            continue
        least, most = values[seen].min(axis=1), values[seen].max(axis=1)
        floor = FAINT * (most.max(axis=0) - least.min(axis=0))
        tops, widths = find_outliers(steps, low[seen], high[seen], least - floor, most + floor, ENCLOSURES, MISSED)
        for top, width in list(zip(tops, widths, strict=True))[:MOST_BUMPS]:
            cell = np.argmax(np.all((low <= top) & (top <= high), axis=1))
            if np.any(narrow := width < NARROW * (high - low)[cell]):
                yield top, np.where(narrow, width, np.nan)


def thinned(lines: Floats) -> Floats:
    """Several functions may show the same bump."""
    lines = np.unique(lines)
    if len(lines) < 3:
        return lines
    gaps = np.diff(lines)
    around = np.maximum(np.append(gaps[1:], 0), np.append(0, gaps[:-1]))
    return lines[np.append(True, gaps > np.minimum(0.2 * around, 0.4 * np.median(gaps)))]


def evened(lines: Floats) -> Floats:
    """With lines added until no interval is many times as long as its neighbour, so that none hides a long tail."""
    for _ in range(MOST_EVENINGS):
        gaps = np.diff(lines)
        rising, falling = np.flatnonzero(gaps[1:] > UNEVEN * gaps[:-1]), np.flatnonzero(gaps[:-1] > UNEVEN * gaps[1:])
        if not len(rising) + len(falling):
            break
        added = lines[rising + 1] + UNEVEN / 3 * gaps[rising], lines[falling + 1] - UNEVEN / 3 * gaps[falling + 1]
        lines = np.union1d(lines, np.concatenate(added))
    return lines
