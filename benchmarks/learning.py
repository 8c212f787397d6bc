"""Classes against GraphLearning and LabelSpreading, and clusters against SpectralClustering.

Each peer runs on the raw and on the standardised columns, and is credited with the better of the two.
"""

import argparse
import time
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn import cluster, datasets, metrics, preprocessing, semi_supervised

from martdsl.methods.samples.estimators import PoissonClassifier, PoissonClustering
from martdsl.symbolic.outline import Floats

Labels = NDArray[Any]
DRAWS = 10


def unequal_blobs(count: int) -> tuple[Floats, Labels]:
    sizes = [int(share * count) for share in (0.8, 0.15, 0.05)]
    points, classes = datasets.make_blobs(sizes, centers=4.0 * np.eye(3, 5), random_state=0)
    return points, classes


TABLES: dict[str, Callable[[], tuple[Floats, Labels]]] = {
    "digits": partial(datasets.load_digits, return_X_y=True),
    "wine": partial(datasets.load_wine, return_X_y=True),
    "breast cancer": partial(datasets.load_breast_cancer, return_X_y=True),
    "iris": partial(datasets.load_iris, return_X_y=True),
    "moons": partial(datasets.make_moons, 2000, noise=0.15, random_state=0),
    "blobs 80:15:5": partial(unequal_blobs, 2000),
}


def graph_learning(points: Floats, shown: Labels) -> Labels:
    import graphlearning  # type: ignore[import-untyped]

    known = np.flatnonzero(shown >= 0)
    neighbours = graphlearning.weightmatrix.knnsearch(points, 11, method="kdtree")
    weights = graphlearning.weightmatrix.knn(None, 10, knn_data=neighbours)
    return np.asarray(graphlearning.ssl.poisson(weights, solver="gradient_descent").fit_predict(known, shown[known]))


def label_spreading(points: Floats, shown: Labels) -> Labels:
    model = semi_supervised.LabelSpreading("knn", n_neighbors=10, alpha=0.9, max_iter=300)
    return np.asarray(model.fit(points, shown).transduction_)


def ours(points: Floats, shown: Labels) -> Labels:
    return np.asarray(PoissonClassifier().fit(points, shown).transduction_)


def shown_labels(classes: Labels, amount: int | float, seed: int) -> Labels:
    """So many rows of each class, or that share of each."""
    rng, shown = np.random.default_rng(seed), np.full(len(classes), -1)
    for name in np.unique(classes):
        rows = rng.permutation(np.flatnonzero(classes == name))
        shown[rows[: amount if isinstance(amount, int) else round(amount * len(rows))]] = name
    return shown


def classes() -> None:
    """The share of unlabelled rows that get the wrong class."""
    print("| table | labels | martdsl | GraphLearning | LabelSpreading |\n" + "|---" * 5 + "|")
    for name, load in TABLES.items():
        points, truth = load()
        for amount, described in ((1, "1 a class"), (5, "5 a class"), (0.3, "30%")):
            draws, both = (
                [shown_labels(truth, amount, seed) for seed in range(DRAWS)],
                [points, preprocessing.scale(points)],
            )
            errors = [
                min(np.mean([np.mean((method(x, shown) != truth)[shown < 0]) for shown in draws]) for x in forms)
                for method, forms in ((ours, [points]), (graph_learning, both), (label_spreading, both))
            ]
            print(f"| {name} | {described} | {' | '.join(f'{error:.1%}' for error in errors)} |", flush=True)


def clusters() -> None:
    """The adjusted Rand index against the true classes."""
    print("| table | rows | martdsl | SpectralClustering | seconds | count picked / true |\n" + "|---" * 6 + "|")
    large = {
        "large moons": partial(datasets.make_moons, 10**5, noise=0.08, random_state=0),
        "large circles": partial(datasets.make_circles, 10**5, noise=0.07, factor=0.5, random_state=0),
        "large blobs": partial(datasets.make_blobs, 10**5, centers=[[0, 0], [5, 0], [0, 5], [6, 6]], random_state=0),
    }
    for name, load in (TABLES | large).items():
        points, truth = load()
        count, scores, seconds = len(set(truth)), [], []
        peer = cluster.SpectralClustering(count, affinity="nearest_neighbors", random_state=0)
        for model, x in ((PoissonClustering(count), points), (peer, points), (peer, preprocessing.scale(points))):
            started = time.perf_counter()
            scores.append(metrics.adjusted_rand_score(truth, model.fit_predict(x)))
            seconds.append(time.perf_counter() - started)
        figures = f"{scores[0]:.3f} | {max(scores[1:]):.3f} | {seconds[0]:.2f}, {min(seconds[1:]):.2f}"
        picked = PoissonClustering().fit(points).n_clusters_
        print(f"| {name} | {len(points):,} | {figures} | {picked} / {count} |", flush=True)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (classes, clusters)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    warnings.simplefilter("ignore")
    parts[parser.parse_args().part]()
