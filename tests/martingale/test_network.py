"""The hand-written derivatives, against differences; and exact solutions in the network's place."""

import json

import numpy as np
import pytest
from martdsl_torch import TorchBackend

from martdsl.codegen.driver import analyse, build
from martdsl.methods.martingale.ansatz.algebra import Generated
from martdsl.methods.martingale.ansatz.piece import described
from martdsl.methods.martingale.driver import sampler_for
from martdsl.methods.martingale.saved import model_restored, model_saved
from martdsl.methods.martingale.training.sizing import Size, resized
from martdsl.numerics.jets import Functional
from martdsl.numerics.trees import map_arrays

ROBIN = "unknown u\nequation -laplacian(u) = 1\nboundary dn(u) + u = 0"
CASES = {
    "full diffusion": (
        "domain x in [0, 1]^3\nunknown u\nboundary u = x[1]^2\n"
        "equation -(2 + x[2])*laplacian(u) - diff(u, x[1], x[3]) = sin(x[1]*x[2])"
    ),
    "junctions": (
        "domain x in [0, 1]\ndomain y in [0, 2]\nunknown u\nequation laplacian(u) = abs(x - y)\n"
        "boundary u = 1 where y = 2\nboundary u = 0"
    ),
    "periodic and ball": (f"domain x in periodic(0, 2)\ndomain y in ball(2)\n{ROBIN}"),
    "pooled": (f"domain x in [0, 1]^4\n{ROBIN}"),
    "inner corner": (
        "domain x in [-1, 1]^2 where x[1] < 0 or x[2] < 0\nunknown u\neigenvalue E\n"
        "equation -laplacian(u) = E*u\nboundary u = 0"
    ),
    "two wells and a half-line": (
        "domain x in R\ndomain r in [0, inf]\nunknown u\neigenvalue E\nboundary u = 0\n"
        "equation -laplacian(u) + x*diff(u, x) + ((x^2 - 9)^2 + r)*u = E*u"
    ),
    "channels": (
        "domain x in R^4\nunknown u\neigenvalue E\n"
        "equation -laplacian(u) + (norm(x)^2 + sum((x[i] - x[i+1])^4 for i in 1..3))*u = E*u"
    ),
    "tails": ("domain x in R^2\nunknown u\neigenvalue E modes 2\nequation -laplacian(u) + x[1]^4*u + x[2]^2*u = E*u"),
    "kinked payoff": (
        "domain S in [0, inf]^2\ntime t in [0, 1]\nunknown V\nterminal V = max(S[1] - S[2], 0)\n"
        "equation diff(V, t) + sum(S[i]^2*diff(V, S[i], 2) for i in 1..2)/20 = 0\nstart S = 1"
    ),
    "least coordinate": (
        "domain x in R^4\ntime t in [0, 1]\nunknown u\nterminal u = min(x)\n"
        "equation diff(u, t) + laplacian(u) = 0\nstart x = 0"
    ),
    "carried kink": (
        "domain S in [0, inf]\ndomain A in [0, inf]\ntime t in [0, 1]\nunknown V\nterminal V = max(A - 1, 0)\n"
        "equation diff(V, t) + S^2*diff(V, S, 2)/20 + S*diff(V, A) = 0\nreport price = V at t = 0, S = 1, A = 0"
    ),
    "moving frame": (
        "domain x in R^2\ntime t in [0, 1]\nunknown u\ninitial u = exp(-norm(x)^2)\nstart x = [5, 1]\n"
        "equation diff(u, t) + 5*diff(u, x[1]) = laplacian(u)/20"
    ),
    "regulator": (
        "domain x in R^2\ntime t in [0, 1]\nnoise W in R^2\ncontrol a in R\nunknown v\nstart x = 1\n"
        "dynamics dx = [x[2], t*x[1] + a]*dt + dW\ncost running norm(x)^2 + a^2\ncost terminal x[1]^2"
    ),
    "power law": (
        "domain k in [0, inf]\nnoise W in R\ncontrol c in [0, inf]\nunknown v\nstart k = 1\n"
        "dynamics dk = (sqrt(k) - c)*dt + k*dW/10\nreward running -1/c\ndiscount 0.1"
    ),
    "layers": (
        "domain x in ball(2)\ntime t in [0, 1]\nunknown u\ninitial u = 1 + x[1]\n"
        "equation diff(u, t) = laplacian(u)\nboundary u = 0"
    ),
}


def inner_points(model, region):
    x = region.typical[region.domain.clearance(region.typical) > 0.2 * model.problem.scales.length.min()]
    return x[np.abs(x[:, -1] - 0.5) < 0.4][:12] if model.program.outline.time else x[:12]


