"""Projections along which a solution may be curved: where the samples are not Gaussian, or h is not linear."""

import numpy as np
from numpy.typing import NDArray

from martdsl.methods.samples.folds import thinned
from martdsl.symbolic.outline import Floats

MOST_JOINT = 3  # coordinates of one kernel
MOST_OF_A_FAMILY = 12
MOST_COMPONENTS = 64
POLISHING_SAMPLES = 50_000
POLISHING_STEPS = 30
NOISE_LEVELS = 3.0


def whitening(points: Floats) -> Floats:
    """(D, rank): uncorrelated coordinates of unit variance along the principal axes of the points."""
    triangle = np.linalg.qr(points - points.mean(axis=0), mode="r")
    _, singular, axes = np.linalg.svd(triangle, full_matrices=False)
    # An axis is flat only if it is thin beside the columns that it is made of, whatever their units.
    kept = singular > np.maximum(1e-8 * np.abs(axes) @ np.linalg.norm(triangle, axis=0), 1e-15 * singular[0])
    return np.asarray(axes[kept].T / singular[kept] * np.sqrt(len(points)))


def parts_of(frame: Floats) -> list[Floats]:
    """A frame too wide for one kernel stands for each of its lines."""
    return [frame] if frame.shape[1] <= MOST_JOINT else np.hsplit(frame, frame.shape[1])


def candidate_frames(points: Floats, whiten: Floats, source: Floats) -> list[Floats]:
    """Each is (D, k), and gives k uncorrelated coordinates of unit variance."""
    white = (points - points.mean(axis=0)) @ whiten
    count, rank = white.shape
    if rank == 1:
        return [whiten]
    components, subspace = _non_gaussian(white)
    axes = np.linalg.pinv(whiten)
    slope = white.T @ source / count
    leading = np.column_stack([slope, axes @ axes.T @ slope])  # the regression's direction, and the constant gain's
    bent = _bent(white, source - source.mean() - white @ slope)
    likeliest = np.argsort(-np.abs(source @ points) / (points.std(axis=0) + 1e-300))[:MOST_OF_A_FAMILY]
    lines = _distinct(np.hstack([leading, components, bent, axes[:, likeliest]]))
    if rank <= MOST_JOINT:
        spans = [np.eye(rank)]
    else:
        # A component that is oblique to the others also drives the solution along its own covariance.
        oblique = np.column_stack([components[:, :1], axes @ axes.T @ components[:, :1]])
        pools = [subspace, bent, oblique, np.hstack([subspace[:, :2], leading]), np.hstack([leading, components])]
        spans = [span for pool in pools for span in _nested_spans(pool)]
    frames: list[Floats] = []
    for span in [*np.hsplit(lines, lines.shape[1]), *spans]:
        if not any(old.shape == span.shape and np.linalg.norm(span - old @ (old.T @ span)) < 0.02 for old in frames):
            frames.append(span)
    if components.shape[1] > MOST_JOINT:
        frames.append(_all_components(white, components))
    return [whiten @ frame for frame in frames]


def slow_frames(points: Floats, whiten: Floats) -> tuple[list[Floats], bool]:
    """Where the slowest modes lie: across non-Gaussian components, and along the widest principal axes.

    With them, whether one frame holds all that is not Gaussian.
    """
    rank = whiten.shape[1]
    if rank == 1:
        return [whiten], True
    components, subspace = _non_gaussian((points - points.mean(axis=0)) @ whiten)
    lines = _distinct(np.hstack([components[:, :6], np.eye(rank)[:, :2]]), closest=0.95)
    joint = _nested_spans(np.hstack([subspace, np.eye(rank)]))[0 if subspace.shape[1] == 2 and rank > 3 else -1]
    complete = subspace.shape[1] <= MOST_JOINT and np.all(np.sum((joint.T @ components) ** 2, axis=0) > 0.9)
    return [whiten @ frame for frame in [*np.hsplit(lines, lines.shape[1]), joint]], bool(complete)


def _all_components(white: Floats, found: Floats) -> Floats:
    """One search finds only some of many components, so it is repeated across those already found."""
    most = min(white.shape[1], MOST_COMPONENTS)  # a mixture can show more directions than there are axes
    while found.shape[1] < most:
        across = np.linalg.svd(found)[0][:, found.shape[1] :]
        more = across if across.shape[1] == 1 else across @ _non_gaussian(white @ across)[0]
        if not more.shape[1]:
            break
        found = np.hstack([found, more])
    return _polished(thinned(white, POLISHING_SAMPLES), (found / np.linalg.norm(found, axis=0))[:, :most])


