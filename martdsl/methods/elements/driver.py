"""Solves at two orders on each mesh, and refines until their difference is within the tolerance.

The error that is stated then rests on more answers: one of the order between, with longer steps in time, and one
whose unbounded sides reach further.
"""

import logging
import time
from contextlib import suppress
from dataclasses import replace
from typing import NoReturn

import numpy as np

from martdsl.codegen.program import Program
from martdsl.errors import MartError, UnsupportedError
from martdsl.estimate import OUT_OF_TIME, Limit
from martdsl.estimate.verdict import ORDER_ONE, SOLUTION, Verdict
from martdsl.methods.elements import marking
from martdsl.methods.elements.field import SAFETY, MeshField, Unknown
from martdsl.methods.elements.galerkin import Galerkin
from martdsl.methods.elements.mesh.grid import Grid, Mesh
from martdsl.methods.elements.operators import operator_of
from martdsl.methods.elements.plan.layout import Layout
from martdsl.methods.elements.reports import Reports
from martdsl.methods.elements.rounds import Round
from martdsl.methods.elements.solvers.answer import Answer, NoSolutionError
from martdsl.methods.elements.solvers.ground_state import solve_ground_state
from martdsl.methods.elements.solvers.spectrum import aligned, solve_spectrum
from martdsl.methods.elements.solvers.steady import solve_steady
from martdsl.methods.elements.solvers.stepping import March, coarser_steps
from martdsl.methods.elements.space import Space
from martdsl.results import DEFAULT_TOLERANCE, Listener, Outcome, Progress, Settings
from martdsl.symbolic.outline import Floats

LOG = logging.getLogger(__name__)

MOST_UNKNOWNS = {1: 200_000, 2: 300_000, 3: 130_000}  # by dimension; they keep the memory under 2 GB
LOWEST_ORDER = 4
PILOT_ORDER = 3
MOST_ROUNDS = 60
MOST_WIDENINGS = 24
MOST_WELL_HALVINGS = 6
MOST_POLISHES = 3  # rounds for the function alone, once the results are within the tolerance
UNBOUND = 5  # widenings, after which a mode that still fills the mesh belongs to a continuous spectrum
RETRIES = 3  # on finer meshes, of an iteration that fails
PATIENT_SHARE = 0.1  # of the time: after that, a failed iteration leaves the problem to the next method
PATIENCE = 5  # refinements without progress
ROUGHEST_BAR = 0.1  # relative
NEAR = 2.5  # an excess that one more order will remove
GRACE = 1.5  # seconds past the limit, to finish the first answer
SHORTEST_STEP_TOL = 1e-12
MESH_LIMIT = Limit("the mesh is as fine as memory allows", "loosen --tol")
UNCONFINED = Limit(
    "the highest modes spread as far as the mesh does", "ask for fewer modes, or end the domain at a wall"
)
NO_PROGRESS = Limit("more work does not lessen it", "check that the result is finite and well defined, or loosen --tol")


class OutOfTimeError(Exception):
    pass


