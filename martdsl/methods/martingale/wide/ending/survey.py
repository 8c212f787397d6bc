"""A first look at a problem in NumPy: its chart, where its paths go, how stiff it is and how far from linear."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from martdsl.codegen.program import Program
from martdsl.estimate import sign_change
from martdsl.methods.martingale.wide.ansatz import data_jet, log_gates
from martdsl.methods.martingale.wide.ending.hidden import HiddenData, far_rewards, has_narrow_feature, rare_payoffs
from martdsl.methods.martingale.wide.ending.nonlinearity import usual_curving
from martdsl.methods.martingale.wide.framing import (
    PATHS,
    SIZE,
    STARTS,
    find_chart,
    frame_of,
    robust_moments,
    stiffness_of,
)
from martdsl.methods.martingale.wide.network import WideSize
from martdsl.methods.martingale.wide.plan import NOTHING, Declined, WidePlan
from martdsl.paths.coupled import HeunStepper, Walk, host_paths, time_left
from martdsl.paths.linearised import ChartJet, ChartOperator
from martdsl.problem.domain import Domain
from martdsl.problem.place import Place, on_host
from martdsl.problem.sampling.laws import draw
from martdsl.problem.sampling.points import uniform
from martdsl.symbolic.outline import Floats, Quantity

STEPS = 24
SPREAD = 0.35  # of the distance that the noise covers: how far from a report the training paths may start
ROAMING = 0.2  # the share of them that start anywhere in a cloud wider than the survey's, to find other ways
CENTRES_PER_LAYER = 4.5
MOST_CENTRES = 28
STIFF = 20.0  # time scales of the drift in the horizon, from which the polynomials in time are of a higher degree
MOST_SEARCHES = 4
GATE_SCALES = (0.3, 0.6, 1.1, 2.0)  # of the distance that the noise covers before a path leaves


class Survey(NamedTuple):
    plan: WidePlan
    anchors: Floats  # in the chart: the reports' points, and draws from the `start` law
    visited: Floats
    ends: Floats
    exact_steps: bool  # no coefficient varies in the chart, so the plain paths need only a step or two
    variation: float  # of a plain path's sum: its deviation over its mean
    pathwise: bool  # a path's sum is continuous in its start, so the mean of its derivative is the gradient
    hidden: HiddenData
    changes_sign: bool  # the plain paths' sums do
    repelling: bool  # the logarithm is learnt, and the drift drives paths apart


class _Data:
    """A trial function whose policy shows where a solution's paths may go: the data's, and the drift's mirror image."""

    meets_walls = False
    meets_data = True

    def __init__(self, operator: ChartOperator, pull: float, mirrored: bool) -> None:
        self.operator, self._pull, self._mirrored = operator, pull, mirrored

    def jet(self, weights: Any, y: Floats) -> ChartJet:
        operator, jet = self.operator, data_jet(self.operator, y)
        gradient = self._pull * jet.gradient
        if self._mirrored:
            gradient[:, 0, : operator.dimension] -= 2 * operator.linearise(y, None).drift @ operator.precision
        return jet._replace(gradient=gradient)

    def distance(self, y: Floats) -> Floats:
        return np.zeros(len(y))

    def value(self, weights: Any, y: Floats) -> Floats:
        return self.operator.final_data(y)[:, None]


def anchor_points(place: Place, rng: np.random.Generator) -> Floats:
    """Where the answer is wanted, in the user's coordinates."""
    outline, domain = place.outline, Domain(place)
    time, points = outline.time, [report.point[None] for report in outline.reports if report.point is not None]
    drawn = [draw(outline.start, PATHS, rng)] if outline.start else []
    if not drawn and not points and domain.finite.all():
        drawn = [uniform(domain, PATHS, rng, outline.factors[0].span)]
    if not points and not drawn:
        raise Declined
    far = [time.start if time.data_at_end else time.end] if time else []
    drawn = [np.column_stack([part, np.tile(far, (len(part), 1))]) for part in drawn]
    return np.concatenate(
        [*([np.resize(np.concatenate(points), (PATHS, points[0].shape[1]))] if points else []), *drawn]
    )


