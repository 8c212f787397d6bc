"""Runs generated source on a backend."""

import ast
import hashlib
import linecache
from collections.abc import Mapping
from functools import partial
from types import ModuleType

import numpy as np

from martdsl.backend import Array, Backend, Dialect
from martdsl.codegen.names import BINDER, DEFAULTS, PARAMS, SUPPLIER, supplied_name

_NUMPY = np.ndarray | np.generic


def load_module(
    source: str, backend: Backend | None = None, supplied: Mapping[str, object] | None = None
) -> ModuleType:
    """Its constants end up on the backend's device. Tracebacks and `inspect.getsource` show its lines."""
    name = f"martdsl_generated_{hashlib.sha256(source.encode()).hexdigest()[:8]}"
    module = ModuleType(name)
    module.__file__ = filename = f"<{name}>"
    linecache.cache[filename] = (len(source), None, source.splitlines(keepends=True), filename)
    statements, names = ast.parse(source).body, module.__dict__
    functions = {supplied_name(name): function for name, function in (supplied or {}).items()}
    for line in [line for line in statements if isinstance(line, ast.ImportFrom) and line.module == SUPPLIER]:
        statements.remove(line)
        names |= {alias.asname or alias.name: functions[alias.name] for alias in line.names}

    def run(part: list[ast.stmt]) -> None:
        exec(compile(ast.Module(part, []), filename, "exec"), names)

    if backend is None:
        run(statements)
        return module
    with backend.active():
        own = (place for place, line in enumerate(statements) if isinstance(line, ast.Assign | ast.FunctionDef))
        first = next(own, len(statements))
        run(statements[:first])
        prefix = backend.dialect.prefix
        framework = names[prefix]
        # NumPy works out the constants where it can, since JAX would compile each of their operations.
        names[prefix] = np if _follows_numpy(backend.dialect) else framework
        run(statements[first:])
        names[prefix] = framework
        names |= {key: backend.asarray(value) for key, value in names.items() if isinstance(value, _NUMPY)}
        for table in (vars(names[DEFAULTS]), names[BINDER].__kwdefaults__) if DEFAULTS in names else ():
            table |= {
                key: backend.asarray(value if np.ndim(value) or isinstance(value, np.bool_) else float(value))
                for key, value in table.items()
                if isinstance(value, _NUMPY | float | int)
            }
    return module


def bind_parameters(module: ModuleType, values: Mapping[int, Array]) -> ModuleType:
    """The same functions, at other values of the arguments at these places in `with_parameters`."""
    binder = getattr(module, BINDER)
    keywords = list(getattr(binder, "func", binder).__kwdefaults__)
    binder = partial(binder, **{keywords[place]: value for place, value in values.items()})
    bound, params = ModuleType(module.__name__), binder()
    for name, member in vars(module).items():
        takes = PARAMS in (getattr(getattr(member, "func", member), "__kwdefaults__", None) or ())
        setattr(bound, name, partial(member, **{PARAMS: params}) if takes else member)
    setattr(bound, BINDER, binder)
    return bound


def _follows_numpy(dialect: Dialect) -> bool:
    return not any(f"{dialect.prefix}." in spelling for spelling in dialect.spellings.values())
