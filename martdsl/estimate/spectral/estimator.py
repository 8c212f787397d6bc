"""The eigenvalues of several modes, corrected to first order, with a bound on the second."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from martdsl.estimate import reports
from martdsl.estimate.approximation import Approximation
from martdsl.estimate.basis import Basis, values
from martdsl.estimate.evidence import Evidence
from martdsl.estimate.ritz import Ritz, Rule, draw_rules
from martdsl.estimate.spectral.ceiling import energy_far_out, energy_out_of_reach
from martdsl.estimate.tally import GROUPS, Measured, Tally
from martdsl.estimate.zeros import zeros_of
from martdsl.problem.problem import Problem
from martdsl.problem.quantities import Nodes
from martdsl.problem.sampling.points import Surface
from martdsl.problem.sampling.quadrature import Quadrature
from martdsl.symbolic.outline import Floats

RULE_POINTS = 2048
GAUGE_NODES = 2**14
RITZ_SLACK = 4  # standard errors of a Ritz value, and the share of the levels' range, by which one must lie
MISSED_SHARE = 0.02  # below a mode's own level to show that a lower mode was passed over
SURE_GAP = 0.8  # of a gap between Ritz values, which lie above the true ones
NEXT_MODES = 40  # along which the residual is resolved
SAME_LEVEL = 1e-3  # of the levels' range: modes that are closer may be mixed freely
TRACE_FACTOR = 30  # the energy of the error that a unit mismatch of value on a face causes, per spread
WAVE_NUMBER = 3  # of a mode's error, per spread


class Spectral:
    def __init__(
        self,
        answer: Approximation,
        basis: Basis,
        found: Ritz,
        rule: Quadrature,
        log_measure: Callable[[Floats], Floats],
        lookouts: Floats,
        rng: np.random.Generator,
        corners: Callable[[Floats], list[Floats]] = lambda _: [],
    ) -> None:
        """`found` is Rayleigh-Ritz in the whole basis, and `lookouts` are points wherever a mode might live.

        `corners` gives the distances, in spreads, from the places where a mode may be singular.
        """
        self.answer, self.basis, self.rule, self.log_measure, self.rng = answer, basis, rule, log_measure, rng
        self.trial, self.problem, self.corners = answer.trial, answer.problem, corners
        assert self.problem.outline.eigenvalue is not None
        self.eigenvalue = self.problem.outline.eigenvalue
        self.wanted = slice(self.eigenvalue.modes) if self.eigenvalue.modes else 0
        levels = np.diag(self.trial.spectrum)
        size = len(levels)
        ritz_values, slack = found.values[: size + 1], RITZ_SLACK * found.noise[: size + 1]
        self.breadth = float(np.ptp(ritz_values))
        below = levels - ritz_values[:size]
        self.missed = np.where(below > slack[:size] + MISSED_SHARE * self.breadth, below, 0.0)
        self.gaps = np.maximum(SURE_GAP * (ritz_values[size] - slack[size] / 2 - levels), 1e-300)
        # The residual is resolved along the next Ritz vectors; the rest of it belongs to levels above those.
        last = max(size, min(len(found.values) // 2, size + NEXT_MODES))
        self.next_vectors = found.vectors[:, size:last]
        self.next_gaps = np.maximum(SURE_GAP * (found.values[size:last, None] - levels), self.gaps)
        self.far_gaps = np.maximum(SURE_GAP * (found.values[last] - levels), self.gaps)
        self.ceiling = energy_out_of_reach(self.trial, basis, found, lookouts)
        self.projections: list[Floats] = []
        self.matrices: list[Floats] = []
        self.variances: list[Floats] = []
        self.tallies = {report.name: Tally() for report in self.problem.outline.reports}

    @staticmethod
    def applies(problem: Problem) -> bool:
        return problem.form == "modes"

    def estimates(self) -> Iterator[Evidence]:
        problem = self.problem
        while True:
            rules = draw_rules(problem, self.rule, RULE_POINTS, self.log_measure, self.rng)
            if not (problem.bounded or problem.domain.open_boxes or self.matrices):
                self.ceiling = min(self.ceiling, energy_far_out(self.trial, rules[0]))
            for rule in rules:
                mass, load, variance, projection = self._tested(rule)
                self.projections.append(projection / np.sqrt(np.diag(mass)))
                self.matrices.append(self.trial.spectrum - np.linalg.solve(mass, load))
                self.variances.append(variance / np.diag(mass))
            levels, mixing = self._levels()
            solution_error = float(np.max(np.minimum(np.sqrt(self._over_gaps(2)) + mixing, 1)[self.wanted]))
            self.answer = replace(self.answer, eigenvalue=np.asarray(levels.value))
            nodes = self._read_reports(levels, solution_error)
            measured = {self.eigenvalue.name: levels} | {name: t.measured() for name, t in self.tallies.items()}
            yield Evidence(self.answer, measured, solution_error, zeros_of(self.answer, nodes))

    def _over_gaps(self, power: int) -> Floats:
        """Each residual's square, with each part of it divided by a power of its level's distance."""
        near = np.mean(self.projections, axis=0) ** 2 + np.var(self.projections, axis=0) / len(self.projections)
        # What the basis lacks may lie beyond its reach, and be as low as the ceiling.
        widest = np.maximum(self.ceiling - np.diag(self.trial.spectrum), 1e-100)
        next_gaps, far_gaps = np.minimum(self.next_gaps, widest), np.minimum(self.far_gaps, widest)
        return np.asarray(np.sum(near / next_gaps**power, axis=0) + np.mean(self.variances, axis=0) / far_gaps**power)

    def _tested(self, rule: Rule) -> tuple[Floats, Floats, Floats, Floats]:
        """The modes against each other; and the residuals against them, themselves and the next Ritz vectors."""
        x, weights, edge = rule
        local, tested = self.basis(x)
        modes, mass = local.jet.value, local.mass[:, None]
        residual = self.trial.operator.residual(self.trial.field, x, local.jet)
        harm = residual**2 / mass
        for distance in self.corners(x):
            harm = harm * np.minimum(2 * distance[:, None], 1) ** 2  # Hardy's inequality
        tests = (modes * weights[:, None]).T
        load, variance = tests @ residual, weights @ harm
        if edge is not None and len(edge.x):
            edge_load, energy = self._on_edge(edge)
            load = load + edge_load
            variance = variance + energy * (self.breadth / self.gaps + 1) * self.far_gaps
        projection = (values(local, tested) @ self.next_vectors).T @ (weights[:, None] * residual)
        return tests @ (mass * modes), load, variance, projection

    def _on_edge(self, edge: Surface) -> tuple[Floats, Floats]:
        """Green's formula for the boundary mismatch, and the energy of the error that it causes."""
        problem, jet = self.problem, self.trial.jet(edge.x)
        lines = problem.soft_lines(edge)
        length = np.linalg.norm(edge.normal * problem.length, axis=1)
        conormal = problem.metric(edge.x).times(edge.normal[:, None])[:, 0]
        across = edge.weight * np.sum(conormal * edge.normal, axis=1)
        outflow = edge.weight[:, None] * np.sum(jet.gradient * conormal[:, None], axis=2)
        loads, energies = [], []
        for k in range(jet.value.shape[1]):
            found = self.trial.operator.boundary(edge.x, jet.value[:, k], jet.gradient[:, k], edge.normal, lines)
            robin = found.as_robin(np, edge.normal)
            loads.append((across * robin.source) @ jet.value - robin.gap @ outflow)
            energies.append(across @ (robin.source**2 * length + TRACE_FACTOR * robin.gap**2 / length))
        return np.column_stack(loads), np.array(energies)

    def _levels(self) -> tuple[Measured, Floats]:
        """Also gives how far each mode may be mixed with others of the span that have another eigenvalue."""
        matrices = np.array(self.matrices)
        mean = matrices.mean(axis=0)
        levels = np.diag(mean)
        noise = matrices.std(axis=0, ddof=1) / np.sqrt(len(matrices))
        coupled = (np.abs(mean) + noise) * (1 - np.eye(len(mean)))
        apart = np.abs(levels - levels[:, None])
        repulsion = np.sum(coupled**2 / np.maximum(apart, coupled + 1e-300), axis=0)
        mixing = np.sum(np.where(apart > SAME_LEVEL * self.breadth, coupled / (apart + 1e-300), 0.0), axis=0)
        # Kato and Temple's bound, or Weinstein's.
        second = 2 * np.minimum(self._over_gaps(1), np.sqrt(np.mean(self.variances, axis=0))) + repulsion
        order = np.argsort(levels)[self.wanted]
        lowest = levels - second - self.missed
        if (free := levels > self.ceiling).any():  # modes that the basis lacks may come before such a level
            lowest[free] = np.max(lowest[~free], initial=-np.inf)
        # A higher mode may yet sink below this one.
        residual, whole = (levels[order] - np.sort(least)[self.wanted] for least in (levels - second, lowest))
        allowances = {
            "residual": np.minimum(residual, whole),
            "missed modes": np.maximum(whole - residual, 0),
            "rounding": self.trial.rounding * self.breadth,
        }
        diagonals = np.diagonal(matrices, axis1=1, axis2=2)
        return Tally(list(self.eigenvalue.sign * diagonals[:, order]), allowances=[allowances]).measured(), mixing

    def _read_reports(self, levels: Measured, solution_error: float) -> Nodes:
        answer, outline, rng = self.answer, self.problem.outline, self.rng

        def log_target(x: Floats) -> Floats:
            size = np.sum(self.trial.outputs(x, 0).value ** 2, axis=1)
            return np.asarray(np.log(size) + reports.log_density(answer, x))

        outputs = reports.at_points(answer)
        rule = reports.fitted_quadrature(answer, log_target, rng)
        nodes = reports.nodes_of(answer, reports.sampled(answer, rule, GAUGE_NODES, rng))
        reading = reports.read(answer, outputs, nodes, answer.eigenvalue)
        self.answer = answer = replace(answer, gauge=reading.gauge, integrals=reading.integrals)
        if not self.tallies:
            return nodes
        for _ in range(GROUPS):
            some = reports.nodes_of(answer, reports.sampled(answer, rule, RULE_POINTS, rng))
            for name, value in reports.read(answer, outputs, some, answer.eigenvalue).values.items():
                self.tallies[name].fine.append(value)
        height = solution_error * float(np.abs(self.trial.outputs(answer.typical[:512], 0).value).max())
        wave = WAVE_NUMBER / self.problem.length.min()
        uncertainty = reports.Uncertainty(height, height * wave, height * wave**2)
        moved = reports.sensitivity(answer, outputs, dict.fromkeys(outputs, uncertainty))
        through = reports.through_eigenvalue(answer, outputs, levels.error)
        sizes = reports.typical_sizes(answer, nodes)
        for report in outline.reports:
            name = report.name
            under_integral = report.uses_integrals * 2 * WAVE_NUMBER ** max(outline.integrals.order, 0) * solution_error
            residual = moved[name] + under_integral * sizes[name]
            self.tallies[name].allowances = [{"residual": residual, "eigenvalue": through[name]}]
        return nodes
