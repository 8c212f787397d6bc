"""Panels of a function of the solution: curves along a line, a heat map of a plane, dots against a weighted sum."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from matplotlib.axes import Axes

from martdsl.errors import MartError
from martdsl.solution.plots import panel
from martdsl.solution.plots.cuts import Cutter, Function
from martdsl.solution.plots.panel import MOST_PANELS, Panel, as_columns, label, legend
from martdsl.solution.points import space_variables
from martdsl.symbolic.outline import Floats

LINE_POINTS, PLANE_SIDE, MOST_LINES = 401, 161, 8
PLANE_ENTRIES = 2_000_000  # coordinates in all of a plane's points, which bounds the time in many dimensions
EVEN = 0.25  # weights whose spread is below this share of their mean are drawn as a plain mean
MOST_TERMS, SLIGHT = 3, 0.05  # an axis names so many terms of a sum, and none below this share of the mean weight


class Slicer:
    """Draws one function, whose components have these names."""

    def __init__(self, cutter: Cutter, function: Function, names: Callable[[tuple[int, ...]], list[str]]) -> None:
        self.cutter, self.function = cutter, function
        typical = function(cutter.cloud)
        self.names, self.typical = names(typical.shape[1:]), as_columns(typical)

    def panels(self, along: Sequence[str] = ()) -> list[Panel]:
        if along:
            return self._asked(along)
        cutter, time = self.cutter, len(self.cutter.instants) > 1
        if len(cutter.free) == 1 and not time:
            return [partial(self.line, cutter.free[0], None)]
        if len(self.names) > 1:
            return [self.plane_panel(component) for component in range(len(self.names))[:MOST_PANELS]]
        return [self.profile(0)] + [self.plane_panel(0)] * (cutter.ridge is None or bool(cutter.given))

    def profile(self, component: int) -> Panel:
        """Against the one sum or the one coordinate that matters most."""
        if (weights := self.cutter.ridge) is None or self.cutter.given.keys() - {self.cutter.dimension}:
            return partial(self.line, self.cutter.liveliest(self.function, component, 1)[0], component)
        if weights.std() < EVEN * weights.mean():
            weights, variables = np.full_like(weights, 1 / len(weights)), space_variables(self.cutter.outline)
            name = f"mean of {', '.join(variable.name for variable in variables)}"
        else:
            order = np.argsort(-np.abs(weights))[: np.count_nonzero(np.abs(weights) > SLIGHT / len(weights))]
            largest = order[:MOST_TERMS]
            name = " ".join(f"{weights[column]:+.2g} {self.cutter.names[column]}" for column in largest).lstrip("+")
            name += " + ..." * (len(order) > MOST_TERMS)
        return partial(self.dots, lambda points: points[:, : len(weights)] @ weights, name, component)

    def plane_panel(self, component: int) -> Panel:
        """Over the two coordinates that matter most, or the only one and time."""
        columns = self.cutter.liveliest(self.function, component, 2)
        return partial(self.plane, [*columns, self.cutter.dimension][:2], component)

    def line(self, column: int, component: int | None, axes: Axes) -> None:
        """Every component or, with time, one at several times."""
        cutter, curves, anchors = self.cutter, {}, []
        instants = cutter.instants[:1] if column == cutter.dimension else sorted(cutter.instants)  # type: ignore[type-var]
        for instant in instants:
            window = cutter.over_time() if column == cutter.dimension else cutter.window(instant)
            points = cutter.grid(window, [column], LINE_POINTS)
            values = cutter.values(self.function, points)
            anchors.append(window.anchor)
            if len(instants) > 1:
                curves[f"{cutter.names[-1]} = {instant:.3g}"] = points[:, column], values[:, component or 0]
            else:
                shown = range(len(self.names))[:MOST_LINES] if component is None else [component]
                curves = {self.names[place]: (points[:, column], values[:, place]) for place in shown}
        _require_some(np.array([curve[1] for curve in curves.values()]))
        legend(axes, [axes.plot(*curve)[0] for curve in curves.values()], list(curves))
        axes.set_ylim(panel.widened(*axes.get_ylim(), self.least_range(component or 0)))
        varied = [column, *([cutter.dimension] if len(instants) > 1 else [])]
        name = "" if component is None and len(self.names) > 1 else self.names[component or 0]
        label(axes, cutter.names[column], name.partition(":")[0], cutter.caption(anchors, varied))

    def plane(self, pair: list[int], component: int, axes: Axes) -> None:
        cutter = self.cutter
        window = cutter.over_time() if cutter.dimension in pair else cutter.window(cutter.instants[0])
        side = min(PLANE_SIDE, int(np.sqrt(PLANE_ENTRIES / len(cutter.names))))
        points = cutter.grid(window, pair, side)
        values = _require_some(cutter.values(self.function, points)[:, component])
        if cutter.dimension in pair and cutter.by_paths:
            values[~cutter.within_spread(points, min(pair))] = np.nan
        across, up, height = (part.reshape(side, side) for part in (*points[:, pair].T, values))
        colours = panel.colours(height, self.least_range(component))
        panel.colour_bar(axes, axes.pcolormesh(across, up, height, shading="gouraud", rasterized=True, **colours))
        if cutter.dimension not in pair and 1 / 3 < np.ptp(across) / np.ptp(up) < 3:
            axes.set_aspect("equal")
        title = f"{self.names[component]}\n{cutter.caption([window.anchor], pair)}".strip()
        label(axes, cutter.names[pair[0]], cutter.names[pair[1]], title)

    def dots(self, abscissa: Function, name: str, component: int, axes: Axes) -> None:
        """At typical points, so that their scatter shows how much else matters."""
        cutter, drawn = self.cutter, {}
        for instant in sorted(cutter.instants):  # type: ignore[type-var]
            points = cutter.near(instant)
            across, up = (cutter.values(function, points) for function in (abscissa, self.function))
            if across.shape[1] > 1:
                raise MartError(f"{name} is not one number at each point", remedy="name an entry, a sum or a norm")
            when = "" if instant is None else f"{cutter.names[-1]} = {instant:.3g}"
            drawn[when] = axes.plot(across, up[:, component], ".", markersize=3, rasterized=True)[0]
        legend(axes, list(drawn.values()), list(drawn))
        title = ", ".join(["at typical points", *filter(None, drawn if len(drawn) == 1 else ())])
        label(axes, name, self.names[component].partition(":")[0], title)

    def least_range(self, component: int) -> float:
        """Of an axis or a colour scale: well above the solution's error."""
        share = np.clip(20 * (self.cutter.evaluator.record.outcome.solution_error or 0), 1e-3, 0.05)
        return float(share * np.nanmax(np.abs(self.typical[:, component])))

    def _asked(self, along: Sequence[str]) -> list[Panel]:
        components = range(len(self.names))[:MOST_PANELS]
        columns = [column for name in along if (column := self.cutter.column(name)) is not None]
        if len(along) == 1 and not columns:
            abscissa = partial(self.cutter.evaluator.expression, along[0])
            return [partial(self.dots, abscissa, along[0], component) for component in components]
        if len(along) == 1:
            together = len(self.cutter.instants) == 1 or columns[0] == self.cutter.dimension
            return [partial(self.line, columns[0], component) for component in ([None] if together else components)]
        if len(along) == len(set(columns)) == 2:
            return [partial(self.plane, columns, component) for component in components]
        remedy = f"name one or two coordinates, such as {self.cutter.names[0]}, or one expression"
        raise MartError(f"there is no cut along {', '.join(along)}", remedy=remedy)


def _require_some(values: Floats) -> Floats:
    if np.isnan(values).all():
        raise MartError("the solution is known nowhere on this cut", remedy="choose another point with --at")
    return values
