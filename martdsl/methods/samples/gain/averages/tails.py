"""Averages that rest on a few samples, or on none.

With a formula, the samples are stretched and shifted to where the integrand matters. Such an image of the density has
the density's own unknown constant, so the weights of importance sampling need no constant at all.
"""

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from martdsl.codegen.program import Program
from martdsl.estimate import unseen_chance
from martdsl.methods.samples.folds import jackknife_error, pooled_means, thinned
from martdsl.numerics.outliers import find_outliers
from martdsl.problem.domain import Domain
from martdsl.problem.place import on_host
from martdsl.symbolic.outline import Floats

FEWEST_CARRIERS = 30  # samples that an average's variance rests on; with fewer its spread cannot be trusted
STRETCHES = (1.0, 1.5, 2.5, 5.0, 15.0)
SCOUTS = 4000
MOST_IMAGES = 40_000
MOST_ENTRIES = 2_000_000  # of the points of one image
ADAPTATIONS = 4
MOST_SHARPENED = 8  # columns
MOST_PATCHES = 4
HILL_SAMPLES = 50
LEAST_TAIL_INDEX = 1.4  # at this many samples, a lower estimate cannot rule out an infinite mean


class Image(NamedTuple):
    """The samples, scaled about their centre and moved to another."""

    centre: Floats
    scale: Floats


