"""A potential may hold an eigenfunction in a small part of its box, which then needs an envelope."""

import numpy as np

from martdsl.problem.coefficients import flat_metric
from martdsl.problem.domain import Domain
from martdsl.problem.place import Place
from martdsl.problem.sampling.points import uniform_in_factors

TIGHT = 60  # the potential's median rise over the kinetic energy of the box's own lowest mode
POINTS = 2048


def confines_tightly(host: Place, rng: np.random.Generator) -> bool:
    domain = Domain(host)
    if not domain.finite.all() or domain.balls or domain.cuts or domain.periodic.any():
        return False
    x = uniform_in_factors(domain, POINTS, rng)
    height = -host.module.potential(x, np.ones(len(x)), 0 * x)
    kinetic = np.mean(np.sum(flat_metric(host, x).diagonal() * (np.pi / (domain.upper - domain.lower)) ** 2, axis=1))
    return bool(np.median(height) - height.min() > TIGHT * kinetic)
