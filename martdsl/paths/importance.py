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
CLIMBERS = 8
CLIMBS = 40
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
    """Wider in few dimensions, and shifted to what these paths, which ended at `last`, seldom or never reached."""
    size, shifts = normal.shape[1], []
    terms = np.column_stack([np.ones(len(normal)), normal])
    if last is not None and hasattr(host.module, "kinks"):
        fits = np.linalg.lstsq(terms, host.module.kinks(last))[0].T
        shifts = [-fit[0] * fit[1:] / np.sum(fit[1:] ** 2) for fit in fits]
        sizes = [float(np.linalg.norm(shift)) for shift in shifts]
        shifts = [
            s * min(SHORT_OF_KINK, FARTHEST_SHIFT / n) for s, n in zip(shifts, sizes, strict=True) if n > RARE_KINK
        ]
    elif last is not None:
        shifts = _dominant_ends(host, normal, np.linalg.lstsq(terms, last)[0])
    if not shifts and size > MOST_STRETCHED_AXES:
        return None
    wide, zero = STRETCH if size <= MOST_STRETCHED_AXES else 1.0, np.zeros(size)
    parts = [(shifts[0], 1.0), (shifts[-1], 1.0)] if shifts else [(zero, wide), (zero, wide)]
    return Tilt(*map(np.array, zip((zero, 1.0), (zero, wide), *parts, strict=True)))


def _dominant_ends(host: Place, normal: Floats, line: Floats) -> list[Floats]:
    """Where the data times the noise's density is greatest, if that is far out. The paths end at about `line`."""

    def data(ends: Floats) -> tuple[Floats, Floats]:
        x = line[0] + ends @ line[1:]
        return host.module.time_data(x)[:, 0], host.module.time_data_gradient(x)[:, 0] @ line[1:].T

    values = data(normal)[0]
    level = np.median(values)
    ends = normal[np.argsort(-np.abs(values - level))[:CLIMBERS]]
    for _ in range(CLIMBS):  # towards `end = grad(log|data - level|)`
        heights, slopes = data(ends)
        step = np.nan_to_num(slopes / (heights - level)[:, None]) - ends
        ends = ends + step / np.maximum(2, np.linalg.norm(step, axis=1, keepdims=True))
    log_shares = np.nan_to_num(np.log(np.abs(data(ends)[0] - level)), nan=-np.inf) - np.sum(ends**2, axis=1) / 2
    best = ends[np.argmax(log_shares)]
    matters = log_shares.max() > np.log(RARE_SHARE * np.mean(np.abs(values - level)))
    return [best] if matters and np.linalg.norm(best) > RARE_KINK else []


def is_needed(host: Place, visited: Floats, odds: Floats) -> bool:
    """By Feynman and Kac's sum over the tilted paths (steps, lanes, columns)."""
    x, module = visited.reshape(-1, visited.shape[2]), host.module
    state, dt = (x, np.zeros(len(x)), 0 * x), np.abs(np.diff(visited[..., -1], axis=0, prepend=visited[:1, :, -1]))
    rates, sources = (part.reshape(dt.shape) * dt for part in (module.potential(*state), module.lower_order(*state)))
    weights, data = np.exp(np.cumsum(rates, axis=0)), module.time_data(visited[-1])[:, 0]
    sums = weights[-1] * data + np.sum(weights * sources, axis=0)
    shares = odds * np.abs(sums - np.median(sums[odds > 1]))
    return bool(np.sum(shares[odds < RARE_ODDS]) > RARE_SHARE * np.sum(shares))
