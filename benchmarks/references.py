"""The benchmark problems and their true answers. Nothing here uses martdsl.

Run it to print every answer with its precision. Each function is named after its problem's file.
"""

import itertools
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial, wraps
from pathlib import Path
from typing import Any, NamedTuple

import closed_forms
import numpy as np
from collocation import Decay, Floats, Interval, exit_time, march, normal_nodes
from scipy import integrate, interpolate, optimize, special

HERE = Path(__file__).resolve().parent
ROUNDING = 1e-10  # relative; no reference claims more
Answers = dict[str, Any]


class Truth(NamedTuple):
    value: Floats
    precision: float  # absolute, for every entry

    def relative_error(self, estimate: Any) -> float:
        """Against the largest entry, as martdsl's tolerance is."""
        return float(np.abs(estimate - self.value).max() / np.abs(self.value).max())


Reference = Callable[..., dict[str, Truth]]


def _truth(value: Any, other: Any) -> Truth:
    value = np.asarray(value, dtype=float)
    return Truth(value, float(np.abs(value - other).max() + ROUNDING * np.abs(value).max()))


def closed_form(formula: Callable[..., Answers]) -> Reference:
    @wraps(formula)
    def reference(**params: Any) -> dict[str, Truth]:
        return {name: _truth(value, value) for name, value in formula(**params).items()}

    return reference


def refined(coarse: int, fine: int) -> Callable[[Callable[..., Answers]], Reference]:
    """The answer at the fine resolution, whose precision is taken to be its distance from the coarse one."""

    def decorate(solver: Callable[..., Answers]) -> Reference:
        @wraps(solver)
        def reference(**params: Any) -> dict[str, Truth]:
            rough = solver(coarse, **params)
            return {name: _truth(value, rough[name]) for name, value in solver(fine, **params).items()}

        return reference

    return decorate


def _schroedinger_levels(potential: Callable[[Floats], Floats], reach: float, size: int) -> Floats:
    line = Interval(-reach, reach, size)
    return line.levels(line.operator(-0.5, potential=potential(line.x)), line.fixed(0, -1))


def _survival(line: Interval, diffusion: Any, drift: Any, point: float) -> Decay:
    return line.decay(line.operator(diffusion, drift), line.fixed(0, -1), point)


def _morse_ground(depth: float, kinetic: float) -> float:
    """Of -kinetic u'' + depth (1 - exp(-x))^2 u."""
    return np.sqrt(depth * kinetic) - kinetic / 4


def _torsion_at_centre(size: int, d: int) -> float:
    return exit_time([_survival(Interval(0, 1, size), 1, 0, 0.5)] * d, size)[0]


@refined(64, 96)
def anharmonic(size: int) -> Answers:
    return {"E": sum(_schroedinger_levels(lambda x, i=i: x**2 / 2 + i / 4 * x**4, 5, size)[0] for i in range(1, 7))}


@closed_form
def radial_hydrogen() -> Answers:
    shell, angular = 2, 1
    return {"E": -0.5 / shell**2, "radius": (3 * shell**2 - angular * (angular + 1)) / 2}


@closed_form
def morse() -> Answers:
    return {"E": _morse_ground(6, 0.5)}


@closed_form
def morse_si() -> Answers:
    return {"E": _morse_ground(7.3e-21, (1.054571817e-34 / 1e-9) ** 2 / (2 * 9.1e-30))}


@refined(64, 96)
def tilted_wells(size: int) -> Answers:
    return {"E": _schroedinger_levels(lambda x: 3 * (x**2 - 1) ** 2 + 0.3 * x, 4, size)[:3]}


@refined(24, 36)
def graded_ball(size: int) -> Answers:
    """In s = |x|^2, where the centre needs no condition."""
    line, d = Interval(0, 1, size), 4
    s = line.x
    stiffness, mass = 1 + 2 * s, 2 - s
    operator = line.operator(-4 * s * stiffness / mass, -(2 * d * stiffness + 8 * s) / mass)
    return {"lambda": line.levels(operator, line.fixed(-1))[0]}


