"""The base of arrays that carry more than their values through NumPy code, or code written against the array API."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

# Each is linear and rising in its first argument, an array or a list of arrays.
REARRANGING = (
    *("sum", "mean", "cumsum", "cumulative_sum", "stack", "concatenate", "hstack", "column_stack", "broadcast_to"),
    *("pad", "diagonal", "trace", "reshape", "moveaxis", "transpose", "matrix_transpose", "expand_dims", "squeeze"),
    *("roll", "flip", "take", "tile", "repeat", "tril", "triu"),
)


class Wrapped(NDArrayOperatorsMixin):  # type: ignore[misc]
    """Two arrays of one shape. A subclass says how each ufunc and array function acts on the pair."""

    def __init__(self, first: Any, second: Any) -> None:
        self.parts = first, second

    def _map(self, function: Callable[[Any], Any]) -> Self:
        return type(self)(*map(function, self.parts))

    def __array_namespace__(self, *, api_version: str | None = None) -> Any:
        return _NAMESPACE

    def __array__(self, *_: Any, **__: Any) -> Any:
        raise TypeError("this array cannot become a plain one")

    def __bool__(self) -> bool:
        raise TypeError("this array has no single truth value")

    def __len__(self) -> int:
        return len(self.parts[0])

    def __getitem__(self, key: Any) -> Self:
        return self._map(lambda part: part[key])

    def __iadd__(self, other: Any) -> Any:
        return NotImplemented  # so that Python makes a new array

    __isub__ = __imul__ = __itruediv__ = __ipow__ = __iadd__

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.parts[0].shape)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def dtype(self) -> Any:
        return self.parts[0].dtype

    @property
    def device(self) -> str:
        return "cpu"

    @property
    def T(self) -> Self:
        return self.transpose()

    @property
    def mT(self) -> Self:
        return self._map(lambda part: part.mT)

    def transpose(self, *order: int) -> Self:
        return self._map(lambda part: part.transpose(*order))

    def reshape(self, *shape: Any) -> Self:
        return self._map(lambda part: part.reshape(*shape))

    def astype(self, dtype: Any) -> Self:
        return self._map(lambda part: part.astype(dtype))

    def sum(self, axis: Any = None, **options: Any) -> Self:
        return self._map(lambda part: part.sum(axis, **options))


def _norm(value: Any, axis: Any = None, keepdims: Any = False) -> Any:
    return np.sqrt(np.sum(value * value, axis=axis, keepdims=keepdims))


def _running_product(value: Any, axis: int = 0, include_initial: bool = False) -> Any:
    factors = np.moveaxis(value, axis, 0)
    products = [np.ones(factors.shape[1:])]
    for place in range(len(factors)):
        products.append(products[-1] * factors[place])
    return np.stack(products[0 if include_initial else 1 :], axis=axis)


def _cross(left: Any, right: Any) -> Any:
    following, last = [1, 2, 0], [2, 0, 1]
    return left[..., following] * right[..., last] - left[..., last] * right[..., following]


# Functions in terms of simpler ones, which serves every kind of wrapped array.
COMPOSED: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(["norm", "vector_norm"], _norm),
    **{name: lambda value, name=name, **options: getattr(np, name)(_plain(value), **options)
       for name in ("zeros_like", "ones_like")},
    "cumulative_prod": _running_product,
    "prod": lambda value, axis: np.take(_running_product(value, axis), -1, axis=axis),
    "clip": lambda value, min=None, max=None: np.minimum(
        np.maximum(value, -np.inf if min is None else min), np.inf if max is None else max
    ),
    "vecdot": lambda left, right, axis=-1: np.sum(left * right, axis=axis),
    "hypot": lambda left, right: np.sqrt(left * left + right * right),
    "cross": _cross,
    "astype": lambda value, dtype, **_: value.astype(dtype),
    "unstack": lambda value, axis=0: tuple(np.take(value, place, axis=axis) for place in range(value.shape[axis])),
}  # fmt: skip


def _plain(value: Any) -> Any:
    return _plain(value.parts[0]) if isinstance(value, Wrapped) else value


class _Namespace:
    """NumPy, whose `asarray` alone does not defer to its argument."""

    def __getattr__(self, name: str) -> Any:
        return getattr(np, name)

    def asarray(self, value: Any, **options: Any) -> Any:
        return value if isinstance(value, Wrapped) else np.asarray(value, **options)


_NAMESPACE = _Namespace()
