"""Follows a solve: keeps its history and its last outcome, and saves checkpoints."""

import time
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from types import ModuleType

from martdsl.backend import Backend
from martdsl.codegen.driver import build_host
from martdsl.gathering import gather
from martdsl.results import Listener, Outcome, Progress, Settings
from martdsl.solution.record import Moment, Record, relative_error, tolerance
from martdsl.solution.source import Source
from martdsl.solution.storage import write_run

CHECKPOINT_GAP = 2.0  # seconds; an outcome that follows a checkpoint more closely is not written
LONGEST_HISTORY = 2000


class Monitor:
    """The listener that a solver is given."""

    def __init__(
        self,
        source: Source,
        settings: Settings,
        backend: Backend,
        out: Path | None,
        earlier: Record | None,
        listener: Listener | None,
    ) -> None:
        self.source, self.settings, self.backend, self.out, self.listener = source, settings, backend, out, listener
        self.latest = earlier.as_solved if earlier else None
        self._history = list(earlier.history) if earlier else []
        self._time_before = self._history[-1].seconds if self._history else 0.0
        self._started = time.perf_counter()
        self._next_checkpoint = 0.0
        self._has_saved = False

    @property
    def seconds(self) -> float:
        return time.perf_counter() - self._started

    def __call__(self, progress: Progress) -> None:
        self.note(progress)
        if progress.outcome and self.seconds >= self._next_checkpoint:
            self.save(self.record(unfinished(progress.outcome, "this is a checkpoint of an unfinished solve")))
            self._next_checkpoint = self.seconds + CHECKPOINT_GAP
        if self.listener:
            self.listener(replace(progress, outcome=progress.outcome and self._gathered(progress.outcome)))

    def note(self, progress: Progress) -> None:
        self.latest = progress.outcome or self.latest
        error = relative_error(progress.outcome) if progress.outcome else None
        if progress.residual is not None or error is not None:
            self._history.append(Moment(self._time_before + self.seconds, progress.stage, progress.residual, error))
        if len(self._history) > LONGEST_HISTORY:
            self._history = self._history[::2]

    def record(self, outcome: Outcome) -> Record:
        kind, backend = self.source.model.outline.kind, self.backend
        shown = self._gathered(outcome)
        parts = {name: result for name, result in outcome.results.items() if name not in shown.results}
        history = tuple(self._history)
        return Record(kind, self.settings, backend.name, backend.device, shown, self.seconds, history, parts=parts)

    def _gathered(self, outcome: Outcome) -> Outcome:
        outline = self.source.model.outline
        if not outline.combinations:
            return outcome
        return gather(outline, self._host, outcome, tolerance(self.settings))

    @cached_property
    def _host(self) -> ModuleType:
        return build_host(self.source.model)

    def save(self, record: Record) -> str | None:
        """Returns what went wrong, if anything did: a full disk must not cost the solve."""
        try:
            if self.out:
                write_run(self.out, self.source, record, with_problem=not self._has_saved)
                self._has_saved = True
        except OSError as failure:
            return f"the run could not be saved in {self.out}: {failure.strerror}"
        return None


def unfinished(outcome: Outcome, why: str) -> Outcome:
    return replace(with_warning(outcome, why), status="unconverged")


def with_warning(outcome: Outcome, warning: str) -> Outcome:
    return replace(outcome, warnings=(*outcome.warnings, warning))
