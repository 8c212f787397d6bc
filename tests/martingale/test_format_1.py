"""Each special shape of the network, as the first release saved it after one round of training."""

import json
from pathlib import Path

import numpy as np
import pytest

import martdsl

SHAPES = Path(__file__).parents[1] / "runs" / "shapes"


@pytest.mark.parametrize("name", sorted(path.stem for path in SHAPES.glob("*.json")))
def test_it_gives_the_values_noted_when_it_was_made(name):
    solution, noted = martdsl.load_solution(SHAPES / name), json.loads((SHAPES / f"{name}.json").read_text())
    assert solution(noted["points"]).ravel() == pytest.approx(np.ravel(noted["values"]), rel=1e-9)
    if "controls" in noted:
        control = solution.source.model.outline.control.factors[0].name
        assert solution.eval(control, noted["points"]).tolist() == pytest.approx(noted["controls"], rel=1e-9)
