"""Rounds of training, each twice as long as the last. After each, a check goes on while paths are the better buy."""

import time
from contextlib import suppress
from dataclasses import replace

import numpy as np

from martdsl.codegen.program import Program
from martdsl.estimate import OUT_OF_TIME, Limit, Verdict
from martdsl.methods.martingale.wide.field import WideField
from martdsl.methods.martingale.wide.plan import Declined
from martdsl.methods.martingale.wide.task import Context, PathCheck, WideTask
from martdsl.methods.martingale.wide.training import TURNS, Trainer
from martdsl.results import DEFAULT_TOLERANCE, Listener, Outcome, Progress, Settings

FIRST_ROUND = 400  # turns
WARMING = 30  # turns over which the rate rises at the start of a round
TURN_COST = 5.0  # evaluations of the network that a lane's turn is worth, with the optimiser's share
CHECKPOINT_SECONDS = 10.0
GRACE_SECONDS = 15.0  # past the deadline, for a first check to end
LAST_TRAINING = 0.55  # of the time that is left: the most that a round may take, so that it can still be checked
STEP_SHARE = 0.4  # of the tolerance: a larger bias of the time step is not left in
TIGHT = 1e-5  # a tolerance below this needs the network in float64
STUCK = Limit("training found no step that keeps the residual finite", "rescale the problem, or bound its coefficients")


class Overdue(Exception):
    """Paths are abandoned."""


