"""Quadrature for the law of a jump's size J, which may be any density."""

from collections.abc import Callable
from functools import cache, reduce

import numpy as np
from numpy.polynomial import chebyshev, hermite_e, legendre

from martdsl.errors import MartError, UnsupportedError
from martdsl.symbolic.outline import Floats, Jump, Law, Normal

SCAN = np.geomspace(1e-24, 1e24, 48 * 64 + 1)  # the first panels on either side of 0, for a law in any units
ACCURACY = 1e-10  # of a panel's mass, in roots of the mass beyond it: the unknown may be large in the tails
FAINTEST = 1e-30  # the mass of a tail that is left out
HEAVIEST = 1 / 8  # the mass of a panel, so that the panels' ends show where a target turns back
HALVINGS = 50
MOST_PANELS = 100_000
INSET = 1e-13  # of a panel: its ends are read from inside, since the density may jump there


@cache
def gauss(count: int) -> tuple[Floats, Floats]:
    """On [0, 1]."""
    nodes, weights = legendre.leggauss(count)
    return (1 + nodes) / 2, weights / 2


@cache
def _closed_rule() -> tuple[Floats, Floats]:
    """Clenshaw and Curtis's. It reads a panel's ends, so no step of the density hides from it."""
    nodes = chebyshev.chebpts2(11)
    weights = np.linalg.solve(legendre.legvander(nodes, len(nodes) - 1).T, np.eye(len(nodes))[0])
    return np.clip((1 + nodes) / 2, INSET, 1 - INSET), weights


class Panels:
    """A scalar law, as intervals on each of which its density is nearly a polynomial of low degree."""

    def __init__(self, jump: Jump, log_density: Callable[[Floats], Floats]) -> None:
        self._jump, self._log_density, self._level = jump, log_density, 0.0
        edges = np.unique([*-SCAN, 0, *SCAN, *_landmarks(jump.law)])
        for _ in range(4):  # closes in on a peak that is narrower than the scan
            logs = self._logs((edges[1:] + edges[:-1]) / 2) + np.log(np.diff(edges))
            top, self._level = int(logs.argmax()), float(logs.max())
            edges = np.union1d(edges, np.linspace(edges[max(top - 1, 0)], edges[min(top + 2, len(logs))], 64))
        masses = self._masses(edges[:-1], edges[1:])[0]
        if not (0 < masses.sum() < np.inf and masses[[0, -1]].sum() < ACCURACY * masses.sum()):
            message = f"the density of the size of `{jump.name}` has no finite mass that can be found"
            raise MartError(message, jump.span, "make it fall off on both sides, or be 0 outside its range")
        self._level += np.log(masses.sum())
        self._edges, self._tails = self._merged(*self._halved(edges))

    def _logs(self, sizes: Floats) -> Floats:
        logs = self._log_density(sizes.reshape(-1, 1)).reshape(sizes.shape)
        return np.where(logs < np.inf, logs, -np.inf)

    def nodes(self, low: Floats, high: Floats, rule: tuple[Floats, Floats]) -> tuple[Floats, Floats]:
        """(intervals, nodes): sizes and their probabilities, in intervals that each lie within a panel."""
        widths = (high - low)[:, None]
        sizes = low[:, None] + widths * rule[0]
        return sizes, np.exp(self._logs(sizes) - self._level) * widths * rule[1]

    def _masses(self, low: Floats, high: Floats) -> Floats:
        """(2, intervals), by two rules."""
        return np.array([self.nodes(low, high, rule)[1].sum(axis=1) for rule in (gauss(5), _closed_rule())])

    def _halved(self, edges: Floats) -> tuple[Floats, Floats]:
        """Panels on which the two rules agree, and their masses."""
        for _ in range(HALVINGS):
            both = self._masses(edges[:-1], edges[1:])
            tails = _tails(both.max(axis=0))
            first, last = np.flatnonzero(tails > FAINTEST)[[0, -1]]
            edges, both, tails = edges[first : last + 2], both[:, first : last + 1], tails[first : last + 1]
            rough = (np.ptp(both, axis=0) > 0.1 * ACCURACY * np.sqrt(tails)) | (both[0] > HEAVIEST)
            rough &= np.diff(edges) > 1e-14 * np.abs(edges[1:]) + SCAN[0]
            if not rough.any():
                return edges, both[0]
            if len(edges := np.union1d(edges, (edges[1:] + edges[:-1])[rough] / 2)) > MOST_PANELS:
                break
        raise UnsupportedError(f"the density of the size of `{self._jump.name}` is too rough", self._jump.span)

    def _merged(self, edges: Floats, masses: Floats) -> tuple[Floats, Floats]:
        """Each takes in as many of the next as it can."""
        tails, kept = _tails(masses), [0]
        counts = np.unique(np.geomspace(1, len(masses), 100).round().astype(int))
        while (start := kept[-1]) < len(masses):
            ends = np.unique(np.minimum(start + counts, len(masses)))
            true, tail = np.cumsum(masses[start:])[ends - start - 1], np.maximum.accumulate(tails[start:])
            misses = np.abs(self._masses(np.full(len(ends), edges[start]), edges[ends]) - true).max(axis=0)
            good = (misses <= ACCURACY * np.sqrt(tail[ends - start - 1])) & (true <= HEAVIEST)
            kept.append(int(ends[max(np.logical_and.accumulate(good).sum() - 1, 0)]))
        return edges[kept], _tails(np.add.reduceat(masses, kept[:-1]))

    def edges(self, tail: float) -> Floats:
        """Of the panels, less those in tails of this mass."""
        first, last = np.flatnonzero(self._tails > tail)[[0, -1]]
        return self._edges[first : last + 2]


def _tails(masses: Floats) -> Floats:
    """The mass of each panel and of all beyond it, on its nearer side."""
    return np.asarray(np.minimum(np.cumsum(masses), np.cumsum(masses[::-1])[::-1]))


def _landmarks(law: Law | None) -> list[float]:
    marks: list[float] = []
    for part in law.components if law else ():
        if isinstance(part, Normal):
            marks += list(part.mean.item() + part.spread.item() * np.linspace(-12, 12, 49))
        else:
            marks += list(np.linspace(part.lower.item(), part.upper.item(), 9))
    return marks


def product_rule(law: Law, size: int, count: int) -> tuple[Floats, Floats]:
    """(nodes, size) and their probabilities, with `count` nodes along each entry of a vector J."""
    sizes, chances = [], []
    for weight, part in zip(law.weights, law.components, strict=True):
        line, weights = hermite_e.hermegauss(count) if isinstance(part, Normal) else gauss(count)
        unit = line[np.indices((count,) * size).reshape(size, -1).T]
        if isinstance(part, Normal):
            sizes.append(part.mean + (unit * part.spread if part.spread.ndim == 1 else unit @ part.spread.T))
        else:
            sizes.append(part.lower + unit * (part.upper - part.lower))
        chances.append(weight * reduce(np.kron, [weights / weights.sum()] * size))
    return np.vstack(sizes), np.concatenate(chances)
