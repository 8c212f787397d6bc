"""Gaussian elimination by nested dissection of the cells, for three dimensions.

Every step is a product of dense blocks, so it runs at the speed of BLAS, where SuperLU takes many times as long.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from martdsl.symbolic.outline import Floats, Indices

LEAF_ENTRIES = 400  # of the cells' unknowns, counted with repeats, that are eliminated together at first


class Front(NamedTuple):
    """The elimination of the unknowns `inner`, which are coupled to `outer` alone."""

    inner: Indices
    outer: Indices
    inverse: Floats  # of the inner block
    solved: Floats  # that inverse times the block of inner rows and outer columns
    below: Floats  # the block of outer rows and inner columns


class Block(NamedTuple):
    unknowns: Indices
    counts: Indices  # how many of the cells so far hold each
    matrix: Floats


class Dissection:
    def __init__(
        self, matrices: Callable[[Indices], Floats], unknowns: Indices, centres: Floats, held: Indices
    ) -> None:
        """`matrices` gives those of any cells. The rows of the `held` unknowns are the identity's."""
        self._matrices, self._unknowns, self._centres = matrices, unknowns, centres
        self._counts = np.bincount(unknowns.ravel())
        self._held = np.isin(np.arange(len(self._counts)), held)
        self._fronts: list[Front] = []
        self._eliminate(np.arange(len(unknowns)), None)
        del self._matrices

    def _eliminate(self, cells: Indices, matrices: Floats | None) -> Block:
        """What is left of these cells when the unknowns that no other holds are gone."""
        width = self._unknowns.shape[1]
        if matrices is None and len(cells) * width**2 <= 1 << 21:
            matrices = self._cell_matrices(cells)
        if len(cells) == 1 or len(cells) * width <= LEAF_ENTRIES:
            matrices = self._cell_matrices(cells) if matrices is None else matrices
            ones = np.ones(width, np.intp)
            return self._condense(
                [Block(own, ones, part) for own, part in zip(self._unknowns[cells], matrices, strict=True)]
            )
        first = self._first_half(cells)
        halves = [
            self._eliminate(cells[half], None if matrices is None else matrices[half]) for half in (first, ~first)
        ]
        return self._condense(halves)

    def _cell_matrices(self, cells: Indices) -> Floats:
        matrices, own = self._matrices(cells), self._unknowns[cells]
        cell, row = np.nonzero(self._held[own])
        matrices[cell, row] = 0
        matrices[cell, row, row] = 1 / self._counts[own[cell, row]]
        return matrices

    def _first_half(self, cells: Indices) -> "np.ndarray[tuple[int], np.dtype[np.bool_]]":
        """Of the cuts near the middle of each axis, the one that separates the fewest unknowns."""
        own, best, least = self._unknowns[cells], np.arange(len(cells)) < len(cells) // 2, np.inf
        for column in self._centres[cells].T:
            for threshold in np.unique(np.sort(column)[(np.array([0.4, 0.5, 0.6]) * len(cells)).astype(int)]):
                first = column < threshold
                if 0 < (share := first.mean()) < 1:
                    seen = np.zeros(len(self._counts), bool)
                    seen[own[first]] = True
                    if (cost := np.count_nonzero(seen[own[~first]]) / (share * (1 - share))) < least:
                        best, least = first, cost
        return best

    def _condense(self, blocks: list[Block]) -> Block:
        unknowns, places = np.unique(np.concatenate([block.unknowns for block in blocks]), return_inverse=True)
        counts = np.bincount(places, np.concatenate([block.counts for block in blocks])).astype(np.intp)
        is_outer = counts < self._counts[unknowns]
        order, size, split = np.argsort(is_outer, stable=True), len(unknowns), int(np.sum(~is_outer))
        places = np.argsort(order)[places]
        matrix = np.zeros((size, size))
        while blocks:
            block = blocks.pop()
            own, places = places[len(places) - len(block.unknowns) :], places[: len(places) - len(block.unknowns)]
            _add_block(matrix, own, block.matrix)
        unknowns, rest = unknowns[order], matrix[split:, split:]
        if split:
            sizes = np.abs(matrix[:split]).max(axis=1)
            inverse = np.linalg.inv(matrix[:split, :split] / sizes[:, None]) / sizes
            front = Front(
                unknowns[:split],
                unknowns[split:],
                inverse,
                inverse @ matrix[:split, split:],
                matrix[split:, :split].copy(),
            )
            self._fronts.append(front)
            update = front.below @ front.solved
            rest = np.subtract(rest, update, out=update)
        return Block(unknowns[split:], counts[order][split:], rest)

    def solve(self, right: Floats, transposed: bool = False) -> Floats:
        x = np.array(right, float)
        if transposed:
            for front in self._fronts:
                x[front.outer] -= front.solved.T @ x[front.inner]
            for front in reversed(self._fronts):
                x[front.inner] = front.inverse.T @ (x[front.inner] - front.below.T @ x[front.outer])
            return x
        for front in self._fronts:
            x[front.inner] = inner = front.inverse @ x[front.inner]
            x[front.outer] -= front.below @ inner
        for front in reversed(self._fronts):
            x[front.inner] -= front.solved @ x[front.outer]
        return x


def _add_block(matrix: Floats, places: Indices, block: Floats) -> None:
    """A few rows at a time, so that their indices stay in the cache."""
    flat, rows = matrix.reshape(-1), max(1, (1 << 14) // len(places))
    for first in range(0, len(places), rows):
        own = slice(first, first + rows)
        np.add.at(flat, (places[own, None] * len(matrix) + places).ravel(), block[own].ravel())
