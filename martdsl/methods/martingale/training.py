"""The one training loop: train, check the answer on fresh paths, and then stop, train on, or grow the network."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, Protocol

import numpy as np

from martdsl.methods.martingale.field import Solved
from martdsl.methods.martingale.model import Model
from martdsl.methods.martingale.network import Size
from martdsl.methods.martingale.optimiser import Batch, weighted_rows
from martdsl.methods.martingale.sharing import Jobs
from martdsl.methods.martingale.sizing import SIZES, larger_size, row_count
from martdsl.methods.martingale.verdict import Verdict
from martdsl.results import DEFAULT_TOLERANCE, Listener, Outcome, Progress, Settings, Status
from martdsl.symbolic.outline import Floats

MOST_REPEATS = 512
PATIENCE = 5  # rounds in which the loss must halve
CHECKPOINT_SECONDS = 10.0
GRACE_SECONDS = 15.0  # past the deadline, for a first check to end
TIME_RAN_OUT = "time ran out", "raise --max-time, or loosen --tol"
RESUME = "resume the run, if it was saved"
LEAST_BUDGET = 3.0  # for the paths of a check, in rounds. It grows with what training has cost.


class OutOfTime(Exception):
    """Paths are abandoned."""


class Task(Protocol):
    """What differs between the kinds of problem."""

    model: Model

    def begin(self) -> Floats: ...

    def adopt(self, model: Model) -> None: ...

    def batch(self, theta: Floats, count: int) -> tuple[Floats, Batch]:
        """The weights, rearranged if need be, and the next round's points."""

    def first_target(self, theta: Floats, tol: float) -> float: ...

    def solved(self, theta: Floats) -> Solved: ...

    def watch(self, pulse: Callable[[], None]) -> None:
        """`pulse` is to be called every few seconds of long work. It may raise."""

    def prepare(self, theta: Floats) -> None:
        """Starts compiling what a check needs."""

    def verdicts(self, theta: Floats, tol: float) -> Iterator[tuple[Solved, Verdict]]: ...

    def refine(self) -> None:
        """Shortens the time step of the paths."""


class Check(NamedTuple):
    verdict: Verdict
    repeats: int
    residual: float
    spent: float


