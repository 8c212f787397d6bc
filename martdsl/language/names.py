"""Checks that every name is declared once, and that no definition leads back to itself."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from graphlib import CycleError, TopologicalSorter

from martdsl.errors import MartError
from martdsl.language import limits
from martdsl.language.settings import SETTINGS, WORD_SETTINGS
from martdsl.language.syntax import Binding, Call, Comprehension, Index, Name, Node, Statement
from martdsl.language.words import CONSTANTS, FUNCTIONS, HINTS, OUTCOMES, RECIPES, suggestion

DEFINITIONS = ("param", "let", "potential", "operator", "density")
VARIABLES = ("domain", "time", "noise", "jump", "regime", "control", "unknown", "eigenvalue")
_NAMED = (*DEFINITIONS, *VARIABLES, "function")
SET_STATEMENTS = ("domain", "time", "noise", "control")
_ONCE = (
    *("time", "regime", "eigenvalue", "normalize", "discount", "density", "fit"),
    *("observations", "classify", "cluster"),
    *("cost running", "cost terminal", "reward running", "reward terminal"),
)
_SUGGESTIONS = 20  # looking for a close name is slow


@dataclass(frozen=True)
class Use:
    name: Name
    called: bool


@dataclass(frozen=True)
class Declarations:
    statements: Sequence[Statement]
    by_name: Mapping[str, Statement]
    needs: Mapping[Statement, tuple[Statement, ...]]  # the sound statements, each after those that it needs

    def function(self, name: str) -> Statement | None:
        """The user's function of that name. A value does not hide a built-in function."""
        found = self.by_name.get(name)
        return found if found is not None and found.parameters else None

    def all(self, *words: str) -> list[Statement]:
        return [statement for statement in self.statements if statement.word in words]

    def one(self, *words: str) -> Statement | None:
        return next(iter(self.all(*words)), None)

    def differentials(self) -> set[str]:
        return {"dt", *(f"d{statement.name}" for statement in self.all("time", "noise", "jump", "domain"))}

    @cached_property
    def varied(self) -> frozenset[str]:
        """The names that are fitted, or by which something is differentiated. The order of a derivative is not one."""
        names = {name.text for statement in self.all("fit") for name in statement.names}
        calls = (node for statement in self.statements for node in statement.walk() if isinstance(node, Call))
        for call in calls:
            if call.function.text in ("diff", "grad") and len(call.arguments) == 2:
                by = call.arguments[1].base if isinstance(call.arguments[1], Index) else call.arguments[1]
                names |= {by.text} if isinstance(by, Name) else set()
        return frozenset(names)

    def reaches(self, node: Node, statement: Statement) -> bool:
        """Whether an expression uses a definition, also through others."""
        pending = [found for use in free_names(node, frozenset()) if (found := self.by_name.get(use.name.text))]
        seen: set[Statement] = set()
        while pending:
            if (found := pending.pop()) not in seen and found.word in DEFINITIONS:
                seen.add(found)
                pending += self.needs.get(found, ())
        return statement in seen

    def report(self, name: str) -> Statement | None:
        """The report that a name stands for. Any other meaning of the name wins."""
        if name in self.by_name or name in CONSTANTS:
            return None
        return next((statement for statement in self.all("report") if statement.name == name), None)


def declare(statements: Sequence[Statement], lost_names: Collection[str]) -> tuple[Declarations, list[MartError]]:
    """`lost_names` may have been declared by lines that could not be read, so their uses are not blamed."""
    errors: list[MartError] = []
    kept = _without_repeats(statements, errors)
    by_name = {name: statement for statement in kept for name in _declared_names(statement)}
    declared = Declarations(kept, by_name, {})
    differentials = declared.differentials() | {f"d{name}" for name in lost_names}
    needs: dict[Statement, tuple[Statement, ...]] = {}
    reports: dict[str, Statement] = {}
    for statement in kept:
        uses = list(statement_uses(statement, differentials))
        earlier = reports if statement.word == "report" else {}
        quoted = [earlier[use.name.text] for use in uses if not use.called and use.name.text in earlier]
        uses = [use for use in uses if use.called or use.name.text not in earlier]
        if statement.word == "report" and declared.report(statement.name):
            reports[statement.name] = statement
        # A cut speaks of the variable that its own line declares, which is no cycle.
        in_where = list(free_names(statement.where, frozenset())) if statement.where else []
        unknown = {use.name.text: use for use in reversed(uses + in_where) if not _is_known(use, declared)}
        for name, use in unknown.items():
            if name not in lost_names:
                errors.append(_undefined(use, declared, suggest=len(errors) < _SUGGESTIONS))
        if not unknown:
            found = (declared.function(use.name.text) if use.called else by_name.get(use.name.text) for use in uses)
            needs[statement] = tuple(dict.fromkeys(other for other in (*found, *quoted) if other is not None))
    return Declarations(kept, by_name, _in_order(needs, errors)), errors


