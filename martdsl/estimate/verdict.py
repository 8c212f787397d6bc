"""Whether the tolerance holds: the one place that gives a status, and that words the warnings which go with it."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from martdsl.estimate.budget import largest_term, term_named
from martdsl.results import Estimate, Outcome, Status

SOLUTION = "the solution"  # stands among the results' names for the function itself
ORDER_ONE = 0.5  # a function's relative error from which an expansion about it, and so any bar, means nothing
RUN_AWAY = 10.0  # and from which not even the size of a value is known
ZERO_WITHIN = 2.0  # errors: a true zero lies outside one in twenty bars, but hardly ever outside two
ROUNDING = 1e-12  # of the terms that cancel: what is left of an exact zero in float64
LEAST_MINORITY = 0.1  # the share of the sizes that the rarer sign must hold, so that noise about 0 is no sign change


class Zero(NamedTuple):
    """Evidence that a result may truly be zero. Being small is none."""

    reason: Literal["sign change", "symmetry", "conservation"]
    scale: float  # the size of the values that cancel, to which the tolerance is then relative


class Limit(NamedTuple):
    """Why a method stopped short of the tolerance, and what the user can do."""

    reason: str
    remedy: str


OUT_OF_TIME = Limit("time ran out", "raise --max-time, or loosen --tol")


def sign_change(values: ArrayLike) -> Zero | None:
    """`values` are a report at points around its own, or its integrand's terms scaled to have the integral as mean."""
    values = np.ravel(values)
    values = values[np.isfinite(values)]
    positive, negative = values[values > 0].sum(), -values[values < 0].sum()
    if not min(positive, negative) > LEAST_MINORITY * (positive + negative):
        return None
    return Zero("sign change", float((positive + negative) / len(values)))


@dataclass(frozen=True)
class Verdict:
    results: Mapping[str, Estimate]  # as they may be shown: without bars that cannot be kept, or values that ran away
    solution_error: float | None
    allowed: Mapping[str, float]  # the absolute error that each judged result may have
    excesses: Mapping[str, float]  # each error over that, and SOLUTION's if the function is judged
    zeros: Mapping[str, Zero]  # the results that were taken for zero
    run_away: tuple[str, ...]
    failed: bool

    @property
    def excess(self) -> float:
        """The worst error over what is allowed. The tolerance holds up to 1."""
        return max(self.excesses.values(), default=0.0)

    @property
    def worst(self) -> str:
        """A function that is at fault comes before the results that rest on it."""
        return max(self.excesses, key=lambda name: (self.excesses[name], name == SOLUTION), default=SOLUTION)

    @property
    def converged(self) -> bool:
        return self.excess <= 1

    @property
    def status(self) -> Status:
        return "converged" if self.converged else "failed" if self.failed else "unconverged"

    def warnings(self, limit: Limit = OUT_OF_TIME) -> tuple[str, ...]:
        """`limit` is read only if the tolerance does not hold."""
        found = [] if self.converged else [self._shortfall(limit)]
        if self.run_away:
            found.append(f"No value is given for {', '.join(self.run_away)}: the solve ran away.")
        found += [
            f"{name} is taken for zero by {zero.reason}, so its tolerance is relative to {zero.scale:.3g}."
            for name, zero in self.zeros.items()
        ]
        return tuple(found)

    def outcome(
        self, arrays: Mapping[str, NDArray[Any]], notes: Mapping[str, Any], limit: Limit = OUT_OF_TIME
    ) -> Outcome:
        return Outcome(self.status, self.results, self.solution_error, arrays, notes, self.warnings(limit))

    def _shortfall(self, limit: Limit) -> str:
        name, remedy = self.worst, limit.remedy
        if self.failed and limit == OUT_OF_TIME:
            return "The solve broke down: some results are not numbers. To go on, try another --method or --seed."
        if np.isfinite(self.excess):
            short = f"is {self.excess:.2g} times what the tolerance allows"
        elif name == SOLUTION and self.solution_error is not None:
            short = f"is {self.solution_error:.2g} times its own size"
        else:
            short = "has no bound"
        sentences = [f"The error of {name} {short}, and {limit.reason}."]
        if name in self.results and (largest := largest_term(self.results[name])):
            term = term_named(largest)
            sentences.append(f"Its largest term is {term.cause}.")
            remedy = term.remedy or remedy
        return " ".join([*sentences, f"To go on, {remedy}."])


def judge(
    results: Mapping[str, Estimate],
    tol: float,
    *,
    within: Mapping[str, float | None] | None = None,
    zeros: Mapping[str, Zero | None] | None = None,
    solution_error: float | None = None,
    solution_tol: float | None = None,
    extras: Collection[str] = (),
    run_away: Collection[str] = (),
    unconditional: Collection[str] = (),
) -> Verdict:
    """Holds each result's error to `tol`, or to its entry in `within`, times its own largest entry.

    A result with an entry in `zeros`, and which its bar cannot tell from zero, is held to that evidence's scale.
    `solution_error` is the function's own relative error: None if the method has no function, and infinite if it has
    no bound. It is held to `solution_tol` if that is given, and to `tol` if no result is judged. `extras` are shown
    and not judged. `run_away` names the results that break a necessary condition, and `unconditional` those whose bars
    hold however wrong the function is.
    """
    unbounded = solution_error is not None and not np.isfinite(solution_error)
    trusted = solution_error is None or solution_error < ORDER_ONE
    if solution_error is not None and not unbounded and solution_error >= RUN_AWAY:
        run_away = {*run_away, *(name for name in results if name not in unconditional)}
    shown = {n: _shown(result, trusted or n in unconditional, n in run_away) for n, result in results.items()}

    allowed, excesses, taken_for_zero = {}, {}, {}
    for name, result in shown.items():
        if name in extras:
            continue
        size, error = _largest(result.value), _largest(result.error)
        zero = (zeros or {}).get(name)
        if zero and size < zero.scale and size <= ZERO_WITHIN * error + ROUNDING * zero.scale and np.isfinite(error):
            taken_for_zero[name], size = zero, zero.scale
        allowed[name] = ((within or {}).get(name) or tol) * size
        excesses[name] = _ratio(error, allowed[name])

    if not trusted:
        excesses[SOLUTION] = np.inf
    elif solution_error is not None and (solution_tol or not excesses):
        excesses[SOLUTION] = solution_error / (solution_tol or tol)
    failed = any(not np.isfinite(result.value).all() for name, result in results.items() if name not in run_away)
    lost = tuple(name for name in results if name in run_away)
    return Verdict(shown, None if unbounded else solution_error, allowed, excesses, taken_for_zero, lost, failed)


def _shown(result: Estimate, trusted: bool, run_away: bool) -> Estimate:
    if run_away:
        return Estimate(result.value * np.nan, None)
    if not trusted or not np.isfinite(result.value).all():
        return Estimate(result.value, None)
    return result if np.isfinite(_largest(result.error)) else Estimate(result.value, None, result.budget)


def _largest(entries: float | NDArray[Any] | None) -> float:
    largest = np.inf if entries is None else float(np.abs(np.asarray(entries)).max(initial=0.0))
    return np.inf if np.isnan(largest) else largest


def _ratio(error: float, allowed: float) -> float:
    if error == 0:  # the data, returned as they are
        return 0.0
    return error / allowed if 0 < allowed < np.inf else np.inf