@refined(12, 18)
def crystal_ball(size: int) -> Answers:
    """Fits exact solutions, products of cosh along the crystal's axes, to the boundary value."""
    diffusivities, axes = np.linalg.eigh([[1, 0.4, -0.2], [0.4, 0.7, 0.1], [-0.2, 0.1, 0.5]])

    def octant(count: int) -> Floats:
        steps = np.array([(i, j, count - i - j) for i in range(count + 1) for j in range(count + 1 - i)])
        return np.sqrt(steps / count)

    def solutions(points: Floats) -> Floats:
        return np.cosh(points[:, None] * octant(size) * np.sqrt(6 / diffusivities)).prod(axis=-1)

    rim = octant(3 * size)
    weights = np.linalg.lstsq(solutions(rim), np.ones(len(rim)), rcond=1e-14)[0]
    return {"probe": (solutions(np.array([[0.3, -0.2, 0.4]]) @ axes) @ weights)[0]}


@refined(24, 36)
def variance_passage(size: int) -> Answers:
    line = Interval(0, 1, size)
    generator = line.operator(line.x / 2, 2 * (0.4 - line.x))
    return {"wait": exit_time([line.decay(generator, line.fixed(-1), 0.3)], size)[0]}


@refined(48, 72)
def hot_cube(size: int) -> Answers:
    """Kirchhoff's transform u + u^3/3 solves the torsion problem."""
    transformed = 40 * _torsion_at_centre(size, 3)
    return {"centre": optimize.brentq(lambda u: u + u**3 / 3 - transformed, 0, transformed)}


@closed_form
def radiating_ball() -> Answers:
    def flux(r: float) -> float:
        return 20 * (np.sqrt(np.pi) * special.erf(2 * r) / 32 - r * np.exp(-4 * r**2) / 8) / r**2

    skin = (1 + flux(1)) ** 0.25
    return {"core": skin + integrate.quad(flux, 0, 1)[0], "skin": skin}


@refined(400, 800)
def insulated_plate(size: int) -> Answers:
    """A double cosine series."""
    waves, signs = np.pi * np.arange(size), (-1.0) ** np.arange(1, size)
    of_x = np.r_[1 / 2, 2 * (signs - 1) / waves[1:] ** 2]
    of_y_squared = np.r_[1 / 3, 4 * signs / waves[1:] ** 2]
    levels = np.add.outer(waves**2, waves**2)
    levels[0, 0] = np.inf
    series = 6 * np.outer(of_x, of_y_squared) / levels
    norms = np.where(waves > 0, 0.5, 1)
    return {"probe": np.cos(0.8 * waves) @ series @ np.cos(0.9 * waves), "variance": norms @ series**2 @ norms}


@refined(2000, 4000)
def driven_membrane(size: int) -> Answers:
    """A sine series along the first axis, exact along the second."""
    waves = np.pi * np.arange(1, 2 * size, 2)
    rates = np.emath.sqrt(waves**2 - 30)
    across = (1 - 2 * np.exp(-rates / 2) / (1 + np.exp(-rates))) / rates**2
    return {"probe": (4 / waves * np.sin(0.4 * waves)) @ across.real}


@refined(150, 250)
def ordered_walkers(size: int) -> Answers:
    """By Karlin-McGregor and de Bruijn, all survive with the Pfaffian of the chances that each pair does."""
    d, safe_until, all_gone = 8, 1.2e-4, 0.04
    waves = np.pi * np.arange(1, size + 1)
    nodes, weights = special.roots_sh_legendre(3 * size)
    phases = np.outer(waves, nodes)
    below_less_above = (1 + np.cos(waves)[:, None] - 2 * np.cos(phases)) / waves[:, None]
    in_order = below_less_above * weights @ np.sin(phases).T
    starts = 2 * np.sin(np.outer(np.arange(1, d + 1) / (d + 1), waves))

    def survival_in_log_time(logs: Floats) -> Floats:
        densities = starts * np.exp(-np.exp(logs)[:, None, None] * waves**2 / 2)
        return np.exp(logs) * np.sqrt(np.abs(np.linalg.det(densities @ in_order @ densities.mT)))

    return {"wait": safe_until + integrate.fixed_quad(survival_in_log_time, *np.log([safe_until, all_gone]), n=size)[0]}


