"""The one training loop: train, check the answer on fresh paths, and then stop, train on, or grow the network."""

import time
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np

from martdsl.estimate import OUT_OF_TIME, Limit
from martdsl.methods.martingale.samplers.sampler import Sampler
from martdsl.methods.martingale.training.optimiser import weighted_rows
from martdsl.methods.martingale.training.sharing import Jobs
from martdsl.methods.martingale.training.sizing import FEWEST_ROWS, SIZES, Size, larger_size, resized, row_count
from martdsl.methods.martingale.training.standing import Standing, standings, stopped, unchecked
from martdsl.results import DEFAULT_TOLERANCE, Listener, Outcome, Progress, Settings
from martdsl.symbolic.outline import Floats

STALLED = Limit("the largest network has stopped improving", "loosen --tol, or smooth any kinks and corners")
RAN_AWAY = Limit("training ran away", "try another --seed, or --method elements in up to three dimensions")

CHECKPOINT_SECONDS = 10.0
GRACE_SECONDS = 15.0  # past the deadline, for a first check to end
LATER_GRACE_SECONDS = 2.0
FIRST_DAMPING = 1e-3

# Progress.
PATIENCE = 5  # rounds in which the loss must halve
LAST_ROUNDS = 60  # of the largest network, after which it must still gain so much over half of its rounds
LAST_GAIN = 0.8
MOST_OBSTRUCTED = 3
ROUNDS_TO_PAY = 12  # of the present network: the time that a larger one needs to be worth starting

# Costs, in rounds of the smallest network.
SMALLEST_WEIGHTS = 500
ROUND_POWER = 1.5  # of the count of weights
LEAST_BUDGET = 3.0  # for the paths of a check. It grows with what training has cost.
CHECK_OVERHEAD = 0.2
GROWING_COSTS = 30, 200  # in many dimensions a larger network costs more and gains less
MANY_AXES = 30
MOST_REPEATS = 512

# Forecasts of a check's excess.
SAFETY = 0.8
NEEDED_FALL = 0.7  # of the residual since the last check, unless training has since cost half as much again
UNBOUNDED_FALL = 10  # the same after a check that found no bound
HOPELESS = 3  # a forecast from which the network grows without a check
EARLY_REPEATS = 4  # in which the measured bias of the step is itself too noisy to stop for


class OutOfTime(Exception):
    """Paths are abandoned."""


class Check(NamedTuple):
    standing: Standing
    repeats: int
    residual: float
    spent: float


