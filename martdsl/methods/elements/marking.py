"""Where to refine: the cells in which both the solution and a result's adjoint have large highest degrees."""

from typing import NamedTuple

import numpy as np

from martdsl.estimate.verdict import SOLUTION
from martdsl.methods.elements.mesh.grid import Mask, within
from martdsl.methods.elements.reports import Reports
from martdsl.methods.elements.solvers.answer import Answer, Influence
from martdsl.symbolic.outline import Floats, Indices

# By dimension: the most of an error that one refinement goes after. A cell more is nearly free on a line.
BULK = {1: 0.9999, 2: 0.97, 3: 0.75}
AIM = 0.2  # of the tolerance: what the cells that stay may leave
ROUGH_ADJOINT = 1e-3  # the share of an adjoint's size that counts as its highest degrees in any case
SLOW = 0.25  # an error that one order lessens by no more than this factor is not trusted to fall any further
SHORTEST_WAVE = 3  # radians across a cell, for each order
LEAST_GAIN = 0.02
TYPICAL_POINTS = 2048
WINDOW = 2  # in spans of the core: how far the typical points of a steady problem spread
MOST_SOURCES = 24


class Shares(NamedTuple):
    """Of a functional's error."""

    cells: Floats  # (C, D): at the finest order, in no particular unit
    gain: float  # at most so much of the error two orders lower is left there


def _shares(errors: Floats, cautious: bool) -> Shares:
    """From the errors (2, C, D) two orders and one order lower. They fall slowly in a cell with a singularity."""
    errors = np.nan_to_num(errors, posinf=0)
    ratio = np.divide(errors[1], errors[0], out=np.zeros_like(errors[0]), where=errors[0] > 0)
    left = errors[0] * (1 if cautious else np.clip(np.maximum((ratio / SLOW) ** 2, 2 * ratio), LEAST_GAIN, 1))
    return Shares(left, float(left.sum() / errors[0].sum()) if errors[0].any() else 1.0)


def _tails(reports: Reports) -> Floats:
    """(steps, 2, K, C, D), of all modes together."""
    components, space = reports.galerkin.shape[0], reports.space
    count = components * (1 if reports.answer.eigenvalues is None else np.size(reports.eigenvalue))
    tails = np.array([space.tails(values[:count]) for values in reports.answer.function.values])
    return np.asarray(np.linalg.norm(tails.reshape(len(tails), 2, -1, components, *tails.shape[3:]), axis=2))


def indicators(reports: Reports, decays: bool) -> tuple[dict[str, list[Shares]], Floats]:
    """The shares of each result's functionals and of the function's own error; and the typical points in each cell."""
    answer, galerkin, space = reports.answer, reports.galerkin, reports.space
    elapsed, tails = answer.function.elapsed, _tails(reports)
    named = [(name, source) for name in reports.values for source in reports.sources(name)]
    named = [named[k] for k in np.unique(np.linspace(0, len(named) - 1, min(len(named), MOST_SOURCES)).astype(int))]
    if space.far.any() and all(source.weights is None for _, source in named):  # then paths from the middle are typical
        middle = np.append(space.mesh.grid.centre, galerkin.operator.time_at(elapsed[-1]))
        named.append(("", reports.point_source(middle, 0)))
    solved = [source for _, source in named if source.weights is not None]
    errors, visits = np.zeros((len(solved), 2, *tails.shape[3:])), np.zeros(len(space.cells))
    columns, times = np.array([each.weights for each in solved]).T, np.array([each.elapsed for each in solved])
    for influence in answer.adjoint(columns, times) if solved and answer.adjoint else ():
        rough = _over(influence, elapsed, tails) * galerkin.stiffness
        if influence.end and not influence.start:  # the error of projecting the data
            rough += tails[0] * space.volumes[:, None] / space.element.order**2
        for error, adjoint in zip(errors, influence.adjoints.T, strict=True):
            own = np.nan_to_num(adjoint.reshape(galerkin.shape))
            size = np.abs(own[:, space.cells.dofs]).mean(axis=2)
            error += (rough * (space.tails(own) + ROUGH_ADJOINT * size[..., None])).sum(axis=1)
            visits += (mass := size.sum(axis=0) * space.volumes) / (mass.sum() or 1)
    cautious = space.dimension == 1 or not galerkin.operator.smooth  # a line's cells are cheap, and a kink's hide
    energy, found = (tails.max(axis=0) ** 2 * galerkin.stiffness).sum(axis=1), iter(errors)
    shares: dict[str, list[Shares]] = {}
    for name, source in named:
        shares.setdefault(name, []).append(_shares(energy if source.weights is None else next(found), cautious))
    mass = _typical_mass(reports, visits, decays)
    lengths = np.diff(elapsed, prepend=0) if len(elapsed) > 1 else np.ones(1)
    squares = np.tensordot(lengths, tails**2, 1).sum(axis=1) * mass[:, None]
    shares[SOLUTION] = [Shares(squares[0], 1.0 if cautious else min(1.0, 2 * _shares(squares, False).gain ** 0.5))]
    return shares, mass