def check_expression(expression: Node, declared: Declarations) -> None:
    for use in free_names(expression, frozenset()):
        if not _is_known(use, declared):
            raise _undefined(use, declared, suggest=True)


def statement_uses(statement: Statement, differentials: Collection[str]) -> Iterator[Use]:
    bound = set(statement.parameters)
    if statement.word in ("dynamics", "observe"):
        bound.update(differentials)
    if statement.word == "jump":
        bound.update(_declared_names(statement))
    clauses = [clause for clause in (statement.modulo, statement.within) if clause]
    bindings = [b for b in statement.bindings if statement.word != "solver" or not is_bare_setting(b)]
    for node in (*statement.values, *(binding.value for binding in bindings), *clauses):
        uses = free_names(node, frozenset(bound))
        if statement.word in SET_STATEMENTS and begins_with_reals(node):
            next(uses)
        yield from uses


def _declared_names(statement: Statement) -> list[str]:
    sizes = [binding.name.text for binding in statement.bindings if statement.word == "jump"]
    return [statement.name, *sizes] if statement.word in _NAMED else []


def begins_with_reals(node: Node) -> bool:
    first = next((part for part in node.walk() if not any(part.children())), node)
    return isinstance(first, Name) and first.text == "R" and first.span.column == node.span.column


def is_bare_setting(binding: Binding) -> bool:
    """Whether a `solver` value is a word, such as `diffusion-map`, and no expression."""
    if binding.name.text in WORD_SETTINGS or binding.name.text not in SETTINGS:
        return True
    return isinstance(binding.value, Name) and binding.value.text == "auto"


def free_names(node: Node, bound: frozenset[str]) -> Iterator[Use]:
    match node:
        case Name():
            if node.text not in bound:
                yield Use(node, called=False)
        case Call():
            yield Use(node.function, called=True)
            for argument in (*node.arguments, *(keyword.value for keyword in node.keywords)):
                yield from free_names(argument, bound)
        case Comprehension():
            for loop in node.loops:
                yield from free_names(loop.range, bound)
                bound |= {loop.name.text}
            yield from free_names(node.element, bound)
            if node.condition is not None:
                yield from free_names(node.condition, bound)
        case _:
            for child in node.children():
                yield from free_names(child, bound)


def _is_known(use: Use, declared: Declarations) -> bool:
    name = use.name.text
    if use.called:
        return name in FUNCTIONS or declared.function(name) is not None
    if name in declared.by_name:
        return declared.function(name) is None
    return name in (*CONSTANTS, *OUTCOMES, "normal")


def _undefined(use: Use, declared: Declarations, suggest: bool) -> MartError:
    name, span = use.name.text, use.name.span
    if use.called and (statement := declared.by_name.get(name)):
        if statement.word == "unknown":
            remedy = f"write `{name}` alone; a report takes its point after `at`, and a boundary after `where`"
        else:
            remedy = f"write `{name}` alone, or `{name}*(...)` to multiply"
        return MartError(f"`{name}` is not a function", span, remedy)
    if not use.called and (name in FUNCTIONS or declared.function(name)):
        return MartError(f"`{name}` is a function, and is given no arguments", span, f"write {name}(...)")
    if not use.called and (report := declared.report(name)) and span.line != report.span.line:
        remedy = "only a report further down the file can use it; for other lines, define it with `let`"
        return MartError(f"`{name}` is the report on line {report.span.line}, which is not known here", span, remedy)
    own = [other for other, statement in declared.by_name.items() if bool(statement.parameters) == use.called]
    if name == "T" and "t" in own:
        own.remove("t")  # the last time, not a slip for time itself
    close = suggestion(name, [*own, *(FUNCTIONS if use.called else CONSTANTS)]) if suggest else ""
    if use.called and name in RECIPES:
        return MartError(f"unknown function `{name}`", span, f"define it: let {name}(s) = {RECIPES[name]}")
    if use.called:
        return MartError(
            f"unknown function `{name}`", span, HINTS.get(name) or close or f"define it: let {name}(s) = ..."
        )
    return MartError(f"`{name}` is not defined", span, _how_to_declare(name, declared) or close or _define(name))


