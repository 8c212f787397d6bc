"""Several eigenfunctions at once: Rayleigh-Ritz picks the lowest, and training makes their span invariant."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import pairwise

import numpy as np

from martdsl.errors import UnsupportedError
from martdsl.methods.martingale import batches
from martdsl.methods.martingale.field import Solved
from martdsl.methods.martingale.galerkin import Ritz, Rule, draw_rules, folded_ritz, ritz
from martdsl.methods.martingale.increments import log_weight, weight_slope
from martdsl.methods.martingale.model import Model
from martdsl.methods.martingale.optimiser import Batch
from martdsl.methods.martingale.reach import Reach
from martdsl.methods.martingale.region import Region
from martdsl.methods.martingale.spectrum import SpectrumCheck
from martdsl.methods.martingale.verdict import Verdict, judge
from martdsl.problem.sampling.quadrature import Quadrature
from martdsl.symbolic.outline import Floats

MOST_GUARDS = 12  # modes trained beyond those asked for, so that a repeated level is not cut in two
RIDGE = 1e-4  # weights that cancel each other would make the first steps strongly nonlinear


class ModesTask:
    def __init__(self, model: Model, region: Region, rng: np.random.Generator) -> None:
        self.model, self.region, self.rng, self.rounds = model, region, rng, 0
        if model.program.outline.eigenvalue is None:
            message = "a normalised solution with a Dirichlet condition on part of a face"
            raise UnsupportedError(message, model.host.equation.span, "ask for an `eigenvalue`")
        self.eigenvalue = model.program.outline.eigenvalue
        self.wanted, self.restart = self.eigenvalue.modes or 1, False
        centre, unbounded = model.origin(), ~model.domain.finite
        self.points, self.level = region.typical, 0.0
        self.rule = Quadrature(model.domain, centre + (region.typical - centre) * (1 + unbounded * self._widening()))
        if model.domain.cuts and model.domain.dimension > 3:
            self.rule.adapt(self.points)
        elif unbounded.any():
            self.rule.fit(self.points, lambda x: self._log_measure(x) + np.log(self._reach_of_gates(x)))
        x, log_weights = self.rule.draw(4096, rng)
        gates = model.host.read(x).gates
        self.level = float(
            np.logaddexp.reduce(log_weights + self._log_measure(x) + (np.log(gates.value[:, 0] ** 2) if gates else 0))
        )
        self._require_symmetry()

    def _widening(self) -> Floats | float:
        """How much further than the envelope the network reaches, along the unbounded axes."""
        return 4 / max(int(np.sum(~self.model.domain.finite)), 1)

    def _log_measure(self, x: Floats) -> Floats:
        return np.asarray(log_weight(self.model.host.place, x, self.model.design.centre) - self.level)

    def _reach_of_gates(self, x: Floats) -> Floats:
        """Training and Rayleigh-Ritz must see wherever the network can put weight, not only where it has."""
        gates, design = self.model.host.read(x).gates, self.model.design
        if self.region.bounded or gates is None:
            return np.ones(len(x))
        return np.asarray(
            np.mean(gates.value**2, axis=1) * (1 + np.mean(((x - design.centre) / design.length) ** 2, axis=1))
        )

    def _require_symmetry(self) -> None:
        x, length = self.region.typical[:64], self.model.design.length
        step = 1e-4 * length * self.rng.standard_normal(x.shape)
        change = self._log_measure(x + step) - self._log_measure(x - step)
        expected = 2 * np.sum(weight_slope(self.model.host.place, x) * step, axis=1)
        if np.median(np.abs(change - expected)) > 1e-3 * np.median(np.abs(expected)) + 1e-12:
            raise UnsupportedError(
                "this drift is not a gradient, so higher eigenvalues may be complex",
                self.eigenvalue.span,
                "ask for the principal eigenvalue alone, with Dirichlet conditions on whole faces only",
            )

    def rules(self, count: int) -> list[Rule]:
        return draw_rules(self.model, self.rule, count, self._log_measure, self.rng)

    def _ritz(self, theta: Floats, ridge: float = RIDGE) -> Ritz:
        if self.model.domain.dimension > 3 and not self.model.soft_faces:
            return folded_ritz(self.model, theta, self.rules(512))
        return ritz(self.model, theta, self.rules(512), self.rng, ridge / self.model.design.time_unit)

    def adopt(self, model: Model) -> None:
        self.model = model

    def begin(self) -> Floats:
        theta = self.model.host.network.initial(self.rng)
        for _ in range(1 if self.region.bounded else 2):
            found = self._ritz(theta)
            theta = self._with_heads(theta, found, self._block_size(found, self.wanted))
            self._follow(theta)
        return theta

    def _block_size(self, found: Ritz, wanted: int) -> int:
        if len(values := found.values) <= self.wanted:
            raise UnsupportedError(
                f"at most {len(values) - 1} modes can be found here", self.eigenvalue.span, "ask for fewer"
            )
        sizes = np.arange(wanted, min(wanted + MOST_GUARDS, len(values) - 1) + 1)
        gaps = values[sizes] - values[sizes - 1] - 3 * np.hypot(found.doubt[sizes], found.doubt[sizes - 1])
        clear = gaps > 0.05 * (values[wanted] - values[0]) / wanted
        return int(sizes[np.argmax(clear)])

    def _with_heads(self, theta: Floats, found: Ritz, count: int) -> Floats:
        old = self.model
        if count != old.design.outputs:
            self.model = Model(old.program, replace(old.design, outputs=count), old.size, old.precision)
        network = self.model.host.network
        hidden, spectrum = theta[: network.ends[1]], np.diag(found.values[:count]) * old.design.time_unit
        vectors = found.vectors[:, :count] * np.sqrt(np.mean(old.host.mass(self.points[:256])))
        return np.concatenate([hidden, vectors.ravel(), spectrum.ravel()])

    def _follow(self, theta: Floats) -> None:
        """Moves the quadrature to where the modes are."""

        def sizes(x: Floats) -> Floats:
            return np.column_stack(
                [np.sum(self.model.outputs(theta, x, 0).value ** 2, axis=1), self._reach_of_gates(x)]
            )

        x, log_weights = self.rule.draw(2048, self.rng)
        weights = np.nan_to_num(np.exp(log_weights + self._log_measure(x))[:, None] * sizes(x))
        shares = np.array([0.7, 0.3]) / weights.sum(axis=0)
        self.points = self.rng.choice(x, 2048, p=weights[:, 0] / weights[:, 0].sum())
        if not self.model.domain.cuts and (not self.region.bounded or self.model.domain.dimension > 3):
            self.rule.fit(self.points, lambda x: self._log_measure(x) + np.log(sizes(x) @ shares))

    def batch(self, theta: Floats, count: int) -> tuple[Floats, Batch]:
        if self.restart:
            theta, self.restart = self._with_heads(theta, self._ritz(theta), self.model.design.outputs), False
        self.rounds += 1
        if self.rounds % 8 == 4:
            self._follow(theta)
        model, size = self.model, self.model.design.outputs
        on_edge = count // batches.EDGE_SHARE if model.soft_faces else 0
        x, log_weights = self.rule.draw(count - on_edge, self.rng)
        rows = np.resize(self.rng.permutation(len(x)), count - on_edge)
        x, weights = x[rows], np.exp(log_weights + self._log_measure(x))[rows] * len(x)
        kept = len(x) // 2 if self.region.bounded else len(x)
        theta, values = self.diagonalised(theta, x[:kept], weights[:kept])
        pinned = self._pin_points(values)
        if self.region.bounded:
            x[kept:], weights[kept:] = self.region.spread_out(len(x) - kept, self.rng), np.median(weights)
        modes = np.eye(size)
        parts = [batches.interior(model, x, np.sqrt(weights), modes[np.arange(len(x)) % size])]
        parts += [batches.boundary(model, theta, self.region, on_edge, self.rng)] if on_edge else []
        firmness = np.repeat(1 / np.linalg.norm(values[pinned], axis=1), size)
        parts.append(
            batches.pins(
                model, x[pinned].repeat(size, axis=0), values[pinned].ravel(), firmness, np.tile(modes, (size, 1))
            )
        )
        return theta, batches.joined(parts)

    def diagonalised(self, theta: Floats, x: Floats, weights: Floats) -> tuple[Floats, Floats]:
        """Turns the modes within their span so that the matrix between them is diagonal, and normalises them."""
        theta, size = theta.copy(), self.model.design.outputs
        parts, values = self.model.host.network.unpack(theta), self.model.outputs(theta, x, 0).value
        gram = (values * weights[:, None]).T @ values / len(x)
        levels, vectors = np.linalg.eig(parts.spectrum)
        order = np.argsort(levels.real)
        levels, vectors = levels[order], vectors[:, order]
        turn = np.where(levels.imag < 0, vectors.imag, vectors.real)
        breaks = 1 + np.flatnonzero(np.diff(levels.real) > 1e-4 * (np.ptp(levels.real) + 1))
        for first, last in pairwise([0, *breaks, size]):  # within a repeated level, any basis is as good
            block = turn[:, first:last]
            block[:] = block @ np.linalg.inv(np.linalg.cholesky(block.T @ gram @ block)).T
        turn *= np.where(weights @ values @ turn < 0, -1, 1)
        for head in (parts.head, parts.additive):
            head[:] = (head.reshape(-1, size) @ turn).reshape(head.shape)
        parts.spectrum[:] = np.linalg.solve(turn, parts.spectrum @ turn)
        return theta, values @ turn

    @staticmethod
    def _pin_points(values: Floats) -> list[int]:
        """Rows at which the modes are most independent. Holding them there fixes the basis of the span."""
        values, rows = values.copy(), []
        for _ in range(values.shape[1]):
            rows.append(int(np.argmax(np.sum(values**2, axis=1))))
            values -= np.outer(values @ values[rows[-1]], values[rows[-1]]) / np.sum(values[rows[-1]] ** 2)
        return rows

    def first_target(self, theta: Floats, tol: float) -> float:
        allowed = tol * max(np.abs(np.diag(self.model.host.network.unpack(theta).spectrum)).max(), 0.1)
        return float(min(40 * allowed, 0.3 * allowed**0.5))

    def solved(self, theta: Floats) -> Solved:
        everywhere = np.full(self.model.domain.dimension, np.inf)
        reach = Reach.of(self.model, self.points, -everywhere, everywhere)
        return Solved(self.model, theta, reach._replace(radii=np.full(1, np.inf)), self.points)

    def verdicts(self, theta: Floats, tol: float) -> Iterator[tuple[Solved, Verdict]]:
        self._follow(theta)
        x, log_weights = self.rule.draw(4096, self.rng)
        theta = self.diagonalised(theta, x, np.exp(log_weights + self._log_measure(x)) * len(x))[0]
        found = self._ritz(theta, 0.0)
        check = SpectrumCheck(self.solved(theta), found, self.region.typical[:2048], self.rng)
        self.restart = bool(check.missed.any())
        while True:
            check.repeat(self.rules(2048))
            outline = self.model.program.outline
            yield check.solved, judge(outline, check.measured(), check.solution_error, tol, self.region.bounded)

    def watch(self, pulse: Callable[[], None]) -> None:
        """Its checks are short."""

    def prepare(self, theta: Floats) -> None:
        """Its checks compile nothing."""

    def refine(self) -> None:
        """There are no paths, and so no time step."""
