"""Finite elements of high order, in one to three dimensions. `docs/elements.md` explains them.

mesh/        grids and curved simplices that follow the file's level sets
operators    the generated functions, for K components
controls     the search for the best control
region       the domain
plan/        the first mesh, from the file alone
space        piecewise polynomials, and integrals against them
matrices     bilinear forms and their factors, with `dissection` for three dimensions
walls        which condition holds on each boundary face
conditions   how each is imposed, with `constraints` for a controlled state
stabilisation  a viscosity where the drift dominates
jumps/       the term of each `jump`, which joins cells that do not touch
galerkin     the discrete equations
solvers/     steady states, spectra and steps in time
function     a solution on a mesh
field        the same as the rest of the program sees it, and as a run stores it
reports      results, and the functionals behind them
marking      where to refine
rounds       the answers on one mesh, and their errors
driver       the loop
"""

import numpy as np

from martdsl import fit
from martdsl.codegen.program import Program
from martdsl.methods.elements.driver import Refinement
from martdsl.methods.elements.field import MeshField
from martdsl.methods.elements.operators import operator_of
from martdsl.results import Listener, Outcome, Progress, Settings

SUPPORTED = (
    "nonlinear-eigenvalue",
    "control-constraint",
    "interface",
    "infinity",
    "guess",
    "first-order",
    "surface",
    "system",
    "obstacle",
    "dates",
    "regime",
    *fit.USES,
    "jump",
)


def assess(program: Program) -> None:
    program.outline.refuse_unsupported("elements", SUPPORTED)
    with np.errstate(all="ignore"):
        Refinement(program, Settings("elements"), lambda progress: None).check_walls()


def solve(program: Program, settings: Settings, listener: Listener, resume: Outcome | None = None) -> Outcome:
    """It takes seconds, so a resumed solve starts again."""
    program.outline.refuse_unsupported("elements", SUPPORTED)
    listener(Progress("meshing"))
    # Scans of scale and the far side of a `where` overflow harmlessly; results are checked.
    with np.errstate(all="ignore"):
        if program.outline.parameters:
            return fit.solve_varied(program, settings, listener, _solve_once, restore)
        return _solve_once(program, settings, listener)


def _solve_once(program: Program, settings: Settings, listener: Listener) -> Outcome:
    return Refinement(program, settings, listener).run()


def restore(program: Program, settings: Settings, outcome: Outcome) -> MeshField:
    return MeshField.restored(operator_of(program), outcome.arrays, outcome.notes)
