"""The reports of a solution, each group with its own quadrature, normalisation and correction."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from martdsl.methods.martingale.field import Solved
from martdsl.methods.martingale.probes import Axes
from martdsl.numerics.trees import map_arrays
from martdsl.problem.quantities import Gauge, Nodes, evaluate, fix_gauge, integrate
from martdsl.problem.sampling.quadrature import Quadrature
from martdsl.results import Derivatives
from martdsl.symbolic.outline import Floats, Indices, Outline, Quantity

MOST_AXES_TRIED = 200

AtPoints = Mapping[bytes, Derivatives]  # the network's outputs at the points of the reports, by their bytes
Doubt = tuple[float, Floats, float]  # errors of the value, the gradient and the Hessian there
Doubts = dict[bytes, Doubt]


class Sample(NamedTuple):
    """Weighted points with the network's outputs there. A negative weight takes a point back out."""

    x: Floats
    log_weights: Floats
    signs: Floats
    outputs: Derivatives


class Reading(NamedTuple):
    values: dict[str, Floats]
    gauge: Gauge
    integrals: Floats | None


def pointed(solved: Solved) -> dict[bytes, tuple[Floats, int]]:
    """Each point at which the unknown is read, with the highest derivative read there."""
    outline = solved.model.program.outline
    found: dict[bytes, tuple[Floats, int]] = {}
    for quantity in (*outline.reports, outline.normalization):
        if quantity and quantity.point is not None and (order := order_of(solved, quantity)) >= 0:
            key = quantity.point.tobytes()
            found[key] = quantity.point, max(order, found[key][1] if key in found else 0)
    return found


def at_points(solved: Solved) -> AtPoints:
    return {key: solved.model.outputs(solved.theta, x[None], order) for key, (x, order) in pointed(solved).items()}


def axes_read(solved: Solved, x: Floats, outputs: Derivatives, rng: np.random.Generator) -> Axes:
    """Found by nudging the derivatives along each axis in turn."""
    model, (value, gradient, hessian) = solved.model, outputs
    outline, size, sloped, bent = model.program.outline, model.domain.dimension, np.zeros(0, int), np.zeros(0, int)
    if gradient is None:
        return Axes(sloped, bent)
    if size > MOST_AXES_TRIED or (outline.normalization and outline.normalization.order > 0):
        return Axes(np.arange(len(x)), np.arange(size * (hessian is not None)))
    here = [report for report in outline.reports if report.point is not None and np.array_equal(report.point, x)]
    unit, length = 0.01 * model.design.unit, model.design.length
    gradient = gradient + unit / length * rng.standard_normal(len(x))  # off any point where a report is stationary
    eigenvalue = np.ones(outline.eigenvalue.modes or ()) if outline.eigenvalue else None
    constants = eigenvalue, np.ones(len(outline.integrals.under_density))

    def changed(rows: int, nudged: Derivatives) -> Indices:
        """The first row is the one not nudged."""
        points, moved = np.tile(x, (rows, 1)), np.zeros(rows, bool)
        nudged = map_arrays(lambda part: np.broadcast_to(part, (rows, *part.shape[1:])), nudged)
        state = points, *solved.unknown(points, nudged), *constants
        for report in here:
            control = _control(solved, report, points, nudged)
            values = np.reshape(getattr(model.program.host, report.function)(*state, *control), (rows, -1))
            moved |= ~np.isclose(values, values[0], rtol=1e-11, atol=0).all(axis=1)
        return np.flatnonzero(moved[1:])

    nudges = np.eye(len(x) + 1, len(x), -1)[:, None] * unit / length
    sloped = changed(len(nudges), Derivatives(value, gradient + nudges, hessian))
    if hessian is not None:
        rows = nudges[: size + 1, :, :size, None] * rng.uniform(1, 2, size) / length[:size]
        bent = changed(len(rows), Derivatives(value, gradient, hessian + rows + rows.mT))
    return Axes(sloped, bent)


def order_of(solved: Solved, quantity: Quantity) -> int:
    """The highest derivative of the unknown that it reads, itself or through the optimal control."""
    return max(quantity.order, 1 + solved.model.host.steers_noise) if quantity.uses_control else quantity.order


