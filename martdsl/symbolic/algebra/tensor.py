"""Scalars, vectors and matrices of symbolic size: a shape, and one expression for the general entry."""

import math
import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction

import numpy as np
import sympy
from numpy.typing import ArrayLike
from sympy import S

from martdsl.errors import MartError
from martdsl.symbolic.algebra.evaluate import Values, evaluate_over
from martdsl.symbolic.algebra.leaves import (
    Array,
    Expr,
    Index,
    Shape,
    arrays_in,
    free_indices,
    fresh,
    is_constant,
    number,
    whole,
)
from martdsl.symbolic.algebra.nodes import Entry, Pieces, entry_parts
from martdsl.symbolic.algebra.sums import reindex, rewrite, total

type Operand = "Tensor | Expr"
_EXACT_BITS = 4096  # a longer power of a number is rounded, where SymPy would work out every digit


def axes_of(shape: Shape) -> tuple[Index, ...]:
    return tuple(Index(f"a{place}", size) for place, size in enumerate(shape))


@dataclass(frozen=True)
class Tensor:
    """`body` is the entry at `axes`; in a condition it is a SymPy Boolean. The operators are those of the language."""

    shape: Shape
    body: Expr
    _op_priority = 100.0  # so that SymPy leaves `expression * tensor` to this class

    @staticmethod
    def of(value: Operand) -> "Tensor":
        """From a number, an expression or a whole `Array`. A float is read as the decimal that it prints as."""
        if isinstance(value, Tensor):
            return value
        if isinstance(value, Array):
            return Tensor(value.shape, Entry(value, *axes_of(value.shape)))
        if isinstance(value, float) and math.isfinite(value):
            value = Fraction(repr(float(value)))
        return Tensor((), sympy.sympify(value, strict=True))

    @staticmethod
    def build(shape: Shape, entry: Callable[..., Expr]) -> "Tensor":
        """`entry` takes an index for each axis."""
        indices = [fresh(size) for size in shape]
        return Tensor.over(indices, entry(*indices))

    @staticmethod
    def over(indices: Sequence[Index], body: Expr) -> "Tensor":
        shape = tuple(index.size for index in indices)
        return Tensor(shape, S(body).xreplace(dict(zip(indices, axes_of(shape), strict=True))))

    @property
    def axes(self) -> tuple[Index, ...]:
        return axes_of(self.shape)

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def sizes(self) -> tuple[int, ...]:
        """The shape at the parameters' values. Shapes agree if these do."""
        return tuple(map(whole, self.shape))

    @property
    def arrays(self) -> frozenset[Array]:
        return arrays_in(self.body)

    @property
    def is_constant(self) -> bool:
        """No argument occurs. The index of an enclosing loop may."""
        return is_constant(self.body)

    @property
    def is_closed(self) -> bool:
        """No index of an enclosing loop occurs."""
        return free_indices(self.body) <= set(self.axes)

    @property
    def is_zero(self) -> bool:
        """As it stands: nothing is multiplied out."""
        return bool(self.body == 0)

    def depends_on(self, *arrays: Array) -> bool:
        return not self.arrays.isdisjoint(arrays)

    def at(self, *positions: Expr) -> Expr:
        """One entry, unchecked. `indexing.take` checks the range."""
        return reindex(self.body, dict(zip(self.axes, positions, strict=True)))

    def map(self, function: Callable[[Expr], Expr]) -> "Tensor":
        return Tensor(self.shape, function(self.body))

    def substitute(self, replacements: Mapping[Array, Operand]) -> "Tensor":
        """Puts a tensor in the place of each array. A scalar fills any shape."""

        def rule(node: Expr) -> Expr:
            array, positions = entry_parts(node)
            if isinstance(array, Array) and array in replacements and len(positions) == len(array.shape):
                new = Tensor.of(replacements[array])
                return new.at(*positions[: new.rank])
            return None

        return Tensor(self.shape, rewrite(self.body, rule, lambda node: not arrays_in(node).isdisjoint(replacements)))

    def evaluate(self, given: Mapping[Array, ArrayLike] | None = None) -> Values:
        """The value in NumPy, at one point: `given` holds each array that is not constant. NaN where undefined."""
        return evaluate_over(self.body, self.axes, given)

    def describe(self) -> str:
        if self.rank < 2:
            return f"a vector of length {self.sizes[0]}" if self.shape else "a scalar"
        return f"a {' x '.join(map(str, self.sizes))} {'matrix' if self.rank == 2 else 'array'}"

    def __add__(self, other: Operand) -> "Tensor":
        return entrywise(operator.add, self, other)

    def __sub__(self, other: Operand) -> "Tensor":
        return entrywise(operator.sub, self, other)

    def __rsub__(self, other: Operand) -> "Tensor":
        return entrywise(operator.sub, other, self)

    def __mul__(self, other: Operand) -> "Tensor":
        return entrywise(operator.mul, self, other)

    def __truediv__(self, other: Operand) -> "Tensor":
        return entrywise(operator.truediv, self, other)

    def __rtruediv__(self, other: Operand) -> "Tensor":
        return entrywise(operator.truediv, other, self)

    def __pow__(self, other: Operand) -> "Tensor":
        return entrywise(_power, self, other)

    def __neg__(self) -> "Tensor":
        return self.map(operator.neg)

    __radd__, __rmul__ = __add__, __mul__

    def __matmul__(self, other: "Tensor") -> "Tensor":
        if not (self.shape and other.shape) or self.sizes[-1] != other.sizes[0]:
            remedy = "the inner sizes must agree" if self.shape and other.shape else "use * to multiply by a scalar"
            raise MartError(f"shapes do not fit in @: {self.describe()} and {other.describe()}", remedy=remedy)
        inner, rows = fresh(self.shape[-1]), self.rank - 1
        return Tensor.build(
            self.shape[:-1] + other.shape[1:],
            lambda *outer: total(inner, self.at(*outer[:rows], inner) * other.at(inner, *outer[rows:])),
        )