class _Pilot:
    """Plain paths from the anchors to their ends."""

    def __init__(self, place: Place, rng: np.random.Generator) -> None:
        x, self.rng = anchor_points(place, rng), rng
        chart = find_chart(place, x, rng)
        self.operator = operator = ChartOperator(place, chart, False)
        self.anchors = chart.coordinates(x)
        walled = np.isfinite([operator.domain.lower, operator.domain.upper]) & ~operator.domain.periodic
        if not operator.absorbing and (operator.domain.cuts or np.any(walled & ~chart.logarithmic)):
            raise Declined  # a side that needs no condition has a step of its own
        noise = np.sqrt(np.mean(np.sum(operator.root(self.anchors) ** 2, axis=1), axis=0))
        drift = np.sqrt(np.mean(operator.linearise(self.anchors, None).drift ** 2, axis=0))
        self.speed = np.stack([np.where(noise > 0, noise, noise.max()), drift])
        self.plain, self._begin = HeunStepper(operator, None, self.speed), rng.choice(self.anchors, PATHS)
        if operator.time:
            self.duration = float(operator.time_left(self.anchors).max())
            self.walks = self.follow(self.plain)
        else:
            self.walks, self.duration = _until_exit(self.plain, self._begin, self._normals, rng)
        if not self.duration > 0:
            raise Declined
        self.sums = self.plain.finish(None, self.walks[-1]) if operator.time else self.walks[-1].total

    def _normals(self, _: int) -> Floats:
        return self.rng.standard_normal((PATHS, self.operator.dimension))

    def follow(self, stepper: HeunStepper) -> list[Walk]:
        return host_paths(stepper, self._begin, _even(STEPS), self._normals, self.rng)

    @property
    def exact_steps(self) -> bool:
        operator, coefficients = self.operator, [np.column_stack(walk.local) for walk in self.walks]
        constant = np.allclose(coefficients, coefficients[0][0], 1e-9, 1e-12)
        return bool(operator.chart.root is not None and not operator.absorbing and constant)

    @property
    def repelling(self) -> bool:
        """The drift adds to the paths' spread."""
        operator, begin = self.operator, self.walks[0].y
        offsets = 3 * self.speed[0] * np.sqrt(self.duration) * self._normals(0)
        outer, inner = (
            operator.linearise(operator.moved(begin, sign * offsets, np.zeros(PATHS)), None).drift for sign in (1, -1)
        )
        outward = np.nanmedian(np.sum(offsets * (outer - inner) / self.speed[0] ** 2, axis=1))
        return bool(operator.chart.root is not None and outward > 1e-9)

    def scattered(self, y: Floats) -> Floats:
        """Moved by the noise of the time that has passed."""
        operator, passed = self.operator, np.maximum(self.duration - self.operator.time_left(y), 0)
        noise = operator.shock(y, self.rng.standard_normal((len(y), operator.dimension)))
        return operator.moved(y, noise * np.sqrt(passed)[:, None], 0 * passed)


def _even(steps: int) -> Floats:
    left = time_left(steps, False)
    return np.asarray(1 - left[1:] / left[:-1])


