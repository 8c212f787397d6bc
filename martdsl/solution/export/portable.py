"""What an exported module offers. The first line of each docstring heads that module too."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from martdsl.solution.points import arrange, in_space, shaped
from martdsl.symbolic.outline import Outline

BLOCK_ENTRIES = 1 << 20  # bounds the memory of one call


@dataclass(frozen=True, eq=False)
class Portable:
    outline: Outline
    field: Any
    classes: list[str] | None

    def value(self, points: Any = None, /, **variables: ArrayLike) -> Any:
        """the unknown; with several modes or unknowns, a last axis for them"""
        return self._over(lambda rows: self.field.at(rows, 0).value, points, variables)

    def gradient(self, points: Any = None, /, **variables: ArrayLike) -> Any:
        """its derivatives by the coordinates of space"""
        return self._over(lambda rows: in_space(self.outline, self.field.at(rows, 1).gradient), points, variables)

    def policy(self, points: Any = None, /, **variables: ArrayLike) -> Any:
        """the optimal controls, side by side in the order declared"""
        return self._over(self.field.control, points, variables)

    def scores(self, points: Any = None, /, **variables: ArrayLike) -> Any:
        """a score for each class"""
        return self.value(points, **variables)

    def label(self, points: Any = None, /, **variables: ArrayLike) -> Any:
        """the class with the highest score"""
        return np.array(self.classes)[np.argmax(self.scores(points, **variables), axis=-1)]

    def covers(self, points: Any = None, /, **variables: ArrayLike) -> Any:
        """whether the solution is known there; the other functions raise an error where it is not"""
        return self._over(getattr(self.field, "covers", lambda rows: np.ones(len(rows), bool)), points, variables)

    def _over(self, function: Any, points: Any, variables: dict[str, ArrayLike]) -> Any:
        rows, shape = arrange(self.outline, points, variables)
        size = max(1, BLOCK_ENTRIES // rows.shape[1])
        with np.errstate(all="ignore"):
            return shaped(np.concatenate([function(rows[i : i + size]) for i in range(0, len(rows), size)]), shape)
