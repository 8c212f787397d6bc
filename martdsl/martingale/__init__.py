"""The martingale methods. `docs/methods.md` explains them; `training.py` has the loop."""

from martdsl.martingale.driver import restore, solve

__all__ = ["restore", "solve"]
