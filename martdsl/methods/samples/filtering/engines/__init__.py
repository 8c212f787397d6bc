"""The filters.

legs.py        what every filter does: a leg is a move by the dynamics, and then a reading
kalman.py      the exact filter of a linear Gaussian model
particles.py   particle filters on NumPy, with steps that adapt
compiled.py    the same legs as one compiled loop on a backend
updates.py     Bayes's rule by weights, by Kalman's gain, or by the gain as a proposal that weights correct
gains.py       the ensemble's gain, its localisation and its bias
flow.py        Bayes's rule as a flow: the feedback particle filter
chance.py      random numbers, loops and branches, on the host and on a device
"""
