"""The martingale methods: a network is trained until its values along paths are a martingale.

    driver.py   a small network and Levenberg-Marquardt steps, for few dimensions or a symmetry: `docs/methods.md`
    wide/       a wide network on every coordinate, for many dimensions: `docs/many-dimensions.md`
    choice.py   which of the two a problem goes to

What the wide network declines goes to the small one.
"""

__lazy_modules__ = ["martdsl.methods.martingale.wide", "martdsl.methods.martingale.choice"]

import time
from contextlib import suppress
from dataclasses import replace

import martdsl.methods.martingale.choice as choice
import martdsl.methods.martingale.wide as wide
from martdsl.codegen.program import Program
from martdsl.methods.martingale import driver
from martdsl.results import Field, Listener, Outcome, Settings

__all__ = ["assess", "restore", "solve"]

WIDE = "wide"  # the key in the notes of a run that the wide network made


def assess(program: Program) -> None:
    """Raises what `solve` would refuse."""
    driver.assess(program)


def solve(program: Program, settings: Settings, listener: Listener, resume: Outcome | None = None) -> Outcome:
    began = time.monotonic()
    assess(program)
    if resume and WIDE in resume.notes:
        return wide.solve(program, settings, listener, resume)
    if (
        not resume
        and program.outline.dimension > 3
        and wide.serves(program)
        and not choice.suits_small_network(program, settings)
    ):
        with suppress(wide.Declined):
            return wide.solve(program, settings, listener)
        settings = replace(settings, max_time=max(settings.max_time - (time.monotonic() - began), 1.0))
    return driver.solve(program, settings, listener, resume)


def restore(program: Program, settings: Settings, outcome: Outcome) -> Field:
    return (wide.restore if WIDE in outcome.notes else driver.restore)(program, settings, outcome)
