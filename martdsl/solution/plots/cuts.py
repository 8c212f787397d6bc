"""Where to cut a solution: through which point, along which coordinates, and how far."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from martdsl.errors import MartError
from martdsl.methods import NEURAL_METHODS
from martdsl.solution.evaluation import Evaluator
from martdsl.solution.plots.panel import as_columns
from martdsl.solution.points import coordinate_labels, coordinate_names, space_variables, time_name
from martdsl.symbolic.outline import Floats

type Function = Callable[[Floats], Floats]

CLOUD, SLAB = 4000, 400  # typical points: in all, and nearest to one time
INSTANTS = 5
VISIBLE = 3e-3  # of a mode's peak: less is not seen in a picture
FILLED = 0.2  # a box that the cloud fills less of is cropped, but in many dimensions no cloud fills a ball
OPEN = np.array([[-np.inf], [np.inf]])
TAIL, MARGIN = 0.002, 0.05  # an open side is drawn to this quantile of the cloud, and this share of the span beyond
CANDIDATES, PROBE_LINES, PROBE_POINTS = 12, 8, 33  # the search for the coordinates that show the most
CLEARLY_MORE = 1.1  # a later coordinate must show this much more than an earlier one, so that noise does not choose
RIDGE = 0.9  # the share of the squared gradient from which a function counts as one of a single weighted sum
ONE_COORDINATE = 0.98  # and from which that sum is just one coordinate
MOST_NAMED = 4  # held coordinates in a caption


@dataclass(frozen=True)
class View:
    """What the user asked to see."""

    expression: str | None = None
    along: Sequence[str] = ()
    at: Mapping[str, ArrayLike | str] = field(default_factory=dict)


class Window(NamedTuple):
    """A point to cut through, and how far each column of a point may range."""

    anchor: Floats
    lower: Floats
    upper: Floats


class Cutter:
    def __init__(self, evaluator: Evaluator, view: View) -> None:
        self.evaluator, self.outline = evaluator, evaluator.model.outline
        cloud = evaluator.field.typical_points(CLOUD, 0)
        cloud = cloud[np.sort(np.unique(cloud, axis=0, return_index=True)[1])]  # a run may keep fewer, and repeat them
        self.cloud = cloud[evaluator.covers(cloud)]
        if self.outline.eigenvalue and self.outline.dimension <= 3:  # a mesh reaches far beyond its modes
            sizes = np.abs(as_columns(evaluator.values(self.cloud)))
            self.cloud = self.cloud[np.any(sizes >= VISIBLE * sizes.max(axis=0), axis=1)]
        self.names = [*coordinate_labels(self.outline), *([time_name(self.outline)] if self.outline.time else [])]
        self.dimension = len(self.names) - bool(self.outline.time)
        self.by_paths = evaluator.record.settings.method in NEURAL_METHODS  # it is accurate only where they went
        self.given: dict[int, float] = {}  # by column
        held = {column for name, value in view.at.items() for column in self._give(name, value)}
        self.discrete = [self.names.index(f.name) for f in self.outline.factors if f.shape == "regime"]
        continuous = [column for column in range(self.dimension) if column not in self.discrete]
        self.free = [column for column in continuous if column not in held] or continuous

    def column(self, name: str) -> int | None:
        """A coordinate may be named as the file writes it, x[2], or as a table does, x2."""
        names = (self.names, coordinate_names(self.outline))
        return next(
            (known.index(spelt) for known in names for spelt in (name, name.replace(" ", "")) if spelt in known), None
        )

    @property
    def instants(self) -> list[float | None]:
        """The first is the one to show if there is room for one only: the farthest from the data."""
        if (time := self.outline.time) is None:
            return [None]
        if self.dimension in self.given:
            return [self.given[self.dimension]]
        ends = (time.start, time.end) if time.data_at_end else (time.end, time.start)
        return [*np.linspace(*ends, INSTANTS)]

    def near(self, instant: float | None) -> Floats:
        """Typical points, moved to this time."""
        if instant is None:
            return self.cloud
        near = self.cloud[np.argsort(np.abs(self.cloud[:, -1] - instant))[:SLAB]]
        near[:, -1] = instant
        return near

    def window(self, instant: float | None) -> Window:
        near = self.near(instant)
        lower, upper = self._ranges(near if self.by_paths else self.cloud)
        anchors = np.array([*self._centres, self._most_central(near)])
        anchors[:, list(self.given)] = list(self.given.values())
        if instant is not None:
            anchors[:, -1] = instant
        return Window(anchors[np.argmax(self.evaluator.covers(anchors))], lower, upper)

    def over_time(self) -> Window:
        return Window(self.window(self.instants[0]).anchor, *self._ranges(self.cloud))

    def within_spread(self, points: Floats, column: int) -> NDArray[np.bool_]:
        """Whether a coordinate is within its range at the point's own time. A solution is rough where no path goes."""
        times = np.linspace(*self._bounds[:, -1], 2 * INSTANTS)
        ranges = np.array([self._ranges(self.near(instant)) for instant in times])[:, :, column]
        lower, upper = (np.interp(points[:, -1], times, side) for side in ranges.T)
        return np.asarray((lower <= points[:, column]) & (points[:, column] <= upper))

    def values(self, function: Function, points: Floats) -> Floats:
        """A column for each component, and NaN where the solution is not known."""
        known = self.evaluator.covers(points)
        found = as_columns(function(points[known] if known.any() else self.cloud[:1]))
        values = np.full((len(points), found.shape[1]), np.nan)
        values[known] = found[: np.count_nonzero(known)]
        return values

    def grid(self, window: Window, columns: Sequence[int], side: int) -> Floats:
        marks = np.linspace(window.lower, window.upper, side).T[list(columns)]
        points = np.tile(window.anchor, (side ** len(columns), 1))
        points[:, list(columns)] = np.stack(np.meshgrid(*marks), axis=-1).reshape(len(points), -1)
        return points

    def liveliest(self, function: Function, component: int, count: int) -> list[int]:
        """The coordinates along which the function rises and falls the most, as along a bond and not across it."""
        if len(self.free) <= count:
            return self.free
        steepness = np.sqrt(np.mean(self._slopes**2, axis=0)) * self.cloud.std(axis=0)[: self.dimension]
        scores = {column: steepness[column] for column in self.free}
        instant, candidates = self.instants[0], _best(scores, CANDIDATES)
        window = self.window(instant)
        # The cut itself counts as much as all the other lines, which are there in case it lies in a nodal plane.
        anchors, weights = [window.anchor, *self.near(instant)[:PROBE_LINES]], [PROBE_LINES, *[1] * PROBE_LINES]
        lines = [self.grid(window._replace(anchor=a), [c], PROBE_POINTS) for c in candidates for a in anchors]
        values = self.values(function, np.concatenate(lines))[:, component].reshape(len(candidates), len(anchors), -1)
        variation = np.nansum(np.abs(np.diff(values)), axis=2) @ weights[: len(anchors)]
        return _best(dict(zip(candidates, variation, strict=True)), count)

    @cached_property
    def ridge(self) -> Floats | None:
        """The weights of one sum of many coordinates that the solution mostly depends on, such as a basket."""
        if len(self.free) < 3 or not self._slopes.any():
            return None
        _, sizes, directions = np.linalg.svd(self._slopes, full_matrices=False)
        weights = directions[0] / np.copysign(np.abs(directions[0]).sum(), directions[0].sum())
        is_ridge = sizes[0] ** 2 > RIDGE * np.sum(sizes**2) and np.max(directions[0] ** 2) < ONE_COORDINATE
        return weights if is_ridge else None

    def caption(self, anchors: Sequence[Floats], varied: Sequence[int]) -> str:
        """Where the cuts were made."""
        held = [column for column in range(len(self.names)) if column not in varied]
        if np.ptp(np.array(anchors)[:, held], axis=0).any():
            return "through a typical point at each time"
        anchor, space = anchors[0], [column for column in held if column < self.dimension]
        parts = [f"{self.names[column]} = {anchor[column]:z.3g}" for column in held]
        if len(space) > 2 and not np.ptp(anchor[space]):
            parts[: len(space)] = [f"other coordinates = {anchor[space[0]]:z.3g}"]
        elif len(space) > MOST_NAMED:
            parts[MOST_NAMED - 1 : len(space)] = ["..."]
        return ", ".join(parts)

    def start(self) -> Floats:
        """Where paths begin, without the time."""
        anchor = self.window(self.outline.time.start if self.outline.time else None).anchor[: self.dimension]
        if self.outline.start and not self.given:
            law = self.outline.start.components[0]
            return np.asarray(law.mean if hasattr(law, "mean") else (law.lower + law.upper) / 2)
        return anchor

    def _give(self, name: str, value: ArrayLike | str) -> list[int]:
        """Notes the value, and returns the column that it holds. A whole vector holds none: it is cut through."""
        variables = space_variables(self.outline)
        ends = np.cumsum([variable.size for variable in variables])
        whole = {v.name: list(range(end - v.size, end)) for v, end in zip(variables, ends, strict=True)}
        single = self.column(name)
        if single is None and name not in whole:
            raise MartError(
                f"{name} is not a variable of this problem", remedy=f"give {', '.join(self.names[:MOST_NAMED])}"
            )
        columns = whole[name] if single is None else [single]
        try:
            numbers = self.evaluator.expression(value, self.cloud[:1])[0] if isinstance(value, str) else value
            self.given |= zip(columns, np.broadcast_to(np.asarray(numbers, float), len(columns)), strict=True)
        except (TypeError, ValueError):
            raise MartError(f"{name} takes {len(columns)} number(s), not {value}") from None
        return [] if single is None else columns

    @cached_property
    def _slopes(self) -> Floats:
        gradient = np.asarray(self.evaluator.field.at(self.cloud[:SLAB], 1).gradient)
        return np.nan_to_num(gradient.reshape(-1, gradient.shape[-1])[:, : self.dimension])

    @cached_property
    def _centres(self) -> list[Floats]:
        """Points to cut through, the best first: one that the file asks about, and the middle in round numbers."""
        lower, upper = self._ranges(self.cloud)
        middle = np.where(np.isfinite(self._bounds).all(axis=0), (lower + upper) / 2, np.median(self.cloud, axis=0))
        unit = 10 ** np.floor(np.log10(np.maximum((upper - lower) / 4, np.finfo(float).tiny)))
        middle = np.where(np.abs(middle) < MARGIN * (upper - lower), 0, np.round(middle / unit, 1) * unit)
        middle[self.discrete] = 1
        asked = [report.point for report in self.outline.reports if report.point is not None]
        return [*(np.resize(point, len(middle)) for point in asked[: not self.outline.eigenvalue]), middle]

    def _most_central(self, points: Floats) -> Floats:
        """In many dimensions the middle of a cloud is far from all of its points, and may be out of reach."""
        return np.asarray(points[np.argmin(np.sum((points - np.median(points, axis=0)) ** 2, axis=1))])

    @cached_property
    def _bounds(self) -> Floats:
        sides = [np.array([factor.lower, factor.upper]) for factor in self.outline.factors]
        sides = sides or [np.tile(OPEN, self.dimension)]
        time = self.outline.time
        return np.hstack([*sides, *([np.array([[time.start], [time.end]])] if time else [])])

    def _ranges(self, points: Floats) -> tuple[Floats, Floats]:
        """A side of the domain is drawn if the opposite one is finite too, or if the points come near it."""
        low, high = np.quantile(points, [TAIL, 1 - TAIL], axis=0)
        span, (lower, upper) = high - low, self._bounds
        closed = np.isfinite(upper - lower) & ((span > FILLED * (upper - lower)) | (self.dimension > 3))
        return (
            np.where(closed | (low - lower < span / 2), lower, low - MARGIN * span),
            np.where(closed | (upper - high < span / 2), upper, high + MARGIN * span),
        )


def _best(scores: Mapping[int, float], count: int) -> list[int]:
    left = dict(scores)
    chosen: list[int] = []
    while left and len(chosen) < count:
        most = max(left.values())
        chosen.append(next((column for column, score in left.items() if CLEARLY_MORE * score >= most), min(left)))
        del left[chosen[-1]]
    return sorted(chosen)
