"""Damped Gauss-Newton steps on the squared residual, with a correction for the curvature of the network."""

from typing import NamedTuple

import numpy as np

from martdsl.backend import Array, Backend, Team
from martdsl.methods.martingale.ansatz.network import Hidden, Inputs, Network
from martdsl.numerics.jets import Functional, widen
from martdsl.problem.operators import Linearised, Operator, operator_of

STEPS_PER_ROUND = 6
PROBE = 0.1  # share of a step over which its curvature is measured
DIAGONAL_FLOOR = 1e-14  # of the normal equations' diagonal: what rounding would leave of it
GOOD_GAIN = 0.5  # of the foreseen fall in the loss
AFTER_GOOD_STEP = 0.25  # the factors on the damping
AFTER_BAD_STEP = 6.0
DAMPING_RANGE = 1e-18, 1e6


class Edge(NamedTuple):
    """The last rows of a batch: a boundary condition where `lines` marks one, else `u = target`."""

    normal: Array
    lines: Array
    target: Array


class Batch(NamedTuple):
    x: Array
    weights: Array
    inverse_step: Array  # of pseudo-time; 0 for Newton's step
    mode: Array | None  # (n, K): marks the mode that each row is about
    edge: Edge | None


class Round(NamedTuple):
    theta: Array
    damping: Array
    first_loss: Array  # of the weights that the round began with, on points that they had not seen
    loss: Array


class Optimiser:
    def __init__(self, network: Network, backend: Backend, team: Team | None = None) -> None:
        """In a team each process holds some of the rows, so every sum over rows goes through `total`."""
        self.network, self.backend, self.xp = network, backend, backend.xp
        self.total = team.total if team else lambda array: array
        self.round = (team or backend).compile(self._round)

    def _round(self, theta: Array, damping: Array, batch: Batch) -> Round:
        """Each step is an implicit step, in pseudo-time, of the flow du/dt = residual.

        When it is short, that tests the residual against the network's own tangent, and leads to the stable solution
        or the principal state. When it is long, it is Newton's step for the squared residual.
        """
        xp, network, backend, total = self.xp, self.network, self.backend, self.total
        inputs = network.read(batch.x)

        def step(state: Round, _: Array) -> Round:
            operator = operator_of(network.problem, network.spectrum(state.theta))
            local, read, hidden = network.linearise(state.theta, batch.x, inputs, batch.mode)
            residual, functional = weighted_rows(operator, local, batch, local.value)

            def residual_at(theta: Array) -> Array:
                moved = network.linearise(theta, batch.x, inputs, batch.mode)[0]
                return weighted_rows(operator, moved, batch, local.value)[0]

            jacobian = self._jacobian(state.theta, local, read, hidden, functional, batch.mode)
            gram = total(jacobian.T @ jacobian)
            floor = DIAGONAL_FLOOR * xp.linalg.diagonal(gram)
            factor = backend.cholesky(gram + xp.eye(len(theta)) * (state.damping + floor))
            velocity = -backend.cholesky_solve(factor, total(residual @ jacobian))
            bend = 2 / PROBE * ((residual_at(state.theta + PROBE * velocity) - residual) / PROBE - jacobian @ velocity)
            trial = state.theta + velocity - backend.cholesky_solve(factor, total(bend @ jacobian)) / 2
            residuals = residual, residual_at(trial), residual + jacobian @ velocity
            before, after, foreseen = total(xp.stack([xp.sum(part**2) for part in residuals]))
            gain = (before - after) / (before - foreseen)
            better = after < before
            change = xp.where(better, xp.where(gain > GOOD_GAIN, AFTER_GOOD_STEP, 1.0), AFTER_BAD_STEP)
            return Round(
                xp.where(better, trial, state.theta),
                xp.clip(state.damping * change, *DAMPING_RANGE),
                xp.where(state.first_loss < 0, before, state.first_loss),
                xp.where(better, after, before),
            )

        unset = -xp.ones_like(damping)
        return backend.scan(step, Round(theta, damping, unset, unset), np.arange(STEPS_PER_ROUND))

    def _jacobian(
        self, theta: Array, local: Linearised, inputs: Inputs, hidden: Hidden, functional: Functional, mode: Array
    ) -> Array:
        xp, problem = self.xp, self.network.problem
        blocks = self.network.tangents(theta, inputs, hidden, functional, mode)
        by_spectrum = (functional.by_curvature * local.mass / problem.placed.time)[:, None]
        if mode is not None:
            by_spectrum = by_spectrum * xp.reshape(local.jet.value[:, :, None] * mode[:, None], (mode.shape[0], -1))
        elif not problem.ergodic:
            by_spectrum = xp.zeros_like(by_spectrum)
        return xp.concat([*blocks, by_spectrum], axis=1)


def weighted_rows(operator: Operator, local: Linearised, batch: Batch, anchor: Array) -> tuple[Array, Functional]:
    """The weighted residuals, and their derivatives by the jet of u."""
    xp, weights, inverse_step = operator.xp, batch.weights, batch.inverse_step
    rows = [local.residual - inverse_step * (local.value - anchor), local.potential - inverse_step, local.drift]
    rows.append(xp.ones_like(weights))
    if edge := batch.edge:
        inside = len(weights) - len(edge.target)
        x, value, gradient = batch.x[inside:], local.value[inside:], local.gradient[inside:]
        found = operator.boundary(x, value, gradient, edge.normal, edge.lines)
        pinned = 1 - xp.sum(edge.lines, axis=1)
        on_edge = (
            found.residual + pinned * (value - edge.target),
            found.by_value + pinned,
            widen(xp, found.by_gradient, x.shape[1]),
            xp.zeros_like(value),
        )
        rows = [xp.concat([part[:inside], rest]) for part, rest in zip(rows, on_edge, strict=True)]
    return rows[0] * weights, Functional(rows[1] * weights, rows[2] * weights[:, None], rows[3] * weights)
