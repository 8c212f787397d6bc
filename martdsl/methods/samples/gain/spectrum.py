"""The slowest modes of a density's weighted Laplacian, by Rayleigh and Ritz on the `graph` method's kernels."""

from typing import NamedTuple

import numpy as np
from scipy import linalg

from martdsl.methods.samples.folds import FOLDS, jackknife_error, thinned
from martdsl.methods.samples.gain.doubts import FINE_STRUCTURE, GAP, MOST_MISSED, MOST_UNBRIDGED, UNRESOLVED
from martdsl.methods.samples.gain.field import in_blocks
from martdsl.methods.samples.gain.graph import FRAMING_SAMPLES
from martdsl.methods.samples.gain.kernels.basis import Basis
from martdsl.methods.samples.gain.kernels.dictionary import FINE, complete_dictionary
from martdsl.methods.samples.gain.kernels.fine_structure import clear_error, missed_between_kernels
from martdsl.methods.samples.gain.kernels.frames import slow_frames, whitening
from martdsl.methods.samples.gain.weak_form import Sweep, WeakForm, assemble
from martdsl.symbolic.outline import Floats

MOST_MODES = 24
CHECKED_MODES = 3  # the slowest, for structure between the kernels
FEWEST_CARRIERS = 150  # the samples that a mode's weight is spread over, or a thirtieth of a small table
EDGE_SAMPLES = 50  # or a sixtieth of a small table
MOST_ON_THE_EDGE = 0.28  # of a mode's weight; a normal density's modes begin to come out high there
KERNELS_FOR_A_MODE = 5  # along a line, which may carry all of them
STRENGTHS = 10.0 ** np.arange(0, -10, -1)


class Modes(NamedTuple):
    """Without the constant one. Each fold's are fitted without it."""

    vectors: Floats  # (F, M, K), of mean square 1
    fitted: Floats  # (F, K): Rayleigh quotients on the training samples, which chance makes too low
    held_out: Floats  # (K,): on the others, which it makes too high

    @property
    def rates(self) -> Floats:
        return np.asarray((self.fitted + self.held_out) / 2)


class Spectrum(NamedTuple):
    basis: Basis
    means: Floats
    vectors: Floats  # (M, K)
    errors: Floats  # (K,): of the mean of `smooth.rates`
    smooth: Modes
    rough: Modes
    doubts: list[str]