def _how_to_declare(name: str, declared: Declarations) -> str:
    stem = name.rstrip("0123456789").removesuffix("_")
    if stem != name and (variable := declared.by_name.get(stem)) and variable.word in ("domain", "control"):
        return f"write an entry as {stem}[{name.removeprefix(stem).removeprefix('_') or 'i'}]"
    if name == "t" and not declared.one("time"):
        return "declare time: time t in [0, 1]"
    if name in declared.differentials():
        return "a differential has a meaning only in `dynamics` and `observe`; a derivative is diff(u, x)"
    if name in ("dW", "dB", "dV"):
        return f"declare the noise: noise {name[1:]} in R"
    if name == "dN":
        return "declare the jumps: jump N rate RATE"
    if name in ("dW_t", "dWt", "dB_t", "dBt"):
        return f"write {name[:2]} without the time"
    if re.fullmatch("R[0-9]+", name):
        return f"write the space as R^{name[1:]}"
    unknowns = [statement.name for statement in declared.all("unknown")]
    if (top := re.fullmatch("d2?(.+)", name)) and top[1] in unknowns:
        return f"write a derivative as diff({top[1]}, x) or diff({top[1]}, x, 2), and the normal one as dn({top[1]})"
    if name[0] == "Δ" and name[1:] in unknowns:
        return f"write laplacian({name[1:]})"
    if name == "T" and not declared.one("time") and declared.one("control"):
        return "write a transpose as transpose(A), and a quadratic form as x @ Q @ x"
    if name.partition("_")[0] in unknowns:
        return f"write a derivative as diff({name.partition('_')[0]}, x)"
    return ""


def _define(name: str) -> str:
    return f"define it: param {name} = ..., or let {name} = ..."


def _without_repeats(statements: Sequence[Statement], errors: list[MartError]) -> list[Statement]:
    first: dict[str, Statement] = {}
    kept = []
    for statement in statements:
        claims = list(_claims(statement))
        if repeated := next((claim for claim in claims if claim in first), None):
            span = statement.names[0].span if statement.names else statement.span
            message = f"{repeated} is already given on line {first[repeated].span.line}"
            errors.append(MartError(message, span, "remove one of the two" + ", or rename it" * ("name" in repeated)))
        elif len(set(statement.parameters)) < len(statement.parameters) or len(set(claims)) < len(claims):
            errors.append(MartError("a parameter is named twice", statement.span, "give each its own name"))
            kept.append(statement)
        else:
            kept.append(statement)
            first.update(dict.fromkeys(claims, statement))
    return kept


def _claims(statement: Statement) -> Iterator[str]:
    yield from (f"the name `{name}`" for name in _declared_names(statement))
    if statement.word in ("report", "eigenvalue"):
        yield f"a result named `{statement.name}`"
    if statement.word == "fit":
        yield from (f"a result named `{name.text}`" for name in statement.names)
    if statement.word == "dynamics":
        yield f"`{statement.name}`"
    if statement.word in ("initial", "terminal", "guess"):
        yield f"`{statement.word} {statement.name}`"
    if statement.word == "observe":
        yield f"the observation `{statement.bindings[0].name.text}`"
    if statement.word.startswith("stop"):
        yield "`stop`"
    if statement.word in _ONCE:
        yield f"`{statement.word}`"


def _in_order(
    needs: dict[Statement, tuple[Statement, ...]], errors: list[MartError]
) -> dict[Statement, tuple[Statement, ...]]:
    """Drops each cycle, and whatever needs a statement that is not sound."""
    while True:
        try:
            order = list(TopologicalSorter(needs).static_order())
            break
        except CycleError as found:
            cycle: list[Statement] = found.args[1][:0:-1]
            head = cycle.index(min(cycle, key=lambda statement: statement.span.line))
            cycle = cycle[head:] + cycle[: head + 1]
            path = " -> ".join(statement.name for statement in cycle[:12]) + " -> ..." * (len(cycle) > 12)
            remedy = "define one of them without the others"
            errors.append(MartError(f"circular definition: {path}", cycle[0].names[0].span, remedy))
            needs = {statement: needed for statement, needed in needs.items() if statement not in cycle}
    sound: dict[Statement, tuple[Statement, ...]] = {}
    depths: dict[Statement, int] = {}
    for statement in order:
        if statement in needs and all(other in sound for other in needs[statement]):
            depths[statement] = 1 + max((depths[other] for other in needs[statement]), default=0)
            if depths[statement] <= limits.NESTING:
                sound[statement] = needs[statement]
            else:
                message = f"this ends too long a chain of definitions: the limit is {limits.NESTING}"
                errors.append(MartError(message, statement.span, "use a `for` in place of a line for each step"))
    return sound
