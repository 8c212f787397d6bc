"""The functions that only some methods need, each derived when it is first asked for."""

import re
from collections.abc import Callable, Sequence
from functools import cache, partial

from martdsl.symbolic.algebra.tensor import Tensor, join
from martdsl.symbolic.kinds.draft import Differentiated, Draft
from martdsl.symbolic.module import Function, points
from martdsl.symbolic.structure.features import pick_channels, pick_features, pick_kinks
from martdsl.symbolic.structure.jets import with_derivatives
from martdsl.symbolic.structure.ranges import ranges_of
from martdsl.symbolic.structure.switches import find_poles, find_switches

type Derivation = Callable[[], Sequence[Function]]  # of NAME, and perhaps NAME_gradient and NAME_curvature

# Their kinks are those of the functions that they are derived from, or are not the problem's.
_PASSED_OVER = re.compile(
    r"drift|potential|source|rayleigh|optimal_control|basis|guess|(report|measured)_.*"
    r"|.*_(divergence|gradient|curvature|by_value|by_hessian)"
)


def network_inputs(draft: Draft) -> dict[str, Derivation]:
    """What shapes a network: features, channels, cuts and data, each with its derivatives."""
    outline, space, cuts = draft.outline, draft.space, draft.domain.cuts
    ingredients = [*draft.ingredients, *cuts]

    def differentiated(item: Differentiated) -> Sequence[Function]:
        form = outline.equation.diffusion if outline.equation else "scalar"
        return with_derivatives(item.name, item.columns, space, form, item.summary, item.span)

    def features() -> Sequence[Function]:
        columns = pick_features(ingredients, space, outline.factors, outline.time)
        return differentiated(Differentiated("features", columns, "Expressions that the solution may depend on."))

    def kinks() -> Sequence[Function]:
        columns = pick_kinks(draft.ingredients, space, outline.factors)
        return differentiated(Differentiated("kinks", columns, "Each is zero where the problem has a kink or a jump."))

    def channels() -> Sequence[Function]:
        found = pick_channels(ingredients, space, outline.factors)
        summary = "The vectors whose entries the problem passes through a function and sums."
        return [Function("channels", (points(space),), found, summary)] if found else []

    items = [*draft.differentiated, Differentiated("cuts", cuts, "The levels of `where`, positive inside.")]
    derivations: dict[str, Derivation] = {item.name: partial(differentiated, item) for item in items}
    if outline.equation:
        derivations = {"channels": channels, **derivations, "features": features, "kinks": kinks}
    return {name: cache(derivation) for name, derivation in derivations.items()}


def singular_sets(draft: Draft, functions: Sequence[Function]) -> dict[str, Derivation]:
    """`switches` and `poles`, of all that these functions, the data and the cuts say."""
    space = draft.space
    extent = draft.outline.factors, draft.outline.time

    def formulas() -> list[Tensor]:
        data = [column for item in draft.differentiated for column in item.columns]
        results = [part for own in functions if not _PASSED_OVER.fullmatch(own.name) for part in own.results]
        return [*data, *(result.substitute({draft.problem.slack: 0}) for result in results)]

    def switches() -> Sequence[Function]:
        columns = find_switches(formulas(), draft.domain.cuts, space, ranges_of(space, *extent))
        return [Function("switches", (points(space),), join(columns), "Each jump and kink is a zero of one column.")]

    def poles() -> Sequence[Function]:
        columns = find_poles(formulas(), space, ranges_of(space, *extent))
        return [Function("poles", (points(space),), join(columns), "Each pole and cusp is a zero of one column.")]

    return {"switches": cache(switches), "poles": cache(poles)}
