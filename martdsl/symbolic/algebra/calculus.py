"""Derivatives, by the domain variables or by the entries of any array."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import sympy
from sympy import Add, Mul, S

from martdsl.errors import MartError, UnsupportedError
from martdsl.symbolic.algebra import nodes
from martdsl.symbolic.algebra.leaves import Array, Expr, Shape, arrays_in, fresh, whole
from martdsl.symbolic.algebra.linalg import narrowest, transpose
from martdsl.symbolic.algebra.nodes import Delta, Entry, Mask, entry_parts
from martdsl.symbolic.algebra.opaque import Supplied
from martdsl.symbolic.algebra.sums import total
from martdsl.symbolic.algebra.tensor import Tensor, concatenate


def diff(function: Tensor, *variables: Tensor) -> Tensor:
    """The total derivative by each in turn: domain variables or time, their entries or slices. Each adds its axis."""
    for variable in variables:
        array = entry_parts(variable.body)[0]
        if not isinstance(array, Array) or array.column is None:
            raise MartError(
                "a derivative must be by a domain variable, one of its entries, or time",
                remedy="write diff(f, x), diff(f, x[i]) or diff(f, t)",
            )
        function = _by(function, variable, chain=True)
    return function


def partial(function: Tensor, by: Tensor | Array) -> Tensor:
    """The derivative by an array, an entry or a slice, with all other arrays held fixed. Its axes come last."""
    return _by(function, Tensor.of(by), chain=False)


def _by(function: Tensor, variable: Tensor, chain: bool) -> Tensor:
    own, new = [fresh(size) for size in function.shape], [fresh(size) for size in variable.shape]
    return Tensor.over([*own, *new], _derivative(function.at(*own), variable.at(*new), chain))


def side_by_side(blocks: Sequence[Tensor], rank: int) -> Tensor:
    """Joins derivatives of a tensor of this rank, by scalars and by vectors, along their last axis."""

    def widened(block: Tensor) -> Tensor:
        return block if block.rank > rank else Tensor((*block.shape, S.One), block.body)

    return concatenate([widened(block) for block in blocks], axis=-1)


@dataclass(frozen=True)
class Unknown:
    """A function of the point, whose value and derivatives are independent arrays."""

    value: Array
    gradient: Array  # one more axis, with time last
    hessian: Array  # two more, without time


@dataclass(frozen=True)
class Space:
    """The domain variables, in the order declared, and time. Make one with `Space.of`."""

    variables: tuple[Array, ...]
    time: Array | None = None

    @staticmethod
    def of(variables: Sequence[Array], time: Array | None = None) -> "Space":
        """Gives each of these arrays its columns of the points."""
        space, column = Space(tuple(variables), time), S.Zero
        for array in space.columns:
            array.column = column
            column += array.shape[0] if array.shape else 1
        return space

    @property
    def columns(self) -> tuple[Array, ...]:
        return (*self.variables, self.time) if self.time is not None else self.variables

    @property
    def dimension(self) -> Expr:
        return Add(*(array.shape[0] if array.shape else 1 for array in self.variables))

    @property
    def width(self) -> Expr:
        """The number of columns of the points."""
        return self.dimension + int(self.time is not None)

    @property
    def is_scalar(self) -> bool:
        return len(self.variables) == 1 and not self.variables[0].shape

    def unknown(self, name: str, shape: Shape = ()) -> Unknown:
        """`shape` is (K,) for several modes or a vector unknown."""
        value = Array(name, shape)
        value.slope = gradient = Array(f"d{name}", (*shape, self.width))
        gradient.slope = hessian = Array(f"d2{name}", (*shape, self.dimension, self.dimension))
        gradient.origin, hessian.origin = value, gradient
        value.follows_point = gradient.follows_point = hessian.follows_point = True
        return Unknown(value, gradient, hessian)

    def gradient(self, function: Tensor, with_time: bool = False) -> Tensor:
        """With one more axis, also for a single scalar variable."""
        arrays = self.columns if with_time else self.variables
        return side_by_side([diff(function, Tensor.of(array)) for array in arrays], function.rank)

    def grad(self, function: Tensor) -> Tensor:
        """As the language has it: no new axis for a single scalar variable."""
        return diff(function, Tensor.of(self.variables[0])) if self.is_scalar else self.gradient(function)

    def hessian(self, function: Tensor) -> Tensor:
        return self.grad(self.grad(function))

    def laplacian(self, function: Tensor) -> Tensor:
        return sum((laplacian(function, Tensor.of(array)) for array in self.variables), Tensor.of(0))

    def div(self, field: Tensor) -> Tensor:
        """Over the last axis, so of a matrix's rows."""
        if self.is_scalar and not field.shape:
            return self.grad(field)
        if field.sizes[-1:] != (whole(self.dimension),):
            raise MartError(
                f"div needs a vector of length {whole(self.dimension)}, not {field.describe()}",
                remedy="give one entry for each coordinate",
            )

        def entry(*outer: Expr) -> Expr:
            terms = []
            for array in self.variables:
                index = fresh(array.shape[0] if array.shape else 1)
                component = field.at(*outer, array.column + (index if array.shape else 1))
                terms.append(total(index, _derivative(component, Entry(array, *[index][: len(array.shape)]), True)))
            return Add(*terms)

        return Tensor.build(field.shape[:-1], entry)

    def blocks(self, with_time: bool = False) -> list[Tensor]:
        """For each variable, the numbers of its columns."""
        return [
            Tensor(array.shape, array.column + (Tensor.of(array).axes[0] if array.shape else 1))
            for array in (self.columns if with_time else self.variables)
        ]

    def by_gradient(self, function: Tensor, gradient: Array, with_time: bool = True) -> Tensor:
        """`partial` by a scalar unknown's gradient, a variable at a time, which keeps masks out of the result."""
        parts = [Tensor(block.shape, Entry(gradient, block.body)) for block in self.blocks(with_time)]
        return side_by_side([partial(function, part) for part in parts], function.rank)

    def by_hessian(self, function: Tensor, hessian: Array) -> Tensor:
        """The symmetric coefficient of the Hessian in a scalar, as `linalg.narrowest` gives it: rank 0, 1 or 2."""

        def coefficient(rows: Tensor, columns: Tensor) -> Tensor:
            def entries(first: Tensor, second: Tensor) -> Tensor:
                def entry(*at: Expr) -> Expr:
                    return Entry(hessian, first.at(*at[: first.rank]), second.at(*at[first.rank :]))

                return Tensor.build(first.shape + second.shape, entry)

            one, mirrored = partial(function, entries(rows, columns)), partial(function, entries(columns, rows))
            return (one + transpose(mirrored)) / 2

        blocks = self.blocks()
        lines = [side_by_side([coefficient(rows, columns) for columns in blocks], rows.rank) for rows in blocks]
        return narrowest(side_by_side([transpose(line) for line in lines], 1))


