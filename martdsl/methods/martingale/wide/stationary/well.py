"""Where an eigenfunction lives: the Gaussian of least energy, its normal modes, and any other wells."""

import heapq
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from martdsl.methods.martingale.wide.plan import Declined
from martdsl.numerics.hidden import find_hidden
from martdsl.paths.linearised import ChartOperator
from martdsl.symbolic.outline import Floats

type Height = Callable[[Floats], Floats]

SAMPLES = 64  # mirrored pairs, at least, in a step of the fit
FIT_STEPS = 12
SEARCHES = 12  # descents of each of three kinds
MOST_RAYS = 32
RADII = np.geomspace(1.5, 100, 24)  # deviations
SEARCH_STEPS = 30
SETTLED = 0.5  # deviations: a descent whose next step is shorter has found a minimum
WALL = 7.0  # deviations from which a wall takes under 1e-10 of the energy, and is left out
FARTHEST_WELL = 12.0  # deviations; a well beyond that needs an envelope of its own
SPARES = (3, 14)  # the least and the most levels carried above those asked for
HEADROOM = 1.3  # the spares reach this many times as high as the levels asked for


class GaussianWell(NamedTuple):
    """The squared Gaussian is the law of `centre + normals @ spread`. Periodic axes are uniform, and have no rows."""

    centre: Floats
    spread: Floats  # (modes, D)
    rates: Floats  # the modes' frequencies
    others: Floats  # (m, D): further minima that are low enough to matter

    def sample(self, operator: ChartOperator, count: int, rng: np.random.Generator) -> Floats:
        domain = operator.domain
        y = self.centre + rng.standard_normal((count, len(self.spread))) @ self.spread
        y[:, domain.periodic] = rng.uniform(
            domain.lower[domain.periodic], domain.upper[domain.periodic], (count, domain.periodic.sum())
        )
        return np.asarray(y)


def find_well(operator: ChartOperator, levels: int, rng: np.random.Generator) -> GaussianWell:
    domain, root = operator.domain, operator.chart.root
    if root is None or domain.cuts or domain.balls or np.linalg.cond(root) > 1e12:
        raise Declined
    flat = ~domain.periodic
    centre = np.where(
        domain.finite, domain.lower / 2 + domain.upper / 2, np.clip(0, domain.lower + 1, domain.upper - 1)
    )
    if not flat.any():
        return GaussianWell(centre, root[:0], np.zeros(0), root[:0])

    def height(y: Floats) -> Floats:
        heights = -operator.module.potential(y, np.ones(len(y)), np.zeros_like(y))
        return np.asarray(np.where(np.isnan(heights), np.inf, heights))

    units = np.zeros((flat.sum(), len(flat)))  # directions along which the noise is standard
    units[:, flat] = np.linalg.cholesky((root.T @ root)[np.ix_(flat, flat)]).T
    well = _fitted(operator, height, _first_guess(height, centre, units), units, rng)
    ceiling = well.rates.sum() / 4 + (excitations(well.rates, levels)[1][-1] if levels > 1 else 0)
    minima, depths = _minima(operator, height, well, rng)
    usual = np.median(height(well.sample(operator, SAMPLES, rng)))
    if not depths.min() > usual - 10 * well.rates.sum():  # a pole, or no least value
        raise Declined
    minima = minima[depths < depths.min() + ceiling]
    offsets = (minima - well.centre) @ np.linalg.pinv(well.spread)
    along_axes = (minima - well.centre)[:, flat] / np.sqrt(np.sum(well.spread**2, axis=0))[flat]
    if max(np.abs(offsets).max(), np.abs(along_axes).max()) > FARTHEST_WELL:
        raise Declined
    if np.abs(offsets).max() > 2:  # the start then covers them all
        sizes, turn = np.linalg.eigh(np.eye(len(units)) + np.cov(np.vstack([offsets, 0 * offsets[0]]).T, bias=True))
        spread = (turn * np.sqrt(sizes)).T @ well.spread @ np.linalg.pinv(units)
        variances, turn = np.linalg.eigh(spread.T @ spread)
        well = GaussianWell(minima.mean(axis=0), (turn * np.sqrt(variances)).T @ units, 1 / (2 * variances), minima)
    reach = WALL * np.sqrt(np.sum(well.spread**2, axis=0))
    if np.any(flat & ((well.centre - reach < domain.lower) | (well.centre + reach > domain.upper))):
        raise Declined
    return well