def fit_spectrum(sweep: Sweep, count: int) -> Spectrum:
    """The first `count` modes after the constant."""
    points = sweep.points
    whiten = whitening(thinned(points, FRAMING_SAMPLES))
    frames, complete = slow_frames(thinned(points, FRAMING_SAMPLES), whiten)
    dictionary = complete_dictionary(points, whiten, frames, True, FINE | {1: max(FINE[1], KERNELS_FOR_A_MODE * count)})
    form = assemble(sweep, dictionary.basis, None)

    def modes_at(strength: float) -> Modes:
        penalty = np.zeros(dictionary.size)
        for block in dictionary.blocks:
            quadratics = block.frame is None and not block.spare
            penalty = block.penalised(penalty, 1e-8 if quadratics else strength * (100 if block.spare else 1))
        return _modes(form, penalty, count)

    path = [modes_at(STRENGTHS[0])]
    scores = [np.log(path[0].held_out).sum()]
    while len(path) < len(STRENGTHS) and np.argmin(scores) > len(path) - 3 and not sweep.deadline.passed():
        path.append(modes_at(STRENGTHS[len(path)]))
        scores.append(np.log(path[-1].held_out).sum())
    best = int(np.argmin(scores))
    smooth, rough = path[best], path[min(best + 1, len(path) - 1)]
    mass = form.load.sum(axis=0) / form.counts.sum()
    # A mode's sign is free. Taking it from a fixed lopsided function makes runs comparable.
    probes, vectors = thinned(points, 2000), smooth.vectors[0]
    lopsided = np.exp(probes @ 0.6 ** np.arange(probes.shape[1]) / np.linalg.norm(probes.std(axis=0)) / 2)
    vectors = vectors * np.where(
        lopsided @ (dictionary.basis.evaluate(np, probes)[0] - form.means) @ vectors < 0, -1, 1
    )
    smooth, rough = (_aligned(modes, mass @ vectors) for modes in (smooth, rough))
    vectors = smooth.vectors.mean(axis=0)
    vectors = vectors @ np.linalg.inv(linalg.sqrtm(vectors.T @ mass @ vectors).real)
    errors = jackknife_error(smooth.fitted) + np.abs(smooth.held_out - smooth.fitted.mean(axis=0)) / 2
    errors += np.abs(smooth.rates - rough.rates).mean(axis=0)
    doubts = [GAP] if max(form.unbridged(vector) for vector in vectors.T) > MOST_UNBRIDGED else []
    doubts += [] if complete else [UNRESOLVED]
    rates, probes = smooth.rates.mean(axis=0), thinned(points, FRAMING_SAMPLES)
    modes = in_blocks(dictionary.basis.surface(vectors), probes)[0] - form.means @ vectors
    missed = 0.0
    for vector, rate, mode in list(zip(vectors.T, rates, modes.T, strict=True))[:CHECKED_MODES]:
        if not doubts and not sweep.deadline.passed():  # a mode solves the Poisson equation of itself times its rate
            missed = max(
                missed, clear_error(missed_between_kernels(dictionary, vector, probes, rate * mode), len(probes))
            )
    doubts += [FINE_STRUCTURE] if missed > MOST_MISSED else []
    errors = np.maximum(errors + 2 * missed**2 * rates, _tail_errors(rates, modes, errors))
    return Spectrum(dictionary.basis, form.means, vectors, errors, smooth, rough, doubts)


def _tail_errors(rates: Floats, modes: Floats, errors: Floats) -> Floats:
    """A mode that rests on a few samples is cut off where they end, so its rate may be as low as the last sound one.

    Any number of true modes may lie beyond that edge. So every later rate, however well its own mode is sampled, may be
    as low as the first that leans on the edge.
    """
    squares = np.sort(modes**2, axis=0)
    sound = squares.sum(axis=0) ** 2 > min(FEWEST_CARRIERS, len(modes) / 30) * np.sum(squares**2, axis=0)
    floors = np.where(sound, rates, np.maximum.accumulate(rates * sound))
    edge = squares[-max(min(EDGE_SAMPLES, len(modes) // 60), 1) :].sum(axis=0) > MOST_ON_THE_EDGE * squares.sum(axis=0)
    floors = np.where(edge | ~sound, np.minimum(floors, rates - errors), np.inf)
    return np.asarray(np.maximum(rates - np.minimum.accumulate(floors), 0))


def _modes(form: WeakForm, penalty: Floats, count: int) -> Modes:
    (stiffness, mass), size = form.training(), len(penalty)
    # The mass matrix is singular and the penalised stiffness is not, so the pencil is taken upside down.
    wanted = (size - count, size - 1)
    pencils = (linalg.eigh(mass[f], stiffness[f] + np.diag(penalty), subset_by_index=wanted) for f in range(FOLDS))
    vectors = np.array([found[:, ::-1] / np.sqrt(np.abs(inverses[::-1])) for inverses, found in pencils])

    def quadratic(matrices: Floats) -> Floats:
        return np.asarray(np.sum(vectors * (matrices @ vectors), axis=1))

    return Modes(vectors, quadratic(stiffness), quadratic(form.stiffness).sum(0) / quadratic(form.load).sum(0))


def _aligned(modes: Modes, targets: Floats) -> Modes:
    """With each fold's signs those of the targets."""
    return modes._replace(vectors=modes.vectors * np.where(np.sum(modes.vectors * targets, axis=1) < 0, -1, 1)[:, None])
