"""What is picked for the network, and what counts as smooth."""

import pytest

from martdsl.codegen.driver import analyse
from martdsl.symbolic.display.render import Renderer
from martdsl.symbolic.structure.features import MAX_FEATURES


def shown(domain, potential, name="features"):
    text = f"{domain}\nunknown u\neigenvalue E\nequation -laplacian(u) + ({potential})*u = E*u"
    text += "\nboundary u = 0" if "[" in domain or "ball" in domain else ""
    module = analyse(text).module
    function = next((function for function in module.functions if function.name == name), None)
    if function is None:
        return []
    renderer, result = Renderer(function.arguments[0].space, {}), function.result
    columns = result if name == "channels" else [result.of(result.at(k + 1)) for k in range(result.sizes[0])]
    return [renderer.formula(column) for column in columns]


@pytest.mark.parametrize(
    ("domain", "potential", "features"),
    [
        ("domain x in R^5", "norm(x)^2", {"|x|²"}),
        ("domain x in R^5", "-1/norm(x)", {"|x|"}),
        ("domain x in R^5", "1 if norm(x) < 1 else 2", {"|x|²"}),
        ("domain x in R^1", "norm(x)", set()),
        ("domain x in R^5", "sum(x^2 + x^4)", {"|x|²", "Σ[i=1..5] x[i]^4"}),
        ("domain x in R^5", "sum(x[i]*x[i+1] for i in 1..4)", {"Σ[i=1..4] x[i] x[i + 1]"}),
        ("domain x in R^5", "sum(abs(x)) + max(x) + mod(x[1], 2)", set()),
        ("domain x in R\ndomain y in R", "sqrt(x^2 + y^2)", {"√(x² + y²)", "x²", "y²"}),
        ("domain x in [1, 2]", "log(x)", {"log(x)"}),
        ("domain x in [-1, 2]", "1/x^2", set()),
        ("domain x in periodic(0, 1)", "sin(2*pi*x) + x^2", {"sin(2 π x)"}),
        ("domain x in ball(3, center=1)", "0", {"|x - 1|²"}),
    ],
)
def test_features(domain, potential, features):
    assert set(shown(domain, potential)) == features


def test_a_norm_of_dependent_entries_is_a_kink():
    found = shown("domain x in R\ndomain y in R", "norm([x + y, 3*x + 3*y])")
    assert found
    assert not any("√" in feature or "|" in feature for feature in found)


def test_norms_come_first_and_the_count_is_limited():
    waves = " + ".join(f"sin({k}*x[1])" for k in range(1, 20))
    found = shown("domain x in R^3", f"{waves} + sum(x^4) + norm(x - 1)")
    assert found[:2] == ["|x - 1|", "Σ[i=1..3] x[i]^4"]
    assert len(found) == MAX_FEATURES


def test_a_minimum_of_positive_entries_has_smooth_stand_ins():
    assert shown("domain x in [1, 2]^4", "min(x)") == ["log(Σ[i=1..4] 1/x[i]^6)", "log(Σ[i=1..4] 1/x[i]^16)"]


def test_channels_mix_entries():
    assert shown("domain x in R^4", "sum(cos(x - 1)) + norm(x)^2", "channels") == []
    (channel,) = shown("domain x in R^4", "sum(cos(x[i+1] - x[i]) for i in 1..3)", "channels")
    assert channel in ("x[i] - x[i + 1]", "x[i + 1] - x[i]")


@pytest.mark.parametrize(
    ("data", "smooth"),
    [
        ("sin(x[1])*norm(x)^2", True),
        ("norm(x)^3", True),
        ("log(2 + x[1]) + 1/(3 - x[2])", True),
        ("abs(x[1] + 2)", True),
        ("norm(x)", False),
        ("abs(x[1])", False),
        ("sqrt(1 + x[1])", False),
        ("atan2(x[2], x[1])", False),
        ("1 if x[1] > 0 else 0", False),
    ],
)
def test_only_smooth_boundary_values_are_built_in(data, smooth):
    outline = analyse(f"domain x in [-1, 1]^2\nunknown u\nequation laplacian(u) = 0\nboundary u = {data}").outline
    assert outline.boundaries[0].has_data == smooth
