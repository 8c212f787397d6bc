"""Pictures of a solution: one figure, with panels suited to the kind."""

import io
from pathlib import Path

from matplotlib.figure import Figure

from martdsl.errors import MartError
from martdsl.methods import NEURAL_METHODS
from martdsl.solution.display import how_solved
from martdsl.solution.evaluation import Evaluator
from martdsl.solution.plots import control, curves, samples, slices
from martdsl.solution.plots.panel import Panel, literal
from martdsl.solution.storage import write_file

FORMATS = (".png", ".pdf", ".svg")
PANEL_WIDTH, PANEL_HEIGHT = 4.6, 3.5  # inches


class Picture(Figure):
    """Shows itself in a notebook without pyplot's global state."""

    def _repr_png_(self) -> bytes:
        image = io.BytesIO()
        self.savefig(image, format="png")
        return image.getvalue()


def draw(evaluator: Evaluator, title: str, path: str | Path | None) -> Figure:
    if path is not None and Path(path).suffix.lower() not in FORMATS:
        raise MartError(f"{path} is not the name of a picture", remedy=f"end the name in one of: {', '.join(FORMATS)}")
    panels = [*_panels(evaluator), *curves.history(evaluator.record)]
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


def _panels(evaluator: Evaluator) -> list[Panel]:
    match evaluator.record.kind:
        case "filter":
            return curves.track(evaluator.model.outline, evaluator.record.outcome.arrays)
        case "classify" | "cluster":
            return samples.labelled_points(evaluator)
        case "poisson":
            return samples.gain(evaluator)
        case "control":
            return control.panels(evaluator)
        case _ if evaluator.record.settings.method not in NEURAL_METHODS:
            return samples.modes(evaluator)
        case _:
            return slices.Slicer(evaluator).panels()
