"""The first mesh: the extent's lines, and every switch, pole and narrow feature that the file states."""

from functools import cached_property

import numpy as np

from martdsl.errors import MartError, UnsupportedError
from martdsl.methods.elements.mesh.grid import Grid, Mesh, within
from martdsl.methods.elements.mesh.levels import Levels
from martdsl.methods.elements.mesh.simplices import Simplices
from martdsl.methods.elements.operators import Operator
from martdsl.methods.elements.plan import features
from martdsl.methods.elements.plan.extent import MOST_ASPECT, Extent, merged
from martdsl.methods.elements.plan.stated import Stated
from martdsl.methods.elements.region import Region
from martdsl.symbolic.outline import Floats

MOST_CELLS = {1: 20_000, 2: 6_000, 3: 1_500}  # of the first grid, by dimension
# By dimension: lines on both sides of a narrow feature, in its widths. A Gaussian is below rounding beyond them.
FLANKS = {1: (0.5, 1.2, 2.2, 3.6), 2: (0.5, 1.5, 3.2), 3: (0.8, 3)}
REMOTE = 8.0 ** np.arange(1, 5)  # in extents of the first mesh: how far features are sought along an unbounded side
MOST_REMOTE = 8  # planes; more are a pattern that goes on, and are left to the check of the reach
VANISHED = 1e-4  # data that are so much smaller at a far side count as zero there


