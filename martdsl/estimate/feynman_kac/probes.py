"""Where paths start in order to correct the unknown, and its derivatives, at one point."""

from itertools import combinations_with_replacement
from typing import NamedTuple

import numpy as np

from martdsl.estimate import reports
from martdsl.estimate.approximation import Approximation
from martdsl.estimate.tally import GROUPS
from martdsl.numerics.trees import map_arrays
from martdsl.problem.conditions import SLACK
from martdsl.problem.problem import Problem
from martdsl.problem.sampling.points import unit_vectors
from martdsl.results import Derivatives
from martdsl.symbolic.outline import Floats, Indices

OFFSET = 0.12  # the most by which the outer paths of a triple start apart from it, in units of the coordinates' spread
MOST_BENT_AXES = 5  # for more, the paths are too few to fit a Hessian
MOST_AXES_TRIED = 200  # in more dimensions every derivative is taken to be read
SHORTEST_OFFSET = 0.7  # of the longest: two sizes tell a slope from a bend
ROWS_PER_TERM = 16  # with fewer, the terms of a fit are taken one by one
TIME_OFFSET = 0.05  # of the problem's unit of time, at most
MANY_AXES = 100  # from which the weight that pairs two times varies with the root of the dimension
INSIDE = 1e-8  # spreads from a face, for a start that lies on it


class Axes(NamedTuple):
    """The columns of x along which reports read a first and a second derivative."""

    sloped: Indices
    bent: Indices


def axes_read(answer: Approximation, x: Floats, outputs: Derivatives, rng: np.random.Generator) -> Axes:
    """Found by nudging the derivatives along each axis in turn."""
    problem, outline, size = answer.problem, answer.problem.outline, answer.problem.dimension
    value, gradient, hessian = outputs
    none = np.zeros(0, int)
    if gradient is None:
        return Axes(none, none)
    if size > MOST_AXES_TRIED or (outline.normalization and outline.normalization.order > 0):
        return Axes(np.arange(len(x)), np.arange(size * (hessian is not None)))
    here = [report for report in outline.reports if report.point is not None and np.array_equal(report.point, x)]
    nudge = 0.01 * problem.scales.unit / problem.scales.length
    gradient = gradient + nudge * rng.standard_normal(len(x))  # off any point where a report is stationary
    eigenvalue = np.ones(outline.eigenvalue.modes or ()) if outline.eigenvalue else None
    constants = eigenvalue, np.ones(len(outline.integrals.measures))

    def changed(rows: int, nudged: Derivatives) -> Indices:
        """The first row is the one not nudged."""
        points = np.tile(x, (rows, 1))
        moved = np.zeros(rows, bool)
        nudged = map_arrays(lambda part: np.broadcast_to(part, (rows, *part.shape[1:])), nudged)
        state = points, *answer.unknown(points, nudged), *constants
        for report in here:
            control = reports.control_for(answer, report, points, nudged)
            values = np.reshape(getattr(answer.program.host, report.function)(*state, *control), (rows, -1))
            moved |= ~np.isclose(values, values[0], rtol=1e-11, atol=0).all(axis=1)
        return np.flatnonzero(moved[1:])

    nudges = np.eye(len(x) + 1, len(x), -1)[:, None] * nudge
    sloped = changed(len(nudges), Derivatives(value, gradient + nudges, hessian))
    if hessian is None:
        return Axes(sloped, none)
    rows = nudges[: size + 1, :, :size, None] * rng.uniform(1, 2, size) / problem.length
    return Axes(sloped, changed(len(rows), Derivatives(value, gradient, hessian + rows + rows.mT)))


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
        """The field's outputs at the point, plus each group's estimate of their error."""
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
        gram, few = terms.T @ terms / len(terms), ROWS_PER_TERM * terms.shape[1] <= len(terms)
        if not few:  # the slopes along many axes are fitted one by one
            together = np.arange(len(gram)) >= len(self.axes) - 1
            gram = np.where(np.outer(together, together) | np.eye(len(gram), dtype=bool), gram, 0.0)
        inverse = np.linalg.inv(gram + 1e-10 * np.diag(np.diag(gram)) + 1e-30 * np.eye(len(gram)))
        whole = few * inverse @ (rises @ terms) / len(terms)
        moments = (terms * (rises - terms @ whole)[:, None]).reshape(GROUPS, -1, terms.shape[1]).mean(axis=1)
        return np.asarray(whole + moments @ inverse)


def probe(problem: Problem, x: Floats, wanted: Axes, count: int, rng: np.random.Generator) -> Probe:
    domain, length, size = problem.domain, problem.scales.length, problem.dimension
    starts, shortest = np.repeat(x[None], count, axis=0), float(length[:size].min())
    bent = wanted.bent if len(wanted.bent) <= MOST_BENT_AXES else wanted.bent[:0]
    axes = np.union1d(wanted.sloped, bent)
    if not len(axes):
        return Probe(just_inside(problem, starts, shortest), np.arange(count), length, axes, [])
    space, pairs = axes[axes < size], list(combinations_with_replacement(bent.tolist(), 2))
    steps = np.zeros((count // 3, 3, len(x)))
    steps[:, 1, space] = (
        OFFSET * unit_vectors(len(steps), len(space), rng) * rng.uniform(SHORTEST_OFFSET, 1, (len(steps), 1))
    )
    steps[:, 2] = -steps[:, 1]
    if size in axes:
        in_time = steps[:: 1 + (len(space) > 0)]
        in_time[:] = 0
        in_time[:, 1:, -1] = _time_steps(problem, x)
        pairs.append((size, size))
    free = starts + steps.reshape(count, -1) * length
    held = just_inside(problem, free, shortest)
    pushed = np.pad(np.where(domain.periodic, 0.0, (held - free)[:, :size]), ((0, 0), (0, len(x) - size)))
    offsets, lopsided = (steps + pushed.reshape(steps.shape) / length)[:, 1:], float(np.abs(pushed).max())
    fits_hessian = len(bent) > 0 and lopsided < SLACK * shortest
    partner = np.arange(count) // 3 * 3
    return Probe(held, partner, length, axes, pairs, offsets.reshape(-1, len(x)), lopsided / 3, fits_hessian)


def _time_steps(problem: Problem, x: Floats) -> Floats:
    """To either side, or both to one side near an end of the horizon."""
    time, length, now = problem.outline.time, problem.scales.length[-1], x[-1]
    assert time is not None
    drift = problem.module.drift(x[None], np.full(1, problem.scales.offset), 0 * x[None])[0]
    pace = np.nanmax(np.abs(drift) / problem.scales.length * np.isfinite(drift), initial=1 / length)
    step = min(OFFSET / pace, TIME_OFFSET * problem.scales.time) / max(1, problem.dimension / MANY_AXES) ** 0.5
    sides = (1, 2) if now - step < time.start else (-1, -2) if now + step > time.end else (-1, 1)
    return np.asarray(np.array(sides) * step / length)


def just_inside(problem: Problem, x: Floats, length: float) -> Floats:
    for _ in range(3 if problem.domain.has_faces else 0):
        x = problem.domain.pushed_inside(x, INSIDE * length)
    return x.copy()
