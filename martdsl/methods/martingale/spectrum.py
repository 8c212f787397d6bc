"""The eigenvalues of several trained modes, corrected to first order, with a bound on the second."""

from dataclasses import replace

import numpy as np

from martdsl.methods.martingale import reports
from martdsl.methods.martingale.ceiling import energy_far_out, energy_out_of_reach
from martdsl.methods.martingale.field import Solved
from martdsl.methods.martingale.galerkin import Ritz, Rule, first_mode, tangents
from martdsl.methods.martingale.verdict import GROUPS, Measured, Tally
from martdsl.numerics.jets import Calculus
from martdsl.problem.conditions import SLACK, UNREACHED, lines_at
from martdsl.problem.sampling.points import Surface
from martdsl.symbolic.outline import Floats


class SpectrumCheck:
    def __init__(self, solved: Solved, found: Ritz, lookouts: Floats, rng: np.random.Generator) -> None:
        """`lookouts` are points in every part of the domain where a mode might live."""
        self.solved, self.model, self.rng = solved, solved.model, rng
        assert self.model.program.outline.eigenvalue is not None
        self.eigenvalue, size = self.model.program.outline.eigenvalue, self.model.design.outputs
        self.wanted = slice(self.eigenvalue.modes) if self.eigenvalue.modes else 0
        self.coupling = self.model.spectrum(solved.theta)
        levels = np.diag(self.coupling)
        # Rayleigh-Ritz in the whole trained basis gives the next level, and would show a lower one passed over.
        ritz_values, slack = found.values[: size + 1], 4 * found.doubt[: size + 1]
        below = levels - ritz_values[:size]
        self.missed = np.where(below > slack[:size] + 0.02 * np.ptp(ritz_values), below, 0.0)
        self.gaps = np.maximum(0.8 * (ritz_values[size] - slack[size] / 2 - levels), 1e-300)
        # The residual is resolved along the next Ritz vectors; the rest of it belongs to levels above those.
        last = max(size, min(len(found.values) // 2, size + 40))
        self.next_vectors = found.vectors[:, size:last]
        self.next_gaps = np.maximum(0.8 * (found.values[size:last, None] - levels), self.gaps)
        self.far_gaps = np.maximum(0.8 * (found.values[last] - levels), self.gaps)
        self.projections: list[Floats] = []
        self.breadth = float(np.ptp(ritz_values))
        self.matrices: list[Floats] = []
        self.variances: list[Floats] = []
        self.tallies = {report.name: Tally() for report in self.model.program.outline.reports}
        self.solution_error, self.ceiling = np.inf, energy_out_of_reach(self.model, solved.theta, found, lookouts)

    def repeat(self, rules: list[Rule]) -> None:
        if not (self.model.domain.finite.all() or self.model.design.roomy or self.matrices):
            self.ceiling = min(self.ceiling, energy_far_out(self.model, self.solved.theta, rules[0]))
        for rule in rules:
            mass, load, variance, projection = self._tested(rule)
            self.projections.append(projection / np.sqrt(np.diag(mass)))
            self.matrices.append(self.coupling - np.linalg.solve(mass, load))
            self.variances.append(variance / np.diag(mass))
        levels, mixing = self._levels()
        errors = np.sqrt(self._over_gaps(2)) + mixing
        self.solution_error = float(np.max(np.minimum(errors, 1)[self.wanted]))
        self.solved = replace(self.solved, eigenvalue=np.asarray(levels.value))
        self._read_reports(levels)

    def _over_gaps(self, power: int) -> Floats:
        """Each residual's square, with each part of it divided by a power of its level's distance."""
        near = np.mean(self.projections, axis=0) ** 2 + np.var(self.projections, axis=0) / len(self.projections)
        # What the basis lacks may lie beyond its reach, and be as low as the ceiling.
        widest = np.maximum(self.ceiling - np.diag(self.coupling), 1e-100)
        next_gaps, far_gaps = np.minimum(self.next_gaps, widest), np.minimum(self.far_gaps, widest)
        return np.asarray(np.sum(near / next_gaps**power, axis=0) + np.mean(self.variances, axis=0) / far_gaps**power)

    def _tested(self, rule: Rule) -> tuple[Floats, Floats, Floats, Floats]:
        """The modes against each other; and the residuals against them, themselves and the next Ritz vectors."""
        host, theta, (x, weights, edge) = self.model.host, self.solved.theta, rule
        local = host.local(theta, x, mix=first_mode(self.model, len(x)))
        inputs, mass, jet = local.inputs, local.mass[:, None], local.modes
        lower = [host.lower_order(theta, x, jet.value[:, k], jet.gradient[:, k]) for k in range(jet.value.shape[1])]
        residual = jet.curvature + np.column_stack(lower) + mass * (jet.value @ self.coupling)
        harm = residual**2 / mass
        for _, _, distance in host.network.reader.corners(x, Calculus(inputs.metric)):
            harm = harm * np.minimum(2 * distance.value, 1) ** 2  # Hardy's inequality
        tests, variance = (jet.value * weights[:, None]).T, weights @ harm
        load = tests @ residual
        if edge is not None and len(edge.x):
            edge_load, energy = self._on_edge(edge)
            load, variance = load + edge_load, variance + energy * (self.breadth / self.gaps + 1) * self.far_gaps
        return (
            tests @ (mass * jet.value),
            load,
            variance,
            (tangents(self.model, local) @ self.next_vectors).T @ (weights[:, None] * residual),
        )

    def _on_edge(self, edge: Surface) -> tuple[Floats, Floats]:
        """Green's formula for the boundary mismatch, and the energy of the error that it causes."""
        host, design = self.model.host, self.model.design
        soft = ((design.face_line != UNREACHED) & ~design.built_in)[edge.face]
        lines = lines_at(host.place, edge.x, SLACK * design.length.min()) * soft[:, None]
        jet, length = host.jet(self.solved.theta, edge.x), np.linalg.norm(edge.normal * design.length, axis=1)
        conormal = host.metric(edge.x).times(edge.normal[:, None])[:, 0]
        across = edge.weight * np.sum(conormal * edge.normal, axis=1)
        outflow = edge.weight[:, None] * np.sum(jet.gradient * conormal[:, None], axis=2)
        loads, energies = [], []
        for k in range(design.outputs):
            found = host.boundary(edge.x, jet.value[:, k], jet.gradient[:, k], edge.normal, lines)
            flux = np.sum(found.by_gradient * edge.normal, axis=1)
            slope = np.where(flux != 0, found.residual / flux, 0.0)
            height = np.where((flux == 0) & (found.by_value != 0), found.residual / found.by_value, 0.0)
            loads.append(height @ outflow - (across * slope) @ jet.value)
            energies.append(across @ (slope**2 * length + 30 * height**2 / length))
        return np.column_stack(loads), np.array(energies)

    def _levels(self) -> tuple[Measured, Floats]:
        """Also gives how far each mode may be mixed with others of the span that have another eigenvalue."""
        matrices, variance = np.array(self.matrices), np.mean(self.variances, axis=0)
        diagonals, mean = np.diagonal(matrices, axis1=1, axis2=2), matrices.mean(axis=0)
        levels, noise = np.diag(mean), matrices.std(axis=0, ddof=1) / np.sqrt(len(matrices))
        coupled = (np.abs(mean) + noise) * (1 - np.eye(len(mean)))
        apart = np.abs(levels - levels[:, None])
        repulsion = np.sum(coupled**2 / np.maximum(apart, coupled + 1e-300), axis=0)
        mixing = np.sum(np.where(apart > 1e-3 * self.breadth, coupled / (apart + 1e-300), 0.0), axis=0)
        second = 2 * np.minimum(self._over_gaps(1), np.sqrt(variance))  # Kato and Temple, or Weinstein
        rounding = self.model.rounding * self.breadth
        order, sign = np.argsort(levels)[self.wanted], self.eigenvalue.sign
        lowest = levels - (second + repulsion + self.missed + rounding)
        if (free := levels > self.ceiling).any():  # modes that the basis lacks may come before such a level
            lowest[free] = np.max(lowest[~free], initial=-np.inf)
        allowance = levels[order] - np.sort(lowest)[self.wanted]  # a higher mode may yet sink below this one
        return Tally(list(sign * diagonals[:, order]), allowances=[allowance], typical=self.breadth).measured(), mixing

    def _read_reports(self, levels: Measured) -> None:
        solved, model = self.solved, self.model

        def log_target(x: Floats) -> Floats:
            size = np.sum(model.outputs(solved.theta, x, 0).value ** 2, axis=1)
            return np.asarray(np.log(size) + reports.log_density(solved, x))

        outputs = reports.at_points(solved)
        rule = reports.fitted_quadrature(solved, log_target, self.rng)
        nodes = reports.nodes_of(solved, reports.sampled(solved, rule, 2**14, self.rng))
        reading = reports.read(solved, outputs, nodes, solved.eigenvalue)
        self.solved = solved = replace(solved, gauge=reading.gauge, integrals=reading.integrals)
        if not self.tallies:
            return
        for _ in range(GROUPS):
            some = reports.nodes_of(solved, reports.sampled(solved, rule, 2048, self.rng))
            for name, value in reports.read(solved, outputs, some, solved.eigenvalue).values.items():
                self.tallies[name].fine.append(value)
        height = self.solution_error * float(np.abs(model.outputs(solved.theta, solved.typical[:512], 0).value).max())
        wave = 3 / model.design.length.min()
        moved = reports.sensitivity(solved, outputs, dict.fromkeys(outputs, (height, height * wave, height * wave**2)))
        through = reports.through_eigenvalue(solved, outputs, levels.error)
        typical, outline = reports.typical_sizes(solved, nodes), model.program.outline
        for report in outline.reports:
            tally = self.tallies[report.name]
            tally.typical = typical[report.name]
            under_integral = report.uses_integrals * 2 * 3 ** max(outline.integrals.order, 0) * self.solution_error
            tally.allowances = [moved[report.name] + through[report.name] + under_integral * tally.typical]

    def measured(self) -> dict[str, Measured]:
        return {
            self.eigenvalue.name: self._levels()[0],
            **{name: tally.measured() for name, tally in self.tallies.items()},
        }
