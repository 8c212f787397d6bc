"""Reports at a point, from a trial function and the sums of its residual along paths that start there.

For a linear equation the error is the mean sum. If the equation is quadratic in the gradient, with `curving` times
the diffusion as its Hessian, it is exactly `log(mean(exp(curving * sum))) / curving`, by Cole and Hopf's transform.
A gradient comes from the sums' own derivatives where they have them, and any further derivative from differences.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from martdsl.paths.coupled import FENCE
from martdsl.paths.linearised import ChartOperator
from martdsl.paths.sums import Sums
from martdsl.results import Derivatives
from martdsl.symbolic.outline import Floats, Quantity

GROUPS = 32
STUDENT = 2.04  # the 97.5% point with GROUPS - 1 degrees of freedom
UNSTABLE = 3.0  # times the fine run's noise
OUTER = 0.8  # of the way to the fence
LEAST_EFFECTIVE = 200  # paths, by Kish's count; with fewer the exponential weights have not shown their tail

type ErrorTerms = dict[str, Floats]


def grouped_noise(left_out: Floats) -> Floats:
    """The jackknife's 95% half-width, from the estimates that each leave out one group."""
    return np.asarray(STUDENT * np.sqrt((len(left_out) - 1) * np.var(left_out, axis=0)))


def extrapolated(fine: Floats, coarse: Floats, order: int) -> tuple[Floats, ErrorTerms]:
    """Richardson's rule. Each run has the estimate from all groups first, and then those that leave one out.

    A scheme of second order acts as one of first until its steps resolve the residual, so the bias allowed covers
    both. With faces or varying noise the value lies between the two extrapolations.
    """
    taken, doubted = (1 / 3, 2 / 3) if order == 2 else (2 / 3, 1 / 2)
    gap = fine - coarse
    value, blur = fine + taken * gap, grouped_noise(gap[1:])
    size = np.abs(gap[0])
    sampling = grouped_noise(value[1:]) + np.minimum(size, blur) / 3
    # Noise that the fine run lacks comes from coarse paths that went unstable, which shorter steps cure.
    unstable = np.maximum(sampling - UNSTABLE * grouped_noise(fine[1:]), 0)
    return value[0], {"sampling": sampling - unstable, "time step": unstable + doubted * np.maximum(size - blur, 0)}


class Stencil(NamedTuple):
    """Where the paths start: at the point, and then on both sides of it along each axis, if differences are taken."""

    points: Floats  # (2, starts, columns), in the user's coordinates; the coarse run's are twice as far out
    differenced: bool
    pathwise: bool

    @staticmethod
    def about(point: Floats, order: int, pathwise: bool, widths: Floats) -> "Stencil":
        """`widths` has an entry for each axis that can be differenced."""
        offsets, differenced = np.zeros((1, len(point))), order > pathwise
        if differenced:
            steps = np.eye(len(point))[: len(widths)] * widths[:, None]
            offsets = np.concatenate([offsets, steps, -steps])
        return Stencil(point + np.stack([offsets, 2 * offsets]), differenced, pathwise and order > 0)


