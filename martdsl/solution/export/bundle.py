"""Writes an object as code, with all that it reaches: other objects, arrays, and the source of our own definitions.

An attribute or a method is kept only if code that is kept mentions its name. That leaves out the state of training and
most of the code that set the object up.
"""

import ast
import base64
import builtins
import copy
import copyreg
import dataclasses
import io
import keyword
import math
import sys
from collections import deque
from collections.abc import Callable, Mapping
from contextlib import suppress
from contextvars import Context, ContextVar
from fnmatch import fnmatchcase
from functools import partial
from importlib import import_module
from types import FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any, TypeAliasType

import numpy as np

from martdsl.solution.export.sources import Import, ModuleSource, detach, is_ours, mentions

LONGEST_INLINE = 4  # entries of an array that is written out; the others are packed
PRELUDE = """\
def _fill(instance, **attributes):
    for name, value in attributes.items():
        object.__setattr__(instance, name, value)


_arrays = dict(np.load(io.BytesIO(base64.b85decode({packed!r}))))
"""


class Bundle:
    def __init__(self, public: Mapping[str, object]) -> None:
        self.public = public
        self.left_out: set[str] = set()  # types that cannot be written, and stand as None
        self._mentioned: set[str] = set()
        self._constructed: set[type] = set()  # the other classes need no `__init__`
        self._sources: dict[str, ModuleSource] = {}

    def text(self) -> str:
        """What one pass keeps may mention more, so they go on until none does."""
        known = -1
        while known < (known := len(self._mentioned) + len(self._constructed)):
            self._pass()
        packed = io.BytesIO()
        np.savez_compressed(packed, allow_pickle=False, **self._arrays)
        prelude = PRELUDE.format(packed=base64.b85encode(packed.getvalue()).decode())
        head = "\n".join(sorted(self._imports)) + f"\n\n__all__ = {list(self.public)}"
        return "\n\n\n".join([head, prelude.rstrip(), *self._statements]) + "\n"

    def _pass(self) -> None:
        self._taken = {*dir(builtins), *keyword.kwlist, *self.public, "_fill", "_arrays"}
        self._names: dict[object, str] = {}
        self._written: set[object] = set()
        self._objects: dict[int, tuple[object, str]] = {}  # holding the object keeps its id its own
        self._arrays: dict[str, Any] = {}
        self._imports: set[str] = set()
        self._local_imports: set[str] = set()
        self._statements: list[str] = []
        self._later: deque[Callable[[], object]] = deque()
        for name, module in (("np", "numpy"), ("io", "io"), ("base64", "base64")):
            self._foreign(Import(module, None), name)
        bindings = [f"{name} = {self._value(value)}" for name, value in self.public.items()]
        while self._later:
            self._later.popleft()()
        self._statements.append("\n".join(bindings))

    def _wanted(self, name: str) -> bool:
        return name in self._mentioned or any(fnmatchcase(name, p) for p in self._mentioned if "*" in p)

    def _name(self, key: object, wish: str) -> str:
        if key not in self._names:
            wishes = (wish + f"_{count}" * (count > 1) for count in range(1, sys.maxsize))
            self._names[key] = name = next(name for name in wishes if name not in self._taken)
            self._taken.add(name)
        return self._names[key]

    # Definitions

    def _source(self, names: Mapping[str, Any]) -> ModuleSource:
        if names["__name__"] not in self._sources:
            self._sources[names["__name__"]] = ModuleSource(names)
        return self._sources[names["__name__"]]

    def _global(self, source: ModuleSource, name: str, deferred: bool = False) -> str:
        """Its name here. What only a function's body uses may be written after that function."""
        if found := source.imports.get(name):
            if not is_ours(found.module):
                return self._foreign(found, name, deferred)
            home = import_module(found.module)
            if found.member and not isinstance(getattr(home, found.member), ModuleType):
                return self._global(self._source(vars(home)), found.member, deferred)
        elif name not in source.names:
            return name  # a builtin
        key = source.names["__name__"], name
        flat = self._name(key, name)
        if deferred:
            self._later.append(partial(self._global, source, name))
        elif key not in self._written:
            self._written.add(key)
            if name in source.definitions:
                self._define(source, source.definitions[name], flat)
            else:
                self._statements.append(f"{flat} = {self._value(eval(name, dict(source.names)))}")
        return flat

    def _foreign(self, found: Import, name: str, deferred: bool = False) -> str:
        """A library that only some branch needs is imported there."""
        if found.module.startswith("array_api_compat.numpy") and not found.member:
            found = Import("numpy", None)
        flat = self._name(found._replace(whole=False) if "." not in found.module else found, name)
        is_light = found.module.partition(".")[0] in {"numpy", *sys.stdlib_module_names}
        (self._local_imports if deferred and not is_light else self._imports).add(found.statement(flat))
        return flat

    def _define(self, source: ModuleSource, node: ast.FunctionDef | ast.ClassDef, flat: str) -> None:
        original, node = source.names.get(node.name), copy.copy(node)
        node.name = flat
        if isinstance(node, ast.ClassDef) and isinstance(original, type):
            node.body = [part for part in node.body if self._keeps(original, part)] or [ast.Pass()]
            for part in node.body:
                if isinstance(part, ast.FunctionDef) and part.name == "__init_subclass__":
                    self._ready_for(source, part)

        def rename(name: str, deferred: bool) -> str:
            if deferred and name in source.names and isinstance(named := eval(name, dict(source.names)), type):
                self._constructed.update(named.__mro__)
            return self._global(source, name, deferred)

        def local_imports() -> list[str]:
            statements, self._local_imports = sorted(self._local_imports), set()
            return statements

        outer, self._local_imports = self._local_imports, set()
        detached = detach(node, rename, local_imports)
        self._local_imports = outer
        self._mentioned.update(mentions(detached))
        self._statements.append(ast.unparse(detached))

    def _ready_for(self, source: ModuleSource, hook: ast.FunctionDef) -> None:
        """It runs while the module loads, so what it uses must come first. A registry that it fills starts empty."""
        for name in sorted({node.id for node in ast.walk(hook) if isinstance(node, ast.Name)} & source.names.keys()):
            key, kind = (source.names["__name__"], name), type(source.names[name])
            if kind in (dict, list, set) and key not in self._written:
                self._written.add(key)
                self._statements.append(f"{self._name(key, name)} = {kind.__name__}()")
            self._global(source, name)

    def _keeps(self, owner: type, part: ast.stmt) -> bool:
        if not isinstance(part, ast.FunctionDef):
            return True
        if part.name == "__init__":
            return owner in self._constructed
        return part.name.endswith("__") or self._wanted(part.name)

    # Values

    def _value(self, value: Any) -> str:
        """An expression for it. What that needs is written first."""
        kind = type(value)
        if kind is str and value.isidentifier():
            self._mentioned.add(value)  # it may be handed to getattr
        if (
            value is None
            or value is ...
            or kind in (bool, int, str, bytes, range)
            or (kind is float and math.isfinite(value))
        ):
            return repr(value)
        if kind is TypeAliasType:
            return "object"
        if kind is float:
            return f"float('{value}')"
        if kind in (list, tuple):
            items = ", ".join(map(self._value, value))
            return f"[{items}]" if kind is list else f"({items}{',' * (len(value) == 1)})"
        if kind is dict:
            return "{" + ", ".join(f"{self._value(k)}: {self._value(v)}" for k, v in value.items()) + "}"
        if isinstance(value, np.generic):
            return f"np.array({self._value(value.item())}, {value.dtype.str!r})[()]"
        if kind is np.ndarray and 0 < value.size <= LONGEST_INLINE and not value.dtype.hasobject:
            return f"np.array({self._value(value.tolist())}, {value.dtype.str!r})"
        if id(value) not in self._objects:
            self._objects[id(value)] = value, self._object(value)
        return self._objects[id(value)][1]

    def _object(self, value: Any) -> str:
        kind = type(value)
        if kind is np.ndarray and not value.dtype.hasobject:
            self._arrays[name := f"a{len(self._arrays)}"] = value
            return f"_arrays[{name!r}]"
        if kind is ModuleType:
            if not is_ours(value.__name__):
                return self._foreign(Import(value.__name__, None), value.__name__.replace(".", "_"))
            return self._namespace(value, "module")
        if kind is SimpleNamespace:
            return self._namespace(value, "namespace")
        if kind is MethodType:
            self._mentioned.add(value.__name__)
            return f"{self._value(value.__self__)}.{value.__name__}"
        if kind is ContextVar:
            with suppress(LookupError):
                default = Context().run(value.get)
                return self._assigned(value, f"{self._value(kind)}({self._call(value.name, default=default)})")
        if kind is partial:
            return self._assigned(
                value, f"{self._value(partial)}({self._call(value.func, *value.args, **value.keywords)})"
            )
        if kind is FunctionType and is_ours(value.__globals__["__name__"]):
            return self._function(value)
        if hasattr(value, "__qualname__") and (named := self._by_name(value)):
            return named
        if not is_ours(kind.__module__):
            return self._reduced(value)
        if isinstance(value, tuple):
            return self._assigned(value, f"{self._value(kind)}({self._call(*value)})")
        return self._instance(value)

    def _by_name(self, value: Any) -> str | None:
        """A class, or a library's function."""
        module, name = getattr(value, "__module__", None) or "numpy", value.__qualname__
        if module == "__main__" or getattr(sys.modules.get(module), name, None) is not value:
            return None
        if is_ours(module):
            return self._global(self._source(vars(sys.modules[module])), name)
        return str(name) if module == "builtins" else self._foreign(Import(module, name), name)

    def _function(self, function: FunctionType) -> str:
        source, code = self._source(function.__globals__), function.__code__
        if code.co_qualname in source.definitions:
            return self._global(source, code.co_name)
        # A nested function is written inside one that takes what it closes over.
        node = copy.deepcopy(source.nested(code))
        node.args.defaults, node.args.kw_defaults = [], [None] * len(node.args.kw_defaults)
        cells = {
            name: cell.cell_contents
            for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True)
            if cell.cell_contents is not function
        }
        maker = self._name(code, f"_make_{code.co_name.strip('<>_')}")
        if code not in self._written:
            self._written.add(code)
            if isinstance(node, ast.Lambda):
                body: list[ast.stmt] = [ast.Return(node)]
            else:
                node.decorator_list = []
                body = [node, ast.Return(ast.Name(node.name))]
            self._define(
                source, ast.FunctionDef(maker, ast.arguments(args=list(map(ast.arg, cells))), body, lineno=0), maker
            )
        name = self._assigned(function, f"{maker}({self._call(*cells.values())})")
        for attribute in ("__defaults__", "__kwdefaults__"):
            if defaults := getattr(function, attribute):
                self._statements.append(f"{name}.{attribute} = {self._value(defaults)}")
        return name

    def _namespace(self, value: Any, wish: str) -> str:
        name = self._name(id(value), f"_{wish}")
        self._objects[id(value)] = value, name
        self._statements.append(f"{name} = {self._foreign(Import('types', 'SimpleNamespace'), 'SimpleNamespace')}()")
        members = {
            key: getattr(value, key) for key in list(vars(value)) if self._wanted(key) and not key.endswith("__")
        }
        self._statements.append(f"vars({name}).update({self._call(**members)})")
        return name

    def _instance(self, value: Any) -> str:
        """It is made before it is filled, as what it holds may point back at it."""
        name = self._assigned(value, f"object.__new__({self._value(type(value))})")
        fields = [field.name for field in dataclasses.fields(value)] if dataclasses.is_dataclass(value) else []
        held = [*getattr(value, "__dict__", ()), *getattr(value, "__slots__", ())]
        kept = {key: getattr(value, key) for key in held if self._wanted(key)}
        self._statements.append(f"_fill({name}, {self._call(**dict.fromkeys(fields) | kept)})")  # `replace` reads all
        return name

    def _reduced(self, value: Any) -> str:
        """A library's object, made as `pickle` would make it."""
        try:
            reducer = copyreg.dispatch_table.get(type(value))
            recipe: Any = reducer(value) if reducer else value.__reduce_ex__(4)
            if isinstance(recipe, str) or any(recipe[3:]):
                raise TypeError
        except TypeError:
            self.left_out.add(f"a {type(value).__module__}.{type(value).__qualname__}")
            return "None"
        make, arguments, state = recipe[0], recipe[1], recipe[2] if len(recipe) > 2 else None
        name = self._assigned(value, f"{self._value(make)}({self._call(*arguments)})")
        if state is not None:
            setter = f"{name}.__setstate__" if hasattr(value, "__setstate__") else f"vars({name}).update"
            self._statements.append(f"{setter}({self._value(state)})")
        return name

    def _assigned(self, value: object, expression: str) -> str:
        name = self._name(id(value), f"_{type(value).__name__.strip('_').lower()}")
        self._objects[id(value)] = value, name
        self._statements.append(f"{name} = {expression}")
        return name

    def _call(self, /, *arguments: object, **keywords: object) -> str:
        named = [
            f"{k}={self._value(v)}" if k.isidentifier() and not keyword.iskeyword(k) else f"**{self._value({k: v})}"
            for k, v in keywords.items()
        ]
        return ", ".join([*map(self._value, arguments), *named])
