"""The trial function's jets against differences, and its parts against their closed forms."""

import numpy as np
import pytest

import martdsl
from martdsl.backend import load_backend
from martdsl.codegen.driver import build
from martdsl.methods.martingale.wide import soap
from martdsl.methods.martingale.wide.ansatz import WideAnsatz
from martdsl.methods.martingale.wide.ending.survey import survey
from martdsl.methods.martingale.wide.plan import Declined, WidePlan
from martdsl.methods.martingale.wide.stationary.levels import plan_levels
from martdsl.methods.martingale.wide.stationary.well import carried_levels, find_well
from martdsl.methods.martingale.wide.task import Context
from martdsl.paths.linearised import ChartOperator, PathChart
from martdsl.problem.place import on_host

TURNED = "let y = [[1, 0.4, 0, 0], [0, 1, -0.5, 0], [0.3, 0, 1, 0.2], [0, 0.1, 0, 1]] @ x\n"
PROBLEMS = {
    "control": f"""
        domain x in R^4
        time t in [0, 1]
        {TURNED}
        unknown u
        equation diff(u, t) + laplacian(u)/2 = norm(grad(u))^2/2
        terminal u = sum((y^2 - 1)^2)/4
        report value = u at t = 0, x = 0.2""",
    "density": f"""
        domain x in R^4
        time t in [0, 1]
        {TURNED}
        potential V = sum(y^4)/8
        unknown p
        equation diff(p, t) = div(p*grad(V)) + laplacian(p)/2
        initial p = normal(0.3, 0.5)
        report height = p at t = 1, x = 0.2""",
    "prices": """
        domain s in [0, inf]^4
        time t in [0, 1]
        noise B in R^4
        dynamics ds = 0.1*s*dt + [0.2, 0.3, 0.25, 0.4]*s*(cholesky(0.5*ones(4, 4) + 0.5*eye(4)) @ dB)
        unknown u
        equation diff(u, t) + generator(u) = 0
        terminal u = max(sum(s) - 4, 0)
        report price = u at t = 0, s = 1""",
    "box": """
        domain x in box([-1, -1, -2, -1], [1, 2, 1, 1])
        unknown u
        equation sum((1 + x[i]^2/4)*diff(u, x[i], 2) for i in 1..4) = -1
        boundary u = x[1]*x[2]
        report wait = u at x = 0""",
    "levels": f"""
        domain x in R^4
        {TURNED}
        unknown u
        eigenvalue E modes 6
        equation -laplacian(u)/2 + sum(y^2/2 + y^4/10)*u = E*u""",
    "rotors": """
        domain a in periodic(0, 2*pi)^2
        domain x in R^2
        unknown u
        eigenvalue E
        equation -laplacian(u)/2 + (norm(x)^2 - cos(a[1] - a[2]) + x[1]*sin(a[1]))*u = E*u""",
}


def program_of(text):
    return build(martdsl.loads(text).source.model, load_backend("jax"))


def planned(program, rng):
    with np.errstate(all="ignore"):
        if program.outline.eigenvalue:
            return plan_levels(Context(program, 1e-3, "float64", rng, lambda: None))[0]
        return survey(program, 1e-3, rng).plan


@pytest.mark.parametrize("name", PROBLEMS)
def test_jets_match_differences_after_a_plan_is_saved(name):
    rng, program = np.random.default_rng(1), program_of(PROBLEMS[name])
    plan = WidePlan.restored(*planned(program, rng).saved())
    operator = ChartOperator(on_host(program), plan.chart, plan.logarithm)
    ansatz = WideAnsatz(operator, plan, "float64")
    weights = {key: part + 0.05 * rng.standard_normal(part.shape) for key, part in ansatz.initial(rng).items()}
    y = plan.starts[operator.domain.clearance(operator.points(plan.starts)) > 0.05][:5]
    if operator.time:
        y[:, -1] = np.linspace(0.1, 0.9, 5)
    jet, h = ansatz.jet(weights, y), 1e-4

    def value(step):
        return ansatz.value(weights, y + step)

    slopes = np.stack([(value(h * axis) - value(-h * axis)) / (2 * h) for axis in np.eye(y.shape[1])], axis=2)
    directions = np.pad(operator.root(y), ((0, 0), (0, 0), (0, y.shape[1] - 4))).swapaxes(0, 1)
    bends = sum(value(h * row) + value(-h * row) - 2 * value(0) for row in directions) / h**2
    np.testing.assert_allclose(jet.value, value(0), atol=1e-12)
    np.testing.assert_allclose(jet.gradient, slopes, atol=1e-5 * np.abs(slopes).max())
    np.testing.assert_allclose(jet.curvature, bends, atol=1e-4 * np.abs(bends).max())


def well_of(potential):
    text = f"domain x in R^4\n{TURNED}unknown u\neigenvalue E\nequation -laplacian(u)/2 + ({potential})*u = E*u"
    operator = ChartOperator(on_host(program_of(text)), PathChart(np.zeros(4, bool), np.eye(4)), True)
    with np.errstate(all="ignore"):
        return find_well(operator, 1, np.random.default_rng(0))


def test_the_fitted_gaussian_has_the_normal_modes_of_a_quadratic_well():
    well = well_of("sum([1, 4, 9, 400]*(x - 3)^2)/2")
    np.testing.assert_allclose(well.rates, [1, 2, 3, 20], rtol=0.03)
    np.testing.assert_allclose(well.centre, 3, atol=0.05)


def test_a_far_well_as_deep_as_the_first_is_declined():
    with pytest.raises(Declined):
        well_of("min(norm(x)^2, norm(x - [9, 0, 0, 0])^2)/2")


def test_the_spare_levels_end_at_a_gap():
    quanta = carried_levels(np.array([1.0, 1.0, 2.7]), 4)
    energies = quanta @ [1.0, 1.0, 2.7]
    assert np.all(np.diff(energies) >= 0)
    assert all(np.sum(energies == n) in (0, n + 1) for n in (1, 2, 3, 4))


def test_soap_fits_a_regression_on_ill_conditioned_inputs():
    rng = np.random.default_rng(0)
    mixing = np.geomspace(1, 30, 6)[:, None] * np.linalg.qr(rng.standard_normal((6, 6)))[0]
    weights = rng.standard_normal((6, 5))
    moments = soap.resting(weights)
    for count in range(1, 601):
        inputs = rng.standard_normal((4, 6)) @ mixing
        step, moments = soap.direction(np, moments, inputs.T @ np.sign(inputs @ weights), np.asarray(float(count)))
        weights = weights - 0.1 * (1 - count / 600) ** 2 * step
        moments = soap.refreshed(np, moments) if count % 20 == 1 else moments
    assert np.abs(weights).max() < 0.02
