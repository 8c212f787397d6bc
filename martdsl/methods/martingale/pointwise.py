"""Corrects the unknown and its derivatives at the points of the reports, by paths that start there."""

from typing import NamedTuple

import numpy as np

from martdsl.methods.martingale import reports
from martdsl.methods.martingale.deviation import Deviation
from martdsl.methods.martingale.field import Solved
from martdsl.methods.martingale.probes import OFFSET, Probe, probe
from martdsl.methods.martingale.runs import Runs, Totals
from martdsl.methods.martingale.verdict import GROUPS, Tally
from martdsl.paths import ends
from martdsl.paths.importance import PARTS
from martdsl.problem.conditions import UNREACHED
from martdsl.results import Derivatives
from martdsl.symbolic.outline import Floats

WORTH_SWITCHING = 2  # how many times less variance the plain sums must have


class Trial(NamedTuple):
    """Paths from one point, to be run with fine steps and with coarse ones."""

    probe: Probe
    ends: ends.Ends | None


class Pointwise:
    def __init__(self, solved: Solved, deviation: Deviation, runs: Runs, rng: np.random.Generator) -> None:
        self.model, self.theta, self.deviation, self.runs, self.rng = solved.model, solved.theta, deviation, runs, rng
        self.points, self.outputs = reports.pointed(solved), reports.at_points(solved)
        self.axes = {key: reports.axes_read(solved, x, self.outputs[key], rng) for key, (x, _) in self.points.items()}
        self.plain: dict[bytes, bool] = {}  # where the network is no help as a control variate
        self.policy_cost = Tally()
        self.overstepped: bool | None = None

    def repeat(self) -> tuple[list[reports.AtPoints], list[reports.AtPoints], reports.Doubts]:
        """Each group's corrected outputs by coarse steps and by fine ones, and the errors that are not corrected."""
        undecided, trials = not self.plain, self._trials()
        coarse = self._run(trials, coarse=True)[0]
        if undecided and any(self.plain.values()):  # afresh, with the larger strata that plain sums gain most from
            self.policy_cost = Tally()
            return self.repeat()
        return coarse, *self._run(trials, coarse=False)

    def _trials(self) -> dict[bytes, Trial]:
        """The points share the lanes, down to a quarter each."""
        count, found = self.runs.lanes // min(2 ** (len(self.points) - 1).bit_length(), 4), {}
        for key, (x, _) in self.points.items():
            made = probe(self.model, x, self.axes[key], count * (4 if any(self.plain.values()) else 1), self.rng)
            found[key] = Trial(made, self._ends(made) if self.model.program.outline.time else None)
        return found

    def _ends(self, made: Probe) -> ends.Ends:
        domain, horizon = self.model.domain, self.runs.time_left(made.starts)
        leaders, leader = np.unique(made.partner, return_inverse=True)
        blocks, odds = GROUPS * (PARTS if self.runs.tilt else 1), np.ones(len(leaders))
        normal = ends.stratified(len(leaders), domain.dimension, self.rng, blocks)
        if self.runs.tilt:
            normal, odds = self.runs.tilt.draw(normal, len(leaders) // blocks)
        if made.offsets is None:
            return ends.free(normal, horizon)._replace(odds=odds)
        gaps = domain.displacement(made.starts, made.starts[made.partner])[:, : domain.dimension]
        metric = self.model.host.local(self.theta, made.starts[:1]).inputs.metric
        aim, paired = ends.converging(normal[leader], horizon, made.partner, metric.noise_for(gaps))
        return ends.Ends(aim, paired * odds[leader])

    def _run(self, trials: dict[bytes, Trial], coarse: bool) -> tuple[list[reports.AtPoints], reports.Doubts]:
        jets: dict[bytes, list[Derivatives]] = {}
        doubts: reports.Doubts = {}
        for index, (key, totals) in enumerate(self._totals(trials, coarse).items()):
            (made, aimed), outputs = trials[key], self.outputs[key]
            errors, odds = (
                self.deviation.errors(made.starts, totals),
                aimed.odds if aimed else np.ones(len(made.starts)),
            )
            totals = totals._replace(escaped=totals.escaped * odds[:, None])
            extra = self._martingale(key, made, totals, errors, odds)
            jets[key] = made.corrected(outputs, self.deviation.remainder.exponential_mean(errors, odds) + extra, odds)
            if not coarse:
                doubts[key] = self._doubts(made, totals, errors)
            if index == 0:  # the paths follow the learnt policy, so their plain sum is that policy's own cost
                costs = [jet.value[0, 0] for jet in made.corrected(outputs, errors + extra, odds)]
                (self.policy_cost.coarse if coarse else self.policy_cost.fine).extend(costs)
                self.policy_cost.corrections.append(np.array(errors.mean()))
                self.policy_cost.allowances += [] if coarse else [np.array(self._uncorrected(totals))]
                self.policy_cost.plain = self.plain[key]
        return [{key: parts[group] for key, parts in jets.items()} for group in range(GROUPS)], doubts

    def _totals(self, trials: dict[bytes, Trial], coarse: bool) -> dict[bytes, Totals]:
        if not trials:
            return {}
        probes = [trial.probe for trial in trials.values()]
        count, aims = len(probes[0].starts), [trial.ends.aim for trial in trials.values() if trial.ends]
        starts = np.concatenate([made.starts for made in probes])
        partner = np.concatenate([made.partner + index * count for index, made in enumerate(probes)])
        everything = self.runs.run(self.theta, starts, partner, coarse, np.concatenate(aims) if aims else None)
        if self.overstepped is None and not (coarse or self.model.ergodic):
            self.overstepped = self.runs.overstepped(self.theta)
        return {
            key: Totals(*(part[index * count : (index + 1) * count] for part in everything))
            for index, key in enumerate(trials)
        }

    def _martingale(self, key: bytes, made: Probe, totals: Totals, errors: Floats, odds: Floats) -> Floats:
        """The network's own martingale, of mean zero, where adding it back leaves less noise; else zeros.

        Data that are a sum over many axes are averaged better by the paths' stratified ends than by a rough network.
        """
        martingale = totals.payoff - self.outputs[key].value[0, 0] / (odds + 1e-100) - errors
        if key not in self.plain:
            usual, plain = (np.var((odds * e).reshape(GROUPS, -1).mean(axis=1)) for e in (errors, errors + martingale))
            free = (
                np.all(self.model.design.face_line == UNREACHED) if self.runs.tilt else not self.model.domain.has_faces
            )
            possible = self.model.program.outline.time and free and made.offsets is None
            self.plain[key] = bool(possible and WORTH_SWITCHING * plain < usual)
        return martingale if self.plain[key] else np.zeros(len(errors))

    def _uncorrected(self, totals: Totals) -> float:
        """What the paths did not see, by ending early or by steps too long for the drift that they met."""
        if self.model.ergodic:
            return 0.0
        if self.overstepped:
            return np.inf
        left = np.mean(totals.alive[:, 0] + totals.escaped[:, 0])
        early = self.deviation.unseen(totals) + float(left and 2 * left * self.deviation.size)
        return early + self.deviation.at_jumps(float(totals.discounted[:, 0].std()))

    def _doubts(self, made: Probe, totals: Totals, errors: Floats) -> reports.Doubt:
        deviation, length = self.deviation, self.model.design.length
        size, dimension = max(deviation.size, abs(float(errors.mean()))), self.model.domain.dimension
        value = deviation.second_order(size, float(errors.std()), totals) + self._uncorrected(totals)
        local, shortest = self.model.host.local(self.theta, made.starts[:192]), length[:dimension].min()
        bend = 3 * np.sqrt(np.mean(local.residual**2)) / np.mean(local.inputs.metric.diagonal())
        slope = value / length + (made.lopsided and made.lopsided * bend) * (np.arange(len(length)) < dimension)
        unfitted = bend + deviation.scatter / (OFFSET * shortest) ** 2 / 7
        return value, slope, float(4 * value / shortest**2 if made.fits_hessian else unfitted)
