"""The reports of an approximation, from its outputs at their points and a quadrature rule."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from martdsl.estimate.approximation import Approximation
from martdsl.estimate.ritz import RAY_LENGTH
from martdsl.numerics.jets import widen
from martdsl.problem.conditions import SLACK
from martdsl.problem.quantities import Gauge, Nodes, evaluate, fix_gauge, integral_terms, integrate
from martdsl.problem.sampling.points import surface_rule
from martdsl.problem.sampling.quadrature import Quadrature
from martdsl.results import Derivatives
from martdsl.symbolic.outline import Floats, Outline, Quantity

FEW_AXES = 3  # in more, too few of a rule's points fall inside the cuts unless it follows the typical ones
SCORED_AXES = 6  # in more, the gradients of log(u) find the widths better than a sample's covariance
SIZED_POINTS = 128

type AtPoints = Mapping[bytes, Derivatives]  # the field's outputs at the points of the reports, by their bytes


class Uncertainty(NamedTuple):
    """Of the outputs at one point."""

    value: float
    gradient: Floats | float
    hessian: float


class Sample(NamedTuple):
    """Weighted points with the field's outputs there. A negative weight takes a point back out."""

    x: Floats
    log_weights: Floats
    signs: Floats
    outputs: Derivatives
    normal: Floats | None = None  # if some points are on the boundary; 0 at the others

    @property
    def log_volumes(self) -> Floats:
        return self.log_weights if self.normal is None else np.where(self.normal.any(axis=1), -np.inf, self.log_weights)


class Reading(NamedTuple):
    values: dict[str, Floats]
    gauge: Gauge
    integrals: Floats | None


def report_points(answer: Approximation) -> dict[bytes, tuple[Floats, int]]:
    """Each point at which the unknown is read, with the highest derivative read there."""
    outline = answer.problem.outline
    found: dict[bytes, tuple[Floats, int]] = {}
    for quantity in (*outline.reports, outline.normalization):
        if quantity and quantity.point is not None and (order := order_of(answer, quantity)) >= 0:
            key = quantity.point.tobytes()
            found[key] = quantity.point, max(order, found[key][1] if key in found else 0)
    return found


def at_points(answer: Approximation) -> AtPoints:
    return {key: answer.trial.outputs(x[None], order) for key, (x, order) in report_points(answer).items()}


def order_of(answer: Approximation, quantity: Quantity) -> int:
    """The highest derivative of the unknown that it reads, itself or through the optimal control."""
    return max(quantity.order, 1 + answer.problem.steers_noise) if quantity.uses_control else quantity.order


def control_for(
    answer: Approximation, quantity: Quantity, x: Floats, outputs: Derivatives | None
) -> tuple[Floats | None, ...]:
    """The last argument of a report, if the problem has a control."""
    if outputs is not None and quantity.uses_control:
        return (answer.best_control(x, outputs),)
    return (None,) if answer.problem.outline.control else ()


def elsewhere(answer: Approximation, report: Quantity, x: Floats, integrals: Floats | None) -> Floats:
    """A report at other points than its own, as (n, entries)."""
    outputs = answer.trial.outputs(x, order_of(answer, report))
    unknown = answer.gauge.apply(answer.unknown(x, outputs))
    function = getattr(answer.program.host, report.function)
    values = function(x, *unknown, answer.eigenvalue, integrals, *control_for(answer, report, x, outputs))
    return np.reshape(values, (len(x), -1))


def integral_times(outline: Outline) -> set[float]:
    return {time for time in outline.integrals.times if time is not None}


def log_density(answer: Approximation, x: Floats) -> Floats:
    module = answer.program.host
    return np.asarray(module.log_density(x)) if hasattr(module, "log_density") else np.zeros(len(x))


def fitted_quadrature(
    answer: Approximation, log_target: Callable[[Floats], Floats], rng: np.random.Generator
) -> Quadrature:
    problem, domain = answer.problem, answer.problem.domain
    points = rng.permutation(answer.typical)
    space = points[:, : domain.dimension]
    if domain.cuts and domain.dimension > FEW_AXES:
        return Quadrature(domain, space).adapt(space)
    if problem.outline.time:
        return Quadrature(domain, space)
    if problem.form != "log":
        even = problem.bounded and np.ptp(log_target(points[:256])) == 0
        return Quadrature(domain, points) if even else Quadrature(domain, points).fit(points, log_target)
    scores = 2 * np.asarray(answer.trial.outputs(points, 1).gradient)[:, 0]
    if problem.outline.density:
        scores += problem.module.log_density_gradient(points)
    return Quadrature(domain, points, scores if domain.dimension > SCORED_AXES else None).fit(points, log_target)


def sampled(answer: Approximation, rule: Quadrature, count: int, rng: np.random.Generator) -> Sample:
    outline = answer.problem.outline
    x, log_weights = rule.draw(count, rng)
    for time in integral_times(outline):
        x = np.column_stack([x, np.full(len(x), time)])
    normal = None
    if any(outline.integrals.on_surface):
        top = log_weights.max()
        edge = surface_rule(
            answer.problem.domain, x, np.exp(log_weights - top), RAY_LENGTH * answer.problem.length, rng
        )
        normal = np.concatenate([0 * x, widen(np, edge.normal, x.shape[1])])
        x, log_weights = np.concatenate([x, edge.x]), np.concatenate([log_weights, np.log(edge.weight) + top])
    held = answer.reaches(x) if answer.problem.form != "modes" else np.ones(len(x), bool)
    outputs = answer.trial.outputs(x[held], max(outline.integrals.order, 0))
    return Sample(x[held], log_weights[held], np.ones(held.sum()), outputs, None if normal is None else normal[held])


