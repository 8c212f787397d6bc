"""How a person would arrange terms and numbers, where SymPy arranges them otherwise. For formulas and for code."""

from collections.abc import Sequence

import sympy
from sympy import Add, Mul, S

from martdsl.symbolic.algebra.leaves import Expr, number
from martdsl.symbolic.algebra.nodes import Indicator

LARGEST_INTEGER = 10**9  # beyond it a number is a float: products of Python integers could overflow a framework's


def as_fraction(value: Expr) -> tuple[int | float, int]:
    """A numerator and a denominator: 1/2 and 2/3, but 0.3 and 1e-21."""
    if value.is_Rational and max(abs(value.p), value.q) <= LARGEST_INTEGER:
        decimal = 10**12 % value.q == 0
        if not decimal or value.q == 1 or (abs(value.p) == 1 and value.q in (2, 4, 8)):
            return value.p, value.q
    return number(value), 1


def is_subtracted(term: Expr) -> bool:
    return bool(term.as_coeff_Mul()[0].is_extended_negative)


def divides(factor: Expr) -> bool:
    return bool(factor.is_Pow and factor.exp.is_Number and factor.exp < 0)


def sides(relation: Expr) -> tuple[Expr, Expr]:
    """`i - j >= 0` has the sides i and j."""
    if relation.rhs == 0 and relation.lhs.is_Add:
        subtracted, added = sympy.sift(relation.lhs.args, is_subtracted, binary=True)
        return Add(*added), -Add(*subtracted)
    return relation.lhs, relation.rhs


def tidy_factors(factors: Sequence[Expr]) -> tuple[Expr, list[Expr]]:
    """The number in a product, with those that SymPy multiplied into its brackets, and the other factors."""
    weight, rest = S.One, []
    for factor in factors:
        for part in (factor.is_Add and common_factors(factor.args)) or [factor]:
            if part.is_Rational or part.is_Float:
                weight *= part
            else:
                rest.append(part)
    return weight, rest


def common_factors(terms: Sequence[Expr]) -> list[Expr] | None:
    """A sum as the factors that all its terms share, and last the sum without them; None if they share none."""
    weights = [term.as_coeff_Mul()[0] for term in terms]
    parts = [Mul.make_args(term.as_coeff_Mul()[1]) for term in terms]
    shared = [f for f in parts[0] if f != 1 and not isinstance(f, Indicator) and all(f in part for part in parts)]
    weight = abs(weights[0]) if len(set(map(abs, weights))) == 1 and weights[0].is_Rational else S.One
    if weight == 1 and not shared:
        return None
    weight = -weight if all(map(is_subtracted, terms)) else weight
    rest = (Mul(own / weight, *(f for f in part if f not in shared)) for own, part in zip(weights, parts, strict=True))
    return [weight, *shared, Add(*rest)]
