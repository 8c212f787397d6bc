"""Each kind of domain and of boundary, against closed forms."""

import numpy as np
from numpy import cosh, exp, log, pi, sinh, sqrt
from scipy import special
from scipy.optimize import brentq


def test_flow_in_an_elliptic_pipe(solves):
    text = """
        domain x in R
        domain y in R where x^2/9 + y^2 < 1
        unknown w
        equation -laplacian(w) = 1
        boundary w = 0
        report discharge = integral(w)
        report drag = surface(dn(w))
        report perimeter = surface(1)
    """
    solves(text, discharge=27 * pi / 40, drag=-3 * pi, perimeter=12 * special.ellipe(8 / 9))


def test_an_eccentric_cable(solves):
    text = """
        domain x in ball(2, radius=5e-3) where norm(x - [2e-3, 0]) > 1e-3
        unknown V
        equation laplacian(V) = 0
        boundary V = 0 where norm(x) = 5e-3
        boundary V = 1
        report capacitance = 8.854e-12*integral(dot(grad(V), grad(V)))
    """
    solves(text, capacitance=2 * pi * 8.854e-12 / np.arccosh(2.2))


def test_a_triangle_of_three_cuts(solves):
    text = """
        domain x in R^2 where x[2] > 0 and x[2] < sqrt(3)*x[1] and x[2] < sqrt(3)*(2 - x[1])
        unknown T
        equation laplacian(T)/2 = -1
        boundary T = 0
        report centre = T at x = [1, 1/sqrt(3)]
    """
    solves(text, centre=2 / 9)


def test_a_torus_has_a_free_constant(solves):
    text = """
        domain x in periodic(0, 2*pi)^2
        unknown u
        equation -laplacian(u) = cos(x[1])*sin(2*x[2])
        report value = u at x = [0, 1]
    """
    solves(text, value=np.sin(2) / 5)


def test_a_long_fin(solves):
    text = """
        domain x in [0, inf]
        unknown T
        equation diff(T, x, 2) = 400*(T - 293)
        boundary T = 373
        boundary T = 293 at infinity
        report warm = T at x = 0.05
        report slope = diff(T, x) at x = 0
    """
    solves(text, warm=293 + 80 / np.e, slope=-1600)


def test_outside_a_cylinder(solves):
    text = """
        domain x in R^2 where norm(x) > 1
        unknown u
        equation laplacian(u) = u/4
        boundary u = 1
        boundary u = 0 at infinity
        report value = u at x = [0, 3]
        report flux = surface(dn(u))
    """
    solves(text, value=special.k0(1.5) / special.k0(0.5), flux=pi * special.k1(0.5) / special.k0(0.5))


def test_a_slow_approach_to_the_limit_at_infinity(solves):
    text = """
        domain r in [1, inf]
        unknown c
        equation diff(r^2*diff(c, r), r) = 0
        boundary diff(c, r) = 3*c
        boundary c = 1 at infinity
        report wall = c at r = 1
    """
    solves(text, wall=0.25)


def test_different_limits_at_the_two_ends(solves):
    text = """
        domain x in R
        unknown f
        equation diff(f, x, 2) + 2*x*diff(f, x) = 0
        boundary f = 3 at infinity where x > 0
        boundary f = 1 at infinity where x < 0
        report value = f at x = 0.5
    """
    solves(text, value=2 + special.erf(0.5))


def test_an_oblique_condition(solves):
    text = """
        domain x in [0, 1]
        domain y in [0, 1]
        unknown u
        equation laplacian(u) = 0
        boundary diff(u, y) + 2*diff(u, x) = exp(x)*(2*cos(1) - sin(1)) where y = 1
        boundary u = exp(x)*cos(y)
        report value = u at x = 0.4, y = 1
    """
    solves(text, value=exp(0.4) * np.cos(1))


def test_an_oblique_condition_on_a_circle(solves):
    text = """
        domain x in ball(2)
        unknown u
        equation laplacian(u) = 0
        boundary dn(u) + x[1]*diff(u, x[2]) - x[2]*diff(u, x[1]) + u = x[1]
        report value = u at x = [0.5, 0.25]
    """
    solves(text, value=(2 * 0.5 + 0.25) / 5)


def test_a_wall_that_radiates(solves):
    text = """
        domain x in [0, 0.2]
        unknown T
        equation diff(1.5*diff(T, x), x) = 0
        boundary T = 1200 where x = 0
        boundary -1.5*dn(T) = 0.8*5.67e-8*(T^4 - 300^4)
        report outside = T at x = 0.2
    """
    solves(text, outside=brentq(lambda hot: 7.5 * (1200 - hot) - 0.8 * 5.67e-8 * (hot**4 - 300**4), 300, 1200))


