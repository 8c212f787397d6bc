"""Poisson and eigenvalue problems from samples: fit, report, and draw more samples while the tolerance needs them."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from types import EllipsisType
from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from martdsl.codegen.program import Program
from martdsl.errors import MartError, UnsupportedError
from martdsl.estimate import OUT_OF_TIME as NO_TIME
from martdsl.estimate import Limit, from_terms
from martdsl.methods.samples.deadline import Deadline
from martdsl.methods.samples.folds import FOLDS, STUDENT_95, thinned, verdict_on
from martdsl.methods.samples.gain import diffusion_map
from martdsl.methods.samples.gain.cloud import KEPT_SAMPLES, Cloud, gather
from martdsl.methods.samples.gain.doubts import (
    FINE_STRUCTURE,
    GAP,
    MOST_MISSED,
    MOST_NOISE,
    MOST_UNBRIDGED,
    MOST_UNRESOLVED,
    NOISE,
    OUT_OF_TIME,
    STRANDED,
    UNRESOLVED,
    UNSEEN,
    proven_miss,
    varies_unseen,
)
from martdsl.methods.samples.gain.field import Folds, SampleField, in_blocks, pack, unpack
from martdsl.methods.samples.gain.galerkin import fit_galerkin, galerkin_surface
from martdsl.methods.samples.gain.graph import GraphFit, fit_resolved
from martdsl.methods.samples.gain.kernels.basis import Surface
from martdsl.methods.samples.gain.kernels.fluxes import Slabs, slab_errors
from martdsl.methods.samples.gain.reports import relative_errors, report
from martdsl.methods.samples.gain.seams import NO_SEAMS, Seams
from martdsl.methods.samples.gain.spectrum import MOST_MODES, fit_spectrum
from martdsl.methods.samples.gain.weak_form import Sweep
from martdsl.problem.quantities import Gauge
from martdsl.results import Estimate, Listener, Outcome, Progress, Settings
from martdsl.symbolic.outline import Floats, Outline

DEFAULT_SAMPLES = {"graph": 50_000, "galerkin": 50_000, "diffusion-map": 3000}
MOST_ENTRIES = 40_000_000  # samples times dimensions
FRAMEWORK_SAMPLES = 200_000  # on fewer, NumPy has finished before a framework has started
SLICED_SAMPLES = 100_000
MOST_LINES = 6
FEW_ROWS = Limit("the table has no more rows", "give more rows, or loosen --tol")
FEW_SAMPLES = Limit("the samples are too few", "raise `samples`, or loosen --tol")


class Fitted(NamedTuple):
    arrays: dict[str, Floats]
    doubts: list[str]  # reasons why no error can be given
    eigenvalue: Estimate | None = None
    eigenvalue_replicates: Floats | None = None
    missed: float = 0.0  # of the gain, between the kernels
    slabs: tuple[Slabs, ...] = ()

    def missed_at(self, point: Floats | None) -> float:
        """At a centred point, where an error may be twice its root mean square; or in an average."""
        return self.missed if point is None else max([2 * self.missed, *(slabs.at(point) for slabs in self.slabs)])


def solve_equation(program: Program, settings: Settings, listener: Listener, resume: Outcome | None) -> Outcome:
    """A resumed solve begins with as many samples as the last one reached."""
    outline, deadline = program.outline, Deadline(settings.max_time)
    assert outline.density is not None
    periodic = [factor for factor in outline.factors if factor.shape == "periodic"]
    if periodic and settings.method == "diffusion-map":
        raise UnsupportedError("diffusion-map does not join periodic sides", periodic[0].span, "use the method graph")
    rng, most = np.random.default_rng(settings.seed), MOST_ENTRIES // outline.dimension
    count = int(settings.options.get("samples", DEFAULT_SAMPLES[settings.method]))
    drawn = outline.density.samples is None
    if drawn and count > most:
        message = f"{count:,} samples are too many: the limit in {outline.dimension} dimensions is {most:,}"
        raise MartError(message, outline.density.span, "lower `samples`")
    may_grow = drawn and "samples" not in settings.options and settings.method != "diffusion-map"
    count = max(count, resume.notes.get("samples", 0)) if resume and may_grow else count
    outcome: Outcome | None = None
    while True:
        listener(Progress("sampling"))
        round_started = time.monotonic()
        cloud = gather(program, count, rng, deadline)
        listener(Progress(f"solving on {len(cloud.points):,} samples"))
        # The host's matrices are small, and its idle threads would spin against the backend's.
        with threadpool_limits(1, "blas"):
            earlier, (outcome, excess) = outcome, _solve_on(program, settings, cloud, deadline, may_grow)
        if deadline.cut_work_short:
            return earlier or outcome
        # More samples do not make the kernels finer.
        if outcome.status == "converged" or {UNRESOLVED, FINE_STRUCTURE, STRANDED}.intersection(outcome.warnings):
            return outcome
        affordable = 0.7 * deadline.seconds_left / (time.monotonic() - round_started)
        needed = 1.5 * excess**2 if np.isfinite(excess) else 8.0
        growth = min(
            max(needed, 2.0), 16.0, affordable, most / count if np.isfinite(excess) else 10**6 / count, most / count
        )
        if not may_grow or growth < 1.5:
            return outcome
        listener(Progress("drawing more samples", None, outcome))
        count = int(count * growth)


def worth_a_framework(outline: Outline, settings: Settings, device: str | None) -> bool:
    table = outline.density.samples if outline.density else None
    count = len(table) if table is not None else settings.options.get("samples", np.inf if settings.tol else 0)
    return settings.method != "graph" or device not in (None, "cpu") or count > FRAMEWORK_SAMPLES


def assess_equation(outline: Outline) -> None:
    if outline.eigenvalue and (outline.eigenvalue.modes or 1) > MOST_MODES:
        raise UnsupportedError(f"samples give at most {MOST_MODES} modes", outline.eigenvalue.span, "ask for fewer")


def report_on_equation(program: Program, settings: Settings, outcome: Outcome) -> dict[str, Estimate]:
    """Further reports of a saved solution, over the table, or over as many new samples as it was fitted to."""
    field, outline = restore_equation(program, settings, outcome), program.outline
    cloud = gather(program, outcome.notes["samples"], np.random.default_rng(settings.seed), Deadline(settings.max_time))
    field = replace(field, gauge=Gauge(), integrals=None)
    replicates = [replace(field, surface=field.rough(fold)) for fold in range(FOLDS)]
    if outline.eigenvalue and (error := outcome.results[outline.eigenvalue.name].error) is not None:
        shift = error / (STUDENT_95 * (FOLDS - 1) ** 0.5)  # so that their jackknife gives that error
        replicates = [replace(one, eigenvalue=field.eigenvalue + (-1) ** k * shift) for k, one in enumerate(replicates)]
    found = report(program, cloud, field, replicates, Fitted({}, [], missed=outcome.notes.get("missed", 0.0)).missed_at)
    sound = [] if cloud.unsound else found.plain if outcome.solution_error is None else list(found.results)
    return {name: result if name in sound else Estimate(result.value, None) for name, result in found.results.items()}


def restore_equation(program: Program, settings: Settings, outcome: Outcome) -> SampleField:
    arrays = outcome.arrays
    seams = Seams(arrays["cuts"], arrays["periods"]) if "cuts" in arrays else NO_SEAMS
    return _field(program, settings.method, arrays, arrays["centre"], seams, arrays["samples"]).with_arrays(arrays)


def _solve_on(
    program: Program, settings: Settings, cloud: Cloud, deadline: Deadline, may_grow: bool
) -> tuple[Outcome, float]:
    """The outcome, and its largest error over what the tolerance allows."""
    outline, sweep = program.outline, Sweep(program.backend, cloud.points, cloud.seams, deadline)
    fitted = _fit_modes(program, cloud, sweep) if outline.eigenvalue else _fit_gain(program, settings, cloud, sweep)
    if deadline.cut_work_short:
        fitted = fitted._replace(doubts=[OUT_OF_TIME])
    samples = cloud.in_domain(cloud.points[:: -(-len(cloud.points) // KEPT_SAMPLES)])
    field = _field(program, settings.method, fitted.arrays, cloud.centre, cloud.seams, samples)
    replicates = [replace(field, surface=field.rough(fold)) for fold in range(FOLDS)]
    if fitted.eigenvalue and fitted.eigenvalue_replicates is not None:
        field = replace(field, eigenvalue=np.asarray(fitted.eigenvalue.value))
        replicates = [replace(f, eigenvalue=e) for f, e in zip(replicates, fitted.eigenvalue_replicates, strict=True)]
    field, results, zeros, plain, warnings = report(program, cloud, field, replicates, fitted.missed_at)
    if outline.eigenvalue and fitted.eigenvalue:
        results = {outline.eigenvalue.name: fitted.eigenvalue, **results}
    smooth, rough = ([_kernel_surface(outline, fitted.arrays, n, f) for f in range(FOLDS)] for n in ("smooth", "rough"))
    noise, departure = relative_errors(cloud.points, field.surface, smooth, rough).T
    value_error, gradient_error = np.hypot(np.hypot(noise, departure), fitted.missed).tolist()
    doubts = [*cloud.unsound, *cloud.distant, *fitted.doubts]
    if not outline.eigenvalue and not doubts:
        doubts += _later_doubts(program, cloud, unpack(fitted.arrays), noise)
    if not outline.eigenvalue and not doubts and departure[1] > max(0.2, 3 * noise[1]):
        warnings.append(f"this gain is {departure[1]:.0%} away from that of the method graph, which fits better")
    notes = {"samples": len(cloud.rows), "gradient_error": None if doubts else gradient_error, "missed": fitted.missed}
    if settings.method == "diffusion-map":
        notes["epsilon"] = float(fitted.arrays["epsilon"])
        warnings += _diffusion_map_warnings(settings, cloud, fitted.arrays)
    arrays, said = fitted.arrays | field.to_arrays(), (*cloud.warnings, *doubts, *warnings)
    if doubts:
        sound = [] if cloud.unsound else plain
        results = {name: result if name in sound else Estimate(result.value, None) for name, result in results.items()}
        return Outcome("unconverged", results, None, arrays, notes, said), np.inf
    # These bars reach over other fits, and rest on no expansion about this one: the modes of a repeated eigenvalue
    # may mix freely, and a poor basis may be far off.
    verdict = verdict_on(outline, settings.tol, results, zeros, None if results else value_error)
    limit = NO_TIME if may_grow else FEW_SAMPLES if outline.density and outline.density.samples is None else FEW_ROWS
    said += () if verdict.excess == np.inf and warnings else verdict.warnings(limit)
    return Outcome(verdict.status, verdict.results, value_error, arrays, notes, said), verdict.excess


def _fit_gain(program: Program, settings: Settings, cloud: Cloud, sweep: Sweep) -> Fitted:
    """Every method's error comes from the `graph` fits."""
    sources = _observable(program, cloud, cloud.points)
    if not np.isfinite(sources).all():
        raise MartError("h is not finite at some of the samples", cloud.span, "change h, or cut down the domain")
    fits, misses = zip(*(fit_resolved(sweep, source) for source in sources.T), strict=True)
    answers = [(fit.smooth.mean(axis=0)[:, None], fit.smooth[..., None], fit.rough[..., None]) for fit in fits]
    arrays = pack([Folds(fit.dictionary.basis, fit.means, *answer) for fit, answer in zip(fits, answers, strict=True)])
    doubts = [GAP] if max(fit.unbridged for fit in fits) > MOST_UNBRIDGED else []
    doubts += [UNRESOLVED] if max(fit.unresolved for fit in fits) > MOST_UNRESOLVED else []
    slabs = () if doubts or cloud.seams.periods.any() else _slabs(cloud.points, sources, fits, unpack(arrays))
    missed = max([*misses, *(one.overall for one in slabs)])
    doubts += [FINE_STRUCTURE] if not doubts and missed > MOST_MISSED else []
    if settings.method == "galerkin":
        arrays |= fit_galerkin(program, cloud, sweep, sources)
    elif settings.method == "diffusion-map":
        arrays |= diffusion_map.fit_diffusion_map(
            program.backend, cloud, sources, settings.options, unpack(arrays), sweep.deadline
        )
    return Fitted(arrays, doubts, missed=missed, slabs=slabs)


