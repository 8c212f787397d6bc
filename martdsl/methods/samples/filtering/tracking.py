"""Filters a whole track, and bounds each report's distance from the exact posterior.

The answer pools ten independent feedback filters. Their spread cannot show a bias that they share, so ten more run with
steps half as long: bootstrap filters, or for a linear Gaussian problem constant-gain ones with half the particles.
"""

import time as clock
from dataclasses import replace

import numpy as np
from threadpoolctl import threadpool_limits

from martdsl.codegen.program import Program
from martdsl.errors import UnsupportedError
from martdsl.methods.samples.deadline import Deadline
from martdsl.methods.samples.filtering.particles import (
    BootstrapFilters,
    Filters,
    Steps,
    compile_steps,
    most_particles,
    particle_count,
    prior_needs,
)
from martdsl.methods.samples.filtering.passes import Pass, Readings, between
from martdsl.methods.samples.filtering.state_model import structure_of
from martdsl.methods.samples.gain.reports import as_estimate, shortfall
from martdsl.methods.samples.gain.weak_form import FOLDS, enclosing, jackknife_error
from martdsl.problem.domain import Domain
from martdsl.problem.place import on_host
from martdsl.results import Listener, Outcome, Progress, Settings, Status
from martdsl.symbolic.outline import Floats

SIMULATED_ROWS = {True: 200, False: 50}  # by whether the observation is continuous
BOOTSTRAP_FACTOR = 4
FEWEST_EFFECTIVE = 20
THREADED_ENTRIES = 200_000
CHECKPOINT_SECONDS = 10.0
COLLAPSED = (
    "the readings are too sharp, too many or too surprising for the weighted filter that checks this one, "
    "so no error can be given; more `particles` may help"
)


def solve_filter(program: Program, settings: Settings, listener: Listener, resume: Outcome | None) -> Outcome:
    """A resumed solve goes on from the reading that it had reached, or else with as many particles."""
    outline, deadline = program.outline, Deadline(settings.max_time)
    assert outline.time is not None and outline.observation is not None
    if not all(outline.integrals.under_density):
        span = next(quantity.span for quantity in outline.reports if quantity.uses_integrals)
        raise UnsupportedError("a filter's reports cannot hold an `integral`", span, "use `expect`")
    rng, steps = np.random.default_rng(settings.seed), compile_steps(program, settings.method, settings)
    times, values = outline.observation.times, outline.observation.values
    readings = _simulate(program, steps, rng) if times is None or values is None else Readings(times, values)
    count, may_grow = particle_count(program, settings), "particles" not in settings.options
    if resume and may_grow:
        count = resume.notes.get("paused", resume.notes)["particles"]
    # A whole track from fewer particles is a better answer than a part of one from more.
    whole = resume if resume and resume.arrays["track_t"][-1] == outline.time.end else None
    while True:
        started, trial = clock.monotonic(), _Trial(program, settings, steps, readings, count, rng)
        trial.go_on_from(resume)
        share_left = 1 - len(trial.answer.means) / len(trial.answer.stops)
        # Threads gain nothing on small arrays, and on a busy machine they wait for each other at every operation.
        with threadpool_limits(1, None if FOLDS * count * outline.dimension < THREADED_ENTRIES else "blas"):
            trial.run(deadline, listener, whole)
        if not trial.answer.finished:
            return trial.paused(whole, f"time ran out at t = {trial.answer.filters.time:g}, before the track's end")
        (whole, worst), resume = trial.outcome(), None
        if whole.status == "converged" or not may_grow or not np.isfinite(worst):
            return whole
        affordable = max(0.5 * deadline.seconds_left * share_left / (clock.monotonic() - started), 0)
        affordable **= 1 / 3 if settings.method == "diffusion-map" else 1
        needed = max(2.0, 1.5 * (worst / (settings.tol or worst)) ** 2)
        growth = min(needed, 8.0, affordable, most_particles(program, settings) / count)
        if growth < 1.5:
            return whole
        listener(Progress("adding particles", worst, whole))
        count = int(count * growth)


