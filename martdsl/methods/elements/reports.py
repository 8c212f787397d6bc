"""The results of one answer, and the functionals whose adjoints say where its mesh must be finer."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from martdsl.codegen.program import Program
from martdsl.estimate import Zero, sign_change
from martdsl.methods.elements.field import Unknown
from martdsl.methods.elements.solvers.answer import Answer
from martdsl.methods.elements.solvers.steady import has_free_constant
from martdsl.methods.elements.walls import SLACK, Wall
from martdsl.problem.quantities import Gauge, Nodes, fix_gauge
from martdsl.results import Derivatives
from martdsl.symbolic.outline import Floats, Quantity

IMAGINARY = "{}_imaginary"  # the name of the result that holds the imaginary parts of complex eigenvalues
REAL_ENOUGH = 1e-6
AROUND = 0.1  # of the typical points' spread: the neighbourhood in which a report may show that it changes sign


class Rule(NamedTuple):
    """The points of a quadrature at one time, as rows of the generated functions, with the unknown there."""

    rows: Floats
    unknown: Derivatives
    weights: Floats
    more: tuple[Any, ...] = ()  # the last arguments of surface integrands


class Source(NamedTuple):
    """A functional of the unknowns that a result depends on."""

    weights: Floats | None  # None for one that behaves like the energy, whose adjoint is the solution itself
    elapsed: float


class Reports:
    def __init__(self, program: Program, answer: Answer, unknown: Unknown) -> None:
        self.program, self.answer, self.outline = program, answer, program.outline
        self.galerkin, self.operator, self.space = answer.galerkin, answer.galerkin.operator, answer.galerkin.space
        self.eigenvalue = None
        if (eigenvalue := self.outline.eigenvalue) and answer.eigenvalues is not None:
            self._spectrum = eigenvalue.sign * answer.eigenvalues[: eigenvalue.modes or 1]
            self.eigenvalue = self._spectrum.real if eigenvalue.modes else self._spectrum.real.reshape(())
        self.unknown = unknown
        self.unknown = self._gauged()

    def _rule(self, time: float, order: int) -> Rule:
        space, inner = self.space, self.space.inner
        values, rates = self.unknown.function.snapshot(self.operator.elapsed(time))
        jets = space.jets(values)[:, :inner] if order > 0 else space.values(values)[..., None]
        x = self.operator.timed(space.x[:, :inner].reshape(-1, space.dimension), time)
        found = self.unknown.derivatives(
            jets.reshape(-1, *jets.shape[2:]), space.values(rates).reshape(len(x), -1), order
        )
        rows = self.operator.rows(x)
        return Rule(rows, found, np.repeat(space.dx.ravel(), len(rows) // len(x)))

    def _surface_rule(self, time: float) -> Rule:
        galerkin, walls, size = self.galerkin, self.galerkin.walls, self.space.dimension
        values, rates = self.unknown.function.snapshot(self.operator.elapsed(time))
        faces = np.flatnonzero(~self.space.far)
        jets = walls.rows_of(self.space.jets(values), faces)
        corrections = []
        for mode, (own, rate) in enumerate(
            zip(*(each.reshape(-1, galerkin.pattern.size) for each in (values, rates)), strict=True)
        ):
            balance = galerkin.mass @ rate
            if self.answer.eigenvalues is not None:
                balance = -self.answer.eigenvalues[mode].real * (galerkin.eigenvalue_mass @ own)
            corrections.append(galerkin.slope_correction(own, balance, time)[faces])
        jets[..., 1 : 1 + size] += np.concatenate(corrections, axis=2)[..., None] * walls.normals[faces, :, None]
        x = self.operator.timed(walls.x[faces].reshape(-1, size), time)
        rates = walls.rows_of(self.space.jets(rates), faces)[..., 0].reshape(len(x), -1)
        rows, slack = self.operator.rows(x), float(walls.slack[faces].min()) / SLACK * 1e-3
        found = self.unknown.derivatives(jets.reshape(len(x), *jets.shape[2:]), rates, 2)
        normals = self.operator.widened(walls.normals[faces].reshape(-1, size))
        return Rule(rows, found, np.repeat(walls.areas[faces].ravel(), len(rows) // len(x)), (normals, slack))

    def _mass(self, rule: Rule) -> Floats:
        """The weights of `expect`."""
        weights = rule.weights
        if self.outline.density:
            logs = np.nan_to_num(self.operator.host.log_density(rule.rows), nan=-np.inf)
            weights = weights * np.exp(logs - logs.max())
        return np.asarray(weights / weights.sum())

    def _gauged(self) -> Unknown:
        """With its free scale or constant fixed."""
        outline, unknown = self.outline, self.unknown
        spectral, floats = self.answer.eigenvalues is not None, has_free_constant(self.galerkin)
        if not (spectral or floats) or outline.has("nonlinear-eigenvalue"):
            return unknown
        values, normalization = unknown.function.values, outline.normalization
        rule = self._rule(0.0, 0)
        mass = self._mass(rule).reshape(self.space.dx.size, -1).sum(axis=1)
        nodal = self.space.values(values[0]).reshape(len(mass), -1)
        if spectral:
            squares = (self.galerkin.typical_weights.ravel() @ nodal**2).reshape(-1, self.operator.components)
            values = values / np.repeat(np.sqrt(squares.sum(axis=1)), self.operator.components)[:, None]
        else:
            values = values - (mass @ nodal)[:, None]
        self.unknown = unknown = replace(unknown, function=replace(unknown.function, values=values))
        if normalization is None:
            return unknown
        rule = self._rule(0.0, outline.integrals.order)
        nodes = Nodes(rule.rows, rule.unknown, rule.weights, self._mass(rule))
        at_point = None if normalization.point is None else unknown.at(normalization.point[None], normalization.order)
        family = (lambda scale: Gauge(scale)) if spectral else (lambda shift: Gauge(1.0, shift))
        gauge = fix_gauge(
            self.program,
            nodes,
            at_point,
            self.eigenvalue,
            family,
            1.0 if spectral else float(np.abs(values).max()) or 1.0,
        )
        scales = np.ones((values.shape[1], 1))
        scales[: self.operator.components] = gauge.scale
        return replace(unknown, function=replace(unknown.function, values=values * scales + gauge.shift))

    @cached_property
    def _rules(self) -> list[tuple[Rule, Floats, float]]:
        """Each with the weights (rows, columns) of the integrals that it serves, and its time."""
        table, rules = self.outline.integrals, []
        for time, on_surface in dict.fromkeys(zip(table.times, table.on_surface, strict=True)):
            order = max(table.order, 2 * table.uses_control)
            rule = self._surface_rule(time or 0.0) if on_surface else self._rule(time or 0.0, order)
            served = np.array([(time, on_surface) == each for each in zip(table.times, table.on_surface, strict=True)])
            weights = np.where(table.under_density, self._mass(rule)[:, None], rule.weights[:, None])
            rules.append((rule, weights * served, time or 0.0))
        return rules

    def _terms(self, rule: Rule, weights: Floats, integrals: Floats) -> Floats:
        host, outline = self.operator.host, self.outline
        control = (
            self.operator.controls(rule.rows, *rule.unknown)
            if outline.integrals.uses_control
            else [None] * bool(outline.control)
        )
        function = host.surface_integrands if rule.more else host.integrands
        return np.where(
            weights != 0,
            weights * function(rule.rows, *rule.unknown, self.eigenvalue, integrals, *control, *rule.more),
            0,
        )

    @cached_property
    def integrals(self) -> Floats:
        integrals = np.ones(len(self.outline.integrals.measures))
        for _ in range(max(self.outline.integrals.depth, 1) if len(integrals) else 0):
            integrals = np.sum(
                [self._terms(rule, weights, integrals).sum(axis=0) for rule, weights, _ in self._rules], axis=0
            )
        return integrals

    def quantity(self, quantity: Quantity, points: Floats | None = None) -> Floats:
        """(n, ...): at its own point, or at these."""
        outline = self.outline
        if points is None:
            points = (
                np.zeros((1, outline.dimension + bool(outline.time)))
                if quantity.point is None
                else quantity.point[None]
            )
        order = 2 if quantity.uses_control else quantity.order
        found = self.unknown.at(points, order) if order >= 0 else (None, None, None)
        control = self.operator.controls(points, *found) if quantity.uses_control else [None] * bool(outline.control)
        integrals = self.integrals if quantity.uses_integrals else None
        values = getattr(self.operator.host, quantity.function)(points, *found, self.eigenvalue, integrals, *control)
        return np.broadcast_to(np.asarray(values, float), (len(points), *quantity.shape))

    @cached_property
    def values(self) -> dict[str, Floats]:
        values = {}
        if (eigenvalue := self.outline.eigenvalue) and self.eigenvalue is not None:
            values[eigenvalue.name] = self.eigenvalue
            if np.abs(self._spectrum.imag).max() > REAL_ENOUGH * np.abs(self._spectrum).max():
                values[IMAGINARY.format(eigenvalue.name)] = self._spectrum.imag.reshape(self.eigenvalue.shape)
        return values | {report.name: self.quantity(report)[0] for report in self.outline.reports}

    def size_of(self, name: str) -> float:
        """What rounding in this result is relative to: the gap of a spectrum, or else the result or the unknown."""
        sizes = [np.abs(self.values[name]).max(), np.abs(self.unknown.function.values).max()]
        levels = self.answer.eigenvalues
        return float(max(*sizes, 0 if levels is None else np.abs(levels).max())) * 1e3

    def zero(self, name: str, typical: Floats) -> Zero | None:
        """Evidence that this result may be zero."""
        report = next((report for report in self.outline.reports if report.name == name), None)
        if report is None or (report.order < 0 and not report.columns and not report.uses_control):
            return self._conservation()
        if report.columns:
            sums = np.concatenate([self._terms(rule, weights, self.integrals) for rule, weights, _ in self._rules])
            found = [sign_change(sums[:, column] * len(sums)) for column in report.columns]
            slopes = [self._slope(report, column) for column in report.columns]
            sizes = [(zero.scale if zero else 0.0) * slope for zero, slope in zip(found, slopes, strict=True)]
            cancelling = self.cancelling(report)
            size = max(*sizes, cancelling * (cancelling > 100 * np.abs(self.values[name]).max()))
            if size > 0:
                return Zero("sign change", float(size))
        if report.point is None:
            return None
        size, points = self.space.dimension, np.tile(report.point, (len(typical), 1))
        offsets = AROUND * (typical[:, :size] - typical[:, :size].mean(axis=0))
        points[:, :size] += offsets * np.where(np.arange(len(points)) % 2, 1, -1)[:, None]
        points = points[self.unknown.function.cells.locate(points[:, :size]).inside]
        return sign_change(self.quantity(report, points)) if len(points) else None

    def cancelling(self, report: Quantity) -> float:
        """The size of the integrals' shares in a report."""
        return sum(abs(float(self.integrals[column])) * self._slope(report, column) for column in report.columns)

    def _slope(self, report: Quantity, column: int) -> float:
        kept, step = self.integrals, 1e-6 * (abs(self.integrals[column]) or 1.0)
        self.integrals = kept + step * (np.arange(len(kept)) == column)
        change, self.integrals = self.quantity(report)[0] - self.values[report.name], kept
        return float(np.abs(change).max() / step)

    def _conservation(self) -> Zero | None:
        """The lowest eigenvalue is zero if nothing absorbs, and the operator keeps a constant or the mass."""
        galerkin, levels = self.galerkin, self.answer.eigenvalues
        if levels is None or len(levels) < 2 or (galerkin.walls.kinds == Wall.HELD).any():
            return None
        mode, nodes = self.unknown.function.values[0, : galerkin.shape[0]], self.space.cells.nodes
        change = galerkin.residual(
            (mode * np.cos(((nodes - nodes.mean(axis=0)) / nodes.std(axis=0)).sum(axis=1) + 1)).ravel()
        )
        keeps_constants = np.ptp(mode) < 1e-8 * np.abs(mode).max()
        if keeps_constants or abs(change.sum()) < 1e-7 * np.abs(change).sum():
            return Zero("conservation", float(abs(levels[1] - levels[0])))
        return None

    def sources(self, name: str) -> Iterator[Source]:
        galerkin, space = self.galerkin, self.space
        report = next((report for report in self.outline.reports if report.name == name), None)
        if self.answer.eigenvalues is not None:
            modes = self.unknown.function.values[0].reshape(-1, galerkin.pattern.size)[: np.size(self.eigenvalue)]
            yield from (
                Source(galerkin.norm @ mode, 0.0)
                for mode in modes[np.unique(np.linspace(0, len(modes) - 1, 4).astype(int))]
            )
        if report is None:
            return
        if report.point is not None and (report.order >= 0 or report.uses_control):
            yield self.point_source(report.point, max(report.order, report.uses_control))
        for rule, weights, time in self._rules if report.columns else ():
            for column in (column for column in report.columns[:4] if weights[:, column].any()):
                if rule.more:
                    yield Source(None, self.operator.elapsed(time))
                    continue
                coefficients = np.zeros((*space.x.shape[:2], galerkin.shape[0], space.element.table.shape[1]))
                for place, slope in self._slopes_of_terms(rule, weights, column):
                    coefficients[:, : space.inner, :, place] = slope.reshape(len(space.x), space.inner, -1)
                source = space.functional(coefficients).ravel()
                yield Source(source if source.any() else None, self.operator.elapsed(time))

    def _slopes_of_terms(self, rule: Rule, weights: Floats, column: int) -> Iterator[tuple[int, Floats]]:
        """By the value and each slope, moved in all components at once."""
        before, (value, gradient, hessian) = self._terms(rule, weights, self.integrals)[:, column], rule.unknown
        for place in range(1 if gradient is None else 1 + self.space.dimension):
            own = value if gradient is None or not place else gradient[..., place - 1]
            step = 1e-6 * (np.abs(own) + np.abs(own).mean() + 1e-300)
            moved = Derivatives(value + step, gradient, hessian)
            if place and gradient is not None:
                moved = Derivatives(
                    value, gradient + step[..., None] * (np.arange(gradient.shape[-1]) == place - 1), hessian
                )
            after = self._terms(rule._replace(unknown=moved), weights, self.integrals)[:, column]
            yield place, np.nan_to_num((after - before) / step.reshape(len(step), -1).mean(axis=1))

    def point_source(self, point: Floats, order: int) -> Source:
        cells, size = self.space.cells, self.space.dimension
        cell, local, _ = cells.locate(point[None, :size])
        rows = cells.element.jets(local, min(order, 2))[0]
        source = np.zeros(self.galerkin.shape)
        source[:, cells.dofs[cell[0]]] = (
            np.cos(np.arange(len(rows))) @ rows
        )  # all its derivatives, in no special mixture
        return Source(source.ravel(), self.operator.elapsed(point[-1]) if self.outline.time else 0.0)