def _slabs(points: Floats, sources: Floats, fits: Sequence[GraphFit], gain: Surface) -> tuple[Slabs, ...]:
    """For each entry of h, along the lines of its frames."""
    points, sources, found = thinned(points, SLICED_SAMPLES), thinned(sources, SLICED_SAMPLES), list[Slabs]()
    for source, gains, fit in zip(sources.T, in_blocks(gain, points)[1].swapaxes(0, 1), fits, strict=True):
        frames = [block.frame for block in fit.dictionary.blocks if block.frame is not None]
        for line in [line for frame in frames for line in frame.T][:MOST_LINES]:
            found += slab_errors(points, source, gains, line)
    return tuple(found)


def _observable(program: Program, cloud: Cloud, points: Floats) -> Floats:
    with np.errstate(all="ignore"):
        return np.reshape(program.host.observable(cloud.in_domain(points), cloud.columns), (len(points), -1))


def _later_doubts(program: Program, cloud: Cloud, gain: Surface, noise: Floats) -> list[str]:
    """Those that need the relative errors of the value and the gradient."""
    if noise.max() > MOST_NOISE:
        return [NOISE]
    if cloud.columns is not None:
        return []
    with np.errstate(all="ignore"):
        if varies_unseen(cloud.points, partial(_observable, program, cloud)):
            return [UNSEEN]
        miss = proven_miss(thinned(cloud.points, 2 * KEPT_SAMPLES), partial(_observable, program, cloud), gain)
    return [UNRESOLVED] if miss > 1.5 * noise[1] else []


