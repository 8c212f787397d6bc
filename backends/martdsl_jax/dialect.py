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
    spellings={
        **{name: f"jax.lax.{name}({{0}})" for name in ("erf", "erfc", "lgamma", "digamma")},
        "zeta": "jax.scipy.special.zeta({0}, {1})",
        "logistic": "jax.nn.sigmoid({0})",
        "derivative": "jax.vmap(jax.jacrev(lambda _row: {0}(_row[None])[0]))",
    },
)
