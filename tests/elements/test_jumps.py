"""Problems with `jump` on a mesh, against closed forms."""

import numpy as np
import pytest
from scipy import optimize, stats

import martdsl
from martdsl.errors import MartError, UnsupportedError

CLAIMS = "jump N rate 1 size J ~ exp(-J) if J > 0 else 0"


def check(text, truth, tol=1e-5):
    solution = martdsl.loads(text).solve(method="elements", tol=tol, max_time=120)
    result = solution.results["answer"]
    assert solution.status == "converged"
    assert np.all(np.abs(result.value - truth) <= result.error + 1e-9 * np.abs(truth))


def terminal(jump, dynamics, reward, point, more=""):
    noise = "noise W in R" if "dW" in dynamics else ""
    return f"""
        domain x in R
        time t in [0, 1]
        {noise}
        {jump}
        {more}
        dynamics dx = {dynamics}
        reward terminal {reward}
        unknown u
        report answer = u at t = 0, {point}
    """


def ruin(jump, dynamics, data="1", point=2):
    return f"""
        domain x in [0, inf]
        {"noise W in R" if "dW" in dynamics else ""}
        {jump}
        dynamics dx = {dynamics}
        unknown u
        equation generator(u) = 0
        boundary u = {data}
        boundary u = 0 at infinity
        report answer = u at x = {point}
    """


def test_mertons_put():
    text = """
        domain S in [0, inf]
        time t in [0, 1]
        noise W in R
        jump N rate 0.8 size J ~ normal(-0.1, 0.3)
        dynamics dS = (0.05 - 0.8*(exp(-0.1 + 0.045) - 1))*S*dt + 0.2*S*dW + S*(exp(J) - 1)*dN
        unknown V
        equation diff(V, t) + generator(V) = 0.05*V
        terminal V = max(100 - S, 0)
        report answer = V at t = 0, S = 95
    """
    count = np.arange(40)
    forward, spread = 95 * np.exp(0.05 - 0.8 * np.expm1(-0.055) - 0.055 * count), np.sqrt(0.04 + 0.09 * count)
    low = np.log(100 / forward) / spread - spread / 2
    puts = 100 * stats.norm.cdf(low + spread) - forward * stats.norm.cdf(low)
    check(text, np.exp(-0.05) * stats.poisson.pmf(count, 0.8) @ puts)


@pytest.mark.parametrize(
    ("density", "law"),
    [
        ("2*exp(-2*J) if J > 0 else 0", stats.expon(scale=0.5)),
        ("1 if 0.3 < J and J < 0.7 else 0", stats.uniform(0.3, 0.4)),
        ("exp(-3*abs(J - 0.2))", stats.laplace(0.2, 1 / 3)),
        ("exp(-J)/sqrt(J) if J > 0 else 0", stats.gamma(0.5)),
        ("(1 + J)^(-5) if J > 0 else 0", stats.lomax(4)),
        ("exp(-1e8*(J - 3)^2)", stats.norm(3, 2e8**-0.5)),
    ],
    ids=["exponential", "uniform", "two-sided", "singular", "heavy", "narrow"],
)
def test_shot_noise_of_any_law(density, law):
    mean = np.exp(-1) - 3 * law.mean() * np.expm1(-1)
    variance = -(0.25 + 3 * law.moment(2)) * np.expm1(-2) / 2
    text = terminal(f"jump N rate 3 size J ~ {density}", "-x*dt + 0.5*dW + J*dN", "x^2", "x = 1")
    check(text, mean**2 + variance)


@pytest.mark.parametrize("point", [0, 2, 20])
def test_cramer_and_lundbergs_ruin(point):
    check(ruin(CLAIMS, "1.25*dt - J*dN", point=point), 0.8 * np.exp(-0.2 * point), 1e-7)


def test_a_jump_past_a_wall_takes_the_data_where_it_lands():
    check(ruin(CLAIMS, "1.25*dt - J*dN", data="x^2"), 2 * 0.8 * np.exp(-0.4))


def test_ruin_by_a_claim_or_by_noise():
    rates = np.roots([0.125, -1.375, 0.25])
    shares = np.linalg.solve([[1, 1], 1 / (1 - rates)], [1, 1])
    check(ruin(CLAIMS, "1.25*dt + 0.5*dW - J*dN"), shares @ np.exp(-2 * rates))


def test_ruin_by_claims_of_one_size():
    count = np.arange(3)
    survival = 0.5 * np.sum(np.exp((2.5 - count) / 2) * ((count - 2.5) / 2) ** count / [1, 1, 2])
    check(ruin("jump N rate 1", "2*dt - dN", point=2.5), 1 - survival, 1e-4)


def test_a_rare_jump_far_beyond_the_noise():
    count = np.arange(12)
    truth = stats.poisson.pmf(count, 0.1) @ np.cos(0.05 * 40 * count) * np.exp(-(0.05**2) / 2)
    check(terminal("jump N rate 0.1", "dW + 40*dN", "cos(0.05*x)", "x = 0"), truth)


def test_a_rate_and_a_target_that_vary_in_time():
    text = terminal("jump N rate 2*t", "0.5*dW + t*dN", "x^2", "x = 1")
    check(text, (1 + 2 / 3) ** 2 + 0.25 + 0.5, 1e-3)


def test_two_jumps_and_a_rate_that_depends_on_the_state():
    text = """
        domain x in [0, inf]
        time t in [0, 1]
        jump N rate x
        jump M rate 0.5
        dynamics dx = 2*(1 - x)*dt + dN - x/2*dM
        reward terminal x
        unknown u
        report answer = u at t = 0, x = 1
    """
    check(text, 1.6 - 0.6 * np.exp(-1.25))