@pytest.mark.parametrize("name", CASES)
def test_jets_and_tangents_match_differences(untrained, name):
    model, region, theta = untrained(CASES[name])
    trial, x, rng = model.trial(theta), inner_points(model, region), np.random.default_rng(1)
    jet, size = trial.jet(x), model.problem.dimension

    steps = 1e-6 * np.diag(model.problem.scales.length)
    slopes = [(trial.jet(x + s).value - trial.jet(x - s).value) / (2 * s.sum()) for s in steps]
    np.testing.assert_allclose(np.stack(slopes, axis=2), jet.gradient, atol=1e-6 * np.abs(jet.gradient).max())

    metric, hessian = model.problem.metric(x), trial.field.hessian(x)[:, 0]
    curvature = np.trace(metric.times(hessian)[:, :size], axis1=1, axis2=2)
    np.testing.assert_allclose(curvature, jet.curvature[:, 0], atol=1e-5 * np.abs(curvature).max())

    functional = Functional(rng.normal(size=len(x)), rng.normal(size=x.shape), rng.normal(size=len(x)))
    inputs, direction = model.host.read(x), rng.normal(size=len(theta))

    def tested(weights):
        value, gradient, second = (part[:, 0] for part in model.trial(weights).jet(x))
        return functional[0] * value + np.sum(functional[1] * gradient, axis=1) + functional[2] * second

    rows = np.hstack(model.host.tangents(theta, inputs, model.host.evaluate(theta, inputs)[1], functional, None))
    expected = (tested(theta + 1e-6 * direction) - tested(theta - 1e-6 * direction)) / 2e-6
    np.testing.assert_allclose(rows @ direction[: rows.shape[1]], expected, atol=1e-6 * np.abs(expected).max())

    arrays, notes = model_saved(model)
    again = model_restored(model.program, arrays, json.loads(json.dumps(notes)))
    np.testing.assert_array_equal(again.trial(theta).linearise(x).residual, trial.linearise(x).residual)


@pytest.mark.parametrize("name", ["full diffusion", "junctions", "kinked payoff", "two wells and a half-line"])
def test_the_device_agrees_with_the_host(untrained, name):
    model, region, theta = untrained(CASES[name])
    backend, x = model.program.backend, inner_points(model, region)
    found = model.device_trial(backend.asarray(theta)).linearise(backend.asarray(x)).residual
    np.testing.assert_allclose(backend.to_numpy(found), model.trial(theta).linearise(x).residual, rtol=1e-9)


def test_growing_keeps_the_function(untrained):
    model, region, theta = untrained(CASES["full diffusion"])
    larger, x = resized(model, Size(9, 4)), region.typical[:9]
    grown = larger.host.grown(model.host, theta, np.random.default_rng(0))
    np.testing.assert_allclose(larger.trial(grown).values(x), model.trial(theta).values(x))


@pytest.mark.parametrize(
    ("name", "used"),
    [
        ("junctions", "corners"),
        ("pooled", "permutation symmetry"),
        ("channels", "sums over channels"),
        ("kinked payoff", "logarithmic axes"),
        ("least coordinate", "extreme coordinate"),
        ("carried kink", "moving kinks"),
        ("moving frame", "moving frame"),
        ("regulator", "linear-quadratic value"),
        ("power law", "power law"),
        ("layers", "boundary layers"),
    ],
)
def test_special_cases_are_listed_and_can_be_turned_off(untrained, name, used):
    special, general = (untrained(CASES[name], special_cases)[0] for special_cases in (True, False))
    assert used in special.special_cases
    assert general.special_cases == ()
    assert described(general.ansatz)[0] != described(special.ansatz)[0]


def test_a_saved_tree_cannot_name_any_function():
    with pytest.raises(ValueError, match="no generated function"):
        Generated("__class__")


# With all weights zero the network is what is built in: here, the exact solution.
EXACT = {
    "semilinear": (
        "domain x in ball(5)\nunknown u\nlet g = sin(x[1])*x[2]\nboundary u = g\n"
        "equation laplacian(u) + x[3]*diff(u, x[2]) - u^3 = -g + x[3]*sin(x[1]) - g^3",
        None,
    ),
    "quasilinear": (
        "domain x in [0, 1]^2\nunknown u\nboundary u = sqrt(1 + x[1] + 2*x[2])\nequation div(u*grad(u)) = 0",
        None,
    ),
    "box": (
        "domain x in box([0, 0], [1, 2])\nunknown u\neigenvalue E\nequation -laplacian(u) = E*u\nboundary u = 0",
        1.25 * np.pi**2,
    ),
    "coupled oscillators": (
        "domain x in R^2\nunknown u\neigenvalue E\n"
        "equation -laplacian(u)/2 + (norm(x - 3)^2 + 1.5*(x[1] - x[2])^2)/2*u = E*u",
        1.5,
    ),
    "stationary value": (
        "domain x in R\ntime t in [0, 1]\nnoise W in R\ncontrol a in R\ndynamics dx = a*dt + dW\nunknown v\n"
        "cost running x^2 + a^2 - 1\ncost terminal x^2\nstart x = 1",
        None,
    ),
}