class Solve:
    """Every choice but the deadline's rests on counts, so that a seed fixes the numbers."""

    def __init__(self, program: Program, settings: Settings, listener: Listener) -> None:
        self.listener, self.deadline = listener, time.monotonic() + settings.max_time
        tol = settings.tol or DEFAULT_TOLERANCE
        precision = str(settings.options.get("precision") or ("float64" if tol < TIGHT else "float32"))
        self.context = Context(
            program, tol, precision, np.random.default_rng(settings.seed), self._pulse, settings.options.get("width")
        )
        self.best: tuple[WideField, Verdict] | None = None
        self._unchecked: WideField | None = None
        self._saved_at, self._turn_seconds = time.monotonic(), 0.0

    def run(self, task: WideTask, earlier: WideField | None) -> Outcome:
        weights, lanes = task.begin(earlier is None)
        if earlier:
            weights = {name: part.astype(self.context.precision) for name, part in earlier.weights.items()}
        trainer = Trainer(self.context.program.backend, task.ansatz.jet, task.lanes, weights, lanes)
        trainer.prepare()
        task.prepare(trainer.state.weights)
        turns, last = FIRST_ROUND, False
        try:
            while True:
                last = self._train(task, trainer, turns)
                if trainer.stuck and self.best is None:
                    raise Declined
                turns *= 2
                last = last or trainer.stuck or self._left() * LAST_TRAINING < turns / 4 * self._turn_seconds
                checks = task.checks(trainer.state.weights, trainer.state.lanes)
                if self._check(checks, np.inf if last else turns * TURN_COST * self.context.training_lanes):
                    break
                if trainer.stuck or self._left() < 0:
                    break
        except Overdue:
            pass
        return self._outcome(STUCK if trainer.stuck else OUT_OF_TIME)

    def check_only(self, task: WideTask, earlier: WideField) -> Outcome:
        put, self._unchecked = self.context.program.backend.asarray, earlier
        weights = {name: put(part.astype(self.context.precision)) for name, part in earlier.weights.items()}
        with suppress(Overdue):
            self._check(task.checks(weights, task.begin(False)[1]._replace(y=put(earlier.typical))), np.inf)
        return self._outcome(OUT_OF_TIME)

    def _left(self) -> float:
        return self.deadline - time.monotonic()

    def _train(self, task: WideTask, trainer: Trainer, turns: int) -> bool:
        """Whether the deadline cut the round short."""
        if not self._turn_seconds:
            trainer.advance(0.0, self.context.rng)  # waits for the compiler, and finds the optimiser's bases
        began, allowed, done, hurried = time.monotonic(), max(LAST_TRAINING * self._left(), 1e-3), 0.0, False
        for taken in range(0, turns, TURNS):
            before = time.monotonic()
            pace = min(1, (taken + TURNS / 2) / WARMING) * (1 - done) ** 1.5 * (FIRST_ROUND / turns) ** 0.5
            trainer.advance(pace, self.context.rng)
            self._turn_seconds, spent = (time.monotonic() - before) / TURNS, (time.monotonic() - began) / allowed
            hurried = hurried or (turns * self._turn_seconds > allowed and taken > 0)
            done = max((taken + TURNS) / turns, spent * hurried)
            self.listener(Progress("training", trainer.loss if np.isfinite(trainer.loss) else None))
            if done >= 1 or trainer.stuck or self._left() < 0:
                break
            if time.monotonic() - self._saved_at > CHECKPOINT_SECONDS:
                self._unchecked = task.field(trainer.state.weights, trainer.state.lanes)
                self._checkpoint("training")
        self._unchecked = task.field(trainer.state.weights, trainer.state.lanes)
        self._checkpoint("checking")
        return hurried and done >= 1

    def _check(self, checks: list[PathCheck], budget: float) -> bool:
        """Whether the tolerance holds. The way that promises to cost least is followed within the budget."""
        forecasts = []
        for check in checks:
            forecasts.append(self._extend(check))
            if forecasts[-1] < budget < np.inf:  # the next way would have to be compiled first
                break
        spent, looks = 0.0, 0
        while not (self.best and self.best[1].converged):
            index = int(np.argmin(forecasts))
            check, before = checks[index], checks[index].cost
            if np.isfinite(budget) and (forecasts[index] > budget or spent > 2 * budget):
                return False
            if np.isinf(forecasts[index]) and looks > 2:
                return False
            forecasts[index] = self._extend(check)
            spent, looks = spent + max(check.cost - before, 0), looks + 1
        return True

    def _extend(self, check: PathCheck) -> float:
        """Adds paths, and returns what the rest are expected to cost."""
        check.extend()
        verdict = check.verdict()
        if self.best is None or verdict.excess <= self.best[1].excess:
            self.best = check.field(), verdict
            self._checkpoint("checking")
        shares = {"sampling": 0.0, "time step": 0.0, "rest": 0.0}
        for name, allowed in verdict.allowed.items():
            budget = {
                term: float(np.max(size)) / (allowed + 1e-300) for term, size in verdict.results[name].budget.items()
            }
            own = {term: budget.pop(term, 0.0) for term in ("sampling", "time step")} | {"rest": sum(budget.values())}
            shares = {term: max(share, own[term]) for term, share in shares.items()}
        if verdict.converged:
            return 0.0
        if verdict.failed and check.refine():  # steps too long for the drift overflow
            return check.cost
        if not verdict.allowed or not np.isfinite(verdict.excess) or shares["rest"] > 0.9:
            return float(np.inf)
        bias, cost = shares["time step"], check.cost
        needed = cost * (shares["sampling"] / (1 - shares["rest"] - min(bias, STEP_SHARE * (1 - shares["rest"])))) ** 2
        if bias > STEP_SHARE * (1 - shares["rest"]) and bias > shares["sampling"] / 4:
            return 2 * max(needed, cost) if check.refine() else np.inf
        return max(needed - cost, cost / 10)

    def _pulse(self) -> None:
        if self._left() < (0.0 if self.best else -GRACE_SECONDS):
            raise Overdue
        if time.monotonic() - self._saved_at > CHECKPOINT_SECONDS:
            self._checkpoint("checking")

    def _checkpoint(self, stage: str) -> None:
        limit = Limit(f"it was stopped while {stage}", "resume the run, if it was saved")
        self.listener(Progress(stage, None, self._outcome(limit)))
        self._saved_at = time.monotonic()

    def _outcome(self, limit: Limit) -> Outcome:
        if self.best:
            outcome = self.best[1].outcome(*self.best[0].saved(), limit)
        else:
            assert self._unchecked is not None
            warning = f"No result yet: {limit.reason}. To go on, {limit.remedy}."
            outcome = Outcome("unconverged", {}, None, *self._unchecked.saved(), (warning,))
        if (processes := self.context.program.processes) > 1:
            unshared = f"the wide network does not share out its work, so {processes} processes are no faster than one"
            outcome = replace(outcome, warnings=(*outcome.warnings, unshared))
        return outcome
