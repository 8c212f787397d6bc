"""The Torch backend. Torch itself is imported on first use, so that `compile` needs only the dialect."""

__lazy_modules__ = ["martdsl_torch.graphs", "martdsl_torch.keys", "martdsl_torch.team", "martdsl_torch.trees"]

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import cached_property
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from martdsl.backend import Array, Function, Key, Team, Tree, choose_device, import_framework
from martdsl.launch import Launch

from .dialect import DIALECT
from .graphs import Graphed, find_watch
from .keys import Draw, Seed, drawn
from .team import TorchTeam
from .trees import leaves_of, map_leaves, with_leaves


class TorchBackend:
    name = "torch"
    dialect = DIALECT

    def __init__(self, device: str | None = None) -> None:
        self._asked = device

    @cached_property
    def _torch(self) -> Any:
        return import_framework("torch")

    @cached_property
    def xp(self) -> Any:
        self.version()  # names the missing framework, where the wrapper would name itself
        return import_framework("array_api_compat.torch")

    @cached_property
    def device(self) -> str:
        return choose_device(self, self._asked)

    def devices(self) -> list[str]:
        return ["cpu", "cuda"] if self._torch.cuda.is_available() else ["cpu"]

    def version(self) -> str:
        return str(self._torch.__version__)

    def join(self, launch: Launch) -> Team:
        device = self.device
        return TorchTeam(launch, device)

    @contextmanager
    def active(self) -> Iterator[None]:
        torch = self._torch
        dtype, precision = torch.get_default_dtype(), torch.get_float32_matmul_precision()
        torch.set_default_dtype(torch.float64)
        torch.set_float32_matmul_precision("highest")
        try:
            # A device context intercepts every call, which the CPU need not pay for.
            with nullcontext() if torch.get_default_device().type == self.device else torch.device(self.device):
                yield
        except torch.OutOfMemoryError as failure:
            raise MemoryError(str(failure)) from failure
        finally:
            torch.set_default_dtype(dtype)
            torch.set_float32_matmul_precision(precision)

    def asarray(self, values: Any) -> Array:
        return self._torch.as_tensor(np.array(values, order="C"), device=self.device)

    def to_numpy(self, array: Array) -> NDArray[Any]:
        return np.asarray(array.detach().cpu())

    def compile(self, function: Function) -> Function:
        if self.device != "cuda":
            return function
        return cast(Function, Graphed(function)) if find_watch() else function

    def scan(self, step: Callable[[Tree, Array], Tree], state: Tree, inputs: Array) -> Tree:
        for item in inputs:
            state = step(state, item)
        return state

    def value_and_grad(self, function: Callable[[Tree], Array]) -> Callable[[Tree], tuple[Array, Tree]]:
        def differentiated(argument: Tree) -> tuple[Array, Tree]:
            value, pullback = self.vjp(function, argument)
            return value, pullback(self._torch.ones_like(value))

        return differentiated

    def vjp(self, function: Callable[[Tree], Any], argument: Tree) -> tuple[Any, Callable[[Any], Tree]]:
        torch = self._torch
        inputs = [leaf.detach().requires_grad_() for leaf in leaves_of(argument)]
        with torch.enable_grad():
            results = function(with_leaves(argument, inputs))

        def pullback(cotangents: Any) -> Tree:
            pairs = zip(leaves_of(results), leaves_of(cotangents), strict=True)
            if not (moving := [pair for pair in pairs if pair[0].requires_grad]):
                return cast(Tree, map_leaves(torch.zeros_like, argument))
            outputs, weights = zip(*moving, strict=True)
            gradients = torch.autograd.grad(outputs, inputs, weights, retain_graph=True, materialize_grads=True)
            return cast(Tree, with_leaves(argument, gradients))

        return map_leaves(torch.detach, results), pullback

    def stop_gradient(self, array: Array) -> Array:
        return array.detach()

    def key(self, seed: int) -> Key:
        return Seed(seed)

    def split(self, key: Key, count: int) -> Any:
        return key.split(count)

    def normal(self, key: Key, shape: Sequence[int]) -> Array:
        return self._draw(key, shape, normal=True).double()

    def uniform(self, key: Key, shape: Sequence[int]) -> Array:
        return self._draw(key, shape, normal=False)

    def _draw(self, key: Key, shape: Sequence[int], normal: bool) -> Array:
        dtype = self._torch.float32 if normal else self._torch.float64
        return drawn(Draw(key, normal), self._torch.empty(tuple(shape), dtype=dtype, device=self.device))

    def erf(self, array: Array) -> Array:
        return self._torch.erf(array)

    def einsum(self, subscripts: str, *arrays: Array) -> Array:
        return self._torch.einsum(subscripts, *arrays)

    def cholesky(self, matrix: Array) -> Array:
        factor, failure = self._torch.linalg.cholesky_ex(matrix)
        return self._torch.where(failure[..., None, None] == 0, factor, self._torch.nan)

    def cholesky_solve(self, factor: Array, right: Array) -> Array:
        return self._torch.cholesky_solve(right.reshape(len(right), -1), factor).reshape(right.shape)
