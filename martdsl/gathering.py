"""Turns the quantities that a solver found into the results that the file asked for."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from types import ModuleType

import numpy as np

from martdsl.results import Estimate, Outcome
from martdsl.symbolic.outline import Floats, Outline

_BLOCK_ENTRIES = 1 << 22  # bounds the memory of one call


def gather(outline: Outline, host: ModuleType, outcome: Outcome, tol: float | None = None) -> Outcome:
    """Stacks the points of one report, and evaluates the reports that use others. It may be applied twice."""
    if not outline.combinations:
        return outcome
    results, missed = dict(outcome.results), []
    for combination in outline.combinations:
        if combination.name in results or not all(name in results for name in combination.parts):
            continue
        parts = [results[name] for name in combination.parts]
        if not combination.function:
            results[combination.name] = _stacked(parts)
            continue
        # A filter's point is its time alone, which is the last column.
        point = np.zeros(outline.dimension + bool(outline.time)) + (
            0 if combination.point is None else combination.point
        )
        results[combination.name] = found = _propagated(getattr(host, combination.function), point, parts)
        wanted = combination.tol or tol
        if wanted and found.error is not None and np.max(found.error) > wanted * np.max(np.abs(found.value)):
            missed.append(
                f"`{combination.name}` misses the tolerance: give the reports that it uses a smaller `within`"
            )
    own = {item.name for item in outline.reports} | {item.name for item in outline.combinations}
    order = [*(name for name in results if name not in own), *(name for name in outline.shown if name in results)]
    if missed and outcome.status == "converged":
        outcome = replace(outcome, status="unconverged", warnings=(*outcome.warnings, *missed))
    return replace(outcome, results={name: results[name] for name in order})


def _stacked(parts: Sequence[Estimate]) -> Estimate:
    def stack(entries: Sequence[float | Floats]) -> Floats:
        return np.stack([entry + np.zeros(np.shape(part.value)) for entry, part in zip(entries, parts, strict=True)])

    value, errors = stack([part.value for part in parts]), [part.error for part in parts if part.error is not None]
    if len(errors) < len(parts):
        return Estimate(value, None)
    terms = dict.fromkeys(term for part in parts for term in part.budget) if all(p.budget for p in parts) else {}
    return Estimate(
        value, stack(errors), {term: stack([part.budget.get(term, 0.0) for part in parts]) for term in terms}
    )


def _propagated(function: Callable[..., Floats], point: Floats, parts: Sequence[Estimate]) -> Estimate:
    """Moves each entry to both ends of its interval. The changes are added, since the errors may be correlated."""
    values = [np.asarray(part.value, float) for part in parts]

    def at(place: int, rows: Floats) -> Floats:
        arguments = [np.broadcast_to(value, (len(rows), *value.shape)) for value in (point, *values)]
        arguments[place + 1] = rows
        with np.errstate(all="ignore"):
            return function(*arguments)

    centre = at(0, values[0][None])[0]
    error = np.zeros(centre.shape)
    for place, (part, value) in enumerate(zip(parts, values, strict=True)):
        widths = np.broadcast_to(np.nan if part.error is None else part.error, value.shape).ravel()
        block = max(1, _BLOCK_ENTRIES // max(value.size, centre.size))
        for first in range(0, value.size, block):
            steps = (np.eye(min(block, value.size - first), value.size, first) * widths).reshape(-1, *value.shape)
            up, down = (at(place, value + sign * steps) - centre for sign in (1, -1))
            error += np.maximum(np.abs(up), np.abs(down)).sum(axis=0)
    known = np.isfinite(error).all() and all(part.error is not None for part in parts)
    if centre.shape:
        return Estimate(centre, error if known else None)
    return Estimate(float(centre), float(error) if known else None)
