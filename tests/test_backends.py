"""The one conformance suite, run on every installed backend and on each of its devices."""

import math
import subprocess
import sys
from typing import NamedTuple

import numpy as np
import pytest

from martdsl.backend import backend_names, compile_ahead, load_backend
from martdsl.codegen.loading import load_module
from martdsl.codegen.printer import print_module
from martdsl.errors import MartError
from martdsl.symbolic.algebra.calculus import Space
from martdsl.symbolic.algebra.constants import data
from martdsl.symbolic.algebra.functions import FUNCTIONS
from martdsl.symbolic.algebra.indexing import compare, conditional
from martdsl.symbolic.algebra.leaves import Array
from martdsl.symbolic.algebra.tensor import Tensor
from martdsl.symbolic.module import Function, Module, points

COUNT = 100_000


class State(NamedTuple):
    total: object
    parts: dict


@pytest.fixture(params=[(name, device) for name in backend_names() for device in ("cpu", "cuda")], ids="-".join)
def backend(request):
    found = load_backend(*request.param)
    try:
        found.version(), found.device
    except MartError as absent:
        pytest.skip(absent.message)
    with found.active():
        yield found


def generated(backend, formula):
    """`formula` of a vector of length 2, as a function on the backend."""
    x = Array("x", (2,))
    function = Function("f", (points(Space.of([x])),), formula(Tensor.of(x)), "A test.")
    return load_module(print_module(Module("Test", (function,)), backend.dialect), backend).f


def gradient(backend, function, values):
    return backend.to_numpy(backend.value_and_grad(lambda x: function(x).sum())(backend.asarray(values))[1])