def test_the_time_to_fixation_of_an_allele(solves):
    text = """
        domain p in [0, 1]
        unknown T
        equation p*(1 - p)/2*diff(T, p, 2) = -1
        boundary T = 0
        report time = T at p = 0.1
    """
    solves(text, time=-2 * (0.1 * log(0.1) + 0.9 * log(0.9)))


def test_zeros_by_symmetry_and_by_conservation(solves):
    text = """
        domain x in [-1, 1]^2
        unknown u
        equation laplacian(u) = 0
        boundary u = sin(x[1])*cosh(x[2])
        report middle = u at x = [0, 0.3]
        report total = integral(u)
        report net = surface(dn(u))
        report right = surface(dn(u), x[1] = 1)
    """
    solves(text, middle=0, total=0, net=0, right=2 * np.cos(1) * sinh(1))


def test_values_on_a_dirichlet_face(solves):
    text = """
        domain x in [0, 1]^2
        unknown u
        equation -laplacian(u) = 1
        boundary u = sqrt(1 + x[1]) where x[2] = 1
        boundary u = 0
        report lid = u at x = [0.3, 1]
        report floor = u at x = [0.3, 0]
    """
    solves(text, lid=sqrt(1.3), floor=0)


def test_polar_coordinates(solves):
    text = """
        domain r in [0, 2]
        domain a in periodic(0, 2*pi)
        unknown u
        equation diff(u, r, 2) + diff(u, r)/r + diff(u, a, 2)/r^2 = 0
        boundary u = 1 + cos(a)^2 where r = 2
        report value = u at r = [0, 1], a = 0
    """
    solves(text, value=[1.5, 1.625])


def test_a_strip_held_over_half_of_a_half_plane(solves):
    text = """
        domain x in R
        domain y in [0, inf]
        unknown u
        equation laplacian(u) = 0
        boundary u = 1 if abs(x) < 1 else 0
        report value = u at x = 0, y = 1
    """
    solves(text, tol=1e-3, value=0.5)


def test_a_domain_in_two_pieces(solves):
    text = """
        domain x in R^2 where norm(x - [2, 0]) < 1 or norm(x + [2, 0]) < 0.5
        unknown u
        equation -laplacian(u) = 4
        boundary u = 0
        report total = integral(u)
    """
    solves(text, total=pi / 2 * (1 + 0.5**4))


def test_a_thin_film_far_from_the_origin(solves):
    text = """
        domain x in [1000, 1000.01]
        domain z in [0, 1e-6]
        unknown V
        equation laplacian(V) = 0
        boundary V = 0 where x = 1000
        boundary V = 5 where x = 1000.01
        boundary dn(V) = 0
        report current = surface(dn(V), x = 1000.01)
    """
    solves(text, current=5e-4)


def test_a_periodic_strip_of_infinite_depth(solves):
    text = """
        domain x in periodic(0, 1)
        domain y in [0, inf]
        unknown u
        equation laplacian(u) = 0
        boundary u = 2 + sin(2*pi*x)
        report value = u at x = 0.25, y = 0.2
    """
    solves(text, value=2 + exp(-0.4 * pi))


def test_the_axis_of_a_cylinder_needs_no_condition(solves):
    text = """
        domain r in [0, 1]
        domain z in [-1, 1]
        unknown u
        equation diff(r*diff(u, r), r)/r + diff(u, z, 2) = 9*u
        boundary u = cosh(3*z) where r = 1
        boundary u = cosh(3)
        report value = u at r = 0, z = 0.5
    """
    solves(text, value=cosh(1.5))


def test_a_normalised_stationary_density(solves):
    text = """
        domain x in [0, inf]
        unknown p
        equation diff(x*p, x, 2) - diff((3 - x)*p, x) = 0
        normalize integral(p) = 1
        report mean = integral(x*p)
        report top = p at x = 2
    """
    solves(text, mean=3, top=2 * exp(-2))


def test_one_line_covers_the_surface_of_a_ball_in_its_radius(solves):
    text = """
        domain r in [0, 1]
        unknown u
        equation -diff(r^2*diff(u, r), r)/r^2 = 6
        boundary u = 0
        report value = u at r = [0, 0.5]
    """
    solves(text, value=[1, 0.75])


def test_a_shallow_cap_of_a_circle(solves):
    text = """
        domain x in ball(2)
        unknown u
        equation laplacian(u) = 0
        boundary u = 1000 where x[2] > 0.9995
        boundary u = 1
        report centre = u at x = 0
    """
    solves(text, tol=1e-3, centre=1 + 999 * np.arccos(0.9995) / pi)
