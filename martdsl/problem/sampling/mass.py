"""Where a density's mass lies, at any scale, and whether it is finite."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from martdsl.codegen.program import Program
from martdsl.errors import MartError
from martdsl.numerics.hidden import find_hidden
from martdsl.numerics.outliers import find_outliers
from martdsl.problem.domain import Domain
from martdsl.problem.place import on_host
from martdsl.problem.sampling.points import uniform, uniform_in_factors, unit_vectors
from martdsl.symbolic.outline import Floats, Normal

STARTS = 512
CLIMBS = 150
FAR = 1e30
NEGLIGIBLE = 20.0  # a mode whose log-mass is this far below the greatest
MOST_MODES = 24  # that get a Gaussian of their own; more are left to the tempering
SEARCHED = 1e3  # spreads of the modes found, around them, within which the formula is searched for others
HEAVY_FALL = 80.0  # a log-density that falls less over 1,000 widths decays as a power below 12


class Target:
    """The log-density in free coordinates y, which have no walls.

    An interval is logistic in y, and a half-line exponential. A line with heavy tails is a hyperbolic sine, which makes
    them exponential. The result is -inf outside a ball or a cut.
    """

    def __init__(self, program: Program) -> None:
        assert program.outline.density is not None
        self.module, self.span, self.domain = program.host, program.outline.density.span, Domain(on_host(program))
        lower, upper = self.domain.lower, self.domain.upper
        self.closed = self.domain.finite
        self.half = ~self.closed & (np.isfinite(lower) | np.isfinite(upper))
        self.wall = np.where(np.isfinite(lower), lower, upper)
        self.side = np.where(self.closed, upper - lower, np.where(np.isfinite(lower), 1.0, -1.0))
        self.heavy = np.zeros(len(lower), bool)

    def stretch(self, heavy: NDArray[np.bool_], centre: Floats, widths: Floats) -> None:
        self.heavy, self.wall, self.side = heavy, np.where(heavy, centre, self.wall), np.where(heavy, widths, self.side)

    def position(self, y: Floats) -> Floats:
        x, closed, half = y.copy(), self.closed, self.half
        x[:, closed] = self.wall[closed] + self.side[closed] / (1 + np.exp(-y[:, closed]))
        x[:, half] = self.wall[half] + self.side[half] * np.exp(y[:, half])
        x[:, self.heavy] = self.wall[self.heavy] + self.side[self.heavy] * np.sinh(y[:, self.heavy])
        return x

    def free(self, x: Floats) -> Floats:
        share = (x - self.wall) / self.side
        opened = np.where(self.heavy, np.arcsinh(share), x)
        return np.where(self.closed, np.log(share / (1 - share)), np.where(self.half, np.log(share), opened))

    def pulled_back(self, x: Floats, logs: Floats, slopes: Floats) -> tuple[Floats, Floats]:
        """A log-density of x and its gradient, as those of y."""
        share = (x - self.wall) / self.side
        if (walled := self.closed | self.half).any():
            rest = np.where(self.closed, 1 - share, 1.0)
            logs = logs + np.log(share * rest)[:, walled].sum(axis=1)
            slopes = np.where(walled, slopes * self.side * share * rest + rest - self.closed * share, slopes)
        if self.heavy.any():
            cosh = np.hypot(1, share)
            logs = logs + np.log(cosh[:, self.heavy]).sum(axis=1)
            slopes = np.where(self.heavy, slopes * self.side * cosh + share / cosh, slopes)
        return logs, slopes

    def __call__(self, y: Floats) -> tuple[Floats, Floats]:
        x = self.position(y)
        logs, slopes = self.pulled_back(x, self.module.log_density(x), self.module.log_density_gradient(x))
        inside = np.isfinite(logs)
        if self.domain.balls or self.domain.cuts:
            inside &= self.domain.clearance(x) > 0
        return np.where(inside, logs, -np.inf), np.where(np.isfinite(slopes), slopes, 0.0)


def refuse_mass(target: Target, why: str) -> MartError:
    remedy = "make it decay in every direction, or bound the domain"
    return MartError(f"the density cannot be normalised, as its integral is not finite: {why}", target.span, remedy)


class Mode(NamedTuple):
    """Laplace's approximation, in the free coordinates."""

    peak: Floats
    root: Floats  # the covariance's lower Cholesky factor
    log_mass: float

    def distances(self, y: Floats) -> Floats:
        """In standard deviations."""
        return np.asarray(np.linalg.norm(np.linalg.solve(self.root, (y - self.peak).T), axis=0))


class Survey(NamedTuple):
    reference: Normal  # it reaches every mode found
    seeds: Floats  # points where the density is positive
    modes: list[Mode]


