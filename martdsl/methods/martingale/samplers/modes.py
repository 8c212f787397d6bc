"""Several eigenfunctions at once: Rayleigh-Ritz picks the lowest, and training makes their span invariant."""

from collections.abc import Callable
from dataclasses import replace
from itertools import pairwise

import numpy as np

from martdsl.errors import UnsupportedError
from martdsl.estimate.approximation import Approximation
from martdsl.estimate.coverage import Coverage
from martdsl.estimate.evidence import Estimator, Evidence
from martdsl.estimate.reports import FEW_AXES
from martdsl.estimate.ritz import Ritz, Rule, draw_rules, folded_ritz, ritz
from martdsl.estimate.spectral import Spectral
from martdsl.estimate.unexplored import Unexplored
from martdsl.methods.martingale.model import Model
from martdsl.methods.martingale.samplers import batches
from martdsl.methods.martingale.samplers.region import Region
from martdsl.methods.martingale.samplers.steady import LEAST_LEVEL
from martdsl.methods.martingale.training.optimiser import Batch
from martdsl.problem.sampling.quadrature import Quadrature
from martdsl.symbolic.outline import Floats

MOST_GUARDS = 12  # modes trained beyond those asked for, so that a repeated level is not cut in two
CLEAR_GAP = 0.05  # of the mean spacing, after so many standard errors
GAP_ERRORS = 3
RIDGE = 1e-4  # weights that cancel each other would make the first steps strongly nonlinear
RITZ_POINTS = 512
NORMALISING_POINTS = 4096
FOLLOWED_POINTS = 2048
FOLLOWING_ROUNDS = 8
WIDENING = 4  # of the first rule beyond the envelope, over the count of unbounded axes
RULE_SHARES = np.array([0.7, 0.3])  # for where the modes are, and where the network could put them
SAME_LEVEL = 1e-4  # of the levels' range
RESIDUAL_PER_LEVEL = 40
RESIDUAL_PER_ROOT = 0.3  # of the allowed error's root, since an eigenvalue's error is of second order


