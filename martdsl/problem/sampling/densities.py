"""Sampling a density that is known up to a constant: tempering from a wide Gaussian, then Hamiltonian moves."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from martdsl.codegen.program import Program
from martdsl.problem.sampling.laws import draw
from martdsl.problem.sampling.mass import Mode, Survey, Target, refuse_mass, survey
from martdsl.problem.sampling.quadrature import effective_count
from martdsl.symbolic.outline import Floats, Law, Normal

WALKERS = 4096
LEAPS = 5
MOST_STAGES = 400
MOST_SWEEPS = 60
MEMORY = 0.05  # the correlation below which two states of a walker count as independent
STRANDED = 30.0  # the factor by which Laplace's approximation of a mode's mass may be off
VALLEY = 5.0  # in the log-density: a shallower one does not keep walkers apart
MODE_JUMPS = 0.3  # the share of the jumps that aim at the modes as the survey found them


class Draws(NamedTuple):
    points: Floats  # equal stretches of the rows are independent of each other, up to the number that was asked for
    stranded: bool = False  # a mode was found that the walkers could not fill


def sample_density(
    program: Program, count: int, rng: np.random.Generator, out_of_time: Callable[[], bool] = lambda: False
) -> Floats:
    """`count` nearly independent points of the domain, as rows. A formula gives fewer if time runs out."""
    density = program.outline.density
    assert density is not None
    if density.samples is not None:
        return rng.choice(density.samples, count, replace=count > len(density.samples))
    points = sample_in_stretches(program, count, 1, rng, out_of_time).points
    return points if density.law else rng.permutation(points)


def sample_in_stretches(
    program: Program, count: int, stretches: int, rng: np.random.Generator, out_of_time: Callable[[], bool]
) -> Draws:
    """From a law or a formula. What a walker remembers of its past stays within one stretch."""
    density = program.outline.density
    assert density is not None
    if density.law is not None:
        return Draws(draw(density.law, count, rng))
    with np.errstate(all="ignore"):
        target = Target(program)
        found = survey(target, rng)
        walkers = _tempered(target, found, rng)
        sweeps = walkers.sweeps_to_forget()
        batches = [walkers.y]
        # Walkers that stay in their modes share the errors of those modes' weights, so each stretch has its own.
        wanted = -(-count // WALKERS) if sweeps else stretches * -(-count // (WALKERS * stretches))
        while len(batches) < wanted and not out_of_time():
            if sweeps is None:
                walkers = _tempered(target, found, rng)
            for _ in range(sweeps or 2):
                walkers.sweep()
            batches.append(walkers.y)
        y = np.stack(batches, axis=1 if sweeps else 0).reshape(-1, walkers.y.shape[1])
        y = y[np.arange(min(count, len(y))) * len(y) // min(count, len(y))]
        return Draws(target.position(y), _stranded(target, found.modes, y[:: 1 + len(y) // 20_000]))


def _stranded(target: Target, modes: list[Mode], y: Floats) -> bool:
    """Whether a mode beyond a valley has far fewer points than Laplace's approximation of its mass would give it."""
    masses = np.exp([mode.log_mass - modes[0].log_mass for mode in modes])
    nearest = np.argmin([mode.distances(y) ** 2 / 2 + np.log(np.diag(mode.root)).sum() for mode in modes], axis=0)
    counts = np.bincount(nearest, minlength=len(modes))
    home = modes[int(np.argmax(counts))].peak
    for mode, expected, count in zip(modes, masses / masses.sum() * len(y), counts, strict=True):
        line = target(np.linspace(home, mode.peak, 65))[0]
        if expected > STRANDED * (count + 3) and line.min() < min(line[0], line[-1]) - VALLEY:
            return True
    return False


class Mixture(NamedTuple):
    """Gaussians fitted to the walkers. Jumps drawn from it cross between modes, and so mend their weights."""

    weights: Floats
    means: Floats  # (K, D)
    roots: Floats  # (K, D, D): lower Cholesky factors
    inverses: Floats

    def log_parts(self, y: Floats) -> Floats:
        white = (y - self.means[:, None]) @ self.inverses.mT
        logs = np.log(self.weights) - np.log(np.diagonal(self.roots, axis1=1, axis2=2)).sum(axis=1)
        return np.asarray(logs[:, None] - np.einsum("knd,knd->kn", white, white) / 2)

    def log_density(self, y: Floats) -> Floats:
        parts = self.log_parts(y)
        top = parts.max(axis=0)
        return np.asarray(top + np.log(np.exp(np.maximum(parts - top, -50)).sum(axis=0)))

    def draw(self, count: int, rng: np.random.Generator) -> Floats:
        parts = tuple(Normal(mean, root) for mean, root in zip(self.means, self.roots, strict=True))
        return draw(Law(self.weights, parts), count, rng)


