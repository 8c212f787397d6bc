"""The box to be meshed, and the lines that the problem's own lengths ask for along each axis."""

from functools import cached_property

import numpy as np

from martdsl.errors import MartError
from martdsl.methods.elements.jumps.process import processes_of
from martdsl.methods.elements.mesh.grid import Mask
from martdsl.methods.elements.plan import features, reach
from martdsl.methods.elements.plan.reach import Lines
from martdsl.methods.elements.plan.stated import Stated
from martdsl.methods.elements.region import Region
from martdsl.symbolic.outline import Floats

FIRST_CELLS = {1: 16, 2: 4, 3: 2}  # along a bounded axis, by dimension
END_RATE = 8  # the end of time fades a disturbance as a loss at this rate would, per horizon
PADDING = 0.2  # round a curved domain, so that it does not touch its box
TOUCHING = 0.005  # the share of a wall that a domain has if it only touches it
MOST_ASPECT = 30  # axes whose lengths differ by more are taken to have different units
NEGLIGIBLE = 1e-6
JUMP_STEP = 2.5  # the ratio of the distances of lines that only a jump reaches
FURTHEST_AIM = 1e3  # of a control, in sizes of the reports' points
POWER_STEP = {1: 1.3, 2: 1.7, 3: 3}  # the ratio of the lines' distances from a wall where the data are infinite
# By dimension, lines where nothing fades: in spans of the features, or in the length that another axis lends.
UNFADED = {1: (1, 3, 9, 27), 2: (0.6, 2, 6, 18), 3: (0.6, 2.5)}
LENT = {1: (), 2: (0.4, 0.8, 1.3, 2), 3: (0.8, 2)}


