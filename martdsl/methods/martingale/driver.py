"""From a program to an outcome: find the region, design the network, train it."""

import time
from dataclasses import replace

import numpy as np

from martdsl.codegen.program import Program
from martdsl.errors import MartError
from martdsl.methods.martingale.batches import with_corners
from martdsl.methods.martingale.design import Form
from martdsl.methods.martingale.evolution import EvolutionTask
from martdsl.methods.martingale.field import Solved
from martdsl.methods.martingale.limits import needs_hessian, require_supported
from martdsl.methods.martingale.linear_modes import AT_THE_LIMIT, best_untrained, too_many_to_train
from martdsl.methods.martingale.model import Model
from martdsl.methods.martingale.modes import ModesTask
from martdsl.methods.martingale.region import confines_tightly, find_region, with_roomy_boxes
from martdsl.methods.martingale.scalar import ScalarTask
from martdsl.methods.martingale.sizing import SIZES
from martdsl.methods.martingale.survey import survey
from martdsl.methods.martingale.training import Task, Training, outcome_of
from martdsl.results import Listener, Outcome, Progress, Settings


def assess(program: Program) -> None:
    """Raises what `solve` would refuse."""
    require_supported(program.outline)


def solve(program: Program, settings: Settings, listener: Listener, resume: Outcome | None = None) -> Outcome:
    deadline, rng = time.monotonic() + settings.max_time, np.random.default_rng(settings.seed)
    listener(Progress("surveying"))
    # Scans of scale, the far side of a `where` and lanes that have ended all overflow harmlessly; results are checked.
    with np.errstate(all="ignore"):
        require_supported(program.outline)
        form, precision = _form(program), _precision(program, settings)
        if resume.notes["design"]["roomy"] if resume else form != "direct" and confines_tightly(program, rng):
            program = with_roomy_boxes(program)
        region = find_region(program, form != "direct", rng)
        earlier = Solved.restored(program, resume, precision) if resume else None
        if earlier and not len(earlier.model.design.product_orders):
            model = earlier.model
        else:  # with products there was no training to go on from
            earlier = None
            design = replace(survey(program, region, form, rng), free_constant=_has_free_constant(program))
            size = SIZES[0]._replace(width=int(settings.options.get("width", SIZES[0].width)))
            model = Model(program, design, size, precision)
        region = with_corners(model, region, rng)
        best, published = None, settings.method == "deepmartnet"
        if form == "modes" and not earlier and not published:
            best = best_untrained(model, region, settings, listener, rng, deadline)
        if best and (best[1].excess <= 1 or too_many_to_train(model) or time.monotonic() > deadline):
            return outcome_of(*best, *AT_THE_LIMIT)
        kind = ModesTask if model.design.form == "modes" else EvolutionTask if program.outline.time else ScalarTask
        task: Task = kind(model, region, rng)
        theta = earlier.theta if earlier else task.begin()
        if published:
            from martdsl.methods.martingale.deepmartnet import train_as_published

            return train_as_published(task, region, theta, settings, listener, rng, deadline)
        return Training(task, theta, settings, listener, rng, deadline, best=best).run()


def restore(program: Program, settings: Settings, outcome: Outcome) -> Solved:
    return Solved.restored(with_roomy_boxes(program) if outcome.notes["design"]["roomy"] else program, outcome)


def _form(program: Program) -> Form:
    outline, equation = program.outline, program.outline.equation
    assert equation is not None
    if outline.time:
        return "direct"
    if outline.eigenvalue:
        return "modes" if (outline.eigenvalue.modes or 1) > 1 else "log"
    return "log" if equation.homogeneous and outline.normalization and not equation.shift_invariant else "direct"


def _has_free_constant(program: Program) -> bool:
    outline = program.outline
    assert outline.equation is not None
    return outline.kind == "poisson" or (
        outline.equation.shift_invariant and not outline.eigenvalue and not outline.time
    )


def _precision(program: Program, settings: Settings) -> str:
    """Of the hidden layers. The problem's own functions and the normal equations are always in float64."""
    precision = str(settings.options.get("precision") or ("float32" if program.backend.device == "cuda" else "float64"))
    if precision not in ("float32", "float64"):
        raise MartError(f"there is no precision {precision!r}", remedy="choose float32 or float64")
    return "float64" if needs_hessian(program.outline) else precision  # it is taken by differences
