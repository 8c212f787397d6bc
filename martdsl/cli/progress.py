"""A live display of a solve, on a terminal only."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console, Group
from rich.live import Live
from rich.progress import Progress as Bar
from rich.progress import SpinnerColumn, TextColumn, TimeElapsedColumn
from rich.text import Text

from martdsl.results import Listener, Progress
from martdsl.solution.display import aligned, result_rows


@contextmanager
def live_progress(title: str) -> Iterator[Listener]:
    bar = Bar(SpinnerColumn(), TimeElapsedColumn(), TextColumn("{task.description}", markup=False))
    task = bar.add_task(title, total=None)
    results = Text(style="dim")

    def show(progress: Progress) -> None:
        residual = "" if progress.residual is None else f", residual {progress.residual:.1e}"
        bar.update(task, description=f"{title}: {progress.stage}{residual}")
        if progress.outcome and progress.outcome.results:
            results.plain = "\n".join(f"  {line}" for line in aligned(list(result_rows(progress.outcome.results))))

    with Live(Group(bar, results), console=Console(file=sys.stderr), transient=True, redirect_stdout=False):
        yield show
