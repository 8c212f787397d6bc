"""The `solver` statement."""

from martdsl.errors import MartError
from martdsl.language import syntax
from martdsl.language.names import is_bare_setting
from martdsl.language.settings import check_key, checked_setting
from martdsl.symbolic.algebra.tensor import join
from martdsl.symbolic.kinds.draft import Draft
from martdsl.symbolic.lowering.guards import blame, require_only
from martdsl.symbolic.lowering.placeholders import flattened


def add_setting(draft: Draft, binding: syntax.Binding) -> None:
    key, node = binding.name.text, binding.value
    check_key(key, binding.name.span)
    lines = draft.problem.declared.all("solver")
    if next(other for line in lines for other in line.bindings if other.name.text == key) is not binding:
        raise MartError(f"`{key}` is set twice", binding.name.span, "remove one of the two")
    with blame(node.span):
        if is_bare_setting(binding):
            word = node.text if isinstance(node, syntax.String) else node.source
            if word != "auto":
                draft.set(settings={**draft.outline.settings, key: checked_setting(key, word)})
        elif key == "basis":
            _add_basis(draft, node)
        else:
            value = draft.problem.lowering.constant(node, f"`{key}`")
            number = value.describe() if value.shape else float(value.evaluate())
            draft.set(settings={**draft.outline.settings, key: checked_setting(key, number)})


def _add_basis(draft: Draft, node: syntax.Node) -> None:
    """A list may mix scalars and vectors, as in `[x, x^3, norm(x)^2]`."""
    spelt_out = isinstance(node, syntax.Vector) and not isinstance(node.items[0], syntax.Comprehension)
    parts = [draft.problem.lowering.value(item) for item in (node.children() if spelt_out else [node])]
    basis = join([flattened(part) for part in parts])
    require_only(basis, draft.space.variables, "a basis")
    if basis.is_constant:
        raise MartError("a basis must list functions of the domain variables", remedy="write, say: basis = [x, x^3]")
    draft.add("basis", (), basis, "The Galerkin basis.", node.span)
    draft.add("basis_gradient", (), draft.space.gradient(basis), "The gradient of each function of the basis.", None)
