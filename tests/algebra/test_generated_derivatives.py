"""Generated code against three independent references: the NumPy evaluator, autodiff, and the other backend."""

import random

import numpy as np
import pytest

from martdsl.backend import backend_names, load_backend
from martdsl.codegen.loading import load_module
from martdsl.codegen.printer import print_module
from martdsl.symbolic.algebra.calculus import Space
from martdsl.symbolic.algebra.constants import constant, data
from martdsl.symbolic.algebra.functions import FUNCTIONS, log_of
from martdsl.symbolic.algebra.indexing import Loop, all_of, compare, comprehension, conditional, reduce_loops, take
from martdsl.symbolic.algebra.leaves import Array
from martdsl.symbolic.algebra.tensor import Tensor, stack
from martdsl.symbolic.module import Module
from martdsl.symbolic.structure.jets import with_derivatives

SIZE = 4
FORMS = ("scalar", "diagonal", "full")


def call(name, *arguments):
    return FUNCTIONS[name].apply(*map(Tensor.of, arguments))


class Expressions:
    """Random expressions of a vector x, a scalar s and a vector y, all finite at points in (0.2, 1.2)."""

    def __init__(self, seed):
        self.random, numbers = random.Random(seed), np.random.default_rng(seed)
        self.d = constant("d", Tensor.of(SIZE))
        arrays = Array("x", (self.d.body,)), Array("s"), Array("y", (self.d.body,))
        self.space = Space.of(arrays)
        self.x, self.s, self.y = map(Tensor.of, arrays)
        self.A = data("A", numbers.normal(size=(SIZE, SIZE)) / 2)
        self.c = constant("c", self.each(lambda i: i / self.d))
        self.k = constant("k", Tensor.of(0.7))

    def each(self, item):
        loop = Loop.over(1, self.d)
        return comprehension(item(loop.value), loop)

    def over(self, name, first, last, item):
        loop = Loop.over(first, last)
        return reduce_loops(name, item(loop.value), [loop])

    def pairs(self, vector):
        i = Loop.over(1, self.d)
        j = Loop.over(i.value + 1, self.d)
        gap = take(vector, i.value) - take(vector, j.value, given=j.condition)
        return reduce_loops("sum", 1 / (1 + gap**2) / (j.value - i.value), [i, j])

    def particles(self, vector):
        """The distances between consecutive pairs of entries, taken as points of the plane."""
        i = Loop.over(1, self.d / 2)
        j = Loop.over(i.value + 1, self.d / 2)
        first, second = (take(vector, (2 * loop.value - 1, 2 * loop.value)) for loop in (i, j))
        return reduce_loops("sum", call("norm", first - second + 2), [i, j])

    def shifted(self, vector):
        def item(i):
            inside = compare("<", i, self.d)
            return conditional(inside, take(vector, i + 1, given=inside), self.s)

        return self.each(item)

    def definite(self, vector):
        return call("eye", self.d) * 2 + call("outer", vector, vector)

    def bent(self, value):
        return self.random.choice(
            [
                lambda: call(self.random.choice(["sin", "cos", "tanh", "atan", "erf", "erfc", "abs"]), value),
                lambda: call(self.random.choice(["log", "sqrt", "cosh"]), 1 + call("sin", value) ** 2),
                lambda: call(self.random.choice(["asin", "acos", "tan", "exp", "sinh"]), call("sin", value) / 2),
                lambda: call("clip", value, -0.3, self.k),
                lambda: call("atan2", value, self.s),
                lambda: call("mod", value, 1 + self.s),
                lambda: (1 + self.s) ** call("tanh", value),
                lambda: conditional(compare(">", value, 0.61), call("log", value - 0.6), value**2),
                lambda: conditional(all_of(compare("<", 0.33, value), compare("<", self.s, 0.8)), value**3, 0),
                lambda: self.k * value**2 - 1,
            ]
        )()

    def vector(self, depth):
        if depth <= 0:
            return self.random.choice([self.x, self.y, self.x - self.y, self.c * self.x])
        v = self.vector(depth - 1)
        return self.random.choice(
            [
                lambda: self.bent(v),
                lambda: self.A @ v,
                lambda: v @ self.A + self.c,
                lambda: v * self.vector(depth - 2),
                lambda: v - self.c * self.scalar(depth - 2),
                lambda: self.shifted(v),
                lambda: self.each(lambda i: take(v, call("mod", i, self.d) + 1) - take(v, self.d + 1 - i) / 2),
                lambda: stack([self.s, take(v, 2), 1, take(v, self.d) * self.s]),
                lambda: call("diag", v) @ self.A @ self.y,
            ]
        )()

    def scalar(self, depth):
        if depth <= 0:
            return self.random.choice([self.s, take(self.x, 1), call("sum", self.y)])
        return self.random.choice(self.scalars(depth))()

    def scalars(self, depth):
        v = self.vector(depth - 1)
        return [
            lambda: call("sum", self.bent(v)),
            lambda: call("prod", v),
            lambda: call("min", v) * call("max", self.y**2),
            lambda: call("norm", v + 2) * self.s,
            lambda: self.bent(call("dot", v, self.x)),
            lambda: self.over("sum", 1, self.d - 1, lambda i: (take(v, i) - take(v, i + 1)) ** 2),
            lambda: self.over("mean", 2, self.d - 1, lambda i: take(v, i - 1) * take(self.y, i + 1) * i),
            lambda: self.pairs(v),
            lambda: self.particles(v),
            lambda: call("dot", take(v, (1, 2)), take(self.y, (2, 3))) * take(v, self.d),
            lambda: self.bent(self.scalar(depth - 1)) * self.scalar(depth - 2),
            lambda: log_of(0.3 * call("exp", -call("dot", v, v)) + 0.7 * call("exp", self.s)),
        ]

    def of_matrices(self):
        matrix = self.definite(self.x)
        return [
            call("det", matrix),
            call("dot", self.y, call("inv", matrix) @ self.c),
            call("sum", call("cholesky", matrix) @ self.y),
        ]


