"""Evaluating reports on the host: nested integrals, normalisation and expressions of the unknown."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from martdsl.codegen.program import Program
from martdsl.errors import MartError
from martdsl.results import Derivatives
from martdsl.symbolic.outline import Floats, Quantity

LADDER = np.logspace(-96, 96, 25)  # the scales, in any units, among which a normalisation is bracketed
HALVINGS = 12
SECANTS = 5


class Nodes(NamedTuple):
    """A quadrature rule, with the unknown at its points."""

    x: Floats
    unknown: Derivatives
    volume: Floats  # weights for `integral`
    mass: Floats  # weights for `expect`
    area: Floats | None = None  # weights for `surface`
    normal: Floats | None = None
    slack: float = 0.0  # within which a node lies on a face


class Gauge(NamedTuple):
    """The free scale and constant of a solution."""

    scale: float | Floats = 1.0
    shift: float = 0.0

    def apply(self, unknown: Derivatives) -> Derivatives:
        def scaled(part: Floats) -> Floats:
            return np.asarray(part * np.reshape(self.scale, (-1,) + (1,) * max(part.ndim - 2, 0)))

        value, gradient, hessian = unknown
        return Derivatives(
            scaled(value) + self.shift,
            None if gradient is None else scaled(gradient),
            None if hessian is None else scaled(hessian),
        )


def integrate(
    program: Program, nodes: Nodes, eigenvalue: Floats | None = None, corrections: Floats | None = None
) -> Floats:
    """The `integrals` argument of the generated quantities. `corrections` are added to the rule's sums."""
    table = program.outline.integrals
    integrals = np.ones(len(table.under_density))
    for _ in range(max(table.depth, 1) if table.under_density else 0):
        integrals = np.sum(integral_terms(program, nodes, eigenvalue, integrals), axis=0)
        integrals = integrals if corrections is None else integrals + corrections
    return integrals


def integral_terms(program: Program, nodes: Nodes, eigenvalue: Floats | None, integrals: Floats | None) -> Floats:
    """(nodes, integrals): what each node adds to each integral."""
    weights = np.where(program.outline.integrals.under_density, nodes.mass[:, None], nodes.volume[:, None])
    terms = weights * program.host.integrands(nodes.x, *nodes.unknown, eigenvalue, integrals)
    if nodes.area is None:
        return np.asarray(terms)
    on_face = program.host.surface_integrands(nodes.x, *nodes.unknown, eigenvalue, integrals, nodes.normal, nodes.slack)
    return np.asarray(np.where(nodes.area[:, None] != 0, nodes.area[:, None] * on_face, terms))


def evaluate(
    program: Program,
    quantity: Quantity,
    unknown: Derivatives | None = None,
    eigenvalue: Floats | None = None,
    integrals: Floats | None = None,
    *control: Floats | None,
) -> Floats:
    """The quantity's value, given the unknown at its point as a batch of one."""
    outline = program.outline
    point = np.zeros(outline.dimension + bool(outline.time)) if quantity.point is None else quantity.point
    function = getattr(program.host, quantity.function)
    return np.asarray(function(point[None], *(unknown or (None,) * 3), eigenvalue, integrals, *control)[0], float)


def fix_gauge(
    program: Program,
    nodes: Nodes | None,
    at_point: Derivatives | None,
    eigenvalue: Floats | None,
    gauge: Callable[[float], Gauge],
    unit: float,
) -> Gauge:
    """The member of the family `gauge` that meets the `normalize` statement. `unit` is a typical argument."""
    condition = program.outline.normalization
    assert condition is not None

    def mismatch(argument: float) -> float:
        chosen = gauge(argument)
        integrals = None
        if nodes and condition.uses_integrals:
            integrals = integrate(program, nodes._replace(unknown=chosen.apply(nodes.unknown)), eigenvalue)
        return float(evaluate(program, condition, at_point and chosen.apply(at_point), eigenvalue, integrals))

    if np.isnan(mismatch(unit)):
        return gauge(np.nan)
    ladder = unit * LADDER
    for arguments in (np.array([0.25, 4]) * unit, ladder, np.append(-ladder[::-1], ladder[0])):
        values = np.array([mismatch(argument) for argument in arguments])
        if len(crossings := np.flatnonzero(np.sign(values[:-1]) * np.sign(values[1:]) <= 0)):
            return gauge(_bisect(mismatch, *arguments[crossings[-1] : crossings[-1] + 2]))
    raise MartError(
        "no multiple or shift of the solution meets this normalisation",
        condition.span,
        "normalise a quantity that the free scale or constant changes, and that is not zero",
    )


def _bisect(function: Callable[[float], float], low: float, high: float) -> float:
    """Halves the ratio of the ends until it is small, then takes secants."""
    at_low, at_high = function(low), function(high)
    for _ in range(HALVINGS):
        if at_low == 0 or low * high <= 0:
            break
        middle = float(np.sign(low) * np.sqrt(abs(low)) * np.sqrt(abs(high)))
        at_middle = function(middle)
        if (at_middle > 0) == (at_low > 0):
            low, at_low = middle, at_middle
        else:
            high, at_high = middle, at_middle
    for _ in range(SECANTS):
        if at_high == at_low or at_high == 0:
            break
        low, at_low, high = high, at_high, high - at_high * (high - low) / (at_high - at_low)
        at_high = function(high)
    return high
