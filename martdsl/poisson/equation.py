"""Poisson and eigenvalue problems from samples: fit, report, and draw more samples while the tolerance needs them."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from martdsl.codegen.program import Program
from martdsl.errors import MartError
from martdsl.poisson import diffusion_map
from martdsl.poisson.cloud import KEPT_SAMPLES, Cloud, gather
from martdsl.poisson.field import Expansion, SampleField, Surface, pack, side_by_side, unpack
from martdsl.poisson.galerkin import fit_galerkin, galerkin_surface
from martdsl.poisson.graph import fit_graph
from martdsl.poisson.reports import as_estimate, relative_errors, report, shortfall
from martdsl.poisson.spectrum import fit_spectrum
from martdsl.poisson.weak_form import FOLDS
from martdsl.results import Estimate, Listener, Outcome, Progress, Settings
from martdsl.symbolic.outline import Floats, Outline

DEFAULT_SAMPLES = {"graph": 50_000, "galerkin": 50_000, "diffusion-map": 3000}
MOST_ENTRIES = 40_000_000  # samples times dimensions
MOST_UNBRIDGED = 0.05
MOST_UNRESOLVED = 0.01
GAP = (
    "the samples leave a gap that they cannot bridge (their graph is disconnected, or nearly so), and the solution "
    "depends on the density there: no error can be given; take more samples, or solve on each group by itself"
)


class Fitted(NamedTuple):
    arrays: dict[str, Floats]  # of the answer's surface
    smooth: Sequence[Surface]  # one for each fold left out
    rough: Sequence[Surface]
    doubts: list[str]  # reasons why no error can be given
    eigenvalue: Estimate | None = None
    eigenvalue_replicates: Floats | None = None


def solve_equation(program: Program, settings: Settings, listener: Listener) -> Outcome:
    outline, started = program.outline, time.monotonic()
    assert outline.density is not None
    rng, most = np.random.default_rng(settings.seed), MOST_ENTRIES // outline.dimension
    count = int(settings.options.get("samples", DEFAULT_SAMPLES[settings.method]))
    drawn = outline.density.samples is None
    if drawn and count > most:
        message = f"{count:,} samples are too many: the limit in {outline.dimension} dimensions is {most:,}"
        raise MartError(message, outline.density.span, "lower `samples`")
    may_grow = drawn and "samples" not in settings.options and settings.method != "diffusion-map"
    while True:
        listener(Progress("sampling"))
        round_started = time.monotonic()
        cloud = gather(program, count, rng)
        listener(Progress(f"solving on {len(cloud.points):,} samples"))
        outcome, worst = _solve_on(program, settings, cloud)
        if outcome.status == "converged":
            return outcome
        now = time.monotonic()
        affordable = 0.7 * (started + settings.max_time - now) / (now - round_started)
        needed = 1.5 * (worst / settings.tol) ** 2 if settings.tol and np.isfinite(worst) else 8.0
        growth = min(max(needed, 2.0), 16.0, affordable, most / count if settings.tol else 10**6 / count, most / count)
        if not may_grow or growth < 1.5:
            return outcome
        listener(Progress("drawing more samples", worst if np.isfinite(worst) else None, outcome))
        count = int(count * growth)


def restore_equation(program: Program, settings: Settings, outcome: Outcome) -> SampleField:
    surface = _surface(program, settings.method, outcome.arrays)
    return SampleField.from_arrays(surface, outcome.arrays, _is_scalar(program.outline))


def _solve_on(program: Program, settings: Settings, cloud: Cloud) -> tuple[Outcome, float]:
    """The outcome, and its largest relative error."""
    outline = program.outline
    fitted = _fit_modes(program, cloud) if outline.eigenvalue else _fit_gain(program, settings, cloud)
    surface = _surface(program, settings.method, fitted.arrays)
    samples = cloud.points[:: -(-len(cloud.points) // KEPT_SAMPLES)] + cloud.centre
    eigenvalue = None if fitted.eigenvalue is None else np.asarray(fitted.eigenvalue.value)
    field = SampleField(surface, cloud.centre, samples, _is_scalar(outline), eigenvalue=eigenvalue)
    eigenvalues = [None] * FOLDS if fitted.eigenvalue_replicates is None else list(fitted.eigenvalue_replicates)
    replicates = [replace(field, surface=s, eigenvalue=e) for s, e in zip(fitted.rough, eigenvalues, strict=True)]
    field, results, typical_sizes, warnings = report(program, cloud, field, replicates)
    if outline.eigenvalue and fitted.eigenvalue:
        results = {outline.eigenvalue.name: fitted.eigenvalue, **results}
    value_error, gradient_error = relative_errors(cloud.points, surface, fitted.smooth, fitted.rough).tolist()
    notes = {"samples": len(cloud.points), "gradient_error": None if fitted.doubts else gradient_error}
    solution_error = None if fitted.doubts else value_error
    if fitted.doubts:
        results = {name: Estimate(estimate.value, None) for name, estimate in results.items()}
    worst = np.inf if fitted.doubts else shortfall(results, typical_sizes, solution_error)
    if settings.tol and np.isfinite(worst) and worst > settings.tol:
        warnings.append(f"{len(cloud.points):,} samples give a relative error of {worst:.2g}; the tolerance needs more")
    if settings.method == "diffusion-map":
        notes["epsilon"] = float(fitted.arrays["epsilon"])
        warnings += _diffusion_map_warnings(settings, cloud, fitted.arrays)
    converged = np.isfinite(worst) and worst <= (settings.tol or np.inf)
    said = (*cloud.warnings, *fitted.doubts, *warnings)
    arrays = fitted.arrays | field.to_arrays()
    return Outcome("converged" if converged else "unconverged", results, solution_error, arrays, notes, said), worst


def _fit_gain(program: Program, settings: Settings, cloud: Cloud) -> Fitted:
    """Every method's error comes from the `graph` fits."""
    with np.errstate(all="ignore"):
        sources = np.reshape(
            program.host.observable(cloud.points + cloud.centre, cloud.columns), (len(cloud.points), -1)
        )
    if not np.isfinite(sources).all():
        raise MartError("h is not finite at some of the samples", cloud.span, "change h, or cut down the domain")
    fits = [fit_graph(program.backend, cloud.points, source) for source in sources.T]
    answer = [Expansion(fit.basis, fit.means, fit.smooth.mean(axis=0)[:, None]) for fit in fits]
    smooth, rough = (
        [
            side_by_side(
                [Expansion(fit.basis, fit.means, rows[fold, :, None]) for fit, rows in zip(fits, kind, strict=True)]
            )
            for fold in range(FOLDS)
        ]
        for kind in ([fit.smooth for fit in fits], [fit.rough for fit in fits])
    )
    doubts = []
    if max(fit.unbridged for fit in fits) > MOST_UNBRIDGED:
        doubts.append(GAP)
    if max(fit.unresolved for fit in fits) > MOST_UNRESOLVED:
        doubts.append(
            "the solution is curved in more directions at once than the kernels span, so no error can be given; "
            "with a formula for the density, use the method martingale"
        )
    if settings.method == "galerkin":
        arrays = fit_galerkin(program, cloud, sources)
    elif settings.method == "diffusion-map":
        arrays = diffusion_map.fit_diffusion_map(
            program.backend, cloud, sources, settings.options, side_by_side(answer)
        )
    else:
        arrays = pack(answer)
    return Fitted(arrays, smooth, rough, doubts)


