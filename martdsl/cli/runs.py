"""The commands that open a saved run."""

__lazy_modules__ = [
    "numpy",
    "martdsl.solution.csv_output",
    "martdsl.solution.display",
    "martdsl.solution.points",
    "martdsl.solution.record",
    "martdsl.tables",
]

import json
import sys
from collections.abc import Sequence
from pathlib import Path

import click
import numpy as np

import martdsl
from martdsl.cli.common import PATH, device_option, functions_option, load_run, say, split_at_commas
from martdsl.solution.csv_output import csv_text, entry_names
from martdsl.solution.display import aligned, result_rows
from martdsl.solution.points import component_labels
from martdsl.solution.record import describe_estimate, strict_json
from martdsl.tables import read_table

backend_option = click.option("--backend", metavar="NAME", help="jax, torch, or a plug-in. Default: NumPy alone.")


@click.command("eval")
@click.argument("run", type=PATH)
@click.argument("points", type=PATH, required=False)
@click.option("--expr", metavar="EXPR", help="Such as grad(u), or `scores` for classes. Default: the unknown or label.")
@click.option("--errors", is_flag=True, help="The errors of the unknown and of its gradient.")
@click.option(
    "--report", "reports", multiple=True, metavar="LINE", help='Such as "mid = u at x = 0.5", with its error.'
)
@click.option("--tol", type=float, metavar="T", help="Of a report. Default: the run's.")
@click.option("--max-time", type=float, metavar="S", help="Of a report. Default: the run's.")
@click.option("--json", "as_json", is_flag=True, help="Print the reports as one JSON object.")
@functions_option
@backend_option
@device_option
def evaluate(
    run: Path,
    points: Path | None,
    expr: str | None,
    errors: bool,
    reports: Sequence[str],
    as_json: bool,
    functions: Path | None,
    backend: str | None,
    device: str | None,
    **limits: float | None,
) -> None:
    """Evaluate a saved solution at new points, or make further reports from it.

    RUN is a folder made by `solve --out`. POINTS is a table with a column for each coordinate.
    """
    if bool(points) == bool(reports):
        raise martdsl.MartError("give either a table of points or --report")
    if points and (as_json or any(limit is not None for limit in limits.values())):
        raise martdsl.MartError("--json, --tol and --max-time go with --report, not with points")
    if errors + bool(expr) + bool(reports) > 1:
        raise martdsl.MartError("--errors, --expr and --report exclude each other")
    solution = load_run(run, functions, backend, device)
    if solution.status != "converged":
        say(f"warning: the solve in {run} ended {solution.status}")
    if points:
        _print_values(solution, points, expr, errors)
        return
    results = solution.report(*reports, **limits)
    if as_json:
        print(json.dumps({"results": strict_json({name: describe_estimate(one) for name, one in results.items()})}))
    else:
        print("\n".join(aligned(list(result_rows(results, sys.maxsize)))))


def _print_values(solution: "martdsl.Solution", points: Path, expr: str | None, errors: bool) -> None:
    table = read_table(points)
    known = solution.covers(table)
    if known.any():  # else the field's own refusal says why
        table = table[known]
    outline, labelled = solution.source.model.outline, solution.kind in ("classify", "cluster")
    if errors:
        parts = dict(zip(("{}", "grad({})"), solution.errors(table), strict=True))
        header = [
            f"{name} error" for form, part in parts.items() for name in component_labels(outline, part.shape[1:], form)
        ]
        values = np.hstack([part.reshape(len(table), -1) for part in parts.values()])
    elif labelled and expr == "scores":
        values, header = solution.scores(table), list(solution.classes)
    else:
        values = solution(table) if expr is None else solution.eval(expr, table)
        name = expr or ("label" if labelled else "mean" if solution.kind == "filter" else None)
        header = entry_names(name, values.shape[1:]) if name else component_labels(outline, values.shape[1:])
    values = values.reshape(len(table), -1)
    rows = np.full((len(known), values.shape[1]), "" if values.dtype.kind == "U" else np.nan, values.dtype)
    rows[known] = values
    sys.stdout.writelines(csv_text(header, rows))
    if blanks := np.count_nonzero(~known):
        where = f"outside the region where the solution is known, the first being point {np.argmin(known) + 1}"
        say(f"warning: {blanks:,} of {len(known):,} points are left blank: {where}")


@click.command()
@click.argument("run", type=PATH)
@click.option("--output", "-o", type=PATH, metavar="FILE", help="A .png, .pdf or .svg file. Default: RUN/plot.png.")
@click.option("--expr", metavar="EXPR", help="What to draw. Default: the unknown.")
@click.option("--along", metavar="X[,Y]", help="One or two coordinates to cut along, or an expression to draw against.")
@click.option("--at", multiple=True, metavar="NAME=VALUE", help="A variable or coordinate of the point to cut through.")
@functions_option
@backend_option
@device_option
def plot(
    run: Path,
    output: Path | None,
    expr: str | None,
    along: str | None,
    at: Sequence[str],
    functions: Path | None,
    backend: str | None,
    device: str | None,
) -> None:
    """Draw a saved solution."""
    path = output or run / "plot.png"
    load_run(run, functions, backend, device).plot(
        path, expr=expr, along=split_at_commas(along) if along else (), at=_point(at)
    )
    print(path)


@click.command()
@click.argument("run", type=PATH)
@click.option("--output", "-o", type=PATH, metavar="FILE.py", help="Default: stdout.")
@functions_option
def export(run: Path, functions: Path | None, output: Path | None) -> None:
    """Write a saved solution as one NumPy module that runs without martdsl."""
    text = load_run(run, functions).export(output)
    print(output or text.rstrip("\n"))


def _point(options: Sequence[str]) -> dict[str, str]:
    """As in a report, one option may give several: `x = [1, 2], t = 0`."""
    pairs = [part.partition("=") for option in options for part in split_at_commas(option)]
    if not all(name.strip() and value.strip() for name, _, value in pairs):
        raise martdsl.MartError(f"--at {' '.join(options)} is not of the form NAME=VALUE")
    return {name.strip(): value for name, _, value in pairs}
