"""Evidence that a result may truly be zero, so that its tolerance cannot be relative to its own value."""

import numpy as np

from martdsl.estimate import reports
from martdsl.estimate.approximation import Approximation
from martdsl.estimate.verdict import Zero, sign_change
from martdsl.problem.quantities import Nodes
from martdsl.symbolic.outline import Floats, Quantity

NEIGHBOURS = 32  # mirrored pairs
NEARBY = 0.3  # of the spreads, and of the integrals' sizes: far enough to outgrow the field's error
LOOKED_AT = 1024  # typical points


def zeros_of(answer: Approximation, nodes: Nodes | None) -> dict[str, Zero | None]:
    outline, rng = answer.problem.outline, np.random.default_rng(0)
    found = {report.name: _of_report(answer, report, nodes, rng) for report in outline.reports}
    if outline.eigenvalue:
        found[outline.eigenvalue.name] = _of_eigenvalue(answer)
    return found


def _of_report(answer: Approximation, report: Quantity, nodes: Nodes | None, rng: np.random.Generator) -> Zero | None:
    """It must change sign around its point, or when its integrals move by a share of their absolute sizes."""
    problem = answer.problem
    point = answer.typical[0] if report.point is None else report.point
    if report.uses_integrals and nodes and answer.integrals is not None:
        shifts = NEARBY * reports.absolute_integrals(answer, nodes) * _mirrored(len(answer.integrals), rng)
        values = np.concatenate([reports.elsewhere(answer, report, point[None], answer.integrals + s) for s in shifts])
    elif report.point is not None:
        x = np.tile(point, (2 * NEIGHBOURS, 1))
        x = problem.domain.moved(x, NEARBY * problem.length * _mirrored(problem.dimension, rng))
        x = x[(problem.domain.clearance(x) > 0) & answer.reaches(x)]
        if not len(x):
            return None
        values = reports.elsewhere(answer, report, x, answer.integrals)
    else:
        return None
    changes = [change for column in values.T if (change := sign_change(column))]
    if not changes:
        return _at_extremum(values) if report.point is not None and not report.uses_integrals else None
    return Zero("sign change", max(change.scale for change in changes) / NEARBY)


def _at_extremum(values: Floats) -> Zero | None:
    """A function that is even about the point, as the square of one that changes sign there is."""
    ahead, behind = np.split(values, 2) if len(values) == 2 * NEIGHBOURS else (values, -values)
    size = float(np.abs(values).mean())
    return Zero("symmetry", size) if np.abs(ahead - behind).mean() < NEARBY / 10 * size else None


def _of_eigenvalue(answer: Approximation) -> Zero | None:
    """Where nothing kills the paths, mass is conserved; or a potential that creates some may balance the rest."""
    problem, x = answer.problem, answer.typical[:LOOKED_AT]
    if any(line.dirichlet for line in problem.outline.boundaries):
        return None
    potential = problem.module.potential(x, np.ones(len(x)), 0 * x)
    scale = 1 / (problem.scales.time * float(np.mean(problem.mass(x))))
    if not potential.any():
        return Zero("conservation", scale)
    if np.median(potential) > 0:
        return Zero("sign change" if problem.equation.self_adjoint else "conservation", scale)
    return None


def _mirrored(size: int, rng: np.random.Generator) -> Floats:
    """Rows of about unit length, and then their opposites."""
    steps = rng.uniform(-1, 1, (NEIGHBOURS, size)) / np.sqrt(size)
    return np.concatenate([steps, -steps])
