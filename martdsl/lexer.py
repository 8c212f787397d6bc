"""A Pygments lexer for .mart files, found through the `pygments.lexers` entry point."""

from typing import Any, ClassVar

from pygments.lexer import RegexLexer, bygroups, default, words
from pygments.token import Comment, Keyword, Name, Number, Operator, Punctuation, String, Text, Whitespace

from martdsl.language.words import CLAUSES, CONSTANTS, FUNCTIONS, OUTCOMES, RESERVED, STATEMENTS

OPERATOR = "[-−–+*×·÷/^@<>=≤≥≠~]"
NEXT_STATEMENT = rf"""\n[ \t]*({"|".join(STATEMENTS)})[ \t]+(?!({"|".join(RESERVED)})\b)[\w"']"""
CLAUSE_WORDS = "|".join(word for clauses in CLAUSES.values() for word in clauses if word != "infinity")
STATEMENT = [
    (r"\n", Whitespace, "#pop"),
    (rf"({OPERATOR}|,)([ \t]*)(#.*)?(\n\s*)", bygroups(Operator, Whitespace, Comment.Single, Whitespace)),
    (rf"""(?<=[\w)\]"'])([ \t]+)({CLAUSE_WORDS})(?=[ \t]+[\w.(\["'])""", bygroups(Whitespace, Keyword)),
    (r"(at)([ \t]+)(infinity)\b", bygroups(Keyword, Whitespace, Keyword)),
    (r"[^\S\n]+", Whitespace),
    (r"#.*", Comment.Single),
    (r""""[^"\n]*"|'[^'\n]*'|“[^”\n]*”""", String),
    (r"([0-9]+(\.(?!\.)[0-9]*)?|\.[0-9]+)([eE][-+−]?[0-9]+)?", Number),
    (words(RESERVED, suffix=r"\b"), Keyword),
    (words(FUNCTIONS, suffix=r"(?=\()"), Name.Builtin),
    (words((*CONSTANTS, *OUTCOMES), suffix=r"\b"), Name.Constant),
    (r"[^\W\d]\w*", Name),
    (r"[(\[]", Punctuation, "brackets"),
    (r"[)\],:]", Punctuation),
    (rf"\.\.|!=|{OPERATOR}", Operator),
    (r".", Text),
]


class MartLexer(RegexLexer):  # type: ignore[misc]  # Pygments has no types
    name = "martdsl"
    aliases: ClassVar[list[str]] = ["mart", "martdsl"]
    filenames: ClassVar[list[str]] = ["*.mart"]

    # A statement word is special only where a statement begins, so each state knows where the line stands.
    tokens: ClassVar[dict[str, list[Any]]] = {
        "root": [
            (r"\s+", Whitespace),
            (r"(cost|reward)([ \t]+)(running|terminal)\b", bygroups(Keyword, Whitespace, Keyword), "statement"),
            (r"(stop)([ \t]+)(cost|reward)\b", bygroups(Keyword, Whitespace, Keyword), "statement"),
            (words(tuple(STATEMENTS), suffix=r"\b"), Keyword, "statement"),
            default("statement"),
        ],
        "statement": STATEMENT,
        "brackets": [
            (rf"(?={NEXT_STATEMENT})", Whitespace, "#pop"),  # a bracket left open ends there, as in the compiler
            (r"\n|[^\S\n]+", Whitespace),
            (r"[)\]]", Punctuation, "#pop"),
            *STATEMENT,
        ],
    }
