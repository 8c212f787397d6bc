"""The cells of a mesh at one order: where they lie, and which nodes they share."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from martdsl.methods.elements.mesh.element import Element, element_of, jet_size, pairs
from martdsl.symbolic.outline import Floats, Indices

ON_THE_EDGE = 1e-6  # of a cell: a point so far outside still belongs to it
OFF_THE_CURVE = 1e-2  # the same for a curved cell, whose faces only approximate the level set
SEARCH_ENTRIES = 1 << 15  # pairs of a point and a cell that are tried at once
NEWTON_STEPS = 8


class Located(NamedTuple):
    cell: Indices  # the nearest, for a point outside
    local: Floats  # in the unit cube or simplex
    inside: NDArray[np.bool_]


@dataclass(frozen=True, eq=False)
class Cells:
    element: Element
    origins: Floats  # (C, D)
    edges: Floats  # (C, D, D): row a is the image of the unit vector a
    dofs: Indices  # (C, polynomials)
    curved: Indices  # the cells that are not affine images
    bends: Floats  # (curved, polynomials, D): how far their nodes lie from the affine image
    periods: Floats  # (D,), 0 along an axis that is not periodic

    def __len__(self) -> int:
        return len(self.dofs)

    @cached_property
    def size(self) -> int:
        return int(self.dofs.max()) + 1

    @cached_property
    def box(self) -> Floats:
        corners = self.images(element_of(self.element.simplex, self.element.dimension, 1).nodes, straight=True)
        return np.array([corners.min(axis=(0, 1)), corners.max(axis=(0, 1))])

    @cached_property
    def inverses(self) -> Floats:
        """(C, D, D): the derivative of local coordinate a by x_i stands at [i, a]."""
        return np.asarray(np.linalg.inv(self.edges), float)

    @cached_property
    def bend_of(self) -> Indices:
        """Each cell's row of `bends`, or -1."""
        rows = np.full(len(self), -1)
        rows[self.curved] = np.arange(len(self.curved))
        return rows

    @cached_property
    def nodes(self) -> Floats:
        """(size, D)"""
        nodes = np.empty((self.size, self.element.dimension))
        nodes[self.dofs] = self.images(self.element.nodes)
        return nodes

    def images(self, local: Floats, straight: bool = False) -> Floats:
        """(C, n, D): the same local points in every cell."""
        images = self.origins[:, None] + local @ self.edges
        if len(self.curved) and not straight:
            images[self.curved] += self.element.jets(local, 0)[:, 0] @ self.bends
        return np.asarray(images)

    def image(self, cell: Indices, local: Floats) -> Floats:
        """(n, D): one local point in each of these cells."""
        return np.asarray(self._map_jets(cell, local, self.element.jets(local, 1))[:, 0])

    def _map_jets(self, cell: Indices, local: Floats, basis: Floats) -> Floats:
        """(n, jet, D): the map from the unit cell, given the polynomials' jets."""
        size = self.element.dimension
        jets = np.zeros((len(cell), basis.shape[1], size))
        jets[:, 0] = self.origins[cell] + (local[:, None] @ self.edges[cell])[:, 0]
        jets[:, 1 : 1 + size] = self.edges[cell]
        bent = self.bend_of[cell] >= 0
        jets[bent] += basis[bent] @ self.bends[self.bend_of[cell[bent]]]
        return jets

    def basis(self, cell: Indices, local: Floats, order: int) -> Floats:
        """(n, jet, polynomials), with derivatives by x."""
        basis = self.element.jets(local, order)
        if order == 0:
            return basis
        size, maps = self.element.dimension, self._map_jets(cell, local, basis)
        chain = chain_rule(np.linalg.inv(maps[:, 1 : 1 + size]), maps[:, 1 + size :] if order > 1 else None)
        return np.asarray(chain[:, : basis.shape[1], : basis.shape[1]] @ basis)

    def locate(self, points: Floats) -> Located:
        """A point outside is moved to the edge of a cell nearby."""
        low = self.box[0]
        points = np.where(self.periods > 0, low + (points - low) % np.where(self.periods > 0, self.periods, 1), points)
        cell, local = self._search(points) if self.element.simplex else self._look_up(points)
        depth = self.element.depth(local)
        inside = depth >= -np.where(self.bend_of[cell] >= 0, OFF_THE_CURVE, ON_THE_EDGE)
        moved = np.clip(local, 0, 1)
        moved /= np.maximum(moved.sum(axis=1, keepdims=True), 1) if self.element.simplex else 1
        return Located(cell, np.where(inside[:, None], local, moved), inside)

    def _straight_local(self, cell: Indices, points: Floats) -> Floats:
        return np.asarray(((points - self.origins[cell])[..., None, :] @ self.inverses[cell])[..., 0, :])

    @cached_property
    def _grid(self) -> tuple[list[Floats], Indices]:
        starts, places = zip(*(np.unique(column, return_inverse=True) for column in self.origins.T), strict=True)
        table = np.full([len(axis) for axis in starts], -1)
        table[places] = np.arange(len(self))
        return list(starts), table

    def _look_up(self, points: Floats) -> tuple[Indices, Floats]:
        """A point on the side of a hole belongs to the cell before it, or after."""
        starts, table = self._grid
        cell = np.full(len(points), -1)
        for sides in np.ndindex((2,) * len(starts)):
            places = [
                np.maximum(np.searchsorted(axis, column, "left" if side else "right") - 1, 0)
                for axis, column, side in zip(starts, points.T, sides, strict=True)
            ]
            cell = np.where(cell < 0, table[tuple(places)], cell)
            if cell.min(initial=0) >= 0:
                return cell, self._straight_local(cell, points)
        cell[cell < 0] = self._search(points[cell < 0])[0]
        return cell, self._straight_local(cell, points)

    @cached_property
    def _bounds(self) -> tuple[Floats, Floats]:
        nodes = self.images(self.element.nodes)
        margin = np.ptp(nodes, axis=1) * np.where(self.bend_of >= 0, 0.05, ON_THE_EDGE)[:, None]
        return nodes.min(axis=1) - margin, nodes.max(axis=1) + margin

    def _candidates(self, points: Floats, rows: Indices, cells: Indices) -> Iterator[tuple[Indices, Indices]]:
        """Pairs of a point and a cell whose bounds hold it. The points are halved until few cells are near."""
        low, high = self._bounds
        own = points[rows]
        cells = cells[np.all((low[cells] <= own.max(axis=0)) & (own.min(axis=0) <= high[cells]), axis=1)]
        if len(rows) * len(cells) <= SEARCH_ENTRIES or len(rows) == 1:
            row, cell = np.nonzero(np.all((low[cells] <= own[:, None]) & (own[:, None] <= high[cells]), axis=2))
            yield rows[row], cells[cell]
            return
        axis = np.argmax(np.ptp(own, axis=0) / (high[cells] - low[cells]).mean(axis=0))
        for half in np.array_split(rows[np.argsort(own[:, axis])], 2):
            yield from self._candidates(points, half, cells)

    def _search(self, points: Floats) -> tuple[Indices, Floats]:
        """The cell that each point is deepest in."""
        found = self._candidates(np.clip(points, *self.box), np.arange(len(points)), np.arange(len(self)))
        rows, cell = (np.concatenate(parts) for parts in zip(*found, strict=True))
        local = self._straight_local(cell, points[rows])
        bent = np.flatnonzero((self.bend_of[cell] >= 0) & (self.element.depth(local) > -0.3))
        pending = bent
        for _ in range(NEWTON_STEPS):
            if len(pending):
                maps = self._map_jets(cell[pending], local[pending], self.element.jets(local[pending], 1))
                miss = points[rows[pending]] - maps[:, 0]
                step = np.linalg.solve(maps[:, 1:].transpose(0, 2, 1), miss[..., None])[..., 0]
                local[pending] = np.clip(local[pending] + step, -0.5, 1.5)
                pending = pending[np.abs(step).max(axis=1) > 1e-7]
        local[pending] = -1
        best = np.argsort(self.element.depth(local))  # the last to be written stays
        cells, locals_ = np.zeros(len(points), np.intp), np.full(points.shape, -1.0)
        cells[rows[best]], locals_[rows[best]] = cell[best], local[best]
        return cells, locals_

    def arrays(self) -> dict[str, NDArray[Any]]:
        element = self.element
        return {
            "element": np.array([element.simplex, element.dimension, element.order], np.int32),
            "origins": self.origins,
            "edges": self.edges,
            "dofs": self.dofs.astype(np.int32),
            "curved": self.curved.astype(np.int32),
            "bends": self.bends,
            "periods": self.periods,
        }

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, NDArray[Any]]) -> "Cells":
        simplex, dimension, order = map(int, arrays["element"])
        names = ("origins", "edges", "dofs", "curved", "bends", "periods")
        return cls(element_of(bool(simplex), dimension, order), *(arrays[name] for name in names))


