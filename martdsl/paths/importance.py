"""Answers that rare paths decide, such as the price of an option far out of the money: such paths are drawn often."""

from typing import NamedTuple

import numpy as np

from martdsl.problem.place import Place
from martdsl.symbolic.outline import Floats

PARTS = 4  # of the mixture
MOST_STRETCHED_AXES = 4  # in more, a wider law's odds vary too much
STRETCH = 2.5  # of that wider law
MOST_AXES = 200
RARE_ODDS = 0.01
RARE_SHARE = 0.02  # the tilt is used if ends of lower odds hold more than this share of the answer
RARE_KINK = 2  # standard deviations: a nearer kink is met often enough
FARTHEST_SHIFT = 6
SHORT_OF_KINK = 0.85  # a level that is convex in the noise, as a price is, lies nearer than the line says


class Tilt(NamedTuple):
    """An even mixture of normal laws for the end of the noise. The first is the standard one."""

    shifts: Floats  # (PARTS, D)
    spreads: Floats  # (PARTS,)

    def draw(self, normal: Floats, block: int) -> tuple[Floats, Floats]:
        """The ends and their odds. Each block of rows goes to one part, which keeps its strata."""
        part = np.arange(len(normal)) // block % PARTS
        ends = self.shifts[part] + self.spreads[part, None] * normal
        squares = np.sum((ends[:, None] - self.shifts) ** 2, axis=2) / self.spreads**2
        logs = -squares / 2 - normal.shape[1] * np.log(self.spreads)
        return ends, PARTS * np.exp(logs[:, 0] - np.logaddexp.reduce(logs, axis=1))


def trial_tilt(host: Place, normal: Floats, last: Floats | None) -> Tilt | None:
    """Wider in few dimensions, and shifted to the kinks of the data that these paths seldom or never reached."""
    size, shifts = normal.shape[1], []
    if last is not None:
        fits = np.linalg.lstsq(np.column_stack([np.ones(len(normal)), normal]), host.module.kinks(last))[0].T
        shifts = [-fit[0] * fit[1:] / np.sum(fit[1:] ** 2) for fit in fits]
        sizes = [float(np.linalg.norm(shift)) for shift in shifts]
        shifts = [
            s * min(SHORT_OF_KINK, FARTHEST_SHIFT / n) for s, n in zip(shifts, sizes, strict=True) if n > RARE_KINK
        ]
    if not shifts and size > MOST_STRETCHED_AXES:
        return None
    wide, zero = STRETCH if size <= MOST_STRETCHED_AXES else 1.0, np.zeros(size)
    parts = [(shifts[0], 1.0), (shifts[-1], 1.0)] if shifts else [(zero, wide), (zero, wide)]
    return Tilt(*map(np.array, zip((zero, 1.0), (zero, wide), *parts, strict=True)))


def is_needed(host: Place, visited: Floats, odds: Floats) -> bool:
    """By Feynman and Kac's sum over the tilted paths (steps, lanes, columns)."""
    x, module = visited.reshape(-1, visited.shape[2]), host.module
    state, dt = (x, np.zeros(len(x)), 0 * x), np.abs(np.diff(visited[..., -1], axis=0, prepend=visited[:1, :, -1]))
    rates, sources = (part.reshape(dt.shape) * dt for part in (module.potential(*state), module.lower_order(*state)))
    weights, data = np.exp(np.cumsum(rates, axis=0)), module.time_data(visited[-1])[:, 0]
    sums = weights[-1] * data + np.sum(weights * sources, axis=0)
    shares = odds * np.abs(sums - np.median(sums[odds > 1]))
    return bool(np.sum(shares[odds < RARE_ODDS]) > RARE_SHARE * np.sum(shares))