class Walkers:
    """A population under `reference^(1 - heat) × density^heat`, in the target's free coordinates."""

    def __init__(self, target: Target, reference: Normal, y: Floats, rng: np.random.Generator) -> None:
        self.target, self.reference, self.y, self.rng = target, reference, y, rng
        self.heat, self.step = 0.0, 0.7
        self.jumps: Mixture | None = None
        self.root = np.diag(reference.spread)

    def log_reference(self, y: Floats) -> Floats:
        return np.asarray(-np.sum(((y - self.reference.mean) / self.reference.spread) ** 2, axis=1) / 2)

    def blend(self, y: Floats) -> tuple[Floats, Floats]:
        """The tempered log-density and its gradient."""
        logs, slopes = self.target(y)
        if self.heat == 1:
            return logs, slopes
        pull = (self.reference.mean - y) / self.reference.spread**2
        blended = np.where(np.isfinite(logs), self.heat * logs + (1 - self.heat) * self.log_reference(y), -np.inf)
        return blended, self.heat * slopes + (1 - self.heat) * pull

    def adapt(self) -> None:
        """Gradients show the width of a mode, where the walkers' covariance shows the distance between modes."""
        spread = self.y.std(axis=0) + 1e-300
        slopes = self.blend(self.y)[1] * spread
        sizes = np.linalg.norm(slopes, axis=1, keepdims=True)
        slopes = slopes * np.minimum(1, 3 * np.quantile(sizes, 0.9) / (sizes + 1e-300))
        correlation = np.atleast_2d(np.cov(self.y / spread, rowvar=False)) + 1e-12 * np.eye(len(spread))
        precisions, axes = np.linalg.eigh((slopes.T @ slopes / WALKERS + np.linalg.inv(correlation)) / 2)
        self.root = spread[:, None] * axes / np.sqrt(np.maximum(precisions, 1e-12))

    def sweep(self, tune: bool = False) -> None:
        y, rng = self.y, self.rng
        logs, slopes = self.blend(y)
        steps = self.step * np.exp(rng.uniform(-1.2, 0.4, (WALKERS, 1)))
        momenta = rng.standard_normal(y.shape)
        before = logs - np.sum(momenta**2, axis=1) / 2
        for leap in range(LEAPS):
            momenta = momenta + steps * (slopes @ self.root) * (1 if leap else 0.5)
            y = y + steps * (momenta @ self.root.T)
            moved_logs, slopes = self.blend(y)
        momenta = momenta + steps * (slopes @ self.root) / 2
        accepted = np.log(rng.random(WALKERS)) < moved_logs - np.sum(momenta**2, axis=1) / 2 - before
        self.y, logs = np.where(accepted[:, None], y, self.y), np.where(accepted, moved_logs, logs)
        if tune:
            self.step = min(self.step * np.exp(2 * (accepted.mean() - 0.7)), 1.0)
        if self.jumps:
            y = self.jumps.draw(WALKERS, rng)
            odds = self.blend(y)[0] - logs + self.jumps.log_density(self.y) - self.jumps.log_density(y)
            self.y = np.where((np.log(rng.random(WALKERS)) < odds)[:, None], y, self.y)

    def sweeps_to_forget(self, most: int = MOST_SWEEPS, memory: float = MEMORY) -> int | None:
        """Sweeps until no coordinate's rank, nor the density's, recalls where it began. None if `most` do not do."""
        start = self._ranks()
        for sweeps in range(1, most + 1):
            self.sweep(tune=most < MOST_SWEEPS)
            if np.max(np.mean(start * self._ranks(), axis=0)) < memory:
                return sweeps
        return None

    def _ranks(self) -> Floats:
        """Which side of its median each is on."""
        traits = np.column_stack([self.y, self.target(self.y)[0]])
        centre = np.median(traits, axis=0)
        return np.asarray(np.sign(traits - centre) * (np.abs(traits - centre) > 1e-12 * np.abs(centre)))


