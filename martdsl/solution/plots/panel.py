"""What the panels share."""

from collections.abc import Callable
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable

from martdsl.solution.display import entries, with_error
from martdsl.solution.evaluation import Evaluator
from martdsl.solution.points import component_labels
from martdsl.symbolic.outline import Floats

Panel = Callable[[Axes], None]
MOST_PANELS = 6  # of one sort
MOST_DOTS = 5000
LONG_NAME = 26


def literal(text: object) -> str:
    """Matplotlib reads what stands between dollar signs as TeX."""
    return "".join(letter for letter in str(text) if letter.isprintable() or letter == "\n").replace("$", r"\$")


def label(axes: Axes, across: str, up: str, title: str = "") -> None:
    axes.set(xlabel=literal(across), ylabel=literal(up))
    axes.locator_params(axis="x", nbins=6)
    axes.set_title(literal(title), fontsize="medium")


def legend(axes: Axes, handles: list[Any], names: list[str]) -> None:
    if len(names) < 2:
        return
    shown = [literal(name) for name in names]
    if max(map(len, names)) > LONG_NAME:  # it would hide the curves
        axes.figure.legend(handles, shown, fontsize="small", loc="outside lower left", ncols=2)
    else:
        axes.legend(handles, shown, fontsize="small", ncols=1 + len(names) // 8)


def widened(low: float, high: float, least: float) -> tuple[float, float]:
    """A range of at least that width, since a narrower one would show the solution's error as if it were its shape."""
    margin = (least - (high - low)) / 2 if high - low < least < np.inf else 0
    return low - margin, high + margin


def colours(values: Floats, least_range: float = 0) -> dict[str, Any]:
    """A scale that is white at zero, for a function that clearly takes both signs."""
    low, high = widened(np.nanmin(values), np.nanmax(values), least_range)
    if min(-low, high) > 0.1 * (reach := max(-low, high)):
        return {"cmap": "RdBu_r", "vmin": -reach, "vmax": reach}
    return {"cmap": "viridis", "vmin": low, "vmax": high}


def colour_bar(axes: Axes, drawn: ScalarMappable) -> None:
    axes.figure.colorbar(drawn, cax=axes.inset_axes((1.04, 0, 0.05, 1)))


def coloured_dots(axes: Axes, across: Floats, up: Floats, values: Floats) -> None:
    colour_bar(axes, axes.scatter(across, up, c=values, s=8, linewidths=0, rasterized=True, **colours(values)))


def component_names(evaluator: Evaluator, shape: tuple[int, ...]) -> list[str]:
    """Of the unknown's modes or entries; a mode's name has its eigenvalue."""
    outline = evaluator.model.outline
    names = component_labels(outline, () if shape == (1,) else shape)
    if outline.eigenvalue and (estimate := evaluator.record.outcome.results.get(outline.eigenvalue.name)):
        levels = (
            with_error(value, error if error and error > 1e-7 * abs(value) else None)  # a title has room for 7 digits
            for _, value, error in entries(outline.eigenvalue.name, estimate)
        )
        each = (level for level in levels for _ in outline.unknowns or [""])
        return [f"{name}: {outline.eigenvalue.name} = {level}" for name, level in zip(names, each, strict=False)]
    return names


def as_columns(values: Floats) -> Floats:
    return values.reshape(len(values), -1)
