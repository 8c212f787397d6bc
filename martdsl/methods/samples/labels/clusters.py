"""Spectral clustering: k-means on the slowest modes of the graph's random walk."""

__lazy_modules__ = ["sklearn.cluster"]

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph, linalg
from sklearn.cluster import KMeans
from threadpoolctl import threadpool_limits

from martdsl.methods.samples.labels.borders import redrawn
from martdsl.methods.samples.neighbours import (
    Indices,
    Kernel,
    Scores,
    column_scales,
    distinct_rows,
    symmetric_walk,
    weight_matrix,
)
from martdsl.symbolic.outline import Floats

MOST_NODES = 12_000  # further rows are labelled as new points
CANDIDATE_COUNTS = 20
LAZY_STEPS = 6
SPECK = 0.01  # a disconnected part with a smaller share of the nodes holds outliers, unless it is needed as a cluster
SUSPECT = 0.2  # of a cluster's even share of the rows
CLEAR_GAP = 4.5  # on a line, one rate is at most 4 times the last


class Clustered(NamedTuple):
    scores: Scores
    warnings: list[str]


def cluster(points: Floats, count: int | None, kernel: Kernel, seed: int = 0) -> Clustered:
    """Clusters are numbered by size, the largest first. Without a count, the widest gap in the spectrum gives it."""
    scale = column_scales(points)
    nodes, owners = distinct_rows(points[np.random.default_rng(seed).permutation(len(points))[:MOST_NODES]] / scale)
    if len(nodes) <= (count or 2):
        fewer = [f"there are only {len(nodes)} distinct rows"] if len(nodes) < (count or 2) else []
        return Clustered(Scores(scale, nodes, np.eye(len(nodes))), fewer)
    weights, warnings = weight_matrix(nodes, kernel, favour_crowds=True), []
    parts = csgraph.connected_components(weights, directed=False)[1]
    sizes = np.bincount(parts[owners])
    large = int(np.sum(sizes >= min(SPECK * len(owners), float(sizes.max()))))
    if count and large > count:
        warnings.append(f"the graph is disconnected into {large} parts, so the smaller ones joined the nearest cluster")
    kept_parts = np.argsort(-sizes, kind="stable")[: min(large, count or large)]
    kept = np.flatnonzero(np.isin(parts, kept_parts))
    if (specks := int(sizes.sum() - np.sort(sizes)[-large:].sum())) > 0:
        warnings.append(
            f"{specks} outliers are disconnected from the rest of the graph, and joined the nearest cluster"
        )
    if count and (small := sizes[kept_parts][sizes[kept_parts] < SUSPECT * len(owners) / count]).size:
        warnings.append(
            f"disconnected groups of only {', '.join(map(str, small))} rows each took a cluster; "
            "if they are outliers, remove them or raise the count"
        )
    wanted = min(count or max(CANDIDATE_COUNTS, large) + 1, len(kept))
    nodes, weights = nodes[kept], weights[kept][:, kept]
    with threadpool_limits(1):  # threads only slow down products of single vectors
        rates, modes = _slowest_modes(weights, parts[kept, None] == kept_parts, wanted, seed)
    if count is None:
        floored = rates + 1e-3 * rates[-1] + 1e-12
        gaps = (floored[1:] / floored[:-1])[1:]
        count = 2 + int(np.argmax(gaps)) if len(gaps) else len(rates)
        if not len(gaps) or gaps.max() < CLEAR_GAP:
            warnings.append(f"the spectrum has no clear gap, so the count of {count} clusters is only a guess")
    labels = parts[kept] if count == len(kept_parts) else _k_means(modes[:, :count], seed)
    if count > len(kept_parts) and kernel.power is None:
        labels = redrawn(nodes, weights, labels)
    found, sizes = np.unique(labels, return_counts=True)
    members = labels[:, None] == found[np.argsort(-sizes, kind="stable")]
    return Clustered(Scores(scale, nodes, members.astype(float)), warnings)


def _slowest_modes(weights: Any, members: Any, count: int, seed: int) -> tuple[Floats, Floats]:
    """Rates in rising order and their modes. Each part's constant is known, and Lanczos would find only one of them."""
    walk, roots = symmetric_walk(weights)
    constants = members * roots[:, None]
    constants /= np.linalg.norm(constants, axis=0)
    more = count - constants.shape[1]
    values, vectors = np.empty(0), constants[:, :0]
    if more > 0 and len(roots) <= max(300, 4 * more):
        values, vectors = np.linalg.eigh(walk.toarray() - 3 * constants @ constants.T)
        values, vectors = values[-more:], vectors[:, -more:]
    elif more > 0:
        values, vectors = _lanczos(walk, constants, more, seed)
    rates = np.concatenate([np.zeros(constants.shape[1]), np.maximum(1 - values[::-1], 0)])
    return rates, np.hstack([constants, vectors[:, ::-1]]) / roots[:, None]


def _lanczos(walk: Any, constants: Floats, count: int, seed: int) -> tuple[Floats, Floats]:
    """On a power of the lazy walk, which keeps the modes' order and pulls the slow ones apart at little cost."""
    lazy = (walk + sparse.eye_array(len(constants))) / 2

    def smoothed(vector: Floats) -> Floats:
        for _ in range(LAZY_STEPS):
            vector = lazy @ vector
        return np.asarray(vector - constants @ (constants.T @ vector))

    start = np.random.default_rng(seed).standard_normal(len(constants))
    operator = linalg.LinearOperator(walk.shape, smoothed, dtype=float)
    vectors = linalg.eigsh(operator, count, which="LA", v0=start, tol=1e-6, ncv=min(len(start), 2 * count + 30))[1]
    return np.sum(vectors * (walk @ vectors), axis=0), vectors


def _k_means(modes: Floats, seed: int) -> Indices:
    """On the modes' directions, as in Ng, Jordan and Weiss, so that a few extreme nodes cannot claim a cluster."""
    directions = modes / np.linalg.norm(modes, axis=1, keepdims=True)
    with threadpool_limits(1):
        return np.asarray(KMeans(modes.shape[1], n_init=10, random_state=seed).fit_predict(directions))
