"""From a program to an outcome: find the region, plan the ansatz, and train it until a check holds."""

import time
from collections.abc import Mapping
from dataclasses import replace
from itertools import islice

import numpy as np

from martdsl.codegen.program import Program
from martdsl.errors import MartError
from martdsl.estimate import Limit
from martdsl.estimate.approximation import Approximation
from martdsl.methods.martingale import format_1
from martdsl.methods.martingale.ansatz.products import Products
from martdsl.methods.martingale.guesses.products import best_untrained, too_many_to_train
from martdsl.methods.martingale.guesses.wells import WellSearch
from martdsl.methods.martingale.limits import needs_hessian, require_solvable, require_supported
from martdsl.methods.martingale.model import Model, NetworkTrial
from martdsl.methods.martingale.planner import plan
from martdsl.methods.martingale.published.adam import train_as_published
from martdsl.methods.martingale.samplers.batches import with_corners
from martdsl.methods.martingale.samplers.evolution import EvolutionSampler
from martdsl.methods.martingale.samplers.modes import ModesSampler
from martdsl.methods.martingale.samplers.region import (
    TYPICAL_POINTS,
    Region,
    around,
    domain_of,
    find_region,
    report_points,
    typical_points,
)
from martdsl.methods.martingale.samplers.sampler import Sampler
from martdsl.methods.martingale.samplers.steady import SteadySampler
from martdsl.methods.martingale.saved import answer_restored, model_restored
from martdsl.methods.martingale.training.loop import Training
from martdsl.methods.martingale.training.standing import Standing, standings, stopped
from martdsl.problem.landmarks import hidden_features
from martdsl.problem.posing import form_of, pose
from martdsl.results import DEFAULT_TOLERANCE, Estimate, Listener, Outcome, Progress, Settings

NO_LARGER_BASIS = Limit("no larger basis fits the limits of time and size", "loosen --tol, or ask for fewer modes")
ASSESSED_POINTS = 1024
MOST_REPEATS = 64  # of the check for a further report


def assess(program: Program) -> None:
    """Raises what `solve` would refuse before it trains."""
    require_supported(program.outline)
    rng = np.random.default_rng(0)
    with np.errstate(all="ignore"):
        domain = domain_of(program, rng)
        if form_of(program.outline) != "direct" and not domain.finite.all():
            search = WellSearch(program, domain, rng)
            x = search.draw(search.first_well(report_points(program)), ASSESSED_POINTS)
            x = x[domain.clearance(x) > 0]
        else:
            x = typical_points(program, domain, ASSESSED_POINTS, rng).points
        require_solvable(program, pose(program, x, rng), x)


def solve(program: Program, settings: Settings, listener: Listener, resume: Outcome | None = None) -> Outcome:
    deadline = time.monotonic() + settings.max_time
    rng = np.random.default_rng(settings.seed)
    special_cases = settings.options.get("special_cases", "on") == "on"
    published = settings.method == "deepmartnet"
    require_supported(program.outline)
    listener(Progress("surveying"))
    # Scans of scale, the far side of a `where` and paths that have ended all overflow harmlessly; results are checked.
    with np.errstate(all="ignore"):
        model = _saved_model(program, resume, _precision(program, settings)) if resume else None
        if model and isinstance(model.ansatz.linear, Products):  # there was no training to go on from
            model = resume = None
        domain = model.problem.domain if model else domain_of(program, rng, special_cases)
        region = find_region(program, domain, rng, special_cases)
        model = model or _planned(program, region, settings, rng, special_cases)
        region = with_corners(model, region, rng)

        best: Standing | None = None
        if form_of(program.outline) == "modes" and special_cases and not resume and not published:

            def keep(standing: Standing) -> None:
                listener(Progress("checking", None, standing.outcome(stopped("checking"))))

            best = best_untrained(model, region, settings.tol or DEFAULT_TOLERANCE, rng, deadline, keep)
        if best and (best.excess <= 1 or too_many_to_train(model)):
            return best.outcome(NO_LARGER_BASIS)
        if best and time.monotonic() > deadline:
            return best.outcome()

        sampler = sampler_for(model, region, rng)
        theta = np.array(resume.arrays["weights"]) if resume else sampler.init()
        if published:
            return train_as_published(sampler, region, theta, settings, listener, rng, deadline)
        return Training(sampler, theta, settings, listener, rng, deadline, best=best).run()


def restore(program: Program, settings: Settings, outcome: Outcome) -> Approximation:
    return answer_restored(_saved_model(program, outcome), outcome.arrays, outcome.notes)


def report(program: Program, settings: Settings, outcome: Outcome) -> Mapping[str, Estimate]:
    """The program's reports from a saved network, which is checked and not trained."""
    deadline = time.monotonic() + settings.max_time
    rng = np.random.default_rng(settings.seed)
    with np.errstate(all="ignore"):
        answer = restore(program, settings, outcome)
        if not np.all(answer.covers(report_points(program))):
            answer.at(report_points(program), 0)  # which refuses
        assert isinstance(answer.trial, NetworkTrial)
        model, theta = answer.trial.model, answer.trial.theta
        region = _region_of(answer, rng)
        sampler = sampler_for(model, region, rng)
        for standing in islice(standings(sampler, theta, settings.tol or DEFAULT_TOLERANCE), MOST_REPEATS):
            if standing.excess <= 1 or standing.floor > standing.excess / 2 or time.monotonic() > deadline:
                break
    return standing.verdict.results


def _region_of(answer: Approximation, rng: np.random.Generator) -> Region:
    """Where it was trained, with more points than a run keeps if they can be drawn."""
    typical = answer.typical if answer.problem.form == "log" else answer.typical_points(TYPICAL_POINTS[0], 0)
    region = around(answer.program, answer.problem.domain, typical, rng)
    return replace(region, hidden=hidden_features(answer.program, region.domain, typical))


def sampler_for(model: Model, region: Region, rng: np.random.Generator) -> Sampler:
    if model.problem.form == "modes":
        return ModesSampler(model, region, rng)
    return (EvolutionSampler if model.problem.outline.time else SteadySampler)(model, region, rng)


def _planned(
    program: Program, region: Region, settings: Settings, rng: np.random.Generator, special_cases: bool
) -> Model:
    problem, ansatz, used = plan(program, region, rng, special_cases)
    require_solvable(program, problem, region.surveyed)
    ansatz = replace(ansatz, width=int(settings.options.get("width", ansatz.width)))
    return Model(program, problem, ansatz, _precision(program, settings), tuple(used))


def _saved_model(program: Program, outcome: Outcome, precision: str = "float64") -> Model:
    opened = format_1.model_of if format_1.is_format_1(outcome.notes) else model_restored
    return opened(program, outcome.arrays, outcome.notes, precision)


def _precision(program: Program, settings: Settings) -> str:
    """Of the hidden layers. The problem's own functions and the normal equations are always in float64."""
    precision = str(settings.options.get("precision") or "float64")
    if precision not in ("float32", "float64"):
        raise MartError(f"there is no precision {precision!r}", remedy="choose float32 or float64")
    return "float64" if needs_hessian(program.outline) else precision  # it is taken by differences
