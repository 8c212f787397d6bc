"""A table's rows as a sparse graph of nearest neighbours, and scores carried from its nodes to any point."""

__lazy_modules__ = ["scipy.spatial", "sklearn.neighbors"]

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.spatial import KDTree
from sklearn.neighbors import NearestNeighbors

from martdsl.symbolic.outline import Floats

type Indices = NDArray[np.intp]
NEIGHBORS = 10
SMALL_SEARCH = 5e8  # differences; a tree takes them in less time than scikit-learn needs to load
SHARPNESS = 4.0  # a weight falls to exp(-SHARPNESS) at the last neighbour


class Kernel(NamedTuple):
    """With a `power`, the slides' kernel: one bandwidth, and weights divided by that power of both degrees."""

    neighbors: int = NEIGHBORS
    power: float | None = None
    epsilon: float | None = None


class Scores(NamedTuple):
    """A score for each class at each node."""

    scale: Floats  # (D,): what the columns are divided by
    nodes: Floats  # already divided
    values: Floats  # (nodes, K)

    def at(self, points: Floats) -> Floats:
        """A weighted mean over the nearest nodes; at a node, its own."""
        distances, rows = nearest(self.nodes, points / self.scale, min(NEIGHBORS, len(self.nodes)))
        ratios = distances / (distances[:, -1:] + 1e-300)
        weights = np.where(ratios < 1e-4, 1e12, np.exp(-SHARPNESS / 2 * ratios**2))
        return np.asarray(np.einsum("nk,nkc->nc", weights / weights.sum(axis=1, keepdims=True), self.values[rows]))

    def to_arrays(self) -> dict[str, Floats]:
        return {f"score_{name}": part for name, part in self._asdict().items()}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Floats]) -> "Scores":
        return cls(*(arrays[f"score_{name}"] for name in cls._fields))


def column_scales(points: Floats) -> Floats:
    """Standard deviations that ignore outliers, or one common scale if most columns span the same range, as pixels do.

    A constant column gets an infinite scale, and so drops out.
    """
    ranges = np.ptp(points, axis=0)
    varying, widest = ranges > 0, ranges.max()
    if varying.sum() > 3 and np.mean(ranges[varying] > 0.75 * widest) > 0.5:
        return np.where(varying, widest, np.inf)
    rows = points[:: 1 + len(points) // 50_000]
    spreads = np.array([_spread(column) for column in rows.T])
    return np.where(varying, np.where(spreads > 0, spreads, points.std(axis=0)), np.inf)


def _spread(column: Floats) -> float:
    """Values beyond a wide empty shell do not count at all: they are often codes, such as -9999 for "missing"."""
    low, middle, high = np.quantile(column, [0.15, 0.5, 0.85])
    offsets = np.abs(column - middle)
    if high > low and not np.any((offsets > 5 * (high - low)) & (offsets < 20 * (high - low))):
        column = column[offsets <= 5 * (high - low)]
    low, high = np.quantile(column, [0.02, 0.98])
    return float(np.clip(column, 2 * low - high, 2 * high - low).std()) if high > low else 0.0


def distinct_rows(points: Floats) -> tuple[Floats, Indices]:
    """The nodes, and the node of each row."""
    order = np.lexsort(points.T[::-1])  # as `np.unique` sorts them, and several times sooner
    rows, owners = points[order], np.empty(len(points), np.intp)
    first = np.append(True, np.any(rows[1:] != rows[:-1], axis=1))
    owners[order] = np.cumsum(first) - 1
    return rows[first], owners


def nearest(nodes: Floats, points: Floats, count: int) -> tuple[Floats, Indices]:
    if nodes.shape[1] <= 12 or nodes.size * len(points) < SMALL_SEARCH:
        distances, rows = KDTree(nodes).query(points, np.arange(1, count + 1), workers=-1)
        return distances, rows
    centre = nodes.mean(axis=0)
    rows = NearestNeighbors(algorithm="brute").fit(nodes - centre).kneighbors(points - centre, count, False)
    # The search's own distances come from a difference of squares, and are not 0 at a node.
    return np.column_stack([np.linalg.norm(points - nodes[column], axis=1) for column in rows.T]), rows


def weight_matrix(nodes: Floats, kernel: Kernel, favour_crowds: bool = False) -> Any:
    """Symmetric and sparse. The nodes are distinct, and at least two.

    Local bandwidths hide the density. Favouring crowded places restores it, so that a sparse bridge is cheap to cut.
    """
    count = min(kernel.neighbors, len(nodes) - 1)
    distances, rows = nearest(nodes, nodes, count + 1)
    distances, rows = distances[:, 1:], rows[:, 1:]
    reach = distances[:, -1] + 1e-300
    if kernel.power is None and favour_crowds:
        sparseness = np.log(np.maximum(reach / np.quantile(reach, 0.1), 1))
        exponents = (distances / reach[:, None]) ** 2 + 2 * (sparseness[:, None] + sparseness[rows])
    elif kernel.power is None:
        exponents = SHARPNESS * (distances / reach[:, None]) ** 2
    else:
        exponents = distances**2 / (4 * (kernel.epsilon or np.median(reach) ** 2 / 8))
    starts = count * np.arange(len(nodes) + 1)
    weights = sparse.csr_array((np.exp(-np.minimum(exponents, 30)).ravel(), rows.ravel(), starts), (len(nodes),) * 2)
    if kernel.power is None:
        return ((weights + weights.T) / 2).tocsr()
    weights = weights.maximum(weights.T) + sparse.eye_array(len(nodes))
    scales = sparse.diags_array(weights.sum(axis=1) ** -kernel.power)
    return (scales @ weights @ scales).tocsr()


def symmetric_walk(weights: Any) -> tuple[Any, Floats]:
    """`D^-½ W D^-½`, and the roots of the degrees."""
    roots = np.sqrt(weights.sum(axis=1))
    return (sparse.diags_array(1 / roots) @ weights @ sparse.diags_array(1 / roots)).tocsr(), roots


def conjugate_gradients(walk: Any, screening: float, loads: Floats, most_steps: int) -> Floats:
    """Solves `(1 + screening - walk) x = loads` for all the columns at once, so that each pass reads the graph once."""
    solution, residual, direction = np.zeros_like(loads), loads.copy(), loads.copy()
    squares = first = np.einsum("nk,nk->k", loads, loads)
    for _ in range(most_steps):
        if np.all(squares <= 1e-10 * first):
            break
        pushed = (1 + screening) * direction - walk @ direction
        length = squares / (np.einsum("nk,nk->k", direction, pushed) + 1e-300)
        solution += length * direction
        residual -= length * pushed
        previous, squares = squares, np.einsum("nk,nk->k", residual, residual)
        direction = residual + squares / (previous + 1e-300) * direction
    return solution
