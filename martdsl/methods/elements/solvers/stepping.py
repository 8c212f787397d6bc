"""Steps through time with an L-stable Runge-Kutta method of order four, whose stages share one matrix.

It is the implicit half of ARK4(3)6L[2]SA, from Kennedy and Carpenter, "Additive Runge-Kutta schemes for
convection-diffusion-reaction equations". SciPy's stiff integrators take no mass matrix.
"""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from martdsl.methods.elements.function import MeshFunction
from martdsl.methods.elements.galerkin import Galerkin
from martdsl.methods.elements.plan.layout import Layout
from martdsl.methods.elements.solvers.answer import Answer, Influence, NoSolutionError
from martdsl.methods.elements.solvers.newton import Newton, size_of
from martdsl.symbolic.outline import Floats

DIAGONAL = 1 / 4
STAGES = (
    np.array([1 / 4]),
    np.array([8611 / 62500, -1743 / 31250]),
    np.array([5012029 / 34652500, -654441 / 2922500, 174375 / 388108]),
    np.array([15267082809 / 155376265600, -71443401 / 120774400, 730878875 / 902184768, 2285395 / 8070912]),
    np.array([82889 / 524892, 0, 15625 / 83664, 69875 / 102672, -2260 / 8211]),
)
SHARES = tuple(float(row.sum()) + DIAGONAL for row in STAGES)
EMBEDDED = np.array(
    [4586570599 / 29645900160, 0, 178811875 / 945068544, 814220225 / 1159782912, -3700637 / 11593932, 61727 / 225920]
)
ERROR_WEIGHTS = np.append(STAGES[-1], DIAGONAL) - EMBEDDED

SHORTEST = 1e-12  # step, relative to its stretch of time
LOOSEST = 3e-3  # error of a step soon after the data, which the rest of the time smooths away
FEWEST_STEPS = 8  # in all, so that no slow change of a coefficient is stepped over
MOST_STEPS = 20_000
MOST_ENTRIES = 6e7  # of the stored steps
MOST_FAILURES = 16  # of a stage, beyond one in four steps: then the mesh is too coarse for the nonlinearity
ITERATIONS = 8
ADJOINT_STEPS = 8  # before each report


def report_times(layout: Layout) -> Floats:
    outline = layout.outline
    times = [report.point[-1] for report in outline.reports if report.point is not None]
    times += [time for time in outline.integrals.times if time is not None]
    return np.union1d(layout.operator.elapsed(np.array(times)), [0, layout.duration])


