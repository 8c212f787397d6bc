"""Functions in which a solution is expanded: powers of projections, and Gaussian kernels at landmarks."""

from collections.abc import Callable, Mapping, Sequence
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from martdsl.backend import Array
from martdsl.methods.samples.folds import thinned
from martdsl.symbolic.outline import Floats

Surface = Callable[[Floats], tuple[Floats, Floats]]  # centred points to values (n, K) and gradients (n, K, D)
WIDTH_PER_SPACING = 1.5
LANDMARK_POOL = 4000
MIDPOINTS = 500
FINEST = 1e-3  # spacing
CROWDED = 2.5  # times a landmark's fair share of the samples


class Kernels(NamedTuple):
    """m functions `exp(-|t|²/2)`, each of its own k coordinates `t = x @ directions - offsets`."""

    directions: Array  # (D, k, m)
    offsets: Array  # (k, m)


class Basis(NamedTuple):
    """Projections, half squares of projections, and kernels, in that order.

    Each gradient is a sum of a few slopes times fixed directions, so no array has both a feature and a space axis.
    """

    linear: Array  # (D, m)
    squared: Array  # (D, m)
    kernels: tuple[Kernels, ...] = ()

    def directions(self, xp: Any) -> Array:
        """(D, slopes): the direction that each slope multiplies."""
        flat = [xp.reshape(group.directions, (group.directions.shape[0], -1)) for group in self.kernels]
        return xp.concat([self.linear, self.squared, *flat], axis=1)

    def owners(self) -> NDArray[np.int64]:
        """The function that each slope belongs to."""
        start = self.linear.shape[1] + self.squared.shape[1]
        owners = [np.arange(start)]
        for rank, count in (group.offsets.shape for group in self.kernels):
            owners.append(np.tile(start + np.arange(count), rank))
            start += count
        return np.concatenate(owners)

    def evaluate(self, xp: Any, points: Array) -> tuple[Array, Array]:
        """Values (..., functions) and slopes (..., slopes) at points (..., D)."""
        linear, squared = points @ self.linear, points @ self.squared
        values, slopes = [linear, squared**2 / 2], [xp.ones_like(linear), squared]
        for directions, offsets in self.kernels:
            negated = [offsets[axis] - points @ directions[:, axis] for axis in range(offsets.shape[0])]
            squares = sum((t * t for t in negated[1:]), negated[0] * negated[0])
            # The floor keeps products of two values clear of denormal numbers, which are a hundred times slower.
            value = xp.exp(-0.5 * xp.clip(squares, max=400.0))
            values.append(value)
            slopes += [t * value for t in negated]
        return xp.concat(values, axis=-1), xp.concat(slopes, axis=-1)

    def restricted(self, kept: NDArray[np.bool_]) -> "Basis":
        """Only the functions that are marked."""
        sizes = [self.linear.shape[1], self.squared.shape[1], *(group.offsets.shape[1] for group in self.kernels)]
        linear, squared, *marks = np.split(kept, np.cumsum(sizes)[:-1])
        groups = [
            Kernels(directions[..., marked], offsets[:, marked])
            for (directions, offsets), marked in zip(self.kernels, marks, strict=True)
            if marked.any()
        ]
        return Basis(self.linear[:, linear], self.squared[:, squared], tuple(groups))

    def surface(self, coefficients: Floats) -> Surface:
        """Of K combinations, given as columns."""
        used = np.asarray(coefficients.any(axis=1))  # often a small part of the functions
        basis, coefficients = self.restricted(used), coefficients[used]
        vectors = coefficients[basis.owners(), :, None] * basis.directions(np).T[:, None]

        def expand(points: Floats) -> tuple[Floats, Floats]:
            values, slopes = basis.evaluate(np, points)
            return values @ coefficients, np.tensordot(slopes, vectors, 1)

        return expand

    def to_arrays(self, prefix: str) -> dict[str, Floats]:
        arrays = {f"{prefix}linear": self.linear, f"{prefix}squared": self.squared}
        for index, group in enumerate(self.kernels):
            arrays |= {f"{prefix}directions{index}": group.directions, f"{prefix}offsets{index}": group.offsets}
        return arrays

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Floats], prefix: str) -> "Basis":
        groups = range(sum(name.startswith(f"{prefix}offsets") for name in arrays))
        kernels = tuple(Kernels(arrays[f"{prefix}directions{i}"], arrays[f"{prefix}offsets{i}"]) for i in groups)
        return cls(arrays[f"{prefix}linear"], arrays[f"{prefix}squared"], kernels)


def kernels_at(frame: Floats, centres: Floats, widths: Floats) -> Kernels:
    """Round kernels in the coordinates `x @ frame`."""
    return Kernels(frame[:, :, None] / widths, centres.T / widths)


def landmarks(coordinates: Floats, count: int, peaks: bool = False) -> tuple[Floats, Floats]:
    """Centres and widths from coarse to fine: each centre is the sample farthest from those before it.

    The coordinates have unit variance. Distances count for less in the tails, where few samples can support detail.
    With `peaks`, the later centres go first wherever one centre is the nearest to a crowd.
    """
    pool = thinned(coordinates, LANDMARK_POOL)
    midpoints = thinned(pool + pool[::-1], 2 * MIDPOINTS)[:MIDPOINTS] / 2  # so that gaps and holes get landmarks too
    pool = np.ascontiguousarray(np.vstack([pool, midpoints]).T)
    radii = np.sum(pool**2, axis=0)
    importance = 1 / (1 + radii / 4)
    nearest, cells = np.full(len(radii), np.inf), np.zeros(len(radii), int)
    chosen, spacings = [int(np.argmin(radii))], [4.0]
    for cell in range(count - 1):
        squares = np.sum((pool - pool[:, chosen[-1], None]) ** 2, axis=0)
        cells[squares < nearest] = cell
        nearest = np.minimum(nearest, squares)
        scores = nearest * importance
        if peaks and 2 * cell > count:
            masses = np.bincount(cells, nearest > FINEST**2)
            if masses.max() > CROWDED * len(cells) / count:
                scores = scores * (cells == masses.argmax())
        chosen.append(int(np.argmax(scores)))
        spacings.append(nearest[chosen[-1]])
    return pool.T[chosen], WIDTH_PER_SPACING * np.sqrt(np.maximum(spacings, FINEST**2 if peaks else 1e-4))


def merge(groups: Sequence[Kernels]) -> tuple[Kernels, ...]:
    """One group for each number of coordinates, so that compiled code stays short. They come sorted by it."""
    ranks = sorted({len(group.offsets) for group in groups})
    alike = [[group for group in groups if len(group.offsets) == rank] for rank in ranks]
    return tuple(Kernels(*(np.concatenate(part, axis=-1) for part in zip(*same, strict=True))) for same in alike)


def quadratic_directions(axes: Floats) -> Floats:
    """Projections whose squares span every quadratic form, or beyond 16 dimensions the axes alone."""
    pairs = combinations(axes.T, 2) if axes.shape[1] <= 16 else ()
    return np.column_stack([axes, *((first + second) / np.sqrt(2) for first, second in pairs)])
