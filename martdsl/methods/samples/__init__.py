"""Problems that are solved from a cloud of points.

    gain/           the weighted Poisson equation and its spectrum
    filtering/      the posterior of a hidden state, from its readings
    labels/         classes and clusters
    estimators.py   the last two as scikit-learn estimators
    folds.py        errors from ten independent parts
neighbours.py   the graph of nearest neighbours that `gain` and `labels` share

Each is loaded only when it is asked for, as they need different libraries.
"""

from __future__ import annotations

__lazy_modules__ = [
    "martdsl.methods.samples.filtering.fitting",
    "martdsl.methods.samples.filtering.online",
    "martdsl.methods.samples.filtering.tracking",
    "martdsl.methods.samples.gain.equation",
    "martdsl.methods.samples.labels.labelling",
]

from collections.abc import Mapping

import numpy as np

from martdsl.codegen.program import Program
from martdsl.errors import MartError
from martdsl.methods.samples.filtering.fitting import solve_fit
from martdsl.methods.samples.filtering.online import OnlineFilter
from martdsl.methods.samples.filtering.tracking import assess_filter, solve_filter, worth_compiling
from martdsl.methods.samples.gain.equation import (
    assess_equation,
    report_on_equation,
    restore_equation,
    solve_equation,
    worth_a_framework,
)
from martdsl.methods.samples.labels.labelling import assess_labels, restore_labels, solve_labels
from martdsl.results import Estimate, Field, Listener, Outcome, Settings
from martdsl.symbolic.outline import Outline

__all__ = ["OnlineFilter", "assess", "needs_framework", "online_filter", "report", "restore", "solve"]

# A fit checks the file again at each value, so its parameters may stand anywhere.
SUPPORTED = {
    "filter": (
        "sensors",
        "modulo",
        "counts",
        "inputs",
        "loglikelihood",
        "smooth",
        "fit",
        "outline-parameter",
        "moving-jump",
    ),
}


def assess(program: Program) -> None:
    """Raises what `solve` would refuse."""
    outline = program.outline
    outline.refuse_unsupported(
        "for filters" if outline.kind == "filter" else "for samples", SUPPORTED.get(outline.kind, ())
    )
    if outline.kind in ("classify", "cluster"):
        assess_labels(outline)
    elif outline.kind == "filter":
        assess_filter(outline)
    else:
        assess_equation(outline)


def needs_framework(outline: Outline, settings: Settings, device: str | None) -> bool:
    """Whether the work repays the import of JAX or Torch. `device` is the one asked for, if any."""
    if outline.kind == "filter":
        return worth_compiling(outline, settings, device)
    return outline.kind not in ("classify", "cluster") and worth_a_framework(outline, settings, device)


def solve(program: Program, settings: Settings, listener: Listener, resume: Outcome | None = None) -> Outcome:
    """Classes and clusters take seconds, so a resumed solve of them starts again."""
    assess(program)
    match program.outline.kind:
        case "filter" if program.outline.fit:
            return solve_fit(program, settings, listener)
        case "filter":
            return solve_filter(program, settings, listener, resume)
        case "classify" | "cluster":
            return solve_labels(program.outline, settings, listener)
        case _:
            return solve_equation(program, settings, listener, resume)


def restore(program: Program, settings: Settings, outcome: Outcome) -> Field:
    match program.outline.kind:
        case "filter":
            raise MartError("a filter's run holds a track, not a function", remedy="read its means and covariances")
        case "classify" | "cluster":
            return restore_labels(outcome)
        case _:
            return restore_equation(program, settings, outcome)


def report(program: Program, settings: Settings, outcome: Outcome) -> Mapping[str, Estimate]:
    """The program's reports, from a run of the same problem. A filter keeps no particles, so it runs again."""
    outline = program.outline
    if outline.kind != "filter":
        return report_on_equation(program, settings, outcome)
    again = solve(program, settings, lambda progress: None)
    truths = [found.arrays["track_truth"] for found in (outcome, again) if "track_truth" in found.arrays]
    if (
        truths
        and outcome.arrays["track_t"][-1] == again.arrays["track_t"][-1]
        and not np.allclose(truths[0][[0, -1]], truths[1][[0, -1]], rtol=1e-9, atol=0)
    ):
        raise MartError("this release simulates another track than the run's", remedy="add the report, and solve again")
    return {q.name: again.results[q.name] for q in outline.reports if q.name in again.results}


def online_filter(program: Program, settings: Settings) -> OnlineFilter:
    """The filter at its prior."""
    assess(program)
    return OnlineFilter(program, settings)
