"""Sums in normal form, and rewriting that keeps them so.

In normal form a sum has one term, holds no factor that could stand outside it, and no delta that could end it.
"""

from collections.abc import Callable, Iterator, Mapping
from itertools import pairwise

import sympy
from sympy import Add, Mul, S

from martdsl.symbolic.algebra.leaves import Expr, Index, free_indices, fresh, is_constant, is_number, whole
from martdsl.symbolic.algebra.nodes import Binder, Delta, Indicator, Node, Pieces, Product, Step, Sum, Table


def subexpressions(*roots: Expr) -> Iterator[Expr]:
    """Each distinct part once, a whole before its parts."""
    seen, pending = set(), list(reversed(roots))
    while pending:
        if (expr := pending.pop()) not in seen:
            seen.add(expr)
            yield expr
            pending += reversed(expr.args)


def rewrite(expr: Expr, rule: Callable[[Expr], Expr], touches: Callable[[Expr], object] = lambda _: True) -> Expr:
    """Applies `rule`, which returns None to leave a node, from the leaves up, in the parts that `touches` picks."""
    done: dict[Expr, Expr] = {}

    def visit(node: Expr) -> Expr:
        if node not in done:
            if not touches(node):
                return node
            if isinstance(node, Binder):
                index, body = node.opened()
                changed = visit(body)
                rebuilt = node if changed is body else bind(type(node), index, changed)
            elif node.is_Mul and any(visit(mask) == 0 for mask in split_indicators(node)[0]):
                rebuilt = S.Zero  # even if another factor is now 1/0
            else:
                args = [visit(arg) for arg in node.args]
                rebuilt = (
                    node if all(new is old for new, old in zip(args, node.args, strict=True)) else node.func(*args)
                )
            replaced = rule(rebuilt)
            done[node] = rebuilt if replaced is None else replaced
        return node if done[node] == node else done[node]

    return visit(expr)


def reindex(expr: Expr, positions: Mapping[Index, Expr]) -> Expr:
    """Puts positions in the place of free indices, all at once."""
    moved = {index: S(position) for index, position in positions.items() if index != position}
    distinct = len({moved.get(index, index) for index in free_indices(expr)}) == len(free_indices(expr))
    if distinct and all(isinstance(new, Index) and new.size == old.size for old, new in moved.items()):
        return expr.xreplace(moved)
    # Rebuilding a sum must not meet a new index that is also an old one.
    apart = {index: fresh(index.size) for index in moved}
    final = {apart[index]: position for index, position in moved.items()}
    return rewrite(expr.xreplace(apart), final.get, lambda node: not free_indices(node).isdisjoint(final))


def bind(kind: type[Binder], index: Index, body: Expr) -> Expr:
    """The reduction of `body` over `index`, simplified."""
    if kind is Sum:
        return total(index, body)
    if kind is Table:
        return Table.over(index, body)
    if whole(index.size) < 1:
        return S(kind.neutral)
    if index.size == 1:
        return reindex(body, {index: 1})
    if index not in free_indices(body):
        return body**index.size if kind is Product else body
    return kind.over(index, body)


def total(index: Index, body: Expr) -> Expr:
    """The sum of `body` as `index` runs."""
    if whole(index.size) < 1:
        return S.Zero
    if index.size == 1:
        return reindex(body, {index: 1})
    return Add(*(_total_of_term(index, term) for term in Add.make_args(body)))


def _total_of_term(index: Index, term: Expr) -> Expr:
    inside, outside = sympy.sift(Mul.make_args(term), lambda factor: index in free_indices(factor), binary=True)
    if not inside:
        return term * index.size
    bases = [_primitive(factor, turn=True)[1].as_base_exp()[0] for factor in inside]
    turned = [bases.count(base) > 1 for base in bases]  # else a bracket stays the way round that it was written
    weights, cores = zip(*map(_primitive, inside, turned), strict=True)
    return Mul(*outside, *weights, _total_of_factors(index, list(Mul.make_args(Mul(*cores)))))


def _primitive(factor: Expr, turn: bool) -> tuple[Expr, Expr]:
    """Takes out the number that SymPy multiplies into a bracket, so that (a - b)*(2*b - 2*a) becomes a square."""
    base, exponent = factor.as_base_exp()
    if not (base.is_Add and exponent.is_Integer):
        return S.One, factor
    sizes = {abs(term.as_coeff_Mul()[0]) for term in base.args}
    sign = -1 if (turn or exponent.is_even) and base.could_extract_minus_sign() else 1
    weight = sign * (sizes.pop() if len(sizes) == 1 else S.One)
    return weight**exponent, (base / weight) ** exponent


