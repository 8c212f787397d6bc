"""Evaluates a solved field, and expressions of it, at any number of points."""

__lazy_modules__ = ["martdsl.paths.policy", "martdsl.problem.posing"]

from collections.abc import Callable
from contextlib import suppress
from functools import cached_property, partial
from typing import Any, Protocol, cast, runtime_checkable

import numpy as np
from numpy.typing import NDArray

from martdsl.backend import Array, Backend
from martdsl.codegen.driver import Model, build, build_exact, build_expression
from martdsl.codegen.program import Program
from martdsl.errors import MartError, UnsupportedError
from martdsl.methods import solver_for
from martdsl.paths.policy import simulate
from martdsl.problem.posing import pose
from martdsl.results import FITTED, Derivatives, Field, Outcome
from martdsl.solution.record import Record
from martdsl.symbolic.outline import Floats, Quantity

BLOCK_ENTRIES = 1 << 21  # bounds the memory of one call
EXACT_POINTS = 4096
NOT_SIMULATED = ("jump", "controlled-jump", "regime", "obstacle", "dates")


class Policy(Protocol):
    """What the field of a control problem has besides."""

    def control(self, points: Floats) -> Floats: ...


@runtime_checkable
class HasErrors(Protocol):
    """A field that knows its own error at any point."""

    def errors(self, points: Floats, order: int) -> Derivatives: ...


@runtime_checkable
class HasLimits(Protocol):
    """A field that is not known everywhere."""

    def covers(self, points: Floats) -> NDArray[np.bool_]: ...