@refined(15, 30)
def lagged_pipe(size: int) -> Answers:
    orders, radius, angle = np.arange(-size, size + 1), np.hypot(0.6, 0.5), np.arctan2(0.5, 0.6)
    radial = np.cosh(orders * np.log(radius)) / np.cosh(orders * np.log(0.5))
    return {"probe": special.iv(orders, 1.5) * radial @ np.cos(orders * angle)}


@refined(15, 30)
def capped_cylinder(size: int) -> Answers:
    """The endless cylinder's solution, less the ball's radial modes that cancel it at the base."""
    waves = np.pi * np.arange(1, size)
    return {"probe": 1 / 6 + np.sum(2 * np.cos(waves) / waves**2 * np.cosh(waves / 2) / np.cosh(waves))}


@refined(48, 72)
def windy_room(size: int) -> Answers:
    line = Interval(0, 1, size)
    axes = [_survival(line, 0.2, -wind, point) for wind, point in [(1, 0.4), (-0.5, 0.6), (0.25, 0.3)]]
    level, slope = exit_time(axes, size)
    return {"level": level, "slope": slope}


@closed_form
def drum() -> Answers:
    return {"lambda": np.sort([special.jn_zeros(abs(order), 2) ** 2 for order in range(-3, 4)], axis=None)[:5]}


@refined(48, 72)
def trapped_particle(size: int) -> Answers:
    line = Interval(-1, 1, size)
    return {"wait": exit_time([_survival(line, 0.5, i / 2 * (0.2 - line.x), 0) for i in range(1, 6)], size)[0]}


@closed_form
def bratu() -> Answers:
    """Liouville's solution 2 log((1 + b)/(1 + b r^2)), where 8 b = lambda (1 + b)^2."""
    return {"centre": 2 * np.log1p(optimize.brentq(lambda b: 8 * b - 1.5 * (1 + b) ** 2, 0, 1))}


@refined(200, 300)
def drifting_plume(size: int) -> Answers:
    nodes, weights = normal_nodes(size)
    i = np.arange(1, 6)[:, None]
    offsets = np.sqrt(0.2 * i) * nodes - (1 - 0.4 * i) - i / 5
    profiles = 1 / (1 + offsets**2 / 4)
    factors = profiles @ weights
    return {"level": factors.prod(), "slope": (-offsets[0] / 2 * profiles[0] ** 2) @ weights * factors[1:].prod()}


@refined(200, 300)
def uneven_hjb(size: int) -> Answers:
    """exp(-2u) solves the heat equation."""
    nodes, weights = normal_nodes(size)
    i = np.arange(1, 11)[:, None]
    return {"value": -np.log((1 + (nodes - np.sin(i)) ** 2) ** (-2 * i / 10) @ weights).sum() / 2}


@refined(200, 300)
def burgers(size: int) -> Answers:
    """Cole and Hopf's formula."""
    nodes, weights = normal_nodes(size)
    viscosity = 0.2
    origins = 1.2 + np.sqrt(2 * viscosity) * nodes
    return {"front": np.average(1 / (1 + origins**2), weights=weights * np.exp(-np.arctan(origins) / (2 * viscosity)))}


@closed_form
def exchange_option() -> Answers:
    """Margrabe's formula."""
    stocks, volatility = np.array([100, 95]), np.sqrt(0.3**2 + 0.2**2 - 2 * 0.4 * 0.3 * 0.2)
    signs = np.array([1, -1])
    delta = signs * special.ndtr(np.log(stocks[0] / stocks[1]) / volatility + signs * volatility / 2)
    return {"price": delta @ stocks, "delta": delta}


@closed_form
def cir_bond() -> Answers:
    speed, mean, volatility, years, rate = 0.5, 0.06, 0.2, 5, 0.03
    root = np.sqrt(speed**2 + 2 * volatility**2)
    denominator = 2 * root + (speed + root) * np.expm1(root * years)
    duration = 2 * np.expm1(root * years) / denominator
    at_zero = (2 * root * np.exp((speed + root) * years / 2) / denominator) ** (2 * speed * mean / volatility**2)
    price = at_zero * np.exp(-duration * rate)
    return {"price": price, "sensitivity": -duration * price}


@refined(48, 72)
def graded_rod(size: int) -> Answers:
    line = Interval(0, 1, size)
    conditions = line.fixed(0) | {-1: line.first[-1]}
    decay = line.decay(line.operator(1 + line.x, 1), conditions, 0.7, line.x**2 * (3 - 2 * line.x))
    return {"probe": decay.at(np.array(0.2))[0]}