def survey(target: Target, rng: np.random.Generator) -> Survey:
    """Climbs from starts at every scale, and from what a search of the formula shows them to have missed."""
    starts = _starts(target, rng)
    peaks, heights = _peaks(target, starts)
    widths = _widths(target, peaks[0])
    _check_tails(target, peaks[0], widths, rng)
    axes = 1e3 * np.diag(widths)
    falls = heights[0] - np.maximum(target(peaks[0] + axes)[0], target(peaks[0] - axes)[0])
    if (heavy := (falls < HEAVY_FALL) & ~target.closed & ~target.half).any():
        places = target.position(starts), target.position(peaks)
        target.stretch(heavy, peaks[0], widths)
        starts = target.free(places[0])
        peaks, heights = _peaks(target, target.free(places[1]))
        widths = _widths(target, peaks[0])
    modes = _modes(target, _settled(target, peaks, heights, widths))
    if len(hidden := _hidden(target, modes, rng)):
        modes = _modes(target, np.vstack([_climb(target, hidden, 1e-6), [mode.peak for mode in modes]]))
    peaks = np.vstack([_settled(target, peaks, heights, widths), [mode.peak for mode in modes]])
    low, high = peaks.min(axis=0), peaks.max(axis=0)
    spread = np.hypot(1.5 * widths, (high - low) / 2)
    if target.domain.balls or target.domain.cuts:  # their edge may pin the peak, and so hide its width
        spread = np.where(target.closed, np.maximum(spread, np.minimum(starts.std(axis=0), 2.0)), spread)
    return Survey(Normal((low + high) / 2, spread), starts, modes)


def _peaks(target: Target, starts: Floats) -> tuple[Floats, Floats]:
    """Where climbs end, and their heights, the highest first."""
    peaks = _climb(target, starts)
    heights = target(peaks)[0]
    if heights.max() > FAR**3 or np.abs(peaks[np.argmax(heights)]).max() > FAR:
        raise refuse_mass(target, "it grows without bound")
    order = np.argsort(-heights)[: np.sum(heights > heights.max() - NEGLIGIBLE - 10 * peaks.shape[1])]
    return peaks[order], heights[order]


def _settled(target: Target, peaks: Floats, heights: Floats, widths: Floats) -> Floats:
    """A low peak counts only if it is one, and not a climber that has yet to arrive."""
    return np.asarray(peaks[(np.abs(target(peaks)[1] * widths).max(axis=1) < 0.5) | (heights > heights[0] - 3)])


def _modes(target: Target, peaks: Floats) -> list[Mode]:
    """The distinct ones that hold any mass to speak of, the heaviest first."""
    peaks, modes = peaks[np.argsort(-target(peaks)[0])], list[Mode]()
    for _ in range(2 * MOST_MODES):
        if not len(peaks):
            break
        mode = _laplace(target, peaks[0])
        # A narrow mode may stand on the flank of a wide one, so the two must be near by the measure of both.
        if not any(max(mode.distances(other.peak[None]), other.distances(mode.peak[None])) < 1 for other in modes):
            modes.append(mode)
        peaks = peaks[1:][mode.distances(peaks[1:]) > 1]
    modes.sort(key=lambda mode: -mode.log_mass)
    return [mode for mode in modes[:MOST_MODES] if not mode.log_mass < modes[0].log_mass - NEGLIGIBLE]


def _laplace(target: Target, peak: Floats) -> Mode:
    """The curvature is taken across the mode's own width, so a flat top or a cusp has one too."""
    size, radii = len(peak), np.geomspace(1 / FAR, FAR, 300)
    axes, height = np.vstack([np.eye(size), -np.eye(size)]), target(peak[None])[0][0]
    low, high = np.zeros(2 * size, int), np.full(2 * size, len(radii) - 1)
    while np.any(high - low > 1):
        middle = (low + high) // 2
        fallen = ~(target(peak + radii[middle, None] * axes)[0] > height - 0.5)
        low, high = np.where(fallen, low, middle), np.where(fallen, middle, high)
    widths = radii[high].reshape(2, size).mean(axis=0)
    ahead, behind = np.split(target(peak + axes * widths / 2)[1] * widths, 2)
    curvatures, turn = np.linalg.eigh((behind - ahead + (behind - ahead).T) / 2)
    curvatures = np.where(curvatures > 1e-9, curvatures, 1.0)
    stepped = peak + widths * (turn @ (target(peak[None])[1][0] * widths @ turn / curvatures))
    if (higher := target(stepped[None])[0][0]) > height:
        peak, height = stepped, higher
    root = widths[:, None] * np.linalg.cholesky((turn / curvatures) @ turn.T + 1e-6 * np.eye(size))
    return Mode(peak, root, float(height + np.log(np.diag(root)).sum()))


