"""Parabolic problems, and control over a finite horizon: time is one more input, and paths run towards the data."""

import numpy as np

from martdsl.methods.martingale import batches
from martdsl.methods.martingale.kinks import in_layers
from martdsl.methods.martingale.model import Model
from martdsl.methods.martingale.optimiser import Batch
from martdsl.methods.martingale.pilot import broadened, data_time, origins
from martdsl.methods.martingale.region import Region, report_points
from martdsl.methods.martingale.scalar import ScalarTask
from martdsl.symbolic.outline import Floats

DATA_SHARE = 5  # one row in this many holds the data, if they are not built in
DATA_WEIGHT = 2.0
STIFF = 30  # the horizon over the time in which the drift draws paths together


class EvolutionTask(ScalarTask):
    def __init__(self, model: Model, region: Region, rng: np.random.Generator) -> None:
        super().__init__(model, region, rng)
        assert model.program.outline.time is not None
        self.near, self.far = data_time(model.program.outline.time)
        self.steered = not region.bounded and not model.host.equation.linear and self._drift_follows_gradient()
        self.runs.tilt = region.pilot.tilt if region.pilot else None
        self.pool, self.stiff = region.typical, False

    def _drift_follows_gradient(self) -> bool:
        design, x = self.model.design, self.region.typical[:64]
        u, drift = np.full(len(x), design.offset + design.unit), self.model.host.place.module.drift
        return not np.array_equal(drift(x, u, 0 * x), drift(x, 2 * u, design.unit / design.length + 0 * x))

    def batch(self, theta: Floats, count: int) -> tuple[Floats, Batch]:
        model, region, rng = self.model, self.region, self.rng
        if self.steered and self.rounds > 1 and (self.rounds < 4 or self.rounds % 3 == 0):
            self._follow(theta)
        self.rounds += 1
        on_edge = count // batches.EDGE_SHARE if model.soft_faces else 0
        on_data = 0 if model.design.lift_time_data else count // DATA_SHARE
        x, weights = self._inside(count - on_edge - on_data)
        if on_data and len(model.design.kink_widths):
            late = rng.choice(self.pool, 4 * on_data)
            late = late[np.argsort(np.abs(late[:, -1] - self.near))[: on_data // 2]]
            x[-len(late) :], weights[-len(late) :] = in_layers(model.host.network.reader, late, rng)
        self.trained = [*self.trained[-5:], x]
        self.runs.trust(np.concatenate([*self.trained, self.pool[:2048], region.anchors]))
        if not region.bounded:  # where the data grow, so may the residual
            heights = np.abs(model.program.host.time_data(x)[:, 0] - model.design.offset)
            weights = weights / np.hypot(1, heights / (3 * np.quantile(heights, 0.8) + model.design.unit))
        parts = [batches.interior(model, x, weights * self._calm(x))._replace(inertia=self._inertia(theta, x))]
        if on_edge:
            edge = batches.boundary(model, theta, region, on_edge, rng)
            edge.x[:, -1] = self._times(on_edge) if region.bounded else edge.x[:, -1]
            parts.append(edge._replace(weights=edge.weights * self._calm(edge.x)))
        if on_data:
            x, weights = self._at_data(theta, on_data)
            weights *= DATA_WEIGHT / (model.design.unit * np.sqrt(on_data))
            parts.append(batches.pins(model, x, model.program.host.time_data(x)[:, 0], weights))
        return theta, batches.joined(parts)

    def _at_data(self, theta: Floats, count: int) -> tuple[Floats, Floats]:
        """The latest points of the paths, carried by the drift over the time that is left."""
        x, weights = self._inside(count if self.region.bounded else 8 * count)
        left = np.abs(x[:, -1] - self.near)
        rows, domain = np.argsort(left)[:count], self.model.domain
        x, weights = x[rows], weights[rows]
        if not self.region.bounded:
            local, dt = self.model.host.local(theta, x), left[rows, None]
            shock = local.inputs.metric.shock(self.rng.standard_normal((count, domain.dimension)), np.linalg.cholesky)
            end = domain.moved(x, local.drift[:, :-1] * dt + np.sqrt(dt) * shock)
            x = np.where(domain.clearance(end)[:, None] > 0, end, x)
        x[:, -1] = self.near
        return x, weights

    def _calm(self, x: Floats) -> Floats:
        """Just after rough or incompatible data, the residual is large for too short a time to matter."""
        if self.model.design.lift_time_data and not self.model.soft_faces:
            return np.ones(len(x))
        return np.asarray(np.minimum(np.abs((x[:, -1] - self.near) / (self.far - self.near)) / 0.15 + 1e-3, 1) ** 0.5)

    def _times(self, count: int) -> Floats:
        return np.asarray(self.near + (self.far - self.near) * self.rng.random(count) ** self.rng.choice([1, 2], count))

    def _inside(self, count: int) -> tuple[Floats, Floats]:
        """On an unbounded domain, some points of the paths are drawn in or out from the mean path."""
        region, rng, domain = self.region, self.rng, self.model.domain
        if region.bounded:
            x = region.spread_out(count, rng)
            x[:, -1] = self._times(count)
            return x, np.ones(count)
        x = rng.choice(self.pool, count)
        unsteered = count // (64 if self.stiff and self.rounds > 5 else 4)  # stiff paths keep far from the pilot's
        x[:unsteered] = rng.choice(region.typical, unsteered)
        x = rng.permutation(x)
        size, third, unbounded = domain.dimension, count // 3, ~domain.finite
        wall = np.where(np.isfinite(domain.lower), domain.lower, np.nan) * np.where(unbounded, 1, np.nan)
        space = np.where(np.isnan(wall), x[:, :size], np.log(x[:, :size] - wall))  # a half-line is stretched in its log
        powers = np.vander((x[:, -1] - self.far) / (self.near - self.far), 3)
        offsets = (space - powers @ np.linalg.lstsq(powers, space)[0])[:third] * unbounded
        stretch = rng.uniform(-0.3, 1, (third, 1)) / np.sqrt(unbounded.sum())
        moved, early = space[:third] + stretch * offsets, x[third : third + count // 8].copy()
        moved = np.where(np.isnan(wall), moved, wall + np.exp(moved))
        x[:third, :size] = np.where(domain.clearance(moved)[:, None] > 0, moved, x[:third, :size])
        # Paths from one point have no breadth at first, where reports want the derivatives.
        starts = self._origins(len(early))
        share = 0.5 * rng.random((len(early), 1))
        early[:, :size] = starts[:, :size] + share * (early - starts)[:, :size]
        early[:, -1] = starts[:, -1] + share[:, 0] ** 4 * (early - starts)[:, -1]
        rows = third + np.flatnonzero(domain.clearance(early) > 0)
        x[rows] = early[rows - third]
        weights, squares = np.ones(count), np.sum((offsets / offsets.std(axis=0).clip(1e-300)) ** 2, axis=1)
        weights[:third] = np.clip(np.exp(-squares * ((1 + stretch[:, 0]) ** 2 - 1) / 10), 0.05, 1)
        return x, weights

    def _origins(self, count: int) -> Floats:
        model = self.model
        starts = origins(model.program, model.domain, report_points(model.program), count, self.rng)
        return broadened(model.domain, starts, self.region.pilot.breadth if self.region.pilot else None, self.rng)

    def _follow(self, theta: Floats) -> None:
        """Takes the pool from the paths of the current solution, or policy."""
        runs, starts = self.runs, self._origins(self.runs.lanes)
        stiffness = runs.measure_stiffness(theta, np.concatenate([self.pool[:512], starts[:128]]))
        self.stiff |= stiffness * abs(self.far - self.near) > STIFF
        shares = self.rng.random(runs.lanes)
        if self.stiff:  # the solution leaves the data in a thin layer
            shares[::2] = 1 - shares[::2] ** 3
        ends = runs.towards_data(theta, starts, shares)
        self.pool = np.concatenate([ends, self.pool[: 2 * len(ends)]]) if self.pool is not self.region.typical else ends

    def first_target(self, theta: Floats, tol: float) -> float:
        values = self.model.outputs(theta, self.pool[:256], 0).value
        return float(15 * tol * max(np.sqrt(np.mean(values**2)) / self.model.design.unit, 0.3))

    def typical(self) -> Floats:
        return self.pool
