"""Both highlighters must know every word of the Lark grammar and every built-in."""

import json
import re
from importlib.resources import files
from pathlib import Path

import pytest
from pygments.lexers import get_lexer_for_filename
from pygments.token import Error, Keyword, Name, Text

from martdsl.language.words import CLAUSES, CONSTANTS, FUNCTIONS, OUTCOMES

ROOT = Path(__file__).parent.parent
GRAMMAR = re.sub(r"//.*", "", (files("martdsl.grammars") / "mart.lark").read_text(encoding="utf-8"))
GRAMMAR_WORDS = set(re.findall(r'"([a-z]+)"', GRAMMAR))
TEXTMATE = json.loads((ROOT / "editors/vscode/syntaxes/mart.tmLanguage.json").read_text(encoding="utf-8"))
CLAUSE_LINES = [f"{statement} a {word} b" for statement, words in CLAUSES.items() for word in words]


def tokens_of(text, kind):
    return [word for token, word in get_lexer_for_filename("a.mart").get_tokens(text) if token is kind]


def textmate_words(scope):
    rules = [rule for group in TEXTMATE["repository"].values() for rule in group["patterns"]]
    patterns = [rule["match"] for rule in rules if f'"{scope}' in json.dumps(rule)]
    return {word for pattern in patterns for word in re.findall(r"\w+", re.sub(r"\\\w", " ", pattern))}


def test_the_lexer_knows_the_grammars_words():
    text = "\n".join([*GRAMMAR_WORDS, "cost running x", "boundary u = 0 at infinity", *CLAUSE_LINES])
    assert set(tokens_of(text, Keyword)) == GRAMMAR_WORDS


def test_the_lexer_knows_the_built_ins():
    text = "let f = " + " + ".join([*(f"{function}(x)" for function in FUNCTIONS), *CONSTANTS])
    assert tokens_of(text, Name.Builtin) == list(FUNCTIONS)
    assert tokens_of(text, Name.Constant) == list(CONSTANTS)


def test_a_statement_word_is_a_name_anywhere_else():
    text = "let letter = time +  # goes on\n  cost*[\n  start]\nreport modes = 1"
    assert tokens_of(text, Keyword) == ["let", "report"]


def test_a_bracket_left_open_does_not_spoil_the_next_statement():
    assert tokens_of("let a = ((1\nlet b = (1 +\n  time if c else 2)", Keyword) == ["let", "let", "if", "else"]


@pytest.mark.parametrize("path", sorted((ROOT / "problems").glob("*.mart")), ids=lambda path: path.stem)
def test_the_lexer_places_every_character_of_the_examples(path):
    text = path.read_text(encoding="utf-8")
    assert tokens_of(text, Error) + tokens_of(text, Text) == []


def test_the_textmate_grammar_has_the_same_words():
    assert textmate_words("keyword.control") | textmate_words("keyword.other") == GRAMMAR_WORDS
    assert textmate_words("support.function") == set(FUNCTIONS)
    assert textmate_words("constant.language") == {*CONSTANTS, *OUTCOMES}
