"""Systems, obstacles, jumps, regimes, constraints and fits: the generated functions against formulas by hand."""

import numpy as np
import pytest

from martdsl.errors import MartError

ASSET = """
    domain S in [0, inf]
    time t in [0, 1]
    noise W in R
    unknown V
"""
X = np.array([[30.0, 0.25], [50.0, 0.5]])


def test_a_system_pairs_each_unknown_with_its_equation(compiled):
    outline, module = compiled("""
        domain x in [0, 1]
        time t in [0, 1]
        unknown n, c
        equation -diff(c, x, 2) + c = n
        equation 2*diff(n, t) = diff(diff(n, x) - n*diff(c, x), x)
        initial n = x
        boundary dn(n) = n*dn(c)
        boundary c = 2*n
        report both = [n, diff(c, x)] at t = 1, x = 0.5
    """)
    x, u, du, d2u = (
        np.ones((1, 2)),
        np.array([[2.0, 3]]),
        np.array([[[5.0, 7], [11, 0]]]),
        np.array([[[[13.0]], [[17]]]]),
    )
    assert (outline.system.evolving, outline.system.coupled_by_derivatives) == ((True, False), True)
    assert module.residual(x, u, du, d2u).tolist() == [[-7 + (13 - 5 * 11 - 2 * 17) / 2, 17 - 3 + 2]]
    assert module.residual_by_value(x, u, du, d2u).tolist() == [[[-8.5, 0], [1, -1]]]
    assert module.residual_by_gradient(x, u, du, d2u)[0, 0].tolist() == [[-5.5, -1], [-2.5, 0]]
    assert module.residual_by_hessian(x, u, du, d2u)[0, :, :, 0, 0].tolist() == [[0.5, -1], [0, 1]]
    assert [line.unknown for line in outline.boundaries] == [0, 1]
    assert module.boundary_by_gradient(x, u, du, np.array([[1.0, 0]]))[0, :, :, 0].tolist() == [[1, -2], [0, 0]]
    assert module.time_data(x).tolist() == [[1, 0]]
    assert module.report_both(x, u, du, None, None, None).tolist() == [[2, 11]]


def test_two_groups_share_an_eigenvalue_and_have_a_flux_each(compiled):
    outline, module = compiled("""
        domain x in [0, 2]
        let D = 1 if x < 1 else 3
        unknown fast, slow
        eigenvalue k modes 2
        equation -div(D*grad(fast)) + fast = 5*slow/k
        equation -0.5*laplacian(slow) + slow = fast
        boundary fast = 0
        boundary slow = 0
        report second = slow[2] at x = 1
    """)
    x = np.array([[1.5]])
    assert (outline.eigenvalue.name, outline.eigenvalue.sign) == ("1/k", 1)
    assert module.mass(x).tolist() == [[[0, 5], [0, 0]]]
    assert module.flux(x, np.ones((1, 2)), np.ones((1, 2, 1))).tolist() == [[[3], [0.5]]]
    assert module.report_second(x, np.array([[[1.0, 2], [3, 4]]]), None, None, None, None) == 4


@pytest.mark.parametrize(
    "statements",
    [
        "discount 0.1\n    stop reward max(40 - S, 0)",
        "equation max(diff(V, t) + generator(V) - 0.1*V, max(40 - S, 0) - V) = 0\n    terminal V = max(40 - S, 0)",
        "equation min(2*V - 2*max(40 - S, 0), 0.1*V - diff(V, t) - generator(V)) = 0\n    terminal V = max(40 - S, 0)",
    ],
)
def test_stopping_is_an_obstacle_problem(compiled, statements):
    text = f"    dynamics dS = 0.1*S*dt + 0.2*S*dW\n    report now = stopped at t = 0, S = 30\n    {statements}"
    outline, module = compiled(ASSET + text)
    assert (outline.kind, outline.obstacle.below, outline.equation.linear) == ("parabolic", True, True)
    assert module.obstacle(X).tolist() == module.time_data(X).tolist() == [[10], [0]]
    np.testing.assert_allclose(module.lower_order(X, np.ones(2), np.ones((2, 2))), 0.1 * X[:, 0] + 1 - 0.1)
    assert module.report_now(X, np.array([10, 0.5]), None, None, None, None).tolist() == [1, 0]


