"""Tensors as they would stand on paper, in plain text or LaTeX."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from itertools import chain, count

import sympy
from sympy import Add, Mul, S

from martdsl.symbolic.algebra import nodes
from martdsl.symbolic.algebra.calculus import Space
from martdsl.symbolic.algebra.leaves import (
    INFINITY,
    Array,
    Expr,
    Index,
    Leaf,
    Param,
    free_indices,
    fresh,
    is_constant,
    is_number,
    limits,
    whole,
)
from martdsl.symbolic.algebra.opaque import Supplied
from martdsl.symbolic.algebra.sums import breaks, position_in, reindex, stretches, subexpressions
from martdsl.symbolic.algebra.tensor import Tensor
from martdsl.symbolic.display.naming import Definitions
from martdsl.symbolic.display.notation import LATEX, PLAIN
from martdsl.symbolic.display.terms import as_fraction, common_factors, divides, is_subtracted, sides, tidy_factors

Text = tuple[str, int]  # and how tightly it binds
_SUM, _REDUCTION, _PRODUCT, _POWER, _ATOM = range(5)
_MAX_NODES = 3000
_LONGEST_RUN = 6  # equal entries that a list spells out
_FUNCTIONS = {
    "Larger": "max",
    "Smaller": "min",
    "Modulo": "mod",
    "Angle": "atan2",
    "Determinant": "det",
    "Inverse": "inv",
}


class Renderer:
    """`space` names the unknown's derivatives, and `definitions` are the user's `let`s."""

    def __init__(self, space: Space, definitions: Mapping[str, Tensor] | Definitions, latex: bool = False) -> None:
        self._space, self._write = space, LATEX if latex else PLAIN
        self._definitions = definitions if isinstance(definitions, Definitions) else Definitions(definitions)
        self._letters: dict[Index, str] = {}
        self._taken: set[str] = set()

    def name(self, name: str) -> str:
        return self._write.name(name)

    @staticmethod
    def can_show(tensor: Tensor) -> bool:
        return _tree_size(tensor.body) <= _MAX_NODES

    def formula(self, tensor: Tensor) -> str:
        """A vector or matrix that cannot be written whole is written as its general entry, with free i and j."""
        return self._formula(tensor)[0]

    def equation(self, name: str, tensor: Tensor) -> str:
        """`name = formula`, with the name indexed if the formula is. Pass the user's own names through `name`."""
        text, letters = self._formula(tensor, name)
        return f"{self._write('entry', name, ', '.join(letters)) if letters else name} = {text}"

    def _formula(self, tensor: Tensor, defined: str = "") -> tuple[str, list[str]]:
        if not self.can_show(tensor):
            return self._write("too long"), []
        named = self._definitions.restore(tensor).map(_without_normalisers)
        array = nodes.entry_parts(named.body)[0]
        if isinstance(array, Array) and array.definition is not None and self.name(array.name) == defined:
            named = array.definition
        self._letters, self._taken = {}, {leaf.name for leaf in named.body.atoms(Leaf)}
        indices = [fresh(size) for size in tensor.shape]
        if (text := self._whole(named.at(*indices), indices)) is not None:
            return text, []
        letters = [self._letter(index) for index in indices]
        return self._text(named.at(*indices))[0], letters

    def _whole(self, expr: Expr, indices: Sequence[Index]) -> str | None:
        """Without naming the indices, if that can be done."""
        if free_indices(expr).isdisjoint(indices):
            return self._text(expr)[0]
        first, *rest = indices
        if first not in free_indices(expr) and first.size == 1:
            return self._whole(expr, rest)
        if len(parts := stretches(first, breaks(first, expr, (nodes.Pieces,)))) == 1:
            return self._text(expr)[0] if not rest and self._is_vector(expr, first) else None
        items = []
        for part, start in parts:
            piece = reindex(expr, {first: position_in(part, start)})
            repeated = part.size.is_Integer and part.size <= _LONGEST_RUN and part not in free_indices(piece)
            items += [self._whole(piece, rest)] * int(part.size) if repeated else [self._whole(piece, [part, *rest])]
        return None if None in items else self._write("list", ", ".join(map(str, items)))

    def _is_vector(self, expr: Expr, index: Index) -> bool:
        """The index only picks the entries of whole vectors, and rows of matrices that multiply them."""
        if index not in free_indices(expr):
            return True
        if isinstance(expr, nodes.Entry):
            array, positions = nodes.entry_parts(expr)
            if array.origin is not None and array.origin.origin is None:
                return is_number(positions[-1] - index) and self._block(positions[-1]) is not None
            return positions == (index,) and whole(index.size) == whole(array.shape[0])
        if isinstance(expr, nodes.Sum):
            return self._matrix_product(expr, index) is not None
        if isinstance(expr, Index | nodes.Binder | nodes.Lookup | nodes.Pieces):
            return False
        return all(self._is_vector(arg, index) for arg in expr.args)

    def _matrix_product(self, total: Expr, row: Index) -> tuple[Expr, Expr, bool] | None:
        inner, body = total.opened()
        for factor in Mul.make_args(body):
            array, positions = nodes.entry_parts(factor)
            if len(positions) == 2 and set(positions) == {row, inner} and array.origin is None:
                vector = body / factor
                if row not in free_indices(vector) and self._is_vector(vector, inner) and vector != 1:
                    return array, vector, positions[0] == inner
        return None

    def _block(self, position: Expr) -> Array | None:
        """The variable whose columns the position runs over exactly; for all of them at once, the first."""
        if limits(position) == (1, whole(self._space.dimension)):
            return self._space.variables[0]
        for array, block in zip(self._space.variables, self._space.blocks(), strict=True):
            if array.shape and limits(position) == limits(block.body):
                return array
        return None

    def _letter(self, index: Index) -> str:
        if index not in self._letters:
            unused = (c for c in chain("ijklmn", (f"i{n}" for n in count(2))) if c not in self._taken)
            self._letters[index] = next(c for c in unused if c not in self._letters.values())
        return self._letters[index]

    def _at_least(self, expr: Expr, binding: int) -> str:
        text, own = self._text(expr)
        return text if own >= binding else self._write("brackets", text)

    def _text(self, expr: Expr) -> Text:
        write = self._write
        if isinstance(expr, Index):
            return self._letter(expr), _ATOM
        if expr in (sympy.pi, S.Infinity, INFINITY):
            return write("pi" if expr == sympy.pi else "infinity"), _ATOM
        if isinstance(expr, Leaf | nodes.Entry):
            return self._entry(*nodes.entry_parts(expr))
        if not isinstance(expr, sympy.Expr):
            return self._condition(expr), _SUM
        if expr.is_Add:
            return self._terms(expr)
        if expr.is_Mul or expr.is_Rational or expr.is_Float or divides(expr):
            return self._factors(Mul.make_args(expr))
        if expr.is_Pow:
            return self._power(*expr.args)
        if isinstance(expr, nodes.Reduction):
            return self._reduction(expr)
        if isinstance(expr, nodes.Lookup):
            return self._lookup(expr)
        if isinstance(expr, nodes.Delta):
            return write("delta", *(self._text(side)[0] for side in sides(expr.condition))), _ATOM
        if isinstance(expr, nodes.Indicator):
            return write("indicator", self._condition(expr.condition)), _ATOM
        if isinstance(expr, nodes.Pieces):
            tests = [self._condition(sympy.Le(expr.args[0], end, evaluate=False)) for end in expr.ends]
            *pieces, last = (self._text(piece)[0] for piece in expr.pieces)
            cases = [write("case", piece, test) for piece, test in zip(pieces, tests, strict=True)]
            return write("brackets", write("else").join([*cases, last])), _ATOM
        if isinstance(expr, nodes.Magnitude | sympy.Abs):
            return write("magnitude", self._text(expr.args[0])[0]), _ATOM
        if not expr.args:
            return "e" if expr == sympy.E else str(float(expr)), _ATOM
        return self._call(expr, [self._text(arg)[0] for arg in expr.args]), _ATOM

    def _call(self, node: Expr, arguments: Sequence[str]) -> str:
        name = type(node).__name__
        shown = self.name(node.label) if hasattr(node, "label") else _FUNCTIONS.get(name, name.lower())
        return self._write("call", shown, ", ".join(arguments))

    def _condition(self, expr: Expr) -> str:
        if expr.is_Relational:
            left, right = (self._text(side)[0] for side in sides(expr))
            return f"{left} {self._write(expr.rel_op)} {right}"
        if not expr.args:
            return self.name(str(expr).lower())
        parts = [self._at_least(arg, _SUM if arg.is_Relational else _ATOM) for arg in expr.args]
        return self._write(type(expr).__name__).join(parts)

    def _entry(self, array: Array, positions: Sequence[Expr]) -> Text:
        """An index that has no letter stands for a whole vector."""
        unknown, own, by = array, list(positions), list[Expr]()
        while getattr(unknown, "origin", None) is not None:
            unknown = unknown.origin  # type: ignore[assignment]
            by.insert(0, own.pop())
        text = self.name(unknown.name)
        if own and free_indices(Add(*own)) <= set(self._letters):
            text = self._write("entry", text, ", ".join(self._text(position)[0] for position in own))
        if not by:
            return text, _ATOM
        if not free_indices(by[0]) <= set(self._letters):
            return self._operator("gradient", text, by[0]), _ATOM
        coordinates = list(dict.fromkeys(map(self._coordinate, by)))
        form = "slope" if len(by) == 1 else "curvature" if len(coordinates) == 1 else "mixed"
        return self._write(form, text, *coordinates), _REDUCTION if self._write is PLAIN else _POWER

    def _operator(self, form: str, operand: str, position: Expr) -> str:
        block = self._block(position)
        if block is None or limits(position) == (1, whole(self._space.dimension)):
            return self._write(form, operand)
        return self._write(f"{form} by", operand, self.name(block.name))

    def _coordinate(self, position: Expr) -> str:
        least, greatest = limits(position)
        for array, block in zip(self._space.columns, self._space.blocks(with_time=True), strict=True):
            if limits(block.body)[0] <= least and greatest <= limits(block.body)[1]:
                return self._entry(array, [position - array.column][: len(array.shape)])[0]
        names = ", ".join(self.name(array.name) for array in self._space.variables)
        return self._write("entry", self._write("brackets", names), self._text(position)[0])

    def _terms(self, expr: Expr) -> Text:
        if len(expr.args) > 2 and (factors := common_factors(expr.args)):
            return self._factors(factors)
        terms = sorted(
            expr.args, key=lambda term: (-_order(term), is_constant(term), term.is_Number, is_subtracted(term))
        )
        if is_subtracted(terms[0]) and len(terms) == 2 and not is_subtracted(terms[1]):
            terms.reverse()
        rest = [
            f"- {self._text(-term)[0]}" if is_subtracted(term) else f"+ {self._text(term)[0]}" for term in terms[1:]
        ]
        return " ".join([self._text(terms[0])[0], *rest]), _SUM

    def _factors(self, factors: Sequence[Expr]) -> Text:
        weight, symbolic = tidy_factors(factors)
        top, bottom = as_fraction(weight)
        symbolic.sort(key=lambda factor: (not is_constant(factor), _order(factor), _tree_size(factor)))
        inverted, upright = sympy.sift(symbolic, divides, binary=True)
        above = [self._text(factor) for factor in upright]
        below = [self._text(factor.base**-factor.exp) for factor in inverted]
        above[:0] = [self._decimal(abs(top))] if abs(top) != 1 or not above else []
        below[:0] = [self._decimal(bottom)] if bottom != 1 else []
        text, binding = self._side_by_side(above)
        if below:
            under, tightness = self._side_by_side(below)
            if self._write is PLAIN:
                text = text if binding >= _PRODUCT else self._write("brackets", text)
                under = under if tightness > _PRODUCT else self._write("brackets", under)
            text, binding = self._write("fraction", text, under), _REDUCTION if self._write is PLAIN else _PRODUCT
        if top < 0:
            return f"-{text if binding > _SUM else self._write('brackets', text)}", _SUM
        return text, binding

    def _side_by_side(self, parts: Sequence[Text]) -> Text:
        if len(parts) == 1:
            return parts[0]
        needs = [_PRODUCT] * (len(parts) - 1) + [_REDUCTION]
        texts = [
            text if own >= need else self._write("brackets", text)
            for (text, own), need in zip(parts, needs, strict=True)
        ]
        return self._write("times").join(texts), _REDUCTION if parts[-1][1] == _REDUCTION else _PRODUCT

    def _decimal(self, value: float) -> Text:
        digits, _, exponent = f"{value:.12g}".partition("e")
        return (self._write("scientific", digits, int(exponent)), _PRODUCT) if exponent else (digits, _ATOM)

    def _power(self, base: Expr, exponent: Expr) -> Text:
        if isinstance(base, nodes.Sum) and (length := self._norm(base)):
            return self._raised(length, 2 * exponent)
        if exponent == S.Half:
            return self._write("root", self._text(base)[0]), _ATOM
        return self._raised(self._at_least(base, _ATOM), exponent)

    def _raised(self, base: str, exponent: Expr) -> Text:
        if exponent in (1, 2, 3):
            return (
                (base, _ATOM) if exponent == 1 else (self._write("square" if exponent == 2 else "cube", base), _POWER)
            )
        return self._write("power", base, self._at_least(exponent, _ATOM if self._write is PLAIN else _SUM)), _POWER

    def _norm(self, total: Expr) -> str | None:
        index, body = total.opened()
        if body.is_Pow and body.exp == 2 and free_indices(body) == {index} and self._is_vector(body, index):
            return self._write("magnitude", self._text(body.base)[0])
        return None

    def _reduction(self, expr: Expr) -> Text:
        index, body = expr.opened()
        if isinstance(expr, nodes.Sum):
            if length := self._norm(expr):
                return self._raised(length, S(2))
            for row in free_indices(expr) - set(self._letters):
                if found := self._matrix_product(expr, row):
                    matrix = (
                        self._write("transposed", self.name(found[0].name)) if found[2] else self.name(found[0].name)
                    )
                    return self._side_by_side([(matrix, _ATOM), self._text(found[1])])[0], _REDUCTION
            array, at = nodes.entry_parts(body)
            if len(at) == 2 and at[0] == at[1] and array.origin and array.origin.origin and self._block(at[0]):
                return self._operator("laplacian", self.name(array.origin.origin.name), at[0]), _ATOM
        if free_indices(body) == {index} and self._is_vector(body, index):
            if isinstance(expr, nodes.Sum) and body.is_Mul:
                *first, last = sorted(body.args, key=lambda factor: (not is_constant(factor), _order(factor)))
                return self._write("dot", self._at_least(Mul(*first), _POWER), self._at_least(last, _POWER)), _REDUCTION
            if isinstance(expr, nodes.Least | nodes.Greatest):
                name = "min" if isinstance(expr, nodes.Least) else "max"
                return self._write("call", name, self._text(body)[0]), _ATOM
        letter = self._letter(index)
        text = self._write(type(expr).__name__, letter, self._text(index.size)[0], self._at_least(body, _REDUCTION))
        del self._letters[index]
        return text, _REDUCTION

    def _lookup(self, expr: Expr) -> Text:
        body, *positions = expr.args
        places, own = [self._text(position)[0] for position in positions], []
        while isinstance(body, nodes.Table):
            index, body = body.opened()
            own.append(index)
        letters = [self._letter(index) for index in own]
        if isinstance(expr, nodes.Others):
            text = self._write("Others", letters[0], places[0], self._at_least(body, _REDUCTION))
        elif isinstance(expr, Supplied):
            text, rank = self._call(expr, [self._whole(body, own) or self._matrix(body, own)]), len(expr.result)
            text = self._write("entry", text, ", ".join(places[:rank])) if rank else text
            for place in places[rank:]:
                text = self._write("entry", self._write("brackets", self._write("gradient", text)), place)
        else:
            text = self._call(expr, [self._matrix(body, own)])
            text = self._write("entry", text, ", ".join(places)) if places else text
        for index in own:
            del self._letters[index]
        return text, _REDUCTION if isinstance(expr, nodes.Others) else _ATOM

    def _matrix(self, entry: Expr, indices: list[Index]) -> str:
        """Without its indices where it has a name, or is a function of a matrix."""
        array, at = nodes.entry_parts(entry)
        if list(at) == indices and array.origin is None:
            return self.name(array.name)
        if isinstance(entry, nodes.Inverse | nodes.Cholesky) and list(entry.args[1:]) == indices:
            own, inner = nodes.opened_tables(entry.args[0])
            if free_indices(inner) <= set(own):
                return self._call(entry, [self._matrix(inner, list(own))])
        letters = ", ".join(map(self._letter, indices))
        return self._write("entry", self._write("list", self._text(entry)[0]), letters)


def _order(expr: Expr) -> int:
    """0 without the unknown, 1 with its value, and so on: the highest derivatives lead a sum, and end a product."""
    arrays = [node for node in subexpressions(expr) if isinstance(node, Array) and node.follows_point]
    return max((1 + bool(array.origin) + bool(array.origin and array.origin.origin) for array in arrays), default=0)


@lru_cache(maxsize=1 << 14)
def _tree_size(expr: Expr) -> int:
    return 1 + sum(map(_tree_size, expr.args))


def _without_normalisers(expr: Expr) -> Expr:
    """Each normal law of a mixture has a constant of this one name, so they are shown as numbers."""
    ours = [param for param in expr.atoms(Param) if param.name == "log_normaliser" and param.span is None]
    return expr.xreplace({param: sympy.Rational(f"{param.value:.6g}") for param in ours})
