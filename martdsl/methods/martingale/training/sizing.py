"""How large the networks, the batches and the ensembles are on each device. The GPU's figures are not tuned."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from martdsl.methods.martingale.ansatz.bank import Harmonics
from martdsl.methods.martingale.model import Model
from martdsl.problem.problem import Problem


class Size(NamedTuple):
    width: int
    harmonics: int


SIZES = (Size(14, 3), Size(26, 6), Size(40, 10))
GPU_SIZE = Size(56, 14)  # a step of this one is too dear for a CPU

# The linear part. With time each term comes once for each power of it, so there are fewer.
SINGLE_TERMS = 800
PAIR_TERMS = 500
TIMED_PAIR_TERMS = 300
TIMED_PAIR_AXES = 25
TIMED_HARMONICS = 10  # in all, for each harmonic that a size has beyond the first's
FEW_AXES = 3

ROW_BLOCK = 256  # rows come in blocks, so that similar networks share a compilation
ROWS_PER_WEIGHT = 2.5
FEWEST_ROWS = 4 * ROW_BLOCK
MOST_ROWS = 32 * ROW_BLOCK
PATHS = 1536
PATH_BLOCK = 24  # paths that share their noise must not be parted
MANY_AXES = 50, 500  # from which a half, and a quarter, of the paths do
GPU_ROWS = 8  # times a CPU's
GPU_PATHS = 16

CACHED_ENTRIES = 2**19  # of the largest array of one call
GPU_ENTRIES = 2**27
HOST_ENTRIES = 2**22  # the host draws and reads every point, so in many dimensions a GPU gets no more than a CPU


def linear_part(problem: Problem, size: Size) -> Harmonics | None:
    axes, timed, count = problem.dimension, problem.outline.time is not None, size.harmonics
    if axes > 2 * SINGLE_TERMS:
        return None
    if timed and axes > FEW_AXES:
        count = (count - SIZES[0].harmonics) * TIMED_HARMONICS // axes
    count = max(min(count, SINGLE_TERMS // (2 * axes) - 1), int(problem.domain.periodic.all()))
    return Harmonics(count, TIMED_PAIR_TERMS * (axes <= TIMED_PAIR_AXES) if timed else PAIR_TERMS)


def larger_size(model: Model) -> Size | None:
    sizes = (*SIZES, GPU_SIZE) if _on_gpu(model) else SIZES
    return next((size for size in sizes if size.width > model.ansatz.width), None)


def resized(model: Model, size: Size) -> Model:
    linear = linear_part(model.problem, size) if model.ansatz.linear else None
    return model.with_ansatz(replace(model.ansatz, width=size.width, linear=linear))


def row_count(model: Model, weights: int) -> int:
    """Of a training round."""
    rows = int(np.clip(ROW_BLOCK * int(ROWS_PER_WEIGHT * weights / ROW_BLOCK + 1), FEWEST_ROWS, MOST_ROWS))
    return _enlarged(model, rows, min(GPU_ROWS * rows, GPU_ENTRIES // max(weights, _entries(model))))


def path_counts(model: Model) -> tuple[int, int]:
    """Of an ensemble, and of one call of the backend, whose arrays should stay in the cache or fit on the GPU."""
    size, paths = model.problem.dimension, PATHS
    if not model.problem.ergodic:  # few paths cover a line, and the noise of a sum over many axes is small and normal
        paths //= 1 if 1 < size <= MANY_AXES[0] else 2 if size <= MANY_AXES[1] else 4
    chunk = paths = _enlarged(model, paths, GPU_PATHS * paths)
    fitting = (GPU_ENTRIES if _on_gpu(model) else CACHED_ENTRIES) / _entries(model)
    while chunk > max(PATH_BLOCK, min(fitting, paths / model.program.processes)):
        chunk //= 2
    return paths, chunk


def _on_gpu(model: Model) -> bool:
    return model.program.backend.device == "cuda"


def _entries(model: Model) -> int:
    """Of the largest array, for each point."""
    size = model.problem.dimension
    return size * max(model.ansatz.feature_count, size * (model.problem.equation.diffusion == "full"), 1)


def _enlarged(model: Model, count: int, most: int) -> int:
    while _on_gpu(model) and 2 * count <= min(most, HOST_ENTRIES // model.problem.dimension):
        count *= 2
    return count
