"""A control problem: its value, its policy and paths that follow it."""

from functools import partial

from matplotlib.axes import Axes

from martdsl.solution.evaluation import Evaluator
from martdsl.solution.plots.panel import Panel, label
from martdsl.solution.plots.slices import Slicer
from martdsl.solution.points import control_names
from martdsl.symbolic.outline import Floats

PATHS, STEPS, MOST_CONTROLS = 20, 200, 4


def panels(evaluator: Evaluator) -> list[Panel]:
    slicer = Slicer(evaluator)
    times, states, controls, _ = evaluator.policy.simulate(slicer.start(), PATHS, 0, STEPS)
    names = control_names(slicer.outline)[:MOST_CONTROLS]

    def paths(values: Floats, name: str, axes: Axes) -> None:
        axes.plot(times[: values.shape[1]], values.T, linewidth=0.7, alpha=0.7)
        label(axes, slicer.names[-1], name, "paths under the policy")

    return [
        partial(slicer.line, evaluator.values, slicer.components),
        partial(slicer.line, evaluator.controls, names),
        partial(paths, states[:, :, 0], slicer.names[0]),
        partial(paths, controls[:, :, 0], names[0]),
    ]
