"""The parameters that bring the solution nearest to a table of readings, with their errors."""

from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import scipy

from martdsl.codegen.program import Program
from martdsl.errors import MartError
from martdsl.estimate import from_terms, judge
from martdsl.fit.derivatives import solve_with_derivatives, with_verdict
from martdsl.fit.solving import TIGHTEST, Solver, Values, value_and_error
from martdsl.results import FITTED, Estimate, Outcome
from martdsl.symbolic.outline import Floats, Outline, Quantity, Readings

STEP = 1e-2  # of the differences, relative to each parameter
SMALLEST = 1e-3  # of its start: a parameter nearer to 0 keeps the step of this size
MOST_STEPS = 60
ATTEMPTS = 4
RESERVE = 0.2  # of the time, for the solves at the fitted values
CONFIDENCE = 0.975  # one side of the 95% interval
INVOLVED = 0.05  # a parameter's least part in a direction that the readings do not see


class Misfit(NamedTuple):
    residuals: Floats  # over sigma, where the table has it
    errors: Floats  # the solver's


class OutOfTimeError(Exception):
    pass


class Objective:
    """Of all the parameters' entries in a row, each over the size of its start."""

    def __init__(self, solver: Solver) -> None:
        outline = solver.program.outline
        assert outline.fit is not None
        self.solver, self.fit, self.tol = solver, outline.fit, solver.tol / 10
        self._reserve = RESERVE * solver.time_left
        self.starts = {name: np.asarray(outline.parameters[name], float) for name in self.fit.parameters}
        start = np.concatenate([value.ravel() for value in self.starts.values()])
        self.scales = np.where(start == 0, 1.0, np.abs(start))
        self.start = self.best = start / self.scales
        self._known: dict[tuple[bytes, float], Misfit] = {}

    def split(self, row: Floats) -> dict[str, Floats]:
        parts = np.split(row * self.scales, np.cumsum([value.size for value in self.starts.values()]))
        return {
            name: part.reshape(start.shape) for (name, start), part in zip(self.starts.items(), parts, strict=False)
        }

    def misfit(self, row: Floats) -> Misfit:
        if (key := (row.tobytes(), self.tol)) not in self._known:
            if self._known and self.solver.time_left <= self._reserve:
                raise OutOfTimeError
            program, outcome = self.solver.solve(self.split(row), self.tol, _outermost, 1 / 8)
            if outcome.status == "failed":
                raise MartError("the problem has no solution at these values", self.fit.span, "start from others")
            assert program.outline.fit is not None
            field = self.solver.field(program, outcome)
            parts = [_compared(program, field, outcome, readings) for readings in program.outline.fit.readings]
            self._known[key] = Misfit(*map(np.concatenate, zip(*parts, strict=True)))
        return self._known[key]

    def residuals(self, row: Floats) -> Floats:
        """Infinite where the file is refused, so that the optimiser steps back."""
        try:
            return self.misfit(row).residuals
        except MartError:
            return np.full(len(self.misfit(self.best).residuals), np.inf)

    def jacobian(self, row: Floats) -> Floats:
        self.best, columns = row.copy(), []
        for step in np.diag(_steps(row)):
            ahead, behind, here = self.residuals(row + step), self.residuals(row - step), self.residuals(row)
            slopes = np.array([(ahead - behind) / 2, ahead - here, here - behind, 0 * here]) / step.sum()
            columns.append(slopes[np.argmax(np.isfinite(slopes).all(axis=1))])
        return np.column_stack(columns)


class Spread(NamedTuple):
    axes: Floats  # columns: the half-axes of the 95% ellipsoid that the scatter leaves
    solver: Floats
    search: Floats  # the Gauss-Newton step that is left
    undetermined: Any


def fit_readings(solver: Solver) -> Outcome:
    objective, spread = Objective(solver), None
    row, fit = objective.start, objective.fit
    with suppress(OutOfTimeError):
        if not np.isfinite(objective.misfit(row).residuals).all():
            raise MartError("at the parameters' own values, a reading's prediction is not finite", fit.span)
        for _ in range(ATTEMPTS):
            options = {"xtol": solver.tol / 30, "ftol": solver.tol**2, "gtol": None, "max_nfev": MOST_STEPS}
            row = scipy.optimize.least_squares(objective.residuals, row, objective.jacobian, **options).x
            spread = _spread(objective, row)
            excess = np.max(
                (spread.solver + spread.search)
                / (solver.tol * np.maximum(np.abs(row), np.linalg.norm(spread.axes, axis=1))),
                where=~spread.undetermined,
                initial=0,
            )
            if not excess > 1 or objective.tol <= TIGHTEST:
                break
            objective.tol /= min(5 * excess, 1e3)
    row = row if spread else objective.best
    values = objective.split(row)
    outcome = solve_with_derivatives(solver, values)
    outcome = replace(outcome, notes={**outcome.notes, FITTED: {name: own.tolist() for name, own in values.items()}})
    if spread is None:
        results = {name: Estimate(own[()], None) for name, own in values.items()}
        return with_verdict(_without_bars(outcome), judge(results, solver.tol), solver)
    return _with_parameters(objective, row, spread, outcome)


