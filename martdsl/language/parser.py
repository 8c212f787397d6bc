"""Reads text with the Lark grammar, one statement at a time, so that every syntax error is found."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from importlib.resources import files
from typing import Any

from lark import Lark, Token, Tree, lexer
from lark.exceptions import UnexpectedToken
from lark.lark import PostLex

from martdsl.errors import MartError, Span
from martdsl.language import limits, lines, slips
from martdsl.language.builder import Source, TreeBuilder
from martdsl.language.syntax import Node, Statement
from martdsl.language.words import STATEMENTS, closest

# Characters that arrive with text pasted from a paper. Each keeps its column.
_PLAIN = str.maketrans("−–‐‑×·⋅∗÷“”‘’∼\u200b\ufeff", "----****/\"\"''~  ")


class _KeepUnparsedTokens(PostLex):
    always_accept = ("NEWLINE", "STRAY")

    def process(self, stream: Iterator[Token]) -> Iterator[Token]:
        return stream


@cache
def grammar(strict: bool = False) -> Lark:
    text = files("martdsl.grammars").joinpath("mart.lark").read_text(encoding="utf-8")
    # Wherever interegular is installed, Lark compares all pairs of terminals, which doubles the time to start.
    compares, lexer.has_interegular = lexer.has_interegular, lexer.has_interegular and strict
    try:
        return Lark(
            text,
            start=["statement", "expression"],
            parser="lalr",
            lexer="basic",
            postlex=_KeepUnparsedTokens(),
            propagate_positions=True,
            strict=strict,
        )
    finally:
        lexer.has_interegular = compares


def parse(text: str, file: str) -> tuple[list[Statement], list[MartError], set[str]]:
    """The statements that could be read, the errors of the others, and the names that those may have declared."""
    source, tokens = _lex(text, file)
    statements: list[Statement] = []
    errors: list[MartError] = []
    lost_names: set[str] = set()
    for count, group in enumerate(lines.statements(tokens)):
        if count == limits.STATEMENTS:
            message = f"the file has too many statements: the limit is {limits.STATEMENTS:,}"
            raise MartError(message, source.span(group[0]), "use vectors and `for`")
        try:
            statements += _one_for_each_unknown(_parse(group, "statement", source))
        except MartError as error:
            errors.append(error)
            declaring = group if group[0] in ("unknown", "jump") else group[:2]
            lost_names.update(map(str, declaring), [closest(group[0], STATEMENTS)])
    return statements, errors, lost_names


def _one_for_each_unknown(statement: Statement) -> list[Statement]:
    return (
        [replace(statement, names=(name,)) for name in statement.names] if statement.word == "unknown" else [statement]
    )


def parse_expression(text: str, file: str) -> Node:
    source, tokens = _lex(text, file)
    group = [lines.as_name(token) for token in tokens if token.type != "NEWLINE"]
    if not group:
        raise MartError("the expression is empty", Span(file, 1), "write an expression")
    expression: Node = _parse(group, "expression", source)
    return expression


def _lex(text: str, file: str) -> tuple[Source, Iterator[Token]]:
    if len(text) > limits.FILE_CHARACTERS:
        raise MartError(
            f"the file is too large: the limit is {limits.FILE_CHARACTERS:,} characters",
            Span(file, 1),
            'keep large arrays in a table, and read it with load("FILE")',
        )
    text = text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
    reader = grammar().parse_interactive(text.translate(_PLAIN), "statement")  # `Lark.lex` would build a new lexer
    return Source(file, text.split("\n")), reader.lexer_thread.lex(None)  # type: ignore[no-untyped-call]


def _parse(tokens: Sequence[Token], start: str, source: Source) -> Any:
    slips.check_tokens(tokens, source)
    parser = grammar().parse_interactive(start=start)
    try:
        for token in tokens:
            parser.feed_token(token)
        tree = parser.feed_token(Token.new_borrow_pos("$END", "", tokens[-1]))
    except UnexpectedToken as unexpected:
        raise slips.explain(tokens, unexpected.token, start == "statement", source) from None
    if _depth(tree) > limits.NESTING:
        raise MartError(
            f"the expression is nested too deeply: the limit is {limits.NESTING} levels",
            source.span(tokens[0], tokens[-1]),
            "simplify it",
        )
    return TreeBuilder(source).transform(tree)


def _depth(tree: Tree[Token]) -> int:
    depth, level = 0, [tree]
    while level:
        depth += 1
        level = [child for parent in level for child in parent.children if isinstance(child, Tree)]
    return depth
