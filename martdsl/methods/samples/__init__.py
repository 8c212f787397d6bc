"""Problems that are solved from samples: the weighted Poisson equation, its spectrum, filters, classes, clusters.

Each kind's module is imported late, as they need different libraries.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from martdsl.codegen.program import Program
from martdsl.errors import MartError
from martdsl.results import Field, Listener, Outcome, Settings

if TYPE_CHECKING:
    from martdsl.methods.samples.particles import OnlineFilter

__all__ = ["online_filter", "restore", "solve"]


def solve(program: Program, settings: Settings, listener: Listener, resume: Outcome | None = None) -> Outcome:
    """Classes and clusters take seconds, so a resumed solve of them starts again."""
    match program.outline.kind:
        case "filter":
            from martdsl.methods.samples.tracking import solve_filter

            return solve_filter(program, settings, listener, resume)
        case "classify" | "cluster":
            from martdsl.methods.samples.labelling import solve_labels

            return solve_labels(program.outline, settings, listener)
        case _:
            from martdsl.methods.samples.equation import solve_equation

            return solve_equation(program, settings, listener, resume)


def restore(program: Program, settings: Settings, outcome: Outcome) -> Field:
    match program.outline.kind:
        case "filter":
            raise MartError("a filter's run holds a track, not a function", remedy="read its means and covariances")
        case "classify" | "cluster":
            from martdsl.methods.samples.labelling import restore_labels

            return restore_labels(outcome)
        case _:
            from martdsl.methods.samples.equation import restore_equation

            return restore_equation(program, settings, outcome)


def online_filter(program: Program, settings: Settings) -> OnlineFilter:
    """The filter at its prior."""
    from martdsl.methods.samples.particles import OnlineFilter

    return OnlineFilter(program, settings)
