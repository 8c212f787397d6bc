"""Training a small network by Levenberg and Marquardt's steps.

loop.py        train, check on fresh paths, and then stop, train on, or grow
standing.py    how a check stands against the tolerance, and the outcome that it makes
optimiser.py   one round of steps, compiled
sharing.py     that round and the paths as jobs, which several processes may share
sizing.py      how large the networks, the batches and the ensembles are
"""
