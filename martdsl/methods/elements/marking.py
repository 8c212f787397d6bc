"""Where to refine: the cells in which both the solution and a result's adjoint have large highest degrees."""

from typing import NamedTuple

import numpy as np

from martdsl.methods.elements.mesh.grid import Mask
from martdsl.methods.elements.reports import Reports
from martdsl.methods.elements.solvers.answer import Influence
from martdsl.symbolic.outline import Floats, Indices

# By dimension: the most of an error that one refinement goes after. A cell more is nearly free on a line.
BULK = {1: 0.9999, 2: 0.97, 3: 0.75}
AIM = 0.2  # of the tolerance: what the cells that stay may leave
ROUGH_ADJOINT = 1e-3  # the share of an adjoint's size that counts as its highest degrees in any case
TYPICAL_POINTS = 2048
MOST_SOURCES = 24


class Indicators(NamedTuple):
    errors: dict[str, list[Floats]]  # for each result and each of its functionals, (C, D) in no particular unit
    visits: Floats  # (C,): how much the results depend on each cell


def indicators(reports: Reports, names: list[str], core: Floats) -> Indicators:
    answer, galerkin, space = reports.answer, reports.galerkin, reports.space
    function, order = answer.function, space.element.order
    named = [(name, source) for name in names for source in reports.sources(name)]
    named = [named[k] for k in np.unique(np.linspace(0, len(named) - 1, min(len(named), MOST_SOURCES)).astype(int))]
    if space.far.any() and not any(
        source.weights is not None for _, source in named
    ):  # the paths from the middle are typical
        named.append(
            ("", reports.point_source(np.append(core.mean(axis=0), galerkin.operator.time_at(function.elapsed[-1])), 0))
        )
    solved = [source for _, source in named if source.weights is not None]
    count = galerkin.shape[0] * (np.size(reports.eigenvalue) if answer.eigenvalues is not None else 1)
    tails = np.array([space.tails(values[:count]) for values in function.values])
    tails = np.sqrt(np.sum(tails.reshape(len(tails), -1, galerkin.shape[0], *tails.shape[2:]) ** 2, axis=1))
    errors, visits = np.zeros((len(solved), *tails.shape[2:])), np.zeros(len(space.cells))
    assert answer.adjoint is not None
    columns, times = np.array([source.weights for source in solved]).T, np.array([source.elapsed for source in solved])
    for influence in answer.adjoint(columns, times) if solved else ():
        rough = _over(influence, function.elapsed, tails) * galerkin.stiffness
        if influence.end and not influence.start:  # the error of projecting the data
            rough += tails[0] * space.volumes[:, None] / order**2
        for error, adjoint in zip(errors, influence.adjoints.T, strict=True):
            own = adjoint.reshape(galerkin.shape)
            size = np.abs(own[:, space.cells.dofs]).mean(axis=2)
            error += np.nan_to_num(rough * (space.tails(own) + ROUGH_ADJOINT * size[..., None]), posinf=0).sum(axis=0)
            mass = np.nan_to_num(size.sum(axis=0) * space.volumes)
            visits += mass / (mass.sum() or 1)
    energy, found = (tails.max(axis=0) ** 2 * galerkin.stiffness).sum(axis=0), iter(errors)
    by_name: dict[str, list[Floats]] = {}
    for name, source in named:
        by_name.setdefault(name, []).append(energy if source.weights is None else next(found))
    return Indicators(by_name, visits)


def _over(influence: Influence, elapsed: Floats, tails: Floats) -> Floats:
    """The integral over the influence's stretch of time."""
    if len(elapsed) == 1:
        return np.asarray(tails[0])
    return np.tensordot(np.diff(np.clip(elapsed, influence.start, influence.end)), tails[1:], 1)


def typical_mass(reports: Reports, visits: Floats, decays: bool) -> Floats:
    """(C,): the share of the typical points in each cell. They follow the density, the solution or the paths."""
    space, operator = reports.space, reports.operator
    mass = space.volumes
    if operator.outline.density:
        logs = reports.galerkin.by_cell(operator.host.log_density(operator.rows(reports.galerkin.points(0.0))))[
            :, : space.inner
        ]
        mass = np.nan_to_num(space.dx * np.exp(logs - np.nanmax(logs))).sum(axis=1)
    elif space.far.any() and decays:
        sizes = np.abs(reports.answer.function.values[:, :, space.cells.dofs]).mean(axis=(1, 3)) * space.volumes
        mass = (sizes / (sizes.sum(axis=1, keepdims=True) + 1e-300)).sum(axis=0)
    elif space.far.any():
        mass = visits
    return np.asarray(mass / mass.sum() if 0 < mass.sum() < np.inf else np.full(len(mass), 1 / len(mass)))


def typical_points(reports: Reports, mass: Floats) -> Floats:
    """As rows of the generated functions."""
    space, outline, rng = reports.space, reports.outline, np.random.default_rng(0)
    local = rng.random((TYPICAL_POINTS, space.dimension))
    local = np.diff(np.sort(local, axis=1), axis=1, prepend=0) if space.element.simplex else local
    points = space.cells.image(rng.choice(len(mass), TYPICAL_POINTS, p=mass), local)
    if outline.regime:
        points = np.column_stack([points, rng.integers(1, len(outline.regime.rates) + 1, len(points))])
    return (
        np.column_stack([points, rng.uniform(outline.time.start, outline.time.end, len(points))])
        if outline.time
        else points
    )


def function_errors(reports: Reports, mass: Floats) -> Floats:
    """(C, D): the shares of the function's own squared error."""
    function = reports.answer.function
    count = reports.galerkin.shape[0] * (np.size(reports.eigenvalue) if reports.answer.eigenvalues is not None else 1)
    lengths = np.diff(function.elapsed, prepend=function.elapsed[0]) if len(function.elapsed) > 1 else np.ones(1)
    squares = sum(
        length * (reports.space.tails(values[:count]) ** 2).sum(axis=0)
        for length, values in zip(lengths, function.values, strict=True)
    )
    return np.asarray(squares * mass[:, None])


def marked(groups: Indices, errors: list[tuple[float, Floats]], dimension: int) -> tuple[Mask, Floats]:
    """Dörfler's marking for each error and its excess over the tolerance, and the sum of their shares."""
    size = int(groups.max()) + 1
    marks, total = np.zeros(size, bool), np.zeros(size)
    for excess, error in errors:
        shares = np.bincount(groups.ravel(), np.nan_to_num(error, posinf=0).ravel(), size)
        if not shares.sum() > 0:
            continue
        order = np.argsort(-shares)
        covered = np.cumsum(shares[order]) / shares.sum()
        last = min(np.searchsorted(covered, np.clip(1 - AIM / excess, 0.5, BULK[dimension])), size - 1)
        marks |= shares >= 0.9 * shares[order[last]]  # and their equals, so that a symmetric mesh stays so
        total += shares / shares.sum()
    return marks, total
