"""The estimator by paths. A field's error solves the linearised equation, with its residual as the source.

estimator.py        the results and their budgets
function_error.py   the error of the function as a whole, and the eigenvalue
pointwise.py        the correction at the points of the reports, from the starts of `probes.py`
remainder.py        what linearising leaves out
"""

from martdsl.estimate.feynman_kac.estimator import FeynmanKac

__all__ = ["FeynmanKac"]
