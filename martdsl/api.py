"""Load a problem, choose a method, solve."""

__lazy_modules__ = [
    "martdsl.methods.martingale.training.sharing",
    "martdsl.methods.samples",
]

import itertools
import time
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import quote

from martdsl.backend import Backend, load_backend
from martdsl.codegen import driver
from martdsl.codegen.host import host_backend
from martdsl.crew import Crew, join
from martdsl.errors import MartError, UnsupportedError
from martdsl.language.settings import checked_setting
from martdsl.launch import find_launch
from martdsl.methods import MOST_MESHED, NEURAL_METHODS, methods_for, needs_framework, solver_for, successor
from martdsl.methods.martingale.training.sharing import Helper
from martdsl.methods.samples import OnlineFilter, online_filter
from martdsl.posedness import check_posedness
from martdsl.results import Listener, Outcome, Progress, Settings
from martdsl.solution import storage
from martdsl.solution.evaluation import Evaluator
from martdsl.solution.monitor import Monitor, unfinished, with_warning
from martdsl.solution.record import Record
from martdsl.solution.solution import DEFAULT_BACKEND, Solution
from martdsl.solution.source import Source, as_param
from martdsl.symbolic.outline import Kind, Outline
from martdsl.tables import read_text


class Problem:
    """A checked problem. `load` and `loads` make one."""

    def __init__(self, text: str, file: str, folder: Path, params: Mapping[str, object]) -> None:
        given = {name: as_param(value) for name, value in params.items() if not callable(value)}
        functions = {name: value for name, value in params.items() if callable(value)}
        self.source = Source(text, file, folder.absolute(), given, functions=functions)
        self.outline = self.source.model.outline
        check_posedness(driver.build(self.source.model))  # not in the analysis, or a run of such a file would not open

    @property
    def kind(self) -> Kind:
        return self.outline.kind

    @property
    def methods(self) -> tuple[str, ...]:
        """Those that can solve it, the default first."""
        return methods_for(self.outline)

    def assess(self, **settings: Any) -> str:
        """The method that `solve` would use with these settings. Raises what it would refuse."""
        program, method = (
            driver.build(self.source.model, host_backend()),
            _choose_settings(self.outline, settings).method,
        )
        try:
            solver_for(method).assess(program)
        except UnsupportedError as refusal:
            method = self._successor(method, settings, refusal)
            solver_for(method).assess(program)
        return method

    def _successor(self, method: str, settings: Mapping[str, Any], refusal: UnsupportedError) -> str:
        """Only a method that nobody asked for gives way to another."""
        named = settings.get("method") or "method" in self.outline.settings
        if named or not (following := successor(self.outline, method)):
            raise refusal
        return following

    def inspect(self, latex: bool = False) -> str:
        """The derived mathematics and, but in LaTeX, the default method."""
        text = driver.describe(self.source.model, latex)
        if latex:
            return text
        method, indent = str(self.outline.settings.get("method", self.methods[0])), text.index(self.kind)
        return f"{text.rstrip()}\n{'method':{indent - 1}} {method}: {_why(self.outline, method)}\n"

    def compile(self, backend: str = DEFAULT_BACKEND) -> str:
        """The text of the module that `solve` runs."""
        return driver.generate(self.source.model, load_backend(backend).dialect)

    def solve(
        self,
        backend: str = DEFAULT_BACKEND,
        device: str | None = None,
        *,
        out: str | Path | None = None,
        resume: bool = False,
        progress: Listener | None = None,
        **settings: Any,
    ) -> Solution:
        """`settings` win over those of the `solver` statement: `method`, `tol`, `max_time`, `seed`, ..."""
        run, framework, launch = None if out is None else Path(out), load_backend(backend, device), find_launch()
        if device not in (None, "cpu"):
            _ = framework.device  # refuses one that is not there, though the method may need no framework
        crew = join(framework, launch) if launch else None
        if launch and launch.rank and not crew:  # each solves alone, and the first keeps the run
            run, resume = None, False
        lead = partial(self._lead, framework, device, crew, run, resume, progress, settings)
        if crew:
            with framework.active():
                ending = crew.run(self.source.fingerprint, lead, partial(self._helper, framework, crew))
        else:
            ending = lead()
        record, saved, interrupted = ending
        if launch and not (crew and record.settings.method in NEURAL_METHODS):
            what = f"the method {record.settings.method}" if crew else f"the backend {framework.name}"
            unshared = f"{what} does not share out its work, so {launch.size} processes are no faster than one"
            record = replace(record, outcome=with_warning(record.outcome, unshared))
        used = framework if needs_framework(self.outline, record.settings, device) else host_backend()
        return Solution(self.source, record, used, run if saved else None, interrupted)

    def _lead(
        self,
        framework: Backend,
        device: str | None,
        crew: Crew | None,
        run: Path | None,
        resume: bool,
        progress: Listener | None,
        settings: Mapping[str, Any],
    ) -> tuple[Record, bool, bool]:
        """The record, whether it could be saved, and whether Ctrl-C cut it short."""
        earlier = self._open(run, resume)
        chosen = _choose_settings(self.outline, settings, earlier.settings if earlier else None)

        def attempt(chosen: Settings) -> tuple[Monitor, Outcome, bool]:
            backend = framework if needs_framework(self.outline, chosen, device) else host_backend()
            monitor = Monitor(self.source, chosen, backend, run, earlier, progress)
            return monitor, *self._run_solver(backend, crew, monitor)

        began = time.monotonic()
        try:
            monitor, outcome, interrupted = attempt(chosen)
        except UnsupportedError as refusal:
            if earlier:
                raise
            following = self._successor(chosen.method, settings, refusal)
            left = max(chosen.max_time - (time.monotonic() - began), chosen.max_time / 10)
            monitor, outcome, interrupted = attempt(replace(chosen, method=following, max_time=left))
            outcome = with_warning(outcome, f"{following} took over from {chosen.method}: {refusal.message}")
        if resume and not earlier:
            outcome = with_warning(outcome, f"{run} held no checkpoint to resume, so the solve began afresh")
        record = monitor.record(outcome)
        if self.source.model.exact and outcome.status != "failed" and not interrupted:
            record = self._measure_exact(record, monitor.backend)
        if failure := monitor.save(record):
            record = replace(record, outcome=with_warning(record.outcome, failure))
        return record, not failure, interrupted

    def _helper(self, framework: Backend, crew: Crew) -> object:
        return Helper(replace(driver.build(self.source.model, framework), crew=crew))

    def filter(self, backend: str = DEFAULT_BACKEND, device: str | None = None, **settings: Any) -> "OnlineFilter":
        """The filter at its prior, to be given one observation at a time."""
        if self.kind != "filter":
            raise MartError(f"a problem of kind {self.kind} is not a filter", remedy="a filter has an `observe` line")
        load_backend(backend, device)  # only to check its name: one reading at a time is quickest on NumPy
        return online_filter(driver.build(self.source.model, host_backend()), _choose_settings(self.outline, settings))

    def _open(self, run: Path | None, resume: bool) -> Record | None:
        if run is None:
            if resume:
                raise MartError("there is no run to resume", remedy="name its folder with --out (in Python, `out`)")
            return None
        storage.check_destination(run, self.source)
        return storage.read_run(run)[1] if resume and storage.has_checkpoint(run) else None

    def _run_solver(self, backend: Backend, crew: Crew | None, monitor: Monitor) -> tuple[Outcome, bool]:
        """The outcome, and whether Ctrl-C cut it short."""
        settings = monitor.settings
        try:
            monitor(Progress("compiling"))
            with backend.active():
                program = replace(driver.build(self.source.model, backend), crew=crew)
                outcome = solver_for(settings.method).solve(program, settings, monitor, monitor.latest)
        except KeyboardInterrupt:
            if monitor.latest is None:
                raise
            return unfinished(monitor.latest, "interrupted: these are the results so far"), True
        monitor.note(Progress("finished", outcome=outcome))
        return outcome, False

    def _measure_exact(self, record: Record, backend: Backend) -> Record:
        try:
            with backend.active():
                return replace(record, exact=Evaluator(self.source.model, record, backend).measure_exact())
        except (MartError, KeyboardInterrupt) as fault:
            why = fault.message if isinstance(fault, MartError) else "interrupted"
            return replace(record, outcome=with_warning(record.outcome, f"`exact` was not measured: {why}"))

    def __repr__(self) -> str:
        return f"<martdsl.Problem {self.source.file}: {self.kind}>"

    def _repr_latex_(self) -> str:
        return self.inspect(latex=True)


