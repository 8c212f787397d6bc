"""The `solve` command."""

__lazy_modules__ = [
    "martdsl.api",
    "martdsl.cli.progress",
    "martdsl.crew",
    "martdsl.results",
    "martdsl.solution.comparison",
    "martdsl.solution.display",
]

import json
import sys
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

import click

import martdsl
from martdsl.api import plan_sweep
from martdsl.cli import common
from martdsl.cli.common import PATH, say
from martdsl.cli.progress import live_progress
from martdsl.crew import leave
from martdsl.language.settings import checked_setting
from martdsl.results import Listener
from martdsl.solution.comparison import as_csv as csv_table
from martdsl.solution.comparison import as_text as text_table
from martdsl.solution.display import as_text

EXIT_STATUS = {"converged": 0, "unconverged": common.UNCONVERGED, "failed": common.OTHER_FAILURE}


@click.command()
@click.argument("file", type=PATH)
@common.backend_option
@common.device_option
@common.set_option
@common.functions_option
@click.option("--method", metavar="M", help="Default: the best for the kind.")
@click.option("--tol", type=float, metavar="T", help="The relative tolerance. Default: 1e-3.")
@click.option("--max-time", type=float, metavar="S", help="In seconds. Default: 300.")
@click.option("--seed", type=int, metavar="N", help="Default: 0.")
@click.option("--precision", metavar="float32|float64", help="Of the training.")
@click.option("--special-cases", metavar="on|off", help="`off` solves without built-in guesses and symmetries.")
@click.option("--solver", multiple=True, metavar="KEY=VALUE", help="Any other setting.")
@click.option("--out", type=PATH, metavar="RUN", help="Save the run in this folder as it goes.")
@click.option("--resume", is_flag=True, help="Go on from the checkpoint in --out.")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object; in a sweep, one a line.")
@click.option("--csv", "as_csv", is_flag=True, help="Print the results as CSV.")
def solve(
    file: Path,
    backend: str,
    device: str | None,
    assignments: Sequence[str],
    functions: Path | None,
    solver: Sequence[str],
    out: Path | None,
    resume: bool,
    as_json: bool,
    as_csv: bool,
    **named: object,
) -> None:
    """Solve to the tolerance, or until time is up.

    FILE is a .mart file or the name of a bundled example. `--set d=10,20,50` makes a sweep.
    """
    speaks = common.is_speaker()
    solutions: list[martdsl.Solution] = []
    sweeping = False
    try:
        if as_json and as_csv:
            raise martdsl.MartError("--json and --csv exclude each other")
        values = common.parse_assignments(assignments)
        sweeping = any(len(parts) > 1 for parts in values.values())
        settings = _solver_settings(solver) | {key: value for key, value in named.items() if value is not None}
        path = common.locate(file)
        for problem, run in plan_sweep(
            path, values, out, common.functions_for(path, functions), in_subfolders=sweeping
        ):
            with _display(f"{file.stem} {_describe_params(problem.source.params)}".strip(), speaks) as listener:
                solution = problem.solve(backend, device, out=run, resume=resume, progress=listener, **settings)
            solutions.append(solution)
            if as_json and speaks:
                params = {"params": dict(solution.params)} if sweeping else {}
                print(json.dumps(params | solution.summary()), flush=True)
            if solution.interrupted:
                break
    finally:
        if speaks:
            _report(solutions, sweeping, as_json, as_csv)
        leave()
    if speaks and not (out or as_json or as_csv or any(one.results or one.interrupted for one in solutions)):
        say("note: the answer is a function, and was not kept; add --out RUN, then use `martdsl eval` or `plot`")
    statuses = {EXIT_STATUS[solution.status] for solution in solutions}
    if speaks and out and not all(solution.run for solution in solutions):
        statuses.add(common.OTHER_FAILURE)
    sys.exit(min(statuses - {0}, default=0))


def _solver_settings(assignments: Sequence[str]) -> dict[str, Any]:
    def parsed(text: str) -> Any:
        try:
            return int(text) if text.isdecimal() else float(text)
        except ValueError:
            return text

    texts = common.single_values(assignments, "--solver")
    return {key: checked_setting(key, parsed(text)) for key, text in texts.items()}


def _display(title: str, wanted: bool) -> "AbstractContextManager[Listener | None]":
    return live_progress(title) if wanted and sys.stderr.isatty() else nullcontext()


def _describe_params(params: Mapping[str, object]) -> str:
    return ", ".join(f"{name}={value}" for name, value in params.items())


def _report(solutions: "list[martdsl.Solution]", sweeping: bool, as_json: bool, as_csv: bool) -> None:
    if not solutions:
        return
    if as_csv:
        print(csv_table(solutions), end="", flush=True)
    elif not as_json:
        print(text_table(solutions) if sweeping else as_text(solutions[0].record), flush=True)
    for solution in solutions:
        which = f" ({_describe_params(solution.params)})" if sweeping else ""
        for warning in solution.warnings:
            say(f"warning{which}: {warning}")
