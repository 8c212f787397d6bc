"""Whatever the text, the compiler gives a module or a diagnostic with a place in the file."""

import re
from importlib.resources import files
from pathlib import Path

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from martdsl.codegen.driver import analyse, build_host, describe
from martdsl.errors import MartError
from martdsl.language import words

PROBLEMS = Path(str(files("martdsl.problems")))
TOKEN = re.compile(r'"[^"]*"|\d+\.\d+|\w+|\.\.|\n|\S')
EXAMPLES = [TOKEN.findall(re.sub("#.*", "", path.read_text())) for path in sorted(PROBLEMS.glob("*.mart"))]
quickly = settings(
    max_examples=70, derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)

ATOMS = ["x", "y", "u", "t", "d", "c", "A", "i", "0", "1", "2", "-1", "0.5", "1e-34", "1e300", "pi", "inf", "x[1]"]
HOLES = [
    "domain x in R^d\ndomain y in [0, 1]\nunknown u\nequation -laplacian(u) = {}\nboundary u = 0",
    "domain x in ball(d)\ndomain y in R\nunknown u\nequation ({})*laplacian(u) = 1\nboundary dn(u) = {}",
    "domain x in R^d\ndomain y in [0, 1] where {}\nunknown u\nequation laplacian(u) = 1\nboundary u = 0 where {}",
    "domain x in R^d\ndomain y in R\nunknown u\neigenvalue t modes 2\nequation -laplacian(u) = t*u\nreport r = {}",
    "domain x in R^d\ndomain y in R\ntime t in [0, 1]\nunknown u\nequation diff(u, t) = laplacian(u)\ninitial u = {}",
    "domain x in R^d\ndomain y in R\ndensity r = {}\nunknown u\nequation div(r*grad(u))/r = expect({0}) - ({0})",
    "domain x in R^d\nnoise W in R^d\ncontrol y in R\nunknown u\n"
    "dynamics dx = ({})*dt + y*dW\ncost running {}\ndiscount 1",
    "domain x in {}\nunknown u\nequation laplacian(u) = u\nstart x ~ {}",
    "domain x in R^d\ndomain y in [0, 1]\nunknown u, t\nequation laplacian(u) = {}\nequation laplacian(t) = u\n"
    "boundary dn(t) = {}",
    "domain y in R\nregime t in 1..2 rates [[-1, 1], [1, -1]]\njump N rate {} size x ~ normal(0, 1)\n"
    "dynamics dy = dt + ({})*dN\nunknown u\nstop reward y",
    "domain x in [0, 1]^d\ndomain y in [0, 1]\nunknown u\nequation div(({})*grad(u)) = 1\nboundary u = 0\n"
    "report t = u at x = 0, y = [0, 1]\nreport r = {} at x = 0, y = 1",
    "domain x in R^d\ndomain y in R\nunknown u\nequation max(laplacian(u) - u, {}) = 0\nboundary u = {} at infinity",
]
PRELUDE = "param d = 2\nparam c = [1, 2]\nparam A = [[2, 1], [1, 3]]\nlet i = 1\n"


def compound(inner):
    operators = st.sampled_from(["+", "-", "*", "/", "^", "@", "<", "=", ">=", "and", "or"])
    return st.one_of(
        st.builds("({} {} {})".format, inner, operators, inner),
        st.builds(
            "{}({})".format, st.sampled_from(words.FUNCTIONS), st.lists(inner, min_size=1, max_size=2).map(", ".join)
        ),
        st.builds("({} if {} < {} else {})".format, inner, inner, inner, inner),
        st.builds("{}({} for i in 1..{})".format, st.sampled_from(words.REDUCTIONS), inner, st.sampled_from("d1i0")),
        st.builds("[{} for i in 1..d]".format, inner),
        st.builds("[{}, {}]".format, inner, inner),
        st.builds("{}[{}]".format, st.sampled_from("xcAu"), inner),
    )


expressions = st.recursive(st.sampled_from(ATOMS), compound, max_leaves=5)


def compiles_or_is_refused(text):
    try:
        model = analyse(text, "fuzz.mart", PROBLEMS)
    except MartError as refusal:
        assert all(error.span is not None for error in getattr(refusal, "errors", [refusal]))
        assert str(refusal).startswith("fuzz.mart:")
        return
    assert model.outline.kind in describe(model, latex=False)
    module = build_host(model)
    assert all(hasattr(module, function.name) for function in model.module.functions)


@quickly
@given(
    st.text(max_size=60) | st.lists(st.sampled_from([*words.STATEMENTS, *words.RESERVED, *"x1=([]),^\n"])).map(" ".join)
)
def test_any_text(text):
    compiles_or_is_refused(text)


@quickly
@given(st.data())
def test_a_slip_in_an_example(data):
    tokens = list(data.draw(st.sampled_from(EXAMPLES)))
    place = data.draw(st.integers(0, len(tokens) - 1))
    tokens[place : place + data.draw(st.integers(0, 1))] = [data.draw(st.sampled_from(["", "0", "-", "inf", *tokens]))]
    compiles_or_is_refused(" ".join(tokens))


@quickly
@given(st.sampled_from(HOLES), expressions, expressions)
def test_any_expression_in_any_role(template, first, second):
    compiles_or_is_refused(PRELUDE + template.replace("{0}", second).format(first, second))
