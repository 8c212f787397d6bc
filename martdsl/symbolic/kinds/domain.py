"""The `domain` and `time` statements: factors, cuts, and whether a point lies within them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from martdsl.errors import MartError, Span
from martdsl.language.syntax import Statement
from martdsl.symbolic.algebra.calculus import Space
from martdsl.symbolic.algebra.tensor import Tensor
from martdsl.symbolic.kinds.probes import Probes, scatter, split
from martdsl.symbolic.lowering.guards import blame, require_only
from martdsl.symbolic.lowering.problem import Problem
from martdsl.symbolic.lowering.where import NEVER, Junction, Test, joined, lower_where
from martdsl.symbolic.outline import Factor, Floats, Region, Time
from martdsl.symbolic.structure.ranges import ranges_of
from martdsl.symbolic.structure.smoothness import is_smooth

_ROUNDING = 1e-9
_TRIES = 8


@dataclass(frozen=True, eq=False)
class Domain:
    space: Space
    factors: tuple[Factor, ...]
    clock: Factor | None  # the interval of time
    where: Junction

    @property
    def columns(self) -> tuple[Factor, ...]:
        return (*self.factors, self.clock) if self.clock else self.factors

    @property
    def cuts(self) -> list[Tensor]:
        return [test.level for test in self.where.tests()]

    @property
    def region(self) -> Region | None:
        return _region(self.where, [0]) if self.where.parts else None

    @property
    def is_bounded(self) -> bool:
        return all(np.isfinite(factor.upper - factor.lower).all() for factor in self.factors)

    @property
    def has_boundary(self) -> bool:
        sides = (factor for factor in self.factors if factor.shape in ("box", "ball"))
        return bool(self.where.parts) or any(np.isfinite([side.lower, side.upper]).any() for side in sides)

    @cached_property
    def probes(self) -> Probes:
        size = sum(len(factor.lower) for factor in self.columns)
        count, random = 24 if size <= 30 else 8 if size <= 300 else 3, np.random.default_rng(0)
        points = scatter(self.columns, count, random)
        if not self.where.parts:
            return Probes(self.space, points)
        tries = [scatter(self.columns, count, random) for _ in range(_TRIES)]
        if all(factor.shape != "ball" and np.isfinite(factor.lower).all() for factor in self.factors):
            corner = np.concatenate([factor.lower for factor in self.columns])
            tries.append(corner + (points - corner) / size)  # a simplex leaves little of its box but a corner
        candidates = Probes(self.space, np.vstack(tries))
        found = candidates.points[_holds(self.where, candidates, {})][:count]
        return Probes(self.space, found if len(found) else points, inside=len(found) > 0)

    def time(self, data_at_end: bool = False) -> Time | None:
        clock = self.clock
        return Time(clock.name, float(clock.lower[0]), float(clock.upper[0]), data_at_end) if clock else None

    def is_smooth(self, function: Tensor, interior: bool) -> bool:
        return is_smooth(function, ranges_of(self.space, self.factors, self.time(), interior))

    def check_defined(self, function: Tensor, role: str) -> None:
        """On an open side a sound formula may overflow, so there it must fail at every probe."""
        undefined = np.isnan(self.probes(function))
        if self.probes.inside and (undefined.any() if self.is_bounded else undefined.all()):
            point = self.probes.points[undefined.argmax()]
            shown = ", ".join(f"{entry:.3g}" for entry in point[:4]) + ", ..." * (len(point) > 4)
            remedy = "look for a root or a log of a negative number"
            raise MartError(f"{role} has no real value at the point ({shown})", remedy=remedy)

    def check_inside(self, points: Floats, spans: dict[str, Span], what: str = "this point") -> None:
        """Of the variables that `spans` names, and of the cuts if it names them all."""
        points = np.atleast_2d(points)
        values = split(self.space, points)
        for factor, value in zip(self.columns, values.values(), strict=True):
            if factor.name in spans and (fault := outside(factor, np.reshape(value, (len(points), -1)))):
                where = "interval of time" if factor is self.clock else "domain"
                raise MartError(f"{what} is outside the {where}: {fault}", spans[factor.name], "move it inside")
        if self.where.parts and all(factor.name in spans for factor in self.factors):
            slack = {test: _ROUNDING * np.nanmedian(np.abs(self.probes(test.level))) for test in self.where.tests()}
            if not _holds(self.where, Probes(self.space, points), slack).all():
                message = f"{what} is outside the domain: it does not meet the condition after `where`"
                raise MartError(message, spans[self.factors[0].name], "move it inside")


def outside(factor: Factor, points: Floats) -> str:
    """Why one of these rows does not lie in the factor; "" if all do."""
    lower, upper = factor.lower, factor.upper
    if factor.shape == "regime":
        wrong = points[~np.isin(points, np.arange(1, upper[0] + 1))]
        return f"{factor.name} = {wrong[0]:g} is not one of the regimes 1..{upper[0]:g}" if len(wrong) else ""
    if factor.shape == "ball":
        distance, radius = np.linalg.norm(points - (lower + upper) / 2, axis=1).max(), (upper[0] - lower[0]) / 2
        fault = f"{factor.name} is at a distance of {distance:.4g} from the center, and the radius is {radius:.4g}"
        return fault if distance > radius * (1 + _ROUNDING) else ""
    slack = _ROUNDING * np.nan_to_num(upper - lower, posinf=0)
    rows, places = np.nonzero((points < lower - slack) | (points > upper + slack))
    if factor.shape == "periodic" or not len(rows):
        return ""
    name, place = factor.name if factor.scalar else f"{factor.name}[{places[0] + 1}]", places[0]
    return f"{name} = {points[rows[0], place]:.6g} is not in [{lower[place]:.6g}, {upper[place]:.6g}]"


def read_domain(problem: Problem) -> Domain:
    space, statements = problem.space, problem.declared.all("domain")
    clock = None
    if statement := problem.declared.one("time"):
        clock = _factor(problem, statement)
        if clock.shape != "box" or not np.isfinite(clock.upper - clock.lower).all():
            remedy = "write [START, END]; for an infinite horizon or a steady state, leave `time` out"
            raise MartError("time must be a finite interval", statement.value.span, remedy)
    where = joined("and", *(_cut(problem, statement) for statement in statements))
    return Domain(
        space,
        tuple(_factor(problem, statement) for statement in (*statements, *problem.declared.all("regime"))),
        clock,
        where,
    )


def _factor(problem: Problem, statement: Statement) -> Factor:
    found = problem.set_of(statement)
    return Factor(
        statement.name,
        "regime" if statement.word == "regime" else found.kind,
        *found.bounds(),
        not found.shape,
        statement.span,
    )


def _cut(problem: Problem, statement: Statement) -> Junction:
    if statement.where is None:
        return joined("and")
    with blame(statement.where.span):
        where = lower_where(problem.lowering, statement.where)
        if where == NEVER:
            raise MartError("the domain is empty: this condition never holds", remedy="change the condition")
        for test in where.tests():
            require_only(test.level, problem.continuum.variables, "a domain")
            if test.relation in ("==", "!="):
                raise MartError("a set where two things are equal has no volume", remedy="cut a domain with < and >")
        return where


def _region(node: Junction | Test, next_column: list[int]) -> Region:
    if isinstance(node, Test):
        first = next_column[0]
        next_column[0] += node.level.sizes[0] if node.level.shape else 1
        return Region(node.join, tuple(range(first, next_column[0])))
    parts: list[Region | int] = []
    for region in [_region(part, next_column) for part in node.parts]:
        parts += region.parts if region.join == node.join or len(region.parts) == 1 else [region]
    return parts[0] if len(parts) == 1 and isinstance(parts[0], Region) else Region(node.join, tuple(parts))


def _holds(node: Junction | Test, probes: Probes, slack: dict[Test, float]) -> NDArray[np.bool_]:
    if isinstance(node, Test):
        tests = (probes(node.level) >= -slack.get(node, 0)).reshape(len(probes.points), -1).T
    else:
        tests = np.array([_holds(part, probes, slack) for part in node.parts])
    return np.asarray(tests.all(axis=0) if node.join == "and" else tests.any(axis=0))
