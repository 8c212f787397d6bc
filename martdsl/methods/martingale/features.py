"""The features that any problem is offered, and the choice of those that the network is fed."""

import numpy as np

from martdsl.methods.martingale.ansatz.algebra import Affine, Chosen, Columns, Generated, Log, OneSidedPowers, Saturated
from martdsl.methods.martingale.ansatz.coordinates import AxisFeatures, DotProducts
from martdsl.methods.martingale.ansatz.piece import Piece
from martdsl.methods.martingale.ansatz.time import ELAPSED, BlurredKinks
from martdsl.methods.martingale.draft import Draft
from martdsl.methods.martingale.guesses.symmetry import candidates, same
from martdsl.problem.landmarks import find_landmarks
from martdsl.symbolic.outline import Floats, Indices

MOST_COORDINATES = 12  # in more dimensions, the hidden layers see only those that dominate the data
MOST_COMPARED = 300
DOMINANT = 10  # times the median axis's effect on the data
MOST_REDUCTIONS = 14
KINK_FEATURES = 4
POOLED_HARMONICS = 4  # where sums over the axes are all that the network sees
EARLIEST = 0.02  # of the horizon: the logarithm of time resolves nothing before it
WILD = 30  # standard deviations: a feature that strays so far has a pole
INDEPENDENT = 1e-3  # the least that a feature must add to those before it
SATURATION = 5.0  # far out the features level off, so that the gates alone set how modes decay

NEAR_KINK = 0.1  # the share of the typical points over which the noise across a kink is taken
LEAST_BLUR = 1e-3  # of a kink's usual level
SHARP_ONSET = 1e-12
WIDER_BLUR = 1.4


def with_kinks(draft: Draft) -> Draft:
    """A kink of the data is smoothed as by the heat equation; one of the equation passes to higher derivatives."""
    problem, x, time = draft.problem, draft.typical, draft.problem.outline.time
    if not hasattr(problem.module, "kinks"):
        return draft
    levels = problem.module.kinks(x)
    if time is None or problem.boundary.exact_in_time:
        widths = 2 * levels.std(axis=0) + 1e-300
        return draft.with_feature("kinks", OneSidedPowers(Affine(Generated("kinks"), 1 / widths)))
    slopes, levels = problem.module.kinks_gradient(x), np.abs(levels)
    near = levels <= np.quantile(levels, NEAR_KINK, axis=0)
    widths = np.sqrt(2 * np.mean(problem.metric(x).inner(slopes, slopes), axis=0, where=near) * (time.end - time.start))
    # Without noise across it, a sharp feature that stood still would hide a source in a layer too thin to sample.
    widths = np.where(widths > LEAST_BLUR * levels.mean(axis=0), widths, levels.mean(axis=0))
    return draft.with_feature(
        "kinks", BlurredKinks(Affine(Generated("kinks"), 1 / widths), 0.5, SHARP_ONSET, WIDER_BLUR)
    )


def chosen_features(draft: Draft, x: Floats) -> tuple[Piece, int]:
    """The first few that are tame, symmetric and independent over the points, standardised; and their count."""
    problem, axes = draft.problem, _fed_axes(draft)
    offered = Columns(_with_general(draft, axes).offered())
    values = draft.at(x)(offered).value
    mean, spread = values.mean(axis=0), values.std(axis=0)
    standard = (values - mean) / spread
    usable = (spread > 1e-9 * np.abs(mean)) & (np.abs(standard).max(axis=0) < WILD)
    if hasattr(problem.module, "features"):
        singular = find_landmarks(
            problem.place, problem.domain, "features", draft.region.typical, problem.length
        ).singular
        poles = problem.module.features(x).T[singular]
        usable &= [not any(np.array_equal(column, pole) for pole in poles) for column in values.T]
    for turn in candidates(problem.domain, draft.rng).get(draft.region.symmetry, []):
        centre = problem.scales.centre
        turned = draft.at(centre + turn(x[:64] - centre))(offered).value
        usable &= [same([a], [b]) for a, b in zip(values[:64].T, turned.T, strict=True)]
    most = MOST_REDUCTIONS + KINK_FEATURES * hasattr(problem.module, "kinks") + len(axes)
    most += int(problem.domain.periodic[axes].sum())
    kept: list[int] = []
    basis = np.zeros((len(x), 0))
    for column in np.flatnonzero(usable):
        rest = standard[:, column] - basis @ (basis.T @ standard[:, column])
        if np.std(rest) > INDEPENDENT and len(kept) < most:
            kept.append(int(column))
            basis = np.column_stack([basis, rest / np.linalg.norm(rest)])
    features = Affine(Chosen(offered, np.array(kept, int)), 1 / spread[kept], -mean[kept] / spread[kept])
    return Saturated(features, SATURATION) if problem.form == "modes" and not problem.bounded else features, len(kept)


def _with_general(draft: Draft, axes: Indices) -> Draft:
    problem, symmetry = draft.problem, draft.region.symmetry
    if problem.outline.time:
        draft = draft.with_feature("time", ELAPSED, Log(Affine(ELAPSED, 1.0, EARLIEST)))
    if problem.boundary.exact_in_time and not draft.offered("data"):
        draft = draft.with_feature("data", draft.lifts[0])
    if hasattr(problem.module, "features") and draft.expressions:
        draft = draft.with_feature("expressions", Generated("features"))
    if "rotation" in symmetry:
        return draft.with_feature("invariants", DotProducts(by_factor=symmetry == "joint rotation"))
    harmonics = 1 if symmetry == "none" else 0 if draft.axes_alike else POOLED_HARMONICS
    turning = problem.domain.periodic[axes]
    return draft.with_feature(
        "coordinates", AxisFeatures(axes[~turning], axes[turning], harmonics, problem.dimension > 2)
    )


def _fed_axes(draft: Draft) -> Indices:
    problem, x = draft.problem, draft.typical[:32]
    module, scales, size = problem.module, problem.scales, problem.dimension
    if draft.region.symmetry != "none" or size > MOST_COMPARED:
        return np.zeros(0, int)
    if size <= MOST_COORDINATES:
        return np.arange(size)
    moved = np.reshape(x + np.eye(size + 1, x.shape[1], -1)[:, None] * scales.length / 2, (-1, x.shape[1]))
    u = np.full(len(moved), scales.offset if problem.form == "direct" else 1.0)
    data = module.lower_order(moved, u, 0 * moved) * scales.time
    data = data + module.time_data(moved)[:, 0] if problem.outline.time else data
    changes = np.nan_to_num(np.mean((data.reshape(size + 1, -1)[1:] - data[: len(x)]) ** 2, axis=1))
    order = np.argsort(-changes)[: MOST_COORDINATES // 2]
    return np.sort(order[changes[order] > DOMINANT * np.median(changes)])
