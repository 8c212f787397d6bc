"""A first value function for problems of consumption over an infinite horizon.

Where spending more is always better, a flat value function has no best control, so training cannot start from one.
"""

from typing import NamedTuple

import numpy as np

from martdsl.problem.domain import Domain
from martdsl.problem.place import Place
from martdsl.symbolic.outline import Floats


class PowerLaw(NamedTuple):
    """`level + slope * (z^power - 1)/power`, where z is the distance from the wall of an axis over `pivot`."""

    axis: int
    pivot: float
    power: float
    slope: float
    level: float
    rate: float  # of discount


def spending_law(host: Place, domain: Domain, start: Floats) -> PowerLaw | None:
    """The worth of spending a stock at the rate of discount for ever, if the stock were kept up."""
    outline, module = host.outline, host.module
    stocks = np.flatnonzero(np.isfinite(domain.lower) & ~domain.finite)
    if outline.control is None or outline.time or outline.boundaries or not len(stocks):
        return None
    lower, upper = (np.concatenate([getattr(f, end) for f in outline.control.factors]) for end in ("lower", "upper"))
    spent, x = np.isfinite(lower) & np.isinf(upper), np.tile(start, (3, 1))
    idle = np.tile(np.where(spent, lower, np.clip(0, lower, upper)), (3, 1))
    lavish = idle + spent * np.array([[1e3], [1e6], [1e9]])
    if not np.all(np.diff(module.running_cost(x, lavish)) * (1 if outline.control.maximise else -1) > 0):
        return None
    axis = int(stocks[np.argmin((module.state_drift(x, lavish) - module.state_drift(x, idle))[0, stocks])])
    gaps, rate = (start[axis] - domain.lower[axis]) * np.array([0.5, 1, 2]), module.discount_rate(x, idle)
    x[:, axis], logs = domain.lower[axis] + gaps, np.zeros(3)
    for step in 20 * 0.5 ** np.arange(50):
        controls = idle + spent * np.exp(logs)[:, None]
        logs += step * np.sign(rate * gaps + (module.state_drift(x, controls) - module.state_drift(x, idle))[:, axis])
    worth = module.running_cost(x, controls) / rate
    power = np.log2((worth[2] - worth[1]) / (worth[1] - worth[0])) + 1e-9
    slope = (worth[2] - worth[1]) * power / np.expm1(power * np.log(2))
    found = np.isfinite(slope) and np.abs(logs).max() < 39
    return PowerLaw(axis, *map(float, (gaps[1], power, slope, worth[1], rate[1]))) if found else None
