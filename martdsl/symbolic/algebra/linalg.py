"""The linear algebra of the language. A diagonal matrix stays a delta times a vector."""

from itertools import product

import numpy as np
import sympy
from sympy import S

from martdsl.errors import MartError
from martdsl.symbolic.algebra import nodes
from martdsl.symbolic.algebra.indexing import integer, reduce_entries
from martdsl.symbolic.algebra.leaves import Expr, free_indices, fresh, is_constant, whole
from martdsl.symbolic.algebra.nodes import Delta, Table
from martdsl.symbolic.algebra.sums import breaks, reindex, rewrite, stretches
from martdsl.symbolic.algebra.tensor import Operand, Tensor, as_row


def _require(name: str, tensor: Tensor, wanted: str, holds: bool) -> None:
    if not holds:
        raise MartError(f"{name} needs {wanted}, not {tensor.describe()}", remedy=f"give it {wanted}")


def _require_square(name: str, matrix: Tensor) -> None:
    _require(name, matrix, "a square matrix", matrix.rank == 2 and matrix.sizes[0] == matrix.sizes[1])


def dot(left: Tensor, right: Tensor) -> Tensor:
    """The sum of the products of all entries, so also `A : B`."""
    if left.sizes != right.sizes:
        raise MartError(
            f"dot needs equal shapes, not {left.describe()} and {right.describe()}",
            remedy="give it two vectors of one length",
        )
    return reduce_entries("sum", left * right)


def norm(tensor: Tensor) -> Tensor:
    if not tensor.shape:
        return tensor.map(nodes.Magnitude)
    return dot(tensor, tensor).map(sympy.sqrt)


def outer(left: Tensor, right: Tensor) -> Tensor:
    """The axes of `left`, then those of `right`."""
    return Tensor.build(left.shape + right.shape, lambda *at: left.at(*at[: left.rank]) * right.at(*at[left.rank :]))


def transpose(matrix: Tensor) -> Tensor:
    return Tensor.build(matrix.shape[::-1], lambda *at: matrix.at(*at[::-1]))


def diag(tensor: Tensor) -> Tensor:
    """The diagonal matrix of a vector, or the diagonal of a matrix."""
    if tensor.rank == 1:
        return Tensor.build(tensor.shape * 2, lambda i, j: Delta(i - j) * tensor.at(i))
    _require_square("diag", tensor)
    return Tensor.build(tensor.shape[:1], lambda i: tensor.at(i, i))


def trace(matrix: Tensor) -> Tensor:
    if not matrix.shape:
        return matrix
    _require_square("trace", matrix)
    return reduce_entries("sum", diag(matrix))


def filled(value: Expr, *sizes: Operand) -> Tensor:
    shape = tuple(integer(size, "a size") for size in sizes)
    if any(free_indices(size) or whole(size) < 1 for size in shape):
        raise MartError("a size must be fixed, and at least 1", remedy="give a positive whole number")
    return Tensor(shape, S(value))


def eye(size: Operand) -> Tensor:
    return diag(filled(1, size))


def diagonal_of(matrix: Tensor) -> Tensor | None:
    """The diagonal of a square matrix whose form shows all other entries to be 0; else None."""
    row, column = matrix.axes
    kinds = (nodes.Pieces, nodes.Step, Delta)
    ends = breaks(row, matrix.body, kinds) + breaks(column, matrix.body, kinds)
    for (i, before_i), (j, before_j) in product(stretches(row, ends), stretches(column, ends)):
        if before_i == before_j and whole(i.size) == 1:
            continue
        cell = reindex(matrix.body, {row: i + before_i, column: j + before_j})
        if rewrite(cell, {Delta(i + before_i - j - before_j): S.Zero}.get) != 0:
            return None
    return diag(matrix)


def narrowest(matrix: Tensor) -> Tensor:
    """A square matrix as a scalar if it is a multiple of the identity, as a vector if it is diagonal, or as it is."""
    if (diagonal := diagonal_of(matrix)) is None:
        return matrix
    if diagonal.shape == (1,):
        return Tensor.of(diagonal.at(1))
    return diagonal if diagonal.axes[0] in free_indices(diagonal.body) else Tensor.of(diagonal.body)


def _table(matrix: Tensor) -> Expr:
    row, column = map(fresh, matrix.shape)
    return Table.over(row, Table.over(column, matrix.at(row, column)))


def _is_known(matrix: Tensor) -> bool:
    return matrix.is_constant and matrix.is_closed


def inv(matrix: Tensor) -> Tensor:
    if not matrix.shape:
        return 1 / matrix
    _require_square("inv", matrix)
    scale = sympy.Mul(*(factor for factor in sympy.Mul.make_args(matrix.body) if not free_indices(factor)))
    if not is_constant(scale):
        return inv(matrix / Tensor.of(scale)) / Tensor.of(scale)  # what is left may be constant
    diagonal, table = diagonal_of(matrix), _table(matrix)
    inverse = diag(1 / diagonal) if diagonal else Tensor.build(matrix.shape, lambda i, j: nodes.Inverse(table, i, j))
    if _is_known(matrix) and not np.isfinite((1 / diagonal if diagonal else inverse).evaluate()).all():
        raise MartError("inv needs an invertible matrix, and this one is singular", remedy="check its entries")
    return inverse


def det(matrix: Tensor) -> Tensor:
    if not matrix.shape:
        return matrix
    _require_square("det", matrix)
    diagonal = diagonal_of(matrix)
    return reduce_entries("prod", diagonal) if diagonal else Tensor.of(nodes.Determinant(_table(matrix)))


def cholesky(matrix: Tensor) -> Tensor:
    if not matrix.shape:
        return Tensor.of(cholesky(as_row(as_row(matrix))).at(1, 1))
    _require_square("cholesky", matrix)
    diagonal, table = diagonal_of(matrix), _table(matrix)
    factor = None if diagonal else Tensor.build(matrix.shape, lambda i, j: nodes.Cholesky(table, i, j))
    if _is_known(matrix):
        values = (diagonal or matrix).evaluate()
        symmetric = np.abs(values - values.T).max() <= 1e-9 * np.abs(values).max()
        if not (symmetric and (np.isfinite(factor.evaluate()) if factor else values > 0).all()):
            raise MartError(
                "this matrix has no Cholesky factor: it must be symmetric and positive definite",
                remedy="check its entries: no correlation may reach ±1",
            )
    return factor or diag(diag(matrix).map(sympy.sqrt))
