"""What linearising the equation about the network leaves out of the error."""

import numpy as np

from martdsl.methods.martingale.field import Solved
from martdsl.methods.martingale.increments import Local
from martdsl.symbolic.outline import Floats


class Remainder:
    def __init__(self, solved: Solved, rng: np.random.Generator) -> None:
        self.model, self.host, self.theta, self.rng = solved.model, solved.model.host, solved.theta, rng
        self.varying_noise = self.host.equation.quasilinear or self.host.steers_noise
        self.exponent = self._cole_hopf_exponent(solved.typical[:128])

    def bound(self, size: float, scatter: float, lifetime: float, visited: Floats) -> float:
        """The equation's second difference over an error of the measured size, for as long as the paths live.

        `scatter`, the deviation of one path's sum, measures the error's gradient: its square is the mean of
        `2 grad(e) . a grad(e)` summed along the path.
        """
        if self.model.design.form == "log":
            return scatter**2
        if self.host.equation.linear:
            return 0.0
        x = self.rng.choice(visited, 512)
        local, height = self.host.local(self.theta, x), float(np.hypot(size, scatter))
        step = self._random_gradients(local)
        step *= scatter / np.sqrt(lifetime * np.mean(self._energy(local, step)) + 1e-300)
        second_order = lifetime * np.mean(np.abs(self._second_difference(x, local, height, step)))  # twice the term
        if self.exponent and abs(self.exponent) * scatter < 0.5:
            second_order /= 50  # `exponential_mean` has it, but for the noise of the time grid
        through_noise = self.varying_noise * 2 * height**2 / self.model.design.unit
        return float(second_order + through_noise + lifetime * self._control_gap(x, local))

    def exponential_mean(self, errors: Floats, odds: Floats) -> Floats:
        """Values whose mean is log(mean(exp(γe)))/γ, which by Cole and Hopf's transform is the error exactly."""
        if not self.exponent:
            return errors
        mean = np.logaddexp.reduce(self.exponent * errors + np.log(odds / odds.sum())) / self.exponent
        return np.asarray(mean + np.expm1(self.exponent * (errors - mean)) / self.exponent)

    def _cole_hopf_exponent(self, x: Floats) -> float:
        """γ if the only nonlinearity is `γ grad(u) . a grad(u)` and u itself does not occur; else 0."""
        if self.host.equation.linear or self.varying_noise or self.model.ergodic or self.model.soft_faces:
            return 0.0
        local, ratios = self.host.local(self.theta, x), []
        for size in self.model.design.unit * np.array([0.1, 10.0]):
            step = size * self._random_gradients(local)
            ratios.append(self._second_difference(x, local, size, step) / self._energy(local, step))
        uniform = np.allclose(ratios, np.median(ratios), rtol=1e-4, atol=0) and not np.any(local.potential)
        return float(np.median(ratios)) if uniform else 0.0

    def _random_gradients(self, local: Local) -> Floats:
        step = self.rng.standard_normal(local.gradient.shape) / self.model.design.length
        step[:, self.model.domain.dimension :] = 0
        return np.asarray(step)

    @staticmethod
    def _energy(local: Local, step: Floats) -> Floats:
        return np.asarray(2 * local.inputs.metric.inner(step[:, None], step[:, None])[:, 0])

    def _second_difference(self, x: Floats, local: Local, height: float, step: Floats) -> Floats:
        low, middle, high = (
            self.host.lower_order(self.theta, x, local.value + side * height, local.gradient + side * step)
            for side in (-1, 0, 1)
        )
        return np.asarray(low - 2 * middle + high)

    def _control_gap(self, x: Floats, local: Local) -> float:
        """How much lower a longer search takes the Hamiltonian. Where it has no minimum, the value is not shown."""
        module, control = self.host.place.module, self.host.place.outline.control
        if control is None or (control.closed_form and not control.in_diffusion):
            return 0.0
        state = x, local.value, local.gradient, self.host.hessian(self.theta, x)[:, 0] if control.in_diffusion else None
        usual, thorough = (module.best(*state, effort) for effort in (1, 6))
        if control.in_diffusion and np.mean(module.is_minimum(state, usual)) < 0.99:
            return np.inf
        return 2 * float(np.mean(np.abs(module.hamiltonian(*state, usual) - module.hamiltonian(*state, thorough))))
