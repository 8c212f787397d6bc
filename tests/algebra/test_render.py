"""Formulas as plain text and as LaTeX."""

import re

import pytest
from matplotlib.mathtext import MathTextParser

from martdsl.symbolic.algebra.calculus import Space, diff, laplacian
from martdsl.symbolic.algebra.constants import constant, data
from martdsl.symbolic.algebra.functions import FUNCTIONS
from martdsl.symbolic.algebra.indexing import take
from martdsl.symbolic.algebra.leaves import Array
from martdsl.symbolic.algebra.linalg import dot, norm
from martdsl.symbolic.algebra.tensor import Tensor, stack
from martdsl.symbolic.display.notation import latex_name
from martdsl.symbolic.display.render import Renderer

SIZE = constant("d", Tensor.of(2)).body
SPACE = Space.of([Array("x", (SIZE,)), Array("s")], Array("t"))
x, s, t = map(Tensor.of, SPACE.columns)
u = Tensor.of(SPACE.unknown("u").value)
A, rate = data("A", [[1, 2], [3, 4]]), constant("lambda", Tensor.of(0.5))
CASES = [
    (norm(x) ** 2 / 2, "|x|²/2", r"\frac{{\left|x\right|}^{2}}{2}"),
    (-rate * norm(x - 1) ** 3, "-lambda |x - 1|³", r"-{\lambda}\,{\left|x - 1\right|}^{3}"),
    (laplacian(u, x) + diff(u, t), "Δ_x u + ∂u/∂t", r"\Delta_{x} u + \frac{\partial u}{\partial t}"),
    (dot(x, diff(u, x)), "x·∇_x u", r"x \cdot \nabla_{x} u"),
    (diff(u, s, s), "∂²u/∂s²", r"\frac{\partial^2 u}{\partial {s}^2}"),
    (x @ A, "Aᵀ x", r"{A}^{\top}\,x"),
    (FUNCTIONS["sum"].apply(x**3), "Σ[i=1..d] x[i]³", r"\sum_{i=1}^{d} {x_{i}}^{3}"),
    (s / (1 + take(x, 1)) - 1e-21, "s/(x[1] + 1) - 1e-21", r"\frac{s}{x_{1} + 1} - 1 \times 10^{-21}"),
    (stack([s, 0, 0]), "[s, 0, 0]", r"\left[s, 0, 0\right]"),
]


@pytest.mark.parametrize(("tensor", "plain", "latex"), CASES, ids=[case[1] for case in CASES])
def test_formulas(tensor, plain, latex):
    assert Renderer(SPACE, {}).formula(tensor) == plain
    assert Renderer(SPACE, {}, latex=True).formula(tensor) == latex
    MathTextParser("path").parse(f"${latex}$")


def test_definitions_are_restored_also_in_multiples():
    potential = norm(x) ** 2 + s**4
    renderer = Renderer(SPACE, {"V": potential})
    assert renderer.formula(u - 3 * potential) == "u - 3 V"
    assert renderer.equation("V", potential) == "V = s^4 + |x|²"


def test_a_matrix_is_written_by_its_entries():
    assert Renderer(SPACE, {}).equation("M", s * A) == "M[i, j] = A[i, j] s"


@pytest.mark.parametrize("name", ["a_b", "x1", "σ2", "input", "_", r"\input{f}$%", "a^b#&~"])
def test_names_are_inert_in_latex(name):
    assert re.fullmatch(r"(\\(mathrm|sigma|_)|[{}\w])*", latex_name(name))
    MathTextParser("path").parse(f"${latex_name(name)}$")
