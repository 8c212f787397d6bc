"""Finds a definition's source, and cuts it free of its module: no annotations, and its global names renamed."""

import ast
import copy
import linecache
from collections.abc import Callable, Iterator, Mapping
from types import CodeType
from typing import Any, NamedTuple

type Function = ast.FunctionDef | ast.Lambda
type Rename = Callable[[str, bool], str]  # a global name, and whether a function's body is what uses it

_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
_SCOPES = (ast.FunctionDef, ast.Lambda, ast.ClassDef, *_COMPREHENSIONS)


def is_ours(module: str | None) -> bool:
    """Generated modules count."""
    return (module or "").partition(".")[0].partition("_")[0] == "martdsl"


class Import(NamedTuple):
    module: str
    member: str | None  # None: the module itself
    whole: bool = False  # `import a.b` binds a

    def statement(self, name: str) -> str:
        if self.whole:
            return f"import {self.module}" + f"; import {self.own} as {name}" * (name != self.own)
        head = f"from {self.module} import {self.member}" if self.member else f"import {self.module}"
        return head + f" as {name}" * (name != (self.member or self.module))

    @property
    def own(self) -> str:
        return self.member or self.module.partition(".")[0]


class ModuleSource:
    """What each of a module's global names is bound to."""

    def __init__(self, names: Mapping[str, Any]) -> None:
        self.names = names
        self.tree = ast.parse("".join(linecache.getlines(names["__file__"])))
        self.definitions = {n.name: n for n in self.tree.body if isinstance(n, ast.FunctionDef | ast.ClassDef)}
        self.imports: dict[str, Import] = {}  # those inside functions too, which `detach` removes
        for node in ast.walk(self.tree):
            if isinstance(node, ast.ImportFrom):
                self.imports |= {a.asname or a.name: Import(node.module or "", a.name) for a in node.names}
            elif isinstance(node, ast.Import):
                found = {a.asname: Import(a.name, None, whole=not a.asname) for a in node.names}
                self.imports |= {name or one.own: one for name, one in found.items()}

    def nested(self, code: CodeType) -> Function:
        """The `def` or `lambda` inside another definition that was compiled to this code."""
        steps = {(line, column) for line, _, column, end in code.co_positions() if line and end}

        def holds(node: ast.AST) -> bool:
            if isinstance(node, ast.FunctionDef):
                first = node.decorator_list[0].lineno if node.decorator_list else node.lineno
                return (node.name, first) == (code.co_name, code.co_firstlineno)
            if not isinstance(node, ast.Lambda) or (code.co_name, code.co_firstlineno) != ("<lambda>", node.lineno):
                return False
            return (node.body.lineno, node.body.col_offset) in steps

        return next(
            node for node in ast.walk(self.tree) if isinstance(node, ast.FunctionDef | ast.Lambda) and holds(node)
        )


def mentions(tree: ast.AST) -> Iterator[str]:
    """The attributes that this code may use, as patterns for `fnmatch`."""
    for node in ast.walk(tree):
        match node:
            case ast.Attribute(attr=name) | ast.Constant(value=str(name)) if name.isidentifier():
                yield name
            case ast.MatchClass(kwd_attrs=names):
                yield from names
            case ast.Call(func=ast.Name(id="getattr" | "hasattr"), args=[_, ast.JoinedStr(values=parts), *_]):
                yield "".join(str(part.value) if isinstance(part, ast.Constant) else "*" for part in parts)


def detach[Node: ast.AST](node: Node, rename: Rename, imports: Callable[[], list[str]]) -> Node:
    """A copy. `imports` gives the statements that the function just copied must begin with."""
    detached: Node = _Detacher(rename, imports).visit(copy.deepcopy(node))
    return detached


