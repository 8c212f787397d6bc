"""The samples that a problem is solved on: drawn or read, cleared of stray rows, centred and shuffled."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from martdsl.codegen.program import Program
from martdsl.errors import MartError, Span
from martdsl.methods.samples.deadline import Deadline
from martdsl.methods.samples.gain.seams import Seams, cut_where_rarest
from martdsl.problem.domain import Domain
from martdsl.problem.place import on_host
from martdsl.problem.sampling.densities import sample_density
from martdsl.symbolic.outline import Floats

FEWEST_SAMPLES = 50
KEPT_SAMPLES = 20_000  # in a saved run


class Cloud(NamedTuple):
    points: Floats  # less the centre
    centre: Floats
    sides: Seams  # the domain's own
    seams: Seams  # less the centre
    columns: Floats | None
    span: Span
    warnings: tuple[str, ...]

    def in_domain(self, points: Floats) -> Floats:
        """Centred points as the user's formulas take them."""
        return self.sides.wrapped(points + self.centre)


def gather(program: Program, count: int, rng: np.random.Generator, deadline: Deadline) -> Cloud:
    """`count` applies to a law or a formula; a table is taken whole."""
    density = program.outline.density
    assert density is not None
    points = sample_density(program, count, rng, deadline.passed) if density.samples is None else density.samples
    domain = Domain(on_host(program))
    sides = Seams(*np.where(domain.periodic, [domain.lower, domain.upper - domain.lower], 0))
    seams = cut_where_rarest(points, sides)
    points = seams.wrapped(points)
    warnings = []
    rows = _shuffled(points)
    distinct = 1 + np.count_nonzero(np.any(points[rows[1:KEPT_SAMPLES]] != points[rows[:KEPT_SAMPLES][:-1]], axis=1))
    if (len(points) < KEPT_SAMPLES and distinct < FEWEST_SAMPLES) or distinct == 1:
        message = f"{distinct} distinct samples are too few to solve on, or to give an error"
        raise MartError(message, density.span, f"give at least {FEWEST_SAMPLES}")
    if density.samples is not None and (stray := _stray(points)).any():
        listed = ", ".join(str(row + 1) for row in np.flatnonzero(stray)[:5]) + ", ..." * int(stray.sum() > 5)
        warnings.append(f"outliers far from all other samples were left out ({stray.sum()}; data rows {listed})")
        rows = rows[~stray[rows]]
    points = points[rows]
    constant = np.ptp(points, axis=0) == 0
    centre = np.where(constant, points[0], points.mean(axis=0))
    if constant.any():
        names = np.array(density.column_names or range(1, len(centre) + 1), str)[constant]
        warnings.append(f"the solution is taken not to change along the constant columns: {', '.join(names)}")
    points -= centre
    columns = None if density.columns is None else density.columns[rows]
    return Cloud(points, centre, sides, seams._replace(cuts=seams.cuts - centre), columns, density.span, (*warnings,))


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
