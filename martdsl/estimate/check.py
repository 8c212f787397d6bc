"""Checks any field against its problem, in NumPy: an answer of one method by the paths of another."""

from itertools import islice

import numpy as np

from martdsl.codegen.program import Program
from martdsl.estimate.approximation import Approximation
from martdsl.estimate.basis import RidgeBasis
from martdsl.estimate.coverage import Coverage
from martdsl.estimate.evidence import Estimator, Evidence
from martdsl.estimate.feynman_kac import FeynmanKac
from martdsl.estimate.ritz import draw_rules, ritz
from martdsl.estimate.spectral import RULE_POINTS, Spectral
from martdsl.estimate.unexplored import Unexplored
from martdsl.paths.ensemble import Ensemble
from martdsl.paths.runner import numpy_runner
from martdsl.problem.field import Field, LogarithmOf
from martdsl.problem.landmarks import hidden_features
from martdsl.problem.posing import pose
from martdsl.problem.sampling.quadrature import Quadrature
from martdsl.problem.trial import Trial
from martdsl.symbolic.outline import Floats

PATHS = 1536  # a multiple of 192, so that groups and triples of paths are whole


def check_field(
    program: Program,
    field: Field,
    typical: Floats,
    eigenvalue: Floats | float | None = None,
    *,
    repeats: int = 1,
    refinement: float = 1.0,
    seed: int = 0,
) -> Evidence:
    """The corrected results with their budgets, and the field's own error.

    `typical` are a few thousand points of the region that matters. An eigenfunction must meet its Dirichlet
    conditions, and several must be orthogonal. `refinement` divides the time step.
    """
    rng = np.random.default_rng(seed)
    with np.errstate(all="ignore"):
        problem = pose(program, typical, rng)
        sign = program.outline.eigenvalue.sign if program.outline.eigenvalue else 0
        spectrum = np.diag(np.ravel(sign * (0.0 if eigenvalue is None else eigenvalue)))
        trial = Trial(problem, LogarithmOf(field) if problem.form == "log" else field, spectrum)
        basis = RidgeBasis(trial, rng)
        estimator: Estimator
        if Spectral.applies(problem):
            rule = Quadrature(problem.domain, typical)
            found = ritz(trial, basis, draw_rules(problem, rule, RULE_POINTS, problem.log_weight, rng), rng)
            answer = Approximation(program, trial, Coverage.everywhere(problem, typical), typical)
            estimator = Spectral(answer, basis, found, rule, problem.log_weight, typical, rng)
        else:
            ensemble, runner = Ensemble(problem, typical, PATHS, PATHS, rng), numpy_runner(trial)
            ensemble.refinement = refinement
            ensemble.trust(typical)
            if problem.ergodic:
                ensemble.stir(runner, 8)
            coverage = Coverage.of(problem, typical, ensemble.lower, ensemble.upper)
            answer = Approximation(program, trial, coverage, ensemble.walkers if problem.form == "log" else typical)
            estimator = FeynmanKac(answer, basis, ensemble, runner, rng)
        estimator = Unexplored(estimator, hidden_features(program, problem.domain, typical), rng)
        return next(islice(estimator.estimates(), repeats - 1, None))
