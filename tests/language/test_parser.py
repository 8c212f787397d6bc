from fractions import Fraction

import pytest

from martdsl.language import syntax
from martdsl.language.parser import grammar, parse, parse_expression
from martdsl.language.words import CLAUSES, RESERVED, STATEMENTS


def bracketed(node):
    match node:
        case syntax.Chain():
            rest = [
                f"{operator} {bracketed(operand)}"
                for operator, operand in zip(node.operators, node.operands[1:], strict=True)
            ]
            return f"({' '.join([bracketed(node.operands[0]), *rest])})"
        case syntax.Unary():
            return f"({node.operator} {bracketed(node.operand)})"
        case syntax.Conditional():
            return f"({bracketed(node.then)} if {bracketed(node.condition)} else {bracketed(node.otherwise)})"
    return node.source


def statements(text):
    found, errors, _ = parse(text, "p.mart")
    assert not errors, errors[0]
    return found


def test_the_grammar_has_no_conflicts():
    assert grammar(strict=True).rules


def test_the_vocabulary_matches_the_grammar():
    words = {terminal.pattern.value for terminal in grammar().terminals if terminal.pattern.value.isalpha()}
    assert words == {*STATEMENTS, *RESERVED, *(word for clauses in CLAUSES.values() for word in clauses), "running"}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("-x^2", "(- (x ^ 2))"),
        ("a^b**c", "(a ^ (b ^ c))"),
        ("a^-b*c", "((a ^ (- b)) * c)"),
        ("a - b/c @ d + e", "(a - (b / c @ d) + e)"),
        ("0 < x <= 1 or not a == b and c", "((0 < x <= 1) or ((not (a = b)) and c))"),
        ("a if b else c if d else e", "(a if b else (c if d else e))"),
        ("a − b × c ≥ 1", "((a - (b * c)) >= 1)"),
    ],
)
def test_precedence(text, expected):
    assert bracketed(parse_expression(text, "p")) == expected


def test_decimals_are_exact_and_ranges_are_not_decimals():
    assert parse_expression("1.05e−34", "p").value == Fraction(105, 10**36)
    (bounds,) = parse_expression("x[1..3]", "p").subscripts
    assert (bounds.first.value, bounds.last.value) == (1, 3)


def test_statement_words_are_names_elsewhere():
    (statement,) = statements("let time(cost, modes) = cost*modes + letter + index")
    assert (statement.word, statement.name, statement.parameters) == ("let", "time", ("cost", "modes"))


def test_a_line_goes_on_in_brackets_and_after_an_operator():
    first, second = statements("let a = (1  # one\n\n time) \nlet b = 1 +\n  cost".replace("time", "* time"))
    assert bracketed(first.value) == "(1 * time)"
    assert bracketed(second.value) == "(1 + cost)"


def test_bom_crlf_and_greek():
    first, second = statements('\ufeffparam λ = 1\r\nobservations "a–b#.csv"\r\n')
    assert (first.name, first.span.column) == ("λ", 1)
    assert (second.value.text, second.span.line) == ("a–b#.csv", 2)


def test_keyword_arguments():
    call = parse_expression("ball(3, radius=1 if a else 2)", "p")
    assert [(keyword.name.text, bracketed(keyword.value)) for keyword in call.keywords] == [
        ("radius", "(1 if a else 2)")
    ]


def test_reading_goes_on_after_an_error():
    found, errors, _ = parse("let a = (1\nequation -b = 2x\nlet c = 1 +\nunknown u\nlet d = $", "p.mart")
    assert [statement.word for statement in found] == ["unknown"]
    assert [error.span.line for error in errors] == [1, 2, 3, 5]


def test_an_indented_line_that_begins_with_an_operator_goes_on():
    text = "equation a\n    + b  # more\n\n    − c\n    = d\nboundary u = 0\n  where x = 1\n  report r = 1"
    equation, boundary, _ = statements(text)
    assert [len(list(side.children())) for side in equation.values] == [3, 0]
    assert boundary.where.source == "x = 1"
