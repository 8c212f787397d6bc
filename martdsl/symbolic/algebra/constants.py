"""Constants that keep their names in generated code."""

import numpy as np
from numpy.typing import ArrayLike

from martdsl.errors import Span
from martdsl.symbolic.algebra.evaluate import Values
from martdsl.symbolic.algebra.leaves import Array, Param, free_indices
from martdsl.symbolic.algebra.linalg import diag
from martdsl.symbolic.algebra.nodes import Delta
from martdsl.symbolic.algebra.sums import subexpressions
from martdsl.symbolic.algebra.tensor import Tensor

_PLAIN_NODES = 80  # past this, a matrix's formula costs more than its structure saves


def constant(name: str, value: Tensor, span: Span | None = None, general: bool = False) -> Tensor:
    """A `param`, or a `let` that is constant and closed, as a tensor that refers to it by name.

    One to differentiate by is `general`: no use is made of its being whole, uniform, diagonal or banded.
    """
    if not value.shape:
        number = float(value.evaluate())
        return Tensor.of(Param(name, number, value.body, span, general)) if np.isfinite(number) else value
    if general:
        return Tensor.of(_array(name, value.evaluate(), span, value))
    banded = value.rank > 1 and value.body.has(Delta) and len(list(subexpressions(value.body))) < _PLAIN_NODES
    if banded or not free_indices(value.body):
        return value  # a name would hide that it is uniform, diagonal or banded
    return data(name, value.evaluate(), span, value)


def data(name: str, values: ArrayLike, span: Span | None = None, definition: Tensor | None = None) -> Tensor:
    """Numbers from a file or from Python, which generated code spells out unless they have a definition."""
    numbers = np.array(values, float)
    if numbers.ndim == 0:
        return constant(name, Tensor.of(float(numbers)), span)
    array = _array(name, numbers, span, definition)
    square = numbers.ndim == 2 and numbers.shape[0] == numbers.shape[1]
    if square and np.count_nonzero(numbers) == np.count_nonzero(np.diagonal(numbers)):
        return diag(diag(Tensor.of(array)))
    return Tensor.of(array)


def _array(name: str, numbers: Values, span: Span | None, definition: Tensor | None) -> Array:
    array: Array = Array(name, definition.shape if definition else numbers.shape, "never", span)
    array.values, array.definition = np.asarray(numbers, float), definition
    return array
