"""The parts of a generator that are not local: `jump` and `regime`."""

from collections.abc import Mapping

import numpy as np

from martdsl.errors import MartError, UnsupportedError
from martdsl.language.syntax import Statement
from martdsl.symbolic.algebra.calculus import partial
from martdsl.symbolic.algebra.functions import log_of
from martdsl.symbolic.algebra.indexing import take
from martdsl.symbolic.algebra.leaves import Array, whole
from martdsl.symbolic.algebra.tensor import Tensor, join
from martdsl.symbolic.kinds.draft import Draft
from martdsl.symbolic.kinds.equations.normal_form import is_linear
from martdsl.symbolic.lowering.expressions import Lowering
from martdsl.symbolic.lowering.guards import blame, require_only
from martdsl.symbolic.lowering.placeholders import in_regime
from martdsl.symbolic.module import Columns, Function
from martdsl.symbolic.outline import Jump, Law, Regime

_ROUNDING = 1e-9
_TRIAL_SIZES = np.concatenate([-np.logspace(-6, 4, 81), [0], np.logspace(-6, 4, 81)])  # of J, in any units


def without_nonlocal(draft: Draft, lower_order: Tensor) -> Tensor:
    """Moves the terms that `generator` put in for jumps and regimes from the equation to functions of their own."""
    problem, weights = draft.problem, {}
    for statement, term in problem.nonlocal_terms.items():
        weight = partial(lower_order, term)
        if weight.is_zero:
            remedy = f"write the equation with generator({problem.unknown_name}), which includes it"
            raise MartError(f"this `{statement.word}` has no effect on the equation", statement.span, remedy)
        if not is_linear(lower_order, term) or any(array.follows_point for array in weight.arrays):
            message = f"with `{statement.word}`, the equation must be linear in the generator"
            raise UnsupportedError(message, remedy="give it a factor that does not depend on the unknown")
        if draft.domain.probes.sign(weight) <= 0:
            raise MartError(
                "the generator has the wrong sign beside the diffusion", remedy="check the equation's signs"
            )
        weights[statement] = weight
    add_nonlocal(draft, weights)
    return lower_order.substitute(dict.fromkeys(problem.nonlocal_terms.values(), 0))


def add_nonlocal(draft: Draft, weights: Mapping[Statement, Tensor]) -> None:
    for statement, weight in weights.items():
        with blame(statement.span):
            (_add_jump if statement.word == "jump" else _add_regime)(draft, statement, weight)


def jump_parts(draft: Draft, statement: Statement) -> tuple[Tensor, Tensor]:
    """The rate, and the change of the state."""
    problem, counter = draft.problem, draft.problem.variable(statement)
    with blame(statement.value.span):
        rate = problem.lowering.value(problem.sound(statement).value)
        if rate.shape:
            raise MartError(f"a rate must be a scalar, not {rate.describe()}", remedy="write one `jump` for each entry")
        require_only(rate, [*draft.space.columns, *problem.variables("control")], "a rate")
        known = draft.domain.probes.inside and not rate.depends_on(*problem.variables("control"))
        if known and (least := np.nanmin(draft.domain.probes(rate), initial=0)) < 0:
            raise MartError(f"a rate cannot be negative, and this one reaches {least:.3g}", remedy="write max(RATE, 0)")
    steps = problem.lowering.increments().values()
    if not any(counter in step.jumps for step in steps):
        raise MartError(
            f"the jump `{statement.name}` has no effect", statement.span, f"use {counter.name} in `dynamics`"
        )
    return rate, join([step.jumps.get(counter, 0 * step.drift) for step in steps])


