"""What every survey finds from a cloud of points: the chart, the network's frame and the drift's stiffness."""

from collections.abc import Callable

import numpy as np

from martdsl.methods.martingale.wide.network import InputFrame, WideSize
from martdsl.methods.martingale.wide.plan import NOTHING
from martdsl.paths.linearised import JITTER, ChartOperator, PathChart
from martdsl.problem.domain import Domain
from martdsl.problem.place import Place
from martdsl.symbolic.outline import Floats

PATHS = 384  # of a survey
STARTS = 4096  # that the training paths draw from
MOST_SPARE_AXES = 24  # with more, the axes are left out of the bank if the file's own ridges span them
MOST_RIDGES = 600
WILDEST = (
    12.0  # times its interquartile range or its usual size, beyond which a feature has a peak too sharp to train on
)
SIZE = WideSize(width=32, centres=12, degrees=7, outputs=1)


def find_chart(place: Place, x: Floats, rng: np.random.Generator) -> PathChart:
    """`x` are a few points of the domain. The noise counts as constant only if it is so far and wide about them."""
    domain, size = Domain(place), place.outline.dimension
    x = np.resize(x, (64, x.shape[1]))
    logarithmic = (domain.lower == 0) & np.isinf(domain.upper) & (not place.outline.boundaries)
    flat = ChartOperator(place, PathChart(np.zeros(size, bool), None), False)
    if logarithmic.any():
        near = np.where(np.append(logarithmic, [False] * (x.shape[1] - size)), 1e-6 * x, x)
        variances = [np.sum(flat.root(points) ** 2, axis=1) / points[:, :size] ** 2 for points in (near, x)]
        logarithmic &= np.all(variances[0] < 1e3 * variances[1], axis=0)
    chart, equation, time = PathChart(logarithmic, None), place.outline.equation, place.outline.time
    assert equation is not None
    operator, y = ChartOperator(place, chart, False), chart.coordinates(x)
    if not equation.constant_diffusion:
        y[:, :size] += rng.standard_normal((len(y), size)) * np.geomspace(0.01, 5, len(y))[:, None]
        y[:, size:] = rng.uniform(time.start, time.end, (len(y), 1)) if time else 0
    roots = operator.root(y)
    constant = np.allclose(roots, roots[0], rtol=0, atol=1e3 * JITTER * np.abs(roots[0]).max())
    return chart._replace(root=roots[0] if constant and (equation.constant_diffusion or logarithmic.any()) else None)


def robust_moments(values: Floats) -> tuple[Floats, Floats]:
    """A centre and a deviation for each column, which a few runaway paths do not move."""
    low, high = np.quantile(values, [0.025, 0.975], axis=0)
    return (low + high) / 2, (high - low) / 3.92


def frame_of(operator: ChartOperator, y: Floats, with_features: bool) -> InputFrame:
    size, domain, module = operator.dimension, operator.domain, operator.module
    centre, length = robust_moments(y[:, :size])
    length = np.where(domain.periodic, 1e100, np.where(length > 0, length, np.abs(centre) + 1))
    ridges = np.eye(size)[:, ~domain.periodic]
    if hasattr(module, "channels") and not operator.chart.logarithmic.any():
        probes = y[:1] + np.eye(size + 1, y.shape[1], -1) * np.append(
            np.minimum(length, 1e6), [0] * (y.shape[1] - size)
        )
        entries = np.concatenate(module.channels(probes), axis=1)
        own = (entries[1:] - entries[0]) / np.minimum(length, 1e6)[:, None]
        spanning = size > MOST_SPARE_AXES and np.linalg.matrix_rank(own) == size
        ridges = (own if spanning else np.column_stack([own, ridges]))[:, :MOST_RIDGES]
    units = ridges / (np.linalg.norm(ridges, axis=0) + 1e-300)
    ridges = ridges[:, ~np.any(np.triu(np.abs(units.T @ units) > 1 - 1e-9, 1), axis=0)]  # each direction once
    middle, spread = robust_moments((y[:, :size] - centre) @ ridges)
    ridges, middle = ridges[:, spread > 0] / spread[spread > 0], middle[spread > 0] / spread[spread > 0]
    kept, feature_centre = NOTHING, np.zeros(0)
    if with_features and hasattr(module, "features"):
        jet = operator.jet("features", y[:1024])
        feature_centre, spread = robust_moments(jet.value)
        quartiles = np.ptp(np.quantile(jet.value, [0.25, 0.75], axis=0), axis=0)
        bends = np.abs(jet.curvature + 0 * jet.value)
        # A feature with a pole, or one that a few points dwarf, would swamp the residual.
        tame = np.isfinite(bends).all(axis=0) & (np.abs(jet.value - feature_centre).max(axis=0) < WILDEST * quartiles)
        sizes = np.abs(jet.value)
        tame &= sizes.max(axis=0) < WILDEST * np.median(sizes, axis=0)  # as a density is, beside its peak
        kept, feature_centre = np.diag(1 / np.where(tame, spread, 1))[:, tame], feature_centre[tame] / spread[tame]
    return InputFrame(centre, length, ridges, middle, kept, feature_centre)


def stiffness_of(drift: Callable[[Floats], Floats], y: Floats, length: Floats, rng: np.random.Generator) -> float:
    """The spectral radius of the drift's Jacobian at most of these points, by power iteration."""
    size, here = len(length), drift(y)
    length, direction, rates = np.minimum(length, 1e3 * length.min()), rng.standard_normal(here.shape), np.zeros(len(y))
    for _ in range(8):
        direction /= np.linalg.norm(direction, axis=1, keepdims=True) + 1e-300
        moved = y.copy()
        moved[:, :size] += 1e-3 * length * direction
        direction = (drift(moved) - here) / (1e-3 * length)
        rates = np.linalg.norm(direction, axis=1)
    return float(np.nan_to_num(np.nanquantile(rates, 0.8)))
