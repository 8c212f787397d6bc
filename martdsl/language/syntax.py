"""The syntax tree."""

from collections.abc import Iterator
from dataclasses import dataclass, fields
from fractions import Fraction

from martdsl.errors import Span


@dataclass(frozen=True, eq=False)
class Node:
    span: Span

    def children(self) -> Iterator["Node"]:
        for field in fields(self):
            value = getattr(self, field.name)
            yield from (item for item in (value if isinstance(value, tuple) else (value,)) if isinstance(item, Node))

    def walk(self) -> Iterator["Node"]:
        yield self
        for child in self.children():
            yield from child.walk()

    @property
    def source(self) -> str:
        """The text of the node, as far as it lies on its first line."""
        return self.span.text[self.span.column - 1 :][: self.span.length]


@dataclass(frozen=True, eq=False)
class Number(Node):
    value: Fraction


@dataclass(frozen=True, eq=False)
class Given(Node):
    """A number or an array that takes the place of a `param`'s definition, or the Python code of a `function`."""

    name: str
    value: object


@dataclass(frozen=True, eq=False)
class String(Node):
    text: str


@dataclass(frozen=True, eq=False)
class Name(Node):
    text: str


@dataclass(frozen=True, eq=False)
class Unary(Node):
    operator: str  # "-" or "not"
    operand: Node


@dataclass(frozen=True, eq=False)
class Chain(Node):
    """Operands joined by operators of one rank, to be taken from the left."""

    operands: tuple[Node, ...]
    operators: tuple[str, ...]


class Arithmetic(Chain):
    pass


class Comparison(Chain):
    pass


class Logic(Chain):
    pass


@dataclass(frozen=True, eq=False)
class Conditional(Node):
    then: Node
    condition: Node
    otherwise: Node


@dataclass(frozen=True, eq=False)
class Range(Node):
    first: Node
    last: Node


class WholeAxis(Node):
    """The `:` of `A[:, 2]`."""


@dataclass(frozen=True, eq=False)
class Index(Node):
    base: Node
    subscripts: tuple[Node, ...]


@dataclass(frozen=True, eq=False)
class Loop(Node):
    name: Name
    range: Range


@dataclass(frozen=True, eq=False)
class Comprehension(Node):
    element: Node
    loops: tuple[Loop, ...]
    condition: Node | None


@dataclass(frozen=True, eq=False)
class Vector(Node):
    items: tuple[Node, ...]  # the entries, or one comprehension


@dataclass(frozen=True, eq=False)
class Binding(Node):
    """`name = value`, or `name ~ value` if it is drawn from a law."""

    name: Name
    value: Node
    drawn: bool = False


@dataclass(frozen=True, eq=False)
class Call(Node):
    function: Name
    arguments: tuple[Node, ...]
    keywords: tuple[Binding, ...]


@dataclass(frozen=True, eq=False)
class Statement(Node):
    """Any statement. Each field holds the parts of its kind in the order written."""

    word: str  # `cost`, `reward` and `stop` include their second word
    names: tuple[Name, ...] = ()  # what is declared, then a function's parameters; or what is fitted
    values: tuple[Node, ...] = ()  # a definition, a set, or the two sides of an equation
    bindings: tuple[Binding, ...] = ()  # after `at`, `size`, `start`, `observe` and `solver`
    where: Node | None = None
    modulo: Node | None = None
    within: Node | None = None
    at_infinity: bool = False

    @property
    def name(self) -> str:
        return self.names[0].text

    @property
    def parameters(self) -> tuple[str, ...]:
        return tuple(name.text for name in self.names[1:])

    @property
    def value(self) -> Node:
        return self.values[0]
