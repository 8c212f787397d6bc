"""Turns Lark's parse tree into the syntax tree. There is one method for each rule of the grammar."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any

from lark import Token, Transformer, v_args
from lark.tree import Meta

from martdsl.errors import Span
from martdsl.language import syntax
from martdsl.language.syntax import Binding, Name, Node

_COMPARATORS = {"==": "=", "≤": "<=", "≥": ">=", "≠": "!="}


@dataclass(frozen=True)
class Source:
    file: str
    lines: Sequence[str]

    def span(self, first: Token | Meta, last: Token | Meta | None = None) -> Span:
        """From the start of `first` to the end of `last`, or of the line."""
        last = first if last is None else last
        line, column = first.line or 1, first.column or 1
        text = self.lines[line - 1]
        end = (last.end_column or column) if last.end_line == line else len(text.rstrip()) + 1
        return Span(self.file, line, column, max(1, end - column), text)


@dataclass(frozen=True)
class _Clause:
    field: str  # of the statement
    value: Node | bool


@v_args(meta=True)
class TreeBuilder(Transformer[Token, Node]):
    def __init__(self, source: Source) -> None:
        super().__init__(visit_tokens=False)
        self._source = source
        self._span = source.span

    def statement(self, meta: Meta, parts: list[Any]) -> Node:
        parts = [item for part in parts for item in (part if isinstance(part, list) else [part])]
        tokens = [part for part in parts if isinstance(part, Token)]
        clauses: dict[str, Any] = {part.field: part.value for part in parts if isinstance(part, _Clause)}
        return syntax.Statement(
            self._span(meta),
            word=" ".join(token for token in tokens if token.type != "NAME"),
            names=tuple(self._name(token) for token in tokens if token.type == "NAME"),
            values=tuple(part for part in parts if isinstance(part, Node) and not isinstance(part, Binding)),
            bindings=tuple(part for part in parts if isinstance(part, Binding)),
            **clauses,
        )

    def parameters(self, meta: Meta, names: list[Token]) -> list[Token]:
        return names

    def where(self, meta: Meta, parts: list[Node]) -> _Clause:
        return _Clause("where", parts[0])

    def modulo(self, meta: Meta, parts: list[Node]) -> _Clause:
        return _Clause("modulo", parts[0])

    def within(self, meta: Meta, parts: list[Node]) -> _Clause:
        return _Clause("within", parts[0])

    def far(self, meta: Meta, parts: list[Node]) -> _Clause:
        return _Clause("at_infinity", True)

    def whole_axis(self, meta: Meta, parts: list[Node]) -> Node:
        return syntax.WholeAxis(self._span(meta))

    def binding(self, meta: Meta, parts: list[Any]) -> Node:
        return Binding(self._span(meta), self._name(parts[0]), parts[1])

    def law_binding(self, meta: Meta, parts: list[Any]) -> Node:
        return Binding(self._span(meta), self._name(parts[0]), parts[1], drawn=True)

    def conditional(self, meta: Meta, parts: list[Node]) -> Node:
        return syntax.Conditional(self._span(meta), *parts)

    def disjunction(self, meta: Meta, parts: list[Node]) -> Node:
        return syntax.Logic(self._span(meta), tuple(parts), ("or",) * (len(parts) - 1))

    def conjunction(self, meta: Meta, parts: list[Node]) -> Node:
        return syntax.Logic(self._span(meta), tuple(parts), ("and",) * (len(parts) - 1))

    def negation(self, meta: Meta, parts: list[Node]) -> Node:
        return syntax.Unary(self._span(meta), "not", parts[0])

    def comparison(self, meta: Meta, parts: list[Any]) -> Node:
        operators = tuple(_COMPARATORS.get(token, str(token)) for token in parts[1::2])
        return syntax.Comparison(self._span(meta), tuple(parts[::2]), operators)

    def sum(self, meta: Meta, parts: list[Any]) -> Node:
        return syntax.Arithmetic(self._span(meta), tuple(parts[::2]), tuple(map(str, parts[1::2])))

    product = sum

    def minus(self, meta: Meta, parts: list[Any]) -> Node:
        return syntax.Unary(self._span(meta), "-", parts[1])

    def power(self, meta: Meta, parts: list[Node]) -> Node:
        return syntax.Arithmetic(self._span(meta), tuple(parts), ("^",))

    def index(self, meta: Meta, parts: list[Node]) -> Node:
        return syntax.Index(self._span(meta), parts[0], tuple(parts[1:]))

    def number(self, meta: Meta, parts: list[Token]) -> Node:
        return syntax.Number(self._span(parts[0]), Fraction(str(parts[0])))

    def name(self, meta: Meta, parts: list[Token]) -> Node:
        return self._name(parts[0])

    def string(self, meta: Meta, parts: list[Token]) -> Node:
        # The token has had its dashes made plain, and a file's name must keep them.
        written = Node(self._span(parts[0]))
        return syntax.String(written.span, written.source[1:-1])

    def call(self, meta: Meta, parts: list[Any]) -> Node:
        items = [_as_keyword(item) or item for item in parts[1:]]
        return syntax.Call(
            self._span(meta),
            self._name(parts[0]),
            arguments=tuple(item for item in items if not isinstance(item, Binding)),
            keywords=tuple(item for item in items if isinstance(item, Binding)),
        )

    def vector(self, meta: Meta, parts: list[Node]) -> Node:
        return syntax.Vector(self._span(meta), tuple(parts))

    def comprehension(self, meta: Meta, parts: list[Node]) -> Node:
        loops = tuple(part for part in parts if isinstance(part, syntax.Loop))
        condition = None if isinstance(parts[-1], syntax.Loop) else parts[-1]
        return syntax.Comprehension(self._span(meta), parts[0], loops, condition)

    def loop(self, meta: Meta, parts: list[Any]) -> Node:
        return syntax.Loop(self._span(meta), self._name(parts[0]), parts[1])

    def range(self, meta: Meta, parts: list[Node]) -> Node:
        return syntax.Range(self._span(meta), *parts)

    def _name(self, token: Token) -> Name:
        return Name(self._span(token), str(token.value))


def _as_keyword(argument: Node) -> Binding | None:
    """The grammar reads the argument `radius=r` as a comparison."""
    match argument:
        case syntax.Comparison(operands=(Name() as name, value), operators=("=",)):
            return Binding(argument.span, name, value)
        case syntax.Conditional(then=then) if keyword := _as_keyword(then):
            return replace(keyword, value=replace(argument, then=keyword.value))
    return None
