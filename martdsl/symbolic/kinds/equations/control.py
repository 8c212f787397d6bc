"""A control or stopping problem's statements: its controls, dynamics, costs or rewards, and discount."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from martdsl.errors import MartError, Span
from martdsl.language.syntax import Statement
from martdsl.symbolic.algebra.leaves import Array
from martdsl.symbolic.algebra.tensor import Tensor
from martdsl.symbolic.kinds.draft import Draft
from martdsl.symbolic.kinds.equations.boundary import Condition
from martdsl.symbolic.kinds.equations.evolution import add_time_data, read_time_data
from martdsl.symbolic.kinds.equations.jumps import jump_parts
from martdsl.symbolic.kinds.recognise import OBJECTIVES, STOPS
from martdsl.symbolic.lowering.dynamics import Increment
from martdsl.symbolic.lowering.guards import blame, require_only
from martdsl.symbolic.lowering.sets import Set


@dataclass(frozen=True)
class ControlProblem:
    """The value v solves `dv/dt + best over the controls of (generator(increments, v) + running - discount*v) = 0`."""

    controls: Mapping[Array, Set]
    increments: Mapping[Array, Increment]  # of each domain variable
    running: Tensor  # in the user's sign
    discount: Tensor
    maximise: bool
    span: Span  # the running cost's, or else the first control's, or that of `stop`


def read_control(draft: Draft, conditions: Sequence[Condition]) -> ControlProblem:
    """Also adds the terminal data to the draft."""
    problem, declared = draft.problem, draft.problem.declared
    statements, objectives = declared.all("control"), declared.all(*OBJECTIVES, *STOPS)
    controls = {problem.variable(statement): problem.set_of(statement) for statement in statements}
    if not objectives:
        raise MartError("a control problem needs a `cost` or a `reward`", remedy="add: cost running EXPRESSION")
    maximise = "reward" in objectives[0].word
    for line in (line for line in objectives if ("reward" in line.word) != maximise):
        raise MartError("costs and rewards are mixed", line.span, "use one word, and change this line's sign")
    rate = declared.one("cost running", "reward running")
    running, discount = (_scalar(draft, line, list(controls)) for line in (rate, declared.one("discount")))
    increments = problem.lowering.increments()
    parts = [running, discount, *(part for step in increments.values() for part in (step.drift, step.shock))]
    parts += [part for line in declared.all("jump") for part in jump_parts(draft, line)]
    for statement, array in zip(statements, controls, strict=True):
        if not any(part.depends_on(array) for part in parts):
            remedy = "use it in the dynamics or the running cost, or remove it"
            raise MartError(f"the control `{array.name}` has no effect", statement.span, remedy)
    if not any(step.coefficients for step in increments.values()):
        draft.use("first-order", declared.all("dynamics")[0].span)
    _add_horizon(draft, discount, conditions)
    return ControlProblem(
        controls, increments, running, discount, maximise, (rate or (statements or objectives)[0]).span
    )


def _scalar(draft: Draft, statement: Statement | None, controls: list[Array]) -> Tensor:
    if statement is None:
        return Tensor.of(0)
    role = f"the {' '.join(reversed(statement.word.split()))}"
    with blame(statement.value.span):
        value = draft.problem.lowering.value(draft.problem.sound(statement).value)
        if value.shape:
            raise MartError(f"{role} must be a scalar, not {value.describe()}", remedy="sum its entries with sum(...)")
        require_only(value, [*draft.space.columns, *controls], role)
        return value


def _add_horizon(draft: Draft, discount: Tensor, conditions: Sequence[Condition]) -> None:
    declared = draft.problem.declared
    ends = declared.all("cost terminal", "reward terminal", "terminal")
    if len(ends) > 1:
        raise MartError(f"the terminal value is already given on line {ends[0].span.line}", ends[1].span, "remove one")
    if draft.domain.clock:
        ends = ends or declared.all(*STOPS)
        data = read_time_data(draft, ends[0]) if ends else Tensor.of(0)
        add_time_data(draft, [data], at_end=True, span=ends[0].span if ends else None)
    elif ends:
        remedy = "add `time t in [0, T]`, or give the value on leaving the domain with `boundary`"
        raise MartError("without `time` there is no last instant", ends[0].span, remedy)
    elif (
        not declared.one(*STOPS)
        and draft.domain.probes.sign(discount) <= 0
        and all(not c.residual.depends_on(draft.problem.unknown.value) for c in conditions)
    ):
        message = "over an infinite horizon the total is not finite without a positive discount"
        span = (declared.one("discount") or declared.all(*OBJECTIVES)[0]).span
        raise MartError(message, span, "add `discount RATE`, `time t in [0, T]`, or a Dirichlet `boundary`")
