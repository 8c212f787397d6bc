"""Corrects the unknown and its derivatives at the points of the reports, by paths that start there."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from martdsl.estimate import reports
from martdsl.estimate.approximation import Approximation
from martdsl.estimate.feynman_kac.function_error import FunctionError
from martdsl.estimate.feynman_kac.probes import OFFSET, Probe, axes_read, probe
from martdsl.estimate.reports import AtPoints, Uncertainty
from martdsl.estimate.tally import GROUPS, Tally
from martdsl.paths import ends
from martdsl.paths.ensemble import Totals
from martdsl.paths.importance import PARTS
from martdsl.problem.conditions import UNREACHED
from martdsl.results import Derivatives
from martdsl.symbolic.outline import Floats

type Uncertainties = dict[str, dict[bytes, Uncertainty]]  # by term, then by point

WORTH_SWITCHING = 2  # how many times less variance the plain sums must have
MOST_SHARING = 4  # points that share one ensemble's paths
PLAIN_FACTOR = 4  # on the count of paths for plain sums, which gain most from large strata
BEND_FACTOR = 3  # the error's second derivative along one axis, over the residual that is their weighted sum
SCATTER_BEND = 7  # the scatter over the squared offset, as a multiple of that derivative


class Launch(NamedTuple):
    """Paths from one point, to be run with fine steps and with coarse ones."""

    probe: Probe
    ends: ends.Ends | None


class Pointwise:
    def __init__(self, answer: Approximation, function: FunctionError, rng: np.random.Generator) -> None:
        self.trial, self.problem, self.function, self.rng = answer.trial, answer.problem, function, rng
        self.ensemble = function.ensemble
        self.points = reports.report_points(answer)
        self.outputs = reports.at_points(answer)
        self.axes = {key: axes_read(answer, x, self.outputs[key], rng) for key, (x, _) in self.points.items()}
        self.plain: dict[bytes, bool] = {}  # where the field is no help as a control variate
        self.policy_cost = Tally()
        self.overstepped: bool | None = None

    def repeat(self) -> tuple[list[AtPoints], list[AtPoints], Uncertainties]:
        """Each group's corrected outputs by coarse steps and by fine ones, and the errors that are not corrected."""
        undecided = not self.plain
        launches = self._launches()
        coarse = self._run(launches, coarse=True)[0]
        if undecided and any(self.plain.values()):  # afresh, with more paths
            self.policy_cost = Tally()
            return self.repeat()
        return coarse, *self._run(launches, coarse=False)

    def _launches(self) -> dict[bytes, Launch]:
        count = self.ensemble.count // min(2 ** (len(self.points) - 1).bit_length(), MOST_SHARING)
        count *= PLAIN_FACTOR if any(self.plain.values()) else 1
        found = {}
        for key, (x, _) in self.points.items():
            made = probe(self.problem, x, self.axes[key], count, self.rng)
            found[key] = Launch(made, self._ends(made) if self.problem.outline.time else None)
        return found

    def _ends(self, made: Probe) -> ends.Ends:
        domain, tilt = self.problem.domain, self.ensemble.tilt
        horizon = self.ensemble.time_left(made.starts)
        leaders, leader = np.unique(made.partner, return_inverse=True)
        blocks = GROUPS * (PARTS if tilt else 1)
        normal = ends.stratified(len(leaders), domain.dimension, self.rng, blocks)
        normal, odds = tilt.draw(normal, len(leaders) // blocks) if tilt else (normal, np.ones(len(leaders)))
        if made.offsets is None:
            return ends.free(normal, horizon)._replace(odds=odds)
        gaps = domain.displacement(made.starts, made.starts[made.partner])[:, : domain.dimension]
        metric = self.trial.linearise(made.starts[:1]).metric
        aim, paired = ends.converging(normal[leader], horizon, made.partner, metric.noise_for(gaps))
        return ends.Ends(aim, paired * odds[leader])

    def _run(self, launches: dict[bytes, Launch], coarse: bool) -> tuple[list[AtPoints], Uncertainties]:
        jets: dict[bytes, list[Derivatives]] = {}
        uncertainties: Uncertainties = defaultdict(dict)
        for index, (key, totals) in enumerate(self._totals(launches, coarse).items()):
            (made, aimed), outputs = launches[key], self.outputs[key]
            errors = self.function.errors(made.starts, totals)
            odds = aimed.odds if aimed else np.ones(len(made.starts))
            totals = totals._replace(escaped=totals.escaped * odds[:, None])
            extra = self._martingale(key, made, totals, errors, odds)
            jets[key] = made.corrected(outputs, self.function.remainder.exponential_mean(errors, odds) + extra, odds)
            for term, sizes in ({} if coarse else self._uncertainties(made, totals, errors)).items():
                uncertainties[term][key] = sizes
            if index == 0:  # the paths follow the field's policy, so their plain sum is that policy's own cost
                tally = self.policy_cost
                costs = [jet.value[0, 0] for jet in made.corrected(outputs, errors + extra, odds)]
                (tally.coarse if coarse else tally.fine).extend(costs)
                tally.corrections.append(np.array(errors.mean()))
                tally.allowances += [] if coarse else [self._uncorrected(totals)]
                tally.plain = self.plain[key]
        return [{key: parts[group] for key, parts in jets.items()} for group in range(GROUPS)], uncertainties

    def _totals(self, launches: dict[bytes, Launch], coarse: bool) -> dict[bytes, Totals]:
        if not launches:
            return {}
        probes = [launch.probe for launch in launches.values()]
        count = len(probes[0].starts)
        aims = [launch.ends.aim for launch in launches.values() if launch.ends]
        starts = np.concatenate([made.starts for made in probes])
        partner = np.concatenate([made.partner + index * count for index, made in enumerate(probes)])
        together = self.ensemble.run(
            self.function.runner, starts, partner, coarse, np.concatenate(aims) if aims else None
        )
        if self.overstepped is None and not (coarse or self.problem.ergodic):
            self.overstepped = self.ensemble.overstepped(self.trial)
        return {
            key: Totals(*(part[index * count : (index + 1) * count] for part in together))
            for index, key in enumerate(launches)
        }

    def _martingale(self, key: bytes, made: Probe, totals: Totals, errors: Floats, odds: Floats) -> Floats:
        """The field's own martingale, of mean zero, where adding it back leaves less noise; else zeros.

        Data that are a sum over many axes are averaged better by the paths' stratified ends than by a rough field.
        """
        problem = self.problem
        martingale = totals.payoff - self.outputs[key].value[0, 0] / (odds + 1e-100) - errors
        if key not in self.plain:
            usual, plain = (np.var((odds * e).reshape(GROUPS, -1).mean(axis=1)) for e in (errors, errors + martingale))
            free = np.all(problem.boundary.line == UNREACHED) if self.ensemble.tilt else not problem.domain.has_faces
            possible = problem.outline.time and free and made.offsets is None
            self.plain[key] = bool(possible and WORTH_SWITCHING * plain < usual)
        return martingale if self.plain[key] else np.zeros(len(errors))

    def _uncorrected(self, totals: Totals) -> dict[str, float]:
        """What the paths did not see, by ending early or by steps too long for the drift that they met."""
        if self.problem.ergodic:
            return {}
        function = self.function
        left = np.mean(totals.alive[:, 0] + totals.escaped[:, 0])
        return {
            "truncation": function.unseen(totals) + float(left and 2 * left * function.size),
            "stiffness": np.inf if self.overstepped else function.at_jumps(float(totals.discounted[:, 0].std())),
        }

    def _uncertainties(self, made: Probe, totals: Totals, errors: Floats) -> dict[str, Uncertainty]:
        function, length, shortest = self.function, self.problem.scales.length, self.problem.length.min()
        size = max(function.size, abs(float(errors.mean())))
        values = {
            "linearisation": function.second_order(size, float(errors.std()), totals),
            **self._uncorrected(totals),
        }
        found = {
            term: Uncertainty(value, value / length, 4 * value / shortest**2 if made.fits_hessian else 0.0)
            for term, value in values.items()
        }
        local = self.trial.linearise(made.starts[:192])
        bend = BEND_FACTOR * np.sqrt(np.mean(local.residual**2)) / np.mean(local.metric.diagonal())
        slope = (made.lopsided and made.lopsided * bend) * (np.arange(len(length)) < self.problem.dimension)
        unfitted = bend + function.scatter / (OFFSET * shortest) ** 2 / SCATTER_BEND
        return found | {"differences": Uncertainty(0.0, slope, 0.0 if made.fits_hessian else float(unfitted))}