class March:
    def __init__(self, galerkin: Galerkin, layout: Layout, tol: float) -> None:
        self.galerkin, self.layout, self.tol, self.operator = galerkin, layout, tol, galerkin.operator
        self.newton = Newton(galerkin, layout.core, self.operator.linear and not layout.stated.varies_in_time)
        obstacle = layout.outline.obstacle
        self._dates = self.operator.elapsed(obstacle.dates) if obstacle and obstacle.dates is not None else np.zeros(0)
        self._reports = report_times(layout)
        control = layout.outline.control
        self._strictness = (
            1e-4
            if control
            and control.in_diffusion
            and not all(np.isfinite(f.upper - f.lower).all() for f in control.factors)
            else 0.02
        )  # what Newton's method leaves is rough
        self._window = 0.0, layout.duration
        self._contraction, self._fresh = 1.0, False
        self.values: list[Floats] = []
        self.rates: list[Floats] = []
        self.elapsed: list[float] = []

    def _time(self, elapsed: float) -> float:
        """Just inside the stretch, at whose ends a coefficient may jump."""
        start, end = self._window
        margin = 1e-11 * (end - start) + 8 * np.spacing(abs(self.operator.time_at(0.0)) + self.layout.duration)
        return self.operator.time_at(min(max(elapsed, start + margin), end - margin))

    def run(self, steps: Floats | None = None) -> Answer:
        """With `steps` it takes those, so that two answers differ by their meshes alone."""
        galerkin, space, layout = self.galerkin, self.galerkin.space, self.layout
        data = galerkin.by_cell(self.operator.start(galerkin.points(self.operator.time_at(0.0))))[:, : space.inner]
        breaks = np.unique([0, *layout.switching_times, *self._dates, layout.duration])
        self._window = breaks[0], breaks[1]
        u, length = (
            galerkin.projected(data, self._time(0.0)),
            layout.duration * self.tol**0.5 / (30 if self.newton.side else 1),
        )
        for self._window in pairwise(breaks):
            start, end = self._window
            if start and layout.switching_times.size:
                galerkin.choose_walls(self._time((start + end) / 2))
            u = galerkin.with_held(self._stopped(u, start), self._time(start))
            stops = np.union1d(self._reports, layout.pulse_times) if steps is None else steps
            u, length = self._cross(u, length, np.append(stops[(start < stops) & (stops < end)], end), steps is None)
        if layout.duration in self._dates:
            self._keep(self._stopped(u, layout.duration), self.rates[-1], layout.duration)
        values, rates = (np.reshape(each, (-1, *galerkin.shape)) for each in (self.values, self.rates))
        self.function = MeshFunction(space.cells, values, rates, np.array(self.elapsed))
        self.values, self.rates = [], []
        return Answer(galerkin, self.function, self._adjoint)

    def _stopped(self, u: Floats, elapsed: float) -> Floats:
        obstacle = self.layout.outline.obstacle
        if obstacle is None or not (self.newton.side or elapsed in self._dates):
            return u
        better, time = np.maximum if obstacle.below else np.minimum, self.operator.time_at(elapsed)
        if self.newton.side:
            return np.asarray(better(u, self.newton.obstacle(time)))
        galerkin, space = self.galerkin, self.galerkin.space
        payoff = galerkin.by_cell(self.operator.by_component(self.operator.host.obstacle, galerkin.points(time)))
        return galerkin.projected(better(space.values(u.reshape(galerkin.shape)), payoff[:, : space.inner]), time)

    def _keep(self, u: Floats, rate: Floats, elapsed: float) -> None:
        if len(self.values) > MOST_STEPS or len(self.values) * len(u) > MOST_ENTRIES:
            raise MemoryError
        self.values.append(u)
        self.rates.append(rate)
        self.elapsed.append(elapsed)

    def _cross(self, u: Floats, length: float, stops: Floats, adaptive: bool) -> tuple[Floats, float]:
        """One stretch of time in which the coefficients are smooth."""
        (now, end), first = self._window, len(self.values)
        rate, failures = self._first_rate(u), 0
        self._keep(u, rate, now)
        for stop in stops:
            length = length if adaptive else stop - now
            while now < stop:
                count = np.ceil(
                    (stop - now) / min(length, self.layout.duration / FEWEST_STEPS if adaptive else np.inf) - 1e-6
                )
                step = (stop - now) / max(count, 1)
                step = length if abs(step / length - 1) < 1e-9 else step  # so that the factors serve again
                coming = self._reports[np.searchsorted(self._reports, now, "right")] - self._window[0]
                allowed = max(self.tol, min(self.tol * coming / (now + step - self._window[0]), LOOSEST))
                new, new_rate, error = self._step(u, rate, now, step, allowed)
                shortest = step < SHORTEST * (end - self._window[0])
                failures += error == np.inf
                if (error == np.inf and shortest) or failures > MOST_FAILURES + len(self.values) // 4:
                    raise NoSolutionError
                change = 0.85 * (error / allowed + 1e-10) ** -0.25 if adaptive or error == np.inf else 4.0
                if error == np.inf or (adaptive and error > allowed and not shortest):
                    length = step * float(np.clip(change, 0.1, 0.6))
                    continue
                u, rate, now = new, new_rate, stop if count <= 1 else now + step
                self._keep(u, rate, now)
                worth_new_factors = 1.3 if self.galerkin.space.dimension == 1 else 2
                length = (
                    max(step * min(change, 6), length * (count <= 1)) if not 0.9 < change < worth_new_factors else step
                )
        # Data that are rough have a rate too large to interpolate with.
        secant = (self.values[first + 1] - self.values[first]) / (self.elapsed[first + 1] - self.elapsed[first])
        self.rates[first] = 2 * secant - self.rates[first + 1]
        return u, length

    def _first_rate(self, u: Floats) -> Floats:
        galerkin, (start, end) = self.galerkin, self._window
        residual, moment = self.newton.renew(u, self._time(start)), 1e-7 * (end - start)
        residual[galerkin.held.unknowns] = (
            galerkin.held.misses(u.reshape(galerkin.shape), self._time(start + moment)) / moment
        )
        rate, self._fresh = galerkin.mass_factors.solve(residual), True
        if side := self.newton.side:
            touching = side * (u - self.newton.obstacle(self._time(start))) <= 0
            rate[touching & (side * rate < 0)] = 0
        return rate

    def _step(self, u: Floats, rate: Floats, now: float, length: float, allowed: float) -> tuple[Floats, Floats, float]:
        """The new values and rates, and the error; infinite if a stage cannot be solved."""
        galerkin, newton, shift = self.galerkin, self.newton, 1 / (DIAGONAL * length)
        rates = np.empty((len(STAGES) + 1, len(u)))
        rates[0], new = rate, u
        try:
            # The rate of rough data would swing the next stage through an obstacle, which keeps the swing.
            if newton.side and now == self._window[0]:
                if (eased := self._stage(u, u, shift, self._time(now + DIAGONAL * length), allowed)) is None:
                    return u, rate, np.inf
                rates[0] = shift * (eased - u)
            for count, (row, share) in enumerate(zip(STAGES, SHARES, strict=True), 1):
                known = u + (length * row) @ rates[:count]
                guess = (
                    new
                    if len(self.elapsed) < 2 or self.elapsed[-1] == self._window[0]
                    else known + rates[count - 1] / shift
                )
                if (solved := self._stage(guess, known, shift, self._time(now + share * length), allowed)) is None:
                    return u, rate, np.inf
                new = solved
                rates[count] = shift * (new - known)
            # The solve takes out of the estimate what the next steps would damp.
            error = galerkin.free(galerkin.mass @ ((shift * length * ERROR_WEIGHTS) @ rates))
            error[newton.touching] = 0
            error = newton.factors(shift).solve(error)
        except np.linalg.LinAlgError:
            return u, rate, np.inf
        self._fresh = False
        return new, rates[-1], size_of(error, newton.weights(u, new))

    def _stage(self, u: Floats, known: Floats, shift: float, time: float, allowed: float) -> Floats | None:
        newton = self.newton
        if newton.constant:
            return u + newton.step(u, time, shift, known)
        last, residual, weights, renewals = np.inf, None, None, 0
        self._contraction = max(self._contraction, 1e-4) ** 0.8
        for _ in range(ITERATIONS * (8 if newton.side else 3 if self.layout.outline.control else 2)):
            step, residual = newton.step(u, time, shift, known, residual), None
            weights = newton.weights(u, u + step) if weights is None else weights
            size = size_of(step, weights)
            self._contraction = size / last if last < np.inf else self._contraction
            diverging = not self._contraction < 1 and last < np.inf and not newton.side
            u = u if diverging or size == np.inf else u + step
            left = size * (1 if newton.side or diverging else min(1, 2 * self._contraction))
            if left < self._strictness * min(allowed, 30 * self.tol) and (newton.settled or left < 1e-11):
                return u
            if size == np.inf or (
                last < np.inf and self._contraction > 0.2 and not (newton.side and not newton.settled)
            ):
                if (renewals := renewals + 1) > 4:
                    break
                residual, size = newton.renew(u, time), np.inf
            last = size
        return None

    def _adjoint(self, sources: Floats, times: Floats) -> Iterator[Influence]:
        """A few implicit Euler steps back from the reports: enough to say where errors matter."""
        galerkin, newton = self.galerkin, self.newton
        adjoints, ends = np.zeros_like(sources), np.union1d(times, [0])
        self._window, newton.touching = (0.0, self.layout.duration), newton.touching[:0]
        for early, late in reversed(list(pairwise(ends))):
            marks = np.linspace(late, early, max(2, ADJOINT_STEPS // max(1, len(ends) // 3)) + 1)
            shift, right = (len(marks) - 1) / (late - early), galerkin.mass @ adjoints + sources * (times == late)
            for count, (end, start) in enumerate(pairwise(marks)):
                if not newton.constant and (galerkin.space.dimension == 1 or count % 4 == 0):
                    middle = (start + end) / 2
                    newton.renew(self.function.snapshot(middle)[0].ravel(), self._time(middle))
                adjoints = galerkin.free(shift * newton.factors(shift).solve(galerkin.free(right), transposed=True))
                right = galerkin.mass @ adjoints
                yield Influence(start, end, adjoints)


def coarser_steps(elapsed: Floats, layout: Layout) -> Floats:
    """Every second step, and all that end at a report."""
    kept = np.isin(elapsed, [*report_times(layout), *layout.switching_times]) | (np.diff(elapsed, append=np.inf) == 0)
    counts = np.arange(len(elapsed)) - np.maximum.accumulate(np.where(kept, np.arange(len(elapsed)), 0))
    return elapsed[counts % 2 == 0]