def _add_jump(draft: Draft, statement: Statement, weight: Tensor) -> None:
    problem, space, place, span = draft.problem, draft.space, len(draft.outline.jumps), statement.span
    rate, change = jump_parts(draft, statement)
    drawn = [problem.jump_size(statement) for binding in statement.bindings if binding.drawn]
    controls = problem.variables("control")
    require_only(change, [*space.columns, *controls, *drawn], f"the coefficient of d{statement.name}")
    sizes, target = Columns("J", tuple(drawn)), join([Tensor.of(array) for array in space.variables]) + change
    law = _add_size(draft, statement, drawn[0], place) if drawn else None
    draft.add(f"jump_rate_{place}", draft.controls, weight * rate, f"How often `{statement.name}` jumps.", span)
    draft.add(f"jump_target_{place}", (sizes, *draft.controls), target, "The state after such a jump.", span)
    size = sum(whole(array.shape[0]) if array.shape else 1 for array in drawn)
    draft.set(jumps=(*draft.outline.jumps, Jump(statement.name, size, law, span)))
    draft.use("jump", span)
    if rate.depends_on(*controls) or change.depends_on(*controls):
        draft.use("controlled-jump", span)


def _add_size(draft: Draft, statement: Statement, size: Array, place: int) -> Law | None:
    node = statement.bindings[0].value
    with blame(node.span):
        density = Lowering(draft.problem, law_variable=size).value(node)
        if density.shape or not density.depends_on(size):
            remedy = (
                f"write normal(mean, std), or a formula in {size.name}; for a fixed size, write {size.name} = VALUE"
            )
            raise MartError(f"this is not a density of `{size.name}`", remedy=remedy)
        if not density.arrays.isdisjoint(draft.space.columns):
            remedy = f"draw {size.name} from a fixed law, and scale or shift it in `dynamics`"
            raise UnsupportedError("the law of a jump's size depends on the state or on time", remedy=remedy)
        require_only(density, [size], "the law of a jump's size")
        if not size.shape and any(density.evaluate({size: trial}) < 0 for trial in _TRIAL_SIZES):
            remedy = f"make it 0 outside its range, as in: FORMULA if {size.name} > 0 else 0"
            raise MartError(f"this density is negative for some `{size.name}`", remedy=remedy)
        found = draft.problem.law(node, size.shape[0] if size.shape else 1)
    summary = "The logarithm of the density of its size, up to a constant."
    arguments = (Columns("J", (size,)),)
    draft.functions.append(Function(f"jump_log_density_{place}", arguments, log_of(density), summary, statement.span))
    return found[0] if found else None


def _add_regime(draft: Draft, statement: Statement, weight: Tensor) -> None:
    problem, regime = draft.problem, draft.problem.variable(statement)
    count, node = whole(problem.set_of(statement).upper.body), statement.values[1]
    with blame(node.span):
        generator = problem.lowering.constant(node, "the generator of the regimes")
        if generator.sizes != (count, count):
            message = f"{count} regimes need a {count} x {count} generator, not {generator.describe()}"
            raise MartError(message, remedy="give the rate from regime i to regime j in row i and column j")
        rates = np.asarray(generator.evaluate(), float)
        for row, column in np.argwhere(~((rates >= 0) & (rates < np.inf)) & ~np.eye(count, dtype=bool)):
            message = f"the rate from regime {row + 1} to regime {column + 1} is {rates[row, column]:g}"
            raise MartError(message, remedy="a rate must be finite, and cannot be negative")
        for row in np.flatnonzero(~(np.abs(rates.sum(axis=1)) <= _ROUNDING * np.abs(rates).sum(axis=1))):
            remedy = "give rates, not probabilities: put minus the sum of the row's other entries on the diagonal"
            raise MartError(f"row {row + 1} of the generator sums to {rates[row].sum():g}, not to 0", remedy=remedy)
    rows = in_regime(regime, [take(generator, row + 1) for row in range(count)])
    summary = "The rates into each regime, and minus their sum for the present one."
    draft.add("switching_rates", draft.controls, weight * rows, summary, statement.span)
    draft.set(regime=Regime(statement.name, whole(regime.column), rates, statement.span))
    draft.use("regime", statement.span)