class Evaluator:
    """Takes and gives NumPy arrays, with a row for each point. Call it with the backend active."""

    def __init__(self, model: Model, record: Record, backend: Backend) -> None:
        self.model, self.record, self.backend = as_fitted(model, record.outcome), record, backend
        self._expressions: dict[str, tuple[Quantity, Callable[..., Array]]] = {}

    @cached_property
    def program(self) -> Program:
        return build(self.model, self.backend)

    @cached_property
    def field(self) -> Field:
        settings = self.record.settings
        return solver_for(settings.method).restore(self.program, settings, self.record.as_solved)

    @property
    def policy(self) -> Policy:
        return cast(Policy, self.field)

    def try_out(self) -> None:
        """Fails as any evaluation would, if the record is not of this problem."""
        if self.record.kind != self.model.outline.kind:
            raise ValueError(f"it is of kind {self.record.kind}")
        if self.record.kind != "filter":
            with suppress(MartError):  # a typical point may yet be out of reach
                self.field.at(self.field.typical_points(1, 0), 0)

    def covers(self, points: Floats) -> NDArray[np.bool_]:
        if not isinstance(field := self.field, HasLimits):
            return np.ones(len(points), bool)
        return _in_blocks(field.covers, points, 0)

    def values(self, points: Floats) -> Floats:
        """The unknown with all its modes, or the class scores."""
        return _in_blocks(lambda block: self.field.at(block, 0).value, points, 0)

    def controls(self, points: Floats) -> Floats:
        return _in_blocks(self.policy.control, points, 1)

    @property
    def can_simulate(self) -> bool:
        return not any(map(self.model.outline.has, NOT_SIMULATED))

    def simulate(self, start: Floats, count: int, seed: int, steps: int) -> tuple[Floats, Floats, Floats, Floats]:
        """Times, states, controls and costs of paths under the policy."""
        for use in self.model.outline.uses:
            if use.name in NOT_SIMULATED:
                remedy = "step the state yourself, with `solution.policy`"
                raise UnsupportedError("paths of a problem with this line cannot be simulated", use.span, remedy)
        if own := getattr(self.field, "simulate", None):
            return cast(tuple[Floats, Floats, Floats, Floats], own(start, count, seed, steps))
        time, typical = self.model.outline.time, self.field.typical_points(EXACT_POINTS, seed)
        self.field.at(np.append(start, [time.start] if time else [])[None], 0)  # refuses a start that is out of reach
        typical = typical[self.covers(typical)]

        def held(function: Callable[[Floats], Floats], points: Floats) -> Floats:
            """A path that strays beyond the known region takes what holds at the nearest typical point."""
            strays, points = np.flatnonzero(~self.covers(points)), points.copy()
            for row in strays:
                points[row] = typical[np.argmin(np.sum((typical - points[row]) ** 2 / typical.var(axis=0), axis=1))]
            return function(points)

        with np.errstate(all="ignore"):
            problem = pose(self.program, typical, np.random.default_rng(seed))
            return simulate(
                problem, partial(held, self.controls), partial(held, self.values), start, count, seed, steps
            )

    def errors(self, points: Floats, order: int) -> Floats:
        """The error of the unknown (order 0) or of its gradient (order 1)."""
        if not isinstance(field := self.field, HasErrors):
            message = (
                f"a {self.record.kind} problem solved by {self.record.settings.method} has no errors at new points"
            )
            raise UnsupportedError(message, remedy="a `report` gives a value with its error")
        return _in_blocks(lambda block: np.asarray(field.errors(block, order)[order]), points, order)

    def expression(self, text: str, points: Floats) -> Floats:
        if text not in self._expressions:
            quantity, function = build_expression(self.model, text, self.backend)
            self._expressions[text] = quantity, self.backend.compile(function)
        return self._quantity(*self._expressions[text], points)

    def measure_exact(self) -> dict[str, float]:
        """The relative L2 distance from each `exact` statement."""
        module = build_exact(self.model, self.backend)
        points = self.field.typical_points(EXACT_POINTS, self.record.settings.seed + 1)
        distances = {}
        for sides in self.model.exact:
            found, known = (self._quantity(q, self.backend.compile(getattr(module, q.function)), points) for q in sides)
            found, known = self._align(sides[0], *np.broadcast_arrays(found.T, known.T))
            distances[sides[0].name] = float(np.linalg.norm(found - known) / (np.linalg.norm(known) or known.size**0.5))
        return distances

    def _align(self, quantity: Quantity, found: Floats, known: Floats) -> tuple[Floats, Floats]:
        """Takes out a scale or a constant that the problem leaves free. The points are on the last axis."""
        outline = self.model.outline
        if outline.normalization or quantity.order < 0:
            return found, known
        if outline.kind == "eigenvalue":
            return found * np.vdot(found, known) / np.vdot(found, found), known
        floats = outline.kind == "boundary-value" and outline.equation and outline.equation.shift_invariant
        if quantity.order == 0 and (floats or outline.kind == "poisson"):
            return found - found.mean(-1, keepdims=True), known - known.mean(-1, keepdims=True)
        return found, known

    def _quantity(self, quantity: Quantity, function: Callable[..., Array], points: Floats) -> Floats:
        constants = self.field.constants()

        def evaluate(block: Floats) -> Floats:
            derivatives = self.field.at(block, quantity.order) if quantity.order >= 0 else (None, None, None)
            control = (
                [self.policy.control(block) if quantity.uses_control else None] if self.model.outline.control else []
            )
            arguments = (block, *derivatives, *constants, *control)
            result = function(*(None if argument is None else self.backend.asarray(argument) for argument in arguments))
            return np.broadcast_to(self.backend.to_numpy(result), (len(block), *quantity.shape))

        return _in_blocks(evaluate, points, max(quantity.order, len(quantity.shape)))


def as_fitted(model: Model, outcome: Outcome) -> Model:
    """After a `fit`, every expression has the fitted values of the parameters, and not the file's."""
    fit, fitted = model.outline.fit, outcome.notes.get(FITTED)
    if not (fit and fitted and model.with_parameters):
        return model
    return model.with_parameters({name: np.array(fitted[name], float) for name in fit.parameters})


def _in_blocks(function: Callable[[Floats], NDArray[Any]], points: Floats, order: int) -> NDArray[Any]:
    """The last block overlaps the one before: all have one shape, and so are compiled once."""
    size = min(len(points), max(1, BLOCK_ENTRIES // points.shape[1] ** max(order, 1)))
    blocks = []
    for start in range(0, len(points), size):
        first = min(start, len(points) - size)
        try:
            blocks.append(function(points[first : first + size])[start - first :])
        except MartError as error:
            error.message += f" (counting from point {first + 1})" if first else ""
            raise
    return np.concatenate(blocks)
