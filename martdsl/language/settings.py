"""The keys of the `solver` statement, and the values that each takes."""

import math
from numbers import Real

from martdsl.errors import MartError, Span
from martdsl.language.words import suggestion

WORD_SETTINGS = {
    "method": (
        *("elements", "martingale", "deepmartnet"),
        *("graph", "galerkin", "diffusion-map", "constant", "kalman", "hybrid", "bootstrap", "ensemble"),
    ),
    "special_cases": ("on", "off"),
    "precision": ("float32", "float64"),
    "normalization": (),  # the solver knows which it has
}
_POSITIVE = ("tol", "max_time", "epsilon")
_WHOLE = {
    "seed": (0, 2**32 - 1),
    "samples": (2, 10**8),
    "particles": (2, 10**7),
    "width": (1, 4096),
    "starts": (1, 10**6),
    "paths": (1, 10**7),
    "steps": (1, 10**7),
    "neighbors": (1, 1000),
}
SETTINGS = (*WORD_SETTINGS, *_POSITIVE, *_WHOLE, "basis")


def check_key(key: str, span: Span | None = None) -> None:
    if key not in SETTINGS:
        remedy = suggestion(key, SETTINGS) or f"the settings are {', '.join(SETTINGS)}"
        raise MartError(f"`{key}` is not a solver setting", span, remedy)


def checked_setting(key: str, value: object, span: Span | None = None) -> str | int | float:
    check_key(key, span)
    if key == "basis":
        raise MartError("`basis` must be a list of functions in the file", span, "write: solver basis = [x, x^3]")
    if key in WORD_SETTINGS:
        word, known = f"float{value}" if value in (32, 64, "32", "64") else str(value), WORD_SETTINGS[key]
        if known and word not in known:
            remedy = suggestion(word, known) or f"choose one of: {', '.join(known)}"
            raise MartError(f"there is no {key} named `{value}`", span, remedy)
        return word
    number = float(value) if isinstance(value, Real) else math.nan
    shown = f"{number:.12g}" if isinstance(value, Real) else value
    if key in _POSITIVE:
        if not 0 < number < math.inf:
            raise MartError(f"`{key}` must be a positive number, not {shown}", span, "give one, or leave it out")
        return number
    least, most = _WHOLE[key]
    if not (least <= number <= most and number.is_integer()):
        message = f"`{key}` must be a whole number of at least {least} and at most {most:,}, not {shown}"
        raise MartError(message, span, "give one, or leave it out")
    return int(number)