def survey(program: Program, tol: float, rng: np.random.Generator) -> Survey:
    outline, pilot = program.outline, _Pilot(on_host(program), rng)
    time, equation, plain = outline.time, outline.equation, pilot.operator
    assert equation is not None
    pathwise = not plain.absorbing and program.facts.is_continuous("time_data", "lower_order", "diffusion")
    pathwise = pathwise and (outline.control is None or outline.control.closed_form)
    _require_derivatives(plain, pathwise)

    holds_data = bool(time and outline.smooth_time_data and not plain.absorbing)
    multiplicative = holds_data and equation.homogeneous
    logarithm = multiplicative and _varies_by_factors(plain, pilot.walks)
    repelling = logarithm and pilot.repelling
    operator = ChartOperator(plain.place, plain.chart, logarithm)
    runs = [] if logarithm else [pilot.walks]
    if holds_data and (logarithm or not equation.linear):
        pulls = (0.0, 1.0) if repelling else (0.5, 1.0) if logarithm else (1.0,)
        runs += [pilot.follow(HeunStepper(operator, _Data(operator, pull, repelling), pilot.speed)) for pull in pulls]
    visited, ends = np.concatenate([_visited(walks) for walks in runs]), runs[-1][-1].y
    if plain.absorbing:
        visited = np.concatenate([visited, _inside(plain, visited, len(visited) // 4, rng)])
        ends = _on_faces(pilot.plain, visited, ends, pilot.duration, rng)
    visited = rng.choice(visited[np.isfinite(visited).all(axis=1)], STARTS)

    if has_narrow_feature(
        operator, visited, ends, pilot.duration, tol * abs(np.nanmedian(pilot.sums)), pilot.anchors[:1]
    ):
        raise Declined
    hidden = _hidden(pilot, operator, np.concatenate([walks[-1].y for walks in runs]), tol)
    if len(hidden.routes):
        routes = pilot.scattered(rng.choice(hidden.routes, STARTS // 2))
        routes = routes[operator.domain.clearance(operator.points(routes)) > 0]
        visited = rng.permutation(np.concatenate([routes, visited[len(routes) :]]))
        ends = np.concatenate([ends, routes[plain.time_left(routes) < 1e-9 * pilot.duration]])
        logarithm = logarithm or (multiplicative and bool(plain.final_data(visited).min() > 0))
        operator = ChartOperator(plain.place, plain.chart, logarithm)

    level, scale = _sizes(pilot, operator, ends)
    distance, gates, outputs = pilot.speed[0] * np.sqrt(pilot.duration), NOTHING, 1
    if plain.absorbing and plain.domain.wall_count:
        gates = _gates(plain, visited, distance)
        only_walls = not plain.domain.balls and not plain.domain.cuts
        built_in = only_walls and len(outline.boundaries) == 1 and outline.boundaries[0].has_data
        outputs, scale = len(gates) + (not built_in), float(np.hypot(scale, level * built_in))
    frame = frame_of(operator, np.concatenate([rng.choice(pilot.anchors, 16), visited]), True)
    stiffness = stiffness_of(lambda y: plain.linearise(y, None).drift, visited[:256], frame.length, rng)
    plan = WidePlan(
        chart=plain.chart,
        frame=frame,
        size=_resolving(frame.length, pilot, stiffness)._replace(outputs=outputs),
        logarithm=logarithm,
        level=level,
        scale=scale or abs(level) or 1.0,
        speed=pilot.speed,
        duration=pilot.duration,
        stiffness=stiffness,
        starts=_starts(plain, pilot.anchors, visited, distance, rng),
        holds_data=holds_data,
        gates=gates,
    )
    variation = float(np.std(pilot.sums) / (abs(np.mean(pilot.sums)) + 1e-300))
    return Survey(
        plan,
        pilot.anchors,
        visited,
        ends,
        pilot.exact_steps,
        variation,
        pathwise,
        hidden,
        bool(sign_change(pilot.sums)),
        repelling,
    )


def _resolving(length: Floats, pilot: _Pilot, stiffness: float) -> WideSize:
    """A stiff drift makes layers that are thin beside the region, in space and in time."""
    flat = ~pilot.operator.domain.periodic
    layers = np.max((length / pilot.speed[0])[flat], initial=0) * np.sqrt(2 * stiffness)
    centres = 4 * int(np.clip(np.ceil(CENTRES_PER_LAYER * layers / 4), SIZE.centres / 4, MOST_CENTRES / 4))
    degrees = SIZE.degrees + 3 * (stiffness * pilot.duration > STIFF)
    return SIZE._replace(centres=centres, degrees=int(degrees) if pilot.operator.time else 1)


def _require_derivatives(operator: ChartOperator, pathwise: bool) -> None:
    """The paths give one derivative by differences, and another if their sums are continuous; none where they end."""
    for report in operator.outline.reports:
        if (order := max(report.order, report.uses_control)) > 0 and report.point is not None:
            x = report.point[None]
            ended = (operator.time and operator.time_left(x)[0] <= 0) or operator.domain.clearance(x)[0] <= 0
            in_time = operator.time and not pathwise and _reads_time_slope(operator, report)
            if order > 1 + pathwise or ended or in_time:
                raise Declined


def _reads_time_slope(operator: ChartOperator, report: Quantity) -> bool:
    assert report.point is not None
    x = np.tile(report.point, (2, 1))
    slopes = np.ones(x.shape)
    slopes[1, -1] = 2
    control = [operator.module.best(x, np.ones(2), slopes)] if operator.outline.control else []
    hessian = np.ones((2, operator.dimension, operator.dimension))
    both = getattr(operator.module, report.function)(x, np.ones(2), slopes, hessian, None, None, *control)
    return not np.allclose(both[0], both[-1], equal_nan=True)


def _gain(operator: ChartOperator, curving: float, y: Floats) -> Floats:
    return np.asarray(curving * operator.final_data(y))


def _hidden(pilot: _Pilot, operator: ChartOperator, ends: Floats, tol: float) -> HiddenData:
    """Searched from a few of the reports' points."""
    assert operator.outline.equation is not None
    found, lengths = [HiddenData.nothing(operator.dimension, ends.shape[1])], _even(2 if pilot.exact_steps else STEPS)
    points = [report.point[None] for report in operator.outline.reports if report.point is not None]
    starts = np.unique(operator.chart.coordinates(np.concatenate(points)), axis=0) if points else pilot.anchors[:1]
    starts = starts[operator.time_left(starts) > 0] if operator.time else starts[:0]
    for start in starts[np.unique(np.linspace(0, len(starts) - 1, min(len(starts), MOST_SEARCHES)).astype(int))]:
        if curving := usual_curving(operator, start[None]):
            found.append(far_rewards(pilot.plain, start, lengths, ends, partial(_gain, operator, curving), tol))
        elif operator.outline.equation.linear:
            found.append(rare_payoffs(pilot.plain, start, lengths, ends, pilot.sums, tol))
    shifts, prizes, routes = zip(*found, strict=True)
    return HiddenData(np.concatenate(shifts), max(prizes), np.concatenate(routes))


def _sizes(pilot: _Pilot, operator: ChartOperator, ends: Floats) -> tuple[float, float]:
    """The usual value of what is learnt, and its deviation."""
    assert operator.outline.equation is not None
    additive = operator.outline.equation.linear and not operator.logarithm
    outcomes = pilot.sums
    if operator.time:
        outcomes = np.append(outcomes, operator.final_data(ends[PATHS:])) if additive else operator.final_data(ends)
        if not additive and not operator.logarithm:
            outcomes = outcomes + np.resize(pilot.walks[-1].total, len(outcomes))  # the running costs
    if not np.isfinite(outcomes).mean() > 0.9:
        raise Declined
    outcomes = outcomes[np.isfinite(outcomes)]
    level, scale = (np.mean(outcomes), np.std(outcomes)) if additive else robust_moments(outcomes)
    return float(level), float(scale)


def _visited(walks: list[Walk]) -> Floats:
    return np.concatenate([walk.y[walk.weight > 0] for walk in walks])


def _until_exit(
    plain: HeunStepper, begin: Floats, normals: Callable[[int], Floats], rng: np.random.Generator
) -> tuple[list[Walk], float]:
    """The walks, and the mean time to leave. The step starts from the nearest face's, and is then fitted to that."""
    operator = plain.operator
    variance = np.sum(operator.root(begin) ** 2, axis=1).max()
    dt = float(np.quantile(operator.domain.clearance(begin), 0.9) ** 2 / variance / STEPS)
    for _ in range(8):
        if not dt > 0:
            break
        walks = host_paths(plain, begin, np.full(4 * STEPS, dt), normals, rng)
        alive = np.array([np.mean(np.minimum(walk.weight, 1)) for walk in walks])
        if alive[-1] < 0.1 and alive.sum() > STEPS / 3:
            return walks, float(dt * alive.sum())
        dt *= 3 if alive[-1] >= 0.1 else alive.sum() / STEPS
    raise Declined


def _varies_by_factors(operator: ChartOperator, walks: list[Walk]) -> bool:
    """Positive data that the paths find at very different heights, as a density's, are learnt by their logarithm."""
    data = np.concatenate([operator.final_data(walk.y) for walk in walks[::6]])
    ends = walks[-1].weight * operator.final_data(walks[-1].y)
    ends = ends[np.isfinite(ends)]
    return bool(not np.any(data < 0) and data[0] > 0 and len(ends) and np.median(ends) < 0.5 * np.mean(ends))


def _inside(operator: ChartOperator, visited: Floats, count: int, rng: np.random.Generator) -> Floats:
    """Points all over a bounded domain, and about the paths in another."""
    points = rng.choice(visited, count)
    if operator.domain.finite.all():
        points[:, : operator.dimension] = uniform(operator.domain, count, rng, operator.outline.factors[0].span)
    return points


def _on_faces(plain: HeunStepper, visited: Floats, ends: Floats, duration: float, rng: np.random.Generator) -> Floats:
    """The points where the paths would leave from their last places, or meet the data."""
    operator, dt = plain.operator, np.full(len(ends), duration)
    exits = plain.exit_point(ends, ends, 0 * dt, plain.touches(ends, ends, dt / STEPS), rng.random(len(ends)))
    if operator.time:
        exits[::2], exits[1::2, -1] = ends[::2], rng.choice(visited[:, -1], len(ends) // 2)
    return np.asarray(exits)


def _gates(operator: ChartOperator, visited: Floats, distance: Floats) -> Floats:
    lengths = np.outer(GATE_SCALES, distance)
    heights = log_gates(operator, visited, lengths)[0]
    return np.column_stack([lengths, np.quantile(heights, 0.9, axis=0)])


def _starts(
    operator: ChartOperator, anchors: Floats, visited: Floats, distance: Floats, rng: np.random.Generator
) -> Floats:
    size, starts = operator.dimension, rng.choice(anchors, STARTS)
    near = starts.copy()
    near[:, :size] += SPREAD * distance * rng.standard_normal((STARTS, size)) * rng.random((STARTS, 1))
    far = rng.choice(visited, STARTS)
    far[:, :size] += SPREAD * distance * rng.standard_normal((STARTS, size)) * (not operator.absorbing)
    moved = np.where(rng.random((STARTS, 1)) < ROAMING * (1 + operator.absorbing), far, near)
    allowed = operator.domain.clearance(operator.points(moved)) > 0
    if operator.time:
        allowed &= operator.time_left(moved) > 0
    return np.asarray(np.where(allowed[:, None], moved, starts))
