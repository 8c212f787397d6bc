"""Which parameters can be arguments of the generated functions: all that do not decide the form of the code."""

from collections.abc import Iterable, Iterator, Mapping

from martdsl.symbolic.algebra import nodes
from martdsl.symbolic.algebra.leaves import Array, Expr, Index, Leaf, Param
from martdsl.symbolic.algebra.opaque import Interpolated
from martdsl.symbolic.algebra.sums import subexpressions
from martdsl.symbolic.algebra.tensor import Tensor
from martdsl.symbolic.module import Columns, Module


def free_parameters(module: Module, named: Mapping[str, Tensor]) -> tuple[Leaf, ...]:
    """Those `named` that set no size or position. A whole exponent stays fixed too for speed."""
    tensors = [*module.params, *(tensor for function in module.functions for tensor in function.results)]
    arguments = (argument for function in module.functions for argument in function.arguments)
    arrays = [array for item in arguments for array in (item.arrays if isinstance(item, Columns) else [item])]
    sizes = [size for tensor in tensors for size in tensor.shape]
    parts = list(with_definitions([*arrays, *(tensor.body for tensor in tensors)]))
    structure = set(with_definitions([*sizes, *(piece for part in parts for piece in _structure(part))]))
    exponents = set(with_definitions(part.exp for part in parts if part.is_Pow and part.exp.is_integer))
    leaves = (leaf for name, tensor in named.items() for leaf in tensor.body.atoms(Leaf) if leaf.name == name)
    return tuple(leaf for leaf in leaves if leaf not in structure and leaf not in exponents)


def with_definitions(roots: Iterable[Expr]) -> Iterator[Expr]:
    """Every part of these expressions, and of the definitions of the constants in them."""
    seen: set[Expr] = set()
    pending = list(roots)
    while pending:
        parts = [part for part in subexpressions(*pending) if part not in seen]
        seen.update(parts)
        yield from parts
        pending = [part.definition for part in parts if isinstance(part, Param)]
        pending += [part.definition.body for part in parts if isinstance(part, Array) and part.definition]


def _structure(part: Expr) -> Iterable[Expr]:
    """What the node's code is made from, besides its operands."""
    match part:
        case Index():
            return [part.size]
        case Array():
            return part.shape
        case nodes.Entry() | nodes.Lookup():
            return tuple(part.args[1:])
        case nodes.Delta() | nodes.Step():
            return tuple(part.args)
        case Interpolated():
            return part.sources
        case nodes.Pieces():
            return [part.args[0], *part.ends]
    return ()