def _fit_modes(program: Program, cloud: Cloud) -> Fitted:
    wanted = program.outline.eigenvalue
    assert wanted is not None
    count = wanted.modes or 1
    spectrum = fit_spectrum(program.backend, cloud, max(count - 1, 1))

    def expansion(vectors: Floats) -> Expansion:
        return Expansion(spectrum.basis, spectrum.means, vectors)

    def with_zero(rates: Floats) -> Floats:
        padded = np.concatenate([np.zeros_like(rates[..., :1]), rates], axis=-1)
        return padded[..., :count] if wanted.modes else padded[..., 0]

    return Fitted(
        pack([expansion(spectrum.vectors)]),
        [_with_constant(expansion(vectors), count) for vectors in spectrum.smooth.vectors],
        [_with_constant(expansion(vectors), count) for vectors in spectrum.rough.vectors],
        [GAP] if count > 1 and spectrum.unbridged > MOST_UNBRIDGED else [],
        as_estimate(with_zero(wanted.sign * spectrum.smooth.rates.mean(axis=0)), with_zero(spectrum.errors)),
        with_zero(wanted.sign * spectrum.rough.rates),
    )


def _surface(program: Program, method: str, arrays: Mapping[str, Floats]) -> Surface:
    if eigenvalue := program.outline.eigenvalue:
        return _with_constant(unpack(arrays), eigenvalue.modes or 1)
    if method == "galerkin":
        return galerkin_surface(program, arrays)
    return diffusion_map.diffusion_map_surface(arrays) if method == "diffusion-map" else unpack(arrays)


def _with_constant(modes: Surface, count: int) -> Surface:
    def surface(points: Floats) -> tuple[Floats, Floats]:
        values, gradients = modes(points)
        return np.insert(values, 0, 1, axis=1)[:, :count], np.insert(gradients, 0, 0, axis=1)[:, :count]

    return surface


def _is_scalar(outline: Outline) -> bool:
    return not (outline.eigenvalue.modes if outline.eigenvalue else outline.observable_shape)


def _diffusion_map_warnings(settings: Settings, cloud: Cloud, arrays: Mapping[str, Floats]) -> list[str]:
    warnings = []
    if len(arrays["nodes"]) < len(cloud.points):
        warnings.append(
            f"the dense graph took only {len(arrays['nodes']):,} of the samples; the method graph takes all"
        )
    if (power := diffusion_map.normalization_power(settings.options)) != 0.5:
        warnings.append(f"this normalization solves the equation of the density to the power {2 - 2 * power:g}")
    return warnings
