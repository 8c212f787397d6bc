"""A module to generate, as mathematics. `docs/generated-code.md` says which functions a problem needs."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from martdsl.errors import Span
from martdsl.symbolic.algebra.calculus import Space
from martdsl.symbolic.algebra.leaves import Array, Leaf
from martdsl.symbolic.algebra.tensor import Tensor


@dataclass(frozen=True)
class Columns:
    """An argument (n, width) that holds scalar and vector arrays side by side: the points, or the controls."""

    name: str  # used unless there is just one array
    arrays: tuple[Array, ...]
    space: Space | None = None  # if these are the points


def points(space: Space) -> Columns:
    return Columns("points", space.columns, space)


@dataclass(frozen=True)
class Function:
    """One generated function. Its first argument gives the number of points, n.

    An `Array` argument has a leading axis of n if it varies "by point". So has the result, unless `compact` is set and
    it is constant: then that axis has length 1. A condition gives a Boolean result. For several results side by side
    use `tensor.join` or `tensor.stack`; a tuple is returned as a tuple.
    """

    name: str
    arguments: tuple[Columns | Array, ...]
    result: Tensor | tuple[Tensor, ...]
    summary: str  # the docstring's first line; the formula is added below it
    span: Span | None = None  # the source line, quoted in the docstring
    compact: bool = False

    @property
    def results(self) -> tuple[Tensor, ...]:
        return (self.result,) if isinstance(self.result, Tensor) else self.result


@dataclass(frozen=True)
class Module:
    """The constants that the functions use are found in them, and need not be listed."""

    title: str
    functions: tuple[Function, ...]
    params: tuple[Tensor, ...] = ()  # from `constants`: written at the top, in this order, even if unused
    definitions: Mapping[str, Tensor] = field(default_factory=dict)  # the other `let`s: their names are restored
    arguments: tuple[Leaf, ...] = ()  # the `params` that a caller may give other values