def _total_of_factors(index: Index, factors: list[Expr]) -> Expr:
    body = Mul(*factors)
    for factor in factors:
        if isinstance(factor, Delta) and (root := solve_for(index, factor.args[0])) is not None:
            within = Step(root - 1) * Step(index.size - root)
            return within * reindex(body, {index: root}) if within != 0 else S.Zero
    if len(parts := stretches(index, breaks(index, body))) > 1:
        return Add(*(total(part, reindex(body, {index: part + start})) for part, start in parts))
    for place, factor in enumerate(factors):
        others = Mul(*factors[:place], *factors[place + 1 :])
        if isinstance(factor, Pieces) and any(_has_delta(index, piece) for piece in factor.pieces):
            return factor.with_pieces([total(index, others * piece) for piece in factor.pieces])
        base, exponent = factor.as_base_exp()
        if base.is_Add and exponent in (1, 2) and (_has_delta(index, base) or _separates(factor, others)):
            others *= base ** (exponent - 1)
            return Add(*(total(index, others * term) for term in base.args))
    if body.is_Add:
        return total(index, body)
    return Sum.over(index, body)


def _has_delta(index: Index, expr: Expr) -> bool:
    """Multiplying out would bring a delta in this index to the top."""
    if index not in free_indices(expr):
        return False
    if expr.is_Add or expr.is_Mul or isinstance(expr, Pieces):
        return any(_has_delta(index, arg) for arg in expr.args)
    return isinstance(expr, Delta)


def _separates(factor: Expr, others: Expr) -> bool:
    """The factor is a varying matrix, and multiplying it out would leave only vectors and constant matrices."""

    def splits(expr: Expr) -> bool:
        if len(free_indices(expr)) < 2 or is_constant(expr):
            return True
        return isinstance(expr, Sum) or ((expr.is_Add or expr.is_Mul) and all(map(splits, expr.args)))

    base, exponent = factor.as_base_exp()
    # The square of a plain difference, such as x[i] - x[j], would lose its digits.
    if exponent == 2 and all(len(free_indices(term)) < 2 for term in base.args):
        return False
    return len(free_indices(base)) > 1 and not is_constant(base) and splits(base) and splits(others)


def solve_for(index: Index, expr: Expr) -> Expr:
    """The position at which `expr` is 0, if it has the form ±index + rest; else None."""
    for sign in (1, -1):
        if index not in free_indices(rest := expr - sign * index):
            return -sign * rest
    return None


def breaks(index: Index, expr: Expr, kinds: tuple[type[Node], ...] = (Pieces, Step)) -> list[Expr]:
    """The constant positions after which one of these kinds of node changes its form."""
    found = []
    for node in subexpressions(expr):
        if not isinstance(node, kinds) or free_indices(node.args[0]) != {index}:
            continue
        argument = node.args[0]
        rising = index not in free_indices(argument - index)
        for level in node.ends if isinstance(node, Pieces) else (-1, 0) if isinstance(node, Delta) else (-1,):
            if (root := solve_for(index, argument - level)) is not None and is_number(root):
                found.append(root if rising else root - 1)
    return found


def stretches(index: Index, ends: list[Expr]) -> list[tuple[Index, Expr]]:
    """Cuts the range of an index after these positions. Each part has a new index, and starts after a position."""
    inner = {whole(end): end for end in ends if 0 < whole(end) < whole(index.size)}
    edges = [S.Zero, *(inner[key] for key in sorted(inner)), index.size]
    return [(fresh(end - start), start) for start, end in pairwise(edges)]


def position_in(part: Index, start: Expr) -> Expr:
    """The position in the whole range of a stretch's index; a constant if the stretch is one long."""
    return start + (part if part.size != 1 else 1)


def split_indicators(expr: Expr) -> tuple[list[Expr], Expr]:
    """The indicators among the factors, and the product of the rest."""
    indicators, rest = sympy.sift(Mul.make_args(expr), lambda factor: isinstance(factor, Indicator), binary=True)
    return indicators, Mul(*rest) if indicators else expr
