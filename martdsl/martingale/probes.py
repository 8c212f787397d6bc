"""Where paths start in order to correct the unknown, and its gradient, at one point."""

from typing import NamedTuple

import numpy as np

from martdsl.martingale.model import Model
from martdsl.martingale.verdict import GROUPS
from martdsl.process.sampling import unit_vectors
from martdsl.results import Derivatives
from martdsl.symbolic.outline import Floats, Indices

OFFSET = 0.1  # of the outer paths of a triple, in units of the coordinates' spread


class Probe(NamedTuple):
    """For a gradient the paths come in threes that share their noise: from the point, and from either side of it."""

    starts: Floats
    partner: Indices
    chords: Floats | None  # (triples, D): between the outer starts
    distance: float
    slope_doubt: float  # how far from the point the difference is centred

    def corrected(self, outputs: Derivatives, errors: Floats) -> list[Derivatives]:
        """The network's outputs at the point, plus each group's estimate of their error."""
        if self.chords is None or outputs.gradient is None:
            return [outputs._replace(value=outputs.value + mean) for mean in errors.reshape(GROUPS, -1).mean(axis=1)]
        middle, ahead, behind = errors.reshape(-1, 3).T
        size = self.chords.shape[1]
        moments = (self.chords * (ahead - behind)[:, None]).reshape(GROUPS, -1, size).mean(axis=1)
        gram = self.chords.T @ self.chords / len(self.chords)
        slopes = np.linalg.solve(gram, moments.T).T if 8 * size < len(self.chords) else moments / np.diag(gram)
        slopes = np.pad(slopes, ((0, 0), (0, outputs.gradient.shape[2] - size)))
        means = middle.reshape(GROUPS, -1).mean(axis=1)
        return [
            Derivatives(outputs.value + mean, outputs.gradient + slope, outputs.hessian)
            for mean, slope in zip(means, slopes, strict=True)
        ]


def probe(model: Model, x: Floats, order: int, lanes: int, points: int, rng: np.random.Generator) -> Probe:
    """`points` probes share the lanes, down to a quarter each."""
    domain, length = model.domain, model.design.length[: model.domain.dimension]
    count, shortest = lanes // min(2 ** (points - 1).bit_length(), 4), float(length.min())
    starts = np.repeat(x[None], count, axis=0)
    if order < 1:
        return Probe(_inside(model, starts, shortest), np.arange(count), None, OFFSET * shortest, 0.0)
    offsets = OFFSET * unit_vectors(count // 3, domain.dimension, rng) * length
    outer = np.stack([0 * offsets, offsets, -offsets], axis=1).reshape(count, -1)
    free = starts + np.pad(outer, ((0, 0), (0, len(x) - domain.dimension)))
    held = _inside(model, free, shortest)
    chords = (held[1::3] - held[2::3])[:, : domain.dimension]
    chords = np.where(domain.periodic, 2 * offsets, chords)
    lopsided = np.abs(np.where(domain.periodic, 0.0, (held - free)[:, : domain.dimension])).max()
    return Probe(held, np.arange(count) // 3 * 3, chords, OFFSET * shortest, float(lopsided) / 3)


def _inside(model: Model, x: Floats, length: float) -> Floats:
    for _ in range(3 if model.domain.has_faces else 0):
        x = model.domain.pushed_inside(x, 1e-8 * length)
    return x