def laplacian(function: Tensor, variable: Tensor) -> Tensor:
    """Over one variable, or a slice of one."""
    if not variable.shape:
        return diff(function, variable, variable)
    index = fresh(variable.shape[0])
    coordinate = Tensor.of(variable.at(index))
    return diff(function, coordinate, coordinate).map(lambda body: total(index, body))


@lru_cache(maxsize=1 << 14)
def _derivative(expr: Expr, by: Expr, chain: bool) -> Expr:
    """`by` is an entry. With `chain`, functions of the point follow it."""
    target = entry_parts(by)[0]
    if not any(array == target or (chain and array.follows_point) for array in arrays_in(expr)):
        return S.Zero

    def slope(inner: Expr) -> Expr:
        return _derivative(inner, by, chain)

    if isinstance(expr, Array | Entry):
        return _of_entry(expr, by)
    if isinstance(expr, nodes.Indicator | nodes.Sign | nodes.Floor):
        return S.Zero
    if isinstance(expr, nodes.Pieces):
        return expr.with_pieces([slope(piece) for piece in expr.pieces])
    if isinstance(expr, nodes.Reduction):
        index, body = expr.opened()
        return total(index, _weight(expr, index, body) * slope(body))
    if isinstance(expr, nodes.Lookup):
        row, body = expr.args[0].opened()
        if isinstance(expr, nodes.Others):
            return total(row, _second_of_product(expr, row) * slope(body))
        if isinstance(expr, Supplied):
            return total(row, expr.func(*expr.args, row) * slope(body))
        column, body = body.opened()
        return total(row, total(column, _matrix_weight(expr, row, column) * slope(body)))
    slopes = [slope(arg) for arg in expr.args]
    return Add(*(_outer_slope(expr, place) * inner for place, inner in enumerate(slopes) if inner != 0))


