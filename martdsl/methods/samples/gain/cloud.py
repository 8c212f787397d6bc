"""The samples that a problem is solved on: drawn or read, centred, and in an order that makes each tenth a fold."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from martdsl.codegen.program import Program
from martdsl.errors import MartError, Span
from martdsl.methods.samples.deadline import Deadline
from martdsl.methods.samples.folds import FOLDS, thinned
from martdsl.methods.samples.gain import doubts
from martdsl.methods.samples.gain.seams import Seams, cut_where_rarest
from martdsl.problem.domain import Domain
from martdsl.problem.place import on_host
from martdsl.problem.sampling.densities import sample_in_stretches
from martdsl.symbolic.outline import Density, Floats

FEWEST_SAMPLES = 50
KEPT_SAMPLES = 20_000  # in a saved run
CLEAR_MEMORY = 6.0  # standard errors by which batch means must scatter more than independent rows would
FEWEST_MEMORIES = 4  # in a fold, or else it recalls its neighbours and the error is too small


class Cloud(NamedTuple):
    points: Floats  # less the centre
    centre: Floats
    sides: Seams  # the domain's own
    seams: Seams  # less the centre
    columns: Floats | None
    span: Span
    warnings: tuple[str, ...]
    rows: Floats  # all the samples, as the user's formulas take them: `points` lacks those far from all the others
    row_columns: Floats | None
    independent: float  # the number of independent samples that they are worth
    unsound: tuple[str, ...]  # reasons why not even an average over them can be given an error
    distant: tuple[str, ...]  # and why the solution cannot

    def in_domain(self, points: Floats) -> Floats:
        """Centred points as the user's formulas take them."""
        return self.sides.wrapped(points + self.centre)


def gather(program: Program, count: int, rng: np.random.Generator, deadline: Deadline) -> Cloud:
    """`count` applies to a law or a formula; a table is taken whole."""
    density = program.outline.density
    assert density is not None
    if density.samples is None:
        points, stranded = sample_in_stretches(program, count, FOLDS, rng, deadline.passed)
    else:
        points, stranded = density.samples, False
    domain = Domain(on_host(program))
    sides = Seams(*np.where(domain.periodic, [domain.lower, domain.upper - domain.lower], 0))
    seams = cut_where_rarest(points, sides)
    points = seams.wrapped(points)
    rows = _shuffled(points)
    distinct = 1 + np.count_nonzero(np.any(points[rows[1:KEPT_SAMPLES]] != points[rows[:KEPT_SAMPLES][:-1]], axis=1))
    if (len(points) < KEPT_SAMPLES and distinct < FEWEST_SAMPLES) or distinct == 1:
        message = f"{distinct} distinct samples are too few to solve on, or to give an error"
        raise MartError(message, density.span, f"give at least {FEWEST_SAMPLES}")
    warnings, unsound, distant = list[str](), [doubts.STRANDED] * stranded, list[str]()
    memory = 1.0 if density.law else _memory(points, density)
    if density.samples is None or memory > 1:
        rows = rows[np.argsort(rows * FOLDS // len(rows), kind="stable")]
    if density.samples is not None and memory > 1:
        short = len(points) < FOLDS * FEWEST_MEMORIES * memory
        (unsound if short else warnings).append(doubts.serial_rows(len(points), memory, short))
    whole, own_columns = sides.wrapped(points[rows]), None if density.columns is None else density.columns[rows]
    if density.samples is not None and (stray := _stray(points)).any():
        distant.append(doubts.distant_rows(np.flatnonzero(stray)))
        rows = rows[~stray[rows]]
    points = points[rows]
    constant = np.ptp(points, axis=0) == 0
    centre = np.where(constant, points[0], points.mean(axis=0))
    if constant.any():
        names = np.array(density.column_names or range(1, len(centre) + 1), str)[constant]
        warnings.append(f"the solution is taken not to change along the constant columns: {', '.join(names)}")
    return Cloud(
        points - centre,
        centre,
        sides,
        seams._replace(cuts=seams.cuts - centre),
        None if density.columns is None else density.columns[rows],
        density.span,
        tuple(warnings),
        whole,
        own_columns,
        len(whole) / memory,
        tuple(unsound),
        tuple(distant),
    )


def _memory(points: Floats, density: Density) -> float:
    """The rows that are worth one independent sample, by batch means in their order; 1 if chance explains those.

    A table that is sorted by a column has no order of its own left.
    """
    if density.independent:
        return 1.0
    table = points if density.columns is None else np.hstack([points, density.columns])
    longest = 1.0
    for column in table.T[:: 1 + table.shape[1] // 64]:
        steps = np.diff(column)
        if steps.any() and (np.all(steps >= 0) or np.all(steps <= 0)):
            return 1.0
        low, middle, high = np.quantile(thinned(column, 5000), [0.02, 0.5, 0.98])
        clipped = np.clip(column, low, high) - middle
        for trait in (clipped, np.abs(clipped)) if np.ptp(np.abs(clipped)) > 0 else (clipped,):
            for batches in (count for count in (2 * FOLDS, 20 * FOLDS, 200 * FOLDS) if 2 * count <= len(trait)):
                means = trait[: len(trait) // batches * batches].reshape(batches, -1).mean(axis=1)
                ratio = len(trait) // batches * means.var(ddof=1) / (trait.var() + 1e-300)
                if ratio > 1 + CLEAR_MEMORY * (2 / batches) ** 0.5:
                    longest = max(longest, float(ratio))
    return longest


def _shuffled(points: Floats) -> NDArray[np.intp]:
    """An order by a hash of the row. Duplicates then share a fold, and cannot vouch for each other."""
    keys = np.zeros(len(points), np.uint64)
    for column in points.T:
        keys = (keys ^ (column + 0.0).view(np.uint64)) * np.uint64(0x9E3779B97F4A7C15)
        keys ^= keys >> np.uint64(29)
    return np.argsort(keys * np.uint64(0xBF58476D1CE4E5B9))


def _stray(points: Floats) -> NDArray[np.bool_]:
    """At most one row in a hundred, beyond a wide empty shell around all the others."""
    low, middle, high = np.quantile(points[:: 1 + len(points) // 50_000], [0.03, 0.5, 0.97], axis=0)
    distances = np.max(np.abs(points - middle) / np.where(high > low, high - low, np.inf), axis=1)
    farthest = np.sort(distances)[-2 - len(points) // 100 :]
    shells = np.flatnonzero((farthest[1:] > 3 * farthest[:-1]) & (farthest[1:] > 3))
    return np.asarray(distances > (farthest[shells[0]] if len(shells) else np.inf))