class Extent:
    def __init__(self, stated: Stated, region: Region) -> None:
        self.stated, self.region, self.outline, self.size = stated, region, stated.outline, stated.size
        self._holes = np.zeros((0, self.size))
        self.bounds = (
            self._padded(self._closed(region.bounds)) if self.outline.region or region.balls else region.bounds
        )
        self.far: Mask = np.isinf(self.bounds)  # also a wall that no path reaches, where the data are infinite
        self._parts = self._scan()
        self.core = np.array([[part.core[0], part.core[-1]] for part in self._parts]).T

    def _closed(self, bounds: Floats) -> Floats:
        """An unbounded side ends where the cuts close the domain."""
        if np.isfinite(bounds).all():
            return bounds
        centres = np.vstack([self.stated.points, np.clip(0, *bounds)])
        if (seen := features.extent(self.region.holds, centres, *bounds)) is None:
            message = "the domain is empty, or too small a part of its box to find"
            raise MartError(message, self.outline.factors[0].span, "check its `where`")
        closed, span = np.isinf(bounds) & np.isfinite(seen), np.ptp(seen, axis=0)
        margin = PADDING * np.where(np.isfinite(span), span, np.where(closed, np.abs(seen), 0).max() + NEGLIGIBLE)
        bounds = np.where(closed, seen + np.outer([-1, 1], margin), bounds)
        holes = features.extent(lambda x: ~self.region.holds(x), centres, *bounds)
        self._holes = self._holes if holes is None else holes
        return bounds

    def _padded(self, bounds: Floats) -> Floats:
        """A wall that the domain only touches moves away from it."""
        box = np.where(np.isfinite(bounds), bounds, np.clip(0, *bounds))
        samples = np.random.default_rng(0).uniform(*box, (features.SAMPLES, self.size))
        padded, span = bounds.copy(), np.ptp(box, axis=0)
        for axis in np.flatnonzero(np.isfinite(bounds).all(axis=0) & ~self.region.periodic & (self.size > 1)):
            for side, way in enumerate((-1, 1)):
                near = np.where(np.arange(self.size) == axis, box[side] - way * 1e-9 * span, samples)
                padded[side, axis] += way * PADDING * span[axis] * (self.region.holds(near).mean() < TOUCHING)
        return padded

    def _scan(self) -> list[Lines]:
        named, spectral = np.clip(self.stated.points, *self.bounds), self.stated.is_spectral
        bounded = np.isfinite(self.bounds).all(axis=0)
        centre = np.where(bounded, np.where(bounded, self.bounds, 0).mean(axis=0), np.clip(0, *self.bounds))
        centre = named.mean(axis=0) if len(named) else centre
        parts = [Lines(np.zeros(0), ends, np.zeros(0)) for ends in self.bounds.T]
        for axis in [*range(self.size)] * (2 if spectral and self.size > 1 else 1):
            if not self.region.periodic[axis] and (spectral or not bounded[axis]):
                found = self._bound_lines(axis, centre) if spectral else None
                if found or not bounded[axis]:
                    parts[axis] = found or self._fading_lines(axis, centre, named[:, axis])
                if spectral or not len(named):
                    centre[axis] = parts[axis].core[[0, -1]].mean()
        return [self._completed(axis, parts, centre) for axis in range(self.size)]

    def _line(self, axis: int, centre: Floats, anchors: Floats) -> tuple[Floats, Floats]:
        positions = reach.scan_points(anchors if len(anchors) else centre[axis, None], *self.bounds[:, axis])
        return positions, np.where(np.arange(self.size) == axis, positions[:, None], centre)

    def _bound_lines(self, axis: int, centre: Floats) -> Lines | None:
        modes = (self.outline.eigenvalue and self.outline.eigenvalue.modes) or 1
        x, points = self._line(axis, centre, np.zeros(0))
        return reach.bound_lines(x, self.stated.coefficients(points, axis), modes, self.size)

    def _fading_lines(self, axis: int, centre: Floats, named: Floats) -> Lines:
        """Outwards from the reports, the holes, where the data vary, and where a control would like to be."""
        stated, control, holes = self.stated, self.outline.control, self._holes[:, axis]
        anchors = np.concatenate([named, holes[np.isfinite(holes)]])
        x, points = self._line(axis, centre, anchors)
        forcing, ends = stated.forcing(points), np.isinf(self.bounds[:, axis])
        sizes = np.nan_to_num(np.abs(np.hstack(forcing)), nan=0)
        singular = ~ends & reach.grows_at_walls(x, np.hstack(forcing), self.bounds[:, axis], bool(control))
        localised = not singular.any() and bool(np.all(sizes[[0, -1]][ends] <= NEGLIGIBLE * sizes.max(axis=0)))
        if (not len(named) or localised or self.outline.integrals.measures) and not singular.any():
            anchors = np.concatenate([anchors, *(reach.varying_range(x, part) for part in forcing)])
        if control:
            costs = (part.sum(axis=1) * (-1 if control.maximise else 1) for part in forcing)
            near = np.abs(x) < FURTHEST_AIM * (np.abs(anchors).max(initial=0) or 1)
            anchors = np.concatenate([anchors, *(reach.least_place(x[near], cost[near]) for cost in costs)])
        if self.outline.weighted_laplacian and (density := self.outline.density):
            logs = stated.operator.host.log_density(points)
            anchors, shells = np.append(anchors, reach.least_place(x, -logs)), logs + np.log(np.abs(x))
            if np.any(ends & (shells[[0, -1]] > shells[[32, -33]] - 1e-6) & (shells[[0, -1]] > -np.inf)):
                message = "this density has infinite mass: it does not decay along an unbounded side"
                raise MartError(message, density.span, "check its sign, or end the domain")
        anchors = anchors if len(anchors) else centre[axis, None]
        x, points = self._line(axis, centre, anchors)
        rate = END_RATE / stated.duration if stated.duration else 0.0
        lines = reach.fading_lines(
            x, stated.coefficients(points, axis), anchors, rate, localised and rate > 0, self.size
        )
        for side, own in enumerate((lines.below, lines.above)):
            wall, faded = self.bounds[side, axis], len(own) >= len(reach.FADINGS[self.size])
            self.far[side, axis] |= singular[side] and (faded or bool(control and control.in_diffusion))
            if self.far[side, axis] and singular[side] and not faded:  # a control can always keep away from it
                own = wall + (lines.core[-side] - wall) * np.geomspace(0.5, 0.01, 6)
                lines = lines._replace(above=own) if side else lines._replace(below=own)
        return lines

    def _completed(self, axis: int, parts: list[Lines], centre: Floats) -> Lines:
        """With a length from elsewhere for a side along which nothing fades."""
        below, core, above = parts[axis]
        sides, walls = [below, above], self.bounds[:, axis][np.isfinite(self.bounds[:, axis])]
        for side, way in enumerate((-1, 1)):
            edge, other = core[-side], (above, below)[side][:1]
            if self.far[side, axis] and len(sides[side]) < min(2, len(reach.BOUND_FADINGS[self.size])):
                own, lent = np.abs(np.concatenate([core, walls, other]) - edge).max(), self._lent(axis, parts, centre)
                own = own or abs(edge) or 1
                carried = self.size > 1 and (lent > own / 2 or self.outline.control)
                steps = max(lent, own) * np.array(LENT[self.size]) if carried else own * np.array(UNFADED[self.size])
                sides[side] = edge + way * steps
        if not self.stated.is_spectral or len(core) < 2:  # the core takes in the first lines round the anchors
            counts = [len(own) // 3 for own in sides]
            core = np.sort(np.concatenate([core, *(own[:count] for own, count in zip(sides, counts, strict=True))]))
            sides = [own[count:] for own, count in zip(sides, counts, strict=True)]
        return self._past_jumps(axis, Lines(sides[0], core, sides[1]), centre)

    def _past_jumps(self, axis: int, lines: Lines, centre: Floats) -> Lines:
        """A rare jump can pass over the spare layer, which then would not show that the mesh is too short."""
        sides, ends = [lines.below, lines.above], lines.core[[0, -1]]
        for process in processes_of(self.stated.operator):
            reached = process.reach(np.where(np.arange(self.size) == axis, ends[:, None], centre), axis)
            for side in np.flatnonzero(np.isinf(self.bounds[:, axis])):
                last = np.append(ends[side], sides[side])[-1] - ends.mean()
                if 1 < (ratio := (reached[side] - ends.mean()) / last) < np.inf:
                    steps = np.arange(1, np.log(min(ratio, reach.OFFSETS[-1])) / np.log(JUMP_STEP) + 1)
                    sides[side] = np.append(sides[side], ends.mean() + last * JUMP_STEP**steps)
        return Lines(sides[0], lines.core, sides[1])

    def _lent(self, axis: int, parts: list[Lines], centre: Floats) -> float:
        """For an axis without noise: how far the others carry it, or over what length it changes their drift."""
        lengths, stated = [0.0], self.stated
        x, points = self._line(axis, centre, np.zeros(0))
        for other, part in enumerate(parts):
            lines = np.concatenate([part.below[:2], part.core, part.above[:2]])
            if other == axis or not 0 < np.ptp(lines) < np.inf:
                continue
            ends = np.where(np.arange(self.size) == other, np.array([[lines.min()], [lines.max()]]), centre)
            drifts = stated.coefficients(np.vstack([ends, centre, points]), other).drift[:, 0]
            if (own := np.ptp(drifts[:2]) / 2) > 0 and np.any(changed := np.abs(drifts[3:] - drifts[2]) > own):
                lengths.append(np.abs(x - centre[axis])[changed].min())
            lengths.append(np.abs(stated.coefficients(ends, axis).drift).max() * stated.duration / 2)
        return float(max(lengths))

    @cached_property
    def lines(self) -> list[Floats]:
        lines, spans = [], np.ptp(self.core, axis=0)
        for axis, part in enumerate(self._parts):
            walls = self.bounds[:, axis][~self.far[:, axis]]
            own = np.unique(np.concatenate(part))
            if len(walls) == 2 and np.ptp(part.core) > np.ptp(walls) / 2:
                count = FIRST_CELLS[self.size] * (2 if self.stated.duration and self.size == 1 else 1)
                if spans.max() < MOST_ASPECT * spans.min() and not self.stated.is_spectral:
                    count = int(count * min(spans[axis] / spans.min(), 4))
                count = max(count, 4) if self.region.periodic[axis] or self.region.balls else count
                own = np.linspace(*walls, max(count, len(part.core) - 1) + 1)
            for wall in self.bounds[self.far[:, axis] & np.isfinite(self.bounds[:, axis]), axis]:
                gaps = np.abs(own - wall)  # the data are a power of the distance from it, or its logarithm
                steps = np.arange(np.log(gaps.min()), np.log(gaps.max()), np.log(POWER_STEP[self.size]))
                own = merged(wall + np.sign(own[0] - wall) * np.exp(steps), own)
            lines.append(merged(own, walls))
        return lines


def merged(lines: Floats, kept: Floats) -> Floats:
    """Both, less those of `lines` that would leave a sliver beside one of `kept`."""
    if len(lines) < 2 or not len(kept):
        return np.union1d(lines, kept)
    spacing = np.minimum(*(np.pad(np.diff(lines), pad, "edge") for pad in ((1, 0), (0, 1))))
    return np.union1d(lines[np.abs(lines[:, None] - kept).min(axis=1) > 0.35 * spacing], kept)
