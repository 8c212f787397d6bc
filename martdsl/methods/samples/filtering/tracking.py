"""Filters a whole track, and adds particles while the answer needs them."""

__lazy_modules__ = ["threadpoolctl"]

import time as clock
from dataclasses import replace

import numpy as np
from threadpoolctl import threadpool_limits

from martdsl.codegen.program import Program
from martdsl.errors import MartError, UnsupportedError
from martdsl.estimate import OUT_OF_TIME, Limit
from martdsl.methods.samples.deadline import Deadline
from martdsl.methods.samples.filtering.engines.updates import FLOWS
from martdsl.methods.samples.filtering.model.records import Record, Stop, stops_of
from martdsl.methods.samples.filtering.passes import time_of
from martdsl.methods.samples.filtering.simulation import simulate
from martdsl.methods.samples.filtering.trials import BIASED, Trial
from martdsl.methods.samples.folds import FOLDS, verdict_on
from martdsl.problem.domain import Domain
from martdsl.problem.place import on_host
from martdsl.results import Estimate, Listener, Outcome, Progress, Settings
from martdsl.symbolic.outline import Floats, Outline

WANTED_RATIO = 1 / 20  # of the means' error to the posterior's spread, when no tolerance is given
SECONDS_OF_WORK = 5e8  # numbers of the state: about 5 s on one core. A count, so that a seed fixes the answer
MOST_SECONDS = 15.0  # unless the model is so dear that the clock must decide
FRAMEWORK_WORK = 2e9  # from which a compiled loop repays the framework's import and its own compilation
MOST_ENTRIES = 4_000_000  # of one filter's particles, or of its dense kernel
FIRST_ENTRIES = 1400  # of one filter; a smaller one is no quicker, as Python's own time then dominates
MOST_GROWTH = 30.0  # in one round; a small trial's errors are too rough to say more
THREADED_ENTRIES = 200_000
CHECKPOINT_SECONDS = 10.0
COLLAPSED = Limit(
    "the readings are too sharp, too many or too surprising for a weighted filter of this size, so the bias of taking "
    "the forecast for Gaussian, or of resting on a few particles, cannot be ruled out",
    "raise `particles`, or check the model against the readings",
)
TOO_FEW = Limit("the particles are too few", "raise `particles`, or loosen --tol")


def assess_filter(outline: Outline, settings: Settings | None = None) -> None:
    assert outline.observation is not None
    if outline.fit and outline.observation.times is None:
        raise MartError("`fit` needs readings", outline.fit.span, 'name them: observations "FILE"')
    if settings and settings.method in FLOWS and outline.has("smooth"):
        span = next(use.span for use in outline.uses if use.name == "smooth")
        raise UnsupportedError(f"the method {settings.method} does not smooth", span, "use the default method")


def worth_compiling(outline: Outline, settings: Settings, device: str | None) -> bool:
    assert outline.observation is not None
    if settings.method not in ("hybrid", "bootstrap", "ensemble") or outline.fit:
        return False
    rows = 50 if outline.observation.times is None else len(outline.observation.times)
    particles = FOLDS * particle_count(outline, settings)
    if settings.tol and "particles" not in settings.options:
        particles = min(int(4 / settings.tol**2), FOLDS * most_particles(outline, settings))
    each = 8 if outline.observation.linear_dynamics else 24  # computed for a reading, for each number of the state
    return device not in (None, "cpu") or rows * particles * outline.dimension * each > FRAMEWORK_WORK


