"""The compiler from end to end: text, syntax tree, symbolic model, generated module."""

from collections.abc import Callable
from dataclasses import replace
from types import ModuleType
from typing import cast

from martdsl.backend import Array, Backend, Dialect
from martdsl.codegen.host import HOST, host_backend
from martdsl.codegen.loading import load_module
from martdsl.codegen.printer import print_module
from martdsl.codegen.program import Program
from martdsl.symbolic.analysis import analyse, read_expression
from martdsl.symbolic.description import describe
from martdsl.symbolic.model import Model
from martdsl.symbolic.outline import Quantity

__all__ = ["Model", "analyse", "build", "build_exact", "build_expression", "build_host", "describe", "generate"]


def generate(model: Model, dialect: Dialect) -> str:
    return print_module(model.module, dialect)


def build(model: Model, backend: Backend | None = None) -> Program:
    """Without a backend all is in NumPy, and no framework is imported."""
    host = build_host(model)
    if backend is None or backend.dialect is HOST:
        return Program(model.outline, host, backend or host_backend(), host)
    return Program(model.outline, load_module(generate(model, backend.dialect), backend), backend, host)


def build_host(model: Model) -> ModuleType:
    """The functions that `model.derived` leaves out are derived and loaded when they are first looked up."""
    if "_host" not in vars(model):
        host = load_module(print_module(model.derived, HOST, formulas=False))

        def load_function(name: str) -> Callable[..., Array]:
            if (function := model.function(name)) is None:
                raise AttributeError(f"this problem has no generated function {name}")
            alone = replace(model.derived, functions=(function,), params=())
            loaded: Callable[..., Array] = getattr(load_module(print_module(alone, HOST, formulas=False)), name)
            setattr(host, name, loaded)
            return loaded

        vars(host)["__getattr__"] = load_function
        vars(model)["_host"] = host
    return cast(ModuleType, vars(model)["_host"])


def build_expression(model: Model, text: str, backend: Backend) -> tuple[Quantity, Callable[..., Array]]:
    quantity, function = read_expression(model, text)
    source = print_module(replace(model.derived, functions=(function,), params=()), backend.dialect)
    return quantity, getattr(load_module(source, backend), function.name)


def build_exact(model: Model, backend: Backend) -> ModuleType:
    return load_module(print_module(model.exact_module, backend.dialect), backend)
