"""What the data hold far from the usual paths: rare payoffs, and far rewards that a control should go for."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from martdsl.methods.martingale.wide.ending.nonlinearity import usual_curving
from martdsl.numerics.hidden import find_hidden
from martdsl.numerics.outliers import find_outliers
from martdsl.paths.coupled import HeunStepper, host_paths
from martdsl.paths.linearised import ChartOperator
from martdsl.symbolic.outline import Floats

RADII = np.array([3.5, 4, 4.5, 5, 6, 7, 8.5, 10, 12, 15, 20])  # of the Brownian motion's end, along a ray
RARE = 3.5  # nearer ends are met often enough
MET = 1e-3  # a feature that this share of the paths meet shows in the first batch's noise
MOST_AXES = 100  # that get rays of their own
MOST_SHIFTS = 6
FARTHEST = 14.0  # deviations of the paths' ends, within which the data are searched by intervals
NEGLIGIBLE = 0.01  # of the tolerance
BARRIER = 3.0  # in the logarithm of a path's chance: the usual paths do not cross a higher one often enough
SEARCH_BUDGET = 20_000  # enclosures


class HiddenData(NamedTuple):
    shifts: Floats  # (m, D): ends of the Brownian motion about which a linear problem's paths are also drawn
    prize: float  # the data times the equation's curving that some path must reach, or -inf
    routes: Floats  # points on the way to both, in the chart

    @staticmethod
    def nothing(size: int, columns: int) -> "HiddenData":
        return HiddenData(np.zeros((0, size)), -np.inf, np.zeros((0, columns)))


def _straight(plain: HeunStepper, start: Floats, lengths: Floats, ends: Floats) -> tuple[Floats, Floats]:
    """The points (steps, n, columns) and the sums of the paths whose noise goes straight to `ends`."""
    shares = lengths * np.append(1, np.cumprod(1 - lengths)[:-1])
    walks = host_paths(
        plain, np.tile(start, (len(ends), 1)), lengths, lambda k: ends * np.sqrt(shares[k]), np.random.default_rng(0)
    )
    return np.stack([walk.y for walk in walks]), plain.finish(None, walks[-1])


def _outlying(plain: HeunStepper, ends: Floats) -> Floats:
    """The tops and bottoms of the data that lie far outside the range which these ends have seen."""
    operator, size = plain.operator, plain.operator.dimension
    ends = ends[np.isfinite(ends).all(axis=1)]
    centre, reach, seen = np.median(ends, axis=0), FARTHEST * ends.std(axis=0), operator.final_data(ends)
    reach[size:] = 0
    lower, upper = (operator.points(corner[None]) for corner in (centre - reach, centre + reach))
    lower[:, :size], upper[:, :size] = (
        np.maximum(lower[:, :size], operator.domain.lower),
        np.minimum(upper[:, :size], operator.domain.upper),
    )
    low, high, data, found = seen.min(), seen.max(), operator.module.time_data, []
    for one_side in (lambda x: np.minimum(data(x)[:, 0], high), lambda x: np.maximum(data(x)[:, 0], low)):
        found.append(
            find_outliers(one_side, lower, upper, np.array([low]), np.array([high]), SEARCH_BUDGET)[0][:MOST_SHIFTS]
        )
    return operator.chart.coordinates(np.concatenate(found))


def _aimed(plain: HeunStepper, start: Floats, lengths: Floats, targets: Floats) -> tuple[Floats, Floats]:
    """Brownian ends that take the paths to the targets, as far as the paths are linear; and the map that gives them."""
    size = plain.operator.dimension
    reached = _straight(plain, start, lengths, np.eye(size + 1, size, -1))[0][-1, :, :size]
    response = np.nan_to_num(reached[1:] - reached[0], posinf=0, neginf=0)
    return (targets[:, :size] - reached[0]) @ np.linalg.pinv(response), response


def _nearer(plain: HeunStepper, targets: Floats, ends: Floats) -> Floats:
    """A top may be a long ridge. Each entry of a target goes back to the usual ends' if the data hardly notice."""
    data, centre = plain.operator.final_data, np.median(ends, axis=0)
    usual, heights = np.median(data(ends)), data(targets)
    for axis in range(plain.operator.dimension):
        trial = np.where(np.arange(targets.shape[1]) == axis, centre, targets)
        targets = np.where(((data(trial) - usual) / (heights - usual) > 0.9)[:, None], trial, targets)
    return targets


