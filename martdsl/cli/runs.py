"""The commands that open a saved run."""

import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import martdsl
from martdsl.cli.common import BackendName, Device, Run


def evaluate(
    run: Run,
    points: Annotated[Path, Argument(metavar="POINTS.csv", help="A column for each coordinate.")],
    expr: Annotated[
        str | None,
        Option(
            "--expr", metavar="EXPR", help="Such as grad(u), or `scores` for classes. Default: the unknown or label."
        ),
    ] = None,
    backend: BackendName = "jax",
    device: Device = None,
) -> None:
    """Evaluate a saved solution at new points, as CSV."""
    from martdsl.solution.csv_output import csv_text, entry_names
    from martdsl.tables import read_table

    solution = martdsl.load_solution(run, backend, device)
    table = read_table(points)
    labelled = solution.kind in ("classify", "cluster")
    if labelled and expr == "scores":
        values, header = solution.scores(table), list(solution.classes)
    else:
        values = solution(table) if expr is None else solution.eval(expr, table)
        default = "label" if labelled else solution.source.model.outline.unknown or "mean"
        header = entry_names(expr or default, values.shape[1:])
    sys.stdout.writelines(csv_text(header, values.reshape(len(table), -1)))


def plot(
    run: Run,
    output: Annotated[
        Path | None, Option("--output", "-o", metavar="FILE", help="A .png, .pdf or .svg file. Default: RUN/plot.png.")
    ] = None,
    backend: BackendName = "jax",
    device: Device = None,
) -> None:
    """Draw pictures suited to the kind of problem."""
    path = output or run / "plot.png"
    martdsl.load_solution(run, backend, device).plot(path)
    print(path)
