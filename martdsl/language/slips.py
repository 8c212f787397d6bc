"""Names the cause of a syntax error."""

import re
import unicodedata
from collections.abc import Sequence
from itertools import pairwise

from lark import Token

from martdsl.errors import MartError
from martdsl.language import limits
from martdsl.language.builder import Source
from martdsl.language.lines import CLOSERS, OPENERS
from martdsl.language.words import FUNCTIONS, RESERVED, STATEMENTS, suggestion

_STRAY_REMEDIES = {
    "\"'": "close the quotation marks on the same line",
    "{}": "group with ( ), and write a vector with [ ]",
    "²³¹⁰⁴⁵⁶⁷⁸⁹": "write a power as x^2",
    "₀₁₂₃₄₅₆₇₈₉": "write an entry as x[1]",
    "|": "write abs(x) or norm(x) for a size, and `or` between conditions",
    "&": "write `and` between conditions",
    "!": "write `not` before a condition",
    ":": "a statement word takes no colon; write a range as 1..d, and a definition with =",
    ";": "write one statement a line, an interval as [0, 1], and a matrix as [[1, 0], [0, 1]]",
    "%": "write mod(a, b) for a remainder, 0.05 for 5%, and # before a comment",
    "?": "write a choice as `a if condition else b`",
    ".": "operators act entry by entry without a dot, and functions take no prefix: exp(x), transpose(A)",
    "\\$": "LaTeX is not read, and a line goes on by itself inside brackets and after an operator or a comma",
    "∞": "write inf",
    "∈": "write `in`",
    "∇∆": "write grad(u), div(F) or laplacian(u)",
    "∂′": "write a derivative as diff(u, x)",
    "√": "write sqrt(x)",
    "∫": "write integral(f)",
    "∑": "write sum(x[i] for i in 1..d)",
}
_OPERAND_ENDS = ("NUMBER", "NAME", "RPAR", "RSQB")
_OPERAND_STARTS = ("NUMBER", "NAME", "LPAR")
_TWO_SIDED = ("equation", "boundary", "normalize", "exact")


def check_tokens(tokens: Sequence[Token], source: Source) -> None:
    """Refuses what is wrong whatever the grammar says: stray characters, huge numbers, unbalanced brackets."""
    if len(tokens) > limits.STATEMENT_TOKENS:
        raise MartError(
            f"the statement is too long: the limit is {limits.STATEMENT_TOKENS:,} symbols",
            source.span(tokens[0]),
            'use a `for`, or read large arrays with load("FILE")',
        )
    opened: list[Token] = []
    for place, token in enumerate(tokens):
        if (
            token.type == "STRAY"
            or _is_stray_colon(tokens, place)
            or (token.type == "STRING" and _is_prime(tokens, place))
        ):
            raise _stray(token, _is_prime(tokens, place), source)
        if token.type == "NUMBER":
            _check_number(token, source)
        elif token in OPENERS:
            opened.append(token)
        elif token in CLOSERS:
            if not opened:
                raise MartError(f"`{token}` has no matching `{CLOSERS[token]}`", source.span(token), "remove it")
            if (opener := opened.pop()) != CLOSERS[token]:
                raise MartError(
                    f"`{opener}` is closed by `{token}`, which is not its matching bracket",
                    source.span(token),
                    f"write `{OPENERS[opener]}`; an interval always has square brackets, as in [0, inf]",
                )
    if opened:
        raise MartError(f"this `{opened[-1]}` is never closed", source.span(opened[-1]), f"add `{OPENERS[opened[-1]]}`")


def explain(tokens: Sequence[Token], found: Token, is_statement: bool, source: Source) -> MartError:
    word = str(tokens[0])
    form = f"write: {STATEMENTS[word]}" if is_statement and word in STATEMENTS else "write one complete expression"
    if slashes := next((pair for pair in pairwise(tokens) if pair == ("/", "/")), None):
        return MartError("`//` has no meaning here", source.span(*slashes), "a comment begins with #")
    if is_statement and word not in STATEMENTS:
        return _not_a_statement(tokens, source)
    if is_statement and word in _TWO_SIDED and "=" not in tokens:
        return MartError(f"`{word}` needs two sides with `=` between them", source.span(tokens[0], tokens[-1]), form)
    if found.type == "$END":
        if tokens.count("if") > tokens.count("else") + tokens.count("for"):
            form = "an `if` needs its `else`: a if condition else b"
        return MartError(f"something is missing after `{tokens[-1]}`", source.span(tokens[-1]), form)
    place = next(place for place, token in enumerate(tokens) if token is found)
    before = tokens[place - 1]
    if is_statement and (remedy := _habit(word, tokens, place)):
        return MartError(f"`{found}` is not expected here", source.span(found), remedy)
    if place > 2 * is_statement and before.type in _OPERAND_ENDS and found.type in _OPERAND_STARTS:
        message = f"an operator is missing between `{before}` and `{found}`"
        return MartError(message, source.span(before, found), _for_neighbours(tokens, place))
    if found in RESERVED and place == 1 and is_statement and tokens[2:3] in (["="], ["in"]):
        return MartError(f"`{found}` is a reserved word", source.span(found), "choose another name")
    if found == "," and tokens[2:4] == ["in", "("] and is_statement:
        return MartError("an interval has square brackets", source.span(tokens[3]), "write [LOW, HIGH], also if open")
    if found == "," and before.type == "NUMBER" and tokens[place + 1 :] and tokens[place + 1].type == "NUMBER":
        remedy = "a decimal has a point, as in 1.5; a vector or an interval has square brackets, as in [1, 5]"
        return MartError("a comma is not expected here", source.span(found), remedy)
    if found == "]" and before == "[":
        return MartError("the brackets are empty", source.span(before, found), "put at least one entry in them")
    return MartError(f"`{found}` is not expected here", source.span(found), form)


