"""The first mesh, from the file alone."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from martdsl.errors import MartError, UnsupportedError
from martdsl.methods.elements.mesh import features, reach
from martdsl.methods.elements.mesh.grid import Grid, Mask, Mesh, with_spare, within
from martdsl.methods.elements.mesh.levels import Levels
from martdsl.methods.elements.mesh.simplices import Simplices
from martdsl.methods.elements.operators import Operator
from martdsl.methods.elements.region import Region
from martdsl.numerics.outliers import find_outliers
from martdsl.symbolic.outline import Floats, Normal

FIRST_CELLS = {1: 16, 2: 4, 3: 2}  # along a bounded axis, by dimension
MOST_CELLS = {1: 20_000, 2: 6_000, 3: 1_500}  # of the first grid
END_RATE = 8  # the end of time fades a disturbance as a loss at this rate would, per horizon
PADDING = 0.2  # round a curved domain, so that it does not touch its box
MOST_ASPECT = 30  # axes whose lengths differ by more are taken to have different units
MOST_BUMPS = 24
NEGLIGIBLE = 1e-6


class Layout:
    def __init__(self, operator: Operator) -> None:
        self.operator, self.outline, self.size = operator, operator.outline, operator.dimension
        self.region = region = Region(operator)
        self.levels, self.contains, self.periodic = region.levels, region.holds, region.periodic
        time = self.outline.time
        self.duration = time.end - time.start if time else 0.0
        self._bounds = self._fitted_bounds()
        self._extents = self._scan()
        self.core = np.array([[between[0], between[-1]] for _, between, _ in self._extents]).T

    # The domain

    @cached_property
    def _named_points(self) -> Floats:
        """Those of the reports, and where paths start."""
        outline, points = self.outline, []
        for law in (outline.start, outline.density and outline.density.law):
            for part in law.components if law else ():
                if isinstance(part, Normal):
                    spread = 3 * (part.spread if part.spread.ndim == 1 else np.linalg.norm(part.spread, axis=1))
                    points += [part.mean - spread, part.mean + spread]
                else:
                    points += [part.lower, part.upper]
        points += [
            report.point
            for report in outline.reports
            if report.point is not None and (report.order >= 0 or report.uses_control)
        ]
        for readings in outline.fit.readings if outline.fit else ():
            points += [readings.points.min(axis=0), readings.points.max(axis=0)]
        return np.array([point[: self.size] for point in points]).reshape(-1, self.size)

    def _fitted_bounds(self) -> Floats:
        """The domain's box, closed where its cuts close it, and with room round it where they are curved."""
        bounds = self.region.bounds
        self._holes = np.zeros((0, self.size))
        if not (self.outline.region or self.region.balls):
            return bounds
        centres = np.vstack([self._named_points, np.clip(0, *bounds)])
        if np.isinf(bounds).any():
            seen = features.extent(self.contains, centres, *bounds)
            if seen is None:
                raise MartError(
                    "the domain is empty, or too small a part of its box to find",
                    self.outline.factors[0].span,
                    "check its `where`",
                )
            closed = np.isinf(bounds) & np.isfinite(seen)
            span = np.ptp(seen, axis=0)
            margin = PADDING * np.where(np.isfinite(span), span, np.where(closed, np.abs(seen), 0).max() + NEGLIGIBLE)
            bounds = np.where(closed, seen + np.outer([-1, 1], margin), bounds)
            holes = features.extent(lambda x: ~self.contains(x), centres, *bounds)
            self._holes = self._holes if holes is None else holes
        box = np.where(np.isfinite(bounds), bounds, centres[0])
        samples, padded = np.random.default_rng(0).uniform(*box, (features.SAMPLES, self.size)), bounds.copy()
        for side, axis in np.argwhere(np.isfinite(np.ptp(bounds, axis=0)) & ~self.periodic & [[self.size > 1]] * 2):
            near = np.where(
                np.arange(self.size) == axis, box[side] + (1e-9 - 2e-9 * side) * np.ptp(box, axis=0), samples
            )
            if not self.contains(near).any():
                padded[side, axis] += (2 * side - 1) * PADDING * np.ptp(box[:, axis])
        return padded

    # How far it reaches

    def _coefficients(self, x: Floats, axis: int) -> reach.Coefficients:
        """At the start, with a column for each of some times, components and controls."""
        operator, found = self.operator, []
        for elapsed in np.unique([0.1, 0.5, 0.9]) * self.duration if self.duration else [0.0]:
            points = operator.timed(x, operator.time_at(elapsed))
            jets = operator.flat(np.nan_to_num(operator.start(operator.timed(x))))
            for control in self._trial_controls:
                terms = operator.terms(points, jets, True, control)
                assert terms.linear is not None
                own = np.einsum("nkkt->tnk", terms.linear)
                second = np.broadcast_to(np.einsum("nkk->nk", terms.second[..., axis, axis]), own[0].shape)
                mass = (
                    np.einsum("nkl->nk", np.abs(operator.mass(points))) if self.outline.eigenvalue else 1 + 0 * second
                )
                found.append((second, own[1 + axis], own[0], mass))
        return reach.Coefficients(*(np.hstack(each) for each in zip(*found, strict=True)))

    @cached_property
    def _trial_controls(self) -> list[Floats | None]:
        """The ends of the control's range. An open one steers no path far, since that would cost too much."""
        if not (control := self.outline.control):
            return [None]
        lower, upper = (
            np.concatenate([getattr(factor, end) for factor in control.factors]) for end in ("lower", "upper")
        )
        bounded, rest = np.isfinite(upper - lower), np.clip(0, lower, upper)
        some = np.clip(rest + control.in_diffusion, lower, upper)
        return [np.where(bounded, lower, rest), np.where(bounded, upper, some)]

    def _forcing(self, x: Floats) -> Floats:
        """(n, 2 K): the data, and the source."""
        operator, start = self.operator, self.operator.start(self.operator.timed(x))
        points = operator.timed(x, operator.time_at(self.duration / 2))
        return np.hstack(
            [
                start,
                operator.terms(
                    points, operator.flat(0 * np.nan_to_num(start, posinf=0, neginf=0)), False, self._trial_controls[0]
                ).residual,
            ]
        )

    @cached_property
    def is_spectral(self) -> bool:
        """An eigenvalue is sought, or the solution is a null vector, such as a stationary density."""
        outline, equation = self.outline, self.outline.equation
        null = (
            equation
            and equation.homogeneous
            and outline.normalization
            and not (equation.shift_invariant or outline.time)
        )
        return bool(outline.eigenvalue or null)

    def _scan(self) -> list[list[Floats]]:
        named = np.clip(self._named_points, *self._bounds)
        bounded = np.isfinite(np.ptp(self._bounds, axis=0))
        centre = np.where(bounded, np.where(bounded, self._bounds, 0).mean(axis=0), np.clip(0, *self._bounds))
        centre = named.mean(axis=0) if len(named) else centre
        extents: list[Any] = [None] * self.size
        for _ in range(2 if self.is_spectral and self.size > 1 else 1):
            for axis in range(self.size):
                extents[axis] = self._scan_axis(axis, centre, named[:, axis])
                if extents[axis] and (self.is_spectral or not len(named)):
                    centre[axis] = (extents[axis][1][0] + extents[axis][1][-1]) / 2
        return [self._completed(axis, extents, centre) for axis in range(self.size)]

    def _line(self, axis: int, centre: Floats, anchors: Floats) -> tuple[Floats, Floats]:
        positions = reach.scan_points(anchors, *self._bounds[:, axis])
        return positions, np.where(np.arange(self.size) == axis, positions[:, None], centre)

    def _scan_axis(self, axis: int, centre: Floats, named: Floats) -> list[Floats] | None:
        """The lines below the core, in it and above it."""
        lower, upper = self._bounds[:, axis]
        if self.periodic[axis] or (np.isfinite(upper - lower) and not self.is_spectral):
            return None
        holes = self._holes[:, axis]
        anchors = np.concatenate([named, holes[np.isfinite(holes)]])
        x, points = self._line(axis, centre, anchors if len(anchors) else centre[axis, None])
        if self.is_spectral:
            modes = (self.outline.eigenvalue and self.outline.eigenvalue.modes) or 1
            if bound := reach.bound_lines(x, self._coefficients(points, axis), modes, self.size):
                return bound
        forcing = self._forcing(points)
        localised = bool(
            np.all(
                np.abs(forcing[[0, -1]][np.isinf([lower, upper])]) <= NEGLIGIBLE * np.nanmax(np.abs(forcing), axis=0)
            )
        )
        if not len(named) or localised or self.outline.integrals.measures:
            anchors = np.concatenate([anchors, *(reach.varying_range(x, part) for part in np.hsplit(forcing, 2))])
        anchors = anchors if len(anchors) else centre[axis, None]
        x, points = self._line(axis, centre, anchors)
        rate = END_RATE / self.duration if self.duration else 0.0
        return reach.fading_lines(
            x, self._coefficients(points, axis), anchors, rate, localised and bool(self.duration), self.size
        )

    def _completed(self, axis: int, extents: list[Any], centre: Floats) -> list[Floats]:
        """With a length from elsewhere for a side along which nothing fades."""
        lower, upper = self._bounds[:, axis]
        if extents[axis] is None:
            return [np.zeros(0), np.array([lower, upper]), np.zeros(0)]
        below, between, above = extents[axis]
        sides = [below, above]
        for side, (way, end) in enumerate(((-1, lower), (1, upper))):
            edge, own = between[-side], sides[side]
            own = own[np.abs(own - edge) > 1e-7 * abs(edge) + 1e-14]
            if np.isinf(end) and len(own) < min(2, len(reach.BOUND_FADINGS[self.size])):
                walls = [abs(edge - wall) for wall in (lower, upper) if np.isfinite(wall)]
                length = max([np.ptp(between), *walls, *np.abs(sides[1 - side][:1] - edge)])
                length = max(length * (length > 1e-12), self._coupled_length(axis, extents, centre)) or abs(edge) or 1.0
                own = edge + way * length * np.array(reach.UNFADED[self.size])
            sides[side] = own
        if not self.is_spectral or len(between) < 2:  # the core takes in the first lines round the anchors
            inner = [own[: len(own) // 3] for own in sides]
            between = np.sort(np.concatenate([between, *inner]))
            sides = [own[len(taken) :] for own, taken in zip(sides, inner, strict=True)]
        return [sides[0], between, sides[1]]

    def _coupled_length(self, axis: int, extents: list[Any], centre: Floats) -> float:
        """Without noise of its own, an axis has the length over which it changes another's drift as much as that one does."""
        lengths = [0.0]
        x, points = self._line(axis, centre, centre[axis, None])
        for other, extent in enumerate(extents):
            if (
                other == axis
                or not extent
                or len(lines := np.concatenate([extent[0][:1], extent[1], extent[2][:1]])) < 2
            ):
                continue
            ends = np.where(np.arange(self.size) == other, np.array([[lines.min()], [lines.max()]]), centre)
            own = np.ptp(self._coefficients(ends, other).drift[:, 0]) / 2
            change = np.abs(
                self._coefficients(points, other).drift[:, 0] - self._coefficients(centre[None], other).drift[0, 0]
            )
            if own > 0 and (change > own).any():
                lengths.append(np.abs(x - centre[axis])[change > own].min())
            lengths.append(np.abs(self._coefficients(ends, axis).drift).max() * self.duration)
        return float(max(lengths))

    # The mesh

    @cached_property
    def _free_lines(self) -> list[Floats]:
        lines, spans = [], np.ptp(self.core, axis=0)
        for axis, parts in enumerate(self._extents):
            lower, upper = self._bounds[:, axis]
            own = np.concatenate([*parts, [end for end in (lower, upper) if np.isfinite(end)]])
            if np.isfinite(upper - lower):
                count = FIRST_CELLS[self.size] * (2 if self.duration and self.size == 1 else 1)
                if spans.max() < MOST_ASPECT * spans.min() and not self.is_spectral:
                    count = int(count * min(spans[axis] / spans.min(), 4))
                count = max(count, 4) if self.periodic[axis] or self.region.balls else count
                core = parts[1] if np.ptp(parts[1]) < (upper - lower) / 2 else np.array([lower, upper])
                own = _merged(
                    np.linspace(core[0], core[-1], max(count, len(parts[1]) - 1) + 1), own, drop=len(core) == 2
                )
            lines.append(_merged(np.unique(own), np.array([end for end in (lower, upper) if np.isfinite(end)])))
        return lines

    @cached_property
    def far(self) -> Mask:
        return np.isinf(self._bounds)

    @cached_property
    def _outer_box(self) -> Floats:
        """Space and time, well beyond the first mesh."""
        box = np.array([[axis[0], axis[-1]] for axis in self._free_lines]).T
        box = box + self.far * np.outer([-1, 1], np.ptp(box, axis=0))
        time = self.outline.time
        return np.column_stack([box, [time.start, time.end]]) if time else box

    @cached_property
    def _switches(self) -> features.Dependence:
        return features.dependence(self.levels, self._outer_box)

    def _planes(self, axis: int) -> Floats:
        """Where a switch of this coordinate alone changes sign, or a pole lies."""
        box, axes = self._outer_box, self._switches.axes
        marks = self._free_lines[axis] if axis < self.size else box[:, axis]
        marks = np.union1d(marks, box[:, axis])
        scan = np.interp(np.linspace(0, len(marks) - 1, features.SCAN + 1), np.arange(len(marks)), marks)
        columns = np.flatnonzero(axes[:, axis] & (axes.sum(axis=1) == 1))
        found = features.roots_along(self.levels, columns, box.mean(axis=0), axis, scan)
        found = np.unique([*found, *(pole[axis] for pole in self._poles if np.isfinite(pole[axis]))])
        found = found[np.diff(found, prepend=-np.inf) > 1e-11 * np.abs(found)]
        return (
            found[np.abs(found[:, None] - box[:, axis]).min(axis=1, initial=np.inf) > 1e-11 * np.abs(found)]
            if len(found)
            else found
        )

    @cached_property
    def _poles(self) -> list[Floats]:
        def poles(x: Floats) -> Floats:
            return np.asarray(self.operator.host.poles(self.region.rows(x)))

        found = features.dependence(poles, self._outer_box)
        zeros = (
            features.isolated_zeros(poles, column, found, self._outer_box)
            for column in np.flatnonzero(found.axes.any(axis=1))
        )
        return [
            zero
            for zero in zeros
            if zero is not None and within(np.where(np.isnan(zero), self._outer_box[0], zero), self._outer_box)
        ]

    def _stated_functions(self) -> list[Callable[[Any], Any]]:
        """Each takes rows of the generated functions, and may be given intervals."""
        outline, host = self.outline, self.operator.host

        def with_state(function: Callable[..., Any], *more: Floats) -> Callable[[Any], Any]:
            shape = (self.operator.components,) if outline.has("system") else ()
            return lambda x: function(
                x,
                np.ones((len(x), *shape)),
                np.zeros((len(x), *shape, x.shape[1])),
                *(np.broadcast_to(each, (len(x), *each.shape)) for each in more),
            )

        if outline.weighted_laplacian:
            return [host.log_density, *([lambda x: host.observable(x, None)] * (outline.kind == "poisson"))]
        control = [each for each in self._trial_controls[:1] if each is not None]
        if outline.has("system"):
            functions = [with_state(host.residual, np.zeros((self.operator.components, self.size, self.size)))]
        else:
            names = ["lower_order", "drift"] + ["diffusion"] * (
                not (outline.equation and outline.equation.constant_diffusion)
            )
            functions = [with_state(getattr(host, name), *control) for name in names]
        if outline.boundaries:
            functions.append(with_state(host.boundary_residual, np.ones(outline.dimension + bool(outline.time))))
        stated = {"time_data": outline.time, "mass": outline.eigenvalue, "obstacle": outline.obstacle}
        return functions + [getattr(host, name) for name, present in stated.items() if present]

    @cached_property
    def _bumps(self) -> Floats:
        """(3 m, axes): the top and flanks of each narrow feature that the first mesh would miss; NaN along a ridge."""
        if self.outline.regime:
            return np.zeros((0, self._outer_box.shape[1]))
        marks = [np.union1d(own, ends) for own, ends in zip(self._free_lines, self._outer_box.T, strict=False)]
        marks += [np.linspace(*self._outer_box[:, -1], 5)] * bool(self.duration)
        places = np.indices([len(axis) - 1 for axis in marks]).reshape(len(marks), -1)
        low, high = (
            np.column_stack([axis[place + step] for axis, place in zip(marks, places, strict=True)]) for step in (0, 1)
        )
        shares = np.vstack(
            [np.indices((2,) * len(marks)).reshape(len(marks), -1).T * (1 - 2e-9) + 1e-9, [0.5] * len(marks)]
        )
        samples, found = (low[:, None] + shares * (high - low)[:, None]).reshape(-1, len(marks)), []
        for function in self._stated_functions():
            values = np.asarray(function(samples), float).reshape(len(low), len(shares), -1)
            seen = np.isfinite(values).all(axis=(1, 2))
            if seen.any() and np.ptp(values[seen]) >= 0:
                floor = NEGLIGIBLE * np.median(np.abs(values[seen]), axis=(0, 1))
                least, most = values[seen].min(axis=1) - floor, values[seen].max(axis=1) + floor
                tops, widths = find_outliers(
                    lambda x, f=function: f(x).reshape(len(x), -1), low[seen], high[seen], least, most, 20_000
                )
                found += list(zip(tops, widths, strict=True))[:MOST_BUMPS]
        rows = []
        for top, width in found:
            cell = np.argmax(within(top, np.array([low, high])))
            width = np.where(width < (high - low)[cell] / 4, width, np.nan)
            if np.isfinite(width).any() and self._is_bounded_peak(top, width):
                rows += [top + steps * width for steps in (-2, -0.6, 0.6, 2)]
        return np.array(rows).reshape(-1, len(marks))

    def _is_bounded_peak(self, top: Floats, width: Floats) -> bool:
        """Not a pole, and not the sliver between two switches, which the mesh follows anyway."""
        reach_ = np.nan_to_num(width)
        at_pole = any(
            np.all((np.abs(top - pole) <= 20 * reach_ + 1e-3 * np.ptp(self._outer_box, axis=0)) | np.isnan(pole))
            for pole in self._poles
        )
        signs = np.sign(self.levels(np.vstack([top + np.diag(reach_), top - np.diag(reach_)])))
        return (
            not at_pole
            and not np.ptp(signs, axis=0).any()
            and bool(np.nanmin(width / np.ptp(self._outer_box, axis=0)) > 1e-9)
        )

    @cached_property
    def switching_times(self) -> Floats:
        """Since the data."""
        if not self.duration:
            return np.zeros(0)
        times = self.operator.elapsed(self._planes(self.size))
        return np.sort(times[(times > 0) & (times < self.duration)])

    @cached_property
    def pulse_times(self) -> Floats:
        times, (start, end) = self._bumps[:, -1], self._outer_box[:, -1]
        return np.sort(self.operator.elapsed(times[(start < times) & (times < end)])) if self.duration else np.zeros(0)

    @cached_property
    def varies_in_time(self) -> bool:
        """NaN in place of the time shows in every function that depends on it, or else in a switch."""
        if not self.duration:
            return False
        rows = self.operator.rows(self._switches.samples[:8])
        blind = np.column_stack([rows[:, :-1], np.full(len(rows), np.nan)])
        functions = [function for function in self._stated_functions() if function is not self.operator.host.time_data]
        functions += [self.operator.host.far_value] if self.outline.has("infinity") else []
        changed = any(np.any(np.isnan(function(blind)) != np.isnan(function(rows))) for function in functions)
        return bool(
            changed
            or self._switches.axes[:, -1].any()
            or self.outline.regime
            or self.outline.jumps
            or self.outline.has("system")
        )

    @cached_property
    def decays(self) -> bool:
        """Whether the solution is held at 0 far away. Else the paths are reflected there, which suits one that grows."""
        if not self.far.any() or self.outline.control or self.outline.weighted_laplacian:
            return False
        box, outflow, total = np.array([[axis[0], axis[-1]] for axis in self._free_lines]).T, 0.0, 0.0
        samples = np.random.default_rng(0).uniform(*box, (64, self.size))
        samples = np.vstack([samples, box.sum(axis=0) - samples])
        size = np.nanmax(np.abs(self._forcing(np.vstack([samples, self.core, self.core.mean(axis=0)]))), axis=0)
        for side, axis in np.argwhere(self.far):
            points = np.where(np.arange(self.size) == axis, box[side], samples)
            if not np.all(np.abs(self._forcing(points)) <= 1e-4 * size) and not self.is_spectral:
                return False
            drift = (2 * side - 1) * self._coefficients(points, axis).drift / np.ptp(box[:, axis])
            outflow, total = outflow + np.nanmean(drift), total + np.nanmean(np.abs(drift))
        equation = self.outline.equation
        floats = equation and equation.shift_invariant and not (self.duration or self.is_spectral)
        return bool(outflow >= -1e-6 * total and not floats)

    def mesh(self) -> Mesh:
        lines, fixed, centre = [], [], self.core.mean(axis=0)
        for axis, own in enumerate(self._free_lines):
            bounds, planes, bumps = self._bounds[:, axis], self._planes(axis), self._bumps[:, axis]
            bumps = _thinned(bumps[(bounds[0] < bumps) & (bumps < bounds[1])])
            fixed.append(np.union1d(planes, bounds[np.isfinite(bounds)]))
            own = _merged(_merged(own, bumps), fixed[-1])
            for way, is_far, inner in zip((-1, 1), self.far[:, axis], (own[0], own[-1]), strict=True):
                if is_far and (inner in planes or inner in bumps):  # a far side keeps its distance from every feature
                    own = np.union1d(
                        own,
                        [
                            inner + way * max(abs(inner - centre[axis]), np.ptp(own) / 4) * share
                            for share in (0.15, 0.5)
                        ],
                    )
            lines.append(with_spare(own, centre[axis], *self.far[:, axis]))
        if np.prod([len(axis) - 1 for axis in lines]) > MOST_CELLS[self.size]:
            raise UnsupportedError("the file has more switches and narrow features than a mesh can follow")
        core = np.transpose(
            [axis[np.abs(axis[:, None] - ends).argmin(axis=0)] for axis, ends in zip(lines, self.core.T, strict=True)]
        )
        grid = Grid(tuple(lines), tuple(fixed), self.far, self.periodic, core, self.contains)
        mesh = self._curved_mesh(grid) or grid
        if not len(mesh.groups()):
            raise MartError("the domain is empty", self.outline.factors[0].span, "check its `where`")
        return mesh

    def _curved_mesh(self, grid: Grid) -> Mesh | None:
        axes, box = self._switches.axes, grid.box()
        columns = np.flatnonzero((axes[:, : self.size].sum(axis=1) > 1) & ~axes[:, self.size :].any(axis=1))
        if not len(columns):
            return None
        samples = np.random.default_rng(0).uniform(*box, (4 * features.SAMPLES, self.size))
        columns = features.distinct(self.levels, columns, samples)
        spans = np.array([np.median(np.diff(axis)) for axis in grid.lines])
        units = spans if spans.max() > MOST_ASPECT * spans.min() / 4 else np.full(self.size, spans.min())
        mesh = Simplices.cut_from(grid, Levels(lambda x: self.levels(x)[:, columns], units))
        return mesh if np.ptp(mesh.sides[within(mesh.corners.mean(axis=1), box)].astype(int), axis=0).any() else None


def _merged(lines: Floats, kept: Floats, drop: bool = False) -> Floats:
    """Both, less those of `lines` that would leave a sliver beside one of `kept`."""
    if drop or not len(kept):
        return lines
    if len(lines) < 2:
        return np.union1d(lines, kept)
    spacing = np.minimum(*(np.pad(np.diff(lines), pad, "edge") for pad in ((1, 0), (0, 1))))
    return np.union1d(lines[np.abs(lines[:, None] - kept).min(axis=1) > 0.35 * spacing], kept)


def _thinned(lines: Floats) -> Floats:
    """Several functions show the same bump."""
    lines = np.unique(lines)
    if len(lines) < 3:
        return lines
    gaps = np.diff(lines)
    around = np.maximum(np.append(gaps[1:], 0), np.append(0, gaps[:-1]))
    return lines[np.append(True, gaps > np.minimum(0.1 * around, 0.2 * np.median(gaps)))]
