"""Filters a whole track, and bounds each report's distance from the exact posterior.

The answer pools ten independent feedback filters. Their spread cannot show a bias that they share, so ten more run with
steps half as long: bootstrap filters, or for a linear Gaussian problem constant-gain ones with half the particles.
"""

import time as clock
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from martdsl.codegen.program import Program
from martdsl.errors import UnsupportedError
from martdsl.poisson.particles import BootstrapFilters, Filters, Steps, compile_steps, most_particles, particle_count
from martdsl.poisson.reports import as_estimate, shortfall
from martdsl.poisson.state_model import structure_of
from martdsl.poisson.weak_form import FOLDS, enclosing, jackknife_error
from martdsl.process.domain import Domain
from martdsl.process.place import on_host
from martdsl.process.quantities import Nodes, evaluate, integrate
from martdsl.results import Derivatives, Listener, Outcome, Progress, Settings, Status
from martdsl.symbolic.outline import Floats, Outline, Quantity

SIMULATED_ROWS = {True: 200, False: 50}  # by whether the observation is continuous
BOOTSTRAP_FACTOR = 4
FEWEST_EFFECTIVE = 20
THREADED_ENTRIES = 200_000


class Readings(NamedTuple):
    times: Floats
    values: Floats
    truth: Floats | None = None  # of a simulated track, at the same times and at the start


class Pass(NamedTuple):
    """One run of the filters along the track."""

    times: list[float]
    means: list[Floats]  # (filters, D)
    covariances: list[Floats]
    reports: dict[str, Floats]  # pooled, then with each filter left out
    finished: bool


def solve_filter(program: Program, settings: Settings, listener: Listener) -> Outcome:
    outline, deadline = program.outline, clock.monotonic() + settings.max_time
    assert outline.observation is not None
    if not all(outline.integrals.under_density):
        span = next(quantity.span for quantity in outline.reports if quantity.uses_integrals)
        raise UnsupportedError("a filter's reports cannot hold an `integral`", span, "use `expect`")
    rng, steps = np.random.default_rng(settings.seed), compile_steps(program, settings.method, settings)
    times, values = outline.observation.times, outline.observation.values
    readings = _simulate(program, steps, rng) if times is None or values is None else Readings(times, values)
    count = particle_count(program, settings)
    while True:
        started = clock.monotonic()
        # Threads gain nothing on small arrays, and on a busy machine they wait for each other at every operation.
        with threadpool_limits(1, None if FOLDS * count * outline.dimension < THREADED_ENTRIES else "blas"):
            outcome, worst = _filter_with(program, settings, steps, readings, count, rng, deadline, listener)
        if outcome.status == "converged" or "particles" in settings.options or not np.isfinite(worst):
            return outcome
        affordable = max(0.5 * (deadline - clock.monotonic()) / (clock.monotonic() - started), 0)
        affordable **= 1 / 3 if settings.method == "diffusion-map" else 1
        needed = max(2.0, 1.5 * (worst / (settings.tol or worst)) ** 2)
        growth = min(needed, 8.0, affordable, most_particles(program, settings) / count)
        if growth < 1.5:
            return outcome
        listener(Progress("adding particles", worst, outcome))
        count = int(count * growth)