class Tails:
    def __init__(
        self,
        program: Program,
        nodes: Floats,
        independent: float,
        integrands: Callable[[Floats], Floats],
        values: Floats,
        plain: NDArray[np.bool_],
    ) -> None:
        """`values` are the integrands at the nodes. Only `plain` columns are known beyond the samples."""
        density = program.outline.density
        self.program, self.nodes, self.integrands, self.values, self.plain = program, nodes, integrands, values, plain
        self.has_formula = density is not None and density.samples is None
        self.independent, self.domain, self.sharpened = min(independent, len(nodes)), Domain(on_host(program)), 0
        self.scouts = thinned(nodes, SCOUTS)
        self.centre, self.spread = (
            np.median(self.scouts, axis=0),
            np.ptp(np.quantile(self.scouts, [0.16, 0.84], axis=0), axis=0) / 2,
        )
        self.stretched = [self._image(self.centre, np.full(len(self.centre), factor)) for factor in STRETCHES]

    def of(self, column: int, means: Floats) -> tuple[Floats | None, float]:
        """Better means than these, which are of all the folds and of all but each; and what they may still miss."""
        usual = float(np.median(thinned(self.values[:, column], SCOUTS)))
        sizes = np.abs(self.values[:, column] - usual)
        rare = carriers(sizes) < FEWEST_CARRIERS
        if not rare and not (self.has_formula and self.plain[column]):
            return None, 0.0
        points, weights, values = self._survey
        farther = np.where(np.isnan(values[:, column]), 0.0, np.abs(values[:, column] - usual))
        unmet = farther > 3 * sizes.max()
        beyond = float(weights[unmet & (weights > 0)] @ farther[unmet & (weights > 0)]) / len(self.scouts)
        if not rare and beyond < jackknife_error(means[1:]) / 4:
            return None, beyond
        if not sizes.any() and not farther.any():
            return None, 0.0
        if self.has_formula and self.plain[column] and self.sharpened < MOST_SHARPENED:
            self.sharpened += 1
            terms = self._importance(column, usual, points, weights * farther)
            if carriers(np.abs(terms)) >= FEWEST_CARRIERS:
                return usual + pooled_means(terms[:, None])[:, 0], 0.0
        if not sizes.any():
            return None, max(float(farther.max()) * unseen_chance(self.independent), beyond)
        largest = np.sort(sizes[sizes > 0])[-HILL_SAMPLES:]
        if np.mean(np.log(largest / largest[0])) > 1 / LEAST_TAIL_INDEX and len(largest) == HILL_SAMPLES:
            return None, np.inf
        # The folds show what these few samples do. Three more like the largest may have been missed by chance.
        return None, float(largest[-1]) * unseen_chance(len(sizes)) + beyond

    @cached_property
    def _patches(self) -> list[Image]:
        """Onto the places where an integrand leaves the range that the samples saw, by interval arithmetic."""
        if self.program.outline.integrals.order >= 0:
            return []
        reach = STRETCHES[-1] * self.spread
        lower = np.maximum(np.minimum(self.centre - reach, self.nodes.min(axis=0)), self.domain.lower)
        upper = np.minimum(np.maximum(self.centre + reach, self.nodes.max(axis=0)), self.domain.upper)
        seen = self.values.min(axis=0)[None], self.values.max(axis=0)[None]
        places, widths = find_outliers(self.integrands, lower, upper, *seen, budget=20_000)
        narrow = np.any(widths < self.spread, axis=1)
        wide = widths > 3 * self.spread  # along these the patch is no guide
        centres, scales = np.where(wide, self.centre, places), np.where(wide, 1.0, widths / (2 * self.spread + 1e-300))
        return [self._image(*pair) for pair in zip(centres[narrow], scales[narrow], strict=True)][:MOST_PATCHES]

    @cached_property
    def _survey(self) -> tuple[Floats, Floats, Floats]:
        return self._weighted(self.scouts, [*self.stretched, *self._patches])

    def _image(self, centre: Floats, scale: Floats) -> Image:
        """A periodic coordinate has no tails."""
        fixed = self.domain.periodic | ~(scale > 0) | (self.spread == 0)
        return Image(np.where(fixed, self.centre, centre), np.where(fixed, 1.0, scale))

    def _weighted(self, base: Floats, images: list[Image]) -> tuple[Floats, Floats, Floats]:
        """The points of each image in turn, their weights by Veach's balance heuristic, and the integrands there.

        Without a formula the weights are 0. Outside the domain the integrands are NaN.
        """
        points = np.concatenate([image.centre + image.scale * (base - self.centre) for image in images])
        inside, weights = self.domain.clearance(points) >= 0, np.zeros(len(points))
        if self.has_formula:
            logs = [
                self._log_density(self.centre + (points - image.centre) / image.scale) - np.log(image.scale).sum()
                for image in images
            ]
            weights = np.nan_to_num(np.exp(self._log_density(points) - np.logaddexp.reduce(logs, axis=0)), posinf=0)
        return points, weights, np.where(inside[:, None], self.integrands(points), np.nan)

    def _log_density(self, points: Floats) -> Floats:
        logs = self.program.host.log_density(points)
        return np.asarray(np.where((self.domain.clearance(points) >= 0) & ~np.isnan(logs), logs, -np.inf))

    def _importance(self, column: int, usual: float, points: Floats, parts: Floats) -> Floats:
        """A term for each of many samples, in their order, whose mean is that of the integrand less `usual`.

        Two further images move by the cross-entropy method towards the `parts` that the points have in that mean.
        """
        images = fixed = [*self.stretched, *self._patches]
        for base in [self.scouts] * ADAPTATIONS + [
            thinned(self.nodes, min(MOST_IMAGES, MOST_ENTRIES // len(self.centre)))
        ]:
            if len(hits := np.flatnonzero(np.isfinite(parts) & (parts > 0))):
                # Capped, so that one point cannot decide.
                shares = np.minimum(parts[hits], np.sort(parts[hits])[-min(len(hits), 5 * FEWEST_CARRIERS)])
                shares /= shares.sum()
                centre = shares @ points[hits]
                scale = 1.5 * np.sqrt(shares @ (points[hits] - centre) ** 2) / self.spread
                images = [
                    *fixed,
                    self._image(centre, 1 + 0 * scale),
                    self._image(centre, np.where(scale < 0.7, scale, 1)),
                ]
            points, weights, values = self._weighted(base, images)
            terms = np.where(weights > 0, weights * (values[:, column] - usual), 0.0)
            parts = np.abs(terms)
        return np.asarray(terms.reshape(len(images), -1).sum(axis=0))


def carriers(sizes: Floats) -> float:
    """The number of terms that the sum of their squares is spread over."""
    squares = (sizes / (sizes.max() + 1e-300)) ** 2
    return float(np.nan_to_num(squares.sum() ** 2 / (np.sum(squares**2) + 1e-300)))