def entrywise(function: Callable[..., Expr], *operands: Operand) -> Tensor:
    """A scalar goes with any shape; other shapes must be equal."""
    tensors = [Tensor.of(operand) for operand in operands]
    model = max(tensors, key=lambda tensor: tensor.rank)
    for tensor in tensors:
        if tensor.shape and tensor.sizes != model.sizes:
            raise MartError(
                f"shapes do not match: {model.describe()} and {tensor.describe()}",
                remedy="entry-by-entry operations need equal shapes, or a scalar; @ is the matrix product",
            )
    body = S(function(*(tensor.at(*model.axes[: tensor.rank]) for tensor in tensors)))
    if any(part in (S.NaN, S.ComplexInfinity, S.ImaginaryUnit) for part in (body, *body.args)) or (
        body.is_number and body.is_extended_real is False
    ):
        raise MartError("this has no real value", remedy="look for a division by zero, or a root or log of a negative")
    return Tensor(model.shape, body)


def _power(base: Expr, exponent: Expr) -> Expr:
    factor = base.as_coeff_Mul()[0]
    if factor.is_Rational and exponent.is_Rational:
        bits = max(abs(factor.p), factor.q).bit_length() - 1
        if bits * abs(exponent) > _EXACT_BITS or (bits and exponent.q > _EXACT_BITS):
            with np.errstate(all="ignore"):
                size = float(np.power(abs(number(factor)), number(exponent)))
            if math.isinf(size):
                raise MartError("this number is too large", remedy="numbers must stay below 1e308")
            return Tensor.of(size).body * (base / abs(factor)) ** exponent
    return base**exponent


def concatenate(parts: Sequence[Tensor], axis: int = 0) -> Tensor:
    """Joins tensors along an axis that they all have."""
    shape = list(parts[0].shape)
    shape[axis] = sum(part.shape[axis] for part in parts)

    def entry(*indices: Index) -> Expr:
        args, start = [], S.Zero
        for part in parts:
            positions = list(indices)
            positions[axis] = indices[axis] - start if part.shape[axis] != 1 else S.One
            start += part.shape[axis]
            args += [part.at(*positions), start]
        return Pieces(indices[axis], *args[:-1])

    return Tensor.build(tuple(shape), entry)


def stack(parts: Sequence[Operand]) -> Tensor:
    """Joins tensors of one shape along a new first axis."""
    tensors = [Tensor.of(part) for part in parts]
    for tensor in tensors:
        if tensor.sizes != tensors[0].sizes:
            raise MartError(
                f"the items' shapes differ: {tensors[0].describe()} and {tensor.describe()}",
                remedy="give each row the same length",
            )
    return concatenate([as_row(tensor) for tensor in tensors])


def as_row(tensor: Tensor) -> Tensor:
    """With a new first axis of length 1."""
    return Tensor.build((1, *tensor.shape), lambda _, *rest: tensor.at(*rest))


def join(parts: Sequence[Tensor]) -> Tensor:
    """Scalars and vectors side by side, as one vector."""
    return concatenate([part if part.shape else as_row(part) for part in parts]) if parts else Tensor((S.Zero,), S.Zero)