@refined(300, 600)
def saturated_regulator(size: int) -> Answers:
    """The value is a sum over the plants."""

    def bellman(growth: float, x: Floats, _: Floats, slope: Floats, curvature: Floats) -> Floats:
        action = np.clip(-slope, -1, 1)
        return 0.5**2 / 2 * curvature + (growth * x + action) * slope + x**2 + action**2 / 2

    plants = [(-0.5, 1.5), (0.2, -0.3), (0.6, 0.8)]
    return {"value": sum(march(partial(bellman, growth), np.square, (-5, 5), 1, x, size) for growth, x in plants)}


@refined(48, 72)
def quick_escape(size: int) -> Answers:
    """exp(-v) is the mean of exp(-2 T), for the exit time T without control."""
    line = Interval(-1, 1, size)
    axes = [_survival(line, 0.5, current, point) for current, point in [(0.5, 0.2), (-0.3, 0.1), (0.1, -0.4)]]
    wait, slope = exit_time(axes, size, discount=2)
    return {"value": -np.log(1 - 2 * wait), "action": -2 * slope / (1 - 2 * wait)}


@closed_form
def helium() -> Answers:
    """The published non-relativistic energy with a fixed nucleus (Drake)."""
    return {"E": -2.903724377034}


@closed_form
def oscillator_chain() -> Answers:
    d = 20
    return {"E": np.sqrt(3 - 2 * np.cos(np.pi * np.arange(1, d + 1) / (d + 1))).sum() / 2}


@closed_form
def screened_ball() -> Answers:
    d, kappa = 10, 5
    return {"centre": 1 / special.hyp0f1(d / 2, kappa**2 / 4)}


@refined(48, 72)
def torsion_cube(size: int) -> Answers:
    return {"centre": _torsion_at_centre(size, 10)}


@refined(16, 24)
def robin_ball(size: int) -> Answers:
    """In s = |x|^2."""
    line, d = Interval(0, 1, size), 5
    return {
        "lambda": line.levels(line.operator(-4 * line.x, -2 * d), {-1: 2 * line.first[-1] + 2 * line.identity[-1]})[0]
    }


@refined(2000, 3000)
def hjb(size: int, **params: float) -> Answers:
    """exp(-lambda u) solves the heat equation, which leaves a mean over a chi-squared variable."""
    d, strength = params.get("d", 100), params.get("lambda", 1)
    logs = np.linspace(-40, 4, size) + np.log(d)
    log_weights = special.log_softmax((d * logs - np.exp(logs)) / 2)
    return {"value": -special.logsumexp(log_weights - strength * np.log(0.5 + np.exp(logs))) / strength}


@refined(20_000, 40_000)
def hjb_ripples(size: int, **params: float) -> Answers:
    """exp(-v) solves a heat equation whose data are a product over the axes."""
    d, z = params.get("d", 100), np.linspace(-10, 10, size)
    y = np.sqrt(2) * params.get("delta", 0.2) * z
    cost = np.sin(y - np.pi / 2) + np.sin(1 / (0.3 / np.pi + y**2))
    return {"value": -d * np.log1p(special.softmax(-(z**2) / 2) @ np.expm1(-cost / d))}


@refined(1000, 2000)
def allen_cahn(size: int) -> Answers:
    """In s = |x|^2."""
    d = 100

    def rate(s: Floats, u: Floats, slope: Floats, curvature: Floats) -> Floats:
        return 4 * s * curvature + 2 * d * slope + u - u**3

    return {"value": march(rate, lambda s: 1 / (2 + 0.4 * s), (0, 160), 0.3, 0, size)}


