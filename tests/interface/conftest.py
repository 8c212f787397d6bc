from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from martdsl import cli
from martdsl.results import Estimate, Outcome, Progress

RUNS = Path(__file__).parent.parent / "runs"
ROD = """\
param q = 1
param c = [1, 2]
domain x in [0, 1]
unknown u
equation -laplacian(u) = q*sum(c)
boundary u = 0
report mid = u at x = 0.5
"""


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def runs():
    return RUNS


@pytest.fixture
def rod():
    Path("rod.mart").write_text(ROD)
    return Path("rod.mart")


@pytest.fixture
def command(capsys):
    def run(*words):
        capsys.readouterr()
        status = cli.run([str(word) for word in words])
        out, err = capsys.readouterr()
        return SimpleNamespace(status=status, out=out, err=err)

    return run


class ScriptedSolver:
    """Counts its rounds, sends one checkpoint, and ends as it is told: for testing what surrounds a solver."""

    def __init__(self):
        self.calls, self.status, self.before, self.after = [], "converged", None, None
        self.refusal = None

    def assess(self, program):
        if self.refusal:
            raise self.refusal

    def solve(self, program, settings, listener, resume=None):
        self.calls.append(SimpleNamespace(settings=settings, resume=resume))
        rounds = resume.notes["rounds"] if resume else 0
        if self.before:
            self.before()
        listener(Progress("training", 0.1, self._outcome(rounds + 1, "converged")))
        if self.after:
            self.after()
        return self._outcome(rounds + 2, self.status)

    def _outcome(self, rounds, status):
        results = {
            "mid": Estimate(float(rounds), 0.25, {"sampling": 0.05, "time step": 0.2}),
            "pair": Estimate(np.array([1.0, np.nan]), None),
        }
        return Outcome(status, results, 0.01, {"weights": np.arange(6.0).reshape(2, 3).T * rounds}, {"rounds": rounds})


@pytest.fixture
def solver(monkeypatch):
    scripted = ScriptedSolver()
    monkeypatch.setattr("martdsl.api.solver_for", lambda method: scripted)
    return scripted