def unresolved_wells(answer: Answer) -> Floats:
    """(C, D): 1 where a potential dips below the levels found, too steeply for the cell to show a state there."""
    galerkin, space, operator = answer.galerkin, answer.galerkin.space, answer.galerkin.operator
    assert answer.eigenvalues is not None and operator.outline.eigenvalue
    if operator.components > 1 or not operator.linear:
        return np.zeros((len(space.cells), space.dimension))
    x, level = galerkin.points(0.0), answer.eigenvalues[(operator.outline.eigenvalue.modes or 1) - 1].real
    terms = operator.terms(x, operator.flat(np.zeros((len(x), 1))), True)
    slopes, second = terms.slopes[:, 0, 0], np.diagonal(terms.second[:, 0, 0], 0, 1, 2)
    tilt = np.nan_to_num(slopes[:, 1 : 1 + space.dimension] ** 2 / (4 * second)).sum(axis=1)
    surplus = galerkin.by_cell(slopes[:, 0] + level * operator.mass(x)[:, 0, 0] - tilt)[:, : space.inner, None]
    spread = np.einsum(
        "cqi,cqia->cqa", galerkin.by_cell(second)[:, : space.inner], space.inverses[:, : space.inner] ** 2
    )
    steep = np.any((np.abs(surplus) > (SHORTEST_WAVE * space.element.order) ** 2 * spread) & (spread > 0), axis=1)
    return np.asarray(steep & (surplus > 0).any(axis=1) & np.all(second > 0), float)


def contact_gaps(reports: Reports) -> Floats:
    """(C,): where a steady state leaves its obstacle, the relative gap at the first nodes that are clear of it.

    The place is known only to a node. Where that is a vertex, every order has the same, and no difference shows it.
    """
    operator, cells = reports.operator, reports.space.cells
    if operator.outline.obstacle is None or operator.outline.time:
        return np.zeros(len(cells))
    u = reports.answer.function.values[0]
    gaps = np.abs(u - operator.by_component(operator.host.obstacle, cells.nodes).T)[:, cells.dofs]
    sizes = np.abs(u[:, cells.dofs]).max(axis=2) + 1e-3 * np.abs(
        u[:, within(cells.nodes, reports.space.mesh.grid.core)]
    ).max(initial=0)
    clear = gaps > 1e-12 * sizes[..., None]
    held = np.isin(np.arange(u.size), reports.galerkin.held.unknowns).reshape(u.shape)[:, cells.dofs]
    leaves = clear.any(axis=2) & (~clear & ~held).any(axis=2) & (np.abs(u[:, cells.dofs]).max(axis=2) > 1e-6 * sizes)
    first = np.minimum(
        np.sort(np.where(clear, gaps, np.inf), axis=2)[..., 1], gaps.max(axis=2)
    )  # one may be barely clear
    gaps, volumes = np.where(leaves, first / sizes, 0).max(axis=0), reports.space.volumes
    # The true place may also lie in the next cell, which touches everywhere, between its last two nodes.
    slopes = np.zeros(cells.size)
    np.maximum.at(slopes, cells.dofs, (gaps / volumes)[:, None])
    return np.asarray(np.where(clear.any(axis=(0, 2)), gaps, slopes[cells.dofs].max(axis=1) * volumes))


def _over(influence: Influence, elapsed: Floats, tails: Floats) -> Floats:
    """The integral over the influence's stretch of time."""
    if len(elapsed) == 1:
        return np.asarray(tails[0])
    return np.tensordot(np.diff(np.clip(elapsed, influence.start, influence.end)), tails[1:], 1)


def _typical_mass(reports: Reports, visits: Floats, decays: bool) -> Floats:
    """(C,): the share of the typical points in each cell. They follow the density, the solution or the paths."""
    space, operator = reports.space, reports.operator
    mass = space.volumes
    if operator.outline.density:
        mass = reports.galerkin.typical_weights.sum(axis=1)
    elif space.far.any() and decays:
        sizes = np.abs(reports.answer.function.values[:, :, space.cells.dofs]).mean(axis=(1, 3)) * space.volumes
        mass = (sizes / (sizes.sum(axis=1, keepdims=True) + 1e-300)).sum(axis=0)
    elif space.far.any():
        mass = visits
    if space.far.any() and not (operator.outline.time or operator.outline.density or operator.outline.eigenvalue):
        # Paths that nothing stops would be typical wherever the mesh ends.
        grid, centres = space.mesh.grid, space.cells.images(space.element.centre[None])[:, 0]
        spans = np.ptp(grid.core, axis=0)
        spans = np.where(spans > 0, spans, spans.max() or np.ptp(grid.box(), axis=0))
        away = np.linalg.norm((centres - grid.centre) / (WINDOW * spans) * grid.far.any(axis=0), axis=1)
        mass = mass / (1 + away ** (space.dimension + 4))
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


def marked(groups: Indices, errors: list[tuple[float, Floats]], bulk: float) -> tuple[Mask, Floats]:
    """Dörfler's marking for each error and its excess over the tolerance, and the sum of their shares."""
    size = int(groups.max()) + 1
    marks, total = np.zeros(size, bool), np.zeros(size)
    for excess, error in errors:
        shares = np.bincount(groups.ravel(), np.nan_to_num(error, posinf=0).ravel(), size)
        if not shares.sum() > 0:
            continue
        order = np.argsort(-shares)
        covered = np.cumsum(shares[order]) / shares.sum()
        last = min(np.searchsorted(covered, min(max(1 - AIM / excess, 0.5), bulk)), size - 1)
        marks |= (shares > 0) & (
            shares >= 0.9 * shares[order[last]]
        )  # and their equals, so that a symmetric mesh stays so
        total += shares / shares.sum()
    return marks, total
