"""Tables, the user's functions and the special functions, on every dialect and on intervals."""

from functools import partial

import numpy as np
import pytest
from array_api_compat import array_namespace
from scipy import interpolate, special
from test_generated_modules import calls
from test_parameters import numpy_with_arguments

from martdsl.backend import backend_names, load_backend
from martdsl.codegen.driver import analyse, build, describe, load
from martdsl.errors import MartError
from martdsl.numerics.intervals import enclose
from martdsl.symbolic.algebra.calculus import Space
from martdsl.symbolic.algebra.constants import data
from martdsl.symbolic.algebra.functions import FUNCTIONS
from martdsl.symbolic.algebra.indexing import take
from martdsl.symbolic.algebra.leaves import Array
from martdsl.symbolic.algebra.supplied import interpolated, supplied
from martdsl.symbolic.algebra.tensor import Tensor
from martdsl.symbolic.module import Function, Module, points

ARRAY = Array("x", (3,))
SPACE, X = Space.of([ARRAY]), Tensor.of(ARRAY)
RANDOM = np.random.default_rng(0)
KNOTS, OTHERS, TABLE = (
    np.array([0.3, 0.5, 0.8, 1.2, 1.3, 1.7]),
    np.array([0.1, 0.7, 1.0, 2.1]),
    RANDOM.normal(size=(6, 4)),
)
POINTS = RANDOM.uniform(0.15, 2, (40, 3))


def call(name, *arguments):
    return FUNCTIONS[name].apply(*arguments)


def curve(at, order=3, knots=KNOTS, values=TABLE[:, 0]):
    return interpolated([at], [data("xs", knots)], data("ys", values), order)


def sheet(order):
    return interpolated([take(X, 1), take(X, 3)], [data("xs", KNOTS), data("ys", OTHERS)], data("A", TABLE), order)


def known_sheet(order, x):
    spline = interpolate.RectBivariateSpline(KNOTS, OTHERS, TABLE, kx=order, ky=order)
    return spline.ev(x[:, 0].clip(0.3, 1.7), x[:, 2])


def surface(x):
    xp = array_namespace(x)
    total = xp.exp(-xp.linalg.vector_norm(x[:, :2] - x[:, 1:], axis=-1))
    total = total + xp.where(x[:, 0] > 1, x[:, 1] ** 3, xp.prod(x, axis=1)) + xp.max(xp.sin(x), axis=1)
    return total + xp.sum((x @ xp.asarray(TABLE[:3])) ** 2, axis=1)


def field(scale, x):
    xp = array_namespace(x)
    return xp.stack([scale * xp.tanh(x[:, 0]), x[:, 1] / scale], axis=1)


CASES = {
    "cubic": (
        lambda: call("sum", curve(X, knots=KNOTS[::-1], values=TABLE[::-1, 0])),
        lambda x: interpolate.make_interp_spline(KNOTS, TABLE[:, 0])(x.clip(0.3, 1.7)).sum(1),
    ),
    "linear": (lambda: curve(take(X, 2), 1) ** 2, lambda x: np.interp(x[:, 1], KNOTS, TABLE[:, 0]) ** 2),
    "bicubic": (partial(sheet, 3), partial(known_sheet, 3)),
    "bilinear": (partial(sheet, 1), partial(known_sheet, 1)),
    "function": (lambda: supplied("V", surface, [X]), surface),
    "vector function": (
        lambda: call("norm", supplied("lambda", field, [take(X, 1) ** 2, take(X, (2, 3))])),
        lambda x: np.linalg.norm(field(x[:, 0] ** 2, x[:, 1:]), axis=1),
    ),
    "function of a constant": (
        lambda: take(X, 1) * supplied("V", surface, [data("c", POINTS[0])]) * curve(Tensor.of(0.9), 1),
        lambda x: x[:, 0] * surface(POINTS[:1]) * np.interp(0.9, KNOTS, TABLE[:, 0]),
    ),
    "special": (
        lambda: call("sum", call("lgamma", X) * call("ncdf", X - 1) + X * call("floor", 2 * X) * call("ceil", X)),
        lambda x: np.sum(special.gammaln(x) * special.ndtr(x - 1) + x * np.floor(2 * x) * np.ceil(x), axis=1),
    ),
    "cross": (lambda: call("norm", call("cross", X, X**2)), lambda x: np.linalg.norm(np.cross(x, x**2), axis=1)),
}


def loaded(name, backend=None):
    value = CASES[name][0]()
    results = {"value": value, "slope": SPACE.gradient(value), "curvature": SPACE.laplacian(value)}
    functions = tuple(Function(key, (points(SPACE),), result, "A test.") for key, result in results.items())
    module = load(Module("Test", functions), backend)
    return [getattr(module, key) for key in results], list(results.values())


