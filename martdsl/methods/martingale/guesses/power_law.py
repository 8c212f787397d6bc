"""A first value function for problems of consumption over an infinite horizon.

Where spending more is always better, a flat value function has no best control, so training cannot start from one.
"""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from martdsl.methods.martingale.ansatz.algebra import Affine, Log
from martdsl.methods.martingale.ansatz.values import PowerUtility
from martdsl.problem.domain import Domain
from martdsl.problem.place import Place
from martdsl.symbolic.outline import Floats

if TYPE_CHECKING:
    from martdsl.methods.martingale.draft import Draft

LAVISH = np.array([[1e3], [1e6], [1e9]])  # rates of spending, each of which must be better than the last
BISECTIONS = 20 * 0.5 ** np.arange(50)  # steps in the logarithm of the rate
RUN_OFF = 39  # that logarithm, if the steps all went one way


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
    lavish = idle + spent * LAVISH
    if not np.all(np.diff(module.running_cost(x, lavish)) * (1 if outline.control.maximise else -1) > 0):
        return None
    axis = int(stocks[np.argmin((module.state_drift(x, lavish) - module.state_drift(x, idle))[0, stocks])])
    gaps, rate = (start[axis] - domain.lower[axis]) * np.array([0.5, 1, 2]), module.discount_rate(x, idle)
    x[:, axis], logs = domain.lower[axis] + gaps, np.zeros(3)
    for step in BISECTIONS:
        controls = idle + spent * np.exp(logs)[:, None]
        logs += step * np.sign(rate * gaps + (module.state_drift(x, controls) - module.state_drift(x, idle))[:, axis])
    worth = module.running_cost(x, controls) / rate
    power = np.log2((worth[2] - worth[1]) / (worth[1] - worth[0])) + 1e-9
    slope = (worth[2] - worth[1]) * power / np.expm1(power * np.log(2))
    found = np.isfinite(slope) and np.abs(logs).max() < RUN_OFF
    return PowerLaw(axis, *map(float, (gaps[1], power, slope, worth[1], rate[1]))) if found else None


def propose(draft: "Draft") -> "Draft | None":
    """The network corrects the law's factor and its level."""
    if not draft.region.pilot or not (law := draft.region.pilot.law):
        return None
    log_stock = Log(Affine(draft.levels[law.axis], draft.problem.length[[law.axis]] / law.pivot))
    value = Affine(PowerUtility(log_stock, np.array([law.power])), np.array([law.slope]), np.array([law.level]))
    return draft.but(
        problem=draft.problem.rescaled(offset=0.0, unit=abs(law.slope), time=0.5 / law.rate),
        lifts=(value,),
        log_gates=Affine(log_stock, np.array([law.power, 0.0])),
        stocks=(law.axis,),
        expressions=False,
    )
