"""From a graph of expressions to lines: what gets a name, and what stays inline."""

import builtins
import re
from collections import Counter
from collections.abc import Sequence

from martdsl.codegen.graph import Binding, Code, in_order
from martdsl.codegen.names import Scope

_WIDTH = 96  # of an expression
_WORTH_A_NAME = 28  # characters


class Block:
    """The assignments of one scope. `outer` holds the names that are already bound."""

    def __init__(self, scope: Scope, outer: dict[Code, str]) -> None:
        self.names, self.lines, self._scope = dict(outer), list[str](), scope
        self._inline: dict[Code, str] = {}

    def write(self, roots: Sequence[Code], assigned: bool) -> list[str]:
        """Adds the lines that the roots need, and gives the text of each. With `assigned`, each gets a name."""
        order = in_order(roots, frozenset(self.names))
        uses = Counter(operand for code in order for operand in code.operands) + Counter(roots)
        # `y = sin(x)` also serves where sin(x) was not recognised as y.
        alias = {code.operands[0]: code for code in reversed(order) if code.name and code.operands[0].costly}
        user_names = {code: self._scope.claim(code.name) for code in order if code.name}
        for code in order:
            if code in self.names:
                continue
            self._inline[code] = self._fitted(code)
            if owner := alias.get(code, code if code.name else None):
                self._assign(code, user_names[owner], owner)
                self.names[owner] = user_names[owner]
            elif (uses[code] > 1 and self._is_work(code)) or (assigned and code in roots):
                self._assign(code)
        return [self._text(root, 0) for root in roots]

    def _is_work(self, code: Code) -> bool:
        return code.costly or any(self._is_work(part) for part in code.operands if part not in self.names)

    def _fitted(self, code: Code) -> str:
        """Names the longest operands until the text fits on a line."""
        while len(text := self._formatted(code)) > _WIDTH:
            longest = max(self._nameable(code), key=lambda part: len(self._inline[part]), default=None)
            if longest is None or len(self._inline[longest]) < _WORTH_A_NAME:
                break
            self._assign(longest)
        return text

    def _nameable(self, code: Code) -> list[Code]:
        return [
            operand
            for operand in code.operands
            if operand not in self.names and not code.name and (operand.hint or operand.binding < Binding.ATOM)
        ]

    def _formatted(self, code: Code) -> str:
        if not code.operands:
            return code.template
        return code.template.format(*map(self._text, code.operands, code.needs))

    def _text(self, code: Code, needs: int) -> str:
        if code in self.names:
            return self.names[code]
        return self._inline[code] if code.binding >= needs else f"({self._inline[code]})"

    def _assign(self, code: Code, name: str = "", owner: Code | None = None) -> None:
        hint = f"{code.hint}_value" if hasattr(builtins, code.hint) else code.hint or "term"
        self.names[code] = name or self._scope.claim(hint, numbered=True)
        lines = wrapped(f"{self.names[code]} = {self._inline[code]}")
        if owner and owner.span:
            lines[-1] += f"  # line {owner.span.line}"
        self.lines += lines


def wrapped(statement: str) -> list[str]:
    """Broken after commas, which are always inside brackets, but not within a subscript."""
    lines = [""]
    for piece in re.split(r"(?<!:), (?!None|:)", statement):
        if lines[-1] and len(lines[-1]) + len(piece) > _WIDTH + 16:
            lines[-1:] = [lines[-1].rstrip(), "    "]
        lines[-1] += f"{piece}, "
    return [*lines[:-1], lines[-1][:-2]]
