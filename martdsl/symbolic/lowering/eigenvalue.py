"""An eigenvalue that enters as a power, as a frequency's square or a reactor's 1/k. The solver finds that power."""

from dataclasses import dataclass

import sympy

from martdsl.symbolic.algebra.leaves import Array
from martdsl.symbolic.algebra.nodes import Magnitude, Sign
from martdsl.symbolic.algebra.sums import rewrite
from martdsl.symbolic.algebra.tensor import Tensor

# How each power is named among the results, and in generated code.
_NAMES = {1: ("{}", "{}"), 2: ("{}^2", "{}_squared"), -1: ("1/{}", "inverse_{}"), -2: ("1/{}^2", "inverse_{}_squared")}


@dataclass(frozen=True)
class Power:
    exponent: int = 1

    def label(self, name: str) -> str:
        return _NAMES[self.exponent][0].format(name)

    def identifier(self, name: str) -> str:
        return _NAMES[self.exponent][1].format(name)

    def root(self, found: Tensor) -> Tensor:
        """A negative square gives a negative root: rounding must not turn a zero frequency into NaN."""
        if self.exponent % 2:
            return found.map(lambda entry: entry**self.exponent)
        return found.map(lambda entry: Sign(entry) * Magnitude(entry) ** sympy.Rational(1, self.exponent))


def without_power(residual: Tensor, eigenvalue: Array) -> tuple[Tensor, Power]:
    """If the eigenvalue occurs in one power only, the residual in which its symbol stands for that power."""
    for exponent in _NAMES.keys() - {1}:
        if residual.body.has(power := eigenvalue**exponent):
            elsewhere = Tensor(residual.shape, rewrite(residual.body, {power: sympy.S.Zero}.get))
            if not elsewhere.depends_on(eigenvalue):
                return Tensor(residual.shape, rewrite(residual.body, {power: eigenvalue}.get)), Power(exponent)
    return residual, Power()
