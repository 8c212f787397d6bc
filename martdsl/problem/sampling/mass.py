"""Where a density's mass lies, at any scale, and whether it is finite."""

import numpy as np

from martdsl.codegen.program import Program
from martdsl.errors import MartError
from martdsl.problem.domain import Domain
from martdsl.problem.place import on_host
from martdsl.problem.sampling.points import uniform, uniform_in_factors, unit_vectors
from martdsl.symbolic.outline import Floats, Normal

STARTS = 512
CLIMBS = 150
FAR = 1e30
NEGLIGIBLE = 20.0  # a mode whose log-mass is this far below the greatest


class Target:
    """The log-density in free coordinates y, which have no walls.

    An interval is logistic in y, and a half-line exponential. The result is -inf outside a ball or a cut.
    """

    def __init__(self, program: Program) -> None:
        assert program.outline.density is not None
        self.module, self.span, self.domain = program.host, program.outline.density.span, Domain(on_host(program))
        lower, upper = self.domain.lower, self.domain.upper
        self.closed = self.domain.finite
        self.half = ~self.closed & (np.isfinite(lower) | np.isfinite(upper))
        self.wall = np.where(np.isfinite(lower), lower, upper)
        self.side = np.where(self.closed, upper - lower, np.where(np.isfinite(lower), 1.0, -1.0))

    def position(self, y: Floats) -> Floats:
        x, closed, half = y.copy(), self.closed, self.half
        x[:, closed] = self.wall[closed] + self.side[closed] / (1 + np.exp(-y[:, closed]))
        x[:, half] = self.wall[half] + self.side[half] * np.exp(y[:, half])
        return x

    def free(self, x: Floats) -> Floats:
        share = (x - self.wall) / self.side
        return np.where(self.closed, np.log(share / (1 - share)), np.where(self.half, np.log(share), x))

    def __call__(self, y: Floats) -> tuple[Floats, Floats]:
        x = self.position(y)
        logs, slopes = self.module.log_density(x), self.module.log_density_gradient(x)
        if (walled := self.closed | self.half).any():
            share = (x - self.wall) / self.side
            rest = np.where(self.closed, 1 - share, 1.0)
            logs = logs + np.log(share * rest)[:, walled].sum(axis=1)
            slopes = np.where(walled, slopes * self.side * share * rest + rest - self.closed * share, slopes)
        inside = np.isfinite(logs)
        if self.domain.balls or self.domain.cuts:
            inside &= self.domain.clearance(x) > 0
        return np.where(inside, logs, -np.inf), np.where(np.isfinite(slopes), slopes, 0.0)


def refuse_mass(target: Target, why: str) -> MartError:
    remedy = "make it decay in every direction, or bound the domain"
    return MartError(f"the density cannot be normalised, as its integral is not finite: {why}", target.span, remedy)


def covering_law(target: Target, rng: np.random.Generator) -> tuple[Normal, Floats]:
    """A Gaussian that reaches every mode found, and some points where the density is positive."""
    starts = _starts(target, rng)
    peaks = _climb(target, starts)
    heights = target(peaks)[0]
    if heights.max() > FAR**3 or np.abs(peaks[np.argmax(heights)]).max() > FAR:
        raise refuse_mass(target, "it grows without bound")
    order = np.argsort(-heights)[: np.sum(heights > heights.max() - NEGLIGIBLE - 3 * peaks.shape[1])]
    peaks, heights = peaks[order], heights[order]
    widths = _widths(target, peaks[0])
    _check_tails(target, peaks[0], widths, rng)
    # A low peak counts only if it is one, and not a climber that has yet to arrive.
    settled = np.abs(target(peaks)[1] * widths).max(axis=1) < 0.5
    peaks = peaks[settled | (heights > heights[0] - 3)]
    low, high = peaks.min(axis=0), peaks.max(axis=0)
    spread = np.hypot(1.5 * widths, (high - low) / 2)
    if target.domain.balls or target.domain.cuts:  # their edge may pin the peak, and so hide its width
        spread = np.where(target.closed, np.maximum(spread, np.minimum(starts.std(axis=0), 2.0)), spread)
    return Normal((low + high) / 2, spread), starts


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


def _climb(target: Target, y: Floats) -> Floats:
    """Ascent with a step for each coordinate that grows while its slope keeps its sign, so no scale is assumed."""
    steps, (heights, slopes) = 0.1 * np.abs(y) + 1e-30, target(y)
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
