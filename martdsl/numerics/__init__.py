"""Numerical tools that know nothing of a problem."""
