"""How a check stands against the tolerance, and the outcome that it makes."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from martdsl.errors import MartError
from martdsl.estimate import OUT_OF_TIME, Limit, Verdict
from martdsl.estimate.approximation import Approximation
from martdsl.estimate.evidence import Evidence
from martdsl.methods.martingale.samplers.sampler import Sampler
from martdsl.methods.martingale.saved import answer_saved
from martdsl.results import Outcome
from martdsl.symbolic.outline import Floats

STRETCHES_PER_ROUND = 4  # that take about as long as a round of the smallest network
SURELY_NOT_ZERO = 4  # errors, and a share of the tolerance, by which a constant that should be zero is not
NEGLIGIBLE_SHARE = 0.3


class Standing(NamedTuple):
    evidence: Evidence
    verdict: Verdict
    floor: float  # the excess without the sampling noise, which more paths would remove
    stepping: float  # and the time step's part of it

    @staticmethod
    def of(evidence: Evidence, tol: float) -> "Standing":
        verdict = evidence.verdict(tol)
        floors, steppings = [0.0], [0.0]
        for name, excess in verdict.excesses.items():
            result = verdict.results.get(name)
            if result is None or not 0 < excess < np.inf:
                floors.append(excess)
                continue
            measured, allowed = evidence.measured[name], verdict.allowed[name]
            floors.append(float(np.max(measured.without("sampling"))) / allowed)
            steppings.append(float(np.max(measured.terms.get("time step", 0.0))) / allowed)
        return Standing(evidence, verdict, max(floors), max(steppings))

    @property
    def excess(self) -> float:
        return self.verdict.excess

    @property
    def rank(self) -> tuple[float, int]:
        """Of two checks that both lack a bound, the better is that with more error bars."""
        return self.excess, sum(result.error is None for result in self.verdict.results.values())

    @property
    def cost(self) -> float:
        """Of its last repeat, in rounds of training the smallest network."""
        return 1.0 if self.evidence.work is None else self.evidence.work / STRETCHES_PER_ROUND

    def outcome(self, limit: Limit = OUT_OF_TIME) -> Outcome:
        if obstacle := self.evidence.obstacle:
            limit = Limit(obstacle, "use --method elements in up to three dimensions, or ease the problem")
        return self.verdict.outcome(*answer_saved(self.evidence.answer), limit)


def standings(sampler: Sampler, theta: Floats, tol: float) -> Iterator[Standing]:
    """Each rests on more paths or points than the last."""
    for evidence in sampler.estimator(theta).estimates():
        _require_zero_constant(evidence, tol)
        standing = Standing.of(evidence, tol)
        sampler.heed(evidence, standing.floor)
        yield standing


def stopped(stage: str) -> Limit:
    return Limit(f"it was stopped while {stage}", "resume the run, if it was saved")


def unchecked(answer: Approximation, limit: Limit) -> Outcome:
    warning = f"No result yet: {limit.reason}. To go on, {limit.remedy}."
    return Outcome("unconverged", {}, None, *answer_saved(answer), (warning,))


def _require_zero_constant(evidence: Evidence, tol: float) -> None:
    """The solver frees a constant that the problem, as written, sets to zero."""
    problem, constant = evidence.answer.problem, evidence.constant
    if constant is None or problem.outline.kind != "boundary-value":
        return
    usual = 1 / (problem.scales.time * problem.scales.unit)
    if not abs(constant.value) > SURELY_NOT_ZERO * constant.error + NEGLIGIBLE_SHARE * tol * usual:
        return
    if problem.form == "log":
        raise MartError(
            f"there is no positive solution to normalise: the operator decays at the rate {constant.value:.3g}",
            problem.equation.span,
            "check the signs and the boundary conditions, or ask for an `eigenvalue`",
        )
    raise MartError(
        "there is no solution: the source and the boundary flux do not balance, as a pure Neumann problem needs"
        f" (the mean source is off by {abs(constant.value) * problem.scales.unit:.3g})",
        problem.equation.span,
        "make their integrals compatible, or fix the value on some part of the boundary",
    )