def _first_guess(height: Height, centre: Floats, units: Floats) -> GaussianWell:
    """Along each direction, the width at which the potential rises by as much as the kinetic energy."""
    widths = np.geomspace(1e-15, 1e15, 61)
    steps = (widths[:, None, None] * units).reshape(-1, len(centre))
    here = height(centre[None])
    rises = np.abs((height(centre + steps) + height(centre - steps)) / 2 - here).reshape(len(widths), -1)
    enough = ~(rises * 8 * widths[:, None] ** 2 < 1)
    if not np.isfinite(here).all() or not enough.any():
        raise Declined
    found = widths[enough.argmax(axis=0)]
    found = np.where(enough.any(axis=0), found, np.median(found[enough.any(axis=0)]))
    return GaussianWell(centre, found[:, None] * units / 2, 2 / found**2, units[:0])


def _slopes(height: Height, y: Floats, directions: Floats) -> tuple[Floats, Floats]:
    steps = 1e-5 * np.concatenate([0 * directions[:1], directions])
    heights = height((y[:, None] + steps).reshape(-1, y.shape[1])).reshape(len(y), -1)
    return heights[:, 0], (heights[:, 1:] - heights[:, :1]) / 1e-5


def _fitted(
    operator: ChartOperator, height: Height, well: GaussianWell, units: Floats, rng: np.random.Generator
) -> GaussianWell:
    """The self-consistent harmonic approximation, by damped steps on one sample."""
    size, inverse = len(units), np.linalg.pinv(units)
    normals = rng.standard_normal((max(SAMPLES, 2 * size), size))
    normals = normals @ np.linalg.inv(np.linalg.cholesky(normals.T @ normals / len(normals))).T
    sample, angles, turn = (
        np.concatenate([normals, -normals]),
        well.sample(operator, 2 * len(normals), rng),
        np.eye(size),
    )
    for _ in range(8 * FIT_STEPS):
        normals = sample @ turn  # so that the points move little when the modes turn
        y = np.where(operator.domain.periodic, angles, well.centre + normals @ well.spread)
        slopes = _slopes(height, y, well.spread)[1]
        if not np.isfinite(slopes).all():
            raise Declined
        back = np.linalg.inv(well.spread @ inverse)
        hessian = back @ (normals.T @ slopes / len(y)) @ back.T
        squares, turn = np.linalg.eigh((hessian + hessian.T) / 2)
        now = np.sum((back.T @ turn) ** 2, axis=0) / 2
        target = np.clip(np.sqrt(np.maximum(squares, 0)), now / 2, 8 * now)
        rates, turn = np.linalg.eigh((back @ back.T / 2 + turn * target @ turn.T) / 2)
        move = -(back @ slopes.mean(axis=0)) @ turn / rates**2 * np.sqrt(2 * rates)
        spread = (turn / np.sqrt(2 * rates)).T @ units
        well = GaussianWell(well.centre + np.clip(move, -3, 3) @ spread / 2, spread, rates, units[:0])
        if np.abs(np.log(target / now)).max() < 0.02 and np.abs(move).max() < 0.05:
            return well
    raise Declined


