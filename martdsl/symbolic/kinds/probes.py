"""A few points of the domain, at which signs and identities are checked in numbers."""

from collections.abc import Mapping, Sequence

import numpy as np
import sympy
from numpy.typing import ArrayLike

from martdsl.symbolic.algebra.calculus import Space
from martdsl.symbolic.algebra.evaluate import evaluate_over
from martdsl.symbolic.algebra.leaves import Array, Param, fresh, whole
from martdsl.symbolic.algebra.sums import rewrite, subexpressions
from martdsl.symbolic.algebra.tensor import Tensor
from martdsl.symbolic.lowering.guards import jumps
from martdsl.symbolic.outline import Factor, Floats

# An open side does not tell its units, so it is probed on every scale.
_SCALES = (1.0, 0.3, 3.0, 1.0, 10.0, 1e-2, 100.0, 1e-4, 1e-6, 1e-8, 1e-10, 1e4)
_EXPANDED = 40  # a larger expression is not multiplied out


class Probes:
    def __init__(self, space: Space, points: Floats, inside: bool = True) -> None:
        """Without `inside`, no point was found within the domain's cuts, and a wrong sign proves nothing."""
        self.space, self.points, self.inside = space, points, inside
        self._free: dict[Array, Floats] = {}
        self._random = np.random.default_rng(1)

    def fix(self, array: Array, values: Floats) -> None:
        """Gives an array these values, a row for each point. Others get numbers between 0.1 and 0.9."""
        self._free[array] = values

    def __call__(self, tensor: Tensor, given: Mapping[Array, ArrayLike] | None = None) -> Floats:
        """A row for each point, or one row for a constant."""
        if tensor.is_constant:
            return np.asarray(tensor.evaluate(), float)[None]
        free = [array for array in tensor.arrays if array.varies != "never" and array.column is None]
        for array in sorted(free, key=lambda array: array.serial):
            if array not in self._free:
                self.fix(array, self._random.uniform(0.1, 0.9, (len(self.points), *map(whole, array.shape))))
        values = {**split(self.space, self.points), **{array: self._free[array] for array in free}}
        for array, value in (given or {}).items():
            values[array] = np.broadcast_to(np.asarray(value, float), (len(self.points), *map(whole, array.shape)))
        rows = fresh(len(self.points))
        return np.asarray(evaluate_over(tensor.body, (rows, *tensor.axes), values, rows), float)

    def agree(self, first: Tensor, second: Tensor) -> bool:
        """In doubt they do not: the probes could miss a difference that is confined to a small part of the domain."""
        if vanishes(difference := first - second):
            return True
        if jumps(difference):
            return False
        zero = 0 * difference
        left, right = (values.reshape(len(values), -1) for values in (self(first + zero), self(second + zero)))
        with np.errstate(all="ignore"):
            gap, size = np.abs(left - right).max(1), (np.abs(left) + np.abs(right)).max(1)
        finite = np.isfinite(size)
        return bool(size[finite].any() and (gap <= 1e-6 * size)[finite].all())

    def sign(self, tensor: Tensor) -> int:
        """+1 or -1 if the scalar takes that sign and never the other; else 0."""
        values = self(tensor)
        positive, negative = int(np.sum(values > 0)), int(np.sum(values < 0))
        return 0 if positive and negative and self.inside else int(np.sign(positive - negative))


def vanishes(tensor: Tensor) -> bool:
    """Everywhere, at the parameters' values."""
    if tensor.is_constant:
        return not tensor.evaluate().any()
    zeros = {param: sympy.S.Zero for param in tensor.body.atoms(Param) if param.value == 0}
    tensor = tensor.map(lambda body: rewrite(body, zeros.get)) if zeros else tensor
    empty = [array for array in tensor.arrays if array.values is not None and not array.values.any()]
    body = tensor.substitute(dict.fromkeys(empty, 0)).body
    small_sum = body.is_Add and sum(1 for _ in subexpressions(body)) < _EXPANDED
    return bool((sympy.expand_mul(body) if small_sum else body) == 0)


def split(space: Space, points: Floats) -> dict[Array, Floats]:
    """The variables of one point, or of rows of points."""
    starts = [whole(array.column) for array in space.columns]
    return {
        array: points[..., start : start + whole(array.shape[0])] if array.shape else points[..., start]
        for array, start in zip(space.columns, starts, strict=True)
    }


def scatter(factors: Sequence[Factor], count: int, random: np.random.Generator) -> Floats:
    return np.hstack([_scatter(factor, count, random) for factor in factors])


def _scatter(factor: Factor, count: int, random: np.random.Generator) -> Floats:
    lower, upper = factor.lower, factor.upper
    if factor.shape == "regime":
        return np.resize(np.arange(1, upper[0] + 1), (count, 1))
    normal = random.normal(size=(count, len(lower)))
    if factor.shape == "ball":
        reach = random.uniform(0.02, 0.98, (count, 1)) / np.linalg.norm(normal, axis=1, keepdims=True)
        return np.asarray((lower + upper) / 2 + (upper - lower) / 2 * normal * reach)
    far = normal * np.resize(_SCALES, count)[:, None]
    with np.errstate(invalid="ignore"):
        choices = [lower + (upper - lower) * random.uniform(0.01, 0.99, far.shape), lower + abs(far), upper - abs(far)]
    return np.asarray(np.select([np.isfinite(upper - lower), np.isfinite(lower), np.isfinite(upper)], choices, far))
