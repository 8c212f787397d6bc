"""Penalised solutions of the weak form, scored by their energy on samples that they have not seen.

The energy `E|∇φ|²/2 - E[φ (h - ĥ)]` is half the gain's squared error plus a constant, so it needs no exact answer.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from martdsl.symbolic.outline import Floats


class Trial(NamedTuple):
    penalty: Floats  # (M,), infinite for functions left out
    coefficients: Floats  # (F, M), each row fitted without one fold
    energies: Floats  # (F,), on that fold

    @property
    def energy(self) -> float:
        return float(self.energies.mean())

    def beats(self, other: "Trial", standard_errors: float) -> bool:
        gains = other.energies - self.energies
        noise = standard_errors * gains.std(ddof=1) / np.sqrt(len(gains))
        return bool(gains.mean() > noise + 1e-9 * abs(self.energy))


class Scorer(NamedTuple):
    """Means over the training and the held-out samples of each fold: (F, M, M) and (F, M, 1)."""

    stiffness: Floats
    load: Floats
    held_out_stiffness: Floats
    held_out_load: Floats

    def trial(self, penalty: Floats, guess: Floats | None = None) -> Trial:
        """The penalty draws the coefficients towards the guess, or else towards zero."""
        used = np.flatnonzero(np.isfinite(penalty))
        loads = self.load[:, used, 0] + (0 if guess is None else penalty[used] * guess[:, used])
        coefficients = np.zeros((len(loads), len(penalty)))
        for stiffness, load, solved in zip(self.stiffness, loads, coefficients, strict=True):
            solved[used] = _solve(stiffness.take(used, axis=0).take(used, axis=1), penalty[used], load)
        pushed = self.held_out_stiffness @ coefficients[..., None]
        return Trial(penalty, coefficients, np.sum(coefficients * (pushed / 2 - self.held_out_load)[..., 0], axis=1))


def _solve(stiffness: Floats, penalty: Floats, load: Floats) -> Floats:
    """By Cholesky's method, unless rounding has made the matrix indefinite."""
    stiffness.flat[:: len(load) + 1] += penalty
    _, solved, failed = lapack.dposv(stiffness.T, load, lower=True)
    return np.asarray(np.linalg.solve(stiffness, load) if failed else solved)


def least(trials: Sequence[Trial]) -> Trial:
    return min(trials, key=lambda trial: trial.energy)
