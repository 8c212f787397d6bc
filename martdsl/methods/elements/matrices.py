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


class Pattern:
    """Which unknowns each cell couples. Unknowns are numbered component by component."""

    def __init__(self, space: Space, components: int) -> None:
        self.space, self.components, self.size = space, components, components * space.size
        dofs = space.cells.dofs
        self.unknowns = (dofs[:, None] + space.size * np.arange(components)[:, None]).reshape(len(dofs), -1)

    @cached_property
    def compressed(self) -> tuple[Indices, Indices, Indices, Indices]:
        """Each cell entry's place in a matrix stored by columns; its rows and column starts; the diagonal's places."""
        keys = self.unknowns[:, None, :] * self.size + self.unknowns[:, :, None]
        entries, places = np.unique(keys.ravel(), return_inverse=True)
        columns, rows = np.divmod(entries, self.size)
        starts = np.searchsorted(columns, np.arange(self.size + 1))
        return places, rows.astype(np.intc), starts.astype(np.intc), np.flatnonzero(rows == columns)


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
    def entries(self) -> Floats:
        matrices = self.cell_matrices(np.arange(len(self.coefficients)))
        return np.bincount(self.pattern.compressed[0], matrices.ravel()).astype(float, copy=False)

    @cached_property
    def matrix(self) -> sparse.csc_array:
        return _assembled(self.pattern, self.entries)

    @cached_property
    def _values_only(self) -> Floats | None:
        inner = self.pattern.space.inner
        plain = not (self.coefficients[..., 1:].any() or self.coefficients[:, inner:].any())
        return self.coefficients[:, :inner, ..., 0] if plain and self.viscosity is None else None

    def __matmul__(self, vector: Floats) -> Floats:
        """For a vector, or for each column. In three dimensions the matrix would be too large to hold."""
        space = self.pattern.space
        if space.dimension < 3:
            return np.asarray(self.matrix @ vector)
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
        _, rows, _, diagonal = pattern.compressed
        entries = self.shift * self.mass.entries - self.jacobian.entries if self.shift else -self.jacobian.entries
        sizes = np.bincount(rows, np.abs(entries))
        scales = 1 / np.where(sizes > 0, sizes, 1)
        scales[self.held] = 0
        entries *= scales[rows]
        entries[diagonal[self.held]] = 1
        matrix = _assembled(pattern, entries)
        if self.coupling is not None:
            matrix = sparse.csc_array(matrix - sparse.diags_array(scales) @ self.coupling)
        scales[self.held] = 1
        return _SparseFactors(matrix, scales)


def _assembled(pattern: Pattern, entries: Floats) -> sparse.csc_array:
    return sparse.csc_array((entries, *pattern.compressed[1:3]), shape=(pattern.size, pattern.size))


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
