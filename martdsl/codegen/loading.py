"""Runs generated source on a backend."""

import ast
import hashlib
import linecache
from types import ModuleType

import numpy as np

from martdsl.backend import Backend, Dialect


def load_module(source: str, backend: Backend | None = None) -> ModuleType:
    """Its constants end up on the backend's device. Tracebacks and `inspect.getsource` show its lines."""
    name = f"martdsl_generated_{hashlib.sha256(source.encode()).hexdigest()[:8]}"
    module = ModuleType(name)
    module.__file__ = filename = f"<{name}>"
    linecache.cache[filename] = (len(source), None, source.splitlines(keepends=True), filename)
    statements, names = ast.parse(source).body, module.__dict__

    def run(part: list[ast.stmt]) -> None:
        exec(compile(ast.Module(part, []), filename, "exec"), names)

    if backend is None:
        run(statements)
        return module
    with backend.active():
        run([statement for statement in statements if not isinstance(statement, ast.Assign)])
        prefix = backend.dialect.prefix
        framework = names[prefix]
        # NumPy works out the constants where it can, since JAX would compile each of their operations.
        names[prefix] = np if _follows_numpy(backend.dialect) else framework
        run([statement for statement in statements if isinstance(statement, ast.Assign)])
        names[prefix] = framework
        names |= {
            key: backend.asarray(value) for key, value in names.items() if isinstance(value, np.ndarray | np.generic)
        }
    return module


def _follows_numpy(dialect: Dialect) -> bool:
    return not any(f"{dialect.prefix}." in spelling for spelling in dialect.spellings.values())
