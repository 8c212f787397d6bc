"""Reports of a solution from samples, with errors from fits that each leave out one fold."""

__lazy_modules__ = ["martdsl.problem.sampling.quadrature", "scipy.spatial.distance"]

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import cdist

from martdsl.codegen.program import Program
from martdsl.errors import MartError
from martdsl.methods.samples.folds import FOLDS, enclosing
from martdsl.methods.samples.gain.cloud import Cloud
from martdsl.methods.samples.gain.field import SampleField, in_blocks
from martdsl.methods.samples.gain.kernels.basis import Surface
from martdsl.problem.domain import Domain
from martdsl.problem.place import on_host
from martdsl.problem.quantities import Gauge, Nodes, evaluate, fix_gauge, integrate
from martdsl.problem.sampling.quadrature import Quadrature
from martdsl.results import Derivatives, Estimate
from martdsl.symbolic.outline import Floats, Quantity

MOST_NODES = 100_000
VOLUME_NODES = 8192
PROBES = 4000


class Reported(NamedTuple):
    field: SampleField  # normalised, and with its integrals
    results: dict[str, Estimate]
    typical_sizes: dict[str, float]
    warnings: list[str]


def report(
    program: Program, cloud: Cloud, field: SampleField, replicates: Sequence[SampleField], missed: float
) -> Reported:
    """`missed` is a relative error that the replicates share, and so cannot show."""
    outline, stride = program.outline, 1 + len(cloud.points) // MOST_NODES
    nodes = cloud.in_domain(cloud.points[::stride])
    folds = np.arange(len(nodes)) * FOLDS // len(nodes)
    field = _settled(program, field, nodes, 0)
    if outline.reports:
        replicates = [_settled(program, one, nodes[folds != fold], 1 + fold) for fold, one in enumerate(replicates)]
    results, sizes, warnings = {}, {}, []
    for quantity in outline.reports:
        value = _value(program, quantity, field)
        error = enclosing(value, np.array([_value(program, quantity, one) for one in replicates]))
        if quantity.point is not None and quantity.order >= 0 and _unsupported(field.samples, quantity.point):
            warnings.append(f"no samples lie near the point of `{quantity.name}`, so it has no error bar")
            results[quantity.name] = as_estimate(value, None)
            continue
        sizes[quantity.name] = float(np.max(error)) * np.sqrt(len(nodes)) / 2
        if quantity.point is not None:
            probes = field.samples[:256]
            function = getattr(program.host, quantity.function)
            values = function(probes, *field.unchecked(probes, quantity.order), *field.constants())
            sizes[quantity.name] = float(np.sqrt(np.mean(np.square(values))))
        size = np.maximum(np.abs(value), 0 if quantity.point is None else sizes[quantity.name])
        results[quantity.name] = as_estimate(value, np.hypot(error, missed * size) if missed else error)
    return Reported(field, results, sizes, warnings)


def as_estimate(value: Floats, error: Floats | None) -> Estimate:
    if np.ndim(value) == 0:
        return Estimate(float(value), None if error is None else float(error))
    return Estimate(value, error)


def relative_errors(points: Floats, answer: Surface, smooth: Sequence[Surface], rough: Sequence[Surface]) -> Floats:
    """In L2, of values and then of gradients: the smooth fits' error, and the answer's departure from them."""
    probes, errors = points[:: 1 + len(points) // PROBES], []
    found = [in_blocks(surface, probes) for surface in (answer, *smooth, *rough)]
    for parts in zip(*found, strict=True):
        given, smoothed, gaps = parts[0], np.array(parts[1 : FOLDS + 1]), np.array(parts[FOLDS + 1 :])
        gaps -= smoothed
        mean, noise = smoothed.mean(axis=0), (FOLDS - 1) * np.sum(smoothed.var(axis=0))
        bias = max(0, np.sum(gaps.mean(axis=0) ** 2) - (FOLDS - 1) * np.sum(gaps.var(axis=0)))
        errors.append(np.array([noise + bias, np.sum((given - mean) ** 2)]) / (np.sum(mean**2) + 1e-300))
    return np.asarray(np.sqrt(errors))


def shortfall(
    results: Mapping[str, Estimate], typical_sizes: Mapping[str, float], solution_error: float | None
) -> float:
    """The largest relative error of a result, or with none the solution's."""
    worst = [] if results else [np.inf if solution_error is None else solution_error]
    for name, estimate in results.items():
        size, error = np.max(np.abs(estimate.value)), np.inf if estimate.error is None else np.max(estimate.error)
        scale = max(size, typical_sizes.get(name, 0.0)) if size <= 2 * error else size
        worst.append(float(error / scale) if scale else 0.0 if error == 0 else np.inf)
    return float(np.max(worst))


def _settled(program: Program, field: SampleField, samples: Floats, seed: int) -> SampleField:
    """With the `normalize` statement met, and the integrals taken over these samples."""
    outline = program.outline
    nodes = _nodes(program, field, samples, seed) if outline.integrals.under_density else None
    if condition := outline.normalization:
        at_point = _at_point(condition, field)
        values = field.unchecked(samples[:256], 0).value

        def gauge(argument: float) -> Gauge:
            if outline.kind == "poisson":
                return Gauge(shift=argument)
            return Gauge(argument if field.scalar else np.append(argument, np.ones(values.shape[1] - 1)))

        unit = float(np.abs(values).mean()) or 1.0
        field = replace(field, gauge=fix_gauge(program, nodes, at_point, field.eigenvalue, gauge, unit))
        nodes = nodes and nodes._replace(unknown=field.gauge.apply(nodes.unknown))
    return replace(field, integrals=integrate(program, nodes, field.eigenvalue)) if nodes else field


def _nodes(program: Program, field: SampleField, samples: Floats, seed: int) -> Nodes:
    """The samples for `expect`, followed by a quadrature rule if there is an `integral`."""
    table, points, volume = program.outline.integrals, samples, np.zeros(len(samples))
    if not all(table.under_density):
        with np.errstate(invalid="ignore"):
            rule = Quadrature(Domain(on_host(program)), samples).adapt(samples)
        more, log_weights = rule.draw(VOLUME_NODES, np.random.default_rng(seed))
        points, volume = np.concatenate([samples, more]), np.append(volume, np.exp(log_weights))
    unknown = field.unchecked(points, table.order) if table.order >= 0 else Derivatives(np.zeros(len(points)))
    return Nodes(points, unknown, volume, (np.arange(len(points)) < len(samples)) / len(samples))


def _value(program: Program, quantity: Quantity, field: SampleField) -> Floats:
    return evaluate(program, quantity, _at_point(quantity, field), *field.constants())


def _at_point(quantity: Quantity, field: SampleField) -> Derivatives | None:
    if quantity.point is None or quantity.order < 0:
        return None
    try:
        return field.at(quantity.point[None], quantity.order)
    except MartError as fault:
        raise MartError(fault.message, quantity.span, fault.remedy) from None


def _unsupported(samples: Floats, point: Floats) -> bool:
    """Whether the point is farther from its fifth nearest sample than nearly any sample is."""
    scale = samples.std(axis=0) + 1e-9 * np.abs(samples[0]) + 1e-300
    distances = cdist(np.vstack([point, samples[:400]]) / scale, samples / scale)
    reach = np.partition(distances, 5, axis=1)[:, 5]
    return bool(reach[0] > max(2 * np.quantile(reach[1:], 0.995), 0.25))
