"""Classes from a few labelled rows, by a Poisson equation on the graph with the labels as its source."""

from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csgraph

from martdsl.methods.samples.neighbours import (
    Indices,
    Kernel,
    Scores,
    column_scales,
    conjugate_gradients,
    distinct_rows,
    symmetric_walk,
    weight_matrix,
)
from martdsl.symbolic.outline import Floats

MOST_UNLABELLED = 30_000  # nodes; further rows are labelled as new points
HELD_OUT_FOLDS = 5


class Classified(NamedTuple):
    scores: Scores
    warnings: list[str]
    held_out_hits: Indices | None  # whether each labelled row was right as a new point, with its label hidden


def classify(points: Floats, labels: Indices, kernel: Kernel, seed: int = 0, validate: bool = False) -> Classified:
    """`labels` count from 0, and are -1 where unknown."""
    rng, scale = np.random.default_rng(seed), column_scales(points)
    known = np.flatnonzero(labels >= 0)
    taken = np.concatenate([known, rng.permutation(np.flatnonzero(labels < 0))[:MOST_UNLABELLED]])
    nodes, owners = distinct_rows(points[taken] / scale)
    owners, labels = owners[: len(known)], labels[known]

    def votes_of(chosen: Any) -> Floats:
        votes = np.zeros((len(nodes), labels.max() + 1))
        np.add.at(votes, (owners[chosen], labels[chosen]), 1)
        return votes

    votes, warnings = votes_of(slice(None)), []
    if disputed := int(np.sum(np.count_nonzero(votes, axis=1) > 1)):
        warnings.append(f"duplicate rows have different labels at {disputed} points, where the commonest was taken")
    if len(nodes) == 1:
        return Classified(Scores(scale, nodes, votes / votes.sum()), warnings, None)
    weights = weight_matrix(nodes, kernel)
    values, stranded = _spread(weights, nodes, votes)
    if stranded:
        warnings.append(
            f"the graph is disconnected, and {stranded:,} rows lie in parts with no label: "
            "they take the class of the nearest rows outside; label a row in each part"
        )
    hits = None
    if validate and len(np.unique(owners)) >= 2 * HELD_OUT_FOLDS:
        # Dealing the nodes out in order of class keeps each class's share in every fold.
        order = np.lexsort([rng.random(len(nodes)), votes.argmax(axis=1), ~votes.any(axis=1)])
        folds, hits = np.argsort(order)[owners] % HELD_OUT_FOLDS, np.empty(len(known), int)
        for hidden in (folds == fold for fold in range(HELD_OUT_FOLDS)):
            others = np.ones(len(nodes), bool)
            others[owners[hidden]] = False
            scores = Scores(scale, nodes[others], _spread(weights, nodes, votes_of(~hidden))[0][others])
            hits[hidden] = scores.at(points[known[hidden]]).argmax(axis=1) == labels[hidden]
    return Classified(Scores(scale, nodes, values), warnings, hits)


def _spread(weights: Any, nodes: Floats, votes: Floats) -> tuple[Floats, int]:
    """Scores that sum to 1 at each node, and the number of nodes that no label reaches.

    Solves `((1 + τ) D - W) φ = labels - their mean`. The screening τ grows with the share of labelled rows, so that few
    labels reach far and many act locally.
    """
    labelled = votes.any(axis=1)
    shares = votes[labelled] / votes[labelled].sum(axis=1, keepdims=True)
    parts = csgraph.connected_components(weights, directed=False)[1]
    reached = np.isin(parts, parts[labelled])
    (walk, roots), screening = symmetric_walk(weights), labelled.mean() / 4
    sources = np.zeros_like(votes)
    sources[labelled] = shares - shares.mean(axis=0)
    # What a part's sources sum to only shifts φ there, by an amount that is known, so the iteration is spared it.
    shifts = (
        np.column_stack([np.bincount(parts, column) for column in sources.T]) / np.bincount(parts, roots**2)[:, None]
    )
    loads = sources / roots[:, None] - roots[:, None] * shifts[parts]
    phi = conjugate_gradients(walk, screening, loads, 10 * len(loads)) / roots[:, None] + shifts[parts] / screening
    contrast = np.median(np.ptp(phi[reached], axis=1)) / 3 + 1e-300
    values = np.exp(np.maximum(phi - phi.max(axis=1, keepdims=True), -700 * contrast) / contrast)
    values /= values.sum(axis=1, keepdims=True)
    values[labelled] = shares
    if not reached.all():
        values[~reached] = Scores(np.ones(nodes.shape[1]), nodes[reached], values[reached]).at(nodes[~reached])
    return values, int(np.sum(~reached))
