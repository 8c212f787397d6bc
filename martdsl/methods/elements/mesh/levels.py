"""Level sets that are not coordinate planes: their values, and projection onto them."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from martdsl.methods.elements.mesh.grid import Mask
from martdsl.symbolic.outline import Floats

DIFFERENCE = 1e-5  # the step of a gradient, relative to the cell
NEWTON_STEPS = 8


@dataclass(frozen=True, eq=False)
class Levels:
    values: Callable[[Floats], Floats]  # (n, D) to (n, S)
    units: Floats  # (D,): lengths that count as equal

    def gradients(self, points: Floats, sizes: Floats) -> Floats:
        """(n, S, D), by coordinates in `units`. `sizes` are those of the cells, in the same."""
        steps = np.maximum(DIFFERENCE * sizes, 1e-9 * np.abs(points / self.units).max(axis=1))[:, None]
        columns = [
            (self.values(points + steps * unit) - self.values(points - steps * unit)) / (2 * steps)
            for unit in np.diag(self.units)
        ]
        return np.nan_to_num(np.stack(columns, axis=2))

    def projected(
        self, points: Floats, onto: Mask, frozen: Mask, sizes: Floats, heights: Floats | None = None
    ) -> Floats:
        """Onto the level sets marked in `onto` (n, S), without changing the coordinates marked in `frozen` (n, D)."""
        result, rows = points.copy(), np.flatnonzero(onto.any(axis=1))
        for _ in range(NEWTON_STEPS):
            if not len(rows):
                break
            slopes = self.gradients(result[rows], sizes[rows]) * onto[rows, :, None]
            steepness = np.maximum(np.linalg.norm(slopes, axis=2, keepdims=True), 1e-300)
            normals = slopes / steepness * ~frozen[rows, None]
            gaps = (
                np.where(onto[rows], self.values(result[rows]) - (0 if heights is None else heights[rows]), 0)[
                    ..., None
                ]
                / steepness
            )
            across = normals.transpose(0, 2, 1)
            # The small ridge serves surfaces that touch or coincide.
            step = (across @ np.linalg.solve(normals @ across + 1e-8 * np.eye(onto.shape[1]), gaps))[..., 0]
            length = np.linalg.norm(step := np.nan_to_num(step), axis=1) / sizes[rows]
            result[rows] -= step * self.units / np.maximum(2 * length, 1)[:, None]
            rows = rows[length > 1e-9]
        return result

    def crossing(self, level: int, start: Floats, end: Floats) -> Floats:
        """The share of the way from start to end at which the level changes its sign."""
        low, high, sign = np.zeros(len(start)), np.ones(len(start)), self.values(start)[:, level] > 0
        for _ in range(20):  # a projection follows
            middle = (low + high) / 2
            same = (self.values(start + middle[:, None] * (end - start))[:, level] > 0) == sign
            low, high = np.where(same, middle, low), np.where(same, high, middle)
        return (low + high) / 2
