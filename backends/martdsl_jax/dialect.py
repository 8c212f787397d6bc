"""How generated code is spelt for JAX."""

from martdsl.backend import Dialect

DIALECT = Dialect(
    framework="JAX",
    preamble=(
        "import jax",
        "import jax.numpy as jnp",
        "",
        "if not jax.config.jax_enable_x64:",
        '    jax.config.update("jax_enable_x64", True)',
    ),
    prefix="jnp",
    spellings={"erf": "jax.lax.erf({0})", "erfc": "jax.lax.erfc({0})", "logistic": "jax.nn.sigmoid({0})"},
)