@pytest.mark.parametrize("name", CASES)
def test_values_derivatives_and_enclosures_in_numpy(name):
    known, step = CASES[name][1], 1e-4
    ahead, behind = (np.column_stack([known(POINTS + side * unit) for unit in np.eye(3)]) for side in (step, -step))
    expected = known(POINTS), (ahead - behind) / (2 * step), (np.sum(ahead + behind, 1) - 6 * known(POINTS)) / step**2
    for function, tensor, values in zip(*loaded(name), expected, strict=True):
        np.testing.assert_allclose(function(POINTS), values, rtol=1e-4, atol=1e-4)
        np.testing.assert_allclose(tensor.evaluate({ARRAY: POINTS[0]}), values[0], rtol=1e-4, atol=1e-4)
        low, high = enclose(function, POINTS - 0.1, POINTS + 0.1)
        for shift in RANDOM.uniform(-0.1, 0.1, (10, 3)):
            assert ((low - 1e-9 <= function(POINTS + shift)) & (function(POINTS + shift) <= high + 1e-9)).all()
    for end in enclose(loaded(name)[0][0], POINTS - 1e-9, POINTS + 1e-9):
        np.testing.assert_allclose(end, expected[0], atol=1e-5)


@pytest.mark.parametrize("backend_name", backend_names())
@pytest.mark.parametrize("name", CASES)
def test_backends_agree_with_numpy(name, backend_name):
    backend = load_backend(backend_name)
    with backend.active():
        functions = loaded(name, backend)[0]
        found = backend.compile(lambda x: [function(x) for function in functions])(backend.asarray(POINTS))
        for values, function in zip(found, loaded(name)[0], strict=True):
            np.testing.assert_allclose(backend.to_numpy(values), function(POINTS), rtol=1e-9, atol=1e-9)


def test_a_function_that_intervals_cannot_follow_is_unbounded():
    value = supplied("f", lambda x: np.interp(x, KNOTS, KNOTS), [take(X, 1)])
    function = load(Module("Test", (Function("value", (points(SPACE),), value, "A test."),))).value
    assert np.isinf(enclose(function, POINTS, POINTS + 1)).all()


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: curve(X, knots=[1, 2, 3, 2, 5, 6]), "abscissa 2 is in the table twice"),
        (lambda: curve(X, knots=OTHERS), "call for 4 values"),
        (lambda: curve(X, order=2), "no order 2"),
        (lambda: supplied("V", np.sum, [X]), r"gave the shape \(\)"),
        (lambda: supplied("V", lambda x: x[:, 0] / x.sum(), [X]), "depends on the others"),
        (lambda: supplied("V", lambda x: x[:, 5], [X]), "failed: IndexError"),
    ],
)
def test_bad_input_is_named(make, message):
    with pytest.raises(MartError, match=message):
        make()


@pytest.mark.parametrize(
    "term",
    [
        "f(x[1])",
        "sum(f(x[i]) for i in 1..3) + sum(f(x))",
        "div((1 + V(x)^2)*grad(u))",
        "dot(grad(V(k*x)), grad(u))",
        "V(k*ones(3))*(V(x) > 1)*f(u)",
        "det(eye(3) + outer(x, x))",
        "div(interp(norm(x), [0, 1, 2, 3], [1, k, 3, 1])*grad(u))",
        "interp(k, [0, 1, 3], [1, 2, 0], order=1)*interp(u, x[2], [0, 1], [0, 1], [[1, 2], [3, 4]])",
        "lgamma(k) + ncdf(k*x[1]) + floor(k)*x[ceil(3/2)] + floor(x[1]/k)",
    ],
)
def test_a_file_with_them_gives_a_whole_module(term):
    text = f"""
        param k = 1.5
        function f(s)
        function V(x)
        domain x in [0, 1]^3
        unknown u
        equation laplacian(u) + {term} = 1
        boundary u = f(x[1])
    """
    model = analyse(text, params={"f": np.sin, "V": surface})
    program = build(model, numpy_with_arguments())
    assert describe(model, False) and describe(model, True)
    assert np.isfinite(program.host.switches(POINTS)).all() and np.isfinite(program.host.poles(POINTS)).all()
    for name, arguments in calls(model):
        found, expected = (getattr(module, name)(*arguments) for module in (program.module, program.host))
        assert np.isfinite(expected).all()
        np.testing.assert_allclose(found, expected, rtol=1e-12, atol=1e-12)
