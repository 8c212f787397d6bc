"""How wrong an answer may be, and whether that is good enough. Nothing here knows which method gave the answer.

budget.py          an error as a sum of named terms, each with what would shrink it
verdict.py         from the budgets to a status and its warnings
tally.py           from independent groups of paths or points to such terms
approximation.py   a trial function as an answer: normalised, and known within its `coverage.py`
reports.py         its reports, and `zeros.py` the evidence that one is truly zero
necessary.py       what is known without solving; `unexplored.py` bounds what no path met
evidence.py        what an estimator is and gives; `check.py` runs one on any field
feynman_kac/       the estimator by paths, for one function
spectral/          the estimator for several modes
ritz.py            Rayleigh-Ritz in a `basis.py`, which both use for the slowest modes
corrected.py       reports at a point, and `projected.py` eigenvalues, from the second-order paths

Importing this package loads neither SciPy nor a framework.
"""

from martdsl.estimate.budget import from_terms, largest_term, unseen_chance
from martdsl.estimate.verdict import OUT_OF_TIME, Limit, Verdict, Zero, judge, sign_change

__all__ = [
    "OUT_OF_TIME",
    "Limit",
    "Verdict",
    "Zero",
    "from_terms",
    "judge",
    "largest_term",
    "sign_change",
    "unseen_chance",
]
