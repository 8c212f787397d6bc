"""The array operations that generated code uses, as NumPy spells them. A `Dialect` replaces those that differ.

Each must be a call, an attribute or a subscript, so that it needs no brackets. `{xp}` is the dialect's prefix.

A dialect may add `derivative`, which turns a function of rows into its derivative by them; without it a `function` of
the user's cannot be differentiated.
"""

_SAME_NAME = ("exp", "log", "sqrt", "abs", "sign", "sin", "cos", "tan", "asin", "acos", "atan", "sinh", "cosh", "tanh")

NUMPY = {
    **{name: f"{{xp}}.{name}({{0}})" for name in (*_SAME_NAME, "floor", "erf", "erfc", "lgamma", "digamma")},
    **{name: f"{{xp}}.{name}({{0}}, {{1}})" for name in ("maximum", "minimum", "atan2", "logaddexp", "broadcast_to")},
    **{name: f"{{xp}}.{name}({{0}}, axis={{axis}})" for name in ("sum", "prod", "min", "max", "stack", "concatenate")},
    **{name: f"{{xp}}.linalg.{name}({{0}})" for name in ("inv", "det", "cholesky", "diagonal")},
    "where": "{xp}.where({0}, {1}, {2})",
    "logistic": "{xp}.exp(-{xp}.logaddexp(0.0, -({0})))",
    "einsum": '{xp}.einsum("{subscripts}", {0})',
    "array": "{xp}.asarray({0}, dtype=float)",  # from a number, nested lists or a memoryview
    "count": "{xp}.arange({0}, {1}, dtype=float)",
    "filled": "{xp}.full({0}, {1}, dtype=float)",
    "filled_like": "{xp}.full({0}, {1}, dtype=float)",  # {2} is an array on the right device
    "truth_like": "{xp}.full({0}, {1})",
    "to_float": "{0}.astype(float)",
    "to_positions": "{0}.round().astype(int).clip(0, {1})",
    "permute": "{0}.transpose{order}",
    "pad": "{xp}.pad({0}, [{unpadded}({1}, {2})])",  # zeros before and after, along the last axis
    "flip": "{0}[..., ::-1]",
    "product_before": "{xp}.cumulative_prod({0}, axis=-1, include_initial=True)[..., :-1]",
    "zeta": "{xp}.zeta({0}, {1})",
    "cell": '{xp}.searchsorted({0}, {1}, side="right")',
    "at_least": "{xp}.maximum({0}, {1})",  # {1} is a Python number
    "at_most": "{xp}.minimum({0}, {1})",
}