def rare_payoffs(
    plain: HeunStepper, start: Floats, lengths: Floats, ends: Floats, sums: Floats, tol: float
) -> HiddenData:
    """Of a linear problem: rays along which the sums grow faster than the paths thin out."""
    operator, size = plain.operator, plain.operator.dimension
    aimed, response = _aimed(plain, start, lengths, _nearer(plain, _outlying(plain, ends), ends))
    normals = [np.eye(size)[:MOST_AXES]]
    for name in ("time_data", "kinks", "features"):
        if hasattr(operator.module, name):
            normals.append(np.mean(operator.jet(name, ends[:64]).gradient[..., :size], axis=0))
    rays = np.concatenate([np.concatenate(normals) @ response.T, aimed])
    rays = rays[np.isfinite(rays).all(axis=1) & rays.any(axis=1)]
    rays = np.concatenate([rays, -rays]) / np.linalg.norm(np.concatenate([rays, rays]), axis=1, keepdims=True)
    tried = np.concatenate([(rays[:, None] * RADII[:, None]).reshape(-1, size), aimed])
    sizes, radii = np.abs(_straight(plain, start, lengths, tried)[1] - np.median(sums)), np.linalg.norm(tried, axis=1)
    shares = np.nan_to_num(np.log(sizes), nan=-np.inf, posinf=-np.inf) - radii**2 / 2
    # A place is hidden if it holds more of the variance than all that the usual paths saw, and enough of the mean.
    hidden = (shares + radii**2 / 4 > np.log(sums.std())) & (shares > np.log(NEGLIGIBLE * tol * abs(sums.mean())))
    hidden &= radii >= RARE
    shifts: list[Floats] = []
    for index in np.argsort(-shares):
        apart = all(tried[index] @ other < 0.7 * radii[index] * np.linalg.norm(other) for other in shifts)
        if (
            hidden[index]
            and apart
            and len(shifts) < MOST_SHIFTS
            and shares[index] > shares[hidden].max() + np.log(NEGLIGIBLE * tol)
        ):
            shifts.append(tried[index])
    if not shifts:
        return HiddenData.nothing(size, len(start))
    return HiddenData(
        np.array(shifts), -np.inf, _straight(plain, start, lengths, np.array(shifts))[0].reshape(-1, len(start))
    )


def far_rewards(
    plain: HeunStepper, start: Floats, lengths: Floats, ends: Floats, gain: Callable[[Floats], Floats], tol: float
) -> HiddenData:
    """Of a control problem: outliers of the data that are worth the cost of steering there, behind a barrier.

    `gain` is the data in units of the logarithm of a path's chance.
    """
    size, ends = plain.operator.dimension, ends[np.isfinite(gain(ends))]
    targets = _outlying(plain, ends)
    targets = _nearer(plain, targets[gain(targets) > gain(ends).max()], ends)
    if not len(targets):
        return HiddenData.nothing(size, len(start))
    best = ends[np.argsort(-gain(ends))[:16]]
    ways = best[:, None] + np.linspace(0, 1, 17)[:, None, None, None] * (targets - best[:, None])
    points = ways.reshape(-1, len(start))
    scores = (gain(points) - np.sum(_aimed(plain, start, lengths, points)[0] ** 2, axis=1) / 2).reshape(ways.shape[:3])
    # Where the way is uphill, the paths' own policy finds it.
    barrier = np.min(np.minimum(scores[0], scores[-1]) - scores.min(axis=0), axis=0)
    worth = (barrier > BARRIER) & (scores[-1, 0] > scores[0].max() + np.log(NEGLIGIBLE * tol))
    if not worth.any():
        return HiddenData.nothing(size, len(start))
    routes = start + np.linspace(0, 1, 24)[:, None, None] * (targets[worth] - start)
    prize = float(gain(targets[worth]).max() + gain(ends).max()) / 2
    return HiddenData(np.zeros((0, size)), prize, routes.reshape(-1, len(start)))


def has_narrow_feature(
    operator: ChartOperator, visited: Floats, ends: Floats, duration: float, allowed: float, start: Floats
) -> bool:
    """Whether the data or the source hold a bump that is too narrow for the paths to meet, and yet may count."""
    module, size, curving = operator.module, operator.dimension, usual_curving(operator, start)
    searches: list[tuple[Callable[[Floats], Floats], Floats, float]]
    searches = [(lambda x: module.time_data(x)[:, 0], ends, 1.0)] if operator.time else []
    if operator.outline.control:
        resting = module.best(operator.points(start), np.zeros(1), 0 * start)
        searches.append((lambda x: module.running_cost(x, np.tile(resting, (len(x), 1))), visited, duration))
    else:
        searches.append((lambda x: module.lower_order(x, np.zeros(len(x)), np.zeros(x.shape)), visited, duration))
    for function, cloud, exposure in searches:
        x = operator.points(cloud[np.isfinite(cloud).all(axis=1)][:1024])
        centre, spread, seen = x.mean(axis=0), x.std(axis=0), function(x)
        lower, upper = (
            np.minimum(centre - RARE * spread, x.min(axis=0)),
            np.maximum(centre + RARE * spread, x.max(axis=0)),
        )
        lower[:size], upper[:size] = (
            np.maximum(lower[:size], operator.domain.lower),
            np.minimum(upper[:size], operator.domain.upper),
        )
        lower[size:], upper[size:] = x[:, size:].min(axis=0), x[:, size:].max(axis=0)
        tops, widths = find_hidden(function, lower, upper, x)
        if not len(tops):
            continue
        narrow = widths[:, :size] < spread[:size]
        squares = ((tops - centre)[:, :size] / spread[:size]) ** 2
        chances = np.prod(np.where(narrow, widths[:, :size] / spread[:size] / 2 * np.exp(-squares / 2), 1), axis=1)
        heights = function(tops) - np.median(seen)
        if curving and not operator.logarithm:
            heights = np.expm1(curving * heights * exposure) / curving / exposure
        if np.any((chances < MET) & (np.abs(heights) * chances * exposure > allowed / 10)):
            return True
    return False
