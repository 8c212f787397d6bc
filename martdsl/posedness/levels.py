"""A spectrum without a lowest level: a potential that falls for ever, or a pole that swallows the state."""

import numpy as np

from martdsl.codegen.program import Program
from martdsl.errors import MartError
from martdsl.numerics.intervals import enclose
from martdsl.posedness.region import Extent
from martdsl.symbolic.outline import Floats

_DIRECTIONS = 256
_ENTRIES = 100_000  # of all the directions together, which bounds the time in many dimensions
_CANDIDATES = 8  # directions that are then bounded by intervals
_DISTANCES = (1e8, 1e16, 1e24)  # far in any units
_FALL = 1.3  # from one distance to the next; a logarithm falls by 1.5, and a bounded potential by 1
_CELL = 1e-6  # the half-width of a trial state, as a share of its distance or of a finite side
_LARGEST_MATRIX = 30  # dimensions of a full diffusion that varies
_MOST_WITH_POLES = 12  # dimensions in which the poles are listed; in more, the origin alone is tried
_NEWTON_STEPS = 24
_GAPS = np.array([1e-7, 1e-10])  # from a pole, as shares of its distance from the origin
_SLACK = 1e-3  # relative: a pole of just the critical strength is allowed


def check_lowest_level(program: Program) -> None:
    outline, equation = program.outline, program.outline.equation
    assert equation is not None
    costly = equation.diffusion == "full" and not equation.constant_diffusion and outline.dimension > _LARGEST_MATRIX
    local = not any(map(outline.has, ("jump", "regime", "first-order")))
    if not (outline.eigenvalue and equation.linear and local) or costly or outline.weighted_laplacian:
        return
    if not program.facts.has_formula("diffusion", "lower_order", "mass"):  # a fitted surface means nothing far out
        return
    extent, random = Extent(program), np.random.default_rng(0)
    if extent.unbounded.any() and (direction := _falls_along(extent, random)) is not None:
        raise MartError(
            f"there is no lowest level: the potential falls without bound in the direction {extent.shown(direction)}",
            equation.span,
            "for the long-lived states of a well, put a box around it that ends inside its barrier: "
            f"domain {outline.factors[0].name} in [-L, L], with boundary {outline.unknown} = 0",
        )
    if np.isfinite(program.facts.degree("potential")):
        return
    for point, normals in _poles(extent, random):
        if excess := _beyond_critical(extent, point, normals, random):
            raise MartError(
                f"there is no lowest level: the potential's pole at {extent.shown(point.round(12) + 0)} is {excess}",
                equation.span,
                "weaken it, soften it as in 1/(r^2 + a^2), or cut a core out of the domain",
            )