def _control(solved: Solved, quantity: Quantity, x: Floats, outputs: Derivatives | None) -> tuple[Floats | None, ...]:
    if outputs is not None and quantity.uses_control:
        return solved.best_control(x, outputs)
    return (None,) if solved.model.program.outline.control else ()


def integral_times(outline: Outline) -> set[float]:
    timed = (report.point for report in outline.reports if report.uses_integrals and outline.time)
    return {float(point[-1]) for point in timed if point is not None}


def has_gauge(solved: Solved) -> bool:
    return solved.model.design.form != "direct" or solved.model.design.free_constant


def log_density(solved: Solved, x: Floats) -> Floats:
    module = solved.model.program.host
    return np.asarray(module.log_density(x)) if hasattr(module, "log_density") else np.zeros(len(x))


def fitted_quadrature(solved: Solved, log_target: Callable[[Floats], Floats], rng: np.random.Generator) -> Quadrature:
    model, points = solved.model, rng.permutation(solved.typical)
    if model.domain.cuts and model.domain.dimension > 3:
        space = points[:, : model.domain.dimension]
        return Quadrature(model.domain, space).adapt(space)
    if model.program.outline.time:
        return Quadrature(model.domain, points[:, :-1])
    if model.design.form != "log":
        even = model.domain.finite.all() and np.ptp(log_target(points[:256])) == 0
        return Quadrature(model.domain, points) if even else Quadrature(model.domain, points).fit(points, log_target)
    scores = 2 * np.asarray(model.outputs(solved.theta, points, 1).gradient)[:, 0]
    if model.program.outline.density:
        scores += model.program.host.log_density_gradient(points)
    return Quadrature(model.domain, points, scores if model.domain.dimension > 6 else None).fit(points, log_target)


def sampled(solved: Solved, rule: Quadrature, count: int, rng: np.random.Generator) -> Sample:
    x, log_weights = rule.draw(count, rng)
    for time in integral_times(solved.model.program.outline):
        x = np.column_stack([x, np.full(len(x), time)])
    if solved.model.design.form != "modes":
        held = solved.reach.holds(solved.model, x)
        x, log_weights = x[held], log_weights[held]
    order = max(solved.model.program.outline.integrals.order, 0)
    return Sample(x, log_weights, np.ones(len(x)), solved.model.outputs(solved.theta, x, order))


def levelled(solved: Solved, sample: Sample) -> Solved:
    """Sets the level of log(u) so that u² integrates to about 1, without overflow on the way."""
    if solved.model.design.form != "log":
        return solved
    weights = sample.log_weights
    if solved.model.program.outline.density:
        weights = weights + log_density(solved, sample.x)
        weights = weights - np.logaddexp.reduce(weights)
    return replace(solved, level=float(np.logaddexp.reduce(weights + 2 * sample.outputs.value[:, 0]) / 2))


def nodes_of(solved: Solved, sample: Sample) -> Nodes:
    mass = sample.log_weights + log_density(solved, sample.x)
    mass = sample.signs * np.exp(mass - mass.max())
    return Nodes(
        sample.x, solved.unknown(sample.x, sample.outputs), sample.signs * np.exp(sample.log_weights), mass / mass.sum()
    )


def read(solved: Solved, at_points: AtPoints, nodes: Nodes | None, eigenvalue: Floats | None) -> Reading:
    """Without nodes, the gauge and the integrals are those that `solved` already has."""
    program = solved.model.program

    def unknown(quantity: Quantity) -> Derivatives | None:
        if quantity.point is None or quantity.order < 0:
            return None
        return solved.unknown(quantity.point[None], at_points[quantity.point.tobytes()])

    gauge, integrals = solved.gauge, solved.integrals
    if nodes:
        condition = program.outline.normalization
        gauge = (
            _gauge(solved, nodes, unknown(condition) if condition else None, eigenvalue)
            if has_gauge(solved)
            else Gauge()
        )
        integrals = integrate(program, nodes._replace(unknown=gauge.apply(nodes.unknown)), eigenvalue)
    values = {}
    for report in program.outline.reports:
        found, x = unknown(report), np.zeros(1) if report.point is None else report.point
        control = _control(solved, report, x[None], at_points.get(x.tobytes()))
        values[report.name] = evaluate(program, report, found and gauge.apply(found), eigenvalue, integrals, *control)
    return Reading(values, gauge, integrals)


