"""What is known of the answer without solving: the data where they are given, and bounds that it must keep."""

import math
from typing import Any

import numpy as np

from martdsl.codegen.program import Program
from martdsl.numerics.intervals import enclose
from martdsl.problem.coefficients import data_time
from martdsl.problem.conditions import dirichlet_lines
from martdsl.problem.problem import Problem
from martdsl.symbolic.outline import Floats

ON_FACE = 1e-12  # spreads
NEWTON_STEPS = 8  # for a Dirichlet condition that is not solved for u


def given_values(problem: Problem, x: Floats, near: Floats) -> Floats:
    """u at the time of the data and on Dirichlet faces, and NaN elsewhere. `near` is close to it."""
    given = np.full(len(x), np.nan)
    if problem.outline.boundaries:
        gaps = problem.domain.faces(x).gaps[:, problem.boundary.soft | problem.boundary.exact]
        rows = np.flatnonzero(np.any(gaps < ON_FACE * problem.length.min(), axis=1))
        rows = rows[problem.lines_at(x[rows]) @ dirichlet_lines(problem.outline) > 0]
        y, u, lines = x[rows], near[rows], problem.lines_at(x[rows])
        for _ in range(NEWTON_STEPS if len(rows) else 0):
            found = problem.condition(y, u, 0 * y, np.ones((len(y), problem.dimension)), lines)
            u = u - found.residual / found.by_value
        given[rows] = u
    if problem.outline.time and (at_data := x[:, -1] == data_time(problem.outline.time)[0]).any():
        given[at_data] = problem.module.time_data(x[at_data])[:, 0]
    return given


def least_level(program: Program, problem: Problem) -> float:
    """No eigenvalue, times its sign, is below the least potential, unless a condition on the slope feeds the state."""
    outline, module = program.outline, program.host
    if not all(line.dirichlet for line in outline.boundaries) or not program.facts.has_formula("potential", "mass"):
        return -math.inf

    def height(x: Any) -> Any:
        return -module.potential(x, np.ones(len(x)), np.zeros(x.shape)) / module.mass(x)

    return float(enclose(height, problem.domain.lower[None], problem.domain.upper[None])[0].min())
