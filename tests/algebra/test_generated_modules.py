"""The modules of the bundled problems, as a user gets them."""

import inspect
import re
import subprocess
import sys
from functools import cache
from pathlib import Path

import numpy as np
import pytest

from martdsl.backend import backend_names, load_backend
from martdsl.codegen.driver import analyse, build_host, generate
from martdsl.codegen.loading import load_module
from martdsl.symbolic.algebra.leaves import whole

PROBLEMS = Path(__file__).parents[2] / "problems"
OF_ANY_SIZE = [
    "basket-option",
    "default-risk",
    "gain-gibbs",
    "linear-filter-without-track",
    "mixed-quartic",
    "oscillator-chain",
    "periodic-fokker-planck",
    "regulator",
]


@cache
def model_of(name, **params):
    text = (PROBLEMS / f"{name.removesuffix('-without-track')}.mart").read_text()
    text = re.sub(r"(?m)^observations .*", "", text) if name.endswith("-without-track") else text
    return analyse(text, f"{name}.mart", PROBLEMS, params)


def calls(model, count=3):
    """Each function's name, with arguments of the right shapes."""
    random = np.random.default_rng(0)

    def sample(argument):
        if hasattr(argument, "arrays"):
            width = sum(int(np.prod([*map(whole, array.shape)])) for array in argument.arrays)
            return random.uniform(0.3, 1.3, (count, width))
        rows = [1 if argument.shared else count] if argument.varies == "by point" else []
        return random.uniform(0.3, 1.3, (*rows, *map(whole, argument.shape)))

    return [(function.name, [*map(sample, function.arguments)]) for function in model.module.functions]


def parts(result):
    return result if isinstance(result, tuple) else (result,)


@pytest.mark.parametrize("name", OF_ANY_SIZE)
def test_the_code_is_the_same_in_any_dimension(name):
    small, large = (generate(model_of(name, d=d), load_backend("torch").dialect) for d in (5, 200))
    assert small.replace("d = 5 ", "d = 200 ", 1) == large


@pytest.mark.parametrize("backend_name", backend_names())
@pytest.mark.parametrize("name", ["basket-option", "gain-bimodal", "merton", "cooled-plate"])
def test_backends_agree_with_numpy(name, backend_name):
    model, backend = model_of(name), load_backend(backend_name)
    module, host = load_module(generate(model, backend.dialect), backend), build_host(model)
    names, arguments = zip(*calls(model), strict=True)

    def everything(arguments):
        return [parts(getattr(module, name)(*values)) for name, values in zip(names, arguments, strict=True)]

    with backend.active():
        results = backend.compile(everything)([[*map(backend.asarray, values)] for values in arguments])
        for function, values, found in zip(names, arguments, results, strict=True):
            for part, expected in zip(found, parts(getattr(host, function)(*values)), strict=True):
                np.testing.assert_allclose(backend.to_numpy(part), expected, rtol=1e-10, atol=1e-12, strict=True)


@pytest.mark.parametrize("d", [1, 2])
@pytest.mark.parametrize("name", ["bounded-control", "basket-option", "mixed-quartic", "oscillator-chain"])
def test_ranges_may_shrink_to_nothing(name, d):
    model = model_of(name, d=d)
    module = build_host(model)
    for function, (_, values) in zip(model.module.functions, calls(model, count=1), strict=True):
        given = {}
        for argument, value in zip(function.arguments, values, strict=True):
            if not hasattr(argument, "arrays"):
                given[argument] = value[0] if argument.varies == "by point" else value
                continue
            ends = np.cumsum([whole(array.shape[0]) if array.shape else 1 for array in argument.arrays])
            for array, part in zip(argument.arrays, np.split(value[0], ends[:-1]), strict=True):
                given[array] = part if array.shape else part[0]
        found = parts(getattr(module, function.name)(*values))
        for part, tensor in zip(found, parts(function.result), strict=True):
            np.testing.assert_allclose(part, tensor.evaluate(given)[None], atol=1e-12, strict=True)


