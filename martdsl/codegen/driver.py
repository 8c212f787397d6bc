"""The compiler from end to end: text, syntax tree, symbolic model, generated module."""

from collections.abc import Callable, Mapping
from pathlib import Path
from types import ModuleType

from martdsl.backend import Array, Backend, Dialect
from martdsl.codegen.program import Program
from martdsl.symbolic.model import Model
from martdsl.symbolic.outline import Quantity

__all__ = ["Model", "analyse", "build", "build_exact", "build_expression", "describe", "generate"]


def analyse(
    text: str, file: str = "<string>", folder: Path | None = None, params: Mapping[str, object] | None = None
) -> Model:
    """Checks a problem and derives its mathematics. `params` hold constant expressions as text, numbers or arrays."""
    raise NotImplementedError


def generate(model: Model, dialect: Dialect) -> str:
    raise NotImplementedError


def build(model: Model, backend: Backend) -> Program:
    raise NotImplementedError


def build_expression(model: Model, text: str, backend: Backend) -> tuple[Quantity, Callable[..., Array]]:
    raise NotImplementedError


def build_exact(model: Model, backend: Backend) -> ModuleType:
    raise NotImplementedError


def describe(model: Model, latex: bool) -> str:
    raise NotImplementedError
