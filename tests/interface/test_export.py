import json
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import martdsl

RUNS = Path(__file__).parent.parent / "runs"
SAVED = ["boundary-value", "products", "parabolic", "poisson", "classify"]


@pytest.mark.parametrize("name", [*SAVED, "shapes/permutation"])
def test_a_module_gives_the_solutions_values_at_other_points(name):
    solution = martdsl.load_solution(RUNS / name)
    solution.export("solved.py")
    module, noted = runpy.run_path("solved.py"), json.loads((RUNS / f"{name}.json").read_text())
    if solution.kind == "classify":
        assert module["label"](noted["points"]).tolist() == noted["values"]
    else:
        first = np.reshape(module["value"](noted["points"]), (len(noted["points"]), -1))[:, 0]
        np.testing.assert_allclose(first, solution(noted["points"]), rtol=1e-6, atol=1e-12)


def test_a_policy_runs_with_numpy_alone(command):
    assert command("export", RUNS / "control", "-o", "regulator.py").status == 0
    script = """
import sys
sys.modules.update(dict.fromkeys(["martdsl", "jax", "torch", "scipy", "sympy", "pandas", "array_api_compat"]))
import regulator
x = [0.2, 0.8]
found = [*regulator.policy(x=x, t=0.3)[:, 0], *regulator.gradient(x, t=0.3), regulator.value([1, 0])]
print(list(map(float, found)))
assert regulator.covers(x=[1, 1e3], t=0).tolist() == [True, False]
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stderr == ""
    assert json.loads(done.stdout) == pytest.approx([-0.2, -0.8, 0.4, 1.6, 2], abs=0.03)  # the value is x^2 + 1 - t


def test_the_text_of_a_run_stays_a_comment():
    old = martdsl.load_solution(RUNS / "boundary-value")
    source = martdsl.loads(old.source.text + '# """ \f\x1b coding: utf-7\n').source
    text = martdsl.Solution(source, old.record, old.backend).export()
    assert all(line.startswith("#") for line in text.splitlines() if "utf-7" in line)
    assert text.startswith("# coding: utf-8\n")


@pytest.mark.parametrize(("run", "output", "cause"), [("filter", "f.py", "no function"), ("control", "a.mart", ".py")])
def test_what_cannot_be_exported_is_refused(command, run, output, cause):
    done = command("export", RUNS / run, "-o", output)
    assert (done.status, Path(output).exists()) == (2, False)
    assert cause in done.err
