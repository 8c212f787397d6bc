"""The compiler from end to end: text, syntax tree, symbolic model, generated module."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from types import ModuleType

from numpy.typing import ArrayLike

from martdsl.backend import Array, Backend, Dialect
from martdsl.codegen.host import HOST, host_backend
from martdsl.codegen.loading import load_module
from martdsl.codegen.names import SUPPLIER
from martdsl.codegen.printer import print_module
from martdsl.codegen.program import Program
from martdsl.symbolic import analysis
from martdsl.symbolic.algebra.opaque import Supplied
from martdsl.symbolic.arguments import with_definitions
from martdsl.symbolic.description import describe
from martdsl.symbolic.lowering.symbols import Folder
from martdsl.symbolic.model import Model
from martdsl.symbolic.module import Module
from martdsl.symbolic.outline import Quantity

__all__ = ["Model", "analyse", "build", "build_exact", "build_expression", "build_host", "describe", "generate"]


def analyse(
    text: str, file: str = "<string>", folder: Folder | None = None, params: Mapping[str, object] | None = None
) -> Model:
    """`params` hold constant expressions as text, numbers or arrays. Data files are looked for in `folder`."""

    def with_parameters(values: Mapping[str, object]) -> Model:
        return analyse(text, file, folder, {**(params or {}), **values})

    return replace(analysis.analyse(text, file, folder, params), with_parameters=with_parameters)


def generate(model: Model, dialect: Dialect) -> str:
    return print_module(model.module, dialect)


def build(model: Model, backend: Backend | None = None) -> Program:
    """Without a backend all is in NumPy, and no framework is imported."""

    def rebuild(values: Mapping[str, ArrayLike]) -> Program:
        assert model.with_parameters is not None
        return build(model.with_parameters(values), backend)

    host = build_host(model)
    if backend is None or backend.dialect is HOST:
        return Program(model.outline, host, backend or host_backend(), host, model.facts, rebuild)
    module = load(model.module, backend)
    arguments = tuple(leaf.name for leaf in model.module.arguments)
    return Program(model.outline, module, backend, host, model.facts, rebuild, arguments)


def build_host(model: Model) -> ModuleType:
    """The functions that `model.derived` leaves out are derived and loaded when they are first looked up."""
    if HOST.framework not in model.loaded:
        host = load(model.derived)

        def load_function(name: str) -> Callable[..., Array]:
            if (function := model.function(name)) is None:
                raise AttributeError(f"this problem has no generated function {name}")
            alone = replace(model.derived, functions=(function,), params=())
            loaded: Callable[..., Array] = getattr(load(alone), name)
            setattr(host, name, loaded)
            return loaded

        vars(host)["__getattr__"] = load_function
        model.loaded[HOST.framework] = host
    return model.loaded[HOST.framework]


def build_expression(model: Model, text: str, backend: Backend) -> tuple[Quantity, Callable[..., Array]]:
    quantity, function = analysis.read_expression(model, text)
    return quantity, getattr(load(replace(model.derived, functions=(function,), params=()), backend), function.name)


def build_exact(model: Model, backend: Backend) -> ModuleType:
    return load(model.exact_module, backend)


def load(module: Module, backend: Backend | None = None) -> ModuleType:
    """Printed and run, with the user's own functions. Without a backend it is in NumPy."""
    source = print_module(module, backend.dialect if backend else HOST, formulas=backend is not None)
    tensors = [*module.params, *(tensor for function in module.functions for tensor in function.results)]
    parts = with_definitions(tensor.body for tensor in tensors) if f"from {SUPPLIER} import" in source else ()
    return load_module(source, backend, {part.label: part.function for part in parts if isinstance(part, Supplied)})
