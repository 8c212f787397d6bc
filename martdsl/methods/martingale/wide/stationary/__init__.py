"""Problems whose paths never end: eigenvalues and stationary densities, learnt by their logarithms.

well.py          the Gaussian from which an eigenfunction starts, and any other wells
walkers.py       the training paths
levels.py        eigenvalues
densities.py     stationary densities
integration.py   the normalisation and the reports of both
"""
