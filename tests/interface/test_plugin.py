"""A backend that martdsl has never heard of, found by its entry point."""

import json
from pathlib import Path

import numpy as np
import pytest

import martdsl


@pytest.fixture(autouse=True)
def installed(tmp_path, monkeypatch):
    record = tmp_path / "site" / "martdsl_numpy-1.0.dist-info"
    record.mkdir(parents=True)
    (record / "METADATA").write_text("Metadata-Version: 2.1\nName: martdsl-numpy\nVersion: 1.0\n")
    (record / "entry_points.txt").write_text("[martdsl.backends]\nnumpy = martdsl_numpy:NumpyBackend\n")
    monkeypatch.syspath_prepend(record.parent)
    monkeypatch.syspath_prepend(Path(__file__).parent.parent / "plugin")


def test_it_is_listed_and_compiled_for(command):
    assert f"numpy    {np.__version__}" in command("backends").out
    assert "\nimport numpy\n" in command("compile", "helium", "--backend", "numpy").out


def test_it_solves_and_the_same_seed_gives_the_same_numbers(command):
    def solve(seed):
        return json.loads(command("solve", "gain-gaussian", "--backend", "numpy", "--seed", seed, "--json").out)

    first = solve(1)
    assert (first["status"], first["backend"]) == ("converged", "numpy")
    assert first["exact"]["phi"] < 0.15
    assert first["exact"] == solve(1)["exact"] != solve(2)["exact"]


def test_it_opens_another_backends_run(runs):
    disc = martdsl.load_solution(runs / "boundary-value", "numpy")
    assert disc.eval("grad(u)", [0.3, -0.4]) == pytest.approx([-0.6, 0.8], abs=0.02)