def load(path: str | Path, /, **params: object) -> Problem:
    """`params` replace the file's: numbers, arrays, or constant expressions as text. A callable is a `function`."""
    return Problem(read_text(path), str(path), Path(path).parent, params)


def loads(text: str, /, **params: object) -> Problem:
    """Data files are looked for in the working folder."""
    return Problem(text, "<string>", Path(), params)


def load_solution(run: str | Path, backend: str | None = None, device: str | None = None, **functions: Any) -> Solution:
    """It is evaluated on NumPy, unless a backend or a device is named. Either backend opens any run."""
    source, record = storage.read_run(Path(run))
    source = replace(source, functions=functions)
    framework = load_backend(backend or DEFAULT_BACKEND, device) if backend or device else None
    uses_framework = framework and needs_framework(source.model.outline, record.settings, device)
    return Solution(source, record, framework if framework and uses_framework else host_backend(), Path(run))


def sweep(
    path: str | Path,
    values: Mapping[str, Iterable[object]],
    /,
    out: str | Path | None = None,
    functions: Mapping[str, Any] | None = None,
    **options: Any,
) -> Iterator[Solution]:
    """Solves for every combination of the parameters' values. Each run is a folder under `out`."""
    for problem, run in plan_sweep(path, values, out, functions or {}):
        solution = problem.solve(out=run, **options)
        yield solution
        if solution.interrupted:
            return


