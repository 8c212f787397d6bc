"""The martingale methods. `docs/methods.md` explains them; `training.py` has the loop."""

from martdsl.methods.martingale.driver import assess, restore, solve

__all__ = ["assess", "restore", "solve"]
