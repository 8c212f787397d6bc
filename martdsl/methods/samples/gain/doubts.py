"""Reasons why a solution from samples can be given no error."""

from collections.abc import Callable

import numpy as np

from martdsl.methods.samples.gain.field import in_blocks
from martdsl.methods.samples.gain.kernels.basis import Surface
from martdsl.symbolic.outline import Floats, Indices

MOST_UNBRIDGED = 0.05
MOST_UNRESOLVED = 0.01
MOST_NOISE = 0.5
MOST_MISSED = 0.25  # of the gain, between the kernels
GAP = (
    "the samples leave a gap that they cannot bridge (their graph is disconnected, or nearly so), and the solution "
    "depends on the density there: no error can be given; take more samples, or solve on each group by itself"
)
NOISE = (
    "the solution is mostly noise, so no error can be given: the samples are too few, their tails too heavy, "
    "or their groups too far apart"
)
UNRESOLVED = (
    "the solution is finer, or curved in more directions at once, than the kernels can follow, so no error can be "
    "given; with a formula for the density, use the method martingale"
)
FINE_STRUCTURE = (
    "the density has thin walls, notches or ripples that are finer than the kernels can follow, so no error can be "
    "given; with a formula for the density, use the method martingale"
)
UNSEEN = "h is the same at every sample and changes only where there are none, so no error can be given"
OUT_OF_TIME = "time ran out during the fit, so no error can be given; raise `max_time`"
STRANDED = (
    "the density has a narrow or distant mode that the sampler found but could not fill, so no error can be given; "
    "write the density as a mixture of laws, or give samples of it"
)


def serial_rows(count: int, memory: float, short: bool) -> str:
    found = f"neighbouring rows are alike, as in a Markov chain, so {count:,} are worth about {count / memory:.0f}"
    outcome = "that is too few to give an error: run the chain longer" if short else "the errors allow for it"
    return f'{found} independent ones; {outcome}. If the rows are only grouped, write samples(..., rows="independent")'


def distant_rows(rows: Indices) -> str:
    listed = ", ".join(str(row + 1) for row in rows[:5]) + ", ..." * (len(rows) > 5)
    return (
        f"outliers lie beyond a wide gap ({len(rows)}; data rows {listed}). They count in every average, but the "
        "solution depends on the density across the gap, so it is that of the other rows alone and has no error; "
        "if they are mistakes, remove them"
    )


def varies_unseen(points: Floats, observable: Callable[[Floats], Floats]) -> bool:
    """Whether an entry of h is constant on the samples, but not farther out: a rare event, say."""
    heights = observable(points)
    if not (flat := np.ptp(heights, axis=0) == 0).any():
        return False
    return any(np.any(np.abs(observable(spread * points) - heights)[:, flat] > 0) for spread in (1.5, 3, 10))


def proven_miss(points: Floats, observable: Callable[[Floats], Floats], surface: Surface) -> float:
    """A lower bound on the gain's relative error, from the weak form with h itself as the test function.

    This sees what of h no kernel follows. Derivatives of h are wide differences, so that it may jump.
    """
    rng, spread = np.random.default_rng(0), points.std(axis=0)
    heights, gains = observable(points), in_blocks(surface, points)[1]
    misses = [0.0]

    def slopes_along(vectors: Floats) -> Floats:
        step = 0.02 / (np.max(np.sqrt(np.mean(vectors**2, axis=0))[spread > 0] / spread[spread > 0]) + 1e-100)
        return np.asarray((observable(points + step * vectors) - observable(points - step * vectors)) / (2 * step))

    steepness = np.mean(slopes_along(rng.standard_normal(points.shape) * (spread > 0)) ** 2, axis=0)
    for column in range(heights.shape[1]):
        gain = gains[:, column]
        residuals = (heights[:, column] - heights[:, column].mean()) ** 2 - slopes_along(gain)[:, column]
        clear = abs(residuals.mean()) - 4 * residuals.std() / np.sqrt(len(points))
        misses.append(clear / np.sqrt(steepness[column] * np.mean(np.sum(gain**2, axis=1))))
    return float(max(miss for miss in misses if np.isfinite(miss)))
