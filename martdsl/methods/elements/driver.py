"""Solves at two orders on each mesh, and refines until their difference is within the tolerance.

The error that is stated then rests on more answers: one of the order between, with longer steps in time, and one
whose unbounded sides reach twice as far.
"""

import logging
import time
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from martdsl.codegen.program import Program
from martdsl.errors import MartError, UnsupportedError
from martdsl.estimate import OUT_OF_TIME, Limit, from_terms, judge
from martdsl.estimate.verdict import SOLUTION, Verdict
from martdsl.methods.elements import marking
from martdsl.methods.elements.field import FAR_SAFETY, SAFETY, MeshField, Unknown
from martdsl.methods.elements.galerkin import Galerkin
from martdsl.methods.elements.layout import Layout
from martdsl.methods.elements.mesh.grid import Grid, Mesh
from martdsl.methods.elements.operators import operator_of
from martdsl.methods.elements.reports import Reports
from martdsl.methods.elements.solvers.answer import Answer, NoSolutionError
from martdsl.methods.elements.solvers.spectrum import aligned, solve_spectrum
from martdsl.methods.elements.solvers.steady import solve_steady
from martdsl.methods.elements.solvers.stepping import March, coarser_steps
from martdsl.methods.elements.space import Space
from martdsl.results import DEFAULT_TOLERANCE, Listener, Outcome, Progress, Settings
from martdsl.symbolic.outline import Floats

LOG = logging.getLogger(__name__)

# By dimension. The most unknowns keep the memory under 2 GB.
MOST_UNKNOWNS = {1: 200_000, 2: 400_000, 3: 130_000}
FUNCTION_SLACK = {1: 10, 2: 10, 3: 100}  # where there are reports, the function's own error may be so many tolerances
ROUGHEST_FUNCTION = 0.05
ROUNDING = 1e-11
MOST_ROUNDS = 40
MOST_WIDENINGS = 24
RETRIES = 3  # on finer meshes, of an iteration that fails
MESH_LIMIT = Limit("the mesh is as fine as memory allows", "loosen --tol")
NO_PROGRESS = Limit(
    "a finer mesh does not lessen it", "check that the result is finite and well defined, or loosen --tol"
)


class OutOfTimeError(Exception):
    pass


@dataclass(eq=False)
class Round:
    """The answers on one mesh."""

    fine: Reports
    coarse: Reports
    typical: Floats
    mass: Floats  # of the typical points in each cell
    found: marking.Indicators
    between: Reports | None = None
    wide: Reports | None = None