def chain_rule(inverses: Floats, second: Floats | None = None) -> Floats:
    """(..., jet, jet): turns a jet in local coordinates into one in x. `second` is the map's second derivatives."""
    size = inverses.shape[-1]
    first, rest = slice(1, 1 + size), slice(1 + size, None)
    rows, columns = pairs(size)
    chain = np.zeros((*inverses.shape[:-2], jet_size(size), jet_size(size)))
    chain[..., 0, 0] = 1
    chain[..., first, first] = inverses
    left, right = inverses[..., rows, :], inverses[..., columns, :]
    chain[..., rest, rest] = (
        left[..., rows] * right[..., columns] + (rows != columns) * left[..., columns] * right[..., rows]
    )
    if second is not None:
        chain[..., rest, first] = -chain[..., rest, rest] @ second @ inverses
    return chain


def numbered(keys: NDArray[Any]) -> Indices:
    """Numbers from 0, equal where the keys are."""
    return np.unique(keys, return_inverse=True)[1].reshape(keys.shape)


def scrambled(numbers: NDArray[Any]) -> NDArray[np.uint64]:
    """A hash, so that a weighted sum names a set of vertices whatever their order. This is SplitMix64's."""
    mixed = numbers.astype(np.uint64) + np.uint64(0x9E3779B97F4A7C15)
    mixed = (mixed ^ (mixed >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    mixed = (mixed ^ (mixed >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.asarray(mixed ^ (mixed >> np.uint64(31)))