class _Detacher(ast.NodeTransformer):
    def __init__(self, rename: Rename, imports: Callable[[], list[str]]) -> None:
        self.rename, self.imports = rename, imports
        self.scopes: list[tuple[ast.AST, set[str]]] = []

    @property
    def in_function(self) -> bool:
        return any(isinstance(scope, ast.FunctionDef) for scope, _ in self.scopes)

    def visit_Name(self, node: ast.Name) -> ast.AST:
        # A class's names are not seen from the scopes inside it.
        visible = [names for scope, names in self.scopes[:-1] if not isinstance(scope, ast.ClassDef)]
        if not any(node.id in names for names in visible + [names for _, names in self.scopes[-1:]]):
            node.id = self.rename(node.id, self.in_function)
        return node

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        node.returns, node.type_params = None, []
        node.decorator_list = [self.visit(decorator) for decorator in node.decorator_list]
        self._visit_function(node)
        if not self.in_function:
            start = ast.get_docstring(node) is not None
            node.body[start:start] = ast.parse("\n".join(self.imports())).body
        return node

    def visit_Lambda(self, node: ast.Lambda) -> ast.AST:
        return self._visit_function(node)

    def visit_ClassDef(self, node: ast.ClassDef) -> ast.AST:
        node.type_params = []
        node.decorator_list = [self.visit(decorator) for decorator in node.decorator_list]
        node.bases = [self.visit(base.value if isinstance(base, ast.Subscript) else base) for base in node.bases]
        self.scopes.append((node, set()))
        for place, statement in enumerate(node.body):
            node.body[place] = self.visit(statement)
            self.scopes[-1][1].update(_bound(statement))
        self.scopes.pop()
        return node

    def visit_AnnAssign(self, node: ast.AnnAssign) -> ast.AST:
        value = node.value and self.visit(node.value)
        if isinstance(self.scopes[-1][0], ast.ClassDef) and not ast.unparse(node.annotation).startswith("ClassVar"):
            return ast.AnnAssign(node.target, ast.Name("object"), value, 1)  # a field of a record
        return ast.Assign([self._target(node.target)], value, lineno=0) if value else ast.Pass()

    def visit_Assign(self, node: ast.Assign) -> ast.AST:
        node.value = self.visit(node.value)
        node.targets = [self._target(target) for target in node.targets]
        return node

    def visit_Call(self, node: ast.Call) -> ast.AST:
        if isinstance(node.func, ast.Name) and node.func.id == "cast":
            kept: ast.AST = self.visit(node.args[1])
            return kept
        return self.generic_visit(node)

    def visit_Import(self, node: ast.AST) -> ast.AST:
        return ast.Pass()

    visit_ImportFrom = visit_Import

    def generic_visit(self, node: ast.AST) -> ast.AST:
        if not isinstance(node, _COMPREHENSIONS):
            return super().generic_visit(node)
        first = node.generators[0]
        outer, first.iter = self.visit(first.iter), ast.Constant(None)  # it belongs to the scope outside
        self.scopes.append((node, {name for loop in node.generators for name in _bound(loop.target)}))
        super().generic_visit(node)
        self.scopes.pop()
        first.iter = outer
        return node

    def _target(self, target: Any) -> Any:
        return target if isinstance(self.scopes[-1][0], ast.ClassDef) else self.visit(target)

    def _visit_function(self, node: Function) -> Function:
        arguments = node.args
        arguments.defaults = [self.visit(default) for default in arguments.defaults]
        arguments.kw_defaults = [default and self.visit(default) for default in arguments.kw_defaults]
        named = [*arguments.posonlyargs, *arguments.args, *arguments.kwonlyargs]
        named += filter(None, (arguments.vararg, arguments.kwarg))
        for argument in named:
            argument.annotation = None
        body = node.body if isinstance(node, ast.FunctionDef) else [node.body]
        self.scopes.append((node, {a.arg for a in named} | {name for part in body for name in _bound(part)}))
        visited = [self.visit(part) for part in body]
        node.body = visited if isinstance(node, ast.FunctionDef) else visited[0]
        self.scopes.pop()
        return node


def _bound(node: ast.AST) -> Iterator[str]:
    """The names that a statement binds in the scope that holds it."""
    match node:
        case ast.Name(id=name, ctx=ast.Store()) | ast.FunctionDef(name=name) | ast.ClassDef(name=name):
            yield name
        case ast.ExceptHandler(name=str(name)) | ast.MatchAs(name=str(name)) | ast.MatchStar(name=str(name)):
            yield name
    if isinstance(node, _COMPREHENSIONS):
        yield from (part.target.id for part in ast.walk(node) if isinstance(part, ast.NamedExpr))
    elif not isinstance(node, _SCOPES):
        for child in ast.iter_child_nodes(node):
            yield from _bound(child)
