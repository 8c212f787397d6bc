"""The JAX backend. JAX itself is imported on first use, so that `compile` needs only the dialect."""

__lazy_modules__ = ["martdsl_jax.cache", "martdsl_jax.compiling", "martdsl_jax.team"]

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from martdsl.backend import Array, Function, Key, Team, Tree, choose_device, import_framework
from martdsl.launch import Launch

from .cache import enable_cache
from .compiling import compile_function
from .dialect import DIALECT
from .team import JaxTeam, connect


class JaxBackend:
    name = "jax"
    dialect = DIALECT

    def __init__(self, device: str | None = None) -> None:
        self._asked = device

    @cached_property
    def _jax(self) -> Any:
        jax = import_framework("jax")
        enable_cache()
        return jax

    @cached_property
    def xp(self) -> Any:
        return self._jax.numpy

    @cached_property
    def device(self) -> str:
        return choose_device(self, self._asked)

    def devices(self) -> list[str]:
        return ["cpu", "cuda"] if self._jax.default_backend() == "gpu" else ["cpu"]

    def version(self) -> str:
        return str(self._jax.__version__)

    def join(self, launch: Launch) -> Team:
        self.version()  # names the framework, if it is missing
        connect(launch)
        return JaxTeam(self.device)

    @contextmanager
    def active(self) -> Iterator[None]:
        jax = self._jax
        device = jax.local_devices(backend=self.device)[0]
        try:
            with jax.enable_x64(True), jax.default_matmul_precision("highest"), jax.default_device(device):
                yield
        except (RuntimeError, ValueError) as failure:
            if "RESOURCE_EXHAUSTED" in str(failure):  # XLA has one class for all its errors
                raise MemoryError(str(failure)) from failure
            raise

    def asarray(self, values: Any) -> Array:
        with self._jax.ensure_compile_time_eval():  # else a trace would write a scalar into the program
            return self._jax.device_put(values if type(values) is float else np.asarray(values))

    def to_numpy(self, array: Array) -> NDArray[Any]:
        return np.asarray(array)

    def compile(self, function: Function) -> Function:
        device = self.device
        return cast(Function, compile_function(function, device))

    def scan(self, step: Callable[[Tree, Array], Tree], state: Tree, inputs: Array) -> Tree:
        return cast(Tree, self._jax.lax.scan(lambda carried, item: (step(carried, item), None), state, inputs)[0])

    def value_and_grad(self, function: Callable[[Tree], Array]) -> Callable[[Tree], tuple[Array, Tree]]:
        return cast(Callable[[Tree], tuple[Array, Tree]], self._jax.value_and_grad(function))

    def vjp(self, function: Callable[[Tree], Any], argument: Tree) -> tuple[Any, Callable[[Any], Tree]]:
        results, pullback = self._jax.vjp(function, argument)
        return results, lambda cotangents: pullback(cotangents)[0]

    def stop_gradient(self, array: Array) -> Array:
        return self._jax.lax.stop_gradient(array)

    def key(self, seed: int) -> Key:
        # `random.key` gives the same, but compiles.
        return self._jax.random.wrap_key_data(np.array(divmod(seed, 2**32), np.uint32), impl="threefry2x32")

    def split(self, key: Key, count: int) -> Any:
        return self._jax.random.split(key, count)

    def normal(self, key: Key, shape: Sequence[int]) -> Array:
        return self._jax.random.normal(key, tuple(shape), "float32").astype("float64")

    def uniform(self, key: Key, shape: Sequence[int]) -> Array:
        return self._jax.random.uniform(key, tuple(shape), "float64")

    def erf(self, array: Array) -> Array:
        return self._jax.lax.erf(array)

    def einsum(self, subscripts: str, *arrays: Array) -> Array:
        return self.xp.einsum(subscripts, *arrays)

    def cholesky(self, matrix: Array) -> Array:
        return self._jax.lax.linalg.cholesky(matrix, symmetrize_input=False)

    def cholesky_solve(self, factor: Array, right: Array) -> Array:
        return import_framework("jax.scipy.linalg").cho_solve((factor, True), right)
