"""Elements among the other parts: checked by paths, saved, refusing, and giving way."""

import subprocess
import sys

import numpy as np
import pytest

import martdsl
from martdsl.codegen.driver import analyse, build
from martdsl.codegen.host import host_backend
from martdsl.estimate.check import check_field
from martdsl.methods import elements
from martdsl.problem.field import GivenField
from martdsl.results import Settings

# It has no closed form.
DRIFTING = """
domain x in [-1, 1]
unknown u
equation diff(u, x, 2)/2 + sin(2*x)*diff(u, x) - x^2*u = -{source}
boundary u = x
report value = u at x = 0.3
"""
ROD = "domain x in [0, 1]\nunknown u\nequation -diff(u, x, 2) = 1\n"
# A mesh would need a line at each of the source's switches.
SPECKLED = """
domain x in [0, 1]^3
unknown u
equation -laplacian(u) = 1 + (prod(sin(40*x)) > 0) + sum(sin(60*x) > 0)
boundary u = 0
"""


@pytest.mark.slow
@pytest.mark.parametrize("solved_with", [1, 1.05])
def test_paths_confirm_an_answer_and_expose_that_of_another_problem(solved_with):
    posed, solved = (build(analyse(DRIFTING.format(source=each)), host_backend()) for each in (1, solved_with))
    settings = Settings("elements", 1e-5)
    outcome = elements.solve(solved, settings, lambda progress: None)
    field = elements.restore(solved, settings, outcome)
    found = check_field(posed, GivenField(field.fine.at), field.typical_points(2048, 0))
    by_paths, by_elements = found.measured["value"], outcome.results["value"]
    if solved_with == 1:
        assert abs(by_paths.value - by_elements.value) <= 1.5 * by_paths.error + by_elements.error < 1e-4
        assert found.solution_error < 1e-4
    else:
        assert abs(by_paths.value - by_elements.value) > 5 * by_paths.error
        assert found.solution_error > 0.01


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        (ROD + "boundary u = 0 where x = 0", "condition"),
        (ROD + "boundary dn(u) = 0", "balance"),
        ("domain x in ball(2)\nunknown u\nequation -laplacian(u) = 1\nboundary dn(u) = -0.49", "balance"),
        ("domain x in ball(2) where x[1] > 2\nunknown u\nequation -laplacian(u) = 1\nboundary u = 0", "empty"),
    ],
    ids=["an end without a condition", "an insulated source", "a flux that nearly balances", "an empty cut"],
)
def test_a_problem_without_a_solution_is_refused(text, complaint):
    with pytest.raises(martdsl.MartError, match=complaint) as refusal:
        martdsl.loads(text).solve()
    assert refusal.value.remedy


def test_balanced_neumann_data_give_the_solution_of_mean_zero(solves):
    solves(ROD + "boundary dn(u) = -1/2\nreport middle = u at x = 0.5", middle=1 / 24)


def test_the_martingale_method_is_chosen_where_no_mesh_serves_unless_elements_were_asked_for():
    problem = martdsl.loads(SPECKLED)
    assert problem.methods[0] == "elements"
    assert problem.assess() == "martingale"
    with pytest.raises(martdsl.UnsupportedError, match="mesh"):
        problem.solve(method="elements")


@pytest.mark.slow
def test_the_output_says_that_the_martingale_method_took_over(monkeypatch):
    monkeypatch.setattr("martdsl.methods.elements.plan.layout.MOST_CELLS", {1: 0})
    solution = martdsl.loads(ROD + "boundary u = 0\nreport middle = u at x = 0.5").solve("torch", tol=1e-2)
    assert solution.record.settings.method == "martingale"
    assert any("took over from elements" in warning for warning in solution.warnings)
    assert solution.results["middle"].value == pytest.approx(1 / 8, rel=1e-2)


def test_a_saved_run_reopens_whole_and_has_errors_at_new_points(tmp_path):
    text = """
        domain x in ball(2)
        time t in [0, 0.5]
        unknown u
        let known = exp(-2*t)*cos(x[1] + x[2])
        equation diff(u, t) = laplacian(u)
        initial u = known
        boundary u = known
        report centre = u at t = 0.5, x = 0
    """
    solved = martdsl.loads(text).solve(out=tmp_path / "run")
    opened = martdsl.load_solution(tmp_path / "run")
    rng = np.random.default_rng(0)
    x, t = rng.uniform(-0.7, 0.7, (50, 2)), rng.uniform(0, 0.5, 50)
    assert opened.summary()["results"] == solved.summary()["results"]
    np.testing.assert_array_equal(opened(x=x, t=t), solved(x=x, t=t))
    wrong_by, errors = np.abs(opened(x=x, t=t) - np.exp(-2 * t) * np.cos(x.sum(axis=1))), opened.errors(x=x, t=t).value
    assert np.mean(wrong_by <= errors) >= 0.9
    assert errors.max() < 1e-2
    assert not opened.covers(x=[0.8, 0.8], t=0.1)


def test_it_is_the_default_and_imports_no_framework():
    script = (
        "import sys, martdsl\n"
        "solution = martdsl.loads(sys.argv[1]).solve('torch')\n"
        "print(solution.record.settings.method, solution.status, *{'jax', 'torch'} & set(sys.modules))"
    )
    done = subprocess.run([sys.executable, "-c", script, ROD + "boundary u = 0"], capture_output=True, text=True)
    assert done.stdout.split() == ["elements", "converged"], done.stderr
