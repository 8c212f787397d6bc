"""A training step's share of the machine's matrix-product rate, on each backend.

The machine's rate is the best that NumPy or a backend reaches on a product of square float64 matrices. A step is
credited with its normal equations alone: 2 n p^2 operations for n rows and p weights, and p^3 / 3 to factor them.
Its time also covers the network, the Jacobian and the copies to the device.
"""

import argparse
import operator
import time
from collections.abc import Callable
from contextlib import suppress
from unittest.mock import patch

import numpy as np
from harness import HERE, describe_machine, print_table, usable_cores

import martdsl
from martdsl.backend import load_backend
from martdsl.methods.martingale.training.optimiser import STEPS_PER_ROUND, Batch
from martdsl.methods.martingale.training.sharing import Jobs, SharedRunner
from martdsl.methods.martingale.training.sizing import SIZES

CASES = [*(("screened-ball", size.width) for size in SIZES[:2]), ("hjb", SIZES[0].width)]
SIDE = {"cpu": 1536, "cuda": 8192}


class Measured(Exception):
    """Ends a solve at its first round."""


def least_seconds(work: Callable[[], object], device: str, repeats: int) -> float:
    """After one call that compiles. On one core the process's own time is taken, which other work does not lengthen."""
    clock = time.process_time if device == "cpu" and len(usable_cores()) == 1 else time.perf_counter
    work()
    times = []
    for _ in range(repeats):
        began = clock()
        work()
        times.append(clock() - began)
    return min(times)


def product_rate(name: str, device: str) -> float:
    side = SIDE[device]
    matrices = np.random.default_rng(0).standard_normal((2, side, side))
    if name == "numpy":
        return 2 * side**3 / least_seconds(lambda: matrices[0] @ matrices[1], device, 5)
    backend = load_backend(name, device)
    with backend.active():
        product, (left, right) = backend.compile(operator.matmul), map(backend.asarray, matrices)
        return 2 * side**3 / least_seconds(lambda: backend.to_numpy(product(left, right)[0]), device, 5)


def training_step(problem: str, width: int, backend: str, device: str) -> tuple[int, int, float]:
    """Its rows, weights and seconds."""
    found, train = [], Jobs.train

    def timed(jobs: Jobs, theta: np.ndarray, damping: float, batch: Batch) -> None:
        seconds = least_seconds(lambda: train(jobs, theta, damping, batch), device, 3)
        found.append((len(batch.x), len(theta), seconds / STEPS_PER_ROUND))
        raise Measured

    # Paths that compile in the background would be counted.
    with patch.object(Jobs, "train", timed), patch.object(SharedRunner, "prepare"), suppress(Measured):
        martdsl.load(HERE.parent / "problems" / f"{problem}.mart").solve(
            backend, device, method="martingale", width=width
        )
    return found[0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backends", type=lambda text: text.split(","), default="jax,torch")
    parser.add_argument("--device", choices=list(SIDE), default="cpu")
    options = parser.parse_args()
    print_table([describe_machine()])
    libraries = [*options.backends, *["numpy"] * (options.device == "cpu")]
    rates = {name: product_rate(name, options.device) for name in libraries}
    print_table([{f"{name}, GFLOP/s": rate / 1e9 for name, rate in rates.items()}])
    table = []
    for problem, width in CASES:
        for backend in options.backends:
            rows, weights, seconds = training_step(problem, width, backend, options.device)
            rate = (2 * rows * weights**2 + weights**3 / 3) / seconds
            sizes = {"problem": f"`{problem}`", "backend": backend, "rows": rows, "weights": weights}
            share = f"{rate / max(rates.values()):.0%}"
            table.append(sizes | {"ms a step": 1e3 * seconds, "GFLOP/s": rate / 1e9, "share": share})
    print_table(table)


if __name__ == "__main__":
    main()
