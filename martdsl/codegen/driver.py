"""The compiler from end to end: text, syntax tree, symbolic model, generated module."""

from collections.abc import Callable
from dataclasses import replace
from types import ModuleType

from martdsl.backend import Array, Backend, Dialect
from martdsl.codegen.loading import load_module
from martdsl.codegen.printer import print_module
from martdsl.codegen.program import Program
from martdsl.symbolic.analysis import analyse, read_expression
from martdsl.symbolic.description import describe
from martdsl.symbolic.model import Model
from martdsl.symbolic.outline import Quantity

__all__ = ["Model", "analyse", "build", "build_exact", "build_expression", "build_host", "describe", "generate"]

HOST = Dialect(
    framework="NumPy",
    preamble=("import numpy as np", "import scipy"),
    prefix="np",
    spellings={"erf": "scipy.special.erf({0})", "erfc": "scipy.special.erfc({0})"},
)


def generate(model: Model, dialect: Dialect) -> str:
    return print_module(model.module, dialect)


def build(model: Model, backend: Backend) -> Program:
    host = build_host(model)
    module = host if backend.dialect is HOST else load_module(generate(model, backend.dialect), backend)
    return Program(model.outline, module, backend, host)


def build_host(model: Model) -> ModuleType:
    return load_module(print_module(model.module, HOST, formulas=False))


def build_expression(model: Model, text: str, backend: Backend) -> tuple[Quantity, Callable[..., Array]]:
    quantity, function = read_expression(model, text)
    source = print_module(replace(model.derived, functions=(function,), params=()), backend.dialect)
    return quantity, getattr(load_module(source, backend), function.name)


def build_exact(model: Model, backend: Backend) -> ModuleType:
    return load_module(print_module(model.exact_module, backend.dialect), backend)
