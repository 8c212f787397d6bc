"""The gain's error along a line, at resolutions far finer than any kernel.

Whatever the dimension, the flux `ρ ∇φ` through a plane equals the sum of `h - ĥ` beyond it. So the samples in a thin
slab give the mean error of the gain across it. That is noisy, and only what two halves of the samples share is counted.
"""

from typing import NamedTuple

import numpy as np

from martdsl.symbolic.outline import Floats

SLAB_SAMPLES = (2048, 512, 128, 32)
FEWEST_SLABS = 32  # the kernels follow anything coarser
CLEAR = 4.0  # standard errors of a sum over the slabs; some dozens are tested
CLEAR_ALONE = 3.3  # and of one slab in each half; thousands are
UNSEEN_PART = 1.5  # a slab's mean shows only a part of an error that changes within it or along it


class Slabs(NamedTuple):
    """Of equal counts, along one line."""

    line: Floats
    edges: Floats
    errors: Floats  # of the gain in each, over its root mean square; 0 where chance explains them
    overall: float  # the same, in the mean square over all of them

    def at(self, point: Floats) -> float:
        """In the point's slab or the next."""
        slab = int(np.searchsorted(self.edges, point @ self.line))
        return float(self.errors[max(slab - 2, 0) : slab + 1].max(initial=0.0))


def slab_errors(points: Floats, source: Floats, gains: Floats, line: Floats) -> list[Slabs]:
    """At each resolution that the samples allow."""
    line = line / np.linalg.norm(line)
    places, across = points @ line, gains @ line
    size, distinct = np.sqrt(np.mean(np.sum(gains**2, axis=1))), np.unique(places)
    ranked, found = np.sort(places), []
    # Rounded values are not ripples, so a slab holds several of them, and its sides lie between them.
    for count in (
        count for each in SLAB_SAMPLES if FEWEST_SLABS <= (count := len(points) // each) <= len(distinct) / 8
    ):
        sides = np.unique(np.searchsorted(distinct, ranked[np.arange(1, count) * len(ranked) // count]).clip(1))
        edges = np.concatenate([distinct[:1], (distinct[sides - 1] + distinct[sides]) / 2, distinct[-1:]])
        halves = zip(*(np.array_split(part, 2) for part in (places, source, across)), strict=True)
        (first, early), (second, late) = (_residuals(edges, *half) for half in halves)
        counts = np.maximum(np.histogram(places, edges)[0], 1)
        scale = 4 / (counts * len(points) * size**2 + 1e-300)
        products = scale * first * second
        misses, noise = np.abs(first + second), np.sqrt(early + late)
        clear = (first * second > 0) & (np.minimum(np.abs(first), np.abs(second)) > CLEAR_ALONE * noise / 2**0.5)
        errors = np.where(clear, misses + 2 * noise, 0.0) / (counts * size + 1e-300)
        widespread = products.sum() > CLEAR * np.linalg.norm(scale * np.sqrt(early * late))
        overall = np.sqrt(products.sum() if widespread else products[clear].sum())
        found.append(Slabs(line, edges, errors, UNSEEN_PART * float(overall)))
    return found


def _residuals(edges: Floats, places: Floats, source: Floats, across: Floats) -> tuple[Floats, Floats]:
    """The weak form's, for the function that rises across each slab alone; and their variances."""
    count, widths, source = len(edges) - 1, np.diff(edges), source - source.mean()
    slabs = np.clip(np.searchsorted(edges, places) - 1, 0, count - 1)
    inside = across - source * (places - edges[slabs])
    sums, squares, sources, source_squares = (
        np.bincount(slabs, w, count) for w in (inside, inside**2, source, source**2)
    )
    beyond, beyond_squares = (part.sum() - np.cumsum(part) for part in (sources, source_squares))
    return sums - widths * beyond, squares + widths**2 * np.minimum(
        beyond_squares, source_squares.sum() - beyond_squares
    )
