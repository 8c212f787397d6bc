"""The error of a field as a function, from paths that start at typical points."""

import numpy as np

from martdsl.estimate import reports
from martdsl.estimate.approximation import Approximation
from martdsl.estimate.basis import Basis
from martdsl.estimate.feynman_kac.remainder import Remainder
from martdsl.estimate.ritz import Rule, SlowError, draw_rules
from martdsl.estimate.tally import GROUPS, Tally
from martdsl.paths.ensemble import PROBED, Ensemble, Totals
from martdsl.paths.runner import Runner
from martdsl.paths.stiffness import jump_rate
from martdsl.symbolic.outline import Floats

MOST_LOST = 0.2  # of the paths' weight: with more, the field's own size is no measure of u's
JUMP_BIAS = 0.7  # of a path's scatter, where one step's drift jumps by as much as its noise
RULE_POINTS = 512

# Discounts for paths on a bounded domain, in the problem's unit of time.
LEAST_GROWTH = 0.1  # of the weight, that calls for one
BEYOND_GROWTH = 0.3
FOR_LONG_LIVES = 0.4
MOST_ALIVE = 0.02  # the weight that may outlive a run without one
LEAST_RATE = 1e-3  # of the slowest mode, over the discount: Ritz gives a far slower one only an upper bound

MOST_PERSISTENT = 0.5  # the share of an error that may outlast a run, for a geometric series to bound the rest
CONFINED = 0.2  # see `Ensemble.escaping`
TAIL_STRETCHES = 0.3, 2.5  # of the walkers' distances, over the root of the dimension
RARE = 2e-4  # the quantile of the walkers' density below which they see nothing
TAIL_LOOKS = 40  # of the walkers, over the dimension, from which that quantile is taken


