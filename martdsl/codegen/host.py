"""NumPy in the place of a backend, for work that is not worth the seconds that a framework takes to start."""

from collections.abc import Callable
from typing import Any, cast

import numpy as np

from martdsl.backend import Backend, Dialect

HOST = Dialect(
    framework="NumPy",
    preamble=(
        "import numpy as np",
        "import scipy",
        "from martdsl.numerics.duals import differentiated",
        "from martdsl.numerics.intervals import bounded",
        "from martdsl.numerics.splines import Spline",
    ),
    prefix="np",
    spellings={
        **{name: f"scipy.special.{name}({{0}})" for name in ("erf", "erfc", "digamma")},
        "lgamma": "scipy.special.gammaln({0})",
        "zeta": "scipy.special.zeta({0}, {1})",
        "derivative": "differentiated({0})",
        # These two let the module run on intervals.
        "spline": "Spline({0}, {1})",
        "supplied": "bounded({0})",
    },
)


class _Host:
    """The part of a backend that evaluation uses. It cannot train."""

    name, device, dialect, xp = "numpy", "cpu", HOST, np
    asarray = to_numpy = stop_gradient = staticmethod(np.asarray)

    def version(self) -> str:
        return str(np.__version__)

    def active(self) -> Any:
        return np.errstate(all="ignore")  # the frameworks give NaN and infinities without a word

    def compile(self, function: Callable[..., Any]) -> Callable[..., Any]:
        return function


def host_backend() -> Backend:
    return cast(Backend, _Host())