def compare_with_autodiff(name, expressions, columns, form):
    functions = with_derivatives("f", columns, expressions.space, form, "A test.")
    numbers, width = np.random.default_rng(1), 2 * SIZE + 1
    points = numbers.uniform(0.2, 1.2, (3, width))
    diffusion = numbers.normal(size=(len(points) if len(columns) % 2 else 1, *[width] * FORMS.index(form)))
    matrices = diffusion if form == "full" else diffusion.reshape(len(diffusion), -1, 1) * np.eye(width)
    rows = [dict(zip(expressions.space.variables, (p[:SIZE], p[SIZE], p[SIZE + 1 :]), strict=True)) for p in points]
    values = np.array([[column.evaluate(row) for column in columns] for row in rows])
    assert np.isfinite(values).all()

    backend = load_backend(name, "cpu")
    module = load_module(print_module(Module("Test", functions), backend.dialect), backend)
    weights = np.random.default_rng(2).normal(size=len(columns))

    def everything(x, diffusion, weights):
        gradient = backend.value_and_grad(lambda x: (module.f(x) @ weights).sum())(x)[1]
        return module.f(x), module.f_gradient(x), module.f_curvature(x, diffusion), gradient

    with backend.active():
        arguments = map(backend.asarray, (points, diffusion, weights))
        value, gradient, curvature, autodiff = map(backend.to_numpy, backend.compile(everything)(*arguments))
        np.testing.assert_allclose(value, values, rtol=1e-10, atol=1e-12)
        np.testing.assert_allclose(weights @ gradient, autodiff, rtol=1e-8, atol=1e-10)

        # Each point is repeated for each coordinate, so that one backward pass gives the whole Hessian.
        n, width = points.shape
        repeated = backend.asarray(np.repeat(points, width, axis=0))
        picks = backend.asarray(weights[:, None] * np.tile(np.eye(width), (n, 1))[:, None])
        differentiate = backend.compile(backend.value_and_grad(lambda x: (module.f_gradient(x) * picks).sum()))
        hessians = backend.to_numpy(differentiate(repeated)[1]).reshape(n, width, width)
        np.testing.assert_allclose(curvature @ weights, (matrices * hessians).sum((1, 2)), rtol=1e-7, atol=1e-9)


@pytest.mark.parametrize("seed", range(8))
def test_random_expressions_on_torch(seed):
    pytest.importorskip("torch")
    expressions = Expressions(seed)
    compare_with_autodiff("torch", expressions, [expressions.scalar(2) for _ in range(1 + seed % 2)], FORMS[seed % 3])


@pytest.mark.parametrize("seed", [100])
def test_random_expressions_on_jax(seed):
    expressions = Expressions(seed)
    compare_with_autodiff("jax", expressions, [expressions.scalar(2) for _ in range(1 + seed % 2)], FORMS[seed % 3])


@pytest.mark.parametrize("name", backend_names())
def test_every_kind_of_reduction(name):
    expressions = Expressions(0)
    compare_with_autodiff(name, expressions, [make() for make in expressions.scalars(1)], "full")


@pytest.mark.parametrize("name", backend_names())
def test_functions_of_a_varying_matrix(name):
    expressions = Expressions(0)
    compare_with_autodiff(name, expressions, expressions.of_matrices(), "scalar")
