"""Training paths that never end: those of a ground state's diffusion, or of a stationary density's."""

from typing import NamedTuple

import numpy as np

from martdsl.backend import Array, Backend, Key
from martdsl.methods.martingale.wide.ansatz import WideAnsatz
from martdsl.methods.martingale.wide.training import ASTRAY, MIRRORED_TURNS, softened, stabilised, through_equation
from martdsl.paths.coupled import HeunStepper
from martdsl.paths.linearised import ChartJet

STRIDE = 0.6  # of the drift's fastest time scale
HEAT = 1.15  # the noise over the true one, so that the tails are learnt too
DESCENT = 0.5  # the weight of the Rayleigh quotient's gradient, in units of the fastest rate
RENEWAL = 0.002  # the chance at each turn that a walker starts again, so that no well is left for good


class Walking(NamedTuple):
    y: Array
    mirrored: Array  # as for `stabilised`


class EndlessLanes:
    """The loss is the residual's spread. For an eigenvalue the Rayleigh quotient joins it, and picks the lowest."""

    def __init__(self, backend: Backend, ansatz: WideAnsatz, count: int) -> None:
        self.backend, self.operator, self.plan, self.count = backend, ansatz.operator, ansatz.plan, count
        self.stepper = HeunStepper(self.operator, ansatz, self.plan.speed)
        self.ansatz, self._starts = ansatz, backend.asarray(self.plan.starts)
        self._unit = backend.asarray(np.asarray(self.plan.duration / (2 * self.plan.scale)))
        self._rate = backend.asarray(np.asarray(self.plan.stiffness))

    def start(self, fresh: bool) -> Walking:
        return Walking(
            np.resize(self.plan.starts, (self.count, self.operator.dimension)), np.asarray(1.5 * MIRRORED_TURNS * fresh)
        )

    def rows(self, state: Walking) -> Array:
        return state.y

    def turn(self, state: Walking, jet: ChartJet, key: Key) -> tuple[Walking, ChartJet, Array]:
        backend, xp, operator, y = self.backend, self.backend.xp, self.operator, state.y
        local, keys = operator.linearise(y, jet), backend.split(key, 2)
        if not operator.outline.eigenvalue:
            local = stabilised(self.ansatz, y, local, state.mirrored, self._rate)
        residuals, descent = local.residual[:, None], DESCENT * self._rate * bool(operator.outline.eigenvalue)
        # A density's residual has no constant of its own, but under another policy it has.
        free = 1.0 if operator.outline.eigenvalue else xp.astype(state.mirrored > 0, y.dtype)
        residuals = residuals - free * xp.mean(residuals)
        pulls = softened(xp, residuals)
        pulls = (pulls - free * xp.mean(pulls)) * float(np.sqrt(self.plan.size.outputs))
        by_value = -descent * pulls
        if self.plan.size.outputs > 1:
            excited, pulled, through = self._excited(ChartJet(*(part[:, 1:] for part in jet)), local.drift)
            residuals, pulls = xp.concat([residuals, excited], axis=1), xp.concat([pulls, pulled], axis=1)
            by_value = xp.concat([by_value, through - descent * pulled], axis=1)
        slopes = through_equation(xp, pulls, local, 0)._replace(value=by_value)

        noise, uniform = backend.normal(keys[0], y.shape), backend.uniform(keys[1], (2, self.count))
        dt = STRIDE / self._rate + xp.zeros_like(uniform[0])
        # A density's own process has it as its law, whatever the network is.
        drift = local.drift if operator.outline.eigenvalue else -operator.linearise(y, None).drift
        moved = y + self.stepper.capped(drift, dt) + HEAT * operator.shock(y, noise) * xp.sqrt(dt)[:, None]
        stays = (self.ansatz.distance(moved) < ASTRAY) & (uniform[0] > RENEWAL)
        fresh = xp.take(self._starts, xp.astype(uniform[1] * len(self.plan.starts), xp.int32), axis=0)
        return (
            Walking(xp.where(stays[:, None], moved, fresh), state.mirrored - 1),
            slopes,
            xp.mean(xp.abs(residuals)) * self._unit,
        )

    def _excited(self, jet: ChartJet, drift: Array) -> tuple[Array, Array, Array]:
        """What the generator takes out of the ratios' span; the loss's slope by that; and its slope by their values."""
        xp = self.backend.xp
        ratios, images = jet.value, jet.curvature / 2 + xp.sum(jet.gradient * drift[:, None], axis=2)
        ratios, images = ratios - xp.mean(ratios, axis=0), images - xp.mean(images, axis=0)
        factor = self.backend.cholesky(ratios.T @ ratios)
        matrix = self.backend.cholesky_solve(factor, ratios.T @ images)
        residuals = images - ratios @ matrix
        pulls = softened(xp, residuals)
        pulls = pulls - xp.mean(pulls, axis=0) - ratios @ self.backend.cholesky_solve(factor, ratios.T @ pulls)
        # A smaller ratio has a smaller residual, which must not count as a gain.
        shrinking = ratios * xp.sum(pulls * residuals, axis=0) / xp.sum(ratios * ratios, axis=0)
        return residuals, pulls, -pulls @ matrix.T - shrinking