def test_a_cost_is_stopped_from_above_and_only_at_its_dates(compiled):
    text = "    dynamics dS = dW\n    stop cost S at t = [1, 0.5]\n    report now = stopped at t = 0, S = 30"
    outline, module = compiled(ASSET + text)
    assert (outline.obstacle.below, outline.obstacle.dates.tolist()) == (False, [0.5, 1])
    assert module.report_now(X, X[:, 0], None, None, None, None).tolist() == [0, 1]


def test_each_jump_has_its_rate_target_and_law(compiled):
    outline, module = compiled(
        ASSET
        + """
    jump N rate 3*t size J ~ 2*exp(-2*J) if J > 0 else 0
    jump M rate 1 size Y ~ 0.25*normal(0, 1) + 0.75*normal(1, 2)
    jump D rate S
    dynamics dS = S*dW + S*J*dN + Y*dM - S/2*dD
    equation 2*diff(V, t) + generator(V) = 0
    terminal V = S
    """
    )
    sizes = np.array([[0.5], [1.5]])
    assert [(jump.size, jump.law is None) for jump in outline.jumps] == [(1, True), (1, False), (0, True)]
    assert outline.jumps[1].law.weights.tolist() == [0.25, 0.75]
    assert module.jump_rate_0(X).tolist() == [0.375, 0.75]
    assert module.jump_target_0(X, sizes).tolist() == [[45], [125]]
    assert module.jump_target_2(X, np.zeros((2, 0))).tolist() == [[15], [25]]
    assert np.diff(module.jump_log_density_0(sizes)) == pytest.approx(-2)
    assert not module.lower_order(X, np.ones(2), np.zeros((2, 2))).any()


def test_a_regime_is_a_column_that_picks_coefficients(compiled):
    outline, module = compiled(
        ASSET
        + """
    regime k in 1..2 rates [[-1, 1], [3, -3]]
    let vol = [0.5, 2]
    dynamics dS = vol[k]*dW
    equation diff(V, t) + generator(V) = 0
    terminal V = S*k
    report price = V at t = 0, S = 1, k = [1, 2]
    """
    )
    x = np.array([quantity.point for quantity in outline.reports])
    assert (x.tolist(), outline.regime.column) == ([[1, 1, 0], [1, 2, 0]], 1)
    assert module.diffusion(x, None, None).tolist() == [[0.25, 0], [4, 0]]
    assert module.switching_rates(x).tolist() == [[-1, 1], [3, -3]]


def test_a_constrained_control_has_no_closed_form(compiled):
    text = "    control a in R^2 where sum(a) = 1 and a <= S\n    dynamics dS = a[1]*dt + dW\n    cost running a @ a"
    outline, module = compiled(ASSET + text)
    levels = module.control_constraints(X[:1], np.array([[2.0, 3]]))[0]
    assert not outline.control.closed_form
    assert list(zip(abs(levels), outline.control.equalities, strict=True)) == [(4, True), (28, False), (27, False)]


def test_a_fit_reads_each_measured_column(compiled, tmp_path):
    (tmp_path / "a.csv").write_text("t,x,T,slope,sigma\n0.5,0.1,3,,0.2\n1,0.2,4,7,0.3\n")
    text = """
        param h = 2
        domain x in [0, 1]
        time t in [0, 1]
        unknown T
        let slope = h*diff(T, x)
        equation diff(T, t) = h*diff(T, x, 2)
        initial T = 1
        boundary T = 0
        fit h to "a.csv"
    """
    outline, module = compiled(text)
    value, slope = outline.fit.readings
    assert (value.points.tolist(), value.values.tolist()) == ([[0.1, 0.5], [0.2, 1]], [3, 4])
    assert (slope.points.tolist(), slope.sigma.tolist(), slope.quantity.order) == ([[0.2, 1]], [0.3], 1)
    assert module.measured_slope(slope.points, None, np.ones((1, 2)), None, None, None) == outline.parameters["h"]
    (tmp_path / "a.csv").write_text("t,x,T\n0.5,0.1,3\n1,2,4\n")
    with pytest.raises(MartError, match="a reading is outside the domain: x = 2"):
        compiled(text)


