"""Solves the discrete equations on one mesh at one order.

answer      what each solver returns
newton      Newton's method for a steady state or one implicit stage
steady      boundary-value problems, and the choice of a stable solution
spectrum    eigenvalues, by a block Krylov method
ground_state  a nonlinear eigenvalue problem, by a normalised gradient flow
stepping    time, by an adaptive stiff Runge-Kutta method
"""
