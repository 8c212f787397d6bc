"""From independent groups of paths or points to a value and the terms of its 95% interval."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from martdsl.estimate.budget import from_terms
from martdsl.results import Estimate
from martdsl.symbolic.outline import Floats

type Terms = Mapping[str, Floats | float]  # by their names in `budget.TERMS`

GROUPS = 16  # independent sets of paths or of quadrature points in a repetition
UNSEEN_BIAS = 0.08  # share of a correction allowed for a bias of the time step that is too small to measure
SKEW = 1.15  # widens Student's interval, since sums of a residual have heavy tails
LAST_DIGITS = 1e-12  # of a value


class Measured(NamedTuple):
    value: Floats
    terms: Terms

    @property
    def error(self) -> Floats:
        return self.without()

    def without(self, *names: str) -> Floats:
        """The sum of the other terms."""
        total = sum((size for name, size in self.terms.items() if name not in names), np.zeros(np.shape(self.value)))
        return np.asarray(np.nan_to_num(total, nan=np.inf, posinf=np.inf))

    def estimate(self) -> Estimate:
        return from_terms(self.value, self.terms)


def summed(*parts: Terms) -> Terms:
    names = dict.fromkeys(name for part in parts for name in part)
    return {name: sum(part.get(name, 0.0) for part in parts) for name in names}


@dataclass
class Tally:
    """All that is known of one result. `fine` and `coarse` have an entry for each group."""

    fine: list[Floats] = field(default_factory=list)
    coarse: list[Floats] = field(default_factory=list)  # with steps twice as long
    corrections: list[Floats] = field(default_factory=list)  # what the paths added to the field's own value
    allowances: list[Terms] = field(default_factory=list)  # for errors that more paths would not reduce
    plain: bool = False  # the paths carry the whole value, so the step's bias is no small share of the correction

    def measured(self) -> Measured:
        extrapolated = self.plain and bool(self.coarse)  # by Richardson's rule
        value, noise = _mean_and_noise(2 * np.array(self.fine) - self.coarse if extrapolated else np.array(self.fine))
        terms = {"sampling": SKEW * _student(len(self.fine) - 1) * noise, "rounding": LAST_DIGITS * np.abs(value)}
        if self.coarse:
            gap, blur = _mean_and_noise(np.subtract(self.coarse, self.fine))
            gap = np.abs(gap)
            # The measured bias, and at least a share of the correction unless the measurement rules that out.
            least = np.minimum(UNSEEN_BIAS * np.abs(np.mean(self.corrections, axis=0)), gap + blur)
            terms["time step"] = gap / 2 if extrapolated else np.maximum(gap - blur, least)
        allowed = {name: size / len(self.allowances) for name, size in summed(*self.allowances).items()}
        return Measured(value, summed(terms, allowed))


def _mean_and_noise(samples: Floats) -> tuple[Floats, Floats]:
    return np.mean(samples, axis=0), np.std(samples, axis=0, ddof=1) / np.sqrt(len(samples))


def _student(freedom: int) -> float:
    """The 97.5% quantile of Student's law, to 0.2% from 10 degrees of freedom."""
    return 1.96 + 2.6 / freedom
