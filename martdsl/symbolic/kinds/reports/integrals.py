"""Gives each integral of the reports its columns of `integrands`."""

from collections.abc import Mapping, Sequence
from math import prod

import sympy

from martdsl.errors import Span, UnsupportedError
from martdsl.symbolic.algebra.leaves import Array, Expr, whole
from martdsl.symbolic.algebra.linalg import filled
from martdsl.symbolic.algebra.tensor import Tensor, join
from martdsl.symbolic.lowering.placeholders import flattened, unflattened
from martdsl.symbolic.lowering.reading import Average
from martdsl.symbolic.outline import Measure


def averages_in(averages: Mapping[Array, Average], *tensors: Tensor) -> list[Array]:
    """Those nested in others too, and before them."""
    wanted = {array for tensor in tensors for array in tensor.arrays}
    for array, average in reversed(list(averages.items())):
        if array in wanted:
            wanted |= average.integrand.arrays
    return [array for array in averages if array in wanted]


class Layout:
    """An integral that is asked for at several times has columns for each."""

    def __init__(self, averages: Mapping[Array, Average], wanted: Sequence[tuple[Tensor, float | None]]) -> None:
        self.averages = averages
        times: dict[Array, dict[float | None, None]] = {array: {} for array in averages}
        for tensor, time in wanted:
            for array in averages_in(averages, tensor):
                times[array][time] = None
        self._starts: dict[tuple[Array, float | None], Expr] = {}
        width = sympy.S.Zero
        for array in averages:
            for time in times[array]:
                self._starts[array, time] = width
                width += sympy.Mul(*array.shape)
        self.vector = Array("integrals", (width,), "by call")

    @property
    def integrands(self) -> list[Tensor]:
        return [self.averages[array].integrand for array, _ in self._starts]

    @property
    def measures(self) -> tuple[Measure, ...]:
        return tuple(self.averages[array].measure for array, _ in self._starts for _ in range(_entries(array)))

    @property
    def times(self) -> tuple[float | None, ...]:
        return tuple(time for array, time in self._starts for _ in range(_entries(array)))

    @property
    def depth(self) -> int:
        depths: dict[Array, int] = {}
        for array, _ in self._starts:
            depths[array] = 1 + max(
                (depths.get(inner, 0) for inner in self.averages[array].integrand.arrays), default=0
            )
        return max(depths.values(), default=0)

    def columns(self, on_surface: bool) -> Tensor:
        """Those of the other sort are 0."""
        return join(
            [
                flattened(self.placed(self.averages[array].integrand, time)[0])
                if (self.averages[array].measure == "surface") == on_surface
                else flattened(filled(0, *array.shape))
                for array, time in self._starts
            ]
        )

    def placed(self, tensor: Tensor, time: float | None, span: Span | None = None) -> tuple[Tensor, tuple[int, ...]]:
        """The tensor in terms of the vector of integrals, and the columns that it uses."""
        replacements: dict[Array, Tensor] = {}
        columns: list[int] = []
        for array in averages_in(self.averages, tensor):
            starts = [start for (its, when), start in self._starts.items() if its == array and time in (when, None)]
            if len(starts) != 1:
                what = "that the reports take at several times" if starts else "that no report has"
                remedy = "integrals are computed while solving: put this in a `report`"
                raise UnsupportedError(f"this needs an integral {what}", span, remedy)
            replacements[array] = unflattened(self.vector, starts[0], array.shape)
            columns += range(whole(starts[0]), whole(starts[0]) + _entries(array))
        return tensor.substitute(replacements), tuple(columns)


def _entries(array: Array) -> int:
    return prod(map(whole, array.shape))
