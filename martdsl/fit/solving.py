"""Solves of one problem at several values of its parameters, within one limit of time."""

import time
from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np

from martdsl.codegen.program import Program
from martdsl.estimate import OUT_OF_TIME, Limit
from martdsl.results import DEFAULT_TOLERANCE, Field, Listener, Outcome, Progress, Settings
from martdsl.symbolic.outline import Floats, Outline, Quantity

type Values = Mapping[str, Floats]
type Solve = Callable[[Program, Settings, Listener], Outcome]
type Restore = Callable[[Program, Settings, Outcome], Field]

TIGHTEST = 1e-10  # tolerance that a solve is asked for
NO_GAIN = Limit("tighter solves do not lessen it", "check that the result varies smoothly with it, or loosen --tol")


class Solver:
    def __init__(self, program: Program, settings: Settings, listener: Listener, solve: Solve, restore: Restore):
        self.program, self.settings, self.listener = program, settings, listener
        self.tol = settings.tol or DEFAULT_TOLERANCE
        self._solve, self._restore = solve, restore
        self._deadline = time.monotonic() + settings.max_time

    @property
    def time_left(self) -> float:
        return max(self._deadline - time.monotonic(), 0.0)

    @property
    def limit(self) -> Limit:
        return NO_GAIN if self.time_left else OUT_OF_TIME

    def solve(
        self, values: Values, tol: float, reports: Callable[[Outline], list[Quantity]], share: float = 1.0
    ) -> tuple[Program, Outcome]:
        """For these reports of the problem at these values, in this share of the time that is left."""
        program = self.program.with_parameters(values) if values else self.program
        program = replace(program, outline=replace(program.outline, reports=tuple(reports(program.outline))))
        settings = replace(self.settings, tol=max(tol, TIGHTEST), max_time=share * self.time_left)
        # Its results are not the user's, so they must not become a checkpoint.
        return program, self._solve(program, settings, lambda progress: self.listener(Progress(progress.stage)))

    def field(self, program: Program, outcome: Outcome) -> Field:
        return self._restore(program, self.settings, outcome)


def value_and_error(outcome: Outcome, name: str) -> tuple[Floats, Floats]:
    """NaN where there is no result, and infinite where there is no bar."""
    result = outcome.results.get(name)
    value = np.asarray(result.value if result else np.nan, float)
    return value, np.full(value.shape, np.inf) if result is None or result.error is None else result.error + 0 * value
