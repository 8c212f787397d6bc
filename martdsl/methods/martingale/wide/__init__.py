"""The martingale method in many dimensions without symmetry. `docs/many-dimensions.md` explains it.

network.py    a bank, a quadratic form and two tanh layers on every coordinate, with their jets
ansatz.py     the network with the data, the walls or a well built in
plan.py       what is fixed before training, and saved with the weights
framing.py    what every survey finds from a cloud of points
soap.py       the optimiser
training.py   the compiled loop
task.py       what the driver needs of a kind of problem
ending/       the kinds whose paths end: with time, or with Dirichlet faces
stationary/   the kinds whose paths do not: eigenvalues and stationary densities
driver.py     rounds of training and of checking
field.py      the trained function, in NumPy
"""

from collections.abc import Mapping
from contextlib import suppress

import numpy as np

from martdsl.codegen.program import Program
from martdsl.errors import UnsupportedError
from martdsl.methods.martingale.wide.driver import Solve
from martdsl.methods.martingale.wide.ending.survey import survey
from martdsl.methods.martingale.wide.ending.values import ValuesTask
from martdsl.methods.martingale.wide.field import TAG, WideField
from martdsl.methods.martingale.wide.plan import Declined
from martdsl.methods.martingale.wide.stationary.densities import DensityTask, plan_density
from martdsl.methods.martingale.wide.stationary.levels import LevelsTask, plan_levels
from martdsl.methods.martingale.wide.task import Context, WideTask
from martdsl.results import Estimate, Listener, Outcome, Progress, Settings

__all__ = ["TAG", "Declined", "report", "restore", "serves", "solve"]

ADDITIONS = frozenset({"sensitivity"})  # of the language, that this solver supports
MOST_DIMENSIONS = 300


def serves(program: Program) -> bool:
    """As far as the outline tells. A survey may still raise `Declined`."""
    outline, equation = program.outline, program.outline.equation
    if equation is None or equation.quasilinear or outline.density or not hasattr(program.backend, "vjp"):
        return False
    if outline.dimension > MOST_DIMENSIONS or (outline.control and outline.control.in_diffusion):
        return False
    if any(use.name not in ADDITIONS for use in outline.uses) or not all(line.dirichlet for line in outline.boundaries):
        return False
    if outline.has("sensitivity") and not outline.time:
        return False
    if not _is_stationary_state(program):
        return (
            not outline.integrals.under_density
            and not outline.normalization
            and bool(outline.time or outline.boundaries)
        )
    quantities = [*outline.reports, *([outline.normalization] if outline.normalization else [])]
    if outline.eigenvalue and outline.eigenvalue.modes:
        return not equation.has_drift and all(q.order < 0 and not q.uses_integrals for q in quantities)
    simple = outline.integrals.order < 1 and outline.integrals.depth < 2 and all(q.order < 1 for q in quantities)
    return simple and not (outline.eigenvalue and equation.has_drift)


def _is_stationary_state(program: Program) -> bool:
    """An eigenfunction or a stationary density: its scale is free, and its paths never end."""
    outline, equation = program.outline, program.outline.equation
    assert equation is not None
    return bool(outline.eigenvalue or (equation.homogeneous and outline.normalization and not outline.time))


def _task(context: Context, earlier: WideField | None) -> WideTask:
    """An earlier run keeps its plan, on which its weights rest."""
    program, kept = context.program, earlier.ansatz.plan if earlier else None
    if program.outline.eigenvalue:
        plan, well = plan_levels(context)
        return LevelsTask(context, kept or context.sized(plan), well)
    if _is_stationary_state(program):
        return DensityTask(context, kept or context.sized(plan_density(context)))
    found = survey(program, context.tol, context.rng)
    return ValuesTask(context, found._replace(plan=kept or context.sized(found.plan)))


def solve(program: Program, settings: Settings, listener: Listener, resume: Outcome | None = None) -> Outcome:
    listener(Progress("surveying"))
    run, earlier = Solve(program, settings, listener), WideField.restored(program, resume) if resume else None
    with np.errstate(all="ignore"):  # paths that stray overflow harmlessly; the results are checked
        return run.run(_task(run.context, earlier), earlier)


def report(program: Program, settings: Settings, outcome: Outcome) -> Mapping[str, Estimate]:
    """The program's reports from a saved run, on fresh paths and with no training."""
    run, earlier = Solve(program, settings, lambda _: None), WideField.restored(program, outcome)
    for quantity in program.outline.reports:
        if quantity.point is not None:
            earlier.at(quantity.point[None], 0)  # raises where the function is not known
    with np.errstate(all="ignore"), suppress(Declined):
        if serves(program):
            return run.check_only(_task(run.context, earlier), earlier).results
    span = program.outline.reports[-1].span
    raise UnsupportedError("the paths of this run cannot give that report", span, "put it in the file, and solve again")


def restore(program: Program, settings: Settings, outcome: Outcome) -> WideField:
    return WideField.restored(program, outcome)
