"""How generated code is spelt for Torch."""

from martdsl.backend import Dialect

DIALECT = Dialect("Torch", ("import torch",), "torch")