def _polished(white: Floats, components: Floats) -> Floats:
    """FastICA on all the components at once, since a search that stopped early leaves blends of several."""
    single = np.ascontiguousarray(white.T, np.float32)
    for _ in range(POLISHING_STEPS):
        units = components.T.astype(np.float32)
        defects = np.array([[_stein_defect(single, unit, skewness) for unit in units] for skewness in (False, True)])
        # Each test counts as far as the component fails it.
        left, _, right = np.linalg.svd(np.einsum("tkd,tke,ke->dk", defects, defects, units), full_matrices=False)
        previous, components = components, left @ right
        if np.abs(components - previous).max() < 2e-3:
            break
    return components


def _non_gaussian(white: Floats) -> tuple[Floats, Floats]:
    """Independent components, and an orthonormal basis of the subspace in which the samples are not Gaussian.

    For Gaussian z, E[z g(u·z)] = E[g'(u·z)] u. What is left of it lies in that subspace, and iterating it is FastICA.
    """
    count, rank = white.shape
    single = np.ascontiguousarray(white.T, np.float32)
    starts = np.hstack([np.eye(rank)[:, :8], np.random.default_rng(0).normal(size=(rank, min(2 * rank - 2, 8)))])
    directions = np.hstack([starts, starts])
    defects = []
    for _ in range(8):
        directions = directions / np.linalg.norm(directions, axis=0)
        units = directions.T.astype(np.float32)
        defects.append(np.column_stack([_stein_defect(single, u, 2 * i >= len(units)) for i, u in enumerate(units)]))
        directions = defects[-1] + 1e-9 * directions
    threshold = 2 * np.sqrt(rank) + 4
    strengths = np.linalg.norm(defects[-1], axis=0)
    order = np.argsort(-strengths)[: np.sum(strengths > threshold)]
    components = _distinct(defects[-1][:, order], closest=0.9)[:, :MOST_OF_A_FAMILY]
    # Early iterates have not yet collapsed on the components, and so show the rest of the subspace.
    strong = np.hstack(defects[:3])
    strong = strong[:, np.linalg.norm(strong, axis=0) > threshold]
    subspace, singular, _ = np.linalg.svd(strong, full_matrices=False)
    subspace = subspace[:, singular > 2 * np.sqrt(strong.shape[1]) + threshold]
    return _denoised(components, count), _denoised(subspace, count)


def _stein_defect(coordinates: NDArray[np.float32], direction: NDArray[np.float32], skewness: bool) -> Floats:
    """In standard errors, with g = tanh for symmetric departures from a Gaussian and tanh² for skewness."""
    projected = direction @ coordinates
    test = np.tanh(projected)
    slope = 1 - test * test
    if skewness:
        test, slope = test * test, 2 * test * slope
    unexplained = test - test.mean() - slope.mean() * projected
    return np.asarray(coordinates @ unexplained / (np.linalg.norm(unexplained) + 1e-9), float)


def _bent(white: Floats, residual: Floats) -> Floats:
    """The principal directions of h's mean Hessian, where they stand out from noise."""
    count, rank = white.shape
    curvatures, directions = np.linalg.eigh((white.T * residual) @ white / count)
    order = np.argsort(-np.abs(curvatures))[:MOST_JOINT]
    noise = residual.std() * (2 * np.sqrt(rank) + NOISE_LEVELS) / np.sqrt(count)
    return np.asarray(directions[:, order[np.abs(curvatures[order]) > noise + 1e-6]])


def _denoised(directions: Floats, count: int) -> Floats:
    """Drops entries within the noise: along a narrow principal axis, undoing the whitening would magnify them."""
    clear = np.abs(directions) > np.minimum(NOISE_LEVELS / np.sqrt(count), 0.5 * np.abs(directions).max(axis=0))
    return np.asarray(directions * clear)


def _distinct(directions: Floats, closest: float = 0.9995) -> Floats:
    """Unit columns, without those that are nearly parallel to an earlier one."""
    kept = np.empty((len(directions), 0))
    for direction in directions.T:
        length = np.linalg.norm(direction)
        if length > 0 and np.all(np.abs(direction @ kept) < closest * length):
            kept = np.column_stack([kept, direction / length])
    return kept


def _nested_spans(directions: Floats) -> list[Floats]:
    """Orthonormal bases of the first two and the first three independent columns."""
    span = np.empty((len(directions), 0))
    for direction in _distinct(directions).T:
        rest = direction - span @ (direction @ span)
        if np.linalg.norm(rest) > 0.15 and span.shape[1] < MOST_JOINT:
            span = np.column_stack([span, rest / np.linalg.norm(rest)])
    return [span[:, :rank] for rank in range(2, span.shape[1] + 1)]
