"""DeepXDE on Torch, with the boundary value built into the network, Adam and then L-BFGS.

Prints the error at the centre against process time. Needs the `benchmark` extra.
"""

import contextlib
import os
import sys
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from harness import Checkpoint, checkpoint, peer_parser, process_seconds, report_curve
from torch import Tensor

os.environ["DDE_BACKEND"] = "pytorch"  # read on import

import deepxde as dde

DIMENSION = 10
WIDTHS = [DIMENSION, 50, 50, 50, 50, 1]
STEPS_PER_CHECKPOINT = 25


class Benchmark(NamedTuple):
    """laplacian(u) = source(u)."""

    geometry: dde.geometry.geometry.Geometry
    centre: float
    half_width: float
    source: Callable[[Tensor], Tensor | float]
    boundary_value: float
    vanishing: Callable[[Tensor], Tensor]  # on the boundary; 1 at the centre


BENCHMARKS = {
    "screened-ball": Benchmark(
        dde.geometry.Hypersphere([0] * DIMENSION, 1),
        centre=0,
        half_width=1,
        source=lambda u: 25 * u,
        boundary_value=1,
        vanishing=lambda x: 1 - x.square().sum(dim=1, keepdim=True),
    ),
    "torsion-cube": Benchmark(
        dde.geometry.Hypercube([0] * DIMENSION, [1] * DIMENSION),
        centre=0.5,
        half_width=0.5,
        source=lambda u: -1,
        boundary_value=0,
        vanishing=lambda x: (4 * x * (1 - x)).prod(dim=1, keepdim=True),
    ),
}


class Recorder(dde.callbacks.Callback):
    """Notes the value at the centre, and stops the training when time is up."""

    def __init__(self, centre: float, max_time: float) -> None:
        super().__init__()
        self.centre, self.max_time = np.full((1, DIMENSION), centre), max_time
        self.curve: list[Checkpoint] = []

    def on_epoch_end(self) -> None:
        step, recorded = self.model.train_state.step, self.curve[-1]["step"] if self.curve else 0
        self.model.stop_training = process_seconds() >= self.max_time
        if step - recorded >= STEPS_PER_CHECKPOINT / 2 or self.model.stop_training:
            self.curve.append(checkpoint(step, self.model.predict(self.centre).item()))


def train(benchmark: Benchmark, points: int, adam_steps: int, max_time: float, seed: int) -> list[Checkpoint]:
    def residual(x: Tensor, u: Tensor) -> Tensor:
        return sum(dde.grad.hessian(u, x, i=i, j=i) for i in range(DIMENSION)) - benchmark.source(u)

    dde.config.set_random_seed(seed)
    network = dde.nn.FNN(WIDTHS, "tanh", "Glorot uniform")
    network.apply_feature_transform(lambda x: (x - benchmark.centre) / benchmark.half_width)
    network.apply_output_transform(lambda x, y: benchmark.boundary_value + benchmark.vanishing(x) * y)
    # Uniform points all lie near the boundary in ten dimensions, so half are drawn towards the centre.
    offsets = benchmark.geometry.random_points(points // 2) - benchmark.centre
    inner = benchmark.centre + offsets * np.random.default_rng(seed).random((len(offsets), 1))
    data = dde.data.PDE(benchmark.geometry, residual, [], num_domain=points - len(inner), anchors=inner)
    model = dde.Model(data, network)
    recorder = Recorder(benchmark.centre, max_time)
    model.compile("adam", lr=1e-3)
    model.train(iterations=adam_steps, callbacks=[recorder])
    if not model.stop_training:
        dde.optimizers.set_LBFGS_options(maxiter=10**9)
        # DeepXDE looks at its callbacks, and so at the clock, only once in this many iterations.
        dde.optimizers.LBFGS_options.update(iter_per_step=STEPS_PER_CHECKPOINT, fun_per_step=2 * STEPS_PER_CHECKPOINT)
        model.compile("L-BFGS")
        model.train(callbacks=[recorder])
    return recorder.curve


def main() -> None:
    parser = peer_parser(__doc__, BENCHMARKS)
    parser.add_argument("--max-time", type=float, default=120, help="of the whole process, in seconds")
    parser.add_argument("--points", type=int, default=1000, help="for collocation")
    parser.add_argument("--adam-steps", type=int, default=200)
    parser.add_argument("--precision", choices=["float32", "float64"], default="float32")
    options = parser.parse_args()
    with contextlib.redirect_stdout(sys.stderr):
        dde.config.set_default_float(options.precision)
        curve = train(BENCHMARKS[options.problem], options.points, options.adam_steps, options.max_time, options.seed)
    report_curve(options.problem, curve, options.json)


if __name__ == "__main__":
    main()