class Layout:
    def __init__(self, operator: Operator, level: float | None = None) -> None:
        self.operator, self.outline, self.size = operator, operator.outline, operator.dimension
        self.region, self.stated = Region(operator), Stated(operator, level)
        self.extent = Extent(self.stated, self.region)
        self.duration, self.core, self.far = self.stated.duration, self.extent.core, self.extent.far
        self._box = np.array([[axis[0], axis[-1]] for axis in self.extent.lines]).T
        # Features are sought in space and time, well beyond the first mesh.
        outer = self._box + np.isinf(self.extent.bounds) * np.outer([-1, 1], np.ptp(self._box, axis=0))
        self._marks = [np.union1d(own, ends) for own, ends in zip(self.extent.lines, outer.T, strict=True)]
        if time := self.outline.time:
            self._marks.append(np.linspace(time.start, time.end, 3))
        self._outer = np.array([[axis[0], axis[-1]] for axis in self._marks]).T
        equation = self.outline.equation
        if self.size == 1 or self.stated.is_spectral or not operator.linear or (equation and equation.homogeneous):
            for side, axis in np.argwhere(np.isinf(self.extent.bounds)):
                remote = (
                    outer[side, axis] + (2 * side - 1) * np.ptp(self._box[:, axis]) * REMOTE[:: 1 + (self.size > 2)]
                )
                self._marks[axis] = np.union1d(self._marks[axis], remote)
        self._switches = features.dependence(self.region.levels, self._outer)

    def _planes(self, axis: int) -> Floats:
        """Where a switch of this coordinate alone changes sign, or a pole lies."""
        marks, axes = self._marks[axis], self._switches.axes
        scan = np.interp(np.linspace(0, len(marks) - 1, features.SCAN + 1), np.arange(len(marks)), marks)
        scan = np.union1d(scan, [top[axis] for top, _ in self._narrow])
        columns = np.flatnonzero(axes[:, axis] & (axes.sum(axis=1) == 1))
        found = features.roots_along(self.region.levels, columns, self._outer.mean(axis=0), axis, scan)
        found = np.unique([*found, *(pole[axis] for pole in self._poles if np.isfinite(pole[axis]))])
        near = (self._outer[0, axis] < found) & (found < self._outer[1, axis])
        found = found[near | (np.sum(~near) <= MOST_REMOTE)]
        apart = 1e-11 * np.abs(found)
        return found[(np.diff(found, prepend=marks[0]) > apart) & (marks[-1] - found > apart)]

    @cached_property
    def _poles(self) -> list[Floats]:
        """NaN along the axes that one does not depend on."""

        def poles(x: Floats) -> Floats:
            return np.asarray(self.operator.host.poles(self.region.rows(x)))

        found = features.dependence(poles, self._outer)
        columns = np.flatnonzero(found.axes.any(axis=1))
        zeros = [features.isolated_zeros(poles, column, found, self._outer) for column in columns]
        return [
            zero for zero in zeros if zero is not None and not np.any((zero < self._outer[0]) | (zero > self._outer[1]))
        ]

    @cached_property
    def _narrow(self) -> list[tuple[Floats, Floats]]:
        marks, regime = list(self._marks), self.outline.regime
        if regime:
            marks.insert(self.size, np.array([1.0, len(regime.rates)]))
        host, planes = (
            self.operator.host,
            np.flatnonzero(self._switches.axes[len(self.region.balls) :].sum(axis=1) == 1),
        )
        # A switch may also change its sign twice between two points of a scan.
        sides = [lambda x: host.switches(x)[:, planes] > 0] if 0 < len(planes) <= MOST_REMOTE else []
        found = features.narrow_features([*self.stated.functions(), *sides], marks)
        return [
            (np.delete(top, self.size), np.delete(width, self.size)) if regime else (top, width) for top, width in found
        ]

    @cached_property
    def _flanks(self) -> Floats:
        """(n, axes): lines round each narrow feature that the first mesh would miss; NaN along a ridge."""
        rows, spans = [], np.ptp(self._outer, axis=0)
        planes = [self._planes(axis) for axis in range(len(spans))] if self._narrow else []
        for top, width in self._narrow:
            reach = np.nan_to_num(width)
            at_pole = any(not np.any(np.abs(top - pole) > 20 * reach + 1e-3 * spans) for pole in self._poles)
            at_pole &= not all(
                np.isfinite(each(self.region.rows(top[None]))).all() for each in self.stated.functions()
            ) or bool(np.nanmin(width / spans) < 1e-6)
            followed = all(
                np.sum(np.abs(own - at) <= size) > 1 for own, at, size in zip(planes, top, reach, strict=True) if size
            )
            if not (at_pole or (followed and not self.stated.is_spectral) or np.any(width < 1e-9 * spans)):
                rows += [top + way * flank * width for flank in FLANKS[self.size] for way in (-1, 1)]
        return np.array(rows).reshape(-1, len(spans))

    @cached_property
    def switching_times(self) -> Floats:
        """Since the data."""
        return np.sort(self.operator.elapsed(self._planes(self.size))) if self.duration else np.zeros(0)

    @cached_property
    def pulse_times(self) -> Floats:
        times, (start, end) = self._flanks[:, -1], self._outer[:, -1]
        return np.sort(self.operator.elapsed(times[(start < times) & (times < end)])) if self.duration else np.zeros(0)

    @cached_property
    def decays(self) -> bool:
        """Whether the solution is held at 0 far away. Else the paths are reflected there, which suits one that grows.

        It is held if its data vanish there, and the drift does not carry more paths in than out.
        """
        outline, stated, box = self.outline, self.stated, self._box
        floats = outline.equation and outline.equation.shift_invariant and not (self.duration or stated.is_spectral)
        if not (
            self.duration
            or stated.is_spectral
            or outline.has("infinity")
            or (outline.equation and outline.equation.has_drift)
        ):
            return False
        if not self.far.any() or outline.control or outline.weighted_laplacian or floats:
            return False
        samples = np.random.default_rng(0).uniform(*box, (64, self.size))
        samples = np.vstack([samples, box.sum(axis=0) - samples])
        size = np.nanmax(
            np.abs(np.hstack(stated.forcing(np.vstack([samples, self.core, self.core.mean(axis=0)])))), axis=0
        )
        outflow, total = 0.0, 0.0
        for side, axis in np.argwhere(self.far):
            points = np.where(np.arange(self.size) == axis, box[side], samples)
            if not (stated.is_spectral or np.all(np.abs(np.hstack(stated.forcing(points))) <= VANISHED * size)):
                return False
            if outline.obstacle and not self.duration:  # 0 may be on the wrong side of it
                passed = self.operator.by_component(self.operator.host.obstacle, points)
                if np.any(passed * (1 if outline.obstacle.below else -1) > VANISHED * np.abs(passed).max()):
                    return False
            drift = (2 * side - 1) * stated.coefficients(points, axis).drift / np.ptp(box[:, axis])
            outflow, total = outflow + np.nanmean(drift), total + np.nanmean(np.abs(drift))
        return bool(outflow >= -1e-6 * total)

    def mesh(self) -> Mesh:
        lines, fixed, bounds = [], [], self.extent.bounds
        for axis, own in enumerate(self.extent.lines):
            planes, flanks, far = self._planes(axis), self._flanks[:, axis], self.far[:, axis]
            flanks = features.thinned(flanks[(self._marks[axis][0] < flanks) & (flanks < self._marks[axis][-1])])
            fixed.append(np.union1d(planes, bounds[~far, axis]))
            own = merged(merged(own, flanks), fixed[-1])
            for side, way in enumerate((-1, 1)):
                if np.isinf(bounds[side, axis]) and own[-side] in (*planes, *flanks):  # keep the far side off a feature
                    distance = max(abs(own[-side] - self.core[:, axis].mean()), np.ptp(own) / 4)
                    own = np.union1d(own, own[-side] + way * distance * np.array([0.15, 0.5]))
            lines.append(
                features.evened(own)
                if len(flanks) or np.any(np.abs(planes - own.mean()) > np.ptp(self._box[:, axis]))
                else own
            )
        core = np.transpose(
            [own[np.abs(own[:, None] - ends).argmin(axis=0)] for own, ends in zip(lines, self.core.T, strict=True)]
        )
        grid = Grid(
            tuple(lines), tuple(fixed), self.far, bounds, self.region.periodic, core, self.region.holds
        ).widened()
        if len(grid.places) > MOST_CELLS[self.size]:
            raise UnsupportedError("the file has more switches and narrow features than a mesh can follow")
        mesh = self._curved_mesh(grid) or grid.graded(self._poles)
        if not len(mesh.groups()):
            raise MartError("the domain is empty", self.outline.factors[0].span, "check its `where`")
        return mesh

    def _curved_mesh(self, grid: Grid) -> Mesh | None:
        axes, box, levels = self._switches.axes, grid.box(), self.region.levels
        columns = np.flatnonzero((axes[:, : self.size].sum(axis=1) > 1) & ~axes[:, self.size :].any(axis=1))
        if not len(columns):
            return None
        samples = np.random.default_rng(0).uniform(*box, (4 * features.SAMPLES, self.size))
        columns = features.distinct(levels, columns, samples)
        spans = np.ptp(grid.core, axis=0)
        spans = np.where(spans > 0, spans, np.ptp(box, axis=0))
        units = spans if spans.max() > MOST_ASPECT * spans.min() else np.full(self.size, spans.min())
        mesh = Simplices.cut_from(grid, Levels(lambda x: levels(x)[:, columns], units))
        sides = mesh.sides[within(mesh.corners.mean(axis=1), box)]
        return mesh if np.any(sides.any(axis=0) & ~sides.all(axis=0)) else None
