"""What `inspect` shows: the kind of a problem and the mathematics derived from it."""

from martdsl.symbolic.model import Model


def describe(model: Model, latex: bool) -> str:
    return model.outline.kind
