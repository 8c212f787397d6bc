import io
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import martdsl
from martdsl.cli.common import bundled, parse_assignments
from martdsl.cli.progress import live_progress
from martdsl.results import Estimate, Outcome, Progress


def interrupt():
    raise KeyboardInterrupt


def test_json_is_one_strict_object_and_nothing_else_is_printed(command, rod, solver):
    done = command("solve", rod, "--json")
    summary = json.loads(done.out, parse_constant=pytest.fail)
    assert (done.status, done.err) == (0, "")
    assert summary.pop("seconds") >= 0
    assert summary == {
        "status": "converged",
        "kind": "boundary-value",
        "method": "elements",
        "backend": "numpy",
        "device": "cpu",
        "results": {
            "mid": {"value": 2.0, "error": 0.25, "budget": {"sampling": 0.05, "time step": 0.2}},
            "pair": {"value": [1.0, None], "error": None},
        },
        "solution_error": 0.01,
        "exact": {},
        "warnings": [],
    }


@pytest.mark.parametrize(("status", "exit_status"), [("converged", 0), ("unconverged", 3), ("failed", 1)])
def test_results_are_printed_whatever_the_exit_status(command, rod, solver, status, exit_status):
    solver.status = status
    done = command("solve", rod)
    assert done.status == exit_status
    assert done.out.startswith(status)
    assert "2.00 ± 0.25" in done.out


def test_options_win_over_the_solver_statement(command, rod, solver):
    rod.write_text(rod.read_text() + "solver tol = 0.1, seed = 4, width = 8, method = deepmartnet\n")
    command("solve", rod, "--tol", "1e-2", "--precision", "float64", "--solver", "paths=50")
    settings = solver.calls[0].settings
    assert (settings.method, settings.tol, settings.seed) == ("deepmartnet", 1e-2, 4)
    assert settings.options == {"width": 8, "precision": "float64", "paths": 50}


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["--method", "martingal"], "did you mean `martingale`"),
        (["--method", "galerkin"], "does not solve this boundary-value problem"),
        (["--backend", "theano"], "no backend named"),
        (["--device", "abacus"], "no device"),
        (["--tol", "-1"], "positive"),
        (["--tol", "nan"], "positive"),
        (["--seed", "-1"], "whole number"),
        (["--precision", "float16"], "no precision"),
        (["--solver", "sampels=3"], "did you mean `samples`"),
        (["--set", "q"], "NAME=VALUE"),
        (["--set", "q=1,"], "NAME=VALUE"),
        (["--set", "p=1"], "no `param` named"),
        (["--set", "q=1,nonsense"], "nonsense"),
        (["--resume"], "no run to resume"),
        (["--json", "--csv"], "exclude each other"),
        (["--frobnicate"], "No such option"),
    ],
)
def test_bad_options_are_refused_before_solving(command, rod, solver, words, cause):
    done = command("solve", rod, *words)
    assert (done.status, solver.calls) == (2, [])
    assert cause in done.err


def test_bad_input_is_also_reported_as_json(command):
    done = command("solve", "absent.mart", "--json")
    assert done.status == 2
    assert json.loads(done.out) == {"status": "failed", "error": done.err.rstrip()}


def test_a_bug_is_not_taken_for_bad_input(command, rod, solver):
    solver.before = lambda: 1 / 0
    done = command("solve", rod)
    assert done.status == 1
    assert "ZeroDivisionError" in done.err


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        (ZeroDivisionError, "a bug"),
        (MemoryError, "memory"),
        (KeyboardInterrupt, "interrupted"),
        (OSError("lost"), "lost"),
    ],
)
def test_whatever_goes_wrong_json_is_one_object(command, rod, solver, fault, cause):
    def fail():
        raise fault

    solver.before = fail
    done = command("solve", rod, "--json")
    summary = json.loads(done.out)
    assert (done.status, summary["status"]) == (1, "failed")
    assert cause in summary["error"]


def test_a_misused_option_is_also_reported_as_json(command, rod):
    done = command("solve", rod, "--json", "--tol", "small")
    assert done.status == 2
    assert "--tol" in json.loads(done.out)["error"]


def test_a_solution_shows_the_terms_of_its_errors_and_no_value_that_ran_away(rod, solver):
    martdsl.load(rod).solve(out="run")
    solution = martdsl.load_solution("run")
    assert solution.results["mid"].budget == {"sampling": 0.05, "time step": 0.2}
    for shown in (repr(solution), solution._repr_html_()):
        assert "time step 2.0e-01, sampling 5.0e-02" in shown
        assert "no value" in shown and "nan" not in shown