def _filter_with(
    program: Program,
    settings: Settings,
    steps: Steps,
    readings: Readings,
    count: int,
    rng: np.random.Generator,
    deadline: float,
    listener: Listener,
) -> tuple[Outcome, float]:
    """The outcome, and its largest relative error."""
    listener(Progress(f"filtering with {FOLDS} × {count:,} particles"))
    answer = _run(program, Filters(program, steps, (FOLDS, count), rng), readings, deadline)
    listener(Progress("checking the filter"))
    if structure_of(program).linear_gaussian:
        exact = steps if settings.method in ("graph", "constant") else compile_steps(program, "constant", settings)
        checker = Filters(program, exact, (FOLDS, max(count // 2, 4 * program.outline.dimension, 50)), rng, 0.5)
    else:
        checker = BootstrapFilters(program, steps, (FOLDS, max(BOOTSTRAP_FACTOR * count, 2000)), rng, 0.5)
    check = _run(program, checker, readings, deadline)
    warnings = []
    if not check.finished:
        warnings.append(
            f"time ran out {'while checking the filter' if answer.finished else 'before the end of the track'}"
        )
    elif isinstance(checker, BootstrapFilters) and checker.fewest_effective < FEWEST_EFFECTIVE:
        warnings.append(
            "the readings are too sharp, too many or too surprising for the weighted filter that checks this one, "
            "so no error can be given; more `particles` may help"
        )
    results, sizes, solution_error = {}, {}, None
    for name, (value, *replicates) in ((name, list(rows)) for name, rows in answer.reports.items()):
        noise = jackknife_error(np.array(replicates))
        error = None if warnings else np.maximum(enclosing(value, check.reports[name][1:]), noise)
        results[name], sizes[name] = as_estimate(value, error), float(noise.max()) * np.sqrt(FOLDS * count) / 2
    means, covariances = np.mean(answer.means, axis=1), np.array(answer.covariances)
    if not warnings:
        size = np.sum(means**2) + np.trace(covariances, axis1=1, axis2=2).sum()
        solution_error = float(np.linalg.norm(means - np.mean(check.means, axis=1)) / np.sqrt(size + 1e-300))
    worst = np.inf if warnings else shortfall(results, sizes, solution_error)
    if settings.tol and settings.tol < worst < np.inf:
        warnings.append(f"{FOLDS} × {count:,} particles give a relative error of {worst:.2g}; the tolerance needs more")
    arrays = {"track_t": np.array(answer.times), "track_mean": means, "track_covariance": covariances}
    if readings.truth is not None:
        known = np.union1d(answer.times[0], readings.times)
        arrays["track_truth"] = _between(np.array(answer.times), known, readings.truth)
    status: Status = "unconverged" if warnings else "converged"
    return Outcome(status, results, solution_error, arrays, {"particles": count}, tuple(warnings)), worst


def _run(program: Program, filters: Filters, readings: Readings, deadline: float) -> Pass:
    outline, domain, record = program.outline, Domain(on_host(program)), Pass([], [], [], {}, True)
    for now in _stops(outline, filters, readings):
        states, weights = filters.weighted()
        rows = domain.moved(states.reshape(-1, states.shape[-1]), 0.0)
        means = (weights[:, None] @ rows.reshape(states.shape))[:, 0]
        offsets = rows - means.mean(axis=0)
        record.times.append(now)
        record.means.append(means)
        record.covariances.append((offsets.T * weights.ravel()) @ offsets / FOLDS)
        for quantity in outline.reports:
            if _time_of(outline, quantity) == now:
                record.reports[quantity.name] = _report(
                    program, quantity, np.insert(rows, rows.shape[1], now, 1), weights
                )
        if clock.monotonic() > deadline:
            return record._replace(finished=False)
    return record._replace(reports={quantity.name: record.reports[quantity.name] for quantity in outline.reports})


def _stops(outline: Outline, filters: Filters, readings: Readings) -> Iterator[float]:
    """Takes the filters to the start, each reading, each report and the end, and yields the time at each."""
    assert outline.time is not None and outline.observation is not None
    start, end = outline.time.start, outline.time.end
    slack = 1e-9 * (end - start)
    marks = np.unique([start, end, *(_time_of(outline, quantity) for quantity in outline.reports)])
    nearest = marks[np.abs(readings.times[:, None] - marks).argmin(axis=1)]
    times = np.where(np.abs(readings.times - nearest) <= slack, nearest, readings.times)
    stops = np.union1d(marks, times[(times > start) & (times < end)])
    if outline.observation.continuous:
        slopes = np.diff(_between(stops, times, readings.values), axis=0) / np.diff(stops)[:, None]
        yield start
        for stop, slope in zip(stops[1:], slopes, strict=True):
            filters.follow(stop, slope)
            yield float(stop)
        return
    for stop in stops:
        filters.advance(stop)
        for reading in readings.values[np.searchsorted(times, stop) : np.searchsorted(times, stop, "right")]:
            filters.update(reading, 1.0)
        yield float(stop)


def _report(program: Program, quantity: Quantity, rows: Floats, weights: Floats) -> Floats:
    kept = np.vstack([np.ones(FOLDS), 1 - np.eye(FOLDS)])
    masses = [(share[:, None] * weights).ravel() / share.sum() for share in kept]
    integrals = [integrate(program, Nodes(rows, Derivatives(rows[:, 0]), 0 * mass, mass)) for mass in masses]
    timed = replace(quantity, point=np.append(np.zeros(rows.shape[1] - 1), rows[0, -1]))
    return np.array([evaluate(program, timed, None, None, found) for found in integrals])


def _time_of(outline: Outline, quantity: Quantity) -> float:
    assert outline.time is not None
    return outline.time.end if quantity.point is None else float(quantity.point[-1])


def _between(times: Floats, known: Floats, values: Floats) -> Floats:
    return np.column_stack([np.interp(times, known, column) for column in values.T])


def _simulate(program: Program, steps: Steps, rng: np.random.Generator) -> Readings:
    """One path of the state, and what the sensor reads along it at even intervals."""
    outline, host = program.outline, program.host
    assert outline.time is not None and outline.observation is not None
    continuous = outline.observation.continuous
    times, interval = np.linspace(outline.time.start, outline.time.end, SIMULATED_ROWS[continuous] + 1, retstep=True)
    paths, truth = Filters(program, steps, (FOLDS, 8), rng, 0.5), []
    for now in times:
        paths.advance(now)
        truth.append(paths.weighted()[0][0, 0])
    rows = Domain(on_host(program)).moved(np.column_stack([truth, times]), 0.0)
    means = host.observation_mean(rows)
    noise = (np.linalg.cholesky(host.observation_covariance(rows)) @ rng.standard_normal((*means.shape, 1)))[..., 0]
    if not continuous:
        return Readings(times[1:], (means + noise)[1:], rows[:, :-1])
    rises = interval * (means[1:] + means[:-1]) / 2 + np.sqrt(interval) * noise[1:]
    return Readings(times, np.cumsum(np.insert(rises, 0, 0, axis=0), axis=0), rows[:, :-1])
