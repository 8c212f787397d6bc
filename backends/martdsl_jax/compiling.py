"""Compiles each structure once: the arrays that a function closes over become arguments of its executable.

So solves that differ only in their parameters or their seed share executables, in one process and through the cache.
"""

import hashlib
import os
from collections import OrderedDict
from collections.abc import Callable, Hashable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache
from threading import Lock
from typing import Any, NamedTuple

import jax
import numpy as np

KEPT_EXECUTABLES = 32
CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1

# These shorten XLA's compile time by about a fifth, and the code that it makes for our loops runs about as fast.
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


def compile_function(function: Callable[..., Any], device: str) -> Callable[..., Any]:
    return Compiled(function, device) if _can_pass_constants() else jax.jit(function)


@cache
def _can_pass_constants() -> bool:
    """JAX promises less of `jax.core` than of `jit`. Should it change, solves compile more often, and no worse."""
    try:
        table = np.ones(2)
        _lower(lambda x: x + table, (table,))
        return isinstance(jax.core.Tracer, type)
    except Exception:
        return False


def _lower(function: Callable[..., Any], arguments: tuple[Any, ...]) -> tuple[Any, list[Any], Any]:
    """A program of the constants and then the arguments' leaves; those constants; and the results' structure."""
    traced, results = jax.make_jaxpr(function, return_shape=True)(*arguments)
    constants = jax.device_put(list(traced.consts))

    def martdsl_step(*leaves: Any) -> Any:
        return jax.core.eval_jaxpr(traced.jaxpr, leaves[: len(constants)], *leaves[len(constants) :])

    lowered = jax.jit(martdsl_step, keep_unused=True).lower(*constants, *jax.tree.leaves(arguments))
    return lowered, constants, jax.tree.structure(results)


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
            lowered, constants, results = _lower(self._function, arguments)
            self._by_shapes[shapes] = Bound(_executable(lowered, self._device), constants, results)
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
