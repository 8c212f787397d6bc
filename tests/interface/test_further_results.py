"""What a saved solution gives besides its values: further reports, errors at points, and paths."""

import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import martdsl

WAVE = """\
domain x in [0, pi]
time t in [0, 1]
unknown u
equation diff(u, t) = laplacian(u)
initial u = sin(x)
boundary u = 0
report mid = u at x = pi/2, t = 1
"""


def assert_within_its_error(result, truth):
    assert np.all(np.abs(result["value"] - np.array(truth)) <= 2.5 * np.array(result["error"]))
    assert np.max(result["error"]) < 0.02 * np.max(np.abs(truth))


@pytest.fixture
def heat():
    return martdsl.loads(WAVE).solve(out="heat")


def test_further_reports_come_with_errors_and_leave_the_run_as_it_was(command, heat):
    before = Path("heat/state.safetensors").read_bytes()
    lines = ["report mass = integral(u) at t = 1", "share = mass/mid", "u at x = [1, 2], t = 0.5"]
    done = command("eval", "heat", "--json", *(word for line in lines for word in ("--report", line)))
    results = json.loads(done.out)["results"]
    assert list(results) == ["mass", "share", "report_3"]
    for result, truth in zip(results.values(), (2 / np.e, 2, np.exp(-0.5) * np.sin([1, 2])), strict=True):
        assert_within_its_error(result, truth)
    assert Path("heat/state.safetensors").read_bytes() == before


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["--report", "a = v at x = 1, t = 0"], "<report>:1:12:"),
        (["--report", "a = u at x = 1, t = 0\nboundary u = 1"], "one line"),
        (["--report", "mid = u at x = 1, t = 0"], "mid"),
        (["--report", "u at x = 1, t = 0", "--tol", "0"], "positive"),
        ([], "either"),
    ],
)
def test_a_wrong_report_is_named(command, runs, words, cause):
    Path("wave.mart").write_text(WAVE)
    old = martdsl.load_solution(runs / "parabolic")
    martdsl.Solution(martdsl.load("wave.mart").source, old.record, old.backend).save("run")
    done = command("eval", "run", *words)
    assert (done.status, done.out) == (2, "")
    assert cause in done.err


@pytest.mark.slow
@pytest.mark.parametrize(
    ("run", "line", "truth"),
    [
        ("boundary-value", "a = u at x = [0.3, 0.4]", 0.75),
        ("control", "a = v at x = 0.5, t = 0.5", 0.75),
        ("eigenvalue", "a = integral(x*u[1]^2)", np.pi / 2),
    ],
)
def test_a_network_gives_further_reports_by_paths(runs, run, line, truth):
    assert_within_its_error(vars(martdsl.load_solution(runs / run).report(line, tol=1e-2)["a"]), truth)


def test_the_errors_of_an_equation_cover_its_true_error(command, heat):
    x, t = np.random.default_rng(0).uniform(0, 1, (2, 200)) * [[np.pi], [1]]
    pd.DataFrame({"x": x, "t": t}).to_csv("points.csv", index=False)
    errors = pd.read_csv(io.StringIO(command("eval", "heat", "points.csv", "--errors").out))
    assert list(errors.columns) == ["u error", "grad(u) error"]
    assert errors.max(axis=None) < 1e-2
    assert np.mean(np.abs(heat(x=x, t=t) - np.exp(-t) * np.sin(x)) <= errors["u error"]) > 0.9
    assert np.mean(np.abs(heat.eval("grad(u)", x=x, t=t) - np.exp(-t) * np.cos(x)) <= errors["grad(u) error"]) > 0.9


def test_a_mesh_has_paths_a_picture_and_a_module(runs):
    regulator = martdsl.load(runs / "control/problem.mart").solve(method="elements")  # its value is x^2 + 1 - t
    paths = regulator.simulate(1, count=1000, steps=40)
    assert abs(paths.costs.mean() - 2) < 4 * paths.costs.std() / np.sqrt(1000) + 0.05
    assert all(axes.has_data() for axes in regulator.plot().axes)
    module = {}
    exec(regulator.export(), module)
    assert module["policy"](x=0.8, t=0.3) == pytest.approx([-0.8], abs=1e-3)
