"""Corrects the answers of one network, and bounds their errors, with the martingale that trained it."""

from dataclasses import replace

import numpy as np

from martdsl.methods.martingale import reports
from martdsl.methods.martingale.deviation import Deviation
from martdsl.methods.martingale.field import Solved
from martdsl.methods.martingale.pointwise import Pointwise
from martdsl.methods.martingale.runs import Runs
from martdsl.methods.martingale.verdict import GROUPS, Measured, Tally
from martdsl.numerics.trees import stacked
from martdsl.problem.quantities import Gauge, Nodes
from martdsl.problem.sampling.quadrature import Quadrature, effective_count
from martdsl.symbolic.outline import Floats

FEW_NODES = 128  # of each group
SLOPE_DOUBT = 0.25  # share of a gradient's correction allowed for its being a difference over a finite distance


class Correction:
    """Each `repeat` adds independent evidence about the same network."""

    def __init__(self, solved: Solved, runs: Runs, rng: np.random.Generator) -> None:
        self.solved, self.runs, self.rng = solved, runs, rng
        self.model, self.theta, self.outline = solved.model, solved.theta, solved.model.program.outline
        self.deviation = Deviation(solved, runs, rng)
        self.pointwise = Pointwise(solved, self.deviation, runs, rng)
        self.outputs = self.pointwise.outputs
        self.tallies = {report.name: Tally() for report in self.outline.reports}
        self.rule: Quadrature | None = None  # set if a report depends on an integral
        self.scale_doubt, self.repeats = 0.0, 0

    def measured(self) -> dict[str, Measured]:
        results = {name: tally.measured() for name, tally in self.tallies.items()}
        if self.outline.eigenvalue:
            constant, name = self.deviation.constant.measured(), self.outline.eigenvalue.name
            noise, bias, rest = (np.reshape(part, self._eigenvalue(0.0).shape) for part in constant[1:4])
            results = {name: Measured(self._eigenvalue(constant.value), noise, bias, rest, constant.typical), **results}
        if self.outline.control and self.outputs:
            name = "policy_reward" if self.outline.control.maximise else "policy_cost"
            results.setdefault(name, self.pointwise.policy_cost.measured())
        return results

    def _eigenvalue(self, constant: Floats | float) -> Floats:
        assert self.outline.eigenvalue is not None
        return np.reshape(self.outline.eigenvalue.sign * constant, (1,) if self.outline.eigenvalue.modes else ())

    def solution_error(self) -> float:
        error = self.deviation.size + self.deviation.left_out
        if self.model.ergodic and not np.isfinite(self.deviation.constant.measured().error):
            return np.inf
        if self.model.design.form == "log":
            return float(np.hypot(error, self.scale_doubt))
        values = self.model.outputs(self.theta, self.solved.typical[:1024], 0).value
        return float(
            error / ((np.std(values) if self.model.design.free_constant else np.sqrt(np.mean(values**2))) + 1e-300)
        )

    def repeat(self) -> None:
        self.repeats += 1
        if self.repeats == 1 or self.model.ergodic or not self.outline.reports:
            self.deviation.repeat()
        if self.outline.eigenvalue:
            self.solved = replace(self.solved, eigenvalue=self._eigenvalue(self.deviation.constant.measured().value))
        if self.repeats == 1:
            nodes = (
                self._settle_gauge() if reports.has_gauge(self.solved) or self.outline.integrals.under_density else None
            )
            for name, size in reports.typical_sizes(self.solved, nodes).items():
                self.tallies[name].typical = size
        if self.outline.reports:
            self._read_reports()

    def _settle_gauge(self) -> Nodes:
        """Normalises the saved function, and finds whether any report depends on how."""
        solved, model, logarithmic = self.solved, self.model, self.model.design.form == "log"

        def log_target(x: Floats) -> Floats:
            size = 2 * model.outputs(self.theta, x, 0).value[:, 0] if logarithmic else 0
            return np.where(solved.reach.holds(model, x), size + reports.log_density(solved, x), -np.inf)

        rule = reports.fitted_quadrature(solved, log_target, self.rng)
        sample = reports.sampled(solved, rule, 2**14 if model.domain.dimension <= 20 else 2**12, self.rng)
        solved = reports.levelled(solved, sample)
        if logarithmic and model.domain.dimension > 3:  # in fewer dimensions the rule beats this bound by far
            shares = sample.log_weights + 2 * sample.outputs.value[:, 0] + reports.log_density(solved, sample.x)
            count = effective_count(np.exp(shares - shares.max()))
            self.scale_doubt = float(np.sqrt(max(1 / count - 1 / len(shares), 0)) / 2) if count > 20 else 1.0
        nodes = reports.nodes_of(solved, sample)
        reading = reports.read(solved, self.outputs, nodes, solved.eigenvalue)
        self.solved = solved = replace(solved, gauge=reading.gauge, integrals=reading.integrals)
        other = Gauge(2 * solved.gauge.scale) if logarithmic else Gauge(shift=solved.gauge.shift + model.design.unit)
        moved = reports.read(replace(solved, gauge=other), self.outputs, None, solved.eigenvalue).values
        gauged = any(not np.allclose(moved[name], value, rtol=1e-9, atol=0) for name, value in reading.values.items())
        if (gauged and reports.has_gauge(solved)) or any(report.uses_integrals for report in self.outline.reports):
            self.rule = rule
        return nodes

    def _read_reports(self) -> None:
        solved, model, rng = self.solved, self.model, self.rng
        *at_points, doubts = self.pointwise.repeat()
        # Many nodes integrate the network, and a few, with paths from them, its error.
        sizes = (8192 if model.domain.dimension < 3 else 2048, FEW_NODES) if self.rule else (0, 0)
        many, few = (
            [reports.sampled(solved, self.rule, size, rng) for _ in range(GROUPS)] if self.rule else []
            for size in sizes
        )
        uncorrected = self._by_group([self.outputs] * GROUPS, many)
        for coarse, outputs in zip((True, False), at_points, strict=True):
            for name, values in self._by_group(outputs, self._with_errors(many, few, coarse)).items():
                (self.tallies[name].coarse if coarse else self.tallies[name].fine).extend(values)
        moved = reports.sensitivity(solved, self.outputs, doubts)
        if many and not model.domain.finite.all():  # what lies beyond the reach is less than its outer shell holds
            inner = solved.reach._replace(radii=0.85 * solved.reach.radii).holds(model, many[0].x)
            cut, whole = (
                reports.read(solved, self.outputs, reports.nodes_of(solved, sample), solved.eigenvalue)
                for sample in (many[0]._replace(signs=inner.astype(float)), many[0])
            )
            moved = {name: value + np.abs(cut.values[name] - whole.values[name]) for name, value in moved.items()}
        if solved.eigenvalue is not None:
            constant = self.deviation.constant.measured()
            through = reports.through_eigenvalue(solved, self.outputs, constant.bias + constant.rest)
            moved = {name: value + through[name] for name, value in moved.items()}
        for report in self.outline.reports:
            tally, slow = self.tallies[report.name], self.deviation.slow
            tally.plain = any(self.pointwise.plain.values())
            tally.corrections.append(np.mean(tally.fine[-GROUPS:], axis=0) - np.mean(uncorrected[report.name], axis=0))
            doubt = SLOPE_DOUBT * (reports.order_of(solved, report) > 0) + (slow.doubt if slow else 0.0)
            relative = model.rounding + (self._integral_doubt() if report.uses_integrals else 0.0)
            size = np.maximum(tally.typical, np.abs(tally.fine[-1]))
            tally.allowances.append(
                doubt * np.abs(np.mean(tally.corrections, axis=0)) + moved[report.name] + relative * size
            )

    def _by_group(self, at_points: list[reports.AtPoints], samples: list[reports.Sample]) -> dict[str, list[Floats]]:
        solved, readings = self.solved, []
        for group, outputs in enumerate(at_points):
            nodes = reports.nodes_of(solved, samples[group]) if samples else None
            own = self._eigenvalue(self.deviation.constant.fine[group - GROUPS]) if self.outline.eigenvalue else None
            readings.append(reports.read(solved, outputs, nodes, own).values)
        return {name: [reading[name] for reading in readings] for name in self.tallies}

    def _integral_doubt(self) -> float:
        """Relative. Only the value is corrected under an integral, so a derivative there keeps its whole error."""
        design, deviation, order = self.model.design, self.deviation, self.outline.integrals.order
        local = self.model.host.local(self.theta, self.solved.typical[:512])
        size = 1.0 if design.form == "log" else np.sqrt(np.mean(local.value**2))
        energy = design.time_unit * np.mean(local.inputs.metric.inner(local.gradient[:, None], local.gradient[:, None]))
        derivatives = (order > 0) * deviation.scatter + (order > 1) * design.time_unit * np.std(local.residual)
        tails = 10 * deviation.in_tails * design.time_unit  # an integrand may be large there
        return float(
            2 * ((deviation.left_out + tails) / size + derivatives / np.sqrt(energy + 1e-300)) + (self.scale_doubt >= 1)
        )

    def _with_errors(self, many: list[reports.Sample], few: list[reports.Sample], coarse: bool) -> list[reports.Sample]:
        """Each rule gains the few nodes with their errors added, and loses them without."""
        if not few:
            return []
        rows = [np.resize(np.arange(len(sample.x)), max(2 * self.runs.lanes // GROUPS, FEW_NODES)) for sample in few]
        starts = np.concatenate([sample.x[row] for sample, row in zip(few, rows, strict=True)])
        errors = self.deviation.errors(starts, self.runs.run(self.theta, starts, coarse=coarse)).reshape(GROUPS, -1)
        merged = []
        for whole, sample, row, error in zip(many, few, rows, errors, strict=True):
            mean = np.bincount(row, error) / np.bincount(row)
            if self.model.design.form == "log":  # far out, where u is nothing, its logarithm may be anything
                mean = np.clip(mean, np.median(mean) - 1, np.median(mean) + 1)
            corrected = sample._replace(outputs=sample.outputs._replace(value=sample.outputs.value + mean[:, None]))
            merged.append(stacked([whole, sample._replace(signs=-sample.signs), corrected]))
        return merged
