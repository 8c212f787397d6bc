"""The `dynamics` statements: a drift, a coefficient for each noise, and their generator."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from martdsl.errors import MartError
from martdsl.symbolic.algebra.calculus import diff, partial
from martdsl.symbolic.algebra.leaves import Array, Expr, fresh
from martdsl.symbolic.algebra.linalg import dot
from martdsl.symbolic.algebra.sums import total
from martdsl.symbolic.algebra.tensor import Tensor


@dataclass(frozen=True)
class Increment:
    """`drift*dt + shock`. A noise's coefficient has the axes of the increment, then those of the noise."""

    drift: Tensor
    shock: Tensor
    coefficients: Mapping[Array, Tensor]
    jumps: Mapping[Array, Tensor] = field(default_factory=dict)  # the coefficient of each `dN`

    @staticmethod
    def of(expression: Tensor, dt: Array, noises: list[Array], counters: Sequence[Array] = ()) -> "Increment":
        present = [noise for noise in noises if expression.depends_on(noise)]
        drift, coefficients = partial(expression, dt), {noise: partial(expression, noise) for noise in present}
        jumps = {counter: partial(expression, counter) for counter in counters if expression.depends_on(counter)}
        if any(part.depends_on(dt, *present, *jumps) for part in (drift, *coefficients.values(), *jumps.values())):
            raise MartError("this is not linear in dt and the noise", remedy="give each term one differential")
        if not expression.substitute(dict.fromkeys([dt, *present, *jumps], 0)).is_zero:
            raise MartError("a term has no differential", remedy="multiply each term by dt, or by a noise such as dW")
        return Increment(drift, expression.substitute(dict.fromkeys([dt, *jumps], 0)), coefficients, jumps)

    def covariance(self, other: "Increment") -> Tensor:
        """Per unit of time, with the axes of this increment and then those of the other."""
        rank = self.drift.rank

        def entry(*at: Expr) -> Expr:
            terms = []
            for noise in (noise for noise in self.coefficients if noise in other.coefficients):
                along = [fresh(size) for size in noise.shape]
                term = self.coefficients[noise].at(*at[:rank], *along) * other.coefficients[noise].at(
                    *at[rank:], *along
                )
                terms.append(total(along[0], term) if along else term)
            return sum(terms)

        return Tensor.build(self.drift.shape + other.drift.shape, entry)


def generator(
    increments: Mapping[Array, Increment], function: Tensor, diff: Callable[[Tensor, Tensor], Tensor] = diff
) -> Tensor:
    """`drift · grad f + covariance : hessian f / 2`, given each domain variable's increment."""
    if function.shape:
        return Tensor.build(function.shape, lambda *at: generator(increments, Tensor.of(function.at(*at)), diff).body)
    result = Tensor.of(0)
    for variable, increment in increments.items():
        slope = diff(function, Tensor.of(variable))
        result += dot(increment.drift, slope)
        for other, other_increment in increments.items():
            result += dot(increment.covariance(other_increment), diff(slope, Tensor.of(other))) / 2
    return result
