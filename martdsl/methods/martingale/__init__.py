"""The martingale methods: a network is trained until its values along paths are a martingale.

    driver.py   a small network and Levenberg-Marquardt steps, for few dimensions or a symmetry: `docs/methods.md`
    wide/       a wide network on every coordinate, for many dimensions: `docs/many-dimensions.md`
    choice.py   which of the two a problem goes to

What the wide network declines goes to the small one.
"""

__lazy_modules__ = ["martdsl.methods.martingale.wide", "martdsl.methods.martingale.choice"]

import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace

import martdsl.methods.martingale.choice as choice
import martdsl.methods.martingale.wide as wide
from martdsl.codegen.program import Program
from martdsl.methods.martingale import driver
from martdsl.methods.martingale.limits import ADDITIONS
from martdsl.results import Estimate, Field, Listener, Outcome, Settings

__all__ = ["assess", "report", "restore", "solve"]

FEW_DIMENSIONS = 3
WIDE = "wide"  # the key in the notes of a run that the wide network made


def assess(program: Program) -> None:
    """Raises what `solve` would refuse."""
    if not _goes_wide(program, Settings("martingale")):
        driver.assess(program)


def solve(program: Program, settings: Settings, listener: Listener, resume: Outcome | None = None) -> Outcome:
    began = time.monotonic()
    if resume and WIDE in resume.notes:
        return wide.solve(program, settings, listener, resume)
    if not resume and _goes_wide(program, settings):
        with suppress(wide.Declined):
            return wide.solve(program, settings, listener)
        settings = replace(settings, max_time=max(settings.max_time - (time.monotonic() - began), 1.0))
    return driver.solve(program, settings, listener, resume)


def _goes_wide(program: Program, settings: Settings) -> bool:
    outline = program.outline
    if settings.method != "martingale":
        return False
    if any(use.name not in ADDITIONS for use in outline.uses):  # which the small network would refuse
        return wide.serves(program)
    return outline.dimension > FEW_DIMENSIONS and wide.serves(program) and not choice.has_shortcut(program, settings)


def restore(program: Program, settings: Settings, outcome: Outcome) -> Field:
    return (wide.restore if WIDE in outcome.notes else driver.restore)(program, settings, outcome)


def report(program: Program, settings: Settings, outcome: Outcome) -> Mapping[str, Estimate]:
    return (wide.report if WIDE in outcome.notes else driver.report)(program, settings, outcome)
