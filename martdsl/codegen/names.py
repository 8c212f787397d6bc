"""Makes the user's names and text harmless in Python source."""

import keyword
import re
import unicodedata
from collections.abc import Iterable
from itertools import chain, count

# A solver looks these up in a module, so a constant may not take one even where the function is absent.
_CONTRACT = """
    diffusion diffusion_divergence lower_order drift potential source mass rayleigh channels integrands
    boundary_selected boundary_residual boundary_by_value boundary_by_gradient observable state_drift state_shock
    log_density log_density_gradient basis basis_gradient observation_mean observation_covariance
    running_cost discount_rate optimal_control switches poles
"""
_WITH_DERIVATIVES = ("features", "kinks", "cuts", "boundary_data", "time_data", "hamiltonian")
CONTRACT = frozenset(
    [*_CONTRACT.split(), *(name + end for name in _WITH_DERIVATIVES for end in ("", "_gradient", "_curvature"))]
)
# `with_parameters(...)` makes what each function takes as its argument `params`, which is `DEFAULTS` if left out.
BINDER, PARAMS, DEFAULTS = "with_parameters", "params", "DEFAULTS"
SUPPLIER = "functions"  # the module from which the user's own functions are imported
PYTHON = frozenset(
    [*keyword.kwlist, "math", "base64", "types", "abs", "float", "int", "len", "max", "memoryview", "min", "round"]
)


def identifier(name: str) -> str:
    """As Python would read it: it takes the micro sign and the Greek mu for one name."""
    letters = "".join(c if f"_{c}".isidentifier() else "_" for c in unicodedata.normalize("NFKC", name)).lstrip("_")
    return letters if letters.isidentifier() else f"value_{letters}".rstrip("_")


class Scope:
    def __init__(self, taken: Iterable[str]) -> None:
        self.taken = set(taken)

    def claim(self, wanted: str, numbered: bool = False) -> str:
        """A user's name gains an underscore if it is taken; one that we made up gains a number."""
        stem = identifier(wanted)
        choices = chain([stem], [] if numbered else [f"{stem}_"], (f"{stem}_{place}" for place in count(2)))
        name = next(choice for choice in choices if choice not in self.taken)
        self.taken.add(name)
        return name


def supplied_name(name: str) -> str:
    """Of one of the user's functions, in the module that supplies it."""
    return Scope(keyword.kwlist).claim(name)


def import_line(name: str, local: str) -> str:
    return f"from {SUPPLIER} import {supplied_name(name)}" + ("" if local == supplied_name(name) else f" as {local}")


def one_line(text: str) -> str:
    """Fit for a comment."""
    return re.sub(r" +", " ", "".join(c if c.isprintable() else " " for c in text)).strip()


def quoted(text: str) -> str:
    """Fit for a docstring."""
    return re.sub(r'"(?="|$)', r'\\"', one_line(text).replace("\\", "\\\\"))