@dataclass
class Training:
    task: Task
    theta: Floats
    settings: Settings
    listener: Listener
    rng: np.random.Generator
    deadline: float
    damping: float = 1e-3
    losses: list[float] = field(default_factory=list)  # since the network last grew, on points not yet trained on
    best: tuple[Solved, Verdict] | None = None
    last: Check | None = None
    spent: float = 0.0  # on training, in rounds of the smallest network
    check_seconds: float = 0.0
    round_seconds: list[float] = field(default_factory=list)
    saved_at: float = -np.inf

    def run(self) -> Outcome:
        self.task.watch(self._pulse)
        try:
            return self._run()
        except OutOfTime:
            return self.outcome(*TIME_RAN_OUT)

    def _run(self) -> Outcome:
        """Every choice but the deadline rests on counts, so that a seed fixes the numbers."""
        tol, checked_at = self.settings.tol or DEFAULT_TOLERANCE, 0
        if self._already_solved(tol) and self._check(tol, np.inf, LEAST_BUDGET).excess <= 1:
            return self.outcome()
        self.last = None
        while True:
            residual = self._round()
            if time.monotonic() - self.saved_at > CHECKPOINT_SECONDS:
                self._checkpoint("training")
            since, budget = len(self.losses) - checked_at, LEAST_BUDGET + self.spent / 2
            larger = self._next_size()
            patience = self._patience()
            stalled = self._stalled(patience) and since >= (patience if larger else max(patience, checked_at // 2))
            late = self._too_late_for(self.round_seconds[-1] + self.check_seconds)
            if stalled and larger:
                budget = max(budget, self._cost_of_growing())
            forecast = self._forecast(tol, residual, budget)
            ready = forecast < 1 and (since > 1 or self.last is None)
            if not (ready or stalled or late):
                continue
            if late or ready or not larger or not self.last or forecast < 3:
                if self._check(tol, residual, budget if larger and not late else np.inf).excess <= 1:
                    return self.outcome()
                if late or self._too_late_for(self.round_seconds[-1]):
                    return self.outcome(*TIME_RAN_OUT)
            checked_at = len(self.losses)
            if stalled and larger and self._next_size():
                self._grow(larger)
                checked_at = 0
            elif (
                stalled and not larger_size(self.task.model) and checked_at > 60 and self._stalled(checked_at // 2, 0.8)
            ):
                return self.outcome(
                    "the largest network has stopped improving", "loosen --tol, or smooth any kinks and corners"
                )

    def _checkpoint(self, stage: Literal["training", "checking"]) -> None:
        self.listener(Progress(stage, None, self.outcome(f"it was stopped while {stage}")))
        self.saved_at = time.monotonic()

    def _pulse(self) -> None:
        if self._too_late_for(-(2.0 if self.best else GRACE_SECONDS)):
            raise OutOfTime
        if time.monotonic() - self.saved_at > CHECKPOINT_SECONDS:
            self._checkpoint("checking")

    def _too_late_for(self, seconds: float) -> bool:
        return time.monotonic() + seconds > self.deadline

    def _next_size(self) -> Size | None:
        """A larger network's round takes several times as long, and it is compiled anew."""
        if self._too_late_for(self.round_seconds[0] + 12 * self.round_seconds[-1] + 2 * self.check_seconds):
            return None
        return larger_size(self.task.model)

    def _forecast(self, tol: float, residual: float, budget: float) -> float:
        """Below 1 if a check that may spend the budget on paths is likely to show the tolerance."""
        if self.last is None:
            return residual / self.task.first_target(self.theta, tol)
        verdict, repeats, shrunk = self.last.verdict, self.last.repeats, residual / (self.last.residual + 1e-300)
        if not np.isfinite(verdict.excess):
            return 10 * shrunk
        noise = (verdict.excess - verdict.floor) * np.sqrt(repeats / max(1, budget / (verdict.cost + 0.2)))
        return float(max(shrunk * (verdict.floor + noise) / 0.8, shrunk / 0.7 * (self.spent < 1.5 * self.last.spent)))

    def _cost_of_growing(self) -> float:
        """In many dimensions a larger network costs more and gains less, so paths are the better buy for longer."""
        return 200 if self.task.model.domain.dimension > 30 else 30

    def _already_solved(self, tol: float) -> bool:
        """What is built in, or a resumed run, may need no training, and then nothing is compiled for it."""
        theta, batch = self.task.batch(self.theta, 1024)
        host = self.task.model.host
        local = host.local(theta, batch.x, mix=batch.mix)
        residual = np.linalg.norm(weighted_rows(host, local, batch, local.value)[0])
        return bool(residual < self.task.first_target(theta, tol) / 3)

    def _patience(self) -> int:
        """While a policy settles, the loss falls unevenly, and the first network's rounds are cheap."""
        model = self.task.model
        return PATIENCE * (2 if model.program.outline.control and model.size.width <= SIZES[0].width else 1)

    def _stalled(self, rounds: int, factor: float = 0.5) -> bool:
        recent, earlier = self.losses[-rounds:], self.losses[2:-rounds]
        return len(earlier) > 1 and not np.median(recent[-3:]) < factor * np.median(earlier[-3:])

    def _round(self) -> float:
        model, started = self.task.model, time.monotonic()
        self.theta, batch = self.task.batch(self.theta, row_count(model, len(self.theta)))
        jobs = Jobs(model)
        if not self.round_seconds:
            jobs.prepare_training(self.theta, self.damping, batch)
            self.task.prepare(self.theta)
        state = jobs.train(self.theta, self.damping, batch)
        self.theta, self.damping = np.array(state.theta), float(state.damping)
        self.losses.append(float(np.nan_to_num(state.first_loss, nan=np.inf)))
        residual = float(np.sqrt(np.sqrt(self.losses[-1] * state.loss)))
        self.spent += (len(self.theta) / 500) ** 1.5
        self.round_seconds.append(time.monotonic() - started)
        self.listener(Progress("training", residual))
        return residual

    def _grow(self, size: Size) -> None:
        old = self.task.model
        model = Model(old.program, old.design, size, old.precision)
        self.theta = model.host.network.inherited(old.host.network, self.theta, self.rng)
        self.task.adopt(model)
        self.losses = []

    def _check(self, tol: float, residual: float, budget: float) -> Verdict:
        """Adds paths for as long as they are expected to meet the tolerance within the budget."""
        self._checkpoint("checking")
        started = time.monotonic()
        for repeats, (solved, verdict) in enumerate(self.task.verdicts(self.theta, tol), 1):
            self.check_seconds = (time.monotonic() - started) / repeats
            if (
                self.best is None
                or not verdict.excess > self.best[1].excess
                or (repeats > 1 and self.best[0].theta is solved.theta)
            ):
                self.best = solved, verdict
            self._checkpoint("checking")
            # The measured bias of the step is itself noisy, so the first few repeats give it the benefit of the doubt.
            floor = verdict.floor - min(verdict.stepping, verdict.excess - verdict.floor) * (repeats < 4) / 2
            needed = repeats * ((verdict.excess - floor) / max(1 - floor, 1e-9)) ** 2
            affordable = floor < 1 and needed <= min(max(2, budget / (verdict.cost + 0.2)), MOST_REPEATS) + repeats // 2
            if verdict.excess <= 1 or not affordable or self._too_late_for(self.check_seconds):
                break
        self.last = Check(verdict, repeats, residual, self.spent)
        if verdict.excess > 1 and verdict.stepping > 0.5 * verdict.excess:
            self.task.refine()
        return verdict

    def outcome(self, reason: str = "", remedy: str = RESUME) -> Outcome:
        solved, verdict = self.best or (self.task.solved(self.theta), None)
        return outcome_of(solved, verdict, reason, remedy)


def outcome_of(solved: Solved, verdict: Verdict | None, reason: str, remedy: str = RESUME) -> Outcome:
    arrays, notes = solved.saved()
    if verdict is None:
        return Outcome("unconverged", {}, None, arrays, notes, (f"No result yet: {reason}. To go on, {remedy}.",))
    error = verdict.solution_error if np.isfinite(verdict.solution_error) else None
    results = {name: measured.estimate() for name, measured in verdict.measured.items()}
    if verdict.excess <= 1:
        return Outcome("converged", results, error, arrays, notes)
    finite = all(np.all(np.isfinite(result.value)) for result in results.values())
    status: Status = "unconverged" if finite else "failed"
    short = (
        f"is {verdict.excess:.2g} times what the tolerance allows" if np.isfinite(verdict.excess) else "has no bound"
    )
    warning = f"The error of {verdict.worst} {short}, and {reason}. To go on, {remedy}."
    return Outcome(status, results, error, arrays, notes, (warning,))
