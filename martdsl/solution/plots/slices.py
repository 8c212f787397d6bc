"""Lines and planes through a solution, kept to where it is known."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes

from martdsl.errors import MartError
from martdsl.problem.domain import Domain
from martdsl.problem.place import on_host
from martdsl.solution.evaluation import Evaluator
from martdsl.solution.plots import panel
from martdsl.solution.plots.panel import Panel, as_columns, label, legend
from martdsl.solution.points import coordinate_labels, time_name
from martdsl.symbolic.outline import Floats

Function = Callable[[Floats], Floats]
CLOUD, SLAB = 4000, 400  # typical points: in all, and nearest to one time
LINE_POINTS, PLANE_SIDE, MOST_LINES = 241, 161, 8


class Window(NamedTuple):
    """A point to slice through, and how far each column of a point may range."""

    anchor: Floats
    lower: Floats
    upper: Floats


class Slicer:
    def __init__(self, evaluator: Evaluator) -> None:
        self.evaluator, self.outline = evaluator, evaluator.model.outline
        self.domain = Domain(on_host(evaluator.program))
        self.cloud = evaluator.field.typical_points(CLOUD, 0)
        self.names = [*coordinate_labels(self.outline), time_name(self.outline)]
        self.bounded = bool(self.domain.finite.all())
        self.values = as_columns(evaluator.values(self.cloud))
        self.components = panel.component_names(evaluator, self.values.shape[1])

    def panels(self) -> list[Panel]:
        along_line = partial(self.line, self.evaluator.values, self.components, self.least_range(0), "")
        if self.outline.time and not self.bounded:
            return [along_line, self.under_paths]
        if self.outline.dimension == 1 and not self.outline.time:
            return [along_line]
        planes: list[Panel] = [partial(self.plane, mode) for mode in range(len(self.components))]
        return planes[: panel.MOST_PANELS] if len(planes) > 1 else [along_line, *planes]

    def least_range(self, component: int) -> float:
        """Of an axis or a colour scale: well above the solution's error."""
        share = np.clip(20 * (self.evaluator.record.outcome.solution_error or 0), 1e-3, 0.05)
        return float(share * np.max(np.abs(self.values[:, component])))

    def line(self, function: Function, names: Sequence[str], least_range: float, title: str, axes: Axes) -> None:
        """Along the first coordinate: every component, or with time the first at several times."""
        curves = {}
        for instant in self._instants():
            points, values = self._slice(function, self._window(instant), [0], LINE_POINTS)
            if instant is None:
                curves = {
                    name: (points[:, 0], column) for name, column in zip(names[:MOST_LINES], values.T, strict=False)
                }
            else:
                curves[f"{self.names[-1]} = {instant:.3g}"] = points[:, 0], values[:, 0]
        legend(axes, [axes.plot(*curve)[0] for curve in curves.values()], list(curves))
        name = names[0] if len(names) == 1 or self.outline.time else ""
        axes.set_ylim(panel.widened(*axes.get_ylim(), least_range))
        label(axes, self.names[0], name.partition(":")[0], f"{title}\n{self._through([0])}".strip())

    def plane(self, component: int, axes: Axes) -> None:
        """Over two coordinates, or the only one and time."""
        time, title = self.outline.time, self.components[component]
        instant = None if time is None else time.start if time.data_at_end else time.end
        if instant is not None and self.outline.dimension > 1:
            title += f" at {self.names[-1]} = {instant:.3g}"
        pair = self._liveliest_pair(component) if len(self.components) > 1 else [0, 1]
        points, values = self._slice(self.evaluator.values, self._window(instant), pair, PLANE_SIDE)
        across, up, height = (a.reshape(PLANE_SIDE, -1) for a in (*points[:, pair].T, values[:, component]))
        if np.isfinite(height).any():
            colours = panel.colours(height, self.least_range(component))
            panel.colour_bar(axes, axes.pcolormesh(across, up, height, shading="gouraud", rasterized=True, **colours))
        if self.outline.dimension > 1 and 1 / 3 < np.ptp(across) / np.ptp(up) < 3:
            axes.set_aspect("equal")
        label(axes, self.names[pair[0]], self.names[pair[1]], f"{title}\n{self._through(pair)}".strip())

    def under_paths(self, axes: Axes) -> None:
        panel.coloured_dots(axes, self.cloud[:, -1], self.cloud[:, 0], self.values[:, 0])
        label(axes, self.names[-1], self.names[0], f"{self.components[0]} where the paths go")

    def start(self) -> Floats:
        """Where paths begin, without the time."""
        if self.outline.start:
            law = self.outline.start.components[0]
            return np.asarray(law.mean if hasattr(law, "mean") else (law.lower + law.upper) / 2)
        point = self._report_point()
        return (self._window(self._instants()[0]).anchor if point is None else point)[: self.outline.dimension]

    def _instants(self) -> list[float | None]:
        time = self.outline.time
        return [None] if time is None else [*np.linspace(time.start, time.end, 5)]

    def _report_point(self) -> Floats | None:
        return next((report.point for report in self.outline.reports if report.point is not None), None)

    def _liveliest_pair(self, mode: int) -> list[int]:
        """The two coordinates that a mode changes most along; of equals, the first."""
        slopes = np.asarray(self.evaluator.field.at(self.cloud[:SLAB], 1).gradient)[:, mode]
        change = np.sqrt(np.mean(slopes**2, axis=0)) * self.cloud.std(axis=0)
        lively = change > max(change.max() / 2, self.least_range(mode))
        return sorted(np.argsort(~lively, kind="stable")[:2].tolist())

    def _through(self, varied: list[int]) -> str:
        held = [column for column in range(self.outline.dimension) if column not in varied]
        if not held:
            return ""
        if not self.bounded:
            return "other coordinates at " + ("each time's central point" if self.outline.time else "a central point")
        anchor = self._window(self._instants()[0]).anchor[held]
        if np.ptp(anchor) == 0:
            return f"{self.names[held[0]] if len(anchor) == 1 else 'other coordinates'} = {anchor[0]:.3g}"
        return "other coordinates at an inner point"

    def _window(self, instant: float | None) -> Window:
        dimension, domain, time = self.outline.dimension, self.domain, self.outline.time
        near = self.cloud if instant is None else self.cloud[np.argsort(np.abs(self.cloud[:, -1] - instant))[:SLAB]]
        lower, middle, upper = np.quantile(near, [0.002, 0.5, 0.998], axis=0)
        # In many dimensions the middle of an unbounded cloud is far from all of its points, so take one of them.
        anchor = near[np.argmin(np.sum((near - middle)[:, :dimension] ** 2, axis=1))].copy()
        lower[:dimension] = np.where(domain.finite, domain.lower, lower[:dimension])
        upper[:dimension] = np.where(domain.finite, domain.upper, upper[:dimension])
        if time and instant is not None:
            anchor[-1], lower[-1], upper[-1] = instant, time.start, time.end
        if self.bounded:
            centre = np.concatenate([(domain.lower + domain.upper) / 2, anchor[dimension:]])
            anchor = centre if domain.clearance(centre[None])[0] > 0 else anchor
        return Window(anchor, lower, upper)

    def _slice(self, function: Function, window: Window, columns: list[int], side: int) -> tuple[Floats, Floats]:
        """A grid and the function on it, NaN outside the domain. The grid shrinks until the solution is known on it."""
        anchor = window.anchor
        for share in 0.7 ** np.arange(8):
            lower, upper = (anchor + share * (end - anchor) for end in (window.lower, window.upper))
            marks = np.linspace(lower, upper, side).T[columns]
            points = np.tile(anchor, (side ** len(columns), 1))
            points[:, columns] = np.stack(np.meshgrid(*marks), axis=-1).reshape(len(points), -1)
            inside = self.domain.clearance(points)[:, None] >= -1e-12 * np.ptp(marks[0])
            try:
                return points, np.where(inside, as_columns(function(np.where(inside, points, self.cloud[0]))), np.nan)
            except MartError:
                continue
        return points, np.full((len(points), len(self.components)), np.nan)
