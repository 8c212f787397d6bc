"""Redraws the borders of clusters that touch.

A graph's cut there rests on the few rows along the border, while a mixture fitted to the clusters draws on all their
rows. The mixture is wrong for curved clusters, and the graph shows it: its borders then cut far more edges.
"""

from typing import Any

import numpy as np

from martdsl.methods.samples.neighbours import Indices
from martdsl.symbolic.outline import Floats

MOST_CLUSTERS = 30
MOST_AXES = 32
MOST_STEPS = 30
FREEDOM = 5.0  # of Student's law, whose tails keep stray rows from stretching a cluster
POOLED_ROWS = 10.0  # for each axis, the weight of the common covariance in a cluster's own
ROUNDNESS = 0.03  # the share of the mean variance that is added along every axis
DEAREST_CUT = 2.0  # times the graph's own


def redrawn(nodes: Floats, weights: Any, labels: Indices) -> Indices:
    """The mixture's labels if the graph bears them out, else the given ones."""
    found, labels = np.unique(labels, return_inverse=True)
    if len(found) > MOST_CLUSTERS:
        return labels
    members, centred = np.eye(len(found)), nodes - nodes.mean(axis=0)
    variances, axes = np.linalg.eigh(centred.T @ centred)
    proposed = _mixture(centred @ axes[:, variances > 1e-12 * variances[-1]][:, -MOST_AXES:], members[labels].T)
    if len(np.unique(proposed)) < len(found):
        return labels
    return proposed if _cut(weights, members[proposed]) < DEAREST_CUT * _cut(weights, members[labels]) else labels


def _mixture(points: Floats, shares: Floats) -> Indices:
    """Expectation-maximisation for Student's laws, from each cluster's share (K, n) of the rows."""
    size, pulls = points.shape[1], shares
    for _ in range(MOST_STEPS):
        masses = pulls.sum(axis=1) + 1e-9
        means = pulls @ points / masses[:, None]
        scatters = np.array([(points.T * pull) @ points for pull in pulls])
        scatters -= masses[:, None, None] * means[:, None] * means[..., None]
        pooled, borrowed = scatters.sum(axis=0) / masses.sum(), POOLED_ROWS * size
        covariances = (scatters + borrowed * pooled) / (masses + borrowed)[:, None, None]
        ridge = ROUNDNESS * np.trace(pooled) / size + 1e-10 * np.mean(points**2)
        whiten = np.linalg.inv(np.linalg.cholesky(covariances + ridge * np.eye(size)))
        squares = np.array([np.sum((w @ (points - m).T) ** 2, axis=0) for w, m in zip(whiten, means, strict=True)])
        heights = np.log(shares.sum(axis=1) + 1e-9) + np.linalg.slogdet(whiten)[1]
        logs = heights[:, None] - (FREEDOM + size) / 2 * np.log1p(squares / FREEDOM)
        previous, shares = shares, np.exp(logs - logs.max(axis=0))
        shares /= shares.sum(axis=0)
        pulls = shares * (FREEDOM + size) / (FREEDOM + squares)
        if np.abs(shares - previous).max() < 0.01:
            break
    return np.asarray(shares.argmax(axis=0))


def _cut(weights: Any, members: Floats) -> float:
    """The normalised cut: each cluster's chance to be left in one step of the walk, summed."""
    flows = members.T @ (weights @ members)
    return float(np.sum(1 - np.diag(flows) / flows.sum(axis=1)))
