"""Control variates for samples that come with the score of their density, as a Markov chain's do.

For any φ, `Lφ = Δφ + score · ∇φ` has mean 0. So `f + Lφ` has the mean of f, and no variance at all if φ solves the
Poisson equation of f. Here φ is fitted for that end, by least squares, on polynomials and Gaussian kernels. With
quadratics alone this is Mira, Solgi and Imparato's zero-variance regression.
"""

from itertools import combinations_with_replacement, islice
from math import comb

import numpy as np
from scipy import linalg

from martdsl.codegen.program import Program
from martdsl.methods.samples.folds import FOLDS, jackknife_error, pooled_means, thinned
from martdsl.methods.samples.gain.kernels.basis import landmarks
from martdsl.methods.samples.gain.kernels.frames import whitening
from martdsl.problem.sampling.mass import Target
from martdsl.symbolic.outline import Floats

MOST_FUNCTIONS = 1100  # every cubic in 16 dimensions
HIGHEST_DEGREE = 6
KERNELS = 60  # in up to `KERNEL_DIMENSIONS`
KERNEL_DIMENSIONS = 3
MOST_PRODUCTS = 4e10  # rows times functions squared, for the fit; further rows are only averaged
RIDGES = (1e-2, 1e-5, 1e-9)  # on the functions beyond the quadratics, which have unit variance
BLOCK = 2048
DISAGREEMENT = 3.0  # 95% half-widths, which is about seven standard errors
WRONG_SCORE = (
    "the formula does not fit the samples (its score has a mean that is not 0), so it was not used: check it, and "
    "that the chain has settled"
)
UNUSABLE = "the formula was not used, as the domain is curved or cut, or its score is not finite at every sample"