def plan_sweep(
    path: str | Path,
    values: Mapping[str, Iterable[object]],
    out: str | Path | None,
    functions: Mapping[str, Any],
    in_subfolders: bool = True,
) -> list[tuple[Problem, Path | None]]:
    """Every problem and its run's folder, all checked before any is solved."""
    if out is not None and in_subfolders and storage.is_run(Path(out)):
        raise MartError(f"{out} holds a run, and a sweep needs a folder for several", remedy="choose another folder")
    plan = []
    for combination in itertools.product(*values.values()):
        problem = load(path, **dict(zip(values, combination, strict=True)), **functions)
        run = None if out is None else Path(out, _run_name(problem.source) if in_subfolders else "")
        if run:
            storage.check_destination(run, problem.source)
        plan.append((problem, run))
    return plan


def _why(outline: Outline, method: str) -> str:
    if "method" in outline.settings:
        return "the `solver` line names it"
    if method == "elements":
        return f"a mesh is quickest in up to {MOST_MESHED} dimensions"
    if method in NEURAL_METHODS:
        return f"no mesh reaches {outline.dimension} dimensions"
    return "the model is linear and Gaussian" if method == "kalman" else "the default for this kind"


def _run_name(source: Source) -> str:
    texts = {name: value for name, value in source.params.items() if isinstance(value, str)}
    name = ",".join(f"{name}={quote(value, safe='+')}" for name, value in texts.items())
    return name if len(texts) == len(source.params) and len(name.encode()) < 100 else source.fingerprint[:16]


def _choose_settings(outline: Outline, asked: Mapping[str, Any], earlier: Settings | None = None) -> Settings:
    """What is asked for wins over a resumed run's settings, and those over the file's."""
    methods = methods_for(outline)
    chosen = {"method": methods[0], **outline.settings}
    if earlier:
        chosen |= {**earlier.options, "method": earlier.method, "tol": earlier.tol, "seed": earlier.seed}
    chosen |= {key: checked_setting(key, value) for key, value in asked.items() if value is not None}
    if chosen["method"] not in methods:
        message = f"the method {chosen['method']} does not solve this {outline.kind} problem"
        raise UnsupportedError(message, remedy=f"choose one of: {', '.join(methods)}")
    if earlier and chosen["method"] != earlier.method:
        message = f"the run was made by {earlier.method}, and {chosen['method']} cannot resume it"
        raise MartError(message, remedy="keep the method, or start afresh")
    main = {key: chosen.pop(key) for key in ("method", "tol", "max_time", "seed") if key in chosen}
    return Settings(**main, options=chosen)