def _dips(operator: ChartOperator, height: Height, well: GaussianWell, rng: np.random.Generator) -> Floats:
    """Where to start descents: about the well, where the potential dips along rays, and what intervals find."""
    domain, size = operator.domain, len(well.spread)
    axes = np.diag(np.sqrt(np.sum(well.spread**2, axis=0)))[~domain.periodic]
    rays = np.concatenate(
        [axes[:MOST_RAYS], well.spread[-MOST_RAYS:], rng.standard_normal((MOST_RAYS, size)) @ well.spread / size**0.5]
    )
    points = np.clip(well.centre + RADII[:, None, None] * np.concatenate([rays, -rays]), domain.lower, domain.upper)
    heights = height(points.reshape(-1, len(well.centre))).reshape(points.shape[:2])
    dips = (heights[1:] < heights[:-1]) & (heights[1:] <= np.concatenate([heights[2:], heights[-1:]]))
    lowest = points[1:][dips][np.argsort(heights[1:][dips])[:SEARCHES]]
    near, reach = (
        well.sample(operator, 256, rng),
        RADII[-1] * axes.sum(axis=0) + np.where(domain.periodic, domain.upper - domain.lower, 0),
    )
    box = np.maximum(well.centre - reach, domain.lower), np.minimum(well.centre + reach, domain.upper)
    hidden = find_hidden(lambda x: operator.module.potential(x, np.ones(len(x)), np.zeros(x.shape)), *box, near)[0]
    about = np.where(domain.periodic, near, 2 * near - well.centre)[:SEARCHES]
    return np.clip(np.concatenate([about, lowest, hidden[:SEARCHES]]), domain.lower, domain.upper)


def _minima(
    operator: ChartOperator, height: Height, well: GaussianWell, rng: np.random.Generator
) -> tuple[Floats, Floats]:
    """Descents from near and far, in steps that are Newton's for the well's own Hessian."""
    domain = operator.domain
    y = _dips(operator, height, well, rng)
    lengths = np.ones((len(y), 1))
    depths, slopes = _slopes(height, y, well.spread)
    for _ in range(SEARCH_STEPS):
        moves = np.nan_to_num(-2 * slopes / well.rates)
        moves *= np.minimum(
            lengths, 8 * np.sqrt(len(well.rates)) / (np.linalg.norm(moves, axis=1, keepdims=True) + 1e-300)
        )
        trial = np.clip(y + moves @ well.spread, domain.lower, domain.upper)
        heights, new = _slopes(height, trial, well.spread)
        better = (heights < depths)[:, None]
        y, slopes, depths = np.where(better, trial, y), np.where(better, new, slopes), np.fmin(heights, depths)
        lengths = np.minimum(lengths * np.where(better, 1.4, 0.3), 1.2)
    # One that is still on its way down is no well, unless it is the lowest or a wall has stopped it.
    walled = np.any((y == domain.lower) | (y == domain.upper), axis=1)
    kept = (np.abs(2 * slopes / well.rates).max(axis=1) < SETTLED) | walled | (depths == depths.min())
    return y[kept], depths[kept]


def excitations(rates: Floats, count: int) -> tuple[Floats, Floats]:
    """The quanta (count, modes) of the lowest excited states of these oscillators, and their energies."""
    heap: list[tuple[float, tuple[int, ...]]] = [(0.0, ())]
    found: list[tuple[Floats, float]] = []
    while len(found) <= count:
        energy, modes = heapq.heappop(heap)
        found.append((np.bincount(modes, minlength=len(rates)) if modes else 0 * rates, energy))
        for mode in range(modes[-1] if modes else 0, len(rates)):
            heapq.heappush(heap, (energy + rates[mode], (*modes, mode)))
    return np.array([quanta for quanta, _ in found[1:]], float), np.array([energy for _, energy in found[1:]])


def carried_levels(rates: Floats, levels: int) -> Floats:
    """The quanta of the excited levels asked for and of some spares, which end at a gap."""
    quanta, energies = excitations(rates, levels + SPARES[1])
    ends = np.arange(levels - 1 + SPARES[0], len(energies))
    high = ends[energies[ends] > HEADROOM * energies[levels - 2]][:3]
    ends = high if len(high) else ends
    return quanta[: ends[np.argmax(energies[ends] - energies[ends - 1])]]
