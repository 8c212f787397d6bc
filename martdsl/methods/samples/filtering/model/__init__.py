"""A filter's model, as functions of particles.

dynamics.py   steps of the state's equation
sensors.py    how likely a reading is
records.py    a table of readings as the stops that a filter makes
"""