def test_a_rate_for_each_regime():
    more = "param rates = [1, 4]\nregime k in 1..2 rates [[-1, 1], [1, -1]]"
    text = terminal("jump N rate rates[k] size J ~ normal(0.5, 0.2)", "0.5*dW + J*dN", "x", "x = 1, k = 1", more)
    check(text, 1 + 0.5 * (2.5 + 0.75 * np.expm1(-2)))


def test_a_control_beside_the_jumps():
    text = """
        domain x in R
        time t in [0, 1]
        noise W in R
        control a in R
        jump N rate 2 size J ~ normal(0, 0.5)
        dynamics dx = a*dt + 0.5*dW + J*dN
        cost running a^2
        cost terminal x^2
        unknown u
        report answer = u at t = 0, x = 1
    """
    check(text, 0.5 + 0.75 * np.log(2), 1e-4)


def dividends(most):
    return f"""
        domain x in [0, inf]
        control a in [0, {most}]
        {CLAIMS}
        dynamics dx = (1.5 - a)*dt - J*dN
        discount 0.1
        reward running a
        unknown u
        boundary u = 0
        report answer = u at x = 1
    """


def test_dividends_until_ruin():
    """Gerber and Shiu, "On optimal dividend strategies in the compound Poisson model"."""
    roots, paying = np.roots([1.5, 0.4, -0.1]), np.roots([0.5, -0.6, -0.1]).min()
    bends = roots * (roots - paying)
    threshold = np.log(bends[1] / bends[0]) / (roots[0] - roots[1])
    shares = (1 + roots) * [1, -1]
    check(dividends(1), shares @ np.exp(roots) / (shares * roots @ np.exp(roots * threshold)), 1e-3)


def test_a_control_that_can_turn_the_drift_at_a_wall_without_noise_is_refused():
    with pytest.raises(UnsupportedError, match="drift into a wall"):
        martdsl.loads(dividends(2)).solve(method="elements")


def test_a_perpetual_put_under_upward_jumps():
    text = """
        domain x in R
        noise W in R
        jump N rate 1 size J ~ exp(-5*J) if J > 0 else 0
        dynamics dx = -0.2*dt + 0.3*dW + J*dN
        discount 0.1
        stop reward max(1 - exp(x), 0)
        unknown u
        report answer = u at x = 0
    """
    power = optimize.brentq(lambda p: 0.2 * p + 0.045 * p**2 + 5 / (5 + p) - 1.1, 0.01, 50)
    level = power / (1 + power)
    check(text, (1 - level) * level**power, 1e-4)


def test_the_spectrum_on_a_circle():
    text = """
        domain x in periodic(0, 2*pi)
        noise W in R
        jump N rate 5 size J ~ normal(0, 1)
        dynamics dx = dW + J*dN
        unknown u
        eigenvalue E modes 3
        equation -generator(u) + u = E*u
        report answer = E
    """
    check(text, 1 + np.array([0, 1, 1]) * (0.5 - 5 * np.expm1(-0.5)))


def test_a_reflecting_wall_stops_a_jump():
    text = """
        domain x in [0, 1]
        noise W in R
        jump N rate 3
        dynamics dx = sqrt(2)*dW + 2*dN
        unknown u
        equation generator(u) - u + cos(pi*x) = 0
        boundary dn(u) = 0
        report answer = u at x = 0
    """
    check(text, (1 - 3) / (4 + np.pi**2))


def test_a_jump_of_one_of_two_coordinates():
    text = """
        domain x in periodic(0, 2*pi)
        domain y in [0, pi]
        noise W in R
        noise B in R
        jump N rate 2 size J ~ normal(0, 0.5)
        dynamics dx = dW + J*dN
        dynamics dy = dB
        unknown u
        equation generator(u) + cos(x)*sin(y) = 0
        boundary u = 0
        report answer = u at x = 0, y = pi/2
    """
    check(text, 1 / (1 - 2 * np.expm1(-0.125)), 1e-4)


def test_a_jump_out_of_a_disc():
    text = """
        domain x in R^2 where norm(x) < 1
        noise W in R^2
        jump N rate 2
        dynamics dx = dW + [0.5, 0.25]*dN
        unknown u
        equation generator(u) = 2 + 2*(x[1] + x[2]/2 + 0.3125)
        boundary u = x[1]^2 + x[2]^2
        report answer = u at x = [0.5, 0.25]
    """
    check(text, 0.3125, 1e-3)


def test_a_size_with_two_entries():
    text = terminal("jump N rate 1 size J ~ normal([0.1, 0.2], 0.3)", "dW + (J[1] + J[2])*dN", "x^2", "x = 1")
    check(text, 1.3**2 + 1 + 0.27, 1e-3)


def test_a_jump_out_of_a_wall_without_a_condition_is_an_error():
    text = ruin(CLAIMS, "1.25*dt - J*dN").replace("boundary u = 1\n", "\n")
    with pytest.raises(MartError, match="can leave the domain"):
        martdsl.loads(text).solve(method="elements")


def test_a_density_of_infinite_mass_is_an_error():
    with pytest.raises(MartError, match="no finite mass"):
        martdsl.loads(ruin("jump N rate 1 size J ~ 1/(1 + abs(J))", "dt - J*dN")).solve(method="elements")


def test_a_control_inside_a_jump_is_refused():
    text = terminal("jump N rate a", "dW + dN", "-x^2", "x = 1", "control a in [0, 1]")
    with pytest.raises(UnsupportedError, match="jump"):
        martdsl.loads(text).solve(method="elements")
