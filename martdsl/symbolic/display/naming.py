"""Puts the user's names back where their definitions turn up in a derived expression."""

from collections.abc import Iterator, Mapping

from sympy import Add, Mul, S

from martdsl.symbolic.algebra.leaves import Array, Expr, arrays_in, free_indices
from martdsl.symbolic.algebra.nodes import Entry
from martdsl.symbolic.algebra.sums import rewrite, subexpressions
from martdsl.symbolic.algebra.tensor import Tensor


class Definitions:
    """Each restored name is an `Array` whose `definition` may use the names of smaller definitions."""

    def __init__(self, definitions: Mapping[str, Tensor]) -> None:
        self._arrays: list[Array] = []
        for name, tensor in sorted(definitions.items(), key=lambda item: len(list(subexpressions(item[1].body)))):
            if not tensor.is_constant and tensor.is_closed and tensor.rank < 2 and not _is_plain(tensor.body):
                by_point = any(array.varies == "by point" for array in tensor.arrays)
                array = Array(name, tensor.shape, "by point" if by_point else "by call")
                array.definition = self.restore(tensor)
                self._arrays.append(array)

    def restore(self, tensor: Tensor) -> Tensor:
        body = tensor.body
        for array in self._arrays:
            body = _restore(body, array)
        return Tensor(tensor.shape, body)


def _is_plain(expr: Expr) -> bool:
    """A multiple of one entry is no longer than a name for it."""
    return isinstance(_core(expr), Array | Entry)


def _core(expr: Expr) -> Expr:
    return expr.as_coeff_Mul()[1] if expr.is_Mul else expr


def _restore(expr: Expr, array: Array) -> Expr:
    needed = array.definition.arrays

    def rule(node: Expr) -> Expr:
        for positions in _candidates(node, array):
            if (found := _replaced(node, array.definition.at(*positions), Entry(array, *positions))) is not None:
                return found
        return None

    return rewrite(expr, rule, lambda node: needed <= arrays_in(node))


def _candidates(node: Expr, array: Array) -> Iterator[tuple[Expr, ...]]:
    """The positions at which the array could occur in this node."""
    if not array.shape:
        yield ()
    elif node.func == array.definition.body.func or node.func == _core(array.definition.body).func:
        # Where the definition reads a whole vector entry by entry, any valid position of that one is valid here.
        entries = [part.args for part in subexpressions(array.definition.body) if isinstance(part, Entry)]
        entrywise = any(args[1:] == array.definition.axes and args[0].shape == array.shape for args in entries)
        indices = sorted(free_indices(node), key=str)
        yield from ((index,) for index in indices if entrywise or index.size == array.shape[0])


def _replaced(node: Expr, definition: Expr, name: Expr) -> Expr:
    """The node in terms of the name, if it holds a multiple of the definition among its terms or factors."""
    if definition.is_Add:
        if not node.is_Add:
            return None
        have, wanted = node.as_coefficients_dict(), definition.as_coefficients_dict()
        ratios = {S(have.get(term, 0)) / weight for term, weight in wanted.items()}
        if len(ratios) > 1 or 0 in ratios:
            return None
        return Add(ratios.pop() * name, *(weight * term for term, weight in have.items() if term not in wanted))
    weight, core = definition.as_coeff_Mul() if definition.is_Mul else (S.One, definition)
    if node == definition:
        return name
    if (
        node.is_Mul
        and set(Mul.make_args(core)) <= set(node.args)
        and (core.is_Mul or node.args[0] in (weight, -weight))
    ):
        return Mul(name / weight, *(factor for factor in node.args if factor not in Mul.make_args(core)))
    return None
