"""Corrects the answers of one network, and bounds their errors, with the martingale that trained it."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from martdsl.martingale import reports
from martdsl.martingale.field import Solved
from martdsl.martingale.galerkin import Rule, SlowError, draw_rules, ritz
from martdsl.martingale.increments import Local
from martdsl.martingale.probes import Probe, probe
from martdsl.martingale.runs import Runs, Totals
from martdsl.martingale.verdict import GROUPS, Measured, Tally
from martdsl.process.quadrature import Quadrature, effective_count
from martdsl.results import Derivatives
from martdsl.symbolic.outline import Floats

CONSTANT = "the constant"  # the tally of the eigenvalue, or of the constant that makes the data compatible
STEP_DOUBT = 0.03  # share of a correction allowed for a bias of the time step too small to measure
SLOPE_DOUBT = 0.25  # the same for a gradient, which is a difference over a finite distance


class Spread(NamedTuple):
    """What the paths from typical points say of the error as a function."""

    size: float  # its root mean square, from above
    scatter: float  # of one path's sum: the square root of the error's Dirichlet energy
    remainder: float  # what the linearisation leaves out


class Correction:
    """Each `repeat` adds independent evidence about the same network."""

    def __init__(self, solved: Solved, runs: Runs, rng: np.random.Generator) -> None:
        self.solved, self.runs, self.rng = solved, runs, rng
        self.model, self.theta, self.outline = solved.model, solved.theta, solved.model.program.outline
        self.tallies = {report.name: Tally() for report in self.outline.reports}
        self.tallies |= {CONSTANT: Tally()} if self.model.ergodic else {}
        self.points = reports.pointed(solved)
        self.outputs = reports.at_points(solved)
        self.slow: SlowError | None = None
        self.squares: list[Floats] = []
        self.rule: Quadrature | None = None
        self.exponent = self._cole_hopf_exponent()
        self.costs: dict[bytes, Tally] = {key: Tally() for key in self.points}
        self.needs_nodes, self.scale_doubt, self.drift = False, 0.0, 0.0

    def measured(self) -> dict[str, Measured]:
        results = {name: tally.measured() for name, tally in self.tallies.items()}
        if self.outline.control and self.costs:
            # The paths follow the learnt policy, so before the remainder their sum is that policy's own cost.
            results.setdefault(
                "policy_reward" if self.outline.control.maximise else "policy_cost",
                next(iter(self.costs.values())).measured(),
            )
        return results

    def solution_error(self) -> float:
        if self.model.design.form == "log":
            return float(np.hypot(self.spread.size + self.spread.remainder, self.scale_doubt))
        values = self.model.outputs(self.theta, self.solved.typical[:1024], 0).value
        size = np.std(values) if self.model.design.free_constant else np.sqrt(np.mean(values**2))
        return float((self.spread.size + self.spread.remainder) / (size + 1e-300))

    def repeat(self) -> None:
        first = not self.squares
        if first or self.model.ergodic or not self.outline.reports:
            self._survey_field(first)
        if first:
            self._settle_gauge()
        if self.outline.reports:
            self._read_reports(first)

    def _errors(self, starts: Floats, totals: Totals) -> Floats:
        """One estimate of the error at each start. The starts come in GROUPS equal blocks."""
        errors = totals.discounted[:, 0] + self.drift * totals.discounted[:, 1]
        group = np.arange(len(starts)) * GROUPS // len(starts)
        return errors + self.slow.at(starts, group) if self.slow else errors

    def _exponential_mean(self, errors: Floats) -> Floats:
        """Values whose mean is log(mean(exp(γe)))/γ, which by Cole and Hopf's transform is the error exactly."""
        if not self.exponent:
            return errors
        mean = (np.logaddexp.reduce(self.exponent * errors) - np.log(len(errors))) / self.exponent
        return np.asarray(mean + np.expm1(self.exponent * (errors - mean)) / self.exponent)

    def _survey_field(self, first: bool) -> None:
        model, runs, copies = self.model, self.runs, 2 if self.model.ergodic else 4
        sources = (
            runs.walkers[::copies] if model.ergodic else self.rng.choice(self.solved.typical, runs.lanes // copies)
        )
        starts = np.repeat(sources, copies, axis=0)
        if first and not model.ergodic:
            runs.measure_stiffness(
                self.theta,
                np.concatenate([starts[::8], *(x[None].repeat(32, axis=0) for x, _ in self.points.values())]),
            )
        shiftable = model.domain.finite.all() and not self.outline.time
        if first and not model.ergodic and shiftable:
            potential = model.host.local(self.theta, self.solved.typical[:1024]).potential
            if potential.max() * model.design.time_unit > 0.1:
                runs.shift = float(potential.max()) + 0.3 / model.design.time_unit
        totals = runs.run(self.theta, starts)
        if not runs.shift and np.mean(totals.left) > 0.02 and shiftable:
            runs.shift = 0.4 / model.design.time_unit
            totals = runs.run(self.theta, starts)
        if runs.shift:
            self.slow = SlowError(model, self.theta, ritz(model, self.theta, self._rules(), self.rng), runs.shift)
        if model.ergodic:
            self._read_constant(starts, totals)
        errors = self._errors(starts, totals).reshape(-1, copies)
        errors -= errors.mean() if model.ergodic else 0
        # Products of independent estimates from one start leave out the paths' own noise.
        self.squares.append((errors.sum(axis=1) ** 2 - np.sum(errors**2, axis=1)) / (copies * (copies - 1)))
        squares = np.concatenate(self.squares)
        size = np.sqrt(max(squares.mean(), 0) + squares.std() / np.sqrt(len(squares))) + np.mean(totals.unseen)
        scatter = float(np.sqrt(errors.var(axis=1, ddof=1).mean()))
        self.spread = Spread(float(size), scatter, self._remainder(float(size), scatter, totals))

    def _read_constant(self, starts: Floats, totals: Totals) -> None:
        """The growth rate of the weight exp(∫r): its first cumulant, and in the log form its second."""
        tally, guess = self.tallies[CONSTANT], float(self.model.spectrum(self.theta)[0, 0])

        def by_group(totals: Totals) -> tuple[Floats, float]:
            sums = totals.plain.reshape(GROUPS, -1, 2).mean(axis=1)
            rate = sums[:, 0].sum() / sums[:, 1].sum()
            second = np.var(totals.plain[:, 0] - rate * totals.plain[:, 1]) / (2 * sums[:, 1].mean())
            second *= self.model.design.form == "log"
            return guess - sums[:, 0] / sums[:, 1] - second, float(second)

        values, second = by_group(totals)
        tally.fine += list(values)
        self.runs.walkers, self.drift = totals.end, float(np.mean(tally.fine) - guess + second)
        if not (self.model.walker.adjusted and self.model.host.equation.self_adjoint):
            tally.coarse += list(by_group(self.runs.run(self.theta, starts, coarse=True))[0])
        mass = float(np.mean(self.model.host.mass(starts)))
        slow = self.slow.energy / mass if self.slow and self.model.design.form == "log" else 0.0
        tally.typical = 1 / (self.model.design.time_unit * mass)
        # Only a state that the paths do not leave is the principal one.
        second = second if self.runs.escaping(self.theta) < 0.2 else np.inf
        tally.allowances.append(np.array(0.6 * second + 2 * slow + self._rounding() * tally.typical))

    def _rounding(self) -> float:
        return 1e-6 if self.model.precision == "float32" else 1e-11

    def _remainder(self, size: float, scatter: float, totals: Totals) -> float:
        """The second difference of the equation over an error of the measured size, for as long as paths live."""
        model = self.model
        if model.design.form == "log":
            return scatter**2
        if model.host.equation.linear:
            return 0.0
        x = self.rng.choice(np.concatenate(self.runs.visited), 512)
        local, lifetime = model.host.local(self.theta, x), float(np.mean(totals.discounted[:, 1])) / model.design.unit
        step, height = self._gradient_errors(local), np.hypot(size, scatter)
        step *= scatter / np.sqrt(
            2 * lifetime * np.mean(local.inputs.metric.inner(step[:, None], step[:, None])) + 1e-300
        )
        second_order = lifetime * np.mean(np.abs(self._second_difference(x, local, height, step)))  # twice the expected
        if self.exponent and abs(self.exponent) * scatter < 0.5:
            second_order /= 8  # `_exponential_mean` has it, but for the noise of the time grid
        varying = model.host.equation.quasilinear or model.host.steers_noise
        return float(
            second_order + lifetime * self._control_gap(x, local) + varying * 2 * height**2 / model.design.unit
        )

    def _gradient_errors(self, local: Local) -> Floats:
        step = self.rng.standard_normal(local.gradient.shape) / self.model.design.length
        step[:, self.model.domain.dimension :] = 0
        return step

    def _second_difference(self, x: Floats, local: Local, height: float, step: Floats) -> Floats:
        terms = [
            self.model.host.lower_order(self.theta, x, local.value + s * height, local.gradient + s * step)
            for s in (-1, 0, 1)
        ]
        return np.asarray(terms[0] - 2 * terms[1] + terms[2])

    def _cole_hopf_exponent(self) -> float:
        """γ if the only nonlinearity is `γ grad(u) . a grad(u)` and u itself does not occur: exp(γu) is then linear."""
        model, x = self.model, self.solved.typical[:128]
        if model.host.equation.linear or model.host.equation.quasilinear or model.host.steers_noise or model.ergodic:
            return 0.0
        local, ratios = model.host.local(self.theta, x), []
        for size in (0.1, 10.0):
            step = size * model.design.unit * self._gradient_errors(local)
            energy = 2 * local.inputs.metric.inner(step[:, None], step[:, None])[:, 0]
            ratios.append(self._second_difference(x, local, size * model.design.unit, step) / energy)
        uniform = np.allclose(ratios, np.median(ratios), rtol=1e-4, atol=0) and not np.any(local.potential)
        return float(np.median(ratios)) if uniform and not model.soft_faces else 0.0

    def _control_gap(self, x: Floats, local: Local) -> float:
        """How much lower a longer search takes the Hamiltonian. Where it has no minimum, the value is not shown."""
        host, control = self.model.host, self.outline.control
        if control is None or (control.closed_form and not control.in_diffusion):
            return 0.0
        state = x, local.value, local.gradient, host.hessian(self.theta, x)[:, 0] if control.in_diffusion else None
        usual, thorough = (host.place.module.best(*state, effort) for effort in (1, 6))
        if control.in_diffusion and np.mean(host.place.module.is_minimum(state, usual)) < 0.99:
            return np.inf
        return 2 * float(
            np.mean(np.abs(np.subtract(*(host.place.module.hamiltonian(*state, a) for a in (usual, thorough)))))
        )

    def _log_target(self, x: Floats) -> Floats:
        return np.where(self.solved.reach.holds(self.model, x), self.model.log_measure(self.theta, x), -np.inf)

    def _rules(self) -> list[Rule]:
        model, length = self.model, self.model.design.length
        if model.ergodic and not model.soft_faces:
            visits = np.stack(self.runs.visited[-6:], axis=1).reshape(GROUPS, -1, len(length))
            return [Rule(x, np.full(len(x), 1 / len(x)), None) for x in visits]
        rule = reports.fitted_quadrature(self.solved, self._log_target, self.rng)
        return draw_rules(model, rule, 512, self._log_target, self.rng, normalised=True)

    def _settle_gauge(self) -> None:
        """Normalises the saved function, and finds whether any report depends on how."""
        solved, nodes = self.solved, None
        if CONSTANT in self.tallies and self.outline.eigenvalue:
            solved = replace(solved, eigenvalue=self.outline.eigenvalue.sign * np.mean(self.tallies[CONSTANT].fine))
            solved = replace(
                solved, eigenvalue=np.reshape(solved.eigenvalue, (1,) if self.outline.eigenvalue.modes else ())
            )
        if reports.has_gauge(solved) or self.outline.integrals.under_density:

            def log_target(x: Floats) -> Floats:
                size = 2 * self.model.outputs(self.theta, x, 0).value[:, 0] if self.model.design.form == "log" else 0
                return np.where(solved.reach.holds(self.model, x), size + reports.log_density(solved, x), -np.inf)

            self.rule = reports.fitted_quadrature(solved, log_target, self.rng)
            sample = reports.sampled(solved, self.rule, 2**14 if self.model.domain.dimension <= 50 else 2**12, self.rng)
            solved = reports.levelled(solved, sample)
            nodes = reports.nodes_of(solved, sample)
            if self.model.design.form == "log":
                shares = np.exp(sample.log_weights + log_target(sample.x) - 2 * solved.level)
                self.scale_doubt = (
                    0.0
                    if self.model.domain.dimension <= 3
                    else float(np.std(shares) / np.mean(shares) / len(shares) ** 0.5 / 2)
                )
                self.scale_doubt = self.scale_doubt if effective_count(shares) > 20 else 1.0
            reading = reports.read(solved, self.outputs, nodes, solved.eigenvalue)
            solved = replace(solved, gauge=reading.gauge, integrals=reading.integrals)
            other = replace(
                solved,
                gauge=type(solved.gauge)(2 * solved.gauge.scale)
                if self.model.design.form == "log"
                else solved.gauge._replace(shift=solved.gauge.shift + self.model.design.unit),
            )
            moved = reports.read(other, self.outputs, None, solved.eigenvalue).values
            gauged = any(
                not np.allclose(moved[name], value, rtol=1e-9, atol=0) for name, value in reading.values.items()
            )
            self.needs_nodes = any(report.uses_integrals for report in self.outline.reports) or (
                gauged and reports.has_gauge(solved)
            )
        self.solved = solved
        for name, size in reports.typical_sizes(solved, nodes).items():
            self.tallies[name].typical = size

    def _read_reports(self, first: bool) -> None:
        solved, model = self.solved, self.model
        probes = {
            key: probe(model, x, order, self.runs.lanes, len(self.points), self.rng)
            for key, (x, order) in self.points.items()
        }
        wide: list[reports.Sample | None] = [None] * GROUPS
        few: list[reports.Sample] = []
        if self.needs_nodes and self.rule:
            wide = [
                reports.sampled(solved, self.rule, 8192 if model.domain.dimension < 3 else 2048, self.rng)
                for _ in range(GROUPS)
            ]
            few = [reports.sampled(solved, self.rule, 128, self.rng) for _ in range(GROUPS)]
        plain = [
            reports.read(solved, self.outputs, s and reports.nodes_of(solved, s), solved.eigenvalue).values
            for s in wide
        ]
        for coarse in (True, False):
            jets, sizes = self._probed(probes, coarse)
            samples = self._corrected(wide, few, coarse)
            for group, sample in enumerate(samples):
                at_points = {key: parts[group] for key, parts in jets.items()}
                eigenvalue = solved.eigenvalue
                if eigenvalue is not None and self.outline.eigenvalue:
                    eigenvalue = (
                        0 * eigenvalue + self.outline.eigenvalue.sign * self.tallies[CONSTANT].fine[group - GROUPS]
                    )
                values = reports.read(solved, at_points, sample and reports.nodes_of(solved, sample), eigenvalue).values
                for name, value in values.items():
                    (self.tallies[name].coarse if coarse else self.tallies[name].fine).append(value)
        moved = reports.sensitivity(solved, self.outputs, sizes)
        if solved.eigenvalue is not None:
            constant = self.tallies[CONSTANT].measured()
            through = reports.through_eigenvalue(solved, self.outputs, constant.bias + constant.rest)
            moved = {name: value + through[name] for name, value in moved.items()}
        for report in self.outline.reports:
            tally = self.tallies[report.name]
            change = np.abs(np.mean(tally.fine[-GROUPS:], axis=0) - np.mean([p[report.name] for p in plain], axis=0))
            doubt = (SLOPE_DOUBT if reports.order_of(solved, report) > 0 else STEP_DOUBT) + (
                self.slow.doubt if self.slow else 0.0
            )
            relative = self._integral_doubt() * report.uses_integrals + self._rounding()
            allowance = (
                doubt * change + moved[report.name] + relative * np.maximum(tally.typical, np.abs(tally.fine[-1]))
            )
            tally.allowances.append(allowance)

    def _integral_doubt(self) -> float:
        """Relative. Only the value is corrected under an integral, so a derivative there keeps its whole error."""
        design, spread, order = self.model.design, self.spread, self.outline.integrals.order
        local = self.model.host.local(self.theta, self.solved.typical[:512])
        size = 1.0 if design.form == "log" else np.sqrt(np.mean(local.value**2))
        energy = design.time_unit * np.mean(local.inputs.metric.inner(local.gradient[:, None], local.gradient[:, None]))
        doubt = 2 * spread.remainder / size + (order > 0) * 2 * spread.scatter / np.sqrt(energy)
        return float(doubt + (order > 1) * 2 * design.time_unit * np.std(local.residual) / np.sqrt(energy))

    def _probed(
        self, probes: dict[bytes, Probe], coarse: bool
    ) -> tuple[dict[bytes, list[Derivatives]], dict[bytes, tuple[float, float, float]]]:
        """The corrected outputs at each point by group, and the sizes of the errors that are not corrected."""
        jets: dict[bytes, list[Derivatives]] = {}
        sizes: dict[bytes, tuple[float, float, float]] = {}
        if not probes:
            return jets, sizes
        ends = np.cumsum([0, *(len(found.starts) for found in probes.values())])
        partner = np.concatenate([found.partner + first for found, first in zip(probes.values(), ends, strict=False)])
        everything = self.runs.run(
            self.theta, np.concatenate([found.starts for found in probes.values()]), partner, coarse
        )
        for (key, found), first, last in zip(probes.items(), ends, ends[1:], strict=False):
            totals, outputs = Totals(*(part[first:last] for part in everything)), self.outputs[key]
            errors = self._errors(found.starts, totals)
            (self.costs[key].coarse if coarse else self.costs[key].fine).extend(
                jet.value[0, 0] for jet in found.corrected(outputs, errors)
            )
            jets[key] = found.corrected(outputs, self._exponential_mean(errors))
            size = max(self.spread.size, abs(float(errors.mean())))
            value = self._remainder(size, float(errors.std()), totals) + np.mean(totals.unseen)
            value += (not self.model.ergodic) * 2 * np.mean(totals.left) * self.spread.size
            if not coarse:
                self.costs[key].allowances.append(
                    STEP_DOUBT * np.abs(errors.mean()) + np.mean(totals.unseen + 2 * totals.left * size)
                )
            if not self.model.ergodic and not coarse:
                stiffness = self.runs.measure_stiffness(self.theta, np.concatenate(self.runs.visited[-4:]))
                value += 0 if stiffness * self.runs.step < 1 else np.inf
            local = self.model.host.local(self.theta, found.starts[:256])
            bend = 3 * np.sqrt(np.mean(local.residual**2)) / np.mean(local.inputs.metric.diagonal())
            slope = value / self.model.design.length[: self.model.domain.dimension].min() + found.slope_doubt * bend
            sizes[key] = float(value), float(slope), float(bend + self.spread.scatter / found.distance**2 / 10)
        return jets, sizes

    def _corrected(
        self, wide: list[reports.Sample | None], few: list[reports.Sample], coarse: bool
    ) -> list[reports.Sample | None]:
        """Many nodes integrate the network, and a few, with paths from them, its error."""
        if not few:
            return wide
        rows = [np.resize(np.arange(len(sample.x)), 2 * self.runs.lanes // GROUPS) for sample in few]
        starts = np.concatenate([sample.x[row] for sample, row in zip(few, rows, strict=True)])
        errors = self._errors(starts, self.runs.run(self.theta, starts, coarse=coarse)).reshape(GROUPS, -1)
        merged: list[reports.Sample | None] = []
        for whole, sample, row, error in zip(wide, few, rows, errors, strict=True):
            assert whole is not None
            mean = np.bincount(row, error) / np.bincount(row)
            if self.model.design.form == "log":  # far out, where u is nothing, its logarithm may be anything
                mean = np.clip(mean, np.median(mean) - 1, np.median(mean) + 1)
            parts = (
                whole,
                sample._replace(signs=-sample.signs),
                sample._replace(outputs=sample.outputs._replace(value=sample.outputs.value + mean[:, None])),
            )
            outputs = (
                None if each[0] is None else np.concatenate(each)
                for each in zip(*(part.outputs for part in parts), strict=True)
            )
            merged.append(
                reports.Sample(*(np.concatenate([part[k] for part in parts]) for k in range(3)), Derivatives(*outputs))
            )  # type: ignore[call-arg,arg-type]
        return merged
