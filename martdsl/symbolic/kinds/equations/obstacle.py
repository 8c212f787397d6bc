"""Obstacles: `equation max(PDE, g - u) = 0`, and the `stop` statement, which leads to one."""

from dataclasses import dataclass

import numpy as np
import sympy

from martdsl.errors import MartError, Span
from martdsl.language.syntax import Binding, Statement
from martdsl.symbolic.algebra.calculus import Unknown, partial
from martdsl.symbolic.algebra.indexing import all_of, any_of, compare
from martdsl.symbolic.algebra.leaves import arrays_in
from martdsl.symbolic.algebra.nodes import Larger, Magnitude, Mask, Smaller
from martdsl.symbolic.algebra.tensor import Tensor
from martdsl.symbolic.kinds.draft import Differentiated, Draft
from martdsl.symbolic.kinds.equations.evolution import read_function
from martdsl.symbolic.kinds.equations.normal_form import is_linear
from martdsl.symbolic.lowering.guards import blame, require_only
from martdsl.symbolic.outline import Floats, Obstacle

_ROUNDING = 1e-9


@dataclass(frozen=True)
class Alternatives:
    """`max(continuation, contact) = 0`, where `contact` has no derivative of the unknown."""

    continuation: Tensor
    contact: Tensor


def alternatives(residual: Tensor, u: Unknown) -> Alternatives | None:
    """Terms outside the `max` or `min` are taken into both of its sides."""
    for term in sympy.Add.make_args(residual.body):
        factor, core = term.as_coeff_Mul()
        if isinstance(core, Larger | Smaller) and not arrays_in(core).isdisjoint([u.gradient, u.hessian]):
            sign = 1 if isinstance(core, Larger) == bool(factor > 0) else -1
            sides = [Tensor.of(sign * (residual.body - term + factor * side)) for side in core.args]
            for continuation, contact in (sides, sides[::-1]):
                if contact.depends_on(u.value) and not contact.depends_on(u.gradient, u.hessian):
                    return Alternatives(continuation, contact) if is_linear(contact, u.value) else None
    return None


def add_contact(draft: Draft, contact: Tensor, sign: int, span: Span) -> None:
    """`sign` is what brought the continuation's equation to normal form."""
    u = draft.problem.unknown.value
    require_only(contact, [*draft.space.columns, u], "an obstacle")
    slope = partial(contact, u)
    if draft.domain.probes.sign(slope) != -sign:
        remedy = f"change the sign of one side, as in max(laplacian({u.name}) + f, g - {u.name}) = 0 for {u.name} >= g"
        raise MartError("the two sides of this obstacle problem have opposite signs, so it is ill-posed", remedy=remedy)
    _add_obstacle(draft, -contact.substitute({u: 0}) / slope, Obstacle(sign > 0, span))


def add_stop(draft: Draft, statement: Statement) -> None:
    payoff = read_function(draft, statement, "the payoff")
    dates = _dates(draft, statement.bindings[0]) if statement.bindings else None
    _add_obstacle(draft, payoff, Obstacle(statement.word == "stop reward", statement.span, dates))
    if dates is not None:
        draft.use("dates", statement.bindings[0].span)


def _add_obstacle(draft: Draft, height: Tensor, obstacle: Obstacle) -> None:
    draft.domain.check_defined(height, "the obstacle")
    draft.set(obstacle=obstacle)
    draft.use("obstacle", obstacle.span)
    summary = f"What the unknown stays {'above' if obstacle.below else 'below'}."
    draft.differentiated.append(Differentiated("obstacle", [height], summary, obstacle.span))
    draft.ingredients.append(height)

    def stopped(value: Tensor) -> Tensor:
        touches = compare("<=", value - height if obstacle.below else height - value, _ROUNDING * height.map(Magnitude))
        if obstacle.dates is None:
            return touches.map(Mask)
        time, slack = Tensor.of(draft.space.columns[-1]), _ROUNDING * float(np.abs(obstacle.dates).max())
        on_a_date = any_of(*(compare("<=", (time - float(date)).map(Magnitude), slack) for date in obstacle.dates))
        return all_of(touches, on_a_date).map(Mask)

    draft.problem.stopped = stopped


def _dates(draft: Draft, binding: Binding) -> Floats:
    time = draft.outline.time
    if time is None or binding.name.text != time.name:
        remedy = f"write: at {time.name} = DATES" if time else "declare it: time t in [0, T]"
        raise MartError("the dates of stopping must be values of time", binding.name.span, remedy)
    with blame(binding.value.span):
        dates = draft.problem.lowering.constant(binding.value, "the dates")
        if dates.rank > 1:
            raise MartError(f"the dates must be a vector, not {dates.describe()}", remedy="list them: [0.5, 1]")
        values, slack = np.unique(dates.evaluate()), _ROUNDING * (time.end - time.start)
        for date in values[~((values >= time.start - slack) & (values <= time.end + slack))]:
            message = f"the date {date:g} is outside the horizon [{time.start:g}, {time.end:g}]"
            raise MartError(message, remedy="remove it, or widen `time`")
        return np.clip(values, time.start, time.end)
