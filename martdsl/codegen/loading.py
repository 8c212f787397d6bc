"""Runs generated source on a backend."""

import hashlib
import linecache
from contextlib import nullcontext
from types import ModuleType

from martdsl.backend import Backend


def load_module(source: str, backend: Backend | None = None) -> ModuleType:
    """Its constants are made on the backend's device. Tracebacks and `inspect.getsource` show its lines."""
    name = f"martdsl_generated_{hashlib.sha256(source.encode()).hexdigest()[:8]}"
    module = ModuleType(name)
    module.__file__ = filename = f"<{name}>"
    linecache.cache[filename] = (len(source), None, source.splitlines(keepends=True), filename)
    with backend.active() if backend else nullcontext():
        exec(compile(source, filename, "exec"), module.__dict__)
    return module
