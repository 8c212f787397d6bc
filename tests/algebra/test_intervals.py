"""Enclosures hold every value of the generated code, and branch and bound finds what samples miss."""

import numpy as np
import pytest

from martdsl.codegen.driver import analyse, build_host
from martdsl.numerics.hidden import find_hidden
from martdsl.numerics.intervals import enclose
from martdsl.numerics.outliers import find_outliers

FORMULAS = [
    "sin(3*x[1])*cos(5*x[2]) + tan(x[3])",
    "exp(-dot(x, x))/x[1] + x[2]^3 - x[3]^-2",
    "sqrt(x[1]) + log(x[2]) + abs(x[3])^1.5 + 2^x[1]",
    "asin(x[1]/3) + acos(x[2]/3) + atan2(x[1], x[3]) + atan(x[2])",
    "sinh(x[1]) - cosh(x[2]) + tanh(x[3]) + erf(x[1]) + erfc(x[2])",
    "mod(x[1], 0.7) + sign(x[2]) + max(x) - min(x[1], x[3], 0.2) + prod(x)",
    "x[1] if x[2] > x[3] and not x[1] <= 0 else 2*(x[1] < 1 or x[2] >= 0)",
    "dot(x, [[1, 2, 0], [-1, 3, 1], [0.5, 0, -2]] @ x) + sum(x[i]*x[i+1] for i in 1..2)",
    "trace(inv(9*eye(3) + outer(x, x))) + det(9*eye(3) + outer(x, x)) + sum(cholesky(9*eye(3) + outer(x, x)))",
    "sum(grad(prod(x))) + sum(sin(x[i] - x[j]) for i in 1..3 for j in 1..3 if i < j)",
]


def generated(formula):
    text = (
        f"domain x in [-2, 2]^3\nunknown u\nequation -laplacian(u) = 1\nboundary u = 0\nreport f = {formula} at x = 1"
    )
    report = build_host(analyse(text)).report_f
    return lambda x: report(x, None, None, None, None, None)


@pytest.mark.parametrize("formula", FORMULAS)
def test_enclosures_hold_every_value_and_close_in_on_it(formula):
    function, random = generated(formula), np.random.default_rng(0)
    centres = random.uniform(-2, 2, (300, 3))
    radii = 10 ** random.uniform(-3, 0, centres.shape)
    low, high = enclose(function, centres - radii, centres + radii)
    with np.errstate(all="ignore"):
        for _ in range(30):
            values = function(centres + radii * random.uniform(-1.2, 1.2, centres.shape).clip(-1, 1))
            slack = 1e-12 * (1 + np.abs(values))
            assert not ((values < low - slack) | (values > high + slack)).any()
        values = function(centres)
    defined = np.isfinite(values)
    for end in enclose(function, centres - 1e-12, centres + 1e-12):
        np.testing.assert_allclose(end[defined], values[defined], rtol=1e-6, atol=1e-8)


def test_sides_may_be_infinite():
    low, high = enclose(generated("exp(-dot(x, x)) + 1/(1 + x[1]^2)"), [[-np.inf] * 3], [[np.inf] * 3])
    assert (low[0], high[0]) == (0, 2)


def outliers_of(function, dimension):
    seen = function(np.random.default_rng(0).uniform(-1, 1, (200, dimension)))
    return find_outliers(function, -np.ones((1, dimension)), np.ones((1, dimension)), [seen.min()], [seen.max()])


@pytest.mark.parametrize("dimension", [1, 2, 3, 20])
def test_narrow_bumps_wells_and_patches_are_found_with_their_widths(dimension):
    bump, well, patch = np.random.default_rng(dimension).uniform(-0.9, 0.9, (3, dimension))

    def function(x):
        return (
            np.sin(3 * x[:, 0]) * x[:, -1]
            + 30 * np.exp(-np.sum((x - bump) ** 2, axis=1) / 1e-10)
            - 20 / (1 + np.sum((x - well) ** 2, axis=1) / 1e-12)
            + np.where(np.max(np.abs(x - patch), axis=1) < 3e-5, 10.0, 0.0)
        )

    points, widths = outliers_of(function, dimension)
    true_widths = np.array([[2e-5 * np.sqrt(np.log(2))], [2e-6], [6e-5]])
    assert (np.abs(points - [bump, well, patch]) < true_widths / 2).all()
    np.testing.assert_allclose(widths / true_widths, 1, rtol=0.35)


def test_a_loose_enclosure_is_no_outlier():
    assert not len(outliers_of(lambda x: np.sin(x[:, 0]) / x[:, 0] + 1e3 * (x[:, 1] - x[:, 1]), 2)[0])


@pytest.mark.parametrize("dimension", [2, 20])
@pytest.mark.parametrize(
    "feature",
    [
        "exp(-dot(x - c, A @ (x - c))/1e-6)",
        "1/cosh(norm(x - c)/1e-3)^2",
        "1/(1 + dot(x - c, x - c)/1e-6)",
        "(norm(x - c) < 1e-3)",
        "max(1 - norm(x - c)/1e-3, 0)",
        "0",
    ],
)
def test_a_feature_far_smaller_than_its_background_is_found(feature, dimension):
    text = f"""
        param d = {dimension}
        let c = [3*sin(i) for i in 1..d]
        let A = [[0.8^abs(i - j) for j in 1..d] for i in 1..d]
        domain x in R^d
        unknown u
        equation laplacian(u) = dot(x, x)^2 + exp(x[1] + x[2]) + sum(sin(x)) - 0.01*{feature}
    """
    source, side = build_host(analyse(text)).source, np.full(dimension, 5.0)
    points, widths = find_hidden(source, -side, side, np.random.default_rng(0).normal(size=(500, dimension)))
    assert len(points) == (feature != "0")
    assert (np.abs(points - 3 * np.sin(np.arange(1, dimension + 1))) < 1e-3).all()
    assert ((widths > 5e-4) & (widths < 4e-3)).all()
