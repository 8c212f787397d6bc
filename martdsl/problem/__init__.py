"""What every method sees of a problem. The same code runs on NumPy and on a backend's arrays.

place.py          where arrays live, and the generated functions there
domain.py         the geometry: faces, distances and normals
conditions.py     the boundary conditions, and which holds on which face
coefficients.py   what can be read from the equation before there is a solution
control.py        the control that minimises a Hamiltonian
constrained.py    the same under a `where`
quantities.py     reports, nested integrals and normalisation
problem.py        `Problem`, which holds these together with the scales
field.py          `Field`: any function that is offered as the solution
operators.py      `Operator`: a field's residual, and the equation linearised about it
trial.py          `Trial`: a field and its operator
faces.py, units.py, landmarks.py, posing.py   finding a `Problem` from a program and typical points
sampling/         drawing points
"""
