"""How generated code is spelt for Torch."""

from martdsl.backend import Dialect

DIALECT = Dialect(
    framework="Torch",
    preamble=("import torch",),
    prefix="torch",
    spellings={
        "array": "torch.as_tensor({0}, dtype=torch.float64)",
        "count": "torch.arange({0}, {1}, dtype=torch.float64)",
        "filled": "torch.full({0}, {1}, dtype=torch.float64)",
        "filled_like": "{2}.new_full({0}, {1})",
        "truth_like": "{2}.new_full({0}, {1}, dtype=torch.bool)",
        "to_float": "{0}.double()",
        "to_positions": "{0}.round().long().clamp(0, {1})",
        "sum": "torch.sum({0}, dim={axis})",
        "prod": "torch.prod({0}, dim={axis})",
        "min": "torch.amin({0}, dim={axis})",
        "max": "torch.amax({0}, dim={axis})",
        "stack": "torch.stack({0}, dim={axis})",
        "concatenate": "torch.cat({0}, dim={axis})",
        "permute": "{0}.permute{order}",
        "pad": "torch.nn.functional.pad({0}, ({1}, {2}))",
        "flip": "{0}.flip(-1)",
        "product_before": "torch.nn.functional.pad({0}[..., :-1], (1, 0), value=1.0).cumprod(dim=-1)",
        "at_least": "torch.clamp({0}, min={1})",
        "at_most": "torch.clamp({0}, max={1})",
        "zeta": "torch.special.zeta({0}, {1})",
        "cell": "torch.searchsorted({0}, {1}.contiguous(), right=True)",
        "derivative": "torch.func.vmap(torch.func.jacrev(lambda _row: {0}(_row[None])[0]))",
        "logistic": "torch.sigmoid({0})",
        "inv": "torch.linalg.inv_ex({0}).inverse",
        "cholesky": "torch.linalg.cholesky_ex({0}).L",
    },
)
