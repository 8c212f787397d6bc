"""The `where` of a `control` line."""

from collections.abc import Iterator, Mapping

import numpy as np

from martdsl.errors import MartError, UnsupportedError
from martdsl.symbolic.algebra.calculus import partial, side_by_side
from martdsl.symbolic.algebra.constants import data
from martdsl.symbolic.algebra.leaves import Array
from martdsl.symbolic.algebra.linalg import dot
from martdsl.symbolic.algebra.tensor import Tensor, join
from martdsl.symbolic.kinds.draft import Draft
from martdsl.symbolic.kinds.equations.normal_form import is_linear
from martdsl.symbolic.kinds.probes import Probes, scatter
from martdsl.symbolic.lowering.guards import blame, require_only
from martdsl.symbolic.lowering.where import NEVER, Junction, Test, lower_where
from martdsl.symbolic.outline import Factor, Floats

_TRIALS = 240  # pairs of controls, between which the set is tested for holes
_ROUNDING = 1e-9


def add_constraints(draft: Draft, controls: Mapping[Array, Factor]) -> tuple[bool, ...]:
    """Returns, for each column of `control_constraints`, whether it must be 0 and not just at least 0."""
    problem, tests = draft.problem, []
    lines = [line for line in problem.declared.all("control") if line.where]
    for where in (line.where for line in lines if line.where):
        with blame(where.span):
            found = list(_conjuncts(lower_where(problem.lowering, where)))
            for test in found:
                require_only(test.level, [*draft.space.columns, *controls], "a constraint")
                if not test.level.depends_on(*controls):
                    raise MartError("this constraint does not involve a control", remedy="cut the `domain` instead")
                if test.relation == "==" and not is_linear(test.level, *controls):
                    raise _not_convex()
            _check_convex(draft, [test.level for test in found if test.relation != "=="], controls)
            if found:
                draft.use("control-constraint", where.span)
            tests += found
    if tests:
        tests += [_inside(array, factor) for array, factor in controls.items() if factor.shape == "ball"]
        levels, span = join([test.level for test in tests]), lines[0].span
        slopes = side_by_side([partial(levels, array) for array in controls], 1)
        draft.add("control_constraints", draft.controls, levels, "The controls must keep these at least 0.", span)
        draft.add("control_constraints_gradient", draft.controls, slopes, "Their gradients in the controls.", None)
        multipliers = Array("multipliers", levels.shape)
        curvature = side_by_side([partial(Tensor.of(multipliers) @ slopes, array) for array in controls], 1)
        summary = "Their Hessians in the controls, times the multipliers and summed."
        draft.add("control_constraints_curvature", (*draft.controls, multipliers), curvature, summary, None)
    return tuple(test.relation == "==" for test in tests for _ in range(test.level.sizes[0] if test.level.shape else 1))


def _inside(control: Array, ball: Factor) -> Test:
    """With a `where`, a ball is one more constraint, and only boxes are left as bounds."""
    offset = Tensor.of(control) - data(f"{control.name}_centre", (ball.lower + ball.upper) / 2)
    return Test(float(ball.upper[0] - ball.lower[0]) ** 2 / 4 - dot(offset, offset), ">=", "and")


def _conjuncts(node: Junction | Test) -> Iterator[Test]:
    if node == NEVER:
        raise MartError("no control meets this condition", remedy="change it")
    if isinstance(node, Test):
        if node.relation == "!=" or (node.relation != "==" and node.level.shape and node.join == "or"):
            raise _not_convex()
        yield node
    elif node.join == "or" and len(node.parts) > 1:
        raise _not_convex()
    else:
        for part in node.parts:
            yield from _conjuncts(part)


def _check_convex(draft: Draft, levels: list[Tensor], controls: Mapping[Array, Factor]) -> None:
    if not levels:
        return
    random, points = np.random.default_rng(0), draft.domain.probes.points
    probes = Probes(draft.space, points[random.integers(len(points), size=_TRIALS)])
    ends = [{array: scatter([factor], _TRIALS, random) for array, factor in controls.items()} for _ in range(2)]

    def at(chosen: Mapping[Array, Floats]) -> Floats:
        return probes(join(levels), {array: rows if array.shape else rows[:, 0] for array, rows in chosen.items()})

    first, second = map(at, ends)
    between = at({array: (ends[0][array] + ends[1][array]) / 2 for array in controls})
    allowed = (np.minimum(first, second) >= 0).all(axis=1)
    if (between < -_ROUNDING * (np.abs(first) + np.abs(second)))[allowed].any():
        raise _not_convex()


def _not_convex() -> UnsupportedError:
    remedy = "join inequalities such as sum(a) <= 1 or norm(a) <= 1, and linear equations, with `and`"
    return UnsupportedError("the controls that meet this condition are not a convex set", remedy=remedy)