class _Trial:
    """The filters of one size beside those that check them, so that a part of the track has errors too."""

    def __init__(
        self,
        program: Program,
        settings: Settings,
        steps: Steps,
        readings: Readings,
        count: int,
        rng: np.random.Generator,
    ) -> None:
        self.settings, self.readings, self.count, self.rng = settings, readings, count, rng
        self.answer = Pass(program, Filters(program, steps, (FOLDS, count), rng), readings)
        if structure_of(program).linear_gaussian:
            exact = steps if settings.method in ("graph", "constant") else compile_steps(program, "constant", settings)
            checker = Filters(program, exact, (FOLDS, max(count // 2, 4 * program.outline.dimension, 50)), rng, 0.5)
        else:
            checker = BootstrapFilters(program, steps, (FOLDS, max(BOOTSTRAP_FACTOR * count, 2000)), rng, 0.5)
        self.check = Pass(program, checker, readings)

    def run(self, deadline: Deadline, listener: Listener, whole: Outcome | None) -> None:
        stage, saved_at = f"filtering with {FOLDS} × {self.count:,} particles", clock.monotonic()
        listener(Progress(stage))
        while True:
            self.answer.step()
            self.check.step()
            if self.answer.finished or deadline.passed():
                return
            if clock.monotonic() - saved_at > CHECKPOINT_SECONDS:
                reached = f"the filter has reached t = {self.answer.filters.time:g}"
                listener(Progress(stage, outcome=self.paused(whole, reached)))
                saved_at = clock.monotonic()

    def outcome(self) -> tuple[Outcome, float]:
        """So far, and its largest relative error."""
        answer, check, tol = self.answer, self.check, self.settings.tol
        collapsed = isinstance(check.filters, BootstrapFilters) and check.filters.fewest_effective < FEWEST_EFFECTIVE
        results, sizes, solution_error, warnings = {}, {}, None, [COLLAPSED] * collapsed
        if (needed := prior_needs(answer.program.outline)) > self.count:
            warnings.append(f"a part of the prior is too light to give an error with under {needed:,} `particles`")
            collapsed = True
        for name in (quantity.name for quantity in answer.program.outline.reports if quantity.name in answer.reports):
            value, noise = answer.reports[name][0], jackknife_error(answer.reports[name][1:])
            if unseen := np.isnan(noise).any():
                warnings.append(f"`{name}` turns on states that no particle reaches, so it has no error bar")
            error = None if collapsed or unseen else np.maximum(enclosing(value, check.reports[name][1:]), noise)
            results[name], sizes[name] = (
                as_estimate(value, error),
                float(np.nan_to_num(noise).max()) * np.sqrt(FOLDS * self.count) / 2,
            )
        times, means, covariances = (
            answer.stops[: len(answer.means)],
            np.array(answer.means),
            np.array(answer.covariances),
        )
        if not collapsed:
            size = np.sum(means**2) + np.trace(covariances, axis1=1, axis2=2).sum()
            solution_error = float(np.linalg.norm(means - np.array(check.means)) / np.sqrt(size + 1e-300))
        worst = np.inf if collapsed else shortfall(results, sizes, solution_error)
        if tol and tol < worst < np.inf:
            warnings.append(
                f"{FOLDS} × {self.count:,} particles give a relative error of {worst:.2g}; the tolerance needs more"
            )
        arrays: dict[str, Floats] = {"track_t": times, "track_mean": means, "track_covariance": covariances}
        if self.readings.truth is not None:
            arrays["track_truth"] = between(times, np.union1d(times[0], self.readings.times), self.readings.truth)
        status: Status = "unconverged" if warnings else "converged"
        return Outcome(status, results, solution_error, arrays, {"particles": self.count}, tuple(warnings)), worst

    def paused(self, whole: Outcome | None, why: str) -> Outcome:
        """The best answer so far, with what `go_on_from` needs."""
        best = whole or self.outcome()[0]
        arrays = {name: array for name, array in best.arrays.items() if name.startswith("track_")}
        arrays |= self.answer.to_arrays("answer.") | self.check.to_arrays("check.")
        paused = {"particles": self.count, "seed": self.settings.seed, "generator": self.rng.bit_generator.state}
        warnings = [f"with {FOLDS} × {self.count:,} particles, {why}", *{COLLAPSED}.intersection(best.warnings)]
        notes = {**best.notes, "paused": paused}
        return replace(best, status="unconverged", arrays=arrays, notes=notes, warnings=tuple(warnings))

    def go_on_from(self, outcome: Outcome | None) -> None:
        """Another seed simulates another track, so it starts afresh, as another count does."""
        paused = outcome.notes.get("paused") if outcome else None
        if outcome and paused and (paused["particles"], paused["seed"]) == (self.count, self.settings.seed):
            self.answer.restore(outcome.arrays, "answer.")
            self.check.restore(outcome.arrays, "check.")
            self.rng.bit_generator.state = paused["generator"]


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