class FunctionError:
    def __init__(
        self,
        answer: Approximation,
        basis: Basis,
        ensemble: Ensemble,
        runner: Runner,
        rng: np.random.Generator,
        wells: Floats | None,
    ) -> None:
        self.answer, self.basis, self.ensemble, self.runner, self.rng = answer, basis, ensemble, runner, rng
        self.trial, self.problem, self.wells = answer.trial, answer.problem, wells
        self.remainder = Remainder(answer, rng)
        self.constant = Tally()  # the eigenvalue, or the constant that makes the data compatible
        self.slow: SlowError | None = None
        self.size = 0.0  # root mean square
        self.scatter = 0.0  # of one path's sum
        self.left_out = 0.0  # by linearising, and by steps across a jump
        self.in_tails = 0.0  # the mean residual from where the walkers are too rare to see it
        self.persistence: float | None = 0.0  # the share of an error that outlasts a run; None if it may grow
        self.strayed = False  # most of `size` is from paths that left the coverage
        self._jump_rate = self._measure_jumps()
        self._squares: list[Floats] = []
        self._constant_change = 0.0

    @property
    def obstacle(self) -> str:
        """Why no residual, however small, would bound the error; or nothing."""
        problem = self.problem
        if not self.slow or problem.ergodic:
            return ""
        if self.slow.slowest < LEAST_RATE * self.ensemble.discount:
            return "the problem amplifies a residual by more than the paths can measure"
        if self.slow.unstable and not problem.equation.linear and not problem.outline.has("guess"):
            return "the solution found is unstable, so there may be another, which a `guess` line would pick"
        return ""

    def errors(self, starts: Floats, totals: Totals) -> Floats:
        """One estimate of the error at each start. The starts come in GROUPS equal blocks."""
        errors = totals.discounted[:, 0] + self._constant_change * totals.discounted[:, 1]
        return np.asarray(errors + self.slow.at(starts) if self.slow else errors)

    def unseen(self, totals: Totals) -> float:
        """Where paths left the coverage, or were cut short on their way out, the error may be all of u."""
        lost, unseen = np.mean(totals.escaped + totals.alive if self.persistence is None else totals.escaped, axis=0)
        return float(unseen) if lost <= MOST_LOST else np.inf

    def at_jumps(self, scatter: float) -> float:
        """Where the drift jumps, the bias falls only like the root of the step, so a second run does not show it."""
        return float(JUMP_BIAS * scatter * min(self._jump_rate * self.ensemble.step, 1) ** 0.5)

    def _measure_jumps(self) -> float:
        problem = self.problem
        if not (problem.outline.control or (hasattr(problem.module, "kinks") and problem.equation.has_drift)):
            return 0.0
        x = self.rng.choice(self.answer.typical, PROBED)
        return jump_rate(lambda y: self.trial.linearise(y).drift, problem.domain, x, problem.metric(x), self.rng)

    def second_order(self, size: float, scatter: float, totals: Totals) -> float:
        lifetime = float(np.mean(totals.discounted[:, 1])) / self.problem.scales.unit
        if self.slow and not self.problem.ergodic:
            lifetime = max(lifetime, 1 / (self.slow.slowest + 1e-300))
        return self.remainder.bound(size, scatter, lifetime, np.concatenate(self.ensemble.visited))

    def repeat(self) -> None:
        ensemble, ergodic = self.ensemble, self.problem.ergodic
        copies = 2 if ergodic else 4
        if ergodic:
            starts = ensemble.walkers[::copies].repeat(copies, axis=0)
            totals = ensemble.run(self.runner, starts)
        else:
            starts = self.rng.choice(self.answer.typical, ensemble.count // copies).repeat(copies, axis=0)
            totals = self._run_killed(starts)
        if ensemble.discount:
            self.slow = SlowError(self.trial, self.basis, self._rules(), ensemble.discount, self.rng)
        if ergodic:
            self._read_constant(starts, totals)
        errors = self.errors(starts, totals).reshape(-1, copies)
        errors -= errors.mean() if ergodic else 0
        # Products of independent estimates from one start leave out the paths' own noise.
        self._squares.append((errors.sum(axis=1) ** 2 - np.sum(errors**2, axis=1)) / (copies * (copies - 1)))
        squares = np.concatenate(self._squares)
        seen = float(np.sqrt(max(squares.mean(), 0) + squares.std() / np.sqrt(len(squares))))
        self.size = (seen + self.unseen(totals)) / (1 - (self.persistence or 0))
        self.size = np.inf if self.obstacle else self.size
        self.strayed = not ergodic and bool(np.mean(totals.escaped[:, 1]) > seen)
        self.scatter = float(np.sqrt(errors.var(axis=1, ddof=1).mean()))
        self.left_out = self.second_order(self.size, self.scatter, totals) + self.at_jumps(self.scatter)

    def _run_killed(self, starts: Floats) -> Totals:
        """Paths that would gain weight, or outlive the run, are discounted, and `SlowError` makes up for it."""
        problem, ensemble, runner, time = self.problem, self.ensemble, self.runner, self.problem.scales.time
        asked = [x[None].repeat(32, axis=0) for x, _ in reports.report_points(self.answer).values()]
        ensemble.measure_stiffness(self.trial, np.concatenate([starts[::8], *asked]))
        if not problem.bounded or problem.outline.time:
            totals = ensemble.run(runner, starts)
            totals = ensemble.run(runner, starts) if ensemble.overstepped(self.trial) else totals
            self.persistence = 0.0 if problem.outline.time else self._persistence(starts, totals)
            return totals
        growth = float(self.trial.linearise(self.answer.typical[:1024]).potential.max())
        if growth * time > LEAST_GROWTH:
            ensemble.discount = growth + BEYOND_GROWTH / time
        totals = ensemble.run(runner, starts)
        if ensemble.discount or np.mean(totals.alive[:, 0]) <= MOST_ALIVE:
            return totals
        ensemble.discount = FOR_LONG_LIVES / time
        return ensemble.run(runner, starts)

    def _persistence(self, starts: Floats, totals: Totals) -> float | None:
        """The most that a run leaves of a constant, of u, and of the square of a coordinate."""
        before, after = ((x - starts.mean(axis=0)) ** 2 for x in (starts, totals.end))
        weight, value = totals.alive.mean(axis=0)
        squares = totals.alive[:, 0] @ after / (before.sum(axis=0) + 1e-300)
        share = np.max([weight, value / np.abs(self.trial.values(starts)).mean(), *squares])
        return float(share) if share < MOST_PERSISTENT else None

    def _read_constant(self, starts: Floats, totals: Totals) -> None:
        """The growth rate of the weight exp(∫r): its first cumulant, and in the log form its second."""
        problem, ensemble, tally = self.problem, self.ensemble, self.constant
        guess, logarithmic = float(self.trial.spectrum[0, 0]), problem.form == "log"

        def by_group(totals: Totals) -> tuple[Floats, float]:
            residual, mass = totals.plain.T
            second = logarithmic * np.var(residual - residual.sum() / mass.sum() * mass) / (2 * mass.mean())
            residual, mass = totals.plain.reshape(GROUPS, -1, 2).mean(axis=1).T
            return guess - residual / mass - second, float(second)

        mass = float(np.mean(problem.mass(starts)))
        slow = self.slow.energy / mass if self.slow and logarithmic else 0.0  # what the run is too short to see
        values, second = by_group(totals)
        tally.fine += list(values - slow)
        ensemble.walkers = totals.end
        self._constant_change = float(np.mean(tally.fine) - guess + second + slow)
        if not (ensemble.metropolis and problem.equation.self_adjoint):  # else the walkers' law is exact
            tally.coarse += list(by_group(ensemble.run(self.runner, starts, coarse=True))[0] - slow)
            tally.corrections.append(np.array(self._constant_change))
        confined = ensemble.escaping(self.trial) < CONFINED  # only a state that the paths do not leave is principal
        self.in_tails = 0.0 if problem.bounded else self._residual_in_tails(totals.end)
        tally.allowances.append(
            {
                "linearisation": second,
                "slow modes": 2 * slow,
                "truncation": self.in_tails / mass if confined else np.inf,
                "rounding": self.trial.rounding / (problem.scales.time * mass),
            }
        )

    def _residual_in_tails(self, walkers: Floats) -> float:
        """By importance sampling with stretched walkers. Beyond the trusted box the residual is of unit size."""
        problem, ensemble, log_measure = self.problem, self.ensemble, self.trial.log_measure
        size = int(np.sum(~problem.domain.finite))
        stretch = 1 + np.linspace(*TAIL_STRETCHES, len(walkers)) / np.sqrt(size)
        rare = np.quantile(log_measure(np.concatenate(ensemble.visited[-max(1, TAIL_LOOKS // size) :])), RARE)
        x = walkers + (stretch[:, None] - 1) * problem.from_nearest(self.wells, walkers)
        held = np.clip(x, ensemble.lower, ensemble.upper)
        inside = problem.domain.clearance(x) > 0
        beyond = np.any(held != x, axis=1)
        held = np.where(inside[:, None], held, walkers)
        far = log_measure(held)
        far = np.where(beyond & inside, np.fmin(far, log_measure(x)), far)  # the field's decay is believed, but no rise
        weights = np.exp(np.minimum(far - log_measure(walkers) + size * np.log(stretch), 0)) * (inside & (far < rare))
        seen = np.where(beyond | (weights == 0), 0.0, weights * self.trial.linearise(held).residual)
        unseen = np.mean(weights * beyond) * problem.scales.unit / problem.scales.time / size
        return float(abs(seen.mean()) + 2 * seen.std() / np.sqrt(len(seen)) + unseen)

    def _rules(self) -> list[Rule]:
        problem = self.problem
        if problem.ergodic and not problem.boundary.has_soft:
            visits = np.stack(self.ensemble.visited[-6:], axis=1).reshape(GROUPS, -1, problem.dimension)
            return [Rule(x, np.full(len(x), 1 / len(x)), None) for x in visits]

        def log_measure(x: Floats) -> Floats:
            return np.where(self.answer.reaches(x), self.trial.log_measure(x), -np.inf)

        rule = reports.fitted_quadrature(self.answer, log_measure, self.rng)
        return draw_rules(problem, rule, RULE_POINTS, log_measure, self.rng, normalised=True)