def _gauge(solved: Solved, nodes: Nodes, at_point: Derivatives | None, eigenvalue: Floats | None) -> Gauge:
    program, design, u = solved.model.program, solved.model.design, nodes.unknown.value
    normalised = program.outline.normalization is not None
    if design.free_constant:
        mean = float(nodes.mass @ u)
        if not normalised:
            return Gauge(shift=-mean)
        return fix_gauge(program, nodes, at_point, eigenvalue, lambda shift: Gauge(shift=shift - mean), design.unit)
    scale = 1 / np.sqrt((nodes.mass if program.outline.density else nodes.volume) @ u**2)
    if not normalised:
        return Gauge(scale)
    return fix_gauge(program, nodes, at_point, eigenvalue, lambda factor: Gauge(factor * scale), 1.0)


def typical_sizes(solved: Solved, nodes: Nodes | None) -> dict[str, float]:
    """A report's root mean square over typical points, or its value with every integrand made positive."""
    program, x, sizes = solved.model.program, solved.typical[:128], {}
    for report in program.outline.reports:
        outputs = solved.model.outputs(solved.theta, x, order_of(solved, report))
        unknown, integrals = solved.gauge.apply(solved.unknown(x, outputs)), solved.integrals
        if nodes and report.uses_integrals:
            integrands = program.host.integrands(
                nodes.x, *solved.gauge.apply(nodes.unknown), solved.eigenvalue, integrals
            )
            weights = np.where(program.outline.integrals.under_density, nodes.mass[:, None], nodes.volume[:, None])
            integrals = np.sum(weights * np.abs(integrands), axis=0)
        values = getattr(program.host, report.function)(
            x, *unknown, solved.eigenvalue, integrals, *_control(solved, report, x, outputs)
        )
        sizes[report.name] = float(np.nan_to_num(np.median(np.abs(values).reshape(len(x), -1).max(axis=1)), posinf=0.0))
    return sizes


def shaken(outputs: Derivatives, sizes: Doubt) -> list[Derivatives]:
    """The outputs with an error of the given size in the value, the gradient and the Hessian, one at a time."""
    found = []
    for index, (part, size) in enumerate(zip(outputs, [np.asarray(size) for size in sizes], strict=True)):
        if part is not None and np.any(size):
            # Both patterns, so that neither a sum nor a difference of entries escapes.
            for pattern in (np.ones(part.shape), np.resize([1.0, -1.0], part.shape)):
                found.append(outputs._replace(**{outputs._fields[index]: part + size * pattern}))
    return found


def sensitivity(solved: Solved, at_points: AtPoints, sizes: Doubts) -> dict[str, Floats]:
    """How far each report moves when the unknown is wrong by these sizes at the points."""
    base = read(solved, at_points, None, solved.eigenvalue).values
    moved = {name: np.zeros_like(value) for name, value in base.items()}
    for key, outputs in at_points.items():
        trials = [
            read(solved, {**at_points, key: other}, None, solved.eigenvalue).values
            for other in shaken(outputs, sizes[key])
        ]
        for first, second in zip(trials[::2], trials[1::2], strict=True):
            for name, value in base.items():
                moved[name] = moved[name] + np.maximum(np.abs(first[name] - value), np.abs(second[name] - value))
    return moved


def through_eigenvalue(solved: Solved, at_points: AtPoints, errors: Floats) -> dict[str, Floats]:
    """How far each report moves when each eigenvalue in turn is wrong by its error."""
    assert solved.eigenvalue is not None
    base = read(solved, at_points, None, solved.eigenvalue).values
    shifts = np.diag(np.ravel(errors)).reshape(-1, *solved.eigenvalue.shape)
    trials = [read(solved, at_points, None, solved.eigenvalue + shift).values for shift in shifts]
    return {name: np.sum([np.abs(trial[name] - value) for trial in trials], axis=0) for name, value in base.items()}
