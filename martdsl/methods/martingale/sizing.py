"""How large the networks, the batches and the runs of paths are on each device. The GPU's figures are not tuned."""

import numpy as np

from martdsl.methods.martingale.model import Model
from martdsl.methods.martingale.network import Size

SIZES = (Size(14, 3), Size(26, 6), Size(40, 10))
GPU_SIZE = Size(56, 14)  # a step of this one is too dear for a CPU
CACHED_ENTRIES, GPU_ENTRIES = 2**19, 2**27  # of the largest array of one call
HOST_ENTRIES = 2**22  # the host draws and reads every point, so in many dimensions a GPU gets no more than a CPU


def larger_size(model: Model) -> Size | None:
    sizes = (*SIZES, GPU_SIZE) if _on_gpu(model) else SIZES
    return next((size for size in sizes if size.width > model.size.width), None)


def row_count(model: Model, weights: int) -> int:
    """Of a training round."""
    rows = 256 * int(np.clip(2.5 * weights / 256 + 1, 4, 32))
    return _enlarged(model, rows, min(8 * rows, GPU_ENTRIES // max(weights, _entries(model))))


def lane_counts(model: Model) -> tuple[int, int]:
    """Of a run, and of one call of the backend, whose arrays should stay in the cache or fit on the GPU."""
    size, lanes = model.domain.dimension, 1536
    if not model.ergodic:  # few paths cover a line, and the noise of a sum over many axes is small and close to normal
        lanes //= 1 if 1 < size <= 50 else 2 if size <= 500 else 4
    chunk = lanes = _enlarged(model, lanes, 16 * lanes)
    fitting = (GPU_ENTRIES if _on_gpu(model) else CACHED_ENTRIES) / _entries(model)
    while chunk > max(24, min(fitting, lanes / model.program.processes)):
        chunk //= 2
    return lanes, chunk


def _on_gpu(model: Model) -> bool:
    return model.program.backend.device == "cuda"


def _entries(model: Model) -> int:
    """Of the largest array, for each point."""
    size = model.domain.dimension
    return size * max(len(model.design.kept), size * (model.host.equation.diffusion == "full"), 1)


def _enlarged(model: Model, count: int, most: int) -> int:
    while _on_gpu(model) and 2 * count <= min(most, HOST_ENTRIES // model.domain.dimension):
        count *= 2
    return count