def _tempered(target: Target, found: Survey, rng: np.random.Generator) -> Walkers:
    """Sequential Monte Carlo: each stage heats as far as keeps the weights even, resamples, and moves."""
    reference, seeds, modes = found
    y = reference.mean + reference.spread * rng.standard_normal((8 * WALKERS, len(reference.mean)))
    inside = y[np.isfinite(target(y)[0])]
    walkers = Walkers(target, reference, np.resize(inside if len(inside) > 100 else seeds, (WALKERS, y.shape[1])), rng)
    for _ in range(1 if len(inside) >= WALKERS else 4):
        walkers.adapt()
        walkers.sweeps_to_forget(12, 0.2)
    for _ in range(MOST_STAGES):
        excess = target(walkers.y)[0] - walkers.log_reference(walkers.y)
        excess, rise = excess - excess.max(), 1 - walkers.heat
        while effective_count(np.exp(rise * excess)) < 0.7 * WALKERS:
            rise *= 0.7
        cumulative = np.cumsum(np.exp(rise * excess))
        chosen = np.searchsorted(cumulative, (np.arange(WALKERS) + rng.random()) / WALKERS * cumulative[-1])
        walkers.y, walkers.heat = walkers.y[chosen], 1.0 if rise == 1 - walkers.heat else walkers.heat + rise
        walkers.adapt()
        walkers.sweeps_to_forget(6, 0.5)
        if walkers.heat == 1:
            break
    for _ in range(4):
        walkers.adapt()
        walkers.jumps = _with_modes(_fit_mixture(walkers.y, rng), modes)
        for _ in range(6 * (len(modes) > 1)):  # tempering leaves a narrow mode empty, and only jumps can fill it
            walkers.sweep(tune=True)
        walkers.sweeps_to_forget(12)
    growth = np.subtract(*np.quantile(walkers.y, [0.75, 0.25], axis=0)) / reference.spread
    if walkers.heat < 1 or not np.all((growth < 300) & (growth > 1e-13)):
        raise refuse_mass(target, "its mass keeps spreading, or gathers at a point")
    return walkers


def _with_modes(fitted: Mixture, modes: list[Mode]) -> Mixture:
    if len(modes) < 2:
        return fitted
    masses = np.exp([mode.log_mass - modes[0].log_mass for mode in modes])
    weights = MODE_JUMPS * (masses / masses.sum() + 1 / len(modes)) / 2
    roots = np.concatenate([fitted.roots, [mode.root for mode in modes]])
    means = np.vstack([fitted.means, [mode.peak for mode in modes]])
    return Mixture(np.append((1 - MODE_JUMPS) * fitted.weights, weights), means, roots, np.linalg.inv(roots))


def _fit_mixture(y: Floats, rng: np.random.Generator) -> Mixture:
    """A few steps of expectation-maximisation from well-spread starts; each covariance leans on the pooled one."""
    dimension, standard = y.shape[1], (y - y.mean(axis=0)) / (y.std(axis=0) + 1e-300)
    distances = [np.sum((standard - rng.choice(standard)) ** 2, axis=1)]
    for _ in range(min(11, WALKERS // (40 * dimension))):
        nearest = np.min(distances, axis=0) + 1e-300
        distances.append(np.sum((standard - rng.choice(standard, p=nearest / nearest.sum())) ** 2, axis=1))
    shares = (distances == np.min(distances, axis=0)).astype(float)
    for _ in range(6):
        sizes = shares.sum(axis=1) + 1e-9
        means = shares @ y / sizes[:, None]
        offsets = y - means[:, None]
        scatter = (offsets * shares[..., None]).mT @ offsets
        pooled = scatter.sum(axis=0) / WALKERS
        pooled += np.diag(1e-9 * np.diag(pooled) + 1e-300)
        roots = np.linalg.cholesky((scatter + 2 * dimension * pooled) / (sizes + 2 * dimension)[:, None, None])
        mixture = Mixture((sizes + 10) / (sizes + 10).sum(), means, roots, np.linalg.inv(roots))
        shares = np.exp(np.maximum(mixture.log_parts(y) - mixture.log_density(y), -50))
    return mixture
