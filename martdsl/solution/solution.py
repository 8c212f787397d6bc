"""A solved problem: its results, and the function that was found."""

__lazy_modules__ = [
    "martdsl.solution.export",
    "martdsl.solution.plots",
    "martdsl.solution.reporting",
    "martdsl.solution.plots.cuts",
    "matplotlib.figure",
    "pandas",
]

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from numpy.typing import ArrayLike, NDArray

from martdsl.backend import Backend, load_backend
from martdsl.codegen.host import HOST, host_backend
from martdsl.errors import MartError
from martdsl.language.settings import checked_setting
from martdsl.methods import needs_framework
from martdsl.results import Estimate, Status
from martdsl.solution import display
from martdsl.solution.evaluation import Evaluator
from martdsl.solution.export import export
from martdsl.solution.plots import draw
from martdsl.solution.plots.cuts import View
from martdsl.solution.points import arrange, arrange_state, in_space, shaped
from martdsl.solution.record import Record
from martdsl.solution.reporting import further_reports
from martdsl.solution.source import Param, Source
from martdsl.solution.storage import damaged, write_file, write_run
from martdsl.solution.track import mean_at, track_columns
from martdsl.symbolic.outline import Floats, Kind

DEFAULT_BACKEND = "jax"
EQUATIONS: tuple[Kind, ...] = ("eigenvalue", "boundary-value", "parabolic", "control", "poisson")


class Paths(NamedTuple):
    """Paths under the learnt policy."""

    times: Floats  # (steps + 1,)
    states: Floats  # (count, steps + 1, D)
    controls: Floats  # (count, steps, C)
    costs: Floats  # (count,)


class PointErrors(NamedTuple):
    value: Floats
    gradient: Floats


