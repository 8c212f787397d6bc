"""Panels against time: a solve's error, and a filter's track."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import NDArray

from martdsl.solution.plots.panel import Panel, label, legend
from martdsl.solution.points import coordinate_labels, time_name
from martdsl.solution.record import Record, tolerance
from martdsl.symbolic.outline import Outline

MOST_TRACKS, MOST_MARKS = 4, 50


def history(record: Record) -> list[Panel]:
    series = {
        "residual": [(moment.seconds, moment.residual) for moment in record.history if moment.residual],
        "stated relative error": [(moment.seconds, moment.error) for moment in record.history if moment.error],
    }
    series = {name: points for name, points in series.items() if points}

    def panel(axes: Axes) -> None:
        styles = {"residual": "C0.-", "stated relative error": "C1o-"}
        lines = {name: axes.semilogy(*np.transpose(points), styles[name])[0] for name, points in series.items()}
        if wanted := tolerance(record.settings):
            lines["tolerance"] = axes.axhline(wanted, color="grey", linestyle="--")
        axes.set_xlim(0, 1.05 * record.history[-1].seconds)
        label(axes, "seconds", next(iter(lines)) if len(lines) == 1 else "", "error against time")
        legend(axes, list(lines.values()), list(lines))

    return [panel] if len({value for points in series.values() for _, value in points}) > 1 else []


def track(outline: Outline, arrays: Mapping[str, NDArray[Any]]) -> list[Panel]:
    def panel(place: int, name: str, axes: Axes) -> None:
        times, mean = arrays["track_t"], arrays["track_mean"][:, place]
        band = 1.96 * np.sqrt(arrays["track_covariance"][:, place, place])
        sparse = len(times) <= MOST_MARKS  # between far times the posterior is wider than the band
        drawn: dict[str, Any] = {
            "posterior mean": axes.plot(times, mean, "C0o-" if sparse else "C0", markersize=4)[0],
            "± 1.96 standard deviations": axes.fill_between(times, mean - band, mean + band, color="C0", alpha=0.2),
        }
        if "track_truth" in arrays:
            drawn["simulated truth"] = axes.plot(times, arrays["track_truth"][:, place], "k", linewidth=0.8)[0]
        label(axes, time_name(outline), name, "at the dots, joined by straight lines" if sparse else "")
        if place == 0:
            legend(axes, list(drawn.values()), list(drawn))

    return [partial(panel, place, name) for place, name in enumerate(coordinate_labels(outline)[:MOST_TRACKS])]
