"""What a framework must supply, and how one is found."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from importlib import import_module
from importlib.metadata import entry_points
from typing import Any, Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray

from martdsl.errors import MartError

type Array = Any  # an array of the backend's namespace
type Key = Any
Tree = TypeVar("Tree")  # arrays nested in tuples, named tuples, lists and dicts
Function = TypeVar("Function", bound=Callable[..., Any])


@dataclass(frozen=True)
class Dialect:
    """How generated code is spelt. Known without importing the framework.

    A framework that follows NumPy needs no `spellings`. `martdsl.codegen.spelling` lists those that can be replaced.
    """

    framework: str
    preamble: tuple[str, ...]  # imports and set-up lines
    prefix: str  # of the array functions
    spellings: Mapping[str, str] = field(default_factory=dict)  # format strings, where it departs from NumPy


class Team(Protocol):
    """The processes that a launcher started. All make the same calls, which raise `ConnectionError` if one is lost."""

    def exchange(self, rows: NDArray[np.uint8]) -> NDArray[np.uint8]:
        """Sends row i to process i, and returns a row from each. The shape is the same in all."""

    def compile(self, function: Function) -> Function:
        """For a function that calls `total`. Each process passes arguments of its own, of the same shapes."""

    def total(self, array: Array) -> Array:
        """The sum over the processes."""

    def leave(self) -> None: ...


class Backend(Protocol):
    """One framework on one device. Creating it is cheap: the framework is imported on first use.

    One that can share a solve among processes also has a method `join(launch: Launch) -> Team`.
    """

    name: str
    dialect: Dialect

    def __init__(self, device: str | None = None) -> None: ...

    @property
    def xp(self) -> Any:
        """The array API namespace."""

    @property
    def device(self) -> str:
        """`cpu` or `cuda`: the one asked for, or the best there is."""

    def devices(self) -> list[str]: ...

    def version(self) -> str: ...

    def active(self) -> AbstractContextManager[object]:
        """Inside, new arrays are float64 and on the device, and float32 products are at full precision.

        The device's running out of memory leaves it as a `MemoryError`.
        """

    def asarray(self, values: Any) -> Array:
        """Copies to the device, keeping NumPy's dtype. A Python float does not widen a float32 array that it meets."""

    def to_numpy(self, array: Array) -> NDArray[Any]: ...

    def compile(self, function: Function) -> Function:
        """The function is pure, and its arguments and results are trees of arrays.

        The arrays that it closes over may change without a new compilation, and so may a number that went through
        `asarray`. A plain Python or NumPy scalar becomes part of the program.

        What is returned may have a method `prepare`, for `compile_ahead`.
        """

    def scan(self, step: Callable[[Tree, Array], Tree], state: Tree, inputs: Array) -> Tree:
        """Folds `step` over the first axis of `inputs`, which may be a NumPy array of counters."""

    def value_and_grad(self, function: Callable[[Tree], Array]) -> Callable[[Tree], tuple[Array, Tree]]: ...

    def vjp(self, function: Callable[[Tree], Any], argument: Tree) -> tuple[Any, Callable[[Any], Tree]]:
        """The results, a tree of floats, and the map from cotangents of that shape to the argument's gradient."""

    def stop_gradient(self, array: Array) -> Array: ...

    def key(self, seed: int) -> Key: ...

    def split(self, key: Key, count: int) -> Any:
        """Independent keys, to be indexed or scanned."""

    def normal(self, key: Key, shape: Sequence[int]) -> Array: ...

    def uniform(self, key: Key, shape: Sequence[int]) -> Array: ...

    def erf(self, array: Array) -> Array: ...

    def einsum(self, subscripts: str, *arrays: Array) -> Array: ...

    def cholesky(self, matrix: Array) -> Array:
        """The lower factor, or NaN where there is none."""

    def cholesky_solve(self, factor: Array, right: Array) -> Array:
        """Solves `factor @ factor.T @ x = right` for a vector or a matrix."""


def compile_ahead(compiled: Callable[..., Any], *arguments: Any) -> None:
    """Starts compiling in the background for arguments of these shapes and dtypes, if the backend can."""
    if prepare := getattr(compiled, "prepare", None):
        prepare(*arguments)


def backend_names() -> list[str]:
    return sorted(entry_points(group="martdsl.backends").names)


def load_backend(name: str, device: str | None = None) -> Backend:
    found = entry_points(group="martdsl.backends", name=name)
    if not found:
        raise MartError(f"there is no backend named {name!r}", remedy=f"choose one of: {', '.join(backend_names())}")
    backend: Backend = found[name].load()(device)
    return backend


def import_framework(module: str) -> Any:
    try:
        return import_module(module)
    except ModuleNotFoundError as missing:
        raise MartError(f"{missing.name} is not installed", remedy=f"pip install {missing.name}") from None


def choose_device(backend: Backend, asked: str | None) -> str:
    available = backend.devices()
    if asked is not None and asked not in available:
        raise MartError(f"{backend.name} has no device {asked!r} here", remedy=f"choose one of: {', '.join(available)}")
    return asked or available[-1]
