"""The error of one network as a function, from paths that start at typical points."""

import numpy as np

from martdsl.methods.martingale import reports
from martdsl.methods.martingale.field import Solved
from martdsl.methods.martingale.galerkin import Rule, SlowError, draw_rules, ritz
from martdsl.methods.martingale.remainder import Remainder
from martdsl.methods.martingale.runs import Runs, Totals
from martdsl.methods.martingale.verdict import GROUPS, Tally
from martdsl.paths.stiffness import jump_rate
from martdsl.symbolic.outline import Floats

MOST_LOST = 0.2  # of the paths' weight
JUMP_DOUBT = 0.7


class Deviation:
    def __init__(self, solved: Solved, runs: Runs, rng: np.random.Generator) -> None:
        self.solved, self.model, self.theta, self.runs, self.rng = solved, solved.model, solved.theta, runs, rng
        self.remainder = Remainder(solved, rng)
        self.constant = Tally()  # the eigenvalue, or the constant that makes the data compatible
        self.slow: SlowError | None = None
        self.size = self.scatter = self.left_out = 0.0  # root mean square; of one path's sum; the remainder
        self.persistence: float | None = 0.0  # the share of an error that outlasts a run; None if it may grow
        self.strayed = False  # most of `size` is from paths that left the trained region
        self._jump_rate = self._measure_jumps()
        self._squares: list[Floats] = []
        self._constant_change = 0.0
        self.in_tails = 0.0  # the mean residual from where the walkers are too rare to see it

    def errors(self, starts: Floats, totals: Totals) -> Floats:
        """One estimate of the error at each start. The starts come in GROUPS equal blocks."""
        errors = totals.discounted[:, 0] + self._constant_change * totals.discounted[:, 1]
        return np.asarray(errors + self.slow.at(starts) if self.slow else errors)

    def unseen(self, totals: Totals) -> float:
        """Where paths left the trained region, or were cut short on their way out, the error may be all of u."""
        lost, unseen = np.mean(totals.escaped + totals.alive if self.persistence is None else totals.escaped, axis=0)
        return float(unseen) if lost <= MOST_LOST else np.inf  # then the network's own size is no measure of u's

    def at_jumps(self, scatter: float) -> float:
        """Where the drift jumps, the bias falls only like the root of the step, so a second run does not show it."""
        return float(JUMP_DOUBT * scatter * min(self._jump_rate * self.runs.step, 1) ** 0.5)

    def _measure_jumps(self) -> float:
        model, host = self.model, self.model.host
        if not (model.program.outline.control or (hasattr(model.program.host, "kinks") and host.equation.has_drift)):
            return 0.0
        x = self.rng.choice(self.solved.typical, 96)
        return jump_rate(lambda y: host.local(self.theta, y).drift, model.domain, x, host.metric(x), self.rng)

    def second_order(self, size: float, scatter: float, totals: Totals) -> float:
        lifetime = float(np.mean(totals.discounted[:, 1])) / self.model.design.unit
        return self.remainder.bound(size, scatter, lifetime, np.concatenate(self.runs.visited))

    def repeat(self) -> None:
        model, runs, copies = self.model, self.runs, 2 if self.model.ergodic else 4
        count = runs.lanes // copies
        starts = np.repeat(
            runs.walkers[::copies] if model.ergodic else self.rng.choice(self.solved.typical, count), copies, axis=0
        )
        totals = runs.run(self.theta, starts) if model.ergodic else self._run_killed(starts)
        if runs.shift:
            self.slow = SlowError(model, self.theta, ritz(model, self.theta, self._rules(), self.rng), runs.shift)
        if model.ergodic:
            self._read_constant(starts, totals)
        errors = self.errors(starts, totals).reshape(-1, copies)
        errors -= errors.mean() if model.ergodic else 0
        # Products of independent estimates from one start leave out the paths' own noise.
        self._squares.append((errors.sum(axis=1) ** 2 - np.sum(errors**2, axis=1)) / (copies * (copies - 1)))
        squares = np.concatenate(self._squares)
        mean_square = max(squares.mean(), 0) + squares.std() / np.sqrt(len(squares))
        self.size = float(np.sqrt(mean_square) + self.unseen(totals)) / (1 - (self.persistence or 0))
        self.strayed = not model.ergodic and bool(np.mean(totals.escaped[:, 1]) > np.sqrt(mean_square))
        self.scatter = float(np.sqrt(errors.var(axis=1, ddof=1).mean()))
        self.left_out = self.second_order(self.size, self.scatter, totals) + self.at_jumps(self.scatter)

    def _run_killed(self, starts: Floats) -> Totals:
        """Paths that would gain weight, or outlive the run, are discounted, and `SlowError` makes up for it."""
        model, runs = self.model, self.runs
        asked = [x[None].repeat(32, axis=0) for x, _ in reports.pointed(self.solved).values()]
        runs.measure_stiffness(self.theta, np.concatenate([starts[::8], *asked]))
        if not model.domain.finite.all() or model.program.outline.time:
            totals = runs.run(self.theta, starts)
            totals = runs.run(self.theta, starts) if runs.overstepped(self.theta) else totals
            self.persistence = 0.0 if model.program.outline.time else self._persistence(starts, totals)
            return totals
        growth = float(model.host.local(self.theta, self.solved.typical[:1024]).potential.max())
        if growth * model.design.time_unit > 0.1:
            runs.shift = growth + 0.3 / model.design.time_unit
        totals = runs.run(self.theta, starts)
        if runs.shift or np.mean(totals.alive[:, 0]) <= 0.02:
            return totals
        runs.shift = 0.4 / model.design.time_unit
        return runs.run(self.theta, starts)

    def _persistence(self, starts: Floats, totals: Totals) -> float | None:
        """The most that a run leaves of a constant, of u, and of the square of a coordinate."""
        before, after = ((x - starts.mean(axis=0)) ** 2 for x in (starts, totals.end))
        weight, value = totals.alive.mean(axis=0)
        squares = totals.alive[:, 0] @ after / (before.sum(axis=0) + 1e-300)
        share = np.max([weight, value / np.abs(self.model.outputs(self.theta, starts, 0).value).mean(), *squares])
        return float(share) if share < 0.5 else None

    def _read_constant(self, starts: Floats, totals: Totals) -> None:
        """The growth rate of the weight exp(∫r): its first cumulant, and in the log form its second."""
        model, tally, guess = self.model, self.constant, float(self.model.spectrum(self.theta)[0, 0])
        logarithmic = model.design.form == "log"

        def by_group(totals: Totals) -> tuple[Floats, float]:
            residual, mass = totals.plain.T
            second = logarithmic * np.var(residual - residual.sum() / mass.sum() * mass) / (2 * mass.mean())
            residual, mass = totals.plain.reshape(GROUPS, -1, 2).mean(axis=1).T
            return guess - residual / mass - second, float(second)

        mass = float(np.mean(model.host.mass(starts)))
        slow = self.slow.energy / mass if self.slow and logarithmic else 0.0  # what the run is too short to see
        values, second = by_group(totals)
        tally.fine += list(values - slow)
        self.runs.walkers, self._constant_change = totals.end, float(np.mean(tally.fine) - guess + second + slow)
        if not (model.walker.adjusted and model.host.equation.self_adjoint):  # else the walkers' law is exact
            tally.coarse += list(by_group(self.runs.run(self.theta, starts, coarse=True))[0] - slow)
            tally.corrections.append(np.array(self._constant_change))
        tally.typical = 1 / (model.design.time_unit * mass)
        # Only a state that the paths do not leave is the principal one.
        confined = self.runs.escaping(self.theta) < 0.2
        self.in_tails = 0.0 if model.domain.finite.all() else self._residual_in_tails(totals.end)
        allowance = second + 2 * slow + self.in_tails / mass + model.rounding * tally.typical
        tally.allowances.append(np.array(allowance if confined else np.inf))

    def _residual_in_tails(self, walkers: Floats) -> float:
        """By importance sampling with stretched walkers. Beyond the trusted box the residual is of unit size."""
        model, runs, unbounded = self.model, self.runs, ~self.model.domain.finite
        offsets, size = model.from_wells(walkers), int(unbounded.sum())
        near, stretch = model.log_measure(self.theta, walkers), 1 + np.linspace(0.3, 2.5, len(walkers)) / np.sqrt(size)
        rare = np.quantile(model.log_measure(self.theta, np.concatenate(runs.visited[-max(1, 40 // size) :])), 2e-4)
        x = walkers + (stretch[:, None] - 1) * offsets
        held = np.clip(x, runs.lower, runs.upper)
        inside, beyond = model.domain.clearance(x) > 0, np.any(held != x, axis=1)
        held = np.where(inside[:, None], held, walkers)
        far, local = model.log_measure(self.theta, held), model.host.local(self.theta, held)
        # Beyond the box the network's own decay is believed, but no rise.
        far = np.where(beyond & inside, np.fmin(far, model.log_measure(self.theta, x)), far)
        weights = np.exp(np.minimum(far - near + size * np.log(stretch), 0)) * (inside & (far < rare))
        seen = np.where(beyond | (weights == 0), 0.0, weights * local.residual)
        unseen = np.mean(weights * beyond) * model.design.unit / model.design.time_unit / size
        return float(abs(seen.mean()) + 2 * seen.std() / np.sqrt(len(seen)) + unseen)

    def _rules(self) -> list[Rule]:
        model = self.model
        if model.ergodic and not model.soft_faces:
            visits = np.stack(self.runs.visited[-6:], axis=1).reshape(GROUPS, -1, model.domain.dimension)
            return [Rule(x, np.full(len(x), 1 / len(x)), None) for x in visits]

        def log_measure(x: Floats) -> Floats:
            return np.where(self.solved.reach.holds(model, x), model.log_measure(self.theta, x), -np.inf)

        rule = reports.fitted_quadrature(self.solved, log_measure, self.rng)
        return draw_rules(model, rule, 512, log_measure, self.rng, normalised=True)
