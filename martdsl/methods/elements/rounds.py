"""The answers on one mesh, and the errors that their differences show."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from martdsl.estimate import from_terms, judge
from martdsl.estimate.verdict import SOLUTION, Verdict
from martdsl.methods.elements.field import FAR_SAFETY, SAFETY, MeshField
from martdsl.methods.elements.marking import Shares, contact_gaps
from martdsl.methods.elements.reports import Reports
from martdsl.symbolic.outline import Floats

ROUNDING = 1e-11  # relative
STEP_SAFETY = 0.5  # times the change on doubling the steps. It covers any order above 1.6, and the method's is 4
FREE_BOUNDARY = 3  # a further factor, since the error depends on where in its cell an obstacle is left
LEFTOVER = 0.3  # of the tolerance of a step in time: what Newton's method may leave in a result
SAMPLES = 512  # of the typical points, at which two functions are compared
# By dimension: where there are results, the function's own error may be so many tolerances, up to the roughest.
FUNCTION_SLACK = {1: 10, 2: 30, 3: 100}
ROUGHEST_FUNCTION = 0.05

type Terms = dict[str, Floats]


@dataclass(eq=False)
class Round:
    tol: float
    step_tol: float
    fine: Reports
    coarse: Reports  # two orders lower, with the same steps in time
    typical: Floats
    mass: Floats  # of the typical points in each cell
    shares: dict[str, list[Shares]]
    between: Reports | None = None  # one order lower, with steps twice as long
    wide: Reports | None = None  # of a lower order, with the spare layer
    narrow: Reports | None = None  # the same without it
    paired: Reports | None = None  # the fine answer with the coarse one's steps, if it has since taken shorter ones
    _samples: dict[Reports, Floats] = field(default_factory=dict)

    def _terms(self, name: str, gap: Callable[[Reports, Reports], Floats]) -> Terms:
        gain = max((each.gain for each in self.shares.get(name, ())), default=1.0)
        erratic = FREE_BOUNDARY if self.fine.outline.obstacle else 1
        terms = {"mesh": erratic * SAFETY * gain * gap(self.paired or self.fine, self.coarse)}
        if self.between and self.fine.outline.time:
            smooth = self.fine.operator.smooth and gain == 1  # else it may be the lower order that differs
            terms["time step"] = (STEP_SAFETY if smooth else SAFETY) * gap(self.fine, self.between)
        elif self.between:
            terms["mesh"] = np.maximum(terms["mesh"], erratic * (SAFETY + (gain < 1)) * gap(self.fine, self.between))
        if self.wide and self.narrow:
            terms["truncation"] = FAR_SAFETY * gap(self.narrow, self.wide)
        return terms

    def terms(self) -> dict[str, Terms]:
        """Of each result's error, and of the function's relative one."""

        def function_gap(first: Reports, second: Reports) -> Floats:
            for each in {first, second} - self._samples.keys():
                self._samples[each] = each.unknown.at(self.typical[:SAMPLES], 0).value
            gap = np.linalg.norm(self._samples[first] - self._samples[second])
            return np.asarray(gap / np.linalg.norm(self._samples[first]) / SAFETY if gap else 0.0)

        def gap_of(name: str) -> Callable[[Reports, Reports], Floats]:
            return lambda first, second: np.abs(first.values.get(name, 0.0) - second.values.get(name, 0.0))

        results, contact = (
            {name: self._terms(name, gap_of(name)) for name in self.fine.values},
            contact_gaps(self.fine).max(),
        )
        for name, value in self.fine.values.items():
            results[name]["mesh"] = results[name]["mesh"] + SAFETY * contact * np.abs(value)
        return results | {SOLUTION: self._terms(SOLUTION, function_gap)}

    def _floor(self, name: str) -> Terms:
        """What all the answers share, so that no difference shows it."""
        report = next((report for report in self.fine.outline.reports if report.name == name), None)
        size = np.abs(self.fine.values[name])
        if report and report.columns and np.max(size) < 1e-2 * self.fine.cancelling(report):
            size = size + self.fine.cancelling(report)
        iterated = self.fine.outline.time and not self.fine.operator.linear
        return {"rounding": ROUNDING * size} | ({"residual": LEFTOVER * self.step_tol * size} if iterated else {})

    def verdict(self, terms: dict[str, Terms], with_function: bool = True) -> Verdict:
        results, zeros = {}, {}
        for name, value in self.fine.values.items():
            results[name] = from_terms(value, terms[name] | self._floor(name))
            if np.max(np.abs(value)) <= 10 * np.max(sum(terms[name].values())) + ROUNDING * self.fine.size_of(name):
                zeros[name] = self.fine.zero(name, self.typical[:SAMPLES])
        within = {report.name: report.tol for report in self.fine.outline.reports}
        error = float(np.nan_to_num(sum(terms[SOLUTION].values()) + ROUNDING, nan=np.inf, posinf=np.inf))
        return judge(results, self.tol, within=within, zeros=zeros, solution_error=error if with_function else None)

    def excesses(self) -> dict[str, dict[str, float]]:
        """For each kind of error, its size over what each result and the function may have."""
        terms = self.terms()
        slack = FUNCTION_SLACK[self.fine.space.dimension] if self.fine.values else 1
        aim = min(slack * self.tol, max(ROUGHEST_FUNCTION, self.tol))
        allowed = {**self.verdict(terms, with_function=False).allowed, SOLUTION: aim}

        def excess(name: str, kind: str) -> float:
            size = np.max(terms[name].get(kind, 0.0))
            return float(np.nan_to_num(size / np.float64(allowed[name]), nan=np.inf, posinf=np.inf)) if size else 0.0

        return {kind: {name: excess(name, kind) for name in allowed} for kind in ("mesh", "time step", "truncation")}

    def field(self, decays: bool) -> MeshField:
        fine, wide = self.fine, self.wide or (self.coarse if self.fine.space.far.any() else None)
        integrals = fine.integrals if fine.outline.integrals.measures else None
        unknowns = fine.unknown, self.coarse.unknown, wide.unknown if wide else None
        between = self.between.unknown if self.between and fine.outline.time else None
        return MeshField(
            *unknowns, self.typical, decays and not fine.outline.has("infinity"), fine.eigenvalue, integrals, between
        )
