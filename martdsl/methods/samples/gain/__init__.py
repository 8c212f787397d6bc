"""The weighted Poisson equation `-div(ρ ∇φ)/ρ = h - E[h]` and its spectrum, where ρ is known through samples.

equation.py        the driver: sample, fit, report, and sample more while the tolerance needs it
cloud.py           the samples, dealt into folds
seams.py           periodic sides
weak_form.py       the one pass over the samples
kernels/           the functions of the method `graph`, and how they are chosen
graph.py, galerkin.py, diffusion_map.py   the three methods
spectrum.py        the slowest modes
field.py           the solution at new points
reports.py         reports and their errors
averages/          control variates and rare events, for `expect`
doubts.py          the reasons to give no error
"""
