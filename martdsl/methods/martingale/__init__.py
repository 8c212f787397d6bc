"""The martingale methods. `docs/methods.md` explains them; `training.py` has the loop."""

from martdsl.methods.martingale.driver import restore, solve

__all__ = ["restore", "solve"]
