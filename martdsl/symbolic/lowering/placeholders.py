"""Arrays that stand for an integral or a law, which may sit inside a `for` and so have a value for each step."""

from collections.abc import Sequence

import sympy

from martdsl.symbolic.algebra.leaves import Array, Expr, Index, free_indices, fresh
from martdsl.symbolic.algebra.nodes import Entry, Modulo, Pieces
from martdsl.symbolic.algebra.tensor import Tensor, entrywise


def loop_indices(*tensors: Tensor) -> list[Index]:
    """Of the enclosing loops that these tensors depend on."""
    return sorted({index for tensor in tensors for index in free_indices(tensor.body) - set(tensor.axes)}, key=str)


def closed(tensor: Tensor, indices: Sequence[Index]) -> Tensor:
    """With a leading axis for each of these loop indices."""
    own = [fresh(size) for size in tensor.shape]
    return Tensor.over([*indices, *own], tensor.at(*own))


def reopened(array: Array, indices: Sequence[Index]) -> Tensor:
    """The inverse of `closed`."""
    return Tensor.build(array.shape[len(indices) :], lambda *own: Entry(array, *indices, *own))


def in_regime(regime: Array, values: Sequence[Tensor]) -> Tensor:
    """The first of these in regime 1, and so on."""

    def entry(*pieces: Expr) -> Expr:
        return Pieces(regime, *[arg for end, piece in enumerate(pieces, 1) for arg in (piece, end)][:-1])

    return entrywise(entry, *values)


def flattened(tensor: Tensor) -> Tensor:
    """A scalar or a vector as it is; anything else as the vector of its entries, row by row."""
    if tensor.rank < 2:
        return tensor

    def entry(index: Index) -> Expr:
        positions, rest = [], index - 1
        for size in reversed(tensor.shape[1:]):
            positions.append(Modulo(rest, size) + 1)
            rest = (rest - Modulo(rest, size)) / size
        return tensor.at(rest + 1, *reversed(positions))

    return Tensor.build((sympy.Mul(*tensor.shape),), entry)


def unflattened(vector: Array, start: Expr, shape: Sequence[Expr]) -> Tensor:
    """The inverse of `flattened`, on the entries of a vector that come after `start`."""

    def entry(*indices: Index) -> Expr:
        offset = sympy.S.Zero
        for index, size in zip(indices, shape, strict=True):
            offset = sympy.expand(offset * size + index - 1)
        return Entry(vector, start + offset + 1)

    return Tensor.build(tuple(shape), entry)