@pytest.mark.parametrize("name", OF_ANY_SIZE)
def test_no_function_builds_a_matrix_for_each_point(name):
    torch = pytest.importorskip("torch")
    from torch.utils._python_dispatch import TorchDispatchMode

    class Largest(TorchDispatchMode):
        entries = 0

        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            result = function(*args, **(kwargs or {}))
            if isinstance(result, torch.Tensor):
                self.entries = max(self.entries, result.untyped_storage().nbytes() // 8)
            return result

    count, d = 16, 200
    model, backend = model_of(name, d=d), load_backend("torch", "cpu")
    module = load_module(generate(model, backend.dialect), backend)
    for function, values in calls(model, count):
        is_matrix = function == "diffusion" and model.outline.equation.diffusion == "full"
        if not is_matrix:
            arguments = [*map(backend.asarray, values)]
            with Largest() as largest:
                getattr(module, function)(*arguments)
            assert largest.entries < count * d * d / 4, function


@pytest.mark.parametrize("backend_name", backend_names())
def test_a_module_runs_without_martdsl(backend_name, tmp_path):
    backend = load_backend(backend_name)
    (tmp_path / "quartic.py").write_text(generate(model_of("mixed-quartic"), backend.dialect), encoding="utf-8")
    script = (
        "import sys; sys.modules['martdsl'] = None; import quartic;"
        "x = quartic.w[None] * 0.1; print(repr(float(quartic.potential(x, None, None)[0])))"
    )
    printed = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True, check=True)
    y = -0.1 * np.sqrt(np.arange(1, 9))
    assert float(printed.stdout) == pytest.approx(-np.sum(y**2 / 2 + 0.3 * y**4), rel=1e-13)


def test_the_code_has_slices_products_and_the_users_names():
    dialect = load_backend("jax").dialect
    assert "x[:, :-1] - x[:, 1:]" in generate(model_of("oscillator-chain"), dialect)
    assert "x @ A.T" in generate(model_of("regulator"), dialect)
    potential = inspect.getsource(build_host(model_of("mixed-quartic")).potential)
    assert re.findall(r"(?m)^    (\w+) = .*[(@]", potential) == ["y", "V"]
    assert "equation -laplacian(u)/2 + V*u = E*u" in potential


def test_any_name_and_any_comment_are_harmless():
    text = '''
        param lambda = 2
        param np = 3
        param μ = 5
        param mass = 7
        param len = 11
        param __name__ = 13
        param math = 17
        param du = 19
        domain points in [0, 1]
        let return = sin(points)*sqrt(math)
        unknown u
        equation laplacian(u) = lambda*np*μ*mass*len*__name__*du*return # """ ; raise SystemExit \\
        boundary u = 0
    '''
    model = analyse(text, 'a"""\nraise SystemExit #\\.mart')
    module = build_host(model)
    expected = -2 * 3 * 5 * 7 * 11 * 13 * 19 * np.sqrt(17) * np.sin(0.5)
    np.testing.assert_allclose(module.source(np.array([[0.5]])), [expected])
    assert not hasattr(module, "mass")
    assert module.__name__.startswith("martdsl_generated")


@pytest.mark.parametrize("backend_name", backend_names())
def test_large_data_is_packed_exactly(backend_name):
    matrix = np.random.default_rng(0).normal(size=(60, 60))
    text = "param A = 0\ndomain x in R^60\nunknown u\neigenvalue E\nequation -laplacian(u) + norm(A @ x)^2*u = E*u"
    backend = load_backend(backend_name)
    module = load_module(generate(analyse(text, params={"A": matrix}), backend.dialect), backend)
    np.testing.assert_array_equal(backend.to_numpy(module.A), matrix)


def test_a_mixture_has_a_gradient_where_its_density_underflows():
    text = """
        domain x in R^1000
        density rho = 0.5*normal(-1, 1) + 0.5*normal(1, 1)
        unknown phi
        equation -div(rho*grad(phi))/rho = x[1] - expect(x[1])
    """
    np.testing.assert_allclose(build_host(analyse(text)).log_density_gradient(np.full((1, 1000), 4.0)), -3)


@pytest.mark.parametrize("backend_name", backend_names())
def test_a_table_of_monomials_takes_no_general_power(backend_name):
    powers = np.array([[0, 0, 0], [2, 0, 1], [0, 4, 0], [1, 1, 1], [0, 0, 1]])
    text = f"""
        let P = {powers.tolist()}
        domain x in R^3
        unknown u
        equation laplacian(u) = -sum(n*prod(x[j]^P[n, j] for j in 1..3) for n in 1..5)
    """
    backend, x = load_backend(backend_name), np.random.default_rng(0).normal(size=(4, 3))
    module = load_module(generate(analyse(text), backend.dialect), backend)
    assert "**" not in inspect.getsource(module.source)
    with backend.active():
        found = backend.to_numpy(module.source(backend.asarray(x)))
    np.testing.assert_allclose(found, np.prod(x[:, None] ** powers, axis=2) @ np.arange(1, 6))
