"""The postlexer: groups a file's tokens into statements."""

from collections.abc import Iterable, Iterator, Sequence
from unicodedata import normalize

from lark import Token

from martdsl.language.words import CLAUSES, STATEMENTS

OPENERS = {"(": ")", "[": "]"}
CLOSERS = {")": "(", "]": "["}
_CLAUSE_WORDS = {word for words in CLAUSES.values() for word in words}
_SOFT_WORDS = {*STATEMENTS, *_CLAUSE_WORDS, "running"}
_SECOND_WORDS = {"cost": ("running", "terminal"), "reward": ("running", "terminal"), "stop": ("cost", "reward")}
_OPERAND_ENDS = ("NUMBER", "NAME", "STRING", "RPAR", "RSQB")
_CONTINUING = {
    *("+", "-", "*", "/", "@", "^", "**", ",", "..", "~", "=", "==", "!=", "<", "<=", ">", ">=", "≤", "≥", "≠"),
    *("and", "or", "not", "if", "else", "in", "where", "at"),
}


def statements(tokens: Iterable[Token]) -> Iterator[list[Token]]:
    lines = _physical_lines(tokens)
    first = 0
    while first < len(lines):
        end = _end_of_statement(lines, first)
        read: list[Token] = []
        for token in (token for line in lines[first:end] for token in line):
            read.append(token if _is_special(token, read) else as_name(token))
        yield read
        first = end


def as_name(token: Token) -> Token:
    """Frees a statement word for use as a name, and spells a name as Python would."""
    if token.type == "NAME" and not token.isidentifier():
        return token.update(type="STRAY")
    if token.type == "NAME" or token in _SOFT_WORDS:
        return token.update(type="NAME", value=normalize("NFKC", token))
    return token


def _is_special(token: Token, before: Sequence[Token]) -> bool:
    """A clause's word follows an operand, where no name can stand."""
    if not before:
        return token in STATEMENTS
    if len(before) == 1:
        return token in _SECOND_WORDS.get(before[0], ())
    if token not in CLAUSES.get(before[0], ()):
        return False
    return before[-1] == "at" if token == "infinity" else before[-1].type in _OPERAND_ENDS


def _physical_lines(tokens: Iterable[Token]) -> list[list[Token]]:
    lines: list[list[Token]] = [[]]
    for token in tokens:
        if token.type == "NEWLINE":
            lines.append([])
        else:
            lines[-1].append(token)
    return [line for line in lines if line]


def _end_of_statement(lines: Sequence[Sequence[Token]], first: int) -> int:
    """A statement left open ends before the next line that reads as a statement, so that its error stays its own."""
    depth, likely_end = 0, None
    for row in range(first, len(lines)):
        line = lines[row]
        if row > first and line[0] in STATEMENTS:
            likely_end = likely_end or row
            if len(line) > 1 and (line[1].type in ("NAME", "NUMBER", "STRING") or line[1] in _SOFT_WORDS):
                return likely_end
        depth += sum((token in OPENERS) - (token in CLOSERS) for token in line)
        if depth <= 0 and line[-1] not in _CONTINUING and not _goes_on(lines, first, row + 1):
            return row + 1
    return likely_end or len(lines)


def _goes_on(lines: Sequence[Sequence[Token]], first: int, row: int) -> bool:
    """Papers break a formula before an operator. The indent tells that from a line that lacks its statement word."""
    return (
        row < len(lines)
        and (lines[row][0] in _CONTINUING or lines[row][0] in CLAUSES.get(lines[first][0], ()))
        and (lines[row][0].column or 0) > (lines[first][0].column or 0)
    )
