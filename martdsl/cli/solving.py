"""The `solve` command."""

from __future__ import annotations

import json
import sys
from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Exit, Option

import martdsl
from martdsl.cli import common
from martdsl.cli.common import Assignments, BackendName, Device, File, say

if TYPE_CHECKING:
    from martdsl.results import Listener

EXIT_STATUS = {"converged": 0, "unconverged": common.UNCONVERGED, "failed": common.OTHER_FAILURE}


def solve(
    file: File,
    backend: BackendName = "jax",
    device: Device = None,
    assignments: Assignments = None,
    method: Annotated[str | None, Option("--method", metavar="M", help="Default: the best for the kind.")] = None,
    tol: Annotated[float | None, Option("--tol", metavar="T", help="Relative tolerance. Default: 1e-3.")] = None,
    max_time: Annotated[float | None, Option("--max-time", metavar="S", help="Seconds. Default: 300.")] = None,
    seed: Annotated[int | None, Option("--seed", metavar="N", help="Default: 0.")] = None,
    precision: Annotated[str | None, Option("--precision", metavar="float32|float64", help="Of the training.")] = None,
    solver: Annotated[list[str] | None, Option("--solver", metavar="KEY=VALUE", help="Any other setting.")] = None,
    out: Annotated[Path | None, Option("--out", metavar="RUN", help="Save the run in this folder as it goes.")] = None,
    resume: Annotated[bool, Option("--resume", help="Go on from the checkpoint in --out.")] = False,
    as_json: Annotated[bool, Option("--json", help="Print one JSON object; a line each in a sweep.")] = False,
    as_csv: Annotated[bool, Option("--csv", help="Print the results as CSV.")] = False,
) -> None:
    """Solve until the results are within the tolerance, or time is up. `--set d=10,20,50` makes a sweep."""
    from martdsl import api

    solutions: list[martdsl.Solution] = []
    sweeping, stopped = False, False
    try:
        if as_json and as_csv:
            raise martdsl.MartError("--json and --csv exclude each other")
        values = common.parse_assignments(assignments)
        sweeping = any(len(parts) > 1 for parts in values.values())
        named = {"method": method, "tol": tol, "max_time": max_time, "seed": seed, "precision": precision}
        settings = _solver_settings(solver) | {key: value for key, value in named.items() if value is not None}
        for problem, run in api.plan_sweep(common.locate(file), values, out, in_subfolders=sweeping):
            with _display(f"{file.stem} {_describe_params(problem.source.params)}".strip()) as listener:
                solution = problem.solve(backend, device, out=run, resume=resume, progress=listener, **settings)
            solutions.append(solution)
            if as_json:
                params = {"params": dict(solution.params)} if sweeping else {}
                print(json.dumps(params | solution.summary()), flush=True)
            if solution.interrupted:
                break
    except KeyboardInterrupt:
        say("interrupted before there was a result")
        stopped = True
    except martdsl.MartError as error:
        if as_json:
            print(json.dumps({"status": "failed", "error": str(error)}))
        raise
    finally:
        _report(solutions, sweeping, as_json, as_csv)
    statuses = {EXIT_STATUS[solution.status] for solution in solutions}
    if stopped or (out and not all(solution.run for solution in solutions)):
        statuses.add(common.OTHER_FAILURE)
    raise Exit(min(statuses - {0}, default=0))


def _solver_settings(assignments: list[str] | None) -> dict[str, Any]:
    def parsed(text: str) -> Any:
        try:
            return int(text) if text.isdecimal() else float(text)
        except ValueError:
            return text

    return {key: parsed(text) for key, text in common.single_values(assignments, "--solver").items()}


def _display(title: str) -> AbstractContextManager[Listener | None]:
    if not sys.stderr.isatty():
        return nullcontext()
    from martdsl.cli.progress import live_progress

    return live_progress(title)


def _describe_params(params: Mapping[str, object]) -> str:
    return ", ".join(f"{name}={value}" for name, value in params.items())


def _report(solutions: list[martdsl.Solution], sweeping: bool, as_json: bool, as_csv: bool) -> None:
    from martdsl.solution import comparison, display

    if solutions and as_csv:
        print(comparison.as_csv(solutions), end="", flush=True)
    elif solutions and not as_json:
        print(comparison.as_text(solutions) if sweeping else display.as_text(solutions[0].record), flush=True)
    for solution in solutions:
        which = f" ({_describe_params(solution.params)})" if sweeping else ""
        for warning in solution.warnings:
            say(f"warning{which}: {warning}")
