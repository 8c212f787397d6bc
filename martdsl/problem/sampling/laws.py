"""Drawing from mixtures of normal and uniform laws."""

import numpy as np

from martdsl.symbolic.outline import Floats, Law, Normal, Uniform


def draw(law: Law, count: int, rng: np.random.Generator) -> Floats:
    """`count` independent points, as rows."""
    choices = rng.choice(len(law.components), size=count, p=law.weights / law.weights.sum())
    parts = [_draw_one(part, int(np.sum(choices == index)), rng) for index, part in enumerate(law.components)]
    points = np.empty((count, parts[0].shape[1]))
    points[np.argsort(choices, kind="stable")] = np.concatenate(parts)
    return points


def _draw_one(part: Normal | Uniform, count: int, rng: np.random.Generator) -> Floats:
    if isinstance(part, Uniform):
        return rng.uniform(part.lower, part.upper, (count, len(part.lower)))
    noise = rng.standard_normal((count, len(part.mean)))
    return part.mean + (noise * part.spread if part.spread.ndim == 1 else noise @ part.spread.T)
