"""Parameters as arguments: the same numbers as checking the file again, and derivatives by them."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from test_generated_modules import calls, parts

from martdsl.backend import backend_names, load_backend
from martdsl.codegen.driver import analyse, build
from martdsl.codegen.host import HOST, host_backend

PROBLEMS = Path(__file__).parents[2] / "problems"
TANGLED = """
param late = 2*lambda
param lambda = 0.7
param d = 3
param n = 2
param params = [1.5, 2, 3]
param width = 2
let c = sqrt(lambda) + sum(params)
let A = [[late, 1, 0], [1, 4, lambda], [0, lambda, 5]]
domain x in [0, width]^d
unknown u
equation -div(inv(A) @ grad(u)) + max(c, x[1])*u^n = late if x[2] > lambda else dot(params, x)^lambda
boundary u = mod(lambda, 0.5)
report middle = u at x = width/2
"""


def numpy_with_arguments():
    backend = host_backend()
    backend.dialect = replace(HOST, framework="NumPy with arguments")
    return backend


def test_only_what_sets_the_form_of_the_code_is_fixed():
    assert build(analyse(TANGLED), numpy_with_arguments()).arguments == ("late", "lambda", "params", "width")


@pytest.mark.parametrize("name", ["", "merton", "default-risk", "regulator", "mixed-quartic", "cooled-plate"])
def test_an_argument_does_what_checking_the_file_again_does(name):
    model = analyse((PROBLEMS / f"{name}.mart").read_text() if name else TANGLED, folder=PROBLEMS)
    program = build(model, numpy_with_arguments())
    for parameter, leaf in zip(program.arguments, model.module.arguments, strict=True):
        values = {parameter: 1.03 * (leaf.value if hasattr(leaf, "value") else leaf.values)}
        bound, again = program.with_arguments(values), build(model).with_parameters(values)
        for function, arguments in calls(model):
            if not function.startswith(("features", "kinks")):  # their order may depend on the values
                found, expected = (parts(getattr(side.module, function)(*arguments)) for side in (bound, again))
                np.testing.assert_allclose(found, expected, rtol=1e-10, atol=1e-12, err_msg=f"{function}, {parameter}")


def test_the_outline_follows_the_parameters():
    outline = build(analyse(TANGLED, params={"d": "3"})).with_parameters({"width": 5.0}).outline
    assert outline.factors[0].upper.tolist() == [5] * 3
    assert outline.reports[0].point.tolist() == [2.5] * 3


@pytest.mark.parametrize("backend_name", backend_names())
def test_a_function_can_be_differentiated_by_a_parameter(backend_name):
    backend, x = load_backend(backend_name), np.array([[0.2, 0.9, 0.4], [0.5, 0.1, 0.3]])
    state = x, np.ones(2), x
    with backend.active():
        program = build(analyse(TANGLED), backend)

        def total(values):
            return backend.xp.sum(program.with_arguments(values).module.lower_order(*map(backend.asarray, state)))

        slope = backend.compile(backend.value_and_grad(total))({"lambda": backend.asarray(0.7)})[1]["lambda"]
        above, below = (program.with_parameters({"lambda": at}).host.lower_order(*state) for at in (0.7001, 0.6999))
        assert float(slope) == pytest.approx(np.sum(above - below) / 2e-4, rel=1e-6)