@pytest.mark.parametrize("name", EXACT)
def test_an_exact_solution_has_no_residual(untrained, name):
    text, eigenvalue = EXACT[name]
    model, region, theta = untrained(text)
    exact = 0 * theta
    model.host.unpack(exact).spectrum[:] = (eigenvalue or 0) * model.problem.scales.time
    x = inner_points(model, region)
    assert np.abs(model.trial(exact).linearise(x).residual).max() < 1e-7
    assert np.abs(model.trial(exact + 0.1 * theta).linearise(x).residual).max() > 1e-3


@pytest.mark.parametrize(
    ("potential", "symmetry"),
    [
        ("norm(x)^2 + norm(y)^2 + 1", "rotation"),
        ("norm(x)^2 + norm(y)^2 + 1/norm(x - y)", "joint rotation"),
        ("sum(x^4) + sum(y^4)", "permutation"),
        ("norm(x)^2 + norm(y)^2 + 1e-4*x[1]", "none"),
        ("norm(x)^2 + norm(y)^2 - exp(-1e4*norm(x - [1, 0.5])^2)", "none"),
    ],
)
def test_symmetry_is_found_only_where_it_holds(untrained, potential, symmetry):
    text = f"domain x in R^2\ndomain y in R^2\nunknown u\neigenvalue E\nequation -laplacian(u) + ({potential})*u = E*u"
    assert untrained(text)[1].symmetry == symmetry


def test_data_with_a_pole_inside_are_not_built_in(untrained):
    """This g is harmonic but for one point, so as a lift it would have no residual and be wrong."""
    text = "domain x in ball(3)\nunknown u\nequation laplacian(u) = 0\nboundary u = 1/norm(x - [0.3, 0, 0])"
    model, _, _ = untrained(text)
    assert model.ansatz.lift is None
    near_pole = np.array([[0.3 + 1e-7, 0, 0]])
    assert np.abs(model.host.read(near_pole).features.value).max() < 1e3


def test_a_cut_with_a_kink_gives_the_network_no_kink(untrained):
    """An input with a kink would hide a source on it from the residual."""
    cut = "min(x[1] + x[2], 1.5 - x[1]^2 - x[2])^3 > 0.001"
    model, _, _ = untrained(f"domain x in [0, 1]^2 where {cut}\nunknown u\nequation laplacian(u) = 1\nboundary u = 0")
    assert not model.problem.boundary.exact[-1]
    assert model.problem.boundary.exact[:-1].any()
    assert not model.ansatz.corners


class Shapes(TorchBackend):
    """Torch's `meta` device holds no values, so a read from the host or a stray host array is an error there."""

    device = "meta"


@pytest.mark.parametrize("name", [name for name in CASES if name != "tails"])
def test_a_training_round_never_leaves_the_device(untrained, name):
    model, region, theta = untrained(CASES[name])
    sampler = sampler_for(model, region, np.random.default_rng(0))
    batch, backend = sampler.draw(theta, 64)[1], Shapes()
    with backend.active():
        elsewhere = model_restored(build(analyse(CASES[name]), backend), *model_saved(model), "float32")
        state = elsewhere.optimiser.round(*map_arrays(backend.asarray, (theta, np.float64(1), batch)))
    assert state.theta.device.type == "meta"


def test_nothing_with_a_seam_on_a_periodic_side_is_built_in(untrained):
    strip = "domain x in periodic(0, 1)\ndomain y in [0, 1]\nunknown u\nequation laplacian(u) = 0\nboundary u = "
    assert untrained(strip + "sin(2*pi*x)")[0].ansatz.lift is not None
    assert untrained(strip + "x*(1 - x)")[0].ansatz.lift is None
    cell = "domain x in periodic(-1, 1)^2 where norm(x) > 0.5\nunknown u\nequation -laplacian(u) = 1\nboundary u = 0"
    assert not untrained(cell)[0].problem.boundary.exact.any()
    ring = "domain x in periodic(0, 1)\ntime t in [0, 1]\nunknown u\nequation diff(u, t) = laplacian(u)\ninitial u = x"
    assert not untrained(ring)[0].problem.boundary.exact_in_time
