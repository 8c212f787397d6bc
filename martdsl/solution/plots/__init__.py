"""Pictures of a solution: one figure, with panels suited to the kind.

cuts.py     where to cut a solution in many dimensions
slices.py   curves, heat maps and dots of a function on such a cut
control.py, samples.py, curves.py   what other kinds have besides
"""

import io
from functools import partial
from pathlib import Path

from matplotlib.figure import Figure

from martdsl.errors import MartError
from martdsl.solution.csv_output import entry_names
from martdsl.solution.display import how_solved
from martdsl.solution.evaluation import Evaluator
from martdsl.solution.plots import control, curves, samples
from martdsl.solution.plots.cuts import Cutter, View
from martdsl.solution.plots.panel import MOST_PANELS, Panel, component_names, literal
from martdsl.solution.plots.slices import Slicer
from martdsl.solution.storage import write_file

FORMATS = (".png", ".pdf", ".svg")
PANEL_WIDTH, PANEL_HEIGHT = 4.6, 3.5  # inches


class Picture(Figure):
    """Shows itself in a notebook without pyplot's global state."""

    def _repr_png_(self) -> bytes:
        image = io.BytesIO()
        self.savefig(image, format="png")
        return image.getvalue()


def draw(evaluator: Evaluator, title: str, path: str | Path | None, view: View) -> Figure:
    if path is not None and Path(path).suffix.lower() not in FORMATS:
        raise MartError(f"{path} is not the name of a picture", remedy=f"end the name in one of: {', '.join(FORMATS)}")
    panels = _panels(evaluator, view)
    if view == View() and len(panels) != MOST_PANELS:
        panels += curves.history(evaluator.record)
    columns = 2 if len(panels) == 4 else min(len(panels), 3)
    rows = -(-len(panels) // columns)
    figure = Picture(figsize=(max(PANEL_WIDTH * columns, 7), PANEL_HEIGHT * rows + 0.6), layout="constrained")
    record = evaluator.record
    figure.suptitle(literal(f"{title}\n{how_solved(record)}, {record.outcome.status}"), fontsize="medium")
    for place, panel in enumerate(panels, 1):
        panel(figure.add_subplot(rows, columns, place))
    if path is not None:
        image = io.BytesIO()
        figure.savefig(image, format=Path(path).suffix[1:].lower(), dpi=120)
        write_file(Path(path), image.getvalue())
    return figure


def _panels(evaluator: Evaluator, view: View) -> list[Panel]:
    record = evaluator.record
    if view == View():
        if record.kind == "filter":
            return curves.track(evaluator.model.outline, record.outcome.arrays)
        if record.kind in ("classify", "cluster"):
            return samples.labelled_points(evaluator)
        if record.kind == "poisson" and record.settings.method != "elements":
            return samples.gain(evaluator)
        if record.settings.method == "graph":
            return samples.modes(evaluator)
    cutter = Cutter(evaluator, view)
    if text := view.expression:
        return Slicer(cutter, partial(evaluator.expression, text), partial(entry_names, text)).panels(view.along)
    unknown = Slicer(cutter, evaluator.values, partial(component_names, evaluator))
    if record.kind == "poisson" and view == View() and len(unknown.names) == 1:
        gain = f"grad({evaluator.model.outline.unknown})"
        return [unknown.panels()[-1], *_panels(evaluator, View(gain))[-cutter.dimension :]]
    return control.panels(unknown) if record.kind == "control" and not view.along else unknown.panels(view.along)