def _fit_modes(program: Program, cloud: Cloud, sweep: Sweep) -> Fitted:
    wanted = program.outline.eigenvalue
    assert wanted is not None
    count = wanted.modes or 1
    basis, means, vectors, errors, smooth, rough, doubts = fit_spectrum(sweep, max(count - 1, 1))

    def with_zero(rates: Floats) -> Floats:
        padded = np.concatenate([np.zeros_like(rates[..., :1]), rates], axis=-1)
        return padded[..., :count] if wanted.modes else padded[..., 0]

    return Fitted(
        pack([Folds(basis, means, vectors, smooth.vectors, rough.vectors)]),
        doubts if count > 1 else [],
        from_terms(with_zero(wanted.sign * smooth.rates.mean(axis=0)), {"sampling": with_zero(errors)}),
        with_zero(wanted.sign * rough.rates),
    )


def _field(
    program: Program, method: str, arrays: Mapping[str, Floats], centre: Floats, seams: Seams, samples: Floats
) -> SampleField:
    outline = program.outline
    if method == "galerkin":
        surface = galerkin_surface(program, arrays)
    elif method == "diffusion-map":
        surface = diffusion_map.diffusion_map_surface(arrays)
    else:
        surface = _kernel_surface(outline, arrays, "coefficients", ...)
    scalar = not (outline.eigenvalue.modes if outline.eigenvalue else outline.observable_shape)
    return SampleField(surface, partial(_kernel_surface, outline, arrays, "rough"), centre, seams, samples, scalar)


def _kernel_surface(outline: Outline, arrays: Mapping[str, Floats], name: str, fold: int | EllipsisType) -> Surface:
    """The modes of an eigenvalue problem begin with the constant."""
    surface = unpack(arrays, name, fold)
    if outline.eigenvalue is None:
        return surface
    count = outline.eigenvalue.modes or 1

    def with_constant(points: Floats) -> tuple[Floats, Floats]:
        values, gradients = surface(points)
        return np.insert(values, 0, 1, axis=1)[:, :count], np.insert(gradients, 0, 0, axis=1)[:, :count]

    return with_constant


def _diffusion_map_warnings(settings: Settings, cloud: Cloud, arrays: Mapping[str, Floats]) -> list[str]:
    warnings = []
    if len(arrays["nodes"]) < len(cloud.points):
        warnings.append(
            f"the dense graph took only {len(arrays['nodes']):,} of the samples; the method graph takes all"
        )
    if (power := diffusion_map.normalization_power(settings.options)) != 0.5:
        warnings.append(f"this normalization solves the equation of the density to the power {2 - 2 * power:g}")
    return warnings
