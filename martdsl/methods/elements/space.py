"""Continuous piecewise polynomials on a mesh: their jets at the quadrature points, and integrals against them.

A function has K components, as values (K, size) at the nodes. Arrays over the points are (cells, points, ...), with a
cell's inner points first and then those of each face.
"""

from functools import cached_property

import numpy as np

from martdsl.methods.elements.mesh.cells import chain_rule, numbered, scrambled
from martdsl.methods.elements.mesh.element import hessian_places, pairs
from martdsl.methods.elements.mesh.grid import Mask, Mesh
from martdsl.symbolic.outline import Floats, Indices

NUDGE = 1e-11  # of a cell: a face's point moves so far inwards, to read a coefficient that jumps there from one side
BLOCK_ENTRIES = 1 << 21  # of the cells' matrices that are worked out at once


class Space:
    def __init__(self, mesh: Mesh, order: int, spare: bool = False) -> None:
        self.mesh, self.spare = mesh, spare
        self.cells = cells = mesh.cells(order, spare)
        self.element = element = cells.element
        self.dimension, self.size, self.inner = element.dimension, cells.size, len(element.weights)
        self.x = self.inwards(cells.images(element.points), cells.images(element.centre[None]), np.arange(len(cells)))
        size, count = self.dimension, len(element.points)
        maps = (element.table[:, 1:].reshape(-1, element.size) @ cells.bends).reshape(
            -1, count, element.table.shape[1] - 1, size
        )
        slopes = cells.edges[cells.curved, None] + maps[:, :, :size]
        self.inverses = np.repeat(cells.inverses[:, None], count, axis=1)
        self.inverses[cells.curved] = np.linalg.inv(slopes)
        self._chain = chain_rule(cells.inverses)
        self._bending = np.ascontiguousarray(maps[:, :, size:])
        volumes = np.repeat(np.linalg.det(cells.edges)[:, None], count, axis=1)
        volumes[cells.curved] = np.linalg.det(slopes)
        volumes *= np.sign(volumes[:, : self.inner] @ element.weights)[:, None]
        self.dx = volumes[:, : self.inner] * element.weights
        self.volumes = self.dx.sum(axis=1)
        areas = (self.on_faces(self.inverses) @ element.normals[:, None, :, None])[..., 0]
        self.ds = areas * (self.on_faces(volumes) * element.face_weights)[..., None]  # along the outward normal
        self._table = np.ascontiguousarray(element.table.reshape(-1, element.size).T)
        self._values = np.ascontiguousarray(element.table[:, 0])

    def inwards(self, points: Floats, goals: Floats, cells: Indices) -> Floats:
        """The points (cells, n, D), moved just off their cells' faces."""
        way = goals - points
        least = np.minimum(8 * np.spacing(np.abs(points)), 1e-3 * np.abs(way))
        return self.mesh.settled(points + np.sign(way) * np.maximum(NUDGE * np.abs(way), least), cells, self.spare)

    def on_faces(self, array: Floats) -> Floats:
        """(faces of a cell, points of a face) in place of the axis of points."""
        return array[:, self.inner :].reshape(len(array), len(self.element.normals), -1, *array.shape[2:])

    @cached_property
    def opposite(self) -> Indices:
        """For each face, numbered cell by cell, the same face as its other cell has it; itself on the boundary."""
        keys = numbered(scrambled(self.cells.dofs)[:, self.element.face_nodes].sum(axis=2)).ravel()
        own = np.arange(len(keys))
        return np.where(np.bincount(keys)[keys] == 2, np.bincount(keys, own)[keys] - own, own).astype(np.intp)

    @cached_property
    def outer(self) -> tuple[Indices, Indices]:
        """The cell and the side of each boundary face."""
        cell, side = np.divmod(
            np.flatnonzero(self.opposite == np.arange(len(self.opposite))), len(self.element.normals)
        )
        return cell, side

    @cached_property
    def far(self) -> Mask:
        """Which boundary faces stand for infinity."""
        grid, points = self.mesh.grid, self.on_faces(self.x)[self.outer]
        sizes = np.abs(self.cells.edges[self.outer[0]]).max(axis=1)
        gaps = np.abs(points[:, :, None] - grid.box(self.spare)).max(axis=1)
        return np.asarray(np.any((gaps < 1e-3 * sizes[:, None]) & grid.far, axis=(1, 2)))

    def jets(self, u: Floats) -> Floats:
        """(C, points, K, jet)"""
        own = u[:, self.cells.dofs]
        level = own[:, :, :1]  # taken out first, so that a constant has no slope whatever the rounding
        local = ((own - level) @ self._table).reshape(*own.shape[:2], -1, self._chain.shape[1])
        jets = local @ self._chain.transpose(0, 2, 1)
        if len(curved := self.cells.curved):
            jets[:, curved] = self._on_curved(local[:, curved])
        jets[..., 0] += level
        return np.asarray(jets.transpose(1, 2, 0, 3))

    def values(self, u: Floats) -> Floats:
        """(C, inner points, K)"""
        return np.asarray((u[:, self.cells.dofs] @ self._values[: self.inner].T).transpose(1, 2, 0))

    def gathered(self, shares: Floats) -> Floats:
        """(K, size): the sum of the cells' shares (K, C, polynomials)."""
        dofs = self.cells.dofs.ravel()
        return np.array([np.bincount(dofs, part.ravel(), self.size) for part in shares])

    def tested(self, weighted: Floats) -> Floats:
        """(K, C, polynomials): the sum over the first points of `weighted` (C, points, K) times each polynomial."""
        return np.asarray(weighted.transpose(2, 0, 1) @ self._values[: weighted.shape[1]])

    def load(self, weighted: Floats) -> Floats:
        return self.gathered(self.tested(weighted))

    def functional(self, coefficients: Floats) -> Floats:
        """(K, size): the sum of coefficients (C, points, K, jet) times a function's jets, as weights of nodes."""
        local = self._local(coefficients, np.arange(len(coefficients))).transpose(2, 0, 1, 3)
        return self.gathered(local.reshape(*local.shape[:2], -1) @ self._table.T)

    def _local(self, coefficients: Floats, cells: Indices) -> Floats:
        """The coefficients (cells, points, any, jet) of derivatives by x, as those of local derivatives."""
        local = (coefficients.reshape(len(cells), -1, coefficients.shape[-1]) @ self._chain[cells]).reshape(
            coefficients.shape
        )
        rows = self.cells.bend_of[cells]
        if np.any(bent := rows >= 0):
            size, own = self.dimension, coefficients[bent]
            inverses, (first, second) = self.inverses[cells[bent]], pairs(size)
            matrix = own[..., hessian_places(size)] * (1 + np.eye(size)) / 2
            matrix = inverses[:, :, None].swapaxes(-1, -2) @ matrix @ inverses[:, :, None]
            own[..., 1 + size :] = matrix[..., first, second] * (1 + (first != second))
            own[..., 1 : 1 + size] = (
                own[..., 1 : 1 + size] - own[..., 1 + size :] @ self._bending[rows[bent]]
            ) @ inverses
            local[bent] = own
        return np.asarray(local)

    def _on_curved(self, jets: Floats) -> Floats:
        """The chain rule, for the local jets (K, curved cells, points, jet)."""
        size, inverses = self.dimension, self.inverses[self.cells.curved]
        jets[..., 1 : 1 + size] = np.einsum("cqia,kcqa->kcqi", inverses, jets[..., 1 : 1 + size])
        jets[..., 1 + size :] -= np.einsum("cqti,kcqi->kcqt", self._bending, jets[..., 1 : 1 + size])
        hessians = inverses @ jets[..., hessian_places(size)] @ inverses.swapaxes(-1, -2)
        jets[..., 1 + size :] = hessians[..., *pairs(size)]
        return jets

    def matrices(self, coefficients: Floats, cells: Indices) -> Floats:
        """(cells, K, polynomials, K, polynomials), from the coefficients (cells, points, K, K, jet) of the jets."""
        count, points, components, _, terms = coefficients.shape
        size = self.element.size
        matrices = np.empty((count, components, size, components, size))
        for rows in np.array_split(np.arange(count), -(-count * points * size * components**2 // BLOCK_ENTRIES)):
            if len(rows):
                local = self._local(coefficients[rows].reshape(len(rows), points, -1, terms), cells[rows])
                trial = local.transpose(1, 0, 2, 3).reshape(points, -1, terms) @ self.element.table
                block = (self._values.T @ trial.reshape(points, -1)).reshape(
                    size, len(rows), components, components, size
                )
                matrices[rows] = block.transpose(1, 2, 0, 3, 4)
        return matrices

    def tails(self, u: Floats) -> Floats:
        """(2, K, C, D): the size of the function's two highest degrees along each local axis, and of the highest."""
        own = u[:, self.cells.dofs]
        own = (own - own[:, :, :1])[:, None]
        parts = [np.linalg.norm(own @ self.element.tails(count).transpose(0, 2, 1), axis=3) for count in (2, 1)]
        return np.array(parts).transpose(0, 1, 3, 2)
