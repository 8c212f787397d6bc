"""Derivatives by parameters, and fits, for a method that can solve quickly and to many digits.

Both solve again at nearby values, so a parameter may set anything: a coefficient, the domain, the place of a jump.

solving        the solves that they share
derivatives    `diff(EXPR, p)`
least_squares  `fit p to "FILE"`
"""

from martdsl.codegen.program import Program
from martdsl.fit.derivatives import solve_with_derivatives
from martdsl.fit.least_squares import fit_readings
from martdsl.fit.solving import Restore, Solve, Solver
from martdsl.results import Listener, Outcome, Settings

USES = ("sensitivity", "fit", "outline-parameter", "moving-jump")


def solve_varied(program: Program, settings: Settings, listener: Listener, solve: Solve, restore: Restore) -> Outcome:
    """`solve` and `restore` are the method's own, for fixed parameters."""
    solver = Solver(program, settings, listener, solve, restore)
    return fit_readings(solver) if program.outline.fit else solve_with_derivatives(solver, {})
