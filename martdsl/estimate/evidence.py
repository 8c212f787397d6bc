"""What an estimator is, and what it gives."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple, Protocol

import numpy as np

from martdsl.estimate.approximation import Approximation
from martdsl.estimate.necessary import least_level
from martdsl.estimate.tally import Measured
from martdsl.estimate.verdict import Verdict, Zero, judge
from martdsl.problem.problem import Problem
from martdsl.symbolic.outline import Floats

FUNCTION_SLACK = 5  # the tolerances that a function on a bounded domain may be off by, where reports are asked for
BELOW_LEAST = 1.0  # in the problem's units: an eigenvalue that lies so far below the least potential has run away


class Evidence(NamedTuple):
    answer: Approximation  # normalised, and with its corrected eigenvalue
    measured: Mapping[str, Measured]
    solution_error: float  # relative root mean square
    zeros: Mapping[str, Zero | None]
    work: float | None = None  # the stretches of paths that it took
    outskirts: Floats | None = None  # where paths went, if too many left the coverage
    constant: Measured | None = None  # that was freed so that paths have a stationary law
    obstacle: str = ""  # why a better field would give no bound either

    def verdict(self, tol: float) -> Verdict:
        problem, outline = self.answer.problem, self.answer.problem.outline
        within = {report.name: report.tol for report in outline.reports}
        levels = [outline.eigenvalue.name] if outline.eigenvalue else []
        whole = within and problem.bounded and outline.kind in ("boundary-value", "parabolic")
        exact = [name for name, measured in self.measured.items() if not measured.terms]
        return judge(
            {name: measured.estimate() for name, measured in self.measured.items()},
            tol,
            within=within,
            zeros=self.zeros,
            solution_error=self.solution_error,
            solution_tol=FUNCTION_SLACK * min(own or tol for own in within.values()) if whole else None,
            extras=self.measured.keys() - {*within, *levels},
            run_away=[name for name in levels if self._below_least(self.measured[name])],
            # The data need no solution, and Weinstein's bound no good mode.
            unconditional=[*exact, *(levels if problem.form == "modes" else ())],
        )

    def _below_least(self, level: Measured) -> bool:
        problem, eigenvalue = self.answer.problem, self.answer.problem.outline.eigenvalue
        assert eigenvalue is not None
        slack = BELOW_LEAST / (problem.scales.time * np.mean(problem.mass(self.answer.typical)))
        return bool(np.any(eigenvalue.sign * level.value + slack < least_level(self.answer.program, problem)))


class Estimator(Protocol):
    @staticmethod
    def applies(problem: Problem) -> bool: ...

    def estimates(self) -> Iterator[Evidence]:
        """Without end. Each rests on more than the last."""
