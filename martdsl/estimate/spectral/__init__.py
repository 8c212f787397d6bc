"""The estimator for several modes, by quadrature.

estimator.py   their eigenvalues corrected to first order, with Kato and Temple's bound on the second
ceiling.py     the level above which a basis may lack modes altogether
"""

from martdsl.estimate.spectral.estimator import RULE_POINTS, Spectral

__all__ = ["RULE_POINTS", "Spectral"]
