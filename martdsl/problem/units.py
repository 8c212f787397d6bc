"""The units of time and of the unknown, taken from the problem's own terms."""

import numpy as np

from martdsl.numerics.jets import generated
from martdsl.numerics.metric import Metric
from martdsl.problem.coefficients import flat_metric
from martdsl.problem.conditions import Condition, condition
from martdsl.problem.problem import Problem
from martdsl.problem.sampling.points import Surface
from martdsl.symbolic.outline import Floats

NEWTON_STEPS = 30  # for the level that a nonlinear boundary condition sets
FIRM = 0.01  # a condition sets the level of u if its term in u is at least this share of its term in the slope
SPREADS_ACROSS = 3  # a region is about so many of its spreads wide
USUAL_CHANGE = 0.7  # the quantile of the change in u that counts as its size; the largest may be at a pole
ONE_DEVIATION = [0.16, 0.84]  # the quantiles of a normal law


def with_steady_units(problem: Problem, x: Floats, edge: Surface | None, lifted_line: int | None = None) -> Problem:
    """The size of u follows from the data: boundary values, fluxes over a length, and the source over a time.

    With `lifted_line`, it is the size of u less that line's data.
    """
    module, length = problem.module, problem.length
    offset, sizes = _boundary_levels(problem, edge) if edge and problem.form == "direct" else (0.0, [])
    metric = flat_metric(problem.place, x, offset)
    rate = _mixing_rate(metric, length, True)
    if problem.form != "direct":
        return problem.rescaled(time=float(1 / rate))
    state = x, np.full(len(x), offset), np.zeros_like(x)
    speed = np.linalg.norm(module.drift(*state)[:, : problem.dimension] / length, axis=1)
    rate += np.median(np.abs(module.potential(*state)) + speed / SPREADS_ACROSS)
    source = module.lower_order(*state)
    if lifted_line is not None:
        data = generated(module, "boundary_data", x, metric).columns(lifted_line)
        source = data.curvature + module.lower_order(x, data.value, data.gradient)
        offset = 0.0
    unit = max([*sizes, _rms(source) / rate]) or abs(offset) or 1.0
    return problem.rescaled(time=float(1 / rate), offset=offset, unit=float(unit))


def with_evolution_units(problem: Problem, x: Floats, edge: Surface | None) -> Problem:
    """The size of the data, or of what must be added to them if the field meets them exactly."""
    module, time, lifted = problem.module, problem.outline.time, problem.boundary.exact_in_time
    assert time is not None
    values = module.time_data(x)[:, 0]
    metric = flat_metric(problem.place, x, float(np.mean(values)))
    data = generated(module, "time_data", x, metric)
    state = x, values, data.gradient[:, 0]
    rate = 1 / (time.end - time.start) + _mixing_rate(metric, problem.length, problem.domain.finite)
    rate += np.median(np.abs(module.potential(*state)))
    change = np.abs(data.curvature[:, 0] * lifted + module.lower_order(*state)) / rate
    sizes = [float(np.quantile(change[np.isfinite(change)], USUAL_CHANGE)), spread(values) or float(np.std(values))]
    if edge:
        sizes.append(_boundary_miss(problem, edge, module.time_data(edge.x)[:, 0]))
    unit = max(sizes) or _rms(values) or 1.0
    return problem.rescaled(time=float(1 / rate), offset=0.0 if lifted else float(np.mean(values)), unit=float(unit))


def spread(values: Floats) -> float:
    """A standard deviation that heavy tails do not inflate."""
    return float(np.ptp(np.quantile(values, ONE_DEVIATION)) / 2)


def _mixing_rate(metric: Metric, length: Floats, axes: np.typing.ArrayLike) -> float:
    """Of crossing a spread along these axes. Among many, the first crossing comes sooner only by a root."""
    return float(np.mean(np.sum(metric.diagonal() * axes / length**2, axis=1)) / max(1.0, len(length) ** 0.5 / 2))


def _boundary_levels(problem: Problem, edge: Surface) -> tuple[float, list[float]]:
    """The mean level that the conditions set, and how far from it they take u."""
    u = np.zeros(len(edge.x))
    for _ in range(1 if problem.equation.linear else NEWTON_STEPS):
        found = _flat_condition(problem, edge, u)
        firm = np.abs(found.by_value) > FIRM * np.linalg.norm(found.by_gradient / problem.length, axis=1)
        u = u - np.where(firm, found.residual / np.where(firm, found.by_value, 1.0), 0.0)
    offset, sizes = (float(np.mean(u[firm])), [float(np.std(u[firm]))]) if firm.any() else (0.0, [])
    return offset, [*sizes, _boundary_miss(problem, edge, 0 * u + offset)]


def _boundary_miss(problem: Problem, edge: Surface, u: Floats) -> float:
    """How much a flat u must change to meet the boundary conditions."""
    found = _flat_condition(problem, edge, u)
    stiffness = np.abs(found.by_value) + np.linalg.norm(found.by_gradient / problem.length, axis=1) / SPREADS_ACROSS
    return _rms(found.residual / stiffness)


def _flat_condition(problem: Problem, edge: Surface, u: Floats) -> Condition:
    metric = flat_metric(problem.place, edge.x, 1.0)
    return condition(problem.place, edge.x, u, 0 * edge.x, edge.normal, problem.lines_at(edge.x), metric)


def _rms(values: Floats) -> float:
    values = values[np.isfinite(values)]
    return float(np.sqrt(np.mean(values**2))) if len(values) else 0.0
