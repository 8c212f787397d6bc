"""The matrices of bilinear forms, and their factors."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

from martdsl.methods.elements.dissection import Dissection
from martdsl.methods.elements.space import Space
from martdsl.symbolic.outline import Floats, Indices


class Factors(Protocol):
    def solve(self, right: Floats, transposed: bool = False) -> Floats:
        """For a vector, or for each column."""


class Sparsity:
    """The places of the cells' entries in a matrix that is stored by columns."""

    def __init__(self, unknowns: Indices) -> None:
        self.unknowns, self.size = unknowns, int(unknowns.max()) + 1
        entries, self._places = np.unique(unknowns[:, None, :] * self.size + unknowns[:, :, None], return_inverse=True)
        columns, rows = np.divmod(entries, self.size)
        self.rows, self.diagonal = rows.astype(np.intc), np.flatnonzero(rows == columns)
        self._starts = np.searchsorted(columns, np.arange(self.size + 1)).astype(np.intc)

    def entries(self, matrices: Floats) -> Floats:
        return np.bincount(self._places.ravel(), matrices.ravel()).astype(float, copy=False)

    def matrix(self, entries: Floats) -> sparse.csc_array:
        return sparse.csc_array((entries, self.rows, self._starts), shape=(self.size, self.size))

    def factorised(self, entries: Floats, held: Indices, coupling: sparse.csc_array | None = None) -> Factors:
        sizes = np.bincount(self.rows, np.abs(entries))
        scales = 1 / np.where(sizes > 0, sizes, 1)
        scales[held] = 0
        entries = entries * scales[self.rows]
        entries[self.diagonal[held]] = 1
        matrix = self.matrix(entries)
        if coupling is not None:
            matrix = sparse.csc_array(matrix - sparse.diags_array(scales) @ coupling)
        scales[held] = 1
        return _SparseFactors(matrix, scales)


class Pattern:
    """Which unknowns each cell couples. Unknowns are numbered component by component."""

    def __init__(self, space: Space, components: int) -> None:
        self.space, self.components, self.size = space, components, components * space.size
        dofs = space.cells.dofs
        self.unknowns = (dofs[:, None] + space.size * np.arange(components)[:, None]).reshape(len(dofs), -1)

    @cached_property
    def whole(self) -> Sparsity:
        return Sparsity(self.unknowns)

    @cached_property
    def skeleton(self) -> tuple[Indices, Indices, Indices, Sparsity]:
        """A cell's own unknowns and those on its faces; all the latter, and how they are coupled."""
        element = self.space.element
        on_faces = np.tile(np.isin(np.arange(element.size), element.face_nodes), self.components)
        shared, places = np.unique(self.unknowns[:, on_faces], return_inverse=True)
        return np.flatnonzero(~on_faces), np.flatnonzero(on_faces), shared, Sparsity(places)


@dataclass(frozen=True, eq=False)
class Form:
    """The sum over the points of a test function times a combination of the unknown's jet."""

    pattern: Pattern
    coefficients: Floats  # (C, points, K, K, jet), with the quadrature's weights
    viscosity: Floats | None = None  # (K, C, 3 D): multiples of the element's `viscosities` that are subtracted

    def cell_matrices(self, cells: Indices) -> Floats:
        space = self.pattern.space
        matrices = space.matrices(self.coefficients[cells], cells)
        if self.viscosity is not None and self.viscosity[:, cells].any():
            for component, amounts in enumerate(self.viscosity[:, cells]):
                matrices[:, component, :, component] -= np.tensordot(amounts, space.element.viscosities, 1)
        return matrices.reshape(len(cells), self.pattern.unknowns.shape[1], -1)

    @cached_property
    def blocks(self) -> Floats:
        return self.cell_matrices(np.arange(len(self.coefficients)))

    @cached_property
    def entries(self) -> Floats:
        return self.pattern.whole.entries(self.blocks)

    @cached_property
    def matrix(self) -> sparse.csc_array:
        return self.pattern.whole.matrix(self.entries)

    @cached_property
    def _values_only(self) -> Floats | None:
        inner = self.pattern.space.inner
        plain = not (self.coefficients[..., 1:].any() or self.coefficients[:, inner:].any())
        return self.coefficients[:, :inner, ..., 0] if plain and self.viscosity is None else None

    def __matmul__(self, vector: Floats) -> Floats:
        """For a vector, or for each column. In three dimensions the matrix would be too large to hold."""
        space = self.pattern.space
        if space.dimension == 1:
            return np.asarray(self.matrix @ vector)
        if space.dimension == 2:
            unknowns = self.pattern.unknowns
            return _summed(self.blocks @ vector[unknowns].reshape(*unknowns.shape, -1), unknowns).reshape(vector.shape)
        if vector.ndim > 1:
            return np.column_stack([self @ column for column in vector.T])
        u = vector.reshape(-1, space.size)
        if self._values_only is not None:
            return space.load(np.einsum("cqkl,cql->cqk", self._values_only, space.values(u))).ravel()
        shares = space.tested(np.einsum("cqklt,cqlt->cqk", self.coefficients, space.jets(u)))
        return space.gathered(shares - damping(space, self.viscosity, u)).ravel()


