"""Panels over a cloud of samples: a gain, modes, classes."""

from functools import partial

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes

from martdsl.solution.evaluation import Evaluator
from martdsl.solution.plots import panel
from martdsl.solution.plots.panel import MOST_DOTS, Panel, as_columns, label, legend
from martdsl.solution.points import coordinate_labels
from martdsl.symbolic.outline import Floats

ARROWS, MOST_LEGEND = 150, 20


def gain(evaluator: Evaluator) -> list[Panel]:
    """The unknown and its gradient; of a vector unknown, the first entry."""
    points, names = _samples(evaluator), coordinate_labels(evaluator.model.outline)
    found = evaluator.field.at(points, 1)
    values = as_columns(found.value)
    name = panel.component_names(evaluator, values.shape[1:])[0]
    gradient = np.reshape(np.asarray(found.gradient), (*values.shape, -1))[:, 0]
    if len(names) == 1:
        return [
            partial(_over_histogram, points[:, 0], values[:, :1], names[0], [name]),
            partial(_over_histogram, points[:, 0], gradient, names[0], [f"gain, grad({name})"]),
        ]

    def arrows(axes: Axes) -> None:
        pair = np.sort(np.argsort(np.mean(gradient**2, axis=0) * points.var(axis=0))[-2:])
        panel.coloured_dots(axes, points[:, pair[0]], points[:, pair[1]], values[:, 0])
        axes.quiver(*points[:ARROWS, pair].T, *gradient[:ARROWS, pair].T, angles="xy", alpha=0.7)
        label(axes, names[pair[0]], names[pair[1]], f"{name} and its gradient")

    direction = np.linalg.svd(gradient, full_matrices=False)[2][0]
    direction *= np.copysign(1, np.mean(gradient @ direction))
    along = "position along the gain's main direction"
    return [arrows, partial(_over_histogram, points @ direction, gradient @ direction[:, None], along, ["gain"])]


def modes(evaluator: Evaluator) -> list[Panel]:
    points = _samples(evaluator)
    values = as_columns(evaluator.values(points))
    names = panel.component_names(evaluator, values.shape[1:])[: panel.MOST_PANELS]
    flat, (across, up) = _flattened(evaluator, points)
    if points.shape[1] == 1:
        return [partial(_over_histogram, points[:, 0], values[:, : len(names)], across, names)]

    def mode(place: int, axes: Axes) -> None:
        panel.coloured_dots(axes, flat[:, 0], flat[:, 1], values[:, place])
        label(axes, across, up, names[place])

    return [partial(mode, place) for place in range(len(names))]


def labelled_points(evaluator: Evaluator) -> list[Panel]:
    density, points = evaluator.model.outline.density, _samples(evaluator)
    classes = [str(name) for name in evaluator.record.outcome.notes["classes"]]
    found, given = evaluator.values(points).argmax(axis=1), np.empty(0, int)
    if density and density.labels is not None and density.samples is not None:
        rows = np.flatnonzero(density.labels != "")
        rows = rows if len(rows) <= len(points) // 4 else rows[:0]  # many rings would hide the rest
        points = np.concatenate([points, density.samples[rows]])
        given = np.array([classes.index(name) for name in density.labels[rows]], int)
    flat, (across, up) = _flattened(evaluator, points)
    palette = colormaps["tab10" if len(classes) <= 10 else "tab20"]

    def draw(axes: Axes) -> None:
        dots, rings = flat[: len(found)], flat[len(found) :]
        axes.scatter(
            dots[:, 0], dots[:, 1], c=palette(found % palette.N), s=8, linewidths=0, alpha=0.7, rasterized=True
        )
        axes.scatter(rings[:, 0], rings[:, 1], c=palette(given % palette.N), s=50, edgecolors="black")
        if len(classes) <= MOST_LEGEND:
            legend(axes, [axes.plot([], "o", color=palette(place))[0] for place in range(len(classes))], classes)
        label(axes, across, up, "ringed: the labels that were given" if len(given) else "")

    return [draw]


def _samples(evaluator: Evaluator) -> Floats:
    samples = evaluator.record.outcome.arrays.get("samples")
    if samples is None:
        return evaluator.field.typical_points(MOST_DOTS, 0)
    return np.asarray(samples[np.random.default_rng(0).permutation(len(samples))[:MOST_DOTS]], float)


def _flattened(evaluator: Evaluator, points: Floats) -> tuple[Floats, list[str]]:
    """Two coordinates to draw, and their names."""
    names = coordinate_labels(evaluator.model.outline)
    if len(names) == 1:
        return np.column_stack([points, np.random.default_rng(0).random(len(points))]), [*names, "random offset"]
    if len(names) == 2:
        return points, names
    spread = points.std(axis=0)
    standard = (points - points.mean(axis=0)) / np.where(spread > 0, spread, 1)
    directions = np.linalg.svd(standard, full_matrices=False)[2][:2]
    return standard @ directions.T, ["first principal component", "second principal component"]


def _over_histogram(positions: Floats, values: Floats, across: str, names: list[str], axes: Axes) -> None:
    heights, edges = np.histogram(positions, bins=60)
    behind = axes.get_xaxis_transform()  # heights as a share of the panel, whatever the values' scale
    axes.stairs(0.3 * heights / heights.max(), edges, fill=True, color="0.88", transform=behind, zorder=0)
    legend(axes, [axes.plot(positions, column, ".", markersize=3, rasterized=True)[0] for column in values.T], names)
    label(axes, across, names[0].partition(":")[0] if len(names) == 1 else "", "over the samples (grey)")