def _of_entry(expr: Expr, by: Expr) -> Expr:
    (array, positions), (target, places) = entry_parts(expr), entry_parts(by)
    if array == target:
        return Mul(*(Delta(position - place) for position, place in zip(positions, places, strict=True)))
    if array.slope is None:
        if len(array.shape) > 1:
            raise UnsupportedError("a derivative of third order or higher", remedy="at most second order is allowed")
        raise UnsupportedError(f"{array.name} cannot be differentiated")
    if array.slope.slope is None:
        size = whole(array.slope.shape[-1])
        if whole(target.column) >= size or (positions[-1].is_integer and nodes.Step(positions[-1] - size - 1) == 1):
            raise UnsupportedError(
                "a second derivative that involves time, as in a wave (hyperbolic) equation",
                remedy="the equation must be of first order in time: elliptic or parabolic",
            )
    return Entry(array.slope, *positions, target.column + (places[0] if places else 1))


def _outer_slope(expr: Expr, place: int) -> Expr:
    """The derivative of a function by one of its arguments."""
    args = expr.args
    if expr.is_Add:
        return S.One
    if expr.is_Mul:
        return Mul(*args[:place], *args[place + 1 :])
    if expr.is_Pow:
        return expr * sympy.log(expr.base) if place else expr.exp * expr.base ** (expr.exp - 1)
    if isinstance(expr, nodes.Magnitude | sympy.Abs):
        return nodes.Sign(args[0])
    if isinstance(expr, nodes.Larger | nodes.Smaller):
        first = args[0] >= args[1] if isinstance(expr, nodes.Larger) else args[0] <= args[1]
        return Mask(nodes.negate(first) if place else first)
    if isinstance(expr, nodes.Modulo):
        return (expr - args[0]) / args[1] if place else S.One
    if isinstance(expr, nodes.Angle):
        return (-args[0] if place else args[1]) / (args[0] ** 2 + args[1] ** 2)
    if isinstance(expr, nodes.LogAddExp):
        return nodes.Logistic(args[place] - args[1 - place])
    if isinstance(expr, nodes.Logistic):
        return expr * nodes.Logistic(-args[0])
    return expr.fdiff(place + 1)


def _weight(reduction: Expr, index: Expr, body: Expr) -> Expr:
    """The derivative of a reduction by one of its terms. Terms that tie for the extreme share it."""
    if isinstance(reduction, nodes.Sum):
        return S.One
    if isinstance(reduction, nodes.Product):
        return nodes.Others(nodes.Table.over(index, body), index)
    attains = Mask(body <= reduction if isinstance(reduction, nodes.Least) else body >= reduction)
    return attains / total(index, attains)


def _second_of_product(others: Expr, index: Expr) -> Expr:
    table, position = others.args
    inner, body = table.opened()
    without = nodes.Table.over(inner, Delta(inner - position) + Mask(sympy.Ne(inner, position)) * body)
    return Mask(sympy.Ne(index, position)) * nodes.Others(without, index)


def _matrix_weight(lookup: Expr, row: Expr, column: Expr) -> Expr:
    """The derivative of an entry of a matrix function by one entry of the matrix."""
    table, *positions = lookup.args
    if isinstance(lookup, nodes.Determinant):
        return lookup * nodes.Inverse(table, column, row)
    i, j = positions
    if isinstance(lookup, nodes.Inverse):
        return -nodes.Inverse(table, i, row) * nodes.Inverse(table, column, j)
    # dL = L low(L^-1 dA L^-T), where `low` keeps the lower triangle and half the diagonal.
    k, m = fresh(table.size), fresh(table.size)
    factor = nodes.Table.over(k, nodes.Table.over(m, nodes.Cholesky(table, k, m)))
    low = nodes.Step(k - j) - Delta(k - j) / 2
    return total(k, nodes.Cholesky(table, i, k) * low * nodes.Inverse(factor, k, row)) * nodes.Inverse(
        factor, j, column
    )
