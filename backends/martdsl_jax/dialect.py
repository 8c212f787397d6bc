"""How generated code is spelt for JAX."""

from martdsl.backend import Dialect

DIALECT = Dialect("JAX", ("import jax", "import jax.numpy as jnp"), "jnp")
