"""The domain as boxes, and whether points or intervals lie inside it."""

from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

from martdsl.codegen.program import Program
from martdsl.symbolic.outline import Floats, Region


class Extent:
    """Rows are laid out as the generated functions take them, with time last."""

    def __init__(self, program: Program) -> None:
        self.outline, self.host = program.outline, program.host
        times = [[self.outline.time.start], [self.outline.time.end]] if self.outline.time else [[], []]
        factors = self.outline.factors
        self.lower = np.concatenate([*(factor.lower for factor in factors), times[0]])
        self.upper = np.concatenate([*(factor.upper for factor in factors), times[1]])
        self.unbounded = ~np.isfinite(self.upper - self.lower)
        self.anchor = np.where(np.isfinite(self.lower), self.lower, np.where(np.isfinite(self.upper), self.upper, 0.0))

    def coefficient(self, name: str) -> Callable[[Any], Any]:
        """A function of the equation, at an unknown of 0."""
        function = getattr(self.host, name)
        return function if name == "mass" else lambda x: function(x, np.zeros(len(x)), np.zeros(x.shape))

    def scatter(self, count: int, random: np.random.Generator) -> Floats:
        """In the box around the domain; along an unbounded side, at about 1 from its end."""
        normal = random.normal(size=(count, len(self.lower)))
        far = np.select([np.isfinite(self.lower), np.isfinite(self.upper)], [np.abs(normal), -np.abs(normal)], normal)
        points = self.anchor + np.where(self.unbounded, far, (self.upper - self.lower) * random.random(normal.shape))
        if regime := self.outline.regime:
            points[:, regime.column] = points[:, regime.column].round()
        return np.asarray(points)

    def contains(self, x: Any) -> Any:
        """A periodic side holds every point."""
        tests, start = [np.ones(len(x), bool)], 0
        for factor in self.outline.factors:
            part = x[:, start : (start := start + len(factor.lower))]
            if factor.shape == "ball":
                radius = (factor.upper[0] - factor.lower[0]) / 2
                tests.append(np.sum((part - (factor.lower + factor.upper) / 2) ** 2, axis=1) < radius**2)
            elif factor.shape == "box":
                tests.append(np.all((part >= factor.lower) & (part <= factor.upper), axis=1))
        if self.outline.region:
            tests.append(_holds(self.outline.region, self.host.cuts(x)))
        return reduce(np.logical_and, tests)

    def shown(self, point: Floats) -> str:
        """As an `at` clause would have it."""
        factors = self.outline.factors
        *parts, time = np.split(point, np.cumsum([len(factor.lower) for factor in factors]))
        texts = [", ".join(f"{entry:.4g}" for entry in part[:4]) + ", ..." * (len(part) > 4) for part in parts]
        clauses = [f"{f.name} = {text if f.scalar else f'[{text}]'}" for f, text in zip(factors, texts, strict=True)]
        return ", ".join(clauses + ([f"{self.outline.time.name} = {time[0]:.4g}"] if self.outline.time else []))


def _holds(region: Region, levels: Any) -> Any:
    tests = [levels[:, part] > 0 if isinstance(part, int) else _holds(part, levels) for part in region.parts]
    return reduce(np.logical_and if region.join == "and" else np.logical_or, tests)
