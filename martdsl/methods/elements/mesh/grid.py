"""A product of intervals, less the cells outside the domain. Each axis is refined on its own."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from martdsl.methods.elements.mesh.cells import Cells, numbered
from martdsl.methods.elements.mesh.element import element_of
from martdsl.symbolic.outline import Floats, Indices

type Mask = NDArray[np.bool_]

SINGULAR = 6  # an interval at a level set with this many times its neighbour's error is graded, not halved
GRADING = 1 / 5
LEAST_GROWTH = 1.4  # of a far side's distance, with its spare layer
CORNER_LAYER = 1 / 8
NARROWEST = 1e-11  # of an interval, relative to its coordinates: rounding would decide below that


class Mesh(Protocol):
    """An unbounded side has one spare layer of cells, which shows whether the mesh reaches far enough."""

    @property
    def grid(self) -> "Grid":
        """The one that it began as."""

    def cells(self, order: int, spare: bool = False) -> Cells: ...

    def settled(self, points: Floats, cells: Indices, spare: bool) -> Floats:
        """Moves the points (cells, n, D) to their cells' side of the curved level sets."""

    def groups(self) -> Indices:
        """(C, D): the part of the mesh to refine for an error in that cell along that local axis."""

    def refined(self, marks: Mask, errors: Floats) -> "Mesh":
        """Both have an entry for each group."""

    def widened(self) -> "Mesh":
        """With its spare layer in use, and a new one beyond."""


@dataclass(frozen=True, eq=False)
class Grid:
    lines: tuple[Floats, ...]  # with the spare intervals
    fixed: tuple[Floats, ...]  # those that are walls or level sets, where the solution may be singular
    far: Mask  # (2, D): the lower and upper sides that stand for infinity
    bounds: Floats  # (2, D): what those approach
    periodic: Mask
    core: Floats  # (2, D): where the solution has its typical size
    contains: Callable[[Floats], Mask]

    @property
    def grid(self) -> "Grid":
        return self

    @property
    def centre(self) -> Floats:
        return np.asarray(self.core.mean(axis=0))

    @property
    def periods(self) -> Floats:
        return np.array([axis[-1] - axis[0] for axis in self.lines]) * self.periodic

    def box(self, spare: bool = False) -> Floats:
        skipped = np.zeros_like(self.far, int) if spare else self.far.astype(int)
        return np.array([[axis[low], axis[-1 - high]] for axis, low, high in zip(self.lines, *skipped, strict=True)]).T

    def positions(self, places: Indices) -> Floats:
        return np.stack([axis[places[..., k]] for k, axis in enumerate(self.lines)], axis=-1)

    @cached_property
    def places(self) -> Indices:
        """(cells of the whole box, D): each one's interval along each axis."""
        return np.indices([len(axis) - 1 for axis in self.lines]).reshape(len(self.lines), -1).T

    def _used(self, spare: bool) -> Indices:
        centres = (self.positions(self.places) + self.positions(self.places + 1)) / 2
        return self.places[self.contains(centres) & within(centres, self.box(spare))]

    def node_keys(self, steps: Indices, order: int) -> Indices:
        """Equal for the nodes that a period joins. `steps` counts nodes along each axis."""
        counts = np.array([(len(axis) - 1) * order for axis in self.lines]) + ~self.periodic
        return np.asarray(np.ravel_multi_index(tuple(np.moveaxis(steps, -1, 0)), counts, "wrap"))

    def cells(self, order: int, spare: bool = False) -> Cells:
        size, places = len(self.lines), self._used(spare)
        element, origins = element_of(False, size, order), self.positions(places)
        edges = (self.positions(places + 1) - origins)[:, :, None] * np.eye(size)
        dofs = numbered(self.node_keys(order * places[:, None] + element.indices, order))
        return Cells(
            element, origins, edges, dofs, np.zeros(0, np.intp), np.zeros((0, element.size, size)), self.periods
        )

    def settled(self, points: Floats, cells: Indices, spare: bool) -> Floats:
        return points

    @cached_property
    def _offsets(self) -> Indices:
        return np.cumsum([0, *(len(axis) - 1 for axis in self.lines)])

    def groups(self) -> Indices:
        return self._used(False) + self._offsets[:-1]

    def refined(self, marks: Mask, errors: Floats) -> "Grid":
        missing = (0, self._offsets[-1] - len(marks))
        marks, errors = np.pad(marks, missing), np.pad(errors, missing)
        layers = {1: 3, 2: 2, 3: 1}[len(self.lines)]
        lines = tuple(
            _split(axis, fixed, marks[start:end], errors[start:end], layers)
            for axis, fixed, (start, end) in zip(self.lines, self.fixed, pairwise(self._offsets), strict=True)
        )
        return replace(self, lines=lines)

    @cached_property
    def has_holes(self) -> bool:
        """Then it may have inner corners, where the solution is singular."""
        return len(self._used(True)) < len(self.places)

    def graded(self, poles: list[Floats]) -> "Grid":
        """With a thin layer on both sides of each pole, and of each plane that may bound a hole."""
        lines = []
        for k, (axis, fixed) in enumerate(zip(self.lines, self.fixed, strict=True)):
            singular = fixed if self.has_holes and len(self.lines) > 1 else [pole[k] for pole in poles]
            planes = 1 + np.flatnonzero(np.isin(axis[1:-1], singular))
            depth = CORNER_LAYER * np.minimum(axis[planes] - axis[planes - 1], axis[planes + 1] - axis[planes])
            lines.append(np.union1d(axis, [axis[planes] - depth, axis[planes] + depth]))
        return replace(self, lines=tuple(lines))

    def widened(self) -> "Grid":
        lines = list(self.lines)
        for side, axis in np.argwhere(self.far):
            last, before = lines[axis][[-1, -2] if side else [0, 1]]
            wall, centre = self.bounds[side, axis], self.centre[axis]
            if np.isfinite(wall):
                beyond = wall + (last - wall) / np.clip((before - wall) / (last - wall), 2, 4)
            else:  # further where the mesh already grows fast
                beyond = centre + (last - centre) * np.clip(
                    (last - centre) / (before - centre or np.inf), LEAST_GROWTH, 4
                )
            lines[axis] = np.union1d(lines[axis], [beyond])
        return replace(self, lines=tuple(lines))


def within(points: Floats, box: Floats) -> Mask:
    return np.asarray(np.all((box[0] <= points) & (points <= box[1]), axis=-1))


def _split(axis: Floats, fixed: Floats, marks: Mask, errors: Floats, layers: int) -> Floats:
    at_level, added = np.isin(axis, fixed), []
    around = np.pad(errors, 1, constant_values=np.inf)
    for k in np.flatnonzero(marks):
        low, high = axis[k : k + 2]
        shares = np.array([0.5])
        if at_level[k] != at_level[k + 1] and errors[k] > SINGULAR * around[k + 2 if at_level[k] else k] > 0:
            graded = GRADING ** np.arange(1, layers + 1)
            shares = np.append(graded, [0.5] * (layers > 2))
            shares = shares if at_level[k] else 1 - shares
        wide_enough = np.minimum(shares, 1 - shares) * (high - low) > NARROWEST * max(abs(low), abs(high))
        added += list(low + (high - low) * shares[wide_enough])
    return np.union1d(axis, added)
