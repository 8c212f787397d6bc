"""Where paths start in order to correct the unknown, and its derivatives, at one point."""

from itertools import combinations_with_replacement
from typing import NamedTuple

import numpy as np

from martdsl.methods.martingale.model import Model
from martdsl.methods.martingale.verdict import GROUPS
from martdsl.problem.sampling.points import unit_vectors
from martdsl.results import Derivatives
from martdsl.symbolic.outline import Floats, Indices

OFFSET = 0.12  # the most by which the outer paths of a triple start apart from it, in units of the coordinates' spread
MOST_BENT_AXES = 5  # for more, the paths are too few to fit a Hessian


class Axes(NamedTuple):
    """The columns of x along which reports read a first and a second derivative."""

    sloped: Indices
    bent: Indices


class Probe(NamedTuple):
    """For derivatives the paths come in threes that share their noise: from the point, and from either side of it."""

    starts: Floats
    partner: Indices
    length: Floats
    axes: Indices  # along which the starts differ
    pairs: list[tuple[int, int]]  # the second derivatives that are fitted
    offsets: Floats | None = None  # of each outer start, in units of `length`
    lopsided: float = 0.0  # how far from the point a boundary has pushed the centre of the differences
    fits_hessian: bool = False

    def corrected(self, outputs: Derivatives, errors: Floats, odds: Floats) -> list[Derivatives]:
        """The network's outputs at the point, plus each group's estimate of their error."""
        if self.offsets is None or outputs.gradient is None:
            return [
                outputs._replace(value=outputs.value + mean)
                for mean in (errors * odds).reshape(GROUPS, -1).mean(axis=1)
            ]
        middle = (errors * odds)[::3]
        triples = ((errors - middle.mean()) * odds).reshape(-1, 3)
        found, fits = [], self._fitted((triples[:, 1:] - triples[:, :1]).ravel())
        for mean, fit in zip(middle.reshape(GROUPS, -1).mean(axis=1), fits, strict=True):
            gradient, hessian = outputs.gradient.copy(), outputs.hessian
            gradient[..., self.axes] += fit[: len(self.axes)] / self.length[self.axes]
            if self.fits_hessian and hessian is not None:
                hessian = hessian.copy()
                for (i, j), bend in zip(self.pairs, fit[len(self.axes) :], strict=True):
                    if j < hessian.shape[-1]:
                        hessian[..., i, j] += bend / (self.length[i] * self.length[j])
                        hessian[..., j, i] += bend / (self.length[i] * self.length[j])
            found.append(Derivatives(outputs.value + mean, gradient, hessian))
        return found

    def _fitted(self, rises: Floats) -> Floats:
        """Each group's coefficients of a Taylor polynomial of the error."""
        assert self.offsets is not None
        products = (self.offsets[:, i] * self.offsets[:, j] for i, j in self.pairs)
        terms = np.column_stack([self.offsets[:, self.axes], *products])
        gram, few = terms.T @ terms / len(terms), 16 * terms.shape[1] <= len(terms)
        if not few:  # the slopes along many axes are fitted one by one
            together = np.arange(len(gram)) >= len(self.axes) - 1
            gram = np.where(np.outer(together, together) | np.eye(len(gram), dtype=bool), gram, 0.0)
        inverse = np.linalg.inv(gram + 1e-10 * np.diag(np.diag(gram)) + 1e-30 * np.eye(len(gram)))
        whole = few * inverse @ (rises @ terms) / len(terms)
        moments = (terms * (rises - terms @ whole)[:, None]).reshape(GROUPS, -1, terms.shape[1]).mean(axis=1)
        return np.asarray(whole + moments @ inverse)


def probe(model: Model, x: Floats, wanted: Axes, count: int, rng: np.random.Generator) -> Probe:
    domain, length, size = model.domain, model.design.length, model.domain.dimension
    starts, shortest = np.repeat(x[None], count, axis=0), float(length[:size].min())
    bent = wanted.bent if len(wanted.bent) <= MOST_BENT_AXES else wanted.bent[:0]
    axes = np.union1d(wanted.sloped, bent)
    if not len(axes):
        return Probe(_inside(model, starts, shortest), np.arange(count), length, axes, [])
    space, pairs = axes[axes < size], list(combinations_with_replacement(bent.tolist(), 2))
    steps = np.zeros((count // 3, 3, len(x)))
    steps[:, 1, space] = OFFSET * unit_vectors(len(steps), len(space), rng) * rng.uniform(0.7, 1, (len(steps), 1))
    steps[:, 2] = -steps[:, 1]
    if size in axes:
        in_time = steps[:: 1 + (len(space) > 0)]
        in_time[:] = 0
        in_time[:, 1:, -1] = _time_steps(model, x)
        pairs.append((size, size))
    free = starts + steps.reshape(count, -1) * length
    held = _inside(model, free, shortest)
    pushed = np.pad(np.where(domain.periodic, 0.0, (held - free)[:, :size]), ((0, 0), (0, len(x) - size)))
    offsets, lopsided = (steps + pushed.reshape(steps.shape) / length)[:, 1:], float(np.abs(pushed).max())
    fits_hessian = len(bent) > 0 and lopsided < 1e-6 * shortest
    partner = np.arange(count) // 3 * 3
    return Probe(held, partner, length, axes, pairs, offsets.reshape(-1, len(x)), lopsided / 3, fits_hessian)


def _time_steps(model: Model, x: Floats) -> Floats:
    """To either side, or both to one side near an end of the horizon."""
    time, length, now = model.program.outline.time, model.design.length[-1], x[-1]
    assert time is not None
    drift = model.host.place.module.drift(x[None], np.full(1, model.design.offset), 0 * x[None])[0]
    pace = np.nanmax(np.abs(drift) / model.design.length * np.isfinite(drift), initial=1 / length)
    step = min(OFFSET / pace, model.design.time_unit / 20) / max(1, model.domain.dimension / 100) ** 0.5
    sides = (1, 2) if now - step < time.start else (-1, -2) if now + step > time.end else (-1, 1)
    return np.asarray(np.array(sides) * step / length)


def _inside(model: Model, x: Floats, length: float) -> Floats:
    for _ in range(3 if model.domain.has_faces else 0):
        x = model.domain.pushed_inside(x, 1e-8 * length)
    return x.copy()
