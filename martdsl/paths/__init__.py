"""Paths of a diffusion. Nothing here knows which method gave the function that steers them.

reflection.py   Euler's step among faces, with their local time; every path takes it
walls.py        the two kinds of wall at which that step would be biased, however short
stepper.py      a stretch of such steps under a trial function, which sums its residual
runner.py       where stretches run: on a backend, or in NumPy
ensemble.py     many paths: their time grids, how long they go on, and walkers under a stationary law
ends.py         drawing where the noise ends before the steps
importance.py   drawing rare ends often
stiffness.py    how fast a drift changes, which sets the step
policy.py       following a policy, for its cost

The wide network needs longer steps, and no walls but those that kill. It has steps of second order:

linearised.py   the equation in a chart where the noise is constant
coupled.py      a fine and a coarse run with the same noise
sums.py         such runs on the device, and their derivatives by the starts
sobol.py        scrambled Sobol points as the ends of the noise
"""
