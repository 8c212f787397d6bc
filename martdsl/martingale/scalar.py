"""Problems with one unknown function: boundary-value and Poisson problems, and principal eigenfunctions."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from martdsl.errors import MartError
from martdsl.martingale import batches
from martdsl.martingale.correction import CONSTANT, Correction
from martdsl.martingale.field import Reach, Solved
from martdsl.martingale.model import Model
from martdsl.martingale.optimiser import Batch
from martdsl.martingale.region import Region
from martdsl.martingale.runs import Runs
from martdsl.martingale.verdict import Measured, Verdict, judge
from martdsl.symbolic.outline import Floats


class ScalarTask:
    def __init__(self, model: Model, region: Region, rng: np.random.Generator) -> None:
        self.model, self.region, self.rng = model, region, rng
        self.runs, self.trained = Runs(model, region.typical, rng), [region.typical[:2048], region.anchors]
        self.runs.trust(np.concatenate(self.trained))
        self.rounds = 0

    def adopt(self, model: Model) -> None:
        self.model = self.runs.model = model

    def begin(self) -> Floats:
        model, x = self.model, self.region.typical[:1024]
        theta = model.host.network.initial(self.rng)
        if model.ergodic:
            local = model.host.local(theta, x)
            model.host.network.unpack(theta).spectrum[:] = (
                -np.median(local.residual / local.mass) * model.design.time_unit
            )
        return theta

    def batch(self, theta: Floats, count: int) -> tuple[Floats, Batch]:
        model, region = self.model, self.region
        on_edge = count // batches.EDGE_SHARE if model.soft_faces else 0
        x, weights = region.spread_out(count - on_edge, self.rng), np.ones(count - on_edge)
        if model.ergodic and (model.design.form == "log" or not region.bounded):
            if self.rounds > 1 and (model.design.form == "log" or self.rounds % 4 == 0):
                self.runs.stir(theta)
            x, weights = self._with_walkers(x)
        self.rounds += 1
        self.trained = [*self.trained[-5:], x]
        self.runs.trust(np.concatenate([*self.trained, self.runs.walkers, region.anchors]))
        edges = [batches.boundary(model, theta, region, on_edge, self.rng)] if on_edge else []
        return theta, batches.joined([batches.interior(model, x, weights), *edges])

    def _with_walkers(self, x: Floats) -> tuple[Floats, Floats]:
        """Most points follow the stationary law. Some are stretched into its tails, where they count for less."""
        rng, domain, design = self.rng, self.model.domain, self.model.design
        kept = len(x) // 2 if self.region.bounded else len(x) // 8
        walkers = np.concatenate([self.runs.walkers, *self.runs.visited[-3:]])
        walkers, weights = rng.choice(walkers, len(x) - kept, replace=len(x) - kept > len(walkers)), np.ones(len(x))
        if not self.region.bounded:
            centres = design.well_centres if len(design.well_centres) else design.centre[None]
            nearest = centres[
                np.argmin(
                    [np.sum(((walkers - c) / design.length) ** 2 * ~domain.finite, axis=1) for c in centres], axis=0
                )
            ]
            offsets = (walkers - nearest) * ~domain.finite
            stretch = (
                (rng.random((len(walkers), 1)) < 0.4)
                * rng.random((len(walkers), 1))
                * 1.2
                / np.sqrt(np.sum(~domain.finite))
            )
            stretch *= domain.clearance(walkers + stretch * offsets)[:, None] > 0
            squares = np.sum((offsets / offsets.std(axis=0).clip(1e-300)) ** 2, axis=1)
            walkers = walkers + stretch * offsets
            weights[kept:] = np.maximum(np.exp(-squares * ((1 + stretch[:, 0]) ** 2 - 1) / 8), 0.02)
            weights[:kept] = 0.3
        return np.concatenate([x[:kept], walkers]), weights

    def first_target(self, theta: Floats, tol: float) -> float:
        """The residual at which the tolerance may first hold."""
        model = self.model
        if model.design.form == "log" and not model.program.outline.reports:
            allowed = tol * max(abs(model.host.network.unpack(theta).spectrum[0, 0]), 0.1)
            return float(min(40 * allowed, allowed**0.5))
        return 10 * tol

    def solved(self, theta: Floats) -> Solved:
        runs, model = self.runs, self.model
        reach = Reach.of(
            model, np.concatenate([*self.trained, runs.walkers, self.region.anchors]), runs.lower, runs.upper
        )
        return Solved(model, theta, reach, runs.walkers if model.design.form == "log" else self.region.typical)

    def verdicts(self, theta: Floats, tol: float) -> Iterator[tuple[Solved, Verdict]]:
        """Each rests on more paths than the last."""
        outline = self.model.program.outline
        if self.model.ergodic:
            self.runs.stir(theta, 4)
        correction = Correction(self.solved(theta), self.runs, self.rng)
        while True:
            correction.repeat()
            results, solved = correction.measured(), correction.solved
            if constant := results.pop(CONSTANT, None):
                if outline.eigenvalue:
                    value = np.reshape(
                        outline.eigenvalue.sign * constant.value, (1,) if outline.eigenvalue.modes else ()
                    )
                    parts = (np.reshape(part, value.shape) for part in constant[1:4])
                    results = {outline.eigenvalue.name: Measured(value, *parts, constant.typical), **results}
                    solved = replace(solved, eigenvalue=value)
                elif outline.kind != "poisson":
                    self._require_zero(constant, tol)
            yield solved, judge(outline, results, correction.solution_error(), tol, self.region.bounded)

    def refine(self) -> None:
        self.runs.refinement = min(2 * self.runs.refinement, 8)

    def _require_zero(self, constant: Measured, tol: float) -> None:
        """The solver frees a constant that the problem, as written, sets to zero."""
        if not abs(constant.value) > 4 * constant.error + 0.3 * tol * constant.typical:
            return
        span = self.model.host.equation.span
        if self.model.design.form == "log":
            raise MartError(
                f"the equation has no positive solution to normalise: its operator decays at the rate {constant.value:.3g}",
                span,
                "check the signs and the boundary conditions, or ask for an `eigenvalue`",
            )
        raise MartError(
            "there is no solution: the source and the boundary flux do not balance, as a pure Neumann problem needs"
            f" (the mean source is off by {abs(constant.value) * self.model.design.unit:.3g})",
            span,
            "make their integrals compatible, or fix the value on some part of the boundary",
        )