def test_commas_in_brackets_and_quotes_do_not_make_a_sweep():
    values = parse_assignments(["c=[1, 2], [3, max(4, 5)]", 'A=load("a,b).csv")'])
    assert values == {"c": ["[1, 2]", "[3, max(4, 5)]"], "A": ['load("a,b).csv")']}


def test_a_sweep_is_one_table_of_every_combination(command, rod, solver):
    done = command("solve", rod, "--set", "q=1,-pi", "--set", "c=[1,1],[2,2]", "--csv", "--out", "sweep")
    table = pd.read_csv(io.StringIO(done.out))
    assert table[["q", "c"]].to_numpy().tolist() == [[q, c] for q in ("1", "'-pi") for c in ("[1,1]", "[2,2]")]
    assert table[["mid", "mid error", "status"]].drop_duplicates().to_numpy().tolist() == [[2.0, 0.25, "converged"]]
    assert len({json.dumps(martdsl.load_solution(run).params) for run in Path("sweep").iterdir()}) == 4


def test_a_sweep_and_a_run_are_not_taken_for_each_other(command, rod, solver):
    command("solve", rod, "--set", "q=1,2", "--out", "sweep")
    assert "name one inside it: sweep/q=1" in command("plot", "sweep").err
    assert command("solve", rod, "--set", "q=3,4", "--out", "sweep/q=1").status == 2


@pytest.mark.parametrize(
    ("option", "text", "cause"), [("--solver", "out=3", "not a solver setting"), ("--set", "q=1..3", "q=1,2,3")]
)
def test_a_slip_in_an_option_is_named(command, rod, option, text, cause):
    done = command("solve", rod, option, text)
    assert done.status == 2
    assert cause in done.err


def test_a_sweep_as_json_lines_and_as_text(command, rod, solver):
    lines = command("solve", rod, "--set", "q=1,2", "--json").out.splitlines()
    assert [json.loads(line)["params"] for line in lines] == [{"q": "1"}, {"q": "2"}]
    header, *rows = command("solve", rod, "--set", "q=1,2").out.splitlines()
    assert [line.split()[:2] for line in (header, *rows)] == [["q", "mid"], ["1", "2.00"], ["2", "2.00"]]


def test_an_interrupt_ends_a_sweep_with_the_rows_so_far(command, rod, solver):
    solver.after = lambda: len(solver.calls) == 2 and interrupt()
    done = command("solve", rod, "--set", "q=1,2,3", "--csv")
    assert done.status == 3
    assert pd.read_csv(io.StringIO(done.out))["status"].tolist() == ["converged", "unconverged"]


def test_an_interrupt_before_any_result_leaves_nothing(command, rod, solver):
    solver.before = interrupt
    done = command("solve", rod, "--out", "run")
    assert (done.status, done.out, Path("run").exists()) == (1, "", False)


def test_the_live_display_shows_names_as_they_are(monkeypatch, capsys):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    with live_progress("[/bold]") as listener:
        listener(Progress("training", 0.002, Outcome("unconverged", {"E": Estimate(1.5, 0.25)}, None, {})))
    shown = capsys.readouterr().err
    assert "[/bold]: training, residual 2.0e-03" in shown
    assert "1.50 ± 0.25" in shown


def test_check_goes_through_every_file(command, rod):
    Path("bad.mart").write_text(rod.read_text().replace("laplacian", "laplacain"))
    done = command("check", "bad.mart", rod)
    assert (done.status, done.out) == (2, "rod.mart: ok (boundary-value)\n")
    assert done.err.startswith("bad.mart:5:11:")


def test_check_refuses_what_solve_would(command, rod, solver):
    solver.refusal = martdsl.UnsupportedError("too stiff", remedy="relax")
    done = command("check", rod)
    assert (done.status, done.out, done.err) == (2, "", "unsupported: too stiff\n  remedy: relax\n")


def test_check_gives_editors_every_diagnostic(command, rod):
    Path("bad.mart").write_text(rod.read_text().replace("laplacian", "laplacain").replace("= u at", "= v at"))
    done = command("check", "bad.mart", rod, "absent.mart", "--json")
    bad, good, absent = json.loads(done.out)["files"]
    assert (done.status, done.err, json.loads(done.out)["status"]) == (2, "", "failed")
    places = [[found[key] for key in ("severity", "line", "column", "length")] for found in bad["diagnostics"]]
    assert places == [["error", 5, 11, 9], ["error", 7, 14, 1]]
    assert "laplacian" in bad["diagnostics"][0]["remedy"]
    assert (good["kind"], good["diagnostics"], absent["diagnostics"][0]["line"]) == ("boundary-value", [], None)