@dataclass
class Training:
    sampler: Sampler
    theta: Floats
    settings: Settings
    listener: Listener
    rng: np.random.Generator
    deadline: float
    damping: float = FIRST_DAMPING
    losses: list[float] = field(default_factory=list)  # since the network last grew, on points not yet trained on
    best: Standing | None = None
    last: Check | None = None
    spent: float = 0.0  # on training
    obstructed: int = 0  # checks in a row that found what no training would mend
    check_seconds: float = 0.0
    round_seconds: list[float] = field(default_factory=list)
    saved_at: float = -np.inf

    def run(self) -> Outcome:
        self.sampler.pulse = self._pulse
        try:
            return self.outcome(self._run())
        except OutOfTime:
            return self.outcome(OUT_OF_TIME)
        except np.linalg.LinAlgError:  # the walkers or the weights are no longer numbers
            return self.outcome(RAN_AWAY)

    def outcome(self, limit: Limit) -> Outcome:
        return self.best.outcome(limit) if self.best else unchecked(self.sampler.answer(self.theta), limit)

    def _run(self) -> Limit:
        """Every choice but the deadline rests on counts, so that a seed fixes the numbers."""
        tol, checked_at = self.settings.tol or DEFAULT_TOLERANCE, 0
        if self._already_solved(tol) and self._check(tol, np.inf, LEAST_BUDGET):
            return OUT_OF_TIME
        self.last = None
        while True:
            residual = self._round()
            if time.monotonic() - self.saved_at > CHECKPOINT_SECONDS:
                self._checkpoint("training")
            since = len(self.losses) - checked_at
            larger = self._next_size()
            patience = self._patience()
            stalled = self._stalled(patience) and since >= (patience if larger else max(patience, checked_at // 2))
            late = self._too_late_for(self.round_seconds[-1] + self.check_seconds)
            budget = LEAST_BUDGET + self.spent / 2
            if stalled and larger:
                budget = max(budget, GROWING_COSTS[self.sampler.model.problem.dimension > MANY_AXES])
            forecast = self._forecast(tol, residual, budget)
            ready = forecast < 1 and (since > 1 or self.last is None)
            if not (ready or stalled or late):
                continue
            if late or ready or not larger or not self.last or forecast < HOPELESS:
                converged = self._check(tol, residual, budget if larger and not late else np.inf)
                if converged or late or self._too_late_for(self.round_seconds[-1]):
                    return OUT_OF_TIME
            checked_at = len(self.losses)
            if stalled and larger and self._next_size() and self.obstructed < MOST_OBSTRUCTED:
                self._grow(larger)
                checked_at = 0
            elif stalled and (self._exhausted() or self.obstructed >= MOST_OBSTRUCTED):
                return STALLED

    def _checkpoint(self, stage: Literal["training", "checking"]) -> None:
        self.listener(Progress(stage, None, self.outcome(stopped(stage))))
        self.saved_at = time.monotonic()

    def _pulse(self) -> None:
        if self._too_late_for(-(LATER_GRACE_SECONDS if self.best else GRACE_SECONDS)):
            raise OutOfTime
        if time.monotonic() - self.saved_at > CHECKPOINT_SECONDS:
            self._checkpoint("checking")

    def _too_late_for(self, seconds: float) -> bool:
        return time.monotonic() + seconds > self.deadline

    def _next_size(self) -> Size | None:
        """A larger network's round takes several times as long, and it is compiled anew."""
        if self._too_late_for(self.round_seconds[0] + ROUNDS_TO_PAY * self.round_seconds[-1] + 2 * self.check_seconds):
            return None
        return larger_size(self.sampler.model)

    def _forecast(self, tol: float, residual: float, budget: float) -> float:
        """Below 1 if a check that may spend the budget on paths is likely to show the tolerance."""
        if self.last is None:
            return residual / self.sampler.first_target(self.theta, tol)
        standing = self.last.standing
        shrunk = residual / (self.last.residual + 1e-300)
        if not np.isfinite(standing.excess):
            return UNBOUNDED_FALL * shrunk
        repeats = max(1, budget / (standing.cost + CHECK_OVERHEAD))
        noise = (standing.excess - standing.floor) * np.sqrt(self.last.repeats / repeats)
        too_soon = shrunk / NEEDED_FALL * (self.spent < 1.5 * self.last.spent)
        return float(max(shrunk * (standing.floor + noise) / SAFETY, too_soon))

    def _already_solved(self, tol: float) -> bool:
        """What is built in, or a resumed run, may need no training, and then nothing is compiled for it."""
        theta, batch = self.sampler.draw(self.theta, FEWEST_ROWS)
        trial = self.sampler.model.trial(theta)
        local = trial.linearise(batch.x, batch.mode)
        residual = np.linalg.norm(weighted_rows(trial.operator, local, batch, local.value)[0])
        return bool(residual < self.sampler.first_target(theta, tol) / 3)

    def _patience(self) -> int:
        """While a policy settles, the loss falls unevenly, and the first network's rounds are cheap."""
        model = self.sampler.model
        return PATIENCE * (2 if model.problem.outline.control and model.ansatz.width <= SIZES[0].width else 1)

    def _stalled(self, rounds: int, factor: float = 0.5) -> bool:
        recent, earlier = self.losses[-rounds:], self.losses[2:-rounds]
        return len(earlier) > 1 and not np.median(recent[-3:]) < factor * np.median(earlier[-3:])

    def _exhausted(self) -> bool:
        rounds = len(self.losses)
        return not larger_size(self.sampler.model) and rounds > LAST_ROUNDS and self._stalled(rounds // 2, LAST_GAIN)

    def _round(self) -> float:
        started = time.monotonic()
        self.theta, batch = self.sampler.draw(self.theta, row_count(self.sampler.model, len(self.theta)))
        jobs = Jobs(self.sampler.model)
        if not self.round_seconds:
            jobs.prepare_training(self.theta, self.damping, batch)
            self.sampler.prepare(self.theta)
        state = jobs.train(self.theta, self.damping, batch)
        self.theta = np.array(state.theta)
        self.damping = float(state.damping)
        self.losses.append(float(np.nan_to_num(state.first_loss, nan=np.inf)))
        residual = float(np.sqrt(np.sqrt(self.losses[-1] * state.loss)))
        self.spent += (len(self.theta) / SMALLEST_WEIGHTS) ** ROUND_POWER
        self.round_seconds.append(time.monotonic() - started)
        self.listener(Progress("training", residual))
        return residual

    def _grow(self, size: Size) -> None:
        old = self.sampler.model
        self.sampler.model = resized(old, size)
        self.theta = self.sampler.model.host.grown(old.host, self.theta, self.rng)
        self.losses = []

    def _check(self, tol: float, residual: float, budget: float) -> bool:
        """Adds paths for as long as they are expected to meet the tolerance within the budget. True if they do."""
        self._checkpoint("checking")
        started, earlier = time.monotonic(), self.best
        for repeats, standing in enumerate(standings(self.sampler, self.theta, tol), 1):
            self.check_seconds = (time.monotonic() - started) / repeats
            self.best = earlier if earlier and earlier.rank < standing.rank else standing
            self._checkpoint("checking")
            if standing.excess <= 1 or not _affordable(standing, repeats, budget):
                break
            if self._too_late_for(self.check_seconds):
                break
        self.obstructed = self.obstructed + 1 if standing.evidence.obstacle else 0
        self.last = Check(standing, repeats, residual, self.spent)
        if standing.excess > 1 and standing.stepping > standing.excess / 2:
            self.sampler.refine()
        return standing.excess <= 1


def _affordable(standing: Standing, repeats: int, budget: float) -> bool:
    """Whether so many more repeats as would meet the tolerance fit the budget."""
    if not np.isfinite(standing.excess):
        return False
    floor = standing.floor - min(standing.stepping, standing.excess - standing.floor) * (repeats < EARLY_REPEATS) / 2
    needed = repeats * ((standing.excess - floor) / max(1 - floor, 1e-9)) ** 2
    return floor < 1 and needed <= min(max(2, budget / (standing.cost + CHECK_OVERHEAD)), MOST_REPEATS) + repeats // 2
