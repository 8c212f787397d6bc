"""How fast a drift changes along a path, which is what biases Euler's steps."""

from collections.abc import Callable

import numpy as np

from martdsl.numerics.metric import Metric
from martdsl.problem.domain import Domain
from martdsl.symbolic.outline import Floats

POWER_STEPS = 4
NUDGE = 1e-3  # spreads, along each axis
BISECTIONS = 12  # which leave a gap too short for a smooth drift to pass for a jump
USUAL_WORST = 0.9  # the quantile of the rates that sets the step; the very worst point may be at a pole


def drift_rate(
    drift: Callable[[Floats], Floats], domain: Domain, x: Floats, length: Floats, rng: np.random.Generator
) -> float:
    """The rate at which the drift draws neighbouring paths together or apart."""
    size, growths = domain.dimension, []
    here, gap, nudge = drift(x)[:, :size], rng.standard_normal((len(x), size)), NUDGE * np.sqrt(size)
    for _ in range(POWER_STEPS):  # a power iteration, since one axis may drive another far faster than either moves
        gap = nudge * gap / (np.linalg.norm(gap, axis=1, keepdims=True) + 1e-300)
        gap = (drift(domain.moved(x, gap * length))[:, :size] - here) / length
        growths.append(np.linalg.norm(gap, axis=1) / nudge)
    return float(np.quantile(np.nan_to_num(np.sqrt(growths[-1] * growths[-2]), posinf=0.0), USUAL_WORST))


def jump_rate(
    drift: Callable[[Floats], Floats], domain: Domain, x: Floats, metric: Metric, rng: np.random.Generator
) -> float:
    """The rate at which a jump of the drift, as of a bang-bang policy, outruns the noise. Found by bisection."""
    size, noisy = domain.dimension, 2 * metric.diagonal()
    ends = np.stack([x, np.column_stack([rng.permutation(x[:, :size]), x[:, size:]])])
    drifts, rows = np.stack([drift(end)[:, :size] for end in ends]), np.arange(len(x))
    for _ in range(BISECTIONS):
        middle = ends.mean(axis=0)
        found = drift(middle)[:, :size]
        alike = np.argmin(np.sum((drifts - found) ** 2, axis=2), axis=0)
        ends[alike, rows], drifts[alike, rows] = middle, found
    rates = np.where(noisy > 0, (drifts[1] - drifts[0]) ** 2 / noisy, 0.0).max(axis=1)
    rates = np.nan_to_num(rates, posinf=0.0)[domain.clearance(middle) > 0]
    return float(np.quantile(rates, USUAL_WORST)) if len(rates) else 0.0
