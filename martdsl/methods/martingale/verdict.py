"""From independent repetitions to 95% intervals, and from those to whether the tolerance holds."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from martdsl.results import Estimate
from martdsl.symbolic.outline import Floats, Outline

GROUPS = 16  # independent sets of paths or of quadrature points in a repetition
STEP_DOUBT = 0.08  # share of a correction allowed for a bias of the time step that is too small to measure
SKEW = 1.15  # widens Student's interval, since sums of a residual have heavy tails


@dataclass
class Tally:
    """All that is known of one result. `fine` and `coarse` have an entry for each group."""

    fine: list[Floats] = field(default_factory=list)
    coarse: list[Floats] = field(default_factory=list)  # with steps twice as long
    corrections: list[Floats] = field(default_factory=list)  # what the paths added to the network's own value
    allowances: list[Floats] = field(default_factory=list)  # for errors that more paths would not reduce
    typical: float = 0.0
    plain: bool = False  # the paths carry the whole value, so the step's bias is no small share of the correction

    def measured(self) -> "Measured":
        extrapolated = self.plain and bool(self.coarse)  # by Richardson's rule
        value, noise = _mean_and_noise(list(2 * np.array(self.fine) - self.coarse) if extrapolated else self.fine)
        noise, bias = SKEW * (1.96 + 2.6 / (len(self.fine) - 1)) * noise, np.zeros_like(noise)
        if self.coarse:
            gap, blur = _mean_and_noise(list(np.subtract(self.coarse, self.fine)))
            gap, bias = np.abs(gap), np.maximum(np.abs(gap) - blur, 0)
            # The measured bias, and at least a share of the correction unless the measurement rules that out.
            least = np.minimum(STEP_DOUBT * np.abs(np.mean(self.corrections, axis=0)), gap + blur)
            bias = gap / 2 if extrapolated else np.maximum(bias, least)
        rest = np.mean(self.allowances, axis=0) + 1e-12 * np.abs(value)
        return Measured(value, noise, bias, rest, self.typical)


def _mean_and_noise(samples: list[Floats]) -> tuple[Floats, Floats]:
    return np.mean(samples, axis=0), np.std(samples, axis=0, ddof=1) / np.sqrt(len(samples))


class Measured(NamedTuple):
    value: Floats
    noise: Floats
    bias: Floats  # of the time step
    rest: Floats  # the linearisation's remainder, truncation and rounding
    typical: float

    @property
    def error(self) -> Floats:
        return np.nan_to_num(self.noise + self.bias + self.rest, nan=np.inf, posinf=np.inf)

    @property
    def scale(self) -> float:
        """What the tolerance is relative to. A value is near zero if it is lost in its error or far below its kind."""
        size = float(np.abs(self.value).max())
        lost = size <= 2 * self.error.max() and size < 0.01 * self.typical
        return self.typical if lost else max(size, 1e-3 * self.typical)

    def estimate(self) -> Estimate:
        def plain(array: Floats) -> float | Floats:
            return array if np.ndim(array) else float(array)

        return Estimate(plain(self.value), plain(self.error) if np.all(np.isfinite(self.error)) else None)


class Verdict(NamedTuple):
    measured: Mapping[str, Measured]
    solution_error: float
    excess: float  # the worst error over what is allowed
    floor: float  # the same without the sampling noise, which more paths would remove
    stepping: float  # and the time step's part of it
    worst: str
    cost: float = 1.0  # of its last repeat, in rounds of training the smallest network


def judge(
    outline: Outline, results: Mapping[str, Measured], solution_error: float, tol: float, bounded: bool
) -> Verdict:
    def share(errors: Floats, measured: Measured) -> float:
        worst = float(np.nan_to_num(np.max(errors), nan=np.inf, posinf=np.inf))
        return worst / (tol * measured.scale + 1e-300) if np.isfinite(measured.scale) else np.inf

    solution_error = float(np.nan_to_num(solution_error, nan=np.inf, posinf=np.inf))
    if np.isinf(solution_error):  # every result rests on the solution
        results = {name: m._replace(rest=m.rest + np.inf) for name, m in results.items()}
    asked = {report.name for report in outline.reports} | ({outline.eigenvalue.name} if outline.eigenvalue else set())
    rows = [
        (share(m.error, m), share(m.bias + m.rest, m), share(m.bias, m), name)
        for name, m in results.items()
        if name in asked
    ]
    if not results or np.isinf(solution_error) or (bounded and outline.kind in ("boundary-value", "parabolic")):
        excess = solution_error / (tol * (5 if results else 1))
        rows.append((excess, excess, 0.0, "the solution"))
    excess, floor, stepping, _ = (max(column) for column in zip(*rows, strict=True))
    return Verdict(results, solution_error, excess, floor, stepping, max(rows)[3])