class ModesSampler:
    def __init__(self, model: Model, region: Region, rng: np.random.Generator) -> None:
        self.model, self.problem, self.region, self.rng = model, model.problem, region, rng
        problem, domain = self.problem, self.problem.domain
        assert problem.outline.eigenvalue is not None
        self.eigenvalue = problem.outline.eigenvalue
        self.wanted = self.eigenvalue.modes or 1
        self.pulse: Callable[[], None] = lambda: None  # its checks are short
        self.rounds = 0
        self.restart = False
        self.points = region.typical
        self.level = 0.0
        stretch = 1 + ~domain.finite * self._widening()
        self.rule = Quadrature(domain, problem.origin + (region.typical - problem.origin) * stretch)
        if domain.cuts and domain.dimension > FEW_AXES:
            self.rule.adapt(self.points)
        elif not problem.bounded:
            self.rule.fit(self.points, lambda x: self._log_measure(x) + np.log(self._reach_of_gates(x)))
        x, log_weights = self.rule.draw(NORMALISING_POINTS, rng)
        gates = model.host.read(x).gates
        log_gate = np.log(gates.value[:, 0] ** 2) if gates else 0
        self.level = float(np.logaddexp.reduce(log_weights + self._log_measure(x) + log_gate))

    def _widening(self) -> Floats | float:
        """How much further than the envelope the network reaches, along the unbounded axes."""
        return WIDENING / max(int(np.sum(~self.problem.domain.finite)), 1)

    def _log_measure(self, x: Floats) -> Floats:
        return np.asarray(self.problem.log_weight(x) - self.level)

    def _reach_of_gates(self, x: Floats) -> Floats:
        """Training and Rayleigh-Ritz must see wherever the network can put weight, not only where it has."""
        gates, scales = self.model.host.read(x).gates, self.problem.scales
        if self.region.bounded or gates is None:
            return np.ones(len(x))
        growth = 1 + np.mean(((x - scales.centre) / scales.length) ** 2, axis=1)
        return np.asarray(np.mean(gates.value**2, axis=1) * growth)

    def rules(self, count: int) -> list[Rule]:
        return draw_rules(self.problem, self.rule, count, self._log_measure, self.rng)

    def _ritz(self, theta: Floats, ridge: float = RIDGE) -> Ritz:
        arguments = self.model.trial(theta), self.model.basis(theta), self.rules(RITZ_POINTS)
        if self.problem.dimension > FEW_AXES and not self.problem.boundary.has_soft:
            return folded_ritz(*arguments)
        return ritz(*arguments, self.rng, ridge / self.problem.scales.time)

    def init(self) -> Floats:
        theta = self.model.host.init(self.rng)
        for _ in range(1 if self.region.bounded else 2):
            found = self._ritz(theta)
            theta = self._with_heads(theta, found, self._block_size(found, self.wanted))
            self._follow(theta)
        return theta

    def _block_size(self, found: Ritz, wanted: int) -> int:
        if len(values := found.values) <= self.wanted:
            message = f"at most {len(values) - 1} modes can be found here"
            raise UnsupportedError(message, self.eigenvalue.span, "ask for fewer")
        sizes = np.arange(wanted, min(wanted + MOST_GUARDS, len(values) - 1) + 1)
        gaps = values[sizes] - values[sizes - 1] - GAP_ERRORS * np.hypot(found.noise[sizes], found.noise[sizes - 1])
        return int(sizes[np.argmax(gaps > CLEAR_GAP * (values[wanted] - values[0]) / wanted)])

    def _with_heads(self, theta: Floats, found: Ritz, count: int) -> Floats:
        if count != self.model.ansatz.outputs:
            self.model = self.model.with_ansatz(replace(self.model.ansatz, outputs=count))
        spectrum = np.diag(found.values[:count]) * self.problem.scales.time
        vectors = found.vectors[:, :count] * np.sqrt(np.mean(self.problem.mass(self.points[:256])))
        return np.concatenate([theta[: self.model.host.ends[1]], vectors.ravel(), spectrum.ravel()])

    def _follow(self, theta: Floats) -> None:
        """Moves the quadrature to where the modes are."""
        trial, domain = self.model.trial(theta), self.problem.domain

        def sizes(x: Floats) -> Floats:
            return np.column_stack([np.sum(trial.outputs(x, 0).value ** 2, axis=1), self._reach_of_gates(x)])

        x, log_weights = self.rule.draw(FOLLOWED_POINTS, self.rng)
        weights = np.nan_to_num(np.exp(log_weights + self._log_measure(x))[:, None] * sizes(x))
        shares = RULE_SHARES / weights.sum(axis=0)
        self.points = self.rng.choice(x, FOLLOWED_POINTS, p=weights[:, 0] / weights[:, 0].sum())
        if not domain.cuts and (not self.region.bounded or domain.dimension > FEW_AXES):
            self.rule.fit(self.points, lambda x: self._log_measure(x) + np.log(sizes(x) @ shares))

    def draw(self, theta: Floats, count: int) -> tuple[Floats, Batch]:
        if self.restart:
            theta = self._with_heads(theta, self._ritz(theta), self.model.ansatz.outputs)
            self.restart = False
        self.rounds += 1
        if self.rounds % FOLLOWING_ROUNDS == FOLLOWING_ROUNDS // 2:
            self._follow(theta)
        model, size = self.model, self.model.ansatz.outputs
        on_edge = count // batches.EDGE_SHARE if self.problem.boundary.has_soft else 0
        x, log_weights = self.rule.draw(count - on_edge, self.rng)
        rows = np.resize(self.rng.permutation(len(x)), count - on_edge)
        x, weights = x[rows], np.exp(log_weights + self._log_measure(x))[rows] * len(x)
        kept = len(x) // 2 if self.region.bounded else len(x)
        theta, values = self.diagonalised(theta, x[:kept], weights[:kept])
        pinned = _pin_points(values)
        if self.region.bounded:
            x[kept:], weights[kept:] = self.region.spread_out(len(x) - kept, self.rng), np.median(weights)
        modes = np.eye(size)
        parts = [batches.interior(model, x, np.sqrt(weights), modes[np.arange(len(x)) % size])]
        parts += [batches.boundary(model, theta, self.region, on_edge, self.rng)] if on_edge else []
        firmness = np.repeat(1 / np.linalg.norm(values[pinned], axis=1), size)
        held = x[pinned].repeat(size, axis=0)
        parts.append(batches.pins(model, held, values[pinned].ravel(), firmness, np.tile(modes, (size, 1))))
        return theta, batches.joined(parts)

    def diagonalised(self, theta: Floats, x: Floats, weights: Floats) -> tuple[Floats, Floats]:
        """Turns the modes within their span so that the matrix between them is diagonal, and normalises them."""
        theta, size = theta.copy(), self.model.ansatz.outputs
        parts, values = self.model.host.unpack(theta), self.model.trial(theta).outputs(x, 0).value
        gram = (values * weights[:, None]).T @ values / len(x)
        levels, vectors = np.linalg.eig(parts.spectrum)
        order = np.argsort(levels.real)
        levels, vectors = levels[order], vectors[:, order]
        turn = np.where(levels.imag < 0, vectors.imag, vectors.real)
        breaks = 1 + np.flatnonzero(np.diff(levels.real) > SAME_LEVEL * (np.ptp(levels.real) + 1))
        for first, last in pairwise([0, *breaks, size]):  # within a repeated level, any basis is as good
            block = turn[:, first:last]
            block[:] = block @ np.linalg.inv(np.linalg.cholesky(block.T @ gram @ block)).T
        turn *= np.where(weights @ values @ turn < 0, -1, 1)
        for head in (parts.head, parts.linear):
            head[:] = (head.reshape(-1, size) @ turn).reshape(head.shape)
        parts.spectrum[:] = np.linalg.solve(turn, parts.spectrum @ turn)
        return theta, values @ turn

    def first_target(self, theta: Floats, tol: float) -> float:
        allowed = tol * max(np.abs(np.diag(self.model.host.unpack(theta).spectrum)).max(), LEAST_LEVEL)
        return float(min(RESIDUAL_PER_LEVEL * allowed, RESIDUAL_PER_ROOT * allowed**0.5))

    def answer(self, theta: Floats) -> Approximation:
        coverage = Coverage.everywhere(self.problem, self.points)
        return Approximation(self.model.program, self.model.trial(theta), coverage, self.points)

    def estimator(self, theta: Floats) -> Estimator:
        self._follow(theta)
        x, log_weights = self.rule.draw(NORMALISING_POINTS, self.rng)
        theta = self.diagonalised(theta, x, np.exp(log_weights + self._log_measure(x)) * len(x))[0]
        found = self._ritz(theta, 0.0)
        rng = self.rng.spawn(1)[0]
        model, lookouts = self.model, self.region.surveyed
        estimator = Spectral(
            self.answer(theta), model.basis(theta), found, self.rule, self._log_measure, lookouts, rng, model.corners
        )
        self.restart = bool(estimator.missed.any())
        return Unexplored(estimator, self.region.hidden, rng)

    def prepare(self, theta: Floats) -> None:
        """Its checks compile nothing."""

    def heed(self, evidence: Evidence, floor: float) -> None:
        """It has no paths that could stray."""

    def refine(self) -> None:
        """Nor a time step."""


def _pin_points(values: Floats) -> list[int]:
    """Rows at which the modes are most independent. Holding them there fixes the basis of the span."""
    values, rows = values.copy(), []
    for _ in range(values.shape[1]):
        rows.append(int(np.argmax(np.sum(values**2, axis=1))))
        values -= np.outer(values @ values[rows[-1]], values[rows[-1]]) / np.sum(values[rows[-1]] ** 2)
    return rows
