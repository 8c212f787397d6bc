"""What the kernels miss between them: thin walls, notches and ripples of the density.

No held-out score shows a feature that no kernel can follow. A graph of nearest neighbours follows the samples at their
own spacing, but it is noisy. So each half of the samples corrects the kernels on its own graph, and only what the two
corrections have in common is counted.
"""

from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
from scipy import sparse

from martdsl.methods.samples.folds import thinned
from martdsl.methods.samples.gain.field import BLOCK
from martdsl.methods.samples.gain.kernels.basis import LANDMARK_POOL
from martdsl.methods.samples.gain.kernels.dictionary import Dictionary
from martdsl.methods.samples.gain.kernels.frames import parts_of
from martdsl.methods.samples.neighbours import conjugate_gradients, distinct_rows, nearest, symmetric_walk
from martdsl.symbolic.outline import Floats

MOST_SAMPLES = 30_000
FEWEST_NODES = 400  # in a half; with fewer, the kernels are about as fine as the graph
NEIGHBORS = {1: 16, 2: 8, 3: 8}  # by the frame's dimension
NOISE_FLOOR = 0.125  # smooth densities reach this by chance on the most samples, and more on fewer
PEAK_SAMPLES = 60
TALL_PEAK = 1.5  # a density, in units of the standard deviation; the normal one reaches 0.4
ITERATIONS = 80  # they need only carry the correction from one kernel to the next


class Correction(NamedTuple):
    """On one half's graph, with sums taken as means over its samples."""

    nodes: Floats
    energy: float  # of the best function that the kernels span
    residual: Floats  # of that function
    change: Floats  # what the graph adds to it


def missed_between_kernels(dictionary: Dictionary, coefficients: Floats, points: Floats, source: Floats) -> list[float]:
    """For each block, the energy of structure that is finer than its kernels, over that of the solution."""
    points, source = thinned(points, MOST_SAMPLES), thinned(source, MOST_SAMPLES) - thinned(source, MOST_SAMPLES).mean()
    blocks = (dictionary.basis.evaluate(np, points[start : start + BLOCK])[0] for start in range(0, len(points), BLOCK))
    values = np.concatenate(list(blocks))
    answer = values @ coefficients
    whole, missed = float(source @ answer) / len(points), [0.0] * len(dictionary.blocks)
    for index, block in enumerate(dictionary.blocks):
        if block.frame is None or whole <= 0:
            continue
        frames = parts_of(block.frame)
        for frame, columns in zip(frames, np.split(block.columns, len(frames)), strict=True):
            functions = np.column_stack([values[:, columns[0] : columns[-1] + 1], points @ frame, answer])
            with ThreadPoolExecutor(2) as pool:
                first, second = pool.map(
                    _correction, *(np.array_split(a, 2) for a in (points @ frame, functions, source))
                )
            if first and second:
                common = max(0.0, min(_tested(first, second), _tested(second, first)))
                # The graph has the frame's metric, in which energies are larger by about the block's stiffness.
                missed[index] += common / max(block.stiffness * whole, (first.energy + second.energy) / 2)
    return missed


def peaked_block(dictionary: Dictionary, points: Floats) -> int | None:
    """The block along whose line the density has the sharpest peak, if that is narrow beside the kernels."""
    heights = {}
    for index, block in enumerate(dictionary.blocks):
        for part in [] if block.frame is None else parts_of(block.frame):
            values = np.unique(thinned(points, LANDMARK_POOL) @ part[:, 0])
            if part.shape[1] == 1 and len(values) > 10 * PEAK_SAMPLES:
                heights[PEAK_SAMPLES / len(values) / np.min(values[PEAK_SAMPLES:] - values[:-PEAK_SAMPLES])] = index
    return heights[max(heights)] if heights and max(heights) > TALL_PEAK else None


def clear_error(misses: list[float], count: int) -> float:
    """The gain's relative error from all of them, or 0 if chance could explain it."""
    error = float(np.sqrt(sum(misses) / (1 + sum(misses))))
    return error if error > NOISE_FLOOR * max(1, MOST_SAMPLES / count) ** 0.25 else 0.0


def _correction(coordinates: Floats, functions: Floats, source: Floats) -> Correction | None:
    nodes, owners = distinct_rows(coordinates)
    if len(nodes) < FEWEST_NODES:
        return None
    count, spanned = NEIGHBORS[nodes.shape[1]], np.empty((len(nodes), functions.shape[1]))
    spanned[owners] = functions
    masses, load = (np.bincount(owners, weights) / len(owners) for weights in (None, source - source.mean()))
    distances, rows = nearest(nodes, nodes, count + 1)
    # With these weights a node's edges sum to its mass times |∇φ|².
    conductances = masses * nodes.shape[1] / (np.sum(distances**2, axis=1) + 1e-12)
    starts = count * np.arange(len(nodes) + 1)
    weights = sparse.csr_array((np.repeat(conductances, count), rows[:, 1:].ravel(), starts), (len(nodes),) * 2)
    walk, roots = symmetric_walk(weights + weights.T)
    spanned *= roots[:, None]
    load, pushed = load / roots, spanned - walk @ spanned
    stiffness = spanned.T @ pushed
    best = np.linalg.solve(stiffness + np.diag(1e-9 * np.diag(stiffness) + 1e-100), load @ spanned)
    residual = load - pushed @ best
    change = conjugate_gradients(walk, 1e-5, residual[:, None], ITERATIONS)[:, 0]
    return Correction(nodes, float(load @ spanned @ best), residual * roots, change / roots)


def _tested(one: Correction, other: Correction) -> float:
    """The energy that the corrections share: one's change, in the other's weak form."""
    return float(other.residual @ one.change[nearest(one.nodes, other.nodes, 2)[1]].mean(axis=1))