def test_reading_a_problem_imports_no_framework_and_no_slow_library(rod):
    script = """
import sys
from martdsl.cli import run
for words in ("inspect", "compile --backend jax", "compile --backend torch", "check"):
    assert not {"scipy.linalg", "scipy.special"} & set(sys.modules)
    assert run([*words.split(), "rod.mart"]) == 0
sys.exit(" ".join({"jax", "torch", "pandas", "sklearn", "matplotlib"} & set(sys.modules)) or 0)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")


def test_a_solve_on_a_mesh_imports_no_framework_and_no_slow_library(rod):
    script = """
import sys
from martdsl.cli import run
assert run(["solve", "rod.mart", "--backend", "torch", "--out", "run"]) == 0
sys.exit(" ".join({"jax", "torch", "pandas", "sklearn", "matplotlib", "rich"} & set(sys.modules)) or 0)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")


def test_opening_a_run_imports_no_framework(runs):
    Path("points.csv").write_text("x1,x2\n0,0.5\n")
    script = f"""
import sys
from martdsl.cli import run
assert run(["eval", {str(runs / "boundary-value")!r}, "points.csv", "--expr", "grad(u)"]) == 0
import martdsl
assert martdsl.load_solution({str(runs / "control")!r}).policy(x=1, t=0) < 0
sys.exit(" ".join({{"jax", "torch"}} & set(sys.modules)) or 0)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")


def test_compile_writes_the_module_but_never_over_the_problem(command, rod):
    assert command("compile", rod, "-o", "rod.py").status == 0
    assert Path("rod.py").read_text() == martdsl.load(rod).compile()
    assert command("compile", rod, "-o", rod).status == 2


def test_examples_are_listed_printed_and_copied_with_their_data(command):
    assert [line.split()[0] for line in command("examples").out.splitlines()] == list(bundled())
    assert "eigenvalue E" in command("examples", "helium").out
    assert "did you mean `helium`" in command("examples", "helum").err
    assert command("examples", "classify", "--copy", "work").status == 0
    assert command("check", "work/classify.mart").status == 0
    Path("work/table.csv").write_text("mine")
    assert command("examples", "classify", "--copy", "work").status == 2
    assert Path("work/table.csv").read_text() == "mine"


def test_eval_prints_the_entries_under_a_header(command, runs):
    Path("points.csv").write_text("Probes\nX2;note;x1\n0,5;a;0\n-0,4;b;0,3\n")
    done = command("eval", runs / "boundary-value", "points.csv", "--expr", "grad(u)")
    table = pd.read_csv(io.StringIO(done.out))
    assert list(table.columns) == ["grad(u)[1]", "grad(u)[2]"]
    np.testing.assert_allclose(table, [[0, -1], [-0.6, 0.8]], atol=0.02)


def test_eval_gives_errors_that_cover_a_gaussians_gain(command, runs):
    Path("points.csv").write_text("x\n0.1\n0.7\n")
    gain, errors = (
        pd.read_csv(io.StringIO(command("eval", runs / "poisson", "points.csv", *words).out))
        for words in (["--expr", "grad(phi)"], ["--errors"])
    )
    assert list(errors.columns) == ["phi error", "grad(phi) error"]
    assert np.all(abs(gain["grad(phi)"] - 1) < errors["grad(phi) error"])
    assert command("eval", runs / "eigenvalue", "points.csv", "--errors").status == 2


def test_eval_leaves_a_blank_where_the_solution_is_not_known(command, runs):
    Path("points.csv").write_text("x1,x2,t\n0,0,0.5\n3,0,2\n0,0.5,1\n")
    for run, words in (("boundary-value", []), ("boundary-value", ["--expr", "grad(u)"]), ("filter", [])):
        done = command("eval", runs / run, "points.csv", *words)
        assert pd.read_csv(io.StringIO(done.out)).iloc[:, -1].isna().tolist() == [False, True, False]
        assert done.status == 0
        assert "1 of 3 points are left blank" in done.err


def test_eval_keeps_labels_inert(command, runs):
    Path("points.csv").write_text("width,length\n0,-3\n0,3\n")
    assert command("eval", runs / "classify", "points.csv").out == "label\n'=left()\n$\\right$\n"
    header = command("eval", runs / "classify", "points.csv", "--expr", "scores").out.splitlines()[0]
    assert sorted(header.split(",")) == ["$\\right$", "'=left()"]


@pytest.mark.parametrize(
    ("points", "expression", "cause"),
    [("x1\n0\n", "u", "no column 'x2'"), ("x1,x2\n0,0\n", "gard(u)", "grad"), ("x1,x2\n3,0\n", "u", "outside")],
)
def test_eval_names_what_is_wrong(command, runs, points, expression, cause):
    Path("points.csv").write_text(points)
    done = command("eval", runs / "boundary-value", "points.csv", "--expr", expression)
    assert (done.status, done.out) == (2, "")
    assert cause in done.err