def default_risk(paths: int = 1000, steps: int = 8) -> dict[str, Truth]:
    """Discounts the expected payoff along the equation's ODE, then adds Ito's convexity term by Monte Carlo.

    The precision is two standard errors, and 2% of that term for its time steps and its linearisation.
    """
    d, volatility, rng = 100, 0.2, np.random.default_rng(0)

    def loss_rate(u: Floats) -> Floats:
        return (np.clip(0.2 - 0.009 * (u - 50), 0.02, 0.2) / 3 + 0.02) * u

    def expected_minimum(logs: Floats, remaining: float, size: int) -> Floats:
        if remaining == 0:
            return np.exp(logs.min(axis=1))
        spread, (nodes, weights) = volatility * np.sqrt(remaining), special.roots_sh_legendre(size)
        floor = logs.min(axis=1) - 7 * spread
        levels = floor[:, None] + 13 * spread * nodes
        all_above = special.ndtr((logs[:, None] - levels[..., None]) / spread).prod(axis=-1)
        return np.exp(floor) + 13 * spread * (all_above * np.exp(levels)) @ weights

    payoffs = np.linspace(10, 120, 2201)
    flow = integrate.solve_ivp(lambda _, u: -loss_rate(u), (0, 1), payoffs, dense_output=True, max_step=0.01).sol
    logs = np.full((paths, d), np.log(100))  # they have no drift, as 0.02 = volatility^2/2
    before = first = expected_minimum(logs[:1], 1, 200)
    discount, terms = np.ones(paths), np.zeros(paths)
    for left in reversed(range(steps)):
        logs += volatility / np.sqrt(steps) * rng.standard_normal(logs.shape)
        after = expected_minimum(logs, left / steps, 40)
        price = interpolate.CubicSpline(payoffs, flow((left + 0.5) / steps))
        midway = price((before + after) / 2)
        half_step = np.exp((loss_rate(midway - 0.5) - loss_rate(midway + 0.5)) / (2 * steps))
        terms += discount * half_step * (price(after) - price(before) - price(before, 1) * (after - before))
        before, discount = after, discount * half_step**2
    value = np.interp(first[0], payoffs, flow(1)) + terms.mean()
    return {"price": Truth(np.asarray(value), 2 * terms.std() / np.sqrt(paths) + 0.02 * abs(terms.mean()))}


@dataclass(frozen=True)
class Case:
    """A problem, the tolerance that it is calibrated at, and its true results by name."""

    reference: Reference
    group: str
    tol: float = 1e-3
    params: Mapping[str, float] = field(default_factory=dict)

    @property
    def file(self) -> Path:
        own = HERE / "problems" / f"{self.reference.__name__.replace('_', '-')}.mart"
        return own if own.exists() else HERE.parent / "problems" / own.name

    @property
    def bundled(self) -> bool:
        return HERE not in self.file.parents

    @property
    def name(self) -> str:
        return ",".join([self.file.stem, *(f"{name}={value}" for name, value in self.params.items())])

    def truths(self) -> dict[str, Truth]:
        return self.reference(**self.params)


_ELLIPTIC = [
    anharmonic,
    radial_hydrogen,
    morse,
    morse_si,
    tilted_wells,
    graded_ball,
    crystal_ball,
    variance_passage,
    hot_cube,
    radiating_ball,
    insulated_plate,
    driven_membrane,
    lagged_pipe,
    capped_cylinder,
    windy_room,
    drum,
    trapped_particle,
    bratu,
    helium,
    oscillator_chain,
    screened_ball,
    robin_ball,
]
_EVOLUTION = [
    drifting_plume,
    uneven_hjb,
    burgers,
    exchange_option,
    cir_bond,
    graded_rod,
    saturated_regulator,
    quick_escape,
    hjb,
    allen_cahn,
    default_risk,
    *map(closed_form, closed_forms.ALL),
]
CASES = {
    case.name: case
    for case in itertools.chain(
        (Case(reference, "elliptic") for reference in _ELLIPTIC),
        (Case(reference, "elliptic", tol=1e-2) for reference in (ordered_walkers, torsion_cube)),
        (Case(reference, "evolution") for reference in _EVOLUTION),
        (Case(hjb, "evolution", params=params) for params in ({"d": 20, "lambda": 5}, {"d": 1000})),
    )
}


def main() -> None:
    for case in CASES.values():
        began = time.perf_counter()
        for name, truth in case.truths().items():
            value = np.array2string(truth.value, precision=10)
            relative = truth.precision / np.abs(truth.value).max()
            print(f"{case.name}: {name} = {value}, to {relative:.0e} ({time.perf_counter() - began:.2f} s)")


if __name__ == "__main__":
    main()
