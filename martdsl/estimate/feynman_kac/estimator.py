"""Corrects the results of one field, and bounds their errors, by the martingale of its residual."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from martdsl.estimate import reports
from martdsl.estimate.approximation import Approximation
from martdsl.estimate.basis import Basis
from martdsl.estimate.evidence import Evidence
from martdsl.estimate.feynman_kac.function_error import FunctionError
from martdsl.estimate.feynman_kac.pointwise import Pointwise
from martdsl.estimate.feynman_kac.probes import just_inside
from martdsl.estimate.necessary import given_values
from martdsl.estimate.reports import AtPoints, Sample
from martdsl.estimate.tally import GROUPS, Measured, Tally, Terms, summed
from martdsl.estimate.verdict import Zero
from martdsl.estimate.zeros import zeros_of
from martdsl.numerics.trees import stacked
from martdsl.paths.ensemble import Ensemble
from martdsl.paths.runner import Runner
from martdsl.problem.problem import Problem
from martdsl.problem.quantities import Gauge, Nodes
from martdsl.problem.sampling.quadrature import Quadrature, effective_count
from martdsl.symbolic.outline import Floats, Quantity

# Many nodes of each group integrate the field, and a few, with paths from them, its error.
FEW_NODES = 128
PLANE_NODES = 8192  # in one or two dimensions, where the rule's error falls fast enough to repay them
SPACE_NODES = 2048
GAUGE_NODES = 2**14
MANY_AXES = 20  # in more, a node costs so much that the gauge takes a quarter as many
LEAST_EFFECTIVE = 20  # nodes: with fewer, the rule has not found where u² lies
SLOPE_ALLOWANCE = 0.25  # share of a gradient's correction allowed for its being a difference over a finite distance
INNER_SHELL = 0.85  # of the coverage's radius: what lies beyond the coverage is less than the rest of it holds
TAIL_GROWTH = 10  # by which an integrand may be larger in the tails than where the walkers are


class FeynmanKac:
    def __init__(
        self,
        answer: Approximation,
        basis: Basis,
        ensemble: Ensemble,
        runner: Runner,
        rng: np.random.Generator,
        wells: Floats | None = None,
    ) -> None:
        """`wells` are the centres from which a stationary law's tails are sought, if it has several."""
        self.answer, self.ensemble, self.runner, self.rng = answer, ensemble, runner, rng
        self.trial, self.problem, self.outline = answer.trial, answer.problem, answer.problem.outline
        self.function = FunctionError(answer, basis, ensemble, runner, rng, wells)
        self.pointwise = Pointwise(answer, self.function, rng)
        self.outputs = self.pointwise.outputs
        self.tallies = {report.name: Tally() for report in self.outline.reports}
        self.sizes: dict[str, float] = {}
        self.zeros: dict[str, Zero | None] = {}
        self.rule: Quadrature | None = None  # set if a report depends on an integral
        self.scale_error = 0.0  # of the normalisation, relative

    @staticmethod
    def applies(problem: Problem) -> bool:
        return problem.form != "modes"

    def estimates(self) -> Iterator[Evidence]:
        first = True
        while True:
            walked = self.ensemble.stretches
            if first or self.problem.ergodic or not self.outline.reports:
                self.function.repeat()
            if self.outline.eigenvalue:
                self.answer = replace(self.answer, eigenvalue=self._eigenvalue(self.function.constant.measured().value))
            if first:
                nodes = self._settle_gauge() if self.answer.has_gauge or self.outline.integrals.measures else None
                self.sizes = reports.typical_sizes(self.answer, nodes)
                self.zeros = zeros_of(self.answer, nodes)
            if self.outline.reports:
                self._read_reports()
            first = False
            outskirts = np.concatenate(self.ensemble.visited) if self.function.strayed else None
            work = self.ensemble.stretches - walked
            constant = self.function.constant.measured() if self.problem.ergodic else None
            yield Evidence(
                self.answer,
                self._measured(),
                self._solution_error(),
                self.zeros,
                work,
                outskirts,
                constant,
                self.function.obstacle,
            )

    def _measured(self) -> dict[str, Measured]:
        results = {name: tally.measured() for name, tally in self.tallies.items()}
        results |= self._given()
        if self.outline.eigenvalue:
            value, terms = self.function.constant.measured()
            results = {self.outline.eigenvalue.name: Measured(self._eigenvalue(value), terms), **results}
        if self.outline.control and self.outputs:
            name = "policy_reward" if self.outline.control.maximise else "policy_cost"
            results.setdefault(name, self.pointwise.policy_cost.measured())
        return results

    def _given(self) -> dict[str, Measured]:
        """The reports that read only the value, where the problem itself gives it."""
        if self.answer.has_gauge:
            return {}
        outputs = {}
        for key, (x, _) in self.pointwise.points.items():
            given = given_values(self.problem, x[None], self.outputs[key].value[:, 0])
            if not np.isnan(given).any():
                outputs[key] = self.outputs[key]._replace(value=given[:, None])
        values = reports.read(self.answer, {**self.outputs, **outputs}, None, None).values if outputs else {}
        plain = (r for r in self.outline.reports if reports.order_of(self.answer, r) == 0 and not r.uses_integrals)
        return {
            r.name: Measured(values[r.name], {}) for r in plain if r.point is not None and r.point.tobytes() in outputs
        }

    def _eigenvalue(self, constant: Floats | float) -> Floats:
        assert self.outline.eigenvalue is not None
        return np.reshape(self.outline.eigenvalue.sign * constant, (1,) if self.outline.eigenvalue.modes else ())

    def _solution_error(self) -> float:
        error = self.function.size + self.function.left_out
        if self.problem.ergodic and not np.isfinite(self.function.constant.measured().error):
            return math.inf
        if self.problem.form == "log":
            return float(np.hypot(error, self.scale_error))
        values = self.trial.values(self.answer.typical[:1024])
        return float(error / ((np.std(values) if self.problem.free_constant else np.sqrt(np.mean(values**2))) + 1e-300))

    def _settle_gauge(self) -> Nodes:
        """Normalises the answer, and finds whether any report depends on how."""
        answer, problem, logarithmic = self.answer, self.problem, self.problem.form == "log"

        def log_target(x: Floats) -> Floats:
            size = 2 * self.trial.values(x) if logarithmic else 0
            return np.where(answer.reaches(x), size + reports.log_density(answer, x), -np.inf)

        rule = reports.fitted_quadrature(answer, log_target, self.rng)
        sample = reports.sampled(answer, rule, GAUGE_NODES // (1 if problem.dimension <= MANY_AXES else 4), self.rng)
        answer = reports.levelled(answer, sample)
        if logarithmic and problem.dimension > reports.FEW_AXES:  # in fewer the rule beats this bound by far
            shares = sample.log_volumes + 2 * sample.outputs.value[:, 0] + reports.log_density(answer, sample.x)
            count = effective_count(np.exp(shares - shares.max()))
            self.scale_error = max(1 / count - 1 / len(shares), 0) ** 0.5 / 2 if count > LEAST_EFFECTIVE else 1.0
        nodes = reports.nodes_of(answer, sample)
        reading = reports.read(answer, self.outputs, nodes, answer.eigenvalue)
        self.answer = answer = replace(answer, gauge=reading.gauge, integrals=reading.integrals)
        other = Gauge(2 * answer.gauge.scale) if logarithmic else Gauge(shift=answer.gauge.shift + problem.scales.unit)
        moved = reports.read(replace(answer, gauge=other), self.outputs, None, answer.eigenvalue).values
        gauged = any(not np.allclose(moved[name], value, rtol=1e-9, atol=0) for name, value in reading.values.items())
        if (gauged and answer.has_gauge) or any(report.uses_integrals for report in self.outline.reports):
            self.rule = rule
        return nodes

    def _read_reports(self) -> None:
        answer = self.answer
        coarse, fine, uncertainties = self.pointwise.repeat()
        many = self._samples(PLANE_NODES if self.problem.dimension < 3 else SPACE_NODES)
        few = self._samples(FEW_NODES)
        uncorrected = self._by_group([self.outputs] * GROUPS, many)
        for name, values in self._by_group(coarse, self._with_errors(many, few, coarse=True)).items():
            self.tallies[name].coarse += values
        for name, values in self._by_group(fine, self._with_errors(many, few, coarse=False)).items():
            self.tallies[name].fine += values
        moved = {term: reports.sensitivity(answer, self.outputs, sizes) for term, sizes in uncertainties.items()}
        shell = self._outer_shell(many[0]) if many and not self.problem.bounded else None
        if answer.eigenvalue is not None:
            unsampled = self.function.constant.measured().without("sampling")
            moved["eigenvalue"] = reports.through_eigenvalue(answer, self.outputs, unsampled)
        for report in self.outline.reports:
            name, tally = report.name, self.tallies[report.name]
            tally.plain = any(self.pointwise.plain.values())
            tally.corrections.append(np.mean(tally.fine[-GROUPS:], axis=0) - np.mean(uncorrected[name], axis=0))
            at_points = {term: sizes[name] for term, sizes in moved.items()}
            tally.allowances.append(
                summed(at_points, {"truncation": shell[name]} if shell else {}, self._shares(report))
            )

    def _shares(self, report: Quantity) -> Terms:
        """The allowances that are shares of the correction, or of the report's size."""
        tally, slow = self.tallies[report.name], self.function.slow
        correction = np.abs(np.mean(tally.corrections, axis=0))
        size = np.maximum(self.sizes[report.name], np.abs(tally.fine[-1]))
        own = {
            "differences": SLOPE_ALLOWANCE * (reports.order_of(self.answer, report) > 0) * correction,
            "slow modes": (slow.allowance if slow else 0.0) * correction,
            "rounding": self.trial.rounding * size,
        }
        under_integral = self._under_integral() if report.uses_integrals else {}
        return summed(own, {term: share * size for term, share in under_integral.items()})

    def _under_integral(self) -> Terms:
        """Relative. Only the value is corrected under an integral, so a derivative there keeps its whole error."""
        function, time, order = self.function, self.problem.scales.time, self.outline.integrals.order
        local = self.trial.linearise(self.answer.typical[:512])
        size = 1.0 if self.problem.form == "log" else np.sqrt(np.mean(local.value**2))
        energy = time * np.mean(local.metric.across(local.gradient))
        on_face = any(self.outline.integrals.on_surface)  # where a slope's error is bounded as a curvature's is inside
        derivatives = (order > 0) * function.scatter + (order + on_face > 1) * time * np.std(local.residual)
        return {  # twice each, as for a square
            "linearisation": 2 * function.left_out / size,
            "truncation": 2 * TAIL_GROWTH * function.in_tails * time / size,
            "differences": 2 * derivatives / np.sqrt(energy + 1e-300),
            "quadrature": float(self.scale_error >= 1),
        }

    def _outer_shell(self, sample: Sample) -> dict[str, Floats]:
        answer = self.answer
        inner = answer.coverage._replace(radii=INNER_SHELL * answer.coverage.radii).holds(self.problem.domain, sample.x)
        cut, whole = (
            reports.read(answer, self.outputs, reports.nodes_of(answer, part), answer.eigenvalue).values
            for part in (sample._replace(signs=inner.astype(float)), sample)
        )
        return {name: np.abs(cut[name] - whole[name]) for name in whole}

    def _samples(self, size: int) -> list[Sample]:
        return [reports.sampled(self.answer, self.rule, size, self.rng) for _ in range(GROUPS)] if self.rule else []

    def _by_group(self, at_points: list[AtPoints], samples: list[Sample]) -> dict[str, list[Floats]]:
        readings = []
        for group, outputs in enumerate(at_points):
            nodes = reports.nodes_of(self.answer, samples[group]) if samples else None
            own = self._eigenvalue(self.function.constant.fine[group - GROUPS]) if self.outline.eigenvalue else None
            readings.append(reports.read(self.answer, outputs, nodes, own).values)
        return {name: [reading[name] for reading in readings] for name in self.tallies}

    def _with_errors(self, many: list[Sample], few: list[Sample], coarse: bool) -> list[Sample]:
        """Each rule gains the few nodes with their errors added, and loses them without."""
        if not few:
            return []
        count = max(2 * self.ensemble.count // GROUPS, FEW_NODES) * (1 if few[0].normal is None else 3)  # and two rays
        rows = [np.resize(np.arange(len(sample.x)), count) for sample in few]
        starts = np.concatenate([sample.x[row] for sample, row in zip(few, rows, strict=True)])
        starts = starts if few[0].normal is None else just_inside(self.problem, starts, self.problem.length.min())
        errors = self.function.errors(starts, self.ensemble.run(self.runner, starts, coarse=coarse)).reshape(GROUPS, -1)
        merged = []
        for whole, sample, row, error in zip(many, few, rows, errors, strict=True):
            mean = np.bincount(row, error) / np.bincount(row)
            if self.problem.form == "log":  # far out, where u is nothing, its logarithm may be anything
                mean = np.clip(mean, np.median(mean) - 1, np.median(mean) + 1)
            corrected = sample._replace(outputs=sample.outputs._replace(value=sample.outputs.value + mean[:, None]))
            merged.append(stacked([whole, sample._replace(signs=-sample.signs), corrected]))
        return merged
