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
    times, states, controls, _ = evaluator.policy.simulate(slicer.start(), PATHS, 0, STEPS)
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