class Stein:
    """Walls are mapped to infinity first, so that no flux through them spoils the mean of `Lφ`."""

    def __init__(self, program: Program, points: Floats, columns: Floats | None) -> None:
        target = Target(program)
        with np.errstate(all="ignore"):
            scores = target.pulled_back(points, points[:, 0], program.host.score(points, columns))[1]
            free = target.free(points)
        self.fault = UNUSABLE if target.domain.balls or target.domain.cuts else None
        if self.fault or not np.isfinite(scores.sum() + free.sum()):
            self.fault = UNUSABLE
            return
        whiten = whitening(thinned(free, 100_000))
        self.points, self.scores = (free - free.mean(axis=0)) @ whiten, scores @ np.linalg.pinv(whiten).T
        identities = pooled_means(np.hstack([self.scores, self.scores * self.points + 1]))
        if np.any(np.abs(identities[0]) > DISAGREEMENT * jackknife_error(identities[1:])):
            self.fault = WRONG_SCORE
        count, size = self.points.shape
        most = min(MOST_FUNCTIONS, count // 2)
        self.monomials = [
            factors
            for degree in range(1, HIGHEST_DEGREE + 1)
            if degree <= 3 or comb(size + degree, degree) <= most
            for factors in islice(combinations_with_replacement(range(size), degree), most)
        ][:most]
        kernels = KERNELS if size <= KERNEL_DIMENSIONS and count > 10 * KERNELS else 0
        centres, widths = landmarks(self.points, max(kernels, 1))
        self.centres, self.widths = centres[:kernels], widths[:kernels]
        self.degrees = np.array([*map(len, self.monomials), *[HIGHEST_DEGREE + 1] * kernels])

    def means(self, values: Floats, plain: Floats) -> tuple[Floats, list[str]]:
        """As `plain` has them: of all the rows, and without each fold.

        Each fold is corrected by a fit on the others, so the first row has no bias. The rest are whole regressions,
        which also show the noise of the fit.
        """
        if self.fault:
            return plain, [self.fault]
        size, values = len(self.degrees), values - plain[0]
        gram, loads, sums = self._sums(values)
        counts = gram[:, 0, 0]
        scale = np.sqrt(np.diag(gram.sum(axis=0)) / counts.sum())[:, None] + 1e-300
        gram, loads = gram / scale / scale.T, loads / scale
        whole_gram, whole_loads, best = gram.sum(axis=0), loads.sum(axis=0), np.zeros(values.shape[1])
        chosen = np.zeros((FOLDS, 1 + size, values.shape[1]))
        tops = np.unique(self.degrees)
        choices = [(top, ridge) for top in tops for ridge in (RIDGES if top > 2 else RIDGES[-1:])]
        for top, ridge in choices:
            used = 1 + int(np.sum(self.degrees <= top))
            penalty = np.diag(np.append(0, np.where(self.degrees > 2, ridge, 1e-12))[:used] * counts.sum())
            fits = np.zeros_like(chosen)
            for fold, fit in enumerate(fits):
                matrix = whole_gram[:used, :used] - gram[fold, :used, :used] + penalty
                fit[:used] = linalg.lu_solve(linalg.lu_factor(matrix), whole_loads[:used] - loads[fold, :used])
            saved = np.sum(fits * (2 * loads - gram @ fits), axis=(0, 1))  # of the held-out squares
            chosen, best = np.where(saved > best, fits, chosen), np.maximum(saved, best)
        slopes, totals = chosen[:, 1:] / scale[1:], sums.sum(axis=0)
        crossed = -np.einsum("fm,fmc->c", sums[:, 1:], slopes) / totals[0]
        without = -np.einsum("fm,fmc->fc", (totals - sums)[:, 1:], slopes) / (totals - sums)[:, :1]
        better = plain + np.vstack([crossed, without])
        agrees = np.abs(crossed) <= DISAGREEMENT * jackknife_error(plain[1:]) + 1e-12 * np.abs(plain[0])
        helps = jackknife_error(better[1:]) < jackknife_error(plain[1:])
        return np.where(agrees & helps, better, plain), [] if agrees.all() else [WRONG_SCORE]

    def _sums(self, values: Floats) -> tuple[Floats, Floats, Floats]:
        """For each fold, with a constant as the first function: the normal equations, and the functions' sums."""
        count, size = len(values), 1 + len(self.degrees)
        stride = int(np.ceil(count * size**2 / MOST_PRODUCTS))
        gram, loads, sums = (
            np.zeros((FOLDS, size, size)),
            np.zeros((FOLDS, size, values.shape[1])),
            np.zeros((FOLDS, size)),
        )
        for fold in range(FOLDS):
            first, end = (-(-edge * count // FOLDS) for edge in (fold, fold + 1))
            for start in range(first, end, BLOCK):
                rows = slice(start, min(start + BLOCK, end))
                functions = self._generated(self.points[rows], self.scores[rows])
                some = functions[:, ::stride]
                gram[fold] += some @ some.T
                loads[fold] += some @ values[rows][::stride]
                sums[fold] += functions.sum(axis=1)
        return gram, loads, sums

    def _generated(self, points: Floats, scores: Floats) -> Floats:
        """(1 + functions, n): a constant, and L of each function. `L(xφ) = x Lφ + φ score + 2 ∂φ` builds them up."""
        x, s = np.ascontiguousarray(points.T), np.ascontiguousarray(scores.T)
        powers: dict[tuple[int, ...], Floats] = {(): np.ones(len(points))}
        generated: dict[tuple[int, ...], Floats] = {(): np.zeros(len(points))}
        for factors in self.monomials:
            lower, axis = factors[:-1], factors[-1]
            powers[factors] = x[axis] * powers[lower]
            generated[factors] = x[axis] * generated[lower] + s[axis] * powers[lower]
            if repeats := lower.count(axis):
                generated[factors] += 2 * repeats * powers[lower[:-1]]
        offsets = (points - self.centres[:, None]) / self.widths[:, None, None]
        squares, widths = np.sum(offsets**2, axis=2), self.widths[:, None]
        kernels = (
            np.exp(-np.minimum(squares, 400) / 2)
            * ((squares - len(x)) / widths - np.sum(offsets * scores, axis=2))
            / widths
        )
        return np.vstack([powers[()], *(generated[factors] for factors in self.monomials), kernels])
