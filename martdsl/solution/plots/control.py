"""A control problem: its value, its policy and paths that follow it."""

from functools import partial

import numpy as np
from matplotlib.axes import Axes

from martdsl.solution.evaluation import Evaluator
from martdsl.solution.plots.panel import Panel, label, widened
from martdsl.solution.plots.slices import Slicer
from martdsl.solution.points import control_labels
from martdsl.symbolic.outline import Floats

PATHS, STEPS, MOST_CONTROLS = 20, 200, 4
LEAST_RANGE = 0.1  # of a control's axis, as a share of its size


def panels(evaluator: Evaluator) -> list[Panel]:
    slicer = Slicer(evaluator)
    times, states, controls = _paths(evaluator, slicer.start(), STEPS)
    if len(times) < STEPS // 2:  # all have left the domain early
        times, states, controls = _paths(evaluator, slicer.start(), STEPS * min(STEPS // len(times), 10))
    names = control_labels(slicer.outline)[:MOST_CONTROLS]

    least_range = LEAST_RANGE * float(np.nanmax(np.abs(controls[:, :, 0])))

    def paths(values: Floats, name: str, least_range: float, axes: Axes) -> None:
        axes.plot(times[: values.shape[1]], values.T, linewidth=0.7, alpha=0.7)
        axes.set_ylim(widened(*axes.get_ylim(), least_range))
        label(axes, slicer.names[-1], name, "paths under the policy")

    return [
        partial(slicer.line, evaluator.values, slicer.components, slicer.least_range(0), "value"),
        partial(slicer.line, evaluator.controls, names, least_range, "policy"),
        partial(paths, states[:, :, 0], slicer.names[0], 0),
        partial(paths, controls[:, :, 0], names[0], least_range),
    ]


def _paths(evaluator: Evaluator, start: Floats, steps: int) -> tuple[Floats, Floats, Floats]:
    """Times, states and controls. A path that leaves the domain stays where it left, and is not drawn after that."""
    times, states, controls, _ = evaluator.policy.simulate(start, PATHS, 0, steps)
    arrival = np.argmax((states == states[:, -1:]).all(axis=2), axis=1)
    shown = (np.arange(len(times)) <= arrival[:, None])[:, : arrival.max() + 1, None]
    states, controls = (np.where(shown[:, : a.shape[1]], a[:, : shown.shape[1]], np.nan) for a in (states, controls))
    return times[: shown.shape[1]], states, controls