def test_a_column_by_number_or_by_name(compiled, tmp_path):
    (tmp_path / "a.csv").write_text("r,energy\n1,10\n2,20\n")
    _, module = compiled("""
        domain x in [0, 1]
        unknown u
        equation diff(u, x, 2) = dot(load("a.csv")[:, 1], load("a.csv", "energy"))
        boundary u = 0
    """)
    assert module.source(np.zeros((1, 1))) == -50


def test_elasticity_is_written_with_vectors(compiled):
    outline, module = compiled("""
        domain x in [0, 1]^2
        unknown u, v
        let w = [u, v]
        let stress = (2 if x[2] > 0.5 else 1)*(div(w)*eye(2) + grad(w) + transpose(grad(w)))
        equation div(stress) = [0, 1]
        boundary w = 0 where x[1] = 0
        boundary stress @ normal = 0
    """)
    x, u, du = np.array([[1, 0.75]]), np.zeros((1, 2)), np.array([[[1.0, 2], [3, 4]]])
    assert [(line.unknown, line.dirichlet) for line in outline.boundaries] == [
        (0, True),
        (1, True),
        (0, False),
        (1, False),
    ]
    assert module.flux(x, u, du).tolist() == [[[14, 10], [10, 26]]]
    assert module.boundary_residual(x, u, du, np.array([[1.0, 0]])).tolist() == [[0, 0, 14, 10]]


def test_a_payoff_without_a_choice_gives_its_mean(compiled):
    outline, module = compiled(ASSET + "    dynamics dS = S*dW\n    discount 0.1\n    reward terminal S^2")
    assert (outline.kind, outline.uses, outline.equation.linear) == ("parabolic", (), True)
    assert module.potential(X, None, None).tolist() == [-0.1, -0.1]
    assert module.time_data(X).tolist() == [[900], [2500]]


@pytest.mark.parametrize(("name", "moves"), [("a", True), ("b", False)])
def test_a_param_that_moves_the_domain_is_told_apart(compiled, name, moves):
    outline, _ = compiled(f"""
        param a = 1
        param b = 2
        let width = 2*a
        domain x in [0, width]
        unknown u
        eigenvalue E
        equation -b*diff(u, x, 2) = E*u
        boundary u = 0
        report force = diff(E, {name})
    """)
    assert outline.has("outline-parameter") == moves


@pytest.mark.parametrize(("payoff", "moves"), [("S > K", True), ("max(S - K, 0)", False), ("K*(S > 1)", False)])
def test_a_param_that_moves_a_jump_is_told_apart(compiled, payoff, moves):
    text = f"""
    param K = 2
    dynamics dS = dW
    reward terminal ({payoff})
    report d = diff(V, K) at t = 0, S = 1
    """
    assert compiled(ASSET + text)[0].has("moving-jump") == moves


def test_tables_and_supplied_functions_are_coefficients(compiled):
    text = """
        function well(x, depth)
        let xs = [i/4 for i in 0..4]
        domain x in [0, 1]^2
        unknown u
        let plane = interp(x[1], x[2], xs, [0, 1], outer(xs, [1, 3]), order=1)
        equation laplacian(u) + well(depth=2, x=x)*u + interp(x[1], xs, xs^3) + plane = 0
        boundary u = 0
    """
    _, module = compiled(text, well=lambda x, depth: depth * x[:, 1])
    x = np.array([[0.3, 0.25]])
    assert module.potential(x, None, None) == pytest.approx(0.5)
    assert module.source(x) == pytest.approx(0.3**3 + 0.3 * 1.5)
    for given, cause in (({}, "is not supplied"), ({"well": 3}, "is not a function"), ({"well": np.dot}, "well")):
        with pytest.raises(MartError, match=cause) as caught:
            compiled(text, **given)
        assert caught.value.span.line in (2, 7)
