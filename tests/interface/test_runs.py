import errno
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

import martdsl
from martdsl import MartError


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def test_a_run_keeps_all_that_the_solver_gave(rod, solver):
    solution = martdsl.load(rod).solve(out="run", tol=0.5, width=3)
    opened = martdsl.load_solution("run", backend="torch")
    assert opened.summary() == solution.summary() == json.loads(Path("run/results.json").read_text())
    assert (opened.record.settings, opened.record.history) == (solution.record.settings, solution.record.history)
    np.testing.assert_array_equal(opened.record.outcome.arrays["weights"], [[0, 6], [2, 8], [4, 10]])


def test_a_run_needs_nothing_outside_itself(rod, solver, tmp_path):
    for name in ("a", "b"):
        Path(name).mkdir()
        Path(name, "w.csv").write_text("1\n2\n" if name == "a" else "30\n40\n")
    text = rod.read_text().replace("q*sum(c)", f"q*dot(c, load('../b/w.csv')) + sum(load(\"{tmp_path}/a/w.csv\"))")
    Path("a/rod.mart").write_text(text)
    problem = martdsl.load("a/rod.mart", c=np.array([5, 7]), q='sum(load("w.csv"))')
    problem.solve(out="run")
    shutil.rmtree("a"), shutil.rmtree("b"), shutil.move("run", "moved")
    martdsl.load_solution("moved").save("copy")
    host = martdsl.codegen.driver.build_host(martdsl.load_solution("copy").source.model)
    assert abs(host.source(np.zeros((1, 1)))[0]) == 3 * (5 * 30 + 7 * 40) + 3
    assert Path("copy/problem.mart").read_text() == text


def test_a_checkpoint_is_there_while_solving_and_never_claims_to_have_converged(rod, solver):
    seen = []
    solver.after = lambda: seen.append(martdsl.load_solution("run"))
    martdsl.load(rod).solve(out="run")
    assert (seen[0].status, seen[0].results["mid"].value) == ("unconverged", 1)


def test_resuming_keeps_the_settings_unless_they_are_given_again(command, rod, solver):
    martdsl.load(rod, q=2).solve(out="run", method="deepmartnet", seed=5, tol=0.1)
    rod.write_text("# only a comment differs\n\n" + rod.read_text())
    assert command("solve", rod, "--set", "q=2", "--out", "run", "--resume", "--tol", "0.01").status == 0
    settings = solver.calls[1].settings
    assert (settings.method, settings.seed, settings.tol) == ("deepmartnet", 5, 0.01)
    assert martdsl.load_solution("run").results["mid"].value == 4
    with pytest.raises(MartError, match="cannot resume"):
        martdsl.load(rod, q=2).solve(out="run", resume=True, method="martingale")


def test_resuming_nothing_says_so(rod, solver):
    assert "began afresh" in martdsl.load(rod).solve(out="run", resume=True).warnings[0]


@pytest.mark.parametrize("change", ["text", "param", "data"])
def test_another_problems_run_is_never_overwritten(command, rod, solver, change):
    Path("c.csv").write_text("1\n2\n")
    rod.write_text(rod.read_text().replace("[1, 2]", 'load("c.csv")'))
    command("solve", rod, "--out", "run")
    before = contents("run")
    if change == "text":
        rod.write_text(rod.read_text().replace("u = 0", "u = 1"))
    if change == "data":
        Path("c.csv").write_text("1\n3\n")
    done = command("solve", rod, "--out", "run", *(["--set", "q=3"] if change == "param" else []))
    assert (done.status, len(solver.calls), contents("run")) == (2, 1, before)
    assert "another problem" in done.err


@pytest.mark.parametrize("mine", ["out", "out/thesis.tex", "out/run.json"])
def test_what_is_not_a_run_is_never_overwritten(command, rod, solver, mine):
    Path(mine).parent.mkdir(exist_ok=True)
    Path(mine).write_text("{}")
    before = contents(".")
    done = command("solve", rod, "--out", "out")
    assert (done.status, solver.calls, contents(".")) == (2, [], before)
    assert "not a run" in done.err


def test_data_that_changed_after_loading_is_not_saved_as_the_problems(rod, solver):
    Path("c.csv").write_text("1\n2\n")
    solution = martdsl.load(rod, c='load("c.csv")').solve()
    Path("c.csv").write_text("1\n2.5\n")
    with pytest.raises(MartError, match="has changed"):
        solution.save("run")