@pytest.mark.parametrize("name", backend_names())
def test_creating_a_backend_imports_no_framework(name):
    script = (
        "import sys; from martdsl.backend import load_backend;"
        f"assert load_backend({name!r}).dialect.prefix;"
        "assert not {'jax', 'torch'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def test_an_unknown_backend_is_refused_with_the_choices():
    with pytest.raises(MartError, match="jax"):
        load_backend("abacus")


def test_an_unknown_device_is_refused(backend):
    with pytest.raises(MartError, match="cpu"):
        load_backend(backend.name, "abacus").active().__enter__()


def test_it_describes_itself(backend):
    assert backend.device in backend.devices()
    assert backend.devices()[0] == "cpu"
    assert backend.version()[0].isdigit()


def test_new_arrays_are_float64(backend):
    made = backend.xp.ones(2), backend.xp.asarray([0.1]), backend.asarray([0.1]), backend.normal(backend.key(0), (2,))
    assert {backend.to_numpy(array).dtype for array in made} == {np.dtype("float64")}
    assert backend.to_numpy((backend.xp.ones(1) + 1e-12) - 1)[0] == pytest.approx(1e-12, rel=1e-3)


@pytest.mark.parametrize("dtype", ["float32", "float64", "int64", "bool"])
def test_arrays_keep_their_dtype_and_values(backend, dtype):
    values = np.arange(6).reshape(2, 3).astype(dtype)[:, ::-1]
    back = backend.to_numpy(backend.asarray(values))
    assert back.dtype == values.dtype
    np.testing.assert_array_equal(back, values)


def test_float32_products_are_at_full_precision(backend):
    matrix = np.random.default_rng(0).normal(size=(256, 256)).astype("float32")
    on_device, exact = backend.asarray(matrix), matrix.astype(float) @ matrix.astype(float)
    assert np.abs(backend.to_numpy(on_device @ on_device) - exact).max() < 5e-4  # TF32 is off by about 2e-2


def test_compile_and_scan_carry_trees(backend):
    def step(state, item):
        return State(state.total + item.sum(), {"last": item, "count": state.parts["count"] + 1})

    start = State(backend.asarray(0.0), {"last": backend.xp.zeros(2), "count": backend.asarray(0.0)})
    run = backend.compile(lambda state, items: backend.scan(step, state, items))
    end = run(start, backend.asarray(np.arange(6.0).reshape(3, 2)))
    assert isinstance(end, State)
    assert (float(end.total), float(end.parts["count"])) == (15, 3)
    np.testing.assert_array_equal(backend.to_numpy(end.parts["last"]), [4, 5])


def test_compiling_ahead_changes_no_result(backend):
    run = backend.compile(lambda x, key: 3.0 * x + 0 * backend.normal(key, x.shape))
    compile_ahead(run, backend.xp.zeros(2), backend.key(0))
    for values in ([1.0, 2.0], [1.0, 2.0, 4.0]):
        found = run(backend.asarray(values), backend.key(1))
        np.testing.assert_array_equal(backend.to_numpy(found), 3 * np.array(values))


def test_a_compiled_function_can_call_another(backend):
    double = backend.compile(lambda x: 2.0 * x)
    assert float(backend.compile(lambda x: double(x) + 1)(backend.asarray(3.0))) == 7


def test_gradients_follow_the_tree_and_stop_where_told(backend):
    def loss(state):
        return (state.total**2).sum() + (backend.stop_gradient(state.total) * state.parts["used"]).sum()

    two, three = backend.asarray([2.0]), backend.asarray([3.0])
    value, slopes = backend.value_and_grad(loss)(State(two, {"used": three, "unused": three}))
    assert float(value) == 10
    assert [float(part[0]) for part in (slopes.total, slopes.parts["used"], slopes.parts["unused"])] == [4, 2, 0]


def test_the_gradient_of_a_constant_is_zero(backend):
    np.testing.assert_array_equal(gradient(backend, lambda x: backend.xp.ones(2), [1.0, 2.0]), [0, 0])


def test_a_key_repeats_and_split_keys_are_independent(backend):
    def draw(key):
        return backend.to_numpy(backend.normal(key, (COUNT,)))

    np.testing.assert_array_equal(draw(backend.key(1)), draw(backend.key(1)))
    keys = backend.split(backend.key(1), 2)
    draws = [draw(key) for key in (backend.key(1), backend.key(2), keys[0], keys[1], backend.split(keys[0], 2)[0])]
    assert np.abs(np.corrcoef(draws) - np.eye(len(draws))).max() < 5 / math.sqrt(COUNT)


def test_split_keys_can_be_scanned(backend):
    keys = backend.split(backend.key(0), 3)
    total = backend.scan(lambda total, key: total + backend.normal(key, (2,)), backend.xp.zeros(2), keys)
    expected = sum(backend.to_numpy(backend.normal(keys[place], (2,))) for place in range(3))
    np.testing.assert_allclose(backend.to_numpy(total), expected, rtol=1e-6)


def test_the_laws_have_their_moments(backend):
    normal = backend.to_numpy(backend.normal(backend.key(0), (COUNT,)))
    uniform = backend.to_numpy(backend.uniform(backend.key(0), (COUNT,)))
    assert uniform.min() >= 0
    assert uniform.max() < 1
    for values, mean in ((normal, 0), (normal**2, 1), (normal**4, 3), (uniform, 1 / 2), (uniform**2, 1 / 3)):
        assert abs(values.mean() - mean) < 5 * values.std() / math.sqrt(COUNT)


def test_erf_and_einsum(backend):
    values = np.array([[-1.0, 0.0], [0.5, 3.0]])
    array = backend.asarray(values)
    np.testing.assert_allclose(backend.to_numpy(backend.erf(array)), np.vectorize(math.erf)(values), rtol=1e-14)
    np.testing.assert_allclose(backend.to_numpy(backend.einsum("ij,kj->ik", array, array)), values @ values.T)


@pytest.mark.parametrize("right", [[1.0, 2.0], [[1.0, 0.0, 3.0], [2.0, 1.0, 4.0]]])
def test_cholesky_solves(backend, right):
    matrix = np.array([[4.0, 1.0], [1.0, 3.0]])
    factor = backend.cholesky(backend.asarray(matrix))
    np.testing.assert_allclose(backend.to_numpy(factor), np.linalg.cholesky(matrix))
    solved = backend.cholesky_solve(factor, backend.asarray(right))
    np.testing.assert_allclose(backend.to_numpy(solved), np.linalg.solve(matrix, right))


def test_a_failed_cholesky_gives_nan_in_that_matrix_alone(backend):
    factors = backend.to_numpy(backend.cholesky(backend.asarray([[[1.0, 2.0], [2.0, 1.0]], np.eye(2)])))
    assert np.isnan(np.diagonal(factors[0])).any()
    np.testing.assert_array_equal(factors[1], np.eye(2))


def test_a_squared_norm_has_a_gradient_at_zero(backend):
    function = generated(backend, lambda x: FUNCTIONS["norm"].apply(x) ** 2)
    np.testing.assert_array_equal(gradient(backend, function, [[0.0, 0.0], [1.0, 2.0]]), [[0, 0], [2, 4]])


def test_an_unused_branch_leaks_no_nan(backend):
    function = generated(backend, lambda x: conditional(compare(">", x, 0), x * FUNCTIONS["log"].apply(x), 0))
    np.testing.assert_allclose(backend.to_numpy(function(backend.asarray([[0.0, -1.0]]))), [[0, 0]])
    np.testing.assert_allclose(gradient(backend, function, [[0.0, -1.0], [1.0, math.e]]), [[0, 0], [1, 2]])


def test_generated_constants_are_on_the_device_in_float64(backend):
    function = generated(backend, lambda x: data("A", [[0.1, 0.2], [0.3, 0.7]]) @ x)
    result = backend.compile(function)(backend.asarray([[1.0, 3.0]]))
    np.testing.assert_allclose(backend.to_numpy(result), [[0.7, 2.4]], rtol=1e-15)


@pytest.mark.parametrize("compiled", [False, True])
def test_a_pullback_through_a_scan_can_be_used_twice(backend, compiled):
    def cube(tree):
        return State(backend.scan(lambda y, _: y * tree["x"], tree["x"], np.arange(2)), {"fixed": backend.xp.ones(2)})

    def gradients(tree):
        results, pullback = backend.vjp(cube, tree)
        return pullback(results), pullback(results._replace(total=1 + 0 * results.total))

    x = np.array([2.0, 3.0], np.float32)
    tree = {"x": backend.asarray(x), "unused": backend.asarray(x)}
    first, second = (backend.compile(gradients) if compiled else gradients)(tree)
    np.testing.assert_allclose(backend.to_numpy(first["x"]), 3 * x**5, strict=True)
    np.testing.assert_allclose(backend.to_numpy(second["x"]), 3 * x**2)
    assert not backend.to_numpy(second["unused"]).any()