def _with_parameters(objective: Objective, row: Floats, spread: Spread, outcome: Outcome) -> Outcome:
    """The tolerance is asked of the solver's part of each error: no work lessens the scatter's."""
    solver, values = objective.solver, objective.split(row)
    unknown = np.where(spread.undetermined, np.inf, 0.0)
    mesh, search, data = map(
        objective.split, (spread.solver, spread.search, np.linalg.norm(spread.axes, axis=1) + unknown)
    )
    lost = [name for name in values if np.isinf(data[name]).any()]
    own = {name: {"mesh": mesh[name], "search": search[name]} for name in values}
    # Far below the scatter the solver's part no longer matters, so a parameter near 0 can converge.
    judged = {
        name: from_terms(np.maximum(np.abs(values[name]), data[name]), own[name]) for name in values if name not in lost
    }
    outcome = with_verdict(outcome, replace(judge(judged, solver.tol), results={}), solver)
    results = {name: from_terms(values[name], own[name] | {"data": data[name]}) for name in values}
    if lost:
        names = ", ".join(lost)
        warning = f"The readings do not determine {names}. To go on, fit fewer parameters, or give other readings."
        outcome = replace(_without_bars(outcome), status="unconverged", warnings=(*outcome.warnings, warning))
    elif outcome.results:
        outcome = _with_scatter(objective, row, spread, outcome)
    return replace(outcome, results={**results, **outcome.results})


def _with_scatter(objective: Objective, row: Floats, spread: Spread, outcome: Outcome) -> Outcome:
    """What the parameters' errors do to the other results, from solves at the ends of each axis of the ellipsoid."""
    changes: dict[str, list[Floats]] = {name: [] for name in outcome.results}
    for axis in (*spread.axes.T, spread.solver + spread.search):
        ends = [_solved(objective.solver, objective.split(row + side * axis), outcome) for side in (1, -1)]
        for name, result in outcome.results.items():
            changes[name].append(np.maximum(*(np.abs(value_and_error(end, name)[0] - result.value) for end in ends)))
    results = dict(outcome.results)
    for name, result in results.items():
        if result.error is not None:
            *scatter, rest = changes[name]
            terms = {**result.budget, "data": np.sqrt(np.sum(np.square(scatter), axis=0)), "search": rest}
            results[name] = from_terms(result.value, terms)
    return replace(outcome, results=results)


def _solved(solver: Solver, values: Values, like: Outcome) -> Outcome:
    with suppress(MartError):
        if solver.time_left:
            return solve_with_derivatives(solver, values)
    return replace(like, results={})


def _without_bars(outcome: Outcome) -> Outcome:
    return replace(outcome, results={name: Estimate(result.value, None) for name, result in outcome.results.items()})


def _steps(row: Floats) -> Floats:
    return np.asarray(STEP * np.maximum(np.abs(row), SMALLEST))


def _spread(objective: Objective, row: Floats) -> Spread:
    (residuals, errors), steps = objective.misfit(row), _steps(row)
    changes = objective.jacobian(row) * steps
    padding = np.zeros((max(len(row) - len(residuals), 0), len(row)))
    left, strengths, right = np.linalg.svd(np.vstack([changes, padding]), full_matrices=False)
    # A direction is not seen if a step along it changes no more than the errors of the solves and the differences.
    seen = strengths > np.linalg.norm(errors) + STEP**2 * strengths[0]
    factor = steps[:, None] * right[seen].T / strengths[seen]
    inverse, freedom = factor @ left[: len(residuals), seen].T, len(residuals) - int(seen.sum())
    scatter = (
        np.sqrt(residuals @ residuals / freedom) * scipy.special.stdtrit(freedom, CONFIDENCE) if freedom else np.inf
    )
    if all(readings.sigma is not None for readings in objective.fit.readings):  # it holds unless the misfit refutes it
        refuted = freedom and residuals @ residuals > scipy.special.chdtri(freedom, 1 - CONFIDENCE)
        scatter = scatter if refuted else scipy.special.ndtri(CONFIDENCE)
    undetermined = (np.linalg.norm(right[~seen], axis=0) > INVOLVED) | np.isinf(scatter)
    return Spread(
        np.nan_to_num(scatter, posinf=0) * factor, np.abs(inverse) @ errors, np.abs(inverse @ residuals), undetermined
    )


def _outermost(outline: Outline) -> list[Quantity]:
    """Along an unbounded side, the furthest readings as reports of any accuracy, so that the solve reaches them."""
    assert outline.fit is not None
    open_sides = np.flatnonzero(np.concatenate([np.isinf(factor.upper - factor.lower) for factor in outline.factors]))
    return [
        replace(readings.quantity, name=f"{readings.quantity.name} {row}", point=readings.points[row], tol=1e6)
        for readings in outline.fit.readings
        for row in {int(pick(readings.points[:, axis])) for axis in open_sides for pick in (np.argmin, np.argmax)}
    ]


def _compared(program: Program, field: Any, outcome: Outcome, readings: Readings) -> Misfit:
    """The field must know its `errors`."""
    quantity, points, order = readings.quantity, readings.points, max(readings.quantity.order, 0)
    control = [field.control(points) if quantity.uses_control else None] if program.outline.control else []

    def predicted(unknown: Any) -> Floats:
        values = getattr(program.host, quantity.function)(points, *unknown, *field.constants(), *control)
        return np.broadcast_to(values, len(points))

    unknown = list(field.at(points, order))
    values = predicted(unknown)
    errors = np.zeros(len(points))
    for place, error in enumerate(field.errors(points, order)):
        for entry in () if error is None else np.eye(error[0].size).reshape(-1, *error.shape[1:]):
            errors += np.abs(
                predicted([*unknown[:place], unknown[place] + entry * error, *unknown[place + 1 :]]) - values
            )
    if (
        quantity.uses_control or quantity.uses_integrals or program.outline.eigenvalue
    ):  # they have no errors of their own
        errors += np.abs(values) * (np.inf if outcome.solution_error is None else outcome.solution_error)
    sigma = 1.0 if readings.sigma is None else readings.sigma
    return Misfit((values - readings.values) / sigma, errors / sigma)
