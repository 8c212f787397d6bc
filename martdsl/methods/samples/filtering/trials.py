"""Filters of one size, and the errors of what they find.

The answer pools ten independent filters. Their spread cannot show a bias that they share. That of the time step is
measured on the way. That of smoothing, or of a gain, is bounded by ten more filters, which smooth less.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cached_property, partial
from math import inf
from typing import NamedTuple

import numpy as np

from martdsl.codegen.program import Program
from martdsl.estimate import Zero, from_terms, unseen_chance
from martdsl.methods.samples.filtering.engines.compiled import CompiledFilter
from martdsl.methods.samples.filtering.engines.kalman import KalmanFilter
from martdsl.methods.samples.filtering.engines.legs import Filter
from martdsl.methods.samples.filtering.engines.particles import ParticleFilter
from martdsl.methods.samples.filtering.engines.updates import FLOWS
from martdsl.methods.samples.filtering.model.records import Stop
from martdsl.methods.samples.filtering.passes import BLOCK, Pass, time_of
from martdsl.methods.samples.filtering.reports import values_of
from martdsl.methods.samples.folds import FOLDS, enclosing, jackknife_error
from martdsl.results import Estimate, Settings
from martdsl.symbolic.outline import Floats, Quantity

BIASED = ("ensemble", *FLOWS)  # more particles do not bring these to the posterior
STEP_SHARE = 2.0  # the steps' bias, over the standard error of as many independent draws; a filter's noise is more
CHECK_CAUTION = 4.0  # the check allows itself about this many times less smoothing
FORGOTTEN_SMOOTHING = 1e-3  # less, even if all of it were bias, is far below any filter's noise
SLIGHT_SMOOTHING = 0.5  # without a check, so much is taken to shift the posterior by as many standard deviations
MOST_SHARED = 0.7  # of the answer's smoothing that the check may have too, and still show its bias
MOST_UNEVENNESS = 0.5  # beyond it a filter rests on a particle or two, and its bias is as large as its noise
MOST_LINEAR = 2.0  # standard deviations of bias, from which a linear update cannot measure its own
NUDGE = 1e-3  # standard deviations, for a report's slope by its averages
ROUNDING = 1e-12


class Findings(NamedTuple):
    results: dict[str, Estimate]
    zeros: dict[str, Zero | None]
    means: Floats
    covariances: Floats
    ratio: float  # of the means' errors to the posterior's spread
    noise_ratio: float  # the part of it that more particles lower
    solution_error: float


class Trial:
    def __init__(self, program: Program, settings: Settings, stops: list[Stop], count: int, stream: int = 0) -> None:
        assert program.outline.observation is not None
        self.program, self.settings, self.stops, self.count, self.stream = program, settings, stops, count, stream
        self.observation = program.outline.observation
        self.answer = Pass(program, self._filter(settings.method, count, 0), stops)
        self.checked = settings.method in BIASED or (settings.method == "kalman" and self.observation.continuous)

    def _filter(self, method: str, count: int, role: int) -> Filter:
        """The role is 0 for the answer and 1 for its check."""
        accuracy, shape = STEP_SHARE / (FOLDS * self.count) ** 0.5, (FOLDS, count)
        if method == "kalman":
            exact = KalmanFilter(self.program, shape, accuracy, self.settings.seed)
            exact.splits = 1 if role and self.settings.method == "kalman" else 2
            return exact
        settings = replace(self.settings, method=method)
        choices = shape, accuracy, 2 * (count + self.stream) + role, CHECK_CAUTION**role
        if self.program.module is self.program.host or method in FLOWS:
            return ParticleFilter(self.program, settings, *choices)
        marks = len({time_of(self.program.outline, quantity) for quantity in self.program.outline.reports})
        return CompiledFilter(self.program, settings, *choices, block=min(BLOCK, -(-len(self.stops) // max(marks, 1))))

    @cached_property
    def check(self) -> Pass:
        method = "kalman" if self.observation.linear_gaussian else "hybrid"
        count = max(self.count, 500) if self.settings.method in BIASED else self.count
        return Pass(self.program, self._filter(method, count, 1), self.stops)

    @property
    def work(self) -> int:
        return self.answer.filters.work + (self.check.filters.work if self.checked else 0)

    def run(self, pause: Callable[[], bool], checked: bool = True) -> None:
        """`pause` is asked after each block, and may end the run. The check keeps level, once it is needed."""
        while not self.answer.finished or (self.checked and not self.check.finished):
            if self.checked and self.check.done < self.answer.done:
                self.check.advance()
            else:
                self.answer.advance()
                self.checked |= checked and bool(self.answer.latest.smoothing.max() > FORGOTTEN_SMOOTHING)
            if not self.finished and pause():
                return

    @property
    def finished(self) -> bool:
        return self.answer.finished and (not self.checked or self.check.finished)

    def to_arrays(self) -> dict[str, Floats]:
        begun = self.checked and self.check.done
        return self.answer.to_arrays("answer.") | (self.check.to_arrays("check.") if begun else {})

    def restore(self, arrays: Mapping[str, Floats]) -> None:
        self.answer.restore(arrays, "answer.")
        self.checked |= bool(self.answer.history.smoothing.max() > FORGOTTEN_SMOOTHING)
        if "check.means" in arrays:
            self.check.restore(arrays, "check.")

    def findings(self) -> Findings:
        """So far."""
        history = self.answer.history
        means, spreads = history.means[:, 0], np.sqrt(np.abs(np.diagonal(history.covariances, axis1=1, axis2=2)))
        units = np.where(spreads > 1e-10 * np.abs(means), spreads, np.inf)
        noise = jackknife_error(history.means[:, 1:].swapaxes(0, 1))
        errors = noise
        if self.checked and (done := self.check.done):
            checks = means[:done, None] + self._apart(self.check.history.means[:, 1:] - means[:done, None])
            bounds = np.maximum(enclosing(means[:done], checks.swapaxes(0, 1)), noise[:done])
            counts = (history.smoothing[:done, None] > FORGOTTEN_SMOOTHING) | (self.settings.method == "kalman")
            errors = np.concatenate([np.where(counts, bounds, noise[:done]), noise[done:]])
        errors = errors + (history.step_bias + self._linear_bias())[:, None] * spreads
        marks = [stop for stop in (*self.answer.reported.values(), len(means) - 1) if stop < len(means)]

        def ratio(errors: Floats) -> float:
            """The worst coordinate along the track, or all the coordinates where it reports."""
            squares = (errors / units) ** 2
            return float(np.sqrt(max(squares.mean(axis=0).max(), squares[marks].mean())))

        reports = [q for q in self.program.outline.reports if self.answer.reported[q.name] in self.answer.averages]
        results = {quantity.name: self._estimate(quantity) for quantity in reports}
        size = np.sqrt(np.sum(means**2 + spreads**2)) + 1e-300
        bounded = results or np.isfinite(self._bias_factor(slice(None), typical=True))
        solution_error = float(np.linalg.norm(errors) / size) if bounded else np.inf
        zeros = {quantity.name: self._zero(quantity) for quantity in reports}
        return Findings(results, zeros, means, history.covariances, ratio(errors), ratio(noise), solution_error)

    def _linear_bias(self) -> Floats:
        """Of the answer, or of the check that vouches for it."""
        bias = self.answer.history.linear_bias
        if self.checked and (done := self.check.done):
            bias[:done] = np.maximum(bias[:done], self.check.history.linear_bias)
        return bias

    def _apart(self, gaps: Floats) -> Floats:
        """The shortest way round periodic sides."""
        rows = gaps.reshape(-1, gaps.shape[-1])
        return np.reshape(self.answer.filters.dynamics.domain.displacement(0 * rows, rows), gaps.shape)

    def _collapsed(self, stops: slice, typical: bool = False) -> bool:
        worst = partial(_worst, typical=typical)
        uneven = worst(self.answer.history.unevenness[stops]) > MOST_UNEVENNESS
        return bool(uneven or worst(self._linear_bias()[stops]) > MOST_LINEAR)

    def _bias_factor(self, stops: slice, typical: bool = False) -> float:
        """What the distance from the check is multiplied by: 0 if there is no bias, infinite if it has no bound.

        The bias is taken to be in proportion to the smoothing, so the check keeps a known share of it.
        """
        history, worst = self.answer.history, partial(_worst, typical=typical)
        if self._collapsed(stops, typical):
            return inf
        smoothing = history.smoothing[stops]
        if not self.checked or (self.settings.method != "kalman" and smoothing.max() <= FORGOTTEN_SMOOTHING):
            return 0.0
        if self.check.done < len(history.means[: stops.stop]):
            return inf
        shared = self.check.history.smoothing[stops].sum() / (smoothing.sum() + 1e-300)
        if shared > MOST_SHARED or worst(self.check.history.unevenness[stops]) > MOST_UNEVENNESS:
            return inf
        return float(1 / (1 - shared))

    def _estimate(self, quantity: Quantity) -> Estimate:
        stop, measures = self.answer.reported[quantity.name], self.program.outline.integrals.measures
        used, averages = {measures[column] for column in quantity.columns}, self.answer.averages[stop]
        stops = slice(0 if "loglikelihood" in used else stop, stop + (BLOCK if "smooth" in used else 1))

        def values(integrals: Floats) -> Floats:
            return values_of(self.program, quantity, self.stops[stop].time, integrals)

        found = values(averages.integrals)
        value, noise = found[0], jackknife_error(found[1:])
        # A bias of one standard deviation in the state is taken to shift each average by one of its integrand's.
        shifts = averages.deviations * np.isin(np.arange(len(measures)), quantity.columns)
        shifts[np.array(measures, str) == "loglikelihood"] = 2 * (stop + 1) ** 0.5  # by about 1 at each reading
        spread = (
            np.linalg.norm(values(averages.integrals[0] + NUDGE * np.diag(shifts)[shifts > 0]) - value, axis=0) / NUDGE
            if shifts.any()
            else 0 * value
        )
        terms = {
            "quadrature" if self.settings.method == "kalman" else "sampling": noise,
            "time step": spread * self.answer.history.step_bias[stops].mean(),
            "linear update": spread * self._linear_bias()[stops].mean(),
            "rounding": ROUNDING * (np.abs(value) + spread),
        }
        factor = self._bias_factor(stops)
        if factor == np.inf or (factor and stop not in self.check.averages):
            smoothing = self.answer.history.smoothing[stops]
            if self.settings.method == "hybrid" and smoothing.max() < SLIGHT_SMOOTHING and not self._collapsed(stops):
                terms["smoothing"] = spread * smoothing.mean()
            else:
                terms["collapse"] = np.full_like(noise, np.inf)
        elif factor:
            checks = values(self.check.averages[stop].integrals)
            bound = factor * (np.abs(value - checks[0]) + jackknife_error(checks[1:]))
            name = {"kalman": "time step", "hybrid": "smoothing"}.get(self.settings.method, "gain")
            terms[name] = terms.get(name, 0 * noise) + np.maximum(bound - noise, 0)
        if averages.unseen.any():
            chance = unseen_chance(FOLDS / (1 / self.count + self.answer.history.unevenness[stop]))
            moved = values(averages.integrals[0] + chance * np.diag(averages.unseen)[averages.unseen > 0])
            terms["unexplored"] = np.abs(moved - value).sum(axis=0)
        return from_terms(value, terms)

    def _zero(self, quantity: Quantity) -> Zero | None:
        scale = self.answer.averages[self.answer.reported[quantity.name]].cancelling[list(quantity.columns)]
        return Zero("sign change", float(scale.max())) if scale.any() else None


def _worst(values: Floats, typical: bool) -> float:
    """A whole track is judged by its typical stop, and a report by its worst."""
    return float(np.median(values)) if typical else float(values.max())
