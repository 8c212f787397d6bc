"""Problems with one unknown function: boundary-value and Poisson problems, and principal eigenfunctions."""

from collections.abc import Callable, Iterator
from typing import cast

import numpy as np

from martdsl.errors import MartError
from martdsl.methods.martingale import batches
from martdsl.methods.martingale.correction import Correction
from martdsl.methods.martingale.field import Solved
from martdsl.methods.martingale.galerkin import energy_directions, tangents
from martdsl.methods.martingale.model import Model
from martdsl.methods.martingale.optimiser import Batch
from martdsl.methods.martingale.reach import Reach
from martdsl.methods.martingale.region import Region
from martdsl.methods.martingale.runs import Runs
from martdsl.methods.martingale.verdict import Measured, Verdict, judge
from martdsl.numerics.jets import Calculus, Jet
from martdsl.symbolic.outline import Floats

STRETCHES_PER_ROUND = 4  # that take about as long


class ScalarTask:
    def __init__(self, model: Model, region: Region, rng: np.random.Generator) -> None:
        self.model, self.region, self.rng = model, region, rng
        self.runs, self.trained = Runs(model, region.typical, rng), [region.typical[:2048], region.anchors]
        self.runs.trust(np.concatenate(self.trained))
        self.rounds, self.caution = 0, 0.7
        self.outskirts: Floats | None = None  # where paths went, if too many left the region

    def adopt(self, model: Model) -> None:
        self.model = self.runs.model = model

    def begin(self) -> Floats:
        model, x = self.model, self.region.typical[:1024]
        theta = model.host.network.initial(self.rng)
        if model.design.form == "log" and not model.host.equation.self_adjoint:
            self._take_out_drift(theta)
        if len(model.design.power_law):
            self._scale_guess(theta, x)
        if model.ergodic:
            local = model.host.local(theta, x)
            model.host.network.unpack(theta).spectrum[:] = (
                -np.median(local.residual / local.mass) * model.design.time_unit
            )
        return theta

    def _scale_guess(self, theta: Floats, x: Floats) -> None:
        """Fits the gates' constants alone. With no boundary, the whole network could fit a solution that blows up."""
        host, weights = self.model.host, batches.interior(self.model, x, np.ones(len(x))).weights
        constants = host.network.unpack(theta).head[-1]
        for step in np.minimum(0.1 * 1.3 ** np.arange(16), 1):
            local = host.local(theta, x)
            value, gradient, curvature = cast(Jet, local.inputs.gates)
            rows = local.potential[:, None] * value + (gradient @ local.drift[:, :, None])[..., 0] + curvature
            rows = np.nan_to_num(rows * weights[:, None] * self.model.design.unit)
            constants -= step * np.linalg.lstsq(rows, np.nan_to_num(local.residual * weights))[0]

    def _take_out_drift(self, theta: Floats) -> None:
        """Starts log(u) at minus half the logarithm of the operator's weight, so that the first paths are confined."""
        model, x = self.model, self.region.typical[:2048]
        local, slope = model.host.local(theta, x), -model.host.weight_slope(x) / 2
        slope[:, model.design.poles % model.domain.dimension] = 0  # a polar radius has a weight, and u no pole
        if len(model.design.well_centres):
            slope -= model.host.network.reader.gates.tilt(x, Calculus(local.inputs.metric)).gradient[:, 0]
        if np.mean(np.sum((slope * model.design.length) ** 2, axis=1)) < 1e-12:
            return
        directions = list(energy_directions(model, local, self.rng))
        rows = np.concatenate([tangents(model, local, 0.0, along) for along in directions])
        wanted = np.concatenate([np.sum(slope * along, axis=1) for along in directions])
        gram, ends = rows.T @ rows, model.host.network.ends
        theta[ends[1] : ends[3]] = np.linalg.solve(
            gram + 1e-6 * np.mean(np.diag(gram)) * np.eye(len(gram)), wanted @ rows
        )

    def batch(self, theta: Floats, count: int) -> tuple[Floats, Batch]:
        model, region = self.model, self.region
        count *= 2 if model.design.form == "log" and not region.bounded and count <= 1024 else 1  # for the tails
        on_edge = count // batches.EDGE_SHARE if model.soft_faces else 0
        x, weights = region.spread_out(count - on_edge, self.rng), np.ones(count - on_edge)
        if model.ergodic and (model.design.form == "log" or not region.bounded):
            if self.rounds > 1 and (model.design.form == "log" or self.rounds % 4 == 0):
                self.runs.stir(theta)
                if self.runs.escaping(theta) > 1:  # a solution that grows at infinity: begin again, more slowly
                    theta, self.rounds, self.caution = self.begin(), 0, 3 * self.caution
                    self.runs.walkers, self.runs.visited = self.rng.choice(region.typical, self.runs.lanes), []
            x, weights = self._with_walkers(theta, x)
        if self.outskirts is not None:
            x[-len(x) // 3 :] = self.rng.choice(self.outskirts, len(x[-len(x) // 3 :]))
        self.rounds += 1
        self.trained = [*self.trained[-5:], x]
        self.runs.trust(np.concatenate([*self.trained, self.runs.walkers, region.anchors]))
        edges = [batches.boundary(model, theta, region, on_edge, self.rng)] if on_edge else []
        inside = batches.interior(model, x, weights)._replace(inertia=self._inertia(theta, x))
        if model.ergodic and inside.inertia.any():
            # A free constant times an uneven inertia could mimic any residual. One row of inertia alone holds it.
            row = np.argmax(model.log_measure(theta, x[-len(x) // 2 :])) + len(x) // 2
            inside.weights[row], inside.inertia[row] = (
                1e-6 * model.design.time_unit / model.design.unit,
                1e6 / model.design.time_unit,
            )
        return theta, batches.joined([inside, *edges])

    def _inertia(self, theta: Floats, x: Floats) -> Floats:
        """Where an equation has several solutions, short steps of its flow lead to the stable one."""
        model, design = self.model, self.model.design
        if (design.form == "direct" and model.host.equation.linear) or (
            model.ergodic and self.rounds > 7 * self.caution
        ):
            return np.zeros(len(x))
        residual = np.nan_to_num(np.abs(model.host.local(theta, x).residual)) * design.time_unit / design.unit
        return np.asarray(
            self.caution * (np.maximum(residual - 0.1, 0) + 0.1 ** max(self.rounds - 2, 0)) / design.time_unit
        )

    def _with_walkers(self, theta: Floats, x: Floats) -> tuple[Floats, Floats]:
        """Most points follow the stationary law. Some are stretched into its tails, where they count for less."""
        rng, model, unbounded = self.rng, self.model, ~self.model.domain.finite
        kept = len(x) // 2 if self.region.bounded else len(x) // 8
        walkers = np.concatenate([self.runs.walkers, *self.runs.visited[-3:]])
        x[kept:] = rng.choice(walkers, len(x) - kept, replace=len(x) - kept > len(walkers))
        weights = np.ones(len(x))
        if not self.region.bounded:
            near = x[-len(x) // 3 :]
            offsets = model.from_wells(near)
            stretch = rng.random(len(near)) * 1.2 / np.sqrt(unbounded.sum())
            # Others go anywhere up to the trusted box, so that a walker meets no place where the network is wild.
            room = np.where(offsets > 0, self.runs.upper - near, self.runs.lower - near) / offsets
            filling = np.arange(len(near)) % 3 == 0
            room = np.min(np.where(offsets != 0, room, np.inf), axis=1).clip(0) * np.sqrt(rng.random(len(near)))
            far = near + np.where(filling, room, stretch)[:, None] * offsets
            fall = np.subtract(*np.split(model.log_measure(theta, np.concatenate([near, far])), 2))
            usable = (model.domain.clearance(far) > 0) & (fall < np.where(filling, 30, 14))
            x[-len(far) :] = np.where(usable[:, None], far, near)
            weights[-len(far) :] = np.where(usable, np.exp(-np.clip(fall, 0, 20) / 5), 1.0)
            weights[:kept] = 0.3
        if model.design.form == "log":
            # Where large terms must cancel, paths move on quickly, and a residual does less harm.
            steepness = np.abs(model.host.place.module.potential(x, np.ones(len(x)), 0 * x))
            slope = model.host.weight_slope(x)[:, None] / 2
            steepness += model.host.metric(x).inner(slope, slope)[:, 0]
            weights /= 1 + steepness / (4 * np.median(steepness[kept:]) + 4 / model.design.time_unit)
        return x, weights

    def first_target(self, theta: Floats, tol: float) -> float:
        """The residual at which the tolerance may first hold."""
        model, target = self.model, 10 * tol
        if model.design.form == "log" and not model.program.outline.reports:
            allowed = tol * max(abs(model.host.network.unpack(theta).spectrum[0, 0]), 0.1)
            target = float(min(25 * allowed, allowed**0.5))
        # Walkers take some rounds to reach the tails, where a rare large residual would escape a check.
        return target / 30 if model.ergodic and not self.region.bounded and self.rounds < 9 else target

    def solved(self, theta: Floats) -> Solved:
        runs, model = self.runs, self.model
        reach = Reach.of(
            model, np.concatenate([*self.trained, runs.walkers, self.region.anchors]), runs.lower, runs.upper
        )
        return Solved(model, theta, reach, self.typical())

    def typical(self) -> Floats:
        return self.runs.walkers if self.model.design.form == "log" else self.region.typical

    def watch(self, pulse: Callable[[], None]) -> None:
        self.runs.pulse = pulse

    def prepare(self, theta: Floats) -> None:
        self.runs.prepare(theta)

    def verdicts(self, theta: Floats, tol: float) -> Iterator[tuple[Solved, Verdict]]:
        """Each rests on more paths than the last."""
        outline = self.model.program.outline
        if self.model.ergodic:
            self.runs.stir(theta, 4)
        correction = Correction(self.solved(theta), self.runs, self.rng)
        while True:
            walked = self.runs.stretches
            correction.repeat()
            if self.model.ergodic and outline.kind == "boundary-value":
                self._require_zero(correction.deviation.constant.measured(), tol)
            verdict = judge(outline, correction.measured(), correction.solution_error(), tol, self.region.bounded)
            if verdict.floor > 0.5 and correction.deviation.strayed:
                self.outskirts = np.concatenate(self.runs.visited)
            yield correction.solved, verdict._replace(cost=(self.runs.stretches - walked) / STRETCHES_PER_ROUND)

    def refine(self) -> None:
        self.runs.refinement = min(2 * self.runs.refinement, 8)

    def _require_zero(self, constant: Measured, tol: float) -> None:
        """The solver frees a constant that the problem, as written, sets to zero."""
        if not abs(constant.value) > 4 * constant.error + 0.3 * tol * constant.typical:
            return
        span = self.model.host.equation.span
        if self.model.design.form == "log":
            raise MartError(
                f"there is no positive solution to normalise: the operator decays at the rate {constant.value:.3g}",
                span,
                "check the signs and the boundary conditions, or ask for an `eigenvalue`",
            )
        raise MartError(
            "there is no solution: the source and the boundary flux do not balance, as a pure Neumann problem needs"
            f" (the mean source is off by {abs(constant.value) * self.model.design.unit:.3g})",
            span,
            "make their integrals compatible, or fix the value on some part of the boundary",
        )
