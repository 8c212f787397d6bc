"""Gaussian kernels at landmarks: the functions in which the method `graph` expands a solution.

basis.py            the functions and their gradients
frames.py           the projections along which a solution may be curved
dictionary.py       a basis in blocks, each with its roughness
scoring.py          penalised solutions, scored on held-out samples
marginal.py         smooth models of the density along one line
fine_structure.py   what the kernels miss between them
fluxes.py           the same along lines, by the flux through thin slabs
"""
