"""`classify` and `cluster` as solvers."""

__lazy_modules__ = ["scipy.special"]

from dataclasses import dataclass

import numpy as np
from scipy.special import betaincinv

from martdsl.errors import UnsupportedError
from martdsl.methods.samples.gain.cloud import KEPT_SAMPLES
from martdsl.methods.samples.gain.diffusion_map import normalization_power
from martdsl.methods.samples.labels.classes import classify
from martdsl.methods.samples.labels.clusters import cluster
from martdsl.methods.samples.neighbours import NEIGHBORS, Indices, Kernel, Scores
from martdsl.results import Derivatives, Estimate, Listener, Outcome, Progress, Settings
from martdsl.symbolic.outline import Floats, Outline


@dataclass(frozen=True, eq=False)
class ScoreField:
    scores: Scores
    samples: Floats

    def at(self, points: Floats, order: int) -> Derivatives:
        if order > 0:
            raise UnsupportedError("class scores have no derivatives")
        return Derivatives(self.scores.at(points))

    def typical_points(self, count: int, seed: int) -> Floats:
        return np.random.default_rng(seed).choice(self.samples, count, replace=count > len(self.samples))

    def constants(self) -> tuple[None, None]:
        return None, None


def assess_labels(outline: Outline) -> None:
    if outline.reports:
        raise UnsupportedError(f"a {outline.kind} problem has no reports", outline.reports[0].span, "remove the line")


def solve_labels(outline: Outline, settings: Settings, listener: Listener) -> Outcome:
    density, options = outline.density, settings.options
    assert density is not None and density.samples is not None
    points, results = density.samples, {}
    kernel = Kernel(int(options.get("neighbors", NEIGHBORS)))
    if settings.method == "diffusion-map":
        kernel = Kernel(
            int(options.get("neighbors", 3 * NEIGHBORS)), normalization_power(options), options.get("epsilon")
        )
    listener(Progress(f"joining {len(points):,} rows to their neighbours"))
    if density.labels is None:
        scores, warnings = cluster(points, outline.clusters, kernel, settings.seed)
        classes = [str(number + 1) for number in range(scores.values.shape[1])]
    else:
        names, labels = np.unique(np.append("", density.labels), return_inverse=True)
        scores, warnings, hits = classify(points, labels[1:] - 1, kernel, settings.seed, validate=True)
        classes, results = names[1:].tolist(), {} if hits is None else {"accuracy": _share(hits)}
    kept = np.sort(np.random.default_rng(settings.seed).permutation(len(points))[:KEPT_SAMPLES])
    arrays = {"samples": points[kept], **scores.to_arrays()}
    return Outcome("converged", results, None, arrays, {"classes": classes}, tuple(warnings))


def restore_labels(outcome: Outcome) -> ScoreField:
    return ScoreField(Scores.from_arrays(outcome.arrays), outcome.arrays["samples"])


def _share(hits: Indices) -> Estimate:
    """With the longer arm of Clopper and Pearson's interval."""
    right, wrong = int(hits.sum()), int(len(hits) - hits.sum())
    low = betaincinv(right, wrong + 1, 0.025) if right else 0.0
    high = betaincinv(right + 1, wrong, 0.975) if wrong else 1.0
    return Estimate(float(hits.mean()), float(max(hits.mean() - low, high - hits.mean())))
