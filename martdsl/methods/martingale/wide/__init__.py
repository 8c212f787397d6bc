"""The martingale method in many dimensions without symmetry."""

import numpy as np

from martdsl.codegen.program import Program
from martdsl.methods.martingale.wide.driver import Solve
from martdsl.methods.martingale.wide.ending.survey import survey
from martdsl.methods.martingale.wide.ending.values import ValuesTask
from martdsl.methods.martingale.wide.field import TAG, WideField
from martdsl.methods.martingale.wide.plan import Declined
from martdsl.methods.martingale.wide.stationary.densities import DensityTask, plan_density
from martdsl.methods.martingale.wide.stationary.levels import LevelsTask, plan_levels
from martdsl.results import Listener, Outcome, Progress, Settings

__all__ = ["TAG", "Declined", "restore", "serves", "solve"]

MOST_DIMENSIONS = 300


def serves(program: Program) -> bool:
    """As far as the outline tells. A survey may still raise `Declined`."""
    outline, equation = program.outline, program.outline.equation
    if equation is None or equation.quasilinear or outline.density or not hasattr(program.backend, "vjp"):
        return False
    if outline.dimension > MOST_DIMENSIONS or (outline.control and outline.control.in_diffusion):
        return False
    if not all(line.dirichlet for line in outline.boundaries):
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


def solve(program: Program, settings: Settings, listener: Listener, resume: Outcome | None = None) -> Outcome:
    listener(Progress("surveying"))
    run, earlier = Solve(program, settings, listener), resume and WideField.restored(program, resume)
    with np.errstate(all="ignore"):
        if program.outline.eigenvalue:
            plan, well = plan_levels(run.context)
            return run.run(LevelsTask(run.context, earlier.ansatz.plan if earlier else plan, well), earlier)
        if _is_stationary_state(program):
            return run.run(
                DensityTask(run.context, earlier.ansatz.plan if earlier else plan_density(run.context)), earlier
            )
        found = survey(program, run.context.tol, run.context.rng)
        return run.run(ValuesTask(run.context, found._replace(plan=earlier.ansatz.plan) if earlier else found), earlier)


def restore(program: Program, settings: Settings, outcome: Outcome) -> WideField:
    return WideField.restored(program, outcome)
