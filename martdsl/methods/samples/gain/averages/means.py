"""Each `expect` of a file: its corrections, and what may lie beyond the samples."""

__lazy_modules__ = ["martdsl.methods.samples.gain.averages.stein"]

import numpy as np
from numpy.typing import NDArray

from martdsl.codegen.program import Program
from martdsl.estimate import sign_change
from martdsl.methods.samples.folds import FOLDS, jackknife_error, pooled_means, thinned
from martdsl.methods.samples.gain.averages.stein import Stein
from martdsl.methods.samples.gain.averages.tails import Tails
from martdsl.methods.samples.gain.cloud import Cloud
from martdsl.methods.samples.gain.field import SampleField
from martdsl.results import Derivatives
from martdsl.symbolic.outline import Floats


class Averages:
    """Each array has an entry for each column of the generated `integrands`."""

    def __init__(self, program: Program, cloud: Cloud, nodes: Floats) -> None:
        self.program, self.cloud, self.nodes = program, cloud, nodes
        self.expected = np.array(program.outline.integrals.under_density, bool)
        self.corrections = np.zeros((1 + FOLDS, len(self.expected)))  # to the mean of all, and of all but each fold
        self.unexplored = np.zeros(len(self.expected))  # what the folds cannot show; infinite if it has no bound
        self.cancelling = np.zeros(len(self.expected))  # the size of terms that have both signs
        self.plain = np.zeros(len(self.expected), bool)  # it owes nothing to the solution
        self.warnings: list[str] = []
        self._stein: Stein | None = None
        if self.expected.any() and program.outline.density and program.outline.density.has_score:
            columns = None if cloud.row_columns is None else thinned(cloud.row_columns, len(nodes))
            self._stein = Stein(program, nodes, columns)

    def improve(self, field: SampleField) -> bool:
        """For the integrands as they are with this solution and these inner integrals. Whether any was corrected."""
        if not self.expected.any():
            return False

        density = self.program.outline.density
        is_table = density is not None and density.samples is not None

        def integrands(points: Floats) -> Floats:
            return self._integrands(points, field)

        with np.errstate(all="ignore"):
            values = integrands(self.nodes)
            self.plain = self.expected & self._free_of_the_solution(field)
            means = pooled_means(values)
            better, finite = means.copy(), self.expected & np.isfinite(means[0])
            if self._stein:
                better[:, finite], self.warnings = self._stein.means(values[:, finite], means[:, finite])
            tails = Tails(self.program, self.nodes, self.cloud.independent, integrands, values, self.plain)
            for column in np.flatnonzero(finite):
                sharper, self.unexplored[column] = tails.of(int(column), means[:, column])
                better[:, column] = better[:, column] if sharper is None else sharper
                if self.cloud.independent < len(self.cloud.rows) and is_table and not self._stein:
                    # Ten batches give a rough error. The autocorrelations give a second, and the larger one counts.
                    excess = chain_error(values[:, column]) - jackknife_error(means[1:, column])
                    self.unexplored[column] += max(float(excess), 0.0)
        self.cancelling = np.array([zero.scale if (zero := sign_change(c)) else 0.0 for c in thinned(values, 4000).T])
        self.corrections = np.where(finite, better - means, 0.0)
        return bool(self.corrections.any())

    def _integrands(self, points: Floats, field: SampleField) -> Floats:
        order = self.program.outline.integrals.order
        unknown = field.unchecked(points, order) if order >= 0 else Derivatives(np.zeros(len(points)))
        return self._with(points, unknown, *field.constants())

    def _with(
        self, points: Floats, unknown: Derivatives, eigenvalue: Floats | None, integrals: Floats | None
    ) -> Floats:
        found: Floats = self.program.host.integrands(points, *unknown, eigenvalue, integrals)
        return (
            found.reshape(-1, len(self.expected)) if isinstance(found, np.ndarray) else found
        )  # intervals keep their shape

    def _free_of_the_solution(self, field: SampleField) -> NDArray[np.bool_]:
        """The columns that stay the same, exactly, under other values of the unknown and of what depends on it."""
        rng, points, order = np.random.default_rng(0), thinned(self.nodes, 2000), self.program.outline.integrals.order
        unknown = field.unchecked(points, order) if order >= 0 else Derivatives(np.zeros(len(points)))
        (eigenvalue, integrals), free = field.constants(), self.expected.copy()
        assert integrals is not None

        def shaken(part: Floats | None) -> Floats | None:
            return None if part is None else (part + rng.normal(size=part.shape)) * 10 ** rng.normal(0, 3, part.shape)

        before, others = self._with(points, unknown, eigenvalue, integrals), Derivatives(*map(shaken, unknown))
        for _ in range(max(self.program.outline.integrals.depth, 1)):
            after = self._with(points, others, shaken(eigenvalue), np.where(free, integrals, 1.7 * integrals + 0.3))
            free &= np.all(after == before, axis=0)
        return free


def chain_error(series: Floats) -> float:
    """The 95% half-width of a Markov chain's mean, by Geyer's initial positive sequence."""
    count = len(series)
    covariances = np.fft.irfft(np.abs(np.fft.rfft(series - series.mean(), 2 * count)) ** 2)[: count - count % 2] / count
    pairs = covariances.reshape(-1, 2).sum(axis=1)
    return float(2 * np.sqrt(max(2 * pairs[np.minimum.accumulate(pairs) > 0].sum() - covariances[0], 0) / count))