def _falls_along(extent: Extent, random: np.random.Generator) -> Floats | None:
    """A direction in which states, each confined to a small cell, have ever lower energies."""
    size = len(extent.lower)
    count = int(np.clip(_ENTRIES // size, 8, _DIRECTIONS))
    starts, others = extent.scatter(count, random), extent.scatter(count, random)
    # A quarter run along an axis and a quarter along a diagonal, where a valley is most likely to be.
    directions, quarter = (others - extent.anchor) * extent.unbounded, count // 4
    directions[:quarter] *= np.eye(size)[np.resize(np.flatnonzero(extent.unbounded), quarter)] if size < count else 1
    directions[quarter : 2 * quarter] = np.sign(directions[quarter : 2 * quarter])
    directions /= np.abs(directions).max(axis=1, keepdims=True)
    scales = np.array(_DISTANCES)[:, None, None]
    radii = _CELL * np.where(extent.unbounded, scales, extent.upper - extent.lower) + 0 * starts
    walled = np.where(np.isfinite(extent.lower), 2, np.where(np.isfinite(extent.upper), -2, 0)) * extent.unbounded
    centres = starts + scales * directions + walled * radii
    potential = extent.coefficient("potential")(centres[0])
    deepest = np.argsort(np.where(extent.contains(centres[0]), -potential, np.inf))[:_CANDIDATES]
    if not (potential[deepest] > 0).any():
        return None
    cells = (part[:, deepest].reshape(-1, size) for part in (centres, radii))
    near, far, farthest = _cell_levels(extent, *cells).reshape(len(_DISTANCES), -1)
    falls = (near < 0) & (far <= _FALL * near) & (farthest <= _FALL * far)
    return np.asarray(directions[deepest[np.argmax(falls)]]) if falls.any() else None


def _cell_levels(extent: Extent, centres: Floats, radii: Floats) -> Floats:
    """At least the lowest level in each cell, with walls around it; infinite if the cell is not in the domain."""
    sides = centres - radii, centres + radii
    diffusion = extent.coefficient("diffusion")(centres)
    if diffusion.ndim == 3:
        least, greatest = np.linalg.eigvalsh(np.nan_to_num(diffusion))[:, [0, -1], None].transpose(1, 0, 2)
    else:
        least = greatest = diffusion.reshape(len(diffusion), -1)
    drift = np.abs(enclose(extent.coefficient("drift"), *sides)).max(axis=0)
    sweep = np.where(drift > 0, drift / np.sqrt(2 * least), 0)
    kinetic = np.sum((np.sqrt(greatest / 2) * np.pi / (2 * radii) + sweep) ** 2, axis=1)
    energy = 2 * kinetic - enclose(extent.coefficient("potential"), *sides)[0]  # twice, as the diffusion may vary
    levels = energy / np.abs(enclose(extent.coefficient("mass"), *sides)[1])
    return np.where(enclose(extent.contains, *sides)[0] > 0, np.nan_to_num(levels, nan=np.inf, neginf=-np.inf), np.inf)


def _poles(extent: Extent, random: np.random.Generator) -> list[tuple[Floats, Floats]]:
    """A point of each singular set, and rows that span the directions across that set."""
    size = len(extent.lower)
    if size > _MOST_WITH_POLES:
        return [(np.zeros(size), np.eye(size))] if size * size <= _ENTRIES else []
    columns = np.arange(extent.host.poles(extent.anchor[None]).shape[1])
    if not len(columns):
        return []

    def levels(points: Floats) -> Floats:
        """Of points (P, ..., D), each in its own column."""
        values = extent.host.poles(points.reshape(-1, size)).reshape(len(columns), -1, len(columns))
        return np.reshape(values[columns, :, columns], points.shape[:-1])

    def slopes(points: Floats, step: Floats) -> Floats:
        ahead, behind = (levels(points[..., None, :] + side * step[..., None] * np.eye(size)) for side in (1, -1))
        return np.asarray((ahead - behind) / (2 * step))

    points = extent.scatter(len(columns), random)
    for _ in range(_NEWTON_STEPS):
        slope = slopes(points, 1e-6 * _scale(points))
        step = np.nan_to_num(
            levels(points)[:, None] * slope / np.sum(slope**2, axis=1, keepdims=True), posinf=0, neginf=0
        )
        # A sum of squares has a double zero, which twice the step reaches.
        trials = points[:, None] - np.arange(3)[:, None] * step[:, None]
        best = np.nan_to_num(np.abs(levels(trials)), nan=np.inf).argmin(axis=1)
        if not best.any():
            break
        points = trials[columns, best]
    step = _GAPS[0] * _scale(points)[:, None]
    normals = np.nan_to_num(slopes(points[:, None] + step * random.normal(size=(2 * size, size)), step / 100))
    _, strengths, rows = np.linalg.svd(normals)
    return [(point, own[sizes > 1e-3 * sizes[0]]) for point, sizes, own in zip(points, strengths, rows, strict=True)]


def _scale(points: Floats) -> Floats:
    return np.asarray(np.maximum(np.abs(points).max(axis=-1, keepdims=True), 1e-30))


def _beyond_critical(extent: Extent, point: Floats, normals: Floats, random: np.random.Generator) -> str:
    """How the pole passes Hardy's limit, or "". `u'' + k u'/r + g u/r²` has no lowest level if g > ((k - 1)/2)²."""
    count, gaps = len(normals), _GAPS * _scale(point)
    if not count:
        return ""
    diffusion = extent.coefficient("diffusion")(point + gaps[:, None] * normals.sum(axis=0))
    flux = normals @ diffusion if diffusion.ndim == 3 else normals * diffusion.reshape(len(diffusion), 1, -1)
    across = flux @ normals.T
    if not np.isfinite(across).all() or not np.allclose(across, across[:1], 0, _SLACK * np.abs(across).max()):
        return ""
    strengths, axes = np.linalg.eigh(across[0])
    if strengths[0] <= 0:
        return ""
    # In the distance r that the diffusion measures, the operator across the pole is half a Laplacian.
    whitening = axes / np.sqrt(strengths) @ axes.T
    units = random.normal(size=(_DIRECTIONS // 2, count))
    units = np.concatenate([units, -units]) / np.tile(np.linalg.norm(units, axis=1, keepdims=True), (2, 1))
    rays = units @ whitening @ flux[0]
    found = []
    for r in gaps / np.abs(rays).max():
        x = point + r * rays
        inside = extent.contains(x)
        bending = count - 1 + 2 * r * np.sum(extent.coefficient("drift")(x) * (units @ whitening @ normals), axis=1)
        strength, weight = (2 * r * r * extent.coefficient(name)(x) for name in ("potential", "mass"))
        if not (inside.any() if count == 1 else inside.all()):  # either side of a surface is a problem of its own
            return ""
        found.append([values[inside] for values in (strength, ((bending - 1) / 2) ** 2, weight)])
    if len({len(values[0]) for values in found}) > 1:
        return ""
    if count == 1:
        strength, critical, weight = np.array(found)[..., np.argmax(found[-1][0] - found[-1][1])].T
    else:
        strength, critical, weight = np.mean(found, axis=2).T
        strength -= 4 * np.std(found, axis=2)[:, 0] / np.sqrt(_DIRECTIONS / 2)  # the mean's own error
    lasting = strength[1] >= (1 - _SLACK) * strength[0] and weight[1] <= weight[0] / 2
    if not (lasting and (strength > (1 + _SLACK) * critical).all()):
        return ""
    if strength[1] > 2 * strength[0]:
        return "steeper than an inverse square"
    times = f"{strength[1] / critical[1]:.3g} times" if critical[1] > _SLACK * strength[1] else "past"
    return f"an inverse square {times} the critical strength"
