"""The functions that a user supplies. A run holds none of their code: it knows them again by a few of their values."""

from collections.abc import Mapping
from contextlib import suppress

import numpy as np

from martdsl.codegen.driver import Model
from martdsl.errors import MartError
from martdsl.language.parser import parse
from martdsl.symbolic.algebra.opaque import Supplied
from martdsl.symbolic.arguments import with_definitions

type Signatures = Mapping[str, list[float]]

RANGES = ((0.1, 0.9), (-3, 3), (1, 200))  # of the arguments tried, since a change may show at one scale only
ROWS, MOST_VALUES = 8, 32
AGREEMENT = 1e-5  # allows for another machine's rounding, also in float32


def declared_functions(text: str) -> list[str]:
    return [statement.name for statement in parse(text, "")[0] if statement.word == "function"]


def signatures(model: Model) -> dict[str, list[float]]:
    """Values of each function that the problem uses. One that is not finite, or that cannot be had, counts as 0."""
    module = model.derived
    tensors = [*module.params, *(tensor for function in module.functions for tensor in function.results)]
    calls = {type(part) for part in with_definitions(tensor.body for tensor in tensors) if isinstance(part, Supplied)}
    found: dict[str, list[float]] = {}
    for call in sorted(calls, key=lambda call: call.__name__):
        last = call.columns[-1]
        width = last.stop if isinstance(last, slice) else last + 1
        for low, high in RANGES:
            spread = np.arange(1, ROWS * width + 1).reshape(ROWS, width) ** 2 * np.sqrt(2) % 1  # no generator to change
            with suppress(MartError), np.errstate(all="ignore"):
                values = call.evaluate(0, low + (high - low) * spread).ravel()
                sums = [float(part.sum()) for part in np.array_split(values, min(values.size, MOST_VALUES))]
                found.setdefault(call.label, []).extend(np.nan_to_num(sums, posinf=0, neginf=0).tolist())
    return found


def changed_function(saved: Signatures, given: Signatures) -> str | None:
    def agree(old: list[float], new: list[float]) -> bool:
        return len(old) == len(new) and np.allclose(
            old, new, AGREEMENT, AGREEMENT * np.median(np.abs(old or [0])) / 100
        )

    return next((name for name in saved if not agree(saved[name], given.get(name, []))), None)
