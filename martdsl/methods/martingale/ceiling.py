"""The level above which a basis may lack modes altogether, so that no small residual vouches for an eigenvalue."""

import numpy as np

from martdsl.methods.martingale.galerkin import Ritz, Rule, first_mode, tangents
from martdsl.methods.martingale.model import Model
from martdsl.symbolic.outline import Floats


def energy_out_of_reach(model: Model, theta: Floats, found: Ritz, x: Floats) -> float:
    """The least that a mode could have where a drift's weight is too small for the basis to put one."""
    host = model.host
    x = x[model.domain.clearance(x) > 0.03 * model.design.length.min()]  # gates vanish at a wall
    if host.equation.self_adjoint or not len(x):
        return np.inf
    local = host.local(theta, x, mix=first_mode(model, len(x)))
    reach = np.log(np.sum((tangents(model, local) @ found.vectors) ** 2, axis=1)) + model.log_measure(theta, x)
    slope = host.weight_slope(x)[:, None] / 2
    potential = host.place.module.potential(x, np.ones(len(x)), 0 * x)
    energy = (local.inputs.metric.inner(slope, slope)[:, 0] - potential) / local.mass
    dark = reach < reach.max() - 9 - 2 * model.domain.dimension
    return float(np.min(energy[dark], initial=np.inf))


def energy_far_out(model: Model, theta: Floats, rule: Rule) -> float:
    """Of the first mode, stretched along the unbounded axes on its best side. No eigenvalue is above it."""
    host, domain, (x, weights, _) = model.host, model.domain, rule
    value, gradient, _ = (part[:, 0] for part in host.jet(theta, x))
    offsets, stretch = x - model.origin(), 1e6 * ~domain.finite
    far, u = x + stretch * offsets, value[:, None]
    slope = (gradient + u * host.weight_slope(x) / 2) / (1 + stretch) - u * host.weight_slope(far) / 2
    energy = host.metric(far).inner(slope[:, None], slope[:, None])[:, 0]
    energy -= value**2 * host.place.module.potential(far, np.ones(len(x)), 0 * x)
    sides = (offsets > 0)[:, ~domain.finite][:, :3]
    energies, masses = (
        np.bincount(sides @ 2 ** np.arange(sides.shape[1]), weights * part)
        for part in (energy, value**2 * host.mass(far))
    )
    return float(np.fmin.reduce(energies / masses, initial=np.inf))
