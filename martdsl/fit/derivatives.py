"""Total derivatives by parameters: differences of fourth order, whose step and solves tighten until the bar holds."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from martdsl.errors import MartError, UnsupportedError
from martdsl.estimate import Zero, from_terms, judge
from martdsl.estimate.verdict import Verdict
from martdsl.fit.solving import Solver, Values, value_and_error
from martdsl.gathering import gather
from martdsl.results import Outcome
from martdsl.symbolic.outline import Floats, Outline, Quantity

STENCILS = ((-1, 1, -2, 2), (0, 1, 2, 3), (0, -1, -2, -3))  # in steps; one-sided where the file allows no other
LONGEST_STEP = 0.02  # relative to the parameter
ATTEMPTS = 4
SHARE = 0.3  # of the tolerance, for the step's error and for that of the solves
NEIGHBOURHOOD = 0.1  # of the parameter: a slope that changes its sign within this may be zero


class Slope(NamedTuple):
    value: Floats
    step_error: Floats
    solve_error: Floats
    bending: Floats  # how much the slope changes over the neighbourhood


def solve_with_derivatives(solver: Solver, values: Values) -> Outcome:
    """The outcome at these values of the parameters, with each derivative among its results."""
    reports = solver.program.outline.reports
    by = list(dict.fromkeys(report.by for report in reports if report.by))
    program, outcome = solver.solve(
        values, solver.tol, lambda own: [r for r in own.reports if not r.by], 1 / (1 + len(by))
    )
    if outcome.status == "failed":
        return outcome
    for name in by:
        verdict = _derivatives(solver, values, name, [report for report in reports if report.by == name])
        outcome = with_verdict(outcome, verdict, solver)
    order = {report.name: place for place, report in enumerate(reports)}
    outcome = replace(outcome, results=dict(sorted(outcome.results.items(), key=lambda item: order.get(item[0], -1))))
    # A result that is put together from others may hold a fitted parameter too, and must have it at these values.
    return gather(solver.program.outline, program.host, outcome, solver.tol) if values else outcome


def with_verdict(outcome: Outcome, verdict: Verdict, solver: Solver) -> Outcome:
    return replace(
        outcome,
        status="unconverged" if outcome.status == "converged" and not verdict.converged else outcome.status,
        results={**outcome.results, **verdict.results},
        warnings=(*outcome.warnings, *verdict.warnings(solver.limit)),
    )


def _derivatives(solver: Solver, values: Values, name: str, reports: Sequence[Quantity]) -> Verdict:
    within = {report.name: report.tol for report in reports}
    aim = min(tol or solver.tol for tol in within.values())
    step = min(np.sqrt(SHARE * aim), LONGEST_STEP)
    tol, best = SHARE * aim * step / 3, None
    for _ in range(ATTEMPTS):
        slopes = _slopes(solver, values, name, step, tol)
        results = {
            key: from_terms(slope.value, {"differences": slope.step_error, "mesh": slope.solve_error})
            for key, slope in slopes.items()
        }
        zeros = {key: Zero("sign change", float(np.max(slope.bending))) for key, slope in slopes.items()}
        verdict = judge(results, solver.tol, within=within, zeros=zeros)
        best = verdict if best is None or verdict.excess < best.excess else best
        if verdict.converged or not solver.time_left or not np.isfinite(verdict.excess):
            break
        of_step, of_solves = (
            max(float(np.max(slope[part])) / (SHARE * verdict.allowed[key]) for key, slope in slopes.items())
            for part in (1, 2)
        )
        shrink = np.sqrt(max(of_step, 1.0)) if of_step > of_solves else 1.0  # else the step's error may be their noise
        step /= shrink
        tol /= 2 * shrink * max(of_solves, 1.0)
    assert best is not None
    return best


def _slopes(solver: Solver, values: Values, name: str, step: float, tol: float) -> dict[str, Slope]:
    """By each entry of the parameter, whose axes come last."""
    centre = np.asarray(values.get(name, solver.program.outline.parameters[name]), float)
    sizes = np.where(centre == 0, np.abs(centre).max() or 1.0, np.abs(centre))
    units = np.eye(centre.size).reshape(-1, *centre.shape)
    entries = [_along(solver, {**values, name: centre}, name, unit * sizes, step, tol) for unit in units]
    return {
        key: Slope(*(np.stack(parts, axis=-1).reshape(parts[0].shape + centre.shape) / sizes for parts in zip(*found)))  # noqa: B905
        for key, found in {key: [entry[key] for entry in entries] for key in entries[0]}.items()
    }


def _along(
    solver: Solver, values: Values, name: str, direction: Floats, step: float, tol: float
) -> Mapping[str, Slope]:
    def inner(outline: Outline) -> list[Quantity]:
        return [replace(report, by="", tol=None) for report in outline.reports if report.by == name]

    reports = inner(solver.program.outline)
    for stencil in STENCILS:
        places = step * np.array(stencil)
        with suppress(MartError):
            moved = [{**values, name: values[name] + place * direction} for place in places]
            outcomes = [solver.solve(own, tol, inner, 1 / 2)[1] if solver.time_left else None for own in moved]
            return {report.name: _difference(places, report, outcomes) for report in reports}
    raise UnsupportedError(f"the problem cannot be solved at values of `{name}` near this one", reports[0].span)


def _difference(places: Floats, report: Quantity, outcomes: Sequence[Outcome | None]) -> Slope:
    """The slope of the cubic through the results. That of second order, without the furthest, shows its error."""
    found = np.full((len(places), 2, *report.shape), np.nan)
    for row, outcome in zip(found, outcomes, strict=True):
        if outcome and report.name in outcome.results:
            row[:] = value_and_error(outcome, report.name)
    results, errors = np.moveaxis(found, 0, -1)
    near = 3 if 0 in places else 2
    cubic, lower = (np.linalg.inv(np.vander(own, increasing=True)) for own in (places, places[:near]))
    slope = results @ cubic[1]
    return Slope(
        slope,
        np.abs(slope - results[..., :near] @ lower[1]),
        errors @ np.abs(cubic[1]),
        2 * NEIGHBOURHOOD * np.abs(results @ cubic[2]),
    )
