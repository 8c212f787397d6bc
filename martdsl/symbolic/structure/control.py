"""The Hamiltonian of a control problem as a function of the controls: its derivatives, and its minimiser."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from typing import Literal

import numpy as np
import sympy

from martdsl.errors import MartError
from martdsl.symbolic.algebra import nodes
from martdsl.symbolic.algebra.calculus import partial, side_by_side
from martdsl.symbolic.algebra.evaluate import Values
from martdsl.symbolic.algebra.functions import clip
from martdsl.symbolic.algebra.indexing import compare, conditional
from martdsl.symbolic.algebra.leaves import Array, Expr, arrays_in
from martdsl.symbolic.algebra.linalg import diagonal_of, dot, filled, inv, narrowest
from martdsl.symbolic.algebra.sums import subexpressions
from martdsl.symbolic.algebra.tensor import Tensor, entrywise, join
from martdsl.symbolic.structure.ranges import Ranges, bounds
from martdsl.symbolic.structure.smoothness import TINY_SQUARE


@dataclass(frozen=True)
class ControlSet:
    """One `control` line. A ball is given by the cube around it."""

    array: Array
    kind: Literal["box", "periodic", "ball"]
    lower: Tensor
    upper: Tensor

    @cached_property
    def finite(self) -> Values:
        """Which bounds are, lower ones and upper ones alike."""
        return np.asarray(np.isfinite(np.append(self.lower.evaluate(), self.upper.evaluate())))


@dataclass(frozen=True)
class Hamiltonian:
    value: Tensor  # to be minimised
    controls: tuple[ControlSet, ...]

    @property
    def arrays(self) -> tuple[Array, ...]:
        return tuple(control.array for control in self.controls)

    def _by_controls(self, tensor: Tensor) -> Tensor:
        return side_by_side([partial(tensor, array) for array in self.arrays], tensor.rank)

    @cached_property
    def gradient(self) -> Tensor:
        return self._by_controls(self.value)

    @cached_property
    def curvature(self) -> Tensor:
        """A vector if the Hamiltonian is separable, else a matrix."""
        matrix = self._by_controls(self.gradient)
        coupled = any(_entries_of(switch, self.arrays) > 1 for switch in self._switches)
        return matrix if coupled else diagonal_of(matrix) or matrix

    @property
    def separable(self) -> bool:
        """A sum of terms that each hold one entry of the controls."""
        return self.curvature.rank == 1

    @cached_property
    def _switches(self) -> list[Expr]:
        """The kinks and jumps in the controls, which derivatives do not show."""
        kinds = nodes.Indicator | nodes.Sign | nodes.Modulo
        parts = subexpressions(self.value.body, self.gradient.body)
        return [node for node in parts if isinstance(node, kinds) and not arrays_in(node).isdisjoint(self.arrays)]

    @property
    def is_quadratic(self) -> bool:
        return not self._switches and not self.curvature.depends_on(*self.arrays)

    def is_linear_in(self, control: ControlSet) -> bool:
        slope = partial(self.value, control.array)
        switched = any(control.array in arrays_in(switch) for switch in self._switches)
        return not (slope.is_zero or switched or slope.depends_on(*self.arrays))

    def minimiser(self, ranges: Ranges) -> Tensor | None:
        """All the controls side by side, or None if there is no closed form.

        Along an unbounded control it is the stationary point, which is a minimum wherever there is one.
        """
        if not self.is_quadratic or any(control.kind == "periodic" for control in self.controls):
            return None
        at_zero = dict.fromkeys(self.arrays, 0)
        if any(not partial(partial(self.value, a), b).is_zero for a, b in combinations(self.arrays, 2)):
            bounded = any(control.finite.any() for control in self.controls)
            return None if bounded else _stationary(self.curvature, self.gradient.substitute(at_zero))
        parts = []
        for control in self.controls:
            slope = partial(self.value, control.array)
            curvature = partial(slope, control.array)
            curvature = narrowest(curvature) if curvature.shape else curvature
            if (part := _least(control, curvature, slope.substitute(at_zero), ranges)) is None:
                return None
            parts.append(filled(1, *control.array.shape) * part)
        return join(parts)


def _entries_of(expr: Expr, arrays: Sequence[Array]) -> int:
    """How many entries of these arrays occur; a reduction counts as a second one."""
    parts = [node for node in subexpressions(expr) if not arrays_in(node).isdisjoint(arrays)]
    scalars = sum(isinstance(node, Array) and not node.shape for node in parts)
    return scalars + sum(isinstance(node, nodes.Entry | nodes.Binder) for node in parts)


def _least(control: ControlSet, curvature: Tensor, slope: Tensor, ranges: Ranges) -> Tensor | None:
    """The minimiser over one set of `a · curvature a / 2 + slope · a`."""
    if not control.finite.any():
        return _stationary(curvature, slope)
    if control.kind == "ball":
        return None if curvature.shape else _in_ball(control, curvature, slope)
    if curvature.rank == 2:
        return None  # clipping is right only for a diagonal cost
    lower, upper = control.lower, control.upper
    least, greatest = bounds(curvature.body, ranges)
    if not control.finite.all():
        return clip(-slope / curvature, lower, upper) if greatest > 0 else None
    better_end = conditional(compare(">", slope + curvature * (lower + upper) / 2, 0), lower, upper)
    if greatest <= 0:
        return better_end
    clipped = clip(-slope / curvature, lower, upper)
    return clipped if least > 0 else conditional(compare(">", curvature, 0), clipped, better_end)


def _stationary(curvature: Tensor, slope: Tensor) -> Tensor | None:
    if curvature.is_zero or (curvature.rank < 2 and curvature.is_constant and not curvature.evaluate().all()):
        return None
    try:
        return -(inv(curvature) @ slope if curvature.rank == 2 else slope / curvature)
    except MartError:
        return None  # singular: some controls are redundant, and the minimiser is not unique


def _in_ball(control: ControlSet, curvature: Tensor, slope: Tensor) -> Tensor:
    """Downhill from the centre, to the stationary point or to the sphere, whichever comes first."""
    centre, reach = (control.lower + control.upper) / 2, (control.upper - control.lower) / 2
    downhill = -(slope + curvature * centre) * filled(1, *control.array.shape)
    length = entrywise(nodes.Larger, dot(downhill, downhill), TINY_SQUARE).map(sympy.sqrt)
    return centre + downhill / (
        length / reach if curvature.is_zero else entrywise(nodes.Larger, curvature, length / reach)
    )