class PointTally:
    """What the paths from one stencil have shown. `trial` is the jet's value and gradient there, in the chart."""

    def __init__(self, operator: ChartOperator, stencil: Stencil, trial: tuple[Floats, Floats], curving: float) -> None:
        self.operator, self.stencil, self.trial, self.curving = operator, stencil, trial, curving
        _, starts, columns = stencil.points.shape
        self._sums = np.zeros((2, starts, GROUPS, 1 + columns))
        self._usual = np.full((2, starts), np.nan)  # taken from the sums, so that their exponentials stay finite
        self._moments = np.zeros((3, 2, GROUPS))  # of the sums at the point: the plain mean, the square, the weights'
        self._largest = self._outer = 0.0
        self.count = 0

    def add(self, start: int, sums: Sums, weights: Floats) -> None:
        """The paths come group after group."""
        if np.isnan(self._usual[0, start]):
            self._usual[:, start] = np.nan_to_num(np.median(sums.totals[0]))
        excess, curving = sums.totals - self._usual[:, start, None], self.curving
        terms = weights * (np.expm1(curving * excess) / curving if curving else excess)
        if curving:  # a path that met the fence counts for nothing
            terms = np.where(sums.reach < FENCE, terms, -weights / curving)
        tilts = np.maximum(weights + curving * terms, 0)
        self._sums[:, start, :, 0] += terms.reshape(2, GROUPS, -1).sum(axis=2)
        if sums.gradients is not None:
            slopes = np.where(tilts[..., None] == 0, 0.0, tilts[..., None] * sums.gradients)
            self._sums[:, start, :, 1:] += slopes.reshape(2, GROUPS, -1, slopes.shape[-1]).sum(axis=2)
        if start == 0:
            self.count += len(weights)
            self._outer += float(np.sum(tilts[0], where=sums.reach[0] > OUTER * FENCE))
            rows = np.stack([weights * excess, weights * excess**2, tilts**2])
            self._moments += rows.reshape(3, 2, GROUPS, -1).sum(axis=3)
            self._largest = max(self._largest, float(np.abs(terms[0]).max()))

    def _means(self, sums: Floats, axis: int) -> Floats:
        total = sums.sum(axis=axis, keepdims=True)
        return np.concatenate([total, (total - sums) * GROUPS / (GROUPS - 1)], axis=axis) / self.count

    @property
    def policy_value(self) -> Floats:
        """The trial function plus the plain mean of the sums in each run, for all groups and then without each."""
        return np.asarray(self.trial[0][0, 0] + self._usual[0, 0] + self._means(self._moments[0], 1))

    @property
    def variance(self) -> float:
        mean, square = self._moments[:2, 0].sum(axis=1) / self.count
        return float(square - mean**2)

    @property
    def mean_square(self) -> float:
        return self.variance + float(self._usual[0, 0] + self._moments[0, 0].sum() / self.count) ** 2

    @property
    def tail(self) -> float:
        """What one more path like the most extreme would do to the trial function's value; inf if few paths count."""
        mean = 1 + self.curving * self._sums[0, 0, :, 0].sum() / self.count
        if self.curving and not (mean * self.count) ** 2 > LEAST_EFFECTIVE * self._moments[2, 0].sum():
            return float(np.inf)
        return float(self._largest / (mean * self.count))

    @property
    def truncation(self) -> float:
        """The paths that the fence stops would weigh less than those that come near it and turn back."""
        return (
            self._outer / abs(self.curving * (self.count + self.curving * self._sums[0, 0, :, 0].sum()))
            if self.curving
            else 0.0
        )

    def derivatives(self, shift: float = 0.0) -> list[Derivatives]:
        """Of the unknown at the point for each run, as a batch: all groups, then without each. `shift` is added."""
        means, curving, operator = self._means(self._sums, 2), self.curving, self.operator
        mean = np.log1p(curving * means[..., 0]) / curving if curving else means[..., 0]
        value = (self.trial[0] + self._usual + shift)[..., None] + mean
        gradient = self.trial[1][:, :, None] + means[..., 1:] / (1 + curving * means[..., :1])
        points = self.stencil.points
        gradient = gradient / np.stack([operator.stretch(run) for run in points])[:, :, None]
        if operator.logarithm:
            value = np.exp(value)
            gradient = value[..., None] * gradient
        found, axes = [], (points.shape[1] - 1) // 2
        for run in range(2):
            slope, hessian = gradient[run, 0], None
            spans = np.diagonal(points[run, 1 : 1 + axes] - points[run, 1 + axes :])
            if self.stencil.differenced and self.stencil.pathwise:
                change = (gradient[run, 1 : 1 + axes] - gradient[run, 1 + axes :])[..., :axes] / spans[:, None, None]
                hessian = (change.transpose(1, 0, 2) + change.transpose(1, 2, 0)) / 2
            elif self.stencil.differenced:
                slope = ((value[run, 1 : 1 + axes] - value[run, 1 + axes :]) / spans[:, None]).T
            found.append(Derivatives(value[run, 0], slope, hessian))
        return found

    def reports(
        self, quantities: Sequence[Quantity], order: int, allowances: ErrorTerms
    ) -> dict[str, tuple[Floats, ErrorTerms]]:
        """Each value, with the terms of its error. `allowances` are further errors of the trial function's value."""
        runs, found = self.derivatives(), {}
        allowances = {**allowances, "tail": np.asarray(self.tail), "truncation": np.asarray(self.truncation)}
        nudged = {name: self.derivatives(min(float(size), 1e100))[0] for name, size in allowances.items()}
        for quantity in quantities:
            report = self._function(quantity, self.operator.module)
            fine, coarse = map(report, runs)
            value, terms = extrapolated(fine, coarse, order)
            for name, unknown in nudged.items():
                change = np.abs(report(unknown)[0] - fine[0])
                if quantity.order > 0:  # the value's relative error stands for its derivatives' too
                    relative = allowances[name] / (
                        1.0 if self.operator.logarithm else np.abs(runs[0].value[0]) + 1e-300
                    )
                    change = np.maximum(change, np.minimum(relative, 1) * np.abs(fine[0]) * (name != "tail"))
                change = change if np.isfinite(allowances[name]) else change + np.inf
                name = "sampling" if name == "tail" else name
                terms[name] = terms.get(name, 0) + change
            found[quantity.name] = value, terms
        return found

    def readings(self, quantity: Quantity, modules: Sequence[Any]) -> Floats:
        """In each run, by that run's generated module: from all groups, and then without each."""
        runs = zip(modules, self.derivatives(), strict=True)
        return np.stack([self._function(quantity, module)(unknown) for module, unknown in runs])

    def _function(self, quantity: Quantity, module: Any) -> Callable[[Derivatives], Floats]:
        x = np.tile(self.stencil.points[0, 0], (GROUPS + 1, 1))

        def report(unknown: Derivatives) -> Floats:
            control: list[Any] = [module.best(x, *unknown[:2])] if self.operator.outline.control else []
            result = getattr(module, quantity.function)(x, *unknown, None, None, *control)
            return np.broadcast_to(np.asarray(result, float), (len(x), *quantity.shape))

        return report
