"""A third party's backend: plain NumPy, enough for every method that does not differentiate."""

from contextlib import nullcontext
from functools import reduce

import numpy as np
import scipy

from martdsl.backend import Dialect
from martdsl.errors import UnsupportedError


class NumpyBackend:
    name = "numpy"
    dialect = Dialect(
        framework="NumPy",
        preamble=("import numpy", "import scipy"),
        prefix="numpy",
        spellings={"erf": "scipy.special.erf({0})", "erfc": "scipy.special.erfc({0})"},
    )
    xp = np
    device = "cpu"
    active = nullcontext
    asarray = to_numpy = stop_gradient = staticmethod(np.asarray)
    erf = staticmethod(scipy.special.erf)
    einsum = staticmethod(np.einsum)
    key = staticmethod(int)

    def __init__(self, device=None):
        if device not in (None, "cpu"):
            raise UnsupportedError("NumPy runs only on the CPU")

    def devices(self):
        return ["cpu"]

    def version(self):
        return np.__version__

    def compile(self, function):
        return function

    def scan(self, step, state, inputs):
        return reduce(step, inputs, state)

    def value_and_grad(self, function):
        raise UnsupportedError("NumPy cannot differentiate", remedy="use the jax or torch backend")

    def vjp(self, function, argument):
        return self.value_and_grad(function)

    def split(self, key, count):
        return np.random.SeedSequence(key).generate_state(count).tolist()

    def normal(self, key, shape):
        return np.random.default_rng(key).standard_normal(shape)

    def uniform(self, key, shape):
        return np.random.default_rng(key).random(shape)

    def cholesky(self, matrix):
        try:
            return np.linalg.cholesky(matrix)
        except np.linalg.LinAlgError:
            return np.full_like(matrix, np.nan)

    def cholesky_solve(self, factor, right):
        return scipy.linalg.cho_solve((factor, True), right, check_finite=False)
