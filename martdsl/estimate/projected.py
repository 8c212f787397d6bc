"""Eigenvalues from trial states, projected along the paths of the first one's diffusion.

With the weights `exp(sum of the residual)`, the paths apply the equation's own semigroup, which damps what the trial
states hold of higher levels. This is the correlation function Monte Carlo of Ceperley and Bernu. Its noise is in
proportion to the residual, and the residual's own correlation bounds what a finite lag leaves in.
"""

from typing import NamedTuple

import numpy as np

from martdsl.estimate.corrected import GROUPS, ErrorTerms, extrapolated
from martdsl.symbolic.outline import Floats

KEPT_SPARES = 2  # levels above those asked for that stay in the projected problem; higher ones only add noise


class Snapshot(NamedTuple):
    """The fine and the coarse walkers at one time. Energies are the negated growth rates."""

    totals: Floats  # (2, n): the sum of the first state's residual so far
    states: Floats  # (2, n, k): each state over the first
    energies: Floats  # (2, n, k): the operator applied to each state, over the first state


class RitzPairs(NamedTuple):
    levels: Floats
    vectors: Floats  # as columns, of unit mean square under the walkers


class Correlations:
    def __init__(self, lags: Floats, spacing: float, size: int) -> None:
        """`lags` count records, which are `spacing` apart in time. The first is 0."""
        self.lags, self.spacing, self._size = lags.astype(int), spacing, size
        self._recent: list[Snapshot] = []
        self._sums = np.zeros((len(lags), 2, GROUPS, 2 * size, 2 * size))  # of (states, energies) then and now
        self.shift, self.count = np.nan, 0  # the energies are kept about this, which saves digits

    def add(self, record: Snapshot) -> None:
        if np.isnan(self.shift):
            self.shift = float(np.median(record.energies[0, :, 0]))
        rows = np.concatenate([record.states, record.energies - self.shift * record.states], axis=2)
        self._recent = [
            record._replace(states=rows.reshape(2, GROUPS, -1, 2 * self._size)),
            *self._recent[: self.lags[-1]],
        ]
        if len(self._recent) > self.lags[-1]:
            self.count += record.totals.shape[1]
            for index, lag in enumerate(self.lags):
                then = self._recent[lag]
                weights = np.exp(record.totals - then.totals + self.shift * lag * self.spacing).reshape(
                    2, GROUPS, -1, 1
                )
                self._sums[index] += (weights * then.states).swapaxes(2, 3) @ self._recent[0].states

    def _equal_time(self) -> tuple[Floats, Floats]:
        sums = self._sums[0, 0].sum(axis=0)[: self._size] / self.count
        return sums[:, : self._size], sums[:, self._size :]

    def ritz(self) -> RitzPairs:
        """The vectors come from the operator's matrix, which has no noise for an invariant span."""
        overlap, energy = self._equal_time()
        whitening = np.linalg.inv(np.linalg.cholesky(overlap))
        matrix = whitening @ energy @ whitening.T
        levels, vectors = np.linalg.eig(matrix)  # not symmetrised, which would bring the overlap's noise in
        order = np.argsort(levels.real, kind="stable")
        vectors = np.linalg.qr((vectors.real + vectors.imag)[:, order])[0]
        return RitzPairs(levels.real[order] + self.shift, whitening.T @ vectors)

    def own_energies(self) -> Floats:
        """Of each state but the first, less its share of the first, above the first's."""
        overlap, energy = self._equal_time()
        rest = np.eye(self._size)[:, 1:] - np.eye(self._size, 1) * overlap[0, 1:]
        return np.asarray(np.diag(rest.T @ energy @ rest) / np.diag(rest.T @ overlap @ rest) - energy[0, 0])

    def levels(self, count: int, ceiling: float, split: bool = False) -> tuple[Floats, Floats, ErrorTerms, Floats]:
        """The lowest levels of a span outside which no level is below `ceiling`, each at its best lag.

        With `split` there are several wells, and so perhaps a gap too small for the walkers to show.
        Returns them, the same without each group, the terms of their errors, and the states' own relative errors.
        """
        size, kept = self._size, self.ritz().vectors[:, : count + KEPT_SPARES]
        total = self._sums.sum(axis=2, keepdims=True)
        sums = np.concatenate([total, total - self._sums], axis=2)
        overlaps, energies = kept.T @ sums[..., :size, :size] @ kept, kept.T @ sums[..., :size, size:] @ kept
        found = np.sort(np.linalg.eigvals(np.linalg.solve(overlaps, energies)).real, axis=-1)[..., :count]
        # What each level's state leaves outside the span, as coefficients of the states and of their energies.
        overlap, energy = self._equal_time()
        residuals = np.concatenate([-np.linalg.solve(overlap, energy), np.eye(size)]) @ kept[:, :count]
        squares = np.sum(residuals * (sums[:, 0] @ residuals), axis=2) / np.abs(
            np.diagonal(overlaps[:, 0], 0, 2, 3)[..., :count]
        )
        gaps = np.maximum(ceiling - self.shift - found[0, 0, 0], 0)
        options = []
        for index in range(len(self.lags)):
            value, terms = extrapolated(found[index, 0], found[index, 1], 2)
            blur = np.sqrt((GROUPS - 1) * squares[index, 1:].var(axis=0))
            remainder = (
                np.maximum(squares[index, 0], 0) + blur
            ) / gaps  # Temple's bound: the level is lower by up to this
            remainder = np.maximum(remainder, split * np.sqrt(np.maximum(squares[index, 0] - blur, 0)))
            shifts = value - remainder / 2 - found[index, 0, 0]
            options.append((found[index, 0] + shifts + self.shift, terms | {"residual": remainder / 2}))
        errors = np.array([sum(terms.values()) for _, terms in options])
        best, each = np.argmin(np.nan_to_num(errors, nan=np.inf), axis=0), np.arange(count)
        values = np.array([values for values, _ in options])[best, :, each].T
        terms = {name: np.array([terms[name] for _, terms in options])[best, each] for name in options[0][1]}
        return values[0], values[1:], terms, _state_errors(self.lags * self.spacing, np.maximum(squares[:, 0], 0), gaps)


def _state_errors(times: Floats, squares: Floats, gaps: Floats) -> Floats:
    """A state's squared error is the integral of the lag times its residual's correlation."""
    within = np.diff(times**2) / 2 @ ((squares[1:] + squares[:-1]) / 2)
    return np.asarray(
        np.sqrt(np.minimum(within + squares[-1] * (times[-1] / gaps + 1 / gaps**2), squares[0] / gaps**2))
    )