class Solution:
    """Points are given by name (`x=points, t=0`), as one array of all coordinates, or as a table with named columns."""

    def __init__(
        self, source: Source, record: Record, backend: Backend, run: Path | None = None, interrupted: bool = False
    ) -> None:
        self.source, self.record, self.backend = source, record, backend
        self.run = run  # the folder that it was last saved in
        self.interrupted = interrupted

    @property
    def kind(self) -> Kind:
        return self.record.kind

    @property
    def status(self) -> Status:
        return self.record.outcome.status

    @property
    def results(self) -> Mapping[str, Estimate]:
        return self.record.outcome.results

    @property
    def solution_error(self) -> float | None:
        return self.record.outcome.solution_error

    @property
    def exact(self) -> Mapping[str, float]:
        return self.record.exact

    @property
    def warnings(self) -> tuple[str, ...]:
        return self.record.outcome.warnings

    @property
    def seconds(self) -> float:
        return self.record.seconds

    @property
    def params(self) -> Mapping[str, Param]:
        """Those that were set from outside the file."""
        return self.source.params

    @property
    def classes(self) -> NDArray[np.str_]:
        self._require("classes", "classify", "cluster")
        return np.array(self.record.outcome.notes["classes"], dtype=str)

    def summary(self) -> dict[str, Any]:
        """The object that `martdsl solve --json` prints."""
        return self.record.summary()

    def __call__(self, points: Any = None, /, **variables: ArrayLike) -> Any:
        """The unknown; for classes and clusters the label; for a filter the posterior mean at the given times."""
        outline = self.source.model.outline
        rows, shape = arrange(outline, points, variables)
        if self.kind == "filter":
            return shaped(mean_at(outline, self.record.outcome.arrays, rows[:, 0]), shape)
        with self.evaluating() as evaluator:
            values = evaluator.values(rows)
        if self.kind in ("classify", "cluster"):
            return shaped(self.classes[values.argmax(axis=1)], shape)
        return shaped(values[:, 0] if outline.eigenvalue and values.ndim > 1 else values, shape)

    def covers(self, points: Any = None, /, **variables: ArrayLike) -> Any:
        """Whether the solution is known at each point. The other members refuse a point where it is not."""
        rows, shape = arrange(self.source.model.outline, points, variables)
        if self.kind == "filter":
            first, last = self.record.outcome.arrays["track_t"][[0, -1]]
            return shaped(np.abs(rows[:, 0] - np.clip(rows[:, 0], first, last)) <= 1e-9 * (last - first), shape)
        with self.evaluating() as evaluator:
            return shaped(evaluator.covers(rows), shape)

    def eval(self, expression: str, points: Any = None, /, **variables: ArrayLike) -> Any:
        """Any expression of the problem's names, such as `grad(u)`."""
        self._require("unknown to use in an expression", *EQUATIONS)
        rows, shape = arrange(self.source.model.outline, points, variables)
        with self.evaluating() as evaluator:
            return shaped(evaluator.expression(expression, rows), shape)

    def errors(self, points: Any = None, /, **variables: ArrayLike) -> PointErrors:
        """The half-widths of 95% intervals around the unknown and its gradient."""
        self._require("errors at new points", *EQUATIONS)
        outline = self.source.model.outline
        rows, shape = arrange(outline, points, variables)
        with self.evaluating() as evaluator:
            value, gradient = (evaluator.errors(rows, order) for order in (0, 1))
        return PointErrors(shaped(value, shape), shaped(in_space(outline, gradient), shape))

    def report(self, *lines: str, tol: float | None = None, max_time: float | None = None) -> dict[str, Estimate]:
        """Further results with their errors, each written as a `report` line. Nothing is trained, or saved."""
        asked = {key: value for key, value in (("tol", tol), ("max_time", max_time)) if value is not None}
        settings = replace(self.record.settings, **{key: checked_setting(key, value) for key, value in asked.items()})  # type: ignore[arg-type]
        lacks_framework = self.backend.dialect is HOST and needs_framework(self.source.model.outline, settings)
        backend = load_backend(DEFAULT_BACKEND) if lacks_framework else self.backend
        with self.evaluating(), backend.active():
            return further_reports(self.source, self.record, lines, settings, backend)

    def scores(self, points: Any = None, /, **variables: ArrayLike) -> Any:
        """A score for each of `classes`; the label is the one with the highest."""
        self._require("class scores", "classify", "cluster")
        rows, shape = arrange(self.source.model.outline, points, variables)
        with self.evaluating() as evaluator:
            return shaped(evaluator.values(rows), shape)

    def policy(self, points: Any = None, /, **variables: ArrayLike) -> Any:
        """The optimal controls, side by side in the order declared."""
        self._require("policy", "control")
        rows, shape = arrange(self.source.model.outline, points, variables)
        with self.evaluating() as evaluator:
            return shaped(evaluator.controls(rows), shape)

    def simulate(self, start: ArrayLike, count: int = 100, seed: int = 0, steps: int = 200) -> Paths:
        """Follows the policy from `start`, at the first time."""
        self._require("policy", "control")
        if count < 1 or steps < 1:
            raise MartError("count and steps must be at least 1")
        with self.evaluating() as evaluator:
            return Paths(*evaluator.simulate(arrange_state(self.source.model.outline, start), count, seed, steps))

    def track(self) -> "pd.DataFrame":
        """A filter's means and covariances, a row for each time."""
        self._require("track", "filter")
        header, rows = track_columns(self.source.model.outline, self.record.outcome.arrays)
        return pd.DataFrame(rows, columns=header)

    def plot(
        self,
        path: str | Path | None = None,
        *,
        expr: str | None = None,
        along: str | Sequence[str] = (),
        at: Mapping[str, ArrayLike | str] | None = None,
    ) -> "Figure":
        """Pictures suited to the kind, in one figure, which is also saved if a path is given.

        `expr` is drawn in place of the unknown. `along` names one or two coordinates to cut along, or one expression
        to draw against. `at` gives the point to cut through, by variables or by single coordinates.
        """
        view = View(expr, (along,) if isinstance(along, str) else tuple(along), at or {})
        if view != View():
            self._require("cuts or expressions to draw", *EQUATIONS)
        with self.evaluating() as evaluator:
            return draw(evaluator, Path(self.source.file).stem, path, view)

    def export(self, path: str | Path | None = None) -> str:
        """The text of a module that evaluates the solution without martdsl, which is also saved if a path is given."""
        self._require("function to export", *EQUATIONS, "classify", "cluster")
        if path is not None and Path(path).suffix != ".py":
            raise MartError(f"{path} is not the name of a Python module", remedy="end the name in .py")
        with Solution(self.source, self.record, host_backend(), self.run).evaluating() as evaluator:
            text = export(evaluator, self.source)
        if path is not None:
            write_file(Path(path), text.encode())
        return text

    def save(self, run: str | Path) -> None:
        write_run(Path(run), self.source, self.record)
        self.run = Path(run)

    @contextmanager
    def evaluating(self) -> Iterator[Evaluator]:
        with self.backend.active():
            yield self._evaluator

    @cached_property
    def _evaluator(self) -> Evaluator:
        evaluator = Evaluator(self.source.model, self.record, self.backend)
        if self.source.run_format:  # anyone can write a checksum, and format 1 has none
            try:
                evaluator.try_out()
            except (LookupError, TypeError, ValueError, AttributeError) as fault:
                raise damaged(self.run or Path(), f"its checkpoint does not fit its problem ({fault!r})") from fault
        return evaluator

    def _require(self, what: str, *kinds: Kind) -> None:
        if self.kind not in kinds:
            raise MartError(f"a problem of kind {self.kind} has no {what}")

    def __repr__(self) -> str:
        return "\n".join(
            [display.as_text(self.record, budgets=True), *(f"warning: {warning}" for warning in self.warnings)]
        )

    def _repr_html_(self) -> str:
        return display.as_html(self.record)
