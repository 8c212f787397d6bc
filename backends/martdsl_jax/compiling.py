"""Compiles each structure once in a process: the solves of a sweep differ only in numbers, and share executables."""

import hashlib
import os
from collections import OrderedDict
from collections.abc import Callable, Hashable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache
from threading import Lock
from typing import Any, NamedTuple

import jax
from jax.extend.core import jaxpr_as_fun

from .lifting import lift

KEPT_EXECUTABLES = 32
CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1

# These shorten XLA's compile time, and the code that it makes for our loops runs as fast.
QUICK_CPU = {
    "xla_backend_optimization_level": 1,
    "xla_llvm_disable_expensive_passes": True,
    "xla_cpu_parallel_codegen_split_count": min(CORES, 32),  # each part has a fixed cost
}

_executables: OrderedDict[Hashable, Future[Any]] = OrderedDict()  # the one used longest ago comes first
_lock = Lock()
_compilers = ThreadPoolExecutor(2, "martdsl-compile")


def accepted(options: Mapping[str, Any]) -> dict[str, Any]:
    """Those that this release of XLA knows. Its options come and go, and none is worth a failed solve."""
    return dict(_accepted(tuple(options.items())))


@cache
def _accepted(options: tuple[tuple[str, Any], ...]) -> tuple[tuple[str, Any], ...]:
    try:
        jax.jit(lambda: None).lower().compile(dict(options))
    except Exception:  # XLA does not say which class it raises
        return sum((_accepted((option,)) for option in options), ()) if len(options) > 1 else ()
    return options


class Bound(NamedTuple):
    """An executable, perhaps not finished, with the numbers of one function."""

    executable: Future[Any]
    constants: list[Any]
    results: Any  # the tree's structure


class Compiled:
    def __init__(self, function: Callable[..., Any], device: str) -> None:
        self._function, self._device = function, device
        self._by_shapes: dict[Hashable, Bound] = {}

    def __call__(self, *arguments: Any) -> Any:
        leaves = jax.tree.leaves(arguments)
        if any(isinstance(leaf, jax.core.Tracer) for leaf in leaves):  # inside another compiled function
            return self._function(*arguments)
        executable, constants, results = self.prepare(*arguments)
        return jax.tree.unflatten(results, executable.result()(*constants, *leaves))

    def prepare(self, *arguments: Any) -> Bound:
        """Traces in this thread, and leaves XLA at work in another."""
        leaves, structure = jax.tree.flatten(arguments)
        shapes = structure, *map(jax.typeof, leaves)
        if shapes not in self._by_shapes:
            closed, results = jax.make_jaxpr(self._function, return_shape=True)(*arguments)
            lifted, constants = lift(closed)
            constants = jax.device_put(constants)
            lowered = jax.jit(jaxpr_as_fun(lifted), keep_unused=True).lower(*constants, *leaves)
            self._by_shapes[shapes] = Bound(_executable(lowered, self._device), constants, jax.tree.structure(results))
        return self._by_shapes[shapes]


def _executable(lowered: Any, device: str) -> Future[Any]:
    # The text does not tell a random key from a pair of integers.
    dtypes = (part.dtype for part in jax.tree.leaves((lowered.args_info, lowered.out_info)))
    key = device, hashlib.sha256(lowered.as_text().encode()).digest(), *dtypes
    with _lock:
        found = _executables.pop(key, None)
        if found is None or (found.done() and found.exception()):
            found = _compilers.submit(_compile, lowered, accepted(QUICK_CPU) if device == "cpu" else None)
        _executables[key] = found
        if len(_executables) > KEPT_EXECUTABLES:
            _executables.popitem(last=False)
    return found


def _compile(lowered: Any, options: dict[str, Any] | None) -> Any:
    with jax.enable_x64(True):  # the setting belongs to a thread
        return lowered.compile(options)
