"""Paths of a diffusion: one stepper, and one rule for each kind of wall."""
