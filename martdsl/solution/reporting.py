"""Further reports from a solution that is already there: each with its error, and no new training."""

import re
from collections.abc import Sequence
from dataclasses import replace

from martdsl.backend import Backend
from martdsl.codegen.driver import Model, build
from martdsl.errors import MartError, MartErrors
from martdsl.estimate.verdict import judge
from martdsl.gathering import gather
from martdsl.methods import solver_for
from martdsl.results import DEFAULT_TOLERANCE, Estimate, Settings
from martdsl.solution.record import Record
from martdsl.solution.source import Source
from martdsl.symbolic.outline import Outline

NAMED = re.compile(r"\w+\s*=(?!=)")


def further_reports(
    source: Source, record: Record, texts: Sequence[str], settings: Settings, backend: Backend
) -> dict[str, Estimate]:
    """Call it with the backend active."""
    method = solver_for(settings.method)
    model = _with_reports(source, [_statement(text, place) for place, text in enumerate(texts, 1)])
    outline, program = model.outline, build(model, backend)
    asked = [name for name in outline.shown if name not in source.model.outline.shown]
    needed = _needed(outline, asked)
    program = replace(program, outline=replace(outline, reports=tuple(r for r in outline.reports if r.name in needed)))
    method.assess(program)
    outcome = record.as_solved
    found = {name: result for name, result in outcome.results.items() if name not in needed}
    if hasattr(method, "report"):
        found |= method.report(program, settings, outcome)
    else:  # a mesh is refined for the results that are asked of it, and so must be made again for others
        found |= method.solve(program, settings, lambda progress: None).results
    if not needed.isdisjoint({report.name for report in outline.reports} - found.keys()):
        raise MartError("time ran out before there was a result", remedy="raise --max-time")
    gathered = gather(outline, program.host, replace(outcome, results=found)).results
    verdict = judge({name: gathered[name] for name in asked}, DEFAULT_TOLERANCE, solution_error=outcome.solution_error)
    return dict(verdict.results)


def _statement(text: str, place: int) -> str:
    """The word `report` may be left out, and so may the name."""
    if not text.isprintable():
        raise MartError("a report must be one line")
    body = re.sub(r"^\s*(report\s+(?![=\s]))?", "", text)
    return f"report {body}" if NAMED.match(body) else f"report report_{place} = {body}"


def _with_reports(source: Source, statements: Sequence[str]) -> Model:
    first = source.text.count("\n") + 2
    try:
        return replace(source, text="\n".join([source.text, *statements, ""])).model
    except MartError as fault:
        for error in (fault, *(fault.errors if isinstance(fault, MartErrors) else ())):
            if error.span and error.span.line >= first:
                error.span = replace(error.span, file="<report>", line=error.span.line - first + 1)
        raise


def _needed(outline: Outline, asked: Sequence[str]) -> set[str]:
    """A combination comes after its parts."""
    needed = set(asked)
    for combination in reversed(outline.combinations):
        if combination.name in needed:
            needed.update(combination.parts)
    return needed