def _for_neighbours(tokens: Sequence[Token], place: int) -> str:
    """The remedy for two operands side by side."""
    before, found = tokens[place - 1], tokens[place]
    if before in FUNCTIONS:
        return f"a function takes brackets: {before}({found})"
    if found == "(":
        powered = place > 2 and tokens[place - 3] in FUNCTIONS and tokens[place - 2] == "^"
        return f"the power comes last: {tokens[place - 3]}(...)^{before}" if powered else "put * before the bracket"
    if before.type == "NUMBER" and re.fullmatch(r"(_?[0-9]{3})+", found):
        return "write a number without a thousands separator"
    return f"multiplication is written out: {before}*{found}"


def _habit(word: str, tokens: Sequence[Token], place: int) -> str:
    """The remedy for a form that is usual on paper."""
    found = tokens[place]
    outermost = sum((token in OPENERS) - (token in CLOSERS) for token in tokens[:place]) == 0
    if word == "boundary" and found in ("on", "at", "for"):
        return f"write `where` in place of `{found}`"
    if word in ("unknown", "initial", "terminal", "guess") and place == 2 and found == "(":
        return f"write `{tokens[1]}` without its variables"
    if word == "report" and found == "and" and "at" in tokens[:place]:
        return "put a comma between the coordinates: at t = 0, x = 1"
    if word == "boundary" and tokens[place - 1] == "at":
        return "select a face with `where`, as in `where x = 0`; the limit far away is `at infinity`"
    if found != "," or not outermost:
        return ""
    if "where" in tokens[:place]:
        return "join conditions with `and` or `or`"
    declares = word in ("param", "let", "domain", "control", "noise")
    another = place + 1 < len(tokens) and tokens[place + 1].type == "NAME"
    return f"write one `{word}` line for each name" if declares and another else ""


def _not_a_statement(tokens: Sequence[Token], source: Source) -> MartError:
    first = tokens[0]
    if first.type != "NAME":
        remedy = (
            "to continue the statement above, indent this line; a new statement begins with a word such as `equation`"
        )
        return MartError(f"a statement cannot begin with `{first}`", source.span(first), remedy)
    if tokens[1:2] == ["="]:
        remedy = f"write `let {first} = ...`, or `param {first} = ...` for a constant"
    else:
        remedy = suggestion(first, STATEMENTS) or f"begin the line with one of: {', '.join(STATEMENTS)}"
    return MartError(f"`{first}` is not a statement", source.span(first), remedy)


def _is_stray_colon(tokens: Sequence[Token], place: int) -> bool:
    """A colon stands for a whole axis, as in `A[:, 2]`, and nowhere else."""
    around = "".join(tokens[max(place - 1, 0) : place + 2]) if tokens[place] == ":" else "[:]"
    return around not in ("[:]", "[:,", ",:]", ",:,")


def _is_prime(tokens: Sequence[Token], place: int) -> bool:
    token, before = tokens[place], tokens[place - 1]
    return token[0] == "'" and place > 0 and before.type in _OPERAND_ENDS and before.end_pos == token.start_pos


def _stray(token: Token, is_prime: bool, source: Source) -> MartError:
    character = next((letter for letter in token if not f"a{letter}".isidentifier()), token[0])
    shown = f"`{character}`" if character.isprintable() else f"U+{ord(character):04X}"
    if not character.isascii():
        shown += f" ({unicodedata.name(character, 'unnamed').lower()})"
    plain = unicodedata.normalize("NFKC", character).replace("⁄", "/")
    otherwise = f"write `{plain}`" if plain != character and plain.isascii() else "remove it"
    remedy = next((remedy for group, remedy in _STRAY_REMEDIES.items() if character in group), otherwise)
    if is_prime:
        remedy = "write diff(u, x) for a derivative, and transpose(A) for a transpose"
    return MartError(f"the character {shown} has no meaning here", source.span(token), remedy)


def _check_number(token: Token, source: Source) -> None:
    exponent = token.lower().partition("e")[2] or "0"
    if len(token) > 100 or abs(int(exponent)) > limits.DECIMAL_EXPONENT or float(token) == float("inf"):
        raise MartError(
            f"the number is past the limit of 100 digits and an exponent of ±{limits.DECIMAL_EXPONENT}",
            source.span(token),
            "shorten it, or change the units",
        )
