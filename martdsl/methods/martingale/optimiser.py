"""Damped Gauss-Newton steps on the squared drift, with a correction for the curvature of the network."""

from typing import NamedTuple

import numpy as np

from martdsl.backend import Array, Backend, Team
from martdsl.methods.martingale.increments import Increments, Local
from martdsl.methods.martingale.network import Functional
from martdsl.numerics.jets import widen

STEPS_PER_ROUND = 6
PROBE = 0.1  # share of a step over which its curvature is measured


class Edge(NamedTuple):
    """The last rows of a batch: a boundary condition where `lines` marks one, else `u = target`."""

    normal: Array
    lines: Array
    target: Array


class Batch(NamedTuple):
    x: Array
    weights: Array
    inertia: Array
    mix: Array | None
    edge: Edge | None


class State(NamedTuple):
    theta: Array
    damping: Array
    first_loss: Array  # of the weights that the round began with, on points that they had not seen
    loss: Array


class Optimiser:
    def __init__(self, increments: Increments, backend: Backend, team: Team | None = None) -> None:
        """In a team each process holds some of the rows, so every sum over rows goes through `total`."""
        self.increments, self.backend, self.xp = increments, backend, backend.xp
        self.total = team.total if team else lambda array: array
        self.round = (team or backend).compile(self._round)

    def _round(self, theta: Array, damping: Array, batch: Batch) -> State:
        """Each step is an implicit step, of length `1/inertia`, of the flow du/dt = drift.

        When it is short, that tests the increments against the network's own tangent, and leads to the stable
        solution or the principal state. When it is long, it is Newton's step for the squared drift.
        """
        xp, increments, backend, total = self.xp, self.increments, self.backend, self.total
        inputs = increments.read(batch.x)

        def step(state: State, _: Array) -> State:
            local = increments.local(state.theta, batch.x, inputs, batch.mix)
            residual, functional = weighted_rows(increments, local, batch, local.value)

            def residual_at(theta: Array) -> Array:
                return weighted_rows(
                    increments, increments.local(theta, batch.x, inputs, batch.mix), batch, local.value
                )[0]

            jacobian = self._jacobian(state.theta, local, functional, batch)
            gram = total(jacobian.T @ jacobian)
            floor = 1e-14 * xp.linalg.diagonal(gram)
            factor = backend.cholesky(gram + xp.eye(len(theta)) * (state.damping + floor))
            velocity = -backend.cholesky_solve(factor, total(residual @ jacobian))
            bend = 2 / PROBE * ((residual_at(state.theta + PROBE * velocity) - residual) / PROBE - jacobian @ velocity)
            trial = state.theta + velocity - backend.cholesky_solve(factor, total(bend @ jacobian)) / 2
            residuals = residual, residual_at(trial), residual + jacobian @ velocity
            before, after, foreseen = total(xp.stack([xp.sum(part**2) for part in residuals]))
            gain = (before - after) / (before - foreseen)
            better = after < before
            change = xp.where(better, xp.where(gain > 0.5, 0.25, 1.0), 6.0)
            return State(
                xp.where(better, trial, state.theta),
                xp.clip(state.damping * change, 1e-18, 1e6),
                xp.where(state.first_loss < 0, before, state.first_loss),
                xp.where(better, after, before),
            )

        unset = -xp.ones_like(damping)
        return backend.scan(step, State(theta, damping, unset, unset), np.arange(STEPS_PER_ROUND))

    def _jacobian(self, theta: Array, local: Local, functional: Functional, batch: Batch) -> Array:
        xp, design = self.xp, self.increments.design
        blocks = self.increments.network.tangents(theta, local.inputs, local.hidden, functional, batch.mix)
        by_spectrum = (functional.by_curvature * local.mass / design.time_unit)[:, None]
        if batch.mix is not None:
            by_spectrum = by_spectrum * xp.reshape(
                local.modes.value[:, :, None] * batch.mix[:, None], (len(by_spectrum), -1)
            )
        elif design.form == "direct" and not design.free_constant:
            by_spectrum = xp.zeros_like(by_spectrum)
        return xp.concat([*blocks, by_spectrum], axis=1)


def weighted_rows(increments: Increments, local: Local, batch: Batch, anchor: Array) -> tuple[Array, Functional]:
    """The weighted residuals, and their derivatives by the jet of u."""
    xp, weights, inertia = increments.xp, batch.weights, batch.inertia
    rows = [local.residual - inertia * (local.value - anchor), local.potential - inertia, local.drift]
    rows.append(xp.ones_like(weights))
    if edge := batch.edge:
        inside = len(weights) - len(edge.target)
        x, value, gradient = batch.x[inside:], local.value[inside:], local.gradient[inside:]
        found = increments.boundary(x, value, gradient, edge.normal, edge.lines)
        pinned = 1 - xp.sum(edge.lines, axis=1)
        on_edge = (
            found.residual + pinned * (value - edge.target),
            found.by_value + pinned,
            widen(xp, found.by_gradient, x.shape[1]),
            xp.zeros_like(value),
        )
        rows = [xp.concat([part[:inside], rest]) for part, rest in zip(rows, on_edge, strict=True)]
    return rows[0] * weights, Functional(rows[1] * weights, rows[2] * weights[:, None], rows[3] * weights)
