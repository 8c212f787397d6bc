"""The level above which a basis may lack modes altogether, so that no small residual vouches for an eigenvalue."""

import math

import numpy as np

from martdsl.estimate.basis import Basis, values
from martdsl.estimate.ritz import Ritz, Rule
from martdsl.problem.trial import Trial
from martdsl.symbolic.outline import Floats

OFF_THE_WALL = 0.03  # spreads: nearer to a wall, a basis vanishes for a good reason
DARK = 9, 2  # by how much the logarithm of its weight must fall for a basis to be blind, and how much more an axis
FAR_OUT = 1e6  # the stretch that takes a mode beyond any well
SIDED_AXES = 3  # whose two sides are told apart


def energy_out_of_reach(trial: Trial, basis: Basis, found: Ritz, x: Floats) -> float:
    """The least that a mode could have where a drift's weight is too small for the basis to put one."""
    problem = trial.problem
    x = x[problem.domain.clearance(x) > OFF_THE_WALL * problem.length.min()]
    if problem.equation.self_adjoint or not len(x):
        return math.inf
    local, tested = basis(x)
    reach = np.log(np.sum((values(local, tested) @ found.vectors) ** 2, axis=1)) + trial.log_measure(x)
    potential = problem.module.potential(x, np.ones(len(x)), 0 * x)
    energy = (local.metric.across(problem.weight_slope(x) / 2) - potential) / local.mass
    dark = reach < reach.max() - DARK[0] - DARK[1] * problem.dimension
    return float(np.min(energy[dark], initial=np.inf))


def energy_far_out(trial: Trial, rule: Rule) -> float:
    """Of the first mode, stretched along the unbounded axes on its best side. No eigenvalue is above it."""
    problem, x, unbounded = trial.problem, rule.x, ~trial.problem.domain.finite
    value, gradient, _ = (part[:, 0] for part in trial.jet(x))
    offsets = x - problem.origin
    stretch = FAR_OUT * unbounded
    far, u = x + stretch * offsets, value[:, None]
    slope = (gradient + u * problem.weight_slope(x) / 2) / (1 + stretch) - u * problem.weight_slope(far) / 2
    energy = problem.metric(far).across(slope) - value**2 * problem.module.potential(far, np.ones(len(x)), 0 * x)
    sides = (offsets > 0)[:, unbounded][:, :SIDED_AXES]
    orthant = sides @ 2 ** np.arange(sides.shape[1])
    energies, masses = (np.bincount(orthant, rule.weights * part) for part in (energy, value**2 * problem.mass(far)))
    return float(np.fmin.reduce(energies / masses, initial=np.inf))
