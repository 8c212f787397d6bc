"""Each special shape of the network, as a release saved it. Every later version must give the same values."""

import json
from dataclasses import fields
from pathlib import Path

import numpy as np
import pytest

import martdsl
from martdsl.methods.martingale import driver
from martdsl.methods.martingale.ansatz.piece import _BY_TAG

SHAPES = Path(__file__).parents[1] / "runs" / "shapes"

# What runs have stored under each tag. A field may be renamed here too, but never added, dropped or moved.
STORED = {
    "affine-basis/1": "",
    "affine/1": "of factor shift",
    "ansatz/1": "chart features feature_count gates gate_count lift linear linear_gates corners outputs width",
    "axis-features/1": "straight turning harmonics pooled",
    "ball-level/1": "index",
    "blurred-kinks/1": "levels power onset wider",
    "boundary-layers/1": "levels power onset",
    "channel-sums/1": "matrix shift harmonics",
    "chart/1": "degree log_axes velocity",
    "chosen/1": "of indices",
    "column/1": "of index",
    "columns/1": "pieces",
    "dot-products/1": "by_factor",
    "elapsed/1": "",
    "exp/1": "of",
    "generated/1": "name",
    "harmonics/1": "count most_pairs",
    "log-axes/1": "chosen mean spread depth",
    "log-layer/1": "level widths",
    "log-sum-exp/1": "of",
    "log-wall-layers/1": "lengths powers widths",
    "log-waves/1": "lengths walled wave",
    "log/1": "of",
    "lqr-value/1": "terms centre response",
    "moving-levels/1": "basis coefficients",
    "one-sided-powers/1": "levels",
    "positive/1": "of",
    "power-utility/1": "log_stock power",
    "power/1": "of exponent",
    "product/1": "left right",
    "products/1": "orders tops steps ranges",
    "saturated/1": "of limit",
    "soft-extremum/1": "sign widths onset",
    "sum/1": "terms",
    "tails/1": "radius rates",
    "tilt/1": "slope stiffness",
    "time-powers/1": "first count",
    "wall-level/1": "face",
    "wells/1": "centres stiffness",
}


@pytest.mark.parametrize("name", sorted(path.stem for path in SHAPES.glob("*.json")))
def test_it_gives_the_values_noted_when_it_was_made(name):
    solution, noted = martdsl.load_solution(SHAPES / name), json.loads((SHAPES / f"{name}.json").read_text())
    assert solution(noted["points"]).ravel() == pytest.approx(np.ravel(noted["values"]), rel=1e-9)
    if "controls" in noted:
        control = solution.source.model.outline.control.factors[0].name
        assert solution.eval(control, noted["points"]).tolist() == pytest.approx(noted["controls"], rel=1e-9)


def test_no_tag_changes_its_fields():
    assert driver.restore  # its module defines every piece
    assert {tag: " ".join(field.name for field in fields(kind)) for tag, kind in _BY_TAG.items()} == STORED