def damping(space: Space, viscosity: Floats | None, u: Floats) -> Floats | float:
    """(K, C, polynomials): what the artificial viscosity takes from each cell's residual."""
    if viscosity is None:
        return 0.0
    own = u[:, space.cells.dofs]
    used = np.flatnonzero(viscosity.any(axis=(0, 1)))
    own = own - own[:, :, :1]
    return sum((viscosity[:, :, k, None] * (own @ space.element.viscosities[k]) for k in used), 0.0)


class Pencil(NamedTuple):
    """`shift * mass - jacobian`, with the rows of the held unknowns replaced by those of the identity."""

    jacobian: Form
    mass: Form
    shift: float
    held: Indices
    coupling: sparse.csc_array | None = None  # added to the Jacobian; it may join cells that do not touch

    def factorised(self, check_time: Callable[[], None]) -> Factors:
        """Raises `LinAlgError` if it is singular."""
        pattern = self.jacobian.pattern
        if pattern.space.dimension == 3 and self.coupling is None:
            combined = self.shift * self.mass.coefficients - self.jacobian.coefficients
            form = Form(pattern, combined, None if self.jacobian.viscosity is None else -self.jacobian.viscosity)
            centres = pattern.space.cells.images(pattern.space.element.centre[None])[:, 0]

            def matrices(cells: Indices) -> Floats:
                check_time()
                return form.cell_matrices(cells)

            return Dissection(matrices, pattern.unknowns, centres, self.held)
        if pattern.space.dimension == 2 and self.coupling is None:
            blocks = self.shift * self.mass.blocks - self.jacobian.blocks if self.shift else -self.jacobian.blocks
            return _Condensed(pattern, blocks, self.held)
        entries = self.shift * self.mass.entries - self.jacobian.entries if self.shift else -self.jacobian.entries
        return pattern.whole.factorised(entries, self.held, self.coupling)


def _summed(shares: Floats, unknowns: Indices) -> Floats:
    """(size, columns), from each cell's shares (C, its unknowns, columns)."""
    return np.column_stack([np.bincount(unknowns.ravel(), column.ravel()) for column in np.moveaxis(shares, 2, 0)])


class _Condensed:
    """Each cell's own unknowns are eliminated at once, which leaves the sparse solver a fraction of the work."""

    def __init__(self, pattern: Pattern, blocks: Floats, held: Indices) -> None:
        own, outer, self._shared, sparsity = pattern.skeleton
        self._own, self._outer = pattern.unknowns[:, own], sparsity.unknowns
        is_held = np.isin(np.arange(pattern.size), held)
        cell, row = np.nonzero(is_held[pattern.unknowns])
        blocks[cell, row] = 0
        blocks[cell, row, row] = 1
        top, bottom = blocks[:, own], blocks[:, outer]
        sizes = np.abs(top).max(axis=2, keepdims=True, initial=0)
        self._inverse = np.linalg.inv(top[:, :, own] / sizes) / sizes.swapaxes(1, 2)
        self._solved, self._below = self._inverse @ top[:, :, outer], np.ascontiguousarray(bottom[:, :, own])
        entries = sparsity.entries(bottom[:, :, outer] - self._below @ self._solved)
        self._factors = sparsity.factorised(entries, np.flatnonzero(is_held[self._shared]))

    def solve(self, right: Floats, transposed: bool = False) -> Floats:
        x = right.reshape(len(right), -1).copy()
        own = x[self._own] if transposed else self._inverse @ x[self._own]
        taken = _summed((self._solved.mT if transposed else self._below) @ own, self._outer)
        x[self._shared] = shared = self._factors.solve(x[self._shared] - taken, transposed)
        own = own - (self._below.mT if transposed else self._solved) @ shared[self._outer]
        x[self._own] = self._inverse.mT @ own if transposed else own
        return x.reshape(right.shape)


class _SparseFactors:
    def __init__(self, matrix: sparse.csc_array, row_scales: Floats) -> None:
        self._scales = row_scales
        try:
            if not np.isfinite(matrix.data).all():
                raise RuntimeError("an entry is not finite")
            self._factors = splu(matrix, "MMD_AT_PLUS_A", diag_pivot_thresh=1e-3, options={"SymmetricMode": True})
        except RuntimeError as singular:
            raise np.linalg.LinAlgError(str(singular)) from None

    def solve(self, right: Floats, transposed: bool = False) -> Floats:
        scales = self._scales if right.ndim == 1 else self._scales[:, None]
        return np.asarray(
            scales * self._factors.solve(right, "T") if transposed else self._factors.solve(scales * right)
        )
