"""Numerical tools that know nothing of a problem.

intervals   `enclose`: bounds on NumPy code over boxes
outliers    `find_outliers`: branch and bound, for what a function does between its samples
hidden      `find_hidden`: the same for features that the rest of a formula dwarfs
duals       `differentiated`: forward derivatives of the user's functions
wrapped     what intervals and duals share
splines     the tables of `interp`
jets        values with their gradients and curvatures; `metric` is the diffusion that they are taken in
trees       arrays nested in named tuples
"""
