"""The stages for what is asked of the solution.

integrals   the columns of `integrands`
requests    breaks a report into expressions of the solution at one point each
quantities  `Reporter`: reports, `normalize`, `exact` and the expressions given to `eval`
fitting     `fit`, and its readings
"""