def test_a_full_disk_leaves_the_last_checkpoint_whole_and_the_results_printed(command, rod, solver, monkeypatch):
    def full(descriptor):
        os.ftruncate(descriptor, 10)
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    solver.after = lambda: monkeypatch.setattr(os, "fsync", full)
    done = command("solve", rod, "--out", "run", "--json")
    assert (done.status, json.loads(done.out)["results"]["mid"]["value"]) == (1, 2)
    assert "No space left" in done.err
    assert martdsl.load_solution("run").results["mid"].value == 1
    assert not list(Path("run").glob(".*"))


def test_what_a_kill_leaves_during_the_first_write_is_cleared_away(rod, solver):
    Path("run").mkdir()
    Path("run/.run.json.123.partial").write_text('{"martdsl_')
    assert martdsl.load(rod).solve(out="run").run == Path("run")
    assert not list(Path("run").glob(".*"))


@pytest.mark.parametrize(
    ("file", "damage", "cause"),
    [
        ("state.safetensors", lambda content: content[:-9], "damaged"),
        ("run.json", lambda content: content.replace(b'"martdsl_format": 2', b'"martdsl_format": 3'), "format 3"),
        ("run.json", lambda content: b"[]", "not a run"),
    ],
)
def test_a_run_that_cannot_be_read_says_why(rod, solver, file, damage, cause):
    martdsl.load(rod).solve(out="run")
    Path("run", file).write_bytes(damage(Path("run", file).read_bytes()))
    with pytest.raises(MartError, match=cause):
        martdsl.load_solution("run")


@pytest.mark.slow
def test_ctrl_c_saves_a_real_solve_and_the_other_backend_finishes_it(rod):
    rod.write_text(rod.read_text().replace("q*sum(c)", "sin(pi*x)*exp(x)"))
    # A background job starts with Ctrl-C ignored.
    script = "import signal, martdsl.cli; signal.signal(signal.SIGINT, signal.default_int_handler); martdsl.cli.main()"
    words = [
        sys.executable,
        "-c",
        script,
        "solve",
        rod,
        "--out",
        "run",
        "--tol",
        "1e-15",
        "--json",
        "--method",
        "martingale",
    ]
    with subprocess.Popen(words, stdout=subprocess.PIPE) as solving:
        while solving.poll() is None and not Path("run/results.json").exists():
            time.sleep(0.05)
        solving.send_signal(signal.SIGINT)
        summary = json.loads(solving.communicate()[0])
    assert (solving.returncode, summary["status"]) == (3, "unconverged")
    assert "interrupted" in summary["warnings"][-1]
    solution = martdsl.load(rod).solve("torch", out="run", resume=True, tol=1e-3)
    exact = ((np.pi**2 - 1) * np.exp(0.5) - np.pi * (1 - np.e)) / (1 + np.pi**2) ** 2
    assert solution.status == "converged"
    assert solution.results["mid"].value == pytest.approx(exact, rel=3e-3)


def test_a_run_asks_again_for_a_supplied_function_and_knows_it_by_its_values(command, rod, solver):
    rod.write_text("function heat(x)\n" + rod.read_text().replace("q*sum(c)", "heat(x)"))
    Path("mine.py").write_text("print('loading')\ndef heat(x):\n    return 271828 * x\n")
    assert "not supplied" in command("solve", rod).err
    done = command("solve", rod, "--functions", "mine.py", "--out", "run", "--json")
    assert json.loads(done.out)["status"] == "converged", done.err
    assert not any(b"def heat" in content for content in contents("run").values())
    martdsl.load_solution("run").save("copy")
    with pytest.raises(MartError, match="needs the function `heat`"):
        martdsl.load_solution("copy")(0.5)
    assert martdsl.load_solution("copy", heat=lambda x: x * 271828.0).source.model.outline.kind == "boundary-value"
    with pytest.raises(MartError, match="not the one"):
        martdsl.load_solution("copy", heat=lambda x: 271828 * abs(x))(0.5)
    with pytest.raises(MartError, match="another problem"):
        martdsl.load(rod, heat=lambda x: x).solve(out="run", resume=True)


@pytest.mark.parametrize(
    ("code", "cause"), [("1 / 0", "ZeroDivisionError"), ("heat = 3", "defines no function `heat`")]
)
def test_a_faulty_file_of_functions_is_bad_input(command, rod, code, cause):
    rod.write_text("function heat(x)\n" + rod.read_text())
    Path("mine.py").write_text(code)
    done = command("check", rod, "--functions", "mine.py")
    assert done.status == 2
    assert cause in done.err