class Refinement:
    def __init__(self, program: Program, settings: Settings, listener: Listener) -> None:
        self.program, self.outline, self.listener = program, program.outline, listener
        self.deadline = time.monotonic() + settings.max_time
        self._give_up = time.monotonic() + PATIENT_SHARE * settings.max_time
        self.tol = settings.tol or DEFAULT_TOLERANCE
        self.least_tol = min([self.tol, *(report.tol for report in self.outline.reports if report.tol)])
        self.step_tol = min(self.least_tol / 10, 1e-4)
        self.operator = operator_of(program)
        self.layout = Layout(self.operator)
        self.mesh: Mesh = self.layout.mesh()
        self.order = self._first_order()
        self._best: tuple[Verdict, MeshField, tuple[str, ...]] | None = None
        self._earlier: Round | None = None
        self._captures = self.outline.has("first-order")  # kinks and shocks; also once an iteration has failed
        self._truncation: dict[str, Floats] = {}  # of each result, when it was last measured

    def _first_order(self) -> int:
        """High where the solution is likely to be smooth and a cell is cheap."""
        size, outline = self.operator.dimension, self.outline
        if not isinstance(self.mesh, Grid):
            return 4 if size == 3 and self.least_tol >= 1e-3 else 5 if size == 3 or self.least_tol > 1e-5 else 6
        if size == 3:
            return 4 if self.mesh.has_holes else 6 if len(self.mesh.groups()) <= 216 and not outline.time else 5
        return 8 if self.operator.smooth and (size == 1 or self.least_tol < 1e-5 or not outline.time) else 6

    def check_time(self) -> None:
        if time.monotonic() > self.deadline + (0 if self._best else GRACE):
            raise OutOfTimeError

    def check_walls(self) -> None:
        """Each part of the boundary that needs a condition has one at all times, and each line holds somewhere."""
        outline, galerkin, layout = self.outline, self._discretised(2), self.layout
        if (
            outline.eigenvalue
            and self.operator.linear
            and layout.far.any()
            and not (outline.boundaries or outline.has("system"))
        ):
            names = ("log_density",) if outline.weighted_laplacian else ("lower_order", "diffusion", "mass")
            if not (self.program.facts.depends_on_position(*names) or outline.jumps):
                self._refuse_unbound()
        breaks = np.unique([0, *layout.switching_times, layout.duration])
        times = np.array([self.operator.time_at(elapsed) for elapsed in (breaks[1:] + breaks[:-1]) / 2] or [0.0])
        galerkin.walls.require_used(times)
        for moment in times[1:]:
            galerkin.choose_walls(moment)

    def run(self) -> Outcome:
        try:
            self.check_walls()
            if self.outline.has("nonlinear-eigenvalue"):
                self._plan_for_ground_state()
            limit = self._refine()
        except OutOfTimeError:
            limit = OUT_OF_TIME
        except MemoryError:
            limit = MESH_LIMIT
        if self._best is None:
            if limit is not OUT_OF_TIME:
                raise UnsupportedError(f"no mesh gives an answer: {limit.reason}")
            return Outcome(
                "failed",
                {},
                None,
                {},
                warnings=(f"There is no answer yet, and {limit.reason}. To go on, {limit.remedy}.",),
            )
        return self._outcome(limit)

    def _plan_for_ground_state(self) -> None:
        """The first mesh suits the linear problem, whose state may be far narrower. A rough answer gives the level."""
        with suppress(NoSolutionError):
            levels = self._solve(PILOT_ORDER, None).eigenvalues
            assert levels is not None
            self.layout = Layout(self.operator, float(levels[0].real))
            self.mesh = self.layout.mesh()
            self.order = self._first_order()

    def _refine(self) -> Limit:
        failures, widenings, polished, steps_only = 0, 0, 0, False
        history: list[float] = []  # the mesh's excess before each refinement
        for _ in range(MOST_ROUNDS):
            try:
                if steps_only and self._earlier:
                    now = self._with_shorter_steps(self._earlier)
                else:
                    now = self._solved_round(measure_reach=not history or widenings > 0)
                steps_only = False
            except NoSolutionError:
                LOG.debug("no solution on %d cells", len(self.mesh.groups()))
                if (failures := failures + 1) > RETRIES or (self._best is None and time.monotonic() > self._give_up):
                    return Limit("the iteration does not converge on a finer one", "give a `guess`, or loosen --tol")
                self._earlier, groups, self._captures = None, self.mesh.groups(), True
                self._adopt(self.mesh.refined(np.bincount(groups.ravel()) > 0, np.zeros(groups.max() + 1)))
                continue
            excesses, verdict = now.excesses(), self._keep(now)
            LOG.debug(
                "order %d, %d cells, %d unknowns, %d steps: %s %s",
                self.order,
                len(now.mass),
                now.fine.space.size,
                len(now.fine.answer.function.elapsed),
                excesses,
                now.fine.values,
            )
            mesh, steps, reach = (max(each.values()) for each in excesses.values())
            stalled = len(history) > 1 and mesh > 0.7 * history[-2]
            polished += verdict.converged
            function = sum(each[SOLUTION] for each in excesses.values())
            if verdict.converged and (stalled or function <= 1 or polished > MOST_POLISHES):
                break
            self._earlier = now
            if reach > max(0.3, mesh if mesh < 0.8 else 10 * mesh):
                if (widenings := widenings + 1) > MOST_WIDENINGS:
                    break
                if widenings > UNBOUND and self.outline.eigenvalue and now.terms()[SOLUTION]["truncation"] > ORDER_ONE:
                    if (self.outline.eigenvalue.modes or 1) > 1:
                        return UNCONFINED
                    self._refuse_unbound()
                self._adopt(self.mesh.widened())
                history = history[:1] and [np.inf]
            elif steps > max(0.3, 2 * mesh) and self.step_tol > SHORTEST_STEP_TOL:
                self.step_tol = max(self.step_tol / float(np.clip(5 * steps, 4, 1e3)), SHORTEST_STEP_TOL)
                steps_only = max(mesh, reach) < 0.4
            else:
                history.append(mesh)
                if len(history) > PATIENCE + 2 and not min(history[-PATIENCE:]) < 0.7 * min(history[:-PATIENCE]):
                    break
                self.step_tol /= 4 if stalled else float(np.clip(5 * steps, 1, 10))
                if (
                    self.operator.dimension == 3
                    and mesh < NEAR
                    and self._fits(self.mesh, self.order + 1)
                    and self.order < 8
                ):
                    self.order += 1  # the least that can be added there
                    continue
                self._adopt(self._refined(now, excesses["mesh"], everywhere=stalled and len(history) % 3 == 0))
        return NO_PROGRESS

    def _discretised(self, order: int, spare: bool = False) -> Galerkin:
        space = Space(self.mesh, order, spare)
        return Galerkin(self.operator, space, self.layout.decays, self.check_time, self._captures)

    def _solve(self, order: int, earlier: Answer | None, spare: bool = False, steps: Floats | None = None) -> Answer:
        galerkin = self._discretised(order, spare)
        try:
            if self.outline.time:
                return March(galerkin, self.layout, self.step_tol).run(steps)
            if self.outline.has("nonlinear-eigenvalue"):
                return solve_ground_state(galerkin, earlier, self.least_tol)
            if self.layout.stated.is_spectral:
                return solve_spectrum(galerkin, earlier, self.least_tol)
            return solve_steady(galerkin, self.layout.core, earlier, self.least_tol)
        except np.linalg.LinAlgError:
            raise NoSolutionError from None

    def _reports(self, answer: Answer, like: Reports | None = None) -> Reports:
        if like:
            answer = replace(
                answer if answer.eigenvalues is None or not self.operator.linear else aligned(answer, like.answer),
                adjoint=None,
            )
        return Reports(self.program, answer, Unknown(self.operator, answer.function))

    def _solved_round(self, measure_reach: bool) -> Round:
        order, steps = self.order, None
        if self.outline.time:
            high = self._solve(order, None)
            low = self._solve(order - 2, None, steps=(steps := high.function.elapsed))
        else:
            low = replace(self._solve(order - 2, self._earlier.fine.answer if self._earlier else None), adjoint=None)
            for _ in range(MOST_WELL_HALVINGS if self.outline.eigenvalue else 0):
                if not np.any(hidden := marking.unresolved_wells(low)):
                    break
                self._adopt(self.mesh.refined(*marking.marked(self.mesh.groups(), [(np.inf, hidden)], 1.0)))
                low = replace(self._solve((order := self.order) - 2, None), adjoint=None)
            high = self._solve(order, low)
        fine = self._reports(high)
        shares, mass = marking.indicators(fine, self.layout.decays)
        fine.answer = high = replace(high, adjoint=None)
        now = Round(
            self.tol, self.step_tol, fine, self._reports(low, fine), marking.typical_points(fine, mass), mass, shares
        )
        self._require_balance(now)
        nearly = max(now.excesses()["mesh"].values()) < 0.8
        try:
            # At the lowest order, a spare cell's own error would hide that of the reach.
            later = order == LOWEST_ORDER and nearly and not self.outline.time
            if self.layout.far.any() and (nearly or measure_reach) and not later:
                now.narrow, now.wide = now.coarse, self._reports(self._solve(order - 2, low, True, steps), fine)
            if nearly and max(now.excesses()["truncation"].values()) < 1:
                longer = None if steps is None else coarser_steps(steps, self.layout)
                between = self._reports(self._solve(order - 1, high, steps=longer), fine)
                if self.layout.far.any() and later:
                    now.narrow, now.wide = between, self._reports(self._solve(order - 1, high, True), fine)
                now.between = between
        except OutOfTimeError:
            self._keep(now)
            raise
        return now

    def _with_shorter_steps(self, earlier: Round) -> Round:
        """On the same mesh, whose own error is known."""
        high = replace(self._solve(self.order, None), adjoint=None)
        between = self._solve(self.order - 1, None, steps=coarser_steps(high.function.elapsed, self.layout))
        fine = self._reports(high)
        return replace(
            earlier,
            step_tol=self.step_tol,
            fine=fine,
            between=self._reports(between, fine),
            paired=earlier.paired or earlier.fine,
        )

    def _keep(self, now: Round) -> Verdict:
        """An answer that is not confirmed leans on the round before for its error, and never counts as converged."""
        terms = now.terms()
        for name, own in terms.items():
            if self.layout.far.any():
                own["truncation"] = self._truncation[name] = own.get("truncation", self._truncation.get(name, np.inf))
            if not now.between and name != SOLUTION:
                value, before = now.fine.values[name], self._earlier.fine.values.get(name) if self._earlier else None
                own["mesh"] = np.maximum(
                    2 * np.abs(value - now.coarse.values.get(name, 0.0)) * SAFETY,
                    np.inf if before is None else np.abs(value - before),
                )
                own |= {"time step": 100 * self.step_tol * np.abs(value)} if self.outline.time else {}
        verdict = now.verdict(terms)
        if verdict.converged and not now.between:
            verdict = replace(verdict, excesses={**verdict.excesses, verdict.worst: 1.1})
        if self._best is None or not verdict.excess > 3 * self._best[0].excess:
            self._best = verdict, now.field(self.layout.decays), now.fine.answer.remarks
            self.listener(Progress("refining", outcome=None if verdict.converged else self._outcome(OUT_OF_TIME)))
        return verdict

    def _outcome(self, limit: Limit) -> Outcome:
        assert self._best is not None
        verdict, field, remarks = self._best
        if limit is NO_PROGRESS and not verdict.converged:  # then a large difference may be the least of what is wrong
            lost = [name for name, excess in verdict.excesses.items() if excess * self.tol > ROUGHEST_BAR]
            results = {
                name: replace(each, error=None) if name in lost else each for name, each in verdict.results.items()
            }
            verdict = replace(verdict, results=results)
        outcome = verdict.outcome(*field.saved(), limit)
        return replace(outcome, warnings=(*outcome.warnings, *remarks))

    def _refined(self, now: Round, excesses: dict[str, float], everywhere: bool) -> Mesh:
        least = min(0.4, max(excesses.values()))
        needs = excesses | {SOLUTION: excesses[SOLUTION] ** 2}  # the function's shares are squares
        errors = [
            (needs[name], each.cells)
            for name in excesses
            if excesses[name] >= least
            for each in now.shares.get(name, ())
        ]
        if SAFETY * (gaps := marking.contact_gaps(now.fine)).max() > 0.3 * self.least_tol:
            errors, everywhere = [(np.inf, np.repeat(gaps[:, None], self.operator.dimension, axis=1))], False
        if everywhere or not any(error.any() for _, error in errors):  # the highest degrees miss a rough integrand
            errors.append((np.inf, np.repeat(np.sqrt(now.mass)[:, None], self.operator.dimension, axis=1)))
        for reach in (1, 1 / 2, 1 / 4, 1 / 8):  # less of the error, if the memory would not hold that
            marks = marking.marked(self.mesh.groups(), errors, reach * marking.BULK[self.operator.dimension])
            if self._fits(mesh := self.mesh.refined(*marks), self.order if reach > 1 / 4 else LOWEST_ORDER):
                break
        return mesh

    def _fits(self, mesh: Mesh, order: int) -> bool:
        size = self.operator.dimension
        cubes = len(mesh.groups()) / (1 if isinstance(mesh, Grid) else (1, 2, 4)[size - 1])
        return bool(cubes * order**size * self.operator.components ** (1 + (size > 1)) <= MOST_UNKNOWNS[size])

    def _adopt(self, mesh: Mesh) -> None:
        """At a lower order if the mesh has outgrown the present one."""
        while not self._fits(mesh, self.order):
            if self.order == LOWEST_ORDER:
                raise MemoryError
            self.order -= 1
        self.mesh = mesh

    def _refuse_unbound(self) -> NoReturn:
        message = "found no bound state: nothing confines the eigenfunction on this unbounded domain"
        span = self.outline.eigenvalue.span if self.outline.eigenvalue else None
        raise MartError(message, span, "add a well, or end the domain at a wall")

    def _require_balance(self, now: Round) -> None:
        fine, coarse = now.fine.answer.imbalance, now.coarse.answer.imbalance
        if abs(fine - coarse) < 0.01 * fine and self.outline.equation:
            other = (
                "give the limit with `boundary ... at infinity`"
                if self.layout.far.any()
                else "fix the unknown somewhere"
            )
            message = "there is no solution: the source and the flux through the boundary do not balance"
            raise MartError(message, self.outline.equation.span, f"make their integrals agree, or {other}")