def particle_count(outline: Outline, settings: Settings) -> int:
    """Of each filter, to begin with."""
    usual = {"diffusion-map": 200, "kalman": 1000}.get(settings.method, 500 if settings.method in FLOWS else 200)
    if settings.method in ("hybrid", "bootstrap", "ensemble"):
        usual = int(np.clip(FIRST_ENTRIES // outline.dimension, usual, 1000))
    usual = min(max(usual, 5 * outline.dimension, prior_needs(outline)), 2000)
    count = int(settings.options.get("particles", usual))
    if count > most_particles(outline, settings):
        message = f"{count:,} particles are too many: the limit here is {most_particles(outline, settings):,}"
        raise MartError(message, remedy="lower `particles`")
    return count


def prior_needs(outline: Outline) -> int:
    """The particles that put two in the lightest part of the prior, which the readings may come to favour."""
    assert outline.start is not None
    weights = outline.start.weights
    return round(float(2 * weights.sum() / weights[weights > 0].min()))


def most_particles(outline: Outline, settings: Settings) -> int:
    if settings.method == "diffusion-map":
        return int(MOST_ENTRIES**0.5)
    width = 40 + 8 * outline.dimension if settings.method in FLOWS else 2 + outline.dimension
    return max(2000, MOST_ENTRIES // width)


def route(program: Program, settings: Settings) -> tuple[Record, list[Stop]]:
    outline, observation = program.outline, program.outline.observation
    assert outline.time is not None and observation is not None
    if observation.times is None or observation.values is None or observation.inputs is None:
        record = simulate(program, settings.seed)
    else:
        record = Record(observation.times, observation.values, observation.inputs)
    marks = outline.time.start, outline.time.end, *(time_of(outline, quantity) for quantity in outline.reports)
    return record, stops_of(observation, record, marks)


def solve_filter(program: Program, settings: Settings, listener: Listener, resume: Outcome | None) -> Outcome:
    """A resumed solve goes on from the reading that it had reached, or else with as many particles."""
    outline, deadline = program.outline, Deadline(settings.max_time)
    assert outline.time is not None
    assess_filter(outline, settings)
    count, may_grow = particle_count(outline, settings), "particles" not in settings.options
    if resume and may_grow:
        count = min(int(resume.notes.get("paused", resume.notes)["particles"]), most_particles(outline, settings))
    # A whole track from fewer particles is a better answer than a part of one from more.
    whole = resume if resume and resume.arrays["track_t"][-1] == outline.time.end else None
    with np.errstate(all="ignore"):
        record, stops = route(program, settings)
        while True:
            started, solving = clock.monotonic(), _Round(Trial(program, settings, stops, count), record, whole)
            solving.go_on_from(resume)
            share_left = 1 - solving.trial.answer.done / len(stops)
            solving.run(deadline, listener)
            if not solving.trial.finished:
                return solving.paused("time ran out at")
            affordable = 0.6 * deadline.seconds_left * share_left / (clock.monotonic() - started)
            unasked = MOST_SECONDS * share_left / (clock.monotonic() - started)
            whole, growth = solving.outcome(max(affordable, 0.0) if may_grow else 0.0, unasked)
            if growth == 1:
                return whole
            listener(Progress("adding particles", None, whole))
            count, resume = int(count * growth), None


class _Round:
    """One trial, as outcomes."""

    def __init__(self, trial: Trial, record: Record, whole: Outcome | None) -> None:
        self.trial, self.record, self.whole = trial, record, whole
        self.outline, self.settings = trial.program.outline, trial.settings
        self.size = "" if self.settings.method == "kalman" else f" with {FOLDS} × {trial.count:,} particles"

    def run(self, deadline: Deadline, listener: Listener) -> None:
        saved_at = clock.monotonic()

        def pause() -> bool:
            nonlocal saved_at
            if clock.monotonic() - saved_at > CHECKPOINT_SECONDS and not deadline.passed():
                listener(Progress(f"filtering{self.size}", outcome=self.paused("the filter has reached")))
                saved_at = clock.monotonic()
            return deadline.passed()

        listener(Progress(f"filtering{self.size}"))
        # Threads gain nothing on small arrays, and on a busy machine they wait for each other at every operation.
        with threadpool_limits(1 if FOLDS * self.trial.count * self.outline.dimension < THREADED_ENTRIES else None):
            self.trial.run(pause)

    def outcome(self, affordable: float = 0.0, unasked: float = 0.0) -> tuple[Outcome, float]:
        """So far, and by how much the particles should grow, if they may: `unasked` holds without a tolerance."""
        trial, outline, settings, found = self.trial, self.outline, self.settings, self.trial.findings()
        results, solution_error, warnings = found.results, found.solution_error, []
        if (needed := prior_needs(outline)) > trial.count and settings.method != "kalman":
            warnings.append(f"a part of the prior is too light to give an error with under {needed:,} `particles`")
            results, solution_error = {name: Estimate(r.value, None) for name, r in results.items()}, np.inf
        verdict = verdict_on(outline, settings.tol, results, found.zeros, None if results else solution_error)
        excess, most = verdict.excess, most_particles(outline, settings) / trial.count
        if not settings.tol and settings.method != "kalman":
            excess = max(excess, (found.noise_ratio if settings.method in BIASED else found.ratio) / WANTED_RATIO)
        if not 1 < verdict.excess < np.inf:  # no tolerance is at stake
            affordable = min(affordable, unasked, SECONDS_OF_WORK / max(trial.work, FOLDS * trial.count * 1000))
        affordable **= 1 / 3 if settings.method == "diffusion-map" else 1
        growth = min(max(1.5 * excess**2, 2) if np.isfinite(excess) else 8, MOST_GROWTH, affordable, most)
        growth = growth if excess > 1 and growth >= 1.5 and not (warnings and growth * trial.count < needed) else 1
        if not settings.tol and settings.method != "kalman" and found.ratio > WANTED_RATIO and verdict.converged:
            remedy = (
                "use the default method"
                if found.ratio > 2 * found.noise_ratio and settings.method in BIASED
                else "raise `particles`, or give --tol"
            )
            warnings.append(f"the means' error is {found.ratio:.2g} of the posterior's spread{self.size}: {remedy}")
        limit = COLLAPSED if verdict.excess == np.inf else OUT_OF_TIME if 0 < affordable < most else TOO_FEW
        warnings = [*warnings, *(verdict.warnings(limit) if needed <= trial.count or not warnings else ())]
        shown_error = solution_error if np.isfinite(solution_error) else None
        notes = {"particles": trial.count, "error_over_spread": found.ratio}
        arrays = self._track(found.means, found.covariances)
        return Outcome(verdict.status, verdict.results, shown_error, arrays, notes, tuple(warnings)), growth

    def _track(self, means: Floats, covariances: Floats) -> dict[str, Floats]:
        times, record = np.array([stop.time for stop in self.trial.stops[: len(means)]]), self.record
        wrapped = Domain(on_host(self.trial.program)).moved
        arrays = {"track_t": times, "track_mean": wrapped(means, 0.0), "track_covariance": covariances}
        if record.truth is not None:
            truth = np.column_stack([np.interp(times, record.times, column) for column in record.truth.T])
            arrays["track_truth"] = wrapped(truth, 0.0)
        return arrays

    def paused(self, why: str) -> Outcome:
        """The best answer so far, with what `go_on_from` needs."""
        best, trial = self.whole or self.outcome()[0], self.trial
        arrays = {name: array for name, array in best.arrays.items() if name.startswith("track_")} | trial.to_arrays()
        reached = trial.stops[max(trial.check.done if trial.answer.finished else trial.answer.done, 1) - 1].time
        warning = f"{why} t = {reached:g}{self.size}, before the track's end"
        return replace(
            best, status="unconverged", arrays=arrays, notes={**best.notes, "paused": self._mark()}, warnings=(warning,)
        )

    def go_on_from(self, outcome: Outcome | None) -> None:
        """Another seed simulates another track, so it starts afresh, as another count or another engine does."""
        if outcome and outcome.notes.get("paused") == self._mark():
            self.trial.restore(outcome.arrays)

    def _mark(self) -> dict[str, int | str]:
        engine = type(self.trial.answer.filters).__name__
        return {"particles": self.trial.count, "seed": self.settings.seed, "engine": engine}
