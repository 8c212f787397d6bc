"""`classify` and `cluster` as solvers."""

__lazy_modules__ = ["scipy.special"]

import time
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import betaincinv

from martdsl.errors import UnsupportedError
from martdsl.methods.samples.deadline import Deadline
from martdsl.methods.samples.gain.cloud import KEPT_SAMPLES
from martdsl.methods.samples.gain.diffusion_map import normalization_power
from martdsl.methods.samples.labels.classes import MOST_UNLABELLED, classify
from martdsl.methods.samples.labels.clusters import MOST_NODES, cluster
from martdsl.methods.samples.neighbours import NEIGHBORS, Indices, Kernel, Scores
from martdsl.results import Derivatives, Estimate, Listener, Outcome, Progress, Settings
from martdsl.symbolic.outline import Density, Floats, Outline

SLOWEST = 2e-8  # seconds for each pair of rows: several times what the slowest search for neighbours takes
FIRST_NODES = 2000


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
    """Where time may be short, the graph grows from a few rows for as long as the next size is affordable."""
    density, deadline = outline.density, Deadline(settings.max_time)
    assert density is not None and density.samples is not None
    total, labelled = len(density.samples), None if density.labels is None else density.labels != ""
    needed = min(total, MOST_NODES if labelled is None else int(labelled.sum()) + MOST_UNLABELLED)
    count = needed if SLOWEST * needed**2 < deadline.seconds_left else min(needed, FIRST_NODES)
    while True:
        listener(Progress(f"joining {count:,} rows to their neighbours"))
        started = time.monotonic()
        outcome = _label(
            outline, settings, np.arange(total) if count == needed else _some(density, count, settings.seed)
        )
        if count == needed:
            return outcome
        growth = (0.7 * max(deadline.seconds_left, 0) / (time.monotonic() - started)) ** 0.5  # at the worst
        if growth < 1.2:
            warning = f"time allowed a graph of only {count:,} of the rows, and the others are labelled as new points"
            return replace(outcome, status="unconverged", warnings=(f"{warning}; raise `max_time`", *outcome.warnings))
        count = min(needed, int(growth * count))


def _some(density: Density, count: int, seed: int) -> Indices:
    """Random rows. Up to half are labelled ones, taken from each class in turn."""
    assert density.samples is not None
    rows = np.random.default_rng(seed).permutation(len(density.samples))
    if density.labels is None:
        return rows[:count]
    known, unknown = rows[density.labels[rows] != ""], rows[density.labels[rows] == ""]
    first = np.unique(density.labels[known], return_index=True)[1]
    known = np.concatenate([known[first], np.delete(known, first)])[: max(count // 2, count - len(unknown), len(first))]
    return np.concatenate([known, unknown[: max(count - len(known), 0)]])


def _label(outline: Outline, settings: Settings, rows: Indices) -> Outcome:
    density, options = outline.density, settings.options
    assert density is not None and density.samples is not None
    points, results = density.samples[rows], {}
    kernel = Kernel(int(options.get("neighbors", NEIGHBORS)))
    if settings.method == "diffusion-map":
        kernel = Kernel(
            int(options.get("neighbors", 3 * NEIGHBORS)), normalization_power(options), options.get("epsilon")
        )
    if density.labels is None:
        scores, warnings = cluster(points, outline.clusters, kernel, settings.seed)
        classes = [str(number + 1) for number in range(scores.values.shape[1])]
    else:
        names, labels = np.unique(np.append("", density.labels[rows]), return_inverse=True)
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
