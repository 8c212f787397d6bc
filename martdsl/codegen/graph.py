"""Python expressions as a graph in which equal ones are one node, so that each is computed once."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum

from martdsl.backend import Dialect
from martdsl.codegen.spelling import NUMPY
from martdsl.errors import Span


class Binding(IntEnum):
    """How tightly Python binds."""

    COMPARISON = 1
    OR = 2
    AND = 3
    SUM = 4
    MATRIX_PRODUCT = 5  # Python ranks it with the product, which is easy to misread
    PRODUCT = 6
    SIGN = 7
    POWER = 8
    ATOM = 9


_OPERATORS = {
    **dict.fromkeys(("<", "<=", ">", ">=", "==", "!="), Binding.COMPARISON),
    **dict.fromkeys(("*", "/", "%"), Binding.PRODUCT),
    "@": Binding.MATRIX_PRODUCT,
    "|": Binding.OR,
    "&": Binding.AND,
    "+": Binding.SUM,
    "-": Binding.SUM,
    "**": Binding.POWER,
}
_NEEDS = {"**": (Binding.ATOM, Binding.ATOM), "@": (Binding.SIGN, Binding.SIGN)}
VAGUE_HINTS = frozenset(["", "total", "product", "ratio", "power", "block", "chosen", "numbers", "uniform", "level"])
_VARIADIC = {"stack": "[{}]", "concatenate": "[{}]", "einsum": "{}"}
_LONGEST_HINT = 24


@dataclass(eq=False)
class Code:
    template: str  # a format string with a numbered field for each operand
    operands: tuple["Code", ...]
    needs: tuple[int, ...]  # the binding that each operand must have to go without brackets
    binding: int
    constant: bool
    costly: bool  # not to be repeated: a constant is hoisted, and anything else gets a name if it is used twice
    hint: str = ""  # a name for it, should it need one
    name: str = ""  # the user's
    span: Span | None = None
    tunable: bool = False  # it depends on a parameter that is an argument


class Graph:
    def __init__(self, dialect: Dialect) -> None:
        self._prefix, self._spellings = dialect.prefix, {**NUMPY, **dialect.spellings}
        self._known: dict[tuple[object, ...], Code] = {}
        self.imports: dict[str, Code] = {}  # the user's functions

    def spells(self, name: str) -> bool:
        return name in self._spellings

    def imported(self, name: str) -> Code:
        return self.imports.setdefault(name, Code("", (), (), Binding.ATOM, constant=True, costly=False, hint=name))

    def code(
        self,
        template: str,
        *operands: Code,
        needs: Sequence[int] = (),
        binding: int = Binding.ATOM,
        costly: bool = False,
        hint: str = "",
    ) -> Code:
        """`needs` defaults to what the template shows: an atom before a dot or a subscript, else anything."""
        key = (template, *operands)
        if key not in self._known:
            postfixed = {int(field) for field in re.findall(r"\{(\d+)\}[.\[]", template)} if operands else set()
            needs = needs or [Binding.ATOM if place in postfixed else 0 for place in range(len(operands))]
            constant = all(operand.constant for operand in operands)
            hint = hint if len(hint) <= _LONGEST_HINT else hint.split("_")[0]
            tunable = any(operand.tunable for operand in operands)
            self._known[key] = Code(template, operands, tuple(needs), binding, constant, costly, hint, tunable=tunable)
        return self._known[key]

    def literal(self, value: object) -> Code:
        text = repr(value)
        return self.code(text, binding=Binding.SIGN if text.startswith("-") else Binding.ATOM)

    def argument(self, name: str) -> Code:
        return Code("", (), (), Binding.ATOM, constant=False, costly=False, hint=name, name=name)

    def parameter(self, name: str) -> Code:
        return Code("", (), (), Binding.ATOM, constant=True, costly=False, hint=name, name=name, tunable=True)

    def named(self, name: str, value: Code, span: Span | None = None) -> Code:
        """Always assigned, under the user's name."""
        return Code("{0}", (value,), (0,), value.binding, value.constant, False, name, name, span, value.tunable)

    def listed(self, items: Sequence[Code], brackets: str = "[]") -> Code:
        fields = ", ".join(f"{{{place}}}" for place in range(len(items)))
        lone = "," if brackets == "()" and len(items) == 1 else ""
        return self.code(f"{brackets[0]}{fields}{lone}{brackets[1]}", *items)

    def call(self, name: str, *operands: Code, hint: str | None = None, **options: object) -> Code:
        """One of the operations in `spelling`."""
        fields = [f"{{{place}}}" for place in range(len(operands))]
        if name in _VARIADIC:
            fields = [_VARIADIC[name].format(", ".join(fields))]
        template = self._spellings[name].format(*fields, xp=self._prefix, **options)
        used = [operand for place, operand in enumerate(operands) if f"{{{place}}}" in template]
        hint = hint_from(name, operands[0]) if hint is None else hint
        return self.code(template, *operands[: len(used)], costly=True, hint=hint)

    def binary(self, left: Code, symbol: str, right: Code, costly: bool = False, hint: str = "") -> Code:
        binding = _OPERATORS[symbol]
        needs = _NEEDS.get(symbol, (binding, binding + 1))
        template = "{0}**{1}" if symbol == "**" else f"{{0}} {symbol} {{1}}"
        costly = costly or not (left.constant and right.constant)
        return self.code(template, left, right, needs=needs, binding=binding, costly=costly, hint=hint)

    def negative(self, operand: Code) -> Code:
        costly, hint = not operand.constant, hint_from("minus", operand) if operand.hint not in VAGUE_HINTS else ""
        return self.code("-{0}", operand, needs=[Binding.POWER], binding=Binding.SIGN, costly=costly, hint=hint)


def hint_from(before: str, subject: Code, after: str = "") -> str:
    """A name such as `sin_x` or `x_squared`. A subject whose own name says nothing is left out."""
    return "_".join(part for part in (before, "" if subject.hint in VAGUE_HINTS else subject.hint, after) if part)


def in_order(roots: Sequence[Code], stop: frozenset[Code] = frozenset()) -> list[Code]:
    """Every node that the roots need, each after its operands, without entering those in `stop`."""
    ordered: dict[Code, None] = {}
    pending = [(root, False) for root in reversed(roots)]
    while pending:
        code, ready = pending.pop()
        if ready:
            ordered[code] = None
        elif code not in ordered and code not in stop:
            pending += [(code, True), *((operand, False) for operand in reversed(code.operands))]
    return list(ordered)
