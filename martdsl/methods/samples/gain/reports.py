"""Reports of a solution from samples, with errors from fits that each leave out one fold."""

__lazy_modules__ = ["martdsl.problem.sampling.quadrature", "scipy.spatial.distance"]

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import cdist

from martdsl.codegen.program import Program
from martdsl.errors import MartError
from martdsl.estimate import Zero, from_terms, sign_change
from martdsl.methods.samples.folds import FOLDS, enclosing, thinned
from martdsl.methods.samples.gain.averages.means import Averages
from martdsl.methods.samples.gain.cloud import Cloud
from martdsl.methods.samples.gain.field import SampleField, in_blocks
from martdsl.methods.samples.gain.kernels.basis import Surface
from martdsl.problem.domain import Domain
from martdsl.problem.place import on_host
from martdsl.problem.quantities import Gauge, Nodes, evaluate, fix_gauge, integrate
from martdsl.problem.sampling.quadrature import Quadrature
from martdsl.results import Derivatives, Estimate
from martdsl.symbolic.outline import Floats, Quantity

type Missed = Callable[[Floats | None], float]

MOST_NODES = 100_000  # at which the solution is evaluated
MOST_ENTRIES = 40_000_000  # of the integrands, if they do without it
ROUNDING = 1e-13
VOLUME_NODES = 8192
PROBES = 4000


class Reported(NamedTuple):
    field: SampleField  # normalised, and with its integrals
    results: dict[str, Estimate]
    zeros: dict[str, Zero | None]
    plain: list[str]  # the reports that only average the samples, and so owe nothing to the solution
    warnings: list[str]


def report(
    program: Program, cloud: Cloud, field: SampleField, replicates: Sequence[SampleField], missed: Missed
) -> Reported:
    """`missed` gives the relative error at a centred point that the replicates share, and so cannot show."""
    outline = program.outline
    most = MOST_NODES if outline.integrals.order >= 0 else MOST_ENTRIES // max(len(outline.integrals.measures), 1)
    nodes = thinned(cloud.rows, most)
    folds = np.arange(len(nodes)) * FOLDS // len(nodes)
    averages = Averages(program, cloud, nodes)
    field = _settled(program, field, nodes, 0, None)
    for _ in range(max(outline.integrals.depth, 1) if field.integrals is not None else 0):
        if averages.improve(field):
            field = _settled(program, field, nodes, 0, averages.corrections[0])
    if outline.reports:
        replicates = [
            _settled(program, one, nodes[folds != fold], 1 + fold, averages.corrections[1 + fold])
            for fold, one in enumerate(replicates)
        ]
    results, zeros, plain, warnings = {}, dict[str, Zero | None](), [], averages.warnings
    for quantity in outline.reports:
        name, columns, value = quantity.name, list(quantity.columns), _value(program, quantity, field)
        error = enclosing(value, np.array([_value(program, quantity, one) for one in replicates]))
        terms = {"data" if outline.density and outline.density.samples is not None else "sampling": error}
        terms["unexplored"] = _shifted(program, quantity, field, averages.unexplored)
        terms["rounding"] = ROUNDING * value
        if not np.isfinite(terms["unexplored"]).all():
            warnings.append(f"`{name}` turns on events too rare, or tails too heavy, for the samples to give an error")
        size, scale = np.abs(value), averages.cancelling[columns].max(initial=0.0)
        zeros[name] = Zero("sign change", float(scale)) if scale else None
        if quantity.order < 0 and averages.plain[columns].all() and not _uses_eigenvalue(program, quantity, field):
            plain.append(name)
        elif quantity.point is not None and quantity.order >= 0:
            probes, function = thinned(field.samples, 256), getattr(program.host, quantity.function)
            values = function(probes, *field.unchecked(probes, quantity.order), *field.constants())
            size, zeros[name] = np.maximum(size, np.sqrt(np.mean(np.square(values)))), sign_change(values)
            terms["kernels"] = missed(field.seams.wrapped(quantity.point - field.centre)) * size
            if _unsupported(field.samples, quantity.point):
                warnings.append(f"no samples lie near the point of `{name}`, so it has no error bar")
                terms["unexplored"] = np.full(np.shape(value), np.inf)
        else:
            terms["kernels"] = missed(None) * size
        results[name] = from_terms(value, terms)
    return Reported(field, results, zeros, plain, warnings)


def _shifted(program: Program, quantity: Quantity, field: SampleField, shifts: Floats) -> Floats:
    """How far the report moves if each of its averages in turn does."""
    value, total = _value(program, quantity, field), np.zeros(quantity.shape)
    for column in (column for column in quantity.columns if shifts[column]):
        assert field.integrals is not None
        integrals = field.integrals + np.where(np.arange(len(shifts)) == column, shifts, 0.0)
        total = total + np.abs(_value(program, quantity, replace(field, integrals=integrals)) - value)
    return total + (0.0 if np.isfinite(shifts[list(quantity.columns)]).all() else np.inf)


def _uses_eigenvalue(program: Program, quantity: Quantity, field: SampleField) -> bool:
    if field.eigenvalue is None:
        return False
    other = replace(field, eigenvalue=1.3 * field.eigenvalue + 0.7)
    return bool(np.any(_value(program, quantity, other) != _value(program, quantity, field)))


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


def _settled(
    program: Program, field: SampleField, samples: Floats, seed: int, corrections: Floats | None
) -> SampleField:
    """With the `normalize` statement met, and the integrals taken over these samples."""
    outline = program.outline
    nodes = _nodes(program, field, samples, seed) if outline.integrals.under_density else None
    if condition := outline.normalization:
        at_point = _at_point(condition, field)
        values = field.unchecked(thinned(samples, 256), 0).value

        def gauge(argument: float) -> Gauge:
            if outline.kind == "poisson":
                return Gauge(shift=argument)
            return Gauge(argument if field.scalar else np.append(argument, np.ones(values.shape[1] - 1)))

        unit = float(np.abs(values).mean()) or 1.0
        field = replace(field, gauge=fix_gauge(program, nodes, at_point, field.eigenvalue, gauge, unit))
        nodes = nodes and nodes._replace(unknown=field.gauge.apply(nodes.unknown))
    return replace(field, integrals=integrate(program, nodes, field.eigenvalue, corrections)) if nodes else field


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
    distances = cdist(np.vstack([point, thinned(samples, 400)]) / scale, samples / scale)
    reach = np.partition(distances, 5, axis=1)[:, 5]
    return bool(reach[0] > max(2 * np.quantile(reach[1:], 0.995), 0.25))