class Refinement:
    def __init__(self, program: Program, settings: Settings, listener: Listener) -> None:
        self.program, self.outline, self.listener = program, program.outline, listener
        self.deadline = time.monotonic() + settings.max_time
        self.tol = settings.tol or DEFAULT_TOLERANCE
        self.least_tol = min([self.tol, *(report.tol for report in self.outline.reports if report.tol)])
        self.step_tol = min(self.least_tol / 3, 1e-4)
        self.operator = operator_of(program)
        self.layout = Layout(self.operator)
        self.mesh: Mesh = self.layout.mesh()
        self.order = self._choose_order()
        self.best: tuple[Verdict, MeshField, tuple[str, ...]] | None = None
        self._earlier: Round | None = None

    def _choose_order(self) -> int:
        size, smooth = self.operator.dimension, not (self.outline.obstacle or self.outline.control)
        if not isinstance(self.mesh, Grid):
            return 4 if size == 3 and self.least_tol >= 1e-3 else 5 if size == 3 or self.least_tol > 1e-6 else 6
        if size == 3:
            return (
                6
                if len(self.mesh.groups()) <= 216 and not self.outline.time
                else 4
                if len(self.mesh.groups()) > 64
                else 5
            )
        return 8 if smooth and (size == 1 or self.least_tol < 1e-5) else 6

    def check_time(self) -> None:
        if time.monotonic() > self.deadline + (0 if self.best else 1.5):
            raise OutOfTimeError

    def discretised(self, order: int, spare: bool = False) -> Galerkin:
        return Galerkin(self.operator, Space(self.mesh, order, spare), self.layout.decays, self.check_time)

    def _solve(self, order: int, earlier: Answer | None, spare: bool = False, steps: Floats | None = None) -> Answer:
        galerkin = self.discretised(order, spare)
        try:
            if self.outline.time:
                return March(galerkin, self.layout, self.step_tol).run(steps)
            if self.layout.is_spectral:
                return solve_spectrum(galerkin, earlier, self.least_tol)
            return solve_steady(galerkin, self.layout.core, earlier, self.least_tol)
        except np.linalg.LinAlgError:
            raise NoSolutionError from None

    def _reports(self, answer: Answer, like: Reports | None = None) -> Reports:
        if like:
            answer = replace(aligned(answer, like.answer) if answer.eigenvalues is not None else answer, adjoint=None)
        return Reports(self.program, answer, Unknown(self.operator, answer.function))

    def _two_orders(self) -> Round:
        earlier = self._earlier.fine.answer if self._earlier else None
        if self.outline.time:
            high = self._solve(self.order, None)
            low = self._solve(self.order - 2, None, steps=high.function.elapsed)
        else:
            low = replace(self._solve(self.order - 2, earlier), adjoint=None)
            high = self._solve(self.order, low)
        fine = self._reports(high)
        found = marking.indicators(fine, list(fine.values), self.layout.core)
        fine.answer = replace(high, adjoint=None)
        mass = marking.typical_mass(fine, found.visits, self.layout.decays)
        return Round(fine, self._reports(low, fine), marking.typical_points(fine, mass), mass, found)

    def _widen_witness(self, now: Round) -> None:
        if self.layout.far.any() and now.wide is None:
            steps = now.fine.answer.function.elapsed if self.outline.time else None
            now.wide = self._reports(self._solve(self.order - 2, now.coarse.answer, True, steps), now.fine)

    def _confirm(self, now: Round) -> None:
        steps = coarser_steps(now.fine.answer.function.elapsed, self.layout) if self.outline.time else None
        now.between = self._reports(self._solve(self.order - 1, now.fine.answer, steps=steps), now.fine)
        self._widen_witness(now)

    def _terms(self, now: Round, gap: Callable[[Reports, Reports], Floats]) -> dict[str, Floats]:
        terms = {"mesh": SAFETY * gap(now.fine, now.coarse)}
        if now.between and self.outline.time:
            terms["time step"] = SAFETY * gap(now.fine, now.between)
        elif now.between:
            terms["mesh"] = np.maximum(terms["mesh"], SAFETY * gap(now.fine, now.between))
        if now.wide:
            terms["truncation"] = FAR_SAFETY * gap(now.coarse, now.wide)
        return terms

    def _verdict(self, now: Round, provisional: bool = False) -> tuple[Verdict, dict[str, Floats]]:
        """And the terms of the function's own error. A provisional one, for a solve cut short, leans on the round before."""
        samples: dict[Reports, Floats] = {}

        def function_gap(first: Reports, second: Reports) -> Floats:
            for each in (first, second):
                if each not in samples:
                    samples[each] = each.unknown.at(now.typical[: marking.TYPICAL_POINTS // 4], 0).value
            gap = np.linalg.norm(samples[first] - samples[second])
            return np.asarray(gap / np.linalg.norm(samples[first]) if gap else 0.0)

        results, zeros = {}, {}
        for name, value in now.fine.values.items():

            def gap(first: Reports, second: Reports, name: str = name) -> Floats:
                return np.asarray(np.abs(first.values.get(name, 0.0) - second.values.get(name, 0.0)))

            terms = self._terms(now, gap)
            if provisional and not now.between:
                earlier = gap(now.fine, self._earlier.fine) if self._earlier else np.inf
                terms["mesh"] = np.maximum(2 * terms["mesh"], earlier)
                if self.outline.time:
                    terms["time step"] = 30 * self.step_tol * np.abs(value)
                if self.layout.far.any() and not now.wide:
                    terms["truncation"] = self._truncation.get(name, np.inf)
            elif now.wide:
                self._truncation[name] = terms["truncation"]
            results[name] = from_terms(value, terms | {"rounding": ROUNDING * np.abs(value)})
            if np.max(np.abs(value)) < 10 * np.max(sum(terms.values())) + 1e-9 * self._size(now):
                zeros[name] = now.fine.zero(name, now.typical[:256])
        terms = {name: term / SAFETY for name, term in self._terms(now, function_gap).items()}
        slack = FUNCTION_SLACK[self.operator.dimension] if results else 1
        aim = min(slack * self.tol, max(ROUGHEST_FUNCTION, self.tol))
        within = {report.name: report.tol for report in self.outline.reports}
        error = float(sum(terms.values())) + ROUNDING
        verdict = judge(
            results, self.tol, within=within, zeros=zeros, solution_error=error if np.isfinite(error) else np.inf
        )
        return verdict, {name: term / aim for name, term in terms.items()}

    def _size(self, now: Round) -> float:
        return max([float(np.max(np.abs(value))) for value in now.fine.values.values()] + [1.0])

    def _field(self, now: Round) -> MeshField:
        fine = now.fine
        integrals = fine.integrals if self.outline.integrals.measures else None
        decays = self.layout.decays and not self.outline.has("infinity")
        wide = now.wide.unknown if now.wide else now.coarse.unknown if self.layout.far.any() else None
        return MeshField(fine.unknown, now.coarse.unknown, wide, now.typical, decays, fine.eigenvalue, integrals)

    def _keep(self, now: Round) -> None:
        verdict = self._verdict(now, provisional=True)[0]
        if now.between is None and verdict.converged:  # it is not yet confirmed
            verdict = replace(verdict, excesses={**verdict.excesses, verdict.worst: 1.01})
        if (
            self.best is None
            or verdict.excess <= max(3 * self.best[0].excess, 1)
            or not np.isfinite(self.best[0].excess)
        ):
            self.best = verdict, self._field(now), now.fine.answer.remarks
            self.listener(Progress("refining", outcome=self._outcome(OUT_OF_TIME)))

    def _outcome(self, limit: Limit) -> Outcome:
        assert self.best is not None
        verdict, field, remarks = self.best
        outcome = verdict.outcome(*field.saved(), limit)
        return replace(outcome, warnings=(*outcome.warnings, *remarks))

    def _excesses(self, now: Round, term: str) -> dict[str, float]:
        """That term over what is allowed, for each result and for the function."""
        verdict, function = self._verdict(now)
        excesses = {SOLUTION: float(function.get(term, 0.0))}
        for name, allowed in verdict.allowed.items():
            budget = verdict.results[name].budget
            size = (
                float(np.max(budget.get(term, 0.0)))
                if verdict.results[name].error is not None or budget
                else np.inf * (term == "mesh" or 0)
                if term == "mesh"
                else 0.0
            )
            excesses[name] = size / allowed if size and allowed > 0 else np.inf if size else 0.0
        return {name: np.inf if np.isnan(excess) else excess for name, excess in excesses.items()}

    def run(self) -> Outcome:
        self._truncation: dict[str, Floats] = {}
        try:
            limit = self._refine()
        except OutOfTimeError:
            limit = OUT_OF_TIME
        except MemoryError:
            limit = MESH_LIMIT
        if self.best is None:
            raise UnsupportedError(
                f"no mesh gave an answer before {'time' if limit is OUT_OF_TIME else 'memory'} ran out"
            )
        return self._outcome(limit)

    def _refine(self) -> Limit:
        failures, widenings, history = 0, 0, []
        self._check_walls()
        for _ in range(MOST_ROUNDS):
            try:
                now = self._two_orders()
                mesh = max(self._excesses(now, "mesh").values())
                if mesh < 0.7:
                    self._confirm(now)
                elif not history or widenings > len(history):
                    self._widen_witness(now)
            except NoSolutionError:
                if (failures := failures + 1) > RETRIES:
                    if self.best is None:
                        raise UnsupportedError("the iteration on the mesh finds no solution") from None
                    return NO_PROGRESS
                self._earlier, groups = None, self.mesh.groups()
                self._adopt(self.mesh.refined(np.bincount(groups.ravel()) > 0, np.ones(groups.max() + 1)))
                continue
            self._check_balance(now)
            self._keep(now)
            excesses = {term: self._excesses(now, term) for term in ("mesh", "time step", "truncation")}
            worst = {term: max(each.values()) for term, each in excesses.items()}
            LOG.debug(
                "order %d, %d cells, %d unknowns, %d steps: %s %s",
                self.order,
                len(now.mass),
                now.fine.space.size,
                len(now.fine.answer.function.elapsed),
                excesses,
                now.fine.values,
            )
            assert self.best is not None
            function = sum(each[SOLUTION] for each in excesses.values())
            if (
                now.between
                and self._verdict(now)[0].converged
                and (function <= 1 or (now.fine.values and len(history) > 5 and function > history[-2] / 2))
            ):
                return NO_PROGRESS
            self._earlier = now
            if worst["truncation"] > max(0.25, min(worst["mesh"], 1e3) / 3):
                if (widenings := widenings + 1) > MOST_WIDENINGS:
                    return NO_PROGRESS
                self._adopt(self.mesh.widened())
                if worst["mesh"] < 1 or not history:
                    continue
                continue
            if worst["time step"] > 0.3:
                self.step_tol = max(self.step_tol / float(np.clip(4 * worst["time step"], 4, 100)), 1e-12)
                if worst["mesh"] < 0.5 and self.step_tol > 1e-12 and now.between and not history[-1:] == [-1.0]:
                    history.append(-1.0)
                    continue
            history.append(worst["mesh"])
            if len(history) > 8 and min(h for h in history[-5:] if h >= 0) > 0.7 * min(
                h for h in history[:-5] if h >= 0
            ):
                return NO_PROGRESS
            stalled = len(history) > 2 and history[-1] > 0.7 * history[-3] > 0 and len(history) % 3 == 0
            self._adopt(self._refined(now, excesses["mesh"], stalled))
        return NO_PROGRESS

    def _refined(self, now: Round, excesses: dict[str, float], stalled: bool) -> Mesh:
        least = min(0.4, max(excesses.values()))
        errors = [
            (excess, error)
            for name, excess in excesses.items()
            if excess >= least
            for error in now.found.errors.get(name, ())
        ]
        if excesses[SOLUTION] >= least or not errors:
            errors.append((max(excesses[SOLUTION], 1) ** 2, marking.function_errors(now.fine, now.mass)))
        if stalled or not any(
            error.any() for _, error in errors
        ):  # what the highest degrees do not show, such as a rough integrand
            errors.append((np.inf, np.repeat(np.sqrt(now.mass)[:, None], self.operator.dimension, axis=1)))
        return self.mesh.refined(*marking.marked(self.mesh.groups(), errors, self.operator.dimension))

    def _adopt(self, mesh: Mesh) -> None:
        """At a lower order if the mesh has outgrown the present one."""
        size = self.operator.dimension
        cells = len(mesh.groups()) / (1 if isinstance(mesh, Grid) else (1, 2, 6)[size - 1])
        while cells * self.order**size * self.operator.components > MOST_UNKNOWNS[size]:
            if self.order == 4:
                raise MemoryError
            self.order -= 1
        self.mesh = mesh

    def _check_walls(self) -> None:
        check_walls(self.discretised(2), self.layout)

    def _check_balance(self, now: Round) -> None:
        fine, coarse = now.fine.answer.imbalance, now.coarse.answer.imbalance
        if fine > 1e-6 and abs(fine - coarse) < 0.01 * fine and now.between and self.outline.equation:
            far = (
                "or give the limit with `boundary ... at infinity`"
                if self.layout.far.any()
                else "or fix the unknown on a part of the boundary"
            )
            raise MartError(
                "there is no solution: the source and the flux through the boundary do not balance",
                self.outline.equation.span,
                f"make their integrals agree, {far}",
            )


def check_walls(galerkin: Galerkin, layout: Layout) -> None:
    """Each part of the boundary that needs a condition has one at all times, and each line holds somewhere."""
    breaks = np.unique([0, *layout.switching_times, layout.duration])
    times = np.array([galerkin.operator.time_at(elapsed) for elapsed in (breaks[1:] + breaks[:-1]) / 2] or [0.0])
    galerkin.walls.require_used(times)
    for moment in times[1:]:
        galerkin.choose_walls(moment)
