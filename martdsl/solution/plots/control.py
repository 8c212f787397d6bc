"""A control problem: its value, its policy and paths that follow it."""

from functools import partial

import numpy as np
from matplotlib.axes import Axes

from martdsl.solution.evaluation import Evaluator
from martdsl.solution.plots.cuts import Cutter
from martdsl.solution.plots.panel import Panel, label, widened
from martdsl.solution.plots.slices import Slicer
from martdsl.solution.points import control_labels
from martdsl.symbolic.outline import Floats

PATHS, STEPS, MOST_CONTROLS = 3, 200, 2
SETTLING = 0.4  # the share of an endless horizon's simulation that is drawn; the rest is more of the same noise
LEAST_RANGE = 0.1  # of a control's axis, as a share of its size


def panels(value: Slicer) -> list[Panel]:
    cutter = value.cutter
    policy = Slicer(
        cutter, cutter.evaluator.controls, lambda _: [f"policy {n}" for n in control_labels(cutter.outline)]
    )
    shown = [(value, 0), *((policy, place) for place in range(len(policy.names))[:MOST_CONTROLS])]
    in_plane = len(cutter.free) == 2
    return [*(one.plane_panel(place) if in_plane else one.profile(place) for one, place in shown), *_paths(cutter)]


def _paths(cutter: Cutter) -> list[Panel]:
    """A path has one colour in every panel."""
    if not cutter.evaluator.can_simulate:
        return []
    times, states, controls = _simulated(cutter.evaluator, cutter.start(), STEPS)
    if len(times) < STEPS // 2:  # all have left the domain early
        times, states, controls = _simulated(cutter.evaluator, cutter.start(), STEPS * min(STEPS // len(times), 10))
    if not cutter.outline.time and len(times) > STEPS:
        times, states, controls = times[: (end := int(SETTLING * len(times)))], states[:, :end], controls[:, :end]
    clock = cutter.names[-1] if cutter.outline.time else "time"

    def draw(values: Floats, name: str, least_share: float, axes: Axes) -> None:
        axes.plot(times[: values.shape[1]], values.T, linewidth=1)
        axes.set_ylim(widened(*axes.get_ylim(), least_share * float(np.nanmax(np.abs(values), initial=0))))
        label(axes, clock, name, f"{PATHS} paths under the policy")

    columns = cutter.free if len(cutter.free) == 2 else cutter.free[:1]
    first = 0
    for factor in cutter.outline.factors:  # an angle is drawn without its jumps
        if factor.shape == "periodic":
            for column, period in enumerate(factor.upper - factor.lower, first):
                states[:, :, column] = np.unwrap(states[:, :, column], period=period)
        first += len(factor.lower)
    return [
        *(partial(draw, states[:, :, column], cutter.names[column], 0) for column in columns),
        partial(draw, controls[:, :, 0], control_labels(cutter.outline)[0], LEAST_RANGE),
    ]


def _simulated(evaluator: Evaluator, start: Floats, steps: int) -> tuple[Floats, Floats, Floats]:
    """Times, states and controls. A path that leaves the domain stays where it left, and is not drawn after that."""
    times, states, controls, _ = evaluator.simulate(start, PATHS, 0, steps)
    arrival = np.argmax((states == states[:, -1:]).all(axis=2), axis=1)
    shown = (np.arange(len(times)) <= arrival[:, None])[:, : arrival.max() + 1, None]
    states, controls = (np.where(shown[:, : a.shape[1]], a[:, : shown.shape[1]], np.nan) for a in (states, controls))
    return times[: shown.shape[1]], states, controls