def _hidden(target: Target, modes: list[Mode], rng: np.random.Generator) -> Floats:
    """Bumps of the formula that draws from the known modes do not meet, by interval arithmetic."""
    size = len(modes[0].peak)
    draws = np.vstack([mode.peak + rng.standard_normal((2000 // len(modes), size)) @ mode.root.T for mode in modes])
    draws = np.vstack([draws, [mode.peak for mode in modes]])
    x, function, found = target.position(draws[np.isfinite(target(draws)[0])]), target.module.log_density, []
    middle, spread, top = np.median(x, axis=0), np.ptp(np.quantile(x, [0.05, 0.95], axis=0), axis=0), function(x).max()
    for reach in (3.0, SEARCHED):
        lower = np.maximum(middle - reach * spread, target.domain.lower)
        upper = np.minimum(middle + reach * spread, target.domain.upper)
        found.append(find_hidden(function, lower, upper, x)[0])
    found.append(find_outliers(lambda x: np.maximum(function(x), top - 1), lower, upper, top - 1, top, 20_000)[0])
    points = target.free(np.vstack(found))
    return np.asarray(points[np.isfinite(target(points)[0])])


def _starts(target: Target, rng: np.random.Generator) -> Floats:
    """Uniform on bounded sides, and on open ones at every scale, most of them moderate."""
    domain = target.domain
    if domain.finite.all():
        y = target.free(uniform(domain, 8 * STARTS, rng, target.span))
    else:
        x = uniform_in_factors(domain, 8 * STARTS, rng)
        away = 10 ** np.clip(1.5 * rng.standard_t(2, (len(x), 1)), -20, 20) * rng.standard_normal(x.shape)
        y = np.where(target.closed, target.free(x), np.where(target.half, np.log(np.abs(away)), away))
    y = y[target(y)[0] > -np.inf]
    if not len(y):
        remedy = "check that it is positive somewhere in the domain, or write it as the exp of its logarithm"
        raise MartError("the density is 0 or undefined at every point that was tried", target.span, remedy)
    return np.asarray(y[: max(64, STARTS * 20 // max(20, y.shape[1]))])


def _climb(target: Target, y: Floats, first_step: float = 0.1) -> Floats:
    """Ascent with a step for each coordinate that grows while its slope keeps its sign, so no scale is assumed."""
    steps, (heights, slopes) = first_step * np.abs(y) + 1e-30, target(y)
    for _ in range(CLIMBS):
        tried = y + steps * np.sign(slopes)
        new_heights, new_slopes = target(tried)
        better = (new_heights >= heights)[:, None]
        steps = steps * np.where(slopes * new_slopes > 0, np.where(better, 2.0, 0.7), 0.4)
        y, slopes = np.where(better, tried, y), np.where(better, new_slopes, slopes)
        heights = np.maximum(heights, new_heights)
    return y


def _widths(target: Target, peak: Floats) -> Floats:
    """The distance along each axis at which a ray from the peak holds the most mass for each doubling."""
    axes, radii = np.vstack([np.eye(len(peak)), -np.eye(len(peak))]), np.geomspace(1 / FAR, FAR, 200)[:, None]
    logs = np.array([target(peak + radius * axes)[0] for radius in radii])
    for power in (1, len(peak)):  # at a pole the rays' mass may diverge and yet the whole be finite
        masses = logs + power * np.log(radii)
        most = masses.max(axis=0) - 1e-3
        if np.any(masses[-1] > most):
            raise refuse_mass(target, "it does not decay along an axis")
        if not np.any(masses[0] > most) or logs[0].max() < logs[10].max() + 1:
            return np.asarray(radii[masses.argmax(axis=0)].reshape(2, -1).max(axis=0))
    raise refuse_mass(target, "it has a pole that holds infinite mass")


def _check_tails(target: Target, peak: Floats, widths: Floats, rng: np.random.Generator) -> None:
    """Far out, the mass in a shell or along an axis must fall as the distance grows."""
    size, opened = len(peak), ~target.closed & ~target.half
    axes, rays = np.vstack([np.eye(size), -np.eye(size)]), unit_vectors(64, size, rng) * opened
    directions = np.vstack([axes, rays]) * np.where(opened, 1e5 * widths, 1.0)
    powers = np.concatenate([np.tile(opened, 2), np.full(len(rays), opened.sum())])
    near, far = (target(peak + reach * directions)[0] + powers * np.log(reach) for reach in (10.0, 30.0))
    unbounded = np.append(np.ones(len(axes), bool), np.full(len(rays), opened.any()))
    if np.any(unbounded & (far > near - 1e-3) & ((far > -np.inf) & (powers > 0) | (far > target(peak[None])[0] - 2))):
        raise refuse_mass(target, "its tails decay too slowly")
