"""The posterior of a hidden state, from its readings.

tracking.py     the driver: filters a track, and adds particles while the answer needs them
trials.py       filters of one size, and the errors of what they find
passes.py       a filter on its way along a track, with all that it has recorded
reports.py      averages over a posterior, with each of the independent filters left out in turn
fitting.py      the parameters of greatest likelihood
online.py       one filter that takes its readings as they come
simulation.py   a track for a file that names none
model/          the dynamics, the sensors and the record
engines/        the filters themselves

Particles are (filters, n, D) throughout: independent filters advance together, and their spread is the error.
"""
