"""What linearising the equation about a field leaves out of its error."""

import math

import numpy as np

from martdsl.estimate.approximation import Approximation
from martdsl.problem.operators import Linearised
from martdsl.symbolic.outline import Floats

POINTS = 512
MILD_EXPONENT = 0.5  # of Cole and Hopf's transform times a path's scatter: up to it, the exponential mean is steady
LEFT_BY_TRANSFORM = 0.02  # of the second-order term, which `exponential_mean` has but for the noise of the time grid
THOROUGH = 6  # times the usual effort of the search for the best control
CONVEX_SHARE = 0.99  # of the points at which the Hamiltonian must have a minimum


class Remainder:
    def __init__(self, answer: Approximation, rng: np.random.Generator) -> None:
        self.trial, self.problem, self.rng = answer.trial, answer.problem, rng
        transformable = not (self.problem.equation.linear or self.problem.ergodic or self.problem.boundary.has_soft)
        self.exponent = (answer.program.facts.cole_hopf or 0.0) if transformable else 0.0

    def bound(self, size: float, scatter: float, lifetime: float, visited: Floats) -> float:
        """The equation's second difference over an error of the measured size, for as long as the paths live.

        `scatter`, the deviation of one path's sum, measures the error's gradient: its square is the mean of
        `2 grad(e) . a grad(e)` summed along the path.
        """
        if self.problem.form == "log":
            return scatter**2
        if self.problem.equation.linear:
            return 0.0
        x = self.rng.choice(visited, POINTS)
        local = self.trial.linearise(x)
        height = float(np.hypot(size, scatter))
        step = self._random_gradients(local)
        step *= scatter / np.sqrt(lifetime * np.mean(2 * local.metric.across(step)) + 1e-300)
        second_order = lifetime * np.mean(np.abs(self._second_difference(x, local, height, step)))  # twice the term
        if self.exponent and abs(self.exponent) * scatter < MILD_EXPONENT:
            second_order *= LEFT_BY_TRANSFORM
        through_noise = self.problem.varying_diffusion * 2 * height**2 / self.problem.scales.unit
        return float(second_order + through_noise + lifetime * self._control_gap(x, local))

    def exponential_mean(self, errors: Floats, odds: Floats) -> Floats:
        """Values whose mean is log(mean(exp(γe)))/γ, which by Cole and Hopf's transform is the error exactly."""
        if not self.exponent:
            return errors
        mean = np.logaddexp.reduce(self.exponent * errors + np.log(odds / odds.sum())) / self.exponent
        return np.asarray(mean + np.expm1(self.exponent * (errors - mean)) / self.exponent)

    def _random_gradients(self, local: Linearised) -> Floats:
        step = self.rng.standard_normal(local.gradient.shape) / self.problem.scales.length
        step[:, self.problem.dimension :] = 0
        return np.asarray(step)

    def _second_difference(self, x: Floats, local: Linearised, height: float, step: Floats) -> Floats:
        low, middle, high = (
            self.trial.lower_order(x, local.value + side * height, local.gradient + side * step) for side in (-1, 0, 1)
        )
        return np.asarray(low - 2 * middle + high)

    def _control_gap(self, x: Floats, local: Linearised) -> float:
        """How much lower a longer search takes the Hamiltonian. Where it has no minimum, the value has no bound."""
        module, control = self.problem.module, self.problem.outline.control
        if control is None or (control.closed_form and not control.in_diffusion):
            return 0.0
        state = x, local.value, local.gradient, self.trial.field.hessian(x)[:, 0] if control.in_diffusion else None
        usual, thorough = (module.best(*state, effort) for effort in (1, THOROUGH))
        if control.in_diffusion and np.mean(module.is_minimum(state, usual)) < CONVEX_SHARE:
            return math.inf
        return 2 * float(np.mean(np.abs(module.hamiltonian(*state, usual) - module.hamiltonian(*state, thorough))))