def levelled(answer: Approximation, sample: Sample) -> Approximation:
    """Sets the level of log(u) so that u² integrates to about 1, without overflow on the way."""
    if answer.problem.form != "log":
        return answer
    weights = sample.log_volumes
    if answer.problem.outline.density:
        weights = weights + log_density(answer, sample.x)
        weights = weights - np.logaddexp.reduce(weights)
    return replace(answer, level=float(np.logaddexp.reduce(weights + 2 * sample.outputs.value[:, 0]) / 2))


def nodes_of(answer: Approximation, sample: Sample) -> Nodes:
    mass = sample.log_volumes + log_density(answer, sample.x)
    mass = sample.signs * np.exp(mass - mass.max())
    volume = sample.signs * np.exp(sample.log_volumes)
    area = None if sample.normal is None else sample.signs * np.exp(sample.log_weights) - volume
    unknown, slack = answer.unknown(sample.x, sample.outputs), SLACK * float(answer.problem.length.min())
    return Nodes(sample.x, unknown, volume, mass / mass.sum(), area, sample.normal, slack)


def read(answer: Approximation, at_points: AtPoints, nodes: Nodes | None, eigenvalue: Floats | None) -> Reading:
    """Without nodes, the gauge and the integrals are those that the answer already has."""
    program = answer.program

    def unknown(quantity: Quantity | None) -> Derivatives | None:
        if quantity is None or quantity.point is None or quantity.order < 0:
            return None
        return answer.unknown(quantity.point[None], at_points[quantity.point.tobytes()])

    gauge, integrals = answer.gauge, answer.integrals
    if nodes:
        at_point = unknown(program.outline.normalization)
        gauge = _gauge(answer, nodes, at_point, eigenvalue) if answer.has_gauge else Gauge()
        integrals = integrate(program, nodes._replace(unknown=gauge.apply(nodes.unknown)), eigenvalue)
    values = {}
    for report in program.outline.reports:
        found = unknown(report)
        x = np.zeros(1) if report.point is None else report.point
        control = control_for(answer, report, x[None], at_points.get(x.tobytes()))
        values[report.name] = evaluate(program, report, found and gauge.apply(found), eigenvalue, integrals, *control)
    return Reading(values, gauge, integrals)


def _gauge(answer: Approximation, nodes: Nodes, at_point: Derivatives | None, eigenvalue: Floats | None) -> Gauge:
    program, problem, u = answer.program, answer.problem, nodes.unknown.value
    normalised = program.outline.normalization is not None
    if problem.free_constant:
        mean = float(nodes.mass @ u)
        if not normalised:
            return Gauge(shift=-mean)
        return fix_gauge(program, nodes, at_point, eigenvalue, lambda s: Gauge(shift=s - mean), problem.scales.unit)
    scale = 1 / np.sqrt((nodes.mass if program.outline.density else nodes.volume) @ u**2)
    if not normalised:
        return Gauge(scale)
    return fix_gauge(program, nodes, at_point, eigenvalue, lambda factor: Gauge(factor * scale), 1.0)


def absolute_integrals(answer: Approximation, nodes: Nodes) -> Floats:
    """The integrals with every integrand made positive."""
    nodes = nodes._replace(unknown=answer.gauge.apply(nodes.unknown))
    return np.sum(np.abs(integral_terms(answer.program, nodes, answer.eigenvalue, answer.integrals)), axis=0)


def typical_sizes(answer: Approximation, nodes: Nodes | None) -> dict[str, float]:
    """A report's usual size over typical points, with every integrand made positive."""
    sizes = {}
    for report in answer.problem.outline.reports:
        integrals = absolute_integrals(answer, nodes) if nodes and report.uses_integrals else answer.integrals
        values = elsewhere(answer, report, answer.typical[:SIZED_POINTS], integrals)
        sizes[report.name] = float(np.nan_to_num(np.median(np.abs(values).max(axis=1)), posinf=0.0))
    return sizes


def sensitivity(answer: Approximation, at_points: AtPoints, sizes: Mapping[bytes, Uncertainty]) -> dict[str, Floats]:
    """How far each report moves when the unknown is wrong by these sizes at the points."""
    base = read(answer, at_points, None, answer.eigenvalue).values
    moved = {name: np.zeros_like(value) for name, value in base.items()}
    for key, outputs in at_points.items():
        for pair in _shaken(outputs, sizes[key]):
            first, second = (read(answer, {**at_points, key: o}, None, answer.eigenvalue).values for o in pair)
            for name, value in base.items():
                moved[name] = moved[name] + np.maximum(np.abs(first[name] - value), np.abs(second[name] - value))
    return moved


def _shaken(outputs: Derivatives, sizes: Uncertainty) -> list[list[Derivatives]]:
    """With an error in the value, gradient or Hessian; in two patterns, so that no sum or difference escapes."""
    return [
        [
            outputs._replace(**{name: part + np.asarray(size) * pattern})
            for pattern in (np.ones(part.shape), np.resize([1.0, -1.0], part.shape))
        ]
        for name, part, size in zip(outputs._fields, outputs, sizes, strict=True)
        if part is not None and np.any(size)
    ]


def through_eigenvalue(answer: Approximation, at_points: AtPoints, errors: Floats) -> dict[str, Floats]:
    """How far each report moves when each eigenvalue in turn is wrong by its error."""
    assert answer.eigenvalue is not None
    base = read(answer, at_points, None, answer.eigenvalue).values
    shifts = np.diag(np.ravel(errors)).reshape(-1, *answer.eigenvalue.shape)
    trials = [read(answer, at_points, None, answer.eigenvalue + shift).values for shift in shifts]
    return {name: np.sum([np.abs(trial[name] - value) for trial in trials], axis=0) for name, value in base.items()}
