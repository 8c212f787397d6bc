"""The functions that shape the network: features, channels, cuts and data, each with its derivatives."""

from martdsl.symbolic.features import pick_channels, pick_features, pick_kinks
from martdsl.symbolic.jets import with_derivatives
from martdsl.symbolic.kinds.draft import Differentiated, Draft
from martdsl.symbolic.module import Function, points


def network_inputs(draft: Draft) -> list[Function]:
    outline, space, cuts = draft.outline, draft.space, draft.domain.cuts
    differentiated = [*draft.differentiated, Differentiated("cuts", cuts, "The levels of `where`, positive inside.")]
    functions: list[Function] = []
    if outline.equation:
        ingredients = [*draft.ingredients, *cuts]
        features = pick_features(ingredients, space, outline.factors, outline.time)
        differentiated.append(Differentiated("features", features, "Expressions that the solution may depend on."))
        kinks = pick_kinks(draft.ingredients, space, outline.factors)
        differentiated.append(Differentiated("kinks", kinks, "Each is zero where the problem has a kink or a jump."))
        if channels := pick_channels(ingredients, space, outline.factors):
            summary = "The vectors whose entries the problem passes through a function and sums."
            functions.append(Function("channels", (points(space),), channels, summary))
    form = outline.equation.diffusion if outline.equation else "scalar"
    for item in differentiated:
        functions += with_derivatives(item.name, item.columns, space, form, item.summary, item.span)
    return functions
