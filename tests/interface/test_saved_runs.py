"""The runs in tests/runs were written in format 1, and every later version must open them."""

import json
from pathlib import Path
from typing import get_args
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pandas as pd
import pytest

import martdsl
from martdsl import MartError
from martdsl.solution import evaluation
from martdsl.solution.plots.panel import colours
from martdsl.symbolic.outline import Kind

KINDS = get_args(Kind)


@pytest.mark.parametrize("backend", ["jax", "torch", None])
@pytest.mark.parametrize(
    ("name", "kind"), [*zip(KINDS, KINDS, strict=True), ("bound-state", "eigenvalue"), ("products", "eigenvalue")]
)
def test_any_backend_gives_the_values_noted_when_the_run_was_made(runs, name, kind, backend):
    solution = martdsl.load_solution(runs / name, backend)
    noted = json.loads((runs / f"{name}.json").read_text())
    assert solution.summary() == json.loads((runs / name / "results.json").read_text())
    assert solution.kind == kind
    expected = noted["values"] if kind in ("classify", "cluster") else pytest.approx(noted["values"], rel=1e-4)
    assert solution(noted["points"]).tolist() == expected


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_has_a_picture(runs, kind):
    figure = martdsl.load_solution(runs / kind).plot("picture.png")
    assert figure.axes and all(axes.has_data() for axes in figure.axes)
    assert Path("picture.png").read_bytes().startswith(b"\x89PNG")


def test_a_cut_goes_where_it_is_told_and_says_so(command, runs):
    disc = martdsl.load_solution(runs / "boundary-value")  # 1 - |x|^2
    (axes,) = disc.plot(expr="u + x[2]", along="x[2]", at={"x1": 0.6}).axes
    y, height = axes.lines[0].get_data()
    np.testing.assert_allclose(height, np.where(abs(y) < 0.801, 0.64 - y**2 + y, np.nan), atol=5e-3)
    assert (axes.get_xlabel(), axes.get_ylabel(), axes.get_title()) == ("x[2]", "u + x[2]", "x[1] = 0.6")
    radius, height = disc.plot(along="norm(x)").axes[0].lines[0].get_xydata().T
    np.testing.assert_allclose(height, 1 - radius**2, atol=5e-3)
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        assert command("plot", runs / "parabolic", "--along", "t", "--at", "x=pi/2", "-o", "cut.svg").status == 0
    assert "x = 1.57" in ElementTree.parse("cut.svg").getroot().itertext()


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["--at", "y=1"], "not a variable"),
        (["--at", "x"], "NAME=VALUE"),
        (["--at", "x=[1,2,3]"], "takes 2"),
        (["--at", "x[1]=5"], "known nowhere"),
        (["--along", "x1,x1"], "no cut along"),
        (["--along", "2*x"], "not one number"),
        (["--expr", "gard(u)"], "grad"),
    ],
)
def test_a_cut_that_cannot_be_made_says_why(command, runs, words, cause):
    done = command("plot", runs / "boundary-value", "-o", "cut.png", *words)
    assert (done.status, Path("cut.png").exists()) == (2, False)
    assert cause in done.err


def test_rounding_noise_is_not_drawn_as_a_shape():
    scale = colours(1 + 1e-14 * np.arange(4), least_range=0.1)
    assert (scale["vmin"], scale["vmax"]) == pytest.approx((0.95, 1.05))


def test_labels_are_drawn_as_they_are_written(command, runs):
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        assert command("plot", runs / "classify", "-o", "classes.svg").status == 0
    assert {"=left()", "$\\right$"} <= set(ElementTree.parse("classes.svg").getroot().itertext())
    assert command("plot", runs / "classify", "-o", "classes.mart").status == 2


def test_every_way_to_give_points_agrees(runs):
    heat = martdsl.load_solution(runs / "parabolic")
    x = np.array([0.5, 1.0, 2.0])
    by_name = heat(x=x, t=0.5)
    np.testing.assert_allclose(by_name, np.exp(-0.5) * np.sin(x), atol=5e-3)
    for same in (heat(x, t=0.5), heat(np.column_stack([x, [0.5] * 3])), heat(pd.DataFrame({"t": 0.5, "x": x}))):
        np.testing.assert_allclose(same, by_name)
    assert heat(x=1.0, t=0.5) == pytest.approx(by_name[1])
    np.testing.assert_allclose(heat(x=x[:, None], t=[0.5] * 3), by_name)
    across, times = np.meshgrid(x, [0.1, 0.5])
    np.testing.assert_allclose(heat(x=across, t=times)[1], by_name)


@pytest.mark.parametrize(
    ("named", "cause"),
    [
        ({"x": 1}, "no value is given for t"),
        ({"x": 1, "t": 0, "y": 0}, "y is not a variable"),
        ({"x": [1, 2], "t": [0, 0, 0]}, "different numbers of points"),
        ({"x": np.nan, "t": 0}, "finite"),
        ({"x": [], "t": 0}, "no points"),
    ],
)
def test_wrong_points_are_named(runs, named, cause):
    with pytest.raises(MartError, match=cause):
        martdsl.load_solution(runs / "parabolic")(**named)


def test_many_points_are_taken_in_blocks(runs, monkeypatch):
    disc = martdsl.load_solution(runs / "boundary-value")
    points = np.random.default_rng(0).uniform(-0.7, 0.7, (11, 2))
    monkeypatch.setattr(evaluation, "BLOCK_ENTRIES", 8)
    np.testing.assert_allclose(disc(points), 1 - np.sum(points**2, axis=1), atol=5e-3)
    np.testing.assert_array_equal(disc.eval("2*x", points), 2 * points)


def test_exact_is_measured_up_to_an_eigenfunctions_scale(runs):
    string = martdsl.load_solution(runs / "eigenvalue")
    with string.evaluating() as evaluator:
        assert evaluator.measure_exact()["u"] < 0.02
    assert abs(string.eval("u[2]", np.pi / 4)) == pytest.approx(np.sqrt(2 / np.pi), rel=0.03)


def test_a_bound_state_keeps_its_envelope(runs):
    state, x = martdsl.load_solution(runs / "bound-state"), np.array([-1.0, 0.0, 1.0, 3.0])
    assert len(state.record.outcome.arrays["design.well_centres"])
    np.testing.assert_allclose(state(x), np.sqrt(3 / 4) / np.cosh(x - 1) ** 2, atol=1e-3)


def test_the_policy_and_its_paths(runs):
    regulator = martdsl.load_solution(runs / "control")  # its value is x^2 + 1 - t, so its policy is -x
    assert regulator.policy(x=0.8, t=0.3) == pytest.approx([-0.8], abs=0.02)
    assert regulator.eval("a", x=0.8, t=0.3) == pytest.approx(-0.8, abs=0.02)
    paths = regulator.simulate(1, count=2000, steps=50)
    assert (paths.times.shape, paths.states.shape, paths.controls.shape) == ((51,), (2000, 51, 1), (2000, 50, 1))
    assert abs(paths.costs.mean() - 2) < 4 * paths.costs.std() / np.sqrt(2000) + 0.05


def test_a_filters_run_holds_its_track(runs):
    solution = martdsl.load_solution(runs / "filter")
    track = pd.read_csv(runs / "filter" / "track.csv")
    assert list(track.columns) == ["t", "mean_x", "cov_x_x", "true_x"]
    pd.testing.assert_frame_equal(solution.track(), track)
    with pytest.raises(MartError, match="only for t from 0 to 1"):
        solution(t=2)
    with pytest.raises(MartError, match="no policy"):
        solution.policy(t=0)
