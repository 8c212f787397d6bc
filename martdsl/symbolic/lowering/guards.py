"""Gives errors their place in the file, collects them, and keeps expressions within the size limits."""

import math
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from typing import ParamSpec, TypeVar

import sympy

from martdsl.errors import MartError, MartErrors, Span
from martdsl.language import limits, syntax, words
from martdsl.symbolic.algebra.leaves import INFINITY, Array, Expr, arrays_in, is_constant, is_number, number
from martdsl.symbolic.algebra.nodes import JUMPS, Greatest, Larger, Least, Magnitude, Smaller
from martdsl.symbolic.algebra.sums import subexpressions
from martdsl.symbolic.algebra.tensor import Tensor

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")
_MOST_AXES = 4
_DESCRIPTIONS = {
    "normal": "`dn` or `normal`",
    "columns": "a `column`",
    "integral": "an `integral`",
    "expect": "an `expect`",
    "surface": "a `surface`",
}


class AlreadyReportedError(MartError):
    """The work needs a statement whose own error is on the list."""

    def __init__(self) -> None:
        super().__init__("a statement that this one needs has an error")


@contextmanager
def blame(span: Span) -> Iterator[None]:
    """An error that has no place yet is given this one."""
    try:
        yield
    except MartError as error:
        error.span = error.span or span
        raise
    except RecursionError:
        raise too_deep(span) from None


class ErrorList:
    def __init__(self, errors: list[MartError]) -> None:
        self._errors = errors

    def attempt(
        self, span: Span, work: Callable[Arguments, Result], *args: Arguments.args, **kwargs: Arguments.kwargs
    ) -> Result | None:
        """The result, or None once the error is on the list."""
        try:
            with blame(span):
                return work(*args, **kwargs)
        except MartError as error:
            self._errors.append(error)
            return None

    def __bool__(self) -> bool:
        return bool(self._errors)

    def combined(self) -> MartError:
        own = [error for error in self._errors if not isinstance(error, AlreadyReportedError)] or self._errors
        distinct = list({(error.message, error.span): error for error in own}.values())
        return distinct[0] if len(distinct) == 1 else MartErrors(distinct)


def too_deep(span: Span | None = None) -> MartError:
    message = f"with its definitions expanded, this is nested too deeply: the limit is {limits.EXPANDED_NESTING} levels"
    return MartError(message, span, "simplify it")


def too_long(span: Span | None = None) -> MartError:
    limit = f"the limit is {limits.EXPANDED_OPERATIONS:,} operations"
    return MartError(f"with its definitions expanded, this is too large: {limit}", span, "use vectors and `for`")


def arrange_arguments(
    call: syntax.Call, required: Sequence[str], optional: Sequence[str] = ()
) -> dict[str, syntax.Node]:
    """Each argument by its parameter's name."""
    name, parameters = call.function.text, [*required, *optional]
    form = f"write {name}({', '.join([*required, *(f'{parameter}=...' for parameter in optional)])})"
    check_count(name, len(call.arguments) + len(call.keywords), len(required), len(parameters), form)
    given = dict(zip(parameters, call.arguments, strict=False))
    for keyword in call.keywords:
        key = "center" if keyword.name.text == "centre" and "center" in parameters else keyword.name.text
        if key in given or key not in parameters:
            message = f"`{key}` is given twice" if key in given else f"`{name}` has no argument named `{key}`"
            raise MartError(message, keyword.name.span, form)
        given[key] = keyword.value
    if missing := [parameter for parameter in required if parameter not in given]:
        raise MartError(f"`{name}` needs `{missing[0]}`", call.span, form)
    return given


def check_count(name: str, count: int, fewest: int, most: int | None, remedy: str = "") -> None:
    if count < fewest or (most is not None and count > most):
        wanted = f"{fewest}" if fewest == most else f"at least {fewest}" if most is None else f"{fewest} to {most}"
        if name in words.REDUCTIONS or name == "norm":
            remedy = f"give it one vector: {name}([a, b])"
        message = f"`{name}` takes {wanted} argument{'s' * ((most or fewest) > 1)}, not {count}"
        raise MartError(message, remedy=remedy or "add or remove arguments")


def require_only(tensor: Tensor, allowed: Collection[Array], role: str) -> None:
    """Refuses a tensor that depends on anything but constants and the `allowed` arrays."""
    others = [array for array in tensor.arrays if array.varies != "never" and array not in allowed]
    if not others:
        return
    array = min(others, key=lambda other: other.serial)
    what = _DESCRIPTIONS.get(array.name, f"`{array.name}`") if array.span is None else f"`{array.name}`"
    if array.follows_point and (array.slope is None or array.slope.slope is None):
        what = "a derivative of the unknown" if array.slope is not None else "a second derivative of the unknown"
    if allowed:
        raise MartError(f"{role} cannot depend on {what}", remedy="remove it from the expression")
    raise MartError(f"{role} must be a constant, but it depends on {what}", remedy="use numbers and `param`s alone")


def check_length(length: float, what: str) -> None:
    if length > limits.DIMENSION:
        message = f"{what} of {length:,.6g} is too large: the limit is {limits.DIMENSION:,}"
        raise MartError(message, remedy="make it smaller")


def check_entries(tensor: Tensor) -> None:
    if math.prod(tensor.sizes) > limits.RESULT_ENTRIES:
        message = f"{tensor.describe()} is too large for a result: the limit is {limits.RESULT_ENTRIES:,} entries"
        raise MartError(message, remedy="ask for a part of it")


def check_size(tensor: Tensor) -> None:
    operations, depth = _measure(tensor.body)
    if depth > limits.EXPANDED_NESTING:
        raise too_deep()
    if operations > limits.EXPANDED_OPERATIONS:
        raise too_long()
    if tensor.rank > _MOST_AXES:
        raise MartError(f"an array may have at most {_MOST_AXES} axes", remedy="use vectors and matrices")
    check_length(max(tensor.sizes, default=0), "a length")
    body = tensor.body
    if not (isinstance(body, sympy.Expr) and is_number(body)) or body.has(sympy.oo, -sympy.oo, INFINITY):
        return
    if not math.isfinite(number(body)):
        remedy = "look for a division by zero, a root or log of a negative, or a number above 1e308"
        raise MartError("this has no finite real value", remedy=remedy)


def jumps(tensor: Tensor) -> set[Array]:
    """The varying arrays that a condition, a sign or a remainder in this tensor depends on."""
    return {array for node in switches(tensor) for array in arrays_in(node) if array.varies != "never"}


def switches(tensor: Tensor) -> list[Expr]:
    """The conditions, signs, remainders and floors in it that are not constant."""
    nodes = subexpressions(tensor.body)
    return [node for node in nodes if isinstance(node, JUMPS) and not is_constant(node)]


def has_kink(tensor: Tensor) -> bool:
    """Whether it or its gradient may jump."""
    kinks = Magnitude | Larger | Smaller | Least | Greatest
    return bool(switches(tensor)) or any(isinstance(node, kinks) for node in subexpressions(tensor.body))


@lru_cache(maxsize=1 << 16)
def _measure(expr: Expr) -> tuple[int, int]:
    """The operations and levels of the expression as a tree, found in the time of its distinct parts."""
    parts = [_measure(arg) for arg in expr.args]
    return 1 + sum(size for size, _ in parts), 1 + max((depth for _, depth in parts), default=0)
