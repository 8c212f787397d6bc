"""Triangles or tetrahedra that are cut along the level sets, and curved to fit them.

The mesh fills the whole box. So a vertex, edge or face lies on a level set just when cells of both its sides meet
there. Each cell keeps its own corners, which differ between the two ends of a periodic axis.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations, permutations

import numpy as np

from martdsl.errors import UnsupportedError
from martdsl.methods.elements.mesh.cells import Cells, numbered, scrambled
from martdsl.methods.elements.mesh.element import element_of
from martdsl.methods.elements.mesh.grid import Grid, Mask, within
from martdsl.methods.elements.mesh.levels import Levels
from martdsl.symbolic.outline import Floats, Indices

SNAP = 0.38  # a vertex within this share of an edge from a level set moves there, which avoids thin cells
FLAT_ENOUGH = {2: 0.1, 3: 0.2}  # a level's departure from a plane within a cell, relative to its change there
MOST_HALVINGS = 14  # to resolve a level set; one that crosses itself never is
GRAZING = 0.2  # the same, within a plane that the mesh keeps
GRAZING_HALVINGS = 7  # to find where one only just passes a plane; one that touches it never shows
MOST_CELLS = {2: 40_000, 3: 40_000}
MOST_DISTORTION = 0.02  # the least volume element of a curved cell, relative to its mean
REPAIRS = 3


@dataclass(frozen=True, eq=False)
class Simplices:
    grid: Grid
    levels: Levels
    corners: Floats  # (C, D + 1, D)
    vertices: Indices  # (C, D + 1), ascending, so that neighbours lay out a shared face alike
    sides: Mask  # (C, S): above each level; all false for one that is yet to be cut

    @classmethod
    def cut_from(cls, grid: Grid, levels: Levels) -> "Simplices":
        size = len(grid.lines)
        paths = np.array(
            [np.cumsum(np.vstack([np.zeros(size, int), order]), 0) for order in permutations(np.eye(size, dtype=int))]
        )
        # Mirrored from cell to cell, so that the diagonals favour no direction. A period needs an even count for that.
        mirrored = (grid.places % 2 == 1) & ~grid.periodic
        steps = (grid.places[:, None, None] + np.where(mirrored[:, None, None], 1 - paths, paths)).reshape(
            -1, size + 1, size
        )
        count = levels.values(grid.centre[None]).shape[1]
        mesh = cls(grid, levels, grid.positions(steps), grid.node_keys(steps, 1), np.zeros((len(steps), count), bool))
        mesh = mesh._sorted()._resolved()
        for level in range(count):
            mesh = mesh._cut(level)
        return mesh._repaired()

    def widened(self) -> "Simplices":
        return self.cut_from(self.grid.widened(), self.levels)

    def groups(self) -> Indices:
        return np.repeat(np.flatnonzero(self._used(False))[:, None], self._size, axis=1)

    def refined(self, marks: Mask, errors: Floats) -> "Simplices":
        return self._halved(np.pad(marks, (0, len(self.corners) - len(marks))), self._size)._repaired()

    def cells(self, order: int, spare: bool = False) -> Cells:
        used, element = self._used(spare), element_of(True, self._size, order)
        corners, bends = self.corners[used], self._bends(order, used)
        curved = np.flatnonzero(np.abs(bends / self.levels.units).max(axis=(1, 2)) > 1e-10 * self._diameters[used])
        dofs = numbered(scrambled(self.vertices[used]) @ element.indices.T.astype(np.uint64))
        return Cells(
            element, corners[:, 0], corners[:, 1:] - corners[:, :1], dofs, curved, bends[curved], self.grid.periods
        )

    def settled(self, points: Floats, cells: Indices, spare: bool) -> Floats:
        used, flat = np.flatnonzero(self._used(spare))[cells], points.reshape(-1, self._size).copy()
        sides = np.repeat(self.sides[used], points.shape[1], axis=0)
        sizes = np.repeat(self._diameters[used], points.shape[1])
        values = self.levels.values(flat)
        rows = np.flatnonzero((wrong := ((values > 0) != sides) & np.isfinite(values)).any(axis=1))
        if len(rows):
            moved = self.levels.projected(flat[rows], wrong[rows], self._on_walls(flat[rows]), sizes[rows])
            step = (moved - flat[rows]) / self.levels.units
            length = np.linalg.norm(step, axis=1, keepdims=True) / sizes[rows, None]
            moved += step * self.levels.units * np.maximum(1e-3, 1e-10 / (length + 1e-300))
            flat[rows] = np.where(length < 0.05, moved, flat[rows])
        return flat.reshape(points.shape)

    @property
    def _size(self) -> int:
        return int(self.corners.shape[2])

    def _parts(self, count: int) -> Indices:
        """The corners of each edge (2) or triangle (3) of a cell."""
        return np.array(list(combinations(range(self._size + 1), count)))

    @cached_property
    def _edges(self) -> Indices:
        ends = self.vertices[:, self._parts(2)]
        return numbered(ends[..., 0] * (self.vertices.max() + 1) + ends[..., 1])

    @cached_property
    def _lengths(self) -> Floats:
        ends = self.corners[:, self._parts(2)] / self.levels.units
        return np.asarray(np.linalg.norm(ends[:, :, 1] - ends[:, :, 0], axis=2))

    @cached_property
    def _diameters(self) -> Floats:
        return np.asarray(self._lengths.max(axis=1))

    @cached_property
    def _inside(self) -> Mask:
        return self.grid.contains(self._settled_centres)

    @cached_property
    def _settled_centres(self) -> Floats:
        """A flat cell's centre may lie on the wrong side of the level set that it will be curved to."""
        centres = self.corners.mean(axis=1)
        wrong = (self.levels.values(centres) > 0) != self.sides
        moved = self.levels.projected(centres, wrong, np.zeros(centres.shape, bool), self._diameters)
        return np.asarray(moved + 0.01 * (moved - centres))

    def _used(self, spare: bool) -> Mask:
        return self._inside & within(self.corners.mean(axis=1), self.grid.box(spare))

    def _on_levels(self, parts: Indices) -> Mask:
        """(parts, S), from the numbers (C, n) of each cell's parts."""
        counts = np.bincount(parts.ravel())
        above = [np.bincount(parts.ravel(), np.repeat(side, parts.shape[1])) for side in self.sides.T]
        return np.asarray((np.transpose(above) > 0) & (np.transpose(above) < counts[:, None]))

    def _on_walls(self, points: Floats) -> Mask:
        """Which coordinates are those of a plane that the mesh must keep."""
        planes = np.vstack([self.grid.box(), self.grid.box(True)]).T
        columns = [np.isin(points[..., k], [*planes[k], *self.grid.fixed[k]]) for k in range(self._size)]
        return np.stack(columns, axis=-1)

    def _sorted(self) -> "Simplices":
        order = np.argsort(self.vertices, axis=1)
        corners, vertices = np.take_along_axis(self.corners, order[..., None], 1), np.sort(self.vertices, axis=1)
        return replace(self, corners=corners, vertices=numbered(vertices))

    def _edge_ends(self, edges: Indices) -> tuple[Floats, Floats, Indices]:
        """The two ends' positions, as one of the edge's cells has them, and their vertices."""
        first = np.unique(self._edges, return_index=True)[1][edges]
        cell, part = np.divmod(first, self._edges.shape[1])
        corners = self.corners[cell[:, None], self._parts(2)[part]]
        return corners[:, 0], corners[:, 1], self.vertices[cell[:, None], self._parts(2)[part]]

    @cached_property
    def _arches(self) -> Floats:
        """(edges, D): how far the middle of an edge that leaves a level set moves, to clear that surface's bulge."""
        start, end, ends = self._edge_ends(np.arange(self._edges.max() + 1))
        leaves = self._on_levels(self.vertices)[ends]
        leaves = (leaves[:, 0] != leaves[:, 1]) & ~self._on_levels(self._edges).any(axis=1, keepdims=True)
        rows, arches = np.flatnonzero(leaves.any(axis=1)), np.zeros_like(start)
        start, end = start[rows], end[rows]
        middle, heights = (start + end) / 2, (self.levels.values(start) + self.levels.values(end)) / 2
        lengths = np.linalg.norm((end - start) / self.levels.units, axis=1)
        dips = leaves[rows] & (heights * (heights - self.levels.values(middle)) > 1e-9 * heights**2)
        arches[rows] = (
            self.levels.projected(middle, dips, self._on_walls(start) & (start == end), lengths, heights) - middle
        )
        return arches

    def _split(self, edges: Indices, shares: Floats, level: int | None = None) -> "Simplices":
        """Puts a vertex on each edge. Every cell splits its longest first, so neighbours agree on their faces."""
        if not len(edges):
            return self
        start, end, ends = self._edge_ends(edges)
        onto, lengths = self._on_levels(self._edges)[edges], np.linalg.norm((end - start) / self.levels.units, axis=1)
        if level is not None:
            onto[:, level] = True
        straight = start + shares[:, None] * (end - start)
        moves = self.levels.projected(straight, onto, self._on_walls(start) & (start == end), lengths) - straight
        if level is None:
            moves += self._arches[edges]
        first, parts = int(self.vertices.max()) + 1, self._parts(2)
        width = first + len(edges)
        keys, ranks = ends[:, 0] * width + ends[:, 1], np.argsort(np.argsort(lengths.astype(np.float32), stable=True))
        corners, vertices, sides, done = self.corners, self.vertices, self.sides, []
        while len(corners):
            own = vertices[:, parts].min(axis=2) * width + vertices[:, parts].max(axis=2)
            found = np.minimum(np.searchsorted(keys, own), len(keys) - 1)
            rank = np.where(keys[found] == own, ranks[found], -1)
            whole = rank.max(axis=1) < 0
            done.append((corners[whole], vertices[whole], sides[whole]))
            part = rank[~whole].argmax(axis=1)
            rows = np.arange(len(part))
            corners, vertices, sides, edge = corners[~whole], vertices[~whole], sides[~whole], found[~whole][rows, part]
            low, high = parts[part].T  # old vertices keep their places, so these still ascend
            point = corners[rows, low] + shares[edge, None] * (corners[rows, high] - corners[rows, low]) + moves[edge]
            corners, vertices, sides = (np.concatenate([each, each]) for each in (corners, vertices, sides))
            replaced = np.arange(2 * len(rows)), np.append(low, high)
            corners[replaced], vertices[replaced] = np.tile(point, (2, 1)), np.tile(first + edge, 2)
        corners, vertices, sides = (np.concatenate(each) for each in zip(*done, strict=True))
        if len(corners) > 20 * MOST_CELLS[self._size]:
            raise MemoryError
        return replace(self, corners=corners, vertices=vertices, sides=sides)._sorted()

    def _halved(self, marks: Mask, edges: int) -> "Simplices":
        """Halves so many of each marked cell's longest edges, and the longest of any cell that this touches."""
        longest = np.take_along_axis(self._edges, np.argsort(-self._lengths.astype(np.float32), axis=1, stable=True), 1)
        chosen = np.zeros(self._edges.max() + 1, bool)
        chosen[longest[marks, : edges + (edges == 2)]] = True
        while not chosen[needed := longest[chosen[self._edges].any(axis=1), 0]].all():
            chosen[needed] = True
        return self._split(np.flatnonzero(chosen), np.full(chosen.sum(), 0.5))

    def _resolved(self) -> "Simplices":
        """Fine enough that each level set is nearly a plane in any cell that it may pass through."""
        mesh, shares = self, element_of(True, self._size, 3).indices / 3
        for halving in range(MOST_HALVINGS * self._size):
            count = len(mesh.corners)
            values = self.levels.values((shares @ mesh.corners).reshape(-1, self._size)).reshape(count, len(shares), -1)
            at_corners = values[:, shares.argmax(axis=0)]
            bulge = np.abs(values - shares @ at_corners).max(axis=1)
            may_pass = (values.min(axis=1) < 2 * bulge) & (values.max(axis=1) > -2 * bulge)
            marks = (may_pass & (bulge > FLAT_ENOUGH[self._size] * np.ptp(at_corners, axis=1))).any(axis=1)
            if halving < GRAZING_HALVINGS * self._size:
                marks |= mesh._grazed(values, shares)
            if not marks.any():
                break
            if count > MOST_CELLS[self._size]:
                raise UnsupportedError("the level sets in the file are too fine for a mesh to follow")
            mesh = mesh._halved(marks, 1)
        return mesh

    def _grazed(self, values: Floats, shares: Floats) -> Mask:
        """The cells with a face on a kept plane in which a level set is far from straight, as at a shallow cap."""
        grazed, kept = np.zeros(len(values), bool), self._on_walls(self.corners)
        for face in range(self._size + 1):
            corners = np.delete(np.arange(self._size + 1), face)
            on_plane = np.any(kept[:, corners[0]] & (np.ptp(self.corners[:, corners], axis=1) == 0), axis=1)
            own, at_corners = values[:, shares[:, face] == 0], values[:, shares.argmax(axis=0)[corners]]
            bulge = np.abs(own - shares[shares[:, face] == 0][:, corners] @ at_corners).max(axis=1)
            may_pass = (own.min(axis=1) < bulge / 4) & (own.max(axis=1) > -bulge / 4)
            grazed |= on_plane & np.any(may_pass & (bulge > GRAZING * np.ptp(at_corners, axis=1)), axis=1)
        return grazed

    def _signs(self, level: int) -> Floats:
        """At each vertex; 0 on the level set."""
        values = np.nan_to_num(self.levels.values(self.corners.reshape(-1, self._size))[:, level], nan=-1)
        values = values.reshape(self.vertices.shape)
        signs = np.sign(values) * (np.abs(values) > 1e-7 * np.ptp(values, axis=1, keepdims=True))
        lowest, highest = np.ones(self.vertices.max() + 1), -np.ones(self.vertices.max() + 1)
        np.minimum.at(lowest, self.vertices, signs)
        np.maximum.at(highest, self.vertices, signs)
        return np.where(lowest == highest, lowest, 0)

    def _crossed(self, level: int) -> tuple[Indices, Floats]:
        signs = self._signs(level)[self.vertices[:, self._parts(2)]]
        edges = np.unique(self._edges[signs.prod(axis=2) < 0])
        return edges, self.levels.crossing(level, *self._edge_ends(edges)[:2])

    def _cut(self, level: int) -> "Simplices":
        mesh = self._snapped(level)
        mesh = mesh._split(*mesh._crossed(level), level)
        total, sides = mesh._signs(level)[mesh.vertices].sum(axis=1), mesh.sides.copy()
        sides[:, level] = np.where(total != 0, total, self.levels.values(mesh.corners.mean(axis=1))[:, level]) > 0
        return replace(mesh, sides=sides)

    def _snapped(self, level: int) -> "Simplices":
        """A vertex slides only along an edge that lies in all the surfaces that it does."""
        edges, shares = self._crossed(level)
        start, end, ends = self._edge_ends(edges)
        flipped = (shares > 0.5)[:, None]
        start, end, vertex = (
            np.where(flipped, end, start),
            np.where(flipped, start, end),
            np.where(flipped[:, 0], *ends.T[::-1]),
        )
        shares, onto, frozen = (
            np.minimum(shares, 1 - shares),
            self._on_levels(self.vertices)[vertex],
            self._on_walls(start),
        )
        free = np.all(self._on_levels(self._edges)[edges] >= onto, axis=1) & np.all((start == end) >= frozen, axis=1)
        lengths = np.linalg.norm((end - start) / self.levels.units, axis=1)
        rows = np.flatnonzero(free & (shares < SNAP))
        rows = rows[np.argsort((shares * lengths)[rows])]
        rows = rows[np.unique(vertex[rows], return_index=True)[1]]
        onto[:, level] = True
        goal = start[rows] + shares[rows, None] * (end - start)[rows]
        moves = np.zeros((self.vertices.max() + 1, self._size))
        moves[vertex[rows]] = self.levels.projected(goal, onto[rows], frozen[rows], lengths[rows]) - start[rows]
        before = _volumes(self.corners)
        while np.any(crushed := _volumes(self.corners + moves[self.vertices]) / before < 0.15):
            worst = np.linalg.norm(moves[self.vertices[crushed]] / self.levels.units, axis=2).argmax(axis=1)
            moves[self.vertices[crushed, worst]] = 0
        return replace(self, corners=self.corners + moves[self.vertices])

    def _bends(self, order: int, used: Mask) -> Floats:
        """(cells, nodes, D). Each curved edge and face is blended into the cell smoothly, which keeps the order."""
        shares = element_of(True, self._size, order).indices / order
        corners, sizes = self.corners[used], self._diameters[used]
        on_levels: dict[tuple[int, ...], Mask] = {}
        for count in range(2, self._size + 1):
            parts = numbered(scrambled(self.vertices)[:, self._parts(count)].sum(axis=2))
            on_levels |= dict(zip(map(tuple, self._parts(count)), self._on_levels(parts)[parts[used].T], strict=True))

        def blended(part: tuple[int, ...], cells: Indices, shares: Floats) -> Floats:
            bends, own = np.zeros((len(cells), len(shares), self._size)), shares[:, part]
            rows, nodes = np.flatnonzero(on_levels[part][cells].any(axis=1)), np.flatnonzero(own.min(axis=1) > 0)
            if not (len(rows) and len(nodes)):
                return bends
            chosen, feet = cells[rows], np.zeros((len(nodes), self._size + 1))
            feet[:, part] = own[nodes] + (1 - own[nodes].sum(axis=1, keepdims=True)) / len(part)
            points = feet @ corners[chosen]
            for edge in combinations(part, 2) if len(part) > 2 else ():
                points += blended(edge, chosen, feet)
            ends = corners[chosen][:, part]
            frozen = self._on_walls(ends[:, 0]) & (np.ptp(ends, axis=1) == 0)
            spread = (np.repeat(each, len(nodes), axis=0) for each in (on_levels[part][chosen], frozen, sizes[chosen]))
            moves = self.levels.projected(points.reshape(-1, self._size), *spread).reshape(points.shape) - points
            bends[np.ix_(rows, nodes)] = moves * (own[nodes] / feet[:, part]).prod(axis=1)[:, None]
            return bends

        arches = 4 * shares[:, self._parts(2)].prod(axis=2) @ self._arches[self._edges[used]]
        return np.asarray(sum((blended(part, np.arange(len(corners)), shares) for part in on_levels), arches))

    def _repaired(self) -> "Simplices":
        """Halves the cells that curving would fold."""
        mesh = self
        for _ in range(REPAIRS):
            cells = mesh.cells(3, spare=True)
            slopes = cells.element.table[: len(cells.element.weights), 1 : 1 + self._size]
            volumes = np.linalg.det(cells.edges[cells.curved, None] + slopes @ cells.bends[:, None])
            folded = (volumes / volumes.mean(axis=1, keepdims=True)).min(axis=1, initial=1) < MOST_DISTORTION
            if not folded.any():
                break
            marks = np.zeros(len(mesh.corners), bool)
            marks[np.flatnonzero(mesh._used(True))[cells.curved[folded]]] = True
            mesh = mesh._halved(marks, 1)
        return mesh


def _volumes(corners: Floats) -> Floats:
    return np.asarray(np.linalg.det(corners[:, 1:] - corners[:, :1]))
