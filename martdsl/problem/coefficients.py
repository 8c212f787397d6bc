"""What the equation shows before there is a solution: its diffusion, and the weight of its symmetric form."""

import numpy as np

from martdsl.backend import Array
from martdsl.numerics.metric import Metric
from martdsl.problem.place import Place
from martdsl.symbolic.outline import Floats, Time

POLAR_DIMENSIONS = 3  # up to which an axis may be a polar radius, whose weight has a pole
POLAR_RULE = 24, 3  # Gauss's nodes along a line, and the power that crowds them towards such a pole
PLAIN_RULE = 8, 1


def data_time(time: Time) -> tuple[float, float]:
    """The time of the data, and the other end."""
    return (time.end, time.start) if time.data_at_end else (time.start, time.end)


def flat_metric(host: Place, x: Floats, level: float = 0.0) -> Metric:
    """The metric where u is constant."""
    return Metric(np, host.module.diffusion(x, np.full(len(x), level), np.zeros_like(x)), host.outline.dimension)


def weight_slope(place: Place, x: Array, level: float = 0.0) -> Array:
    """The gradient of log(w), if the operator is symmetric under the weight w; the nearest thing to it otherwise."""
    xp, module, dimension = place.xp, place.module, place.outline.dimension
    state = x, xp.zeros_like(x[:, 0]) + level, xp.zeros_like(x)
    drift = module.drift(*state)[:, :dimension]
    if hasattr(module, "diffusion_divergence"):
        drift = drift - module.diffusion_divergence(*state) / 2
    return Metric(xp, module.diffusion(*state), dimension).solve(drift)


def log_weight(host: Place, x: Floats, centre: Floats, level: float = 0.0) -> Array:
    """That logarithm, by Gauss's rule along the line from the centre."""
    equation = host.outline.equation
    if equation is None or equation.self_adjoint or (equation.constant_diffusion and not equation.has_drift):
        return np.zeros(len(x))
    if hasattr(host.module, "log_density") and host.outline.weighted_laplacian:
        return host.module.log_density(x)
    count, power = POLAR_RULE if host.outline.dimension <= POLAR_DIMENSIONS else PLAIN_RULE
    nodes, weights = np.polynomial.legendre.leggauss(count)
    shares = ((1 - nodes) / 2) ** power
    weights = weights * power / 2 * ((1 - nodes) / 2) ** (power - 1)
    slopes = (weight_slope(host, x + share * (centre - x), level) for share in shares)
    return sum(weight * np.sum(slope * (x - centre), axis=1) for weight, slope in zip(weights, slopes, strict=True))
