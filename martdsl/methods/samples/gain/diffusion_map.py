"""The `diffusion-map` method: Taghvaei and Mehta's dense graph Laplacian with one bandwidth."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from operator import matmul
from typing import Any

import numpy as np
from scipy.sparse import linalg

from martdsl.backend import Array, Backend
from martdsl.errors import MartError
from martdsl.methods.samples.deadline import Deadline
from martdsl.methods.samples.gain.cloud import Cloud
from martdsl.methods.samples.gain.field import in_blocks
from martdsl.methods.samples.gain.kernels.basis import Surface
from martdsl.symbolic.outline import Floats

MOST_NODES = 10_000
NORMALIZATIONS = {"belkin": 0.0, "hein": 0.5, "coifman": 1.0}  # the power of the degrees that the kernel is divided by


class DisconnectedError(MartError):
    """The kernel does not join all the samples."""


def normalization_power(options: Mapping[str, Any]) -> float:
    name = str(options.get("normalization", "hein")).lower()
    with suppress(ValueError):
        if 0 <= float(name) <= 1:
            return float(name)
    if name not in NORMALIZATIONS:
        remedy = f"choose one of: {', '.join(NORMALIZATIONS)}, or a power from 0 to 1"
        raise MartError(f"there is no normalization named `{name}`", remedy=remedy)
    return NORMALIZATIONS[name]


def normalised_kernel(xp: Any, points: Array, epsilon: Array, power: float) -> tuple[Array, Array, Array]:
    """The Gaussian kernel K, the scales s of the weights `W = s K s`, and their degrees. Leading axes are a batch."""
    squares = xp.sum(points**2, axis=-1)
    distances = squares[..., None] + squares[..., None, :] - 2 * points @ points.mT
    kernel = xp.exp(-xp.clip(distances / (4 * epsilon), 0.0, 200.0))
    scales = xp.sum(kernel, axis=-1) ** -power
    return kernel, scales, scales * (kernel @ scales[..., None])[..., 0]


def kernel_gradient(xp: Any, markov: Array, nodes: Array, pushed: Array, epsilon: Array) -> Array:
    """The gradient of `markov @ pushed`: the local covariance of the nodes with one column, over 2ε."""
    return (markov @ (nodes * pushed) - (markov @ nodes) * (markov @ pushed)) / (2 * epsilon)


def fit_diffusion_map(
    backend: Backend, cloud: Cloud, sources: Floats, options: Mapping[str, Any], guide: Surface, deadline: Deadline
) -> dict[str, Floats]:
    """Unless it is given, ε is the one that brings the gain nearest to the guide's."""
    stride = -(-len(sources) // MOST_NODES)
    nodes, sources, power = cloud.points[::stride], sources[::stride], normalization_power(options)
    if "epsilon" in options:
        try:
            return _solver(backend, nodes, sources, power)(float(options["epsilon"]))
        except DisconnectedError as fault:
            raise MartError(fault.message, cloud.span, "raise `epsilon`, or leave it out to have it chosen") from None
    solve, probes = _solver(backend, nodes, sources, 0.5), nodes[:: 1 + len(nodes) // 1000]
    wanted, variance = in_blocks(guide, probes)[1], float(nodes.var(axis=0).mean())
    misses: dict[int, float] = {}
    best, untried = 0, [-3, -1]
    while untried and not (misses and np.isfinite(misses[best]) and deadline.passed()):
        for level in untried:
            try:
                gains = in_blocks(diffusion_map_surface(solve(variance * 2.0**level)), probes)[1]
                misses[level] = float(np.linalg.norm(gains - wanted))
            except DisconnectedError:
                misses[level] = np.inf
        best = min(misses, key=lambda level: (misses[level], -level))
        untried = [level for level in (best - 1, best + 1) if level not in misses and abs(level + 3) < 11]
    return (solve if power == 0.5 else _solver(backend, nodes, sources, power))(variance * 2.0**best)


def diffusion_map_surface(arrays: Mapping[str, Floats]) -> Surface:
    """φ at any point is the kernel's mean of `pushed`, which is φ + ε(h - ĥ) at the nodes."""
    nodes, pushed, epsilon = arrays["nodes"], arrays["pushed"], float(arrays["epsilon"])
    offsets = np.log(arrays["node_scales"]) - np.sum(nodes**2, axis=1) / (4 * epsilon)

    def surface(points: Floats) -> tuple[Floats, Floats]:
        logits = points @ nodes.T / (2 * epsilon) + offsets
        markov = np.exp(np.maximum(logits - logits.max(axis=1, keepdims=True), -200))
        markov /= markov.sum(axis=1, keepdims=True)
        gradients = [kernel_gradient(np, markov, nodes, column[:, None], epsilon) for column in pushed.T]
        return markov @ pushed, np.stack(gradients, axis=1)

    return surface


def _solver(backend: Backend, nodes: Floats, sources: Floats, power: float) -> Callable[[float], dict[str, Floats]]:
    """Conjugate gradients on the symmetric form of `(I - A) φ = ε (h - ĥ)`, with its null vector lifted."""
    weigh = backend.compile(partial(normalised_kernel, backend.xp, power=power))
    product, on_device = backend.compile(matmul), backend.asarray(nodes)

    def solve(epsilon: float) -> dict[str, Floats]:
        kernel, *vectors = weigh(on_device, backend.asarray(epsilon))
        scales, degrees = map(backend.to_numpy, vectors)
        roots, null = np.sqrt(degrees), np.sqrt(degrees / degrees.sum())

        def apply(vector: Floats) -> Floats:
            averaged = backend.to_numpy(product(kernel, backend.asarray(scales / roots * vector)))
            return np.asarray((1 + 1e-12) * vector - scales / roots * averaged + null * (null @ vector))

        operator = linalg.LinearOperator(kernel.shape, apply, dtype=float)
        loads, solutions = epsilon * (sources - null**2 @ sources), []
        for load in roots * loads.T:
            solution, stalled = linalg.cg(operator, load, rtol=1e-7, maxiter=600)
            if stalled or solution @ load < 1e-7 * solution @ solution:
                raise DisconnectedError(f"at epsilon = {epsilon:.3g} the graph is disconnected, or nearly so")
            solutions.append(solution / roots)
        phi = np.column_stack(solutions)
        pushed = phi - phi.mean(axis=0) + loads
        return {"nodes": nodes, "pushed": pushed, "node_scales": scales, "epsilon": np.asarray(epsilon)}

    return solve
